"""Test error of splines plus one `nn()`, all at defaults, beside splines alone and five peers.

Run as `python -m tests.benchmarks.accuracy`; it prints the tables of docs/accuracy.md. It needs
Rscript with mgcv and jsonlite, and lightgbm, interpret-core, scikit-learn and tam-ml in the Python
that NEPT_GAM_PEERS names (by default, this one). The peers' predictions are kept in `--cache`.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import nept_gam
from tests.benchmarks.accuracy_tables import DEVELOPMENT, FOLDS, HELD_OUT, Table, split

HALVES = {"development": DEVELOPMENT, "held-out": HELD_OUT}
PEERS = ("LightGBM", "EBM", "mgcv", "TAM", "MLP")
OURS, SPLINES = "with `nn()`", "splines alone"
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def formula(data: pd.DataFrame, network: bool, options: list[str]) -> str:
    inputs = list(data.columns.drop("y"))
    terms = [f"s({name})" if name.startswith("x") else name for name in inputs]
    return "y ~ " + " + ".join(terms + [f"nn({', '.join(inputs + options)})"] * network)


def is_binary(data: pd.DataFrame) -> bool:
    return data.y.nunique() == 2


def loss(test: pd.DataFrame, predicted: np.ndarray) -> float:
    """Log loss for a binary response, and otherwise the mean squared error."""
    if is_binary(test):
        chance = np.where(test.y == 1, predicted, 1 - predicted)
        return float(-np.log(np.maximum(chance, 1e-6)).mean())
    return float(np.mean((test.y - predicted) ** 2))


def run_ours(text: str, train: pd.DataFrame, test: pd.DataFrame) -> dict:
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=nept_gam.NeptGamWarning):
        model = nept_gam.fit(text, train, family="binomial" if is_binary(train) else "gaussian")
        return {"predicted": model.predict(test), "seconds": time.process_time() - start}


def write_splits(tables: dict[str, Table], splits: int, cache: Path) -> list[Path]:
    folders = []
    for name, table in tables.items():
        data = table.load()
        for fold in range(splits):
            folder = cache / name / str(fold)
            folder.mkdir(parents=True, exist_ok=True)
            for part, rows in zip(("train", "test"), split(data, fold), strict=True):
                path, text = folder / f"{part}.csv", rows.to_csv(index=False, lineterminator="\n")
                if not path.exists() or path.read_text() != text:
                    path.write_text(text)
                    for stale in folder.glob("*.json"):
                        stale.unlink()
            folders.append(folder)
    return folders


def run_peer(peer: str, folders: list[Path]) -> None:
    here, python = Path(__file__), os.environ.get("NEPT_GAM_PEERS", sys.executable)
    command = [python, here.with_name("accuracy_peers.py"), peer]
    if peer == "mgcv":
        command = ["Rscript", here.with_suffix(".R")]
    if missing := [folder for folder in folders if not (folder / f"{peer}.json").exists()]:
        environment = os.environ | _ONE_THREAD
        subprocess.run([*command, *missing], check=True, env=environment, stdout=subprocess.DEVNULL)


def measure(folder: Path, options: list[str]) -> list[dict]:
    train, test = pd.read_csv(folder / "train.csv"), pd.read_csv(folder / "test.csv")
    results = {
        name: run_ours(formula(train, name == OURS, options), train, test)
        for name in (OURS, SPLINES)
    }
    results |= {peer: json.loads((folder / f"{peer}.json").read_text()) for peer in PEERS}
    label = f"{folder.parent.name} ({len(train):,} × {train.shape[1] - 1})"
    return [
        {
            "table": label,
            "binary": is_binary(train),
            "method": method,
            "loss": loss(test, np.asarray(result["predicted"])),
            "seconds": result["seconds"],
        }
        for method, result in results.items()
    ]


def print_table(corner: str, rows: pd.DataFrame) -> None:
    print(f"| {corner} | {' | '.join(rows.columns)} |\n" + "| --- " * (rows.shape[1] + 1) + "|")
    for label, row in rows.iterrows():
        print(f"| {label} | {' | '.join(row)} |")
    print()


def report(records: pd.DataFrame) -> None:
    losses = []
    for binary, group in records.groupby("binary"):
        errors = group.pivot_table("loss", "table", "method", sort=False) ** (1 if binary else 0.5)
        ratios = errors.div(errors.LightGBM, axis=0)
        ratios.loc["**geometric mean**"] = np.exp(np.log(ratios).mean())
        shown = ratios.map("{:.3f}".format)
        shown.loc["mean CPU seconds"] = group.groupby("method").seconds.mean().map("{:.1f}".format)
        print_table(f"{'Log loss' if binary else 'RMSE'} over LightGBM's", shown)
        for table, row in errors.iterrows():
            excess = (row[OURS] / row - 1).sort_values(ascending=False)
            if rivals := [f"{name} by {by:.1%}" for name, by in excess.items() if by >= 0.01]:
                losses.append(f"- {table.split(' (')[0]}: {', '.join(rivals)}")
    print("Where the error with `nn()` exceeds another method's by 1% or more:\n")
    print(*losses, "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=HALVES, help="run this half alone")
    parser.add_argument("--splits", type=int, choices=range(1, FOLDS + 1), default=2)
    parser.add_argument("--options", nargs="+", default=[], help="for nn(), such as width=1024")
    parser.add_argument("--cache", type=Path, default=Path("build/accuracy"))
    arguments = parser.parse_args()
    for half in [arguments.half] if arguments.half else HALVES:
        folders = write_splits(HALVES[half], arguments.splits, arguments.cache)
        for peer in PEERS:
            run_peer(peer, folders)
        print(f"## The {half} half\n")
        report(
            pd.DataFrame(
                [record for folder in folders for record in measure(folder, arguments.options)]
            )
        )


if __name__ == "__main__":
    main()
