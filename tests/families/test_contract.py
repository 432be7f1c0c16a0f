"""The trial of a user's family names each mistake, and passes every family that is right."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize, stats

import nept_gam
from nept_gam import ArgumentError, families
from nept_gam.families import contract
from tests.families.examples import ALL_LINKS, draw, label
from tests.families.test_own import PlainNegativeBinomial, PlainT, Squares

RNG = np.random.default_rng(0)
X, REAL, COUNT = RNG.random(300), RNG.normal(size=300), RNG.poisson(2, 300) * 1.0


class Expectile(families.RealFamily):
    def deviance(self, y, eta, w, backend):
        return w * np.where(y > eta, 0.9, 0.1) * (y - eta) ** 2

    def working(self, y, eta, w, backend, observed):
        weight = w * np.where(y > eta, 0.9, 0.1)
        return self.deviance(y, eta, w, backend), weight * (y - eta), weight


class Absolute(families.RealFamily):
    def deviance(self, y, eta, w, backend):
        return 2 * w * abs(y - eta)

    def working(self, y, eta, w, backend, observed):
        return self.deviance(y, eta, w, backend), w * np.sign(y - eta), w


class Trimmed(families.RealFamily):
    def deviance(self, y, eta, w, backend):
        return w * np.minimum((y - eta) ** 2, 1)

    def working(self, y, eta, w, backend, observed):
        weight = w * (abs(y - eta) < 1)
        return self.deviance(y, eta, w, backend), weight * (y - eta), weight


class Counts(Squares):
    def check_response(self, y, check):
        pass

    def variance(self, mu, backend):
        return mu

    def unit_deviance(self, y, mu, backend):  # its terms cancel
        return 2 * (backend.special.xlogy(y, y) - y * np.log(mu) - y + mu)


@dataclass(frozen=True)
class Skewed(families.RealFamily, families.DensityFamily):
    skew: float | None = None

    parameters = (families.Parameter("skew", 0.0, floor=-5, ceiling=5),)
    guesses = families.ShapedFamily.guesses

    def log_density(self, y, mu, backend):
        return stats.skewnorm.logpdf(y, self.skew, mu)

    def information(self, mu, backend):
        return 1 + self.skew**2 / 2


class Peaked(Skewed):
    def saturated_loglik(self, y, w, scale, backend):
        return -w * optimize.minimize_scalar(lambda z: -self.log_density(z, 0, backend)).fun


def changed(base, method, change):
    """`base`, with `change` applied to what `method` gives."""
    own = {method: lambda *arguments: change(getattr(base, method)(*arguments))}
    return type("Own", (base,), own)()


class Logarithms(Counts):
    def unit_deviance(self, y, mu, backend):
        return 2 * (y * np.log(y / mu) - y + mu)


class OneChance(Counts):
    def cdf(self, y, mu, w, scale):
        return stats.poisson.cdf(y, mu)


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        (Counts(link="identity"), REAL, "put families.RealFamily first"),
        (changed(PlainT, "log_density", np.sum), REAL, "not their sum"),
        (changed(Expectile, "working", lambda parts: parts[1:]), REAL, r"working\(\) three"),
        (Logarithms(), COUNT, "NaN at y = 0 .*xlogy"),
        (changed(Counts, "variance", np.negative), COUNT, "weight is negative"),
        (OneChance(), COUNT, r"cdf\(\) must give two"),
        (changed(Counts, "unit_deviance", np.negative), COUNT, "deviance is negative"),
        (Skewed(4.0), REAL, "saturated_loglik"),
        (Skewed(), REAL, "saturated_loglik"),
        (changed(Counts, "unit_deviance", lambda d: d / 2), COUNT, "factor of 2"),
        (changed(Expectile, "working", lambda p: (p[0], -p[1], p[2])), REAL * 1e-9, "lost sign"),
    ],
)
def test_a_mistake_is_named(family, y, message):
    with pytest.raises(ArgumentError, match=f"{type(family).__name__} .*{message}"):
        nept_gam.fit("y ~ x", {"x": X, "y": y}, family=family)


@pytest.mark.parametrize("parameters", [families.Parameter("df"), ("df",)])
def test_parameters_must_be_a_tuple_of_parameters(parameters):
    with pytest.raises(ArgumentError, match="tuple of Parameter"):
        type("Own", (PlainT,), {"parameters": parameters})()


@pytest.mark.parametrize("unit", [1e-12, 1e-3, 1, 1e6, 1e14])
@pytest.mark.parametrize("weights", [None, 1e-8 * X, 1e8 * X])
def test_a_correct_family_passes_in_any_unit(unit, weights):
    reals = [REAL * unit, REAL + unit, np.sign(REAL) * unit, np.full(300, unit), REAL**-3 * unit]
    counts = [np.round(COUNT * unit), COUNT + np.round(unit), 0 * COUNT, 1.0 * (X > 0.99)]
    for own, responses in [
        ([Expectile(), Absolute(), Trimmed(), PlainT(), Peaked()], reals),
        ([Counts(), Counts(link="identity"), PlainNegativeBinomial()], counts),
        ([Squares(), Squares(link="identity")], [np.exp(9 * REAL) * unit]),
    ]:
        for family in own:
            for y in responses:
                contract.check_family(family.started(y, weights), y, weights)


@pytest.mark.parametrize("family", ALL_LINKS, ids=label)
def test_the_built_in_families_would_pass(family, monkeypatch):
    monkeypatch.setattr(contract, "BUILT_IN", {})
    y, _, w, _ = draw(family)
    contract.check_family(family, y[w > 0], w[w > 0])
