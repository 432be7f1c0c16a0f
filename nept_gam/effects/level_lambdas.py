"""A λ for each of some curves that sum to zero, whose penalties no one basis makes diagonal.

The curves are (Z ⊗ I) θ, so θ has the penalty S = Z'ΛZ ⊗ I. With the rest of the model integrated
out, the rows give θ a normal likelihood, and that is all that the marginal likelihood of Λ needs.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nept_gam.numerics.search import Search, SearchPoint

_REACH = 14.0  # in log λ, each way from a λ that halves a typical coefficient: all or nothing
_SEARCH = Search(tolerance=1e-5, most_steps=60, longest=3.0)
_PRIOR_PRECISION = 0.1  # of log λ, in AIC's allowance through the covariance, as for any other λ


@dataclass(frozen=True, eq=False)
class LevelLambdas(SearchPoint):
    """Minus the log marginal likelihood at `position` = log λ."""

    position: np.ndarray
    contrasts: np.ndarray  # Z
    precision: np.ndarray  # G, of θ's likelihood
    pull: np.ndarray  # G times the θ at which that is greatest

    def best(self, afresh: bool) -> Self:
        """From here and, if `afresh`, also from a λ at which every curve is free to bend."""
        middle = np.log(max(np.median(self.precision.diagonal()), 1e-200))
        search = replace(_SEARCH, low=middle - _REACH, high=middle + _REACH)
        starts = [self.position, *[np.full(len(self.position), middle)] * afresh]
        points = (replace(self, position=x.clip(search.low, search.high)) for x in starts)
        return min((search.run(point).point for point in points), key=lambda point: point.value)

    def moved(self, position: np.ndarray) -> Self:
        return replace(self, position=position)

    @cached_property
    def _roots(self) -> np.ndarray:
        """√Λ Z."""
        return np.exp(self.position / 2)[:, None] * self.contrasts

    @cached_property
    def _prior(self) -> np.ndarray:
        return self._roots.T @ self._roots

    @property
    def _width(self) -> int:
        return len(self.pull) // len(self._prior)

    @cached_property
    def _total(self) -> np.ndarray:
        return self.precision + np.kron(self._prior, np.eye(self._width))

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self._total)

    @cached_property
    def value(self) -> float:
        ratio = np.linalg.slogdet(self._total)[1] - self._width * np.linalg.slogdet(self._prior)[1]
        return float(ratio - self.pull @ self._inverse @ self.pull) / 2

    def _among_curves(self, matrix: np.ndarray) -> np.ndarray:
        """A matrix on θ as one on the curves times √λ: (curve, function, curve, function)."""
        count, size = self._roots.shape
        half = (self._roots @ matrix.reshape(size, -1)).reshape(-1, size, self._width)
        return (self._roots @ half).reshape(count, self._width, count, self._width)

    @cached_property
    def _parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The curves times √λ: their means, their covariance, and their prior covariance."""
        means = self._roots @ (self._inverse @ self.pull).reshape(-1, self._width)
        prior = self._roots @ np.linalg.solve(self._prior, self._roots.T)
        return means, self._among_curves(self._inverse), prior

    @cached_property
    def gradient(self) -> np.ndarray:
        means, covariance, prior = self._parts
        squares = np.einsum("iaia->i", covariance) + (means**2).sum(axis=1)
        return (squares - self._width * prior.diagonal()) / 2

    @cached_property
    def hessian(self) -> np.ndarray:
        means, covariance, prior = self._parts
        crossed = (covariance**2).sum(axis=(1, 3)) / 2 + _between(means, covariance)
        return np.diag(self.gradient) + self._width * prior**2 / 2 - crossed

    @property
    def freedom(self) -> float:
        """What AIC should add for these λ (Wood, Pya and Säfken, 2016), beyond one shared λ."""
        means, covariance, _ = self._parts
        smoother = self._inverse @ self.precision
        frequentist = self._among_curves(smoother @ self._inverse)
        slopes, spread = _between(means, frequentist), (covariance * frequentist).sum((1, 3)) / 4
        shared = np.ones((len(means), 1)) / len(means) ** 0.5
        room, totals = float(np.trace(smoother) - np.sum(smoother * smoother.T)), []
        for axes in np.eye(len(means)), shared:
            values, vectors = np.linalg.eigh(axes.T @ self.hessian @ axes)
            along = axes @ vectors
            by_mean, by_spread = (np.sum(along * (m @ along), axis=0) for m in (slopes, spread))
            total = np.sum(by_mean[values > 0] / values[values > 0])
            totals.append(min(total + by_spread @ (1 / (values.clip(0) + _PRIOR_PRECISION)), room))
        return max(float(totals[0] - totals[1]), 0.0)


def _between(means: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ia,iajb,jb->ij", means, matrix, means)
