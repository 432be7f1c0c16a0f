"""Awkward rows at prediction, from a fresh model and from a saved one."""

import numpy as np
import pandas as pd
import pytest

import nept_gam
from tests.inputs.cases import PAIRS, TERMS, clean_fit, fit, table, with_warnings


def outputs(model, data):
    yield model.predict(data).to_frame()
    yield model.predict(data, "terms")
    yield model.predict(data, "lpmatrix")
    yield model.get_prediction(data).summary_frame().drop(columns="extrapolated")


@pytest.mark.parametrize(("terms", "family"), PAIRS)
def test_a_row_has_one_value_in_any_batch_and_a_missing_one_has_none(terms, family):
    model, data = clean_fit(terms, family), table(family).iloc[11::-1]
    holed = data.assign(x=data.x.mask(data.index == 4))
    for whole, one, none, partial, empty in zip(
        *(outputs(model, part) for part in (data, data[3:4], data[:0], holed, data.assign(x=None))),
        strict=True,
    ):
        close = {"rtol": 1e-7, "atol": 1e-9}
        pd.testing.assert_frame_equal(one, whole[3:4], **close)
        pd.testing.assert_frame_equal(none, whole[:0])
        pd.testing.assert_frame_equal(partial, whole.mask(holed.x.isna(), axis=0), **close)
        assert empty.shape == whole.shape and empty.isna().all(axis=None)
    assert model.simulate(holed)[holed.x.isna()].isna().all(axis=None)


@pytest.mark.parametrize(("terms", "family"), PAIRS)
def test_far_rows_are_flagged_and_warned_of_every_time(terms, family):
    model, new = clean_fit(terms, family), {"x": [0.5, 3, -40, 1e12], "z": 0.5, "g": "a"}
    for _ in range(2):
        frame, (note,) = with_warnings(lambda: model.get_prediction(new).summary_frame())
        assert "'x' is outside" in note and "3 of 4 rows" in note
    assert frame.extrapolated.tolist() == [False, True, True, True]
    assert not frame.isna().any(axis=None)


@pytest.mark.parametrize("terms", [name for name in TERMS if name != "parametric"])
@pytest.mark.parametrize(("rule", "order"), [("linear", 2), ("constant", 1)])
def test_beyond_the_data_an_effect_is_straight_or_level_on_request(terms, rule, order):
    parts = TERMS[terms].split(" + ")
    ruled = [f'{part[:-1]}, extrapolate="{rule}")' if "(x" in part else part for part in parts]
    model, new = fit(" + ".join(ruled), table()), {"x": np.arange(2.0, 40), "z": 0.5, "g": "a"}
    values, _ = with_warnings(lambda: model.predict(new))
    np.testing.assert_allclose(np.diff(values, order), 0, atol=1e-8)


@pytest.mark.parametrize("terms", ["s", "ps", "parametric"])
def test_an_unseen_level_is_named(terms):
    with pytest.raises(nept_gam.DataError, match=r"'g' has the level 'd' in row 1"):
        clean_fit(terms).predict({"x": 0.5, "z": 0.5, "g": ["a", "d"]})


def test_an_unseen_level_in_a_network_is_flagged_and_warned_of():
    new = {"x": 0.5, "z": 0.5, "g": ["a", "d"]}
    frame, (note,) = with_warnings(lambda: clean_fit("nn").get_prediction(new).summary_frame())
    assert "'g' has a new level in 1 of 2 rows" in note
    assert frame.extrapolated.tolist() == [False, True] and frame.notna().all(axis=None)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_an_unseen_group_is_zero_with_the_variance_between_groups(family, tmp_path):
    model = fit('s(x) + s(g, bs="re")', table(family), family)
    model.save(tmp_path / "model.gam")
    new = {"x": [0.3], "g": ["d"]}
    population = model.get_prediction(new, "link", exclude="s(g)")
    found = nept_gam.load(tmp_path / "model.gam").get_prediction(new, "link")
    np.testing.assert_allclose(found.predicted_mean, population.predicted_mean)
    between = model.variance_components().variance["s(g)"]
    np.testing.assert_allclose(found.se_mean**2, population.se_mean**2 + between, rtol=1e-3)
