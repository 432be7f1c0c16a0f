"""The GPU's targets, timed from a frame on the host: python -m tests.benchmarks.gpu

The targets are set for an H100. TAM runs beside the mixed workload if it is installed.
"""

import argparse
import contextlib
import importlib
import importlib.util
import io
import time

import numpy as np

import nept_gam
from nept_gam.backends import why_no_gpu
from tests.benchmarks.workloads import MIXED, SPLINES, mixed, splines

TARGET_SECONDS = {10_000_000: 2.0, 100_000_000: 10.0}  # for the mixed workload
TARGET_OVER_TAM = 5.0
TAM_MIXED = "y ~ s(x1,k=20) + w(x2) + n(x3,others='x4',n_hidden_layers=3,n_neurons=512,act='cos')"
WORKLOADS = {
    "mixed": (MIXED, "gaussian", mixed),
    "splines": (SPLINES, "gaussian", splines),
    "poisson": (SPLINES, "poisson", lambda n, seed=0: splines(n, seed, "poisson")),
}
TEST_ROWS = 20_000


def timed(fit, repeats):
    """The first run's seconds, the median of the later ones, and the last model.

    A fit returns host arrays, so the device has finished when it ends.
    """
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        model = fit()
        seconds.append(time.perf_counter() - start)
    return seconds[0], float(np.median(seconds[1:])), model


def report(label, first, later, predicted, test):
    error = np.sqrt(np.mean((np.asarray(predicted) - test.mu.to_numpy()) ** 2))
    print(f"  {label}: {later:.2f} s (first run {first:.2f} s), RMSE {error:.4f}", flush=True)


def run_ours(formula, family, data, test, repeats):
    first, later, model = timed(
        lambda: nept_gam.fit(formula, data, family=family, device="cuda", progress=False), repeats
    )
    report("nept_gam", first, later, model.predict(test), test)
    stages = model.fit_info["seconds"].items()
    print("    " + ", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in stages))
    return later


def run_tam(data, test, repeats):
    """TAM picks its own device, so the label says what PyTorch can see."""
    tam, torch = importlib.import_module("tam"), importlib.import_module("torch")

    def fit():
        model = tam.StaticTAM(formula=TAM_MIXED)
        model.auto_fit(data, criterion="reml")
        return model

    with contextlib.redirect_stdout(io.StringIO()):
        first, later, model = timed(fit, repeats)
        predicted = model.predict(test)["Estimatedy"]
    on_gpu = torch.cuda.is_available()
    report("TAM" if on_gpu else "TAM, on the CPU", first, later, predicted, test)
    torch.cuda.empty_cache()
    return later if on_gpu else None


def run(name, rows, repeats, with_tam):
    formula, family, make = WORKLOADS[name]
    print(f"{name}, {rows:,} rows", flush=True)
    data, test = make(rows), make(TEST_ROWS, 1)
    seconds = run_ours(formula, family, data, test, repeats)
    if name == "mixed" and (target := TARGET_SECONDS.get(rows)):
        print(f"  target {target:g} s: {'met' if seconds <= target else 'missed'}")
    if name == "mixed" and with_tam:
        importlib.import_module("cupy").get_default_memory_pool().free_all_blocks()
        if theirs := run_tam(data, test, repeats):
            verdict = "met" if theirs / seconds >= TARGET_OVER_TAM else "missed"
            print(f"  {theirs / seconds:.1f} × TAM; target {TARGET_OVER_TAM:g} ×: {verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=list(TARGET_SECONDS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, choices=range(1, 10), default=3)
    parser.add_argument("--tam-rows", type=int, default=10_000_000, help="the most that TAM gets")
    options = parser.parse_args()
    if reason := why_no_gpu():
        raise SystemExit(f"This benchmark needs a GPU, but {reason}.")
    cupy = importlib.import_module("cupy")
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    has_tam = importlib.util.find_spec("tam") is not None
    print(f"{card}, CuPy {cupy.__version__}" + "; no TAM (tam-ml)" * (not has_tam))
    for rows in options.rows:
        for name in options.workloads:
            run(name, rows, options.repeats, has_tam and rows <= options.tam_rows)


if __name__ == "__main__":
    main()
