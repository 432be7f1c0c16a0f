"""Equal cells along an axis from 0 to 1."""

import numpy as np

from nept_gam.backends import Array

CELL_LEVELS = 13  # over 30 cells for each knot of the largest automatic spline
CELLS = 1 << CELL_LEVELS  # in which a one-input effect's partial residuals are merged


def cell_of(place: Array, count: int = CELLS) -> Array:
    """Which of `count` cells each place lies in. One beyond an end gets the cell at that end."""
    return (place * count).clip(0, count - 1).astype(np.int64)
