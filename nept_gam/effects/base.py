"""What an effect is: a basis Φ = R T learned from its inputs, and its penalties."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.effects.penalties import DiagonalForm, diagonalise
from nept_gam.errors import ArgumentError, warn

Table: TypeAlias = Any
"""A dense or SciPy sparse matrix on the host; None stands for the identity."""


class _Deferred:
    """A required field that may be given as a function, which is called when it is first read."""

    def __get__(self, owner: "Input | None", _: type) -> np.ndarray:
        if owner is None:
            raise AttributeError("it has no default")
        if callable(value := owner.__dict__["sample"]):
            value = owner.__dict__["sample"] = value()
        return value

    def __set__(self, owner: "Input", value: np.ndarray | Callable[[], np.ndarray]) -> None:
        owner.__dict__["sample"] = value


@dataclass(frozen=True, eq=False)
class Input:
    """What an effect may know of one of its inputs. Rows of weight zero are already gone."""

    name: str
    distinct: np.ndarray  # ascending, with both extremes; thinned only beyond 100,000 or so
    sample: _Deferred = _Deferred()  # in all rows, or in 50,000 that are the same for every input
    row_count: int  # type: ignore[misc]
    levels: tuple[str, ...] | None = None  # a factor's levels; its values are their positions
    is_time: bool = False  # a date or a duration, in seconds
    margin: "Effect | None" = None  # set where the formula wrote an effect, as in te(s(x), z)
    knots: np.ndarray | None = None  # from fit(knots=), in the order given and the input's units
    in_margin: bool = False  # the effect that is learned from it is to be a tensor's margin


@dataclass(frozen=True, eq=False)
class PartialResiduals:
    """What a fit leaves for one effect to explain: target ≈ constant + f(columns) + noise.

    The noise in a row has variance `scale / weights`. A row here is the weighted mean of all the
    rows in one of the effect's `cells`. For an effect with no cells, the rows are a sample.
    """

    columns: tuple[np.ndarray, ...]
    target: np.ndarray
    weights: np.ndarray
    scale: float  # the fit's; too large if the fit misses signal, unless `scale_known`
    scale_known: bool
    spare_squares: float  # the weighted sum of squares lost inside the cells
    noise_rows: float  # rows before merging, less the degrees of freedom of the other terms
    shared: np.ndarray | None = None  # columns of the terms that have the effect's main effects
    counts: np.ndarray | None = None  # the rows in each cell; None if no rows were merged
    squares: np.ndarray | None = None  # each cell's share of `spare_squares`
    level: int | None = None  # of a `by` factor
    disputed: np.ndarray | None = None  # the part of a cell's target that other terms could draw
    lots: np.ndarray | None = None  # a uniform number for each row, which its values alone decide
    telling_share: float = 1.0  # of `noise_rows`; the others may only be copies of those
    backend: Backend = HOST  # where the fit runs
    on_rows: Callable[[int, float], None] = field(default=lambda count, total: None)  # for the bar


class Effect(ABC):
    """A term's basis and penalties. It learns its state in `learn` and never changes after.

    Implement `learn`, `penalties`, and either `basis` (a dense block) or `rows` and `table`.
    Centring, `by=`, `sp=` and tensor products are added from outside. What else an effect may do,
    such as adapting to the data, is in `nept_gam.effects.roles`.
    """

    centred: ClassVar[bool] = True  # made to sum to zero over the rows, beside an intercept
    takes_factors: ClassVar[bool] = False
    takes_margins: ClassVar[bool] = False  # other effects as inputs, as te() does
    takes_knots: ClassVar[bool] = False  # it acts on `Input.knots`; otherwise they are refused
    dot: ClassVar[str | None] = None  # f(.) is a term for "each" column, or for all "together"

    @classmethod
    @abstractmethod
    def learn(cls, inputs: Sequence[Input], *args: Any, **options: Any) -> "Effect":
        """Build the effect. Its keyword-only parameters are the options that a formula may give."""

    @property
    @abstractmethod
    def penalties(self) -> Sequence[np.ndarray]:
        """The P blocks, without λ. A vector stands for a diagonal matrix."""

    def basis(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """Φ on the host in float64, with no shortcut."""
        rows, table = checked_rows(self, columns, HOST), self.table
        if isinstance(table, np.ndarray):
            return HOST.multiply(rows, table)
        return HOST.expand(rows) if table is None else HOST.expand(rows) @ table

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        """R for a chunk on the device. Numbers are finite float64; factors are int64 positions."""
        block = self.basis([backend.to_host(column) for column in columns])
        block = np.ascontiguousarray(block, dtype=np.float64) if backend.has_values else block
        return Rows.dense(backend.to_device(block))

    @property
    def table(self) -> Table:
        """T, with a row for each column of R and a column for each coefficient."""
        return None

    def diagonal_form(self) -> DiagonalForm:
        """A change of basis that makes every penalty diagonal."""
        return diagonalise(self.penalties)

    @property
    def penalises_constant(self) -> bool:
        """Whether Φ spans the constant, and the penalties reach that too, as with shrinkage."""
        return False

    @property
    def description(self) -> str:
        """The basis in a few words, for the summary."""
        return ""


def checked_rows(effect: Effect, columns: Sequence[Array], backend: Backend) -> Rows:
    """`effect.rows`, checked unless the effect is built in: the kernels trust every index."""
    rows, kind = effect.rows(columns, backend), type(effect)
    if kind.__module__.startswith("nept_gam.") or not backend.has_values:
        return rows
    if fault := _fault(rows, len(columns[0])):
        raise ArgumentError(f"The rows() of the effect {kind.__name__} {fault}")
    if not backend.xp.isfinite(rows.values).all():
        warn(
            f"The basis of the effect {kind.__name__} is not finite in some rows, so neither are "
            "their results. Define it for every value of its inputs."
        )
    return rows


def _fault(rows: object, count: int) -> str | None:
    if not isinstance(rows, Rows):
        return f"must return Rows.window(...) or Rows.dense(...), not {type(rows).__name__}."
    if rows.values.shape != (count, len(rows.offsets)):
        return f"gave values of shape {rows.values.shape}. They must have shape ({count}, width)."
    if rows.start is None or not count:
        return None
    if rows.start.shape != (count,) or rows.start.dtype.kind != "i":
        return "must give one integer start for each row. Convert with .astype(np.int64)."
    low, high, last = int(rows.start.min()), int(rows.start.max()), rows.size - 1 - rows.offsets[-1]
    if low < 0 or high > last:
        return (
            f"gave a start of {low if low < 0 else high}, outside 0 to size - width = {last}. "
            f"Clip it, as in start.clip(0, {last}), for the ends of the data and beyond."
        )
    return None


class DerivedColumns(Effect):
    """Unpenalised columns that are made from other terms or from a fit. No formula names them."""

    @classmethod
    def learn(cls, inputs: Sequence[Input]) -> Effect:
        raise NotImplementedError(f"{cls.__name__} is not learned from a formula.")

    @property
    def penalties(self) -> Sequence[np.ndarray]:
        return ()
