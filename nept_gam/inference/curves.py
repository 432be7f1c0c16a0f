"""One term as a function of its inputs: values, derivatives and bands."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.data import Frame, read_table
from nept_gam.data.dates import DAY
from nept_gam.design.missing import takes_flags
from nept_gam.design.terms import Term
from nept_gam.errors import ArgumentError, suggestion
from nept_gam.formula.lags import WINDOW
from nept_gam.inference.prediction import Predictor, dense_rows
from nept_gam.inference.significance import critical_value, residual_df
from nept_gam.inference.support import Support, plain_keys
from nept_gam.model.fitted import Fitted

Columns = dict[str, np.ndarray]

_SURFACE_POINTS = 50  # along each input; enough for smooth contours
_SLICE_POINTS = 100  # along each of three or more inputs
_DRAWS = 10_000  # a band's level is then within 0.002 or so
_MOST_DRAWN_ENTRIES = 10_000_000  # 80 MB
_MOST_BAND_POINTS = 2500  # a surface's grid; closer points add little to the largest error
_STENCILS = {1: ((-1, -0.5), (1, 0.5)), 2: ((-1, 1.0), (0, -2.0), (1, 1.0))}
_TRIED_VALUES = 4000  # of a column, to invert an expression of it by interpolation


def grid_over(support: Support, keys: Sequence[str], varied: Sequence[str], points: int) -> Columns:
    """Every combination of the `varied` inputs, the last fastest; the rest are typical."""
    axes = np.meshgrid(*(support.grid(key, points) for key in varied), indexing="ij")
    columns = {key: axis.ravel() for key, axis in zip(varied, axes, strict=True)}
    count = axes[0].size
    return {
        key: columns[key] if key in varied else np.full(count, support.typical(key)) for key in keys
    }


def default_grid(fitted: Fitted, term: Term, support: Support) -> Columns:
    """A curve, a curve a level, a surface, or for more inputs a slice along each in turn."""
    keys, block = plain_keys(fitted, term), fitted.design.blocks[term.block]
    if block.group_keys == (*keys,) == (keys[0],) and fitted.variable(keys[0]).is_map:
        return {keys[0]: np.arange(len(support.counts[keys[0]]))}  # with rows or without
    numbers = [key for key in keys if key in support.quantiles]
    if len(keys) > 2 and numbers:
        slices = [grid_over(support, keys, [key], _SLICE_POINTS) for key in keys]
        return {key: np.concatenate([part[key] for part in slices]) for key in keys}
    points = _SURFACE_POINTS
    if len(keys) == 1:
        points = int(np.clip(2 * block.pattern.size // block.copies, 200, 2000))
    return grid_over(support, keys, keys, points)


class Curve:
    """A term on some rows. With `by`, it is the term at its own level, or for each unit of `by`."""

    def __init__(self, fitted: Fitted, term: Term, frame: Frame) -> None:
        self.fitted, self.term, self.frame = fitted, term, frame
        self.keys = plain_keys(fitted, term)

    @classmethod
    def on_grid(cls, fitted: Fitted, term: Term, columns: Columns) -> "Curve":
        count = len(next(iter(columns.values())))
        return cls(fitted, term, Frame(columns, pd.RangeIndex(count), None))

    @classmethod
    def on_data(cls, fitted: Fitted, term: Term, data: Any) -> "Curve":
        block = fitted.design.blocks[term.block]
        groups = block.keys if takes_flags(block.source) else block.group_keys
        table, keys = fitted.table(data, may_be_timeless=True), plain_keys(fitted, term)
        keys += [key for key in block.keys if fitted.variable(key).expression.operation == WINDOW]
        frame = fitted.schema.encode(table, keys, allow_unseen=groups)
        curve = cls(fitted, term, frame)
        curve.predictor().warn_if_far()
        return curve

    def predictor(self, columns: Mapping[str, np.ndarray] | None = None) -> Predictor:
        fitted, block, count = (
            self.fitted,
            self.fitted.design.blocks[self.term.block],
            len(self.frame),
        )
        columns = dict(self.frame.columns if columns is None else columns)
        own = [
            t
            for t in fitted.flag_terms_of(self.term)
            if fitted.design.blocks[t.block].keys[0] in columns
        ]
        columns = {key: np.zeros(count) for key in fitted.design.flag_terms} | columns
        needed = [*block.keys, *fitted.design.borrowed_keys(self.term)]
        if missing := [key for key in needed if key not in columns]:
            names = {name for key in missing for name in fitted.variable(key).expression.columns}
            data = {name: _data_column(fitted, name, columns) for name in names}
            columns |= fitted.schema.encode(read_table(data), missing).columns
        if block.by is not None:
            columns.setdefault(
                block.by, np.full(count, self.term.level if block.by_levels else 1.0)
            )
        return Predictor(
            fitted, [self.term, *own], Frame(columns, self.frame.index, self.frame.kept)
        )

    def table(
        self,
        alpha: float = 0.05,
        derivative: int = 0,
        along: str | None = None,
        simultaneous: bool = False,
        support: Support | None = None,
    ) -> pd.DataFrame:
        """The inputs, then estimate, se, lower and upper."""
        fitted, predictor = self.fitted, self.predictor()
        reach, span = critical_value(fitted, alpha), self._span()
        covariance = fitted.posterior.covariance
        if derivative:
            assert support is not None
            rows = self._derivative_rows(derivative, self._direction(along), support)
            estimate = rows @ fitted.posterior.beta[span]
            variances = covariance.variances(rows, span)
            errors = np.sqrt(np.maximum(variances, 0))
            if (absent := fitted.absent([self._direction(along)], self.frame.columns)) is not None:
                estimate[absent] = errors[absent] = np.nan
        else:
            estimate, errors = predictor.values_and_errors()
        has_groups = bool(fitted.design.blocks[self.term.block].group_keys)
        is_held = covariance.holds(fitted.design.spans[self.term])
        if simultaneous and len(errors) and has_groups and not is_held:
            # Šidák's bound, which is close since groups are nearly independent.
            reach = critical_value(fitted, float(-np.expm1(np.log1p(-alpha) / len(errors))))
        elif simultaneous and len(errors):
            some = np.unique(np.linspace(0, len(errors) - 1, _MOST_BAND_POINTS).astype(int))
            thinned = {key: column[some] for key, column in predictor.frame.columns.items()}
            rows = rows[some] if derivative else self._rows(thinned)
            reach = max(reach, _largest_deviation(fitted, rows, span, alpha))
        results = {"estimate": estimate, "se": errors}
        results |= {"lower": estimate - reach * errors, "upper": estimate + reach * errors}
        columns = {name: predictor.spread(values) for name, values in results.items()}
        return pd.DataFrame(self._inputs(columns) | columns, self.frame.index)

    def _inputs(self, taken: Mapping[str, Any]) -> dict[str, Any]:
        inputs = {}
        for key in self.keys:
            variable = self.fitted.variable(key)
            values = pd.Series(variable.decode_among(self.frame.columns))
            if self.frame.kept is not None:
                values.index = np.flatnonzero(self.frame.kept)
                values = values.reindex(range(len(self.frame.kept)))
            name = variable.expression.name
            inputs[f"{name} (input)" if name in taken else name] = values.array
        return inputs

    def _span(self) -> slice:
        """The coefficients that the term draws on, which may be those of other terms too."""
        used = self.fitted.design.selection({self.term}).nonzero_columns()
        return slice(used[0], used[-1] + 1) if len(used) else slice(0, 0)

    def _rows(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        to_raw = self.fitted.design.selection({self.term}).keep(self._span())
        return dense_rows(self.fitted, to_raw, columns, len(columns[self.keys[0]]))

    def _direction(self, along: str | None) -> str:
        variables = [self.fitted.variable(key) for key in self.keys]
        numbers = {v.expression.name: v.expression.key for v in variables if v.levels is None}
        if not numbers:
            raise ArgumentError(f"{self.term.label} has no numeric input to differentiate along.")
        if along is None and len(numbers) > 1:
            raise ArgumentError(
                f"{self.term.label} has several inputs. Say which to differentiate along, as in "
                f"along={next(iter(numbers))!r}."
            )
        if along is not None and along not in numbers:
            raise ArgumentError(
                f"along: {self.term.label} has no numeric input {along!r}. "
                f"{suggestion(along, numbers)}"
            )
        return numbers[along] if along else next(iter(numbers.values()))

    def _derivative_rows(self, order: int, key: str, support: Support) -> np.ndarray:
        """Central differences, over a step that is short beside the spacing of the data there."""
        x, variable = self.frame.columns[key], self.fitted.variable(key)
        grid = support.grid(key, 1001 if order == 2 else 20_001)
        step = np.interp(x, grid[1:], np.diff(grid)) if len(grid) > 1 else np.ones(len(x))
        # Stay inside the range, beyond which some effects are held constant.
        inside = (x >= variable.low) & (x <= variable.high)
        x = np.where(inside, np.clip(x, variable.low + step, variable.high - step), x)
        step = (x + step) - x
        total = sum(
            weight
            * self._rows(self.predictor(self.frame.columns | {key: x + shift * step}).frame.columns)
            for shift, weight in _STENCILS[order]
        )
        unit = 1.0 if variable.kind == "numeric" else DAY
        return total * (unit / step[:, None]) ** order


def _data_column(fitted: Fitted, name: str, columns: Columns) -> Any:
    """A column of the data, or else values of it that give these functions of it, as log(x)."""
    variable = fitted.variable(key := fitted.column_keys[name])
    if key in columns:
        return variable.decode_among(columns)
    known = [k for k in columns if fitted.variable(k).expression.columns == (name,)]
    shares = np.unique(
        np.r_[np.linspace(0, 1, _TRIED_VALUES), np.geomspace(1e-9, 1, _TRIED_VALUES)]
    )
    tried = variable.low + shares * (variable.high - variable.low)
    with np.errstate(all="ignore"):
        frame = fitted.schema.encode(read_table({name: variable.decode(tried)}), known)
    tried = tried if frame.kept is None else tried[frame.kept]
    images, wanted = (
        np.column_stack([each[k] for k in known]) for each in (frame.columns, columns)
    )
    if len(known) == 1 and len(np.unique(np.sign(np.diff(images[:, 0])))) == 1:
        order = np.argsort(images[:, 0])
        return variable.decode(np.interp(wanted[:, 0], images[order, 0], tried[order]))
    from scipy.spatial import KDTree  # slow to import

    return variable.decode(tried[KDTree(images).query(wanted)[1]])


def _largest_deviation(fitted: Fitted, rows: np.ndarray, span: slice, alpha: float) -> float:
    """The 1 - alpha quantile of the largest standardised error over the rows."""
    covariance, rng = fitted.posterior.covariance, np.random.default_rng(0)
    errors = np.sqrt(covariance.variances(rows, span).clip(0))
    rows = rows[errors > 0] / errors[errors > 0, None]
    count = int(np.clip(_MOST_DRAWN_ENTRIES // rows.shape[1], 1000, _DRAWS))
    draws = np.array_split(covariance.draws(span, count, rng), 10, axis=1)
    largest = np.concatenate([np.abs(rows @ some).max(axis=0, initial=0) for some in draws])
    if (df := residual_df(fitted)) is not None:
        largest /= np.sqrt(rng.chisquare(df, count) / df)
    return float(np.quantile(largest, 1 - alpha))
