"""What the ends and gaps of series take away from the precision of an endless one.

With innovations of variance 1, an endless series has a Toeplitz precision T. A complete stretch
has Q = T - E'E, where E holds the filter's overhang at both ends (the Gohberg–Semencul formula).
Integrating out the empty slots m leaves Q_oo - Q_om Q_mm⁻¹ Q_mo for the rows o, exactly.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
from scipy.linalg import lapack

from nept_gam.series.process import Autoregression
from nept_gam.series.timeline import Grid


class Bands:
    """The diagonals of T: the distances between any two taps of the filter."""

    def __init__(self, lags: np.ndarray) -> None:
        self.lags, every = lags, np.append(0, lags)
        self.distances, which = np.unique(np.abs(every[:, None] - every), return_inverse=True)
        self._which = which.ravel()

    def weights(self, process: Autoregression) -> np.ndarray:
        """For each distance, the sum of T's entries above and below the diagonal."""
        return np.bincount(self._which, np.outer(process.taps, process.taps).ravel())


@dataclass(frozen=True)
class _Entries:
    """Of a sparse matrix whose columns are slots, and whose values are picked from a short list."""

    height: int
    rows: np.ndarray  # ascending
    slots: np.ndarray
    picks: np.ndarray

    def among(self, slots: np.ndarray) -> scipy.sparse.csr_array:
        """The picks in the columns of the ascending `slots`."""
        columns = np.searchsorted(slots, self.slots)
        found = np.append(slots, -1)[columns] == self.slots
        pointers = np.searchsorted(self.rows[found], np.arange(self.height + 1))
        parts = self.picks[found], columns[found], pointers
        return scipy.sparse.csr_array(parts, (self.height, len(slots)))


def _filled(picks: scipy.sparse.csr_array, values: np.ndarray) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array((values[picks.data], picks.indices, picks.indptr), picks.shape)


class Edges:
    """The rows near an end or a gap, and the correction that they carry."""

    def __init__(self, grid: Grid, bands: Bands) -> None:
        self._bands, self._stretches = bands, len(grid.begins)
        overhang, around = _overhang(grid, bands.lags), _around(grid.empty, bands.distances)
        slots = np.unique(np.r_[overhang.slots, around.slots])
        slots = slots[grid.rows[slots] >= 0]
        self.rows = grid.rows[slots]
        self._overhang = overhang.among(slots), overhang.among(grid.empty)
        self._around = around.among(slots), around.among(grid.empty)

    def correction(self, process: Autoregression, values: np.ndarray) -> tuple[np.ndarray, float]:
        """H, such that V'(precision)V = V'TV - H'H where V is `values` in the border's rows.

        With it comes the log-determinant of the covariance of all the rows.
        """
        ends = _filled(self._overhang[0], process.coefficients) @ values
        log_determinant = self._stretches * process.log_determinant
        if not self._around[0].shape[0]:
            return ends, log_determinant
        entries = self._bands.weights(process) / np.where(self._bands.distances, 2, 1)
        empty_ends = _filled(self._overhang[1], process.coefficients)
        within = scipy.sparse.tril(_filled(self._around[1], entries) - empty_ends.T @ empty_ends)
        band = np.zeros(((within.row - within.col).max() + 1, within.shape[0]), order="F")
        band[within.row - within.col, within.col] = within.data
        factor, failed = lapack.dpbtrf(band, lower=True, overwrite_ab=True)
        if failed:
            return ends, np.inf
        across = _filled(self._around[0], entries) @ values - empty_ends.T @ ends
        gaps = lapack.dtbtrs(factor, across, uplo="L")[0]
        return np.vstack([ends, gaps]), log_determinant + 2 * float(np.log(factor[0]).sum())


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
