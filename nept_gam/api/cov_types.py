"""From the model's own covariance to the one that `cov_type` asks for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nept_gam.api.arguments import FitOptions
from nept_gam.api.reading import Observations
from nept_gam.design.training import TrainingRows
from nept_gam.fitting.estimation import FormulaFit
from nept_gam.fitting.problem import Optimum
from nept_gam.model.adjustment import Adjustment
from nept_gam.model.fitted import Fitted
from nept_gam.model.narrowing import narrowing
from nept_gam.model.sandwich import Sandwich
from nept_gam.model.unconditional import for_chosen_lambdas
from nept_gam.model.whole import Whole
from nept_gam.solvers.covariance import Covariance

_SAMPLE_ROWS = 2000  # so that nearly every level of a `by` has some
_MOSTLY_LOST = 0.5
_MOST_NAMED = 4


def adjusted_alone(
    fitted: Fitted, part: FormulaFit, observed: Observations, options: FitOptions
) -> Fitted:
    """A predictor that was solved for by itself, or given the others."""
    if options.cov_type == "nonrobust":
        return fitted
    posterior, result = fitted.posterior, part.result
    is_iterated = fitted.family.is_canonical and not fitted.family.is_linear
    whole = Whole(
        result.optimum,
        result.likelihood,
        *(posterior.unscaled, posterior.scale, posterior.rho_hessian),
        *([fitted.design], [np.arange(fitted.design.size)]),
        has_last_weights=is_iterated and not result.likelihood.is_working,
    )
    (fitted,), _, sandwich = _adjusted([fitted], whole, part.rows, observed, options)
    return fitted if sandwich is None else replace(fitted, family=sandwich.family)


def adjusted_together(
    fitteds: Sequence[Fitted],
    optimum: Optimum,
    unscaled: Covariance,
    places: Sequence[np.ndarray],
    observed: Observations,
    options: FitOptions,
    mixing: np.ndarray | None = None,
) -> tuple[Sequence[Fitted], Covariance]:
    """The predictors of a joint fit, and what its A becomes."""
    if options.cov_type == "nonrobust":
        return fitteds, unscaled
    point, designs = optimum.point, [each.design for each in fitteds]
    hessian = point.hessian / options.gamma if len(point.rho) else np.empty((0, 0))
    whole = Whole(
        optimum, optimum.likelihood, unscaled, 1.0, hessian, designs, places, True, mixing
    )
    fitteds, found, sandwich = _adjusted(fitteds, whole, observed.rows, observed, options)
    df = shares = None
    if sandwich is not None:
        df = np.full(len(whole.beta), sandwich.sampling(0).usual_df)
        for k, own in enumerate(places):
            df[own] = sandwich.sampling(k).df
        shares = sandwich.shares
    return fitteds, unscaled.adjusted(found.excess, df, shares)


def _adjusted(
    fitteds: Sequence[Fitted],
    whole: Whole,
    rows: TrainingRows,
    observed: Observations,
    options: FitOptions,
) -> tuple[list[Fitted], Adjustment, Sandwich | None]:
    sandwich = None
    if options.cov_type == "unconditional":
        found = for_chosen_lambdas(whole)
    else:
        clusters, source_of = observed.clustered or (None, lambda own: own.source)
        sample = rows.sample(_SAMPLE_ROWS)
        sandwich = Sandwich(whole, options.cov_type, source_of(rows), clusters, sample)
        found = Adjustment(options.cov_type, sandwich.excess)
    parts = [_of_predictor(own, k, whole, found, sandwich) for k, own in enumerate(fitteds)]
    if sandwich is not None and sandwich.clusters is not None:
        parts[0] = replace(parts[0], notes=(*parts[0].notes, *_lone_notes(parts, sandwich)))
    return parts, found, sandwich


def _of_predictor(
    fitted: Fitted, k: int, whole: Whole, found: Adjustment, sandwich: Sandwich | None
) -> Fitted:
    posterior, inverse = fitted.posterior, fitted.posterior.unscaled.inverse
    own = whole.maps[k][: len(inverse), : len(found.excess)]
    excess = own @ (own @ found.excess).T
    if not whole.unscaled.holds(slice(None)):  # its own A left out the others' wide terms
        excess += own @ (own @ whole.unscaled.inverse).T - inverse
    adjustment = Adjustment(found.cov_type, excess, sandwich.sampling(k) if sandwich else None)
    held = posterior.narrowing
    if sandwich is not None:  # larger errors leave a shape more to take
        held = narrowing(fitted.design, posterior.beta, inverse + excess, posterior.scale)
    return replace(fitted, posterior=replace(posterior, adjustment=adjustment, narrowing=held))


def _lone_notes(parts: Sequence[Fitted], sandwich: Sandwich) -> list[str]:
    """Of coefficients that only one cluster tells of, unless they are the clusters' own effects."""
    names, cluster = [], sandwich.clusters and sandwich.clusters.name
    for k, part in enumerate(parts):
        design, is_lone = part.design, sandwich.lost_shares(k) > _MOSTLY_LOST
        every = [name for term in design.parametric.terms for name in term.names]
        for term in (t for t in design.terms if t.block and not t.is_smooth):
            own, keys = design.spans[term], design.blocks[term.block].all_keys
            is_own = any(cluster in part.variable(key).expression.columns for key in keys)
            if not is_own and term.count < sandwich.count - 1:
                names += [
                    part.prefix + every[j] for j in design.parametric_columns[own][is_lone[own]]
                ]
    if not names:
        return []
    shown = ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED:,} more" * (
        len(names) > _MOST_NAMED
    )
    return [
        f"Only one cluster tells of {shown}, so nothing shows how that would vary between "
        "clusters. That cluster's rows are taken as independent there. Merge rare levels, or give "
        "the clusters a random effect, which lets the others speak for it."
    ]
