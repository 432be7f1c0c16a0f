"""The time to export, and the graph's throughput beside `predict`, on one thread.

OMP_NUM_THREADS=1 python -m tests.benchmarks.export
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd

import nept_gam

FORMULAS = {
    "4 splines, a factor, an offset": "y ~ s(a) + s(b) + s(c) + s(d) + g + offset(log(e))",
    "a tensor, curves by level, 1,000 groups": 'y ~ te(a, b) + g + s(c, by=g) + s(h, bs="re")',
    "a wavelet, a thin plate": "y ~ wav(c) + s(a, b)",
    "2 splines, a network on 4 inputs": "y ~ s(a) + s(b) + nn(a, b, c, d)",
}


def claims(count: int, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.random((count, 5)), columns=list("abcde"))
    data["e"] += 0.1
    groups = rng.integers(1000, size=count)
    data["g"] = pd.Categorical.from_codes(rng.integers(5, size=count), list("vwxyz"))
    data["h"] = pd.Categorical.from_codes(groups, [f"h{j}" for j in range(1000)])
    eta = np.sin(6 * data.a) * data.b + np.cos(4 * data.c) + data.d**2 + 0.3 * np.sin(groups)
    return data.assign(y=rng.poisson(data.e * np.exp(eta)))


def seconds(work, *arguments, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    print("| Model | `to_tables` | `to_onnx` | File | Rows | Graph | `predict` |")
    for title, formula in FORMULAS.items():
        model = nept_gam.fit(formula, claims(5000), family="poisson")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.onnx"
            line = f"| {title} | {seconds(model.to_tables):.2f} s | "
            line += f"{seconds(model.to_onnx, path):.2f} s | {path.stat().st_size / 1e6:.2f} MB |"
            session = onnxruntime.InferenceSession(path, options)
        for count in (1, 1000, 50_000 if "nn(" in formula or "wav(" in formula else 1_000_000):
            new, repeats = claims(count, 1), 2 if count > 1000 else 10
            feeds = {each.name: np.asarray(new[each.name]) for each in session.get_inputs()}
            graph = seconds(session.run, None, feeds, repeats=repeats)
            own = seconds(model.predict, new, repeats=repeats)
            print(f"{line} {count:,} | {1000 * graph:.3g} ms | {1000 * own:.3g} ms |")
            line = "| | | | |"


if __name__ == "__main__":
    main()
