"""Questions put to the whole model: average responses, and differences between rows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.backends import HOST
from nept_gam.data import read_table
from nept_gam.data.keys import OFFSET, offset_key
from nept_gam.design.passes import Chunk, Summands
from nept_gam.design.training import Training
from nept_gam.errors import ArgumentError, suggestion
from nept_gam.inference.prediction import (
    Predictor,
    inverse_link,
    mean_band,
    mean_slope,
)
from nept_gam.inference.significance import critical_value, two_sided
from nept_gam.inference.support import number_grid, quantiles_of
from nept_gam.inference.taming import UNKNOWN
from nept_gam.model.fitted import Fitted

_BACKGROUND_ROWS = 2000  # their mean is off by about 2% of the predictions' spread
_POINTS = {1: 50, 2: 15}  # along each column, by the number of columns; otherwise 7
_MOST_POINTS = 20_000  # each is a prediction of all the background rows


def partial_dependence(
    fitted: Fitted,
    training: Training,
    names: Sequence[str],
    grid: Any,
    on_link_scale: bool,
    alpha: float,
) -> pd.DataFrame:
    reach = critical_value(fitted, alpha)
    points, each = backgrounds([fitted], training, names, grid)
    results = np.reshape([_average(fitted, columns, on_link_scale) for columns in each], (-1, 2))
    table = interval(results[:, 0], results[:, 1], reach)
    if not (on_link_scale or fitted.family.is_linear):
        table["lower"], table["upper"] = _mean_interval(fitted, results[:, 0], results[:, 1], reach)
    points = points.rename(columns={name: f"{name} (input)" for name in table})
    return points.assign(**table)


def backgrounds(
    parts: Sequence[Fitted], training: Training, names: Sequence[str], grid: Any
) -> tuple[pd.DataFrame, Iterator[dict[str, np.ndarray]]]:
    """The points of a grid and, for each, some fitted rows with those values put in."""
    fitted = parts[0]
    for name in names:
        if name not in fitted.column_keys:
            raise ArgumentError(
                f"The model does not use a column {name!r}. {suggestion(name, fitted.column_keys)}"
            )
    if not names or len(set(names)) < len(names):
        raise ArgumentError("partial_dependence needs one or more different column names.")
    points, rows = _grid(fitted, training, names, grid), training.shuffled[:_BACKGROUND_ROWS]
    background = {key: column[rows] for key, column in training.columns.items()}
    used = {key for part in parts for block in part.design.blocks for key in block.all_keys}
    used |= {key for part in parts for key in part.offset_keys}
    changed = [key for key in used if set(fitted.variable(key).expression.columns) & set(names)]
    data = {n: fitted.variable(k).decode_among(background) for n, k in fitted.column_keys.items()}

    def at(j: int) -> dict[str, np.ndarray]:
        fixed = {name: points[name].iloc[[j] * len(rows)].array for name in names}
        columns = background | fitted.schema.encode(read_table(data | fixed), changed).columns
        for k, part in enumerate(parts):
            if part.offset_keys:
                columns[offset_key(k)] = np.sum([columns[key] for key in part.offset_keys], axis=0)
        return columns

    return points, map(at, range(len(points)))


def _mean_interval(
    fitted: Fitted, mean: np.ndarray, errors: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric on the link scale, so that it stays among the family's possible means."""
    with np.errstate(all="ignore"):
        eta = fitted.family.link(mean, HOST)
        half = reach * errors / fitted.family.link.slope(eta, HOST)
    # Where it is not finite, the mean has rounded to a bound.
    return mean_band(fitted, eta, np.where(np.isfinite(half), half, 0))


def _grid(fitted: Fitted, training: Training, names: Sequence[str], grid: Any) -> pd.DataFrame:
    keys = [fitted.column_keys[name] for name in names]
    if grid is not None:
        frame = fitted.schema.encode(read_table(grid), keys)
        if frame.kept is not None:
            raise ArgumentError("The grid has missing values. Leave those rows out.")
        index, columns = frame.index, frame.columns
    else:
        axes = []
        for key in keys:
            levels, points = fitted.variable(key).levels, _POINTS.get(len(keys), 7)
            quantiles = quantiles_of(training.columns[key][fitted.present([key], training.columns)])
            axes.append(np.arange(len(levels)) if levels else number_grid(quantiles, points))
        if (count := np.prod([float(len(axis)) for axis in axes])) > _MOST_POINTS:
            raise ArgumentError(
                f"These columns make a grid of {count:,.0f} points, over the limit of "
                f"{_MOST_POINTS:,}. Name fewer, or give the points as grid=."
            )
        mesh = zip(keys, np.meshgrid(*axes, indexing="ij"), strict=True)
        index, columns = None, {key: axis.ravel() for key, axis in mesh}
    parts = zip(names, map(fitted.variable, keys), strict=True)
    return pd.DataFrame({name: variable.decode_among(columns) for name, variable in parts}, index)


def _average(
    fitted: Fitted, columns: Mapping[str, np.ndarray], on_link_scale: bool
) -> tuple[float, float]:
    """The mean prediction over the rows, and its standard error by the delta method."""
    predictor = Predictor.on_columns(fitted, fitted.design.terms, columns)
    count = predictor.count
    matrix, slopes = predictor.taming.matrix(predictor.to_raw), np.ones(count)
    link, backend, valid = fitted.family.link, matrix.backend, fitted.valid_range

    def summands(chunk: Chunk) -> Summands:
        eta = chunk.products[:, 0] + chunk.columns.get(OFFSET, 0.0)
        ones = backend.xp.ones(len(eta))
        if on_link_scale:
            return Summands([ones], [float(eta.sum())])
        eta = eta if valid is None else backend.xp.clip(eta, *valid)
        slopes[chunk.rows] = backend.to_host(own := ones * link.slope(eta, backend))
        return Summands([own], [float(link.inverse(eta, backend).sum())])

    sums = matrix.sums(summands, fitted.posterior.beta)
    gradient = sums.vectors[:, 0] / count
    variance = fitted.posterior.covariance.variances(gradient[None, :])[0]
    for drift in predictor.taming.drifts.values():
        shares = np.bincount(drift.stretches, drift.deviations * slopes[drift.rows] / count)
        variance += shares @ shares
    return sums.totals[0] / count, np.sqrt(max(variance, 0))


def contrast(a: Predictor, b: Predictor, on_link_scale: bool, alpha: float) -> pd.DataFrame:
    fitted, reach = a.fitted, critical_value(a.fitted, alpha)
    check_sides([a], [b])
    sides, drifts = [], []
    for side in (a, b):
        rows = side.dense()
        values = rows @ fitted.posterior.beta + side.offset
        slopes = np.ones(len(rows))
        if not on_link_scale:
            slopes *= mean_slope(fitted, values)
            rows *= slopes[:, None]
            values = inverse_link(fitted, values)
        sides.append((side.spread(values), side.spread(rows)))
        drifts.append(_drifts_by_row(side, slopes))
    estimate, rows = (first - second for first, second in zip(*sides, strict=True))
    variances = fitted.posterior.covariance.variances(rows)
    for name in drifts[0] | drifts[1]:
        (size, stretch, place), other = (each.get(name, np.zeros(3)) for each in drifts)
        correlations = (stretch == other[1]) * np.exp(-((place - other[2]) ** 2))
        variances += (size - other[0]) ** 2 + 2 * size * other[0] * (1 - correlations)
    errors = np.sqrt(variances.clip(0))
    table = interval(estimate, errors, reach)
    with np.errstate(all="ignore"):
        table["p_value"] = two_sided(fitted, np.where(estimate == 0, 0, estimate / errors))
    return pd.DataFrame(table, (a if len(a.frame.index) == len(estimate) else b).frame.index)


def check_sides(a: Sequence[Predictor], b: Sequence[Predictor]) -> None:
    """Each has a predictor for each of the model's formulas."""
    lengths = len(a[0].frame.index), len(b[0].frame.index)
    if lengths[0] != lengths[1] and 1 not in lengths:
        raise ArgumentError(
            f"a has {lengths[0]:,} rows and b has {lengths[1]:,}. Give the same number, or one row."
        )
    for side in (*a, *b):
        for term, *_ in side.unseen_groups():
            label = side.fitted.prefix + term.label
            raise ArgumentError(
                f"A row belongs to a group that {label} was not fitted with. Use a known "
                f"group, or compare typical groups with exclude={label!r}."
            )


def _drifts_by_row(side: Predictor, slopes: np.ndarray) -> dict[object, np.ndarray]:
    """Each drift's deviation, stretch and place in every row, the first times the link's slope."""
    found = {}
    for name, drift in side.taming.drifts.items():
        table = np.zeros((side.count, 3))
        parts = (
            drift.deviations * slopes[drift.rows],
            drift.stretches * (name != UNKNOWN),
            drift.places,
        )
        table[drift.rows] = np.column_stack(parts)
        found[name] = side.spread(table).T
    return found


def interval(estimate: np.ndarray, errors: np.ndarray, reach: float) -> dict[str, np.ndarray]:
    lower, upper = estimate - reach * errors, estimate + reach * errors
    return {"estimate": estimate, "se": errors, "lower": lower, "upper": upper}
