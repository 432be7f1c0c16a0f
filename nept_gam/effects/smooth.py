"""What `s()` means for each `bs`."""

from nept_gam.effects.base import Effect
from nept_gam.effects.curves import CURVES
from nept_gam.effects.factor_smooth import FactorSmooth, ZeroSumSmooth
from nept_gam.effects.markov_field import MarkovField
from nept_gam.effects.options import OptionError
from nept_gam.effects.random_effect import RandomEffect
from nept_gam.effects.shaped_spline import SHAPED_BASES
from nept_gam.effects.spline import CubicSpline
from nept_gam.effects.spline_adaptive import AdaptiveSpline
from nept_gam.effects.thin_plate import ThinPlate
from nept_gam.errors import suggestion
from nept_gam.formula import unsupported

BASES: dict[str, type[Effect]] = {
    **CURVES,
    "ad": AdaptiveSpline,
    "re": RandomEffect,
    "fs": FactorSmooth,
    "sz": ZeroSumSmooth,
    "mrf": MarkovField,
    **SHAPED_BASES,
}


def smooth_class(bs: object, input_count: int, is_tuned: bool = False) -> type[Effect]:
    """It `is_tuned` if it has an m or knots, which are meant for mgcv's default, the thin plate."""
    if bs is None:
        return CubicSpline if input_count == 1 and not is_tuned else ThinPlate
    if not isinstance(bs, str) or bs not in BASES:
        raise OptionError(
            f"there is no basis bs={bs!r}. {suggestion(bs, BASES, unsupported.BASES)}", "bs"
        )
    return BASES[bs]
