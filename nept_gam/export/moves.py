"""On traced rows, what stands in for a term's inputs where it has no data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from nept_gam.backends import Array
from nept_gam.data.missing import flagged
from nept_gam.design.blocks import Block
from nept_gam.domain import Extent
from nept_gam.domain.extents import TAME, UNCHANGED, Outside
from nept_gam.effects.roles import shaped
from nept_gam.export.tracing.arrays import traced
from nept_gam.export.tracing.backend import Tracer
from nept_gam.export.tracing.control import Columns, every_row, on_rows, summed_copies, zeros
from nept_gam.export.tracing.functions import looked_up
from nept_gam.inference import stand_ins
from nept_gam.inference.behaviour import Behaviour, behaviour_of
from nept_gam.inference.shaped_moves import keeping_shapes
from nept_gam.inference.stand_ins import Move
from nept_gam.inference.whereabouts import Whereabouts
from nept_gam.model.fitted import Fitted


@dataclass(frozen=True, eq=False)
class Reach:
    """One extent. As `Whereabouts.outside` and `move_of`, but on every row, with marks."""

    fitted: Fitted
    extent: Extent
    levels: Sequence[int | None]  # those of its block that have a term

    @property
    def block(self) -> Block:
        return self.fitted.design.blocks[self.extent.block]

    @property
    def moves(self) -> bool:
        return self.extent.rule != UNCHANGED and self.extent.axis.key is not None

    @property
    def cell(self) -> dict[str, int]:
        """The one that stands in for an empty cell, if any does."""
        if self.moves or self.block.group_keys:
            return {}
        one = Outside(*[np.zeros(1, np.int64)] * 6)
        moves = stand_ins.moves_to_seen_cell(self.fitted, self.extent, one)
        return {key: int(move.first[0]) for key, move in moves.items()}

    def can_be_left(self, bounded_keys: Sequence[str]) -> bool:
        """By rows that have those inputs within their ranges."""
        extent, key = self.extent, self.extent.axis.key
        if key not in bounded_keys or key is None or len(extent.gaps):
            return bool(len(extent.gaps)) or not extent.axis.periodic
        variable = self.fitted.variable(key)
        return extent.lows.max() > variable.low or extent.highs.min() < variable.high

    def outside(self, columns: Columns) -> tuple[Array, Outside]:
        """Which rows have left it, and for those the nearest values that have data."""
        extent, axis = self.extent, self.extent.axis
        x = zeros() if axis.key is None else axis.values(columns)
        levels = axis.levels(columns) if axis.groups else np.zeros(1, np.int64)
        lows, highs = looked_up(extent.lows, levels), looked_up(extent.highs, levels)
        below, above = x < lows, x > highs
        left, right = np.where(above, highs, -np.inf), np.where(below, lows, np.inf)
        marks = below | above
        if len(gaps := extent.gaps):
            after = np.searchsorted(gaps, places := axis.places(columns))
            within = (after % 2 == 1) & (places < gaps[-1]) & ~marks
            before, beyond = (looked_up(np.roll(gaps, j), after % len(gaps)) for j in (1, 0))
            left = np.where(within, x - axis.length * (places - before), left)
            right = np.where(within, x + axis.length * (beyond - places), right)
            marks = marks | within
        for each in self._unplaced(columns):
            marks = marks & ~each
        return marks, Outside(every_row(), x, left, right, levels, levels)

    def _unplaced(self, columns: Columns) -> list[Array]:
        fitted, axis, block = self.fitted, self.extent.axis, self.block
        marks = [fitted.absent(filter(None, (axis.key, *axis.groups)), columns)]
        marks.append(flagged(block.flags, columns))
        keys = (key for key in axis.groups if key not in block.group_keys)
        marks += [columns[key] < 0 for key in keys if key in fitted.network_factors]
        if block.by and len(self.levels) < block.by_levels:
            is_chosen = np.isin(np.arange(block.by_levels + 1), np.array(self.levels))
            marks.append(~looked_up(is_chosen, columns[block.by]))
        elif block.by in axis.groups and not block.by_levels:
            marks.append(columns[block.by] == 0)
        return [each for each in marks if each is not None]

    @property
    def behaviours(self) -> list[Behaviour]:
        """For each level. One that is empty, or has no term, is given another's."""
        extent, block = self.extent, self.block
        is_seen = (extent.lows <= extent.highs)[: 1 if block.group_keys else -1]
        first = int(is_seen.argmax())
        found = [
            behaviour_of(self.fitted, extent, j if on else first) for j, on in enumerate(is_seen)
        ]
        if block.group_keys or shaped(block.source).input_shapes:
            return [replace(each, trend_persistence=0.0) for each in found]
        return found

    @property
    def blends(self) -> bool:
        if not self.moves or self.extent.rule == "constant":
            return False
        if self.extent.rule != TAME:
            return not self.block.group_keys and not all(b.is_straight for b in self.behaviours)
        return bool(len(self.extent.gaps)) or any(b.trend_persistence for b in self.behaviours)

    def move(self, outside: Outside, leverage: Array, columns: Columns) -> tuple[Move, Array]:
        """With the variance of its drift. Both mean nothing in rows that have not left it."""
        extent, block, x, rows = self.extent, self.block, outside.values, outside.rows
        edges = np.where(np.isfinite(outside.left), outside.left, outside.right)
        move, variances = Move(rows, x.copy(), x.copy(), zeros()), zeros()
        if extent.rule == "constant":
            return replace(move, first=np.where(outside.in_gap, x, edges)), variances
        behaviour = _each_rows(self.behaviours, outside.levels)
        if extent.rule == TAME:
            variances = stand_ins.level_off(move, rows, edges, leverage, behaviour, extent)
            if len(extent.gaps):
                across = Move(rows, x.copy(), x.copy(), zeros())
                own = stand_ins.bridge(across, rows, outside.left, outside.right, behaviour)
                move = _either(outside.in_gap, across, move)
                variances = np.where(outside.in_gap, own, variances)
            if block.by is not None and not block.by_levels:
                variances = variances * columns[block.by] ** 2
            if self.fitted.family.link.name == "log":
                variances = np.minimum(variances, stand_ins.MOST_LOG_DRIFT**2)
        elif not block.group_keys:
            share = np.where(behaviour.holds, stand_ins.SECANT_STEP, stand_ins.TANGENT_STEP)
            step = behaviour.span * share
            line = Move(rows, edges, edges - np.sign(x - edges) * step, -abs(x - edges) / step)
            move = _either(outside.in_gap | behaviour.is_straight, move, line)
        if shaped(block.source).input_shapes:
            move = keeping_shapes(move, self.fitted, extent, outside, columns, Tracer())
        return move, variances


def _each_rows(behaviours: Sequence[Behaviour], levels: Array) -> Behaviour:
    """One whose fields are arrays, with each row's own level's."""
    if len(behaviours) == 1:
        return behaviours[0]
    fields: Any = (
        looked_up(np.array(each), levels) for each in zip(*map(astuple, behaviours), strict=True)
    )
    found = Behaviour(*fields)
    thirds: Any = found.thirds
    return replace(found, thirds=(thirds[:, 0], thirds[:, 1]))


def _either(marks: Array, yes: Move, no: Move) -> Move:
    pairs = (yes.first, no.first), (yes.second, no.second), (yes.shares, no.shares)
    return Move(yes.rows, *(np.where(marks, *pair) for pair in pairs))


class Moves:
    """The extents of one block, for rows that have the `bounded_keys` within their ranges."""

    def __init__(
        self, whereabouts: Whereabouts, position: int, bounded_keys: Sequence[str]
    ) -> None:
        fitted, levels = whereabouts.fitted, whereabouts.positions.get(position)
        extents = (each for each in fitted.domain.extents if each.block == position and levels)
        every = (Reach(fitted, extent, levels or ()) for extent in extents)
        self.reaches = [each for each in every if each.can_be_left(bounded_keys)]
        self.moving = [each for each in self.reaches if each.moves or each.cell]

    def values(self, function: Callable[[Columns], Array], columns: Columns) -> Array:
        """`function`, (n, any), at each row's stand-ins."""
        values = function(columns)

        def moved(own: dict[str, Array]) -> list[Array]:
            moves = self._moves(own)[0]
            own |= {key: move.first for key, move in moves.items()}
            blended = {r.extent.axis.key or "": None for r in self.moving if r.blends}
            if not blended:
                return [function(own)]
            return [_blend(function, own, {key: moves[key] for key in blended}, values.shape[1])]

        return self._where_left(moved, columns, values)

    def drift_variances(self, columns: Columns) -> Array:
        """Of what the term may do where it is not followed."""
        total = self._where_left(lambda own: [self._moves(own)[1]], columns, zeros())
        for each in (r for r in self.reaches if not r.moves and not r.block.group_keys):
            if (is_empty := each.extent.lows > each.extent.highs).any():
                marks, outside = each.outside(columns)
                empty = marks & looked_up(is_empty, outside.levels)
                total = total + each.fitted.domain.spread**2 * empty
        return total

    def _where_left(self, work: Callable[..., Any], columns: Columns, others: Array) -> Array:
        if not self.moving:
            return others
        marks = reduce(or_, (each.outside(columns)[0] for each in self.moving))
        return on_rows(marks, work, columns, [others])[0]

    def _moves(self, columns: Columns) -> tuple[dict[str, Move], Array]:
        found = {each: each.outside(columns) for each in self.moving}
        steepening = {
            each: np.where(marks, 1 + 2 * outside.depths / each.extent.axis.length, 1.0)
            for each, (marks, outside) in found.items()
            if each.extent.rule == TAME
        }
        whole, moves, total = math.prod(steepening.values()), {}, zeros()
        for each, (marks, outside) in found.items():
            for key, code in each.cell.items():
                codes = np.where(marks, code, columns[key])
                moves[key] = Move(outside.rows, codes, codes, zeros())
            if each.moves:
                leverage, x = traced(whole / steepening.get(each, 1.0)), outside.values
                move, variances = each.move(outside, leverage, columns)
                moves[each.extent.axis.key or ""] = _either(marks, move, Move(x, x, x, zeros()))
                total = total + np.where(marks, variances, 0.0)
        return moves, total


def _blend(
    function: Callable[[Columns], Array], columns: Columns, moves: dict[str, Move], width: int
) -> Array:
    """As `stand_in_block`: the inputs go to their second points in the order of their shares."""
    shares = np.stack([move.shares for move in moves.values()], axis=1)
    count, sizes = len(moves), abs(shares)
    own, other = sizes[:, :, None], sizes[:, None, :]
    ranks = ((other > own) | ((other == own) & np.tri(count, k=-1, dtype=bool))).sum(axis=2)
    ordered = (shares[:, None, :] * (ranks[:, None, :] == np.arange(count)[:, None])).sum(axis=2)
    weights = -np.diff(np.hstack([zeros(1) + 1, ordered, zeros(1)]))

    def point(step: Array, some: dict[Any, Array]) -> Array:
        for j, key in enumerate(moves):
            some[key] = np.where(some["ranks",][:, j] < step, some["second", key], some[key])
        weight = (some["weights",] * (step[:, None] == np.arange(count + 1))).sum(axis=1)
        return weight[:, None] * function(some)

    named = {**columns, ("ranks",): ranks, ("weights",): weights}
    named |= {("second", key): move.second for key, move in moves.items()}
    return summed_copies(weights != 0, point, named, zeros(width))
