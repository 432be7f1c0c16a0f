"""Questions put to the whole model: average responses, and differences between rows."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.data import read_table
from nept_gam.design.training import Training
from nept_gam.errors import ArgumentError, suggestion
from nept_gam.inference.averages import Question, Rows, Scenario, totals
from nept_gam.inference.changes import recoded
from nept_gam.inference.estimates import Estimates
from nept_gam.inference.outcomes import Outcomes, by_outcome
from nept_gam.inference.prediction import Predictor
from nept_gam.inference.significance import check_alpha
from nept_gam.inference.support import few_values, number_grid, quantiles_of
from nept_gam.inference.taming import UNKNOWN
from nept_gam.model.fitted import Fitted

_BACKGROUND_ROWS = 2000  # their mean is off by about 2% of the predictions' spread
_POINTS = {1: 50, 2: 15}  # along each column, by the number of columns; otherwise 7
_MOST_POINTS = 20_000  # each is a prediction of all the background rows
_POINTS_AT_ONCE = 16  # whose gradients are held
_FIGURES = ["estimate", "se", "lower", "upper"]


def partial_dependence(
    outcomes: Outcomes, training: Training, names: Sequence[str], grid: Any, alpha: float
) -> pd.DataFrame:
    check_alpha(alpha)
    fitted = outcomes.fitted
    for name in names:
        if name not in fitted.column_keys:
            raise ArgumentError(
                f"The model does not use a column {name!r}. {suggestion(name, fitted.column_keys)}"
            )
    if not names or len(set(names)) < len(names):
        raise ArgumentError("partial_dependence needs one or more different column names.")
    points, coded = _grid(fitted, training, names, grid)
    count = len(sample := training.shuffled[:_BACKGROUND_ROWS])
    rows = Rows(
        {k: c[sample] for k, c in training.columns.items()}, np.full(count, 1 / count), True
    )

    def question(j: int) -> Question:
        values = {name: np.full(count, each[j]) for name, each in zip(names, coded, strict=True)}
        return Question([Scenario(recoded(outcomes, rows.columns, values))])

    means, found = totals(outcomes, rows, map(question, range(len(points)))), []
    while some := list(islice(means, _POINTS_AT_ONCE)):
        found.append(pd.DataFrame(outcomes.banded(Estimates.stacked(some), alpha)))
    figures = pd.concat(found) if found else pd.DataFrame([], None, _FIGURES, float)
    points = points.rename(columns={name: f"{name} (input)" for name in figures})
    table = points.iloc[np.arange(len(points)).repeat(outcomes.count)]
    return outcomes.by_outcome(table.assign(**{name: figures[name].to_numpy() for name in figures}))


def _grid(
    fitted: Fitted, training: Training, names: Sequence[str], grid: Any
) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """The points, and each column's coded values at them."""
    keys = [fitted.column_keys[name] for name in names]
    if grid is not None:
        frame = fitted.schema.encode(read_table(grid), keys)
        if frame.kept is not None:
            raise ArgumentError("The grid has missing values. Leave those rows out.")
        index, columns = frame.index, frame.columns
    else:
        axes = []
        for key in keys:
            levels, size = fitted.variable(key).levels, _POINTS.get(len(keys), 7)
            values = training.columns[key][fitted.present([key], training.columns)]
            axes.append(np.arange(len(levels)) if levels else _axis(np.sort(values), size))
        if (count := np.prod([float(len(axis)) for axis in axes])) > _MOST_POINTS:
            raise ArgumentError(
                f"These columns make a grid of {count:,.0f} points, over the limit of "
                f"{_MOST_POINTS:,}. Name fewer, or give the points as grid=."
            )
        mesh = zip(keys, np.meshgrid(*axes, indexing="ij"), strict=True)
        index, columns = None, {key: axis.ravel() for key, axis in mesh}
    parts = zip(names, map(fitted.variable, keys), strict=True)
    points = pd.DataFrame({name: variable.decode_among(columns) for name, variable in parts}, index)
    absent = (fitted.absent([key], columns) for key in keys)
    pairs = zip(keys, absent, strict=True)
    return points, [
        columns[k] if own is None else np.where(own, np.nan, columns[k]) for k, own in pairs
    ]


def _axis(ordered: np.ndarray, size: int) -> np.ndarray:
    few = few_values(ordered)
    return few if len(few) else number_grid(quantiles_of(ordered), size)


def contrast(a: Predictor, b: Predictor, on_link_scale: bool, alpha: float) -> pd.DataFrame:
    return differences(Outcomes([a.fitted], None, [a.terms], on_link_scale), [a], [b], alpha)


def differences(
    outcomes: Outcomes, a: Sequence[Predictor], b: Sequence[Predictor], alpha: float
) -> pd.DataFrame:
    """Row by row. Each side has a predictor for each of the model's designs."""
    check_alpha(alpha)
    indexes = a[0].frame.index, b[0].frame.index
    if len(indexes[0]) != len(indexes[1]) and 1 not in map(len, indexes):
        raise ArgumentError(
            f"a has {len(indexes[0]):,} rows and b has {len(indexes[1]):,}. Give the same number, "
            "or one row."
        )
    for side in (*a, *b):
        refuse_unseen_groups(side)
    index, sides = (
        indexes[len(indexes[0]) == 1 != len(indexes[1])],
        (_Side(outcomes, a), _Side(outcomes, b)),
    )
    tables = []
    for j in range(outcomes.count):
        (first, own), (second, other) = (side.estimates(j) for side in sides)
        loads = {name: _apart(own.get(name), other.get(name)) for name in own | other}
        tables.append(
            pd.DataFrame(outcomes.tested(replace(first - second, loads=loads), alpha), index)
        )
    return by_outcome(tables, outcomes.names)


def refuse_unseen_groups(predictor: Predictor) -> None:
    for term, *_ in predictor.unseen_groups():
        label = predictor.fitted.prefix + term.label
        raise ArgumentError(
            f"A row belongs to a group that {label} was not fitted with. Use a known "
            f"group, or compare typical groups with exclude={label!r}."
        )


class _Side:
    """The outcomes of each of the caller's rows, with NaN in those that lack a value."""

    def __init__(self, outcomes: Outcomes, predictors: Sequence[Predictor]) -> None:
        self._outcomes, self._predictors, etas = outcomes, [], []
        for predictor, summed in zip(predictors, outcomes.sums, strict=True):
            rows = np.ascontiguousarray(predictor.spread(predictor.dense()))
            # Unlike BLAS, this rounds equal rows alike, so that their difference is zero.
            values = np.einsum("np,...p->...n", rows, np.ascontiguousarray(summed.beta.T))
            values += predictor.spread(np.zeros(predictor.count) + predictor.offset)
            etas.append(np.atleast_2d(values)[: summed.width])
            self._predictors += [(predictor, rows)] * summed.width
        eta = np.vstack(etas)
        self._gaps = np.where(np.isnan(eta).any(axis=0), np.nan, 0.0)
        self._local = outcomes.at(np.where(np.isnan(eta), 0.0, eta), {})

    def estimates(self, j: int) -> tuple[Estimates, dict[Any, np.ndarray]]:
        """Of one outcome; and each drift's size, stretch and place in every row."""
        values, slopes, further = (each[..., j] for each in self._local)
        gradients, drifts = [], {}
        for k, ((predictor, rows), own) in enumerate(zip(self._predictors, slopes, strict=True)):
            gradients.append(rows * own[:, None])
            for name, drift in predictor.taming.drifts.items():
                table = np.zeros((predictor.count, 3))
                parts = drift.deviations, drift.stretches * (name != UNKNOWN), drift.places
                table[drift.rows] = np.column_stack(parts)
                drifts[k, name] = predictor.spread(table).T
                drifts[k, name][0] *= own
        return self._outcomes.estimates(values + self._gaps, gradients, further.T), drifts


def _apart(a: np.ndarray | None, b: np.ndarray | None) -> np.ndarray:
    """The load of a difference on one drift, which its two sides share in part."""
    (size, stretch, place), other = (np.zeros(3) if each is None else each for each in (a, b))
    correlations = (stretch == other[1]) * np.exp(-((place - other[2]) ** 2))
    variances = (size - other[0]) ** 2 + 2 * size * other[0] * (1 - correlations)
    return np.sqrt(variances.clip(0))[:, None]
