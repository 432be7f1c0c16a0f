"""Kernels that depend on distance alone, each with the polynomials that it leaves unpenalised.

A kernel is called on squared distances in units of 1 / `span`, and may overwrite them.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import scipy.special

from nept_gam.backends import Array, Backend, Piecewise

# The eigenbasis of r² log r depends a little on the unit of r, and least where r is mostly over 1.
_POWER_SPAN = 10.0
CORRELATIONS = ("spherical", "power exponential", "Matérn 1.5", "Matérn 2.5", "Matérn 3.5")
_MATERN_FACTORS = ((1, 1), (1 / 3, 1, 1), (1 / 15, 2 / 5, 1, 1))  # of exp(-r), highest power first
# Bernoulli's B(2n) / (2n + 1)!, from n = 7 down to 1, which leaves an error of 1e-17 up to log 2.
_DILOGARITHM = tuple(
    number / math.factorial(15 - 2 * j)
    for j, number in enumerate((7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6))
)


@dataclass(frozen=True)
class Power:
    """±rᵖ, times log r² if p is even. Duchon (1977) has p = 2 (m + s) - d; thin plates, s = 0."""

    is_definite: ClassVar[bool] = False  # it is so only for weights normal to the polynomials

    order: int  # m; polynomials of a lower degree are unpenalised
    exponent: int
    span: float = _POWER_SPAN

    @classmethod
    def usual(cls, dimension: int) -> Self:
        """The thin plate of the least order m with 2m > dimension + 1."""
        order = (dimension + 3) // 2
        return cls(order, 2 * order - dimension)

    @property
    def is_rough(self) -> bool:
        return self.exponent < 2

    @property
    def sign(self) -> int:
        return 1 if self.exponent // 2 % 2 else -1

    def __call__(self, squares: Array, xp: Array) -> Array:
        values = xp.sqrt(squares) if self.exponent % 2 else xp.log(squares)
        for _ in range(self.exponent // 2):
            values *= squares
        return values if self.sign > 0 else xp.negative(values, out=values)


@dataclass(frozen=True)
class CorrelationKernel:
    """That of a Gaussian process whose range is 1 / `span`, beside a constant or a linear trend."""

    is_definite: ClassVar[bool] = True

    order: int  # 1 or 2
    kind: int  # its place in CORRELATIONS
    power: float  # of the power exponential
    span: float

    @property
    def is_rough(self) -> bool:
        return self.kind < 2 or self.span > 1

    def __call__(self, squares: Array, xp: Array) -> Array:
        if self.kind == 1:
            squares **= self.power / 2
            return xp.exp(xp.negative(squares, out=squares), out=squares)
        r = xp.sqrt(squares, out=squares)
        if self.kind == 0:
            return _polynomial((0.5, 0, -1.5, 1), xp.minimum(r, 1.0, out=r))
        values = _polynomial(_MATERN_FACTORS[self.kind - 2], r)
        values *= xp.exp(xp.negative(r, out=r), out=r)
        return values


@dataclass(frozen=True)
class Spherical:
    """On the unit sphere, as a function of W = sin²(angle / 2), up to a positive factor.

    With m = 0 it is the spline that penalises the squared Laplacian (Wendelberger, 1981), and
    otherwise the pseudo-spline of Wahba (1981).
    """

    is_definite: ClassVar[bool] = False
    order: ClassVar[int] = 1
    span: ClassVar[float] = 0.5  # W is the square of half the chord
    is_rough: ClassVar[bool] = True  # its eigenvalues come in runs of near ties

    m: int

    def __call__(self, squares: Array, xp: Array) -> Array:
        w = xp.minimum(squares, 1 - 1e-16, out=squares)
        return _pseudo_spline(w, self.m, xp) if self.m else _laplace_spline(w, xp)


Kernel = Power | CorrelationKernel | Spherical


def _laplace_spline(w: Array, xp: Array) -> Array:
    """Li₂(1 - W) + 1 - π² / 6, by the series in -log(1 - x) at the lesser x of W and 1 - W."""
    near, far = xp.log(w), xp.log(1 - w)
    logs = xp.maximum(near, far)
    squares = logs * logs
    values = _polynomial((*_DILOGARITHM, 1), squares)
    values *= logs
    squares *= 0.25
    values += squares  # -Li₂(x)
    near *= far
    near -= math.pi**2 / 6
    near -= 2 * values
    near *= w < 0.5  # Euler's reflection
    values += near
    return xp.subtract(1 - math.pi**2 / 6, values, out=values)


def _pseudo_spline(w: Array, m: int, xp: Array) -> Array:
    """q(m) - 1 / (m + 1), where q(m) = ∫₀¹ tᵐ / √(t² + 4W (1 - t)) dt, by parts from q(0)."""
    root = xp.sqrt(w)
    before = xp.log(1 + 1 / root)
    values = 1 + 2 * (w * before - root)
    for j in range(2, m + 1):
        before, values = values, 1 / j + w * ((4 - 2 / j) * values - (4 - 4 / j) * before)
    values -= 1 / (m + 1)
    return values


def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Horner's rule in place, from the highest power."""
    values = coefficients[0] * x
    for coefficient in coefficients[1:-1]:
        values += coefficient
        values *= x
    values += coefficients[-1]
    return values


def monomials(dimension: int, order: int) -> list[tuple[int, ...]]:
    """The unpenalised polynomials, each as the inputs that it multiplies."""
    choose = itertools.combinations_with_replacement
    return [each for size in range(order) for each in choose(range(dimension), size)]


def polynomials(points: Array, order: int, xp: Array = np) -> Array:
    one, products = xp.ones(len(points)), monomials(points.shape[1], order)
    return xp.stack([math.prod((points[:, i] for i in m), start=one) for m in products], axis=1)


def lift(knots: np.ndarray, span: float = 1.0) -> np.ndarray:
    """L such that [u, ‖u‖², 1] L holds the squared distances from u to the knots, times span²."""
    return span**2 * np.vstack([-2 * knots.T, np.ones(len(knots)), (knots**2).sum(axis=1)])


def squared_distances(
    points: Array, lifted: Array, backend: Backend
) -> Iterator[tuple[slice, Array]]:
    """To the `lifted` knots, in blocks that fit the cache. None is quite zero."""
    xp = backend.xp
    lengths = (points * points).sum(axis=1)[:, None]
    extended = xp.concatenate([points, lengths, xp.ones_like(lengths)], axis=1)
    step = max(backend.chunk_bytes // (128 * lifted.shape[1]), 16)
    for start in range(0, len(points), step):
        squares = extended[start : start + step] @ lifted
        yield slice(start, start + step), xp.maximum(squares, 1e-300, out=squares)


def kernel_times(
    kernel: Kernel, points: Array, lifted: Array, weights: Array, on: Backend
) -> Array:
    values = on.xp.empty((len(points), weights.shape[1]))
    for part, squares in squared_distances(points, lifted, on):
        values[part] = kernel(squares, on.xp) @ weights
    return values


def centring(means: np.ndarray, order: int, unit: float = 1.0) -> np.ndarray:
    """From the monomials of u to those of unit · (u - means), by the binomial theorem."""
    products = monomials(len(means), order)
    powers = np.array([[each.count(j) for j in range(len(means))] for each in products])
    lost = (powers[None, :] - powers[:, None]).clip(0)
    terms = scipy.special.binom(powers[None, :], powers[:, None]) * (-means) ** lost
    return terms.prod(axis=2) * unit ** powers.sum(axis=1)


def power_pieces(
    kernel: Power, knots: np.ndarray, weights: np.ndarray, polynomial_scales: np.ndarray
) -> Piecewise:
    """Σ w |u - knot|ᵖ for odd p. The knots on each side of u give running sums of their powers."""
    order, degree, width = np.argsort(knots), kernel.exponent, weights.shape[1]
    knots, weights = knots[order], weights[order] * (kernel.sign * kernel.span**degree)
    breaks = np.r_[knots[0] - 1, knots, knots[-1] + 1]
    terms = np.zeros((degree + 1, len(knots) + 1, width + kernel.order))  # powers of u - 1/2
    for power in range(degree + 1):
        moments = math.comb(degree, power) * (0.5 - knots[:, None]) ** (degree - power) * weights
        terms[power, 1:, :width] = 2 * np.cumsum(moments, axis=0)
        terms[power, :, :width] -= terms[power, -1, :width] / 2
    terms[kernel.order :, [0, -1]] = 0  # they would be only rounding, which grows with distance
    shift = centring(np.array([-0.5]), kernel.order) * polynomial_scales
    terms[: kernel.order, :, width:] = shift[:, None]
    for done in range(degree):  # to powers of u - break, by synthetic division
        for power in range(degree - 1, done - 1, -1):
            terms[power] += (breaks[:-1, None] - 0.5) * terms[power + 1]
    terms *= np.diff(breaks)[:, None] ** np.arange(degree + 1)[:, None, None]
    coefficients = np.ascontiguousarray(terms.transpose(1, 0, 2))
    return Piecewise(breaks, coefficients, np.zeros(len(knots) + 1, np.int64), terms.shape[2])
