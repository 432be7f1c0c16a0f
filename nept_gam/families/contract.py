"""A trial of a user's family on a few rows, for mistakes that a fit would hide or misreport."""

from typing import NoReturn

import numpy as np

from nept_gam.backends import HOST
from nept_gam.errors import ArgumentError
from nept_gam.families.base import Family
from nept_gam.families.density import DensityFamily
from nept_gam.families.joint import JointFamily
from nept_gam.families.registry import BUILT_IN

_ROWS = 30  # besides those of the least and the greatest response
_ROUNDING = 1e-12  # of the largest term in a deviance, with room for a long formula
_UNSEEN = 1e-3  # a deviance this far below zero in a row changes no result
_MISMATCH = 0.05  # of a score; a lost factor or sign is far more


def is_built_in(family: Family) -> bool:
    return type(family) in BUILT_IN.values()


def check_family(family: Family, y: np.ndarray, weights: np.ndarray | None) -> None:
    if isinstance(family, (*BUILT_IN.values(), JointFamily)):
        return
    mean = float(np.average(y, weights=weights))
    rows = np.r_[y.argmin(), y.argmax(), np.linspace(0, len(y) - 1, _ROWS).astype(int)]
    y, first = np.unique(y[rows], return_index=True)
    w = np.ones(len(y)) if weights is None else weights[rows[first]]
    with np.errstate(all="ignore"):
        eta = family.start(y, w, mean, HOST)
        _check_values(family, y, eta, w)
        _check_peak(family, y, w)
        if len(free := family.free_parameters):  # a shape may start where the density is symmetric
            _check_peak(family.with_parameters(np.clip(free + 0.5, *family.parameter_bounds)), y, w)
        if not isinstance(family, DensityFamily):  # whose score is a difference already
            _check_score(family, y, eta, w)


def _refuse(family: Family, problem: str) -> NoReturn:
    raise ArgumentError(f"The family {type(family).__name__} cannot be fitted: {problem}")


def _check_values(family: Family, y: np.ndarray, eta: np.ndarray, w: np.ndarray) -> None:
    """What the fit's first step will get."""
    if (outside := np.isnan(mu := family.mean(eta, HOST))).any():
        _refuse(
            family,
            f"it starts at an impossible μ where the response is {y[outside][0]:g}. If μ may be "
            "any number, put families.RealFamily first among its bases. Otherwise refuse that "
            "response in check_response(), or define start().",
        )
    if isinstance(family, DensityFamily) and np.shape(family.log_density(y, mu, HOST)) != y.shape:
        _refuse(family, "log_density() must give a value for each row, not their sum.")
    parts = [family.deviance(y, eta, w, HOST), *family.working(y, eta, w, HOST, False)]
    if [np.shape(part) for part in parts] != [y.shape] * 4:
        _refuse(
            family,
            "deviance() must give an array with a value for each row, and working() three: the "
            "deviance, the score and the weight.",
        )
    if (undefined := np.isnan(parts).any(axis=0)).any():
        _refuse(
            family,
            f"its deviance, score or weight is NaN at y = {y[undefined][0]:g} and μ = "
            f"{mu[undefined][0]:g}. Write y log y with backend.special.xlogy, which is 0 at 0, "
            "and refuse impossible responses in check_response().",
        )
    if (parts[-1] < 0).any():
        _refuse(
            family,
            "its expected weight is negative. Mend the sign of variance(), of information() or "
            "of the weight from working().",
        )
    if family.defines("cdf") and np.size(family.cdf(y[:1], mu[:1], np.ones(1), 1.0)) != 2:
        _refuse(
            family, "cdf() must give two arrays, P(Y < y) and P(Y ≤ y), even if they are equal."
        )


def _check_peak(family: Family, y: np.ndarray, w: np.ndarray) -> None:
    """The deviance must not be negative within a standard deviation of μ = y."""
    centre = family.link(y, HOST)
    y, w, centre = (each[np.isfinite(centre)] for each in (y, w, centre))
    if not len(y):
        return
    weight = family.working(y, centre, w, HOST, False)[2]
    step = family.difference_step(centre, weight / w, HOST)  # a hundredth of that deviation
    least = -_UNSEEN * w - _rounding(family, y, centre, w, weight)
    for steps in (-90, -30, -10, 10, 30, 90):
        deviance = family.deviance(y, centre + steps * step, w, HOST)
        if (negative := np.isfinite(deviance) & (deviance < least)).any():
            _refuse(
                family,
                f"its deviance is negative for a μ near y = {y[negative][0]:g}. Check the sign of "
                "the deviance or the log density. If the density is not highest at μ = y, define "
                "saturated_loglik() as w times the highest log density over μ.",
            )


def _check_score(family: Family, y: np.ndarray, start: np.ndarray, w: np.ndarray) -> None:
    """In most rows the score must lie between the slopes of −D/2 to the left and to the right.

    That holds at a corner too. η is moved toward another row's, since at μ = y the score is zero.
    """
    gap = start[::-1] - start
    eta, step = start + 0.4 * gap, 1e-4 * abs(gap)
    down, here, up = (family.deviance(y, eta + move, w, HOST) for move in (-step, 0, step))
    low, high = np.sort([down - here, here - up], axis=0) / (2 * step)
    _, score, weight = family.working(y, eta, w, HOST, False)
    rounding = _ROUNDING * abs(here) + _rounding(family, y, eta, w, weight)
    slack = _MISMATCH * abs(score) + rounding / step
    if (wrong := (score < low - slack) | (score > high + slack)).mean() > 0.5:
        _refuse(
            family,
            f"at y = {y[wrong][0]:g} its score is {score[wrong][0]:.3g}, but −½ ∂D/∂η from its "
            f"deviance is {low[wrong][0]:.3g}. Look for a lost sign or factor of 2 in working() "
            "and deviance(), or in variance() and unit_deviance().",
        )


def _rounding(
    family: Family, y: np.ndarray, eta: np.ndarray, w: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """The error in a deviance whose terms cancel, as in y² − 2 y μ + μ² or y log y − y log μ."""
    return _ROUNDING * (weight * eta**2 + family.link.is_unitless * (weight + w * abs(y)))
