"""Parts of the plane of two inputs that hold no row, though unrelated inputs would put many."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

_MOST_BINS = 20  # along an input; coarse enough that the grid reveals no row
_ROWS_A_WINDOW = 10  # an empty window of 3 × 3 cells that should hold as many is no accident
_ROWS_A_STRAY = 5  # the rows that the holes should hold, for each new row that they would mark
_STRAY_SHARE = 0.005  # of new rows from the same source, which all the holes together may mark
_MOST_PAIRS = 12  # each costs a look-up for every predicted row
DEEPEST = 3  # cells from any row, at which a row is far enough for a warning


@dataclass(frozen=True, eq=False)
class Holes:
    """A grid on the quantiles of two inputs."""

    keys: tuple[str, str]
    edges: tuple[np.ndarray, np.ndarray]
    depths: np.ndarray  # in a hole, within how many cells no row lay, up to 3; otherwise 0

    def remoteness(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Each row's depth as a share of the greatest, interpolated so that it is continuous."""
        from scipy import ndimage  # slow to import, and seldom needed

        places = [
            np.interp(columns[key], edges, np.arange(len(edges)) + 0.5)
            for key, edges in zip(self.keys, self.edges, strict=True)
        ]
        return ndimage.map_coordinates(self.depths / DEEPEST, places, order=1, mode="nearest")


def find_holes(keys: Sequence[str], sample: np.ndarray) -> tuple[Holes, ...]:
    """In a `sample` with a row for each key, those of the pairs with the most room left empty.

    The rows that are alone in their window estimate how many new rows would land in a hole (Good
    and Turing's rule), which keeps out pairs whose holes would mostly give false alarms.
    """
    size, count = sample.shape
    bins = min(int(3 * np.sqrt(count / (1.2 * _ROWS_A_WINDOW))), _MOST_BINS)
    if size < 2 or bins < 6:
        return ()
    ordered, cuts = np.sort(sample, axis=1), np.arange(1, bins) * count // bins
    edges = [np.unique(each) for each in ordered[:, cuts - 1] / 2 + ordered[:, cuts] / 2]
    cells = np.array(list(map(np.searchsorted, edges, sample)))
    first, second = np.triu_indices(size, 1)
    pairs = [
        np.bincount(cells[a] * bins + cells[b], minlength=bins**2)
        for a, b in zip(first, second, strict=True)
    ]
    counts = np.reshape(pairs, (-1, bins, bins)).astype(float)
    expected = counts.sum(axis=2)[:, :, None] * counts.sum(axis=1)[:, None, :] / count
    nearby = _windows(counts, 1)
    is_hole = (nearby == 0) & (_windows(expected, 1) >= _ROWS_A_WINDOW / 2)
    strays = ((nearby == 1) & (counts == 1)).sum(axis=(1, 2))
    worth = (expected * is_hole).sum(axis=(1, 2)) / (strays + 1)
    chosen = np.argsort(-worth.round(9), kind="stable")[:_MOST_PAIRS]
    chosen = chosen[worth[chosen] >= _ROWS_A_STRAY]
    chosen = chosen[np.cumsum(strays[chosen]) - strays[chosen] <= _STRAY_SHARE * count]
    return tuple(
        Holes(
            (keys[first[j]], keys[second[j]]),
            (edges[first[j]], edges[second[j]]),
            is_hole[j] * sum(_windows(counts[j], 1 + reach) == 0 for reach in range(DEEPEST)),
        )
        for j in chosen
    )


def _windows(grids: np.ndarray, reach: int) -> np.ndarray:
    """The sum over the cells within `reach` of each one."""
    places = np.arange(grids.shape[-1])
    near = (abs(places[:, None] - places) <= reach).astype(float)
    return near @ grids @ near
