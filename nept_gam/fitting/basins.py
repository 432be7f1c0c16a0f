"""A look beyond the minimum that Newton's method found, since a λ may have several."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from nept_gam.fitting.criteria import Point
from nept_gam.numerics.lapack import symmetric_eigen

_CLEARLY_LOWER = 0.1  # in log-likelihood; less is not worth the rounds that follow
# In log λ. Rounding hides the eigenvalues that a smaller λ would free.
_SHIFTS = np.arange(-1.0, -30.0, -0.5)
_TIMES = np.exp(_SHIFTS)[:, None]
_MOST_SCANNED = 300  # columns; more come with random groups or a network, whose λ has one basin


def better_basin(point: Point) -> Point | None:
    """A lower point in another basin of some λ, if a scan of each over its whole range finds one.

    A term that Newton's method left flat or smooth may fit far better with a much smaller λ.
    """
    # The weights' slopes hold near the point alone, so they have no say in so long a move.
    criterion, value = point.criterion, point.value
    if criterion.tilt is not None:
        value -= float(criterion.tilt @ point.step) / 2
        criterion = replace(criterion, tilt=None)
    for rho in chain(_scanned(point), _restarted(point)):
        other = criterion.at(rho)
        if other is not None and other.value < value - _CLEARLY_LOWER - point.noise:
            return other
    return None


def _scanned(point: Point) -> Iterator[np.ndarray]:
    scans = [(j, *_scan(point, j)) for j in range(len(point.rho))]
    for j, gain, shift in sorted(scans, key=lambda scan: -scan[1]):
        if gain > _CLEARLY_LOWER + point.noise:
            yield point.rho + shift * (np.arange(len(scans)) == j)


def _restarted(point: Point) -> Iterator[np.ndarray]:
    """A flat tensor product may gain only if the λ of all its margins fall together."""
    is_flat = point.hessian.diagonal() < 0.01 if len(point.rho) > 1 else np.zeros(1, bool)
    if is_flat.sum() < 2 or point.factor.is_stochastic:
        return
    acts, criterion = (point.scaled > 0) * 1.0, point.criterion
    for group in np.unique(acts @ acts.T > 0, axis=0):
        if group.sum() > 1 and is_flat[group].all():
            neutral = criterion.penalty.start(criterion.working.gram.diagonal)
            yield from (np.where(group, neutral + raised, point.rho) for raised in (0, 2))


def _scan(point: Point, j: int) -> tuple[float, float]:
    """The most that REML falls as λ_j alone is lowered, and the change in log λ_j that does it.

    With E its penalty, let f be the eigenvalues of E^½ A (H - E) E^-½, and c the parts of E^½ β
    along their vectors. If λ_j is multiplied by t, |H| is multiplied by Π (f + t (1 - f)) and the
    penalised deviance changes by Σ c² (t - 1) / (f + t (1 - f)).
    """
    criterion, own = point.criterion, point.scaled[j].nonzero()[0]
    if len(own) > _MOST_SCANNED or own[-1] >= len(point.leading.gram):
        return 0.0, 0.0
    gram, rows = point.leading.gram, point.leading.inverse.take(own, 0)
    acting = point.scaled.take(own, 1)
    penalty, acting[j] = acting[j].copy(), criterion.penalty.fixed_diagonal[own]
    others, roots = acting.sum(axis=0), np.sqrt(penalty)
    freedom = (rows @ gram.take(own, 1) + rows.take(own, 1) * others) * (roots[:, None] / roots)
    shares, vectors = symmetric_eigen((freedom + freedom.T) / 2)
    shares = np.minimum(np.maximum(shares, 0), 1)
    growth = shares + _TIMES * (1 - shares)
    misfit = (_TIMES - 1) / growth @ (roots * point.beta[own] @ vectors) ** 2
    if criterion.scale_rows is not None:
        share = np.maximum(misfit / point.penalised_deviance, 1e-12 - 1)
        misfit = criterion.scale_rows * np.log1p(share)
    prior = (others + _TIMES * penalty) / (others + penalty)
    rise = (misfit + criterion.gamma * np.log(growth / prior).sum(axis=1)) / 2
    lowest = rise.argmin()
    return -float(rise[lowest]), float(_SHIFTS[lowest])
