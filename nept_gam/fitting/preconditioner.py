"""An approximation to the wide terms' own block of H that is cheap to invert.

A term whose columns belong to groups is nearly diagonal. Any other, such as a wide network, has
a cross-product whose spectrum falls quickly, and gets a randomised Nyström approximation of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

from nept_gam.design.gram import Gram

_FIRST_RANK = 128
_MOST_SKETCH_ENTRIES = 17_000_000


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """P = D^½ (I + basis diag(gains) basis') D^½, with orthonormal columns in `basis`."""

    diagonal: np.ndarray
    basis: np.ndarray
    gains: np.ndarray

    def solve(self, right: np.ndarray) -> np.ndarray:
        if not len(self.gains):
            return right / self.diagonal[:, None]
        return self._power(right / self._roots, -1) / self._roots

    def root_times(self, right: np.ndarray) -> np.ndarray:
        """L @ right, where L L' = P."""
        return self._roots * self._power(right, 0.5)

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.diagonal).sum() + np.log1p(self.gains).sum())

    @cached_property
    def removed(self) -> np.ndarray:
        """C with P⁻¹ = D⁻¹ - C C'."""
        return self.basis * np.sqrt(self.gains / (1 + self.gains)) / self._roots

    @cached_property
    def inverse_diagonal(self) -> np.ndarray:
        return 1 / self.diagonal - np.einsum("ij,ij->i", self.removed, self.removed)

    def squared_traces(self, diagonals: np.ndarray) -> np.ndarray:
        """trace(P⁻¹ E_j P⁻¹ E_k) for the diagonal matrices in the rows of `diagonals`."""
        single = 2 * self.inverse_diagonal / self.diagonal - 1 / self.diagonal**2
        traces = (diagonals * single) @ diagonals.T
        if len(self.gains):
            used = np.flatnonzero(diagonals.any(axis=1))
            inner = np.array(
                [((self.removed.T * diagonals[j]) @ self.removed).ravel() for j in used]
            )
            traces[np.ix_(used, used)] += inner @ inner.T
        return traces

    @cached_property
    def _roots(self) -> np.ndarray:
        return np.sqrt(self.diagonal)[:, None]

    def _power(self, right: np.ndarray, power: float) -> np.ndarray:
        return right + self.basis @ (
            ((1 + self.gains) ** power - 1)[:, None] * (self.basis.T @ right)
        )


class Sketch:
    """The leading eigenvectors of one term's cross-product, scaled by the shape of its penalty."""

    def __init__(self, span: slice, shape: np.ndarray) -> None:
        self.span, self._roots = span, np.sqrt(shape / shape.mean())[:, None]
        self.vectors, self.values = np.empty((len(shape), 0)), np.empty(0)

    def reach(self, gram: Gram, level: float) -> None:
        """Take a higher rank, while there is room, until what is left out is below `level`."""
        most = min(len(self._roots), max(_MOST_SKETCH_ENTRIES // len(self._roots), _FIRST_RANK))
        while len(self.values) < most and (not len(self.values) or self.values[0] > level):
            self._redo(gram, min(most, max(_FIRST_RANK, 3 * len(self.values))))

    def _redo(self, gram: Gram, rank: int) -> None:
        size, known = self.vectors.shape
        tests = np.random.default_rng(rank).standard_normal((size, rank)) / np.sqrt(size)
        tests[:, :known] = self.vectors
        images = np.empty((size, rank))
        for part in np.array_split(np.arange(rank), 1 + rank // 400):
            padded = np.zeros((len(gram.wide_diagonal), len(part)))
            padded[self.span] = tests[:, part] / self._roots
            images[:, part] = gram.times_within_wide(padded)[self.span] / self._roots
        values, vectors = np.linalg.eigh(tests.T @ images)
        del tests
        # Directions that rounding hides get a harmless, tiny eigenvalue.
        images = images @ (vectors / np.sqrt(np.maximum(values, 1e-13 * values[-1] + 1e-300)))
        basis, corner = scipy.linalg.qr(images, mode="economic", overwrite_a=True)
        del images
        self.values, vectors = np.linalg.eigh(corner @ corner.T)
        self.vectors = basis @ vectors


def precondition(gram: Gram, penalty: np.ndarray, sketches: Sequence[Sketch]) -> Preconditioner:
    """`penalty` and the sketches' spans are over the wide columns."""
    diagonal, bases, gains = gram.wide_diagonal.clip(0) + penalty, [], []
    for sketch in sketches:
        level = float(penalty[sketch.span].mean())
        sketch.reach(gram, level)
        # What the sketch leaves out of the trace is spread evenly.
        left_out = max(gram.wide_diagonal[sketch.span].sum() - sketch.values.sum(), 0)
        raised = 1 + min(left_out / len(sketch.vectors), max(sketch.values[0], 0)) / level
        diagonal[sketch.span] = raised * penalty[sketch.span]
        matters = sketch.values > 1e-5 * level
        bases.append(np.zeros((len(penalty), matters.sum())))
        bases[-1][sketch.span] = sketch.vectors[:, matters]
        gains.append(sketch.values[matters] / (raised * level))
    basis = bases[0] if len(bases) == 1 else np.hstack([np.empty((len(penalty), 0)), *bases])
    return Preconditioner(diagonal, basis, np.concatenate([np.empty(0), *gains]))
