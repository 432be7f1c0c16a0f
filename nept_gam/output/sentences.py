"""What a panel shows, in words. They state the fitted values and claim no cause."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nept_gam.backends import HOST
from nept_gam.design.departures import is_departure
from nept_gam.design.terms import Term
from nept_gam.inference.lag_surface import distributed_lag
from nept_gam.inference.significance import joint_table
from nept_gam.inference.support import plain_keys
from nept_gam.model.fitted import Fitted
from nept_gam.output.labels import input_value, sharing_inputs
from nept_gam.output.panels import input_axis
from nept_gam.output.tables import counted, number, p_value
from nept_gam.output.views import Layer, View

_MOST_DESCRIBED_LEVELS = 3  # a sentence each; more would outgrow the caption
_CHANCE = 0.05  # the level of the report's bands
_UNSEEN = 0.05  # of a standard error: such a change is lost in the line's own width


def describe(view: View, fitted: Fitted, effects: pd.DataFrame) -> str:
    """`effects` is the summary's table of them."""
    layers = view.layers
    tests = effects if layers[0].term.is_smooth else joint_table(fitted)

    def account(layer: Layer) -> str:
        flat, tail = _flatness(view, layer), ""
        course = flat or _course(view, layer, is_centred=not _multiplier(fitted, layer.term))
        if layer.missing is not None:
            name, value = view.variables[0].expression.name, layer.missing.estimate.iloc[0]
            tail = f". Where {name} is missing, it is {number(value, 3)}"
        return (
            f"{_subject(fitted, layer.term)} {course}{_test(layer.term, tests, bool(flat))}{tail}"
        )

    if len(layers) > _MOST_DESCRIBED_LEVELS:
        widest = max(layers, key=lambda layer: np.ptp(layer.table.estimate[_shown(view, layer)]))
        start = f"Of {'the first ' * bool(view.level_count)}{counted(len(layers), 'level')}"
        parts = [
            f"{start} of {view.by}, the widest range is at {widest.level}, where {account(widest)}"
        ]
    else:
        parts = [
            f"For {view.by} = {each.level}, " * bool(view.by) + account(each) for each in layers
        ]
    return " ".join(f"{part[0].upper()}{part[1:]}." for part in (*parts, *_caveats(view, fitted)))


def _multiplier(fitted: Fitted, term: Term) -> str:
    """The name of a numeric `by`, or nothing."""
    by = fitted.design.blocks[term.block].by
    return "" if by is None or term.level is not None else fitted.variable(by).expression.name


def _subject(fitted: Fitted, term: Term) -> str:
    if name := _multiplier(fitted, term):
        return f"the effect of each unit of {name}"
    departs = is_departure(fitted.design, term, fitted.select)
    return "the departure from the common term" if departs else "the effect"


def _shown(view: View, layer: Layer) -> np.ndarray:
    """The rows near the data, without compressed margins, where the panel may cut the curve off."""
    shown = layer.near.copy()
    for j in range({"points": 0, "curves": 1}.get(view.kind, 2)):
        shown &= input_axis(view, j).in_core(layer.columns[view.keys[j]])
    return shown if shown.sum() > 1 else layer.near


def _estimates(layer: Layer, rows: np.ndarray) -> np.ndarray:
    values = layer.table.estimate.to_numpy()[rows]
    return np.where(np.abs(values) < 1e-12 * np.abs(values).max(), 0, values)  # rounding


def _flatness(view: View, layer: Layer) -> str:
    """Words for a curve whose changes cannot be seen; nothing for any other."""
    rows = _shown(view, layer)
    values, unseen = _estimates(layer, rows), _UNSEEN * np.median(layer.table.se[rows])
    if not np.ptp(values) <= unseen:
        return ""
    return "is flat" + f", at {number(values.mean(), 3)}" * bool(np.abs(values).max() > 2 * unseen)


def _course(view: View, layer: Layer, is_centred: bool) -> str:
    rows = np.flatnonzero(_shown(view, layer))
    values = _estimates(layer, rows)
    if view.kind == "curves" and len(view.keys) == 1:
        steps, name = np.diff(values), view.variables[0].expression.name
        steps[np.abs(steps) < 1e-9 * np.ptp(values)] = 0  # rounding, on a level stretch
        if (steps >= 0).all() or (steps <= 0).all():
            column = layer.columns[view.keys[0]][rows]
            first, last = (
                input_value(view.variables[0], x, np.ptp(column)) for x in column[[0, -1]]
            )
            change = f"{'rises' if steps.sum() > 0 else 'falls'} by {number(np.ptp(values), 3)}"
            if not is_centred:  # then its level matters
                change += f", to {number(values[-1], 3)},"
            return f"{change} as {name} goes from {first} to {last}"
    low, high = (
        f"({number(values[j], 3)}) at {_place(view, layer, rows, rows[j])}"
        for j in (values.argmin(), values.argmax())
    )
    return f"is lowest {low}, and highest {high}"


def _place(view: View, layer: Layer, rows: np.ndarray, row: int) -> str:
    columns = [layer.columns[key] for key in view.keys]
    parts = [
        f"{variable.expression.name} = {input_value(variable, column[row], np.ptp(column[rows]))}"
        for variable, column in zip(view.variables, columns, strict=True)
    ]
    return " and ".join(parts)


def _test(term: Term, tests: pd.DataFrame, is_flat: bool) -> str:
    if term.label not in tests.index:
        return ""
    p = tests.p_value[term.label]
    size = f"edf {tests.edf[term.label]:,.1f}, " if term.is_smooth else ""
    doubt = ", which could be chance" * bool(p >= _CHANCE and not is_flat)
    return f"{doubt} (whole term: {size}p {'' if p_value(p).startswith('<') else '= '}{p_value(p)})"


def _caveats(view: View, fitted: Fitted) -> Iterator[str]:
    """What a reader would otherwise take wrongly from the panel."""
    term, link = view.layers[0].term, fitted.family.link
    if any(not np.array_equal(_shown(view, layer), layer.near) for layer in view.layers):
        yield "this leaves out the shaded margin"
    yield from (f"the panel has {omission}" for omission in view.omissions)
    if effect := distributed_lag(fitted, term):
        x = fitted.variable(plain_keys(fitted, term)[0])
        against = f"{x.expression.name} = {input_value(x, effect.reference, x.high - x.low)}"
        yield f"values are differences from {against}" + ", summed over the lags" * (
            len(view.keys) == 1
        )
    if _multiplier(fitted, term):
        yield "the test is against no effect, and not against a constant one"
    if others := sharing_inputs(fitted, term):
        listed = " and ".join(others) if len(others) < 3 else f"{len(others)} other terms"
        yield f"read it together with {listed}, on the same input"
    if link.slope(np.ones(1), HOST)[0] < 0:
        yield f"under the {link.name} link, a higher effect means a lower mean"
