"""A fold's rows as its fit can take them, and then on a footing with the other folds' rows."""

from dataclasses import replace
from typing import cast

import numpy as np

from nept_gam.api.model import Model
from nept_gam.data import DataTable
from nept_gam.data.column import Column
from nept_gam.data.keys import COPIES, RESPONSE, WEIGHTS
from nept_gam.families import Family, JointFamily
from nept_gam.families.censoring import CensoredFamily
from nept_gam.families.cox import Cox
from nept_gam.inference.held_out import HeldOut


def with_known_levels(
    model: Model, table: DataTable, rows: np.ndarray, fitted_rows: np.ndarray
) -> tuple[DataTable, dict[str, np.ndarray]]:
    """Those `rows`, with the commonest level for any that the model lacks; and where, by factor."""
    fitted, training = model._fitted, model._rows("").frame
    fitted_rows = fitted_rows if training.kept is None else fitted_rows[training.kept]
    sources, lacking = dict[str, np.ndarray](), dict[str, np.ndarray]()

    def fetch(name: str) -> Column:
        return table.stored(name).at(sources.get(name, rows))

    own = DataTable(table.names, fetch, len(rows), table.index[rows])
    for key in _closed_factors(model):
        frame, marks = (
            fitted.schema.encode(own, [key], allow_unseen=[key]),
            np.zeros(len(rows), bool),
        )
        marks[slice(None) if frame.kept is None else frame.kept] = frame.columns[key] < 0
        if not marks.any():
            continue
        codes = training.columns[key][present := fitted.present([key], training.columns)]
        donor = fitted_rows[present][np.argmax(codes == np.bincount(codes).argmax())]
        for name in fitted.variable(key).expression.columns:
            sources[name] = np.where(marks, donor, sources.get(name, rows))
        own, lacking[key] = DataTable(table.names, fetch, len(rows), own.index), marks
    return own, lacking


def _closed_factors(model: Model) -> list[str]:
    """Those in which a new level is an error. A crossing comes after the factors in it."""
    keys = list(model._fitted.response_keys) if model.family.takes_labels else []
    if isinstance(model.family, CensoredFamily) and model.family.known_outcome.surv.strata:
        keys.append(model.family.known_outcome.surv.strata.key)
    for fitted in (part._fitted for part in model._parts):
        own = (k for b in fitted.design.blocks for k in b.all_keys if k not in b.group_keys)
        keys += [key for key in own if key not in fitted.network_factors]
    variables = {key: model._fitted.variable(key) for key in keys}
    closed = [key for key, each in variables.items() if each.levels and not each.is_map]
    return sorted(closed, key=lambda key: len(variables[key].expression.columns))


def over_all_classes(
    rows: HeldOut, family: Family, y: np.ndarray, lacks_class: np.ndarray
) -> HeldOut:
    """Those of `family`, among which `y` has positions. One that the fit lacked has no chance."""
    own, every = (cast(JointFamily, each).outcome_names for each in (rows.family, family))
    chances = np.zeros((len(y), len(every)))
    chances[:, [every.index(name) for name in own]] = rows.figures["prediction"]
    figures = {"prediction": chances, "rate": chances, "observed": y}
    figures["deviance"] = np.where(lacks_class, np.inf, rows.figures["deviance"])
    columns = rows.columns | {RESPONSE: y}
    return replace(rows, family=family, columns=columns, figures=rows.figures | figures)


def on_shared_risk_sets(rows: HeldOut, model: Model, columns: dict[str, np.ndarray]) -> HeldOut:
    """Hazards relative to the fit's own mean row, and strata as the whole table numbers them."""
    figures, fitted = rows.figures, model._rows("").columns
    weights = fitted.get(WEIGHTS, 1.0) * fitted.get(COPIES, np.ones(len(model._eta)))
    zero = np.average(model._eta, weights=weights)
    unit = np.exp(zero - cast(Cox, model.family).known_baseline.level)
    moved = {
        "eta": figures["eta"] - zero,
        "rate": figures["rate"] / unit,
        "exposure": figures["exposure"] * unit,
    }
    return replace(rows, columns=rows.columns | columns, figures=figures | moved)
