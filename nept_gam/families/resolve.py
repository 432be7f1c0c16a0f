"""From what a user passes as `family=` to a family."""

from typing import Any

from nept_gam.errors import ArgumentError, suggestion
from nept_gam.families.base import Family
from nept_gam.families.beta import Beta
from nept_gam.families.binomial import Binomial, QuasiBinomial
from nept_gam.families.continuous import Gamma, Gaussian, InverseGaussian
from nept_gam.families.counts import NegativeBinomial, Poisson, QuasiPoisson
from nept_gam.families.student import StudentT
from nept_gam.families.tweedie import Tweedie

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "poisson": Poisson,
    "gamma": Gamma,
    "inverse_gaussian": InverseGaussian,
    "negative_binomial": NegativeBinomial,
    "tweedie": Tweedie,
    "beta": Beta,
    "student_t": StudentT,
    "quasipoisson": QuasiPoisson,
    "quasibinomial": QuasiBinomial,
}

# Other packages' names, which are too unlike ours for a spelling suggestion to find.
_KNOWN_AS = {
    "normal": "gaussian",
    "bernoulli": "binomial",
    "logistic": "binomial",
    "nb": "negative_binomial",
    "negbin": "negative_binomial",
    "tw": "tweedie",
    "scat": "student_t",
    "t": "student_t",
}
_STATSMODELS_LINKS = {
    "log": "log",
    "logit": "logit",
    "probit": "probit",
    "cloglog": "cloglog",
    "cauchy": "cauchit",
}
_POWER_LINKS = {1: "identity", 0.5: "sqrt", -1: "inverse", -2: "inverse_squared"}
_POWER_FAMILIES = {0: "gaussian", 1: "quasipoisson", 2: "gamma", 3: "inverse_gaussian"}


def resolve_family(family: object) -> Family:
    """The family meant by a name, by one of our family objects or by one of statsmodels'."""
    if isinstance(family, Family):
        return family
    if isinstance(family, str):
        if family in FAMILIES:
            return FAMILIES[family]()
        hint = suggestion(_KNOWN_AS.get(family.casefold(), family), FAMILIES)
        if family.casefold() in ("quantile", "median"):
            hint = "For a quantile write family=nept_gam.families.Quantile(0.5), with its level."
        raise ArgumentError(f"Unknown family {family!r}. {hint}")
    if isinstance(family, type):
        raise ArgumentError(
            f"family= needs an object, not the class {family.__name__}. Write {family.__name__}()."
        )
    if type(family).__module__ == "statsmodels.genmod.families.family":
        return _from_statsmodels(family)
    raise ArgumentError(
        "family= must be a name such as 'poisson', an object from nept_gam.families or one of "
        f"statsmodels' families, not {type(family).__name__}."
    )


def _from_statsmodels(family: Any) -> Family:
    kind, link_kind = type(family).__name__, type(family.link).__name__
    link = _STATSMODELS_LINKS.get(link_kind.lower())
    if hasattr(family.link, "power"):
        link = _POWER_LINKS.get(family.link.power)
    if link is None:
        known = ", ".join([*_STATSMODELS_LINKS.values(), *_POWER_LINKS.values()])
        raise ArgumentError(f"This statsmodels {link_kind} link is not supported. Use {known}.")
    if kind == "NegativeBinomial":
        return NegativeBinomial(1 / family.alpha, link=link) if family.alpha else Poisson(link=link)
    if kind == "Tweedie":
        if family.var_power in _POWER_FAMILIES:
            return FAMILIES[_POWER_FAMILIES[family.var_power]](link=link)
        return Tweedie(family.var_power, link=link)
    return {ours.__name__: ours for ours in FAMILIES.values()}[kind](link=link)
