"""A statsmodels family is fitted as statsmodels fits it, or refused."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.genmod import families as sm
from statsmodels.genmod.generalized_linear_model import GLM

import nept_gam
from nept_gam.families.registry import resolve_family


class Renamed(sm.Binomial):
    pass


class Log(sm.links.Log):
    def inverse(self, z):
        return 2.0**z


class Tempered(sm.Poisson):
    def loglike_obs(self, *arguments, **options):
        return super().loglike_obs(*arguments, **options) / 2


def with_variance(family):
    family.variance = sm.varfuncs.mu_squared
    return family


@pytest.mark.parametrize(
    ("family", "link"),
    [
        (sm.Binomial(sm.links.Probit(dbn=stats.norm())), "probit"),
        (sm.Binomial(sm.links.CDFLink(dbn=stats.logistic)), "logit"),
        (sm.Binomial(sm.links.Probit(dbn=stats.t(1))), "cauchit"),
        (Renamed(sm.links.CDFLink(dbn=stats.gumbel_l)), "cloglog"),
    ],
)
def test_a_link_is_known_by_its_values(family, link):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 300)
    y = 1.0 * (rng.logistic(size=300) < x)
    model = nept_gam.fit("y ~ x", {"x": x, "y": y}, family=family)
    assert model.family.link.name == link
    expected = GLM(y, np.c_[np.ones(300), x], family).fit(tol=1e-12)
    np.testing.assert_allclose(model.params, expected.params, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "cause"),
    [
        (sm.Binomial(sm.links.Probit(dbn=stats.norm(0, 2))), "Probit link with this dbn"),
        (sm.Binomial(sm.links.Probit(dbn=stats.t(30))), "Probit link with this dbn"),
        (sm.Poisson(Log()), "Log link"),
        (sm.Tweedie(sm.links.Power(0.3), 1.5), "Power link"),
        (Tempered(), "likelihood of its own"),
        (with_variance(sm.Binomial()), "variance"),
    ],
)
def test_what_only_looks_like_a_known_family_is_refused(family, cause):
    with pytest.raises(nept_gam.ArgumentError, match=cause):
        resolve_family(family)
