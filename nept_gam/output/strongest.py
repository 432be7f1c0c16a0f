"""Which inputs of a term with many are worth a panel."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from nept_gam.design.terms import Term
from nept_gam.effects.mapped import MappedEffect
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.curves import Columns, Curve, grid_over


def _values(model: Analysis, term: Term, columns: Columns) -> np.ndarray:
    return Curve.on_grid(model._fitted, term, columns).values()


def ranked_inputs(model: Analysis, term: Term, keys: list[str]) -> list[str]:
    """The inputs, by how much the term varies along each; in a network, by their scales."""
    effect = model._fitted.design.effect(term) if term.is_smooth else None
    if isinstance(effect, MappedEffect) and len(effect.scales) == len(keys):
        strengths = dict(zip(keys, effect.scales.values(), strict=True))
    else:
        support = model._support(term)
        strengths = {k: _values(model, term, grid_over(support, keys, [k], 20)).std() for k in keys}
    return sorted(keys, key=strengths.__getitem__, reverse=True)


def strongest_pair(
    model: Analysis, term: Term, keys: list[str], candidates: list[str]
) -> list[str]:
    """The two inputs whose surface is furthest from a sum of two curves."""
    support = model._support(term)
    # Most of the data, so that a far corner does not decide.
    inner = {k: np.quantile(q, np.linspace(0.05, 0.95, 19)) for k, q in support.quantiles.items()}
    common = {k: n * (n >= np.sort(n)[-12:][0]) for k, n in support.counts.items()}
    support = replace(support, quantiles=inner, counts=common)

    def interaction(pair: tuple[str, str]) -> float:
        values = _values(model, term, grid_over(support, keys, pair, 12))
        values = values.reshape(len(support.grid(pair[0], 12)), -1)
        return float(np.var(values - values.mean(axis=0) - values.mean(axis=1)[:, None]))

    return list(max(combinations([k for k in keys if k in candidates], 2), key=interaction))
