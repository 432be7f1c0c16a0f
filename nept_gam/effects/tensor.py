"""Tensor products of effects: `te()` and `ti()`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate
from typing import Any, Self, TypeVar

import numpy as np
import scipy.sparse

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.effects.base import Input, Table
from nept_gam.effects.margin import Margin
from nept_gam.effects.margin_options import MarginOptions
from nept_gam.effects.options import flag
from nept_gam.effects.penalties import DiagonalForm
from nept_gam.effects.period import Cycle
from nept_gam.effects.roles import Grouping, Periodic, Tabulating, grouping, periodic, tabulating
from nept_gam.effects.scaling import penalty_factor, probe_rows, row_norms

Item = TypeVar("Item")

_MOST_PLAIN_PRODUCT = 500  # coefficients; with more, it pays to apply the table margin by margin


@dataclass(frozen=True, eq=False)
class Tensor(Grouping, Periodic, Tabulating):
    """Row-wise Kronecker products of the margins, each with a penalty I ⊗ … P_j … ⊗ I."""

    takes_factors = True
    takes_margins = True
    takes_knots = True

    margins: tuple[Margin, ...]
    row_norm: float

    @classmethod
    def learn(
        cls,
        inputs: Sequence[Input],
        *,
        k: object = None,
        bs: object = None,
        d: object = None,
        m: object = None,
        xt: object = None,
        period: object = None,
        fx: object = False,
        np: object = True,
    ) -> Self:
        options = MarginOptions(k, bs, d, m, xt, period, fx)
        return cls._of(options.margins(inputs, on_grid=flag("np", np)), inputs)

    @classmethod
    def _of(cls, margins: tuple[Margin, ...], inputs: Sequence[Input]) -> Self:
        pairs = cls(margins, 1.0).dealt(probe_rows(inputs))
        norms = reduce(np.multiply, (row_norms(margin.basis(own)) for margin, own in pairs))
        return cls(margins, float(norms.max()) or 1.0)

    def dealt(self, items: Sequence[Item]) -> list[tuple[Margin, Sequence[Item]]]:
        """Each margin with its own among the items, of which there is one for each input."""
        ends = accumulate(margin.input_count for margin in self.margins)
        return [(m, items[e - m.input_count : e]) for m, e in zip(self.margins, ends, strict=True)]

    @property
    def positions(self) -> list[tuple[Margin, Sequence[int]]]:
        """Each margin with those of its inputs."""
        return self.dealt(range(sum(margin.input_count for margin in self.margins)))

    def basis(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        blocks = (Rows.dense(margin.basis(own)) for margin, own in self.dealt(columns))
        return reduce(HOST.product, blocks).values

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        parts = (margin.rows(own, backend) for margin, own in self.dealt(columns))
        return reduce(backend.product, parts)

    @cached_property
    def table(self) -> Table:
        return self._kronecker([margin.table for margin in self.margins])

    def table_times(self, matrix: Any) -> Table:
        tables = [margin.table for margin in self.margins]
        are_dense = all(isinstance(each, np.ndarray) for each in (matrix, *tables))
        if not are_dense or len(matrix) <= _MOST_PLAIN_PRODUCT:
            return HOST.matmul(self.table, matrix)
        width, done = matrix.shape[1], 1
        for table in tables:
            matrix = table @ matrix.reshape(done, table.shape[1], -1)
            done *= len(table)
        return matrix.reshape(done, width)

    @property
    def penalties(self) -> list[np.ndarray]:
        penalties = []
        for j, penalty, factor in self._penalised():
            unit = np.ones if penalty.ndim == 1 else np.eye
            parts: list[np.ndarray] = [unit(margin.size) for margin in self.margins]
            parts[j] = penalty * factor
            penalties.append(reduce(np.kron, parts))
        return penalties

    def diagonal_form(self) -> DiagonalForm:
        sizes, diagonals = [margin.size for margin in self.margins], []
        for j, _, factor in self._penalised():
            parts: list[np.ndarray] = [np.ones(size) for size in sizes]
            parts[j] = self.margins[j].form.diagonals[0] * factor
            diagonals.append(reduce(np.kron, parts))
        rotation = self._kronecker([margin.form.rotation for margin in self.margins])
        return DiagonalForm(rotation, np.reshape(diagonals, (-1, math.prod(sizes))))

    def _penalised(self) -> list[tuple[int, np.ndarray, float]]:
        """The position, penalty and scale factor of each margin that has a penalty."""
        return [
            (j, margin.penalty, penalty_factor(margin.penalty, self.row_norm))
            for j, margin in enumerate(self.margins)
            if margin.penalty is not None
        ]

    def _kronecker(self, factors: Sequence[Table]) -> Table:
        if all(factor is None for factor in factors):
            return None
        if all(isinstance(factor, np.ndarray) for factor in factors):
            return reduce(np.kron, factors)
        parts = [
            scipy.sparse.eye_array(margin.size)
            if factor is None
            else scipy.sparse.csr_array(factor)
            for margin, factor in zip(self.margins, factors, strict=True)
        ]
        product = scipy.sparse.csr_array(reduce(scipy.sparse.kron, parts))
        is_small = math.prod(product.shape) < max(10 * product.nnz, 100_000)
        return product.toarray() if is_small else product

    def without_shortcut(self) -> Self | None:
        exact = [tabulating(margin.effect).without_shortcut() for margin in self.margins]
        if all(effect is None for effect in exact):
            return None
        margins = (
            margin if effect is None else replace(margin, effect=effect, dense=True)
            for margin, effect in zip(self.margins, exact, strict=True)
        )
        return replace(self, margins=tuple(margins))

    @property
    def penalises_constant(self) -> bool:
        return self.centred and any(margin.effect.penalises_constant for margin in self.margins)

    @property
    def group_inputs(self) -> tuple[int, ...]:
        return tuple(own[j] for m, own in self.positions for j in grouping(m.effect).group_inputs)

    @property
    def periodic_inputs(self) -> tuple[int, ...]:
        return tuple(
            own[j] for m, own in self.positions for j in periodic(m.effect).periodic_inputs
        )

    def cycle_along(self, position: int) -> Cycle | None:
        margin, own = next(pair for pair in self.positions if position in pair[1])
        return periodic(margin.effect).cycle_along(position - own[0])

    def remote(self, columns: Sequence[np.ndarray]) -> np.ndarray | None:
        marks = [periodic(margin.effect).remote(own) for margin, own in self.dealt(columns)]
        found = [each for each in marks if each is not None]
        return np.any(found, axis=0) if found else None

    @property
    def description(self) -> str:
        return " × ".join(m.effect.description or f"k={m.own_size}" for m in self.margins)


class TensorInteraction(Tensor):
    """The product of centred margins, which leaves out every main effect."""

    centred = False

    @classmethod
    def learn(
        cls,
        inputs: Sequence[Input],
        *,
        k: object = None,
        bs: object = None,
        d: object = None,
        m: object = None,
        xt: object = None,
        period: object = None,
        fx: object = False,
        np: object = True,
        mc: object = True,
    ) -> Self:
        options = MarginOptions(k, bs, d, m, xt, period, fx)
        return cls._of(options.margins(inputs, on_grid=flag("np", np), mc=mc), inputs)
