"""The estimates, bands and tests of terms with a shape."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline
from scipy.optimize import isotonic_regression, lsq_linear

import nept_gam
from nept_gam.backends import HOST
from nept_gam.fitting import shaped, solving
from nept_gam.model import narrowing
from tests.benchmarks import shapes as simulations
from tests.reference.scam_models import FOLDS, MODELS, STORED
from tests.shapes.shape_checks import QUIET, assert_predictions_have_shape, table

pytestmark = pytest.mark.filterwarnings(QUIET)
DATA = table()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_fit_is_that_of_bounded_least_squares(family):
    name = "y" if family == "gaussian" else "count"
    model = nept_gam.fit(f'{name} ~ z + s(x, shape="increasing", sp=1e-2)', DATA, family=family)
    effect, y = model.effects["s(x)"], DATA[name].to_numpy()
    knots = np.pad(effect.space.knots, 3, "edge")
    basis = BSpline.design_matrix(effect.axis(DATA.x.to_numpy()), knots, 3).toarray()
    sums = np.tril(np.ones((size := basis.shape[1],) * 2))  # of the first and the differences
    values, vectors = np.linalg.eigh(1e-2 * effect.penalties[0])
    root = np.pad((vectors * np.sqrt(values.clip(0))).T @ sums, [(0, 0), (1, 0)])
    X, eta = np.column_stack([DATA.z, basis @ sums]), np.zeros(len(y))
    for _ in range(12):
        roots = np.exp(eta / 2) if family == "poisson" else np.ones(len(y))
        target = eta + y / roots**2 - 1 if family == "poisson" else y
        bounds = np.r_[-np.inf, -np.inf, np.zeros(size - 1)], np.inf
        problem = np.vstack([roots[:, None] * X, root]), np.r_[roots * target, np.zeros(size)]
        eta = X @ (found := lsq_linear(*problem, bounds, "bvls")).x
    assert found.active_mask.any()
    np.testing.assert_allclose(model.predict(type="link"), eta, atol=1e-4)


@pytest.mark.parametrize("noise", [0.005, 0.01, 0.0100001, 0.011])
def test_few_values_can_take_any_monotone_means(noise):
    means = np.array([0.0, 1, 0.8, 0.9, 5, 5.01])
    x = np.repeat([0, 1, 2, 5, 10, 50.0], 2000)
    data = {"x": x, "y": means.repeat(2000) + np.resize([-noise, noise], len(x))}
    fitted = nept_gam.fit('y ~ s(x, shape="increasing")', data).predict({"x": np.unique(x)})
    np.testing.assert_allclose(fitted, isotonic_regression(means).x, atol=0.01)


@pytest.mark.parametrize("method", ["reml", "ml", "gcv"])
def test_the_criterion_has_exact_slopes_where_inequalities_bind(monkeypatch, method):
    found, fit = [], solving.fit_penalised
    monkeypatch.setattr(solving, "fit_penalised", lambda *a: found.append(fit(*a)) or found[-1])
    nept_gam.fit('y ~ s(x, bs="mpi") + s(z, bs="cv") + s(w)', DATA, method=method)
    criterion = found[-1].point.criterion
    point = criterion.at(rho := np.array([2.0, 3, 1]))
    assert isinstance(point, shaped.HeldPoint)
    for j, step in enumerate(1e-4 * np.eye(3)):
        up, down = criterion.at(rho + step), criterion.at(rho - step)
        assert point.gradient[j] == pytest.approx((up.value - down.value) / 2e-4, abs=1e-5)
        np.testing.assert_allclose(
            point.hessian[j], (up.gradient - down.gradient) / 2e-4, atol=1e-4
        )


@pytest.mark.parametrize("other", ["s(z, bs='cv')", "s(twin, bs='mpd')"])
def test_terms_held_one_at_a_time_end_where_they_would_together(monkeypatch, other):
    data, formula = DATA.assign(twin=DATA.x + 0.05 * DATA.w), f"y ~ s(x, bs='mpi', by=g) + {other}"
    together = nept_gam.fit(formula, data).predict()
    monkeypatch.setattr(shaped, "_FEW_INEQUALITIES", 0)
    np.testing.assert_allclose(nept_gam.fit(formula, data).predict(), together, atol=1e-6)


@pytest.mark.parametrize("solver", ["auto", "cg"])
def test_wide_groups_give_the_dense_fit(request, solver):
    formula = 'y ~ s(x, bs="mpi", sp=30) + s(unit, bs="re", sp=5) + s(site, bs="re", sp=9)'
    dense = nept_gam.fit(formula, DATA)
    request.getfixturevalue("wide_from_30_columns")
    wide = nept_gam.fit(formula, DATA, solver=solver)
    assert len(wide._fitted.posterior.unscaled.inverse) < 90
    np.testing.assert_allclose(wide.predict(), dense.predict(), atol=1e-6)
    np.testing.assert_allclose(*(m.partial_effect("s(x)").se for m in (wide, dense)), rtol=0.01)
    np.testing.assert_allclose(*(m.summary().smooth.edf.iloc[0] for m in (wide, dense)), rtol=0.01)
    assert_predictions_have_shape(wide, DATA, "mpi")


def test_nothing_jumps_as_the_data_change():
    """The slope of a stretch goes from rising to falling, so inequalities start to bind."""
    rng = np.random.default_rng(0)
    x, found = rng.random(300), []
    y = 4 * (x - 0.5).clip(0) + rng.normal(0, 0.2, 300)
    for slope in np.linspace(0.6, -0.6, 25):
        data = {"x": x, "y": y + slope * x.clip(0, 0.5)}
        model = nept_gam.fit('y ~ s(x, shape="increasing", k=15)', data)
        band = model.get_prediction({"x": [0.05, 0.25, 0.75]})
        edf = model.summary().smooth.edf.iloc[0]
        found.append([*(band.predicted_mean / 0.2), *np.log(band.se_mean), np.log(edf)])
    assert np.abs(np.diff(found, 2, axis=0)).max() < 0.03


def test_a_shape_that_never_binds_leaves_the_covariance_alone():
    data = DATA.assign(y=50 * DATA.x + DATA.y)
    assert nept_gam.fit('y ~ s(x, bs="mpi")', data)._fitted.posterior.narrowing is None


@pytest.mark.parametrize("few", [64, 0])
def test_the_edf_of_a_flat_fit_is_that_of_isotonic_regression(monkeypatch, few):
    """With equal weights on m values and no signal, that has 1 + 1/2 + … + 1/m on average."""
    monkeypatch.setattr(narrowing, "_FEW_COEFFICIENTS", few)
    monkeypatch.setattr(narrowing, "_PAIRS", 500)
    x = np.arange(6.0).repeat(20)
    data = {"x": x, "y": np.resize([-1.0, 1.0], len(x)) - 0.1 * x}
    model = nept_gam.fit('y ~ s(x, bs="mpi", sp=1e-4)', data)
    assert np.ptp(model.predict()) < 1e-9
    assert model.summary().smooth.edf.iloc[0] == pytest.approx(sum(1 / np.arange(2, 7)), abs=0.1)


def test_data_against_the_shape_give_a_flat_curve_with_a_band_and_no_evidence():
    data = DATA.assign(y=-DATA.y)
    model = nept_gam.fit('y ~ s(x, shape="increasing")', data)
    curve, line = model.partial_effect("s(x)"), nept_gam.fit("y ~ x", data)
    assert np.ptp(curve.estimate) < 1e-9
    assert curve.se.iloc[0] > 0.2 * line.bse["x"]
    assert model.summary().smooth.p_value.iloc[0] == pytest.approx(1)
    assert "may not have that shape" in str(model.check())


def test_bands_cover_flat_and_steep_stretches():
    found = simulations.bands(repeats=6).drop("corner").mean()
    assert found.binding > 0.9
    assert found.elsewhere > 0.9
    assert found.width < 1


def test_the_test_of_a_monotone_line_is_the_one_sided_t_test():
    rng = np.random.default_rng(3)
    data = {"x": DATA.x, "y": rng.normal(0.45 * DATA.x)}
    p_value = nept_gam.fit('y ~ s(x, bs="mpi", sp=1e12)', data).summary().smooth.p_value.iloc[0]
    assert p_value == pytest.approx(
        nept_gam.fit("y ~ x", data).summary().parametric.p_value["x"] / 2, rel=0.03
    )


def test_real_data_against_scam():
    """The bases and criteria differ, so the fits agree only within their errors."""
    stored, ratios = json.loads(STORED.read_text()), []
    for name, case in MODELS.items():
        data, theirs, held_out = case.load(), stored[name], 0.0
        model = nept_gam.fit(case.formula, data, family=case.family)
        distances = (
            np.asarray(model.predict(type="link"))[theirs["rows"]] - theirs["eta"]
        ) / theirs["se"]
        # Ten functions are too few for the steps in the price of diamonds.
        assert np.mean(distances**2) < (9 if name == "diamonds" else 1.5), name
        y = data[case.formula.split()[0]]
        y = (y == max(y) if case.family == "binomial()" else y).to_numpy(float)
        for out in (data.fold.to_numpy() == fold for fold in range(FOLDS)):
            part = nept_gam.fit(case.formula, data[~out], family=case.family)
            eta = np.asarray(part.predict(data[out], type="link"))
            held_out += part.family.deviance(y[out], eta, np.ones(len(eta)), HOST).sum()
        ratios.append(held_out / theirs["held_out_deviance"])
    assert max(ratios) < 1.03
    assert np.mean(np.log(ratios)) < 0


def test_every_source_and_device_gives_the_same_fit(stand_in_gpu, tmp_path):
    formula = 'count ~ s(x, bs="micx") + te(w, z, shape=c("decreasing", NA))'
    new = DATA.head(30).assign(x=np.linspace(-1, 2, 30), z=np.linspace(2, -1, 30))
    DATA.to_parquet(tmp_path / "rows.parquet", row_group_size=100)
    (model := nept_gam.fit(formula, DATA, family="poisson")).save(tmp_path / "model.gam")
    for other in (
        nept_gam.load(tmp_path / "model.gam"),
        nept_gam.fit(formula, DATA[::-1], family="poisson"),
        nept_gam.fit(formula, tmp_path / "rows.parquet", family="poisson"),
        nept_gam.fit(formula, DATA, family="poisson", device="cuda"),
    ):
        tables = (each.get_prediction(new).summary_frame() for each in (model, other))
        pd.testing.assert_frame_equal(*tables, rtol=1e-3)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (['y ~ s(z, shape="increasing") + s(x, shape="convex")', "~ w"], "gaulss"),
        (["y ~ (1 | unit) + x", '~ s(z, shape="increasing")'], "gaulss"),
        ('pmin(count, 2) ~ s(x, shape="increasing")', "ordinal"),
    ],
)
def test_a_joint_covariance_allows_for_shapes_and_is_saved(formula, family, tmp_path):
    model = nept_gam.fit(formula, DATA, family=family)
    own = model.bse.index[model.bse.index.str.contains("s(", regex=False)]
    assert len(own) > 20
    np.testing.assert_allclose(np.diag(model.cov_params().loc[own, own]), model.bse[own] ** 2, 1e-6)
    model.save(tmp_path / "model")
    np.testing.assert_allclose(nept_gam.load(tmp_path / "model").cov_params(), model.cov_params())
