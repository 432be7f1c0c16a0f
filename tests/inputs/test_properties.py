"""What holds for any term, family and table."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nept_gam
from nept_gam.backends.cpu import CpuBackend
from nept_gam.design import chunks
from tests.inputs import fuzz
from tests.inputs.cases import RESPONSES, TERMS, assert_same_fit, fit, table

pytestmark = pytest.mark.filterwarnings("ignore:There is separation")

few = settings(derandomize=True, database=None, deadline=None, max_examples=6)
any_terms, any_family = st.sampled_from(list(TERMS)), st.sampled_from(list(RESPONSES))
seeds = st.integers(0, 2**16)
FIXED = ["s(x, sp=2) + g", "s(x, bs='ps', by=g, sp=1) + g", "te(x, z, k=3, sp=1)", "x * g + z"]


@few
@given(any_terms, any_family, seeds, st.integers(-12, 12), st.floats(-1e4, 1e4))
def test_row_order_and_units_do_not_matter(terms, family, seed, power, shift):
    data = table(family, seed=seed)
    moved = data.assign(x=(data.x + shift) * 10.0**power, z=(data.z - shift) * 10.0**power)
    model = fit(terms, moved.sample(frac=1, random_state=seed), family)
    expected = fit(terms, data, family).get_prediction()
    assert (abs(model.predict(moved) - expected.predicted_mean) < 0.01 * expected.se_mean).all()


@few
@given(any_terms, any_family, st.integers(30, 100))
def test_the_size_of_chunks_does_not_matter(terms, family, rows):
    expected = fit(terms, table(family), family)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "_CHUNK_ROWS", (rows, rows))
        patch.setattr(CpuBackend, "lanes", 2)
        assert_same_fit(fit(terms, table(family), family), expected)


@few
@given(any_terms, any_family, seeds)
def test_terms_add_up_and_survive_saving(tmp_path_factory, terms, family, seed):
    data, path = table(family, seed=seed), tmp_path_factory.mktemp("saved") / "model.gam"
    model = fit(f"{TERMS[terms]} + offset(I(z / 5))", data, family)
    link = model.predict(data, "link") - data.z / 5
    parts = model.predict(data, "terms").sum(axis=1) + model.params["Intercept"]
    np.testing.assert_allclose(parts, link, atol=1e-8)
    np.testing.assert_allclose(model.predict(data, "lpmatrix") @ model.params, link, atol=1e-8)
    model.save(path)
    before, after = (each.get_prediction(data) for each in (model, nept_gam.load(path)))
    assert after.predicted_mean.equals(before.predicted_mean)
    assert after.se_mean.equals(before.se_mean)


@few
@given(st.sampled_from(FIXED), st.sampled_from(["gaussian", "binomial", "poisson", "gamma"]), seeds)
def test_whole_weights_are_repeated_rows_at_a_fixed_lambda(terms, family, seed):
    data = table(family, seed=seed).assign(w=np.random.default_rng(seed).integers(0, 4, 150))
    weighted = fit(terms, data, family, weights="w")
    repeated = fit(terms, data.loc[data.index.repeat(data.w)], family)
    used = data[data.w > 0]
    expected = repeated.get_prediction(used, "link")
    gaps = weighted.predict(used, "link") - expected.predicted_mean
    assert (abs(gaps) < 0.01 * expected.se_mean).all()


@settings(few, max_examples=40)
@given(seeds)
@pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")
def test_any_formula_gives_a_model_or_our_error(seed):
    data = fuzz.formula_table()
    try:
        model = nept_gam.fit(fuzz.random_formula(random.Random(seed)), data)
    except nept_gam.NeptGamError as error:
        assert isinstance(error, nept_gam.FormulaError | nept_gam.DataError)
    else:
        assert np.isfinite(model.predict(data)).all()
