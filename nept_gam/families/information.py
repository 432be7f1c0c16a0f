"""Fisher's information where it has no formula: by quadrature on a grid of shapes, interpolated."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations_with_replacement, product

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.families.joint import JointFamily
from nept_gam.numerics.jets import Jet


def score_products(
    family: JointFamily, y: np.ndarray, eta: Sequence[Array], chances: np.ndarray
) -> np.ndarray:
    """The mean outer product of the scores, (K, K, grid).

    `y` has the shape of the grid and then that of the nodes, which have these `chances`.
    """
    every, rows = range(len(eta)), [np.broadcast_to(each, y.shape).ravel() for each in eta]
    with np.errstate(all="ignore"):
        variables = Jet.variables(rows, every, 1, HOST)
        density = family.log_density(y.ravel(), variables, np.ones(y.size), HOST)
    scores = np.array([density.derivative(k).reshape(y.shape) for k in every])
    return np.einsum("j...n,k...n->jk...", scores * chances, scores)


class _Entries(Mapping[tuple[int, int], Array]):
    """Those (j, k) with j ≤ k, among `count` predictors."""

    count: int

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return combinations_with_replacement(range(self.count), 2)

    def __len__(self) -> int:
        return math.comb(self.count + 1, 2)


class OnDemand(_Entries):
    """The fit of one predictor then pays only for its own entry."""

    def __init__(self, entry: Callable[[int, int], Array], count: int) -> None:
        self._entry, self.count = entry, count

    def __getitem__(self, pair: tuple[int, int]) -> Array:
        return self._entry(*pair)


class Interpolated(_Entries):
    """Each entry of a table at each row, worked out when it is asked for.

    It is linear along each of the evenly spaced `axes`, which keeps it positive definite, and
    constant beyond them. `units` multiply the scores of some predictors.
    """

    def __init__(
        self,
        table: np.ndarray,
        axes: Sequence[np.ndarray],
        points: Sequence[Array],
        units: Mapping[int, Array],
        backend: Backend,
    ) -> None:
        self._table, self._units, self._backend, self.count = table, units, backend, len(table)
        xp, first, shares = backend.xp, 0.0, []
        for axis, point in zip(axes, points, strict=True):
            place = (point - float(axis[0])) * float(1 / (axis[1] - axis[0]))
            place = xp.minimum(xp.fmax(place, 0.0), len(axis) - 1.000001)
            cell = xp.floor(place)
            first, share = first * len(axis) + cell, place - cell
            shares.append((1 - share, share))
        self._first = first.astype(np.int64)  # type: ignore[attr-defined]
        self._corners = {
            int(np.ravel_multi_index(sides, table.shape[2:])): math.prod(
                own[side] for own, side in zip(shares, sides, strict=True)
            )
            for sides in product((0, 1), repeat=len(axes))
        }

    def __getitem__(self, pair: tuple[int, int]) -> Array:
        nodes = self._backend.to_device(self._table[pair].ravel())
        entry = sum(nodes[step:][self._first] * share for step, share in self._corners.items())
        return math.prod((self._units[k] for k in pair if k in self._units), start=entry)
