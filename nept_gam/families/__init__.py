"""Distributions for the response, and their links."""

from nept_gam.families.base import Family
from nept_gam.families.beta import Beta
from nept_gam.families.binomial import Binomial, QuasiBinomial
from nept_gam.families.continuous import Gamma, Gaussian, InverseGaussian
from nept_gam.families.counts import NegativeBinomial, Poisson, QuasiPoisson
from nept_gam.families.links import Link
from nept_gam.families.pinball import Quantile
from nept_gam.families.resolve import resolve_family
from nept_gam.families.response import Response
from nept_gam.families.student import StudentT
from nept_gam.families.tweedie import Tweedie

__all__ = [
    "Beta",
    "Binomial",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "Link",
    "NegativeBinomial",
    "Poisson",
    "Quantile",
    "QuasiBinomial",
    "QuasiPoisson",
    "Response",
    "StudentT",
    "Tweedie",
    "resolve_family",
]
