"""Interpolation at Chebyshev's nodes."""

import numpy as np
from numpy.polynomial import chebyshev


def chebyshev_transform(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes in (0, 1), and the matrix that turns values there into Chebyshev coefficients."""
    nodes = chebyshev.chebpts1(count)
    analysis = chebyshev.chebvander(nodes, count - 1).T * (2 / count)
    analysis[0] /= 2
    return (nodes + 1) / 2, analysis
