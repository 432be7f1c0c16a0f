"""The search for an input map, in stages that each go ahead only if the last one found enough.

1. One common scale, on a coarse ladder.
2. A scale for each input, and again from any inputs that matter only together.
3. The warps and the mixing as well, shrunk by how little they gain over what chance would.

A stand-in of few features takes the steps. The effect's own features then judge the third stage,
and choose the common scale.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nept_gam.effects.hidden_products import hidden_inputs
from nept_gam.effects.input_map import InputMap
from nept_gam.effects.map_descent import Descent, Effort, Evidence, FourierFit
from nept_gam.effects.map_space import MapSpace
from nept_gam.numerics.ridge import vertex

# In units of log-likelihood.
_HINT_OF_SIGNAL = 1.0  # with less, no descent is tried
_CLEAR_SIGNAL = 4.0  # noise seldom gains as much from one common scale
_CHANCE_GAIN = 1.5  # what a descent can find in pure noise, for each scale beyond the first
_UNSETTLED = 0.1  # a row: a descent that gained so much has more to find
_WORTH_A_RUNG = 0.5  # a Matérn kernel gains ever less toward small scales, and never turns
_CHANCE_SHARE = 0.6  # of a unit: what warps and mixing gain from noise, for each one settled
_CHANCE_DEVIATIONS = 2.5  # and how far above that a gain is unlikely to be chance

JUDGED_ROWS = 6000  # they tell apart two maps whose errors differ by 0.1%
_SCAN_STEP = math.log(3)  # a descent finds its way from within this of the best
_TUNING_STEP, _MOST_RUNGS = math.log(1.5), 8  # the criterion is nearly a parabola over one step
_FAR_RUNG = -3  # there the features act as polynomials, which suit the smoothest functions
_NARROW = 128  # features, which do for a simple function
_UNITS_AN_EDF = 2  # with as many, a stand-in finds nearly the map of any wider one
_STEP_WORK = 1500 * 256**2  # rows × width² of a first search's step: a hundredth of a second
_ROWS_A_UNIT = 6  # in a batch; fewer would favour smoother maps than all the rows can afford
_SCALE_STEPS, _WHOLE_STEPS = 30, 40
_SCALE_RATE, _RATES = 0.25, (0.15, 0.16, 0.08)  # a few steps can then cross a prior deviation
_FEWEST_HIDING = 5  # inputs; with fewer, their common scale shows every interaction
_SEEN_SCALE = 0.7  # at which a product of a few inputs shows


class Tuned(NamedTuple):
    """How a map does on the effect's own features."""

    step: float  # to the log scales that suit them best
    gain: float  # in REML over no effect, at that step and scaled to all the rows


class FoundMap(NamedTuple):
    map: InputMap
    step: float
    parameters: float  # the effective number


class MapSearch:
    def __init__(
        self,
        start: InputMap,
        evidence: Evidence,
        width: int,
        tune: Callable[[InputMap, int], Tuned],
    ) -> None:
        """`width` is the most Fourier features that may stand in for the effect's own."""
        self._evidence, self._width, self._tune = evidence, width, tune
        rows, self._share = evidence.batch(JUDGED_ROWS)
        self._is_possible = bool(rows) and any(source.varies for source in start.sources)
        if self._is_possible:
            sample = [np.concatenate(each) for each in zip(*(d.columns for d in rows), strict=True)]
            self._space = MapSpace(start, sample)
            self._descent = Descent(self._space, evidence, width)
            self._judged = self._descent.coded(rows)
            self._rows = sum(max(data.noise_rows, len(data.target)) for data in rows)
        self._last: tuple[bytes, list[FourierFit]] = b"", []

    def first(self) -> FoundMap | None:
        """None unless the signal is clear: a map fitted to noise would bias the term's test."""
        if not self._is_possible:
            return None
        space, descent = self._space, self._descent
        start, first_cost = self._scanned(space.origin())
        simple, cost = self._with_scales(start, first_cost)
        chance = _CHANCE_GAIN * (len(space.inputs) - 1) * self._share
        if min(first_cost, cost + chance) > -_CLEAR_SIGNAL:
            return None
        effort, value = self._effort(simple, _WHOLE_STEPS), self._value(simple)
        whole = descent.run(self._aligned(simple), space.filled(*_RATES), effort)
        if value - self._value(whole) > _UNSETTLED * self._rows:
            whole = descent.run(self._aligned(whole), space.filled(*_RATES) / 2, effort)
        few = descent.parameters(simple, effort, False)
        more = max(descent.parameters(whole, effort, True) - few, 1.0)
        units = _enough(2 * self._edf(whole))
        before, after = (self._tune(space.map_at(each), units) for each in (simple, whole))
        free_rows = max(self._rows / self._share - few - self._edf(simple), 1.0)
        kept = _share_kept(after.gain - before.gain, more, free_rows)
        found = space.map_at(simple + kept * (whole - simple))
        step = (before if kept == 0 else after if kept == 1 else self._tune(found, units)).step
        return FoundMap(found, step, few + kept * more)

    def further(self) -> FoundMap | None:
        """From a map that was found before."""
        if not self._is_possible:
            return None
        space, start = self._space, self._space.origin()
        effort = self._effort(start, _WHOLE_STEPS)
        whole = self._descent.run(start, space.filled(*_RATES), effort)
        found, parameters = space.map_at(whole), self._descent.parameters(whole, effort, True)
        return FoundMap(found, self._tune(found, 2 * self._width).step, parameters)

    def _with_scales(self, point: np.ndarray, cost: float) -> tuple[np.ndarray, float]:
        def descended(start: np.ndarray) -> tuple[np.ndarray, float]:
            rates = self._space.filled(_SCALE_RATE, 0.0, 0.0)
            end = self._descent.run(start, rates, self._effort(start, _SCALE_STEPS))
            return end, self._cost(end)

        best = descended(point) if cost < -_HINT_OF_SIGNAL else (point, cost)
        if (raised := self._with_hidden_inputs(best[0])) is None:
            return best
        return min(best, descended(raised), key=lambda each: each[1])

    def _aligned(self, point: np.ndarray) -> np.ndarray:
        """With z⁰ shrunk where the function hardly changes, if that gains. A descent takes long to.

        The factors are the fourth roots of the eigenvalues of the slopes' mean outer product, which
        is half a step of a recursive feature machine (Radhakrishnan and others, 2024).
        """
        space, to_host, size = self._space, self._evidence.backend.to_host, self._space.mixed_size
        if not size:
            return point
        slopes = np.vstack([to_host(fit.slopes()[:, :size]) for fit in self._fits(point)])
        values, vectors = np.linalg.eigh(slopes.T.astype(float) @ slopes)
        factors = (values.clip(0) / max(values[-1], 1e-300) + 1e-4) ** 0.25
        other, cost = point.copy(), self._cost(point)
        other[space.mixing] = (
            space.matrix(point) @ (vectors * factors) @ vectors.T - np.eye(size)
        ).ravel()
        return other if self._cost(other) < cost else point

    def _fits(self, point: np.ndarray) -> list[FourierFit]:
        if self._last[0] != point.tobytes():
            self._last = point.tobytes(), self._descent.fits(point, self._judged, self._width)
        return self._last[1]

    def _value(self, point: np.ndarray) -> float:
        """Minus the gain in REML over no effect, always on the same rows and features."""
        return sum(fit.readout.value for fit in self._fits(point))

    def _cost(self, point: np.ndarray) -> float:
        return self._value(point) + self._space.prior(point)[0] * self._share

    def _edf(self, point: np.ndarray) -> float:
        return max(fit.readout.edf for fit in self._fits(point))

    def _effort(self, point: np.ndarray, steps: int) -> Effort:
        """A simple function needs few features, and then a batch can afford more rows."""
        width = min(_enough(self._edf(point)), self._width)
        rows = max(min(_STEP_WORK // width**2, JUDGED_ROWS // 2), _ROWS_A_UNIT * width)
        return Effort(width, rows, steps)

    def _scanned(self, start: np.ndarray) -> tuple[np.ndarray, float]:
        """The best common scale on a coarse ladder: a descent sees nothing from a poor one."""
        best, least = start, self._cost(start)
        for direction in (1, -1):
            for rung in (1, 2, 3):
                point = self._space.shifted(start, direction * rung * _SCAN_STEP)
                if (cost := self._cost(point)) < least:
                    best, least = point, cost
                # Fine detail is invisible at coarse scales, so no sign of it is no reason to stop.
                elif direction < 0 or least < -_CLEAR_SIGNAL:
                    break
            if least < -_CLEAR_SIGNAL:
                break
        return best, least

    def _with_hidden_inputs(self, point: np.ndarray) -> np.ndarray | None:
        space, to_host = self._space, self._evidence.backend.to_host
        if len(space.inputs) < _FEWEST_HIDING:
            return None
        fit = max(self._fits(point), key=lambda fit: len(fit.readout.data.target))
        residuals = to_host(fit.readout.residuals) * fit.readout.data.roots
        is_plain = np.bincount(space.owners)[space.owners] <= 2  # a number, or one of two levels
        columns = np.flatnonzero(is_plain & (np.diff(space.owners, prepend=-1) > 0))
        if len(columns) < _FEWEST_HIDING:
            return None
        hidden = space.owners[columns[hidden_inputs(to_host(fit.mapping.z)[:, columns], residuals)]]
        steps = np.zeros(len(space.inputs))
        steps[hidden] = np.maximum(math.log(_SEEN_SCALE) - point[space.logs][hidden], 0)
        return space.shifted(point, steps) if steps.max() > _SCAN_STEP / 2 else None


def _enough(edf: float) -> int:
    """A width that loses little of such a function."""
    return _NARROW << math.ceil(math.log2(max(_UNITS_AN_EDF * edf / _NARROW, 1)))


def _share_kept(gain: float, parameters: float, free_rows: float) -> float:
    """Of the warps and the mixing: none for a gain that noise might give, and all well above it.

    Parameters that use up the rows gain without bound. So the gain is measured as the share of the
    squares that it explains, which noise raises evenly with each parameter.
    """
    gain = -free_rows / 2 * math.expm1(-2 * max(gain, 0) / free_rows)
    chance = _CHANCE_SHARE * parameters + _CHANCE_DEVIATIONS * math.sqrt(parameters)
    return float(
        np.clip((gain - chance) / ((1 - _CHANCE_SHARE) * parameters + _CLEAR_SIGNAL), 0, 1)
    )


def best_step(cost: Callable[[float], float], is_bumpy: bool) -> tuple[float, float]:
    """Where `cost` is least near 0, and its value: downhill by rungs, and then by a parabola."""
    costs = {rung: cost(rung * _TUNING_STEP) for rung in (0, -1, *[_FAR_RUNG] * is_bumpy)}
    for _ in range(_MOST_RUNGS):
        best = min(costs, key=costs.__getitem__)
        if not (untried := [rung for rung in (best - 1, best + 1) if rung not in costs]):
            below, at, above = (costs[best + offset] for offset in (-1, 0, 1))
            shift = vertex(below, at, above)
            return (best + shift) * _TUNING_STEP, at - (below - above) * shift / 4
        if best < -1 and costs.get(best + 1, math.inf) - costs[best] < _WORTH_A_RUNG:
            break
        costs[untried[0]] = cost(untried[0] * _TUNING_STEP)
    return min(costs, key=costs.__getitem__) * _TUNING_STEP, min(costs.values())
