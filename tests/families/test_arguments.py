"""Choosing a family, and checking the response."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.genmod import families as sm

from nept_gam import families
from nept_gam.errors import ArgumentError, DataError, NeptGamWarning
from nept_gam.families import resolve_family
from tests.families.examples import DEFAULT_LINKS, draw, label


def prepare(family, *columns, weights=None, levels=None):
    weights = None if weights is None else np.array(weights, dtype=float)
    columns = [np.array(column) for column in columns]
    return resolve_family(family).prepare(columns, weights, "y", levels, "abc".__getitem__)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("gamma", families.Gamma(link="log")),
        ("inverse_gaussian", families.InverseGaussian(link="log")),
        (sm.Gaussian(), families.Gaussian()),
        (sm.Gamma(), families.Gamma(link="inverse")),
        (sm.InverseGaussian(), families.InverseGaussian(link="inverse_squared")),
        (sm.Binomial(sm.links.Probit()), families.Binomial(link="probit")),
        (sm.Binomial(sm.links.Cauchy()), families.Binomial(link="cauchit")),
        (sm.Poisson(sm.links.Sqrt()), families.Poisson(link="sqrt")),
        (sm.NegativeBinomial(alpha=0.25), families.NegativeBinomial(4)),
        (sm.Tweedie(var_power=1.3), families.Tweedie(1.3)),
        (sm.Tweedie(var_power=2), families.Gamma()),
    ],
)
def test_resolve(given, expected):
    assert resolve_family(given) == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: resolve_family("poison"), "Did you mean 'poisson'"),
        (lambda: resolve_family(families.Poisson), r"Write Poisson\(\)"),
        (lambda: resolve_family(None), "must be a name"),
        (lambda: resolve_family(sm.Binomial(sm.links.LogLog())), "LogLog link"),
        (lambda: families.Poisson(link="logit"), "cannot take the logit link"),
        (lambda: families.Binomial(link="probt"), "Did you mean 'probit'"),
        (lambda: families.Tweedie(2.5), "power must be"),
        (lambda: families.NegativeBinomial("log"), "theta must be"),
        (lambda: families.Beta(float("nan")), "precision must be"),
        (lambda: families.StudentT(df=2), "df must be a number above 2"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()


@pytest.mark.parametrize(
    ("family", "columns", "levels", "message"),
    [
        ("poisson", [[1, -2, -3]], None, r"poisson.*0 or more.*'y'.*row 'b' has -2 \(and 1 more"),
        ("gamma", [[1, 2, 0]], None, "above 0.*row 'c'.*tweedie"),
        ("tweedie", [[-1, 2, 0]], None, "0 or more.*row 'a'"),
        ("beta", [[0.5, 1, 0.2]], None, "strictly between 0 and 1.*row 'b'"),
        ("binomial", [[0, 2, 1]], None, "from 0 to 1.*row 'b' has 2"),
        ("binomial", [[0, 0.3, 1]], None, "weights=.*quasibinomial"),
        ("binomial", [[1, 2, 3], [1, -1, 0]], None, "counts of 0 or more.*row 'b'"),
        ("binomial", [[0, 1, 2]], ("x", "y", "z"), "exactly two labels"),
        ("gaussian", [[0, 1, 0]], ("no", "yes"), "holds labels"),
        ("poisson", [[1, 2, 3], [1, 1, 0]], None, "2 columns"),
        (families.Gaussian(link="log"), [[-1, -2, 1]], None, "mean below zero"),
    ],
)
def test_bad_responses(family, columns, levels, message):
    with pytest.raises(DataError, match=message):
        prepare(family, *columns, levels=levels)


def test_binomial_responses():
    counts = prepare("binomial", [1, 0, 3], [3, 0, 0], weights=[2, 1, 1])
    assert_array_equal([counts.y, counts.weights], [[0.25, 0, 1], [8, 0, 3]])
    labels = prepare("binomial", [1, 0, 1], levels=("no", "yes"))
    assert (labels.y.tolist(), labels.event) == ([1, 0, 1], "yes")
    assert_array_equal(prepare("gaussian", [1, 0], levels=("False", "True")).y, [1, 0])
    assert_array_equal(prepare("binomial", [1, 0.25], weights=[0.3, 4]).y, [1, 0.25])


def test_fractional_counts_warn_unless_the_family_is_quasi():
    with pytest.warns(NeptGamWarning, match="whole counts.*row 'b'.*offset"):
        prepare("poisson", [1, 2.5])
    with pytest.warns(NeptGamWarning, match="whole counts.*row 'a'"):
        prepare("binomial", [0.3, 1], weights=[4, 4])
    assert_array_equal(prepare("quasipoisson", [1, 2.5]).y, [1, 2.5])
    assert_array_equal(prepare("quasibinomial", [0.3, 1]).y, [0.3, 1])


def test_rows_of_weight_zero_are_not_checked():
    assert (prepare("gamma", [1, -5, 2], weights=[1, 0, 1]).y > 0).all()


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("family", DEFAULT_LINKS[-4:], ids=label)
def test_starting_values_are_inside_the_bounds(family, constant):
    y, _, w, _ = draw(family)
    started = type(family)().started(np.full_like(y, 0.5) if constant else y, w)
    low, high = started.parameter_bounds
    assert started.estimated == family.estimated != ()
    assert ((low < started.free_parameters) & (started.free_parameters < high)).all()
    assert_allclose(started.with_parameters(low).free_parameters, low, atol=1e-8)


def test_student_t_follows_the_units_and_keeps_what_is_given():
    y = np.random.default_rng(0).normal(size=50)
    plain, large = (families.StudentT(df=4).started(y * unit + 1e6, None) for unit in (1, 1e12))
    assert_allclose(large.sigma, 1e12 * plain.sigma)
    assert_allclose(np.subtract(large.parameter_bounds, plain.parameter_bounds), np.log(1e12))
    assert plain.with_parameters([0.0]).description == "student_t(df=4, sigma=1)"
