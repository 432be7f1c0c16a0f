"""What keeps the fitting loop from swinging or running away.

A working model holds only near its centre. Where the weights change fast with the fit, the λ that
it prefers can swing further out each round.
"""

import numpy as np

_SHORTEST, _FIRST, _LONGEST = 0.05, 1.0, 8.0  # moves of log λ: unseen, safe, and across its range
LEAST_SHARE = 1 / 16  # of a proposed move; with less, the rounds would run out first
_ROUNDS_TO_SEPARATE = 12  # Newton's method settles in fewer, where there is a finite optimum


class StepLimits:
    """A limit on how far each log λ moves in one round. After one turns back, it is halved."""

    def __init__(self, is_known: np.ndarray) -> None:
        """A λ with no known value to start from is free in the first round."""
        self._lengths = np.where(is_known, _FIRST, np.inf)
        self._last = np.zeros(len(is_known))
        self.holds_back = False  # whether a λ was stopped on its way down

    def bounds(
        self, rho: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return np.maximum(low, rho - self._lengths), np.minimum(high, rho + self._lengths)

    def note(self, move: np.ndarray) -> None:
        lengths, was_free = self._lengths, np.isinf(self._lengths)
        held, turned = np.abs(move) > 0.99 * lengths, move * self._last < 0
        self.holds_back = bool((held & (move < 0)).any())
        # Only a second move the same way shows that the first was not an overshoot.
        cases = [was_free, turned, held & (move * self._last > 0)]
        lengths = np.select(cases, [_FIRST, np.abs(move) / 2, 2 * lengths], lengths)
        self._lengths = lengths.clip(_SHORTEST, _LONGEST)
        self._last = np.where(was_free, 0, move)


class Swings:
    """Notices when the steps stop getting shorter, and holds the `share` of λ's move to take."""

    def __init__(self, count: int) -> None:
        self.share, self.turned = 1.0, False
        self._move, self._distances = np.zeros(count), list[float]()

    def note(self, move: np.ndarray) -> None:
        self.turned, self._move = bool(move @ self._move < 0), move

    def has_stalled(self, distance: float) -> bool:
        """Whether this step is hardly shorter than those two and three rounds ago.

        It waits eight rounds at first, and four after each time that it says so.
        """
        self._distances.append(distance)
        if stalled := len(self._distances) >= 8 and distance > 0.8 * max(self._distances[-4:-2]):
            del self._distances[:-4]
        return stalled

    def slow_down(self) -> None:
        self.share = max(self.share / 2, LEAST_SHARE)


class Separation:
    """Under separation the criterion falls without limit as λ does, so λ must be held still."""

    def __init__(self) -> None:
        self.direction: np.ndarray | None = None  # in which the coefficients grow without bound
        self._suspect_rounds = 0

    def is_watching(self, rounds: int) -> bool:
        return rounds > _ROUNDS_TO_SEPARATE and self.direction is None

    def suspect(self, step: np.ndarray) -> bool:
        """Note a round that looked like it. True once there have been enough to be sure."""
        self._suspect_rounds += 1
        if self._suspect_rounds >= _ROUNDS_TO_SEPARATE:
            self.direction = step
        return self.direction is not None
