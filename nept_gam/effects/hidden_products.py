"""Inputs that matter only together, found by testing their products against the residuals.

A descent feels such inputs only once all of them have large scales, which among many inputs they
never do by themselves. Every product can be tested at the cost of a few matrix products.
"""

import math

import numpy as np

_MOST_ROWS = 3000  # a product that explains 2% of the residuals' variance shows on as many
_MOST_PRODUCTS = 1_500_000  # of one kind; those of 32 inputs take a tenth of a second
_FALSE_ALARM = 0.01  # the chance that some product of a kind passes on noise
_MOST_FOUND = 3  # of a kind; the descent finds their weaker relatives
_TAIL = 2.0  # in standard deviations; values are clipped there, so that no few rows decide


def hidden_inputs(values: np.ndarray, residuals: np.ndarray) -> list[int]:
    """Which columns of `values` are in the products that the residuals clearly follow.

    The products are of up to three columns or their squares, and of four columns.
    """
    values, residuals = values[:_MOST_ROWS], residuals[:_MOST_ROWS].astype(np.float32)
    lines = _standardised(_standardised(values).clip(-_TAIL, _TAIL)).astype(np.float32)
    count = lines.shape[1]
    both = np.hstack([lines, _standardised(lines**2), np.ones_like(lines[:, :1])])
    singles = np.arange(2 * count + 1)[:, None]
    pairs = np.transpose(np.triu_indices(2 * count + 1, 1))
    line_pairs = pairs[pairs[:, 1] < count]
    found: set[int] = set()
    for kinds in ([(pairs, singles), (singles, singles)], [(line_pairs, line_pairs)]):
        for left, right in [(a, b) for a, b in kinds if len(a) * len(b) <= _MOST_PRODUCTS][:1]:
            found |= _clearest(both, left, right, residuals)
    return sorted({column % count for column in found - {2 * count}})


def _clearest(
    columns: np.ndarray, left: np.ndarray, right: np.ndarray, residuals: np.ndarray
) -> set[int]:
    """Among the products of a set of columns from `left` with one from `right`."""
    by_row = np.ascontiguousarray(columns.T)
    a, b = by_row[left].prod(axis=1) * residuals, by_row[right].prod(axis=1)
    # Each sum over the root of its squares, whose tails are no heavier than normal ones.
    squares = (a @ b.T) ** 2 / np.maximum((a * a) @ (b * b).T, 1e-30)
    bar, found = 2 * math.log(squares.size / _FALSE_ALARM), set[int]()
    for _ in range(_MOST_FOUND):
        i, j = np.unravel_index(np.argmax(squares), squares.shape)
        if squares[i, j] < bar:
            break
        found |= {*left[i].tolist(), *right[j].tolist()}
        squares[np.ix_(np.isin(left, [*found]).all(1), np.isin(right, [*found]).all(1))] = 0
    return found


def _standardised(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=0)
    return centred / np.maximum(centred.std(axis=0), 1e-3)
