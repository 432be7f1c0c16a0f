"""Chebyshev polynomials: their values on a device, and interpolation at their nodes."""

import numpy as np
from numpy.polynomial import chebyshev

from nept_gam.backends import Array, Backend


def chebyshev_rows(t: Array, degree: int, backend: Backend) -> Array:
    """T_0(t) … T_degree(t), one a row, by T_k = 2t T_(k−1) − T_(k−2)."""
    rows, twice = padded_rows(degree + 1, len(t), backend), 2 * t
    rows[0], rows[1:2] = 1, t
    for k in range(2, degree + 1):
        backend.xp.multiply(twice, rows[k - 1], out=rows[k])
        rows[k] -= rows[k - 2]
    return rows


def padded_rows(count: int, length: int, backend: Backend) -> Array:
    """Rows whose distance is an odd number of cache lines, which makes transposing them fast."""
    return backend.xp.empty((count, (length | 15) + 9))[:, :length]


def chebyshev_transform(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes in (0, 1), and the matrix that turns values there into Chebyshev coefficients."""
    nodes = chebyshev.chebpts1(count)
    analysis = chebyshev.chebvander(nodes, count - 1).T * (2 / count)
    analysis[0] /= 2
    return (nodes + 1) / 2, analysis
