"""What a pilot fit leaves for each adaptive effect to explain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.orthogonal import main_effects
from nept_gam.design.source import Columns, Source
from nept_gam.design.terms import Design, Term
from nept_gam.effects.base import Effect, Evidence
from nept_gam.fitting.likelihood import OFFSET, RESPONSE, WEIGHTS
from nept_gam.fitting.pirls import Fit


@dataclass(frozen=True)
class _Partial:
    """One block's partial residuals on some rows, on the device."""

    inputs: list[Array]
    target: Array
    weights: Array
    level: Array


class Residuals:
    """The partial residuals of a fit, for any rows."""

    def __init__(self, design: Design, fit: Fit, backend: Backend) -> None:
        self.design, self.fit, self.backend = design, fit, backend
        self.adaptive = sorted({t.block for t in design.smooths if design.effect(t).adapts})
        # A block's share is taken before any network is projected onto it. The projection is as
        # rough as the sample makes it, and a basis that grew to follow it would get rougher still.
        raw = design.mixing.lift(fit.beta)[:, None]
        self._lifted = {
            position: backend.to_device(
                np.ascontiguousarray(block.lift(raw[at : at + block.count]))
            )
            for position, (at, block) in enumerate(
                zip(design.raw_starts, design.blocks, strict=False)
            )
            if block.count
        }
        self._edf = 1 - fit.point.diagonal * fit.point.factor.inverse_diagonal
        widths = [len(block.pattern.offsets) for block in design.blocks]
        self._row_bytes = 8 * (max(widths) + 4 * len(widths) + 8)
        self.is_cheap = max(widths) <= 100

    def by_rows(self, columns: Columns, blocks: Sequence[int]) -> dict[int, list[Evidence]]:
        """Evidence with a row for each of `columns`, in their order."""

        def add(tables: dict[int, dict[int, np.ndarray]], rows: slice) -> None:
            tables[rows.start] = {
                block: np.array([*map(to_host, (p.weights, p.target, p.level, *p.inputs))])
                for block, p in self._partials(columns, rows, blocks).items()
            }

        to_host = self.backend.to_host
        lanes = fold_chunks(self.backend, len(columns[RESPONSE]), self._row_bytes, dict, add)
        chunks = {first: tables for lane in lanes for first, tables in lane.items()}
        evidence = {}
        for block in blocks:
            table = np.hstack([chunks[first][block] for first in sorted(chunks)])
            evidence[block] = [
                self._evidence(term, table[3:, own], table[1, own], table[0, own], 0, own.sum())
                for term in self._terms(block)
                if (own := (table[2] == (term.level or 0)) & (table[0] > 0)).any()
            ]
        return evidence

    def by_cells(self, source: Source, blocks: Sequence[int]) -> dict[int, list[Evidence]]:
        """Evidence from all the rows, merged in each effect's own cells."""
        totals = source.fold(
            lambda columns: self._cell_totals(columns, blocks),
            lambda a, b: {block: a[block] + b[block] for block in blocks},
        )
        evidence: dict[int, list[Evidence]] = {block: [] for block in blocks}
        for block, sums in totals.items():
            terms = self._terms(block)
            for term, own in zip(terms, np.split(sums, len(terms), axis=1), strict=True):
                weights, count, squares, pulls, *inputs = own[:, own[0] > 0]
                spare = max(float(squares.sum() - (pulls**2 / weights).sum()), 0.0)
                means = np.array(inputs) / weights
                item = self._evidence(term, means, pulls / weights, weights, spare, count.sum())
                inside = np.maximum(squares - pulls**2 / weights, 0)
                item = replace(item, counts=count, squares=inside)
                evidence[block] += [item] * bool(len(weights))
        return evidence

    def cell_count(self, block: int) -> float:
        found = self._effect(block).cells(self.design.blocks[block].probe)
        return np.inf if found is None else found[1] * len(self._terms(block))

    def _effect(self, block: int) -> Effect:
        return self.design.effect(self._terms(block)[0])

    def _terms(self, block: int) -> list[Term]:
        return [term for term in self.design.smooths if term.block == block]

    def _cell_totals(self, columns: Columns, blocks: Sequence[int]) -> dict[int, np.ndarray]:
        def add(totals: dict[int, Array], rows: slice) -> None:
            for block, partial in self._partials(columns, rows, blocks).items():
                sums = self._cell_sums(block, partial)
                totals[block] = totals[block] + sums if block in totals else sums

        # Chunks much shorter than the list of cells would spend their time on empty cells.
        lanes = fold_chunks(self.backend, len(columns[RESPONSE]), self._row_bytes // 4, dict, add)
        to_host = self.backend.to_host
        return {block: np.sum([to_host(lane[block]) for lane in lanes], axis=0) for block in blocks}

    def _cell_sums(self, block: int, partial: _Partial) -> Array:
        xp, found = self.backend.xp, self._effect(block).cells(partial.inputs, self.backend)
        assert found is not None
        cells, count = found[0] + partial.level * found[1], found[1] * len(self._terms(block))
        weights, pulls = partial.weights, partial.weights * partial.target
        summed = [
            weights,
            xp.ones(len(weights)),  # without weights, CuPy's bincount is unreliable for many cells
            pulls * partial.target,
            pulls,
            *(weights * x for x in partial.inputs),
        ]
        return xp.stack([xp.bincount(cells, each, count) for each in summed])

    def _partials(
        self, columns: Columns, rows: slice, blocks: Sequence[int]
    ) -> dict[int, _Partial]:
        backend, count = self.backend, rows.stop - rows.start
        chunk = {key: backend.load(column, rows) for key, column in columns.items()}
        shares: dict[int, Array] = {
            position: backend.multiply(
                self.design.blocks[position].rows(chunk, count, backend), right
            )
            for position, right in self._lifted.items()
        }
        eta = sum(share[:, 0] for share in shares.values()) + chunk.get(OFFSET, 0.0)
        prior = chunk[WEIGHTS] if WEIGHTS in chunk else backend.xp.ones(count)
        working = self.fit.family.on(chunk).working(chunk[RESPONSE], eta, prior, backend, False)
        xp, (_, score, weights) = backend.xp, working
        residual = xp.where(weights > 0, score / weights, 0)
        partials = {}
        for position in blocks:
            block = self.design.blocks[position]
            target, own_weights = residual + shares[position][:, 0], weights
            level = xp.zeros(count, np.int64)
            if block.by is not None and block.by_levels:
                level = chunk[block.by]
            elif block.by is not None:
                by = chunk[block.by]
                target, own_weights = xp.where(by != 0, target / by, 0), weights * by**2
            inputs = [chunk[key] for key in block.keys]
            partials[position] = _Partial(inputs, target, own_weights, level)
        return partials

    def _evidence(
        self,
        term: Term,
        inputs: np.ndarray,
        target: np.ndarray,
        weights: np.ndarray,
        spare: float,
        rows: float,
    ) -> Evidence:
        design, block = self.design, self.design.blocks[term.block]
        columns = tuple(x.astype(like.dtype) for x, like in zip(inputs, block.probe, strict=True))
        others = self._edf.sum() - sum(
            self._edf[design.spans[t]].sum() for t in self._terms(term.block)
        )
        used = (others - design.has_intercept) * min(1, rows / self.fit.point.criterion.row_count)
        named = dict(zip(block.keys, columns, strict=True))
        return Evidence(
            columns=columns,
            target=np.ascontiguousarray(target),
            weights=np.ascontiguousarray(weights),
            scale=self.fit.scale,
            # An estimated shape, like an estimated scale, has soaked up what the pilot missed.
            scale_known=self.fit.family.scale_known and not len(self.fit.family.free_parameters),
            spare_squares=spare + self.fit.point.criterion.floor,
            noise_rows=float(max(rows - used, 1)),
            shared=self._shared(term, named, len(target)),
        )

    def _shared(self, term: Term, columns: dict[str, np.ndarray], count: int) -> np.ndarray | None:
        design, own = self.design, self.design.blocks[term.block]
        if own.by is not None:
            columns = {
                own.by: np.full(count, term.level) if own.by_levels else np.ones(count),
                **columns,
            }
        blocks, columns = [], design.with_stand_ins(columns, count)
        for other in main_effects(design, term, {}):
            first, span = design.raw_starts[other.block], design.raw_span(other)
            dense = design.blocks[other.block].dense(columns, count, HOST)
            blocks.append(dense[:, span.start - first : span.stop - first])
        return np.hstack(blocks) if blocks else None
