"""The designs of several linear predictors, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import numpy as np

from nept_gam.design.blocks import Block
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.predictors import Predictors
from nept_gam.design.terms import Design


@dataclass(frozen=True, eq=False)
class JointDesign:
    """The narrow columns of all the designs come first, and then their wide ones."""

    blocks: dict[int, Block]  # by first raw column
    to_raw: ColumnMap
    predictors: Predictors
    places: list[np.ndarray]  # of each design's columns

    @classmethod
    def of(cls, designs: Sequence[Design], coupled: bool, chosen: Sequence[ColumnMap] = ()) -> Self:
        """`chosen` has a map for each design in the place of its own, as for some of its terms."""
        owns = chosen or [design.to_raw for design in designs]
        *firsts, raw_size = accumulate((own.raw_size for own in owns), initial=0)
        blocks, owners, maps, is_wide = dict[int, Block](), dict[int, int](), [], []
        for k, (design, own, first) in enumerate(zip(designs, owns, firsts, strict=True)):
            needed = design.placed_blocks(own if chosen else None)
            placed = {first + at: block for at, block in needed.items()}
            blocks, owners = blocks | placed, owners | dict.fromkeys(placed, k)
            moved = np.where(own.own < 0, -1, own.own + first)
            maps.append(replace(own, raw_size=raw_size, own=moved, sources=own.sources + first))
            wide_count = sum(term.count for term in design.terms if design.is_wide(term))
            is_wide.append(np.arange(design.size) >= design.size - wide_count)
        order = np.argsort(np.concatenate(is_wide), kind="stable")
        places = np.split(np.argsort(order), np.cumsum([design.size for design in designs])[:-1])
        predictors = Predictors(len(designs), coupled and len(designs) > 1, owners)
        return cls(blocks, ColumnMap.side_by_side(maps).keep(order), predictors, places)

    @classmethod
    def of_copies(cls, design: Design, count: int) -> Self:
        """For that many coupled predictors with one design."""
        joint = cls.of([design] * count, True)
        are_alike = len(design.held_terms) == len(design.terms)
        # Wide blocks are told apart by identity.
        blocks = {at: replace(own) if own.is_wide else own for at, own in joint.blocks.items()}
        predictors = replace(joint.predictors, are_alike=are_alike)
        return replace(joint, blocks=blocks, predictors=predictors)

    def placed(self, values: np.ndarray, k: int) -> np.ndarray:
        """Values for the columns of design k, along the last axis, with zeros for the others'."""
        whole = np.zeros((*values.shape[:-1], self.to_raw.size))
        whole[..., self.places[k]] = values
        return whole

    def joined(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """One vector from one for each design."""
        return np.sum([self.placed(own, k) for k, own in enumerate(values)], axis=0)
