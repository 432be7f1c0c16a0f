"""C, the block of H = [[K, B], [B', C]] among the wide columns, and its inverse W.

The preconditioner P, with P⁻¹ = F F', is C itself if the wide terms have the same or nested groups.
Otherwise M = F' C F is near the identity, and what P misses is estimated from random signs z:
log|C| - log|P| is the mean of z' log(M) z, and W - P⁻¹ that of F z (F (M⁻¹ - I) z)'.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nept_gam.backends.threads import threads_for
from nept_gam.design.gram import Gram
from nept_gam.solvers.conjugate import IterativeSolution, conjugate_gradients
from nept_gam.solvers.preconditioner import Preconditioner, Sketch, precondition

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
    sketches: list[Sketch] = field(default_factory=list)
    corner: "Corner | None" = None

    def corner_for(self, gram: Gram, penalty: np.ndarray) -> "Corner | None":
        """None if C is not positive definite."""
        last = self.corner
        if last is None or last.gram is not gram or not np.array_equal(last.penalty, penalty):
            if last is None or not _are_alike(last.gram.wide_diagonal, gram.wide_diagonal):
                entries = len(penalty) * len(self.sketched)
                self.sketches = [Sketch(span, penalty[span], entries) for span in self.sketched]
            if (preconditioner := precondition(gram, penalty, self.sketches)) is None:
                return None
            guess = None if last is None else last.eliminated[0]
            self.corner = last = Corner(gram, penalty, preconditioner, guess)
        return last if last.is_definite else None


def threaded_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with threads_for(2.0 * a.size * b.shape[1]):
        return a @ b


def _are_alike(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two diagonals of X'WX are so close that the same sketches will serve."""
    return bool(np.abs(a - b).sum() < 0.02 * np.abs(b).sum())


class Corner:
    """C at one penalty. `guess` is a U = C⁻¹ B' to start from."""

    def __init__(
        self,
        gram: Gram,
        penalty: np.ndarray,
        preconditioner: Preconditioner,
        guess: np.ndarray | None,
    ) -> None:
        self.gram, self.penalty, self.is_exact = gram, penalty, gram.wide_times is None
        self.preconditioner = preconditioner
        self.converged = self.is_definite = True
        self.eliminated = self._eliminate(guess)

    def times(self, matrix: np.ndarray) -> np.ndarray:
        product = self.gram.times_within_wide(matrix)
        product += self.penalty[:, None] * matrix
        return product

    def _noted(self, solution: IterativeSolution) -> IterativeSolution:
        self.converged &= solution.converged
        self.is_definite &= solution.is_definite
        return solution

    def _eliminate(self, guess: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """U, and B U."""
        side = self.gram.narrow_rows[:, self.gram.narrow_size :].T
        if self.is_exact:
            half = self.preconditioner.half_transposed(np.ascontiguousarray(side))
            return self.preconditioner.half(half), threaded_product(half.T, half)
        solved, misfit = np.empty(side.shape), np.empty(side.shape)
        guess = guess if guess is not None and guess.shape == side.shape else None
        step = max(16, _MOST_SOLVED_ENTRIES // len(side))
        for part in (slice(at, at + step) for at in range(0, side.shape[1], step)):
            start = None if guess is None else np.ascontiguousarray(guess[:, part])
            right, solve = np.ascontiguousarray(side[:, part]), self.preconditioner.solve
            solution = conjugate_gradients(self.times, solve, right, _ELIMINATION_TOLERANCE, start)
            self._noted(solution)
            solved[:, part], misfit[:, part] = solution.value, solution.residual
        # With the residual's term this is 2 B U - U' C U, whose error is of second order.
        product = solved.T @ (side + misfit)
        return solved, (product + product.T) / 2

    def _whitened_times(self, matrix: np.ndarray) -> np.ndarray:
        """M @ matrix, for M = F' C F."""
        return self.preconditioner.half_transposed(self.times(self.preconditioner.half(matrix)))

    @cached_property
    def _probes(self) -> tuple[np.ndarray, IterativeSolution]:
        """Random signs z, and M⁻¹ z. Only what the preconditioner misses is left to chance."""
        return self._probed(0)

    def _signs(self, seed: int) -> np.ndarray:
        return 2.0 * np.random.default_rng(seed).integers(2, size=(len(self.penalty), PROBES)) - 1

    def draws(self) -> np.ndarray:
        """With covariance W, a column for each probe."""
        if self.is_exact:
            return self.preconditioner.half(self._signs(0))
        return self._draws(*self._probes)[0]

    def _probed(self, seed: int) -> tuple[np.ndarray, IterativeSolution]:
        size, signs = len(self.penalty), self._signs(seed)
        # Crossed terms can trade a constant, which only the penalty resists. That direction is a
        # small part of z, so where the penalty is weak a loose solve would miss a large variance.
        weakest = float(np.quantile(self.penalty / self.preconditioner.pivots, 0.1))
        tolerance = min(_PROBE_TOLERANCE, max(0.1 * weakest**0.5, 0.3 / size**0.5))
        solution = conjugate_gradients(self._whitened_times, lambda v: v, signs, tolerance)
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
        (signs, solution), half = self._probes, self.preconditioner.half
        missed = np.einsum("ij,ij->i", half(signs), half(solution.value - signs)) / PROBES
        return self.preconditioner.inverse_diagonal + missed

    def inverse_parts(self, thorough: bool) -> tuple[list[np.ndarray], list[float]]:
        """Matrices V and numbers s with W = R R' + Σ s V V'. Only the first is not an estimate.

        The others are draws with covariance W, less matching draws with covariance P⁻¹. Unlike
        products of z with M⁻¹ z, they keep a direction of great variance out of all the others.
        If `thorough`, there are as many draws as single variances need, and not only their sums.
        """
        if self.is_exact:
            return [self.preconditioner.removed()], [-1]
        pairs = [self._draws(*self._probes)]
        batches = self._batches_needed(*pairs[0]) if thorough else 1
        pairs += [self._draws(*self._probed(seed)) for seed in range(1, batches)]
        share = 1 / (PROBES * batches)
        parts = [self.preconditioner.removed(), *(part for pair in pairs for part in pair)]
        return parts, [-1, *[share, -share] * batches]

    def _draws(
        self, signs: np.ndarray, solution: IterativeSolution
    ) -> tuple[np.ndarray, np.ndarray]:
        """F M^-½ z and F z."""
        half = self.preconditioner.half
        return half(solution.inverse_root(self._whitened_times, signs)), half(signs)

    def _batches_needed(self, draws: np.ndarray, matching: np.ndarray) -> int:
        """From the scatter of one batch's estimates of the variances, in their worst tenth."""
        gaps, known = draws**2 - matching**2, self.preconditioner.inverse_diagonal
        scatter = np.quantile(gaps.std(axis=1) / (known + gaps.mean(axis=1).clip(0)), 0.9)
        most = min(_MOST_DRAWS, _MOST_DRAWN_ENTRIES / len(draws))
        return max(round(min((scatter / _VARIANCE_ERROR) ** 2, most) / PROBES), 1)
