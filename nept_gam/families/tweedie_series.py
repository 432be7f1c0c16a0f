"""The series in the Tweedie density, summed at a few nodes that all rows share.

A Tweedie value is the sum of a Poisson number j of gamma terms with shape α = (2 − p) / (p − 1).
Where its mean equals y > 0, j has mean m = w y^(2 − p) / (scale (2 − p)), and

    y f(y) = √α / 2π · Σ_j exp(−(1 + α) (j log(j / m) − j + m) − δ(j) − δ(jα))

with δ the error of Stirling's formula. The log of this, G, is a smooth function of a row's
*place*, log(w y^(2 − p)), alone.
"""

import math
from dataclasses import dataclass

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.families.special import LOG_2PI, stirling_error

_STENCIL = 6  # nodes a row: a quintic, so halving the step cuts the error 64-fold
_TERMS_BELOW, _TERMS = 30, 72  # enough for 7 standard deviations of j on either side
_LOG_NORMAL_LIMIT = 18.0  # past this log m, G is ½ log m plus a constant


def node_step(power: float) -> float:
    """G ripples with each whole j as the power nears 1, and is ever flatter as it nears 2."""
    return (power - 1) / 16


@dataclass(frozen=True, eq=False)
class Lattice:
    """Lagrange interpolation in the place between equally spaced nodes."""

    origin: float
    step: float
    start: Array  # each row's first node
    weights: list[Array]  # for each of a row's nodes
    size: int

    @classmethod
    def over(cls, log_y: Array, w: Array, power: float, backend: Backend) -> "Lattice":
        step = node_step(power)
        place = ((2 - power) * log_y + backend.xp.log(w)) / step
        cell = backend.xp.floor(place)
        lead = _STENCIL // 2 - 1
        place -= cell - lead
        gaps = [place - node for node in range(_STENCIL)]
        weights = []
        for node in range(_STENCIL):
            others = [other for other in range(_STENCIL) if other != node]
            divisor = math.prod(node - other for other in others)
            weights.append(math.prod((gaps[other] for other in others), start=1 / divisor))
        cell, *weights = backend.together(cell, *weights)
        low, high = float(cell.min()), float(cell.max())
        start = (cell - low).astype(np.int64)
        return cls((low - lead) * step, step, start, weights, int(high - low) + _STENCIL)

    def gather(self, amounts: list[Array], backend: Backend) -> tuple[np.ndarray, np.ndarray]:
        """The nodes in use, and for each amount, masses with Σ mass g(node) = Σ amount g(place)."""
        masses = np.zeros((len(amounts), self.size))
        for node, weight in enumerate(self.weights):
            for mass, amount in zip(masses, amounts, strict=True):
                sums = backend.xp.bincount(self.start, weights=amount * weight)
                mass[node : node + len(sums)] += backend.to_host(sums)
        used = np.flatnonzero(masses.any(axis=0))
        return self.origin + self.step * used, masses[:, used]

    def log_series(self, power: float, scale: float, backend: Backend) -> Array:
        """G at each row."""
        starts = np.flatnonzero(backend.to_host(backend.xp.bincount(self.start)))
        used = np.unique(starts[:, None] + np.arange(_STENCIL))
        values = np.zeros(self.size)
        values[used] = SeriesTerms.at(self.origin + self.step * used, power, scale).value
        table = backend.to_device(values)
        return sum(weight * table[self.start + node] for node, weight in enumerate(self.weights))


@dataclass(frozen=True, eq=False)
class SeriesTerms:
    """The terms of the series, with one row for each place."""

    power: float
    m: np.ndarray
    j: np.ndarray
    divergence: np.ndarray  # j log(j / m) − j + m
    shares: np.ndarray  # each term over the sum
    value: np.ndarray  # G

    @classmethod
    def at(cls, places: np.ndarray, power: float, scale: float) -> "SeriesTerms":
        shape = (2 - power) / (power - 1)
        full_log_m = places - math.log(scale * (2 - power))
        log_m = np.minimum(full_log_m, _LOG_NORMAL_LIMIT)[:, None]
        m = np.exp(log_m)
        # Every few terms of a wide bell give its sum to rounding error (the trapezoid rule).
        stride = np.maximum(np.floor(np.sqrt(m / (1 + shape)) / 2), 1)
        j = np.maximum(np.rint(m) - _TERMS_BELOW * stride, 1) + stride * np.arange(_TERMS)
        log_ratio = np.where(m > 1, np.log1p((j - m) / np.maximum(m, 1)), np.log(j) - log_m)
        divergence = j * log_ratio - (j - m)
        terms = -(1 + shape) * divergence - _errors(j, 1.0, 0) - _errors(j, shape, 0)
        peak = terms.max(axis=1, keepdims=True)
        shares = np.exp(terms - peak)
        sums = shares.sum(axis=1, keepdims=True)
        value = (peak + np.log(sums * stride) - log_m / 2).ravel() + full_log_m / 2
        value += math.log(shape) / 2 - LOG_2PI
        return cls(power, m, j, divergence, shares / sums, value)

    def derivatives(self, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and Hessian of Σ G over the rows, with respect to the power and log scale.

        `masses` are the nodes' shares of the rows' 1, log y and (log y)².
        """
        power, m, j = self.power, self.m, self.j
        shape = (2 - power) / (power - 1)
        shape_p, shape_pp = -1 / (power - 1) ** 2, 2 / (power - 1) ** 3
        u_p, u_pp = 1 / (2 - power), 1 / (2 - power) ** 2
        # Derivatives of each term's log: u is log m, a is α, p the power and s log scale.
        t_u, t_uu, t_ua = (1 + shape) * (j - m), -(1 + shape) * m, j - m
        t_a = 0.5 / shape - self.divergence - j * _errors(j, shape, 1)
        t_aa = -0.5 / shape**2 - j * j * _errors(j, shape, 2)
        t_p = t_u * u_p + t_a * shape_p
        t_pp = (t_uu * u_p + 2 * t_ua * shape_p) * u_p + t_aa * shape_p**2
        t_pp += t_u * u_pp + t_a * shape_pp
        t_ps = -t_uu * u_p - t_ua * shape_p

        def mean(terms: np.ndarray) -> np.ndarray:
            return (self.shares * terms).sum(axis=1, keepdims=True)

        g_p, g_s = mean(t_p), -mean(t_u)
        off_p, off_s = t_p - g_p, -t_u - g_s
        g_pp, g_ps, g_ss = mean(t_pp + off_p**2), mean(t_ps + off_p * off_s), mean(t_uu + off_s**2)
        # The power also moves each place by −log y, which acts as log y more of log scale.
        zero = np.zeros_like(g_s)
        sums = masses[0] @ np.hstack([g_p, g_s, g_pp, g_ps, g_ps, g_ss])
        sums += masses[1] @ np.hstack([g_s, zero, 2 * g_ps, g_ss, g_ss, zero])
        sums[2] += masses[2] @ g_ss[:, 0]
        return sums[:2], sums[2:].reshape(2, 2)


def _errors(j: np.ndarray, factor: float, order: int) -> np.ndarray:
    """A derivative of δ at `factor` times the whole numbers j, from a table if that is shorter."""
    largest = int(j.max(initial=1))
    if largest >= j.size:
        return stirling_error(j * factor, HOST, order)
    return stirling_error(np.arange(1, largest + 1) * factor, HOST, order)[j.astype(np.int64) - 1]
