"""What a pass over the rows is given, and what it returns, wherever the rows are."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np

from nept_gam.backends import Array, Backend, Rows
from nept_gam.design.blocks import Block
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.gram import Gram
from nept_gam.design.low_rank import LowRank
from nept_gam.design.predictors import Predictors

Symmetric: TypeAlias = np.ndarray | LowRank


@dataclass(frozen=True)
class Chunk:
    """Some rows on the device, with what the pass was asked to compute for them.

    With several linear predictors, these and the summands have the shapes that `Predictors` gives.
    """

    rows: Any  # a slice, or positions
    columns: Mapping[str, Array]
    parts: list[Rows]
    products: Array  # X @ coefficients, (n, m)
    quadratic: Array  # the diagonal of X @ matrix @ X'


@dataclass(frozen=True)
class Summands:
    """What a chunk adds: X' v for each of `vectors`, the `totals`, and X' diag(weights) X."""

    vectors: Sequence[Array] = ()
    totals: Sequence[float] | np.ndarray = ()
    weights: Array | None = None  # None stands for ones


@dataclass(frozen=True, eq=False)
class Sums:
    """What a pass returns. Those of two sets of rows add, and a factor reweights the rows."""

    vectors: np.ndarray  # (columns, len(Summands.vectors))
    totals: np.ndarray
    gram: Gram = field(default_factory=lambda: Gram.dense(np.empty((0, 0))))

    __array_ufunc__ = None  # so that a NumPy number times this comes to `__rmul__`

    def __add__(self, other: "Sums") -> "Sums":
        with np.errstate(all="ignore"):  # an invalid step is told by its deviance
            return Sums(
                self.vectors + other.vectors, self.totals + other.totals, self.gram + other.gram
            )

    def __rmul__(self, factor: float) -> "Sums":
        return Sums(factor * self.vectors, factor * self.totals, factor * self.gram)


class Matrix(Protocol):
    """What a fit needs of a model matrix, wherever its rows are."""

    blocks: Mapping[int, Block]
    to_raw: ColumnMap
    predictors: Predictors
    backend: Backend
    row_count: int

    @property
    def columns(self) -> Container[str]: ...

    @property
    def size(self) -> int: ...

    def with_blocks(self, blocks: Mapping[int, Block]) -> "Matrix": ...

    def sums(
        self,
        summands: Callable[[Chunk], Summands],
        coefficients: np.ndarray | None = None,
        matrix: Symmetric | None = None,
        gram: bool = False,
    ) -> Sums: ...


def lifted(matrix: Symmetric, to_raw: ColumnMap) -> Symmetric:
    """M matrix M'."""
    return matrix.lifted(to_raw) if isinstance(matrix, LowRank) else to_raw.lift_both(matrix)
