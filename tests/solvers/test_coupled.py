"""A map on the sparse solver gives what it gives with its penalty rotated."""

import pickle

import numpy as np
import pandas as pd
import pytest

import nept_gam
from nept_gam.effects import markov_field
from tests.dense import dense_fit
from tests.maps import MAP, country

GROUPS = 's(r, bs="re")'
CASES = {
    "bym": (f"count ~ {MAP}) + {GROUPS} + s(x, k=5) + offset(log(e))", {"family": "poisson"}),
    "weights": (f"y ~ {MAP}) + s(x, k=5)", {"weights": "e", "select": True}),
    "ml": (f"event ~ {MAP}) + x", {"family": "binomial", "method": "ml"}),
    "free slope": (f"y ~ {MAP}) + {MAP}, by=z)", {"gamma": 1.4}),
    "slope elsewhere": (f"y ~ z + {MAP}, by=z)", {}),
    "levels": (f"y ~ 0 + {MAP}, by=g)", {}),
    "shared id": (f"count ~ g + {MAP}, by=g, id=1)", {"family": "nb"}),
    "correlated": (f"y ~ z + {MAP}) + (z | r)", {}),
    "shape": (f'y ~ {MAP}) + s(x, shape="concave")', {}),
    "scale": (f"y ~ {MAP})", {"scale_formula": f"~ {MAP})"}),
}

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")


@pytest.fixture
def sparse(monkeypatch, wide_from_30_columns):
    """Fits with even a small map on the sparse solver."""

    def fit(formula, data, nb, **options):
        with monkeypatch.context() as patch:
            patch.setattr(markov_field, "_LEAST_SPARSE", 30)
            model = nept_gam.fit(formula, data, objects={"nb": nb}, **options)
        assert any(block.field for block in model._fitted.design.blocks)
        return model

    return fit


def everywhere(data, nb):
    return data[: len(nb)].assign(r=[*nb])


def assert_alike(model, other, rows, error=0.005, spread=0.01):
    """By default as close as to mgcv, since each search for λ stops in a place of its own."""
    ours, theirs = (each.get_prediction(rows, type="link") for each in (model, other))
    assert abs((ours.predicted_mean - theirs.predicted_mean) / theirs.se_mean).max() < error
    np.testing.assert_allclose(ours.se_mean, theirs.se_mean, rtol=spread)


@pytest.mark.parametrize("name", CASES)
def test_nothing_jumps_where_the_solver_changes(sparse, name):
    (formula, options), (data, nb) = CASES[name], country(islands=len(name) % 2)
    model = sparse(formula, data, nb, **options)
    dense = nept_gam.fit(formula, data, objects={"nb": nb}, **options)
    assert model.converged and not model.fit_info["stochastic"]
    assert_alike(model, dense, everywhere(data, nb))
    np.testing.assert_allclose(model.edf, dense.edf, atol=0.1)
    assert model.statistics.criterion == pytest.approx(dense.statistics.criterion, abs=1e-3)
    assert model.aic == pytest.approx(dense.aic, abs=0.1)
    first = [each.variance_components().iloc[0].dropna() for each in (model, dense)]
    np.testing.assert_allclose(*first, rtol=0.01)
    label = next(iter(model.effects))
    figures = [each.partial_effect(label)[["estimate", "se"]] for each in (model, dense)]
    np.testing.assert_allclose(*figures, atol=1e-3)


def test_it_agrees_with_plain_algebra(sparse):
    data, nb = country(islands=True)
    model = sparse(f"y ~ {MAP}) + {GROUPS} + s(x, k=5)", data, nb)
    plain, ours = dense_fit(model, data), model.get_prediction()
    np.testing.assert_allclose(ours.predicted_mean, plain.eta, atol=1e-7)
    np.testing.assert_allclose(ours.se_mean, plain.unit_se * model.scale**0.5, rtol=1e-6)
    assert model.df_resid == pytest.approx(len(data) - plain.edf)
    np.testing.assert_allclose(model.bse**2, np.diag(model.cov_params()), rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_a_map_with_no_signal_keeps_its_p_value(sparse, seed):
    data, nb = country()
    data["y"] = np.random.default_rng(seed).normal(size=len(data))
    models = sparse(f"y ~ {MAP})", data, nb), nept_gam.fit(f"y ~ {MAP})", data, objects={"nb": nb})
    ours, exact = (each.summary().smooth.p_value.iloc[0] for each in models)
    assert ours == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ('s(h, bs="re")', {"solver": "cg"}),
        ("nn(x, z, width=64, layers=1)", {"solver": "cg"}),
        ("x", {"ar": 1, "time": "t", "groups": "r"}),
    ],
)
def test_it_preconditions_what_it_cannot_hold(sparse, terms, options):
    data, nb = country(rows=700, islands=True)
    data = data.assign(h=data.index % 40, y=data.y + np.cos(data.index % 40))
    formula = f"y ~ {MAP}) + {terms}"
    model = sparse(formula, data, nb, **options)
    dense = nept_gam.fit(formula, data, objects={"nb": nb}, **options | {"solver": "direct"})
    assert model.fit_info["stochastic"]
    assert_alike(model, dense, everywhere(data, nb), error=0.1, spread=0.1)


def test_draws_have_the_covariance(sparse):
    data, nb = country(islands=True)
    covariance = sparse(f"y ~ {MAP}) + x", data, nb)._fitted.posterior.covariance
    whole = covariance.block(every := slice(0, len(covariance.penalty)))
    draws, sizes = covariance.draws(every, 20_000, np.random.default_rng(0)), np.diag(whole) ** 0.5
    assert abs((np.cov(draws) - whole) / np.outer(sizes, sizes)).max() < 0.04


def test_missing_regions_take_the_average(sparse):
    data, nb = country()
    data = data.assign(r=data.r.mask(data.index % 9 == 0))
    model = sparse(f"y ~ {MAP})", data, nb, missing="model")
    dense = nept_gam.fit(f"y ~ {MAP})", data, objects={"nb": nb}, missing="model")
    assert_alike(model, dense, pd.DataFrame({"r": [np.nan, *nb]}))


def test_rows_in_files_give_the_same(sparse, tmp_path):
    (formula, options), (data, nb) = CASES["bym"], country(islands=True)
    data.to_parquet(path := tmp_path / "rows.parquet", row_group_size=150)
    models = (sparse(formula, each, nb, **options) for each in (path, data))
    assert_alike(*models, everywhere(data, nb))


@pytest.mark.parametrize("terms", [f"{MAP}) + {GROUPS}", f"{MAP}) + {MAP}, k=9, by=z)"])
def test_a_gpu_gives_the_same(sparse, stand_in_gpu, terms):
    data, nb = country(islands=True)
    models = [
        sparse(f"count ~ {terms}", data, nb, family="poisson", device=d) for d in ("cuda", "cpu")
    ]
    assert models[0].fit_info["device"] == "cuda"
    assert_alike(*models, everywhere(data, nb))


def test_it_is_saved_whole_and_refused_if_damaged(sparse, tmp_path):
    data, nb = country(islands=True)
    model, path = sparse(f"y ~ {MAP}) + {GROUPS}", data, nb), tmp_path / "map.gam"
    model.save(path)
    for copy in (nept_gam.load(path), pickle.loads(pickle.dumps(model))):
        assert_alike(copy, model, everywhere(data, nb), 1e-12, 1e-12)
    order = model._fitted.posterior.unscaled.whole.inverse.factor.order
    order[0] = order[1]
    model.save(path)
    with pytest.raises(nept_gam.DataError, match="the covariance"):
        nept_gam.load(path)


def test_a_large_map_needs_no_large_matrix():
    data, nb = country(size=13_000, rows=13_000)
    model = nept_gam.fit(f"y ~ {MAP}, sp=20)", data, objects={"nb": nb})
    table = model.partial_effect("s(r)").set_index("r")
    assert table.estimate[3] == pytest.approx(table.estimate[nb[3]].mean())
    assert model.fit_info["solver"] == "direct" and len(table) == 13_000
    with pytest.raises(nept_gam.FormulaError, match='method="gcv"'):
        nept_gam.fit(f"y ~ {MAP})", data, objects={"nb": nb}, method="gcv")
