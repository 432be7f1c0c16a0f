"""Thin-plate regression splines (Wood, 2003): `s(x, z)` and bs="tp"."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.linalg

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.backends.panels import eigenpairs
from nept_gam.effects.base import Input, PartialResiduals
from nept_gam.effects.cells import CELLS, cell_of
from nept_gam.effects.options import shrinkage_note, whole_number
from nept_gam.effects.penalties import DiagonalForm
from nept_gam.effects.roles import Adapting, Interpolating
from nept_gam.effects.scaling import penalty_factor, row_norms
from nept_gam.effects.spline_fits import CLEAR_GAIN, attempt, best_of, usable
from nept_gam.effects.warp import Warp, extremeness, ramp
from nept_gam.errors import FormulaError

_MOST_INPUTS = 5  # the unpenalised polynomials multiply with each: 56 for five
_MOST_K = 1000  # half of the knots
_MOST_KNOTS = 2000  # as in mgcv; the kernel among them is dense
_KERNEL_BUDGET = 20_000_000  # rows × knots, where the knots only stand for the points anyway
_UNLIKE_RANGES = (25, 100)  # one input's range over another's, where scaling starts and is full
# The eigenbasis of r² log r depends a little on the unit of r, and least where r is mostly over 1.
_SPAN = 10.0


@dataclass(frozen=True, eq=False)
class ThinPlate(Adapting, Interpolating):
    """Φ = [η(‖u - knots‖) W, polynomials of u], where u is the input on its axes."""

    axes: tuple[Warp, ...]
    knots: np.ndarray  # (knots, inputs)
    weights: np.ndarray  # W
    polynomial_scales: np.ndarray
    bending: np.ndarray  # the diagonal penalty on W's columns
    rows_repeat: bool
    rescaled: bool  # the inputs do not share one unit of distance
    few_values: int | None

    @classmethod
    def learn(cls, inputs: Sequence[Input], *, k: object = None) -> Self:
        if len(inputs) > _MOST_INPUTS:
            raise FormulaError(
                f"it has {len(inputs)} inputs, over the limit of {_MOST_INPUTS}. Use nn() for more."
            )
        nullity = len(_monomials(len(inputs)))
        default = nullity + (8, 27, 100)[min(len(inputs), 3) - 1]
        size = default if k is None else whole_number("k", k, nullity + 1, _MOST_K)
        return cls._on(inputs, [extremeness(each.distinct) for each in inputs], size)

    @classmethod
    def _on(cls, inputs: Sequence[Input], taming: Sequence[float], k: int) -> Self:
        axes, rescaled = _axes(inputs, taming)
        points = np.column_stack([w(each.sample) for w, each in zip(axes, inputs, strict=True)])
        _, first, counts = np.unique(_point_codes(points.T), return_index=True, return_counts=True)
        knots, masses, row_count = points[first], np.ones(len(first)), inputs[0].row_count
        if len(knots) > _MOST_KNOTS:
            count = min(max(min(_KERNEL_BUDGET // row_count, 1000), 300, 5 * k), _MOST_KNOTS)
            knots, counts = _group_centres(knots, count)
            masses = counts / counts.mean()
        polynomials = _polynomials(knots, np)
        weights, values, bending = _eigenbasis(knots, masses, polynomials, min(k, len(knots)))
        block = np.hstack([values, polynomials])
        norms = np.sqrt(counts @ block**2 / counts.sum())
        scales = 1 / np.where(norms > 0, norms, 1)
        radial, polynomial = scales[: len(bending)], scales[len(bending) :]
        bending *= radial**2
        if len(bending):
            bending *= penalty_factor(bending, row_norms(block * scales).max())
        rows_repeat = len(first) == len(knots) and row_count > 4 * len(knots)
        few = len(knots) if len(knots) < k else None
        return cls(axes, knots, weights * radial, polynomial, bending, rows_repeat, rescaled, few)

    @cached_property
    def _lifted_knots(self) -> np.ndarray:
        return _lift(self.knots)

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        xp = backend.xp
        points = xp.stack([w(x, backend) for w, x in zip(self.axes, columns, strict=True)], axis=1)
        if not self.rows_repeat or len(points) < 2:
            return Rows.dense(self._evaluate(points, backend))
        codes = _point_codes(points.T, backend)
        _, first, inverse = xp.unique(codes, return_index=True, return_inverse=True)
        return Rows.dense(self._evaluate(points[first], backend)[inverse])

    def _evaluate(self, points: Array, backend: Backend) -> Array:
        xp, width = backend.xp, len(self.bending)
        lifted, weights = backend.constant(self._lifted_knots), backend.constant(self.weights)
        block = xp.empty((len(points), width + len(self.polynomial_scales)))
        block[:, width:] = _polynomials(points, xp) * backend.constant(self.polynomial_scales)
        for part, kernel in _kernel_blocks(points, lifted, backend):
            block[part, :width] = kernel @ weights
        return block

    @property
    def penalties(self) -> tuple[np.ndarray, ...]:
        return tuple(self.diagonal_form().diagonals)

    def diagonal_form(self) -> DiagonalForm:
        if len(self.bending) == 0:
            return DiagonalForm(None, np.zeros((0, self._k)))
        return DiagonalForm(None, np.pad(self.bending, (0, len(self.polynomial_scales)))[None, :])

    @property
    def _k(self) -> int:
        return len(self.bending) + len(self.polynomial_scales)

    @property
    def _is_warped(self) -> bool:
        return not all(axis.is_linear for axis in self.axes)

    @property
    def description(self) -> str:
        note = ", warped input" if self._is_warped else ", rescaled inputs" * self.rescaled
        return f"tp, k={self._k}{shrinkage_note(self.few_values)}{note}"

    def even_grid(self, count: int) -> np.ndarray:
        """Values evenly spaced along the first input's axis."""
        return self.axes[0].inverse(np.linspace(0, 1, count))

    @property
    def adapts(self) -> bool:
        return self._is_warped and len(self.axes) == 1 and bool(self.penalties)

    @property
    def complexity(self) -> float:
        return CLEAR_GAIN * self._is_warped

    def cells(self, columns: Sequence[Array], backend: Backend = HOST) -> tuple[Array, int]:
        return cell_of(self.axes[0](columns[0], backend)), CELLS

    def refine(self, inputs: Sequence[Input], residuals: Sequence[PartialResiduals]) -> Self:
        if not self.adapts or not (levels := usable(residuals)):
            return self
        if (plain := self._on(inputs, [0.0], self._k))._k < self._k:
            return self
        return best_of([attempt(self, levels), attempt(plain, levels)]).effect


def _axes(inputs: Sequence[Input], taming: Sequence[float]) -> tuple[tuple[Warp, ...], bool]:
    """Maps that keep distances in proportion, as far as that hides none of the inputs."""
    ranges = np.array([np.ptp(each.distinct) or 1.0 for each in inputs])
    scaling = max(*taming, ramp(ranges.max() / ranges.min(), *_UNLIKE_RANGES))
    lengths, axes = (ranges / ranges.max()) ** (1 - scaling), []
    for each, strength, length in zip(inputs, taming, lengths, strict=True):
        warp = Warp.taming(each.distinct, strength)
        axes.append(replace(warp, after=warp.after * length))
    return tuple(axes), scaling > 0 and len(inputs) > 1


def _order(dimension: int) -> int:
    """The order m of the penalised derivatives: the least with 2m > dimension + 1."""
    return (dimension + 3) // 2


def _monomials(dimension: int) -> list[tuple[int, ...]]:
    """The unpenalised polynomials, each as the inputs that it multiplies."""
    choose = itertools.combinations_with_replacement
    return [each for size in range(_order(dimension)) for each in choose(range(dimension), size)]


def _polynomials(points: Array, xp: Array) -> Array:
    one = xp.ones(len(points))
    monomials = _monomials(points.shape[1])
    return xp.stack([math.prod((points[:, i] for i in m), start=one) for m in monomials], axis=1)


def _lift(knots: np.ndarray) -> np.ndarray:
    """L such that [u, ‖u‖², 1] L holds the squared distances from u to the knots."""
    return _SPAN**2 * np.vstack([-2 * knots.T, np.ones(len(knots)), (knots**2).sum(axis=1)])


def _kernel_blocks(points: Array, lifted: Array, backend: Backend) -> Iterator[tuple[slice, Array]]:
    """η up to a constant (r³, or r² log r in even dimensions), in blocks that fit the cache."""
    xp, dimension = backend.xp, points.shape[1]
    lengths = (points * points).sum(axis=1)[:, None]
    extended = xp.concatenate([points, lengths, xp.ones_like(lengths)], axis=1)
    step = max(backend.chunk_bytes // (128 * lifted.shape[1]), 16)
    for start in range(0, len(points), step):
        squares = extended[start : start + step] @ lifted
        xp.maximum(squares, 1e-300, out=squares)
        kernel = xp.sqrt(squares) if dimension % 2 else xp.log(squares)
        kernel *= squares
        yield slice(start, start + step), kernel


def _eigenbasis(
    knots: np.ndarray, masses: np.ndarray, polynomials: np.ndarray, k: int
) -> tuple[np.ndarray, ...]:
    """W, EW and the diagonal W'EW, for W normal to polynomials in E's leading eigenspace.

    That is the eigenspace for points that lie at the knots in proportion to their `masses`.
    """
    kernel, roots = np.empty((len(knots), len(knots))), np.sqrt(masses)[:, None]
    for part, block in _kernel_blocks(knots, _lift(knots), HOST):
        kernel[part] = block if (masses == 1).all() else block * roots[part] * roots.T
    vectors, images = _leading_eigenvectors(kernel, k)
    vectors, images = vectors * roots, images / roots
    allowed = np.linalg.qr(vectors.T @ polynomials, mode="complete")[0][:, polynomials.shape[1] :]
    bending, rotation = np.linalg.eigh(allowed.T @ (vectors.T @ images) @ allowed)
    # Knots that nearly coincide leave directions that are only rounding.
    resolved = bending > 1e-14 * np.linalg.norm(images)
    allowed = allowed @ rotation[:, resolved]
    return vectors @ allowed, images @ allowed, bending[resolved]


def _leading_eigenvectors(matrix: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k eigenvectors U of largest magnitude, and `matrix @ U`, by subspace iteration."""
    width = 2 * k + 20
    if len(matrix) <= 2 * width:
        span, images = np.eye(len(matrix)), matrix
    else:
        images = matrix[np.random.default_rng(0).permutation(len(matrix))[:width]].T
        for _ in range(2):  # between steps LU keeps the columns apart as well as QR, and faster
            images = matrix @ scipy.linalg.lu(images, permute_l=True, check_finite=False)[0]
        span = scipy.linalg.qr(images, mode="economic", check_finite=False)[0]
        images = matrix @ span
    values, vectors = eigenpairs(HOST.matmul(span.T, images))
    leading = vectors[:, np.argsort(-np.abs(values))[:k]]
    return span @ leading, images @ leading


def _point_codes(coordinates: Array, backend: Backend = HOST) -> Array:
    """Integers that are equal where points are, and that sort them lexicographically."""
    xp, codes = backend.xp, None
    for coordinate in coordinates:
        values, ranks = xp.unique(coordinate, return_inverse=True)
        if codes is not None:
            ranks = xp.unique(codes * len(values) + ranks, return_inverse=True)[1]
        codes = ranks
    return codes


def _group_centres(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The means and sizes of `count` compact groups, found by repeated splitting.

    Means give nearly the basis of all the points, so a fit does not jump where they take over.
    """
    centres, sizes, groups = [], [], [(points, count)]
    while groups:
        group, share = groups.pop()
        if share == 1:
            centres.append(group.mean(axis=0))
            sizes.append(len(group))
            continue
        order = np.argsort(group[:, np.argmax(np.ptp(group, axis=0))], kind="stable")
        cut = len(group) * (share // 2) // share
        groups += [(group[order[:cut]], share // 2), (group[order[cut:]], share - share // 2)]
    return np.array(centres), np.array(sizes)
