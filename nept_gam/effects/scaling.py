"""The size of a penalty. As in mgcv, ‖P‖₁ = ‖Φ‖∞², so λ has no units and `sp=` carries over."""

import numpy as np

_MOST_PROBES = 2000


def probes(values: np.ndarray) -> np.ndarray:
    """Enough of `values`, the first and last among them, to measure a basis on."""
    if len(values) <= _MOST_PROBES:
        return values
    return values[np.arange(_MOST_PROBES) * (len(values) - 1) // (_MOST_PROBES - 1)]


def row_norms(block: np.ndarray) -> np.ndarray:
    return np.abs(block) @ np.ones(block.shape[1])


def penalty_factor(penalty: np.ndarray, row_norm: float) -> float:
    """What to multiply `penalty` by, for a basis whose largest row has this 1-norm."""
    norm = penalty.max() if penalty.ndim == 1 else row_norms(penalty).max()
    return float(row_norm**2 / norm)
