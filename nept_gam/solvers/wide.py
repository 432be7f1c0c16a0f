"""H = [[K, B], [B', C]] with a wide corner C, solved by eliminating that corner.

With W = C⁻¹, U = W B', L = [I; -U] and Z = (K - B U)⁻¹, the inverse is diag(0, W) + L Z L'.
If the wide terms have the same or nested groups, this is exact and direct. Otherwise C is applied
by passes over the rows, U comes from conjugate gradients, and the diagonal and determinant of W
are estimated from seeded probes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nept_gam.backends import HOST, Backend
from nept_gam.backends.threads import threads_for
from nept_gam.design.gram import Gram
from nept_gam.design.low_rank import LowRank
from nept_gam.solvers.conjugate import IterativeSolution, conjugate_gradients
from nept_gam.solvers.direct import Cholesky
from nept_gam.solvers.factorisation import SOLVE_TOLERANCE, Factorisation, Leading, Solved
from nept_gam.solvers.preconditioner import Preconditioner, Sketch, precondition

PROBES = 32
_VARIANCE_ERROR = 0.09  # so a standard error is within 15% at over three standard deviations
_MOST_DRAWS = 256  # enough for that even where the preconditioner knows nothing
_MOST_DRAWN_ENTRIES = 16_000_000  # the model keeps twice as many numbers: 256 MB
_PROBE_TOLERANCE = 5e-3
_ELIMINATION_TOLERANCE = 3e-5  # Z's error is the square of this
_MOST_SOLVED_ENTRIES = 4_000_000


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


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with threads_for(2.0 * a.size * b.shape[1]):
        return a @ b


def _are_alike(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(np.abs(a - b).sum() < 0.02 * np.abs(b).sum())


class Corner:
    """C, the wide columns' own block of H."""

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
            return self.preconditioner.half(half), _product(half.T, half)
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


class WideFactor(Factorisation):
    """The counterpart of `Cholesky` for a model with wide terms, whose columns come last."""

    def __init__(
        self, corner: Corner, penalty: np.ndarray, schur: np.ndarray, narrow: Cholesky
    ) -> None:
        self.corner, self.penalty, self.narrow = corner, penalty, narrow
        self.schur_gram = schur  # the narrow columns' information once the wide ones are unknown
        self.is_stochastic = not corner.is_exact
        self._split, self._eliminated = len(schur), corner.eliminated[0]

    @classmethod
    def of(
        cls, gram: Gram, penalty: np.ndarray, backend: Backend, workspace: Workspace
    ) -> "WideFactor | None":
        factor = cls.unprobed(gram, penalty, backend, workspace)
        return factor if factor is not None and np.isfinite(factor.log_determinant) else None

    @classmethod
    def unprobed(
        cls, gram: Gram, penalty: np.ndarray, backend: Backend, workspace: Workspace
    ) -> "WideFactor | None":
        """Quicker where no determinant is wanted, but less sure to notice an indefinite H."""
        split = gram.narrow_size
        if (corner := workspace.corner_for(gram, penalty[split:])) is None:
            return None
        schur = gram.narrow_rows[:, :split] - corner.eliminated[1]
        narrow = Cholesky.of(backend.to_device(schur), penalty[:split], backend)
        return None if narrow is None else cls(corner, penalty, schur, narrow)

    @property
    def log_determinant(self) -> float:
        return self.narrow.log_determinant + self.corner.log_determinant

    def solve(self, right: np.ndarray, tolerance: float = SOLVE_TOLERANCE) -> np.ndarray:
        columns = np.ascontiguousarray(right.reshape(len(right), -1))
        if not self.is_stochastic:
            return self._nearly_solve(columns).reshape(right.shape)
        return self.iterate(columns, tolerance).value.reshape(right.shape)

    def solved(self, right: np.ndarray) -> Solved:
        if not self.is_stochastic:
            return super().solved(right)
        found = self.iterate(right[:, None])
        return Solved(
            found.value[:, 0], found.iterations, found.converged and self.corner.converged
        )

    def leading(self, narrow_rows: np.ndarray) -> Leading:
        return Leading(self.schur_gram, self.narrow.inverse)

    def root(self) -> np.ndarray:
        """L Z^½ for the narrow columns, beside draws with covariance W."""
        narrow, draws = self.narrow.root(), self.corner.draws()
        wide = np.hstack([_product(self._eliminated, -narrow), draws / np.sqrt(PROBES)])
        return np.vstack([np.pad(narrow, ((0, 0), (0, PROBES))), wide])

    def iterate(self, right: np.ndarray, tolerance: float = SOLVE_TOLERANCE) -> IterativeSolution:
        return conjugate_gradients(self.times, self._nearly_solve, right, tolerance)

    def times(self, matrix: np.ndarray) -> np.ndarray:
        return self.corner.gram.times(matrix) + self.penalty[:, None] * matrix

    def _nearly_solve(self, right: np.ndarray) -> np.ndarray:
        """With P⁻¹ in the place of W."""
        wide = right[self._split :]
        narrow = self.narrow.solve(right[: self._split] - self._eliminated.T @ wide)
        return np.vstack(
            [narrow, self.corner.preconditioner.solve(wide) - self._eliminated @ narrow]
        )

    @cached_property
    def _pulled(self) -> np.ndarray:
        """U Z."""
        return _product(self._eliminated, self.narrow.inverse)

    @cached_property
    def _through_narrow(self) -> np.ndarray:
        """The diagonal of U Z U'."""
        return np.einsum("ij,ij->i", self._pulled, self._eliminated)

    @cached_property
    def inverse_diagonal(self) -> np.ndarray:
        wide = self.corner.inverse_diagonal + self._through_narrow
        return np.r_[self.narrow.inverse_diagonal, wide]

    def squared_traces(self, diagonals: np.ndarray) -> np.ndarray:
        """trace(A E_j A E_k), with P⁻¹ in the place of W."""
        narrow, wide = diagonals[:, : self._split], diagonals[:, self._split :]
        preconditioner, used = self.corner.preconditioner, np.flatnonzero(wide.any(axis=1))
        traces = self.narrow.squared_traces(narrow) + preconditioner.squared_traces(wide)
        across = (wide @ self._pulled**2) @ narrow.T
        traces += across + across.T
        turned = []
        for j in used:
            pulled = wide[j, :, None] * self._pulled
            traces[j] += (
                2 * wide @ np.einsum("ij,ij->i", preconditioner.solve(pulled), self._eliminated)
            )
            turned.append(_product(pulled.T, self._eliminated))
        pairs = [[np.einsum("ij,ji", a, b) for a in turned] for b in turned]
        traces[np.ix_(used, used)] += pairs or 0
        return traces

    @cached_property
    def inverse(self) -> LowRank:
        return self._inverse(thorough=False)

    def thorough_inverse(self) -> LowRank:
        """Accurate for each row and coefficient, as standard errors need."""
        return self._inverse(thorough=True) if self.is_stochastic else self.inverse

    def _inverse(self, thorough: bool) -> LowRank:
        root = self.narrow.root()
        parts, signs = self.corner.inverse_parts(thorough)
        widths = [self._split, *(part.shape[1] for part in parts)]
        columns = np.zeros((len(self.penalty), sum(widths)))
        columns[: self._split, : self._split] = root
        through = _product(self._eliminated, -root)
        np.concatenate([through, *parts], axis=1, out=columns[self._split :])
        sparse = self.corner.preconditioner.root.tocoo()
        is_alone = np.bincount(sparse.col)[sparse.col] == 1
        base = np.zeros(len(columns))
        base[self._split + sparse.row[is_alone]] = sparse.data[is_alone] ** 2
        places = np.array([self._split + sparse.row, sparse.col], np.int64)[:, ~is_alone]
        signed = np.repeat([1.0, *signs], widths)
        return LowRank(base, columns, signed, places, sparse.data[~is_alone])

    def spectrum_ratio(self, span: slice) -> float:
        """Σ f² / Σ f over the shrinkage factors f of the wide term in `span`, from P alone."""
        own = np.zeros(len(self.penalty))
        own[span] = self.penalty[span]
        preconditioner, own = self.corner.preconditioner, own[self._split :]
        once = float(own @ preconditioner.inverse_diagonal)
        twice = float(preconditioner.squared_traces(own[None, :])[0, 0])
        count = span.stop - span.start
        return float(np.clip((count - 2 * once + twice) / max(count - once, 1e-300), 1e-12, 1))

    def gain_from(self, span: slice, own: np.ndarray, pull: np.ndarray) -> float:
        """How much the penalised deviance would rise without the wide term in `span`.

        `own` is a column that holds the term's coefficients alone, and `pull` is H @ own.
        """
        split, others = self._split, np.ones((len(own), 1))
        others[span] = 0
        if span.stop - span.start == len(own) - split:
            return float(np.sum(own * pull) - np.sum(pull[:split] * self._bare.solve(pull[:split])))

        def nearly_solve(right: np.ndarray) -> np.ndarray:
            wide = self.corner.preconditioner.solve(right[split:])
            return others * np.vstack([self._bare.solve(right[:split]), wide])

        made_up = conjugate_gradients(
            lambda v: others * self.times(v), nearly_solve, others * pull, 1e-6
        )
        return float(np.sum((own - made_up.value) * pull))

    @cached_property
    def _bare(self) -> Cholesky:
        """Of K, which exceeds its Schur complement and so is positive definite too."""
        matrix = self.corner.gram.narrow_rows[:, : self._split]
        return Cholesky.of(matrix, self.penalty[: self._split], HOST) or self.narrow
