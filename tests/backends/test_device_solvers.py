"""What the solvers of wide terms ask of a GPU, and its direct solve of a wide network."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import nept_gam
from nept_gam.backends import choose_backend
from nept_gam.design import assembly
from nept_gam.solvers import conjugate, corner, wide
from tests.fitting.groups import grouped

pytestmark = pytest.mark.usefixtures("wide_from_30_columns")

CROSSED = "s(a, bs='re') + s(b, bs='re')"
NETWORK = "nn(z, u, width=80, layers=1, scale=1)"


@pytest.fixture
def solves(stand_in_gpu, monkeypatch):
    """For each solve: its iterations, its waits, and the most numbers that crossed at once."""
    card, noted, solve = stand_in_gpu, [], conjugate.conjugate_gradients

    def counted(apply, precondition, right, *arguments, **options):
        if isinstance(right, np.ndarray):
            return solve(apply, precondition, right, *arguments, **options)
        precondition(apply(right))  # what is copied on first use belongs to no iteration
        before = len(card.waits), len(card.uploads), len(card.downloads)
        solution = solve(apply, precondition, right, *arguments, **options)
        crossed = max(card.uploads[before[1] :] + card.downloads[before[2] :])
        noted.append(
            (solution.iterations, len(card.waits) - before[0], crossed / 8 / right.shape[1])
        )
        return solution

    for module in (conjugate, corner, wide):
        monkeypatch.setattr(module, "conjugate_gradients", counted)
    return noted


@pytest.mark.parametrize(
    ("terms", "family"),
    [
        ("s(u, k=5)", "gaussian"),
        (CROSSED, "gaussian"),
        (f"{CROSSED} + s(z, a, bs='re')", "poisson"),
        ("s(z, a, bs='fs', k=4) + s(b, bs='re')", "gaussian"),
        (f"{NETWORK} + s(a, bs='re')", "gaussian"),
        ("h + nn(z, u, width=40, layers=1, scale=1, by=h)", "gaussian"),
    ],
)
def test_an_iteration_waits_once_and_no_vector_crosses(solves, terms, family):
    formula, data = f"y ~ s(x, k=5) + {terms}", grouped(400, 40, family)
    found = nept_gam.fit(formula, data, family=family, solver="cg", device="cuda")
    iterations, waits, numbers = np.transpose(solves)
    assert iterations.max() > 2
    assert (waits == iterations + 1).all()
    assert numbers.max() <= 4
    expected = nept_gam.fit(formula, data, family=family, solver="cg", device="cpu")
    assert_allclose(found.params, expected.params, atol=1e-3 * expected.bse.min())


def test_nothing_as_long_as_the_rows_returns_from_crossed_effects(stand_in_gpu):
    data = grouped(1009, 30, "poisson")
    nept_gam.fit(f"y ~ {CROSSED}", data, family="poisson", solver="cg", device="cuda")
    assert all(size % len(data) for size in stand_in_gpu.downloads)


def test_a_sparse_matrix_and_its_transpose_multiply(any_gpu):
    backend, rng = choose_backend("cuda", 1), np.random.default_rng(0)
    dense = rng.standard_normal((30, 20)) * (rng.random((30, 20)) < 0.2)
    there = backend.sparse_matrix(scipy.sparse.csr_array(dense))
    for found, expected in ((there, dense), (there.T, dense.T)):
        right = rng.standard_normal((5, expected.shape[1])).T
        assert_allclose(backend.to_host(found @ backend.to_device(right)), expected @ right)


@pytest.fixture
def networks_are_wide(monkeypatch):
    """As if each were too large for a dense fit."""
    choose = assembly.choose_wide
    monkeypatch.setattr(
        assembly, "choose_wide", lambda *a: choose(*a[:-1], a[-1]._replace(solver="cg"))
    )


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        (NETWORK, {"weights": "w"}),
        (NETWORK, {"family": "binomial"}),
        (NETWORK, {"family": "gamma", "method": "ml"}),
        (f"{NETWORK} + s(a, bs='re')", {}),
        ("gp(z, u, k=60, scale=1)", {}),
    ],
    ids=str,
)
def test_a_wide_network_is_solved_directly(any_gpu, request, terms, options):
    formula, data = f"y ~ s(x, k=5) + {terms}", grouped(400, 40, options.get("family", "gaussian"))
    dense = nept_gam.fit(formula, data, solver="direct", device="cpu", **options)
    request.getfixturevalue("networks_are_wide")
    found = nept_gam.fit(formula, data, device="cuda", **options)
    assert not found._fitted.posterior.unscaled.holds(slice(None))
    assert found.converged
    assert [found.fit_info[key] for key in ("solver", "iterations")] == ["direct", 1]
    assert found.fit_info["stochastic"], "its standard errors are estimates"
    assert_allclose(found.edf, dense.edf, atol=0.01)
    exact, estimated = (model.get_prediction(type="link") for model in (dense, found))
    assert (abs(estimated.predicted_mean - exact.predicted_mean) < 0.01 * exact.se_mean).all()
    assert_allclose(estimated.se_mean, exact.se_mean, rtol=0.1)


@pytest.mark.usefixtures("networks_are_wide")
def test_the_size_of_the_card_decides_and_not_its_free_memory(stand_in_gpu):
    def solver():
        model = nept_gam.fit(formula, grouped(300, 10), device="cuda")
        return model.fit_info["solver"]

    formula, card = "y ~ nn(z, u, width=400, layers=1, scale=1)", stand_in_gpu
    card.capacity = 16 * 8 * 400**2
    card.used += card.capacity // 4
    assert solver() == "direct"
    card.used -= card.capacity // 4
    card.capacity -= 1
    assert solver() == "cg"
    card.capacity = 40 * 10**9
    assert choose_backend("cuda", 1).most_factorised > 16_384
