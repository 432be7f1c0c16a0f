"""poly() and scale(): what they learn from the training values, and their values after that."""

import numpy as np
import pandas as pd
from scipy.linalg import eigh_tridiagonal

from nept_gam.errors import DataError
from nept_gam.formula import Expression

_FEW_VALUES = 64  # with no more, the values and their counts are an exact rule


def learns(expression: Expression) -> bool:
    operation = expression.operation
    return operation == "scale" or (operation == "poly" and not expression.arguments[2].value)


def learn_transform(
    expression: Expression, x: np.ndarray, counts: np.ndarray | None = None
) -> np.ndarray:
    """The state for values `x`, each of which occurs once, or `counts` times."""
    if expression.operation == "poly":
        if (count := len(pd.unique(x))) <= (degree := _degree(expression)):
            raise DataError(
                f"{expression.name} needs over {degree} distinct values, but there are "
                f"{count}. Lower the degree."
            )
        return _recurrence(x, counts, degree)
    _, centred, scaled = (argument.value for argument in expression.arguments)
    centre = np.clip(np.average(x, weights=counts), x.min(), x.max()) if centred else 0.0
    total = len(x) if counts is None else counts.sum()
    variance = np.average(np.square(x - centre), weights=counts) * total / max(total - 1, 1)
    return np.array([centre, (np.sqrt(variance) if scaled else 1.0) or 1.0])


def transformed(expression: Expression, x: np.ndarray, state: np.ndarray | None) -> np.ndarray:
    """Polynomials with a `state` are orthonormal on the training rows."""
    degree = _degree(expression)
    if state is None:
        return x.copy() if degree == 1 else x[:, None] ** np.arange(1, degree + 1)
    if expression.operation == "scale":
        return (x - state[0]) / state[1]
    (centre, first), *steps = state
    x, values = x - centre, np.empty((len(x), degree))
    before, current, last = 0.0, first, 0.0
    for j, (shift, norm) in enumerate(steps):
        values[:, j] = ((x - shift) * current - last * before) / norm
        before, current, last = current, values[:, j], norm
    return values[:, 0] if degree == 1 else values


def quadrature(
    expression: Expression, x: np.ndarray, counts: np.ndarray | None = None
) -> np.ndarray:
    """A few values, and below them counts, from which the transform learns the same as from `x`.

    They are Gauss's rule for the distribution of `x`, which has all the moments that matter.
    """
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


def _recurrence(x: np.ndarray, counts: np.ndarray | None, degree: int) -> np.ndarray:
    """The centre and the constant polynomial, then a shift and a norm for each degree."""
    centre = np.average(x, weights=counts)
    first = (len(x) if counts is None else counts.sum()) ** -0.5
    x, steps = x - centre, [(centre, first)]
    current = np.full(len(x), first) if counts is None else first * np.sqrt(counts)
    before, norm = np.zeros(len(x)), 0.0
    for _ in range(degree):
        shift = (x * current * current).sum()
        following = (x - shift) * current - norm * before
        norm = np.sqrt(np.square(following).sum())
        before, current = current, following / norm
        steps.append((shift, norm))
    return np.array(steps)
