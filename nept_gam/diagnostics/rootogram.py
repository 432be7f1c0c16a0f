"""How often each count occurs, against how often the model expects it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nept_gam.families import Family

_MOST_BINS = 30  # above zero; each takes a cdf for every row
_SHOWN_SHARE = 0.99  # of the rows; the rest make a long tail of empty bins


@dataclass(frozen=True, eq=False)
class Counts:
    """Some rows' counts, and what sets their distributions."""

    family: Family
    y: np.ndarray
    mean: np.ndarray
    weights: np.ndarray
    scale: float

    def table(self) -> pd.DataFrame:
        """Zero has a bin of its own. Large counts share bins, each from `low` to `high`."""
        top = max(float(np.quantile(self.y, _SHOWN_SHARE)), 3.0)
        first = float(self.y[self.y > 0].min(initial=top))
        first = first if first > _MOST_BINS else 1.0
        width = np.ceil((max(top, first) - first + 1) / _MOST_BINS)
        lows = np.append(0, np.arange(first, max(top, first) + 1, width))
        highs = np.append(0, lows[1:] + width - 1)
        with np.errstate(all="ignore"):
            within = {edge: self._at_most(edge) for edge in np.union1d(lows - 1, highs)}
        sums = np.array(
            [within[high] - within[low - 1] for low, high in zip(lows, highs, strict=True)]
        )
        return pd.DataFrame(
            {"low": lows, "high": highs, "observed": sums[:, 0], "expected": sums[:, 1].clip(0)}
        )

    def _at_most(self, count: float) -> np.ndarray:
        chances = self.family.cdf(np.full(len(self.y), count), self.mean, self.weights, self.scale)
        return np.array([(self.y <= count).sum(), chances[1].sum()])
