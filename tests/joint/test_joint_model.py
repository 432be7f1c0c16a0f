"""What every family with several linear predictors shares, tried on the normal one."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import optimize, stats

import nept_gam
from nept_gam import ArgumentError, DataError, FormulaError

CURVES = ["y ~ s(x, k=8) + g", "~ s(z, k=6) + x"]


def table(count=400, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.random((2, count))
    data = pd.DataFrame({"x": x, "z": z, "g": rng.choice([*"abc"], count), "e": 0.5 + z * x})
    data["id"] = rng.integers(40, size=count)
    data["mu"], data["sd"] = np.sin(5 * x) + (data.g == "b"), np.exp(np.cos(4 * z) / 2 + x - 1)
    # Skewed noise ties the two predictors together.
    return data.assign(y=data.mu + data.sd * (rng.gamma(4, 0.5, count) - 2))


def fit(formulas=CURVES, data=None, **options):
    return nept_gam.fit(formulas, table() if data is None else data, family="gaulss", **options)


@pytest.fixture(scope="module")
def model():
    return fit()


def test_lines_have_the_maximum_and_the_curvature_of_the_likelihood():
    data = table()
    found = fit(["y ~ x + offset(e)", "~ z + offset(log(e))"], data, weights="e")

    def cost(b):
        mean, sd = b[0] + b[1] * data.x + data.e, np.exp(b[2] + b[3] * data.z) * data.e**0.5
        return -stats.norm.logpdf(data.y, mean, sd).sum()

    best = optimize.minimize(cost, np.zeros(4))
    steps = 1e-3 * np.eye(4)
    hessian = [
        [sum(p * q * cost(best.x + p * a + q * b) for p in (1, -1) for q in (1, -1)) for a in steps]
        for b in steps
    ]
    covariance = np.linalg.inv(np.array(hessian) / 4e-6)
    assert list(found.params.index) == ["Intercept", "x", "sd: Intercept", "sd: z"]
    assert_allclose(found.params, best.x, atol=1e-3)
    assert_allclose(found.cov_params(), covariance, 0.01, 1e-6)
    assert_allclose(found.bse, np.diag(covariance) ** 0.5, 0.005)
    assert (found.llf, found.aic) == pytest.approx((-best.fun, 2 * best.fun + 8), abs=1e-3)
    null = optimize.minimize(lambda b: cost([b[0], 0, b[1], 0]), np.zeros(2))
    assert found.statistics.null_deviance == pytest.approx(2 * null.fun, abs=1e-3)


def test_the_answers_agree_with_the_coefficients(model):
    new, names = table(20, 1), model.params.index
    matrix, is_sd = model.predict(new, "lpmatrix"), names.str.startswith("sd: ")
    links, covariance = model.get_prediction(new, "link"), model.cov_params().to_numpy()
    for name, rows in {"mean": matrix * ~is_sd, "sd": matrix * is_sd}.items():
        assert_allclose(links.predicted_mean[name], rows @ model.params)
        assert_allclose(links.se_mean[name] ** 2, (rows @ covariance * rows.to_numpy()).sum(axis=1))
    own = model.parameters(new)
    assert_allclose(own["sd"], np.exp(links.predicted_mean["sd"]))
    assert_allclose(own["sd"], model.predictors["sd"].predict(new))
    assert_allclose(model.predict(new), own["mean"])
    assert_allclose(model.cdf(new), stats.norm.cdf(new.y, own["mean"], own["sd"]))
    assert_allclose(model.quantile(new, [0.9, 0.2])[0.2], stats.norm.ppf(0.2, *own.T.to_numpy()))
    assert_allclose(model.residuals(), model.cdf(table(), "z"), atol=1e-7)
    gaps = model.contrast(new, new[:1]).query("outcome == 'sd'")
    rows = (matrix * is_sd - matrix.iloc[0] * is_sd).to_numpy()
    assert_allclose(gaps.se**2, (rows @ covariance * rows).sum(axis=1), atol=1e-12)
    average = model.partial_dependence("x", grid={"x": [0.5]})
    rows = (model.predict(table().assign(x=0.5), "lpmatrix") * ~is_sd).mean().to_numpy()
    assert_allclose(
        average[["estimate", "se"]], [[rows @ model.params, (rows @ covariance @ rows) ** 0.5]]
    )


def test_intervals_for_new_observations_are_those_of_the_draws():
    model, new = fit(data=table(100)), table(5, 1)
    draws = np.quantile(model.simulate(new, 100_000), [0.05, 0.95], axis=1)
    frame = model.get_prediction(new).summary_frame(0.1)
    plain = model.quantile(new, [0.05, 0.95]).to_numpy().T
    errors = frame[["obs_ci_lower", "obs_ci_upper"]].to_numpy().T - draws
    assert np.abs(errors).mean() < np.abs(plain - draws).mean() / 3


def test_a_row_that_lacks_an_input_of_any_predictor_has_no_prediction(model):
    new = table(6, 1)
    gaps = new.assign(z=new.z.mask(new.index == 1), g=new.g.mask(new.index == 4))
    for answer in (model.parameters, lambda rows: model.get_prediction(rows).se_mean.to_frame()):
        assert_frame_equal(answer(gaps), answer(new).drop([1, 4]).reindex(new.index))
    assert model.predict(gaps.drop(columns="z"), exclude="sd: s(z)").notna().sum() == 5


def test_units_do_not_matter(model):
    other = fit(data=table().eval("y = 1e-7 * y + 1"))
    wanted = model.parameters()
    assert_allclose(1e7 * (other.parameters() - [1, 0]), wanted, atol=2e-3 * wanted["sd"].mean())


def test_scale_formula_is_short_for_a_list():
    for family in ("gaussian", "gaulss"):
        listed = nept_gam.fit(CURVES, table(), family=family)
        short = nept_gam.fit(CURVES[0], table(), family=family, scale_formula=CURVES[1])
        assert_frame_equal(listed.parameters(), short.parameters())


def test_an_effect_that_learns_its_prior_is_saved(tmp_path):
    model, new = fit(["y ~ x", "~ gp(z, e, k=20)"], table(200)), table(20, 1)
    assert model._joint.covariance.doubt is not None
    model.save(tmp_path / "m.gam")
    found = nept_gam.load(tmp_path / "m.gam").get_prediction(new, "link").summary_frame()
    assert_frame_equal(found, model.get_prediction(new, "link").summary_frame())


def test_a_parameter_has_an_interval_and_no_distribution(model):
    new, part = table(20, 1), model.predictors["sd"]
    found, ends = part.get_prediction(new).summary_frame(), ["mean_ci_lower", "mean_ci_upper"]
    logs = model.get_prediction(new, "link").summary_frame()["sd"]
    assert_allclose(found[ends], np.exp(logs[ends]), rtol=1e-3)
    assert "obs_ci_lower" not in found
    for call in (part.cdf, part.simulate, lambda rows: part.quantile(rows, 0.5)):
        with pytest.raises(ArgumentError, match="whole model"):
            call(new)


def test_deviances_beside_a_plain_model_are_of_one_kind(model):
    found = nept_gam.compare(nept_gam.fit(CURVES[0], table()), model)
    assert_allclose(found.deviance, -2 * found.llf)


def test_saving_and_pickling(model, tmp_path):
    new = table(20, 1)
    model.save(tmp_path / "m.gam")
    for other in (nept_gam.load(tmp_path / "m.gam"), pickle.loads(pickle.dumps(model))):
        assert_frame_equal(*(m.get_prediction(new).summary_frame() for m in (model, other)))
        assert_series_equal(other.cdf(new), model.cdf(new))
        assert str(other.summary()) == str(model.summary())
        assert list(other.plot_data()) == ["s(x)", "g", "sd: s(z)", "sd: x"]


def test_wide_groups_have_the_errors_of_a_direct_solve(wide_from_30_columns):
    formulas, data = ["y ~ s(x, k=6) + s(id, bs='re')", "~ z"], table()
    data["y"] += np.sin(data.id)
    wide, direct = (fit(formulas, data, solver=solver) for solver in ("auto", "direct"))
    assert wide._fitted.design.is_wide(wide._fitted.design.terms[-1])
    found, wanted = (m.get_prediction(data[:50], "link") for m in (wide, direct))
    assert (
        (found.predicted_mean - wanted.predicted_mean).abs() / wanted.se_mean
    ).max().max() < 0.05
    assert_allclose(found.se_mean, wanted.se_mean, 0.03)


def test_effects_adapt_in_every_predictor():
    rng = np.random.default_rng(1)
    data = table(3000).assign(e=rng.random(3000))
    mean, log_sd = np.sin(30 * data.x) + np.sin(6 * data.z * data.e), 1.0 * (data.z > 0.4) - 1.5
    data["y"] = rng.normal(mean, np.exp(log_sd))
    found = fit(["y ~ s(x) + nn(z, e, width=64)", "~ wav(z)"], data).parameters()
    assert np.std(found["mean"] - mean) < 0.1 and np.std(np.log(found["sd"]) - log_sd) < 0.1


def test_parquet_and_a_gpu_give_the_same_fit(model, tmp_path, stand_in_gpu):
    table().to_parquet(tmp_path / "t.parquet", row_group_size=150)
    for other in (fit(data=tmp_path / "t.parquet"), fit(device="cuda")):
        assert_allclose(other.parameters(table()), model.parameters(), 1e-4, 1e-4)
        assert other.aic == pytest.approx(model.aic, abs=1e-3)


def test_the_check_sees_a_stiff_later_predictor_and_a_wrong_shape():
    data = table(3000).eval("y = mu + (y - mu) * exp(sin(25 * z))")
    problems = fit([CURVES[0], "~ s(z, k=4)"], data).check().problems
    assert {("basis size", "sd: s(z)"), ("distribution", "")} <= {
        (p.name, p.term) for p in problems
    }


@pytest.mark.parametrize(
    ("formulas", "options", "error", "text"),
    [
        ([*CURVES, "~ x"], {"family": "gaulss"}, ArgumentError, "up to 2 formulas, for mean, sd"),
        (CURVES, {"family": "gaulss", "scale_formula": "~ z"}, ArgumentError, "only one"),
        (CURVES, {"family": "gaulss", "method": "gcv"}, ArgumentError, "gcv"),
        (CURVES, {"family": "poisson"}, ArgumentError, "A list of 2 formulas does not work"),
        (["y ~ x", "~ zz"], {"family": "gaulss"}, FormulaError, "Formula 2: .*zz"),
        (["y ~ x", "~ y"], {"family": "gaulss"}, FormulaError, "response cannot"),
    ],
)
def test_refusals(formulas, options, error, text):
    with pytest.raises(error, match=text):
        nept_gam.fit(formulas, table(), **options)


@pytest.mark.parametrize(
    ("family", "response", "distribution"),
    [
        ("gaussian", "y", lambda p: stats.norm(p["mean"], p["sd"])),
        ("poisson", "n", lambda p: stats.poisson(p["mean"])),
        ("gamma", "exp(y)", lambda p: stats.gamma(1 / p.scale, scale=p["mean"] * p.scale)),
        ("nb", "n", lambda p: stats.nbinom(p.theta, p.theta / (p.theta + p["mean"]))),
    ],
)
def test_one_predictor_has_its_distribution_too(family, response, distribution):
    data = table().assign(n=lambda d: np.floor(np.exp(d.y.clip(upper=3))))
    model = nept_gam.fit(f"{response} ~ s(x, k=5)", data, family=family)
    theirs = distribution(model.parameters(data))
    assert_allclose(model.quantile(data, 0.8)[0.8], theirs.ppf(0.8))
    assert_allclose(model.cdf(data), theirs.cdf(data.eval(response)))
    with pytest.raises(DataError, match="no column"):
        model.cdf(data[["x"]])
    with pytest.raises(ArgumentError, match="strictly between 0 and 1"):
        model.quantile(data, [0.5, 97])
