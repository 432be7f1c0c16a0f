"""Distributions for the response, and their links."""

from nept_gam.families.base import Family
from nept_gam.families.beta import Beta
from nept_gam.families.binomial import Binomial, QuasiBinomial
from nept_gam.families.censored_normal import CensoredNormal
from nept_gam.families.continuous import Gamma, Gaussian, InverseGaussian, RealFamily
from nept_gam.families.counts import NegativeBinomial, Poisson, QuasiPoisson
from nept_gam.families.cox import Cox
from nept_gam.families.density import DensityFamily
from nept_gam.families.dispersion import DispersionFamily
from nept_gam.families.extreme import ExtremeValue
from nept_gam.families.joint import JointFamily
from nept_gam.families.links import Link
from nept_gam.families.multinomial import Multinomial
from nept_gam.families.normal_scale import GaussianLocationScale
from nept_gam.families.ordinal import Ordinal
from nept_gam.families.pinball import Quantile
from nept_gam.families.registry import resolve_family
from nept_gam.families.response import Response, ResponseCheck
from nept_gam.families.shaped import Parameter, ShapedFamily
from nept_gam.families.sinh_arcsinh import SinhArcsinh
from nept_gam.families.spreads import GammaLocationScale
from nept_gam.families.student import StudentT
from nept_gam.families.tweedie import Tweedie
from nept_gam.families.zeros import HurdlePoisson, ZeroInflatedNegativeBinomial, ZeroInflatedPoisson
from nept_gam.numerics.jets import Jet

__all__ = [
    "Beta",
    "Binomial",
    "CensoredNormal",
    "Cox",
    "DensityFamily",
    "DispersionFamily",
    "ExtremeValue",
    "Family",
    "Gamma",
    "GammaLocationScale",
    "Gaussian",
    "GaussianLocationScale",
    "HurdlePoisson",
    "InverseGaussian",
    "Jet",
    "JointFamily",
    "Link",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Parameter",
    "Poisson",
    "Quantile",
    "QuasiBinomial",
    "QuasiPoisson",
    "RealFamily",
    "Response",
    "ResponseCheck",
    "ShapedFamily",
    "SinhArcsinh",
    "StudentT",
    "Tweedie",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
    "resolve_family",
]
