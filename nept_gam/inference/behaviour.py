"""How a fitted effect behaves along one input where it has data, and so how far to follow it."""

from dataclasses import dataclass

import numpy as np

from nept_gam.backends import HOST
from nept_gam.design.blocks import Block
from nept_gam.design.direct_links import DirectLinks
from nept_gam.design.terms import Design
from nept_gam.domain import Extent
from nept_gam.effects.period import GOLDEN
from nept_gam.model.fitted import Fitted

FREE_SHARE = 0.25  # of its persistence, for which a slope is followed exactly
_POINTS = 96  # at which a curve is probed; enough for its broad shape
_LINES = 5  # settings of the effect's other inputs
_STEP = 1 / 256  # of the occupied length: short beside a curve's bends, long beside float32's error
_LEAST_STRAIGHTNESS = 8.0  # a line's standard deviation over its wiggle's; a parabola has 4
_SPANS_A_STRAIGHTNESS = 0.25  # for which a trend lasts, for each unit beyond that
# Under a log link a trend is followed exactly to 20 times the mean, and to 150 times at most.
FREE_SHARE_OF_REACH, _MOST_LOG_RISE = 0.6, 5.0
_HARMLESS_SHARE = 0.1  # of the responses' spread, by which any slope may move the prediction
_CLEAR_ERRORS = 3.0  # standard errors of a slope, which chance could give it
_ENDLESS = 1e12  # finite, so that products and ratios of it are too


@dataclass(frozen=True)
class Behaviour:
    """Lengths are in the input's units, and variances on the link scale."""

    span: float  # of the data
    persistence: float  # the distance over which the slope changes by its own size
    trend_persistence: float  # the same for a straight line that is nearly all of the curve
    reach: float  # the distance beyond which no slope is followed; endless but under a log link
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


def followed(distances: np.ndarray, persistence: float, share: float = FREE_SHARE) -> np.ndarray:
    """How much of a distance a slope is followed for: all at first, and at most its persistence."""
    free, rest = share * persistence, (1 - share) * persistence
    near = distances.clip(-free, free)
    return near + rest * np.tanh((distances - near) / (rest + (rest == 0)))


def behaviour_of(fitted: Fitted, extent: Extent, level: int) -> Behaviour:
    """At one level of the extent. Random groups share one behaviour."""
    level = -1 if fitted.design.blocks[extent.block].group_keys else level
    derived = fitted.domain.derived
    if (extent, level) not in derived:
        derived[extent, level] = _measured(fitted, extent, level)
    return derived[extent, level]


def _measured(fitted: Fitted, extent: Extent, level: int) -> Behaviour:
    """From the effect's values and differences on a grid, split into a line and a wiggle."""
    x, length = extent.occupied(level, np.linspace(0, 1, _POINTS))
    span = float(extent.span(level)) or extent.axis.length
    length = length or span
    step, top = _STEP * length, extent.axis.origin + extent.axis.length
    # The stencils stay inside the range, at whose ends some effects have a corner.
    x = x.clip(extent.lows[level] + step, extent.highs[level] - step)
    lines = _Transects(fitted, extent, level)
    values = lines.values(np.concatenate([x - step, x, x + step, top + span * np.arange(1, 4)]))
    (before, at, after), onward = np.split(values[:, :-3], 3, axis=1), np.diff(values[:, -3:])
    persistence = step * _steps_of_persistence((after - before) / 2, after - 2 * at + before)

    centred, at = (x - x.mean()) / span, at - at.mean(axis=1, keepdims=True)
    slopes = at @ centred / (centred @ centred or 1.0) * (not extent.axis.periodic)
    wiggles = at - slopes[:, None] * centred
    trend, wiggle = float(np.mean(slopes**2)), float(np.mean(wiggles**2))
    roughness = float(np.mean(np.diff(wiggles) ** 2))
    wavelength = length / _POINTS * (2 * wiggle / roughness) ** 0.5 if roughness else span
    # A uniform input has a variance of 1 / 12 of its squared range.
    straightness = min((trend / 12 / wiggle) ** 0.5, _ENDLESS) if wiggle else 0.0
    trend_persistence = span * _SPANS_A_STRAIGHTNESS * max(straightness - _LEAST_STRAIGHTNESS, 0)

    reach = _ENDLESS * span
    if fitted.family.link.name == "log" and trend:
        reach = min(reach, span * _MOST_LOG_RISE / (trend**0.5 * _by_size(fitted, extent)))

    holds = not extent.axis.periodic and np.abs(onward).max() <= 1e-6 * np.abs(at).max()
    thirds = float(x[_POINTS // 3]), float(x[-1 - _POINTS // 3])
    if most := (fitted.domain.spread / _by_size(fitted, extent)) ** 2:
        if not fitted.design.blocks[extent.block].group_keys:  # whose unknown slopes are shrunk
            known = span * lines.known_spans(thirds, span, most)
            persistence, trend_persistence = min(persistence, known), min(trend_persistence, known)
        if not holds and (steepest := np.abs(after - before).max() / (2 * step)):
            # A weak term may be balancing the bends of a related one, and can do no harm.
            persistence = max(persistence, _HARMLESS_SHARE * most**0.5 / steepest)
        wiggle, trend = min(wiggle, most), min(trend, 12 * most)  # a line may cross a wild corner

    doubt = _estimation_variance(fitted, extent)
    return Behaviour(
        span=span,
        persistence=persistence,
        trend_persistence=trend_persistence,
        reach=reach,
        thirds=thirds,
        trend=trend + 12 * doubt,
        wiggle=wiggle + doubt,
        wavelength=wavelength,
        holds=holds,
        is_straight=not holds and np.abs(np.diff(onward)).max() <= 1e-7 * np.abs(onward).max(),
    )


def _steps_of_persistence(rises: np.ndarray, bends: np.ndarray) -> float:
    """mean(f'²) / (max |f'| · rms f''): 0.7 radians of a sine, and endless for a line."""
    curvature = np.abs(rises).max() * np.sqrt(np.mean(bends**2))
    if not curvature:  # a line, or else level steps, whose slope says nothing
        return _ENDLESS * bool(rises.any())
    return float(min(np.mean(rises**2) / curvature, _ENDLESS))


class _Transects:
    """An effect along one axis, at a few settings of its other inputs."""

    def __init__(self, fitted: Fitted, extent: Extent, level: int) -> None:
        design = fitted.design
        block, self._fitted, self._key = design.blocks[extent.block], fitted, extent.axis.key
        self._count = _LINES if len(block.keys) > 1 else 1
        self._blocks = [
            (slice(first, first + each.count), each)
            for first, each in design.placed_blocks().items()
            if each is block or network_of(design, each) == extent.block
        ]
        others = {e.axis.key: e for e in fitted.domain.extents[::-1] if e.block == extent.block}
        self._settings = {}
        for j, key in enumerate(block.all_keys):
            variable, shares = fitted.variable(key), (np.arange(self._count) + 0.5) / self._count
            shares = np.roll(shares, int(self._count * (j * GOLDEN % 1)))
            if key == block.by and not (block.by_levels and block.group_keys):
                settings = np.full(self._count, level if block.by_levels else 1.0)
            elif variable.levels:
                settings = (shares * len(variable.levels)).astype(np.int64)
            elif variable.is_flag:
                settings = np.zeros(self._count)
            elif key in others:
                settings = others[key].occupied(level, 0.1 + 0.8 * shares)[0]
            else:
                settings = variable.low + shares * (variable.high - variable.low)
            self._settings[key] = settings

    def values(self, points: np.ndarray) -> np.ndarray:
        """A row for each line."""
        fitted, columns = self._fitted, self._columns(points)
        derived, total = fitted.domain.derived, np.zeros(self._count * len(points))
        for raw, block in self._blocks:
            if block not in derived:
                coefficients = fitted.design.to_raw.lift(fitted.posterior.beta[:, None])[raw]
                derived[block] = np.ascontiguousarray(block.lift(coefficients))
            total += HOST.multiply(block.rows(columns, len(total), HOST), derived[block])[:, 0]
        return total.reshape(self._count, -1)

    def known_spans(self, points: tuple[float, float], span: float, variance: float) -> float:
        """For how many spans the slope between two points is known well enough to be followed.

        That is the responses' `variance`, plus the squared rise over a span beyond what its error
        could give, over the variance of that rise. Separation and near-copies leave none.
        """
        to_raw, posterior = self._fitted.design.to_raw, self._fitted.posterior
        raw, columns = np.zeros((to_raw.raw_size, self._count)), self._columns(np.array(points))
        for places, block in self._blocks:
            rows = block.dense(columns, 2 * self._count, HOST)
            raw[places] = (rows[1::2] - rows[::2]).T * (span / (points[1] - points[0] or span))
        rises = to_raw.reduce(raw).T
        error = float(np.mean(posterior.own_covariance.variances(rises)))
        signal = max(float(np.mean((rises @ posterior.beta) ** 2)) - _CLEAR_ERRORS**2 * error, 0)
        return min((variance + signal) / error, _ENDLESS) if error > 0 else _ENDLESS

    def _columns(self, points: np.ndarray) -> dict[str, np.ndarray]:
        return {
            key: np.tile(points, self._count) if key == self._key else each.repeat(len(points))
            for key, each in self._settings.items()
        }


def network_of(design: Design, block: Block) -> int | None:
    """For a network's direct links, which are part of its effect, the position of its block."""
    if not isinstance(block.source, DirectLinks):
        return None
    return design.effect_blocks[block.source.network]


def _estimation_variance(fitted: Fitted, extent: Extent) -> float:
    """That of a level's mean, so that even a flat curve is not known to stay so."""
    posterior, design = fitted.posterior, fitted.design
    products = posterior.unscaled.cross_product
    information = products[0, 0] if design.has_intercept else fitted.rows.used
    copies = design.blocks[extent.block].copies
    return posterior.scale * copies / max(information, 1e-300) / _by_size(fitted, extent) ** 2


def _by_size(fitted: Fitted, extent: Extent) -> float:
    block = fitted.design.blocks[extent.block]
    if block.by is None or block.by_levels:
        return 1.0
    variable = fitted.variable(block.by)
    return max(abs(variable.low), abs(variable.high)) / 2 or 1.0
