"""Worker threads that do not fight BLAS's own."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADED_OPERATIONS = 1e9
_INTERRUPT_SECONDS = 0.1


class _BlasLimit:
    """BLAS's thread count is process-wide, so overlapping fits share one counted limit."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limiter: Any = None
        self.allowed = 1


_limit = _BlasLimit()


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> int:
    counts = [library.num_threads for library in _blas().lib_controllers]
    return min(counts, default=os.cpu_count() or 1)


def thread_count() -> int:
    """As many threads as BLAS may use, so OMP_NUM_THREADS, threadpoolctl and joblib all apply."""
    with _limit.lock:
        return _limit.allowed if _limit.holders else _blas_threads()


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """The setting for all of the package's work; it also serves as a decorator.

    NumPy and SciPy each have a pool of BLAS threads that spin while they wait. Many short calls
    that alternate between them, or share cores with anything else, can run a hundred times slower.
    """
    with _limit.lock:
        if not _limit.holders:
            _limit.allowed = _blas_threads()
            _limit.limiter = _blas().limit(limits=1)
        _limit.holders += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.holders -= 1
            if not _limit.holders:
                _limit.limiter.restore_original_limits()


@contextmanager
def threads_for(operations: float) -> Iterator[None]:
    """Give BLAS its threads back for one step, if the step is long enough to gain from them."""
    if operations < _THREADED_OPERATIONS or _limit.holders != 1 or _limit.allowed == 1:
        yield
        return
    with _blas().limit(limits=_limit.allowed):
        yield


def map_in_threads(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    threads: int,
    stop: Callable[[], None],
) -> list[Result]:
    if min(threads, len(items)) <= 1:
        return [function(item) for item in items]
    with single_blas_thread(), ThreadPoolExecutor(threads) as pool:
        try:
            futures = [pool.submit(function, item) for item in items]
            pending = set(futures)
            while pending:
                # A wait with no end misses an interrupt that is no POSIX signal, as on Windows.
                done, pending = wait(pending, _INTERRUPT_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
            return [future.result() for future in futures]
        except BaseException:
            stop()
            pool.shutdown(wait=False, cancel_futures=True)
            raise
