"""The preconditioner where a wide term has a sparse penalty. It is exact as often as the other.

M holds the penalties, and the cross-products of terms on the same or nested groups. Centring adds
a few outer products to that, and a network its sketch. With S = diag(penalty) Q, "the diagonal of
the inverse" is that of P⁻¹ Q, and each E of a trace stands for E Q.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from nept_gam.backends import Array
from nept_gam.design.coupling import Coupling
from nept_gam.numerics.sparse_cholesky import SparseCholesky
from nept_gam.solvers.preconditioner import InverseParts, Preconditioner, Sketch, sketched
from nept_gam.solvers.products import WideProducts

_GROWTH = 1e-4  # of a penalty, for a difference of traces; its error is about that share


@dataclass(frozen=True, eq=False)
class CoupledPreconditioner(Preconditioner):
    """R is the inverse of M's sparse Cholesky factor, which stays on the host."""

    factor: SparseCholesky
    coupling: scipy.sparse.csr_array  # Q
    _slopes: dict[bytes, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        products: WideProducts,
        penalty: np.ndarray,
        sketches: Sequence[Sketch],
        like: SparseCholesky | None,
    ) -> Self | None:
        """None if C is seen not to be positive definite. `like` is the last factor."""
        gram, backend = products.gram, products.backend
        coupling = _matrix_of(products.coupling, len(penalty))
        diagonal = gram.unmixed_diagonal + penalty * coupling.diagonal()
        basis, gains = sketched(products, penalty, sketches, diagonal)
        if not (diagonal > 0).all():
            return None
        matrix = scipy.sparse.csr_array(products.linked + _scaled(coupling, penalty))
        matrix.setdiag(diagonal)
        if not ((factor := SparseCholesky.of(matrix, like)).pivots > 0).all():
            return None
        if gram.mixing is not None:
            mixing, is_exact = gram.mixing, gram.wide_times is None
            if not is_exact:  # only what M holds in full can be centred
                piece = connected_components(matrix, directed=False)[1]
                mixing = mixing * np.isin(piece, piece[np.diff(coupling.indptr) > 1])
            vectors, values = _whitened(factor, mixing)
            if is_exact and values.min() <= -1:
                return None
            kept = (values > -1) & (abs(values) > 1e-12)
            basis = backend.xp.concatenate([basis, backend.to_device(vectors[:, kept])], axis=1)
            gains = np.r_[gains, values[kept]]
        nothing = scipy.sparse.csr_array(matrix.shape)
        return cls(nothing, factor.pivots, basis, gains, backend, factor, coupling)

    def inverse_parts(self) -> InverseParts:
        sizes, there = np.sqrt(abs(self._shares)), self.backend.to_device
        parts = [there((self._turned * sizes)[:, sign * self._shares < 0]) for sign in (-1, 1)]
        return InverseParts(self.root, parts, [-1, 1], self.factor)

    @cached_property
    def variances(self) -> np.ndarray:
        return self.factor.inverse.diagonal() - self._turned**2 @ self._shares

    @cached_property
    def inverse_diagonal(self) -> np.ndarray:
        return self._own_diagonal - (self._turned * self._bent) @ self._shares

    def squared_traces(self, diagonals: np.ndarray) -> np.ndarray:
        used, traces = np.flatnonzero(diagonals.any(axis=1)), np.zeros((len(diagonals),) * 2)
        own, shares = diagonals[used], self._shares
        for k, diagonal in zip(used, own, strict=True):
            solved = self.factor.solve(diagonal[:, None] * self._bent)
            traces[used, k] = own @ (self._slope(diagonal) - 2 * (self._bent * solved) @ shares)
        folded = np.array([self._turned.T @ (each[:, None] * self._bent) * shares for each in own])
        if len(used):
            traces[np.ix_(used, used)] += np.einsum("jab,kba->jk", folded, folded)
        return (traces + traces.T) / 2

    def _slope(self, diagonal: np.ndarray) -> np.ndarray:
        """The diagonal of M⁻¹ E M⁻¹ Q, from how that of M⁻¹ Q falls as E is added to M.

        The last factor makes that exact for shapes that the data or the penalty decide alone.
        """
        if (key := diagonal.tobytes()) not in self._slopes:
            matrix = self.factor.matrix + _scaled(self.coupling, _GROWTH * diagonal)
            heavier = SparseCholesky.of(scipy.sparse.csr_array(matrix), self.factor)
            fall = self._own_diagonal - self._diagonal_of(heavier)
            self._slopes[key] = fall * (1 + 1 / _GROWTH)
        return self._slopes[key]

    @cached_property
    def _own_diagonal(self) -> np.ndarray:
        return self._diagonal_of(self.factor)

    def _diagonal_of(self, factor: SparseCholesky) -> np.ndarray:
        return factor.inverse.multiply(self.coupling).sum(axis=1)

    @cached_property
    def _turned(self) -> np.ndarray:
        """V, such that P⁻¹ = M⁻¹ - V diag(shares) V'."""
        return self.factor.rooted(self.backend.to_host(self.basis))

    @cached_property
    def _bent(self) -> np.ndarray:
        return self.coupling @ self._turned

    def _rooted(self, right: Array, transposed: bool = False) -> Array:
        return self.backend.to_device(self.factor.rooted(self.backend.to_host(right), transposed))


def _matrix_of(coupling: Coupling, size: int) -> scipy.sparse.csr_array:
    identity = scipy.sparse.eye_array(size, format="csr")
    return identity if coupling.matrix is None else coupling.matrix


def _scaled(coupling: scipy.sparse.csr_array, penalty: np.ndarray) -> scipy.sparse.csr_array:
    """diag(penalty) Q."""
    parts = coupling.data * penalty[coupling.indices], coupling.indices, coupling.indptr
    return scipy.sparse.csr_array(parts, coupling.shape)


def _whitened(factor: SparseCholesky, mixing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvectors and eigenvalues of R' (a' b + b' a) R, where a and b are the `mixing`."""
    basis, upper = np.linalg.qr(factor.rooted(np.vstack([*mixing]).T, transposed=True))
    left, right = np.hsplit(upper, 2)
    values, vectors = np.linalg.eigh(left @ right.T + right @ left.T)
    return basis @ vectors, values
