"""The mean at which a beta density is highest for a given y, from tables.

At precision φ it solves ψ(φ μ) − ψ(φ (1 − μ)) = logit y. The density is flat there, so the tables'
error enters the deviance only as its square.
"""

from functools import lru_cache

import numpy as np
from scipy import special

from nept_gam.backends import Array, Backend

_STEP = 1 / 16  # between tables, in log φ
_LOG_PRECISIONS = (-25.0, 40.0)  # beyond them the peak no longer moves
_REACH, _CELLS = 7.4, 2000  # in asinh(logit y), which covers every float between 0 and 1
_LOGITS = np.sinh(np.linspace(-_REACH, _REACH, _CELLS + 1))


@lru_cache(maxsize=256)
def _table(node: int) -> np.ndarray:
    """logit μ at each of `_LOGITS`, for log φ = node · step."""
    means = np.sinh(np.linspace(0, 4.8, _CELLS + 1))
    a, b = np.exp(node * _STEP) * special.expit([means, -means])
    return np.sign(_LOGITS) * np.interp(
        abs(_LOGITS), special.digamma(a) - special.digamma(b), means
    )


def peak_logit(y: Array, precision: Array, backend: Backend) -> Array:
    """logit μ for each y. `precision` has one entry for each, or one for all."""
    xp, logit, logits = backend.xp, backend.special.logit(y), backend.constant(_LOGITS)
    place = xp.clip(xp.log(precision), *_LOG_PRECISIONS) / _STEP
    node = xp.floor(place)
    first, last = (int(backend.to_host(end)) for end in (node.min(), node.max()))
    tables = backend.to_device(np.concatenate([_table(each) for each in range(first, last + 2)]))
    cell = ((xp.arcsinh(logit) / _REACH + 1) * (_CELLS / 2)).astype(np.int64)
    share = (logit - logits[cell]) / (logits[cell + 1] - logits[cell])
    at = (node - first).astype(np.int64) * (_CELLS + 1) + cell
    below, above = (tables[j] + share * (tables[j + 1] - tables[j]) for j in (at, at + _CELLS + 1))
    return below + (place - node) * (above - below)
