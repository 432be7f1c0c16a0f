"""The tensor product whose penalties do not overlap (Wood, Scheipl and Faraway, 2013): `t2()`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np

from nept_gam.backends import HOST, Rows
from nept_gam.effects.base import Input, Table
from nept_gam.effects.margin import Margin, constant_first
from nept_gam.effects.margin_options import MarginOptions
from nept_gam.effects.options import OptionError, flag, whole_number
from nept_gam.effects.penalties import DiagonalForm, diagonalise
from nept_gam.effects.scaling import probe_rows, row_norms
from nept_gam.effects.tensor import Tensor

MOST_PENALTIES = 100  # four margins have 65 in full, and the search's cost grows with their square
_ROUNDING = 1e-7  # of an eigenvector of a penalty
_UNPENALISED, _LEFT_OUT = -1, -2


@dataclass(frozen=True, eq=False)
class AnovaTensor(Tensor):
    """Each margin is split into wiggly and unpenalised functions, and each product has a ridge."""

    directions: tuple[np.ndarray | None, ...]  # of each margin: wiggly ones with P ∝ I, then others
    components: np.ndarray  # for each product of directions, its penalty's position or a mark

    @classmethod
    def learn(  # type: ignore[override]
        cls,
        inputs: Sequence[Input],
        *,
        k: object = None,
        bs: object = None,
        d: object = None,
        m: object = None,
        xt: object = None,
        period: object = None,
        full: object = False,
        ord: object = None,
    ) -> Self:
        margins = MarginOptions(k, bs, d, m, xt, period).margins(inputs, on_grid=False)
        components = _components(margins, flag("full", full), _orders(ord, len(margins)))
        pairs = Tensor(margins, 1.0).dealt(columns := probe_rows(inputs))
        directions = tuple(_directions(margin, own) for margin, own in pairs)
        blocks = cls(margins, 1.0, directions, components)._blocks(columns)
        norms = reduce(np.multiply, map(row_norms, blocks))
        return cls(margins, float(norms.max()) or 1.0, directions, components)

    @property
    def centred(self) -> bool:  # type: ignore[override]
        """Without unpenalised columns it is a random effect, whose mean is not held to zero."""
        return bool((self.components == _UNPENALISED).any())

    def _blocks(self, columns: Sequence[np.ndarray]) -> list[np.ndarray]:
        pairs = zip(self.dealt(columns), self.directions, strict=True)
        return [m.basis(own) if to is None else m.basis(own) @ to for (m, own), to in pairs]

    def basis(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        values = reduce(HOST.product, map(Rows.dense, self._blocks(columns))).values
        return values[:, self.components != _LEFT_OUT]

    @cached_property
    def table(self) -> Table:
        factors = [
            m.table if to is None else to if m.table is None else m.table @ to
            for m, to in zip(self.margins, self.directions, strict=True)
        ]
        table, kept = self._kronecker(factors), self.components != _LEFT_OUT
        return table if kept.all() else table[:, kept]

    @property
    def penalties(self) -> list[np.ndarray]:
        kept = self.components[self.components != _LEFT_OUT]
        return [(kept == j) * self.row_norm**2 for j in range(kept.max() + 1)]

    def diagonal_form(self) -> DiagonalForm:
        return diagonalise(self.penalties)


def _orders(ord: object, count: int) -> set[int]:
    given = range(count + 1) if ord is None else ord if isinstance(ord, tuple | list) else [ord]
    return {whole_number("ord", each, 0, count) for each in given}


def _components(margins: Sequence[Margin], full: bool, orders: set[int]) -> np.ndarray:
    """In mgcv's order, so that `sp=` carries over. A product's order counts its wiggly factors."""
    products = [(np.ones(1, bool), 0)]
    for margin in margins:
        places = np.arange(margin.size) - (margin.size - margin.nullity)
        free = [places == j for j in range(margin.nullity)] if full else [places >= 0]
        products = [
            *((np.kron(marks, places < 0), order + 1) for marks, order in products),
            *((np.kron(marks, each), order) for marks, order in products for each in free),
        ]
        products = [(marks, order) for marks, order in products if marks.any()]
    components, count = np.full(len(products[0][0]), _LEFT_OUT), 0
    for marks, order in products:
        if order in orders:
            components[marks] = count if order else _UNPENALISED
            count += order > 0
    if (components == _LEFT_OUT).all():
        raise OptionError(
            "it has no part of that order. A random margin is wiggly in every part, and one of "
            "two values in none. Change ord.",
            "ord",
        )
    if count > MOST_PENALTIES:
        raise OptionError(
            f"it has {count} penalties, over the limit of {MOST_PENALTIES}. Give ord=c(0, 1, 2) "
            "to leave out the higher interactions, or use te().",
            "full" if full else "ord",
        )
    return components


def _directions(margin: Margin, columns: Sequence[np.ndarray]) -> np.ndarray | None:
    """Each group has a mean square of 1 on these rows. None where they are so up to a factor."""
    diagonal, rotation = margin.form.diagonals.sum(axis=0), margin.form.rotation
    if rotation is None and diagonal.min() == diagonal.max() > 0:
        return None
    rotation, block = np.eye(margin.size) if rotation is None else rotation, margin.basis(columns)
    wiggly = rotation[:, diagonal > 0] / np.sqrt(diagonal[diagonal > 0])
    if wiggly.size:
        wiggly /= np.sqrt(np.mean((block @ wiggly) ** 2)) or 1.0
    null = rotation[:, diagonal == 0]
    if null.size:
        # The fit depends a little on this choice, which is mgcv's: all but the first function
        # lack the first coefficient, all but two the next, and so on.
        null = null @ np.linalg.qr(null[np.abs(null).max(axis=1) > _ROUNDING].T)[0]
        sizes = np.sqrt(np.mean((block @ null) ** 2, axis=0))
        null = constant_first(null / np.where(sizes > _ROUNDING, sizes, 1), block)
    return np.hstack([wiggly, null])
