"""A block: one set of local rows and the table that turns them into raw columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.design.parametric import ParametricTerm
from nept_gam.effects.base import Effect, Table


@dataclass(frozen=True, eq=False)
class Block:
    """An effect, a parametric term or (with no source) a constant, times its `by` variable.

    With a factor `by` there is one copy of the columns for each level.
    """

    source: Effect | ParametricTerm | None
    keys: tuple[str, ...] = ()
    probe: tuple[np.ndarray, ...] = ()  # one valid value an input, to find the shape of the rows
    rotation: Any = None  # to the basis in which the penalties are diagonal
    by: str | None = None
    by_levels: int = 0  # 0 unless `by` is a factor
    is_wide: bool = False  # too many columns for a dense cross-product

    @property
    def all_keys(self) -> tuple[str, ...]:
        return self.keys if self.by is None else (*self.keys, self.by)

    @property
    def copies(self) -> int:
        return max(self.by_levels, 1)

    @property
    def group_keys(self) -> tuple[str, ...]:
        positions = self.source.group_inputs if isinstance(self.source, Effect) else ()
        return tuple(self.keys[position] for position in positions)

    @property
    def group_count(self) -> int:
        """How many equal runs of columns it has, if each row lies within one run; otherwise 0."""
        width = self.source.group_width if isinstance(self.source, Effect) else 0
        return self.count // width if width and self.rotation is None else 0

    @cached_property
    def table(self) -> Table:
        """From one copy of R's columns to one copy of the raw columns."""
        table = None if self.source is None else self.source.table
        if table is None or self.rotation is None:
            table = self.rotation if table is None else table
        else:
            table = table @ self.rotation
        if scipy.sparse.issparse(table):
            small = table.shape[0] * table.shape[1] <= max(10_000, 10 * table.nnz)
            table = table.toarray() if small else scipy.sparse.csr_array(table)
        return np.ascontiguousarray(table, float) if isinstance(table, np.ndarray) else table

    @cached_property
    def pattern(self) -> Rows:
        """One row, for its shape."""
        columns = dict(zip(self.keys, self.probe, strict=True))
        if self.by is not None:
            columns.setdefault(self.by, np.zeros(1, np.int64))
        return self.rows(columns, 1, HOST)

    @cached_property
    def count(self) -> int:
        """The number of raw columns."""
        return self.pattern.size if self.table is None else self.table.shape[1] * self.copies

    def rows(self, columns: Mapping[str, Array], count: int, backend: Backend) -> Rows:
        rows = self._plain_rows(columns, count, backend)
        return rows.spread(columns[self.by], self.by_levels) if self.by and self.by_levels else rows

    def dense(self, columns: Mapping[str, Array], count: int, backend: Backend) -> Array:
        """The raw columns themselves."""
        rows = self._plain_rows(columns, count, backend)
        if self.table is not None:
            values = backend.multiply(rows, backend.constant(self._dense_table))
        else:
            values = rows.values if rows.start is None else backend.expand(rows)
        return self._by_level(values, columns, backend)

    def exact(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """An effect's raw columns, from its definition rather than from R T."""
        assert isinstance(self.source, Effect)
        values = self.source.basis([columns[key] for key in self.keys])
        values = values if self.rotation is None else values @ self.rotation
        if self.by and not self.by_levels:
            values = values * columns[self.by][:, None]
        return self._by_level(values, columns, HOST)

    def _by_level(self, values: Array, columns: Mapping[str, Array], backend: Backend) -> Array:
        if self.by and self.by_levels:
            return backend.expand(Rows.dense(values).spread(columns[self.by], self.by_levels))
        return values

    def lift(self, coefficients: np.ndarray) -> np.ndarray:
        """T @ coefficients, for every copy."""
        return self._each_copy(self.table, coefficients)

    def reduce(self, sums: np.ndarray) -> np.ndarray:
        """T' @ sums, for every copy."""
        return self._each_copy(None if self.table is None else self.table.T, sums)

    def _each_copy(self, table: Table, matrix: np.ndarray) -> np.ndarray:
        if table is None:
            return matrix
        if self.copies == 1:
            return table @ matrix
        return np.concatenate([table @ part for part in np.split(matrix, self.copies)])

    @cached_property
    def _dense_table(self) -> np.ndarray:
        return self.table if isinstance(self.table, np.ndarray) else self.table.toarray()

    def _plain_rows(self, columns: Mapping[str, Array], count: int, backend: Backend) -> Rows:
        inputs = [columns[key] for key in self.keys]
        if self.source is None:
            rows = Rows.dense(backend.xp.ones((count, 1)))
        elif isinstance(self.source, ParametricTerm):
            rows = self.source.rows(inputs, count, backend)
        else:
            rows = _effect_rows(self.source, inputs, backend)
        return rows.scaled(columns[self.by]) if self.by and not self.by_levels else rows


def _effect_rows(effect: Effect, inputs: list[Array], backend: Backend) -> Rows:
    """The effect's rows, with zeros for a group that the fit has not seen."""
    seen = None
    for position in effect.group_inputs:
        codes = inputs[position]
        if int(codes.min()) < 0:
            seen = codes >= 0 if seen is None else seen & (codes >= 0)
            inputs[position] = backend.xp.maximum(codes, 0)
    rows = effect.rows(inputs, backend)
    return rows if seen is None else rows.scaled(seen)
