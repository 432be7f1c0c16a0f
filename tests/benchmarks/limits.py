"""Fit a model at each limit of size, in its own process, under caps on memory and CPU time.

    python -m tests.benchmarks.limits [--seconds 20] [--gigabytes 4] [NAME ...]

A fit that reaches the time cap is interrupted as by Ctrl-C. "Deaf" is the longest time for which an
interrupt would have gone unheard. It exits with 1 if any case crashes. It needs Linux.
"""

import argparse
import resource
import signal
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd

import nept_gam

_TICK = 0.02


def _columns(count: int) -> list[str]:
    return [f"x{j}" for j in range(count)]


# Each is the right side of a formula, with its numbers of rows and columns.
CASES = {
    "nesting": ("abs(" * 95 + "x0" + ")" * 95, 10_000, 1),
    "terms": (" + ".join(_columns(4_999)), 6_000, 4_999),
    "poly": ("poly(x0, 25)", 10_000, 1),
    "spline": ("s(x0, k=2000)", 10_000, 1),
    "thin plate": ("s(x0, x1, k=1000)", 10_000, 2),
    "harmonics": ("fourier(x0, period=1, k=1000)", 10_000, 1),
    "wavelet": ("wav(x0, levels=13)", 10_000, 1),
    "tensor": ("te(x0, x1, k=100)", 20_000, 2),
    "margins": (f"te({', '.join(_columns(8))}, k=3)", 10_000, 8),
    "width": ("nn(x0, x1, width=16384, layers=1)", 2_000, 2),
    "layers": ("nn(x0, x1, layers=64)", 2_000, 2),
    "network inputs": (f"nn({', '.join(_columns(1_000))})", 2_000, 1_000),
    "weights": ("nn(x0, x1, width=9900, layers=2)", 2_000, 2),
    "centres": ("gp(x0, x1, x2, k=8192, scale=1)", 10_000, 3),
    "dense": (" + ".join(f"s({x}, k=499, sp=1)" for x in _columns(24)), 20_000, 24),
    "curves": ('s(x0, h, bs="fs", k=10)', 1_999_980, 1),
    "crossed": ('s(a, bs="re") + s(b, bs="re")', 1_999_996, 1),
    "dense by wide": ('s(x0, k=295) + s(g, bs="re")', 1_999_000, 1),
    "groups": ('s(g, bs="re")', 1_999_998, 1),
}


def run_case(name: str, seconds: float, gigabytes: float) -> None:
    terms, rows, columns = CASES[name]
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((rows, columns)), columns=_columns(columns))
    data["g"], data["y"] = np.arange(rows) // 2, rng.normal(np.sin(6 * data.x0), 0.3)
    data["h"], data["a"] = np.arange(rows) // 20, np.arange(rows) // 4
    data["b"] = rng.permutation(data["a"])
    resource.setrlimit(resource.RLIMIT_DATA, (int(gigabytes * 2**30),) * 2)
    ticks = [time.process_time()]

    def tick(*_: object) -> None:
        ticks.append(time.process_time())
        if ticks[-1] - ticks[0] > seconds:
            signal.setitimer(signal.ITIMER_PROF, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGPROF, tick)
    signal.setitimer(signal.ITIMER_PROF, _TICK, _TICK)
    warnings.simplefilter("ignore", nept_gam.NeptGamWarning)
    try:
        outcome = f"{len(nept_gam.fit(f'y ~ {terms}', data).params):,} coefficients"
    except KeyboardInterrupt:
        outcome = "interrupted"
    except (nept_gam.NeptGamError, MemoryError) as error:
        outcome = f"{type(error).__name__}: {str(error)[:80]}"
    signal.setitimer(signal.ITIMER_PROF, 0)
    ticks.append(time.process_time())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    used, deaf = ticks[-1] - ticks[0], np.diff(ticks).max()
    print(f"{name:15} {used:5.1f} s  {peak:4.1f} GB  deaf {deaf:4.1f} s  {outcome}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--gigabytes", type=float, default=4)
    arguments = parser.parse_args()
    if len(arguments.names) == 1:
        run_case(arguments.names[0], arguments.seconds, arguments.gigabytes)
        return 0
    command = [sys.executable, "-m", __spec__.name, f"--seconds={arguments.seconds}"]
    command.append(f"--gigabytes={arguments.gigabytes}")
    codes = [subprocess.run([*command, name]).returncode for name in arguments.names or CASES]
    return int(any(codes))


if __name__ == "__main__":
    sys.exit(main())
