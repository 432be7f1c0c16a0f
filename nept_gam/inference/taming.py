"""The model matrix on new rows, changed only where the fit has no data.

Three steps act in turn. An input that has left a near-copy is drawn back to it. Each effect is
followed beyond its data only while its slope lasts. What is then still both outside the range of
the fit and unknown is drawn back to that range. The first and the last could undo a
term's shape, so a model that has one goes without them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from nept_gam.backends import HOST
from nept_gam.backends.arrays import all_on_host, on_host, picked
from nept_gam.design.blocks import Block
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.passes import Symmetric
from nept_gam.design.repeats import observations
from nept_gam.design.shapes import shaped_terms
from nept_gam.design.source import Columns
from nept_gam.design.terms import mapped_columns
from nept_gam.domain.extents import TAME, UNCHANGED
from nept_gam.effects.roles import interacting
from nept_gam.inference.behaviour import behaviour_of, network_of
from nept_gam.inference.shaped_moves import keeping_shapes
from nept_gam.inference.stand_ins import (
    Drift,
    Move,
    is_followed,
    move_of,
    moves_to_seen_cell,
    stand_in_block,
)
from nept_gam.inference.unknowns import Unknowns
from nept_gam.inference.whereabouts import Whereabouts

_Moves = dict[int, dict[str, Move]]
UNKNOWN = "unknown inputs"  # the name of their drift

_TRUSTED_ERROR = 1 / 3  # of the responses' spread: a band of ±2 errors is then most of their own
MOST_EXCESS_IN_HOLE = 0.25  # of the range of the fit, however small the standard error
# For so few rows, one pass with stand-ins costs less than a second pass. A blend's rows are dense.
_FEW_ROWS, _FEW_BLENDED_ROWS = 2000, 200


class Taming:
    """On the rows of `whereabouts`. The steps that weigh terms together need the `whole` map."""

    def __init__(self, whereabouts: Whereabouts, count: int, whole: ColumnMap | None) -> None:
        with_shapes = {term.block for term in shaped_terms(whereabouts.fitted.design)}
        whole = None if with_shapes else whole
        self.fitted, self.count, self._whole = whereabouts.fitted, count, whole
        self.columns = whereabouts.columns
        self._whereabouts = whereabouts
        self._drifts: dict[object, Drift] = {}
        self._scales: np.ndarray | None = None
        self._is_restrained = whole is None or not count or not self.fitted.domain.fitted_range
        if whole is not None and count and self._follow_relations(whereabouts):
            whereabouts = replace(whereabouts, columns=self.columns)
        self._moves: _Moves = {}
        for extent, outside in whereabouts.outside.items() if count else ():
            drift = None
            if extent.block not in with_shapes and is_followed(self.fitted, extent, outside):
                continue
            if extent.rule != UNCHANGED and extent.axis.key is not None:
                leverage = whereabouts.leverage(extent)
                move, drift = move_of(self.fitted, extent, outside, self.columns, leverage)
                if extent.block in with_shapes:
                    move = keeping_shapes(move, self.fitted, extent, outside, self.columns)
                self._moves.setdefault(extent.block, {})[extent.axis.key] = move
            elif not self.fitted.design.blocks[extent.block].group_keys:
                empty = extent.lows[outside.levels] > extent.highs[outside.levels]
                spreads = np.full(empty.sum(), self.fitted.domain.spread)
                drift = Drift.shared(outside.rows[empty], spreads, outside.levels[empty])
                if moves := moves_to_seen_cell(self.fitted, extent, outside):
                    self._moves[extent.block] = moves
            if drift is not None:
                self._drifts[extent] = drift

    def evaluate(
        self, to_raw: ColumnMap, beta: np.ndarray, covariance: Symmetric | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """X @ beta and, with a `covariance`, the diagonal of X @ covariance @ X'."""
        moved = self._moved_rows(to_raw)
        blends = any(move.shares.any() for own in self._moves.values() for move in own.values())
        few = _FEW_BLENDED_ROWS if blends else _FEW_ROWS
        if len(moved) and (self.count <= few or 2 * len(moved) > self.count):
            results = self._evaluate(to_raw, beta, covariance, None, self._moves)
        else:
            results = self._evaluate(to_raw, beta, covariance, None, None)
            if len(moved):
                self._overwrite(results, moved, to_raw, beta, covariance, None)
        first, sums = (each if beta.ndim == 1 else each[:, 0] for each in (beta, results[0]))
        is_fit = to_raw is self._whole and np.array_equal(first, self.fitted.posterior.beta)
        if len(rows := self.restrained(sums if is_fit else None)):
            self._overwrite(results, rows, to_raw, beta, covariance, self._scales)
        return results

    def dense(self, to_raw: ColumnMap) -> np.ndarray:
        """X itself."""
        if not self.count:
            return np.empty((0, to_raw.size))
        blocks, columns = self._all_stand_ins(to_raw)
        return mapped_columns(blocks, to_raw, columns, self.count)

    def added(self, block: Block) -> np.ndarray:
        """The raw columns of a block that a term is reported with."""
        unknowns = Unknowns(self.fitted, self.columns)
        block, added = self._stand_in(block, "added", unknowns, None, self._moves, None)
        return block.dense({**self.columns, **added}, self.count, HOST)

    def matrix(self, to_raw: ColumnMap) -> ModelMatrix:
        blocks, columns = self._all_stand_ins(to_raw)
        backend = self.fitted.backend(self.count)
        return ModelMatrix(blocks, to_raw, columns, self.count, backend, paired=False)

    def inputs(self, position: int, rows: np.ndarray) -> dict[str, np.ndarray]:
        """What stands in for the inputs of a block that is never blended, in ascending `rows`."""
        keys = self.fitted.design.blocks[position].all_keys
        inputs = {key: picked(self.columns[key], rows) for key in keys}
        for key, move in _among(self._moves.get(position, {}), rows):
            inputs[key][move.rows] = move.first
        return inputs

    @cached_property
    def drifts(self) -> dict[object, Drift]:
        """Deep in a hole, a surface may be off by as much as two of its wiggles differ."""
        self.restrained()
        fitted, drifts = self.fitted, dict(self._drifts)
        for position, remoteness in self._remoteness().items():
            block, rows = fitted.design.blocks[position], np.flatnonzero(remoteness)
            own = [e for e in fitted.domain.extents if e.block == position and e.rule == TAME]
            axis = own[0].axis
            levels = picked(axis.levels(self.columns), rows) if axis.groups else 0 * rows
            deviations = remoteness[rows]
            for level in np.unique(levels).tolist():
                wiggle = sum(behaviour_of(fitted, extent, level).wiggle for extent in own)
                deviations[levels == level] *= (2 * wiggle) ** 0.5
            if block.by is not None and not block.by_levels:
                deviations *= picked(self.columns[block.by], rows)
            drifts[block] = Drift.shared(rows, deviations, levels)
        if drift := self._whereabouts.unknowns.drift(self._whereabouts.keys, self._sums):
            drifts[UNKNOWN] = drift
        return drifts

    def _sums(self, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
        """Of the terms on other rows, and their variances."""
        to_raw = self._whole or self.fitted.design.selection(set(self._whereabouts.terms))
        posterior = self.fitted.posterior
        return self._part(columns).evaluate(to_raw, posterior.beta, posterior.covariance.operand)

    def restrained(self, sums: np.ndarray | None = None) -> np.ndarray:
        """The rows whose effects are scaled down. `sums` are the values before that, if known."""
        if not self._is_restrained:
            self._is_restrained = True
            assert self._whole is not None
            if self._tame_blocks:
                beta = self.fitted.posterior.beta
                self._restrain(self.evaluate(self._whole, beta)[0] if sums is None else sums)
        return np.empty(0, np.int64) if self._scales is None else np.flatnonzero(self._scales < 1)

    def _follow_relations(self, whereabouts: Whereabouts) -> bool:
        """Draw back each near-copy, by as much as its departure makes the prediction unknown."""
        fitted, relations, strays = self.fitted, self.fitted.domain.relations, {}
        for j, excess in whereabouts.far_strays.items():
            assert relations is not None
            key = relations.keys[relations.followers[j]]
            users = (at for at in whereabouts.positions if key in fitted.design.blocks[at].all_keys)
            if relations.is_tight[j] and self._tame_blocks.issuperset(users):
                strays[key] = excess
        if not strays:
            return False
        rows = np.flatnonzero(np.any(list(strays.values()), axis=0))
        given = self._within_ranges(rows)
        kept = given | {key: given[key] - excess[rows] for key, excess in strays.items()}
        usual = self._part(kept).evaluate(*self._posterior)[1]
        self.columns = all_on_host(self.columns)
        for key, excess in strays.items():
            variances = self._part(kept | {key: given[key]}).evaluate(*self._posterior)[1]
            shares = self._distrust(variances - usual)
            self.columns[key] = self.columns[key].copy()
            self.columns[key][rows] -= shares * excess[rows]
            self._drifts[key] = Drift.shared(rows, shares * fitted.domain.spread)
        return True

    def _restrain(self, sums: np.ndarray) -> None:
        """Scale the effects so as to remove the part of a sum's excess that is not trusted.

        That is judged with each input brought into its range, so that a line may still leave it.
        """
        assert self.fitted.domain.fitted_range is not None
        low, high = self.fitted.domain.fitted_range
        if not len(rows := np.flatnonzero((sums < low) | (sums > high))):
            return
        columns = self._within_ranges(rows)
        inside, (to_raw, beta, covariance) = self._part(columns), self._posterior
        is_same = all((columns[key] == picked(self.columns[key], rows)).all() for key in columns)
        totals = sums[rows] if is_same else inside.evaluate(to_raw, beta)[0]
        own, other = (each - each.clip(low, high) for each in (sums[rows], totals))
        excess = np.where(own * other > 0, np.sign(own) * np.minimum(abs(own), abs(other)), 0)
        if not excess.any():
            return
        drifts, of_whole = np.zeros(len(rows)), inside.evaluate(to_raw, beta, covariance)[1]
        for drift in inside._drifts.values():
            drifts[drift.rows] += drift.deviations**2
        # A spline surface's basis is too coarse for its errors to tell all that is unknown.
        most = MOST_EXCESS_IN_HOLE * (high - low)
        remoteness = np.max([0 * excess, *inside._remoteness().values()], axis=0)
        doubt = remoteness * (1 - most / np.maximum(abs(excess), most))
        if not (excess * np.maximum(self._distrust(of_whole + drifts), doubt)).any():
            return
        effects, of_effects = inside.evaluate(self._tame_columns, beta, covariance)
        variances = np.minimum(of_effects, of_whole) + drifts
        with np.errstate(all="ignore"):
            removed = np.where(excess * effects > 0, excess / effects, 0).clip(0, 1)
        removed *= np.maximum(self._distrust(variances), doubt)
        self._scales = np.ones(self.count)
        self._scales[rows] -= removed
        # The band keeps what the scaling takes from it, up to the responses' own spread.
        lost = np.minimum(variances, self.fitted.domain.spread**2) * removed * (2 - removed)
        self._drifts["restraint"] = Drift.shared(rows, np.sqrt(lost))

    def _remoteness(self) -> dict[int, np.ndarray]:
        """For each surface, how deep each row lies in a hole between its inputs, from 0 to 1."""
        found: dict[int, np.ndarray] = {}
        for holes in self.fitted.domain.holes if self.count and self._whereabouts.terms else ():
            for position in sorted(self._tame_blocks.intersection(self._whereabouts.positions)):
                block = self.fitted.design.blocks[position]
                if {*holes.keys} <= {*block.keys} and not interacting(block.source).sees_holes:
                    remoteness = holes.remoteness({k: on_host(self.columns[k]) for k in holes.keys})
                    if (incomplete := self._whereabouts.incomplete) is not None:
                        remoteness = remoteness * ~incomplete
                    found[position] = np.maximum(found.get(position, 0), remoteness)
        return found

    def _distrust(self, variances: np.ndarray) -> np.ndarray:
        """1 - trusted variance / variance: what is kept of a change has less than the trusted."""
        trusted = (_TRUSTED_ERROR * self.fitted.domain.spread) ** 2 + 1e-300
        return 1 - trusted / np.maximum(variances, trusted)

    def _within_ranges(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        columns = observations(self.columns, rows)
        for key in self._whereabouts.bounded_keys:
            variable = self.fitted.variable(key)
            columns[key] = columns[key].clip(variable.low, variable.high)
        return columns

    def _part(self, columns: Columns) -> "Taming":
        count = len(next(iter(columns.values())))
        return Taming(replace(self._whereabouts, columns=columns), count, None)

    @property
    def _posterior(self) -> tuple[ColumnMap, np.ndarray, Symmetric]:
        assert self._whole is not None
        posterior = self.fitted.posterior
        return self._whole, posterior.beta, posterior.own_covariance.operand

    @cached_property
    def _tame_blocks(self) -> set[int]:
        """The effects with the default rule. Random ones are held in by their own variance."""
        blocks, extents = self.fitted.design.blocks, self.fitted.domain.extents
        return {e.block for e in extents if e.rule == TAME and not blocks[e.block].group_keys}

    @cached_property
    def _tame_columns(self) -> ColumnMap:
        """What `_restrain` scales: the columns of those effects."""
        assert self._whole is not None
        kept = np.zeros(self._whole.size, bool)
        for term, span in self.fitted.design.spans.items():
            kept[span] = term.block in self._tame_blocks
        return self._whole.zero_except(kept)

    def _moved_rows(self, to_raw: ColumnMap) -> np.ndarray:
        rows = [move.rows for moves in self._moves.values() for move in moves.values()]
        if self.fitted.schema.optional or self._whereabouts.unknowns.unseen:
            rows += self._whereabouts.unknowns.rows(
                self.fitted.design.placed_blocks(to_raw).values()
            )
        if len(rows) <= 1:
            return rows[0] if rows else np.empty(0, np.int64)
        return np.flatnonzero(np.bincount(np.concatenate(rows)))

    def _overwrite(
        self,
        results: tuple[np.ndarray, np.ndarray],
        rows: np.ndarray,
        to_raw: ColumnMap,
        beta: np.ndarray,
        covariance: Symmetric | None,
        scales: np.ndarray | None,
    ) -> None:
        values, variances = self._evaluate(to_raw, beta, covariance, rows, self._moves, scales)
        results[0][rows] = values
        if covariance is not None:
            results[1][rows] = variances

    def _evaluate(
        self,
        to_raw: ColumnMap,
        beta: np.ndarray,
        covariance: Symmetric | None,
        rows: np.ndarray | None,
        moves: _Moves | None,
        scales: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        blocks, columns = self._stand_ins(to_raw, rows, moves, scales)
        count = self.count if rows is None else len(rows)
        backend, paired = self.fitted.backend_for(columns, count), covariance is not None
        matrix = ModelMatrix(blocks, to_raw, columns, count, backend, paired=paired)
        return matrix.evaluate(beta, covariance)

    def _all_stand_ins(self, to_raw: ColumnMap) -> tuple[dict[int, Block], Columns]:
        scales = self._scales if len(self.restrained()) else None
        return self._stand_ins(to_raw, None, self._moves, scales)

    def _stand_ins(
        self,
        to_raw: ColumnMap,
        rows: np.ndarray | None,
        moves: _Moves | None,
        scales: np.ndarray | None,
    ) -> tuple[dict[int, Block], Columns]:
        """The blocks and the columns for some `rows`, or for all. No `moves` means no stand-ins."""
        design = self.fitted.design
        blocks, columns = design.placed_blocks(to_raw), self.columns
        if rows is not None:
            columns, scales = observations(columns, rows), None if scales is None else scales[rows]
        elif moves is not None:
            columns = all_on_host(columns)
        columns = design.with_stand_ins(columns, self.count if rows is None else len(rows))
        unknowns = Unknowns(self.fitted, dict(columns))
        if moves is None:
            return blocks, unknowns.with_known_levels()
        for first, block in blocks.items():
            blocks[first], added = self._stand_in(block, str(first), unknowns, rows, moves, scales)
            columns |= added
        return blocks, columns

    def _stand_in(
        self,
        block: Block,
        name: str,
        unknowns: Unknowns,
        rows: np.ndarray | None,
        moves: _Moves,
        scales: np.ndarray | None,
    ) -> tuple[Block, Columns]:
        position, (known, marks) = self._positions.get(block), unknowns.averaged(block)
        if not moves and scales is None:
            return known, marks
        scales = scales if position in self._tame_blocks else None
        own = moves.get(network_of(self.fitted.design, block) or position or 0, {})
        if not own and scales is None:
            return known, marks
        own = own if rows is None else dict(_among(own, rows))
        columns = {**unknowns.columns, **marks}
        return stand_in_block(self.fitted, block, known, name, columns, own, scales)

    @cached_property
    def _positions(self) -> dict[Block, int]:
        return {block: position for position, block in enumerate(self.fitted.design.blocks)}


def _among(moves: Mapping[str, Move], rows: np.ndarray) -> Iterator[tuple[str, Move]]:
    """The moves of these ascending rows, numbered among them."""
    for key, move in moves.items():
        places = np.searchsorted(rows, move.rows).clip(max=len(rows) - 1)
        kept = rows[places] == move.rows
        yield key, Move(places[kept], move.first[kept], move.second[kept], move.shares[kept])
