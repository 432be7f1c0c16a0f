"""H = [[K, B], [B', C]] with a wide corner C, solved by eliminating that corner.

With W = C⁻¹, U = W B', L = [I; -U] and Z = (K - B U)⁻¹, the inverse is diag(0, W) + L Z L'.
If the wide terms have the same or nested groups, or a GPU holds C in full, this is exact and
direct. Otherwise U comes from conjugate gradients, and the diagonal and determinant of W are
estimated from seeded probes. Every large matrix stays on the backend's device.
"""

from functools import cached_property

import numpy as np

from nept_gam.backends import Array
from nept_gam.design.gram import Gram
from nept_gam.design.low_rank import LowRank, SparseInverse
from nept_gam.solvers.conjugate import IterativeSolution, conjugate_gradients
from nept_gam.solvers.corner import PROBES, Corner, Workspace
from nept_gam.solvers.direct import Cholesky
from nept_gam.solvers.factorisation import SOLVE_TOLERANCE, Factorisation, Leading, Solved


class WideFactor(Factorisation):
    """The counterpart of `Cholesky` for a model with wide terms, whose columns come last."""

    def __init__(self, corner: Corner, penalty: np.ndarray, schur: Array, narrow: Cholesky) -> None:
        self.corner, self.penalty, self.narrow = corner, penalty, narrow
        self.gram, self._backend = corner.products.gram, corner.backend
        self.is_stochastic, self.coupling = not corner.is_exact, corner.products.coupling
        self._schur, self._split, self._eliminated = schur, len(schur), corner.eliminated[0]

    @classmethod
    def of(cls, gram: Gram, penalty: np.ndarray, workspace: Workspace) -> "WideFactor | None":
        factor = cls.unprobed(gram, penalty, workspace)
        return factor if factor is not None and np.isfinite(factor.log_determinant) else None

    @classmethod
    def unprobed(cls, gram: Gram, penalty: np.ndarray, workspace: Workspace) -> "WideFactor | None":
        """Quicker where no determinant is wanted, but less sure to notice an indefinite H."""
        split = gram.narrow_size
        if (corner := workspace.corner_for(gram, penalty[split:])) is None:
            return None
        schur = corner.products.narrow_rows[:, :split] - corner.eliminated[1]
        narrow = Cholesky.of(schur, penalty[:split], corner.backend)
        return None if narrow is None else cls(corner, penalty, schur, narrow)

    @property
    def has_estimated_variances(self) -> bool:
        return self.gram.wide_times is not None

    @cached_property
    def schur_gram(self) -> np.ndarray:
        """The narrow columns' information once the wide ones are unknown."""
        return self._backend.to_host(self._schur)

    @property
    def log_determinant(self) -> float:
        own = self.narrow.log_determinant + self.corner.log_determinant
        return own + self.coupling.lacking(self.penalty)

    def solve(self, right: np.ndarray, tolerance: float = SOLVE_TOLERANCE) -> np.ndarray:
        columns = self._backend.to_device(np.ascontiguousarray(right.reshape(len(right), -1)))
        if self.is_stochastic:
            found = self._iterate(columns, tolerance).value
        else:
            found = self._nearly_solve(columns)
        return self._backend.to_host(found).reshape(right.shape)

    def solved(self, right: np.ndarray) -> Solved:
        if not self.is_stochastic:
            return super().solved(right)
        found = self._iterate(self._backend.to_device(right[:, None]), SOLVE_TOLERANCE)
        value = self._backend.to_host(found.value)[:, 0]
        return Solved(value, found.iterations, found.converged and self.corner.converged)

    def leading(self, narrow_rows: np.ndarray) -> Leading:
        return Leading(self.schur_gram, self.narrow.inverse)

    def root(self) -> np.ndarray:
        """L Z^½ for the narrow columns, beside draws with covariance W."""
        return self._beside_narrow_root([self.corner.draws() / np.sqrt(PROBES)])

    def _beside_narrow_root(self, parts: list[Array]) -> np.ndarray:
        """L Z^½, and then matrices that have only the wide rows."""
        backend, split, root = self._backend, self._split, self.narrow.root_there()
        columns = backend.xp.zeros((len(self.penalty), split + sum(p.shape[1] for p in parts)))
        columns[:split, :split], first = root, 0
        for part in (backend.matmul(self._eliminated, -root), *parts):
            backend.assign(columns[split:, first : (first := first + part.shape[1])], part)
        return backend.to_host(columns)

    def _iterate(self, right: Array, tolerance: float) -> IterativeSolution:
        return conjugate_gradients(
            self._times, self._nearly_solve, right, tolerance, backend=self._backend
        )

    @cached_property
    def _penalty_there(self) -> Array:
        return self._backend.to_device(self.penalty[:, None])

    def _times(self, matrix: Array) -> Array:
        product = self.corner.products.times(matrix)
        product += self._penalty_there * self.coupling(matrix, self._backend)
        return product

    def _nearly_solve(self, right: Array) -> Array:
        """With P⁻¹ in the place of W."""
        times, wide = self._backend.matmul, right[self._split :]
        narrow = self.narrow.solve_there(right[: self._split] - times(self._eliminated.T, wide))
        wide = self.corner.preconditioner.solve(wide) - times(self._eliminated, narrow)
        return self._backend.xp.concatenate([narrow, wide])

    @cached_property
    def _pulled(self) -> Array:
        """U Z."""
        return self._backend.matmul(self._eliminated, self.narrow.inverse_there)

    def _against_eliminated(self, matrix: Array) -> np.ndarray:
        """The diagonal of matrix @ U' Q."""
        return self._backend.to_host(self._backend.column_dots(matrix.T, self._bent.T))

    @cached_property
    def _bent(self) -> Array:
        """Q U."""
        return self.coupling(self._eliminated, self._backend)

    @cached_property
    def inverse_diagonal(self) -> np.ndarray:
        wide = self.corner.inverse_diagonal + self._against_eliminated(self._pulled)
        return np.r_[self.narrow.inverse_diagonal, wide]

    def squared_traces(self, diagonals: np.ndarray) -> np.ndarray:
        """trace(A E_j A E_k), with P⁻¹ in the place of W."""
        backend, narrow, wide = self._backend, *np.hsplit(diagonals, [self._split])
        preconditioner, used = self.corner.preconditioner, np.flatnonzero(wide.any(axis=1))
        traces = self.narrow.squared_traces(narrow) + preconditioner.squared_traces(wide)
        if not len(used):
            return traces
        acting, across, turned = backend.to_device(wide[used]), np.zeros(traces.shape), []
        bent = self.coupling(self._pulled, backend)
        across[used] = backend.to_host(acting @ backend.scaled(self._pulled, bent)) @ narrow.T
        traces += across + across.T
        for j, diagonal in zip(used, acting, strict=True):
            pulled = backend.scaled(bent, diagonal[:, None])
            traces[j] += 2 * wide @ self._against_eliminated(preconditioner.solve(pulled))
            turned.append(backend.matmul(pulled.T, self._eliminated))
        pairs = [backend.column_dots(a, b.T).sum() for a in turned for b in turned]
        traces[np.ix_(used, used)] += backend.to_host(backend.xp.stack(pairs)).reshape(
            len(used), -1
        )
        return traces

    @cached_property
    def inverse(self) -> LowRank:
        return self._inverse(thorough=False)

    def thorough_inverse(self) -> LowRank:
        """Accurate for each row and coefficient, as standard errors need."""
        return self._inverse(thorough=True) if self.has_estimated_variances else self.inverse

    def _inverse(self, thorough: bool) -> LowRank:
        root, parts, signs, factor = self.corner.inverse_parts(thorough)
        columns, sparse = self._beside_narrow_root(parts), root.tocoo()
        is_alone = np.bincount(sparse.col)[sparse.col] == 1
        base = np.zeros(len(columns))
        base[self._split + sparse.row[is_alone]] = sparse.data[is_alone] ** 2
        places = np.array([self._split + sparse.row, sparse.col], np.int64)[:, ~is_alone]
        signed = np.repeat([1.0, *signs], [self._split, *(part.shape[1] for part in parts)])
        inverse = None
        if factor is not None:
            is_joined = np.diff(factor.matrix.indptr) > 1
            base[self._split :] = np.where(is_joined, 0, 1 / factor.pivots)
            picks = np.where(is_joined, np.arange(len(is_joined)), -1)
            inverse = SparseInverse(factor, np.r_[np.full(self._split, -1), picks])
        return LowRank(base, columns, signed, places, sparse.data[~is_alone], inverse)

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
        backend, split, others = self._backend, self._split, np.ones((len(own), 1))
        others[span] = 0
        if span.stop - span.start == len(own) - split:
            return float(np.sum(own * pull) - np.sum(pull[:split] * self._bare.solve(pull[:split])))
        right, others = backend.to_device(others * pull), backend.to_device(others)

        def nearly_solve(right: Array) -> Array:
            wide = self.corner.preconditioner.solve(right[split:])
            return others * backend.xp.concatenate([self._bare.solve_there(right[:split]), wide])

        made_up = conjugate_gradients(
            lambda v: others * self._times(v), nearly_solve, right, 1e-6, backend=backend
        )
        return float(np.sum((own - backend.to_host(made_up.value)) * pull))

    @cached_property
    def _bare(self) -> Cholesky:
        """Of K, which exceeds its Schur complement and so is positive definite too."""
        matrix = self.corner.products.narrow_rows[:, : self._split]
        return Cholesky.of(matrix, self.penalty[: self._split], self._backend) or self.narrow
