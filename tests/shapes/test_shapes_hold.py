"""The shape holds at every x, in every kind of model, or else the formula is refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nept_gam
from nept_gam import FormulaError
from nept_gam.effects.shape import SHAPES
from nept_gam.families import Quantile
from tests.shapes.shape_checks import QUIET, assert_predictions_have_shape, grid, has_shape, table

pytestmark = pytest.mark.filterwarnings(QUIET)
DATA = table()


@pytest.mark.parametrize("bs", SHAPES)
def test_each_shape_holds_where_a_free_curve_lacks_it(bs):
    data = DATA.assign(y=DATA.y * (SHAPES[bs].slope or 1))
    x = grid(data.x)
    assert not has_shape(x, nept_gam.fit("y ~ s(x)", data).predict({"x": x}), bs)
    model = nept_gam.fit(f'y ~ s(x, bs="{bs}") + s(z)', data)
    assert_predictions_have_shape(model, data, bs)
    curve = model.partial_effect("s(x)")
    assert has_shape(curve.x.to_numpy(), curve.estimate, bs)
    assert np.ptp(curve.estimate) > 1


@pytest.mark.parametrize("bs", ["mpi", "cx"])
@pytest.mark.parametrize(
    ("formula", "name"),
    [
        ("y ~ s(skewed, bs=B)", "skewed"),
        ('y ~ s(skewed, bs=B, extrapolate="linear")', "skewed"),
        ("y ~ s(gapped, bs=B)", "gapped"),
        ("y ~ s(few, bs=B)", "few"),
        ("y ~ s(x, bs=B, fx=TRUE, k=12)", "x"),
        ("y ~ s(x, bs=B, by=w)", "x"),
        ("y ~ g + s(uneven, bs=B, by=g)", "uneven"),
        ('y ~ g + s(uneven, bs=B, by=g, extrapolate="linear", id=1)', "uneven"),
        ("y ~ g + s(x, bs=B, k=8) + s(x, bs=B, k=8, by=g)", "x"),
        ('y ~ te(x, z, bs=c(B, "cr"))', "x"),
        ("y ~ g + te(z, s(uneven, bs=B, k=6), by=g)", "uneven"),
        ('y ~ te(x, z, bs=c(B, "cc"), period=1, extrapolate="linear") + s(z)', "x"),
        ("y ~ s(x, bs=B) + (z | g)", "x"),
    ],
)
def test_it_holds_in_every_kind_of_term(formula, name, bs):
    model = nept_gam.fit(formula.replace("B", f'"{bs}"'), DATA)
    assert_predictions_have_shape(model, DATA, bs, name)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("count", {"family": "nb"}),
        ("event", {"family": "binomial", "method": "gcv"}),
        ("positive", {"family": "gamma", "method": "ml"}),
        ("y", {"family": "student_t", "weights": "w"}),
        ("y", {"family": Quantile(0.9)}),
        ("y", {"method": "gcv"}),
        ("y", {"select": True, "solver": "cg"}),
        ("y", {"scale_formula": "~ s(x)"}),
        ("y", {"ar": 1, "time": "t"}),
    ],
)
def test_it_holds_in_every_kind_of_fit(response, options):
    model = nept_gam.fit(f'{response} ~ s(x, bs="micx") + s(z)', DATA, **options)
    assert model.converged
    assert_predictions_have_shape(model, DATA, "micx")


def test_the_scale_can_have_a_shape():
    data = DATA.assign(y=np.exp(DATA.y / 2) * np.random.default_rng(1).normal(size=len(DATA)))
    model = nept_gam.fit("y ~ s(x)", data, scale_formula='~ s(x, shape="increasing")')
    curve = model.scale_model.partial_effect("s(x)")
    assert has_shape(curve.x.to_numpy(), curve.estimate, "mpi")
    assert np.ptp(curve.estimate) > 0.3


def test_a_quantiles_shape_does_not_bind_its_spread():
    rng = np.random.default_rng(0)
    x = rng.random(1500)
    data = {"x": x, "y": 6 * x + (2.1 - 2 * x) * rng.normal(size=1500)}
    model = nept_gam.fit('y ~ s(x, shape="increasing")', data, family=Quantile(0.75))
    wide, narrow = model.get_prediction({"x": [0.1, 0.9]}).se_mean
    assert wide > 1.4 * narrow


def test_it_holds_with_missing_inputs():
    data = DATA.assign(x=DATA.x.mask(DATA.t % 7 == 3), z=DATA.z.mask(DATA.t % 5 == 1))
    model = nept_gam.fit('y ~ s(x, shape="convex") + s(z)', data, missing="model")
    assert_predictions_have_shape(model, data, "cx")


def test_a_surface_is_monotone_along_both_inputs():
    model = nept_gam.fit('count ~ s(x, z, bs="tedmi")', DATA, family="poisson")
    assert_predictions_have_shape(model, DATA, "mpi")
    z = grid(DATA.z)
    for x in (-1.0, 0.8, 3.0):
        assert has_shape(z, model.predict({"x": 0 * z + x, "z": z}), "mpi")


def test_no_rule_that_weighs_terms_together_undoes_it():
    """Off a near-copy, such a rule would move the other input as x does."""
    noise = np.random.default_rng(1).normal(size=len(DATA))
    data = DATA.assign(z=DATA.x + 0.003 * noise, y=DATA.y - 4 * DATA.x)
    model = nept_gam.fit('y ~ s(x, shape="increasing") + s(z)', data)
    assert_predictions_have_shape(model, data, "mpi")


@pytest.mark.parametrize("bs", ["mpd", "cx"])
def test_a_curve_levels_off_where_its_shape_allows(bs):
    rng = np.random.default_rng(0)
    x = rng.random(500)
    data = {"x": x, "y": rng.normal(np.exp(-3 * x) - x, 0.02)}
    end, far, further = nept_gam.fit(f'y ~ s(x, bs="{bs}")', data).predict({"x": [1, 50, 100]})
    assert end - 3 < further < end
    assert further == pytest.approx(far)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from(list(SHAPES)),
    st.integers(3, 80),
    st.floats(0, 4),
    st.sampled_from([1e-6, 1.0, 1e8]),
    st.integers(0, 1000),
)
@pytest.mark.filterwarnings("ignore:The model uses as many")
def test_it_holds_on_any_data(bs, count, skew, unit, seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=count).round(1 + seed % 2)
    data = pd.DataFrame(
        {"x": unit * (np.exp(skew * z) + z), "y": np.sin(2 * z) + rng.random(count)}
    )
    model, x = nept_gam.fit(f'y ~ s(x, bs="{bs}")', data), grid(data.x)
    assert has_shape(x, model.predict({"x": x}), bs)


@pytest.mark.parametrize(
    "other",
    [
        "x",
        "log(x)",
        "s(x)",
        "s(sqrt(x))",
        "x:g",
        "I(x > 0.5)",
        "te(x, z)",
        "ti(x, z)",
        "nn(x, z)",
        "s(z, by=x)",
        "s(x, by=g)",
        "(x | g)",
        's(x, g, bs="fs")',
        's(x, by=g, shape="decreasing")',
        's(x, by=I(z - 0.5), shape="increasing")',
        'te(x, z, shape=c("increasing", NA))',
    ],
)
def test_a_term_that_could_undo_it_is_refused(other):
    with pytest.raises(FormulaError, match=r"s\(x\) is to be increasing in x, but .* could undo"):
        nept_gam.fit(f'y ~ s(x, shape="increasing") + {other}', DATA)


@pytest.mark.parametrize("other", ["x * g", "s(z, by=x)", '(0 + x | g) + s(x, unit, bs="re")'])
def test_lines_cannot_undo_convexity(other):
    model = nept_gam.fit(f'y ~ s(x, shape="convex") + {other}', DATA.astype({"unit": "category"}))
    assert_predictions_have_shape(model, DATA, "cx")
    with pytest.raises(FormulaError, match="could undo"):
        nept_gam.fit(f'y ~ s(x, shape="convex") + {other} + I(x^2)', DATA)


@pytest.mark.parametrize(
    ("own", "safe", "unsafe"),
    [
        ("x", "lag(x, 1)", "rolling_mean(x, 3)"),
        ("x", "ewm(lag(x, 1), halflife=2)", "dlag(x, lags=4)"),
        ("lag(x, 3)", "x + rolling_mean(x, 3)", "rolling_mean(x, 4)"),
    ],
)
def test_other_lags_of_the_input_are_other_inputs(own, safe, unsafe):
    nept_gam.fit(f'y ~ s({own}, bs="mpi") + {safe}', DATA, time="t")
    with pytest.raises(FormulaError, match="could undo"):
        nept_gam.fit(f'y ~ s({own}, bs="mpi") + {unsafe}', DATA, time="t")


def test_every_formula_of_a_family_can_have_one():
    data = DATA.assign(y=DATA.y * np.exp(DATA.y / 4))
    formulas = ['y ~ s(x, bs="mpi") + s(z)', '~ s(x, bs="cx")']
    x = grid(data.x)
    found = nept_gam.fit(formulas, data, family="gaulss").parameters({"x": x, "z": 0 * x + 0.5})
    assert has_shape(x, found["mean"], "mpi")
    assert has_shape(x, np.log(found["sd"]), "cx")


def test_an_input_needs_one_column_of_its_own():
    nept_gam.fit('y ~ s(I(x / w), shape="increasing") + s(w)', DATA)
    with pytest.raises(FormulaError, match="could undo"):
        nept_gam.fit('y ~ s(I(x - w), shape="increasing") + w + x', DATA)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ('s(x, shape="increase")', "no shape 'increase'.*increasing"),
        ("s(x, shape=1)", "no shape 1"),
        ('s(x, shape=c("convex", "concave"))', "one of each"),
        ('s(x, shape="convex", bs="cc", period=1)', "basis of its own"),
        ('s(x, z, shape="convex")', "one input"),
        ('s(g, shape="increasing")', "is a factor"),
        ('s(x, bs="mpi", k=3)', "at least 4"),
        ('s(x, bs="mpi", k=301)', "over the limit"),
        ('s(x, bs="mpi", m=3)', "is cubic"),
        ('s(x, bs="mpi", by=x)', "only once"),
        ('s(x, bs="cx", extrapolate="constant")', "does not stay convex"),
        ('te(x, z, shape="increasing", extrapolate="linear")', "would cross"),
        ('te(x, z, shape=c("convex", "increasing"))', "would cross"),
        ('te(x, z, w, shape=c("convex", NA))', "2 values"),
        ('te(x, z, w, shape="increasing", k=12)', "inequalities, over the limit"),
        ('te(x, z, bs=c("mpi", "tp"))', "must be a spline"),
        ('te(x, g, bs=c("mpi", "re"))', "Write by=g"),
        ('te(s(x), s(z), shape="convex")', "inside them"),
        ('ti(x, z, shape=c("increasing", NA))', r"one te\(\)"),
        ('t2(s(x, bs="mpi"), z)', r"one te\(\)"),
        ('s(x, g, bs="fs", xt=list(bs="mpi"))', "mpi"),
        ('te(x, z, w, d=c(1, 2), bs=c("mpi", "tp"))', "Leave out d"),
        ('s(x, bs="mpi", id=1) + s(z, id=1)', "Write the shape in both"),
        ('wav(x, shape="convex")', "no option 'shape'"),
    ],
)
def test_what_cannot_work_is_refused(term, message):
    with pytest.raises(FormulaError, match=message):
        nept_gam.fit(f"y ~ {term}", DATA)


def test_a_margin_with_a_shape_refuses_knots():
    with pytest.raises(FormulaError, match="places its own knots"):
        nept_gam.fit('y ~ te(x, z, bs=c("cx", "cr"))', DATA, knots={"x": np.linspace(0.2, 0.8, 7)})


@pytest.mark.parametrize(
    "terms",
    [
        ('s(x, shape=["convex", "increasing"])', 's(x, bs="micx", m=2)', 's(x, bs="micxBy")'),
        ('te(z, x, shape=c(NA, "increasing"))', 's(z, x, bs="tesmi2")'),
    ],
)
def test_spellings_agree(terms):
    first, *others = (nept_gam.fit(f"y ~ {term}", DATA).predict() for term in terms)
    for other in others:
        np.testing.assert_array_equal(other, first)
