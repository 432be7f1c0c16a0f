"""What poly(), scale(), ns() and bs() learn from the training values, and their values after."""

import numpy as np
import pandas as pd
from scipy.linalg import eigh_tridiagonal

from nept_gam.backends import Array, scans
from nept_gam.backends.arrays import beside, xp_of
from nept_gam.data.regression_splines import learn_knots, spline_columns, telling_values
from nept_gam.errors import DataError
from nept_gam.formula.expression import TRANSFORMS, Expression
from nept_gam.formula.regression_splines import PARAMETERS as SPLINES
from nept_gam.numerics.sampling import unique

_GLANCE = 1000  # rows, which nearly always hold enough distinct values
_FEW_VALUES = 64  # with no more, the values and their counts are an exact rule


def learns(expression: Expression) -> bool:
    operation = expression.operation
    return operation in TRANSFORMS and not (operation == "poly" and expression.arguments[2].value)


def learn_transform(expression: Expression, x: Array, counts: Array | None = None) -> np.ndarray:
    """The state for values `x`, each of which occurs once, or `counts` times."""
    if expression.operation in SPLINES:
        return learn_knots(expression, x, counts)
    if expression.operation == "poly":
        degree = _degree(expression)
        if len(unique(x[:_GLANCE])) <= degree and (count := len(unique(x))) <= degree:
            raise DataError(
                f"{expression.name} needs over {degree} distinct values, but there are "
                f"{count}. Lower the degree."
            )
        return _recurrence(x, counts, degree)
    _, centred, scaled = (argument.value for argument in expression.arguments)
    centre = float(np.clip(scans.average(x, counts), *scans.ends(x))) if centred else 0.0
    total = len(x) if counts is None else float(counts.sum())
    squares = scans.by_rows(lambda some: (some - centre) ** 2, x)
    variance = scans.average(squares, counts) * total / max(total - 1, 1)
    return np.array([centre, (np.sqrt(variance) if scaled else 1.0) or 1.0])


def transformed(expression: Expression, x: Array, state: np.ndarray | None) -> Array:
    """Polynomials with a `state` are orthonormal on the training rows."""
    return scans.by_rows(lambda some: transformed_rows(expression, some, state), x)


def transformed_rows(expression: Expression, x: Array, state: np.ndarray | None) -> Array:
    if expression.operation in SPLINES and state is not None:
        return spline_columns(expression, x, state)
    degree = _degree(expression)
    if state is None:
        return x.copy() if degree == 1 else x[:, None] ** beside(x, np.arange(1, degree + 1))
    if expression.operation == "scale":
        return (x - state[0]) / state[1]
    (centre, first), *steps = state
    x, values, last = x - centre, [0.0, first], 0.0
    for shift, norm in steps:
        values.append(((x - shift) * values[-1] - values[-2] * last) / norm)
        last = norm
    return values[2] if degree == 1 else xp_of(x).stack(values[2:], axis=1)


def quadrature(
    expression: Expression, x: np.ndarray, counts: np.ndarray | None = None
) -> np.ndarray:
    """A few values, and below them counts, from which the transform learns the same as from `x`.

    They are Gauss's rule for the distribution of `x`, which has all the moments that matter.
    """
    if expression.operation in SPLINES:
        return telling_values(expression, x, counts)
    size = _degree(expression) + 1
    codes, values = pd.factorize(x)
    if len(values) <= max(size, _FEW_VALUES):
        return np.array([values, np.bincount(codes, counts)])
    recurrence = _recurrence(x, counts, size)
    nodes, vectors = eigh_tridiagonal(recurrence[1:, 0], recurrence[1:-1, 1])
    total = len(x) if counts is None else counts.sum()
    return np.array([recurrence[0, 0] + nodes, total * vectors[0] ** 2])


def _degree(expression: Expression) -> int:
    return int(str(expression.arguments[1].value)) if expression.operation == "poly" else 1


def _recurrence(x: Array, counts: Array | None, degree: int) -> np.ndarray:
    """The centre and the constant polynomial, then a shift and a norm for each degree."""
    xp, centre = xp_of(x), scans.average(x, counts)
    first = (len(x) if counts is None else float(counts.sum())) ** -0.5
    x, steps = x - centre, [(centre, first)]
    current = xp.full(len(x), first) if counts is None else first * xp.sqrt(counts)
    before, norm = xp.zeros(len(x)), np.float64(0)
    for _ in range(degree):
        shift = float((x * current * current).sum())
        following = (x - shift) * current - before * norm
        norm = np.sqrt(float((following * following).sum()))
        before, current = current, following / norm
        steps.append((shift, norm))
    return np.array(steps)
