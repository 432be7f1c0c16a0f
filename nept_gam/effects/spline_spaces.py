"""Spline spaces on [0, 1]: local B-splines, a table of boundary conditions and a penalty."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from nept_gam.backends import HOST, Piecewise, Rows
from nept_gam.numerics.lapack import solution

CLOSEST_KNOTS = 1e-11  # of the axis; closer ones differ only by rounding
# The second derivatives of 1, t, t² and t³: at t = 1, and at the two Gauss points.
_END_CURVATURE = np.array([0.0, 0, 2, 6])
_GAUSS_CURVATURE = np.array([[0, 0, 2, 3 - 3**0.5], [0, 0, 2, 3 + 3**0.5]])
_PADDING = 0.001  # of a P-spline's range at each end, as in mgcv


def bspline_pieces(knots: np.ndarray, degree: int) -> Piecewise:
    """The B-splines on `knots[degree:-degree]`, continued as straight lines at both ends."""
    breaks = knots[degree:-degree]
    count, widths = len(breaks) - 1, breaks[1:] - breaks[:-1]
    near = knots[np.arange(1, 2 * degree + 1)[:, None, None] + np.arange(count)] - breaks[:-1]
    near /= widths
    # The Cox–de Boor recursion, applied to polynomials in t rather than to values.
    # They are held by function, power and piece, so that each operation is on adjacent numbers.
    polynomials = np.zeros((degree + 1, degree + 1, count))
    polynomials[0, 0] = 1
    for order in range(1, degree + 1):
        left, right = near[degree - order : degree], near[degree : degree + order]
        share = polynomials[:order] / (right - left)
        rising = -left * share
        rising[:, 1:] += share[:, :-1]
        polynomials[:order] -= rising
        polynomials[1 : order + 1] += rising
    coefficients = np.zeros((count + 2, degree + 1, degree + 1))
    coefficients[1:-1] = polynomials.T
    first, last = coefficients[1], coefficients[-2]
    # Each end piece is as wide as its neighbour, so they have the same slope in t.
    coefficients[0, :2] = first[0] - first[1], first[1]
    coefficients[-1, :2] = last.sum(axis=0), np.arange(degree + 1) @ last
    breaks = np.concatenate([[breaks[0] - widths[0]], breaks, [breaks[-1] + widths[-1]]])
    starts = np.arange(-1, count + 1, dtype=np.int64)
    starts[0], starts[-1] = 0, count - 1
    return Piecewise(breaks, coefficients, starts, count + degree)


def even_knots(k: int, degree: int) -> np.ndarray:
    """Those of k B-splines that cover [0, 1]."""
    return np.arange(-degree, k + 1) * ((1 + 2 * _PADDING) / (k - degree)) - _PADDING


def quantiles(ascending: np.ndarray, count: int) -> np.ndarray:
    """`count` evenly spaced quantiles, the extremes among them."""
    places = np.arange(count) * (len(ascending) - 1) / (count - 1)
    below = places.astype(np.intp)
    above = np.minimum(below + 1, len(ascending) - 1)
    return ascending[below] + (places - below) * (ascending[above] - ascending[below])


@dataclass(frozen=True, eq=False)
class CubicSpace:
    """Natural or cyclic cubic splines. A coefficient is the value at a knot; P is ∫ f''²."""

    knots: np.ndarray
    cyclic: bool

    @classmethod
    def through(cls, knots: np.ndarray, cyclic: bool = False) -> Self:
        """The space on ascending knots from 0 to 1, less any that differ only by rounding."""
        inner = knots[1:-1]
        apart = (inner - knots[:-2] > CLOSEST_KNOTS) & (inner < 1 - CLOSEST_KNOTS)
        return cls(np.concatenate([[0.0], inner[apart], [1.0]]), cyclic)

    @property
    def k(self) -> int:
        return len(self.knots)

    @cached_property
    def pieces(self) -> Piecewise:
        return bspline_pieces(np.concatenate([np.zeros(3), self.knots, np.ones(3)]), 3)

    @cached_property
    def table(self) -> np.ndarray:
        """From values at the knots to the k + 2 B-splines, given two conditions at the ends."""
        k, polynomials = self.k, self.pieces.coefficients
        conditions = np.zeros((k + 2, k + 2))
        columns = self.pieces.starts[1:, None] + np.arange(4)
        conditions[np.arange(k)[:, None], columns] = polynomials[1:, 0]
        start_curvature, end_curvature = 2 * polynomials[1, 2], _END_CURVATURE @ polynomials[-2]
        values = np.eye(k + 2, k - self.cyclic)
        if self.cyclic:
            ratio = self.knots[1] / (1 - self.knots[-2])
            conditions[k:, :4] = polynomials[1, 1], start_curvature
            conditions[k:, -4:] -= ratio * polynomials[-1, 1], ratio**2 * end_curvature
            values[k - 1, 0] = 1
        else:
            conditions[k, :4], conditions[k + 1, -4:] = start_curvature, end_curvature
        return solution(conditions, values)

    @cached_property
    def root(self) -> np.ndarray:
        """B with P = B'B, from two-point Gauss quadrature, which is exact here."""
        polynomials, widths = self.pieces.coefficients[1:-1], self.knots[1:] - self.knots[:-1]
        curvature = _GAUSS_CURVATURE @ polynomials / np.sqrt(2 * widths**3)[:, None, None]
        local = self.table[np.arange(self.k - 1)[:, None] + np.arange(4)]
        return (curvature @ local).reshape(2 * self.k - 2, -1)

    @cached_property
    def null_space(self) -> np.ndarray:
        return np.ones((self.k - 1, 1)) if self.cyclic else np.array([self.knots**0, self.knots]).T


@dataclass(frozen=True, eq=False)
class BSplineSpace:
    """k B-splines, whose knots are even unless all k + degree + 1 are given."""

    k: int
    degree: int
    knots: np.ndarray | None = field(default=None, kw_only=True)

    @property
    def all_knots(self) -> np.ndarray:
        return even_knots(self.k, self.degree) if self.knots is None else self.knots

    @cached_property
    def pieces(self) -> Piecewise:
        return bspline_pieces(self.all_knots, self.degree)

    @property
    def table(self) -> np.ndarray | None:
        return None


@dataclass(frozen=True, eq=False)
class DifferenceSpace(BSplineSpace):
    """Eilers and Marx's P-splines, with a penalty on differences of coefficients."""

    differences: int

    @cached_property
    def root(self) -> np.ndarray:
        return np.diff(np.eye(self.k), self.differences, axis=0)

    @property
    def null_space(self) -> np.ndarray:
        return np.vander(np.linspace(-1, 1, self.k), self.differences, True)


class CyclicDifferenceSpace(DifferenceSpace):
    """P-splines whose last coefficient is followed by the first. k + 1 knots run from 0 to 1."""

    @property
    def all_knots(self) -> np.ndarray:
        own = np.arange(self.k) / self.k if self.knots is None else self.knots
        turns, places = np.divmod(np.arange(-self.degree, self.k + self.degree + 1), self.k)
        return turns + own[places]

    @cached_property
    def table(self) -> np.ndarray:
        return self._wrapped(self.degree)

    @cached_property
    def root(self) -> np.ndarray:
        return np.diff(self._wrapped(self.differences), self.differences, axis=0)

    @property
    def null_space(self) -> np.ndarray:
        return np.ones((self.k, min(self.differences, 1)))

    def _wrapped(self, extra: int) -> np.ndarray:
        return np.eye(self.k)[np.arange(self.k + extra) % self.k]


@dataclass(frozen=True, eq=False)
class DerivativeSpace(BSplineSpace):
    """B-splines with a penalty on the integrated square of the derivative of that `order`."""

    order: int

    @cached_property
    def root(self) -> np.ndarray:
        """B with P = B'B, from as many Gauss points a piece as make the quadrature exact."""
        polynomials = self.pieces.coefficients[1:-1, self.order :]
        widths, count = np.diff(self.pieces.breaks)[1:-1], polynomials.shape[1]
        places, weights = np.polynomial.legendre.leggauss(count)
        falling = [math.perm(power + self.order, self.order) for power in range(count)]
        slopes = np.vander((places + 1) / 2, count, True) * falling * np.sqrt(weights / 2)[:, None]
        local = slopes @ polynomials * widths[:, None, None] ** (0.5 - self.order)
        starts = np.arange(len(widths)).repeat(count)
        return HOST.expand(Rows.window(local.reshape(len(starts), -1), starts, self.k))

    @property
    def null_space(self) -> np.ndarray:
        """The polynomials of lower degree, whose coefficients Marsden's identity gives."""
        knots, sums = self.all_knots, np.zeros((self.k, self.order + 1))
        knots, sums[:, 0] = (knots - knots.mean()) / np.ptp(knots), 1
        for j in range(1, self.degree + 1):  # the symmetric sums of each function's inner knots
            sums[:, 1:] += sums[:, :-1] * knots[j : j + self.k, None]
        return sums[:, :-1]


Space = CubicSpace | DifferenceSpace | DerivativeSpace
