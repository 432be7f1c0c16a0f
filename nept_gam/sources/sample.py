"""The second pass: the same sample and distinct values that a fit in memory would learn from."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from nept_gam.data import Frame, RowCounts, Schema
from nept_gam.data.keys import OFFSET, RESPONSE, WEIGHTS
from nept_gam.data.missing import unflagged
from nept_gam.design.requests import smoothed_keys
from nept_gam.design.source import Columns, Source
from nept_gam.design.training import SAMPLE_ROWS, Training, TrainingRows
from nept_gam.errors import DataError, held_warnings, warn
from nept_gam.formula import Call
from nept_gam.numerics import sampling
from nept_gam.sources.coded import Coder, Streamed, changed_rows, joined
from nept_gam.sources.parts import Parts, TablePart
from nept_gam.sources.survey import extreme_rows, first_rows

_RUN_ROWS = 20_000  # neighbours, for the autocorrelation in check()
_MOST_HASHED = 4 * SAMPLE_ROWS  # only rows that repeat can give so many
MOST_TALLIED = 300_000  # distinct rows, which travel between workers
_PART, _LABEL, _PLACE, _COPIES = " part", " label", " place", " copies"

Excerpt: TypeAlias = dict[str, np.ndarray]
"""Some rows' coded columns, with the part, the label and the place in the table of each."""


class SampledRows(TrainingRows):
    """`columns` hold the sample, with rows added for any level or extreme that it lacks."""

    def __init__(
        self,
        source: Source,
        columns: Columns,
        shuffled: np.ndarray,
        schema: Schema,
        distinct: Mapping[str, np.ndarray],
    ) -> None:
        super().__init__(columns, schema.variables)
        self.source, self.count, self.shuffled = source, source.count, shuffled
        self._distinct.update(distinct)

    def sort(self, keys: Sequence[str]) -> None:
        """Their distinct values are known already."""


@dataclass(frozen=True)
class _Draw:
    count: int
    sums: dict[str, float]
    notable: Excerpt
    hashed: Excerpt
    run: Excerpt
    distinct: dict[str, np.ndarray]
    notes: list[str]


@dataclass(frozen=True)
class _Repeats:
    """Where rows repeat, the sample of the whole table follows from how often each one does."""

    tally: Excerpt | None  # the distinct rows and their copies, unless there are too many
    by_place: Excerpt  # a sample to use in that case


def sample_rows(
    parts: Parts, coder: Coder, calls: Sequence[Call], witnesses: Frame, counts: RowCounts
) -> tuple[TrainingRows, Training, RowCounts, str | None]:
    """The rows to fit, those that the model keeps, their counts, and a binary response's event."""
    # Hashes depend on the ranges and the count. The witnesses nearly always have those right.
    guess: Columns = witnesses.columns
    event = None
    with suppress(DataError), held_warnings():  # the pass reports these, by part and row
        responded, event = coder.respond(witnesses)
        guess = responded.columns if len(responded) else guess
    sampler = _Sampler(coder, calls, counts.used, guess)
    draw = sampler.draw(parts)
    if not sampler.suits(draw):
        sampler = _Sampler(coder, calls, draw.count, _coded(draw.notable))
        if not sampler.suits(draw := sampler.draw(parts)):
            raise changed_rows(sampler.count, draw.count)
    for note in draw.notes:
        warn(note)
    means: dict[tuple[str, str | None], float] = {
        (key, None): draw.sums[key] / draw.count for key in draw.sums.keys() & draw.run.keys()
    }
    if WEIGHTS in draw.sums:
        means[RESPONSE, WEIGHTS] = draw.sums[WEIGHTS + RESPONSE] / draw.sums[WEIGHTS]
    run = _coded(draw.run)
    row_bytes = sum(column[:1].nbytes for column in run.values())
    source = Streamed(parts, coder, draw.count, run, means)
    frame, fair = sampler.with_notable(sampler.shuffled(parts, draw), draw)
    if whole := source.whole(row_bytes):
        rows = TrainingRows(whole, coder.schema.variables)
    else:
        rows = SampledRows(
            source, frame.columns, fair, coder.schema, sampler.distinct(source, draw)
        )
    training = (
        Training(frame) if len(fair) == draw.count else Training(frame, fair, _frame(draw.run))
    )
    untried = counts.used - draw.count
    counts = replace(counts, used=draw.count, zero_weight=counts.zero_weight + untried)
    return rows, training, counts, event


class _Sampler:
    def __init__(self, coder: Coder, calls: Sequence[Call], count: int, extremes: Columns) -> None:
        variables = coder.schema.variables
        self.coder, self.count = coder, count
        self.ranges = {key: sampling.ends_of([column]) for key, column in extremes.items()}
        self.smoothed = [key for key in smoothed_keys(calls) if variables[key].levels is None]
        self.by_levels = {
            (call.by.key, key)
            for call in calls
            if call.by is not None and variables[call.by.key].levels
            for key in smoothed_keys([call])
        }

    def draw(self, parts: Parts) -> _Draw:
        draw = parts.fold(self.coder.reading.columns, self._visit, self._merge)
        if draw is None:
            raise DataError("No row has a positive number of trials, so there is nothing to fit.")
        return draw

    def suits(self, draw: _Draw) -> bool:
        return draw.count == self.count and all(
            np.array_equal(self.ranges.get(key, ()), sampling.ends_of([column]))
            for key, column in _coded(draw.notable).items()
        )

    def distinct(self, source: Source, draw: _Draw) -> dict[str, np.ndarray]:
        found, share = draw.distinct, sampling.value_share(self.count)
        shares = {key: sampling.wider_share(share, len(found[key])) for key in self.smoothed}
        if wider := {key: each for key, each in shares.items() if each > share}:
            found = found | source.fold(lambda columns: self._values(columns, wider), _united)
        return {key: sampling.with_ends(found[key], self.ranges[key][0]) for key in found}

    def shuffled(self, parts: Parts, draw: _Draw) -> Excerpt:
        rows, copies = draw.hashed, None
        keys = self._hashes(rows)
        if len(keys) == _MOST_HASHED or sampling.is_lumpy(keys, self.count, SAMPLE_ROWS):
            found = parts.fold(self.coder.reading.columns, self._visit_repeats, _merge_repeats)
            assert found is not None
            rows = found.tally or found.by_place
            keys, copies = self._hashes(rows), rows.get(_COPIES)
        columns, every = list(_coded(rows).values()), np.arange(len(keys))
        return _take(rows, sampling.in_random_order(columns, every, keys, SAMPLE_ROWS, copies))

    def with_notable(self, sample: Excerpt, draw: _Draw) -> tuple[Frame, np.ndarray]:
        """In the table's order, with the positions of the sample's own rows."""
        count = len(sample[_PLACE])
        rows = joined([{key: sample[key] for key in draw.notable}, draw.notable])
        kept = np.union1d(np.arange(count), self._notable(_coded(rows)))
        order = np.argsort(rows[_PLACE][kept], kind="stable")
        return _frame(_take(rows, kept[order])), np.argsort(order)[:count]

    def _hashes(self, rows: Excerpt) -> np.ndarray:
        return sampling.hashed_rows(list(_coded(rows).values()), self._ranges(rows), 1.0)[1]

    def _ranges(self, columns: Columns) -> np.ndarray:
        return np.concatenate([self.ranges[key] for key in _coded(columns)])

    def _values(self, columns: Columns, shares: Mapping[str, float]) -> dict[str, np.ndarray]:
        variables, found = self.coder.schema.variables, {}
        for key, share in shares.items():
            values = columns[key][unflagged(variables[key].flags, columns)]
            found[key] = sampling.share_of_values(values, self.ranges[key][0], share)
        return found

    def _visit(self, part: TablePart) -> _Draw | None:
        frame, notes = self.coder.code(part)
        if not (count := len(frame)):
            return None
        columns, hashed = frame.columns, np.empty(0, np.int64)
        if columns.keys() == self.ranges.keys():
            share = sampling.row_share(SAMPLE_ROWS, self.count)
            hashed = sampling.hashed_rows(list(columns.values()), self._ranges(columns), share)[0]
        sums = {
            key: float(columns[key].sum()) for key in columns.keys() & (RESPONSE, WEIGHTS, OFFSET)
        }
        if WEIGHTS in columns:
            sums[WEIGHTS + RESPONSE] = float(columns[WEIGHTS] @ columns[RESPONSE])
        shares = dict.fromkeys(self.smoothed, sampling.value_share(self.count))
        chosen = self._notable(columns), hashed[:_MOST_HASHED], np.arange(min(count, _RUN_ROWS))
        notable, sample, run = (_excerpt(part, frame, rows) for rows in chosen)
        return _Draw(count, sums, notable, sample, run, self._values(columns, shares), notes)

    def _merge(self, a: _Draw, b: _Draw) -> _Draw:
        notable = joined([a.notable, b.notable])
        return _Draw(
            a.count + b.count,
            {key: a.sums[key] + b.sums[key] for key in a.sums},
            _take(notable, self._notable(_coded(notable))),
            _first(_MOST_HASHED, a.hashed, b.hashed),
            _first(_RUN_ROWS, a.run, b.run),
            _united(a.distinct, b.distinct),
            a.notes or b.notes,
        )

    def _notable(self, columns: Columns) -> np.ndarray:
        """A row of each level, and the extremes: of each column, and within each `by` level."""
        found = [
            first_rows(column) if column.dtype.kind == "i" else extreme_rows(column)
            for column in columns.values()
        ]
        for by, key in self.by_levels:
            levels = columns[by]
            for values in (columns[key], -columns[key]):
                least = np.full(levels.max() + 1, np.inf)
                np.minimum.at(least, levels, values.astype(float, copy=False))
                rows = np.flatnonzero(values == least[levels])
                found.append(rows[first_rows(levels[rows])])
        return np.unique(np.concatenate(found))

    def _visit_repeats(self, part: TablePart) -> _Repeats | None:
        frame = self.coder.code(part)[0]
        if not (count := len(frame)):
            return None
        draws = np.random.default_rng(part.number).random(count)
        rows = np.flatnonzero(draws < sampling.row_share(SAMPLE_ROWS, self.count))
        first, copies = _tally(frame.columns, np.ones(count))
        tally = None if len(first) > MOST_TALLIED else _excerpt(part, frame, first)
        return _Repeats(tally and tally | {_COPIES: copies}, _excerpt(part, frame, rows))


def _merge_repeats(a: _Repeats, b: _Repeats) -> _Repeats:
    tally = None
    if a.tally and b.tally:
        rows = joined([a.tally, b.tally])
        first, copies = _tally(_coded(rows), rows[_COPIES])
        tally = None if len(first) > MOST_TALLIED else _take(rows, first) | {_COPIES: copies}
    return _Repeats(tally, joined([a.by_place, b.by_place]))


def _tally(columns: Columns, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first occurs, and its total of `copies`."""
    table = pd.DataFrame(np.column_stack(list(columns.values())))
    codes = table.groupby(list(table.columns), sort=False).ngroup().to_numpy()
    return first_rows(codes), np.bincount(codes, copies).astype(np.int64)


def _united(a: Columns, b: Columns) -> dict[str, np.ndarray]:
    return {key: sampling.unique(np.concatenate([a[key], b[key]])) for key in a}


def _excerpt(part: TablePart, frame: Frame, rows: np.ndarray) -> Excerpt:
    places = rows if frame.kept is None else np.flatnonzero(frame.kept)[rows]
    return _take(frame.columns, rows) | {
        _PART: np.array([part.name], object).repeat(len(rows)),
        _LABEL: frame.index[places].to_numpy(),
        _PLACE: (part.number << 36) + places,
    }


def _first(count: int, a: Excerpt, b: Excerpt) -> Excerpt:
    room = count - len(a[_PLACE])
    return joined([a, _take(b, slice(room))]) if room else a


def _take(columns: Columns, rows: np.ndarray | slice) -> Excerpt:
    return {key: column[rows] for key, column in columns.items()}


def _coded(rows: Columns) -> dict[str, np.ndarray]:
    return {key: rows[key] for key in rows if key not in (_PART, _LABEL, _PLACE, _COPIES)}


def _frame(rows: Excerpt) -> Frame:
    index = pd.MultiIndex.from_arrays([rows[_PART], rows[_LABEL]], names=["part", "row"])
    return Frame(_coded(rows), index, None)
