"""How a column becomes an input of the network, before its scale is applied."""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.effects.base import Input
from nept_gam.effects.warp import Warp

_WIDEST_RANGE = 12.0  # in standard deviations; a million normal values cover about 10
_SKEWED = 0.8
_BENDS = 0.5 ** np.arange(1, 7)  # where asinh turns logarithmic, as a share of the range
_FEW_VALUES = 8
_LONGEST_STEP = 10.0  # between few values, in typical steps


@dataclass(frozen=True, eq=False)
class NumericInput:
    """z = (position - mean) / deviation, where position is the warped x, clamped to [0, 1]."""

    name: str
    low: float
    high: float
    warp: Warp
    mean: float
    deviation: float
    step: float  # in z, between typical neighbouring values

    @classmethod
    def learn(cls, source: Input) -> Self:
        warp = _warp(source.distinct)
        sample = np.sort(source.sample)
        if warp.is_linear and len(source.distinct) > 2:
            warp = _unskewing(warp, source.distinct, sample)
        positions = warp(sample)
        # A rare value, as in a flag that is seldom set, must not land far from all the others.
        deviation = max(float(positions.std()), 1 / _WIDEST_RANGE)
        low, high = map(float, source.distinct[[0, -1]])
        step = float(np.median(np.diff(warp(source.distinct)))) / deviation if high > low else 1.0
        return cls(source.name, low, high, warp, float(positions.mean()), deviation, step)

    @property
    def size(self) -> int:
        return 1

    @property
    def varies(self) -> bool:
        return self.high > self.low

    def position(self, column: Array, backend: Backend = HOST) -> Array:
        return self.warp(backend.xp.clip(column, self.low, self.high), backend)

    def standardise(self, position: Array) -> Array:
        return (position - self.mean) / self.deviation

    def encode(self, column: Array, backend: Backend = HOST) -> Array:
        return self.standardise(self.position(column, backend))


@dataclass(frozen=True, eq=False)
class FactorInput:
    """One-hot, so that two levels are as far apart as two typical values of a number."""

    name: str
    size: int

    @property
    def varies(self) -> bool:
        return self.size > 1

    @property
    def step(self) -> float:
        return 2**0.5

    def encode(self, column: Array, backend: Backend = HOST) -> Array:
        """The position of the 1."""
        return column.astype(np.int64, copy=False)


NetworkInput: TypeAlias = NumericInput | FactorInput


def learn_input(source: Input) -> NetworkInput:
    if source.levels is None:
        return NumericInput.learn(source)
    return FactorInput(source.name, len(source.levels))


def _warp(distinct: np.ndarray) -> Warp:
    warp = _even_steps(distinct) if 2 < len(distinct) < _FEW_VALUES else Warp.taming(distinct)
    straight = (warp.before - warp.before[0]) / (warp.before[-1] - warp.before[0])
    if not warp.bends and np.allclose(straight, warp.after, rtol=0, atol=1e-9):
        return Warp.linear(distinct)
    return warp


def _unskewing(line: Warp, distinct: np.ndarray, sample: np.ndarray) -> Warp:
    """The gentlest bend toward a logarithm that leaves the rows only mildly skewed."""
    skewness = _skewness(line(sample))
    if abs(skewness) < _SKEWED:
        return line
    centre, neighbour = distinct[:2] if skewness > 0 else distinct[:-3:-1]
    for share in _BENDS:
        spread = max(share * line.spread, abs(neighbour - centre))
        ends = np.arcsinh((distinct[[0, -1]] - centre) / spread)
        warp = Warp(float(centre), float(spread), True, ends, line.after)
        if np.sign(skewness) * _skewness(warp(sample)) < _SKEWED / 2:
            break
    return warp


def _skewness(values: np.ndarray) -> float:
    centred = values - values.mean()
    squares = centred * centred
    return float((squares * centred).mean() / max(squares.mean() ** 1.5, 1e-300))


def _even_steps(distinct: np.ndarray) -> Warp:
    """Shorten the step to an outlier among values too few to have quantiles."""
    line = Warp.linear(distinct)
    before = line(distinct)
    steps = np.diff(before)
    typical = np.sort(steps)[(len(steps) - 1) // 2]
    after = np.cumsum([0.0, *np.minimum(steps, _LONGEST_STEP * typical)])
    return Warp(line.centre, line.spread, False, before, after / after[-1])
