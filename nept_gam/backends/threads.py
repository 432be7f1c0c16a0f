"""Worker threads that do not fight BLAS's own."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import LibController, ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADED_OPERATIONS = 1e9  # about 15 ms on one core, which repays waking the threads
INTERRUPT_SECONDS = 0.1  # so that Ctrl-C seems immediate


class _BlasLimit:
    """OpenBLAS's thread count is usually process-wide, so overlapping fits share one limit."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.lowered: dict[LibController, int] = {}  # the counts to restore when the last one ends
        self.allowed = 1


_limit = _BlasLimit()


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> int:
    counts = [library.num_threads for library in _blas().lib_controllers]
    return min(counts) if counts else os.cpu_count() or 1


@cache
def _is_per_thread(library: LibController) -> bool:
    """Whether each thread has a count of its own, as with MKL or OpenMP."""
    try:
        return library.info(debugging_info=True)["thread_limit_scope"] == "current_thread"
    except TypeError:  # an older threadpoolctl, which sets the counts of the whole process
        return False


def _threaded(per_thread: bool) -> dict[LibController, int]:
    """The libraries of one scope that have several threads, with their counts."""
    counts = {library: library.num_threads for library in _blas().lib_controllers}
    return {
        library: count
        for library, count in counts.items()
        if count > 1 and _is_per_thread(library) == per_thread
    }


def _set_threads(counts: Mapping[LibController, int]) -> None:
    """From any thread, and without keeping control of OpenBLAS afterwards.

    threadpoolctl 3.8 ignores all but the first thread to set a count, until that thread leaves its
    outermost limiter. A limiter of no libraries is left at once, and has nothing to undo.
    """
    if not counts:
        return
    with _blas().select(user_api=[]).limit():
        for library, count in counts.items():
            library.set_num_threads(count)
            if library.num_threads != count and hasattr(library, "clear_controlling_thread"):
                library.clear_controlling_thread(force=True)
                library.set_num_threads(count)


def _restore(counts: Mapping[LibController, int]) -> None:
    """A count that other code has set meanwhile is left as it is."""
    _set_threads({library: count for library, count in counts.items() if library.num_threads == 1})


def _lower_own_threads() -> dict[LibController, int]:
    with _limit.lock:
        _set_threads(dict.fromkeys(own := _threaded(per_thread=True), 1))
    return own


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
            _limit.allowed, _limit.lowered = _blas_threads(), _threaded(per_thread=False)
            _set_threads(dict.fromkeys(_limit.lowered, 1))
        _limit.holders += 1
    own = {}
    try:
        own = _lower_own_threads()
        yield
    finally:
        with _limit.lock:
            _limit.holders -= 1
            _restore(own if _limit.holders else own | _limit.lowered)


def threads_for(operations: float) -> AbstractContextManager[None]:
    """Give BLAS its threads back for one step, if the step is long enough to gain from them."""
    if operations < _THREADED_OPERATIONS or _limit.holders != 1 or _limit.allowed == 1:
        return nullcontext()
    return _all_threads()


@contextmanager
def _all_threads() -> Iterator[None]:
    libraries = _blas().lib_controllers
    try:
        with _limit.lock:
            _set_threads(dict.fromkeys(libraries, _limit.allowed))
        yield
    finally:
        with _limit.lock:
            _set_threads(dict.fromkeys(libraries, 1))


def map_in_threads(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    threads: int,
    stop: Callable[[], None] = lambda: None,
) -> list[Result]:
    if min(threads, len(items)) <= 1:
        return [function(item) for item in items]
    with single_blas_thread(), ThreadPoolExecutor(threads, initializer=_lower_own_threads) as pool:
        try:
            futures = [pool.submit(function, item) for item in items]
            pending = set(futures)
            while pending:
                # A wait with no end misses an interrupt that is no POSIX signal, as on Windows.
                done, pending = wait(pending, INTERRUPT_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
            return [future.result() for future in futures]
        except BaseException:
            stop()
            pool.shutdown(wait=False, cancel_futures=True)
            raise
