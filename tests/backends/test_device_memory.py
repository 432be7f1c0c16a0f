"""What stays on the device, what crosses to it, and what happens when it is full."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nept_gam
from nept_gam.backends import choose_backend
from tests.benchmarks.workloads import splines

ROWS = 24_000
COLUMN = 8 * ROWS
FORMULA = "y ~ s(x1, k=5, sp=1) + s(x3, k=8, sp=1)"


@pytest.fixture(scope="module")
def data():
    return splines(ROWS, family="poisson")


@pytest.fixture(scope="module")
def expected(data):
    return nept_gam.fit(FORMULA, data, family="poisson", device="cpu").params


def check_fit(data, expected):
    model = nept_gam.fit(FORMULA, data, family="poisson", device="cuda")
    assert_allclose(model.params, expected, rtol=1e-7, atol=1e-9)
    return model


def test_data_crosses_once_and_only_sums_return(stand_in_gpu, data, expected):
    model = check_fit(data, expected)
    assert model.fit_info["pirls_steps"] > 1
    assert 3 * COLUMN <= stand_in_gpu.uploaded < 4 * COLUMN
    assert stand_in_gpu.downloaded < COLUMN / 2
    assert stand_in_gpu.launches["piecewise"] == 2
    gc.collect()
    assert stand_in_gpu.used == 0, "the model should hold no device memory"


def test_columns_stay_when_rows_do_not_fit(stand_in_gpu, data, expected):
    stand_in_gpu.capacity = 15 * COLUMN
    check_fit(data, expected)
    assert stand_in_gpu.uploaded < 4 * COLUMN
    assert stand_in_gpu.launches["piecewise"] > 100
    assert stand_in_gpu.refusals == 0


def test_data_larger_than_the_device_streams(stand_in_gpu, data, expected):
    stand_in_gpu.capacity = 2 * COLUMN
    check_fit(data, expected)
    assert stand_in_gpu.uploaded > 6 * COLUMN
    assert stand_in_gpu.refusals == 0


@pytest.mark.parametrize("left", [3 * COLUMN, 16 * COLUMN])
def test_memory_lost_to_another_program_shrinks_the_chunks(stand_in_gpu, data, expected, left):
    stand_in_gpu.hidden = stand_in_gpu.capacity - left
    check_fit(data, expected)
    assert stand_in_gpu.refusals > 1


def test_adaptation_survives_a_restart(stand_in_gpu, data):
    formula = "y ~ s(x3) + s(x1, k=5)"
    expected = nept_gam.fit(formula, data, device="cpu")
    stand_in_gpu.hidden = stand_in_gpu.capacity - 16 * COLUMN
    assert_allclose(nept_gam.fit(formula, data, device="cuda").edf, expected.edf, rtol=1e-6)
    assert stand_in_gpu.refusals > 1


@pytest.mark.parametrize(("k", "capacity"), [(5, 2000), (200, 1 << 20)], ids=["rows", "solver"])
def test_a_model_that_cannot_fit_is_a_clear_error(stand_in_gpu, data, k, capacity):
    stand_in_gpu.capacity = capacity
    with pytest.raises(nept_gam.NeptGamError, match=r"GPU's memory.*device=\"cpu\"") as caught:
        nept_gam.fit(f"y ~ s(x1, k={k})", data[:1000], device="cuda")
    assert caught.value.__context__ is None


def test_a_limit_on_cupys_pool_is_obeyed(stand_in_gpu):
    import cupy

    cupy.get_default_memory_pool().get_limit = lambda: 3 << 20
    assert choose_backend("cuda", 1).cache_bytes == 1 << 20


def test_an_autoregression_finds_its_columns_on_the_device(stand_in_gpu, monkeypatch):
    """It adds the residuals, and the places of the rows among the gaps."""
    monkeypatch.setattr("nept_gam.model.recent._SAMPLED_ROWS", 1000)
    rng, count = np.random.default_rng(0), 30_000
    data = {f"x{j}": rng.random(count) for j in range(6)}
    data |= {"y": rng.standard_normal(count), "t": np.arange(count)}
    formula, sent = "y ~ " + " + ".join(f"s(x{j}, k=4)" for j in range(6)), []
    for ar in (None, 1):
        del stand_in_gpu.uploads[:]
        nept_gam.fit(formula, data, device="cuda", time="t", ar=ar)
        sent.append(sum(stand_in_gpu.uploads))
    assert sent[1] - sent[0] < 4 * 8 * count
