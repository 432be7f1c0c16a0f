"""The probability of each class along one input at a time, as tables. Nothing here draws."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.design.terms import Term
from nept_gam.errors import ArgumentError, held_warnings
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.parts import labels_by_part
from nept_gam.inference.support import Support
from nept_gam.output.term_views import views
from nept_gam.output.views import MOST_NAMED_CURVES, Layer, Options, View

_POINTS = 200  # as along a term's own curve
_MOST_LEVELS = 12  # of a factor, the commonest; each has a point for every class
_FIGURES = {"mean": "estimate", "mean_se": "se", "mean_ci_lower": "lower", "mean_ci_upper": "upper"}


def chosen_views(model: Analysis, labels: Any, options: Options) -> Iterator[View]:
    """Those of `plot`."""
    if options.type == "link" or not model.family.takes_labels:
        return views(model, labels, options)
    if options.residuals or options.uncertainty:
        raise ArgumentError(
            "The probabilities of classes are drawn along one input at a time, with no residuals "
            'or maps of errors. Use type="link" for those.'
        )
    if model._fitted.history is not None:
        raise ArgumentError('The terms of a model of classes with lags are drawn with type="link".')
    return class_views(model, labels, options.alpha)


def class_views(model: Any, labels: Any, alpha: float) -> Iterator[View]:
    """A panel for each input of those terms. The others are typical, and random groups at zero."""
    fitted, classes = model._fitted, model.family.outcome_names
    inputs, every = _inputs(model, labels), _inputs(model, None)
    grouped = [
        part._fitted.prefix + term.label
        for part in model._parts
        for term in part._fitted.design.terms
        if part._fitted.design.blocks[term.block].group_keys
    ]
    usual = {
        name: (every[name][1] if name in every else _whole_range(model, key)).typical(key)
        for name, key in fitted.column_keys.items()
    }
    for name, (term, support) in inputs.items():
        variable = fitted.variable(key := fitted.column_keys[name])
        grid = support.few_values.get(key, support.grid(key, _POINTS))
        notes = ["other inputs at typical values"] * (len(every) > 1)
        if variable.levels and len(grid) > _MOST_LEVELS:
            notes.append(f"the {_MOST_LEVELS} largest of {len(grid):,} levels")
            grid = np.sort(np.argsort(-support.counts[key], kind="stable")[:_MOST_LEVELS])
        coded = {other: np.full(len(grid), x) for other, x in usual.items()} | {name: grid}
        rows = pd.DataFrame(
            {each: fitted.variable(fitted.column_keys[each]).decode(x) for each, x in coded.items()}
        )
        with held_warnings():  # the typical values need not occur together
            figures = model.get_prediction(rows, exclude=grouped).summary_frame(alpha)
        near, layers = np.ones(len(grid), bool), []
        for label in classes:
            table = rows[[name]].assign(
                **{new: figures[label, old] for old, new in _FIGURES.items()}
            )
            layers.append(Layer(term, str(label), support, {key: grid}, table, near, None))
        groups = np.array_split(np.arange(len(layers)), -(-len(layers) // MOST_NAMED_CURVES))
        for j, own in enumerate(groups, 1):
            yield View(
                "points" if variable.levels else "curves",
                f"P({fitted.response}) by {name}" + f", {j} of {len(groups)}" * (len(groups) > 1),
                [key],
                [variable],
                [layers[k] for k in own],
                "Probability",
                False,
                fitted.response,
                notes,
                as_points=key in support.few_values,
            )


def _inputs(model: Analysis, labels: Any) -> dict[str, tuple[Term, Support]]:
    """For each data column that those terms read, one such term and where the column's rows lay."""
    found, parts = {}, model._parts
    for part, own in zip(parts, labels_by_part([p._fitted for p in parts], labels), strict=True):
        fitted = part._fitted
        for term in fitted.written_terms if own is None else fitted.terms_named(own, "terms"):
            block = fitted.design.blocks[term.block]
            names = [n for key in block.all_keys for n in fitted.variable(key).expression.columns]
            for name in () if block.group_keys else names:
                key, support = fitted.column_keys[name], part._support(term)
                if term.level is None and (key in support.quantiles or key in support.counts):
                    found[name] = term, support
                else:
                    found.setdefault(name, (term, _whole_range(model, key)))
    return found


def _whole_range(model: Analysis, key: str) -> Support:
    variable = model._fitted.variable(key)
    if variable.levels:
        return Support({}, {key: np.ones(len(variable.levels))}, {})
    ends = np.array([variable.low, variable.high])
    return Support({key: ends}, {}, {}, {key: ends[:0]})
