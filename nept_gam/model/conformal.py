"""How far held-out responses lay in the tails of their predicted distributions."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Tail:
    """Distinct scores from the most extreme down, each rounded outward, and their rows."""

    scores: np.ndarray
    counts: np.ndarray

    def beyond(self, rank: int) -> float:
        """The score of the row of that rank, from 1."""
        return float(self.scores[np.cumsum(self.counts).searchsorted(rank)])


@dataclass(frozen=True, eq=False)
class ConformalScores:
    lower: Tail  # with their signs turned
    upper: Tail
    are_whole: bool  # whether the responses are counts

    @property
    def count(self) -> int:
        return int(self.upper.counts.sum())

    def reach(self, alpha: float) -> tuple[float, float]:
        """The scores between which a new row's lies with a chance of at least 1 - `alpha`.

        Its rank among the held-out rows and itself is uniform, so ⌊alpha (n + 1)⌋ ranks may be
        left out. The tails share those, and one alone is taken from the scores' sizes.
        """
        if not (misses := min(int(alpha * (self.count + 1) + 1e-9), self.count)):
            return -np.inf, np.inf
        if misses == 1:
            most = max(self.lower.beyond(1), self.upper.beyond(1))
            return -most, most
        return -self.lower.beyond(misses // 2), self.upper.beyond(misses - misses // 2)
