"""Both kinds of covariance against dense algebra, on one model that is fitted both ways."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import nept_gam
from nept_gam.design import assembly, width
from nept_gam.families import Quantile
from tests.fitting.groups import grouped

FORMULA = "y ~ s(x, k=6, sp=1) + s(a, bs='re', sp=2) + s(a, z, bs='re', sp=3)"
ALL = slice(None)


def fitted_both_ways(formula, **options):
    data = grouped(600, 60)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(width, "_LEAST_ELIMINATED", 30)
        wide = nept_gam.fit(formula, data, **options)
        patch.setattr(assembly, "choose_wide", lambda *_: [])
        dense = nept_gam.fit(formula, data, **options)
    assert dense._fitted.posterior.unscaled.holds(ALL)
    assert not wide._fitted.posterior.unscaled.holds(ALL)
    return dense, wide


@pytest.fixture(scope="module")
def pair():
    return [model._fitted for model in fitted_both_ways(FORMULA)]


@pytest.fixture(params=[0, 1], ids=["dense", "low rank"])
def case(request, pair):
    """A covariance with every part, and the matrix that it stands for."""
    posterior, rng = pair[request.param].posterior, np.random.default_rng(0)
    inverse = pair[0].posterior.unscaled.inverse
    doubt, root = np.zeros(len(inverse)), 0.2 * rng.standard_normal((len(inverse), 3))
    doubt[2:5] = 4.0
    own = replace(posterior, scale=1.5, doubt=doubt, shift_root=root)
    return own.covariance, 1.5 * (inverse + (inverse * doubt) @ inverse) + root @ root.T


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_linear_maps(case, form):
    (covariance, exact), rng, span = case, np.random.default_rng(1), slice(3, 40)
    rows = rng.standard_normal((7, len(exact))) * (rng.random((7, len(exact))) < 0.2)
    for found, expected in [
        (covariance.of(form(rows)), rows @ exact @ rows.T),
        (covariance.variances(form(rows)), np.diag(rows @ exact @ rows.T)),
        (covariance.variances(form(rows[:0])), np.empty(0)),
        (
            covariance.variances(form(rows[:, span]), span),
            np.diag(rows[:, span] @ exact[span, span] @ rows[:, span].T),
        ),
        (covariance.times(rows), rows @ exact),
        (covariance.block(span), exact[span, span]),
        (covariance.diagonal(), np.diag(exact)),
    ]:
        assert type(found) is np.ndarray
        assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("span", [slice(0, 4), slice(2, 30)])
def test_draws(case, span):
    covariance, exact = case
    sizes = np.sqrt(np.outer(np.diag(exact), np.diag(exact)))[span, span]
    draws = covariance.draws(span, 20_000, np.random.default_rng(0))
    assert_allclose(np.cov(draws) / sizes, exact[span, span] / sizes, atol=0.04)


def test_both_kinds_give_the_same_figures_for_each_term(pair):
    def figures(fitted):
        beta, unscaled = fitted.posterior.beta, fitted.posterior.unscaled
        for term in fitted.design.smooths:
            label, span = term.label, fitted.design.spans[term]
            gain, ratio = unscaled.gain(label, span, beta), unscaled.spectrum_ratio(label, span)
            yield *unscaled.moments({label: span}, beta), gain, ratio

    dense, wide = (np.array(list(figures(fitted))) for fitted in pair)
    assert_allclose(wide[:, :3], dense[:, :3], rtol=1e-6, atol=1e-6)
    assert_allclose(wide[:, 3], dense[:, 3], rtol=0.03)  # it takes the narrow terms as known


def test_a_quantiles_errors_include_its_shift_in_both_kinds():
    dense, wide = fitted_both_ways(FORMULA, family=Quantile(0.8))
    roots = [model._fitted.posterior.shift_root for model in (dense, wide)]
    assert roots[0].any()
    assert_allclose(roots[1], roots[0], atol=0.01 * abs(roots[0]).max())


def test_a_sparse_map_of_many_coefficients_stays_sparse():
    rng, count = np.random.default_rng(0), 50_000
    data = {"g": np.arange(2 * count) % count, "y": rng.standard_normal(2 * count)}
    model = nept_gam.fit("y ~ s(C(g), bs='re', sp=1)", data)
    covariance = model._fitted.posterior.covariance
    rows = scipy.sparse.eye_array(count + 1, format="csr")
    tracemalloc.start()
    variances, peak = covariance.variances(rows), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert_allclose(variances, covariance.diagonal())
