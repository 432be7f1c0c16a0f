"""How much each term, or each variable, moves the linear predictor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.backends import HOST
from nept_gam.design.repeats import observations
from nept_gam.design.terms import Term
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.interactions import swap_variances
from nept_gam.inference.pieces import Split, row_count
from nept_gam.inference.prediction import Predictor
from nept_gam.model.fitted import Fitted
from nept_gam.output.labels import shared_label, together


def importance_by_part(model: Analysis) -> pd.DataFrame:
    return _by_part(model, _term_variances)


def variables_by_part(model: Analysis, data: Any = None) -> pd.DataFrame:
    return _by_part(model, partial(_variable_variances, data=data))


def _by_part(model: Analysis, variances: Callable[[Analysis], dict[str, float]]) -> pd.DataFrame:
    """With all of a joint family's predictors, each on its link scale, with shares of its own."""
    parts = model._parts if model.scale_model is None else [model]
    tables = [
        _table(variances(part)).add_prefix(part._fitted.prefix * (len(parts) > 1), axis=0)
        for part in parts
    ]
    return pd.concat([table for table in tables if len(table)] or tables[:1])


def _table(variances: dict[str, float]) -> pd.DataFrame:
    variance = pd.Series(variances, dtype=float).clip(lower=0)
    table = pd.DataFrame({"sd": np.sqrt(variance), "share": variance / (variance.sum() or 1.0)})
    return table.sort_values("sd", ascending=False, kind="stable")


def _term_variances(model: Analysis) -> dict[str, float]:
    fitted = model._fitted
    return {
        shared_label(fitted, terms[0]): _variance_with_flags(model, terms)
        for terms in together(t for t in fitted.design.terms if t not in fitted.flag_owners)
    }


def _variable_variances(model: Analysis, data: Any) -> dict[str, float]:
    """The variance that each causes while the others are held. Offsets are no part of it."""
    split, found = Split.of(model._fitted, with_offsets=False), {}
    shared = {name for piece in split.pieces if len(piece.names) > 1 for name in piece.names}
    alone = {piece.names[0]: piece for piece in split.pieces if piece.names[0] not in shared}
    for name, piece in alone.items() if data is None else ():
        if (variance := _variance_of_blocks(model, piece.blocks)) is not None:
            found[name] = variance
    if len(found) < len(split.names):
        pool = split.pool(model._training, data)
        weights = np.ones(row_count(pool))
        if data is None:
            weights = _working_weights(model)[model._rows("").shuffled]
        for name in alone.keys() - found.keys():
            found[name] = float(np.cov(alone[name].values(pool)[:, 0], aweights=weights, ddof=0))
        if names := [name for name in split.names if name in shared]:
            points = (np.arange(len(weights)) + 0.5) * weights.mean()
            drawn = observations(pool, np.searchsorted(weights.cumsum()[:-1], points))
            found |= dict(zip(names, swap_variances(split, names, drawn)[:, 0], strict=True))
    return {name: found[name] for name in split.names}


def _variance_of_blocks(model: Analysis, blocks: tuple[int, ...]) -> float | None:
    """Of their terms' sum, where the fit's cross-product tells it."""
    fitted, design = model._fitted, model._fitted.design
    terms = [term for term in design.terms if term.block in blocks]
    written = [term for term in terms if term not in fitted.flag_owners]
    if not design.has_intercept or any(map(design.added_to, terms)):
        return None
    if len(written) == 1 and set(terms) == {*written, *fitted.flag_terms_of(written[0])}:
        return _variance_with_flags(model, written)
    is_held = all(fitted.posterior.unscaled.holds(design.spans[term]) for term in terms)
    return _variance_from_gram(fitted, terms) if is_held else None


def _variance_with_flags(model: Analysis, terms: list[Term]) -> float:
    """A term is at its average where an input is missing, so the two parts are uncorrelated."""
    flags = model._fitted.flag_terms_of(terms[0])
    return _variance(model, terms) + sum(_variance(model, [own]) for own in flags)


def _variance(model: Analysis, terms: list[Term]) -> float:
    design = model._fitted.design
    if design.added_to(terms[0]):
        return model._moved.variances[terms[0].label]
    if design.has_intercept:
        return _variance_from_gram(model._fitted, terms)
    return _variance_from_rows(model, terms)


def _variance_from_gram(fitted: Fitted, terms: list[Term]) -> float:
    """The intercept's row of the Gram matrix holds the total weight and each column's sum."""
    design, posterior = fitted.design, fitted.posterior
    beta, levels = np.zeros(design.size), {t.label: design.spans[t] for t in terms if t.is_smooth}
    for span in levels.values():
        beta[span] = posterior.beta[span]
    if len(levels) < len(terms):
        parametric, count = design.parametric.terms, len(design.parametric_columns)
        own = np.repeat(
            [term in terms for term in design.terms[: len(parametric)]],
            [len(term.names) for term in parametric],
        )
        reported = (design.to_user @ posterior.beta)[: len(own)] * own
        beta[:count] = (design.parametric.to_internal @ reported)[design.parametric_columns]
        levels[design.terms[0].label] = slice(1, count)
    total, squares = posterior.unscaled.moments(levels, beta)
    weight = posterior.unscaled.cross_product[0, 0]
    return float(squares / weight - (total / weight) ** 2)


def _variance_from_rows(model: Analysis, terms: list[Term]) -> float:
    fitted, training = model._fitted, model._rows("importance() of a model with no intercept")
    values = Predictor(fitted, terms, training.frame, were_fitted=True).values()
    return float(np.cov(values, aweights=_working_weights(model), ddof=0))


def _working_weights(model: Analysis) -> np.ndarray:
    training = model._rows("importance()")
    family, prior = model._fitted.family, np.ascontiguousarray(training.weights)
    with np.errstate(all="ignore"):
        return family.on(training.columns).working(training.y, model._eta, prior, HOST, False)[2]
