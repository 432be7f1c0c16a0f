"""Penalised harmonics: `fourier(t, period=, k=)`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nept_gam.backends import Array, Backend, Rows
from nept_gam.effects.base import Input
from nept_gam.effects.options import only_input, shrinkage_note, whole_number
from nept_gam.effects.period import Cycle
from nept_gam.effects.roles import Periodic

_MOST_HARMONICS = 1000  # as many columns as the largest spline


@dataclass(frozen=True, eq=False)
class Fourier(Periodic):
    """cos and sin of 2πj·phase for j = 1 … k. Curvature gives harmonic j the penalty j⁴."""

    cycle: Cycle
    k: int
    few_values: int | None  # the number of distinct phases, where it limited k

    @classmethod
    def learn(cls, inputs: Sequence[Input], *, period: object = None, k: object = 5) -> Self:
        column = only_input(inputs)
        wanted = whole_number("k", k, 1, _MOST_HARMONICS)
        cycle = Cycle.learn(column, period)
        count = len(cycle.phases(column.distinct))
        harmonics = min(wanted, max(count // 2, 1))
        return cls(cycle, harmonics, count if harmonics < wanted else None)

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        waves = self.cycle.harmonics(columns[0], self.k, backend)[1:]
        return Rows.dense(backend.xp.ascontiguousarray(waves.T))

    @property
    def penalties(self) -> tuple[np.ndarray, ...]:
        return (np.repeat(np.arange(1.0, self.k + 1) ** 4, 2),)

    @property
    def periodic_inputs(self) -> tuple[int, ...]:
        return (0,)

    def cycle_along(self, position: int) -> Cycle:
        return self.cycle

    @property
    def description(self) -> str:
        return f"harmonics, k={self.k}{shrinkage_note(self.few_values)}"
