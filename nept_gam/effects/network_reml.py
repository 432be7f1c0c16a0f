"""REML of the network alone on its partial residuals, as a function of the input scales.

With F the weighted Φ and y the weighted target, both free of the constant and the shared columns,

    rss = min ‖y − Fθ‖² + λ‖θ‖² + spare,    V = ½ log|I + F'F / λ| + ½ rss / φ,

where the last term is ½ m log rss if φ is unknown. λ is profiled out, so that
∂V/∂F = F (F'F + λI)⁻¹ − (y − Fθ) θ' / φ. With fewer rows than columns, FF' stands in for F'F.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import orth

from nept_gam.backends import HOST
from nept_gam.effects.base import PartialResiduals
from nept_gam.effects.network_inputs import NetworkInput
from nept_gam.effects.network_layers import CHUNK_ROWS, ScaledLayers
from nept_gam.numerics.marginal import marginal_cost
from nept_gam.numerics.ridge import best_ridge, tridiagonal_terms

_FEWEST_ROWS = 4  # free ones; fewer cannot tell signal from noise
_PENALTIES = np.geomspace(1e-12, 1e3, 24)  # times the trace of F'F: from rounding to no effect
_ZOOMS = 4  # leave λ within 0.2% of its best, as the gradient takes it to be
_FLOAT32_CONDITION = 1e7  # beyond it, a float32 inverse would let rounding steer the search
_ROUNDING = 1e-13  # of a sum of squares, as a share of the whole


@dataclass(frozen=True, eq=False)
class ReadoutData:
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


class ReadoutFit:
    """One set of scales on one set of residuals. `value` is V less that of no effect at all."""

    def __init__(self, network: ScaledLayers, data: ReadoutData) -> None:
        self.network, self.data = network, data
        count, width = len(data.target), network.layers.width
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
        self.right = data.target if self.dual else data.target @ self.block
        self._choose_penalty()

    def gradient(self) -> np.ndarray:
        """∂V/∂log(scale) for each input, by backpropagating ∂V/∂F."""
        data = self.data
        factor = HOST.cholesky(self.gram + self.penalty * np.eye(len(self.gram)))
        is_precise = np.trace(self.gram) > _FLOAT32_CONDITION * self.penalty
        dtype = np.float64 if is_precise else self.network.first.dtype
        inverse = HOST.cholesky_inverse(factor).astype(dtype, copy=False)
        block = self.block.astype(dtype, copy=False)
        solution = HOST.cholesky_solve(factor, self.right)
        theta = solution @ self.block if self.dual else solution
        residual = self.precision * (data.target - self.block @ theta)

        def backward(rows: slice) -> np.ndarray:
            slope = inverse[rows] @ block if self.dual else block[rows] @ inverse
            slope -= residual[rows, None] * theta
            slope *= data.roots[rows, None]
            encoded = [column[rows] for column in data.encoded]
            return self.network.backpropagate(encoded, self.traces[rows.start], slope)

        return np.sum(HOST.map(backward, self.chunks), axis=0)

    def _forward(self, rows: slice) -> np.ndarray:
        data, trace = self.data, self.traces.setdefault(rows.start, [])
        features = self.network.features([column[rows] for column in data.encoded], HOST, trace)
        np.multiply(features, data.roots[rows, None], out=self.block[rows])
        return data.removed[rows].T @ self.block[rows]

    def _project(self, rows: slice, overlap: np.ndarray | int) -> np.ndarray | int:
        block = self.block[rows]
        block -= self.data.removed[rows] @ overlap
        return 0 if self.dual else block.T @ block

    def _choose_penalty(self) -> None:
        """Set λ as `penalty`, and at it `value`, `edf` and 1 / φ as `precision`."""
        data, shifted = self.data, tridiagonal_terms(self.gram, self.right)
        rows, unit = (data.noise_rows, 1.0) if data.noise is None else (None, data.noise)

        def terms(penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            quadratic, log_ratios = shifted(penalties)
            rss = data.spare + penalties * quadratic if self.dual else 1 - quadratic
            return (np.maximum(rss, 0) + _ROUNDING) / unit, log_ratios

        size = max(np.trace(self.gram), len(data.target))
        self.penalty, cost, scale = best_ridge(terms, size * _PENALTIES, rows, zooms=_ZOOMS)
        self.value = cost - marginal_cost(1 / unit, 0.0, rows)
        self.precision = 1 / (scale * unit)
        # The edf is minus the slope of log|I + F'F / λ| in log λ.
        looser, own = shifted(self.penalty * np.array([0.99, 1]))[1]
        self.edf = (looser - own) / 0.01


def _span(roots: np.ndarray, shared: np.ndarray | None) -> np.ndarray:
    """An orthonormal basis of the weighted constant and shared columns, of any rank."""
    columns = roots[:, None]
    if shared is not None:
        columns = np.hstack([columns, shared * columns])
    norms = np.linalg.norm(columns, axis=0)
    return orth(columns[:, norms > 0] / norms[norms > 0], rcond=1e-9)
