"""The search for each input's scale: REML plus a prior, by a short quasi-Newton descent."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from nept_gam.backends import Array, Backend
from nept_gam.backends.threads import single_blas_thread
from nept_gam.effects.base import PartialResiduals
from nept_gam.effects.cells import cell_of
from nept_gam.effects.network_inputs import FactorInput, NetworkInput
from nept_gam.effects.network_layers import Layers, ScaledLayers
from nept_gam.effects.network_reml import ReadoutData, ReadoutFit
from nept_gam.numerics.search import Search, SearchPoint, secant_update

# The prior, on log scales.
_SPREAD_OF_COMMON = 1.5  # their mean may be 20 times the usual scale, or a 20th
_SPREAD_AROUND_COMMON = 0.8  # tight enough that a small sample cannot overfit them
_LEAST_LOG, _MOST_SCALE = math.log(1e-3), 100.0  # the input is as good as unused, or as noise
_UNRELATED = 4.0  # values this far apart in z⁰ share nothing, so a larger scale only fits noise

# In units of log-likelihood.
_HINT_OF_SIGNAL = 1.0  # with less, no descent is tried
_CLEAR_SIGNAL = 4.0  # noise seldom gains as much from one common scale
_CHANCE_GAIN = 1.5  # what a descent can find in pure noise, for each scale beyond the first
_WORTH_A_REFIT = 1.0  # of the whole model, which costs more than the search
_WORTH_A_STEP = 0.2  # an evaluation that promises less is not made

_SCAN_STEP = math.log(3)  # a descent finds its way from within this of the best
_SHORTEST_STEP, _LONGEST_STEP = 0.02, 1.0  # in log scale; the quadratic model holds no further
_SEARCH_WIDTH = 1024  # a wider network has nearly the same kernel
_UNITS_AN_EDF = 3  # with as many, a network's best scales are near those of any wider one
_FIRST_WIDTH = 128  # enough for most functions of one or two inputs
_SEARCH_WORK = 6000 * 5 * 512**2  # rows × width² × (layers + 2 for the cross-products)
_FEWEST_ROWS, _MOST_ROWS = 1000, 20_000  # bounds on what that work affords
# 48² cells; the steps are those along one axis.
_MOST_CELLS, _FEWEST_STEPS, _MOST_STEPS = 2304, 32, 1024


def usual_scale(input_count: int) -> float:
    """The more inputs there are, the less detail the same rows can show along each."""
    return (2 / max(input_count, 2)) ** 0.75


def search_rows(layers: Layers) -> int:
    """How many rows a search can afford."""
    row_work = (layers.depth + 2) * min(max(layers.width, 256), _SEARCH_WIDTH) ** 2
    return min(max(_SEARCH_WORK // row_work, _FEWEST_ROWS), _MOST_ROWS)


def grid_cells(
    inputs: Sequence[NetworkInput], columns: Sequence[Array], backend: Backend
) -> tuple[Array, int] | None:
    """A grid finer than the network can resolve, if there is one of few enough cells."""
    pairs = [(s, column) for s, column in zip(inputs, columns, strict=True) if s.varies]
    sizes = [source.size for source, _ in pairs if isinstance(source, FactorInput)]
    axes, room = len(pairs) - len(sizes), _MOST_CELLS // math.prod(sizes)
    steps = min(int(room ** (1 / max(axes, 1))), _MOST_STEPS)
    if steps < (_FEWEST_STEPS if axes else 1):
        return None
    cell, count = backend.xp.zeros(len(columns[0]), dtype=np.int64), 1
    for source, column in pairs:
        if isinstance(source, FactorInput):
            size, place = source.size, source.encode(column)
        else:
            size, place = steps, cell_of(source.position(column, backend), steps)
        cell, count = cell * size + place, count * size
    return cell, count


class ScalePoint(SearchPoint):
    """The objective at the log scales of the inputs that vary."""

    def __init__(self, objective: "Objective", position: np.ndarray) -> None:
        self.objective, self.position = objective, position
        network = ScaledLayers(objective.layers, objective.inputs, objective.scales(position))
        self._fits = [ReadoutFit(network, data) for data in objective.data]
        self._shift = position - objective.centre
        self.gain = -sum(fit.value for fit in self._fits)  # in REML, over no effect

    @property
    def value(self) -> float:
        return self._shift @ self.objective.prior @ self._shift / 2 - self.gain

    @cached_property
    def gradient(self) -> np.ndarray:
        gradient = np.sum([fit.gradient() for fit in self._fits], axis=0)
        return gradient[self.objective.free] + self.objective.prior @ self._shift

    @property
    def hessian(self) -> np.ndarray:
        """A guess. Away from the optimum V grows like a power of a scale."""
        diagonal = 2 * np.abs(self.gradient) + math.sqrt(max(self.gain, 1)) / len(self.position)
        return self.objective.prior + np.diag(diagonal)

    def moved(self, position: np.ndarray) -> Self:
        return type(self)(self.objective, position)

    @property
    def wants_width(self) -> bool:
        return any(_UNITS_AN_EDF * fit.edf > fit.network.layers.width for fit in self._fits)


class Objective:
    """Minus the log posterior of the log scales s: Σ V + ½ (s − centre)' prior (s − centre).

    The sum is over the `by` levels, and V is that of `network_reml`.
    """

    def __init__(
        self, layers: Layers, inputs: Sequence[NetworkInput], residuals: Sequence[PartialResiduals]
    ) -> None:
        self.layers = self._widest = layers.narrowed(_SEARCH_WIDTH).astype(np.float32)
        self.inputs = inputs
        self.free = np.array([source.varies for source in inputs])
        self.data = list(filter(None, (ReadoutData.of(item, inputs) for item in residuals)))
        steps = np.array([source.step for source in inputs])[self.free]
        self.most_logs = np.log(_UNRELATED / np.maximum(steps, _UNRELATED / _MOST_SCALE))
        count = int(self.free.sum())
        self.centre = math.log(usual_scale(count))
        mean = np.ones((count, count)) / max(count, 1)
        self.prior = (np.eye(count) - mean) / _SPREAD_AROUND_COMMON**2
        self.prior += mean / max(count, 1) / _SPREAD_OF_COMMON**2

    def narrow(self) -> None:
        """Use the first few units alone. They would find poorer scales for many inputs."""
        if self.free.sum() <= 2:
            self.layers = self._widest.narrowed(_FIRST_WIDTH).astype(np.float32)

    def widened(self, point: ScalePoint) -> ScalePoint:
        """The same scales, on as many more units as they have use for."""
        while point.wants_width and self.layers.width < self._widest.width:
            self.layers = self._widest.narrowed(2 * self.layers.width).astype(np.float32)
            point = self.at(point.position)
        return point

    def scales(self, logs: np.ndarray) -> tuple[float, ...]:
        scales = np.zeros(len(self.inputs))
        scales[self.free] = np.exp(logs)
        return tuple(scales.tolist())

    def at(self, logs: np.ndarray) -> ScalePoint:
        """At the nearest log scales within the bounds."""
        return ScalePoint(self, np.clip(logs, _LEAST_LOG, self.most_logs))


def choose_scales(
    layers: Layers,
    inputs: Sequence[NetworkInput],
    scales: Sequence[float],
    residuals: Sequence[PartialResiduals],
    resume: bool,
) -> tuple[tuple[float, ...], float] | None:
    """Better scales and the effective number of them, or None to keep `scales`.

    Scales fitted to noise would make the term's test reject too often, so they move only when
    the signal is clear.
    """
    with single_blas_thread():
        objective = Objective(layers, inputs, residuals)
        if not objective.data or not objective.free.any():
            return None
        objective.narrow()
        point = objective.at(np.log(np.array(scales)[objective.free]))
        point = objective.widened(point if resume else _scan(objective, point))
        first_value = point.value
        if point.gain < _HINT_OF_SIGNAL:
            return None
        clear = -point.value >= _CLEAR_SIGNAL
        point, hessian = _descend(point, least=_WORTH_A_REFIT if resume else 0.0)
        if not resume:
            # A finite network's likelihood is bumpy, and can hold a descent at too large a scale.
            smaller = objective.at(point.position - _SCAN_STEP / 1.5)
            if smaller.value < point.value:
                point, hessian = _descend(smaller, hessian)
            if (wider := objective.widened(point)) is not point:
                point, hessian = _descend(wider, hessian, _WORTH_A_REFIT)
    count = len(point.position)
    if not clear and -point.value < _CLEAR_SIGNAL + _CHANCE_GAIN * (count - 1):
        return None
    if resume and first_value - point.value < _WORTH_A_REFIT:
        return None
    chosen = count - np.trace(np.linalg.solve(hessian, objective.prior))
    return objective.scales(point.position), float(np.clip(chosen, 1, count))


def _scan(objective: Objective, start: ScalePoint) -> ScalePoint:
    """The best common scale on a coarse ladder, since a descent sees nothing from a poor one."""
    best = start
    for direction in (1, -1):
        for rung in (1, 2, 3):
            point = objective.at(start.position + direction * rung * _SCAN_STEP)
            if point.value < best.value:
                best = point
            # Fine detail is invisible at coarse scales, so no sign of it is no reason to stop.
            elif direction < 0 or rung > 1 or best.gain > _CLEAR_SIGNAL:
                break
        # With few inputs the descent finds a smaller common scale as quickly.
        if best.gain > _CLEAR_SIGNAL and (best is not start or len(start.position) <= 2):
            break
    return best


def _descend(
    point: ScalePoint, hessian: np.ndarray | None = None, least: float = 0.0
) -> tuple[ScalePoint, np.ndarray]:
    """BFGS in a trust region: the best point and its Hessian. A first step must promise `least`.

    A step that fails still improves the Hessian, so that the next one can turn. Halving it, as
    `Search.run` does, would stall on the bumps of a finite network's likelihood.
    """
    hessian = point.hessian if hessian is None else hessian
    most_steps, radius = min(8 + 2 * len(point.position), 30), _LONGEST_STEP
    search = Search(_WORTH_A_STEP, most_steps, radius, _LEAST_LOG, point.objective.most_logs)
    for _ in range(most_steps):
        free, step = ~search.is_blocked(point), np.zeros(len(point.position))
        step[free] = -np.linalg.solve(hessian[np.ix_(free, free)], point.gradient[free])
        step *= radius / max(np.abs(step).max(), radius)
        step = np.clip(point.position + step, search.low, search.high) - point.position
        promise = -(point.gradient @ step + step @ hessian @ step / 2)
        if promise < max(least, search.tolerance) or np.abs(step).max() < _SHORTEST_STEP:
            break
        other, least = point.moved(point.position + step), 0.0
        hessian = secant_update(hessian, point, other)
        if other.value < point.value:
            point, radius = other, min(2 * radius, search.longest)
        else:
            radius = np.abs(step).max() / 2
    return point, hessian
