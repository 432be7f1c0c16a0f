"""The wide blocks of a model matrix, apart from the rest."""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from nept_gam.design.blocks import Block
from nept_gam.design.predictors import Predictors


def wide_blocks(
    blocks: Mapping[int, Block], predictors: Predictors
) -> tuple[dict[int, Block], Predictors]:
    """The wide blocks and their predictors, keyed as if they were alone."""
    firsts = [first for first, block in blocks.items() if block.is_wide]
    *starts, _ = accumulate((blocks[first].count for first in firsts), initial=0)
    alone = {start: blocks[first] for start, first in zip(starts, firsts, strict=True)}
    return alone, predictors.rekeyed(firsts, starts)


def wide_columns(blocks: Mapping[int, Block], size: int) -> np.ndarray:
    """For each of `size` raw columns, whether it is wide."""
    is_wide = np.zeros(size, bool)
    for first, block in blocks.items():
        is_wide[first : first + block.count] = block.is_wide
    return is_wide


def have_products(wide: Mapping[int, Block]) -> bool:
    """Whether the cross-product of these blocks may be more than its diagonal."""
    return len(wide) > 1 or any(block.group_count != block.count for block in wide.values())
