"""Data with too little, or too much, information."""

from itertools import product

import numpy as np
import pytest

from tests.inputs.cases import (
    MAIN_TERMS,
    PAIRS,
    assert_same_fit,
    assert_usable,
    clean_fit,
    fit,
    table,
    with_warnings,
)

ALONE = ["s({})", "wav({})", "nn({}, width=24)", "te({}, z, k=4)", "{}"]


@pytest.mark.parametrize(
    "term", ["s(x, k=10)", "s(x, k=10, bs='ps')", "s(x, k=10, bs='tp')", "te(x, z)"]
)
def test_a_basis_shrinks_to_few_values(term):
    data = table().assign(x=lambda data: np.floor(3 * data.x))
    model = fit(term, data)
    assert "3 distinct values" in " ".join(str(model.summary()).split())
    means = model.fittedvalues.groupby(data.x).mean()
    np.testing.assert_allclose(means, data.y.groupby(data.x).mean(), atol=0.1)


@pytest.mark.parametrize(("terms", "family"), PAIRS)
@pytest.mark.parametrize("count", [2, 3])
def test_every_term_takes_few_values(terms, family, count):
    data = table(family)
    assert_usable(fit(terms, data.assign(x=np.floor(count * data.x)), family))


@pytest.mark.parametrize("term", [*ALONE[:3], "s({}, bs='tp')", "fourier({}, period=3)", "{}"])
def test_a_constant_column_is_named_and_changes_nothing(term):
    data = table().assign(one=7.0)
    model, (note,) = with_warnings(lambda: fit(f"s(x) + g + {term.format('one')}", data))
    assert "'one' is constant" in note
    np.testing.assert_allclose(model.predict(data), clean_fit("s").fittedvalues, atol=1e-3)
    assert_usable(model)


@pytest.mark.parametrize("term", ALONE)
def test_a_repeated_term_is_merged(term):
    once = term.format("x")
    twice, _ = with_warnings(lambda: fit(f"{once} + {once}", table()))
    assert_same_fit(twice, fit(once, table()))


@pytest.mark.parametrize("term", ALONE)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_copy_of_a_column_is_named(term, family):
    data = table(family).assign(copy=lambda data: 2 * data.x + 1)
    terms = [term.format(name) for name in ("x", "copy")]
    model, notes = with_warnings(lambda: fit(" + ".join(terms), data, family))
    assert len(notes) == 1 and "told apart" in notes[0] and "copy" in notes[0]
    expected = fit(terms[0], data, family).get_prediction()
    # Two penalised copies are a slightly wider prior than one, so the fits are close, not equal.
    assert np.mean(((model.fittedvalues - expected.predicted_mean) / expected.se_mean) ** 2) < 0.25
    assert_usable(model)


@pytest.mark.parametrize(("terms", "family"), [("s(x) + s(z) + s(u)", "gaussian"), *PAIRS])
def test_twenty_rows(terms, family):
    data = table(family, 20).assign(u=np.random.default_rng(1).random(20))
    model, notes = with_warnings(lambda: fit(terms, data, family))
    assert all("separation" in note for note in notes)
    assert_usable(model)


@pytest.mark.parametrize("terms", MAIN_TERMS)
@pytest.mark.parametrize("count", [2, 3, 5])
def test_a_handful_of_rows(terms, count):
    terms = terms.replace("parametric", "x * g")
    model, notes = with_warnings(lambda: fit(terms, table()[:count]))
    assert model.df_resid > 0.5 or any("as many" in note for note in notes)
    assert np.isfinite(model.fittedvalues).all() and str(model.summary()) and str(model.check())


@pytest.mark.parametrize(
    ("terms", "family"), [*product(MAIN_TERMS, ["gaussian", "gamma"]), ("s", "student_t")]
)
def test_a_line_without_noise(terms, family):
    data = table()
    data["y"] = np.exp(2 * data.x + 1) if family == "gamma" else 2 * data.x + 1
    model = fit(terms, data, family)
    np.testing.assert_allclose(model.fittedvalues, data.y, rtol=1e-2 if terms == "nn" else 1e-6)
    assert_usable(model)


@pytest.mark.parametrize(("terms", "family"), PAIRS)
def test_a_constant_response(terms, family):
    value = {"beta": 0.25, "quasibinomial": 0.25, "binomial": 1}.get(family, 3)
    model, notes = with_warnings(lambda: fit(terms, table().assign(y=value), family))
    assert all("is constant" in note for note in notes)
    np.testing.assert_allclose(model.fittedvalues, value, rtol=1e-5)
    assert_usable(model)


@pytest.mark.parametrize("terms", MAIN_TERMS)
def test_separation(terms):
    data = table().assign(y=lambda data: data.x > 0.5)
    model, (note,) = with_warnings(lambda: fit(terms, data, "binomial"))
    assert "separation" in note
    assert ((model.predict(data) > 0.5) == data.y).mean() > 0.98
    assert_usable(model)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial", "tweedie"])
def test_a_level_without_events(family):
    data = table(family)
    data.loc[data.g == "b", "y"] = 0
    model, (note,) = with_warnings(lambda: fit("s", data, family))
    assert "separation: g" in note and model.fittedvalues[data.g == "b"].max() < 1e-3
    assert_usable(model)


@pytest.mark.parametrize("terms", MAIN_TERMS)
@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_counts_near_a_billion(terms, family):
    data = table()
    mean = 1e9 * np.exp(data.x / 2)
    model = fit(terms, data.assign(y=np.random.default_rng(0).poisson(mean)), family)
    assert model.converged
    np.testing.assert_allclose(model.fittedvalues, mean, rtol=3e-4)
    assert_usable(model)


def test_a_robust_fit_does_not_take_what_its_pilot_missed_for_noise():
    rng = np.random.default_rng(0)
    x = rng.random(400)
    model = fit("s(x)", {"x": x, "y": rng.normal(np.sin(60 * x), 0.02)}, "student_t")
    assert np.std(model.fittedvalues - np.sin(60 * x)) < 0.02  # the noise
