"""The Python peers of the accuracy benchmark. This file runs in the peers' own environment.

Usage: python accuracy_peers.py METHOD SIZE FOLDER
The folder holds train.csv and test.csv, and receives METHOD.json with predictions and the fit's
seconds: of the CPU on one thread, and otherwise by the wall clock.
"""

import copy
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from interpret import glassbox
from sklearn import metrics, neural_network
from tam import StaticTAM
from xrfm import xRFM

# Below their defaults of 14 bags and 500 units, to save time.
CLASSIFIER_BAGS, REGRESSOR_BAGS = 8, 2
TAM_UNITS = 200
PATIENCE = 30

Predict = Callable[[], np.ndarray]


def boosting_options(binary: bool) -> dict:
    return {"objective": "binary" if binary else "regression", "learning_rate": 0.05, "verbose": -1}


def as_numbers(x: pd.DataFrame, new: pd.DataFrame) -> list[np.ndarray]:
    """Standardised numbers and one-hot factors. A missing number is the mean, and sets a flag."""
    numbers = x.select_dtypes("number")
    holed = [name for name in numbers if numbers[name].isna().any()]

    def coded(part: pd.DataFrame) -> np.ndarray:
        scaled = (part[[*numbers]] - numbers.mean()) / numbers.std().replace(0, 1)
        flags = part[holed].isna().add_suffix(" missing")
        return pd.get_dummies(part.assign(**scaled.fillna(0), **flags)).to_numpy(np.float32)

    return [coded(x), coded(new)]


def boosting(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, binary: bool) -> Predict:
    """The number of trees by early stopping in five-fold cross-validation, then all rows."""
    options = boosting_options(binary)
    stop = [lightgbm.early_stopping(PATIENCE, verbose=False)]
    losses = lightgbm.cv(options, lightgbm.Dataset(x, y), 3000, stratified=binary, callbacks=stop)
    trees = len(next(iter(losses.values())))
    model = lightgbm.train(options, lightgbm.Dataset(x, y), trees)
    return lambda: model.predict(new)


def large_boosting(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, binary: bool) -> Predict:
    """Stopped early on a tenth of the rows, which come shuffled."""
    held, stop = len(y) // 10, [lightgbm.early_stopping(50, verbose=False)]
    train = lightgbm.Dataset(x[held:], y[held:])
    check = lightgbm.Dataset(x[:held], y[:held], reference=train)
    model = lightgbm.train(boosting_options(binary), train, 10_000, [check], callbacks=stop)
    return lambda: model.predict(new)


def xrfm(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, binary: bool) -> Predict:
    """At its defaults, with a tenth of the rows for validation. Whole numbers make it classify."""
    x, new = as_numbers(x, new)
    centre, spread, held = y.mean(), y.std(), len(y) // 10
    y = y.to_numpy(np.int64, True) if binary else ((y - centre) / spread).to_numpy(np.float32)
    model = xRFM(random_state=0, verbose=False).fit(x[held:], y[held:], x[:held], y[:held])
    if binary:
        return lambda: model.predict_proba(new)[:, 1]
    return lambda: centre + spread * model.predict(new).ravel()


def ebm(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, binary: bool) -> Predict:
    if binary:
        model = glassbox.ExplainableBoostingClassifier(outer_bags=CLASSIFIER_BAGS, n_jobs=1)
        model.fit(x, y)
        return lambda: model.predict_proba(new)[:, 1]
    model = glassbox.ExplainableBoostingRegressor(outer_bags=REGRESSOR_BAGS, n_jobs=1)
    model.fit(x, y)
    return lambda: model.predict(new)


def mlp(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, binary: bool) -> Predict:
    """Two layers of 128 by Adam, stopped early on the loss of a seventh of the rows."""
    x, new = as_numbers(x, new)
    centre, spread = (0, 1) if binary else (y.mean(), y.std())
    y, held = ((y - centre) / spread).to_numpy(np.float32), len(y) // 7
    kind = neural_network.MLPClassifier if binary else neural_network.MLPRegressor
    shuffler = np.random.RandomState(0)
    model = kind(hidden_layer_sizes=(128, 128), batch_size=64, alpha=0.01, random_state=shuffler)
    loss = metrics.log_loss if binary else metrics.mean_squared_error

    def predict(model, rows: np.ndarray) -> np.ndarray:
        return model.predict_proba(rows)[:, 1] if binary else model.predict(rows)

    losses = []
    while len(losses) < 500 and (not losses or len(losses) - np.argmin(losses) <= PATIENCE):
        model.partial_fit(x[held:], y[held:], **({"classes": [0, 1]} if binary else {}))
        losses.append(loss(y[:held], predict(model, x[:held])))
        if losses[-1] == min(losses):
            best = copy.deepcopy(model)
    return lambda: centre + spread * predict(best, new)


def tam(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, binary: bool) -> Predict:
    """The same formula as ours, with TAM's one `relu` layer and REML."""
    factors = list(x.select_dtypes("category"))
    x, new = (part.assign(**{f: part[f].cat.codes for f in factors}) for part in (x, new))
    terms = [f"c({name})" if name in factors else f"s({name})" for name in x]
    terms.append(f"n({x.columns[0]}, others='{'|'.join(x.columns[1:])}', n_neurons={TAM_UNITS})")
    centre, spread = (0, 1) if binary else (y.mean(), y.std())
    model = StaticTAM(formula="y ~ " + " + ".join(terms), loss="binomial" if binary else "l2")
    model.auto_fit(x.assign(y=(y - centre) / spread), criterion="reml")
    return lambda: centre + spread * model.predict(new)["Estimatedy"].to_numpy()


METHODS = {"LightGBM": boosting, "xRFM": xrfm, "EBM": ebm, "MLP": mlp, "TAM": tam}


def main(method: str, size: str, place: str) -> None:
    folder = Path(place)
    train, test = pd.read_csv(folder / "train.csv"), pd.read_csv(folder / "test.csv")
    y, x = train.y, train.drop(columns="y")
    types = {name: x[name].astype("category").dtype for name in x.filter(regex="^f")}
    x, new = x.astype(types), test.drop(columns="y").astype(types)
    fit = large_boosting if (method, size) == ("LightGBM", "large") else METHODS[method]
    clock = time.process_time if os.environ.get("OMP_NUM_THREADS") == "1" else time.perf_counter
    start = clock()
    predict = fit(x, y, new, y.nunique() == 2)
    result = {"seconds": clock() - start, "predicted": predict().tolist()}
    (folder / f"{method}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
