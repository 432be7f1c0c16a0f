"""The table and the panel of the difference between two levels' curves."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.data import Frame
from nept_gam.errors import ArgumentError
from nept_gam.inference.level_differences import LevelDifference
from nept_gam.inference.ratios import exponentiated, required_ratio_name
from nept_gam.output.labels import input_value, point_text, shared_label
from nept_gam.output.views import Layer, Options, View

_MOST_STRETCHES = 3  # named in a panel's note


def difference_table(difference: LevelDifference, data: Any, options: Options) -> pd.DataFrame:
    if data is None:
        return difference_view(difference, options).table
    if options.exponentiate:
        required_ratio_name(difference.fitted)
    table = difference.table(difference.on_data(data), options.alpha, options.simultaneous, True)
    return exponentiated(table) if options.exponentiate else table


def difference_view(difference: LevelDifference, options: Options) -> View:
    fitted, keys, support = difference.fitted, difference.numbers, difference.support
    ratio = required_ratio_name(fitted) if options.exponentiate else ""
    columns, near = difference.grid()
    if not near.any():
        raise ArgumentError(
            f"The rows of {' and '.join(map(repr, difference.levels))} share no region, so their "
            "difference would be extrapolated everywhere. To have it, give the points as data."
        )
    # The band need hold only where it is shown.
    frame = Frame({key: x[near] for key, x in columns.items()}, pd.RangeIndex(len(near)), None)
    frame = frame if near.all() else replace(frame, kept=near)
    table = difference.table(frame, options.alpha, options.simultaneous, False)
    held = {k: x[0] for k, x in difference.with_held(frame.columns).items() if k not in keys}
    (a, b), is_curve = difference.levels, len(keys) == 1
    label = fitted.prefix + shared_label(fitted, difference.term)
    view = View(
        "curves" if is_curve else "surface",
        f"{label}: {a} {'over' if ratio else 'minus'} {b}",
        keys,
        [fitted.variable(key) for key in keys],
        [Layer(difference.term, "", support, columns, table, near, None)],
        "Difference",
        False,
        as_points=is_curve and bool(support.few_values),
        is_difference=True,
    )
    view = view.as_ratios(ratio) if ratio else view
    notes = [where_they_differ(view, options)]
    notes += [f"at {point_text(fitted, held, {})}"] * bool(held)
    notes += ["this term alone"] * (not difference.is_whole)
    return replace(view, notes=notes, span=[view.neutral] * is_curve)


def where_they_differ(view: View, options: Options) -> str:
    layer, kind = view.layers[0], "simultaneous" if options.simultaneous else "pointwise"
    start = f"{kind} {100 - 100 * options.alpha:g}% band excludes {view.neutral:g}"
    differs, x = layer.table.differs.to_numpy(), layer.columns[view.keys[0]]
    if not differs.any() or differs[layer.near].all():
        return f"{start} {'everywhere' if differs.any() else 'nowhere'}"
    edges = np.flatnonzero(np.diff(differs, prepend=False, append=False)).reshape(-1, 2)
    if view.kind == "surface" or len(edges) > _MOST_STRETCHES:
        return f"{start} where marked"
    stretches = (
        " to ".join(dict.fromkeys(input_value(view.variables[0], end, np.ptp(x)) for end in ends))
        for ends in zip(x[edges[:, 0]], x[edges[:, 1] - 1], strict=True)
    )
    return f"{start} at {' and '.join(stretches)}"
