"""C, the block of H = [[K, B], [B', C]] among the wide columns, and its inverse W.

The preconditioner P, with P⁻¹ = F F', is C itself if the wide terms have the same or nested groups,
or if a GPU holds C in full.
Otherwise M = F' C F is near the identity, and what P misses is estimated from random signs z:
log|C| - log|P| is the mean of z' log(M) z, and W - P⁻¹ that of F z (F (M⁻¹ - I) z)'.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nept_gam.backends import Array, Backend
from nept_gam.design.coupling import Coupling
from nept_gam.design.gram import Gram
from nept_gam.numerics.sparse_cholesky import SparseCholesky
from nept_gam.solvers.conjugate import IterativeSolution, conjugate_gradients
from nept_gam.solvers.coupled import CoupledPreconditioner
from nept_gam.solvers.direct import Cholesky
from nept_gam.solvers.preconditioner import (
    Factorised,
    InverseParts,
    Preconditioner,
    Sketch,
    precondition,
)
from nept_gam.solvers.products import WideProducts

PROBES = 32  # solved together, in the passes of one solve
_VARIANCE_ERROR = 0.09  # so a standard error is within 15% at over three standard deviations
_MOST_DRAWS = 256  # enough for that even where the preconditioner knows nothing
_MOST_DRAWN_ENTRIES = 16_000_000  # the model keeps twice as many numbers: 256 MB
_PROBE_TOLERANCE = 5e-3  # well below the scatter of that many probes
_ELIMINATION_TOLERANCE = 3e-5  # Z's error is the square of this
_MOST_SOLVED_ENTRIES = 4_000_000  # in one solve, which holds several such matrices


@dataclass
class Workspace:
    """What one solve leaves for the next, at nearby λ or weights."""

    sketched: Sequence[slice]  # the wide columns of each term that has no groups
    backend: Backend
    may_factorise: bool  # whether C is solved directly wherever it is held in full
    coupling: Coupling = field(default_factory=Coupling)
    corner: "Corner | None" = None
    _factor: SparseCholesky | None = None
    _sketches: list[Sketch] = field(default_factory=list)
    _sketched_diagonal: np.ndarray | None = None
    _signs: Array | None = None

    def corner_for(self, gram: Gram, penalty: np.ndarray) -> "Corner | None":
        """None if C is not positive definite."""
        last = self.corner
        if last is None or last.products.gram is not gram:
            products = WideProducts(gram, self.backend, self.coupling)
        elif np.array_equal(last.penalty, penalty):
            return last if last.is_definite else None
        else:
            products = last.products
        corner: Corner | None = None
        whole = None if gram.wide_times is None else gram.wide_times.whole
        if whole is None or not self.may_factorise or self.coupling.matrix is not None:
            corner = self.sketched_corner(products, penalty, last and last.eliminated[0])
        elif factor := Cholesky.of(whole(), penalty, self.backend):
            corner = FactorisedCorner(products, penalty, factor, replace(self, corner=None))
        self.corner = corner or last
        return corner if corner and corner.is_definite else None

    def sketched_corner(
        self, products: WideProducts, penalty: np.ndarray, guess: Array | None
    ) -> "SparseCorner | None":
        diagonal, before = products.gram.wide_diagonal, self._sketched_diagonal
        if before is None or not _are_alike(before, diagonal):
            entries = len(penalty) * len(self.sketched)
            self._sketches = [Sketch(s, penalty[s], entries, self.backend) for s in self.sketched]
        self._sketched_diagonal = diagonal
        if (preconditioner := self._preconditioner(products, penalty)) is None:
            return None
        if self._signs is None and products.gram.wide_times is not None:
            self._signs = _signs(len(penalty), 0, self.backend)
        return SparseCorner(products, penalty, preconditioner, guess, self._signs)

    def _preconditioner(self, products: WideProducts, penalty: np.ndarray) -> Preconditioner | None:
        gram = products.gram
        if self.coupling.matrix is None and (gram.mixing is None or gram.wide_times is not None):
            return precondition(products, penalty, self._sketches)
        found = CoupledPreconditioner.of(products, penalty, self._sketches, self._factor)
        self._factor = self._factor if found is None else found.factor
        return found


def _signs(size: int, seed: int, backend: Backend) -> Array:
    """Drawn on the host, so that every device has the same."""
    heads = np.random.default_rng(seed).integers(2, size=(size, PROBES), dtype=np.int32)
    return 2.0 * backend.to_device(heads.astype(bool)) - 1


def _are_alike(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two diagonals of X'WX are so close that the same sketches will serve."""
    return bool(np.abs(a - b).sum() < 0.02 * np.abs(b).sum())


class Corner(ABC):
    """C at one penalty. Its matrices are on the backend's device, and its diagonals on the host."""

    is_exact = True  # in all but `inverse_parts`
    converged = is_definite = True
    preconditioner: Preconditioner | Factorised

    def __init__(self, products: WideProducts, penalty: np.ndarray) -> None:
        self.products, self.backend, self.penalty = products, products.backend, penalty

    @cached_property
    def eliminated(self) -> tuple[Array, Array]:
        """U = C⁻¹ B', and B U."""
        half = self.preconditioner.half_transposed(self.products.side)
        return self.preconditioner.half(half), self.backend.cross(half)

    @property
    def log_determinant(self) -> float:
        return self.preconditioner.log_determinant

    @property
    def inverse_diagonal(self) -> np.ndarray:
        return self.preconditioner.inverse_diagonal

    def draws(self) -> Array:
        """With covariance W, a column for each probe."""
        return self.preconditioner.half(_signs(len(self.penalty), 0, self.backend))

    @abstractmethod
    def inverse_parts(self, thorough: bool) -> InverseParts:
        """If `thorough`, it is as accurate as single variances need, and not only their sums."""


class FactorisedCorner(Corner):
    """C in full. Only its variances come from probes, since no model should keep all of W."""

    def __init__(
        self, products: WideProducts, penalty: np.ndarray, factor: Cholesky, workspace: Workspace
    ) -> None:
        super().__init__(products, penalty)
        self.preconditioner, self._workspace = Factorised(factor), workspace

    def inverse_parts(self, thorough: bool) -> InverseParts:
        return self._sketched.inverse_parts(thorough)

    @cached_property
    def _sketched(self) -> Corner:
        corner = self._workspace.sketched_corner(self.products, self.penalty, self.eliminated[0])
        assert corner is not None, "every diagonal block of a positive definite C is so too"
        return corner


class SparseCorner(Corner):
    """C by its preconditioner, which is exact for nested groups. `guess` is a U to start from."""

    preconditioner: Preconditioner

    def __init__(
        self,
        products: WideProducts,
        penalty: np.ndarray,
        preconditioner: Preconditioner,
        guess: Array | None,
        signs: Array | None,
    ) -> None:
        super().__init__(products, penalty)
        self.preconditioner, self._first_signs = preconditioner, signs
        self.is_exact = products.gram.wide_times is None
        if not self.is_exact:
            self._penalty_there = self.backend.to_device(penalty[:, None])
            self.eliminated = self._eliminate(guess)

    def _times(self, matrix: Array) -> Array:
        product = self.products.within(matrix)
        product += self._penalty_there * self.products.coupling(matrix, self.backend)
        return product

    def _noted(self, solution: IterativeSolution) -> IterativeSolution:
        self.converged &= solution.converged
        self.is_definite &= solution.is_definite
        return solution

    def _eliminate(self, guess: Array | None) -> tuple[Array, Array]:
        backend, xp, side = self.backend, self.backend.xp, self.products.side
        solved, misfit = xp.empty(side.shape), xp.empty(side.shape)
        guess = guess if guess is not None and guess.shape == side.shape else None
        step = max(16, _MOST_SOLVED_ENTRIES // len(side))
        for part in (slice(at, at + step) for at in range(0, side.shape[1], step)):
            start = None if guess is None else xp.ascontiguousarray(guess[:, part])
            right, solve = xp.ascontiguousarray(side[:, part]), self.preconditioner.solve
            solution = self._noted(
                conjugate_gradients(
                    self._times, solve, right, _ELIMINATION_TOLERANCE, start, backend
                )
            )
            solved[:, part], misfit[:, part] = solution.value, solution.residual
        # With the residual's term this is 2 B U - U' C U, whose error is of second order.
        product = backend.matmul(solved.T, side + misfit)
        return solved, (product + product.T) / 2

    def _whitened_times(self, matrix: Array) -> Array:
        """M @ matrix, for M = F' C F."""
        return self.preconditioner.half_transposed(self._times(self.preconditioner.half(matrix)))

    @cached_property
    def _probes(self) -> tuple[Array, IterativeSolution]:
        """Random signs z, and M⁻¹ z. Only what the preconditioner misses is left to chance."""
        return self._probed(self._first_signs)

    def draws(self) -> Array:
        return super().draws() if self.is_exact else self._draws(*self._probes)[0]

    def _probed(self, signs: Array) -> tuple[Array, IterativeSolution]:
        # Crossed terms can trade a constant, which only the penalty resists. That direction is a
        # small part of z, so where the penalty is weak a loose solve would miss a large variance.
        weakest = float(np.quantile(self.penalty / self.preconditioner.pivots, 0.1))
        tolerance = min(_PROBE_TOLERANCE, max(0.1 * weakest**0.5, 0.3 / len(signs) ** 0.5))
        solution = conjugate_gradients(
            self._whitened_times, lambda v: v, signs, tolerance, backend=self.backend
        )
        return signs, self._noted(solution)

    @cached_property
    def log_determinant(self) -> float:
        if self.is_exact:
            return self.preconditioner.log_determinant
        if not (solution := self._probes[1]).is_definite:
            return np.nan
        ratio = len(self.penalty) * float(solution.log_quadrature().mean())
        return self.preconditioner.log_determinant + ratio

    @cached_property
    def inverse_diagonal(self) -> np.ndarray:
        """Sums of these estimates are accurate. For a single entry, `inverse_parts` is better."""
        if self.is_exact:
            return self.preconditioner.inverse_diagonal
        (signs, solution), half, backend = self._probes, self.preconditioner.half, self.backend
        bent = self.products.coupling(half(signs), backend)
        missed = backend.column_dots(bent.T, half(solution.value - signs).T)
        return self.preconditioner.inverse_diagonal + backend.to_host(missed) / PROBES

    def inverse_parts(self, thorough: bool) -> InverseParts:
        """Only the first part is not an estimate.

        The others are draws with covariance W, less matching draws with covariance P⁻¹. Unlike
        products of z with M⁻¹ z, they keep a direction of great variance out of all the others.
        """
        known = self.preconditioner.inverse_parts()
        if self.is_exact:
            return known
        pairs = [self._draws(*self._probes)]
        batches = self._batches_needed(*pairs[0]) if thorough else 1
        for seed in range(1, batches):
            pairs.append(self._draws(*self._probed(_signs(len(self.penalty), seed, self.backend))))
        share = 1 / (PROBES * batches)
        parts = [*known.parts, *(part for pair in pairs for part in pair)]
        return known._replace(parts=parts, signs=[*known.signs, *[share, -share] * batches])

    def _draws(self, signs: Array, solution: IterativeSolution) -> tuple[Array, Array]:
        """F M^-½ z and F z."""
        half = self.preconditioner.half
        return half(solution.inverse_root(self._whitened_times, signs, self.backend)), half(signs)

    def _batches_needed(self, draws: Array, matching: Array) -> int:
        """From the scatter of one batch's estimates of the variances, in their worst tenth."""
        gaps, known = draws**2 - matching**2, self.preconditioner.variances
        means, squares = (self.backend.to_host(each.mean(axis=1)) for each in (gaps, gaps**2))
        scatter = np.quantile(np.sqrt((squares - means**2).clip(0)) / (known + means.clip(0)), 0.9)
        most = min(_MOST_DRAWS, _MOST_DRAWN_ENTRIES / len(draws))
        return max(round(min((scatter / _VARIANCE_ERROR) ** 2, most) / PROBES), 1)
