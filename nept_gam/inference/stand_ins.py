"""What stands in for an effect's inputs where it has no data: one point, or a blend of a few.

A blend of rows of the model matrix is still linear in the coefficients, so errors, contrasts and
draws all follow from it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np

from nept_gam.backends import Array, Backend, Rows
from nept_gam.backends.arrays import picked
from nept_gam.design.blocks import Block
from nept_gam.design.terms import Design
from nept_gam.domain import Extent
from nept_gam.domain.extents import TAME, Outside
from nept_gam.effects.base import DerivedColumns
from nept_gam.effects.roles import shaped
from nept_gam.inference.behaviour import (
    FREE_SHARE,
    FREE_SHARE_OF_REACH,
    Behaviour,
    behaviour_of,
    followed,
)
from nept_gam.model.fitted import Fitted

# Shares of the range over which a tangent is taken. An effect that holds has a corner at its ends.
TANGENT_STEP, SECANT_STEP = 1e-4, 0.02
MOST_LOG_DRIFT = 1.5  # a band of 20 times the mean each way; a wider one gives absurd draws


@dataclass(frozen=True, eq=False)
class Drift:
    """An error that the coefficients do not hold: what an effect may do where it is not followed.

    Rows in one stretch share it, with a correlation of exp(-d²) for a difference d of `places`.
    """

    rows: np.ndarray
    deviations: np.ndarray
    stretches: np.ndarray
    places: np.ndarray

    @classmethod
    def shared(cls, rows: np.ndarray, deviations: np.ndarray, stretches: Any = 0) -> Self:
        return cls(rows, deviations, np.broadcast_to(stretches, len(rows)), np.zeros(len(rows)))


@dataclass(frozen=True, eq=False)
class Move:
    """In these rows, f(x) becomes (1 - share) f(first) + share f(second)."""

    rows: np.ndarray
    first: np.ndarray
    second: np.ndarray
    shares: np.ndarray


def is_followed(fitted: Fitted, extent: Extent, outside: Outside) -> bool:
    """Whether the rows are so near the ends that the effect serves as it is."""
    if extent.rule != TAME or extent.axis.groups or len(extent.gaps):
        return False
    behaviour = behaviour_of(fitted, extent, 0)
    free = min(FREE_SHARE * behaviour.persistence, FREE_SHARE_OF_REACH * behaviour.reach)
    return not behaviour.holds and outside.depths.max() <= free


def move_of(
    fitted: Fitted,
    extent: Extent,
    outside: Outside,
    columns: Mapping[str, np.ndarray],
    leverage: np.ndarray,
) -> tuple[Move, Drift | None]:
    """The term's rule, applied to the rows that have left one of its extents.

    Each row's slope may be `leverage` times those within the data, which shortens its reach.
    """
    block, x, count = fitted.design.blocks[extent.block], outside.values, len(outside.rows)
    edges = np.where(np.isfinite(outside.left), outside.left, outside.right)
    move = Move(outside.rows, x.copy(), x.copy(), np.zeros(count))
    if extent.rule == "constant":
        return replace(move, first=np.where(outside.in_gap, x, edges)), None
    variances, places = np.zeros(count), np.zeros(count)
    levels = np.zeros(count, np.int64) if block.group_keys else outside.levels
    order = np.argsort(levels, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(levels[order])) + 1):
        behaviour = behaviour_of(fitted, extent, int(levels[own[0]]))
        # A blend would be dense in all the groups, or could undo a shape.
        if block.group_keys or shaped(block.source).input_shapes:
            behaviour = replace(behaviour, trend_persistence=0.0)
        gap, end = own[outside.in_gap[own]], own[~outside.in_gap[own]]
        if extent.rule == TAME:
            if len(gap):
                variances[gap] = bridge(move, gap, outside.left[gap], outside.right[gap], behaviour)
            if len(end):
                variances[end] = level_off(move, end, edges[end], leverage[end], behaviour, extent)
            places[own] = (x[own] - edges[own]) / behaviour.wavelength
        elif not behaviour.is_straight and not block.group_keys:
            step = behaviour.span * (SECANT_STEP if behaviour.holds else TANGENT_STEP)
            move.first[end], move.shares[end] = edges[end], -abs(x[end] - edges[end]) / step
            move.second[end] = edges[end] - np.sign(x[end] - edges[end]) * step
    if extent.rule != TAME:
        return move, None
    deviations = np.sqrt(variances)
    if block.by is not None and not block.by_levels:
        deviations *= picked(columns[block.by], outside.rows)
    if fitted.family.link.name == "log":
        deviations = deviations.clip(-MOST_LOG_DRIFT, MOST_LOG_DRIFT)
    return move, Drift(outside.rows, deviations, outside.stretches, places)


def moves_to_seen_cell(fitted: Fitted, extent: Extent, outside: Outside) -> dict[str, Move]:
    """In `0 + a:b` an empty cell would be zero. It takes a seen cell's mean, as in `a:b`."""
    axis, block = extent.axis, fitted.design.blocks[extent.block]
    is_seen, count = (extent.lows <= extent.highs)[:-1], len(outside.rows)
    if fitted.design.has_intercept or axis.key is not None or block.count != len(is_seen):
        return {}
    cell = np.unravel_index(np.flatnonzero(is_seen)[-1], axis.sizes)
    return {
        key: Move(outside.rows, np.full(count, code), np.full(count, code), np.zeros(count))
        for key, code in zip(axis.groups, cell, strict=True)
    }


def level_off(
    move: Move,
    own: np.ndarray,
    edges: np.ndarray,
    leverage: np.ndarray,
    behaviour: Behaviour,
    extent: Extent,
) -> np.ndarray:
    """Follow the curve from the edge while its slope lasts, and then its trend while that does.

    The trend's slope is that of the outer third. Gives the variance of what is not followed.
    """
    x = move.first[own]
    distances = followed((x - edges) * leverage, behaviour.reach, FREE_SHARE_OF_REACH) / leverage
    reached = edges + followed(distances, behaviour.persistence)
    reached = np.where(behaviour.holds, reached.clip(extent.lows[-1], extent.highs[-1]), reached)
    lost, inner = abs(x - reached), np.where(x < edges, *behaviour.thirds)
    onward = followed(abs(edges + distances - reached), behaviour.trend_persistence)
    shares = -onward / np.maximum(abs(reached - inner), 1e-3 * behaviour.span)
    move.first[own], move.second[own] = reached, inner
    move.shares[own] = np.where(shares < -1e-12, shares, 0)  # a line needs no blend
    return behaviour.wiggle_variance(lost) + behaviour.trend_variance(lost - onward)


def bridge(
    move: Move, own: np.ndarray, left: np.ndarray, right: np.ndarray, behaviour: Behaviour
) -> np.ndarray:
    """Follow the curve from both edges, and join the two points by a straight line."""
    x = move.first[own]
    move.first[own] = first = left + followed(x - left, behaviour.persistence)
    move.second[own] = second = right - followed(right - x, behaviour.persistence)
    move.shares[own] = shares = ((x - first) / np.maximum(second - first, 1e-300)).clip(0, 1)
    lost = behaviour.wiggle_variance(x - first), behaviour.wiggle_variance(second - x)
    return (1 - shares) * lost[0] + shares * lost[1]


def stand_in_block(
    fitted: Fitted,
    fitted_block: Block,
    block: Block,
    name: str,
    columns: Mapping[str, np.ndarray],
    moves: Mapping[str, Move],
    scales: np.ndarray | None,
) -> tuple[Block, dict[str, np.ndarray]]:
    """A block with the same raw columns that reads moved inputs, and those under keys of its own.

    Inputs with two points each go from the first to the second in the order of their shares, so m
    of them need m + 1 points, and the result is continuous. `scales` multiply the centred rows.
    `block` is `fitted_block`, or an average of it whose last inputs are the same.
    """
    moves = {key: move for key, move in moves.items() if key in block.keys}
    count = len(columns[block.keys[0]])
    firsts = {key: columns[key].copy() if key in moves else columns[key] for key in block.all_keys}
    shares = np.zeros((len(moves), count))
    for own, (key, move) in zip(shares, moves.items(), strict=True):
        firsts[key][move.rows], own[move.rows] = move.first, move.shares
    if scales is None and not shares.any():
        keys = tuple(f" {name} {key}" for key in block.keys)
        if (renamed := fitted.domain.derived.get((block, name))) is None:
            renamed = fitted.domain.derived[block, name] = replace(block, keys=keys)
        return renamed, {new: firsts[key] for new, key in zip(keys, block.keys, strict=True)}
    order = np.argsort(-abs(shares), axis=0, kind="stable")
    ranks, steps = np.argsort(order, axis=0), int(np.count_nonzero(shares, axis=0).max())
    bounds = np.vstack([np.ones(count), np.take_along_axis(shares, order, 0), np.zeros(count)])
    parts, probe = [], [np.ones(1), *block.probe, *[np.zeros(1, np.int64)] * bool(block.by)]
    for step in range(steps + 1):
        inputs = dict(firsts)
        for rank, (key, move) in zip(ranks, moves.items(), strict=True):
            moved = (rank[move.rows] < step) & (move.shares != 0)
            inputs[key] = inputs[key].copy()
            inputs[key][move.rows[moved]] = move.second[moved]
        weights = (bounds[step] - bounds[step + 1]) * (1.0 if scales is None else scales)
        parts += [weights, *(inputs[key] for key in block.all_keys)]
    named = {f" {name} {j}": part for j, part in enumerate(parts)}
    means = None if scales is None else centring_means(fitted.design, fitted_block)
    blend = Block(
        _Blend(block, means, fitted_block),
        tuple(named),
        tuple(probe) * (steps + 1),
        is_wide=block.is_wide,
        flags=block.flags,
    )
    return blend, named


def centring_means(design: Design, block: Block) -> np.ndarray:
    """What centring takes from each raw column, where it draws on a constant to do so."""
    to_raw, starts = design.to_raw, design.raw_starts
    owners = np.searchsorted(starts, to_raw.sources, side="right") - 1
    is_constant = np.array([design.blocks[owner].source is None for owner in owners], bool)
    means = np.zeros(to_raw.raw_size + 1)  # the last place takes the columns with none of their own
    means[to_raw.own] = -to_raw.amounts[is_constant].sum(axis=0)
    first = starts[design.blocks.index(block)]
    return means[first : first + block.count]


@dataclass(frozen=True, eq=False)
class _Blend(DerivedColumns):
    """Σ weight · the block's raw columns. Its inputs are a weight and the block's own, in turn.

    What the weights lack of 1 goes to the `means` of the row's own level.
    """

    block: Block
    means: np.ndarray | None
    fitted_block: Block  # which knows the levels

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        keys, total = self.block.all_keys, 0.0
        for first in range(0, len(columns), len(keys) + 1):
            weights, inputs = columns[first], dict(zip(keys, columns[first + 1 :], strict=False))
            total = total + weights[:, None] * self.block.dense(inputs, len(weights), backend)
        if self.means is not None:
            rest, block = 1 - reduce(add, columns[:: len(keys) + 1]), self.fitted_block
            means = rest[:, None] * backend.to_device(self.means)
            if block.by_levels:
                counts = [copy.raw.stop - copy.raw.start for copy in block.each_copy]
                levels = backend.to_device(np.repeat(np.arange(block.copies), counts))
                means *= columns[len(keys)][:, None] == levels
            total = total + means
        return Rows.dense(total)
