"""Panels that lay the groups' terms over one another."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nept_gam.data.group_keys import GroupKeys
from nept_gam.errors import ArgumentError
from nept_gam.inference.analysis import Analysis
from nept_gam.output.class_views import chosen_views
from nept_gam.output.views import Options, View

_MOST_GROUPS = 100  # more only darken the panel
_MOST_PANELS = 60


def evenly_spaced(numbers: list[int], most: int) -> list[int]:
    return [numbers[round(j)] for j in np.linspace(0, len(numbers) - 1, min(len(numbers), most))]


def overlaid_views(
    keys: GroupKeys, models: Mapping[int, Analysis], terms: Any, options: Options
) -> list[View]:
    panels: dict[str, dict[int, View]] = defaultdict(dict)
    for number in evenly_spaced(list(models), _MOST_GROUPS):
        for view in chosen_views(models[number], terms, options):
            if len(view.keys) == 1 and not view.is_random and view.outlines is None:
                for layer in view.layers:
                    title = view.title + f", {view.by} = {layer.level}" * bool(view.by)
                    panels[title][number] = replace(view, layers=[layer])
    if not 0 < len(panels) <= _MOST_PANELS:
        raise ArgumentError(
            f"The groups are drawn together for 1 to {_MOST_PANELS} curves or factors, and "
            f"{len(panels):,} were chosen. Choose with terms=. For a surface or a random effect, "
            "plot one group: models[key].plot()."
        )
    return [_overlaid(keys, title, own, len(models)) for title, own in panels.items()]


def _overlaid(keys: GroupKeys, title: str, views: Mapping[int, View], total: int) -> View:
    """A factor is drawn for the groups with its commonest levels, which share a reference."""
    kinds = [(view.kind, view.variables[0].levels) for view in views.values()]
    usual = max(kinds, key=kinds.count)
    views = {j: view for (j, view), kind in zip(views.items(), kinds, strict=True) if kind == usual}
    layers = [replace(view.layers[0], level=keys.label(j)) for j, view in views.items()]
    first, by = next(iter(views.values())), ", ".join(keys.names)
    note = f"{len(layers):,} of " * (len(layers) < total) + f"{total:,} groups by {by}"
    as_points = all(view.as_points for view in views.values())
    return replace(first, title=title, layers=layers, by=by, notes=[note], as_points=as_points)
