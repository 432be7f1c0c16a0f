"""What a fit leaves for each adaptive effect to explain: its own values plus the residuals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.orthogonal import main_effects
from nept_gam.design.repeats import counted
from nept_gam.design.requests import Request
from nept_gam.design.source import Columns, Source
from nept_gam.design.terms import Design, Term
from nept_gam.effects.base import Evidence, Input
from nept_gam.fitting.likelihood import OFFSET, RESPONSE, WEIGHTS
from nept_gam.fitting.pirls import Fit
from nept_gam.fitting.sampler import Sample

_NO_WEIGHT = 1e-16  # beside a term's heaviest cell or row, such a one is lost in rounding
_ROUNDING = 1e-13  # of a mean of equal values


class _Working(NamedTuple):
    """For one observation of each row. Its working residual is score / weight."""

    weight: Array
    score: Array
    square: Array  # weight × residual²


@dataclass(frozen=True, eq=False)
class _Cells:
    """Sums over the rows of each cell. They add, across chunks and parts."""

    ids: np.ndarray | None  # None if every cell is listed, in order
    sums: np.ndarray  # (kinds of sum, cells)

    @classmethod
    def of(cls, cells: Array, count: int | None, values: Sequence[Array], backend: Backend) -> Self:
        """With no `count` of the cells, only those that hold rows are listed."""
        xp, ids = backend.xp, None
        if count is None:
            ids, cells = xp.unique(cells, return_inverse=True)
            ids, count = backend.to_host(ids), len(ids)
        return cls(ids, backend.to_host(xp.stack([xp.bincount(cells, v, count) for v in values])))

    def __add__(self, other: "_Cells") -> "_Cells":
        if self.ids is None and other.ids is None:
            return _Cells(None, self.sums + other.sums)
        sums = np.hstack([self.sums, other.sums])
        return _Cells.of(np.r_[self.places, other.places], None, list(sums), HOST)

    @property
    def places(self) -> np.ndarray:
        return np.arange(self.sums.shape[1]) if self.ids is None else self.ids


@dataclass(frozen=True, eq=False)
class _Totals:
    cells: dict[int, _Cells]  # by block
    rows: np.ndarray  # over all the observations: their count, and Σ weight, score² and square

    def __add__(self, other: "_Totals") -> "_Totals":
        cells = {block: own + other.cells[block] for block, own in self.cells.items()}
        return _Totals(cells, self.rows + other.rows)


class Residuals:
    """The working residuals of a fit, for any rows."""

    def __init__(self, design: Design, fit: Fit, backend: Backend) -> None:
        self.design, self.fit, self.backend = design, fit, backend
        raw = design.mixing.lift(fit.beta)[:, None]
        placed = enumerate(zip(design.raw_starts, design.blocks, strict=False))
        self._lifted = {
            position: np.ascontiguousarray(block.lift(raw[at : at + block.count]))
            for position, (at, block) in placed
            if raw[at : at + block.count].any()
        }
        self._edf = 1 - fit.point.diagonal * fit.point.factor.inverse_diagonal
        widths = [len(block.pattern.offsets) for block in design.blocks]
        self._row_bytes = 8 * (max(widths) + 4 * len(widths) + 8)

    def by_cells(
        self, source: Source, requests: Mapping[int, Request]
    ) -> dict[int, list[Evidence]]:
        """Evidence for these blocks from one pass over all the rows, merged in their cells."""
        totals = source.fold(lambda columns: self._totals(columns, requests), _Totals.__add__)
        share = self._informing_share(totals.rows)
        return {
            position: self._from_cells(position, requests[position], cells, share)
            for position, cells in totals.cells.items()
        }

    def by_rows(self, sample: Sample, position: int) -> list[Evidence]:
        """Evidence for one block, with a row for each of the sample's."""
        columns, block, backend = sample.columns, self.design.blocks[position], self.backend
        count = len(sample.factors)
        table = np.empty((3, count))

        def store(_: None, rows: slice) -> None:
            chunk = {key: backend.load(column, rows) for key, column in columns.items()}
            table[:, rows] = [backend.to_host(each) for each in self._working(chunk)]

        fold_chunks(backend, count, self._row_bytes, lambda: None, store)
        weight, score, square = table
        # Scaled so that the sum of the scores has the variance that the sum of the weights implies.
        variances = counted(sample.factors * score**2, columns)
        gain = variances.sum() / (variances @ sample.factors) if variances.any() else 1.0
        factors = counted(gain * sample.factors, columns)
        summands = np.array([np.ones(count), weight, score**2, square])
        share = self._informing_share(summands @ factors)
        by = np.ones(count) if block.by is None else columns[block.by]
        levels, by = (by, 1.0) if block.by_levels else (np.zeros(count), by)
        weights, pulls, evidence = factors * weight * by**2, factors * score * by, []
        for term in self._terms(position):
            own = levels == (term.level or 0)
            own &= weights > _NO_WEIGHT * weights[own].max(initial=0)
            if own.any():
                inputs = [columns[key][own] for key in block.keys]
                rows = float(factors[own].sum())
                evidence.append(self._evidence(term, inputs, weights[own], pulls[own], rows, share))
        return evidence

    def _terms(self, position: int) -> list[Term]:
        return [term for term in self.design.smooths if term.block == position]

    def _values(self, position: int, columns: Mapping[str, Array], backend: Backend) -> Array:
        count = len(next(iter(columns.values())))
        if position not in self._lifted:
            return backend.xp.zeros(count)
        rows = self.design.blocks[position].rows(columns, count, backend)
        return backend.multiply(rows, backend.constant(self._lifted[position]))[:, 0]

    def _working(self, chunk: Mapping[str, Array]) -> _Working:
        """With weights raised so that no row promises a greater gain than its whole deviance.

        Where a mean is near the edge of its range, one surprising row would otherwise outweigh all
        the others' squares. The scores stay exact, so nothing is biased.
        """
        backend, xp, y = self.backend, self.backend.xp, chunk[RESPONSE]
        eta = xp.zeros(len(y)) + chunk.get(OFFSET, 0.0)
        for position in self._lifted:
            eta += self._values(position, chunk, backend)
        prior, family = chunk[WEIGHTS] if WEIGHTS in chunk else xp.ones(len(y)), self.fit.family
        deviance, score, weight = family.on(chunk).working(y, eta, prior, backend, False)
        if not family.is_linear:
            weight = xp.maximum(weight, score**2 / (deviance + self.fit.scale))
            # A fit on a sample may leave other rows with a mean outside the family's range.
            is_valid = xp.isfinite(deviance + score + weight)
            weight, score = xp.where(is_valid, weight, 0.0), xp.where(is_valid, score, 0.0)
        return _Working(weight, score, score**2 / xp.maximum(weight, 1e-300))

    def _informing_share(self, totals: np.ndarray) -> float:
        """The mean weighted square over the variance of a score at weight 1, if it is smaller.

        With sparse counts, a scale estimated from the squares would be too low by this factor.
        """
        count, weight, scores, squares = totals
        if self.fit.family.is_linear or self._is_scale_known or not scores > 0:
            return 1.0
        return float(min(squares / count * weight / scores, 1))

    @property
    def _is_scale_known(self) -> bool:
        # An estimated shape, like an estimated scale, has soaked up what the fit missed.
        return self.fit.family.scale_known and not len(self.fit.family.free_parameters)

    def _totals(self, columns: Columns, requests: Mapping[int, Request]) -> _Totals:
        backend, row_count = self.backend, len(columns[RESPONSE])

        def add(lane: list[_Totals], rows: slice) -> None:
            chunk = {key: backend.load(column, rows) for key, column in columns.items()}
            own = self._working(chunk)
            # Without weights, CuPy's bincount is unreliable for many cells.
            ones = counted(backend.xp.ones(len(own.score)), chunk)
            working = _Working(*(counted(each, chunk) for each in own))
            cells = {
                position: self._cells(position, request, chunk, ones, working, row_count)
                for position, request in requests.items()
            }
            summed = ones, working.weight, working.score * own.score, working.square
            totals = _Totals(cells, np.array([float(each.sum()) for each in summed]))
            lane[:] = [sum(lane, totals)]

        # Chunks much shorter than the list of cells would spend their time on empty cells.
        lanes = fold_chunks(backend, row_count, self._row_bytes // 4, list, add)
        first, *others = (lane[0] for lane in lanes)
        return sum(others, first)

    def _cells(
        self,
        position: int,
        request: Request,
        chunk: Mapping[str, Array],
        ones: Array,
        working: _Working,
        row_count: int,
    ) -> _Cells:
        block, effect, (weight, score, square) = (
            self.design.blocks[position],
            request.effect,
            working,
        )
        inputs = effect.folded([chunk[key] for key in block.keys], self.backend)
        found = effect.cells(inputs, self.backend)
        assert found is not None
        cells, count = found
        if block.by is not None and block.by_levels:
            cells, count = cells * block.by_levels + chunk[block.by], count * block.by_levels
        elif block.by is not None:
            weight, score = weight * chunk[block.by] ** 2, score * chunk[block.by]
        values = [weight, score, ones, square, *(weight * x for x in inputs)]
        is_sparse = block.by_levels and count > row_count
        return _Cells.of(cells, None if is_sparse else count, values, self.backend)

    def _from_cells(
        self, position: int, request: Request, cells: _Cells, share: float
    ) -> list[Evidence]:
        levels, evidence = cells.places % self.design.blocks[position].copies, []
        for term in self._terms(position):
            sums = cells.sums[:, levels == (term.level or 0)]
            sums = sums[:, sums[0] > _NO_WEIGHT * sums[0].max(initial=0)]
            weights, pulls, counts, squares, *inputs = sums
            if len(weights):
                means = list(map(_exact_where_equal, np.array(inputs) / weights, request.inputs))
                item = self._evidence(term, means, weights, pulls, float(counts.sum()), share)
                inside = np.maximum(squares - pulls / weights * pulls, 0) * (counts > 1)
                spare = item.spare_squares + float(inside.sum())
                evidence.append(replace(item, counts=counts, squares=inside, spare_squares=spare))
        return evidence

    def _evidence(
        self,
        term: Term,
        inputs: Sequence[np.ndarray],
        weights: np.ndarray,
        pulls: np.ndarray,
        rows: float,
        share: float,
    ) -> Evidence:
        design, block, criterion = (
            self.design,
            self.design.blocks[term.block],
            self.fit.point.criterion,
        )
        columns = tuple(x.astype(like.dtype) for x, like in zip(inputs, block.probe, strict=True))
        named = dict(zip(block.keys, columns, strict=True))
        if block.by is not None:
            unit = np.full(len(weights), term.level) if block.by_levels else np.ones(len(weights))
            named = {block.by: unit, **named}
        own = sum(self._edf[design.spans[each]].sum() for each in self._terms(term.block))
        others = self._edf.sum() - own - design.has_intercept
        used = others * min(1, rows / criterion.row_count)
        return Evidence(
            columns=columns,
            target=self._values(term.block, named, HOST) + pulls / weights,
            weights=weights,
            scale=self.fit.scale,
            scale_known=self._is_scale_known,
            spare_squares=criterion.floor,
            noise_rows=float(max(share * (rows - used), 1)),
            shared=self._shared(term, named, len(weights)),
            level=term.level,
        )

    def _shared(self, term: Term, columns: dict[str, np.ndarray], count: int) -> np.ndarray | None:
        design, blocks = self.design, []
        columns = design.with_stand_ins(columns, count)
        for other in main_effects(design, term, {}):
            first, span = design.raw_starts[other.block], design.raw_span(other)
            dense = design.blocks[other.block].dense(columns, count, HOST)
            blocks.append(dense[:, span.start - first : span.stop - first])
        return np.hstack(blocks) if blocks else None


def _exact_where_equal(means: np.ndarray, source: Input) -> np.ndarray:
    """The mean of a cell with one value is that value, which may lie just at a basis's edge."""
    values = source.distinct
    nearest = values[np.searchsorted((values[1:] + values[:-1]) / 2, means)]
    is_equal = np.abs(means - nearest) <= _ROUNDING * np.abs(nearest)
    return np.where(is_equal | (source.levels is not None), nearest, means)
