"""Beyond the Gaussian, the old rows are a quadratic about the old estimate."""

import numpy as np
import pytest
import statsmodels.api as sm

import nept_gam
from tests.updating.tables import KNOTS, distance, reloaded, table

DATA = table(600)


def test_it_minimises_the_new_deviance_plus_that_quadratic():
    X, y = sm.add_constant(DATA[["x", "z"]]).to_numpy(), DATA["count"].to_numpy()
    old = sm.GLM(y[:100], X[:100], sm.families.Poisson()).fit()
    model = nept_gam.fit("count ~ x + z", DATA[:100], family="poisson").update(DATA[100:], 0.7)
    beta, information = model.params.to_numpy(), 0.7 * np.linalg.inv(old.cov_params())
    mu, X = np.exp(X[100:] @ beta), X[100:]
    covariance = np.linalg.inv(information + X.T * mu @ X)
    step = covariance @ (X.T @ (y[100:] - mu) - information @ (beta - old.params))
    assert (abs(step) < 1e-3 * model.bse).all()
    np.testing.assert_allclose(model.cov_params(), covariance, rtol=0.01)


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("event", "binomial"),
        ("count", "quasipoisson"),
        ("count", "negative_binomial"),
        ("size", "Gamma(link=log)"),
        ("share", "beta"),
        ("claim", "tweedie"),
        ("y", "student_t"),
    ],
)
def test_it_is_near_a_refit_with_its_scale_and_shape(response, family, tmp_path):
    formula, options = f"{response} ~ s(x) + z + (1 | g)", {"family": family, "knots": KNOTS}
    first, refit = (nept_gam.fit(formula, rows, **options) for rows in (DATA[:300], DATA))
    model = reloaded(first, tmp_path).update(DATA[300:301]).update(DATA[301:])
    assert distance(model, refit, DATA) < 0.4 < 1 < distance(first, refit, DATA[:300])
    assert model.scale == pytest.approx(refit.scale, rel=0.04)
    ours, theirs = (m.family.weight_parts(m.family.free_parameters)[1] for m in (model, refit))
    np.testing.assert_allclose(ours, theirs, atol=0.04)
    assert model.aic == pytest.approx(refit.aic, abs=3, nan_ok=True)
    assert model.statistics.criterion == pytest.approx(refit.statistics.criterion, abs=2)
    assert model.statistics.r_squared == pytest.approx(refit.statistics.r_squared, abs=0.02)


def test_many_small_updates_do_not_drift():
    options = {"family": "negative_binomial", "knots": KNOTS}
    model = nept_gam.fit("count ~ s(x) + z", DATA[:300], **options)
    for first in range(300, 600, 25):
        model = model.update(DATA[first : first + 25])
    refit = nept_gam.fit("count ~ s(x) + z", DATA, **options)
    assert distance(model, refit, DATA) < 0.3
    assert model.family.free_parameters == pytest.approx(refit.family.free_parameters, abs=0.06)


def test_one_row_does_not_move_the_variance_of_small_groups():
    rng, groups = np.random.default_rng(0), DATA.t // 3
    event = rng.logistic(size=600) < rng.normal(0, 1.5, 200)[groups]
    data = DATA.assign(h=groups.astype(str), event=event)
    first = nept_gam.fit("event ~ x + (1 | h)", data[:-1], family="binomial")
    assert first.update(data[-1:]).sp.iloc[0] == pytest.approx(first.sp.iloc[0], rel=0.05)


def test_counts_with_no_overdispersion_are_remembered_as_such():
    rng = np.random.default_rng(0)
    first = nept_gam.fit("y ~ 1", {"y": rng.binomial(100, 0.05, 2000)}, family="negative_binomial")
    assert np.exp(first.update({"y": [0, 12]}).family.free_parameters[0]) > 100
    spread = {"y": rng.poisson(rng.gamma(1, 5, 4000))}
    assert np.exp(first.update(spread).family.free_parameters[0]) < 5


def test_trials_and_exposure_give_the_null_deviance_of_a_refit():
    data = DATA.assign(other=3)
    for formula, family in {
        "count ~ x + offset(log(w))": "poisson",
        "cbind(count, other) ~ x": "binomial",
    }.items():
        model = nept_gam.fit(formula, data[:300], family=family).update(data[300:])
        refit = nept_gam.fit(formula, data, family=family)
        assert distance(model, refit, data) < 0.2
        assert model.statistics.null_deviance == pytest.approx(refit.statistics.null_deviance)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(x) + (1 | g)", {"scale_formula": "~ z"}),
        (["y ~ s(x) + (1 | g)", "~ z"], {"family": "gaulss"}),
        (["count ~ s(x)", "~ z"], {"family": "hurdle_poisson"}),
    ],
)
def test_several_predictors_are_updated_together(formula, options, tmp_path):
    first, refit = (nept_gam.fit(formula, d, knots=KNOTS, **options) for d in (DATA[:300], DATA))
    model = reloaded(reloaded(first, tmp_path).update(DATA[300:450]), tmp_path).update(DATA[450:])
    assert distance(model, refit, DATA) < 0.4 < distance(first, refit, DATA[:300])
    np.testing.assert_allclose(
        model.parameters(DATA).iloc[:, 1], refit.parameters(DATA).iloc[:, 1], 0.04
    )
    assert model.aic == pytest.approx(refit.aic, abs=4) and "Updates" in str(model.summary())


@pytest.mark.usefixtures("wide_from_30_columns")
@pytest.mark.filterwarnings("ignore:There is separation")
@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("Surv(size, event) ~ x", {"family": "cox"}, "survival"),
        ("y ~ x", {"family": nept_gam.families.Quantile(0.5)}, "quantile"),
        ("f ~ x", {"family": "multinomial"}, "does not keep"),
        ("y ~ x", {"cov_type": "robust"}, 'cov_type="robust"'),
        ("event ~ x", {"family": "binomial", "weights": "w"}, "sampling weights"),
        ("I(x > 0.5) ~ x", {"family": "binomial"}, "separation"),
        ("y ~ (1 | h) + (1 | other)", {"solver": "cg"}, "never formed"),
        ("y ~ x", {"weights": np.ones(150)}, "Pass weights="),
    ],
)
def test_what_it_cannot_take_is_refused(formula, options, cause):
    data = DATA.assign(other=(DATA.t % 37).astype(str))
    with pytest.raises(nept_gam.ArgumentError, match=cause):
        nept_gam.fit(formula, data[:150], **options).update(data[150:])


@pytest.mark.parametrize("forget", [0, -1, 1.5, np.nan, True, "0.5", None])
def test_forget_is_a_share(forget):
    with pytest.raises(nept_gam.ArgumentError, match="forget must be"):
        nept_gam.fit("y ~ x", DATA).update(DATA, forget)


@pytest.mark.usefixtures("wide_from_30_columns")
@pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")
@pytest.mark.parametrize(
    ("formula", "change", "cause"),
    [
        ("y ~ f", {"f": "d"}, r"'f' has the new level 'd' in row 300.*bs=\"re\""),
        ("y ~ s(x, by=g) + (1 | g)", {"g": "new"}, "no coefficient"),
        ("y ~ x + one", {"one": 2}, "'one' was constant"),
        ("y ~ x + twice", {"twice": 0.5}, "linear function"),
        ("y ~ x + twice", {"twice": 5.0}, "linear function"),
        ("y ~ f * side", {"f": "a", "side": "right"}, "combination"),
        ("y ~ x", {"y": np.nan}, "no usable row .* lack 'y'"),
    ],
)
def test_rows_that_it_has_no_coefficient_for_are_refused(formula, change, cause):
    data = DATA.assign(
        one=1, twice=2 * DATA.x, side=np.where((DATA.f == "a") | (DATA.pair == 0), "left", "right")
    )
    with pytest.raises(nept_gam.DataError, match=cause):
        nept_gam.fit(formula, data[:300]).update(data[300:].assign(**change))
