"""The Python peers of the accuracy benchmark. This file runs in the peers' own environment.

Usage: python accuracy_peers.py METHOD FOLDER...
Each folder holds train.csv and test.csv, and receives METHOD.json with predictions and seconds.
"""

import copy
import json
import sys
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from interpret import glassbox
from sklearn import metrics, neural_network
from tam import StaticTAM

# Below their defaults of 14 bags and 500 units, to save time.
CLASSIFIER_BAGS, REGRESSOR_BAGS = 8, 2
TAM_UNITS = 200
PATIENCE = 30


def boosting(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, binary: bool) -> np.ndarray:
    """The number of trees by early stopping in five-fold cross-validation, then all rows."""
    objective = "binary" if binary else "regression"
    options = {"objective": objective, "learning_rate": 0.05, "num_threads": 1, "verbose": -1}
    stop = [lightgbm.early_stopping(PATIENCE, verbose=False)]
    losses = lightgbm.cv(options, lightgbm.Dataset(x, y), 3000, stratified=binary, callbacks=stop)
    trees = len(next(iter(losses.values())))
    return lightgbm.train(options, lightgbm.Dataset(x, y), trees).predict(new)


def ebm(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, binary: bool) -> np.ndarray:
    if binary:
        model = glassbox.ExplainableBoostingClassifier(outer_bags=CLASSIFIER_BAGS, n_jobs=1)
        return model.fit(x, y).predict_proba(new)[:, 1]
    model = glassbox.ExplainableBoostingRegressor(outer_bags=REGRESSOR_BAGS, n_jobs=1)
    return model.fit(x, y).predict(new)


def mlp(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, binary: bool) -> np.ndarray:
    """Two layers of 128 by Adam, stopped early on the loss of a seventh of the rows."""
    numbers = x.select_dtypes("number")
    x, new = (
        pd.get_dummies(part.assign(**(part[[*numbers]] - numbers.mean()) / numbers.std()))
        for part in (x, new)
    )
    x, new = x.to_numpy(np.float32), new.to_numpy(np.float32)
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
    return centre + spread * predict(best, new)


def tam(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, binary: bool) -> np.ndarray:
    """The same formula as ours, with TAM's one `relu` layer and REML."""
    factors = list(x.select_dtypes("category"))
    x, new = (part.assign(**{f: part[f].cat.codes for f in factors}) for part in (x, new))
    terms = [f"c({name})" if name in factors else f"s({name})" for name in x]
    terms.append(f"n({x.columns[0]}, others='{'|'.join(x.columns[1:])}', n_neurons={TAM_UNITS})")
    centre, spread = (0, 1) if binary else (y.mean(), y.std())
    model = StaticTAM(formula="y ~ " + " + ".join(terms), loss="binomial" if binary else "l2")
    model.auto_fit(x.assign(y=(y - centre) / spread), criterion="reml")
    return centre + spread * model.predict(new)["Estimatedy"].to_numpy()


METHODS = {"LightGBM": boosting, "EBM": ebm, "MLP": mlp, "TAM": tam}


def main(method: str, *folders: str) -> None:
    for folder in map(Path, folders):
        train, test = pd.read_csv(folder / "train.csv"), pd.read_csv(folder / "test.csv")
        y, x = train.y, train.drop(columns="y")
        types = {name: x[name].astype("category").dtype for name in x.filter(regex="^f")}
        x, new = x.astype(types), test.drop(columns="y").astype(types)
        start = time.process_time()
        predicted = METHODS[method](x, y, new, y.nunique() == 2)
        result = {"seconds": time.process_time() - start, "predicted": predicted.tolist()}
        (folder / f"{method}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
