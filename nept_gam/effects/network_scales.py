"""The search for each input's scale: REML plus a prior, by a short quasi-Newton descent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nept_gam.backends import Array, Backend
from nept_gam.backends.threads import single_blas_thread
from nept_gam.effects.base import PartialResiduals
from nept_gam.effects.network_inputs import FactorInput, NetworkInput
from nept_gam.effects.network_layers import Layers, ScaledLayers
from nept_gam.effects.network_reml import Sample, Trial

# The prior, on log scales.
_SPREAD_OF_COMMON = 1.5
_SPREAD_AROUND_COMMON = 0.8
_LEAST_LOG, _MOST_SCALE = math.log(1e-3), 100.0
_UNRELATED = 4.0  # values this far apart in z⁰ share nothing, so a larger scale only fits noise

# In units of log-likelihood.
_HINT_OF_SIGNAL = 1.0
_CLEAR_SIGNAL = 4.0
_CHANCE_GAIN = 1.5  # what a descent can find in pure noise, for each scale beyond the first
_WORTH_A_REFIT = 1.0
_WORTH_A_STEP = 0.2

_SCAN_STEP = math.log(3)
_LONGEST_STEP = 1.0
_SEARCH_WIDTH = 1024
_UNITS_AN_EDF = 3  # with as many, a network's best scales are near those of any wider one
_FIRST_WIDTH = 128
_SEARCH_WORK = 6000 * 5 * 512**2  # rows × width² × (layers + 2 for the cross-products)
_FEWEST_ROWS, _MOST_ROWS = 1000, 20_000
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
            size, position = steps, source.position(column, backend)
            place = backend.xp.minimum((position * steps).astype(np.int64), steps - 1)
        cell, count = cell * size + place, count * size
    return cell, count


@dataclass(frozen=True, eq=False)
class _Point:
    logs: np.ndarray  # of the scales of the inputs that vary
    trials: list[Trial]
    gain: float  # in REML, over no effect
    value: float  # the prior's cost less the gain

    @property
    def wants_width(self) -> bool:
        return any(_UNITS_AN_EDF * t.edf > t.network.layers.width for t in self.trials)


class Objective:
    """Minus the log posterior of the log scales."""

    def __init__(
        self, layers: Layers, inputs: Sequence[NetworkInput], residuals: Sequence[PartialResiduals]
    ) -> None:
        self.layers = self._widest = layers.narrowed(_SEARCH_WIDTH).astype(np.float32)
        self.inputs = inputs
        self.free = np.array([source.varies for source in inputs])
        samples = (Sample.of(item, inputs) for item in residuals)
        self.samples = [sample for sample in samples if sample is not None]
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

    def widened(self, point: _Point) -> _Point:
        """The same scales, on as many more units as they have use for."""
        while point.wants_width and self.layers.width < self._widest.width:
            self.layers = self._widest.narrowed(2 * self.layers.width).astype(np.float32)
            point = self.at(point.logs)
        return point

    def scales(self, logs: np.ndarray) -> tuple[float, ...]:
        scales = np.zeros(len(self.inputs))
        scales[self.free] = np.exp(logs)
        return tuple(scales.tolist())

    def at(self, logs: np.ndarray) -> _Point:
        network = ScaledLayers(self.layers, self.inputs, self.scales(logs))
        trials = [Trial(network, sample) for sample in self.samples]
        gain, shift = -sum(trial.value for trial in trials), logs - self.centre
        return _Point(logs, trials, gain, shift @ self.prior @ shift / 2 - gain)

    def gradient(self, point: _Point) -> np.ndarray:
        gradient = np.sum([trial.gradient() for trial in point.trials], axis=0)
        return gradient[self.free] + self.prior @ (point.logs - self.centre)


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
        if not objective.samples or not objective.free.any():
            return None
        objective.narrow()
        logs = np.log(np.array(scales)[objective.free])
        point = objective.at(np.minimum(logs, objective.most_logs))
        point = objective.widened(point if resume else _scan(objective, point))
        first_value = point.value
        if point.gain < _HINT_OF_SIGNAL:
            return None
        clear = -point.value >= _CLEAR_SIGNAL
        point, curvature = _descend(objective, point, _WORTH_A_REFIT if resume else 0.0)
        if not resume:
            # A finite network's likelihood is bumpy, and can hold a descent at too large a scale.
            smaller = objective.at(np.maximum(point.logs - _SCAN_STEP / 1.5, _LEAST_LOG))
            if smaller.value < point.value:
                point, curvature = _descend(objective, smaller, 0.0, curvature)
        if not resume and (wider := objective.widened(point)) is not point:
            point, curvature = _descend(objective, wider, _WORTH_A_REFIT, curvature)
    count = len(point.logs)
    if not clear and -point.value < _CLEAR_SIGNAL + _CHANCE_GAIN * (count - 1):
        return None
    if resume and first_value - point.value < _WORTH_A_REFIT:
        return None
    chosen = count - np.trace(np.linalg.solve(curvature, objective.prior))
    return objective.scales(point.logs), float(np.clip(chosen, 1, count))


def _scan(objective: Objective, start: _Point) -> _Point:
    """The best common scale on a coarse ladder, since a descent sees nothing from a poor one."""
    best = start
    for direction in (1, -1):
        for rung in (1, 2, 3):
            logs = start.logs + direction * rung * _SCAN_STEP
            point = objective.at(np.clip(logs, _LEAST_LOG, objective.most_logs))
            if point.value < best.value:
                best = point
            # Fine detail is invisible at coarse scales, so no sign of it is no reason to stop.
            elif direction < 0 or rung > 1 or best.gain > _CLEAR_SIGNAL:
                break
        # With few inputs the descent finds a smaller common scale as quickly.
        if best.gain > _CLEAR_SIGNAL and (best is not start or len(start.logs) <= 2):
            break
    return best


def _descend(
    objective: Objective, point: _Point, least: float, curvature: np.ndarray | None = None
) -> tuple[_Point, np.ndarray]:
    """Trust-region BFGS: the best point and its Hessian. A first step must promise `least`."""
    count = len(point.logs)
    gradient = objective.gradient(point)
    if curvature is None:
        curvature = objective.prior + np.diag(_first_curvature(point, gradient))
    radius = _LONGEST_STEP
    for _ in range(min(8 + 2 * count, 30)):
        step = _bounded_step(point.logs, objective.most_logs, gradient, curvature, radius)
        promise = -(gradient @ step + step @ curvature @ step / 2)
        if promise < max(least, _WORTH_A_STEP) or np.abs(step).max() < 0.02:
            break
        least = 0.0
        trial = objective.at(point.logs + step)
        trial_gradient = objective.gradient(trial)
        curvature = _updated(curvature, step, trial_gradient - gradient)
        if trial.value < point.value:
            point, gradient, radius = trial, trial_gradient, min(2 * radius, _LONGEST_STEP)
        else:
            radius = np.abs(step).max() / 2
    return point, curvature


def _first_curvature(point: _Point, gradient: np.ndarray) -> np.ndarray:
    """A guess at the Hessian's diagonal. Away from the optimum V grows like a power of a scale."""
    return 2 * np.abs(gradient) + math.sqrt(max(point.gain, 1)) / len(gradient)


def _bounded_step(
    logs: np.ndarray, most: np.ndarray, gradient: np.ndarray, curvature: np.ndarray, radius: float
) -> np.ndarray:
    free = np.where(gradient > 0, logs > _LEAST_LOG + 1e-9, logs < most - 1e-9)
    step = np.zeros_like(logs)
    step[free] = -np.linalg.solve(curvature[np.ix_(free, free)], gradient[free])
    step *= radius / max(np.abs(step).max(), radius)
    return np.clip(logs + step, _LEAST_LOG, most) - logs


def _updated(curvature: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The BFGS update, with Powell's damping to keep it positive definite."""
    expected = curvature @ step
    along, seen = step @ expected, step @ change
    if seen < 0.2 * along:
        change = expected + (change - expected) * 0.8 * along / (along - seen)
    return (
        curvature
        + np.outer(change, change) / (step @ change)
        - np.outer(expected, expected) / along
    )
