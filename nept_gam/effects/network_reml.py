"""REML of the network alone on its partial residuals, as a function of the input scales.

With F the weighted Φ and y the weighted target, both free of the constant and the shared columns,

    rss = min ‖y − Fθ‖² + λ‖θ‖² + spare,    V = ½ log|I + F'F / λ| + ½ rss / φ,

where the last term is ½ m log rss if φ is unknown. λ is profiled out, so that
∂V/∂F = F (F'F + λI)⁻¹ − (y − Fθ) θ' / φ. With fewer rows than columns, FF' stands in for F'F.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack

from nept_gam.backends import HOST
from nept_gam.effects.base import PartialResiduals
from nept_gam.effects.network_inputs import NetworkInput
from nept_gam.effects.network_layers import CHUNK_ROWS, ScaledLayers

_FEWEST_ROWS = 4
_LEAST_PENALTY, _MOST_PENALTY = 1e-12, 1e3  # times the trace of F'F
_FLOAT32_CONDITION = 1e7  # beyond it, a float32 inverse would let rounding steer the search
_ROUNDING = 1e-13  # of a sum of squares, as a share of the whole


@dataclass(frozen=True, eq=False)
class Sample:
    """Partial residuals in units that make the mean weight 1 and the whole sum of squares 1."""

    encoded: list[np.ndarray]
    roots: np.ndarray  # of the weights
    removed: np.ndarray  # orthonormal columns that span the constant and the shared terms
    target: np.ndarray
    spare: float
    noise_rows: float
    noise: float | None  # φ, if known

    @classmethod
    def of(cls, item: PartialResiduals, inputs: Sequence[NetworkInput]) -> Self | None:
        """None if the residuals leave nothing to explain."""
        rows = np.flatnonzero(item.weights > 0)
        if len(rows) < _FEWEST_ROWS:
            return None
        unit = float(item.weights[rows].mean())
        roots = np.sqrt(item.weights[rows] / unit)
        removed = _span(roots, None if item.shared is None else item.shared[rows])
        centred = roots * (item.target[rows] - np.median(item.target[rows]))
        target = centred - removed @ (removed.T @ centred)
        free_rows, squares = len(rows) - removed.shape[1], float(target @ target)
        if free_rows < _FEWEST_ROWS or squares <= _ROUNDING**2 * (centred @ centred):
            return None
        spare = item.spare_squares / unit
        noise_rows = max(item.noise_rows, 1.0)
        is_merged = item.noise_rows > len(item.target)
        if not is_merged or spare <= _ROUNDING * squares:
            # More noise rows than free rows would reward interpolation without bound.
            noise_rows = min(noise_rows, free_rows)
        total = squares + spare
        noise = item.scale / unit / total if item.scale_known else None
        encoded = [s.encode(c[rows]) for s, c in zip(inputs, item.columns, strict=True)]
        return cls(encoded, roots, removed, target / total**0.5, spare / total, noise_rows, noise)


class Trial:
    """One set of scales on one sample. `value` is V less that of no effect at all."""

    def __init__(self, network: ScaledLayers, sample: Sample) -> None:
        self.network, self.sample = network, sample
        count, width = len(sample.target), network.layers.width
        pairs = -(-count // (2 * CHUNK_ROWS))
        edges = np.arange(2 * pairs + 1) * count // (2 * pairs)
        self.chunks = list(map(slice, edges[:-1], edges[1:]))
        self.traces: dict[int, list[np.ndarray]] = {}
        self.block = np.empty((count, width))
        self.dual = count < width
        overlap = sum(HOST.map(self._forward, self.chunks))
        halves = [slice(count // 2), slice(count // 2, count)]
        grams = HOST.map(lambda rows: self._project(rows, overlap), halves)
        self.gram = self.block @ self.block.T if self.dual else np.asarray(sum(grams))
        self.right = sample.target if self.dual else sample.target @ self.block
        self._choose_penalty()

    def gradient(self) -> np.ndarray:
        """∂V/∂log(scale) for each input."""
        sample = self.sample
        factor = HOST.cholesky(self.gram + self.penalty * np.eye(len(self.gram)))
        is_precise = np.trace(self.gram) > _FLOAT32_CONDITION * self.penalty
        dtype = np.float64 if is_precise else self.network.first.dtype
        inverse = HOST.cholesky_inverse(factor).astype(dtype, copy=False)
        block = self.block.astype(dtype, copy=False)
        solution = HOST.cholesky_solve(factor, self.right)
        theta = solution @ self.block if self.dual else solution
        residual = self.precision * (sample.target - self.block @ theta)

        def backward(rows: slice) -> np.ndarray:
            slope = inverse[rows] @ block if self.dual else block[rows] @ inverse
            slope -= residual[rows, None] * theta
            slope *= sample.roots[rows, None]
            encoded = [column[rows] for column in sample.encoded]
            return self.network.backpropagate(encoded, self.traces[rows.start], slope)

        return np.sum(HOST.map(backward, self.chunks), axis=0)

    def _forward(self, rows: slice) -> np.ndarray:
        sample, trace = self.sample, self.traces.setdefault(rows.start, [])
        features = self.network.features([column[rows] for column in sample.encoded], HOST, trace)
        np.multiply(features, sample.roots[rows, None], out=self.block[rows])
        return sample.removed[rows].T @ self.block[rows]

    def _project(self, rows: slice, overlap: np.ndarray | int) -> np.ndarray | int:
        block = self.block[rows]
        block -= self.sample.removed[rows] @ overlap
        return 0 if self.dual else block.T @ block

    def _choose_penalty(self) -> None:
        sample, solve = self.sample, _shifted_solver(self.gram, self.right)

        def criterion(log_penalty: float) -> tuple[float, float]:
            penalty = float(np.exp(log_penalty))
            log_determinant, quadratic = solve(penalty)
            rss = sample.spare + penalty * quadratic if self.dual else 1 - quadratic
            rss = max(rss, 0) + _ROUNDING
            if sample.noise is not None:
                return (log_determinant + (rss - 1) / sample.noise) / 2, 1 / sample.noise
            return (log_determinant + sample.noise_rows * np.log(rss)) / 2, sample.noise_rows / rss

        size = max(np.trace(self.gram), len(sample.target))
        grid = np.linspace(np.log(_LEAST_PENALTY * size), np.log(_MOST_PENALTY * size), 24)
        for _ in range(5):
            best = int(np.argmin([criterion(point)[0] for point in grid]))
            log_penalty = grid[best]
            grid = np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], 11)
        self.penalty = float(np.exp(log_penalty))
        self.value, self.precision = criterion(log_penalty)
        self.edf = (solve(0.99 * self.penalty)[0] - solve(self.penalty)[0]) / 0.01


def _shifted_solver(
    matrix: np.ndarray, vector: np.ndarray
) -> Callable[[float], tuple[float, float]]:
    """λ ↦ (log|I + M / λ|, v'(M + λI)⁻¹v), in linear time after one reduction.

    Householder reduction of M bordered by v turns v into a multiple of the first unit vector, and
    costs a quarter of an eigendecomposition.
    """
    size = len(vector)
    bordered = np.zeros((size + 1, size + 1), order="F")
    bordered[1:, 0], bordered[1:, 1:] = vector, matrix.T
    _, diagonal, beside, *_ = lapack.dsytrd(bordered, lower=1, lwork=32 * (size + 1), overwrite_a=1)
    # Reversed, so that the last pivot is the one for v. A leading 0 row keeps size 1 regular.
    diagonal, lengths = np.append(0, diagonal[:0:-1]), np.append(0, beside[:0:-1])

    def solve(penalty: float) -> tuple[float, float]:
        pivots = lapack.dpttrf(diagonal + penalty, lengths)[0]
        return float(np.log(pivots / penalty).sum()), float(beside[0] ** 2 / pivots[-1])

    return solve


def _span(roots: np.ndarray, shared: np.ndarray | None) -> np.ndarray:
    """An orthonormal basis of the weighted constant and shared columns, of any rank."""
    columns = roots[:, None]
    if shared is not None:
        columns = np.hstack([columns, shared * columns])
    norms = np.linalg.norm(columns, axis=0)
    vectors, values, _ = np.linalg.svd(columns[:, norms > 0] / norms[norms > 0], False)
    return vectors[:, values > 1e-9 * values[0]]
