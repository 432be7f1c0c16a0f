"""How a column becomes an input of the network, before its scale is applied."""

from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.effects.base import Input
from nept_gam.effects.warp import Warp

WIDEST_RANGE = 12.0  # in standard deviations; a million normal values cover about 10
_SKEWED = 0.8  # rows that are more skewed are bent toward a logarithm, down to half of this
_SHARPEST_BEND = 1 / 64  # where asinh turns logarithmic, as a share of the range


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
        sample = np.sort(source.sample)
        warp = _unskewing(Warp.taming(source.distinct), source.distinct, sample)
        positions = warp(sample)
        # A rare value, as in a flag that is seldom set, must not land far from all the others.
        deviation = max(float(positions.std()), 1 / WIDEST_RANGE)
        low, high = map(float, source.distinct[[0, -1]])
        step = float(np.median(np.diff(warp(source.distinct)))) / deviation if high > low else 1.0
        return cls(source.name, low, high, warp, float(positions.mean()), deviation, step)

    @property
    def size(self) -> int:
        return 1

    @property
    def varies(self) -> bool:
        return self.high > self.low

    def rewarped(self, knots: np.ndarray, heights: np.ndarray, mean: float) -> Self:
        """With z = (the broken line through the `heights` at these positions) − mean."""
        warp = self.warp.followed_by(knots, heights / heights[-1])
        return replace(self, warp=warp, mean=mean / heights[-1], deviation=1 / heights[-1])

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


def _unskewing(warp: Warp, distinct: np.ndarray, sample: np.ndarray) -> Warp:
    """`warp`, with the gentlest further bend that leaves the rows only mildly skewed."""
    skewness = _skewness(warp(sample))
    if abs(skewness) <= _SKEWED or len(distinct) < 3:
        return warp
    from scipy.optimize import brentq  # slow to import

    allowed = max(2 * _SKEWED - abs(skewness), _SKEWED / 2)
    end, neighbour = distinct[:2] if skewness > 0 else distinct[:-3:-1]
    centre, gentlest = (warp.centre, 1 / warp.spread) if warp.bends else (end, 0.0)
    sharpest = 1 / max(_SHARPEST_BEND * np.ptp(distinct), abs(neighbour - end))
    if gentlest >= sharpest:
        return warp

    def bent(share: float) -> Warp:
        sharpness = gentlest + share**3 * (sharpest - gentlest)
        return Warp.bent(distinct, centre, 1 / sharpness) if share else warp

    def excess(share: float) -> float:
        return float(np.sign(skewness) * _skewness(bent(share)(sample)) - allowed)

    return bent(1.0 if excess(1.0) >= 0 else brentq(excess, 0.0, 1.0, xtol=1e-6))


def _skewness(values: np.ndarray) -> float:
    centred = values - values.mean()
    squares = centred * centred
    return float((squares * centred).mean() / max(squares.mean() ** 1.5, 1e-300))
