"""A fitted design with more columns, all of which are zero on the rows that it was fitted to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse

from nept_gam.backends import HOST
from nept_gam.data import Variable
from nept_gam.design.blocks import Block
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.kept_sums import WideSums
from nept_gam.design.main_effects import is_network
from nept_gam.design.terms import Design, Term
from nept_gam.design.width import check_size
from nept_gam.effects.base import Effect
from nept_gam.effects.continued import Continued
from nept_gam.effects.correlated_effect import CorrelatedEffect
from nept_gam.effects.factor_smooth import FactorSmooth
from nept_gam.effects.random_effect import RandomEffect
from nept_gam.effects.roles import periodic, shaped
from nept_gam.effects.spline import Spline
from nept_gam.effects.warp import Warp
from nept_gam.errors import DataError

# Steps to the length of a basis. Their pieces are quadratic, so they are closer than its knots.
_STEPS_A_COLUMN, _FEWEST_STEPS, _MOST_STEPS = 1.5, 16, 256
MOST_PIECES = 1024  # their columns are dense
_LAG = 3  # steps, over which a continuation is as rough as the curve


@dataclass(frozen=True, eq=False)
class Larger:
    """What takes the place of a block."""

    block: Block
    places: np.ndarray  # of the old raw columns of one copy, among the new
    diagonals: np.ndarray  # the effect's penalties on each of the other columns


@dataclass(frozen=True, eq=False)
class Growth:
    design: Design
    places: np.ndarray  # of the old coefficients, among the new

    @classmethod
    def of(cls, old: Design, larger: Mapping[int, Larger]) -> Self:
        """`larger` is by the block's position."""
        if not larger:
            return cls(old, np.arange(old.size))
        blocks = tuple(larger[j].block if j in larger else b for j, b in enumerate(old.blocks))
        grown = [_grown_term(t, old.blocks[t.block], larger.get(t.block)) for t in old.terms]
        design = replace(old, blocks=blocks, terms=tuple(term for term, _ in grown))
        raw = np.concatenate(
            [
                first + _raw_places(block, larger.get(j))
                for j, (first, block) in enumerate(zip(design.raw_starts, old.blocks, strict=False))
            ]
        )
        gained = sum(t.count for t in design.held_terms) - sum(t.count for t in old.held_terms)
        size = sum(term.count for term in design.terms) + old.link_count
        places, own = np.arange(old.size) + gained, np.full(size, -1)  # right for the direct links
        for span, (term, within) in zip(old.spans.values(), grown, strict=True):
            new = design.spans[term]
            places[span] = new.start + within
            if term.block in larger:
                columns = np.r_[design.raw_span(term)]
                added = np.setdiff1d(np.arange(term.count), within)
                own[new.start + added] = np.delete(columns, larger[term.block].places)
        own[places] = np.where(old.to_raw.own < 0, -1, raw[old.to_raw.own])
        amounts = np.zeros((len(old.to_raw.sources), size))
        amounts[:, places] = old.to_raw.amounts
        to_raw = ColumnMap(design.raw_starts[-1], own, raw[old.to_raw.sources], amounts)
        additions = tuple(replace(each, columns=places[each.columns]) for each in old.additions)
        wide = sum(term.count for term in design.terms if design.is_wide(term))
        check_size(
            size - wide, wide, max(design.held_terms or design.terms, key=lambda t: t.count).label
        )
        return cls(replace(design, to_raw=to_raw, additions=additions), places)

    def padded(self, values: np.ndarray) -> np.ndarray:
        """Values for the old coefficients, along the first axis, with zeros for the new."""
        whole = np.zeros((self.design.size, *values.shape[1:]))
        whole[self.places] = values
        return whole

    @property
    def _narrow_size(self) -> int:
        return sum(term.count for term in self.design.held_terms) + self.design.link_count

    def narrow(self, products: np.ndarray) -> np.ndarray:
        """Likewise for those among the narrow columns."""
        whole, places = np.zeros((self._narrow_size,) * 2), self.places[: len(products)]
        whole[np.ix_(places, places)] = products
        return whole

    def wide(self, sums: WideSums) -> WideSums:
        """And for the wide columns. A new group's columns join the tiers of the others'."""
        design, split = self.design, self._narrow_size
        narrow, wide = np.split(self.places, [len(sums.across)])
        count, wide = design.size - split, wide - split
        across, tiers = np.zeros((split, count)), np.zeros(count, np.int64)
        across[np.ix_(narrow, wide)], tiers[wide] = sums.across, sums.tiers
        for term, span in design.spans.items():
            if design.is_wide(term) and (block := design.blocks[term.block]).group_count:
                own = tiers[span.start - split : span.stop - split]
                own[:] = np.resize(own[: block.count // block.group_count], len(own))
        entries = sums.within.tocoo()
        places = wide[entries.row], wide[entries.col]
        within = scipy.sparse.csr_array((entries.data, places), (count, count))
        if (mixing := sums.mixing) is not None:
            mixing = np.zeros((*mixing.shape[:2], count))
            mixing[..., wide] = sums.mixing
        return WideSums(across, within, tiers, mixing)


def _raw_places(old: Block, larger: Larger | None) -> np.ndarray:
    if larger is None:
        return np.arange(old.count)
    firsts = [copy.raw.start for copy in larger.block.each_copy]
    return np.add.outer(firsts, larger.places).ravel()


def _grown_term(term: Term, old: Block, larger: Larger | None) -> tuple[Term, np.ndarray]:
    """With the places of its old columns among the new. Groups stay in their order."""
    if larger is None:
        return term, np.arange(term.count)
    count = term.count + larger.diagonals.shape[1]
    within = larger.places if old.group_keys else np.arange(term.count)
    diagonals = np.zeros((len(term.sp), count))
    diagonals[:, within] = term.diagonals
    diagonals[: len(larger.diagonals), np.delete(np.arange(count), within)] = larger.diagonals
    return replace(term, count=count, diagonals=diagonals), within


def takes_new_groups(design: Design, position: int) -> bool:
    """Whether that block has a prior for them."""
    block = design.blocks[position]
    is_known = isinstance(block.source, RandomEffect | CorrelatedEffect | FactorSmooth)
    return is_known and all(t.fixed_diagonal.all() for t in design.terms if t.block == position)


def with_new_groups(block: Block, variables: Mapping[str, Variable]) -> Larger | None:
    """Of a block that `takes_new_groups`. None if its variables have no new level."""
    old, count = block.source, block.count // block.copies
    counts = [len(variables[key].levels or ()) for key in block.group_keys]
    source: Effect
    if isinstance(old, RandomEffect):
        sizes = tuple(len(variables[key].levels or ()) or None for key in block.keys)
        source, before = replace(old, level_counts=sizes), [n for n in old.level_counts if n]
        cells = np.unravel_index(np.arange(count), before, "F")
        places = np.ravel_multi_index(cells, counts, order="F")
    else:
        assert isinstance(old, CorrelatedEffect | FactorSmooth)
        source, places = replace(old, level_count=counts[0]), np.arange(count)
    if (size := math.prod(counts) * old.group_width) == count:
        return None
    check_size(0, size * block.copies, f"the random effect of {block.group_keys[0]}")
    diagonals = np.delete(source.diagonal_form().diagonals, places, axis=1)
    return Larger(replace(block, source=source), places, diagonals)


def continuable(
    block: Block, variable: Variable, ends: np.ndarray, lambdas: np.ndarray
) -> tuple[Continued, np.ndarray] | None:
    """A plain curve with any pieces that it has, and the ends of its own basis along its axis.

    `ends` are those of the rows that the basis was made on. Its prior under `lambdas` sets that of
    the pieces, so a curve with no penalty has none.
    """
    source = block.source
    is_plain = isinstance(source, Effect) and source.centred and len(block.keys) == 1
    if not is_plain or variable.levels or variable.width > 1 or ends[0] == ends[1]:
        return None
    if block.level_blocks or block.is_wide or is_network(block) or shaped(source).input_shapes:
        return None
    assert isinstance(source, Effect)
    curve = source.curve if isinstance(source, Continued) else source
    if periodic(curve).periodic_inputs:
        return None
    axis, reach = Warp.linear(ends), np.array([0.0, 1.0])
    if isinstance(curve, Spline) and isinstance(curve.axis, Warp):  # given knots may go further
        places = np.r_[curve.axis(ends), curve.space.pieces.breaks[[1, -2]]]
        axis, reach = curve.axis, np.array([places.min(), places.max()])
    if isinstance(source, Continued):
        return source, reach
    diagonals, count = curve.diagonal_form().diagonals, block.count // block.copies
    if not len(diagonals) or not (lambdas := lambdas[: len(diagonals)]).all():
        return None
    steps = int(np.clip(_STEPS_A_COLUMN * count, _FEWEST_STEPS, _MOST_STEPS))
    grid = np.linspace(axis(ends[0]), axis(ends[1]), steps + 1)
    x = axis.centre + axis.spread * grid if axis.is_linear else axis.inverse(grid)
    values = Block(curve, block.keys, block.probe, block.rotation).dense(
        {block.keys[0]: x}, len(x), HOST
    )
    bends = np.mean((values[2 * _LAG :] - 2 * values[_LAG:-_LAG] + values[: -2 * _LAG]) ** 2, 0)
    # Where f'' is white noise, a second difference has 2 lag³ / 3 times a coefficient's variance.
    precisions = np.where(diagonals.any(axis=0), lambdas @ diagonals, np.inf)
    shares = diagonals @ (bends / precisions**2) * 3 / (2 * _LAG**3)
    if not (variance := shares @ lambdas) > 0:
        return None
    step = float(grid[1] - grid[0])
    return Continued(curve, axis, step, np.empty(0), np.empty(0), shares / variance**2), reach


def with_pieces(
    block: Block, curve: Continued, reach: np.ndarray, variable: Variable, label: str
) -> Larger | None:
    """With as many as cover the variable's range. For one step, the basis serves as it is."""
    starts, sides = [curve.starts], [curve.sides]
    with np.errstate(all="ignore"):
        places = curve.axis(np.array([variable.low, variable.high]))
    for side, end, place, x in zip(
        (-1, 1), reach, places, (variable.low, variable.high), strict=True
    ):
        held, needed = int((curve.sides == side).sum()), side * (place - end) / curve.step - 1
        if not needed + sum(map(len, starts)) - held <= MOST_PIECES:
            raise DataError(
                f"{variable.expression.name!r} reaches {variable.decode(np.array([x]))[0]} in the "
                f"new rows, too far beyond the basis of {label} to continue it: the limit is "
                f"{MOST_PIECES:,} added pieces. Correct that value, or fit again on all the rows."
            )
        numbers = np.arange(held, max(math.ceil(needed), 0)) + 1
        starts.append(end + side * curve.step * numbers)
        sides.append(np.full(len(numbers), float(side)))
    if not (count := sum(map(len, starts[1:]))):
        return None
    source = replace(curve, starts=np.concatenate(starts), sides=np.concatenate(sides))
    # The block's own rotation, since on another processor a new one may have other signs.
    rotation = block.rotation
    if rotation is not None:
        rotation = scipy.sparse.block_diag([rotation, np.eye(count)]).toarray()
    larger = replace(block, source=source, rotation=rotation)
    return Larger(
        larger, np.arange(block.count // block.copies), np.outer(curve.stiffness, np.ones(count))
    )
