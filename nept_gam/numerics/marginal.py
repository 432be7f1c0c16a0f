"""The Laplace marginal likelihood, by which every λ, basis and other hyperparameter is judged."""

from typing import Any

import numpy as np


def marginal_cost(
    squares: Any, log_ratio: Any, rows: float | None = None, least_scale: float = 0.0
) -> Any:
    """Minus the log marginal likelihood, up to a constant (Wood, 2011, JRSS B 73, 3):

        V = ½ (squares / φ + rows · log φ + log_ratio).

    `squares` is the penalised deviance at its minimum. `log_ratio` is log|X'WX + S| − log|S| over
    the coefficients that are integrated out. Both may be arrays, of one shape.

    With no `rows` the scale φ is 1. Otherwise it takes its best value, squares / rows, or
    `least_scale` if that is larger; `rows` counts the observations less the unpenalised columns.
    """
    if rows is None:
        return (squares + log_ratio) / 2
    scale = np.maximum(squares / rows, least_scale)
    return (squares / scale + rows * np.log(scale) + log_ratio) / 2
