"""What a fit leaves for each adaptive effect to explain: its own values plus the residuals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.backends.rows import Cross
from nept_gam.data.keys import OFFSET, RESPONSE, WEIGHTS
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.main_effects import main_effects
from nept_gam.design.repeats import counted
from nept_gam.design.requests import Request
from nept_gam.design.source import Columns, Source
from nept_gam.design.terms import Design, Term
from nept_gam.effects.base import Input, PartialResiduals
from nept_gam.effects.roles import adapting
from nept_gam.fitting.problem import Optimum
from nept_gam.fitting.sampler import Sample

_NO_WEIGHT = 1e-16  # beside a term's heaviest cell or row, such a one is lost in rounding
_VALUES = " values of block {}"  # no expression's key begins with a space
_STRETCHES = 5  # an outlier or two leave their median alone
_MOST_DISPUTED = 64  # columns; a larger term has already been seen to have signal
_MOST_SHARED = 128  # columns; more would cost a search as much as its own features do
_LEAST_FREEDOM = 0.05  # the edf of a column that is held nearly still by its penalty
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
        if not backend.has_kernels:
            return cls(ids, np.stack([np.bincount(cells, each, count) for each in values]))
        # NumPy's bincount holds the GIL while it looks for the last cell, and CuPy's waits twice.
        sums, ones = xp.zeros((len(values), count)), xp.ones((len(cells), 1))
        pair = Rows.window(ones, cells, count), Rows.dense(ones)
        backend.add_crosses([Cross(*pair, v, out, 1) for v, out in zip(values, sums, strict=True)])
        return cls(ids, backend.to_host(sums))

    def __add__(self, other: "_Cells") -> "_Cells":
        if self.ids is None and other.ids is None:
            return _Cells(None, self.sums + other.sums)
        sums = np.hstack([self.sums, other.sums])
        return _Cells.of(np.r_[self.places, other.places], None, list(sums), HOST)

    @property
    def places(self) -> np.ndarray:
        return np.arange(self.sums.shape[1]) if self.ids is None else self.ids


class Residuals:
    """The working residuals of a fit, for any rows."""

    def __init__(self, design: Design, fit: Optimum, backend: Backend) -> None:
        # A pass copies this to its workers, which must not get the likelihood and its rows.
        self.design, self.backend = design, backend
        self.fit = replace(fit, likelihood=None)  # type: ignore[arg-type]
        self._lifted = _lifted(design, fit.beta[:, None])
        self._edf = fit.point.column_edf
        widths = [len(block.pattern.offsets) for block in design.blocks]
        self._row_bytes = 8 * (max(widths) + 4 * len(widths) + 8)

    def by_cells(
        self, source: Source, requests: Mapping[int, Request]
    ) -> dict[int, list[PartialResiduals]]:
        """Those for these blocks from one pass over all the rows, merged in their cells."""
        totals = source.fold(lambda columns: self._totals(columns, requests), _added)
        return {j: self._from_cells(j, requests[j], cells) for j, cells in totals.items()}

    def evaluated(self, sample: Sample) -> Sample:
        """With each block's values among its columns, so that a network is evaluated only once."""
        backend, count = self.backend, len(sample.factors)
        values = {position: np.empty(count) for position in self._lifted}

        def store(_: None, rows: slice) -> None:
            chunk = {key: backend.load(column, rows) for key, column in sample.columns.items()}
            for position, own in values.items():
                own[rows] = backend.to_host(self._values(position, chunk, backend))

        fold_chunks(backend, count, self._row_bytes, lambda: None, store)
        known = {_VALUES.format(position): own for position, own in values.items()}
        return replace(sample, columns={**sample.columns, **known})

    def standardised(self, columns: Columns) -> np.ndarray:
        """Each row's working residual, times the root of its weight."""
        with np.errstate(all="ignore"):
            _, score, square = self._working(columns, HOST)
        return np.sign(score) * np.sqrt(square)

    def by_rows(self, sample: Sample, position: int) -> list[PartialResiduals]:
        """Those for one block, with a row for each of the `evaluated` sample's."""
        columns, block, count = sample.columns, self.design.blocks[position], len(sample.factors)
        with np.errstate(all="ignore"):
            weight, score, square = self._working(columns, HOST)
        # Scaled so that the sum of the scores has the variance that the weights' sum implies.
        variances = counted(sample.factors * score**2, columns)
        gain = variances.sum() / (variances @ sample.factors) if variances.any() else 1.0
        factors = counted(gain * sample.factors, columns)
        totals = np.array([np.ones(count), weight, square, score**2]) @ factors
        share = self._informing_share(totals[:, None])
        by = np.ones(count) if block.by is None else columns[block.by]
        levels, by = (by, np.ones(count)) if block.by_levels else (np.zeros(count), by)
        weights, partials = block.where_present(factors * weight * by**2, columns), []
        pulls = factors * by * (score + weight * self._values(position, columns, HOST))
        for term in self._terms(position):
            own = levels == (term.level or 0)
            own &= weights > _NO_WEIGHT * weights[own].max(initial=0)
            if own.any():
                inputs = [column[own] for column in block.inputs(columns)]
                target, rows = pulls[own] / weights[own], float(factors[own].sum())
                item = self._partials(term, inputs, target, weights[own], rows, share)
                partials.append(replace(item, lots=sample.lots[own]))
        return partials

    def _terms(self, position: int) -> list[Term]:
        return [term for term in self.design.smooths if term.block == position]

    def _values(self, position: int, columns: Mapping[str, Array], backend: Backend) -> Array:
        count = len(next(iter(columns.values())))
        if (known := _VALUES.format(position)) in columns:
            return columns[known]
        if position not in self._lifted:
            return backend.xp.zeros(count)
        rows = self.design.blocks[position].rows(columns, count, backend)
        return backend.multiply(rows, backend.constant(self._lifted[position]))[:, 0]

    def _observed(self, chunk: Mapping[str, Array], backend: Backend) -> tuple[Array, Array]:
        """The response and the linear predictor."""
        eta = backend.xp.zeros(len(chunk[RESPONSE])) + chunk.get(OFFSET, 0.0)
        for position in self._lifted:
            eta += self._values(position, chunk, backend)
        return chunk[RESPONSE], eta

    def _working(self, chunk: Mapping[str, Array], backend: Backend) -> _Working:
        """With weights raised so that no row promises a greater gain than its whole deviance.

        Where a mean is near the edge of its range, one surprising row would otherwise outweigh all
        the others' squares. The scores stay exact, so nothing is biased.
        """
        xp, (y, eta) = backend.xp, self._observed(chunk, backend)
        prior, family = chunk[WEIGHTS] if WEIGHTS in chunk else xp.ones(len(y)), self.fit.family
        deviance, score, weight = family.on(chunk).working(y, eta, prior, backend, False)
        if not family.is_linear:
            weight = xp.maximum(weight, score**2 / (deviance + self.fit.scale))
            # A fit on a sample may leave other rows with a mean outside the family's range.
            is_valid = xp.isfinite(deviance + score + weight)
            weight, score = xp.where(is_valid, weight, 0.0), xp.where(is_valid, score, 0.0)
        return _Working(weight, score, score**2 / xp.maximum(weight, 1e-300))

    def _informing_share(self, sums: np.ndarray) -> float:
        """The mean weighted square over the variance of a score of weight 1, if that is smaller.

        With sparse counts, or weights that overstate precision, a scale estimated from the squares
        would be too low by this factor. `sums` has a count, Σ weight, Σ square and Σ score² for
        each cell. The median over stretches of cells leaves out a peak that the fit has missed.
        """
        if self._is_scale_known:
            return 1.0
        stretches = np.array_split(sums, min(_STRETCHES, sums.shape[1]), axis=1)
        count, weight, squares, scores = np.array([each.sum(axis=1) for each in stretches]).T
        shares = np.divide(squares / count * weight, scores, np.ones(len(count)), where=scores > 0)
        return float(min(np.median(shares), 1))

    @property
    def _is_scale_known(self) -> bool:
        # An estimated shape, like an estimated scale, has soaked up what the fit missed.
        return self.fit.family.scale_known and not len(self.fit.family.free_parameters)

    def _totals(self, columns: Columns, requests: Mapping[int, Request]) -> dict[int, _Cells]:
        backend, row_count = self.backend, len(columns[RESPONSE])
        is_even = self._is_scale_known or (self.fit.family.is_linear and WEIGHTS not in columns)

        def add(lane: dict[int, _Cells], rows: slice) -> None:
            chunk = {key: backend.load(column, rows) for key, column in columns.items()}
            weight, score, square = self._working(chunk, backend)
            summed = [weight, score, backend.xp.ones(len(score)), square]
            summed = [counted(each, chunk) for each in summed + [score**2] * (not is_even)]
            cells = {j: self._cells(j, requests[j], chunk, summed, row_count) for j in requests}
            lane.update(_added(lane, cells) if lane else cells)

        # Each effect makes many short calls on a chunk, which hold the GIL between them.
        return reduce(_added, fold_chunks(backend, row_count, self._row_bytes // 2, dict, add))

    def _cells(
        self,
        position: int,
        request: Request,
        chunk: Mapping[str, Array],
        summed: Sequence[Array],
        row_count: int,
    ) -> _Cells:
        block, effect = self.design.blocks[position], request.effect
        weight, score, ones, square, *variance = (block.where_present(v, chunk) for v in summed)
        inputs = adapting(effect).folded(block.inputs(chunk, self.backend), self.backend)
        found = adapting(effect).cells(inputs, self.backend)
        assert found is not None
        cells, count = found
        if block.by is not None and block.by_levels:
            cells, count = cells * block.by_levels + chunk[block.by], count * block.by_levels
        elif block.by is not None:
            weight, score = weight * chunk[block.by] ** 2, score * chunk[block.by]
            variance = [each * chunk[block.by] ** 2 for each in variance]
        values = [weight, score, ones, square, *(weight * x for x in inputs), *variance]
        is_sparse = block.by_levels and count > row_count
        return _Cells.of(cells, None if is_sparse else count, values, self.backend)

    def _from_cells(self, position: int, request: Request, cells: _Cells) -> list[PartialResiduals]:
        levels, partials = cells.places % self.design.blocks[position].copies, []
        for term in self._terms(position):
            own = cells.sums[0] * (levels == (term.level or 0))
            sums = cells.sums.compress(own > _NO_WEIGHT * own.max(initial=0), axis=1)
            weights, pulls, counts, squares = sums[:4]
            inputs, variances = sums[4 : 4 + len(request.inputs)], sums[4 + len(request.inputs) :]
            if len(weights):
                share = 1.0
                if len(variances):
                    share = self._informing_share(np.vstack([counts, weights, squares, variances]))
                means = list(map(_exact_where_equal, inputs / weights, request.inputs))
                values = self._values(position, self._named(term, means), HOST)
                target, rows = values + pulls / weights, float(counts.sum())
                item = self._partials(term, means, target, weights, rows, share)
                inside = np.maximum(squares - pulls / weights * pulls, 0) * (counts > 1)
                spare = item.spare_squares + float(inside.sum())
                item = replace(item, counts=counts, squares=inside, spare_squares=spare)
                partials.append(replace(item, disputed=values * self._disputed_share(term)))
        return partials

    def _disputed_share(self, term: Term) -> float:
        """1 less the term's z-score with the other terms free to move, over that with them held.

        Terms on related inputs can draw large curves that cancel, and neither is then a signal.
        """
        point, span = self.fit.point, self.design.spans[term]
        beta, inverse = self.fit.beta[span], point.leading.inverse
        if span.stop > len(inverse) or term.count > _MOST_DISPUTED or not beta.any():
            return 0.0
        columns = np.arange(span.start, span.stop)
        gram = point.criterion.working.gram.among(columns, columns)
        held = float(beta @ (gram @ beta + point.diagonal[span] * beta))
        covariance = inverse[span, span]
        sizes = np.sqrt(np.diag(covariance))
        free = beta / sizes @ np.linalg.lstsq(covariance / np.outer(sizes, sizes), beta / sizes)[0]
        return 1 - float(np.sqrt(np.clip(free / held, 0, 1))) if held > 0 else 0.0

    def _named(self, term: Term, inputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """The term's inputs by key, at its own level or at one unit of its `by`."""
        block = self.design.blocks[term.block]
        columns = (x.astype(like.dtype) for x, like in zip(inputs, block.probe, strict=True))
        named = dict(zip(block.keys, columns, strict=True))
        if block.by is not None:
            named.setdefault(
                block.by, np.full(len(inputs[0]), term.level if block.by_levels else 1.0)
            )
        return named

    def _partials(
        self,
        term: Term,
        inputs: Sequence[np.ndarray],
        target: np.ndarray,
        weights: np.ndarray,
        rows: float,
        share: float,
    ) -> PartialResiduals:
        design, criterion, named = self.design, self.fit.point.criterion, self._named(term, inputs)
        own = sum(self._edf[design.spans[each]].sum() for each in self._terms(term.block))
        others = self._edf.sum() - own - design.has_intercept
        used = others * min(1, rows / criterion.row_count)
        return PartialResiduals(
            columns=tuple(named[key] for key in design.blocks[term.block].keys),
            target=target,
            weights=weights,
            scale=self.fit.scale,
            scale_known=self._is_scale_known,
            spare_squares=criterion.floor,
            noise_rows=float(max(share * (rows - used), 1)),
            shared=self._shared(term, named, len(weights)),
            level=term.level,
            backend=self.backend,
        )

    def _shared(self, term: Term, columns: dict[str, np.ndarray], count: int) -> np.ndarray | None:
        """The columns that the main effects are freest to move. The rest stay as they are."""
        design, spans = self.design, [self.design.spans[t] for t in main_effects(self.design, term)]
        if not spans:
            return None
        own, blocks = np.r_[tuple(spans)], []
        free = own[np.argsort(-self._edf[own].round(6), kind="stable")[:_MOST_SHARED]]
        raw = np.sort(design.to_raw.own[free[self._edf[free] > _LEAST_FREEDOM]])
        columns = design.with_stand_ins(columns, count)
        for first, block in design.placed_blocks().items():
            if len(inside := raw[(raw >= first) & (raw < first + block.count)]):
                blocks.append(block.dense(columns, count, HOST)[:, inside - first])
        return np.hstack(blocks) if blocks else None


class ClassResiduals(Residuals):
    """Those of one class against the rest. `logits` has coefficients for each, and `fit` is binary.

    A term's value is its part of that class's logit, less the mean of the other classes'.
    """

    def __init__(
        self, design: Design, fit: Optimum, backend: Backend, logits: np.ndarray, position: int
    ) -> None:
        others = np.delete(logits, position, axis=1)
        super().__init__(design, replace(fit, beta=logits[:, position] - others.mean(1)), backend)
        self._position, self._against = position, _lifted(design, others - logits[:, [position]])
        self._row_bytes += 16 * logits.shape[1]

    def _observed(self, chunk: Mapping[str, Array], backend: Backend) -> tuple[Array, Array]:
        xp, y, blocks = backend.xp, chunk[RESPONSE], self.design.blocks
        odds = xp.zeros((len(y), 1))
        for position, lifted in self._against.items():
            rows = blocks[position].rows(chunk, len(y), backend)
            odds = odds + backend.multiply(rows, backend.constant(lifted))
        odds = xp.ascontiguousarray(odds.T)
        peak = odds.max(axis=0)
        return 1.0 * (y == self._position), -peak - xp.log(xp.exp(odds - peak).sum(axis=0))


def _lifted(design: Design, coefficients: np.ndarray) -> dict[int, np.ndarray]:
    """By block, those of its local rows, unless they are all zero."""
    raw = design.to_raw.lift(coefficients)
    placed = enumerate(zip(design.raw_starts, design.blocks, strict=False))
    return {
        position: np.ascontiguousarray(block.lift(raw[at : at + block.count]))
        for position, (at, block) in placed
        if raw[at : at + block.count].any()
    }


def _added(a: dict[int, _Cells], b: dict[int, _Cells]) -> dict[int, _Cells]:
    return {block: cells + b[block] for block, cells in a.items()}


def _exact_where_equal(means: np.ndarray, source: Input) -> np.ndarray:
    """The mean of a cell with one value is that value, which may lie just at a basis's edge."""
    values = source.distinct
    nearest = values[np.searchsorted((values[1:] + values[:-1]) / 2, means)]
    is_equal = np.abs(means - nearest) <= _ROUNDING * np.abs(nearest)
    return np.where(is_equal | (source.levels is not None), nearest, means)
