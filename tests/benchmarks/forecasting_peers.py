"""The Python peers of the forecasting benchmark. This file runs in the peers' own environment.

Usage: python forecasting_peers.py FOLDER
The folder holds train.csv and test.csv, and receives a table of forecasts for each method.
"""

import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from tam import StaticTAM

INPUTS = ["hour", "day", "Temperature", "recent", "lasting"]
TERMS = [
    "c(day)",
    "s(hour, k=30)",
    "te(s(hour, k=30), c(day))",
    "te(s(hour, k=5), s(recent, k=5))",
    *(f"s({name}, k=10)" for name in INPUTS[2:]),
]


def tam(train: pd.DataFrame, test: pd.DataFrame, past: list[str]) -> np.ndarray:
    terms = [f"te(s(hour), l({name}))" if name == "past_origin" else f"l({name})" for name in past]
    model = StaticTAM(formula="Demand ~ " + " + ".join(TERMS + terms))
    model.auto_fit(train, criterion="reml")
    return model.predict(test.drop(columns="Demand"))["EstimatedDemand"].to_numpy()


def boosting(train: pd.DataFrame, test: pd.DataFrame, past: list[str]) -> np.ndarray:
    """Of changes from `base`, with the number of trees by early stopping on the last sixth."""

    def inputs(rows: pd.DataFrame) -> pd.DataFrame:
        table = rows[INPUTS + past]
        changes = table.filter(regex=r"^past_\d+$").diff(axis=1).iloc[:, 1:].add_prefix("change_")
        for name in table.filter(regex=r"^past_[A-Za-z]+_\d+$"):
            changes[f"change_{name}"] = rows[name.split("_")[1]] - rows[name]
        first = table.filter(regex=r"^past_\d+$").iloc[:, 0]
        return table.join(changes).assign(change=rows.base - first)

    def dataset(rows: pd.DataFrame) -> lightgbm.Dataset:
        return lightgbm.Dataset(inputs(rows), rows.Demand - rows.base)

    options = {"objective": "regression", "learning_rate": 0.05, "num_threads": 1, "verbose": -1}
    held, stop = len(train) // 6, [lightgbm.early_stopping(50, verbose=False)]
    trial = lightgbm.train(
        options, dataset(train[:-held]), 3000, [dataset(train[-held:])], callbacks=stop
    )
    model = lightgbm.train(options, dataset(train), trial.best_iteration)
    return test.base.to_numpy() + model.predict(inputs(test))


def main(folder: Path) -> None:
    train, test = pd.read_csv(folder / "train.csv"), pd.read_csv(folder / "test.csv")
    codes = {level: code for code, level in enumerate(sorted(set(train.day)))}
    train, test = (rows.assign(day=rows.day.map(codes)) for rows in (train, test))
    past = ["base", *train.filter(regex="^past_")]
    forecasts = {
        "TAM": tam(train, test, []),
        "TAM, with the past": tam(train, test, past),
        "LightGBM, with the past": boosting(train, test, past),
    }
    for name, values in forecasts.items():
        pd.DataFrame({"mean": values}).to_csv(folder / f"{name}.forecast", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
