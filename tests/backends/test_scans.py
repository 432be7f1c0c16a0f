"""Scans in steps and threads give what whole arrays do, on the host and on a GPU."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nept_gam.backends import HOST, choose_backend, scans
from nept_gam.data.column import read_column
from nept_gam.fitting import sampler
from nept_gam.numerics import sampling

RNG = np.random.default_rng(0)
X, CODES = RNG.normal(size=5003), RNG.integers(-3, 40, 5003).astype(np.int8)


@pytest.fixture(params=["cpu", "stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def backend(request):
    if request.param == "stand-in":
        request.getfixturevalue("stand_in_gpu")
    return HOST if request.param == "cpu" else choose_backend("cuda", 1)


@pytest.fixture
def in_steps(monkeypatch):
    def shorten():
        monkeypatch.setattr(scans, "HOST_STEP", 100)
        monkeypatch.setattr(scans, "_DEVICE_STEP", 700)
        monkeypatch.setattr(type(HOST), "lanes", 3)

    return shorten


def test_scans(backend, in_steps):
    in_steps()
    x, codes, back = backend.to_device(X), backend.to_device(CODES), backend.to_host
    assert scans.ends(x) == (X.min(), X.max())
    assert np.isnan(scans.ends(backend.to_device(np.r_[X, np.nan, X]))).all()
    assert_allclose(scans.average(x, x * x), np.average(X, weights=X * X))
    assert_array_equal(back(scans.marked(x, codes > 5)), X[CODES > 5])
    assert_array_equal(back(scans.rows_where(lambda some: some > 2, x)), np.flatnonzero(X > 2))
    assert_array_equal(back(scans.looked_up(X[:50], codes)), X[:50][CODES])
    assert_array_equal(back(scans.converted(codes, np.float64)), CODES.astype(float), strict=True)
    with np.errstate(all="ignore"):
        found = scans.by_rows(lambda a, b: a / b, np.ones(1), codes)
        assert_array_equal(back(found), 1 / CODES)


@pytest.mark.parametrize("values", [CODES, CODES > 5, 1000 * CODES.astype(int), CODES / 4], ids=str)
def test_levels(backend, in_steps, values):
    in_steps()
    codes, levels = read_column("x", values).placed(backend).distinct()
    assert sorted(levels) == np.unique(values).tolist()
    assert_array_equal(np.array(levels)[backend.to_host(codes)], values, strict=False)


@pytest.mark.parametrize("columns", [[X, CODES], [CODES, X > 0]], ids=["distinct", "repeated"])
def test_samples_depend_on_neither_the_steps_nor_the_device(
    backend, in_steps, monkeypatch, columns
):
    monkeypatch.setattr(sampling, "_MOST_DISTINCT", 200)
    columns = [column.astype(float) for column in columns]

    def samples(backend):
        own = list(map(backend.to_device, columns))
        rows = sampling.shuffled_rows(own, 300)
        uniform = backend.to_host(sampling.uniform_hashes(own, sampling.ends_of(own)))
        return *(column[rows] for column in columns), sampling.distinct_values(own[0]), uniform

    expected = samples(HOST)
    assert pd.Series(expected[-1]).is_unique
    in_steps()
    for found, wanted in zip(samples(backend), expected, strict=True):
        assert_array_equal(found, wanted)


@pytest.mark.parametrize("count", [7, 2000, 6000])
def test_rows_of_highest_priority(backend, count):
    assert_array_equal(sampler._highest(backend.to_device(X), count), np.argsort(-X)[:count])
