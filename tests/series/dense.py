"""Series with known errors, and generalised least squares by plain dense algebra."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from statsmodels.tsa.arima_process import arma_acovf

import nept_gam


def _taps(ar: dict[int, float]) -> np.ndarray:
    taps = np.zeros(max(ar) + 1)
    taps[[0, *ar]] = [1, *(-value for value in ar.values())]
    return taps


def autocovariances(ar: dict[int, float], count: int) -> np.ndarray:
    return arma_acovf(_taps(ar), [1], count)


def errors(ar: dict[int, float], count: int, rng: np.random.Generator) -> np.ndarray:
    return lfilter([1], _taps(ar), rng.standard_normal(count + 3000))[3000:]


def series(ar: dict[int, float], count: int, seed: int = 0, groups: int = 1) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"t": np.tile(np.arange(count), groups), "x": rng.random(count * groups)})
    data["g"] = np.repeat([f"meter {j}" for j in range(groups)], count)
    data["trend"] = 3 * np.cos(4 * data.t / count)
    data["mu"] = 2 * np.sin(5 * data.x) + data.trend
    data["w"] = rng.uniform(0.5, 2, len(data))
    noise = np.concatenate([errors(ar, count, rng) for _ in range(groups)])
    return data.assign(y=data.mu + noise)


def correlation(ar: dict[int, float], data: pd.DataFrame) -> np.ndarray:
    distances = np.abs(data.t.to_numpy()[:, None] - data.t.to_numpy())
    products, series = autocovariances(ar, distances.max() + 1), pd.factorize(data.g)[0]
    return products[distances] / products[0] * (series[:, None] == series)


def penalty(model: nept_gam.Model, data: pd.DataFrame, covariance: np.ndarray) -> np.ndarray:
    """What the model's covariance implies beyond the information under this `covariance`."""
    X = model.predict(data, "lpmatrix").to_numpy()
    return model.scale * np.linalg.inv(model.cov_params()) - X.T @ np.linalg.solve(covariance, X)
