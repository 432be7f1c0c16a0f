"""Cross-products under an autoregression, for any of its coefficients, from one pass.

Z = [z, J] has a standardised residual z and its slopes J = Σ_k diag(slopes[k]) X_k, with X_k the
columns of predictor k. With Q = T - F'F - H'H as in `series.precision`, Z'QZ is a weighted sum of
lagged cross-products, less a correction from the edge rows. Among wide columns it is an operator.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy.linalg

from nept_gam.backends import HOST
from nept_gam.data.keys import RESIDUAL
from nept_gam.design.blocks import Block
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.gram import Gram
from nept_gam.design.lagged_products import lagged_products
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.operators import Operator
from nept_gam.design.passes import Sums
from nept_gam.design.wide_blocks import wide_blocks
from nept_gam.series.precision import Edges, Precision
from nept_gam.series.process import Autoregression

_BATCH_ENTRIES = 1 << 23  # of an array with a row for each of the table's: 64 MB
# A trace over many rows is taken from a few random sums of a root's columns, within this many
# entries. Its error is then small beside the noise of so many rows.
_PROBE_ENTRIES, _FEWEST_PROBES = 1 << 20, 4
_FEWEST_WIDE_PROBES = 32  # a wide root ends in this many draws, which are exact for whole series
_MOST_NESTED_SLOTS = 4  # columns a group; with more, passes for a few probes cost less
_RATIO_PROBES = 8  # a preconditioner needs its scale only roughly


class Forms(NamedTuple):
    """Under one autoregression."""

    misfit: float  # (z - J step)' Q (z - J step)
    trace: float  # of U'J'QJU
    log_determinant: float  # of Q⁻¹


@dataclass(frozen=True, eq=False)
class Jacobian:
    """J, or some of its columns, on rows in the order of time."""

    matrix: ModelMatrix
    slopes: np.ndarray  # (K, n)

    @cached_property
    def is_unscaled(self) -> bool:
        return bool((self.slopes == 1).all())

    def times(self, vectors: np.ndarray) -> np.ndarray:
        values = self.matrix.evaluate(vectors)[0].reshape(*self.slopes.shape, -1)
        if not self.is_unscaled:
            values *= self.slopes[:, :, None]
        return values[0] if len(values) == 1 else values.sum(axis=0)

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        each = self.slopes[:, :, None] * values
        return self.matrix.transposed_times(each[0] if len(each) == 1 else each)

    def part(self, rows: np.ndarray | slice, columns: np.ndarray) -> "Jacobian":
        return Jacobian(part_of(self.matrix, rows, columns, True), self.slopes[:, rows])


def part_of(
    whole: ModelMatrix, rows: np.ndarray | slice, columns: np.ndarray, revisited: bool = False
) -> ModelMatrix:
    """For products alone, with only the blocks that the marked columns need."""
    to_raw = whole.to_raw.keep(columns)
    used = to_raw.used(np.arange(to_raw.size))
    blocks = {at: b for at, b in whole.blocks.items() if used[at : at + b.count].any()}
    own = {key: whole.columns[key][rows] for block in blocks.values() for key in block.all_keys}
    return ModelMatrix(
        blocks,
        to_raw,
        own,
        len(range(whole.row_count)[rows] if isinstance(rows, slice) else rows),
        whole.backend,
        predictors=whole.predictors,
        paired=False,
        revisited=revisited,
    )


class CorrelatedSums:
    """Each is a `Sums` of J'QJ, the vector J'Qz and the total z'Qz."""

    def __init__(
        self,
        jacobian: Jacobian,
        residuals: np.ndarray,
        level: Sums,
        precision: Precision,
        series_keys: Container[str],
    ) -> None:
        """`level` has those sums for Q = I. No series changes the factors in `series_keys`."""
        self._precision, gram = precision, level.gram
        self._narrow = 1 + gram.narrow_size  # of the columns of Z
        self._products = np.array([_bordered(level), *_lagged(jacobian, residuals, precision)])
        rows = precision.edge_rows
        self._at_edges = np.empty((len(rows), 1))
        if gram.narrow_size:  # J itself, after a spare column
            identity = np.eye(gram.narrow_size, self._narrow, 1)
            self._at_edges = jacobian.part(rows, ~gram.is_wide).times(identity)
        self._at_edges[:, 0] = residuals[rows]
        self._wide = None
        if gram.is_wide.any():
            self._wide = _WideSums(jacobian, gram, precision, series_keys)

    @staticmethod
    def can_move(level: Gram) -> bool:
        """Whether all of Z's products will be held."""
        return not level.is_wide.any()

    def move(self, step: np.ndarray) -> None:
        """Make z into z - J step."""
        fitted = np.append(1.0, -step)
        row = self._products @ fitted
        self._products[:, 0], self._products[:, :, 0] = row, row
        self._products[:, 0, 0] = row @ fitted
        self._at_edges[:, 0] = self._at_edges @ fitted

    @property
    def residual_products(self) -> np.ndarray:
        """Σ z[t] z[t - d] at each of the precision's distances."""
        return self._products[: len(self._precision.distances), 0, 0]

    def under(self, process: Autoregression) -> tuple[Sums, float] | None:
        """The sums and log|Q⁻¹|, or None if rounding leaves Q indefinite."""
        if not np.isfinite((edges := self._precision.edges(process)).log_determinant):
            return None
        removed = edges.times(self._at_edges)
        rows = np.tensordot(self._precision.weights(process), self._products, 1)
        rows[:, : self._narrow] -= removed.T @ removed
        if self._wide is None:
            gram = Gram.dense(np.ascontiguousarray(rows[1:, 1:]))
        else:
            pulled = edges.transposed_times(removed)
            rows[:, self._narrow :] -= self._wide.at_edges.transposed_times(pulled).T
            gram = self._wide.gram(process, edges, np.ascontiguousarray(rows[1:, 1:]))
        return Sums(rows[0, 1:, None], rows[0, :1], gram), edges.log_determinant

    def forms(self, step: np.ndarray, root: np.ndarray) -> Callable[[Autoregression], Forms]:
        """A cheap function of the process, for a `step` in β and a `root` U of p rows."""
        fitted, root = np.append(-1.0, step)[:, None], np.pad(root, ((1, 0), (0, 0)))
        misfits, traces = self._lag_traces(fitted), self._lag_traces(root)
        columns = np.hstack([fitted, self._fewer(root, len(self._at_edges))])
        at_edges = self._at_edges @ columns[: self._narrow]
        if self._wide is not None:
            at_edges += self._wide.at_edges.times(columns[self._narrow :])

        def at(process: Autoregression) -> Forms:
            edges, weights = self._precision.edges(process), self._precision.weights(process)
            removed = edges.times(at_edges)
            lost = np.einsum("ij,ij->j", removed, removed)
            misfit = max(weights @ misfits - lost[0], 0)
            return Forms(misfit, weights @ traces - lost[1:].sum(), edges.log_determinant)

        return at

    def _lag_traces(self, root: np.ndarray) -> np.ndarray:
        """trace(U' P U) for the lagged cross-product P of Z at each distance."""
        outer = root[: self._narrow] @ root.T
        outer[:, self._narrow :] *= 2
        traces = np.tensordot(self._products, outer, 2)
        if self._wide is None:
            return traces
        few = self._fewer(root, len(self._precision.grid.slots))[self._narrow :]
        return traces + self._wide.lag_traces(few)

    def _fewer(self, root: np.ndarray, row_count: int) -> np.ndarray:
        least = _FEWEST_PROBES if self._wide is None else _FEWEST_WIDE_PROBES
        return fewer_columns(root, max(_PROBE_ENTRIES // row_count, least))


def fewer_columns(root: np.ndarray, count: int) -> np.ndarray:
    """The last `count` columns, with the others added at random signs: U U' is kept on average."""
    if root.shape[1] <= count:
        return root
    signs = np.random.default_rng(0).choice([-1, 1], (root.shape[1] - count, count))
    return root[:, -count:] + root[:, :-count] @ signs / count**0.5


def _bordered(sums: Sums) -> np.ndarray:
    """The narrow rows of Z'Z."""
    score, rows = sums.vectors[:, 0], sums.gram.narrow_rows
    return np.block([[sums.totals[0], score], [score[: len(rows), None], rows]])


def _lagged(jacobian: Jacobian, residuals: np.ndarray, precision: Precision) -> list[np.ndarray]:
    """Likewise for the precision's other sums. z rides along as a raw column of predictor 0."""
    matrix, own = jacobian.matrix, jacobian.matrix.to_raw
    slopes = None if jacobian.is_unscaled else jacobian.slopes
    columns = {**matrix.columns, RESIDUAL: residuals if slopes is None else residuals / slopes[0]}
    blocks = {**matrix.blocks, own.raw_size: Block(None, by=RESIDUAL)}
    amounts = np.pad(own.amounts, ((0, 0), (1, 0)))
    to_raw = ColumnMap(own.raw_size + 1, np.append(own.raw_size, own.own), own.sources, amounts)
    grams = lagged_products(blocks, matrix.predictors, columns, slopes, precision, matrix.backend)
    return [gram.mapped(to_raw).narrow_rows for gram in grams]


class _WideSums:
    """J'QJ among the wide columns."""

    def __init__(
        self, jacobian: Jacobian, level: Gram, precision: Precision, series_keys: Container[str]
    ) -> None:
        self._jacobian, self._level = jacobian.part(slice(None), level.is_wide), level
        self._precision = precision
        self.at_edges = jacobian.part(precision.edge_rows, level.is_wide)
        self._blocks = wide_blocks(jacobian.matrix.blocks, jacobian.matrix.predictors)[0]
        # Q joins no two groups that hold whole series, so their nesting stays complete.
        self._nesting = None
        is_linked = level.wide_times is None and level.mixing is None
        if is_linked and all(b.follows(series_keys) for b in self._blocks.values()):
            self._nesting = jacobian.matrix.wide_part(revisited=False).nesting

    def gram(self, process: Autoregression, edges: Edges, narrow_rows: np.ndarray) -> Gram:
        times = partial(self._around, partial(self._precision.times, process, edges))
        if self._nesting is not None:
            diagonal = self._nesting.diagonal(times)
            return Gram(
                self._level.is_wide, narrow_rows, diagonal, None, self._nesting.links(times)
            )
        lag_sums, at_edges = self._probes
        removed = np.square(edges.times(at_edges)).sum(axis=0)
        whitened = (self._precision.weights(process) @ lag_sums - removed).reshape(
            -1, _RATIO_PROBES
        )
        ratios = whitened.sum(axis=1) / lag_sums[0].reshape(whitened.shape).sum(axis=1)
        counts = [block.count for block in self._blocks.values()]
        return replace(
            self._level,
            narrow_rows=narrow_rows,
            wide_diagonal=self._level.wide_diagonal * np.repeat(ratios, counts),
            wide_times=Operator(times),
            links=0 * self._level.links,
            is_diagonal_rough=True,
            mixing=self._level.mixing_times(np.repeat(ratios, counts)),
        )

    def lag_traces(self, vectors: np.ndarray) -> np.ndarray:
        """The precision's lag sums of J @ vectors, added over the columns."""
        if self._nested_sums is None:
            return self._lag_sums(vectors).sum(axis=1)
        return np.array([np.vdot(vectors, times(vectors)) for times in self._nested_sums])

    @cached_property
    def _nested_sums(self) -> list[Operator] | None:
        """J'PJ for each of those sums, so that the search makes no pass for its slopes."""
        nesting, precision = self._nesting, self._precision
        if nesting is None or len(nesting.slots) > _MOST_NESTED_SLOTS:
            return None
        each = (partial(precision.partners, which) for which in range(precision.sum_count))
        operators = (partial(self._around, partners) for partners in each)
        return [nesting.links(own).operator(nesting.diagonal(own), HOST) for own in operators]

    def _lag_sums(self, vectors: np.ndarray) -> np.ndarray:
        each = (self._jacobian.times(some) for some in self._batches(vectors))
        return np.hstack([self._precision.lag_sums(values) for values in each])

    def _around(self, inner: Callable[[np.ndarray], np.ndarray], vectors: np.ndarray) -> np.ndarray:
        """J' inner(J @ vectors)."""
        each = (inner(self._jacobian.times(some)) for some in self._batches(vectors))
        return np.hstack([self._jacobian.transposed_times(values) for values in each])

    def _batches(self, vectors: np.ndarray) -> list[np.ndarray]:
        step = max(_BATCH_ENTRIES // self._precision.grid.size, 1)
        return np.array_split(vectors, range(step, vectors.shape[1], step), axis=1)

    @cached_property
    def _probes(self) -> tuple[np.ndarray, np.ndarray]:
        """The lag sums and edge rows of J times random signs, a few columns for each block.

        From them follows how much Q changes each block's trace, and so roughly its diagonal.
        """
        signs, rng = [], np.random.default_rng(0)
        for block in self._blocks.values():
            signs.append(rng.choice([-1.0, 1.0], (block.count, _RATIO_PROBES)))
        vectors = scipy.linalg.block_diag(*signs)
        return self._lag_sums(vectors), self.at_edges.times(vectors)
