"""A quick look at a long table, for what does not need a fair sample."""

import numpy as np

_NEIGHBOURS = 5


def stride(count: int, most: int) -> int:
    """The step that takes up to `most` of `count` rows. It is odd, as most cycles are even."""
    return -(-count // most) | 1


def neighbour_means(ordered: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """At these shares of the way along, means of five rows, from which no row can be worked out."""
    size = min(_NEIGHBOURS, len(ordered))
    count, spare = divmod(len(ordered), size)
    firsts = spare // 2 + size * np.minimum(shares * count, count - 1).astype(int)
    near = ordered[firsts[:, None] + np.arange(size)]
    return near[:, 0] + (near - near[:, :1]).mean(axis=1)
