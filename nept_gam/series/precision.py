"""The inverse covariance Q of an autoregression on rows with ends and gaps, never formed.

With innovations of variance 1, an endless series has a Toeplitz precision T. A complete stretch
has T - E'E, where E holds the filter's overhang at both ends (the Gohberg–Semencul formula).
Integrating out the empty slots m leaves Q_oo - Q_om Q_mm⁻¹ Q_mo for the rows o, exactly. So
Q = T - F'F - H'H, where H reaches only the rows near an end or a gap.

With many series, F takes most rows of E out of H. Like T, F'F is a weighted sum of products between
fixed pairs of rows, so those can be summed once for all coefficients.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.linalg import lapack

from nept_gam.series.process import Autoregression
from nept_gam.series.timeline import Grid

_ROWS_WORTH_A_SUM = 1000  # fewer cost less in H than in a pass of their own
_FEW_SUMS = 10  # for F, or as many as T has; they grow with the square of its lags


class EndPairs(NamedTuple):
    """The rows that two of the lags, by their positions, reach in the same rows of F."""

    first: int
    second: int
    first_rows: np.ndarray
    second_rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Edges:
    """H = [E_o; L⁻¹ Q_mo] on the edge rows, with L L' = Q_mm, for one autoregression."""

    log_determinant: float  # of the covariance of all the rows; infinite if Q is not definite
    overhang: scipy.sparse.csr_array  # E_o
    across: scipy.sparse.csr_array | None = None  # Q_mo, if there are gaps
    banded_factor: np.ndarray | None = None  # L

    def times(self, values: np.ndarray) -> np.ndarray:
        """H @ values."""
        if self.across is None:
            return self.overhang @ values
        gaps = lapack.dtbtrs(self.banded_factor, self.across @ values, uplo="L")[0]
        return np.vstack([self.overhang @ values, gaps])

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        ends, gaps = np.split(values, [self.overhang.shape[0]])
        if self.across is None:
            return self.overhang.T @ ends
        solved = lapack.dtbtrs(self.banded_factor, gaps, uplo="L", trans="T")[0]
        return self.overhang.T @ ends + self.across.T @ solved


class Precision:
    """For any coefficients at these `lags`. Values are (rows, m), in the grid's order."""

    def __init__(self, grid: Grid, lags: np.ndarray) -> None:
        self.grid, self._lags, every = grid, lags, np.append(0, lags)
        # T has a diagonal at each distance between two taps of the filter.
        self.distances, which = np.unique(np.abs(every[:, None] - every), return_inverse=True)
        self._which = which.ravel()

    def weights(self, process: Autoregression) -> np.ndarray:
        """Those of T - F'F: at each distance, above and below the diagonal, then of `end_pairs`."""
        own = process.coefficients
        ends = [-own[j] * own[k] * (1 + (j != k)) for j, k, *_ in self.end_pairs]
        return np.append(self._diagonals(process), ends)

    def lag_sums(self, values: np.ndarray) -> np.ndarray:
        """Σ v[t] v[t - d] and the like, (sums, m), so that v'(T - F'F)v is `weights` times them."""
        line = self._on_grid(values)
        lagged = [np.einsum("ij,ij->j", line[d:], line[: len(line) - d]) for d in self.distances]
        ends = [np.einsum("ij,ij->j", values[a], values[b]) for *_, a, b in self.end_pairs]
        return np.array(lagged + ends)

    @property
    def sum_count(self) -> int:
        return len(self.distances) + len(self.end_pairs)

    def partners(self, which: int, values: np.ndarray) -> np.ndarray:
        """P @ values, for the symmetric P that makes v'Pv that one of the `lag_sums`."""
        if which < len(self.distances):
            line, slots, distance = self._on_grid(values), self.grid.slots, self.distances[which]
            return (line.take(slots - distance, 0) + line.take(slots + distance, 0)) / 2
        *_, first, second = self.end_pairs[which - len(self.distances)]
        product = np.zeros_like(values)
        np.add.at(product, first, values[second] / 2)
        np.add.at(product, second, values[first] / 2)
        return product

    def times(self, process: Autoregression, edges: Edges, values: np.ndarray) -> np.ndarray:
        """Q @ values. T is the filter, run forward and then backward."""
        line = self._on_grid(values)
        innovations = line.copy()
        for lag, coefficient in zip(process.lags, process.coefficients, strict=True):
            innovations[lag:] -= coefficient * line[:-lag]
        line[:] = innovations
        for lag, coefficient in zip(process.lags, process.coefficients, strict=True):
            line[:-lag] -= coefficient * innovations[lag:]
        product = line[self.grid.slots]
        product[self.edge_rows] -= edges.transposed_times(edges.times(values[self.edge_rows]))
        if self.end_pairs:
            rows, picks = self._summed_pattern
            summed = _filled(picks, process.coefficients)
            product[rows] -= summed.T @ (summed @ values[rows])
        return product

    @cached_property
    def end_pairs(self) -> list[EndPairs]:
        """A row of F holds some lag and all the longer ones, in consecutive entries."""
        entries, pairs = self._overhangs[1], []
        rows = self.grid.rows[entries.slots]
        for j in range(len(self._lags)):
            if len(own := np.flatnonzero(entries.picks == j)):
                first = rows[own]
                pairs += [
                    EndPairs(j, k, first, first if j == k else rows[own + k - j])
                    for k in range(j, len(self._lags))
                ]
        return pairs

    @property
    def edge_rows(self) -> np.ndarray:
        """Those that H reaches."""
        return self._patterns[0]

    def edges(self, process: Autoregression) -> Edges:
        _, overhang, around = self._patterns
        ends = _filled(overhang[0], process.coefficients)
        log_determinant = len(self.grid.begins) * process.log_determinant
        if not self.grid.empty_count:
            return Edges(log_determinant, ends)
        entries = self._diagonals(process) / np.where(self.distances, 2, 1)
        empty_ends = _filled(overhang[1], process.coefficients)
        within = scipy.sparse.tril(_filled(around[1], entries) - empty_ends.T @ empty_ends)
        band = np.zeros(((within.row - within.col).max() + 1, within.shape[0]), order="F")
        band[within.row - within.col, within.col] = within.data
        factor, failed = lapack.dpbtrf(band, lower=True, overwrite_ab=True)
        if failed:
            return Edges(np.inf, ends)
        across = _filled(around[0], entries) - empty_ends.T @ ends
        return Edges(log_determinant + 2 * float(np.log(factor[0]).sum()), ends, across, factor)

    @cached_property
    def _patterns(
        self,
    ) -> tuple[np.ndarray, list[scipy.sparse.csr_array], list[scipy.sparse.csr_array]]:
        """The edge rows, and the picks of E and of T's empty rows: among those, then the empty."""
        grid = self.grid
        overhang, around = self._overhangs[0], _around(grid.empty, self.distances)
        both = self._filled_among(np.r_[overhang.slots, around.slots]), grid.empty
        return grid.rows[both[0]], [*map(overhang.among, both)], [*map(around.among, both)]

    @cached_property
    def _summed_pattern(self) -> tuple[np.ndarray, scipy.sparse.csr_array]:
        """The rows that F reaches, and its picks among them."""
        slots = self._filled_among(self._overhangs[1].slots)
        return self.grid.rows[slots], self._overhangs[1].among(slots)

    @cached_property
    def _overhangs(self) -> tuple["_Entries", "_Entries"]:
        """The rows of E that stay in H, and F: those with only long lags and no empty slot."""
        whole, order = _overhang(self.grid, self._lags), self._lags[-1]
        most = min(max(len(self.distances), _FEW_SUMS), whole.height // _ROWS_WORTH_A_SUM)
        long_lags = (int(np.sqrt(8 * most + 1)) - 1) // 2  # whose pairs are no more than that
        is_kept = (whole.picks < len(self._lags) - long_lags) | (self.grid.rows[whole.slots] < 0)
        kept = np.zeros(whole.height, bool)
        kept[whole.rows[is_kept]] = kept[:order] = True  # one end stays, so that H is never empty
        return whole.keep(kept), whole.keep(~kept)

    def _diagonals(self, process: Autoregression) -> np.ndarray:
        """For each distance, the sum of T's entries above and below the diagonal."""
        return np.bincount(self._which, np.outer(process.taps, process.taps).ravel())

    def _filled_among(self, slots: np.ndarray) -> np.ndarray:
        """Those that hold a row, ascending and once each."""
        is_met = np.zeros(self.grid.size, bool)
        is_met[slots] = True
        slots = np.flatnonzero(is_met)
        return slots[self.grid.rows[slots] >= 0]

    def _on_grid(self, values: np.ndarray) -> np.ndarray:
        line = np.zeros((self.grid.size, values.shape[1]))
        line[self.grid.slots] = values
        return line


@dataclass(frozen=True)
class _Entries:
    """Of a sparse matrix whose columns are slots, and whose values are picked from a short list."""

    height: int
    rows: np.ndarray  # ascending
    slots: np.ndarray
    picks: np.ndarray

    def keep(self, kept: np.ndarray) -> "_Entries":
        """The marked rows."""
        own, places = kept[self.rows], np.cumsum(kept) - 1
        return _Entries(int(kept.sum()), places[self.rows[own]], self.slots[own], self.picks[own])

    def among(self, slots: np.ndarray) -> scipy.sparse.csr_array:
        """The picks in the columns of the ascending `slots`."""
        columns = np.searchsorted(slots, self.slots)
        found = np.append(slots, -1)[columns] == self.slots
        pointers = np.searchsorted(self.rows[found], np.arange(self.height + 1))
        parts = self.picks[found], columns[found], pointers
        return scipy.sparse.csr_array(parts, (self.height, len(slots)))


def _filled(picks: scipy.sparse.csr_array, values: np.ndarray) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array((values[picks.data], picks.indices, picks.indptr), picks.shape)


def _overhang(grid: Grid, lags: np.ndarray) -> _Entries:
    """E. Its row k past an end holds the lags over k, each that far back from there."""
    beyond, picks = np.nonzero(np.arange(lags[-1])[:, None] < lags)
    depth = lags[picks] - beyond - 1
    slots = np.vstack([grid.begins[:, None] + depth, grid.ends[:, None] - 1 - depth])
    rows = np.arange(len(slots))[:, None] * lags[-1] + beyond
    return _Entries(len(slots) * lags[-1], rows.ravel(), slots.ravel(), np.tile(picks, len(slots)))


def _around(empty: np.ndarray, distances: np.ndarray) -> _Entries:
    """The rows of T at the empty slots."""
    picks = np.abs(np.arange(1 - len(distances), len(distances)))
    slots = empty[:, None] + np.r_[-distances[:0:-1], distances]
    rows = np.repeat(np.arange(len(empty)), len(picks))
    return _Entries(len(empty), rows, slots.ravel(), np.tile(picks, len(empty)))
