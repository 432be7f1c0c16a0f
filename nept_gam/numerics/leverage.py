"""Powers of I − H for many small blocks H of a hat matrix, which undo the residuals' shrinking."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_LEAST_SPARE = 0.01  # of 1 − h. With less, a residual tells little, and would be magnified tenfold
_LARGEST_SERIES = 0.3  # of a block's norm; beyond it, eigenvectors are quicker than the terms
_ROUNDING = 1e-11


class Stretch(NamedTuple):
    """For each power and block, g(H) v, where 1 + h g(h) = (1 − h)^−power.

    Residuals keep next to nothing of the errors along eigenvectors whose h is nearly 1. Those are
    listed, each with the share of its variance that is lost.
    """

    values: np.ndarray
    blocks: np.ndarray
    vectors: np.ndarray
    leverages: np.ndarray
    shares: np.ndarray


def stretch(hats: np.ndarray, vectors: np.ndarray, powers: Sequence[float]) -> Stretch:
    """`hats` are (blocks, m, m), and `vectors` are (blocks, m)."""
    norms = np.sqrt(np.einsum("bij,bij->b", hats, hats))
    high = np.flatnonzero(norms > _LARGEST_SERIES)
    largest = norms.max(where=norms <= _LARGEST_SERIES, initial=_ROUNDING)
    power = np.reshape(powers, (-1, 1, 1))
    term, factor = vectors * (norms <= _LARGEST_SERIES)[:, None], power
    values = factor * term
    for k in range(2, 1 + math.ceil(math.log(_ROUNDING, largest))):
        term, factor = np.einsum("bij,bj->bi", hats, term), factor * (power + k - 1) / k
        values += factor * term
    leverages, axes = np.linalg.eigh(hats[high])
    leverages = leverages.clip(_ROUNDING)
    factors = np.expm1(-power * np.log1p(-leverages.clip(max=1 - _LEAST_SPARE))) / leverages
    along = np.einsum("bij,bi->bj", axes, vectors[high])
    values[:, high] = np.einsum("bij,pbj->pbi", axes, factors * along)
    shares = (1 - (1 - leverages) / _LEAST_SPARE).clip(0, 1)
    own, j = np.nonzero(shares)
    return Stretch(values, high[own], axes[own, :, j], leverages[own, j], shares[own, j])
