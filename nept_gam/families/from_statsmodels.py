"""Our family for one of statsmodels'. Importing this module imports statsmodels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from statsmodels.genmod import families as theirs

from nept_gam.errors import ArgumentError
from nept_gam.families.base import Family
from nept_gam.families.binomial import Binomial
from nept_gam.families.continuous import Gamma, Gaussian, InverseGaussian
from nept_gam.families.counts import NegativeBinomial, Poisson, QuasiPoisson
from nept_gam.families.tweedie import Tweedie

_LINKS = {
    "identity": theirs.links.Identity(),
    "log": theirs.links.Log(),
    "logit": theirs.links.Logit(),
    "probit": theirs.links.Probit(),
    "cloglog": theirs.links.CLogLog(),
    "cauchit": theirs.links.Cauchy(),
    "sqrt": theirs.links.Sqrt(),
    "inverse": theirs.links.InversePower(),
    "inverse_squared": theirs.links.InverseSquared(),
}
_PLAIN: dict[type, type[Family]] = {
    theirs.Gaussian: Gaussian,
    theirs.Binomial: Binomial,
    theirs.Poisson: Poisson,
    theirs.Gamma: Gamma,
    theirs.InverseGaussian: InverseGaussian,
}
_BY_POWER: dict[float, type[Family]] = {0: Gaussian, 1: QuasiPoisson, 2: Gamma, 3: InverseGaussian}
_MEANS = np.array([0.001, 0.03, 0.2, 0.45, 0.7, 0.9, 0.999])  # every family and link takes these


def from_statsmodels(family: Any) -> Family:
    link = _link_name(family.link)
    if isinstance(family, theirs.NegativeBinomial):
        _require_unchanged(family, theirs.NegativeBinomial(alpha=family.alpha))
        return NegativeBinomial(1 / family.alpha, link=link) if family.alpha else Poisson(link=link)
    if isinstance(family, theirs.Tweedie):
        _require_unchanged(family, theirs.Tweedie(var_power=family.var_power))
        if family.var_power in _BY_POWER:
            return _BY_POWER[family.var_power](link=link)
        return Tweedie(family.var_power, link=link)
    for kind, ours in _PLAIN.items():
        if isinstance(family, kind):
            _require_unchanged(family, kind())
            return ours(link=link)
    raise _unsupported(family)


def _link_name(link: Any) -> str:
    """By its values. A class does not settle them: `Probit` takes any distribution."""
    for name, known in _LINKS.items():
        if _agree(link, known, _MEANS) and _agree(link.inverse, known.inverse, known(_MEANS)):
            return name
    detail = " with this dbn=" if isinstance(link, theirs.links.CDFLink) else ""
    raise ArgumentError(
        f"The statsmodels {type(link).__name__} link{detail} is not supported. "
        f"Use one that equals any of {', '.join(_LINKS)}."
    )


def _require_unchanged(family: Any, standard: Any) -> None:
    """A subclass, or an assignment to `variance`, can make it another family."""
    if not _agree(family.variance, standard.variance, _MEANS) or any(
        getattr(type(family), method) is not getattr(type(standard), method)
        for method in ("weights", "deviance", "_resid_dev", "loglike", "loglike_obs")
    ):
        raise _unsupported(family)


def _agree(first: Callable[[Any], Any], second: Callable[[Any], Any], points: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return np.allclose(first(points), second(points), rtol=1e-9, atol=1e-12)


def _unsupported(family: Any) -> ArgumentError:
    return ArgumentError(
        f"This statsmodels {type(family).__name__} family has a variance or a likelihood of its "
        "own, which is not supported. Pass a standard family, or one from nept_gam.families."
    )
