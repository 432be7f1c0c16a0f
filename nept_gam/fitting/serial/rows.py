"""The fitted rows in time, and the limits on what an autoregression may ask of them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nept_gam.design.source import Columns
from nept_gam.design.terms import Design
from nept_gam.errors import DataError, FormulaError
from nept_gam.series.precision import Precision
from nept_gam.series.process import Autoregression
from nept_gam.series.timeline import Timeline
from nept_gam.series.whitening import process_grid

_MOST_ENTRIES = 200_000_000  # in any one array: 1.6 GB
_FEWEST_PAIRS = 5  # of rows, to estimate a coefficient from


class SerialRows:
    """`wanted` has the lags, with NaN for each coefficient that is to be estimated."""

    def __init__(
        self, timeline: Timeline, wanted: Autoregression, series_keys: frozenset[str]
    ) -> None:
        """`series_keys` are the factors that stay the same within every series."""
        self.timeline, self.wanted, self.series_keys = timeline, wanted, series_keys
        self.grid = process_grid(timeline, wanted)
        self.precision = Precision(self.grid, wanted.lags)
        self._ordered: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._check_grid()

    def in_order(self, columns: Columns) -> Columns:
        """A column is sorted once, however many fits use it."""
        if isinstance(self.timeline.order, slice):
            return columns  # a GPU knows the same arrays again
        for key, column in columns.items():
            if self._ordered.get(key, (None,))[0] is not column:
                self._ordered[key] = column, column[self.timeline.order]
        return {key: self._ordered[key][1] for key in columns}

    @cached_property
    def _pairs(self) -> np.ndarray:
        """How many pairs of rows lie at each of the precision's distances."""
        is_held, size = self.grid.rows >= 0, self.grid.size
        distances = self.precision.distances
        return np.array([np.count_nonzero(is_held[d:] & is_held[: size - d]) for d in distances])

    def yule_walker(self, products: np.ndarray) -> np.ndarray:
        """The open coefficients that suit residuals with these sums of lagged products."""
        lags, given, distances = (
            self.wanted.lags,
            self.wanted.coefficients,
            self.precision.distances,
        )
        means, free = products / np.maximum(self._pairs, 1), np.isnan(given)
        among = means[distances.searchsorted(np.abs(lags[:, None] - lags))]
        right = means[distances.searchsorted(lags)] - among @ np.nan_to_num(given)
        return np.linalg.lstsq(among[np.ix_(free, free)], right[free])[0]

    def require_pairs(self) -> None:
        for lag in self.wanted.lags[np.isnan(self.wanted.coefficients)]:
            if (count := self._pairs[self.precision.distances.searchsorted(lag)]) < _FEWEST_PAIRS:
                raise DataError(
                    f"ar= has lag {lag}, but only {count} pairs of rows are that many steps of "
                    f"{self.timeline.clock.description} apart, and {_FEWEST_PAIRS} are needed. "
                    "Leave that lag out, or use longer series."
                )

    def check_size(self, designs: Sequence[Design]) -> None:
        """The sums at each distance, and the edge rows, are kept for every column held in full."""
        size, held = sum(d.size for d in designs), [term for d in designs for term in d.held_terms]
        near = len(self.precision.edge_rows) + self.grid.empty_count
        entries = sum(term.count for term in held) * max(size * self.precision.sum_count, near)
        if entries > _MOST_ENTRIES:
            largest = max(held, key=lambda term: term.count).label
            raise FormulaError(
                f"With ar=, {size:,} coefficients, {len(self.wanted.lags)} lags and {near:,} "
                f"steps near an end or a gap need {entries:,} numbers, over the limit of "
                f"{_MOST_ENTRIES:,}. Use fewer lags, or make the largest term, {largest}, smaller."
            )

    def _check_grid(self) -> None:
        grid, order, name = self.grid, self.wanted.order, self.timeline.clock.time.expression.name
        entries = grid.size + grid.empty_count * 2 * len(self.precision.distances)
        entries += 2 * len(grid.begins) * int(self.wanted.lags.sum())
        if entries <= _MOST_ENTRIES // 4:
            within_reach = np.arange(len(grid.empty)) - grid.empty.searchsorted(grid.empty - order)
            entries = len(grid.empty) * int(within_reach.max(initial=0))
        if entries > _MOST_ENTRIES // 4:
            raise DataError(
                f"With steps of {self.timeline.clock.description} in {name!r} and lags up to "
                f"{order}, the {len(grid.begins):,} series have {grid.empty_count:,} empty steps. "
                f"Allowing for their ends and gaps takes over {_MOST_ENTRIES // 4:,} numbers, the "
                "limit. Use shorter lags in ar=, a coarser step, or fewer rows."
            )
