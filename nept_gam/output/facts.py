"""What a summary says of the model and of its fit as a whole."""

import numpy as np

from nept_gam.families import JointFamily
from nept_gam.families.censoring import CensoredFamily
from nept_gam.inference.analysis import Analysis
from nept_gam.output.tables import Table, number
from nept_gam.output.upkeep_facts import upkeep_facts

_MOST_CLASSES = 6  # about a line of the table


def likelihood_facts(model: Analysis, mark: str) -> list[tuple[str, str]]:
    known, null = model.family.scale_known, model.statistics.null_deviance
    aic = f"{mark}{model.aic:,.2f}" if np.isfinite(model.aic) else "n/a (no likelihood)"
    if isinstance(model.family, JointFamily):
        r_squared = model.statistics.r_squared
        return [
            *[("Adjusted R²", f"{r_squared:.4f}")] * bool(np.isfinite(r_squared)),
            ("Log-likelihood", f"{model.llf:,.2f}; {-null / 2:,.2f} with no terms"),
            ("AIC", aic),
        ]
    if model.family.is_part:
        return [("Log-likelihood", f"{model.llf:,.2f} in the whole model"), ("AIC", aic)]
    known = known and not model._fitted.has_working_correlation
    if model.family.has_risk_sets:
        without = model.llf - (null - model.deviance) / 2
        partial = f"{model.llf:,.2f}; {without:,.2f} with no terms"
        return [("Partial log-likelihood", partial), ("AIC", aic)]
    scale = f"{model.scale:g} (fixed)" if known else number(model.scale, 5)
    return [
        ("Adjusted R²", f"{model.statistics.r_squared:.4f}"),
        ("Deviance explained", f"{1 - model.deviance / null:.2%}" if null > 0 else "n/a"),
        *[("Scale", scale)] * (model.scale_model is None),
        ("AIC", aic),
    ]


def survival_facts(model: Analysis) -> list[tuple[str, str]]:
    if not isinstance(family := model.family, CensoredFamily):
        return []
    figures, outcome, training = model._survival, family.known_outcome, model._training
    mark = "≈ " * (training is not None and training.fair is not None)
    events = f"{mark}{figures.event_share * model.nobs:,.0f}"
    rows = [("Events", events + f" ({outcome.event_label})" * bool(outcome.event_label))]
    if outcome.surv.high is not None:
        rows = [("Rows with both ends", events)]
    if outcome.surv.strata is not None:
        rows.append(("Strata", f"{family.group_count:,}, by {outcome.surv.strata.name}"))
    return [*rows, ("Concordance", f"{mark}{figures.concordance:.4f}")]


def quantile_facts(model: Analysis) -> list[tuple[str, str]]:
    if (statistics := model.statistics).pinball is None:
        return []
    saved = f"{statistics.r_squared:.2%} less than with a constant"
    return [
        ("Pinball loss", f"{number(statistics.pinball, 5)}, {saved}"),
        ("Rows at or below", f"{statistics.share_below:.2%}"),
    ]


def model_facts(model: Analysis) -> Table:
    fitted, family, names = model._fitted, model.family, ["Formula", "Scale formula"]
    if isinstance(family, JointFamily) and len(model.formulas) > 1:
        names = [f"Formula for {name}" for name in family.predictors]
    rows = [(n, " ".join(t.splitlines())) for n, t in zip(names, model.formulas, strict=False)]
    rows.append(("Family", f"{family.description}, {family.links_text}"))
    if isinstance(family, JointFamily) and family.takes_labels:
        shares = zip(
            family.outcome_names, family.class_totals / family.class_totals.sum(), strict=True
        )
        named = [f"{name} ({share:.1%})" for name, share in shares]
        shown = named[:_MOST_CLASSES] + [f"… ({len(named)} in all)"] * (len(named) > _MOST_CLASSES)
        rows.append(("Classes", (" < " if family.has_order else ", ").join(shown)))
    if fitted.event is not None:
        rows.append(("Event", f"{fitted.response} = {fitted.event}"))
    if fitted.weights_name is not None:
        rows.append(("Weights", fitted.weights_name or "given as an array"))
    if fitted.freq_weights_name is not None:
        rows.append(("Rows repeated by", fitted.freq_weights_name or "an array"))
    if fitted.series is not None:
        rows.append(("Time", fitted.series.description))
    counts = fitted.rows
    incomplete = counts.incomplete
    given = f" of {counts.given:,}" * (counts.given > counts.used)
    rows.append(("Rows used", f"{counts.used:,}{given}"))
    rows += upkeep_facts(fitted)
    columns = ", ".join(f"{name}: {count:,}" for name, count in counts.missing.items() if count)
    causes = [f"{incomplete:,} with missing values ({columns})"] * bool(incomplete)
    causes += [f"{counts.zero_weight:,} of weight zero"] * bool(counts.zero_weight)
    causes += [f"{counts.early:,} too early for the lags"] * bool(counts.early)
    return Table("Model", rows + [("Rows dropped", "; ".join(causes))] * bool(causes))
