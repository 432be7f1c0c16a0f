"""A linear predictor as a sum of pieces, each of which reads only some of the variables.

A variable is a column of the data, with all that is made from it. The groups of `a:b` count as one.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd

from nept_gam.data import Frame, Variable, read_table
from nept_gam.data.column import Column
from nept_gam.data.evaluate import Evaluator
from nept_gam.data.missing import flag_of, flagged
from nept_gam.design.blocks import Block
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.parametric import ParametricTerm
from nept_gam.design.repeats import observations
from nept_gam.design.source import Columns
from nept_gam.design.training import Training
from nept_gam.effects.mapped import MappedEffect
from nept_gam.effects.roles import tabulating
from nept_gam.errors import DataError
from nept_gam.inference.behaviour import network_of
from nept_gam.inference.prediction import Predictor
from nept_gam.inference.taming import Taming
from nept_gam.inference.whereabouts import Whereabouts
from nept_gam.model.fitted import Fitted
from nept_gam.numerics.sampling import shuffled_rows

Sources = Callable[[np.ndarray], np.ndarray]
"""For the numbers of some mixed rows, the row that each variable is from: (variables, rows)."""

_ENTRIES = 1 << 21  # of the inputs that are mixed at a time
_LOCAL_OPERATIONS = 10_000  # of a matrix product, in the time that a row of a tensor takes
_TRIAL_ROWS, _TRIAL_ERROR = 64, 1e-4  # of its spread, which a network may lose to a shortcut


@dataclass(frozen=True, eq=False)
class Piece:
    """The blocks and offsets that read the same variables. Its values are (rows, predictors)."""

    fitted: Fitted
    names: tuple[str, ...]
    blocks: tuple[int, ...]
    offsets: tuple[str, ...]
    raw_beta: np.ndarray  # of the whole design, a column for each predictor that shares it

    @cached_property
    def readers(self) -> dict[str, tuple[int, ...]]:
        """For each coded column that it needs, the variables that this is made from."""
        fitted, blocks = self.fitted, self.fitted.design.blocks
        keys = [*(key for at in self.blocks for key in _keys(fitted, blocks[at])), *self.offsets]
        found: dict[str, tuple[int, ...]] = {}
        for key in keys:
            names = names_of(fitted.variable(key))
            found[key] = tuple(self.names.index(name) for name in names)
            if len(names) > 1:
                found |= {fitted.column_keys[name]: (self.names.index(name),) for name in names}
        for key, places in list(found.items()):
            for flag in fitted.variable(key).flags if len(places) == 1 else ():
                found.setdefault(flag, places)
        return found

    @cached_property
    def cost(self) -> float:
        """Of one row, in the operations of a matrix product."""
        sources = (self.fitted.design.blocks[at].source for at in self.blocks)
        return _LOCAL_OPERATIONS + sum(tabulating(source).row_operations for source in sources)

    @cached_property
    def movers(self) -> list[int]:
        """The variables that can change it. A network ignores an input whose scale is zero."""
        fitted, keys = self.fitted, list(self.offsets)
        for block in (fitted.design.blocks[at] for at in self.blocks):
            idle = set()
            if isinstance(block.source, MappedEffect) and not block.filler and not block.by:
                scales = zip(block.keys, block.source.input_map.scales, strict=True)
                idle = {key for key, scale in scales if not scale}
            keys += [key for key in _keys(fitted, block) if key not in idle]
        return sorted({place for key in keys for place in self.readers[key]})

    def inputs(self, columns: Columns) -> dict[str, np.ndarray]:
        return {key: columns[key] for key in self.readers if key in columns}

    def inputs_of(self, places: Iterable[int], columns: Columns) -> dict[str, np.ndarray]:
        """Those that are made from these variables alone."""
        chosen = set(places)
        return {k: x for k, x in self.inputs(columns).items() if chosen >= set(self.readers[k])}

    def shuffled(self, columns: Columns) -> dict[str, np.ndarray]:
        """Its inputs, in a random order that they alone decide."""
        inputs = self.inputs(columns)
        return observations(inputs, shuffled_rows(list(inputs.values()), row_count(inputs)))

    def values(self, columns: Columns) -> np.ndarray:
        """Beyond the data each term follows its own rule, and none that weighs terms together."""
        return self.values_under(self._taming(columns))

    def values_under(self, taming: Taming) -> np.ndarray:
        values = np.zeros((taming.count, self.raw_beta.shape[1]))
        if len(self._beta):
            values += taming.evaluate(self._to_raw, self._beta)[0]
        for key in self.offsets:
            values += taming.columns[key][:, None]
        return values

    def column_means(self, columns: Columns) -> np.ndarray:
        """Those of its raw columns, and then of its offsets."""
        count, means = row_count(columns), np.empty(0)
        if len(self._beta):
            matrix = self._taming(columns).matrix(self._to_raw)
            means = matrix.transposed_times(np.full((count, 1), 1 / count))[:, 0]
        return np.r_[means, [columns[key].mean() for key in self.offsets]]

    def mean_from(self, column_means: np.ndarray | None) -> np.ndarray | None:
        """Its own mean, if those are the means of its columns."""
        if column_means is None or len(column_means) != len(self._beta) + len(self.offsets):
            return None
        return column_means[: len(self._beta)] @ self._beta + column_means[len(self._beta) :].sum()

    def mixed(self, columns: Columns, count: int, sources: Sources) -> np.ndarray:
        """Its values at `count` rows, which take each variable from some row of `columns`."""
        inputs, values = self.inputs(columns), np.empty((count, self.raw_beta.shape[1]))
        step = max(_ENTRIES // sum(column[:1].size for column in inputs.values()), 1)
        for first in range(0, count, step):
            rows = sources(np.arange(first, min(first + step, count)))
            mixed = {key: column[rows[self.readers[key][0]]] for key, column in inputs.items()}
            for key, places in self.readers.items():
                if len(places) > 1:
                    _work_out(self.fitted, key, mixed, np.ptp(rows[list(places)], axis=0) > 0)
            values[first : first + step] = self.values(mixed)
        return values

    def quickened(self, columns: Columns, may_tabulate: bool = False) -> Self:
        """With networks in single precision or as tables, unless that shows on the first rows."""
        design, blocks = self.fitted.design, list(self.fitted.design.blocks)
        for at in self.layered_blocks:
            source: Any = blocks[at].source
            quicker = source.for_many_rows() if may_tabulate else source.for_trial(source.width)
            blocks[at] = replace(blocks[at], source=quicker)
        if not self.layered_blocks:
            return self
        fitted = replace(self.fitted, design=replace(design, blocks=tuple(blocks)))
        quick = replace(self, fitted=replace(fitted, domain=replace(fitted.domain)))
        few = {key: column[:_TRIAL_ROWS] for key, column in columns.items()}
        exact = self.values(few)
        return quick if abs(quick.values(few) - exact).max() <= _TRIAL_ERROR * exact.std() else self

    @property
    def layered_blocks(self) -> list[int]:
        """The networks whose layers are evaluated for each row."""
        blocks = ((at, self.fitted.design.blocks[at]) for at in self.blocks)
        return [at for at, b in blocks if isinstance(b.source, MappedEffect) and not b.has_table]

    def _taming(self, columns: Columns) -> Taming:
        terms = [term for term in self.fitted.design.terms if term.block in self.blocks]
        inputs = self.inputs(columns)
        return Taming(Whereabouts(self.fitted, terms, inputs), row_count(inputs), None)

    @cached_property
    def _to_raw(self) -> ColumnMap:
        starts = self.fitted.design.raw_starts
        own = np.r_[(np.empty(0, np.int64), *(slice(*starts[at : at + 2]) for at in self.blocks))]
        return ColumnMap(starts[-1], own, own[:0], np.empty((0, len(own))))

    @cached_property
    def _beta(self) -> np.ndarray:
        return self.raw_beta[self._to_raw.own]


@dataclass(frozen=True, eq=False)
class Split:
    """One design's predictors, each of which is its constant plus the pieces."""

    fitted: Fitted
    names: list[str]  # in the order of the terms, and then the offsets
    constant: np.ndarray
    pieces: list[Piece]

    @classmethod
    def of(cls, fitted: Fitted, beta: np.ndarray | None = None, with_offsets: bool = True) -> Self:
        design, fitted = fitted.design, fitted if with_offsets else replace(fitted, offset_keys=())
        raw_beta = design.to_raw.lift(fitted.posterior.beta[:, None] if beta is None else beta)

        def read(keys: Iterable[str]) -> list[str]:
            return [name for key in keys for name in names_of(fitted.variable(key))]

        # A network's direct links belong to it, so that what cancels between them does so exactly.
        homes = [network_of(design, block) or at for at, block in enumerate(design.blocks)]
        reads = {at: read(_keys(fitted, design.blocks[home])) for at, home in enumerate(homes)}
        offsets = {key: read([key]) for key in fitted.offset_keys}
        written = [reads[term.block] for term in fitted.written_terms]
        names = list(dict.fromkeys(chain(*written, *reads.values(), *offsets.values())))
        groups: dict[frozenset[str], tuple[list[int], list[str]]] = {}
        for at, own in reads.items():
            groups.setdefault(frozenset(own), ([], []))[0].append(at)
        for key in fitted.offset_keys:
            groups.setdefault(frozenset(offsets[key]), ([], []))[1].append(key)
        pieces = [
            Piece(fitted, tuple(sorted(own, key=names.index)), tuple(blocks), (*keys,), raw_beta)
            for own, (blocks, keys) in groups.items()
            if own
        ]
        return cls(fitted, names, raw_beta[0], pieces)

    @property
    def is_additive(self) -> bool:
        return all(len(piece.names) == 1 for piece in self.pieces)

    def places(self, piece: Piece) -> list[int]:
        return [self._places[name] for name in piece.names]

    def columns_of(self, predictor: Predictor) -> dict[str, np.ndarray]:
        """Its coded rows, with the columns from which an expression of several is worked out."""
        columns, variables = predictor.frame.columns, self.fitted.schema.variables
        keys = [key for piece in self.pieces for key in piece.readers if key in variables]
        lacking = [key for key in keys if key not in columns and not variables[key].is_flag]
        if not lacking or predictor.table is None:
            return columns
        return self.fitted.schema.encode(predictor.table, keys, allow_unseen=keys).columns | columns

    def pool(self, training: Training | None, data: Any = None, argument: str = "data") -> Columns:
        """Up to 20,000 coded rows: of `data`, or else of those that were fitted."""
        if data is not None:
            predictor = Predictor.of(self.fitted, data, list(self.fitted.design.terms))
            if not predictor.count:
                raise DataError(f"{argument}= has no row with a value for every variable.")
            training = Training(replace(predictor.frame, columns=self.columns_of(predictor)))
        if training is None:
            raise DataError(
                "This is measured on the fitted rows, which a saved model does not hold. Pass "
                f"those, or rows like them, as {argument}=."
            )
        return observations(training.columns, training.shuffled) if self.pieces else {}

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}


def names_of(variable: Variable) -> tuple[str, ...]:
    """The variables that an expression is made from."""
    expression = variable.expression
    return (expression.name,) if expression.operation == ":" else expression.columns


def _keys(fitted: Fitted, block: Block) -> list[str]:
    """The coded columns that it depends on. A constant does so on those whose gaps silence it."""
    removed = block.source.removed if isinstance(block.source, ParametricTerm) else ()
    partners = [other for own, other, *_ in removed if own in block.keys]
    optional = fitted.schema.optional if block.source is None else ()
    gaps = [fitted.column_keys[name] for name in optional if flag_of(name).key in block.flags]
    return list(dict.fromkeys([*block.all_keys, *partners, *gaps]))


def _work_out(fitted: Fitted, key: str, columns: dict[str, np.ndarray], marks: np.ndarray) -> None:
    """Evaluate an expression of several variables anew, in the marked rows of `columns`.

    Where it has no value, as log(a - b) may not, it keeps that of its first variable's row.
    """
    variable = fitted.variable(key)
    holders = {name: fitted.column_keys[name] for name in variable.expression.columns}
    for own in holders.values():
        marks = marks & (columns[own] >= 0) if fitted.variable(own).levels else marks
    if (gaps := flagged(variable.flags, columns)) is not None:
        columns[key][gaps], marks = variable.filling, marks & ~gaps

    def read(rows: np.ndarray) -> dict[str, Column]:
        table = read_table(
            {n: fitted.variable(k).decode(columns[k][rows]) for n, k in holders.items()}
        )
        return {name: table.column(name) for name in holders}

    if not len(rows := np.flatnonzero(marks)):
        return
    with np.errstate(all="ignore"):
        found = Evaluator(read(rows), str, dict(variable.state)).evaluate(variable.expression)
    if found.kind != "text":
        rows = rows[np.isfinite(found.numbers).reshape(len(rows), -1).all(axis=1)]
    if not len(rows):
        return
    coded = variable.encode(read(rows), Frame({}, pd.RangeIndex(len(rows)), None), True)
    known = coded >= 0 if variable.levels else slice(None)
    columns[key][rows[known]] = coded[known]


def row_count(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def stacked(parts: Sequence[Columns]) -> dict[str, np.ndarray]:
    """Their rows in turn. A column that one of them lacks is a flag that is never set."""
    keys = dict.fromkeys(key for part in parts for key in part)
    return {
        key: np.concatenate([part.get(key, np.zeros(row_count(part))) for part in parts])
        for key in keys
    }


def distinct_rows(columns: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each kind, in their order, and every row's place among those."""
    count = row_count(columns)
    codes = np.zeros(count, np.int64)
    for values in (
        each for column in columns.values() for each in np.asarray(column).reshape(count, -1).T
    ):
        own, kinds = pd.factorize(values)
        codes, kinds = pd.factorize(codes * len(kinds) + own)
        if len(kinds) == count:
            break
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1)), codes


def positions_along(piece: Piece, place: int, columns: Columns) -> tuple[np.ndarray, bool]:
    """A number for each row that orders it along one variable, and whether that is a factor.

    Missing values come last.
    """
    inputs, variables = piece.inputs_of([place], columns), piece.fitted.schema.variables
    keys = [key for key in inputs if key in variables and not variables[key].is_flag]
    flags = [key for key in inputs if key not in keys]
    numbers = [key for key in keys if not variables[key].levels]
    count = row_count(columns)
    along = (
        np.asarray(inputs[(numbers or keys)[0]]).reshape(count, -1)[:, 0]
        if keys
        else np.zeros(count)
    )
    if (gaps := flagged(flags, inputs)) is not None and count:
        along = np.where(gaps, along.max() + (np.ptp(along) or 1), along)
    return along, not numbers
