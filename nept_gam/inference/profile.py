"""How a fitted effect behaves along one input where it has data, and so how far to follow it."""

from dataclasses import dataclass

import numpy as np

from nept_gam.backends import HOST
from nept_gam.design.blocks import Block
from nept_gam.design.direct_links import DirectLinks
from nept_gam.design.terms import Design
from nept_gam.domain import Extent
from nept_gam.inference.fitted import Fitted

_POINTS = 96
_LINES = 5  # settings of the effect's other inputs
_STEP = 1 / 256  # of the occupied length: short beside a curve's bends, long beside float32's error
_LEAST_STRAIGHTNESS = 8.0  # a line's standard deviation over its wiggle's; a parabola has 4
_SPANS_A_STRAIGHTNESS = 0.25
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Profile:
    """Lengths are in the input's units, and variances on the link scale."""

    span: float  # of the data
    persistence: float  # the distance over which the slope changes by its own size
    trend_persistence: float  # the same for a straight line that is nearly all of the curve
    thirds: tuple[float, float]  # the values that divide the data's length in three
    trend: float  # the mean square of the best straight line's rise over the span
    wiggle: float  # the variance about that line
    wavelength: float  # the distance over which the wiggle forgets its value
    holds: bool  # the effect itself is constant beyond the range
    is_straight: bool  # or continues there as a line

    def wiggle_variance(self, distances: np.ndarray) -> np.ndarray:
        """The mean squared change of the wiggle over a distance, which rises to twice its own."""
        return -2 * self.wiggle * np.expm1(-(np.minimum(distances / self.wavelength, 10) ** 2))

    def trend_variance(self, distances: np.ndarray) -> np.ndarray:
        """What the trend would add. It slows after a span, so that a far band stays of use."""
        return self.trend * np.arcsinh(distances / self.span) ** 2


def followed(distances: np.ndarray, persistence: float) -> np.ndarray:
    """L tanh(d / L), for a persistence L: a slope is followed at first, and then levels off."""
    return persistence * np.tanh(distances / persistence) if persistence else 0 * distances


def profile_of(fitted: Fitted, extent: Extent, level: int) -> Profile:
    """At one level of the extent. Random groups share one profile."""
    level = -1 if fitted.design.blocks[extent.block].group_keys else level
    derived = fitted.domain.derived
    if (extent, level) not in derived:
        derived[extent, level] = _measured(fitted, extent, level)
    return derived[extent, level]


def _measured(fitted: Fitted, extent: Extent, level: int) -> Profile:
    x, length = extent.occupied(level, np.linspace(0, 1, _POINTS))
    span = float(extent.span(level)) or extent.axis.length
    length = length or span
    step, top = _STEP * length, extent.axis.origin + extent.axis.length
    # The stencils stay inside the range, at whose ends some effects have a corner.
    inner = x.clip(extent.lows[level] + step, extent.highs[level] - step)
    points = np.concatenate([inner - step, inner, inner + step, top + span * np.arange(1, 4)])
    values = _lines(fitted, extent, level, points)
    (before, at, after), beyond = np.split(values[:, :-3], 3, axis=1), values[:, -3:]

    rises, bends = (after - before) / 2, after - 2 * at + before
    # mean(f'²) / (max |f'| · rms f''): 0.7 radians of a sine, and infinite for a line.
    curvature = np.abs(rises).max() * np.sqrt(np.mean(bends**2))
    steps = np.mean(rises**2) / curvature if curvature > 0 else 1e12 * rises.any()

    centred, at = (inner - inner.mean()) / span, at - at.mean(axis=1, keepdims=True)
    slopes = at @ centred / (centred @ centred or 1.0) * (not extent.axis.periodic)
    wiggles = at - slopes[:, None] * centred
    wiggle, roughness = float(np.mean(wiggles**2)), float(np.mean(np.diff(wiggles) ** 2))
    wavelength = length / _POINTS * (2 * wiggle / roughness) ** 0.5 if roughness else span
    trend, doubt = float(np.mean(slopes**2)), _estimation_variance(fitted, extent)
    straightness = min((trend / 12 / wiggle) ** 0.5, 1e12) if wiggle else 0.0
    spans = _SPANS_A_STRAIGHTNESS * max(straightness - _LEAST_STRAIGHTNESS, 0)
    if fitted.domain.spread:  # the points may have met a wild corner, or the edge of a gap
        most = fitted.domain.spread**2 / _by_size(fitted, extent) ** 2
        wiggle, trend = min(wiggle, most), min(trend, 12 * most)

    onward = np.diff(beyond)
    holds = not extent.axis.periodic and np.abs(onward).max() <= 1e-6 * np.abs(at).max()
    is_straight = not holds and np.abs(np.diff(onward)).max() <= 1e-7 * np.abs(onward).max()
    persistence = step * float(np.clip(steps, 1e-6, 1e12))
    trend += 12 * doubt  # a uniform input has a variance of 1 / 12 of its squared range
    thirds = float(x[_POINTS // 3]), float(x[-1 - _POINTS // 3])
    return Profile(
        span,
        persistence,
        spans * span,
        thirds,
        trend,
        wiggle + doubt,
        wavelength,
        holds,
        is_straight,
    )


def _lines(fitted: Fitted, extent: Extent, level: int, points: np.ndarray) -> np.ndarray:
    """The block's values at points of the axis, a row for each setting of its other inputs."""
    design, axis = fitted.design, extent.axis
    block = design.blocks[extent.block]
    count = _LINES if len(block.keys) > 1 else 1
    others = {e.axis.key: e for e in fitted.domain.extents[::-1] if e.block == extent.block}
    columns = {}
    for j, key in enumerate(block.all_keys):
        variable, shares = fitted.variable(key), (np.arange(count) + 0.5) / count
        shares = np.roll(shares, int(count * (j * _GOLDEN % 1)))
        if key == block.by and not block.group_keys:
            settings = np.full(count, level if block.by_levels else 1.0)
        elif variable.levels:
            settings = (shares * len(variable.levels)).astype(np.int64)
        elif key in others:
            settings = others[key].occupied(level, 0.1 + 0.8 * shares)[0]
        else:
            settings = variable.low + shares * (variable.high - variable.low)
        columns[key] = np.tile(points, count) if key == axis.key else settings.repeat(len(points))
    derived, total = fitted.domain.derived, np.zeros(count * len(points))
    for first, each in design.placed_blocks().items():
        if each is block or network_of(design, each) == extent.block:
            if each not in derived:
                raw = design.mixing.lift(fitted.posterior.beta[:, None])
                derived[each] = np.ascontiguousarray(each.lift(raw[first : first + each.count]))
            total += HOST.multiply(each.rows(columns, len(total), HOST), derived[each])[:, 0]
    return total.reshape(count, -1)


def network_of(design: Design, block: Block) -> int | None:
    """For a network's direct links, which are part of its effect, the position of its block."""
    if not isinstance(block.source, DirectLinks):
        return None
    return sorted({term.block for term in design.smooths})[block.source.network]


def _estimation_variance(fitted: Fitted, extent: Extent) -> float:
    """That of a level's mean, so that even a flat curve is not known to stay so."""
    posterior, design = fitted.posterior, fitted.design
    information = posterior.narrow_gram[0, 0] if design.has_intercept else fitted.rows.used
    copies = design.blocks[extent.block].copies
    return posterior.scale * copies / max(information, 1e-300) / _by_size(fitted, extent) ** 2


def _by_size(fitted: Fitted, extent: Extent) -> float:
    block = fitted.design.blocks[extent.block]
    if block.by is None or block.by_levels:
        return 1.0
    variable = fitted.variable(block.by)
    return max(abs(variable.low), abs(variable.high)) / 2 or 1.0
