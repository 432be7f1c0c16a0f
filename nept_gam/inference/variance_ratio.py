"""The restricted likelihood ratio test that a term's variance is zero.

With the other terms accounted for, a term's prior has eigenvalues μ, and the data's coordinates z
along them are independent with variance 1 + τ μ. The null hypothesis is τ = 0. The statistic is

    max over τ of  Σ z² τμ / (1 + τμ) - Σ log(1 + τμ),

and its null distribution depends on μ alone, so it is simulated from them (Crainiceanu and Ruppert
2004). That allows exactly for λ = 1/τ having been chosen to suit the noise.
"""

from functools import cached_property, lru_cache

import numpy as np
from scipy import special

from nept_gam.numerics.marginal import marginal_cost

_LADDER = np.geomspace(1e-2, 1e8, 41)  # τ times the largest μ; rounding shows beyond it
_DRAWS = 10_000  # a p-value of 0.05 is then within 0.002 or so
_BATCH = 250  # draws, whose ratios stay in the processor's cache
_TAIL_SHARE = 0.02  # below it, too few draws are left and the tail's known shape takes over
_BIN_GROWTH = 1.2  # eigenvalues whose ranks are this close count as equal


def is_resolved(spectrum: np.ndarray) -> np.ndarray:
    """Which of the descending eigenvalues are more than rounding."""
    return spectrum > 1e-12 * spectrum[0]


class VarianceRatio:
    """`df` is that of the data with the term left out, where the scale is estimated from them."""

    def __init__(self, spectrum: np.ndarray, df: float | None) -> None:
        """`spectrum` descends. Half of `df` is always left to the scale."""
        count = len(spectrum) if df is None else int(np.clip(df // 2, 1, len(spectrum)))
        self._starts, self._sizes, self._draws = _bins(count)
        self._count, self._df = count, None if df is None else max(df, count + 1.0)
        means = np.add.reduceat(spectrum[:count], self._starts) / self._sizes
        products = np.outer(means / means[0], _LADDER)
        self._shrinkage = products / (1 + products)
        self._log_ratios = self._sizes @ np.log1p(products)

    def test(self, squares: np.ndarray, total: float = 0, tuned: float = 0) -> tuple[float, float]:
        """What the best τ gains, and the p-value. `total` is the sum of all `df` squares.

        Each parameter of the prior that was `tuned` to the same data adds about 1 to the statistic.
        """
        binned = np.add.reduceat(squares[: self._count], self._starts)
        ratios = self._ratios(binned[None, :], np.array([[max(total, binned.sum())]]))[0]
        return float(binned @ self._shrinkage[:, ratios.argmax()]), self.tail(ratios.max() - tuned)

    def tail(self, ratio: float) -> float:
        """The chance of a greater statistic. Far out it falls as that of χ² on 1 df does."""
        edge = max(self._null[round((1 - _TAIL_SHARE) * _DRAWS)], 0.0)
        inside = np.interp(min(ratio, edge), self._null, np.linspace(1, 0, _DRAWS))
        return float(inside * special.chdtrc(1, max(ratio, edge)) / special.chdtrc(1, edge))

    @cached_property
    def _null(self) -> np.ndarray:
        """Draws of the statistic under the null hypothesis, ascending."""
        totals = self._draws.sum(axis=1, keepdims=True)
        if self._df is not None:
            # By Wilson and Hilferty's cube, so that the draws change smoothly with df.
            rest = self._df - self._count
            normal, variance = np.random.default_rng(1).standard_normal((_DRAWS, 1)), 2 / (9 * rest)
            totals += rest * np.maximum(1 - variance + normal * variance**0.5, 0.01) ** 3
        batches = (slice(at, at + _BATCH) for at in range(0, _DRAWS, _BATCH))
        best = [self._ratios(self._draws[some], totals[some]).max(axis=1) for some in batches]
        return np.sort(np.concatenate(best))

    def _ratios(self, squares: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Twice the gain in log marginal likelihood, (rows of `squares`, steps of the ladder)."""
        gains, df = squares @ self._shrinkage, self._df
        if df is None:
            return -2 * marginal_cost(-gains, self._log_ratios)
        # In units of the null hypothesis's scale, its own penalised deviance is df.
        left = df * np.maximum(1 - gains / totals, 1e-300)
        return 2 * (marginal_cost(df, 0, df) - marginal_cost(left, self._log_ratios, df))


@lru_cache(maxsize=8)
def _bins(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first rank of each bin, its size, and draws of its sum of squares."""
    starts = np.unique(
        (_BIN_GROWTH ** np.arange(np.log(count) / np.log(_BIN_GROWTH) + 1)).astype(int)
    )
    starts = starts[starts <= count] - 1
    sizes = np.diff(starts, append=count)
    generator = np.random.default_rng(0)
    draws = generator.chisquare(sizes[:, None], (len(sizes), _DRAWS))
    # The leading eigenvalues decide the tail, so each of them gets evenly spaced quantiles.
    even = special.ndtri((np.arange(_DRAWS) + 0.5) / (2 * _DRAWS)) ** 2
    draws[sizes == 1] = [generator.permutation(even) for _ in range((sizes == 1).sum())]
    return starts, sizes, draws.T
