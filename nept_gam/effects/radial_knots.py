"""Where a radial basis has its knots, and which combinations of their kernels it keeps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from nept_gam.backends import HOST, Array, Backend
from nept_gam.backends.panels import eigenpairs
from nept_gam.effects.base import Input
from nept_gam.effects.options import OptionError
from nept_gam.effects.radial_kernels import Kernel, Power, lift, polynomials, squared_distances
from nept_gam.errors import FormulaError

MOST_KNOTS = 10_000  # the kernel among them is dense, and then takes 800 MB
USUAL_KNOTS = 2000  # as in mgcv
_KERNEL_BUDGET = 20_000_000  # rows × knots, where the knots only stand for the points anyway
_LEAST_ON_A_LINE = 60  # knots, where each row visits them all; a line needs few for each function
_STEPS, _ROUGH_STEPS = 2, 8  # of subspace iteration; a rough kernel's eigenvalues fall slowly


class Eigenbasis(NamedTuple):
    weights: np.ndarray  # W
    values: np.ndarray  # E W, with E the kernel among the knots
    bending: np.ndarray  # W'E W, which is diagonal
    to_textbook: np.ndarray  # W times this is the UZ of Wood (2003)


def eigenbasis(
    kernel: Kernel, knots: np.ndarray, masses: np.ndarray, k: int, seed: int, ascends: bool
) -> Eigenbasis:
    """Functions in the kernel's leading eigenspace, which with its polynomials make up k.

    That is the eigenspace for points that lie at the knots in proportion to their `masses`.
    The textbook's Z is from a QR factorisation, so it matters whether U's eigenvalue `ascends`.
    """
    matrix, roots = np.empty((len(knots), len(knots))), np.sqrt(masses)[:, None]
    for part, squares in squared_distances(knots, lift(knots, kernel.span), HOST):
        block = kernel(squares, np)
        matrix[part] = block if (masses == 1).all() else block * roots[part] * roots.T
    is_slow = kernel.is_rough and (knots.shape[1] > 1 or kernel.is_definite)
    free, steps = polynomials(knots, kernel.order), _ROUGH_STEPS if is_slow else _STEPS
    count = min(k - free.shape[1] * kernel.is_definite, len(knots))
    vectors, images = _leading_eigenvectors(matrix, count, steps, seed)
    order = np.argsort(np.einsum("ij,ij->j", vectors, images))[:: 1 if ascends else -1]
    vectors, images = vectors * roots, images / roots
    allowed = textbook = np.eye(count)
    if not kernel.is_definite:
        sums = vectors.T @ free
        allowed = _normal_to(sums)
        textbook = _normal_to(sums[order])[np.argsort(order)]
    bending, rotation = np.linalg.eigh(allowed.T @ (vectors.T @ images) @ allowed)
    # Knots that nearly coincide leave directions that are only rounding.
    resolved = bending > 1e-14 * np.linalg.norm(images)
    allowed = allowed @ rotation[:, resolved]
    to_textbook = allowed.T @ textbook if resolved.all() else np.eye(resolved.sum())
    return Eigenbasis(vectors @ allowed, images @ allowed, bending[resolved], to_textbook)


def _normal_to(columns: np.ndarray) -> np.ndarray:
    return np.linalg.qr(columns, mode="complete")[0][:, columns.shape[1] :]


def _leading_eigenvectors(
    matrix: np.ndarray, k: int, steps: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The k eigenvectors U of largest magnitude, and `matrix @ U`, by subspace iteration."""
    width = 2 * k + 20
    if len(matrix) <= 2 * width:
        span, images = np.eye(len(matrix)), matrix
    else:
        images = matrix[np.random.default_rng(seed).permutation(len(matrix))[:width]].T
        for _ in range(steps):  # between them LU keeps the columns apart as well as QR, and faster
            images = matrix @ scipy.linalg.lu(images, permute_l=True, check_finite=False)[0]
        span = scipy.linalg.qr(images, mode="economic", check_finite=False)[0]
        images = matrix @ span
    values, vectors = eigenpairs(HOST.matmul(span.T, images))
    leading = vectors[:, np.argsort(-np.abs(values))[:k]]
    return span @ leading, images @ leading


def distinct_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In lexicographic order, and how often each occurs."""
    _, first, counts = np.unique(point_codes(points), return_index=True, return_counts=True)
    return points[first], counts


def point_codes(points: Array, backend: Backend = HOST) -> Array:
    """Integers that are equal where points are, and that sort them lexicographically."""
    xp, codes = backend.xp, None
    for coordinate in points.T:
        values, ranks = xp.unique(coordinate, return_inverse=True)
        if codes is not None:
            ranks = xp.unique(codes * len(values) + ranks, return_inverse=True)[1]
        codes = ranks
    return codes


def group_centres(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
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


def given_knots(inputs: Sequence[Input], k: int) -> list[np.ndarray] | None:
    """Their coordinates. Two alone are the ends of some other term's cycle or range."""
    given = [each.knots for each in inputs if each.knots is not None and len(each.knots) != 2]
    if not given:
        return None
    if len(given) < len(inputs) or len(set(map(len, given))) > 1:
        names = " and ".join(repr(each.name) for each in inputs)
        raise FormulaError(
            f"its knots are points, so knots= must give as many for each of {names}."
        )
    if len(given[0]) > MOST_KNOTS:
        raise FormulaError(f"it has {len(given[0]):,} knots, over the limit of {MOST_KNOTS:,}.")
    if (count := len(distinct_points(np.column_stack(given))[0])) < k:
        raise FormulaError(
            f"it has {count} distinct knots for k={k}. Give at least k of them, or lower k."
        )
    return given


def knot_count(kernel: Kernel, most: int | None, k: int, points: np.ndarray, row_count: int) -> int:
    if most is not None:
        if most < k:
            raise OptionError(f"max.knots={most} is less than k={k}. Raise it, or lower k.", "xt")
        return most
    if len(points) <= USUAL_KNOTS:
        return len(points)
    if points.shape[1] == 1 and not isinstance(kernel, Power):
        return min(max(5 * k, _LEAST_ON_A_LINE), USUAL_KNOTS)
    return min(max(min(_KERNEL_BUDGET // row_count, 1000), 300, 5 * k), USUAL_KNOTS)
