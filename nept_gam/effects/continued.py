"""A curve that has gained pieces beyond its ends, for rows that came after its basis was made."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse

from nept_gam.backends import Array, Backend, Rows
from nept_gam.effects.base import Effect, Input, checked_rows
from nept_gam.effects.penalties import as_matrix
from nept_gam.effects.roles import adapting
from nept_gam.effects.warp import Warp


@dataclass(frozen=True, eq=False)
class Continued(Effect):
    """Each added function is zero up to its start, bends evenly for one step, and goes straight on.

    So it is zero on all earlier rows, and ∫ f''² is a ridge on the added coefficients.
    """

    curve: Effect
    axis: Warp
    step: float  # along the axis
    starts: np.ndarray
    sides: np.ndarray  # 1 where a function faces upward, and -1 where downward
    stiffness: np.ndarray  # what each of the curve's penalties puts on an added coefficient

    @classmethod
    def learn(cls, inputs: Sequence[Input]) -> Effect:
        raise NotImplementedError("A curve is continued by update(), and not by a formula.")

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        xp, own = backend.xp, checked_rows(self.curve, columns, backend)
        table = self._curve_table
        values = (
            backend.expand(own) if table is None else backend.multiply(own, backend.constant(table))
        )
        steps = self.axis(columns[0], backend)[:, None] - backend.constant(self.starts)
        steps = xp.maximum(steps * backend.constant(self.sides) / self.step, 0)
        added = xp.where(steps < 1, steps**2 / 2, steps - 0.5)
        return Rows.dense(xp.concatenate([values, added], axis=1))

    @cached_property
    def _curve_table(self) -> np.ndarray | None:
        table = self.curve.table
        table = table.toarray() if scipy.sparse.issparse(table) else table
        return None if table is None else np.ascontiguousarray(table, float)

    @property
    def penalties(self) -> list[np.ndarray]:
        pairs, ridge = (
            zip(self.curve.penalties, self.stiffness, strict=True),
            np.eye(len(self.starts)),
        )
        return [scipy.linalg.block_diag(as_matrix(own), each * ridge) for own, each in pairs]

    @property
    def chosen_parameters(self) -> float:
        return adapting(self.curve).chosen_parameters

    @property
    def uncertain_parameters(self) -> float:
        return adapting(self.curve).uncertain_parameters

    @property
    def description(self) -> str:
        return f"{self.curve.description}, continued by {len(self.starts):,}".removeprefix(", ")
