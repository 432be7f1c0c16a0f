"""From what a user passes as `family=` to a family."""

import sys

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
    # Whoever has one of statsmodels' families has imported them already.
    if (theirs := sys.modules.get("statsmodels.genmod.families")) and isinstance(
        family, theirs.Family
    ):
        from nept_gam.families.from_statsmodels import from_statsmodels

        return from_statsmodels(family)
    raise ArgumentError(
        "family= must be a name such as 'poisson', an object from nept_gam.families or one of "
        f"statsmodels' families, not {type(family).__name__}."
    )
