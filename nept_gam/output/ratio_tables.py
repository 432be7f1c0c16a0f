"""Parametric coefficients as ratios."""

from collections.abc import Container

import numpy as np
import pandas as pd

from nept_gam.inference.ratios import exponentiated, ratio_name
from nept_gam.inference.significance import coefficient_df, critical_value
from nept_gam.model.fitted import Fitted
from nept_gam.output.tables import Table, capitalised, number, p_value

BASELINE, COEFFICIENT = "baseline", "coefficient"
INTERVAL = ["Lower 95%", "Upper 95%"]
_MOST_DIGITS = 15  # that a float holds


def ratio_frame(fitted: Fitted, coefficients: pd.DataFrame) -> pd.DataFrame:
    """With 95% intervals, and a `measure` that says what each row is. Tests stay as they were."""
    df = coefficient_df(fitted)[: len(coefficients)] if fitted.posterior.sampling else None
    half, name = critical_value(fitted, 0.05, df) * coefficients.se, ratio_name(fitted)
    table = coefficients.copy()
    table.insert(2, "lower", table.estimate - half)
    table.insert(3, "upper", table.estimate + half)
    if name is None:
        return table.assign(measure=COEFFICIENT)
    table["estimate"] = table.estimate.where(table.se.notna())  # an aliased one is no ratio of 1
    return exponentiated(table).assign(measure=np.where(_are_baselines(fitted), BASELINE, name))


def _are_baselines(fitted: Fitted) -> np.ndarray:
    """The intercept, or without one the levels that take its place."""
    return np.array(
        [
            all(centre is None for centre in term.centres) and "reduced" not in piece
            for term in fitted.design.parametric.terms
            for piece, places in term.places(0)
            for _ in range(places.size)
        ],
        bool,
    )


def ratio_cells(row: pd.Series) -> list[str]:
    """A ratio and its interval. One near 1, as for each dollar or second, gets more digits."""
    ends = row[["estimate", "lower", "upper"]].to_numpy(float)
    away = np.abs(ends - 1).max()
    digits = int(np.clip(2 - np.floor(np.log10(away)), 4, _MOST_DIGITS)) if 0 < away < 1 else 4
    return [number(each, digits) for each in ends]


def plural(name: str) -> str:
    """As a table's title."""
    return capitalised(name.replace("ratio", "ratios", 1))


def ratio_table(fitted: Fitted, frame: pd.DataFrame, skipped: Container[str], mark: str) -> Table:
    name = ratio_name(fitted) or ""
    rows = [
        (str(label), "aliased", "", "", "")
        if np.isnan(row.estimate)
        else (str(label), *ratio_cells(row), p_value(row.p_value))
        for label, row in frame.iterrows()
        if label not in skipped and fitted.design.size
    ]
    header = ["Term", capitalised(name), *(mark + each for each in (*INTERVAL, "p-value"))]
    return Table(plural(name), rows, header, "lrrrr", _note(fitted, frame))


def _note(fitted: Fitted, frame: pd.DataFrame) -> str:
    """Which rows are not the ratio for one more unit, or against the first level."""
    terms = [term for term in fitted.design.parametric.terms if not term.prior]
    baselines, notes = frame.index[frame.measure == BASELINE], []
    if list(baselines) == ["Intercept"]:
        notes.append("The intercept is a baseline, and not a ratio.")
    elif len(baselines):
        notes.append("Levels with no T. before them are baselines, and not ratios.")
    if any(len(term.keys) > 1 for term in terms):
        notes.append(
            "An interaction multiplies the ratios of its inputs, which hold where the others are "
            "at zero or their first level."
        )
    if any(fitted.variable(key).width > 1 for term in terms for key in term.keys):
        notes.append("The columns of a curve are best read together, from plot(reference=…).")
    return " ".join(notes)
