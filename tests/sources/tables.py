"""Tables in parts, and what it means for two fits to be the same."""

from itertools import pairwise

import numpy as np
from numpy.testing import assert_allclose

from tests.benchmarks.workloads import splines


def table(n, family="gaussian"):
    """Sorted by x1, with a level that only the last rows have."""
    rng = np.random.default_rng(1)
    data = splines(n, family=family).sort_values("x1", ignore_index=True).drop(columns="mu")
    return data.assign(
        g=np.where(np.arange(n) >= n - 30, "a", rng.choice(list("dcb"), n)),
        site=rng.integers(100, 112, n),
        w=rng.integers(1, 4, n),
    )


def pieces(data, count=3):
    bounds = np.linspace(0, len(data), count + 1).astype(int)
    return [data.iloc[first:last] for first, last in pairwise(bounds)]


def write(folder, parts):
    folder.mkdir(exist_ok=True)
    for number, part in enumerate(parts):
        part.to_parquet(folder / f"part-{number}.parquet", index=False)
    return folder


def assert_same_fit(model, expected, data, errors=1e-6):
    """Predictions are within `errors` standard errors, and the other figures to match."""
    rows = data.dropna().iloc[:: len(data) // 200 + 1]
    ours, theirs = (each.get_prediction(rows, "link") for each in (model, expected))
    assert np.abs((ours.predicted_mean - theirs.predicted_mean) / theirs.se_mean).max() < errors
    assert_allclose(ours.se_mean, theirs.se_mean, errors)
    assert list(model.params.index) == list(expected.params.index)
    assert vars(model._fitted.rows) == vars(expected._fitted.rows)
    assert_allclose(model.edf, expected.edf, atol=10 * errors)
    for name in ("llf", "null_deviance", "r_squared", "criterion", "response_sums"):
        assert_allclose(getattr(model.statistics, name), getattr(expected.statistics, name), errors)


SPOILED = ["cut short", "zeroed pages", "column missing", "column of text"]


def spoiled(folder, data, fault):
    """A folder in which x2 of part-1.parquet cannot be used."""
    file, part = write(folder, pieces(data)) / "part-1.parquet", pieces(data)[1]
    content = file.read_bytes()
    if fault == "cut short":
        file.write_bytes(content[:-100])
    elif fault == "zeroed pages":
        pages = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
        file.write_bytes(content[:4] + bytes(pages - 4) + content[pages:])
    elif fault == "column missing":
        part.drop(columns="x2").to_parquet(file)
    else:
        part.assign(x2="high").to_parquet(file)
    return folder
