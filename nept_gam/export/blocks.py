"""A block on traced rows: its raw columns, or those times some coefficients."""

import math
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np

from nept_gam.backends import Array
from nept_gam.data.missing import flagged
from nept_gam.data.variable import flags_of
from nept_gam.design.blocks import Block
from nept_gam.design.direct_links import DirectLinks
from nept_gam.design.missing import takes_flags
from nept_gam.errors import ArgumentError
from nept_gam.export.tracing.backend import Tracer
from nept_gam.export.tracing.control import Columns, in_chunks, on_rows, summed_copies, zeros
from nept_gam.export.tracing.functions import looked_up
from nept_gam.export.tracing.graph import ROWS, Untraceable
from nept_gam.inference.unknowns import MOST_CELLS, averaged_points
from nept_gam.model.domain_learning import AVERAGED_VALUES
from nept_gam.model.fitted import Fitted


@dataclass(frozen=True, eq=False)
class TracedBlock:
    fitted: Fitted
    block: Block
    coefficients: np.ndarray | None  # of its raw columns, (count, any); None gives the columns

    @property
    def width(self) -> int:
        return self.block.count if self.coefficients is None else self.coefficients.shape[1]

    @property
    def keys(self) -> list[str]:
        """Of the columns that it may read."""
        block, variables = self.block, self.fitted.schema.variables
        removed = [each[1] for each in getattr(block.source, "removed", ())]
        return [*block.all_keys, *block.flags, *flags_of(block.all_keys, variables), *removed]

    def values(self, columns: Columns) -> Array:
        """(n, width), averaged over any input that the fit has no value for."""
        columns = {key: columns[key] for key in self.keys if key in columns}
        marks = self._unknown(columns)
        columns |= {key: columns[key].clip(0) for key in marks if self.fitted.variable(key).levels}
        values = in_chunks(lambda some: [self._known(some)], columns)[0]
        return self._averaged(columns, marks, values) if marks else values

    def _known(self, columns: Columns) -> Array:
        block, raw, tracer = self.block, self.coefficients, Tracer()
        if block.level_blocks:
            return block.where_present(self._by_level(columns), columns)
        try:
            if raw is None:
                return block.dense(columns, ROWS, tracer).astype(np.float64)
            return tracer.multiply(block.rows(columns, ROWS, tracer), block.lift(raw))
        except (Untraceable, AttributeError, TypeError, ValueError) as error:
            terms = (
                t for t in self.fitted.design.terms if self.fitted.design.blocks[t.block] is block
            )
            if (term := next(terms, None)) is None:
                raise
            raise ArgumentError(
                f"{term.label} cannot go into a graph, as {error}. Write its basis in NumPy's "
                "elementwise arithmetic, or take the model away with to_tables()."
            ) from error

    def _by_level(self, columns: Columns) -> Array:
        block, raw, total = self.block, self.coefficients, zeros(self.width)
        for level, (copy, own) in enumerate(zip(block.each_copy, block.level_blocks, strict=True)):
            part = TracedBlock(self.fitted, own, None if raw is None else raw[copy.raw])
            margins = (copy.raw.start, block.count - copy.raw.stop) if raw is None else (0, 0)

            def work(
                some: Columns, part: TracedBlock = part, sizes: tuple = margins
            ) -> list[Array]:
                return [np.hstack([zeros(sizes[0]), part._known(some), zeros(sizes[1])])]

            (total,) = on_rows(columns[block.all_keys[-1]] == level, work, columns, [total])
        return total

    def _unknown(self, columns: Columns) -> dict[str, Array]:
        """As `Unknowns.of`, for every input that could be so."""
        block, variables, found = self.block, self.fitted.schema.variables, {}
        is_network = takes_flags(block.source) or isinstance(block.source, DirectLinks)
        for key in (key for key in block.all_keys if key not in block.group_keys):
            marks = [columns[key] < 0] if key in self.fitted.network_factors else []
            flags = [flag for flag in variables[key].flags if flag not in variables]
            if flags and is_network and key in block.keys:
                marks.append(flagged(flags, columns))
            if marks:
                found[key] = reduce(or_, marks)
        return found

    def _averaged(self, columns: Columns, marks: dict[str, Array], values: Array) -> Array:
        """Over all the cells of a row's unknown factors if they are few, or else over a sample."""
        fitted = self.fitted
        sizes = {key: len(fitted.variable(key).levels or ()) or MOST_CELLS + 1 for key in marks}
        most = max(min(math.prod(sizes.values()), MOST_CELLS), AVERAGED_VALUES)

        def copy(j: Array, own: dict) -> Array:
            is_listed, place, weights = own["cells",] <= MOST_CELLS, j, zeros() + 1
            for key, size in sizes.items():
                points = looked_up(averaged_points(fitted, [key], 0)[0][key], j % AVERAGED_VALUES)
                mark = own["unknown", key]
                if size <= MOST_CELLS:
                    shares = looked_up(averaged_points(fitted, [key], size)[1], place % size)
                    points = np.where(is_listed, place % size, points)
                    weights = weights * np.where(mark, shares, 1.0)
                    place = np.where(mark, place // size, place)
                own[key] = np.where(mark[:, None] if points.ndim > 1 else mark, points, own[key])
            return self._known(own) * np.where(is_listed, weights, 1 / AVERAGED_VALUES)[:, None]

        def average(own: dict) -> list[Array]:
            cells = math.prod(np.where(own["unknown", k], float(n), 1.0) for k, n in sizes.items())
            copies = (
                np.arange(most) < np.where(cells <= MOST_CELLS, cells, AVERAGED_VALUES)[:, None]
            )
            return [summed_copies(copies, copy, own | {("cells",): cells}, zeros(self.width))]

        named = {**columns, **{("unknown", key): own for key, own in marks.items()}}
        return on_rows(reduce(or_, marks.values()), average, named, [values])[0]
