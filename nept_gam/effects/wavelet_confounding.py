"""The smooth part of another term's column along x, which becomes one more function of wav(x).

Where pollution follows the seasons, whatever a penalty takes from the seasons' curve is credited to
pollution. If the curve can take up the seasonal part of pollution freely, the coefficient
rests on the rest of its variation. This is the idea of double selection, and of spatial+.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import chdtrc

from nept_gam.effects.wavelet_curve import NoisyCurve
from nept_gam.effects.wavelet_noise import Noise
from nept_gam.effects.wavelet_search import best_search, has_signal

NODES = np.linspace(0, 1, 1025)  # two for each cell of `SHAPE_LEVELS`
SHAPE_LEVELS = 9  # enough for a yearly cycle in fifty years

_LEAST_OWN_SHARE = 0.003  # of a column's variance; a month's indicator in daily data has a tenth
_SCREEN_LEVEL = 0.01  # laxer than the test that follows, which costs a hundred times as much
_LEAST_NEW_SHARE = 1e-4  # of a shape's variance, that earlier shapes must leave for it to be added


def smooth_parts(
    covariates: Iterable[NoisyCurve], levels: int, count: int
) -> tuple[np.ndarray, ...]:
    """Orthonormal shapes, as values at `NODES`, that span those of `count` columns in all."""
    shapes: list[np.ndarray] = []
    for curve in covariates:
        # A function of x alone, such as a step at a change of policy, would have no variation left.
        if _own_share(curve) < _LEAST_OWN_SHARE or not _may_vary(curve):
            continue
        noise, own_levels = Noise(curve), min(levels, len(curve.u).bit_length())
        if has_signal(noise, curve.y, own_levels, count):
            fitted = curve.y - best_search([noise], ("sym4",), own_levels).each[0].residuals
            whole = np.interp(NODES, curve.u, fitted)
            new = whole - whole.mean() - sum(shape * np.mean(shape * whole) for shape in shapes)
            if new.var() > _LEAST_NEW_SHARE * whole.var():
                shapes.append(new / new.std())
    return tuple(shapes)


def beyond_shapes(curve: NoisyCurve, shapes: Sequence[np.ndarray]) -> np.ndarray:
    """The curve's undisputed y, less its least-squares fit on a constant and the shapes."""
    y = curve.undisputed
    if not shapes:
        return y
    columns = np.transpose([np.ones(len(curve.u)), *(np.interp(curve.u, NODES, s) for s in shapes)])
    roots = np.sqrt(curve.weights)
    return y - columns @ np.linalg.lstsq(columns * roots[:, None], y * roots)[0]


def _may_vary(curve: NoisyCurve) -> bool:
    """A quick screen: whether the means of 4, 32 or 256 stretches differ by more than chance."""
    size, variance = len(curve.y), curve.squares(curve.y) / curve.noise_rows
    for count in {min(most, size) for most in (4, 32, 256)}:
        starts = np.arange(count) * size // count
        sums, weights = np.add.reduceat([curve.weights * curve.y, curve.weights], starts, axis=1)
        if chdtrc(count - 1, sums**2 @ (1 / weights) / variance) < _SCREEN_LEVEL:
            return True
    return False


def _own_share(curve: NoisyCurve) -> float:
    """The share of the variance that differs from row to row. A few steps add next to nothing."""
    # Values with many rows each may all differ, and their rows show the variation by themselves.
    between = np.pi / 2 * np.sqrt(curve.step_squares).mean() ** 2 * np.sum(1 / curve.counts**2)
    return min((between + curve.spare_squares) / curve.squares(curve.y), 1.0)
