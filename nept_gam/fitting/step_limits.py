"""A limit on how far each log λ moves in one round of the fitting loop.

Where the weights change fast with the fit, a working model holds only nearby, and the λ that it
prefers can swing further out each round. After a λ turns back, it may go half as far.
"""

import numpy as np

_SHORTEST, _FIRST, _LONGEST = 0.05, 1.0, 8.0


class StepLimits:
    def __init__(self, is_known: np.ndarray) -> None:
        """A λ with no known value to start from is free in the first round."""
        self._lengths = np.where(is_known, _FIRST, np.inf)
        self._last = np.zeros(len(is_known))
        self.is_taut = False  # whether a λ was held back on its way down

    def bounds(
        self, rho: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return np.maximum(low, rho - self._lengths), np.minimum(high, rho + self._lengths)

    def note(self, move: np.ndarray) -> None:
        lengths, was_free = self._lengths, np.isinf(self._lengths)
        held, turned = np.abs(move) > 0.99 * lengths, move * self._last < 0
        self.is_taut = bool((held & (move < 0)).any())
        # Only a second move the same way shows that the first was not an overshoot.
        cases = [was_free, turned, held & (move * self._last > 0)]
        lengths = np.select(cases, [_FIRST, np.abs(move) / 2, 2 * lengths], lengths)
        self._lengths = lengths.clip(_SHORTEST, _LONGEST)
        self._last = np.where(was_free, 0, move)
