"""Rows that move the fit on their own."""

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.design.training import Training
from nept_gam.diagnostics.finding import SIGNIFICANCE, Finding
from nept_gam.diagnostics.rows import CheckedRows
from nept_gam.families import Family

_ALL_ROWS = 20_000  # leverage costs the square of the coefficients for each row
_WORST_FITTED = 2000  # more than a few outliers are the distribution's fault
_EXTREME = 20  # rows at each end of a column, where leverage is highest
_KEPT = 20  # rows of the table, if fewer are flagged: a screenful


def influence_table(rows: CheckedRows, training: Training) -> tuple[pd.DataFrame, np.ndarray]:
    """The most influential rows, and the positions of those that are flagged.

    `shift` is how far each pulls its own prediction, in standard errors.
    """
    fitted, positions = rows.fitted, _suspects(rows)
    sample = CheckedRows(fitted, training, rows.eta, positions)
    # A row that counts equal outcomes is judged by one of them.
    is_counted = sample.is_binary and not fitted.family.has_sampling_weights
    repeats = np.maximum(sample.prior_weights, 1) if is_counted else 1.0
    leverage = sample.exact_leverage / repeats
    # A row with a coefficient to itself has no residual, and moves nothing else.
    rest = np.where(leverage < 1 - 1e-6, 1 - leverage, np.inf)
    shift = np.abs(sample.scores) * np.sqrt(leverage / repeats) / rest
    cook = shift**2 / max(fitted.posterior.edf.sum(), 1)
    residual = np.sign(sample.scores) * np.sqrt(sample.deviances / (sample.scale * rest))
    if fitted.family.models_spread:  # a skewed family's scores are far from normal
        residual = sample.quantile_residuals
    elif not fitted.family.has_saturated_deviance:
        residual = sample.scores / np.sqrt(rest)
    is_outlier = np.abs(residual) > -special.ndtri(SIGNIFICANCE / 2 / fitted.rows.used)
    flagged = (cook > 1) | (is_outlier & (shift > 1))
    top = np.lexsort([-shift, ~flagged])[: max(_KEPT, flagged.sum())]
    columns = {"shift": shift, "cooks_distance": cook, "leverage": leverage, "residual": residual}
    table = pd.DataFrame(columns | {"flagged": flagged}, training.index[positions])
    return table.iloc[top], positions[flagged]


def _suspects(rows: CheckedRows) -> np.ndarray:
    """Of many rows, those that are fitted worst, weigh most or have an extreme input."""
    if rows.count <= _ALL_ROWS:
        return np.arange(rows.count)
    found = [np.argpartition(-np.abs(rows.scores), _WORST_FITTED)[:_WORST_FITTED]]
    for column in [rows.information, *rows.columns.values()]:
        if column.ndim == 1 and column.dtype.kind == "f":
            order = np.argpartition(column, [_EXTREME, -_EXTREME])
            found += [order[:_EXTREME], order[-_EXTREME:]]
    return np.unique(np.concatenate(found))


def influential_rows(table: pd.DataFrame, family: Family) -> Finding:
    labels, shift = table.index[table["flagged"]], float(table["shift"].iloc[0])
    listed = ", ".join(map(repr, labels[:5].tolist()))
    listed += f" and {len(labels) - 5:,} more" if len(labels) > 5 else ""
    other = f', or use a family with heavier tails, such as "{family.heavier}"'
    return Finding(
        "influential rows",
        "largest pull of a row, in standard errors",
        shift,
        len(labels) > 0,
        f"Row {listed} moves the fit by {shift:.1f} standard errors on its own."
        if len(labels) == 1
        else f"Rows {listed} each move the fit by up to {shift:.1f} standard errors.",
        "Look for errors in the data; check().influence lists the rows. If they are right, "
        f"compare a fit without them{other * bool(family.heavier)}.",
    )
