"""Many small jobs, shared between this process and as many others as will repay their start.

Threads would not do, since a small fit is mostly Python. loky's workers are never forked and never
import the caller's script, so that needs no guard, and they are sent classes defined in a notebook.
"""

import gc
import math
import multiprocessing
import signal
import statistics
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from time import perf_counter
from typing import Any, Generic, TypeVar

from threadpoolctl import threadpool_limits

from nept_gam.api.series_request import is_whole
from nept_gam.backends.threads import thread_count
from nept_gam.effects.base import Effect
from nept_gam.effects.registry import register_effect, registered_effects
from nept_gam.errors import ArgumentError, warn
from nept_gam.families import Family
from nept_gam.families.registry import register_family, registered_families

Item = TypeVar("Item")
Result = TypeVar("Result")

_START_SECONDS = 1.0  # of a worker, which must import the package
_BATCH_SECONDS = 0.05  # of work in one message
_TIMED_JOBS = 5  # whose median counts, since the first also pays for imports
_MOST_PROCESSES = 256
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")


def check_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and not (
        is_whole(n_jobs) and (n_jobs == -1 or 0 < n_jobs <= _MOST_PROCESSES)
    ):
        raise ArgumentError(
            f"n_jobs must be a number of processes from 1 to {_MOST_PROCESSES}, -1 for one on each "
            f"core, or None to have it chosen, not {n_jobs!r}."
        )


class Jobs(Generic[Item, Result]):
    """`work(item(j))` for each j. An item is made when it is needed, perhaps in another thread."""

    def __init__(
        self,
        work: Callable[[Item], Result],
        item: Callable[[int], Item],
        count: int,
        on_done: Callable[[int], None],
    ) -> None:
        self._work, self._item, self._count, self._on_done = work, item, count, on_done
        self._left, self._results = deque(range(count)), dict[int, Result]()

    def run(self, n_jobs: int | None) -> list[Result]:
        if n_jobs != 1 and not multiprocessing.current_process().daemon:  # which may start none
            seconds = self._usual_seconds() if n_jobs is None else _BATCH_SECONDS / 2
            if (processes := _processes(n_jobs, seconds, len(self._left))) > 1:
                try:
                    self._share(processes, max(int(_BATCH_SECONDS / seconds), 1), bool(n_jobs))
                except _WorkerError as error:
                    warn(
                        f"Worker processes failed ({error}), so this one does their groups. The "
                        "results are the same. Pass n_jobs=1 to start no workers."
                    )
        self._left = deque(j for j in range(self._count) if j not in self._results)
        while self._do_next():
            pass
        return [self._results[j] for j in range(self._count)]

    def _taken(self, count: int) -> list[int]:
        taken: list[int] = []
        with suppress(IndexError):
            while len(taken) < count:
                taken.append(self._left.popleft())
        return taken

    def _keep(self, j: int, result: Result) -> None:
        self._results[j] = result
        self._on_done(j)

    def _do_next(self) -> bool:
        for j in (taken := self._taken(1)):
            self._keep(j, self._work(self._item(j)))
        return bool(taken)

    def _usual_seconds(self) -> float:
        """Of a job, from those done here until the rest would repay workers, or none is left."""
        times: deque[float] = deque(maxlen=_TIMED_JOBS)
        while True:
            began = perf_counter()
            if not self._do_next():
                return 0.0
            times.append(perf_counter() - began)
            is_sure = len(times) == _TIMED_JOBS or sum(times) > 4 * _START_SECONDS
            if (
                is_sure
                and (usual := statistics.median(times)) * len(self._left) > 2 * _START_SECONDS
            ):
                return usual

    def _share(self, processes: int, size: int, is_asked: bool) -> None:
        """This process works too, so it loses nothing if it ends before the others are ready."""
        from joblib.externals.loky import ProcessPoolExecutor

        threads = max(thread_count() // processes, 1)
        pool = ProcessPoolExecutor(
            processes - 1,
            initializer=_prepare,
            initargs=(registered_effects(), registered_families()),
            env=dict.fromkeys(_THREAD_LIMITS, str(threads)) | {"CUDA_VISIBLE_DEVICES": "-1"},
        )
        # Short batches are sent two at a time, so that a worker never waits for its next.
        lanes = (processes - 1) * (1 + (size > 1))
        with (
            _classes_kept(),
            threadpool_limits(threads, "blas"),
            ThreadPoolExecutor(lanes) as feeders,
        ):
            try:
                feed = partial(self._feed, pool, size, lanes)
                fed = [feeders.submit(feed, self._taken(is_asked)) for _ in range(lanes)]
                while self._do_next():
                    pass
                while len(self._results) < self._count:
                    for each in wait(fed, _BATCH_SECONDS / 10, FIRST_EXCEPTION).done:
                        each.result()
            finally:
                self._left.clear()
                pool.shutdown(kill_workers=True)

    def _feed(self, pool: Any, size: int, lanes: int, batch: list[int]) -> None:
        """An empty first batch only waits for a worker to be ready."""
        try:
            while True:
                found = pool.submit(_do_all, self._work, list(map(self._item, batch))).result()
                for j, result in zip(batch, found, strict=True):
                    self._keep(j, result)
                if not (batch := self._taken(min(size, 1 + len(self._left) // (2 * lanes)))):
                    return
        except Exception as error:  # a worker was killed, or something cannot be pickled
            raise _WorkerError(f"{type(error).__name__}: {str(error)[:150].strip()}") from None


class _WorkerError(Exception):
    pass


@contextmanager
def _classes_kept() -> Iterator[None]:
    """A script's class comes back from a worker with copies of its methods, which replace its own.

    Those would no longer see the script's variables change.
    """
    classes: list[type] = [Effect, Family]
    for each in classes:
        classes += each.__subclasses__()
    before = {each: dict(vars(each)) for each in classes}
    try:
        yield
    finally:
        for each, members in before.items():
            for name in (name for name in members if vars(each).get(name) is not members[name]):
                setattr(each, name, members[name])


def _processes(n_jobs: int | None, seconds: float, count: int) -> int:
    # Long jobs may be on a GPU, beside which workers on the CPU would only hold up the end.
    may_be_on_gpu = "cupy" in sys.modules and seconds > _START_SECONDS
    if count < 2 or (n_jobs is None and (thread_count() == 1 or may_be_on_gpu)):
        return 1
    from joblib import cpu_count  # which knows of a container's quota

    if n_jobs is not None:
        return min(cpu_count() if n_jobs == -1 else n_jobs, count)
    # Each costs 0.1 GB, and saves less time than the one before.
    starts = seconds * count / _START_SECONDS
    return min(thread_count(), cpu_count(), count, int(min(starts, 1.5 * math.sqrt(starts))))


def _prepare(effects: Mapping[str, Any], families: Mapping[str, Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the caller, who then ends this
    register_all(effects, families)
    gc.freeze()  # the imported modules would be searched for garbage again and again


def register_all(effects: Mapping[str, Any], families: Mapping[str, Any]) -> None:
    for name, effect in effects.items():
        register_effect(name, effect)
    for name, family in families.items():
        register_family(name, family)


def _do_all(work: Callable[[Item], Result], items: list[Item]) -> list[Result]:
    return list(map(work, items))
