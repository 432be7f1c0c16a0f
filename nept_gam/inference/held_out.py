"""Rows that have a response, beside what a model says of each: what scores are made from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pandas as pd

from nept_gam.backends import HOST, scans
from nept_gam.data import DataTable, Frame, RowCounts, Variable
from nept_gam.data.column import Column
from nept_gam.data.keys import COPIES, OFFSET, PRIOR_WEIGHTS, RESPONSE, WEIGHTS
from nept_gam.data.schema import usable_rows
from nept_gam.errors import ArgumentError, DataError, held_warnings, warn
from nept_gam.families import Family, JointFamily
from nept_gam.families.cox import Cox
from nept_gam.families.pinball import pinball_loss
from nept_gam.inference.distributions import Distributions
from nept_gam.inference.joint_prediction import JointPredictor
from nept_gam.inference.prediction import Predictor, inverse_link, observation_precisions
from nept_gam.model.fitted import Fitted
from nept_gam.numerics.losses import interval_losses

Arrays = dict[str, np.ndarray]


class Given(NamedTuple):
    """What goes with a table's rows: each a column's name, an array or None."""

    weights: Any = None
    freq_weights: Any = None
    predictions: Any = None  # to score in place of the model's
    clusters: Any = None


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The arrays have the scored rows first. For classes, a prediction has a column for each.

    `figures` has each row's `place` in its table, `fold`, `prediction`, `observed` outcome with its
    `variance`, `exposure`, and predicted `rate` for a unit of that. It may have `eta`, losses
    and a `cluster`, which is 0 for a row that is in none.
    """

    family: Family
    response: str
    usual_weight: float  # of the fitted rows
    counts: RowCounts
    columns: Arrays  # as the family takes them
    figures: Arrays

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of all, with the first one's family."""
        if len(parts) == 1:
            return parts[0]
        full = [part for part in parts if part.counts.used] or parts
        columns, figures = _stacked([p.columns for p in full]), _stacked([p.figures for p in full])
        counts = reduce(add, (part.counts for part in parts))
        return replace(parts[0], counts=counts, columns=columns, figures=figures)

    def with_figures(self, figures: Arrays) -> Self:
        return replace(self, figures=self.figures | figures)

    @cached_property
    def weights(self) -> np.ndarray:
        """How much each row counts in a mean."""
        return self.columns[PRIOR_WEIGHTS] * self.columns[COPIES]

    def require_rows(self) -> None:
        """And tell of those that are left out."""
        counts = self.counts
        gaps = ", ".join(f"{count:,} in {name!r}" for name, count in counts.missing.items())
        if not counts.used:
            causes = f" Values are missing: {gaps}." * bool(gaps)
            causes += f" {counts.zero_weight:,} have weight zero." * bool(counts.zero_weight)
            raise DataError(f"None of the {counts.given:,} rows can be scored.{causes}")
        if counts.incomplete:
            warn(
                f"{counts.incomplete:,} of {counts.given:,} rows are not scored, for missing "
                f"values ({gaps}). Compare models only on the same rows. Fill the values in, or "
                "drop those rows yourself to silence this."
            )


def needed_variables(fitted: Fitted) -> list[Variable]:
    """Those of the response, and then one for each column of any formula."""
    return [fitted.variable(key) for key in (*fitted.response_keys, *fitted.column_keys.values())]


def scorable_rows(fitted: Fitted, family: Family, table: DataTable, given: Given) -> Frame:
    """The rows that the fit would have used, with their response and weights as it takes them."""
    needed = needed_variables(fitted)
    variables = needed[: len(fitted.response_keys)]
    for name in (name for each in variables for name in each.expression.columns):
        if name not in table.names:
            raise DataError(
                f"Scores set predictions beside the response, and the table has no column "
                f"{name!r}. Add it."
            )
    weights, copies = (
        np.full(len(table), each) if np.isscalar(each) and not isinstance(each, str) else each
        for each in (given.weights, given.freq_weights)
    )
    expressions = [each.expression for each in needed]
    read, rows = usable_rows(table, expressions, weights, "drop", copies, fitted.schema.optional)
    if not len(rows):
        return rows
    coded = [each.encode(read, rows, False) for each in variables]
    with held_warnings():  # of counts that are not whole, which matters to a fit alone
        found = family.prepare(
            coded, rows.weights, fitted.response, variables[0].levels, rows.row_label
        )
    columns = dict(zip(fitted.response_keys, coded, strict=True)) if family.has_risk_sets else {}
    rows = found.added_to(replace(rows, columns=columns))
    ones, usual = np.ones(len(rows)), 1.0 if family.has_trials else fitted.usual_weight
    columns = {WEIGHTS: usual * ones, COPIES: ones} | rows.columns
    return replace(rows, columns=columns | {PRIOR_WEIGHTS: columns[WEIGHTS]})


def given_means(family: Family, table: DataTable, rows: Frame, given: Any) -> np.ndarray | None:
    """The caller's predictions for those `rows`, if the family can have them for its means."""
    if given is None:
        return None
    if isinstance(family, JointFamily) or family.is_censored:
        raise ArgumentError(
            f"predictions= gives one number for a row, which is not all that this {family.name} "
            "model predicts. Score them with a model of the mean, such as a Gaussian one."
        )
    name = given if isinstance(given, str) else "predictions"
    column = _column(table, name, given).keep(name, rows.kept)
    if column.kind != "number":
        raise DataError(f"predictions= must be numbers, and {name!r} is not. Convert it.")
    means = (
        column.numbers
        if column.missing is None
        else np.where(column.missing, np.nan, column.numbers)
    )
    with np.errstate(all="ignore"):
        eta = family.link(means, HOST)
        is_valid = np.isfinite(eta) & np.isclose(family.nearest_mean(eta), means, 1e-6, 1e-9)
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise DataError(
            f"{name!r} is {means[row]:g} in row {rows.row_label(row)!r}, which is no mean of the "
            f"{family.name} family with the {family.link.name} link. Give predictions on the "
            "response's scale and strictly within its range, or drop the row."
        )
    return means


def clusters_of(table: DataTable, given: Any, kept: np.ndarray | None) -> Arrays:
    if given is None:
        return {}
    column = _column(table, "groups", given).keep("groups", kept)
    known = np.arange(len(column)) if column.missing is None else np.flatnonzero(~column.missing)
    clusters = np.zeros(len(column), np.uint64)
    if len(known):
        clusters[known] = column.at(known).hashes() | np.uint64(1)
    return {"cluster": clusters}


def _column(table: DataTable, role: str, given: Any) -> Column:
    return table.column(given) if isinstance(given, str) else table.read(role, given)


def held_out(
    predictor: Predictor | JointPredictor, rows: Frame, with_crps: bool, means: np.ndarray | None
) -> HeldOut:
    """`predictor` is on a table of just those `rows`. Any `means` stand in for its own."""
    first = predictor.parts[0] if isinstance(predictor, JointPredictor) else predictor
    family = predictor.family if isinstance(predictor, JointPredictor) else first.fitted.family
    fitted, ones = first.fitted, np.ones(len(rows))
    columns = rows.columns | {OFFSET: first.offset * ones}
    y, weights = columns[RESPONSE], columns[WEIGHTS]
    with np.errstate(all="ignore"):
        if family.has_risk_sets:
            figures = _of_hazards(cast(Cox, family), columns, first.values() + first.offset)
        elif tau := family.quantile_level:
            level = first.values() + first.offset if means is None else means
            losses = pinball_loss(y - level, tau)
            figures = {"prediction": level, "pinball": losses, "deviance": 2 * weights * losses}
        else:
            found = Distributions.of(predictor, weights)
            if means is not None:
                found = replace(found, eta=family.link(means, HOST), mu=means)
            # A spread's formula is in the fit's weights, and the noise of a missing input is not.
            columns[WEIGHTS] = weights * found.weights / observation_precisions(first, weights)
            figures = _of_distributions(found, columns, means)
            figures |= _losses(found, columns, with_crps)
        is_rate = fitted.family.link.name == "log" and not family.has_trials
        if "exposure" not in figures and is_rate and fitted.offset_keys:
            figures["exposure"] = np.exp(columns[OFFSET])
            figures["rate"] = figures["prediction"] / figures["exposure"]
    places = np.arange(len(rows)) if rows.kept is None else np.flatnonzero(rows.kept)
    usual = {"observed": y, "exposure": ones, "rate": figures["prediction"]}
    figures = usual | figures | {"place": places, "fold": np.zeros(len(rows), np.int16)}
    counts = RowCounts.of(rows)
    return HeldOut(family, fitted.response, fitted.usual_weight, counts, columns, figures)


def warn_of_infinite_losses(rows: HeldOut, index: pd.Index) -> None:
    """`index` has the scored rows' labels."""
    if len(lost := np.flatnonzero(np.isinf(rows.figures.get("deviance", 0.0)))):
        warn(
            "The deviance is infinite, since the model gives no chance to the response in "
            f"{rows_named(index[lost])}. Check the data, or compare models by another score."
        )


def rows_named(labels: pd.Index) -> str:
    more = f" (and {len(labels) - 1:,} more)" * (len(labels) > 1)
    return f"row {labels[:1].tolist()[0]!r}{more}"


def has_intervals(fitted: Fitted, family: Family) -> bool:
    """Whether a new response has an interval and a CRPS that say something."""
    if family.takes_labels or family.is_censored or not family.defines("quantile"):
        return False
    if isinstance(family, JointFamily) and not family.defines("cdf"):
        return False
    is_binary = family.has_trials and family.has_likelihood and len(fitted.response_keys) == 1
    return not (is_binary and (fitted.usual_weight == 1 or family.has_sampling_weights))


def with_intervals(rows: HeldOut, summary: pd.DataFrame) -> HeldOut:
    """From `summary_frame` of the same rows."""
    low, high = (summary[name].to_numpy() for name in ("obs_ci_lower", "obs_ci_upper"))
    return rows.with_figures(interval_losses(rows.columns[RESPONSE], low, high))


def _of_distributions(found: Distributions, columns: Arrays, means: np.ndarray | None) -> Arrays:
    family, y, eta = found.family.on(columns), columns[RESPONSE], found.eta
    if isinstance(family, JointFamily):
        outcomes = family.outcomes(found.mu)
        figures = {"prediction": outcomes.T if family.takes_labels else outcomes[0]}
    else:
        means = inverse_link(found.first.fitted, eta) if means is None else means
        figures = {"prediction": means, "eta": eta}
    if family.takes_labels:
        return figures
    if family.is_censored:  # a row stands at its expected value, given its interval
        score = family.working(y, eta, found.weights, HOST, True)[1][0]
        errors = score * family.weighted_variance(found.mu, found.weights)
        return figures | {"observed": eta[0] + errors, "variance": errors**2}
    if not (family.defines("variance") or family.defines("weighted_variance")):
        return figures | {"variance": (y - figures["prediction"]) ** 2}
    precisions = np.ones(len(y)) if family.has_sampling_weights else found.weights
    return figures | {"variance": found.scale * family.weighted_variance(found.mu, precisions)}


def _losses(found: Distributions, columns: Arrays, with_crps: bool) -> Arrays:
    fitted, is_joint = found.first.fitted, isinstance(found.family, JointFamily)
    has_crps = with_crps and has_intervals(fitted, found.family)

    def of_rows(rows: slice) -> Arrays:
        chunk = {key: column[rows] for key, column in columns.items()}
        family, y, eta = found.family.on(chunk), chunk[RESPONSE], found.eta[..., rows]
        w, losses = found.weights[rows], Arrays()
        if family.has_likelihood and not family.has_trials:
            losses["log_loss"] = -family.loglik(y, eta, w, found.scale, HOST)
        losses["deviance"] = (
            2 * losses["log_loss"] if is_joint else family.deviance(y, eta, chunk[WEIGHTS], HOST)
        )
        # A family gives NaN for a response that its distribution rules out.
        losses = {name: np.where(np.isnan(own), np.inf, own) for name, own in losses.items()}
        if has_crps:
            losses["crps"] = family.crps(y, found.mu[..., rows], w, found.scale)
        return losses

    return scans.scan(columns[RESPONSE], of_rows, _stacked)


def _of_hazards(family: Cox, columns: Arrays, eta: np.ndarray) -> Arrays:
    """Events are as Poisson counts, with the baseline's cumulative hazard for an exposure.

    The baseline ends at the last fitted event, so a row is followed only until then.
    """
    baseline, times = family.known_baseline, columns[family.known_outcome.surv.time.key]
    placed, events = family.on(family.with_slots(columns)), columns[RESPONSE]
    is_tied = baseline.times[placed.slots[1]] == times
    exposures = placed.expected(events * is_tied, np.full(len(eta), baseline.level), HOST)
    rates = np.exp(np.minimum(eta - baseline.level, 700.0))
    figures = {"prediction": np.exp(eta), "eta": eta, "rate": rates, "exposure": exposures}
    observed = events * (times <= baseline.times.max())
    return figures | {"observed": observed, "variance": rates * exposures}


def _stacked(parts: Sequence[Arrays]) -> Arrays:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
