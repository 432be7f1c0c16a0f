"""ns() and bs() of R's package splines: unpenalised columns on knots that are learned once."""

import numpy as np

from nept_gam.backends import Array
from nept_gam.backends.arrays import beside, on_host
from nept_gam.errors import DataError, warn
from nept_gam.formula import Expression
from nept_gam.formula.regression_splines import MAX_COLUMNS, MAX_DEGREE, SplineSettings


def learn_knots(expression: Expression, x: Array, counts: Array | None) -> np.ndarray:
    """All the knots, from boundary to boundary. Each value occurs once, or `counts` times."""
    settings, x = SplineSettings.of(expression), on_host(x)
    low, high = settings.boundary or (x.min(), x.max())
    inside = (low <= x) & (x <= high)
    if low == high or not inside.any():
        raise DataError(
            f"{expression.name} needs an input that varies within its boundary knots. Remove the "
            "term, or change Boundary.knots."
        )
    if not all(low < knot < high for knot in settings.knots):
        raise DataError(
            f"The knots of {expression.name} must lie strictly between {low:g} and {high:g}. Move "
            "them, or give wider Boundary.knots."
        )
    if not settings.placed:
        return np.array([low, *settings.knots, high])
    knots = _quantiles(x[inside], None if counts is None else on_host(counts)[inside], settings)
    if lost := int(((knots == low) | (knots == high)).sum()):
        warn(
            f"{expression.name} has {lost} fewer columns than df, as so many values are equal that "
            "knots fall on the boundary. Lower df, or give knots=."
        )
    return np.array([low, *knots[(low < knots) & (knots < high)], high])


def _quantiles(x: np.ndarray, counts: np.ndarray | None, settings: SplineSettings) -> np.ndarray:
    shares = np.arange(1, settings.placed + 1) / (settings.placed + 1)
    if counts is None:
        return np.quantile(x, shares)
    order = np.argsort(x)
    ends = counts[order].cumsum()
    places = shares * (ends[-1] - 1)
    below, above = (x[order[ends.searchsorted(f(places), "right")]] for f in (np.floor, np.ceil))
    return below + places % 1 * (above - below)


def are_sound_knots(expression: Expression, knots: np.ndarray) -> bool:
    """Whether they could have come from `learn_knots`, as those of a saved model must."""
    degree = SplineSettings.of(expression).degree
    is_small = knots.ndim == 1 and 2 <= len(knots) <= MAX_COLUMNS + 2 and 1 <= degree <= MAX_DEGREE
    return is_small and bool(np.isfinite(knots).all() and (np.diff(knots) >= 0).all())


def telling_values(expression: Expression, x: np.ndarray, counts: np.ndarray | None) -> np.ndarray:
    """Values, and below them counts, that stand for `x` in `learn_knots` beside other parts."""
    if not SplineSettings.of(expression).placed:
        return np.array([[x.min(), x.max()], [1, 1]])
    values, places = np.unique(x, return_inverse=True)
    return np.array([values, np.bincount(places, counts)])


def spline_columns(expression: Expression, x: Array, knots: np.ndarray) -> Array:
    """Each row's place between the boundary knots, and then the basis.

    Beyond the boundary bs() continues its last polynomial, and ns() a straight line.
    """
    from scipy.interpolate import BSpline

    settings, values, ends = SplineSettings.of(expression), on_host(x), knots[[0, -1]]
    padded = np.pad(knots, settings.degree, "edge")
    table = np.eye(len(padded) - settings.degree - 1)[:, int(not settings.intercept) :]
    spline = BSpline(padded, table, settings.degree)
    if expression.operation == "bs":
        columns = spline(values)
    else:
        # Of the many bases with no curvature at the ends, Householder's gives R's coefficients.
        straight = np.linalg.qr(spline(ends, 2).T, "complete")[0][:, 2:]
        spline, nearest = BSpline(padded, table @ straight, 3), values.clip(*ends)
        columns, out = spline(nearest), np.flatnonzero(values != nearest)
        columns[out] += (values - nearest)[out, None] * spline(nearest[out], 1)
    return beside(x, np.column_stack([(values - ends[0]) / (ends[1] - ends[0]), columns]))
