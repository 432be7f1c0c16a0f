"""The hardware, and the most it can do."""

import json
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from timeit import repeat

import numpy as np
from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class Machine:
    hardware: str
    software: str
    float64_gflops: float
    float32_gflops: float
    read_gb_a_second: float


def memory_gb(field: str) -> float:
    return int(_field("/proc/meminfo", field).split()[0]) * 1024 / 1e9


def _field(path: str, name: str) -> str:
    lines = Path(path).read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if line.startswith(name)), "")


def probe(threads: int, shrink: float = 1.0) -> Machine:
    processor = _field("/proc/cpuinfo", "model name") or platform.machine()
    libraries = ", ".join(f"{n} {version(n)}" for n in ("NumPy", "SciPy", "pandas", "numba"))
    order = round(2048 * shrink ** (1 / 3))
    with threadpool_limits(threads):
        rates = [_product_gflops(order, dtype) for dtype in (np.float64, np.float32)]
    return Machine(
        f"{processor}, {threads} threads, {memory_gb('MemTotal'):.0f} GB",
        f"Python {platform.python_version()}, {libraries}",
        *rates,
        _read_rate(threads, round(1e9 * shrink)),
    )


def _product_gflops(order: int, dtype: type) -> float:
    a, b, out = np.random.default_rng(0).random((3, order, order), dtype)
    return 2 * order**3 / min(repeat(lambda: np.matmul(a, b, out=out), number=1, repeat=5)) / 1e9


def _read_rate(threads: int, size: int) -> float:
    parts = np.array_split(np.ones(size // 8), threads)
    with ThreadPoolExecutor(threads) as pool:
        return size / min(repeat(lambda: list(pool.map(np.max, parts)), number=1, repeat=5)) / 1e9


if __name__ == "__main__":
    print(json.dumps(asdict(probe(int(sys.argv[1]), float(sys.argv[2])))))
