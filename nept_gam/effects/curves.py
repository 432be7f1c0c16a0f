"""The bases on numbers alone, which a factor smooth can repeat for each level."""

from nept_gam.effects.base import Effect
from nept_gam.effects.sphere import Sphere
from nept_gam.effects.spline import CubicSpline, CyclicSpline, PSpline
from nept_gam.effects.spline_variants import BSpline, CyclicPSpline, ShrunkSpline
from nept_gam.effects.thin_plate import Duchon, Kriging, ShrunkThinPlate, ThinPlate

CURVES: dict[str, type[Effect]] = {
    "cr": CubicSpline,
    "ps": PSpline,
    "cc": CyclicSpline,
    "cs": ShrunkSpline,
    "bs": BSpline,
    "cp": CyclicPSpline,
    "tp": ThinPlate,
    "ts": ShrunkThinPlate,
    "ds": Duchon,
    "gp": Kriging,
    "sos": Sphere,
}
