"""REML of a ridge readout alone on its partial residuals, for any features Φ.

With F the weighted Φ and y the weighted target, both free of the constant and the shared columns,

    rss = min ‖y − Fθ‖² + λ‖θ‖² + spare,    V = ½ log|I + F'F / λ| + ½ rss / φ,

where the last term is ½ m log rss if φ is unknown. λ is profiled out, so that
∂V/∂F = F (F'F + λI)⁻¹ − (y − Fθ) θ' / φ. With fewer rows than columns, FF' stands in for F'F.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.effects.base import PartialResiduals
from nept_gam.numerics.marginal import marginal_cost
from nept_gam.numerics.ridge import best_ridge, tridiagonal_terms, vertex

Result = TypeVar("Result")

_FEWEST_ROWS = 4  # free ones; fewer cannot tell signal from noise
# Times the trace of F'F: from what rounding could outweigh, to a readout that draws nothing.
_PENALTIES = {4: np.geomspace(1e-6, 1e1, 12), 8: np.geomspace(1e-10, 1e3, 21)}
_ZOOMS, _NEAR = 2, 0.05  # they leave log λ that near its best, where V is a parabola
_ROUNDING = 1e-13  # of a sum of squares, as a share of the whole
_LONE_ROWS, _FARTHEST = 3, 2.0  # normal noise seldom has a value that many times the next few
_THREADED_WORK = 6e7  # rows × width²; less is done before threads have started
_ALIASED = 1e-10  # an eigenvalue of the shared columns' correlations; less is rounding


@dataclass(frozen=True, eq=False)
class ReadoutData:
    """Partial residuals in units that make the mean weight 1 and the whole sum of squares 1."""

    columns: list[np.ndarray]
    roots: np.ndarray  # of the weights
    removed: np.ndarray  # orthonormal columns that span the constant and the shared terms
    target: np.ndarray
    spare: float
    noise_rows: float
    noise: float | None  # φ, if known
    strength: float  # the total weight over the weighted mean square, in the units given

    @classmethod
    def of(cls, item: PartialResiduals, chosen: np.ndarray | bool = True) -> Self | None:
        """On the rows marked as `chosen`. None if they leave nothing to explain."""
        usable = item.weights > 0
        rows = np.flatnonzero(usable & chosen)
        if len(rows) < _FEWEST_ROWS:
            return None
        unit, share = float(item.weights[rows].mean()), len(rows) / usable.sum()
        roots = np.sqrt(item.weights[rows] / unit)
        removed = _span(roots, None if item.shared is None else item.shared[rows])
        centred = roots * (item.target[rows] - np.median(item.target[rows]))
        target = centred - removed @ (removed.T @ centred)
        if item.counts is None and not item.scale_known:
            target = tamed(target, removed)
        free_rows, squares = len(rows) - removed.shape[1], float(target @ target)
        if free_rows < _FEWEST_ROWS or squares <= _ROUNDING**2 * (centred @ centred):
            return None
        spare = share * item.spare_squares / unit
        noise_rows = max(share * item.noise_rows, 1.0)
        is_merged = item.noise_rows > len(item.target)
        if not is_merged or spare <= _ROUNDING * squares:
            # More noise rows than free rows would reward interpolation without bound.
            noise_rows = min(noise_rows, free_rows)
        noise_rows = max(noise_rows - (1 - item.telling_share) * max(noise_rows, len(rows)), 1.0)
        total = squares + spare
        noise = item.scale / unit / total if item.scale_known else None
        columns = [column[rows] for column in item.columns]
        target, strength = target / total**0.5, len(rows) * noise_rows / total
        return cls(columns, roots, removed, target, spare / total, noise_rows, noise, strength)


class ReadoutFit:
    """One set of features on one set of residuals. `value` is V less that of no effect at all."""

    def __init__(
        self,
        features: Callable[[slice], Array],
        width: int,
        data: ReadoutData,
        backend: Backend = HOST,
        dtype: type = np.float64,
        table: np.ndarray | None = None,
    ) -> None:
        """Φ is `features`, times any `table`. Products over the rows are summed in `dtype`."""
        self.data, self.backend, self.width, count = data, backend, width, len(data.target)
        self._roots, self._removed, self._target = (
            backend.to_device(each.astype(dtype))
            for each in (data.roots, data.removed, data.target)
        )
        self._block = backend.xp.empty((count, width), dtype)
        # An even number of them, so that two threads finish together.
        parts = 2 * -(-count * max(width, 256) * 4 // backend.chunk_bytes)
        edges = np.arange(parts + 1) * count // parts
        self._chunks = list(map(slice, edges[:-1].tolist(), edges[1:].tolist()))
        self._is_dual = count < width and table is None
        overlap = sum(self._map(lambda rows: self._fill(features, rows), self._chunks))
        halves = [slice(count // 2), slice(count // 2, count)]
        grams = self._map(lambda rows: self._project(rows, overlap), halves)
        gram = self._block @ self._block.T if self._is_dual else grams[0] + grams[1]
        right = self._target if self._is_dual else self._target @ self._block
        self._gram, self._right = (backend.to_host(a).astype(np.float64) for a in (gram, right))
        self._least_penalty = 0.0
        if table is not None:  # which magnifies the sums' rounding
            self._least_penalty = 1e-15 * np.trace(self._gram) * np.abs(table).max() ** 2
            self._gram, self._right = table.T @ self._gram @ table, self._right @ table
        self._choose_penalty(_PENALTIES[np.dtype(dtype).itemsize])

    @cached_property
    def theta(self) -> Array:
        solution = self._on_device(self._inverse @ self._right)
        return solution @ self._block if self._is_dual else solution

    @cached_property
    def residuals(self) -> Array:
        return self._target - self._block @ self.theta

    @property
    def misfit(self) -> float:
        """How far merged rows lie from the fit, in standard deviations of what noise would leave.

        It is infinite unless the rows within them tell the noise.
        """
        data, count = self.data, len(self.data.target)
        if not data.spare or data.noise_rows < 2 * count:
            return math.inf
        noise = data.noise or data.spare / (data.noise_rows - count)
        squares = float(self.residuals @ self.residuals) / noise
        return (squares - (count - self.edf)) / math.sqrt(2 * count)

    def slopes(self, visit: Callable[[slice, Array], Result]) -> list[Result]:
        """What `visit` makes of ∂V/∂Φ on each chunk of rows, which it may overwrite."""
        block, inverse, theta = self._block, self._on_device(self._inverse), self.theta
        pulls = self.residuals * self.precision

        def backward(rows: slice) -> Result:
            slope = inverse[rows] @ block if self._is_dual else block[rows] @ inverse
            slope -= pulls[rows, None] * theta
            slope *= self._roots[rows, None]
            return visit(rows, slope)

        return self._map(backward, self._chunks)

    def information(self, changes: np.ndarray) -> np.ndarray:
        """J' Σ⁻¹ J, where Σ is the target's covariance and J = ∂(Φθ)/∂p for some parameters p.

        It is the part of a change in p that a new θ could not make up for.
        """
        J = changes * self.data.roots[:, None]
        J -= self.data.removed @ (self.data.removed.T @ J)
        if self._is_dual:
            return self.precision * self.penalty * J.T @ self._inverse @ J
        cross = self.backend.to_host(self._block.T @ self._on_device(J))
        return self.precision * (J.T @ J - cross.T @ self._inverse @ cross)

    @cached_property
    def _inverse(self) -> np.ndarray:
        factor = HOST.cholesky(self._gram + self.penalty * np.eye(len(self._gram)))
        return np.zeros_like(self._gram) if factor is None else HOST.cholesky_inverse(factor)

    def _map(self, function: Callable[[slice], Result], chunks: list[slice]) -> list[Result]:
        is_long = len(self._block) * self.width**2 >= _THREADED_WORK
        return self.backend.map(function, chunks) if is_long else list(map(function, chunks))

    def _on_device(self, array: np.ndarray) -> Array:
        return self.backend.to_device(array.astype(self._block.dtype))

    def _fill(self, features: Callable[[slice], Array], rows: slice) -> Array:
        self.backend.xp.multiply(features(rows), self._roots[rows, None], out=self._block[rows])
        return self._removed[rows].T @ self._block[rows]

    def _project(self, rows: slice, overlap: Array) -> Array:
        block = self._block[rows]
        # NumPy's product by a single column is ten times slower than this broadcast.
        block -= (
            self._removed[rows] @ overlap if len(overlap) > 1 else self._removed[rows] * overlap
        )
        return None if self._is_dual else block.T @ block

    def _choose_penalty(self, penalties: np.ndarray) -> None:
        """Set λ as `penalty`, and at it `value`, `edf` and 1 / φ as `precision`."""
        data, shifted = self.data, tridiagonal_terms(self._gram, self._right)
        # A known scale is only a floor: a map must not pass overdispersion off as detail.
        rows, (least, unit) = (
            data.noise_rows,
            (0.0, 1.0) if data.noise is None else (1.0, data.noise),
        )

        def terms(penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            quadratic, log_ratios = shifted(penalties)
            rss = data.spare + penalties * quadratic if self._is_dual else 1 - quadratic
            return (np.maximum(rss, 0) + _ROUNDING) / unit, log_ratios

        size = max(np.trace(self._gram), 1e-4 * len(data.target))
        penalties = size * penalties + self._least_penalty
        near = best_ridge(terms, penalties, rows, least, _ZOOMS).penalty
        # Off the grid, or a change in rounding could move λ by a step, and a descent with it.
        costs = marginal_cost(*terms(near * np.exp([-_NEAR, 0, _NEAR])), rows, least)
        best = np.clip(near * np.exp([_NEAR * vertex(*costs)]), *penalties[[0, -1]])
        self.penalty, cost, scale = best_ridge(terms, best, rows, least)
        self.value = cost - float(marginal_cost(1 / unit, 0.0, rows, least))
        self.precision = 1 / (scale * unit)
        # The edf is minus the slope of log|I + F'F / λ| in log λ.
        looser, own = shifted(self.penalty * np.array([0.99, 1]))[1]
        self.edf = float(looser - own) / 0.01


def tamed(target: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """With its few largest values pulled in, or a map would stretch its inputs to set them apart.

    What each has passed to its neighbours through the `removed` columns goes too.
    """
    few = min(_LONE_ROWS + len(target) // 1000, len(target) // 10)
    for _ in range(few):
        sizes = np.abs(target)
        row, bound = np.argmax(sizes), _FARTHEST * np.partition(sizes, -few - 1)[-few - 1]
        if not sizes[row] > bound > 0:
            break
        alone = -removed @ removed[row]
        alone[row] += 1
        without = target - target[row] / alone[row] * alone
        bound = _FARTHEST * np.partition(np.abs(without), -few)[-few]
        target = without + min(bound / sizes[row], 1) * (target - without)
    return target


def _span(roots: np.ndarray, shared: np.ndarray | None) -> np.ndarray:
    """An orthonormal basis of the weighted constant and shared columns, of any rank."""
    constant = roots[:, None] / np.linalg.norm(roots)
    if shared is None:
        return constant
    columns = shared * roots[:, None]
    columns /= np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    columns -= constant * (constant.T @ columns)
    values, vectors = np.linalg.eigh(columns.T @ columns)
    kept = values > _ALIASED
    return np.hstack([constant, columns @ (vectors[:, kept] / np.sqrt(values[kept]))])
