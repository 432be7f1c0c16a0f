"""One term as a function of its inputs: values, derivatives and bands."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.data import Frame, read_table
from nept_gam.data.dates import DAY
from nept_gam.design.missing import takes_flags
from nept_gam.design.terms import Term
from nept_gam.errors import ArgumentError, suggestion
from nept_gam.formula.lags import WINDOW
from nept_gam.inference.bands import (
    Figures,
    RowDifferences,
    band_points,
    drawn_span,
    sidak_reach,
    simultaneous_reach,
)
from nept_gam.inference.prediction import Predictor, dense_rows
from nept_gam.inference.significance import critical_value, term_df
from nept_gam.inference.support import Support, plain_keys
from nept_gam.inference.unseen_bends import unseen_bends
from nept_gam.model.fitted import Fitted

Columns = dict[str, np.ndarray]
Point = Mapping[str, float]  # coded values of some inputs

_NONE: Point = {}
_SURFACE_POINTS = 50  # along each input; enough for smooth contours
_SLICE_POINTS = 100  # along each of three or more inputs
_STENCILS = {1: ((-1, -0.5), (1, 0.5)), 2: ((-1, 1.0), (0, -2.0), (1, 1.0))}
_TRIED_VALUES = 4000  # of a column, to invert an expression of it by interpolation


def axis_through(support: Support, key: str, points: int, reference: Point) -> np.ndarray:
    """With any reference in its range among the points, so that a band is drawn closing there."""
    grid = support.grid(key, points)
    if key in support.counts or not grid[0] <= (value := reference.get(key, np.nan)) <= grid[-1]:
        return grid
    return np.union1d(grid[abs(grid - value) > 1e-7 * np.ptp(grid)], [value])


def grid_over(
    support: Support,
    keys: Sequence[str],
    varied: Sequence[str],
    points: int,
    reference: Point = _NONE,
) -> Columns:
    """Every combination of the `varied` inputs, the last fastest; the rest are typical."""
    axes = np.meshgrid(
        *(axis_through(support, k, points, reference) for k in varied), indexing="ij"
    )
    columns = {key: axis.ravel() for key, axis in zip(varied, axes, strict=True)}
    count = axes[0].size
    return {
        key: columns[key] if key in varied else np.full(count, support.typical(key)) for key in keys
    }


def default_grid(fitted: Fitted, term: Term, support: Support, reference: Point = _NONE) -> Columns:
    """A curve, a curve a level, a surface, or for more inputs a slice along each in turn."""
    keys, block = plain_keys(fitted, term), fitted.design.blocks[term.block]
    if block.group_keys == (*keys,) == (keys[0],) and fitted.variable(keys[0]).is_map:
        return {keys[0]: np.arange(len(support.counts[keys[0]]))}  # with rows or without
    numbers = [key for key in keys if key in support.quantiles]
    if len(keys) > 2 and numbers:
        slices = [grid_over(support, keys, [key], _SLICE_POINTS, reference) for key in keys]
        return {key: np.concatenate([part[key] for part in slices]) for key in keys}
    return grid_over(support, keys, keys, grid_points(fitted, term, len(keys)), reference)


def grid_points(fitted: Fitted, term: Term, axes: int) -> int:
    """Along each axis. A curve has enough to follow a wavelet's finest detail."""
    block = fitted.design.blocks[term.block]
    detail = 2 * block.pattern.size // block.copies if len(plain_keys(fitted, term)) == 1 else 0
    return int(np.clip(detail, 200, 2000)) if axes == 1 else _SURFACE_POINTS


class Curve:
    """A term on some rows. With `by`, it is the term at its own level, or for each unit of `by`.

    With a `reference`, each row's value is less that with those inputs put in.
    """

    def __init__(self, fitted: Fitted, term: Term, frame: Frame, reference: Point = _NONE) -> None:
        self.fitted, self.term, self.frame, self.reference = fitted, term, frame, reference
        self.keys = plain_keys(fitted, term)

    @classmethod
    def on_grid(
        cls, fitted: Fitted, term: Term, columns: Columns, reference: Point = _NONE
    ) -> "Curve":
        count = len(next(iter(columns.values())))
        return cls(fitted, term, Frame(columns, pd.RangeIndex(count), None), reference)

    @classmethod
    def on_data(cls, fitted: Fitted, term: Term, data: Any, reference: Point = _NONE) -> "Curve":
        block = fitted.design.blocks[term.block]
        groups = block.keys if takes_flags(block.source) else block.group_keys
        table, keys = fitted.table(data, may_be_timeless=True), plain_keys(fitted, term)
        keys += [key for key in block.keys if fitted.variable(key).expression.operation == WINDOW]
        frame = fitted.schema.encode(table, keys, allow_unseen=groups)
        curve = cls(fitted, term, frame, reference)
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
            data = {name: data_column(fitted, name, columns) for name in names}
            columns |= fitted.schema.encode(read_table(data), missing).columns
        if block.by is not None:
            columns.setdefault(
                block.by, np.full(count, self.term.level if block.by_levels else 1.0)
            )
        return Predictor(
            fitted, [self.term, *own], Frame(columns, self.frame.index, self.frame.kept)
        )

    def base(self) -> "Curve":
        """The same rows, with the reference in place of those inputs."""
        count, variable = len(self.frame), self.fitted.variable
        # The lags of dlag() are left out, and then follow from its input.
        columns = {key: column for key, column in self.frame.columns.items() if column.ndim == 1}
        for key, value in self.reference.items():
            columns[key] = np.full(count, value, np.int64 if variable(key).levels else float)
            columns |= {flag: np.zeros(count) for flag in variable(key).flags if flag in columns}
        return Curve(self.fitted, self.term, replace(self.frame, columns=columns))

    def values(self) -> np.ndarray:
        values = self.predictor().values()
        return values - self.base().predictor().values() if self.reference else values

    def table(
        self,
        alpha: float = 0.05,
        derivative: int = 0,
        along: str | None = None,
        simultaneous: bool = False,
        support: Support | None = None,
    ) -> pd.DataFrame:
        """The inputs, then estimate, se, lower and upper."""
        if self.reference:
            figures = RowDifferences(self.predictor(), self.base().predictor()).figures(
                alpha, simultaneous
            )
        else:
            figures = self._figures(alpha, derivative, along, simultaneous, support)
        return figures_table(self.fitted, self.keys, self.frame, *figures)

    def _figures(
        self,
        alpha: float,
        derivative: int,
        along: str | None,
        simultaneous: bool,
        support: Support | None,
    ) -> Figures:
        fitted, predictor = self.fitted, self.predictor()
        df = term_df(fitted, self.term)
        covariance, span = fitted.posterior.covariance, self._span()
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
        if not (simultaneous and len(errors)):
            return estimate, errors, errors * critical_value(fitted, alpha, df)
        if has_groups and not is_held:
            return estimate, errors, errors * sidak_reach(fitted, len(errors), alpha, df)
        bends, unseen = unseen_bends(fitted, [self.term]), np.zeros(len(errors))
        if bends.size:
            loads = rows @ bends[span] if derivative else predictor.values(bends)
            unseen = np.linalg.norm(loads.reshape(len(errors), -1), axis=1)
        some = band_points(len(errors))
        thinned = {key: column[some] for key, column in predictor.frame.columns.items()}
        rows = rows[some] if derivative else self._rows(thinned)
        own, draw = (
            np.sqrt(covariance.variances(rows, span).clip(0)),
            partial(covariance.draws, span),
        )
        reach = simultaneous_reach(fitted, rows, own, draw, bends[span], alpha, df)
        return estimate, errors, np.hypot(errors, unseen) * reach

    def _span(self) -> slice:
        return drawn_span(self.fitted, [self.term])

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


def figures_table(
    fitted: Fitted,
    keys: Sequence[str],
    frame: Frame,
    estimate: np.ndarray,
    errors: np.ndarray,
    reach: np.ndarray,
) -> pd.DataFrame:
    """Those inputs, then estimate, se, lower and upper. An incomplete row has none of them."""
    figures = {"estimate": estimate, "se": errors}
    figures |= {"lower": estimate - reach, "upper": estimate + reach}
    inputs = {}
    for variable in map(fitted.variable, keys):
        name = variable.expression.name
        inputs[f"{name} (input)" if name in figures else name] = variable.decode_among(
            frame.columns
        )
    table = pd.DataFrame(inputs | figures)
    if frame.kept is not None:
        table = table.set_axis(np.flatnonzero(frame.kept)).reindex(range(len(frame.kept)))
    return table.set_axis(frame.index)


def data_column(fitted: Fitted, name: str, columns: Columns) -> Any:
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
