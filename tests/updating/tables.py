"""A table for the tests of `update` and `calibrate`, and a way to compare two models."""

import warnings

import numpy as np
import pandas as pd
import pytest

import nept_gam

KNOTS = {"x": np.linspace(0, 1, 7)}  # so that a refit has the same basis


def table(count=360, seed=0):
    """Later rows bring new levels of g and of h. The first two span x and z."""
    rng, t = np.random.default_rng(seed), np.arange(count)
    x, z = np.c_[[[0, 1], [0, 1]], rng.random((2, count - 2))]
    g, h = rng.integers(0, 6 + 6 * t // count), rng.integers(0, 40 + 20 * t // count)
    eta = np.sin(6 * x) + z + rng.normal(0, 0.5, 12)[g] * (1 + z) + rng.normal(0, 0.3, 60)[h]
    y, size = eta + rng.normal(0, 0.5, count), np.exp(eta / 2 + 0.5)
    columns = {"x": x, "z": z, "t": t, "y": y, "w": rng.uniform(0.3, 3, count)}
    columns |= {"f": rng.choice([*"abc"], count), "g": [f"g{j}" for j in g], "h": h}
    columns |= {"count": rng.poisson(size * rng.gamma(3, 1 / 3, count)), "pair": t % 2}
    columns |= {"size": rng.gamma(3, size / 3), "share": 1 / (1 + np.exp(-y / 2))}
    data = pd.DataFrame(columns | {"event": rng.logistic(size=count) < eta - 0.5})
    return data.assign(h=data.h.map("h{}".format), claim=data["size"] * (data["count"] > 0))


def frame(model, rows, alpha=0.05):
    with warnings.catch_warnings(action="ignore", category=nept_gam.NeptGamWarning):
        return model.get_prediction(rows).summary_frame(alpha)


def distance(model, other, rows):
    """The largest difference of their means, in standard errors."""
    ours, theirs = frame(model, rows), frame(other, rows)
    return ((ours["mean"] - theirs["mean"]).abs() / theirs.mean_se).max()


def assert_same_fit(model, refit, rows, tolerance=1e-8):
    ours, theirs = frame(model, rows), frame(refit, rows)
    np.testing.assert_allclose(ours.iloc[:, :6], theirs.iloc[:, :6], tolerance, tolerance)
    assert model.nobs == refit.nobs
    for name in ("scale", "deviance", "aic", "llf", "df_resid"):
        assert getattr(model, name) == pytest.approx(getattr(refit, name), rel=tolerance), name
    null = model.statistics.null_deviance
    assert null == pytest.approx(refit.statistics.null_deviance, rel=tolerance)


def reloaded(model, folder):
    model.save(folder / "model.gam")
    return nept_gam.load(folder / "model.gam")
