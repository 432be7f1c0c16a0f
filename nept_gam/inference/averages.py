"""Weighted sums of a model's outcomes over some rows, as they are or with some inputs changed.

A change leaves most columns of the model matrix alone. Those are multiplied by the coefficients
once, and their part of every gradient is taken in one further pass.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from nept_gam.backends import scans
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.source import Columns
from nept_gam.inference.estimates import Estimates, summed_loads
from nept_gam.inference.outcomes import Outcomes, Summed
from nept_gam.inference.prediction import Predictor
from nept_gam.inference.taming import Taming
from nept_gam.inference.whereabouts import Whereabouts

_WAITING_ENTRIES = 1 << 23  # of the slopes that share one pass: 64 MB
_BATCH_ENTRIES = 1 << 22  # rows × predictors × outcomes


class Scenario(NamedTuple):
    """The rows with some coded columns replaced, each with a factor."""

    changes: Columns
    factors: np.ndarray | float = 1.0


class Question(NamedTuple):
    """The sum of some scenarios, which all replace the same columns."""

    scenarios: Sequence[Scenario]
    is_nearby: bool = False  # no row moves far enough to leave the data that it was among


@dataclass(frozen=True, eq=False)
class Rows:
    """Coded and complete."""

    columns: Columns
    weights: np.ndarray
    were_fitted: bool
    share: float = 1.0  # of the rows that they are a random sample of

    def __getitem__(self, rows: Any) -> "Rows":
        columns = {key: column[rows] for key, column in self.columns.items()}
        return replace(self, columns=columns, weights=self.weights[rows])

    def batches(self, outcomes: Outcomes) -> Iterator["Rows"]:
        step = max(_BATCH_ENTRIES // (len(outcomes.parts) * outcomes.count), 1)
        if len(self.weights) <= step:
            return iter([self])
        return (self[at : at + step] for at in range(0, len(self.weights), step))


def totals(outcomes: Outcomes, rows: Rows, questions: Iterable[Question]) -> Iterator[Estimates]:
    """For each question, the weighted sum of each outcome over the rows."""
    bases = [_Base(each, rows) for each in outcomes.sums]
    waiting: list[_Total] = []
    for question in questions:
        waiting.append(_Total(outcomes, rows, bases, question))
        sizes = (each.size for total in waiting for each in total.unchanged if each is not None)
        if sum(sizes) + len(waiting) * sum(base.to_raw.size for base in bases) > _WAITING_ENTRIES:
            yield from _finished(waiting, bases)
            waiting = []
    yield from _finished(waiting, bases)


def _finished(waiting: Sequence["_Total"], bases: Sequence["_Base"]) -> Iterator[Estimates]:
    for j, base in enumerate(bases):
        own = [(total, each) for total in waiting if (each := total.unchanged[j]) is not None]
        if own:
            found = base.matrix.transposed_times(np.hstack([each for _, each in own]))
            for (total, _), gradient in zip(own, np.hsplit(found, len(own)), strict=True):
                total.gradients[j] += gradient * ~total.splits[j].is_changed[:, None]
    return (total.estimates() for total in waiting)


class _Split(NamedTuple):
    """A design's columns that read some changed inputs, and the product of all the others."""

    is_changed: np.ndarray
    to_raw: ColumnMap
    terms: list[Any]
    rest: np.ndarray  # (n, columns of beta)


class _Base:
    """One design on the rows as they are."""

    def __init__(self, summed: Summed, rows: Rows) -> None:
        self.fitted, self.terms, self.beta, self.width = summed
        design, self._rows = self.fitted.design, rows
        is_whole = len(self.terms) == len(design.terms)
        self.to_raw = design.to_raw if is_whole else design.selection(set(self.terms))
        self.taming = self.tamed(() if rows.were_fitted else self.terms, rows.columns)
        self._last: tuple[set[str], _Split] | None = None

    def tamed(self, terms: Collection[Any], columns: Columns) -> Taming:
        """Term by term, without the steps that weigh them together."""
        return Taming(Whereabouts(self.fitted, terms, columns), len(self._rows.weights), None)

    def product(self, taming: Taming, to_raw: ColumnMap) -> np.ndarray:
        return taming.evaluate(to_raw, self.beta)[0].reshape(taming.count, -1)

    @cached_property
    def matrix(self) -> Any:
        return self.taming.matrix(self.to_raw)

    def split(self, keys: Collection[str]) -> _Split:
        if self._last is None or self._last[0] != {*keys}:
            self._last = {*keys}, self._split({*keys})
        return self._last[1]

    def whole_rows(self, columns: Columns, sums: np.ndarray, is_nearby: bool) -> np.ndarray:
        """The rows that are no sum of terms tamed one by one, or whose other terms have drifts."""
        if is_nearby and self._rows.were_fitted:
            return np.empty(0, np.int64)
        found, domain = [self._drifting], self.fitted.domain
        if bounds := domain.fitted_range:
            found.append(scans.rows_where(lambda x: (x < bounds[0]) | (x > bounds[1]), sums))
        if domain.relations is not None and domain.relations.is_tight.any():
            strays = Whereabouts(self.fitted, self.terms, columns).far_strays
            found += map(np.flatnonzero, strays.values())
        return np.unique(np.concatenate(found))

    @cached_property
    def _drifting(self) -> np.ndarray:
        return np.concatenate(
            [np.empty(0, np.int64), *(d.rows for d in self.taming.drifts.values())]
        )

    @cached_property
    def _values(self) -> np.ndarray:
        return self.product(self.taming, self.to_raw)

    def _split(self, keys: set[str]) -> _Split:
        design, whole = self.fitted.design, self.to_raw
        reads = np.zeros(whole.raw_size + 1, bool)  # the last for a column with no raw one
        for first, block in design.placed_blocks(whole).items():
            reads[first : first + block.count] = not keys.isdisjoint(
                (*block.all_keys, *block.flags)
            )
        is_changed = reads[whole.own] | whole.amounts[reads[whole.sources]].any(axis=0)
        to_raw = whole.zero_except(is_changed)
        placed = set(design.placed_blocks(to_raw).values())
        blocks = ((term, design.blocks[term.block]) for term in self.terms)
        terms = [t for t, block in blocks if block in placed or keys.intersection(block.all_keys)]
        if 2 * is_changed.sum() > whole.size:
            rest = self.product(self.taming, whole.zero_except(~is_changed))
        else:
            rest = self._values - self.product(self.taming, to_raw) if keys else self._values
        return _Split(is_changed, to_raw, terms, rest)


class _Total:
    """One question's sums, of which the part through the unchanged columns is left for later."""

    def __init__(
        self, outcomes: Outcomes, rows: Rows, bases: Sequence[_Base], question: Question
    ) -> None:
        self._outcomes, self._rows, self._bases = outcomes, rows, bases
        self.splits = [base.split(question.scenarios[0].changes) for base in bases]
        self.gradients = [np.zeros((b.to_raw.size, b.width * outcomes.count)) for b in bases]
        self.unchanged: list[np.ndarray | None] = [None] * len(bases)
        self._parts: list[Estimates] = []
        self._sampled: np.ndarray | float = 0.0
        for scenario in question.scenarios:
            self._add(scenario, question.is_nearby)
        self.unchanged = [e if e is not None and e.any() else None for e in self.unchanged]

    def estimates(self) -> Estimates:
        total, rows = reduce(add, self._parts), self._rows
        if rows.share < 1:
            centred = self._sampled - rows.weights[:, None] * total.values / rows.weights.sum()
            loads = summed_loads(np.arange(len(centred)), centred) * (1 - rows.share) ** 0.5
            total = replace(total, loads=total.loads | {rows: loads})
        return total + self._estimates(0 * total.values, 0 * total.parameter_slopes, self.gradients)

    def _estimates(self, values: Any, further: Any, gradients: Sequence[np.ndarray]) -> Estimates:
        pairs = zip(gradients, self._bases, strict=True)
        split = [own.T for each, base in pairs for own in np.hsplit(each, base.width)]
        return self._outcomes.estimates(values, split, further)

    def _add(self, scenario: Scenario, is_nearby: bool) -> None:
        rows, columns = self._rows, {**self._rows.columns, **scenario.changes}
        etas, sides = [], []
        for base, split in zip(self._bases, self.splits, strict=True):
            own = base.tamed(() if is_nearby and rows.were_fitted else split.terms, columns)
            values = split.rest
            if split.is_changed.any():
                values = base.product(own, split.to_raw)
                values += split.rest
            whole = None
            if len(apart := base.whole_rows(columns, values[:, -1], is_nearby)):
                some = {key: column[apart] for key, column in columns.items()}
                whole, values = Predictor.on_columns(base.fitted, base.terms, some), values.copy()
                values[apart] = whole.values(base.beta).reshape(len(apart), -1)
            offsets = [columns[key] for key in base.fitted.offset_keys]
            etas.append(sum(offsets, values[:, : base.width].T))
            sides.append((own, apart, whole))
        values, slopes, further = self._weighted(
            etas[0] if len(etas) == 1 else np.vstack(etas), columns, scenario.factors
        )
        found = self._estimates(values, further, [0 * each for each in self.gradients])
        self._parts.append(found := self._outcomes.completed(found, slopes, columns))
        firsts = np.cumsum([0, *(base.width for base in self._bases)])
        for j, side in enumerate(sides):
            pulls = np.moveaxis(slopes[firsts[j] : firsts[j + 1]], 0, 1).reshape(
                slopes.shape[1], -1
            )
            self._pull(j, pulls, *side, found.loads)

    def _weighted(
        self, eta: np.ndarray, columns: Columns, factors: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sums of the outcomes, each row's slopes, and the sums of the parameters' slopes."""
        outcomes, weights = self._outcomes, self._rows.weights
        slopes = np.empty((*eta.shape, outcomes.count))
        each_row = np.empty(slopes.shape[1:]) if self._rows.share < 1 else None

        def visit(rows: slice) -> np.ndarray:
            own = weights[rows] * (factors[rows] if isinstance(factors, np.ndarray) else factors)
            local = outcomes.at(
                eta[:, rows], {key: columns[key][rows] for key in outcomes.row_keys}
            )
            np.multiply(local.slopes, own[:, None], out=slopes[:, rows])
            if each_row is not None:
                each_row[rows] = own[:, None] * local.values
            return np.vstack([own @ local.values, own @ local.parameter_slopes])

        sums = scans.scan(weights, visit, lambda parts: reduce(add, parts))
        self._sampled = self._sampled + (0.0 if each_row is None else each_row)
        return sums[0], slopes, sums[1:].T

    def _pull(
        self,
        j: int,
        slopes: np.ndarray,
        own: Taming,
        apart: np.ndarray,
        whole: Predictor | None,
        loads: dict[Any, np.ndarray],
    ) -> None:
        """Carry the rows' slopes, (n, predictors × outcomes), back to design j's coefficients."""
        base, split, passes = self._bases[j], self.splits[j], []
        if whole is not None:
            passes.append((whole.taming, whole.to_raw, slopes[apart]))
            slopes[apart] = 0
        if split.is_changed.any():
            passes.append((own, split.to_raw, slopes))
        for taming, to_raw, each in passes:
            self.gradients[j] += taming.matrix(to_raw).transposed_times(each)
            for name, drift in taming.drifts.items():
                sizes = drift.deviations[:, None] * each[drift.rows]
                for k, part in enumerate(
                    np.vsplit(summed_loads(drift.stretches, sizes), base.width)
                ):
                    loads[j, k, name] = loads.get((j, k, name), 0.0) + part
        waiting = self.unchanged[j]
        self.unchanged[j] = slopes if waiting is None else np.add(waiting, slopes, out=waiting)
