"""The share of a large fit's work that more cores could not divide.

    python -m tests.benchmarks.threads [--rows 10000000]

That is the CPU time of the calling thread, which only waits while the workers run, and the time for
which a worker holds the GIL, as py-spy samples it. It needs py-spy, and two idle cores.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

import nept_gam
from tests.benchmarks.workloads import MIXED, SPLINES, mixed, splines

WORKLOADS = {
    "four splines": (SPLINES, "gaussian", splines),
    "four splines, Poisson": (SPLINES, "poisson", lambda rows: splines(rows, family="poisson")),
    "a spline, a wavelet and a network": (MIXED, "gaussian", mixed),
}
SAMPLES_A_SECOND, LEAST_SECONDS, MANY_CORES = 200, 10, 16


def time_fits(name: str, rows: int, path: Path) -> None:
    formula, family, make = WORKLOADS[name]
    data, fits = make(rows), 0
    with threadpool_limits(1):  # so that no worker loads the kernels
        nept_gam.fit(formula, data[:100_000], family=family, device="cpu")
    every, own = time.process_time(), time.thread_time()
    while time.process_time() - every < LEAST_SECONDS:
        nept_gam.fit(formula, data, family=family, device="cpu", progress=False)
        fits += 1
    path.write_text(json.dumps([time.process_time() - every, time.thread_time() - own, fits]))


def measure(name: str, rows: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        samples, times = Path(folder, "samples"), Path(folder, "times")
        spy = f"py-spy record --gil --nonblocking --format raw --rate {SAMPLES_A_SECOND}".split()
        child = [sys.executable, "-m", __spec__.name, f"--rows={rows}", "--child", name, times]
        subprocess.run([*spy, "--output", samples, "--", *child], capture_output=True, check=False)
        every, own, fits = json.loads(times.read_text())
        stacks = [line.rsplit(" ", 1) for line in samples.read_text().splitlines()]
    held = sum(int(count) for stack, count in stacks if "_bootstrap_inner" in stack)
    shares = [own / every, held / SAMPLES_A_SECOND / every]
    gain = 1 / (sum(shares) + (1 - sum(shares)) / MANY_CORES)
    cells = [f"{every / fits:.1f}", *(f"{share:.1%}" for share in shares), f"{gain:.1f} ×"]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        time_fits(arguments.child[0], arguments.rows, Path(arguments.child[1]))
        return
    columns = ["Model", "CPU seconds", "Serial", "In a worker, with the GIL", "Amdahl's gain on 16"]
    print(f"| {' | '.join(columns)} |\n" + "| --- " * len(columns) + "|")
    for name in WORKLOADS:
        print(measure(name, arguments.rows), flush=True)


if __name__ == "__main__":
    main()
