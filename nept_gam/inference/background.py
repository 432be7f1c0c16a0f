"""A few weighted rows that stand for a whole background, as far as one piece can tell.

They are chosen by herding (Welling, 2009) on the piece's own curves along each variable, and then
weighted so that those curves have their true means, as a survey's weights are calibrated.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from nept_gam.design.repeats import observations
from nept_gam.design.source import Columns
from nept_gam.inference.pieces import Piece, distinct_rows, positions_along, row_count

_CANDIDATES = 2048
_CURVES, _POINTS = 48, 96  # over all the variables, and on each
_MOST_PAIRED = 8  # variables, those whose curves differ most
_EXCHANGES = 96  # more gain little
_MEAN_WEIGHT = 1e4  # of the piece's own values, so that the baseline is the background's mean
# The share of the curves' variance that weights are not trusted to follow, for each variable past
# the second: a piece of more variables has more that curves through a few rows do not show.
_UNSEEN_SHARE, _LEAST_SHARE = 1e-3, 1e-7


@dataclass(frozen=True, eq=False)
class Background:
    columns: dict[str, np.ndarray]
    weights: np.ndarray  # they sum to 1

    @classmethod
    def of(cls, piece: Piece, pool: Columns, size: int) -> Self:
        """From a pool in a random order. One with up to `size` distinct rows is kept whole."""
        firsts, kinds = distinct_rows(pool)
        if len(firsts) <= size:
            return cls(observations(pool, firsts), np.bincount(kinds) / len(kinds))
        rows = firsts[: max(_CANDIDATES, 2 * size)]
        values = piece.values(observations(pool, firsts))
        values = values[: len(rows)] - values[kinds].mean(axis=0)
        curves = _features(piece, pool, rows) if piece.movers else values[:, :0]
        features = np.hstack([curves, values])
        chosen = _herded(features, size)
        share = max(_UNSEEN_SHARE * (len(piece.movers) - 2), _LEAST_SHARE)
        targets = np.hstack([curves[chosen], _MEAN_WEIGHT * values[chosen]])
        noise = share * (features**2).sum(axis=1).mean()
        return cls(observations(pool, rows[chosen]), _calibrated(targets, noise))


def _features(piece: Piece, pool: Columns, rows: np.ndarray) -> np.ndarray:
    """For those rows, what the piece's mean depends on, less its own mean over the pool.

    That is each variable's curves, and products of the shapes in which such curves differ.
    """
    found, shapes = [], []
    for place in piece.movers:
        curves = _curves(piece, place, pool)
        found.append(curves[rows].reshape(len(rows), -1))
        changes = (curves - curves.mean(axis=1, keepdims=True)).reshape(len(curves), -1)
        shapes.append(changes @ np.linalg.eigh(changes.T @ changes)[1][:, -1])
    shapes = sorted(shapes, key=np.std, reverse=True)[:_MOST_PAIRED]
    size = np.linalg.norm([shape.std() for shape in shapes])
    for first, second in combinations(shapes, 2) if size and len(shapes) > 2 else ():
        products = 2 * first * second / size
        found.append(products[rows, None] - products.mean())
    return np.hstack(found)


def _curves(piece: Piece, place: int, pool: Columns) -> np.ndarray:
    """The piece along one variable, with the others held as in a few rows, and centred.

    It has an axis for the pool, one for the held rows and one for the predictors.
    """
    along, is_factor = positions_along(piece, place, pool)
    nodes, givers = np.unique(along, return_index=True)
    if not is_factor and len(nodes) > _POINTS:
        # The last but one is the greatest, where the last stands for missing values.
        kept = np.r_[np.linspace(0, len(nodes) - 2, _POINTS - 1).round().astype(int), -1]
        nodes, givers = nodes[kept], givers[kept]
    held = min(max(_CURVES // len(piece.movers), 2), row_count(pool))
    is_own = np.arange(len(piece.names))[:, None] == place

    def sources(mixed: np.ndarray) -> np.ndarray:
        return np.where(is_own, givers[mixed // held], (mixed % held + held * place) % len(along))

    table = piece.mixed(pool, len(nodes) * held, sources).reshape(len(nodes), -1)
    curves = np.column_stack([np.interp(along, nodes, curve) for curve in table.T])
    return (curves - curves.mean(axis=0)).reshape(len(along), held, -1) / held**0.5


def _herded(features: np.ndarray, size: int) -> np.ndarray:
    """Rows whose features sum to about zero. Each of the first gives way to the best in turn."""
    chosen, squares = np.arange(size), (features**2).sum(axis=1)
    total = features[:size].sum(axis=0)
    for slot in np.arange(_EXCHANGES) % size:
        total -= features[chosen[slot]]
        costs = squares + 2 * (features @ total)
        costs[np.delete(chosen, slot)] = np.inf
        chosen[slot] = costs.argmin()
        total += features[chosen[slot]]
    return chosen


def _calibrated(features: np.ndarray, noise: float) -> np.ndarray:
    """The weights w with a sum of 1 that minimise ‖w' features‖² + noise · ‖w‖²."""
    means = features.mean(axis=0)
    left, sizes, right = np.linalg.svd(features - means, full_matrices=False)
    changes = -left @ (sizes / (sizes**2 + noise + 1e-300) * (right @ means))
    return changes - changes.mean() + 1 / len(features)
