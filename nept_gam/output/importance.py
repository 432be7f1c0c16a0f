"""How much each term moves the linear predictor."""

import numpy as np
import pandas as pd

from nept_gam.backends import HOST
from nept_gam.design.terms import Term
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.prediction import Predictor
from nept_gam.model.fitted import Fitted
from nept_gam.output.labels import shared_label, together


def importance_by_part(model: Analysis) -> pd.DataFrame:
    """With all of a joint family's predictors, each on its link scale, with shares of its own."""
    parts = model._parts if model.scale_model is None else [model]
    tables = [
        importance(part).add_prefix(part._fitted.prefix * (len(parts) > 1), axis=0)
        for part in parts
    ]
    return pd.concat([table for table in tables if len(table)] or tables[:1])


def importance(model: Analysis) -> pd.DataFrame:
    fitted = model._fitted
    variances = {
        shared_label(fitted, terms[0]): _variance(model, terms)
        # A term is at its average where an input is missing, so the two parts are uncorrelated.
        + sum(_variance(model, [own]) for own in fitted.flag_terms_of(terms[0]))
        for terms in together(t for t in fitted.design.terms if t not in fitted.flag_owners)
    }
    variance = pd.Series(variances, dtype=float).clip(lower=0)
    table = pd.DataFrame({"sd": np.sqrt(variance), "share": variance / (variance.sum() or 1.0)})
    return table.sort_values("sd", ascending=False, kind="stable")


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
    if terms[0].is_smooth:
        beta, levels = posterior.beta, {term.label: design.spans[term] for term in terms}
    else:
        parametric = design.parametric.terms
        own = np.repeat(
            [term is terms[0] for term in design.terms[: len(parametric)]],
            [len(term.names) for term in parametric],
        )
        reported = (design.to_user @ posterior.beta)[: len(own)] * own
        beta = (design.parametric.to_internal @ reported)[design.parametric_columns]
        levels = {terms[0].label: slice(1, len(beta))}
    total, squares = posterior.unscaled.moments(levels, beta)
    weight = posterior.unscaled.cross_product[0, 0]
    return float(squares / weight - (total / weight) ** 2)


def _variance_from_rows(model: Analysis, terms: list[Term]) -> float:
    fitted, training = model._fitted, model._rows("importance() of a model with no intercept")
    values = Predictor(fitted, terms, training.frame, were_fitted=True).values()
    prior = np.ascontiguousarray(training.weights)
    with np.errstate(all="ignore"):
        weights = fitted.family.on(training.columns).working(
            training.y, model._eta, prior, HOST, False
        )[2]
    return float(np.cov(values, aweights=weights, ddof=0))
