"""Bands that hold at many points at once, and differences of some terms between sets of rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import scipy.sparse

from nept_gam.design.terms import Term
from nept_gam.errors import ArgumentError
from nept_gam.inference.dependence import contrast, refuse_unseen_groups
from nept_gam.inference.prediction import Predictor
from nept_gam.inference.significance import critical_value, reference_df
from nept_gam.inference.unseen_bends import unseen_bends
from nept_gam.model.fitted import Fitted

_DRAWS = 10_000  # a band's level is then within 0.002 or so
_MOST_DRAWN_ENTRIES = 10_000_000  # 80 MB
_MOST_BAND_POINTS = 2500  # a surface's grid; closer points add little to the largest error
_MOST_DRAWN_COLUMNS = 2500  # their covariance is decomposed, which then takes seconds
_CHUNK_ENTRIES = 2_000_000  # of each side's rows: 16 MB
_MOST_ENTRIES = 2**30  # of all the chunks, which then take about 20 seconds

Figures = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Estimates, their standard errors, and how far the band reaches to each side."""

_Columns = Mapping[str, np.ndarray]
_Draws = Callable[[int, np.random.Generator], np.ndarray]


def band_points(count: int) -> np.ndarray:
    """The rows over which a band's largest error is sought."""
    return np.unique(np.linspace(0, count - 1, _MOST_BAND_POINTS).astype(int))


def sidak_reach(fitted: Fitted, count: int, alpha: float, df: float | None) -> float:
    """Šidák's bound, which is close where the rows are nearly independent, as groups are."""
    return critical_value(fitted, float(-np.expm1(np.log1p(-alpha) / count)), df)


def simultaneous_reach(
    fitted: Fitted,
    rows: np.ndarray,
    errors: np.ndarray,
    draw: _Draws,
    bends: np.ndarray,
    alpha: float,
    df: float | None,
) -> float:
    """The 1 - alpha quantile of the largest standardised error over the rows.

    `errors` and `draw` are those of the covariance, to which the `unseen_bends` add.
    """
    errors = np.hypot(errors, np.linalg.norm(rows @ bends, axis=1))
    rows, rng = rows[errors > 0] / errors[errors > 0, None], np.random.default_rng(0)
    count = int(np.clip(_MOST_DRAWN_ENTRIES // rows.shape[1], 1000, _DRAWS))
    draws = np.array_split(draw(count, rng), 10, axis=1)
    if bends.size:
        draws = [d + bends @ rng.standard_normal((bends.shape[1], d.shape[1])) for d in draws]
    largest = np.concatenate([np.abs(rows @ some).max(axis=0, initial=0) for some in draws])
    if df is not None:
        largest /= np.sqrt(rng.chisquare(df, count) / df)
    return max(critical_value(fitted, alpha, df), float(np.quantile(largest, 1 - alpha)))


def drawn_span(fitted: Fitted, terms: Sequence[Term]) -> slice:
    """The coefficients that the terms draw on, which may be those of other terms too."""
    used = fitted.design.selection(set(terms)).nonzero_columns()
    return slice(used[0], used[-1] + 1) if len(used) else slice(0, 0)


class RowDifferences:
    """The terms of `a` on its rows, less the same terms on those of `b`.

    It is `contrast` for a few terms, which forms only their own columns.
    """

    def __init__(self, a: Predictor, b: Predictor) -> None:
        refuse_unseen_groups(a)
        self.a, self.b, self.fitted = a, b, a.fitted
        self.span = drawn_span(a.fitted, a.terms)
        self.to_raw = a.fitted.design.selection(set(a.terms)).keep(self.span)
        blocks = a.fitted.design.placed_blocks(self.to_raw).values()
        self.width = max(self.to_raw.size, sum(block.count for block in blocks))
        if a.count * self.width > _MOST_ENTRIES:
            raise ArgumentError(
                f"Differences in {a.count:,} rows and {self.width:,} coefficients are over the "
                f"limit of {_MOST_ENTRIES:,} entries. Give fewer rows as data."
            )

    def figures(self, alpha: float, simultaneous: bool) -> Figures:
        posterior, count = self.fitted.posterior, self.a.count
        (estimate, errors, unseen), dfs = np.zeros((3, count)), []
        bends = unseen_bends(self.fitted, self.a.terms if simultaneous else ())
        for chunk in _chunks(np.arange(count), self.width):
            a, b = self._sides(chunk)
            rows = self._rows(a, b)
            estimate[chunk] = rows @ posterior.beta[self.span]
            errors[chunk] = np.sqrt(posterior.covariance.variances(rows, self.span).clip(0))
            unseen[chunk] = np.linalg.norm(rows @ bends[self.span], axis=1)
            dfs.append(posterior.covariance.df_of(rows, self.span))
            # Away from the data, more is unknown than the coefficients hold.
            far = [drift.rows for side in (a, b) for drift in side.taming.drifts.values()]
            far_rows = chunk[np.unique(np.concatenate(far))] if far else chunk[:0]
            for some in _chunks(far_rows, self.to_raw.raw_size):
                errors[some] = contrast(*self._sides(some), True, alpha).se
        known = [each for each in dfs if each is not None]  # under a sandwich, each row has its own
        df = np.concatenate(known) if known else None
        if not (simultaneous and errors.any()):
            return estimate, errors, errors * critical_value(self.fitted, alpha, df)
        least = reference_df(self.fitted) if df is None else float(df.min())
        return estimate, errors, np.hypot(errors, unseen) * self._reach(bends, alpha, least)

    def _reach(self, bends: np.ndarray, alpha: float, df: float | None) -> float:
        chunks = _chunks(band_points(self.a.count), self.width)
        parts = [scipy.sparse.csr_array(self._rows(*self._sides(chunk))) for chunk in chunks]
        rows, size = scipy.sparse.vstack(parts, "csr"), self.fitted.design.size
        used = np.unique(rows.indices)
        # Rows that were left out lie near others on a curve, but not among many groups.
        skips_groups = rows.shape[0] < self.a.count and self.width > _MOST_DRAWN_COLUMNS
        if skips_groups or not 0 < len(used) <= _MOST_DRAWN_COLUMNS:
            return sidak_reach(self.fitted, self.a.count, alpha, df)
        chosen = scipy.sparse.eye_array(size, format="csr")[self.span.start + used]
        covariance, rows = self.fitted.posterior.covariance.of(chosen), rows[:, used].toarray()
        errors = np.sqrt((rows * (rows @ covariance)).sum(axis=1).clip(0))
        draw, bends = partial(_draws, covariance), bends[self.span.start + used]
        return simultaneous_reach(self.fitted, rows, errors, draw, bends, alpha, df)

    def _sides(self, rows: np.ndarray) -> tuple[Predictor, Predictor]:
        if len(rows) == self.a.count and self.a.frame.kept is None:
            return self.a, self.b
        a, b = (
            Predictor.on_columns(
                self.fitted, side.terms, {key: x[rows] for key, x in side.frame.columns.items()}
            )
            for side in (self.a, self.b)
        )
        return a, b

    def _rows(self, a: Predictor, b: Predictor) -> np.ndarray | scipy.sparse.csr_array:
        rows = a.taming.dense(self.to_raw) - b.taming.dense(self.to_raw)
        rows[_are_equal(a.frame.columns, b.frame.columns)] = 0  # whatever a network's rounding
        return scipy.sparse.csr_array(rows) if 20 * np.count_nonzero(rows) < rows.size else rows


def _chunks(rows: np.ndarray, width: int) -> list[np.ndarray]:
    step = max(_CHUNK_ENTRIES // width, 1)
    return [rows[first : first + step] for first in range(0, len(rows), step)]


def _are_equal(a: _Columns, b: _Columns) -> np.ndarray:
    each = ((x == b[key]).reshape(len(x), -1).all(axis=1) for key, x in a.items() if key in b)
    return np.all(list(each), axis=0)


def _draws(covariance: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    sizes = np.sqrt(np.diag(covariance).clip(1e-300))
    values, vectors = np.linalg.eigh(covariance / np.outer(sizes, sizes))
    root = sizes[:, None] * (vectors * np.sqrt(values.clip(0))) @ vectors.T
    return root @ rng.standard_normal((len(root), count))
