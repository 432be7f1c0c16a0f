"""Daubechies' orthonormal wavelets on [0, 1], with the edges of Cohen, Daubechies and Vial.

A wavelet with N vanishing moments has a scaling function φ on [0, 2N - 1]. On a grid of M cells,
the M - 2N translates of φ well inside the interval are kept. The others are merged into N functions
at each end, in the combinations that polynomials of degree under N need.

Functions are numbered from coarse to fine: M to 2M - 1 are the wavelets of the grid of M cells,
from left to right. The coarsest grid's own space is rotated to follow the Legendre polynomials.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeAlias

import numpy as np
import scipy.sparse
from numpy.polynomial import legendre

from nept_gam.backends import HOST, Array, Backend, Piecewise, Rows
from nept_gam.effects.cells import cell_of

NAMES = ("haar", *(f"db{n}" for n in range(1, 11)), *(f"sym{n}" for n in range(2, 11)))
_TABLE_DEPTH = 9  # φ is exact at 2⁹ points a cell, and straight between them
_NODES_A_CELL = 16  # of the midpoint rule in `transform`

Sparse: TypeAlias = scipy.sparse.csc_array


@dataclass(frozen=True, eq=False)
class _Edge:
    """The N scaling functions and N wavelets at the left end, a column each."""

    translates: np.ndarray  # the scaling functions, in the 2N - 1 translates that they replace
    scaling: np.ndarray  # the same, in the first 3N - 1 scaling functions of the next finer grid
    wavelets: np.ndarray  # in those 3N - 1 too


class IntervalWavelets:
    """One wavelet's basis at every resolution. A grid of 2^levels cells holds as many functions.

    There is one instance for each wavelet, which lives on with its matrices.
    """

    def __init__(self, lowpass: np.ndarray) -> None:
        self.lowpass = lowpass
        self.moments = len(lowpass) // 2
        self.coarsest = (len(lowpass) - 1).bit_length()
        self._left, self._right = _left_edge(lowpass), _left_edge(lowpass[::-1])
        self._pieces = _tabulate(lowpass)

    def rows(self, u: Array, levels: int, backend: Backend) -> Rows:
        """The translates of φ on the grid of 2^levels cells, at u in [0, 1]."""
        cells = 1 << levels
        cell = cell_of(u, cells)
        values = backend.piecewise(u * cells - cell, self._pieces).values
        return Rows.window(values, cell, cells + len(self.lowpass) - 2)

    def table(self, kept: np.ndarray, levels: int) -> Sparse:
        """The functions numbered `kept` (ascending), in the translates that `rows` evaluates."""
        columns = Sparse(self._polynomials[:, kept[kept < 1 << self.coarsest]])
        for level in range(self.coarsest, levels):
            here = kept[kept >> level == 1] - (1 << level)
            parts = [self._scaling(level) @ columns, self._wavelets(level)[:, here]]
            columns = scipy.sparse.hstack(parts, format="csc")
        return self._translates(levels) @ columns

    def design(self, u: np.ndarray, levels: int) -> Sparse:
        """Every function up to `levels` at u, which ascends. Each is evaluated on its own grid."""
        blocks = [
            _newest_functions(self, level).at(self.rows(u, level, HOST))
            for level in range(self.coarsest, max(levels, self.coarsest) + 1)
        ]
        design = scipy.sparse.hstack(blocks, format="csc")
        return design if levels >= self.coarsest else design[:, : 1 << levels]

    def transform(self, u: np.ndarray, y: np.ndarray, levels: int) -> np.ndarray:
        """The coefficients of the broken line through the points, which are sorted by u."""
        finest = max(levels, self.coarsest)
        nodes = (np.arange(_NODES_A_CELL << finest) + 0.5) / (_NODES_A_CELL << finest)
        rows = self.rows(nodes[:_NODES_A_CELL], finest, HOST)
        sums = np.interp(nodes, u, y).reshape(-1, _NODES_A_CELL) @ rows.values / len(nodes)
        columns = np.arange(1 << finest)[:, None] + rows.offsets
        smooth = self._translates(finest).T @ np.bincount(columns.ravel(), sums.ravel())
        details: list[np.ndarray] = []
        for level in range(finest - 1, self.coarsest - 1, -1):
            details.insert(0, self._wavelets(level).T @ smooth)
            smooth = self._scaling(level).T @ smooth
        return np.concatenate([smooth @ self._polynomials, *details])[: 1 << levels]

    def frequencies(self, numbers: np.ndarray) -> np.ndarray:
        """Roughly how many half cycles each function would make over the whole interval."""
        numbers = np.maximum(numbers, 1)
        cells = 2.0 ** np.floor(np.log2(numbers))
        return np.where(numbers < 1 << self.coarsest, numbers, 1.5 * cells)

    @cached_property
    def _polynomials(self) -> np.ndarray:
        """A rotation of the coarsest scaling functions into a constant, a line, and so on."""
        size = 1 << self.coarsest
        u = (np.arange(64 * size) + 0.5) / (64 * size)
        values = HOST.multiply(
            self.rows(u, self.coarsest, HOST), self._translates(self.coarsest).toarray()
        )
        projections = np.linalg.lstsq(values, legendre.legvander(2 * u - 1, size - 1))[0]
        rotation, triangle = np.linalg.qr(projections)
        return rotation * np.sign(np.diag(triangle))

    @cache  # noqa: B019
    def _translates(self, levels: int) -> Sparse:
        """The orthonormal scaling functions of a grid, in its translates of φ."""
        cells = 1 << levels
        edges = (self._left.translates, self._right.translates)
        return _assemble(*edges, np.ones(1), len(self.lowpass) - 1, 1, cells) * np.sqrt(cells)

    @cache  # noqa: B019
    def _scaling(self, level: int) -> Sparse:
        edges = (self._left.scaling, self._right.scaling)
        return _assemble(*edges, self.lowpass, self.moments + 1, 2, 1 << level)

    @cache  # noqa: B019
    def _wavelets(self, level: int) -> Sparse:
        edges = (self._left.wavelets, self._right.wavelets)
        return _assemble(*edges, _highpass(self.lowpass), self.moments + 1, 2, 1 << level)


@cache
def interval_wavelets(name: str) -> IntervalWavelets:
    import pywt

    return IntervalWavelets(np.array(pywt.Wavelet(name).rec_lo))


class _Stacked:
    """Functions with short supports, of which those far enough apart share a dense column."""

    def __init__(self, functions: Sparse, span: int) -> None:
        """`functions` are in the translates of φ, of which `span` reach a cell."""
        entries, bounds = functions.tocoo(), functions.indptr[:-1]
        self._first = np.minimum.reduceat(functions.indices, bounds) - (span - 1)  # cells
        self._last = np.maximum.reduceat(functions.indices, bounds)
        beyond = np.searchsorted(
            np.minimum.accumulate(self._first[::-1])[::-1], self._last, "right"
        )
        width = int((beyond - np.arange(len(beyond))).max())
        self._columns = np.zeros((functions.shape[0], width))
        self._columns[entries.row, entries.col % width] = entries.data

    def at(self, rows: Rows) -> Sparse:
        """Their values, given those of the translates at ascending points."""
        values, count = HOST.multiply(rows, self._columns), len(self._first)
        cells = np.asarray(rows.start)
        firsts = np.searchsorted(cells, self._first)
        lengths = np.searchsorted(cells, self._last, "right") - firsts
        pointers = np.r_[0, np.cumsum(lengths)]
        places = np.arange(pointers[-1]) + np.repeat(firsts - pointers[:-1], lengths)
        columns = np.repeat(np.arange(count) % values.shape[1], lengths)
        data = values.ravel()[places * values.shape[1] + columns]
        return Sparse((data, places, pointers), shape=(len(rows), count))


@cache
def _newest_functions(basis: IntervalWavelets, levels: int) -> _Stacked:
    """The functions that a grid holds and no coarser one does."""
    if levels == basis.coarsest:
        functions = basis.table(np.arange(1 << levels), levels)
    else:
        functions = basis._translates(levels) @ basis._wavelets(levels - 1)
    return _Stacked(Sparse(functions), len(basis.lowpass) - 1)


def _highpass(lowpass: np.ndarray) -> np.ndarray:
    return lowpass[::-1] * (-1.0) ** np.arange(len(lowpass))


def _assemble(
    left: np.ndarray, right: np.ndarray, taps: np.ndarray, first: int, step: int, count: int
) -> Sparse:
    """`count` columns: `left`, `taps` from row `first` on in steps, and `right` mirrored."""
    depth, moments = left.shape
    inner = count - 2 * moments
    height = 2 * first + step * (inner - 1) + len(taps)
    edge_rows = np.tile(np.arange(depth), moments)
    inner_rows = (first + step * np.arange(inner)[:, None] + np.arange(len(taps))).ravel()
    rows = np.concatenate([edge_rows, inner_rows, edge_rows + height - depth])
    values = np.concatenate([left.T.ravel(), np.tile(taps, inner), right.T.ravel()[::-1]])
    lengths = np.repeat([0, depth, len(taps), depth], [1, moments, inner, moments])
    return Sparse((values, rows, np.cumsum(lengths)), shape=(height, count))


def _two_scale(taps: np.ndarray, fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    """Entry (i, k) is taps[i - 2k], the weight of fine translate i in coarse translate k."""
    place = fine[:, None] - 2 * coarse
    return np.where((place >= 0) & (place < len(taps)), taps[place % len(taps)], 0.0)


def _left_edge(lowpass: np.ndarray) -> _Edge:
    """The edge that keeps polynomials. Its wavelets span what is left of the next finer grid."""
    moments, span = len(lowpass) // 2, len(lowpass) - 1
    outer, inner = np.arange(1 - span, 1), np.arange(1, span + 1)
    translates = legendre.legvander(1 + 2 * outer / moments, moments - 1)
    to_edge = np.linalg.lstsq(translates, _two_scale(lowpass, outer, outer) @ translates)[0]
    to_inner = _two_scale(lowpass, inner, outer) @ translates
    # Refining again and again writes the edge functions in inner translates, which are orthonormal.
    expansion = [to_inner]
    for _ in range(80):
        expansion.append(expansion[-1] @ to_edge)
    orthonormal, triangle = np.linalg.qr(np.vstack(expansion))
    inverse = np.linalg.inv(triangle)
    scaling = np.vstack([triangle @ to_edge @ inverse, orthonormal[:span]])

    others = np.hstack([_two_scale(taps, inner, inner) for taps in (lowpass, _highpass(lowpass))])
    remainder = np.eye(len(scaling)) - scaling @ scaling.T
    remainder[moments:, moments:] -= others @ others.T
    wavelets = np.linalg.eigh(remainder)[1][:, -moments:]
    # Of all rotations, the eigenvectors of position are the most local, and come in order.
    centre = np.arange(span + 1) @ lowpass / np.sqrt(2)
    places = np.outer(0.5 ** np.arange(1, len(expansion) + 1), inner + centre).ravel()
    position = np.diag(np.concatenate([np.zeros(moments), inner + centre]))
    position[:moments, :moments] = orthonormal.T @ (places[:, None] * orthonormal)
    wavelets = wavelets @ np.linalg.eigh(wavelets.T @ position @ wavelets)[1]
    wavelets *= np.sign(wavelets[np.abs(wavelets).argmax(axis=0), np.arange(moments)])
    return _Edge(translates @ inverse, scaling, wavelets)


def _tabulate(lowpass: np.ndarray) -> Piecewise:
    """The translates of φ over one cell: exact at dyadic points, and straight between them."""
    span, steps = len(lowpass) - 1, 1 << _TABLE_DEPTH
    if span == 1:
        return Piecewise(np.array([0.0, 1.0]), np.array([[[1.0], [0.0]]]), np.zeros(1, np.int64), 1)
    integers = np.arange(span + 1)
    refinement = np.sqrt(2) * _two_scale(lowpass[::-1], integers + span, integers).T
    equations = np.vstack([refinement - np.eye(span + 1), np.ones(span + 1)])
    phi = np.linalg.lstsq(equations, np.eye(span + 2)[-1])[0]
    for depth in range(_TABLE_DEPTH):
        finer = np.zeros(2 * len(phi) - 1)
        for k, tap in enumerate(np.sqrt(2) * lowpass):
            finer[k << depth :][: len(phi)] += tap * phi
        phi = finer
    values = phi[np.arange(steps + 1)[:, None] + steps * np.arange(span - 1, -1, -1)]
    coefficients = np.stack([values[:-1], np.diff(values, axis=0)], axis=1)
    return Piecewise(np.linspace(0, 1, steps + 1), coefficients, np.zeros(steps, np.int64), span)
