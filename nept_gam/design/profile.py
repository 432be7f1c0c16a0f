"""The bases in which a network's partial dependence is held once it has been moved.

The first function of every axis is the constant 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, pairwise
from typing import TypeAlias

import numpy as np
from numpy.polynomial import chebyshev

from nept_gam.backends import Array, Backend, Rows
from nept_gam.effects.base import DerivedColumns
from nept_gam.effects.period import Cycle
from nept_gam.effects.roles import Grouping
from nept_gam.effects.warp import Warp


@dataclass(frozen=True, eq=False)
class Polynomials:
    """Chebyshev's, in a warped number that is held constant beyond its range."""

    keys: tuple[str]
    size: int
    low: float
    high: float
    warp: Warp

    def values(self, columns: Sequence[Array], backend: Backend) -> Array:
        place = self.warp(backend.xp.clip(columns[0], self.low, self.high), backend)
        return backend.chebyshev([2 * place - 1], self.size - 1)

    def nodes(self) -> np.ndarray:
        """`size` values of the number, ends included, at which to interpolate."""
        inner = self.warp.inverse((chebyshev.chebpts2(self.size)[1:-1] + 1) / 2)
        return np.r_[self.low, inner.clip(self.low, self.high), self.high]


@dataclass(frozen=True, eq=False)
class Harmonics:
    """1, then the cosine and the sine of each multiple of a cycle's phase."""

    keys: tuple[str]
    size: int
    cycle: Cycle

    def values(self, columns: Sequence[Array], backend: Backend) -> Array:
        return self.cycle.harmonics(columns[0], self.size // 2, backend)[: self.size].T


@dataclass(frozen=True, eq=False)
class Levels:
    """1, then an indicator of each level but the first."""

    keys: tuple[str]
    size: int

    def values(self, columns: Sequence[Array], backend: Backend) -> Array:
        values = (columns[0][:, None] == backend.xp.arange(self.size)).astype(np.float64)
        values[:, 0] = 1
        return values

    def nodes(self) -> np.ndarray:
        return np.arange(self.size)


@dataclass(frozen=True, eq=False)
class Lines:
    """1, then each column of some numbers, less its centre and over its scale."""

    keys: tuple[str, ...]
    centres: np.ndarray
    scales: np.ndarray  # infinite for a column that is left out

    @property
    def size(self) -> int:
        return 1 + int(np.isfinite(self.scales).sum())

    def values(self, columns: Sequence[Array], backend: Backend) -> Array:
        xp, count = backend.xp, len(columns[0])
        numbers = xp.concatenate([column.reshape(count, -1) for column in columns], axis=1)
        numbers = (numbers - backend.constant(self.centres)) / backend.constant(self.scales)
        if not (kept := np.isfinite(self.scales)).all():
            numbers = numbers[:, backend.to_device(np.flatnonzero(kept))]
        return xp.concatenate([xp.ones((count, 1)), numbers], axis=1)


Axis: TypeAlias = Polynomials | Harmonics | Levels | Lines


@dataclass(frozen=True, eq=False)
class Profile(DerivedColumns, Grouping):
    """Every product of one function from each axis, the last axis fastest."""

    axes: tuple[Axis, ...]

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(key for axis in self.axes for key in axis.keys)

    @property
    def group_inputs(self) -> tuple[int, ...]:
        """So that a random effect's unseen group stays at zero."""
        return tuple(self.keys.index(a.keys[0]) for a in self.axes if isinstance(a, Levels))

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        bounds = pairwise(accumulate((len(axis.keys) for axis in self.axes), initial=0))
        values = [
            axis.values(columns[start:stop], backend)
            for axis, (start, stop) in zip(self.axes, bounds, strict=True)
        ]
        parts = [Rows.dense(backend.xp.ascontiguousarray(each)) for each in values]
        return reduce(backend.product, parts)
