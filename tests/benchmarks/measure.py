"""Runs cases in worker processes, under limits on time and memory. Linux only."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from queue import Empty, Queue

import numpy as np
import pandas as pd

from tests.benchmarks.case import OURS, Case, Result, Side, Timing
from tests.benchmarks.machine import Machine, memory_gb

_HERE = Path(__file__).parent
_OWN_LIMIT = 180  # seconds; also the limit for anything untimed
_SAMPLE_ROWS = 50_000
_SPARE_GB = 0.7
_COLD_PROCESSES, _COLD_SECONDS = 3, 3


@dataclass(frozen=True)
class Settings:
    threads: int
    shrink: float = 1.0
    alone: bool = False


def measure_machine(settings: Settings) -> Machine:
    """In a process like the workers', so that BLAS uses the same kernels as theirs."""
    command = [sys.executable, "-P", _HERE / "machine.py", settings.threads, settings.shrink]
    printed = subprocess.check_output(map(str, command), env=_environment(settings.threads, True))
    return Machine(**json.loads(printed))


def measure(
    cases: list[Case],
    settings: Settings,
    machine: Machine,
    announce: Callable[[Case, str, Timing], None],
) -> dict[str, Result]:
    """Run cases that may share processes, one process for each side."""
    results = {case.name: Result({}) for case in cases}
    queues: dict[str, list[tuple[Case, Side, dict]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        stored: dict[tuple, dict] = {}
        for case in cases:
            key = case.make_data, case.shrunk_rows(settings.shrink)
            if key not in stored:
                stored[key] = _store(case.make_data(key[1]), Path(folder, f"data{len(stored)}"))
            results[case.name].limit_seconds = _limit_seconds(case, stored[key], machine)
            for side in case.sides:
                if side.package == OURS or not settings.alone:
                    job = _job(case, side, stored[key], settings) | {"folder": folder}
                    queues.setdefault(side.name, []).append((case, side, job))
        for name, queue in queues.items():
            for (case, side, job), timing in zip(queue, _timings(queue), strict=True):
                if side.fallback_share and _ran_out_of_memory(timing):
                    timing = _on_fewer_rows(case, side, job)
                if case.cold_only:
                    timing = _best_cold(timing, (case, side, job))
                results[case.name].sides[name] = timing
                announce(case, name, timing)
    return results


def _store(data: pd.DataFrame, folder: Path) -> dict:
    """A file of float64 for each column, which Python and R both read exactly."""
    folder.mkdir()
    factors = {name: isinstance(data[name].dtype, pd.CategoricalDtype) for name in data}
    for name, is_factor in factors.items():
        np.asarray(data[name].cat.codes if is_factor else data[name], float).tofile(folder / name)
    return {"data": str(folder), "columns": factors, "rows": len(data)}


def _limit_seconds(case: Case, data: dict, machine: Machine) -> float | None:
    if case.operations:
        return case.operations * data["rows"] / (machine.float32_gflops * 1e9)
    if case.batch or case.rows < 100_000:
        return None
    return 8 * len(set(data["columns"]) - {"mu"}) * data["rows"] / (machine.read_gb_a_second * 1e9)


def _job(case: Case, side: Side, data: dict, settings: Settings) -> dict:
    own = side.package == OURS
    return (
        asdict(side)
        | data
        | {
            "rows": round(data["rows"] * side.share),
            "sample_rows": _SAMPLE_ROWS,
            "threads": settings.threads,
            "limit": _OWN_LIMIT if own else case.peer_limit,
            "most_runs": 1 if case.cold_only else 200,
            # Our first run may load or compile kernels, so it needs a second more often.
            "repeat_below": 20 if own else 2 if case.batch else 5,
            "repeat_for": 0.15 if case.batch else 1,
        }
    )


def _ran_out_of_memory(timing: Timing) -> bool:
    # The kernel may kill the worker before our own guard sees the shortage.
    return "memory" in timing.failure.lower() or timing.failure.startswith("exit status -9")


def _on_fewer_rows(case: Case, side: Side, job: dict) -> Timing:
    share = side.fallback_share
    job = job | {"share": share, "rows": round(job["rows"] * share)}
    (timing,) = _timings([(case, side, job)])
    return timing


def _best_cold(timing: Timing, entry: tuple[Case, Side, dict]) -> Timing:
    if timing.failure or timing.seconds > _COLD_SECONDS:
        return timing
    others = [other for _ in range(_COLD_PROCESSES - 1) for other in _timings([entry])]
    return min([timing, *others], key=lambda each: each.seconds or np.inf)


def _timings(queue: list[tuple[Case, Side, dict]]) -> Iterator[Timing]:
    """A timing for each entry. A worker that is stopped or dies is replaced for the rest."""
    queue = list(queue)
    while queue:
        try:
            worker = _Worker([job for _, _, job in queue])
        except FileNotFoundError as error:
            failure = f"{Path(error.filename).name} is not installed"
            yield from (Timing(job["rows"], side.rival, failure=failure) for _, side, job in queue)
            return
        try:
            fresh = True
            while queue and (fresh or not worker.ended):
                *_, job = queue.pop(0)
                timing = worker.follow(job)
                if not fresh:
                    timing = replace(timing, peak_gb=None, resident_gb=None)
                elif timing.runs and not timing.failure:
                    timing.cold = timing.runs[0] / job["share"]
                fresh = False
                if not queue:
                    worker.stop()
                yield timing
        finally:
            worker.stop()


class _Worker:
    def __init__(self, jobs: list[dict]) -> None:
        first = jobs[0]
        path = Path(first["folder"], "jobs.json")
        path.write_text(json.dumps(jobs))
        # -P keeps this folder's modules from hiding installed ones.
        script = ["-P", _HERE / "worker.py"]
        command = {
            "python": [sys.executable, *script],
            "peers": [os.environ.get("NEPT_GAM_PEERS", sys.executable), *script],
            "r": ["Rscript", _HERE / "worker.R"],
        }[first["runtime"]]
        self.process = subprocess.Popen(
            [*command, path],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env=_environment(first["threads"], first["blas_threads"]),
        )
        self.ended, self.last_line = False, ""
        self.events: Queue[dict] = Queue()
        self.reader = threading.Thread(target=self._read)
        self.reader.start()

    def _read(self) -> None:
        with self.process.stdout as lines:
            for line in lines:
                if line.startswith("@@"):
                    self.events.put(json.loads(line[2:]))
                elif line.strip():
                    self.last_line = line.strip()
        self.events.put({"died": True})

    def stop(self) -> None:
        self.ended = True
        self.process.kill()
        self.process.wait()
        self.reader.join()

    def follow(self, job: dict) -> Timing:
        timing = Timing(job["rows"], job["rival"])
        since, timed = time.monotonic(), False
        while not self.ended:
            try:
                event = self.events.get(timeout=0.1)
            except Empty:
                late = time.monotonic() - since > (job["limit"] if timed else _OWN_LIMIT)
                if late and timed:
                    timing.stopped, timing.seconds = True, job["limit"] / job["share"]
                elif late:
                    timing.failure = "out of time outside the timed run"
                elif memory_gb("MemAvailable") < _SPARE_GB:
                    timing.failure = "out of memory"
                else:
                    continue
                self.stop()
                break
            if event.pop("died", False):
                self.stop()
                timing.failure = f"exit status {self.process.returncode}: {self.last_line}"
            since, timed, done = time.monotonic(), event.pop("started", 0), event.pop("done", 0)
            timing = replace(timing, **event)
            if done:
                break
        if timing.runs and not timing.failure:
            timing.seconds = min(timing.runs) / job["share"]
        return timing


def _environment(threads: int, blas_threads: bool) -> dict[str, str]:
    """Without any inherited tuning of OpenBLAS, so that both sides get the same cores."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    return kept | {
        "OPENBLAS_NUM_THREADS": str(threads if blas_threads else 1),
        "OMP_NUM_THREADS": str(threads),
        "MPLBACKEND": "agg",
    }
