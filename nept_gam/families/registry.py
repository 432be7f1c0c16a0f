"""The families that have a name, and what a user may pass as `family=`."""

import sys

from nept_gam.errors import ArgumentError
from nept_gam.families.base import Family
from nept_gam.families.beta import Beta
from nept_gam.families.binomial import Binomial, QuasiBinomial
from nept_gam.families.censored_normal import CensoredNormal
from nept_gam.families.continuous import Gamma, Gaussian, InverseGaussian
from nept_gam.families.counts import NegativeBinomial, Poisson, QuasiPoisson
from nept_gam.families.cox import Cox
from nept_gam.families.extreme import ExtremeValue
from nept_gam.families.from_text import from_text
from nept_gam.families.links import LINKS
from nept_gam.families.multinomial import Multinomial
from nept_gam.families.normal_scale import GaussianLocationScale
from nept_gam.families.ordinal import Ordinal
from nept_gam.families.pinball import Quantile
from nept_gam.families.sinh_arcsinh import SinhArcsinh
from nept_gam.families.spreads import (
    BetaSpread,
    GammaLocationScale,
    ModelledDispersion,
    NegativeBinomialSpread,
)
from nept_gam.families.student import StudentT
from nept_gam.families.tweedie import Tweedie
from nept_gam.families.tweedie_spread import TweedieSpread
from nept_gam.families.zeros import HurdlePoisson, ZeroInflatedNegativeBinomial, ZeroInflatedPoisson

# Saved files hold these names, so they never change.
BUILT_IN: dict[str, type[Family]] = {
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
    "quantile": Quantile,
    "cox": Cox,
    "censored_normal": CensoredNormal,
    "zero_inflated_poisson": ZeroInflatedPoisson,
    "zero_inflated_negative_binomial": ZeroInflatedNegativeBinomial,
    "hurdle_poisson": HurdlePoisson,
    "gaulss": GaussianLocationScale,
    "multinomial": Multinomial,
    "ordinal": Ordinal,
    "gammals": GammaLocationScale,
    "shash": SinhArcsinh,
    "gevlss": ExtremeValue,
    "negative_binomial_spread": NegativeBinomialSpread,
    "beta_spread": BetaSpread,
    "tweedie_spread": TweedieSpread,
}
_WITHOUT_TEXT = (Quantile, NegativeBinomialSpread, BetaSpread, TweedieSpread)
_SPREAD_FORMS: dict[type[Family], type[ModelledDispersion]] = {
    Gamma: GammaLocationScale,
    NegativeBinomial: NegativeBinomialSpread,
    Beta: BetaSpread,
    Tweedie: TweedieSpread,
}
_registered: dict[str, type[Family]] = {}


def register_family(name: str, family_class: type[Family]) -> None:
    """Let `family=name` mean `family_class()`, and let models of that class be saved and loaded."""
    if not isinstance(name, str) or not name.isidentifier():
        raise ArgumentError(f"A family's name must be a plain word such as 'zipf', not {name!r}.")
    if name in BUILT_IN:
        raise ArgumentError(f"{name!r} is a built-in family. Choose another name.")
    if not isinstance(family_class, type) or not issubclass(family_class, Family):
        raise ArgumentError(
            f"The family {name!r} needs a subclass of nept_gam.families.Family, "
            f"not {family_class!r}."
        )
    if missing := sorted(family_class.__abstractmethods__):
        raise ArgumentError(f"{family_class.__name__} must define {' and '.join(missing)}.")
    links = family_class.links
    if not isinstance(links, tuple) or not links or not set(links) <= set(LINKS):
        raise ArgumentError(
            f"{family_class.__name__}.links must be a tuple of one or more of "
            f"{', '.join(map(repr, LINKS))}, not {links!r}."
        )
    _registered[name] = family_class


def registered_families() -> dict[str, type[Family]]:
    """The user's own families, by name."""
    return dict(_registered)


def joint_form(family: Family) -> Family | None:
    """What a list of formulas turns a family into, if it can model more than its mean."""
    form = _SPREAD_FORMS.get(type(family))
    return form.of(family) if form else family.over_predictors()


def resolve_family(family: object) -> Family:
    """The family meant by text, by one of our family objects or by one of statsmodels'."""
    if isinstance(family, Family):
        return family
    if isinstance(family, str):
        known = {name: each for name, each in BUILT_IN.items() if each not in _WITHOUT_TEXT}
        return from_text(family, known | _registered)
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
