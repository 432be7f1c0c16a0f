"""H = [[K, B], [B', C]] with a wide corner C, solved by eliminating that corner.

With W = C⁻¹, U = W B', L = [I; -U] and Z = (K - B U)⁻¹, the inverse is diag(0, W) + L Z L'.
If the wide terms have the same or nested groups, this is exact and direct. Otherwise C is applied
by passes over the rows, U comes from conjugate gradients, and the diagonal and determinant of W
are estimated from seeded probes.
"""

from functools import cached_property

import numpy as np

from nept_gam.backends import HOST, Backend
from nept_gam.design.gram import Gram
from nept_gam.design.low_rank import LowRank
from nept_gam.solvers.conjugate import IterativeSolution, conjugate_gradients
from nept_gam.solvers.corner import PROBES, Corner, Workspace, threaded_product
from nept_gam.solvers.direct import Cholesky
from nept_gam.solvers.factorisation import SOLVE_TOLERANCE, Factorisation, Leading, Solved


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
        wide = np.hstack([threaded_product(self._eliminated, -narrow), draws / np.sqrt(PROBES)])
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
        return threaded_product(self._eliminated, self.narrow.inverse)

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
            turned.append(threaded_product(pulled.T, self._eliminated))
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
        through = threaded_product(self._eliminated, -root)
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
