"""Test error of `s(.) + nn(.)` and `s(.) + gp(.)` at defaults, beside splines alone and peers.

Run as `python -m tests.benchmarks.accuracy`; it prints the tables of docs/accuracy.md. It needs
lightgbm, xrfm, interpret-core, scikit-learn and tam-ml in the Python that NEPT_GAM_PEERS names (by
default, this one), and for the small tables Rscript with mgcv and jsonlite. The peers' predictions
are kept in `--cache`. On large tables every method has all cores, or OMP_NUM_THREADS of them.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_info

import nept_gam
from tests.benchmarks import large_tables
from tests.benchmarks.accuracy_report import report
from tests.benchmarks.accuracy_tables import (
    DEVELOPMENT,
    FOLDS,
    HELD_OUT,
    MOST_ROWS,
    Table,
    split,
    with_gaps,
)

HALVES = {
    "small": {"development": DEVELOPMENT, "held-out": HELD_OUT},
    "large": {
        "development": large_tables.LARGE_DEVELOPMENT,
        "held-out": large_tables.LARGE_HELD_OUT,
    },
}
OURS = ("nn", "gp", "splines")
PEERS = ("LightGBM", "xRFM", "EBM", "mgcv", "TAM", "MLP")
USUAL_METHODS = {
    "small": ("nn", "splines", "LightGBM", "EBM", "mgcv", "TAM", "MLP"),
    "large": (*OURS, "LightGBM", "xRFM"),
}
NEED_COMPLETE_ROWS = ("mgcv", "TAM")
XRFM_ROWS = 20_000  # for training; its time grows with their cube, and its memory with their square


def formula(method: str, options: list[str]) -> str:
    return "y ~ s(.)" + f" + {method}({', '.join(['.', *options])})" * (method != "splines")


def is_binary(data: pd.DataFrame) -> bool:
    return data.y.nunique() == 2


def loss(test: pd.DataFrame, predicted: np.ndarray) -> float:
    """Log loss for a binary response, and otherwise the mean squared error."""
    if not np.isfinite(predicted).all():
        raise ValueError("Some test rows have no prediction.")
    if is_binary(test):
        chance = np.where(test.y == 1, predicted, 1 - predicted)
        return float(-np.log(np.maximum(chance, 1e-6)).mean())
    return float(np.mean((test.y - predicted) ** 2))


def run_ours(text: str, train: pd.DataFrame, test: pd.DataFrame, arguments) -> dict:
    clock = time.perf_counter if arguments.threads > 1 else time.process_time
    family = "binomial" if is_binary(train) else "gaussian"
    missing = "model" if arguments.missing else "drop"
    with warnings.catch_warnings(action="ignore", category=nept_gam.NeptGamWarning):
        start = clock()
        model = nept_gam.fit(text, train, family=family, missing=missing, progress=False)
        return {"seconds": clock() - start, "predicted": model.predict(test)}


def write_splits(name: str, table: Table, arguments) -> Iterator[Path]:
    data = with_gaps(table.load(), arguments.missing)
    most = large_tables.MOST_ROWS if arguments.size == "large" else (MOST_ROWS, MOST_ROWS)
    setting = f"{arguments.size}, {arguments.threads} threads, {arguments.missing:g} missing"
    for fold in range(arguments.splits):
        folder = arguments.cache / setting / name / str(fold)
        folder.mkdir(parents=True, exist_ok=True)
        for part, rows in zip(("train", "test"), split(data, fold, *most), strict=True):
            path, text = folder / f"{part}.csv", rows.to_csv(index=False, lineterminator="\n")
            if not path.exists() or path.read_text() != text:
                path.write_text(text)
                for stale in folder.glob("*.json"):
                    stale.unlink()
        yield folder


def run_peer(peer: str, folder: Path, arguments) -> dict:
    here, python = Path(__file__), os.environ.get("NEPT_GAM_PEERS", sys.executable)
    command = [python, here.with_name("accuracy_peers.py"), peer, arguments.size]
    if peer == "mgcv":
        command = ["Rscript", here.with_suffix(".R")]
    if not (path := folder / f"{peer}.json").exists():
        limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(arguments.threads))
        environment = os.environ | limits
        subprocess.run([*command, folder], check=True, env=environment, stdout=subprocess.DEVNULL)
    return json.loads(path.read_text())


def measure(name: str, table: Table, arguments) -> Iterator[dict]:
    for folder in write_splits(name, table, arguments):
        train, test = pd.read_csv(folder / "train.csv"), pd.read_csv(folder / "test.csv")
        for method in arguments.methods:
            if method == "xRFM" and len(train) > arguments.xrfm_rows:
                continue
            if method in OURS:
                result = run_ours(formula(method, arguments.options), train, test, arguments)
            else:
                result = run_peer(method, folder, arguments)
            own, seconds = loss(test, np.asarray(result["predicted"])), result["seconds"]
            print(f"{name}, {method}: loss {own:.5g} in {seconds:.1f} s", file=sys.stderr)
            yield {
                "table": f"{name} ({len(train):,} × {train.shape[1] - 1})",
                "binary": is_binary(train),
                "simulated": table.simulated,
                "method": method,
                "loss": own,
                "seconds": seconds,
            }


def chosen_halves(arguments) -> dict[str, dict[str, Table]]:
    halves = dict(HALVES[arguments.size])
    if arguments.folder:
        if not (found := large_tables.in_folder(arguments.folder)):
            sys.exit(f"{arguments.folder} has no *.csv.gz files.")
        if taken := [name for tables in halves.values() for name in tables if name in found]:
            sys.exit(f"There is already a table named {taken[0]!r}. Rename the file.")
        halves["development"] = halves["development"] | found
    halves = {half: tables for half, tables in halves.items() if arguments.half in (None, half)}
    names = [name for tables in halves.values() for name in tables]
    if unknown := set(arguments.tables or ()) - set(names):
        sys.exit(f"There is no table {unknown.pop()!r}. Choose from {', '.join(names)}.")
    wanted = arguments.tables or names
    return {half: {n: t for n, t in own.items() if n in wanted} for half, own in halves.items()}


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--size", choices=HALVES, default="small")
    add("--half", choices=HALVES["small"], help="run this half alone")
    add("--folder", type=Path, help="more development tables: *.csv.gz, no header, response last")
    add("--tables", nargs="+", help="run these alone")
    add("--methods", nargs="+", choices=OURS + PEERS, help="run these alone, and LightGBM")
    add("--missing", type=float, default=0.0, help="the share of inputs to blank, such as 0.2")
    add("--splits", type=int, choices=range(1, FOLDS + 1), help="by default 2 if small, 1 if large")
    add("--options", nargs="+", default=[], help="for nn() and gp(), such as seed=1")
    add("--xrfm-rows", type=int, default=XRFM_ROWS, help="skip xRFM on more training rows")
    add("--cache", type=Path, default=Path("build/accuracy"))
    arguments = parser.parse_args()
    if not 0 <= arguments.missing < 1:
        parser.error("--missing is a share, from 0 to below 1")
    methods = [*(arguments.methods or USUAL_METHODS[arguments.size]), "LightGBM"]
    unable = NEED_COMPLETE_ROWS if arguments.missing else ()
    arguments.methods = [each for each in OURS + PEERS if each in methods and each not in unable]
    is_large = arguments.size == "large"
    arguments.splits = arguments.splits or (1 if is_large else 2)
    arguments.threads = min(pool["num_threads"] for pool in threadpool_info()) if is_large else 1
    return arguments


def main() -> None:
    arguments = read_arguments()
    halves = chosen_halves(arguments)
    # The peers' imports are not timed, so neither are ours.
    nept_gam.fit("y ~ s(.)", DEVELOPMENT["friedman"].load())
    for half, tables in halves.items():
        if records := [row for pair in tables.items() for row in measure(*pair, arguments)]:
            print(f"## The {half} half\n")
            report(pd.DataFrame(records), times_each_table=arguments.size == "large")
    if arguments.size == "large":
        print(f"Threads for each method: {arguments.threads}.")
    if "xRFM" in arguments.methods:
        print(f"xRFM is skipped above {arguments.xrfm_rows:,} training rows.")


if __name__ == "__main__":
    main()
