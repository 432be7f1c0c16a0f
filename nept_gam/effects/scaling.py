"""Measuring a basis, to size its penalty.

As in mgcv, ‖P‖₁ = ‖Φ‖∞², so λ has no units and `sp=` carries over.
"""

from collections.abc import Sequence

import numpy as np

from nept_gam.backends import HOST, Rows
from nept_gam.effects.base import Input

_MOST_PROBES = 2000  # a basis's largest row is found well enough among as many


def probes(values: np.ndarray) -> np.ndarray:
    """Enough of `values`, the first and last among them, to measure a basis on."""
    if len(values) <= _MOST_PROBES:
        return values
    return values[np.arange(_MOST_PROBES) * (len(values) - 1) // (_MOST_PROBES - 1)]


def probe_rows(inputs: Sequence[Input]) -> list[np.ndarray]:
    """Likewise some of the inputs' rows, whatever their order."""
    if len(inputs) == 1:
        return [probes(np.sort(inputs[0].sample))]
    chosen = probes(np.lexsort([each.sample for each in inputs]))
    return [each.sample[chosen] for each in inputs]


def row_norms(block: np.ndarray) -> np.ndarray:
    return np.abs(block) @ np.ones(block.shape[1])


def column_sums(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """R' weights, on the host."""
    columns = np.broadcast_to(HOST.columns(rows), rows.values.shape)
    return np.bincount(columns.ravel(), (rows.values * weights[:, None]).ravel(), rows.size)


def penalty_factor(penalty: np.ndarray, row_norm: float) -> float:
    """What to multiply `penalty` by, for a basis whose largest row has this 1-norm."""
    norm = penalty.max() if penalty.ndim == 1 else row_norms(penalty).max()
    return float(row_norm**2 / norm)
