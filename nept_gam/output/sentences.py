"""What a panel shows, in words. They state the fitted values and claim no cause."""

import numpy as np
import pandas as pd

from nept_gam.data import Variable
from nept_gam.output.tables import counted, number, p_value
from nept_gam.output.views import Layer, View

_MOST_DESCRIBED_LEVELS = 3


def describe(view: View, tests: pd.DataFrame) -> str:
    """`tests` is the summary's table of effects."""
    layers = view.layers
    if len(layers) > _MOST_DESCRIBED_LEVELS:
        widest = max(layers, key=lambda layer: np.ptp(_estimates(layer)))
        start = f"Of {counted(len(layers), 'level')} of {view.by}, the widest range is at"
        return f"{start} {widest.level}, where {_course(view, widest)}{_test(widest, tests)}."
    parts = [
        f"For {view.by} = {layer.level}, " * bool(view.by)
        + f"{_course(view, layer)}{_test(layer, tests)}."
        for layer in layers
    ]
    return " ".join(part[0].upper() + part[1:] for part in parts)


def input_value(variable: Variable, value: float, spread: float) -> str:
    """A coded value in the user's terms, to a precision that suits a range of `spread`."""
    if variable.levels is not None:
        return variable.levels[int(value)]
    if variable.kind == "numeric":
        digits = 4 + int(np.log10(max(abs(value) / (spread or np.inf), 1)))
        return (
            f"{value:,.0f}" if 1000 <= abs(value) < 1e15 and spread > 100 else f"{value:.{digits}g}"
        )
    time = variable.decode(np.array([round(value) if spread > 100 else value]))[0]
    return str(time.date() if variable.kind == "datetime" and spread > 30 * 86_400 else time)


def _estimates(layer: Layer) -> np.ndarray:
    return layer.table.estimate.to_numpy()[layer.near]


def _course(view: View, layer: Layer) -> str:
    values, rows = _estimates(layer), np.flatnonzero(layer.near)
    if np.ptp(values) <= 1e-3 * layer.table.se.max():
        return "the effect is flat"
    if view.kind == "curves" and len(view.keys) == 1:
        steps, name = np.diff(values), view.variables[0].expression.name
        if (steps >= 0).all() or (steps <= 0).all():
            column = layer.columns[view.keys[0]]
            first, last = (
                input_value(view.variables[0], x, np.ptp(column)) for x in column[[0, -1]]
            )
            change = f"{'rises' if steps.sum() > 0 else 'falls'} by {number(np.ptp(values), 3)}"
            return f"the effect {change} as {name} goes from {first} to {last}"
    low, high = (
        f"({number(values[j], 3)}) at {_place(view, layer, rows[j])}"
        for j in (values.argmin(), values.argmax())
    )
    return f"the effect is lowest {low}, and highest {high}"


def _place(view: View, layer: Layer, row: int) -> str:
    columns = [layer.columns[key] for key in view.keys]
    parts = [
        f"{variable.expression.name} = {input_value(variable, column[row], np.ptp(column))}"
        for variable, column in zip(view.variables, columns, strict=True)
    ]
    return " and ".join(parts)


def _test(layer: Layer, tests: pd.DataFrame) -> str:
    if not layer.term.is_smooth:
        return ""
    edf, p = tests.loc[layer.term.label, ["edf", "p_value"]]
    shown = p_value(p)
    return f" (whole term: edf {edf:,.1f}, p {'' if shown.startswith('<') else '= '}{shown})"
