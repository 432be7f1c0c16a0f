"""Families that a user writes: those of the manual, and the least that each base class needs."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats

import nept_gam
from nept_gam import ArgumentError, DataError, NeptGamWarning, families
from nept_gam.backends import HOST
from nept_gam.families import registry
from tests.backends.test_device_fits import compare
from tests.families.examples import ALL_LINKS, draw, label

PAGE = Path(__file__).parents[2] / "docs" / "writing-a-family.md"
CLASS = re.compile(r"^@dataclass.*?\n\n\n", re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@pytest.fixture(scope="module")
def manual():
    names = {"__name__": __name__, "dataclass": dataclass, "families": families, "np": np}
    exec("".join(CLASS.findall(PAGE.read_text(encoding="utf-8"))), names)
    return SimpleNamespace(**names)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=600)
    centre = np.exp(1 + np.sin(6 * x))
    columns = {"x": x, "w": rng.uniform(0.5, 2, 600), "real": centre + rng.standard_t(5, 600)}
    columns["count"] = rng.geometric(1 / (1 + centre)) - 1
    columns["wait"] = centre * np.exp(rng.logistic(size=600) / 4)
    return pd.DataFrame(columns)


@dataclass(frozen=True)
class Squares(families.DispersionFamily):
    """The gamma family's variance and deviance, and nothing else."""

    links = ("log", "identity")
    check_response = families.Gamma.check_response
    variance, unit_deviance = families.Gamma.variance, families.Gamma.unit_deviance


@dataclass(frozen=True)
class PlainGamma(Squares):
    saturated_loglik = families.Gamma.saturated_loglik


@dataclass(frozen=True)
class PlainNegativeBinomial(families.DensityFamily):
    theta: float | None = None

    links = ("log", "sqrt")
    is_count = True
    parameters = (families.Parameter("theta"),)

    def check_response(self, y, check):
        check.require(y >= 0, y, "values of 0 or more", "Drop those rows.")

    def log_density(self, y, mu, backend):
        gammaln, theta = backend.special.gammaln, self.theta
        constant = gammaln(y + theta) - gammaln(theta) - gammaln(y + 1)
        return constant + y * np.log(mu / (mu + theta)) - theta * np.log1p(mu / theta)

    def information(self, mu, backend):
        return 1 / (mu + mu**2 / self.theta)


@dataclass(frozen=True)
class PlainT(families.RealFamily, families.DensityFamily):
    df: float | None = None
    sigma: float | None = None

    parameters = (families.Parameter("df", 8.0, floor=3.0), families.Parameter("sigma"))

    def log_density(self, y, mu, backend):
        return stats.t.logpdf(y, self.df, mu, self.sigma)

    def information(self, mu, backend):
        return (self.df + 1) / (self.df + 3) / self.sigma**2


def assert_same_fit(ours, theirs, tolerance=2e-3):
    expected = theirs.get_prediction()
    assert ours.converged
    assert np.abs((ours.predict() - expected.predicted_mean) / expected.se_mean).max() < tolerance
    assert_allclose(ours.get_prediction().se_mean, expected.se_mean, rtol=tolerance)
    assert_allclose(
        [ours.aic, ours.deviance, ours.statistics.criterion],
        [theirs.aic, theirs.deviance, theirs.statistics.criterion],
        atol=50 * tolerance,
    )


@pytest.mark.parametrize("family", ALL_LINKS, ids=label)
def test_the_default_derivatives_are_near_the_exact_ones(family):
    (y, eta, w, scale), base = draw(family), families.Family
    exact = family.weight_slope(y, eta, w, HOST)
    found = base.weight_slope(family, y, eta, w, HOST)
    assert_allclose(found, exact, atol=1e-3 * np.abs(exact).max() + 1e-9)
    mu = family.mean(eta, HOST)
    first = base.log_variance_slopes(family, mu, HOST)[0] * family.variance(mu, HOST)
    assert_allclose(first, family.variance_slope(mu, HOST), atol=1e-6)
    found = base.likelihood_derivatives(family, y, eta, w, scale, HOST, w)
    exact = family.likelihood_derivatives(y, eta, w, scale, HOST, w)
    for ours, theirs in zip(found, exact, strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_a_variance_and_a_deviance_give_the_built_in_fit(manual, data):
    pairs = [
        ("count", manual.Geometric(), families.NegativeBinomial(1.0)),
        ("wait", PlainGamma(), families.Gamma()),
        ("wait", PlainGamma(link="identity"), families.Gamma(link="identity")),
    ]
    for response, *both in pairs:
        formula = f"{response} ~ s(x, k=10)"
        assert_same_fit(*(nept_gam.fit(formula, data, family=f, weights="w") for f in both))


def test_a_probability_may_be_below_a_half(data):
    class Bernoulli(families.DispersionFamily):
        links, mean_range, scale_known = ("logit",), families.Binomial.mean_range, True

        def check_response(self, y, check):
            pass

        def variance(self, mu, backend):
            return mu * (1 - mu)

        def unit_deviance(self, y, mu, backend):
            return -2 * np.log(np.where(y > 0, mu, 1 - mu))

        def saturated_loglik(self, y, w, scale, backend):
            return 0 * y

    data, both = data.assign(y=1.0 * (data["count"] > 2)), (Bernoulli(), "binomial")
    assert_same_fit(*(nept_gam.fit("y ~ s(x, k=10)", data, family=f) for f in both))


@pytest.mark.parametrize("link", PlainNegativeBinomial.links)
def test_a_density_gives_the_built_in_fit(data, link):
    both = PlainNegativeBinomial(link=link), families.NegativeBinomial(link=link)
    ours, theirs = (nept_gam.fit("count ~ s(x, k=10)", data, family=f, weights="w") for f in both)
    assert_same_fit(ours, theirs)
    assert ours.family.theta == pytest.approx(theirs.family.theta, rel=1e-3)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e5])
def test_two_parameters_are_found_in_any_unit(data, unit):
    data = data.assign(real=data.real * unit)
    both = PlainT(), families.StudentT()
    assert_same_fit(*(nept_gam.fit("real ~ s(x, k=10)", data, family=f) for f in both), 0.02)


def test_the_manual_s_densities_are_scipy_s(manual, data):
    model = nept_gam.fit("wait ~ s(x)", data, family=manual.LogLogistic())
    law = stats.fisk(model.family.shape, scale=model.fittedvalues)
    assert model.llf == pytest.approx(law.logpdf(data.wait).sum())
    assert model.family.shape == pytest.approx(4, rel=0.1) and not model.check().problems
    table = model.get_prediction().summary_frame()
    assert 0.93 < data.wait.between(table.obs_ci_lower, table.obs_ci_upper).mean() < 0.98
    assert stats.kstest(law.cdf(model.simulate()[0]), "uniform").pvalue > 0.01

    model = nept_gam.fit("real ~ s(x)", data, family=manual.Secant())
    law = stats.hypsecant(model.fittedvalues, model.family.width)
    assert model.llf == pytest.approx(law.logpdf(data.real).sum())


@pytest.mark.parametrize(
    ("response", "family"),
    [("wait", Squares()), ("count", PlainNegativeBinomial()), ("real", PlainT())],
    ids=["quasi", "count", "real"],
)
def test_only_what_needs_a_missing_method_fails(data, tmp_path, response, family):
    model = nept_gam.fit(f"{response} ~ s(x, k=10)", data, family=family)
    assert type(family).__name__ in model.summary().as_text()
    assert np.isfinite(model.aic) == (not isinstance(family, Squares))
    check = model.check()
    assert list(check.residuals) == ["linear_predictor", "deviance_residual"]
    assert "distribution" not in set(check.table.check)
    pyplot.close(model.plot(residuals=True))
    model.report(tmp_path / "report.html")
    with pytest.warns(NeptGamWarning, match=r"no quantile\(\) method"):
        table = model.get_prediction().summary_frame()
    assert (table.mean_ci_lower < table.mean_ci_upper).all() and table.obs_ci_lower.isna().all()
    with pytest.raises(ArgumentError, match=r"no quantile\(\) method, so it gives no draws"):
        model.simulate()
    with pytest.raises(ArgumentError, match=r"no cdf\(\) method"):
        model.residuals("quantile")


def test_it_works_however_the_rows_are_held(manual, data, tmp_path):
    formula, family, n = "wait ~ s(x, k=10)", manual.LogLogistic(), len(data)
    data.to_parquet(path := tmp_path / "rows.parquet")
    whole, parted = (nept_gam.fit(formula, each, family=family) for each in (data, path))
    assert_allclose(parted.predict(data), whole.predict(data), rtol=1e-4)
    assert_allclose(parted.aic, whole.aic, rtol=1e-6)
    twice = nept_gam.fit(formula, pd.concat([data, data]), family=family)
    counted = nept_gam.fit(formula, data, family=family, freq_weights=np.full(n, 2))
    assert_allclose(counted.aic, twice.aic, rtol=1e-6)


@pytest.mark.usefixtures("any_gpu")
def test_the_manual_s_families_run_on_a_gpu(manual, data):
    own = {"count": manual.Geometric(), "wait": manual.LogLogistic(), "real": manual.Secant()}
    for response, family in own.items():
        compare(f"{response} ~ s(x, k=10)", data, family=family, weights="w")


def test_a_registered_family_is_saved_by_its_name(manual, data, tmp_path):
    path = tmp_path / "model"
    model = nept_gam.fit("wait ~ s(x)", data, family=manual.LogLogistic())
    with pytest.raises(ArgumentError, match=r"LogLogistic cannot be saved.*register_family"):
        model.save(path)
    nept_gam.register_family("fisk", manual.LogLogistic)
    assert nept_gam.fit("wait ~ s(x)", data, family="fisk").family == model.family
    model.save(path)
    loaded = nept_gam.load(path)
    assert loaded.family == model.family and loaded.aic == model.aic
    frames = [each.get_prediction(data).summary_frame() for each in (loaded, model)]
    pd.testing.assert_frame_equal(*frames)

    nept_gam.register_family("fisk", PlainT)
    with pytest.raises(DataError, match="The family has changed since it was saved"):
        nept_gam.load(path)
    registry._registered.clear()
    with pytest.raises(DataError, match=r"register_family\('fisk'"):
        nept_gam.load(path)


class Unfinished(families.DispersionFamily):
    variance = families.Gamma.variance


class Unlinked(Squares):
    links = "log"


@pytest.mark.parametrize(
    ("name", "family", "message"),
    [
        ("two words", Squares, "plain word"),
        (None, Squares, "plain word"),
        ("gamma", Squares, "built-in"),
        ("quantile", Squares, "built-in"),
        ("own", Squares(), "needs a subclass"),
        ("own", dict, "needs a subclass"),
        ("own", Unfinished, "must define check_response and unit_deviance"),
        ("own", Unlinked, "links must be a tuple"),
    ],
)
def test_a_bad_registration_is_refused(name, family, message):
    with pytest.raises(ArgumentError, match=message):
        nept_gam.register_family(name, family)


def test_mistakes_in_a_family_are_named(manual, data):
    @dataclass(frozen=True)
    class Powers(Squares):
        power: float

    class Fieldless(PlainT):
        parameters = (families.Parameter("skew"),)

    @dataclass(frozen=True)
    class Misplaced(PlainT):
        parameters = (families.Parameter("df", floor=3.0),)

    nept_gam.register_family("powers", Powers)
    with pytest.raises(ArgumentError, match=r"Write family=Powers\(power=...\)"):
        nept_gam.fit("wait ~ x", data, family="powers")
    with pytest.raises(ArgumentError, match="'powers'"):
        nept_gam.fit("wait ~ x", data, family="powrs")
    with pytest.raises(ArgumentError, match="a field for each of its parameters"):
        Fieldless()
    with pytest.raises(ArgumentError, match="df starts at 1, outside its range"):
        nept_gam.fit("real ~ x", data, family=Misplaced())
    with pytest.raises(ArgumentError, match="shape must be a number above 0"):
        replace(manual.LogLogistic(), shape=-1)
    with pytest.raises(DataError, match="log_logistic family needs values above 0"):
        nept_gam.fit("count ~ x", data, family=manual.LogLogistic())
