"""A block: one set of local rows and the table that turns them into raw columns."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import scipy.sparse

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.data.missing import flagged
from nept_gam.design.filling import Filler
from nept_gam.design.parametric import ParametricTerm
from nept_gam.effects.base import Effect, Table, checked_rows
from nept_gam.effects.markov_field import MarkovField
from nept_gam.effects.roles import adapting, grouping, tabulating


@dataclass(frozen=True, eq=False)
class Copy:
    """The share of a block that belongs to one `by` level."""

    local: slice  # among the columns of R
    raw: slice  # among the block's raw columns
    table: Table


@dataclass(frozen=True, eq=False)
class Block:
    """An effect, a parametric term or (with no source) a constant, times its `by` variable.

    With a factor `by` there is one copy of the columns for each level. The copies are alike,
    unless the effect has adapted to each level and holds the results in `by_level`.
    """

    source: Effect | ParametricTerm | None
    keys: tuple[str, ...] = ()
    probe: tuple[np.ndarray, ...] = ()  # one valid value an input, to find the shape of the rows
    rotation: Any = None  # to the basis in which the penalties are diagonal
    by: str | None = None
    by_levels: int = 0  # 0 unless `by` is a factor
    is_wide: bool = False  # too many columns for a dense cross-product
    flags: tuple[str, ...] = ()  # it is zero in a row that has one of these set
    filler: Filler | None = None  # of a network whose inputs have gaps
    point: tuple[float, ...] = ()  # the inputs at which `pc=` makes the effect zero
    crossed: tuple[str, ...] = ()  # the factors of its groups, if they are those of a:b

    @property
    def all_keys(self) -> tuple[str, ...]:
        return self.keys if self.by is None else (*self.keys, self.by)

    @property
    def copies(self) -> int:
        return max(self.by_levels, 1)

    @cached_property
    def level_blocks(self) -> tuple["Block", ...]:
        """A block without `by` for each level, if the levels have effects of their own."""
        if not self.by_levels or not (own := adapting(self.source).by_level):
            return ()
        effects: tuple[Any, ...] = (*own, *[self.source] * (self.by_levels - len(own)))
        return tuple(Block(e, self.keys, self.probe, e.diagonal_form().rotation) for e in effects)

    def effect(self, level: int | None) -> Effect:
        """That level's own, or with no level the one that holds them all."""
        source = (
            self if level is None or not self.level_blocks else self.level_blocks[level]
        ).source
        assert isinstance(source, Effect)
        return source

    @property
    def field(self) -> MarkovField | None:
        """Its source, if that is a map whose penalty is sparse and not diagonal."""
        source = self.source
        return source if isinstance(source, MarkovField) and source.is_sparse else None

    @cached_property
    def group_keys(self) -> tuple[str, ...]:
        return tuple(self.keys[position] for position in grouping(self.source).group_inputs)

    @property
    def group_factors(self) -> set[str | None]:
        """Those that settle a row's group. With more of them, the groups are nested in these."""
        return {*(self.crossed or self.group_keys), *[self.by] * bool(self.by_levels)}

    @property
    def group_count(self) -> int:
        """How many equal runs of columns it has, if each row lies within one run; otherwise 0."""
        width = grouping(self.source).group_width
        return self.count // width if width and self.rotation is None else 0

    def follows(self, keys: Container[str]) -> bool:
        """Whether it has groups, and these factors alone settle a row's."""
        own = (*self.group_keys, self.by) if self.by_levels else self.group_keys
        return self.group_count > 0 and all(key in keys for key in own)

    @cached_property
    def table(self) -> Table:
        """From one copy of R's columns to one copy of the raw columns, if the copies are alike."""
        table = None if self.source is None or self.level_blocks else self.source.table
        if table is None or self.rotation is None:
            table = self.rotation if table is None else table
        else:
            table = tabulating(self.source).table_times(self.rotation)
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
    def each_copy(self) -> list[Copy]:
        if self.level_blocks:
            tables = [block.table for block in self.level_blocks]
            sizes = [block.pattern.size for block in self.level_blocks]
        else:
            tables = [self.table] * self.copies
            sizes = [self.pattern.size // self.copies] * self.copies
        counts = [size if t is None else t.shape[1] for size, t in zip(sizes, tables, strict=True)]
        return list(map(Copy, _slices(sizes), _slices(counts), tables))

    @property
    def has_table(self) -> bool:
        return self.table is not None or bool(self.level_blocks)

    @property
    def sparse_table(self) -> scipy.sparse.csr_array:
        """T for all the copies, if it `has_table`."""
        tables = [scipy.sparse.csr_array(copy.table) for copy in self.each_copy]
        return scipy.sparse.block_diag(tables, "csr")

    @cached_property
    def count(self) -> int:
        """The number of raw columns."""
        if self.level_blocks:
            return self.each_copy[-1].raw.stop
        return self.pattern.size if self.table is None else self.table.shape[1] * self.copies

    def inputs(self, columns: Mapping[str, Array], backend: Backend = HOST) -> list[Array]:
        """As its source reads them."""
        inputs = [columns[key] for key in self.keys]
        return inputs if self.filler is None else self.filler.filled(inputs, backend)

    def rows(self, columns: Mapping[str, Array], count: int, backend: Backend) -> Rows:
        if self.level_blocks:
            return self._silenced(self._level_rows(columns, count, backend), columns)
        rows = self._plain_rows(columns, count, backend)
        return rows.spread(columns[self.by], self.by_levels) if self.by and self.by_levels else rows

    def dense(self, columns: Mapping[str, Array], count: int, backend: Backend) -> Array:
        """The raw columns themselves."""
        if self.level_blocks:
            values = backend.xp.zeros((count, self.count))
            for copy, block, chosen, own in self._levels(columns, backend):
                values[chosen, copy.raw] = block.dense(own, len(chosen), backend)
            return self.where_present(values, columns)
        rows = self._plain_rows(columns, count, backend)
        if self.table is not None:
            values = backend.multiply(rows, backend.constant(self._dense_table))
        else:
            values = rows.values if rows.start is None else backend.expand(rows)
        return self._by_level(values, columns, backend)

    def exact(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """An effect's raw columns, from its definition rather than from R T."""
        assert isinstance(self.source, Effect)
        if self.level_blocks:
            values = np.zeros((len(columns[self.keys[0]]), self.count))
            for copy, block, chosen, own in self._levels(columns, HOST):
                values[chosen, copy.raw] = block.exact(own)
            return self.where_present(values, columns)
        values = self.source.basis(self.inputs(columns))
        values = values if self.rotation is None else values @ self.rotation
        if self.by and not self.by_levels:
            values = values * columns[self.by][:, None]
        return self._by_level(self.where_present(values, columns), columns, HOST)

    def where_present(self, values: Array, columns: Mapping[str, Array]) -> Array:
        """`values`, whose first axis is the rows, with zeros in the rows that its flags mark."""
        marks = flagged(self.flags, columns)
        return values if marks is None else values * ~marks.reshape(-1, *[1] * (values.ndim - 1))

    def _silenced(self, rows: Rows, columns: Mapping[str, Array]) -> Rows:
        marks = flagged(self.flags, columns)
        return rows if marks is None else rows.scaled(~marks)

    def _by_level(self, values: Array, columns: Mapping[str, Array], backend: Backend) -> Array:
        if self.by and self.by_levels:
            return backend.expand(Rows.dense(values).spread(columns[self.by], self.by_levels))
        return values

    def _levels(
        self, columns: Mapping[str, Array], backend: Backend
    ) -> Iterator[tuple[Copy, "Block", Array, dict[str, Array]]]:
        """For each level that is present: its copy, its block, its rows and their inputs."""
        codes = columns[self.all_keys[-1]]
        inputs = dict(zip(self.keys, self.inputs(columns, backend), strict=True))
        for level, (copy, block) in enumerate(zip(self.each_copy, self.level_blocks, strict=True)):
            if len(chosen := backend.xp.flatnonzero(codes == level)):
                yield copy, block, chosen, {key: x[chosen] for key, x in inputs.items()}

    def _level_rows(self, columns: Mapping[str, Array], count: int, backend: Backend) -> Rows:
        """Each level's own windows, padded with zeros to the width of the widest."""
        xp, size = backend.xp, self.each_copy[-1].local.stop
        width = max(len(block.pattern.offsets) for block in self.level_blocks)
        values, start = xp.zeros((count, width)), xp.zeros(count, np.int64)
        for copy, block, chosen, own in self._levels(columns, backend):
            rows = block.rows(own, len(chosen), backend)
            first = rows.start + copy.local.start
            start[chosen] = inside = xp.minimum(first, size - width)
            values[chosen[:, None], backend.columns(replace(rows, start=first - inside))] = (
                rows.values
            )
        return Rows.window(values, start, size)

    def pooled_means(self, raw_means: np.ndarray, level: int | None) -> np.ndarray:
        """The means of a level's functions over the rows of all levels, from the raw columns'."""
        if self.level_blocks and (means := adapting(self.effect(level)).pooled_means) is not None:
            return means
        return raw_means.reshape(self.copies, -1).sum(axis=0)

    def lift(self, coefficients: Array, on: Backend = HOST) -> Array:
        """T @ coefficients, for every copy. They are an array of the backend `on`."""
        if not self.has_table:
            return coefficients
        if self.copies == 1:
            return on.matmul(on.constant(self.each_copy[0].table), coefficients)
        lifted = on.xp.zeros((self.pattern.size, *coefficients.shape[1:]))
        for copy in self.each_copy:
            # A GPU would have to be waited for.
            if on.name != "cpu" or coefficients[copy.raw].any():
                lifted[copy.local] = on.matmul(on.constant(copy.table), coefficients[copy.raw])
        return lifted

    def reduce(self, sums: Array, on: Backend = HOST) -> Array:
        """T' @ sums, likewise."""
        if not self.has_table:
            return sums
        parts = [on.matmul(on.constant(own.table).T, sums[own.local]) for own in self.each_copy]
        return parts[0] if self.copies == 1 else on.xp.concatenate(parts)

    @cached_property
    def _dense_table(self) -> np.ndarray:
        return self.table if isinstance(self.table, np.ndarray) else self.table.toarray()

    def _plain_rows(self, columns: Mapping[str, Array], count: int, backend: Backend) -> Rows:
        inputs = self.inputs(columns, backend)
        if self.source is None:
            rows = Rows.dense(backend.xp.ones((count, 1)))
        elif isinstance(self.source, ParametricTerm):
            rows = self.source.rows(inputs, count, backend, columns)
        else:
            rows = _effect_rows(self.source, inputs, backend)
        rows = self._silenced(rows, columns)
        return rows.scaled(columns[self.by]) if self.by and not self.by_levels else rows


def _slices(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def _effect_rows(effect: Effect, inputs: list[Array], backend: Backend) -> Rows:
    """The effect's rows, with zeros for a group that the fit has not seen."""
    seen = None
    for position in grouping(effect).group_inputs:
        codes = inputs[position]
        if backend.name != "cpu" or int(codes.min()) < 0:  # a GPU would have to be waited for
            seen = codes >= 0 if seen is None else seen & (codes >= 0)
            inputs[position] = backend.xp.maximum(codes, 0)
    rows = checked_rows(effect, inputs, backend)
    return rows if seen is None else rows.scaled(seen)
