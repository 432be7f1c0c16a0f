"""`dlag()`: a surface in an input and its lag, summed over the lags (Gasparrini et al., 2017)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.effects.base import Effect, Input
from nept_gam.effects.margin import Margin
from nept_gam.effects.options import OptionError, one_for_each, whole_number
from nept_gam.effects.scaling import penalty_factor, row_norms
from nept_gam.effects.spline import CubicSpline, PSpline
from nept_gam.effects.spline_knots import DEFAULT_K
from nept_gam.errors import FormulaError, suggestion

# From steps since the first lag to the axis of their spline. Effects change fastest at short lags,
# and the root serves those while it still leaves knots for a late peak.
SPACINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "sqrt": lambda steps: np.sqrt(1 + steps),
    "log": np.log1p,
    "even": np.positive,
}
_BASES = ("cr", "ps", "lin")
_MOST_K = 50  # along each margin; the product's columns are dense


@dataclass(frozen=True, eq=False)
class DistributedLag(Effect):
    """Σ f(x[t − l], l) over the lags l, where f is a tensor product that is 0 at `reference`.

    Its one input has a column for each lag, the nearest first. As in dlnm, the margin in x is
    centred on its distinct values, so the penalties and the fit are the same for any reference.
    """

    centred = False
    takes_knots = True

    exposure: Margin
    lag: Margin
    first: int
    last: int
    spacing: str
    reference: float
    # These make each margin's penalty diagonal. They are kept, since another processor may give
    # eigenvectors other signs.
    exposure_rotation: np.ndarray
    lag_rotation: np.ndarray

    @classmethod
    def learn(
        cls,
        inputs: Sequence[Input],
        *,
        lags: Any,
        k: object = None,
        bs: object = None,
        spacing: object = "sqrt",
        lag_knots: Any = None,
        ref: object = None,
    ) -> Self:
        (column,), (first, last) = inputs, lags
        if not isinstance(spacing, str) or spacing not in SPACINGS:
            message = f"there is no spacing={spacing!r}. {suggestion(spacing, SPACINGS)}"
            raise OptionError(message, "spacing")
        if len(column.distinct) < 2:
            raise FormulaError(f"it takes numbers that vary, and {column.name!r} holds none.")
        if ref is not None and not _is_number(ref):
            raise OptionError(f"ref must be a value of {column.name!r}, not {ref!r}.", "ref")
        bases, sizes = one_for_each("bs", bs, 2), one_for_each("k", k, 2)
        # Effects often bend most at the extremes of x, where a natural spline is held straight.
        usual = "ps" if column.knots is None and sizes[0] != 3 else "cr"
        values = replace(column, sample=column.distinct)
        exposure = _margin(values, bases[0] or usual, sizes[0], True)
        lag = _margin(
            _lag_input(first, last, spacing, lag_knots), bases[1] or "cr", sizes[1], False
        )
        reference: Any = np.median(column.sample[:, 0]) if ref is None else ref
        rotations = _rotation(exposure), _rotation(lag)
        return cls(exposure, lag, first, last, spacing, float(reference), *rotations)

    def exposure_basis(self, x: Array, reference: float, backend: Backend = HOST) -> Array:
        """The functions of x, less their values at `reference`."""
        values = backend.multiply(self.exposure.rows([x], backend), backend.constant(self._table))
        return values - backend.to_device(self._values_at(reference))

    def _values_at(self, x: float) -> np.ndarray:
        return self.exposure.basis([np.array([x])]) @ self.exposure_rotation

    @cached_property
    def _table(self) -> np.ndarray:
        return np.ascontiguousarray(self.exposure.table @ self.exposure_rotation)

    @cached_property
    def lag_basis(self) -> np.ndarray:
        """A row for each lag. Coefficient (i, j) is of its column i and the function j of x."""
        places = SPACINGS[self.spacing](np.arange(self.last - self.first + 1.0))
        return self.lag.basis([places]) @ self.lag_rotation

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        xp, over_lags = backend.xp, backend.constant(self.lag_basis)
        (count, width), sizes = columns[0].shape, (self.lag.size, self.exposure.size)
        if not backend.has_values:
            values = self.exposure_basis(columns[0].ravel(), self.reference, backend)
            lagged = np.kron(self.lag_basis, np.eye(sizes[1]))
            return Rows.dense(values.reshape(count, -1) @ lagged)
        line, places = _as_line(xp.asarray(columns[0]), backend)
        values, out = self.exposure_basis(line, self.reference, backend), xp.empty((count, *sizes))
        step, lags = backend.chunk_bytes // (32 * width * sizes[1]) + 1, xp.arange(width)[:, None]
        for rows in (slice(first, first + step) for first in range(0, count, step)):
            each_lag = xp.take(values, places[rows] - lags, axis=0).reshape(width, -1)
            for j, sums in enumerate(over_lags.T @ each_lag):
                out[rows, j] = sums.reshape(-1, sizes[1])
        return Rows.dense(out.reshape(count, sizes[0] * sizes[1]))

    @cached_property
    def penalties(self) -> list[np.ndarray]:
        """Along x, and then along the lag. Each margin is rotated so that its own is diagonal."""
        along_x = [np.kron(np.ones(self.lag.size), d) for d in self.exposure.form.diagonals]
        along_lag = [np.kron(d, np.ones(self.exposure.size)) for d in self.lag.form.diagonals]
        norm = row_norms(self.lag_basis).sum()
        return [each * penalty_factor(each, norm) for each in (*along_x, *along_lag)]

    @property
    def description(self) -> str:
        margins = " × ".join(_described(margin) for margin in (self.exposure, self.lag))
        return f"{margins}, lags {self.first} to {self.last}"


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _lag_input(first: int, last: int, spacing: str, knots: Any) -> Input:
    """The lags on the axis of their spline. Its knots go at the quantiles of an even grid."""
    places = SPACINGS[spacing](np.arange(last - first + 1.0))
    if knots is not None:
        listed = knots if isinstance(knots, tuple) else (None,)
        if not all(_is_number(each) and first <= each <= last for each in listed):
            message = f"lag_knots must be a list of lags from {first} to {last}, not {knots!r}."
            raise OptionError(message, "lag_knots")
        knots = SPACINGS[spacing](np.array(listed, float) - first)
    grid = places if len(places) <= DEFAULT_K else np.linspace(places[0], places[-1], len(places))
    return Input("lag", grid, places, len(places), knots=knots)


def _margin(column: Input, bs: object, k: object, centre: bool) -> Margin:
    if bs not in _BASES:
        raise OptionError(f"it has no basis bs={bs!r}. {suggestion(bs, _BASES)}", "bs")
    if bs == "lin":
        if k not in (None, 2) or column.knots is not None:
            raise OptionError(
                'bs="lin" is a straight line, with no knots and no size but 2, as in k=c(2, 6).',
                "bs",
            )
        spline: Effect = CubicSpline.learn(
            [replace(column, distinct=column.distinct[[0, -1]])], k=3
        )
    else:
        usual = len(column.knots) if bs == "cr" and column.knots is not None else DEFAULT_K
        size = whole_number("k", usual if k is None else k, 3, _MOST_K)
        spline = (PSpline if bs == "ps" else CubicSpline).learn([column], k=size)
    margin = Margin.learn(spline, [column], centre=centre, compact=False, on_grid=False)
    # As a saved file lays it out, since the order in memory decides how products round.
    return replace(margin, change=np.ascontiguousarray(margin.change)) if centre else margin


def _described(margin: Margin) -> str:
    return "linear" if margin.penalty is None else margin.effect.description


def _rotation(margin: Margin) -> np.ndarray:
    rotation = margin.form.rotation
    return np.eye(margin.size) if rotation is None else np.ascontiguousarray(rotation)


def _as_line(x: Array, backend: Backend) -> tuple[Array, Array]:
    """The values in order of time, and the place of each row's nearest lag among them.

    A row that moves the one before it on by a step adds only one value.
    """
    is_new = backend.xp.ones(x.shape, bool)
    is_new[1:, :-1] = (x[1:, 1:] != x[:-1, :-1]).any(axis=1)[:, None]
    return x[:, ::-1][is_new], backend.xp.cumsum(is_new.sum(axis=1)) - 1
