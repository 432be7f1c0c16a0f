"""Every check of a model, in the order of advice, and the tables that they give."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.backends import HOST
from nept_gam.data.keys import RESPONSE
from nept_gam.design.training import Training
from nept_gam.diagnostics import classes, distribution, influence, patterns, proportional
from nept_gam.diagnostics.concurvity import concurvity
from nept_gam.diagnostics.finding import Finding, Problem
from nept_gam.diagnostics.lags import Lags
from nept_gam.diagnostics.neighbours import Neighbours
from nept_gam.diagnostics.networks import networks
from nept_gam.diagnostics.rootogram import Counts
from nept_gam.diagnostics.rows import CheckedRows
from nept_gam.errors import ArgumentError
from nept_gam.inference.partial_likelihood import CoxRows
from nept_gam.inference.prediction import linear_predictor
from nept_gam.inference.simulation import residuals
from nept_gam.inference.whitening import training_timeline
from nept_gam.model.fitted import Fitted

_COLUMNS = ["check", "term", "value", "p_value", "flagged", "measure"]
_FEWEST_SPARE_ROWS = 5  # with fewer, the residuals say nothing of the noise


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """What the checks found, and the tables that their plots draw."""

    table: pd.DataFrame  # a row a check
    problems: list[Problem]
    residuals: pd.DataFrame  # linear_predictor and a residual, of up to 20,000 rows
    autocorrelation: pd.DataFrame  # by lag: correlation, and the limit of chance
    calibration: pd.DataFrame | None  # binary, classes or quantile: predicted, observed, …
    influence: pd.DataFrame
    suggested_lags: list[int]  # for `ar`, in a model fitted with `time`
    is_whitened: bool  # whether the residuals are, as they are under `ar`
    tau: float | None  # of a quantile model, whose residuals are plain and events are rows below it
    # Of a Cox model. By term: statistic, df and p_value. By column and period: estimate and se.
    proportional_hazards: pd.DataFrame | None = None
    effects_over_time: pd.DataFrame | None = None

    _counts: Counts | None = field(default=None, kw_only=True)

    @cached_property
    def rootogram(self) -> pd.DataFrame | None:
        """For counts, on up to 20,000 rows: low, high, and the observed and expected rows."""
        return self._counts and self._counts.table()

    @property
    def qq(self) -> pd.DataFrame:
        """The sorted residuals against normal ones, with a pointwise 95% band."""
        if self.tau is not None:
            raise ArgumentError("A quantile model has no QQ plot. See check().calibration.")
        observed = np.sort(self.residuals.iloc[:, 1].to_numpy())
        count = len(observed)
        tail = np.geomspace(1, (count + 1) / 2, 300).round().astype(int)
        ranks = np.arange(1, count + 1) if count <= 1000 else np.union1d(tail, count + 1 - tail)
        columns = {
            name: special.ndtri(special.betaincinv(ranks, count + 1 - ranks, level))
            for name, level in {"expected": 0.5, "lower": 0.025, "upper": 0.975}.items()
        }
        return pd.DataFrame(columns | {"observed": observed[ranks - 1]})


def run_checks(
    fitted: Fitted, training: Training, eta: np.ndarray, later: Sequence[tuple[Fitted, Training]]
) -> Diagnosis:
    """`later` has the fit and the rows of each formula after the first."""
    shuffled, original = training.shuffled, CheckedRows(fitted, training, eta, slice(None))
    checked = training if fitted.correlation is None else _whitened(fitted, training, eta)
    sample = CheckedRows(fitted, checked, eta, shuffled)
    rows = CheckedRows(fitted, checked, eta, slice(None))
    # Whitened counts are no longer counts, so their distribution is judged as they were.
    plain = (
        CheckedRows(fitted, training, eta, shuffled) if fitted.has_working_correlation else sample
    )
    tau = fitted.family.quantile_level
    with np.errstate(all="ignore"):
        serial, lagged, suggested, neighbours = _autocorrelation(rows, original, checked)
        pulls, outliers = influence.influence_table(rows, checked)
        findings, tests, over_time = [_convergence(fitted, [part for part, _ in later])], None, None
        if fitted.family.has_risk_sets:
            tests = proportional.hazard_tests(at_risk := CoxRows(fitted, training, eta))
            findings += proportional.findings(at_risk, tests)
            over_time = proportional.effects_over_time(at_risk, tests)
        rates = _calibration_table(plain)
        if fitted.family.takes_labels:
            parts = [sample, *(_part_rows(*part, shuffled) for part in later)]
            rates = classes.calibration_table(parts)
            findings += _of_classes(parts, serial) if _has_noise(rows) else ()
        elif _has_noise(rows):
            stiff = [*patterns.stiffness(sample), *networks(sample), *patterns.calibration(plain)]
            # Tables of times are often sorted by them, or hold each subject's spells in turn.
            if fitted.series is not None or not fitted.family.is_censored:
                stiff = neighbours.cause_first(serial, stiff)
            findings += [*patterns.level_means(sample), *stiff]
            findings += (
                each for part in later for each in _later_terms(_part_rows(*part, shuffled))
            )
            scatter = distribution.scatter(plain)
            # Leverage is that of independent rows, and no response pulls a quantile far.
            if fitted.correlation is None and not tau:
                rest = CheckedRows(fitted, checked, eta, shuffled[~np.isin(shuffled, outliers)])
                pulling = influence.influential_rows(pulls, fitted.family)
                scatter = _with_outliers(scatter, pulling, sample, rest)
            findings += scatter
        findings += concurvity(fitted)
        shown = {"linear_predictor": sample.eta} | _shown_residuals(plain)
    return Diagnosis(
        table=pd.DataFrame(map(asdict, findings))[_COLUMNS].astype({"flagged": bool}),
        problems=[Problem(f.check, f.term, f.message, f.remedy) for f in findings if f.flagged],
        residuals=pd.DataFrame(shown, training.index[shuffled]),
        autocorrelation=lagged,
        calibration=rates,
        influence=pulls,
        suggested_lags=suggested,
        is_whitened=fitted.correlation is not None,
        tau=tau,
        _counts=_counts(plain),
        proportional_hazards=tests,
        effects_over_time=over_time,
    )


def _counts(sample: CheckedRows) -> Counts | None:
    if not (sample.family.is_count and sample.has_distribution):
        return None
    return Counts(sample.family, sample.y, sample.mean, sample.weights, sample.scale)


def _shown_residuals(sample: CheckedRows) -> dict[str, np.ndarray]:
    """The nearest to standard normal that the family allows, under the name of their kind."""
    if sample.family.quantile_level:
        return {"residual": sample.y - sample.eta}
    if sample.family.defines("cdf"):
        return {"quantile_residual": sample.quantile_residuals}
    sizes = np.sqrt(sample.deviances / sample.scale)
    return {"deviance_residual": np.sign(sample.scores) * sizes}


def _whitened(fitted: Fitted, training: Training, eta: np.ndarray) -> Training:
    """The rows with whitened errors in the place of their own, so that every check applies."""
    errors = residuals(fitted, training, eta, "whitened", 0) / np.sqrt(training.weights)
    mu = eta
    if fitted.has_working_correlation:
        mu = fitted.family.nearest_mean(eta)
        errors *= np.sqrt(fitted.family.variance(mu, HOST))
    return Training(replace(training.frame, columns=training.columns | {RESPONSE: mu + errors}))


def _part_rows(part: Fitted, rows: Training, positions: np.ndarray) -> CheckedRows:
    return CheckedRows(part, rows, linear_predictor(part, rows.columns), positions)


def _of_classes(parts: Sequence[CheckedRows], serial: Finding) -> Iterator[Finding]:
    """A class has no scatter of its own to check. Under separation the residuals say nothing."""
    if any(part.fitted.posterior.is_separated for part in parts):
        return
    for part in parts:
        yield from (*patterns.level_means(part), *_later_terms(part))
    yield from classes.proportional_odds(parts[0])
    yield classes.calibration(parts)
    remedy = 'If the rows are in groups or in time, add s(group, bs="re") or a curve in time.'
    yield replace(serial, remedy=remedy)


def _later_terms(sample: CheckedRows) -> Iterator[Finding]:
    """Whether the effects of a later formula are flexible enough."""
    part = sample.fitted
    name = part.prefix.removesuffix(": ")
    where = "scale_formula" if name == "scale" else f"the formula for {name}"
    for finding in (*patterns.stiffness(sample), *networks(sample)):
        message = f"In {where}, {finding.message}" if name else finding.message
        yield replace(finding, term=part.prefix + finding.term, message=message)


def _with_outliers(
    scatter: list[Finding], outliers: Finding, sample: CheckedRows, rest: CheckedRows
) -> list[Finding]:
    """The outliers go before each fault that the `rest` of the rows do not show.

    One or two that make up most of the deviance go first, since they spoil the fit of the rest too.
    """
    if not outliers.flagged or not any(each.flagged for each in scatter) or not rest.count:
        return [*scatter, outliers]
    if sample.count - rest.count <= 2 and rest.deviances.sum() < sample.deviances.sum() / 2:
        return [outliers, *scatter]
    remaining = {each.check for each in distribution.scatter(rest) if each.flagged}
    symptoms = [each for each in scatter if each.flagged and each.check not in remaining]
    return [*(each for each in scatter if each not in symptoms), outliers, *symptoms]


def _autocorrelation(
    rows: CheckedRows, original: CheckedRows, training: Training
) -> tuple[Finding, pd.DataFrame, list[int], Neighbours]:
    """The finding, the correlations by lag, the lags to give to `ar`, and the rows in order."""
    if rows.fitted.series is not None:
        timeline = training_timeline(rows.fitted.series, training)
        lags, order = Lags(rows.fitted, timeline), np.arange(rows.count)[timeline.order]
        table, suggested = lags.table(rows.scores), lags.suggested(original.scores)
        return lags.finding(table, suggested), table, suggested, Neighbours(training, rows, order)
    if training.run is not None:
        training = Training(training.run)
        eta = linear_predictor(rows.fitted, training.columns)
        rows = CheckedRows(rows.fitted, training, eta, slice(None))
    neighbours = Neighbours.likeliest(training, rows)
    return neighbours.finding(), neighbours.table(), [], neighbours


def _has_noise(rows: CheckedRows) -> bool:
    """Whether the residuals are more than the rounding of an exact fit."""
    spread = rows.y.std()
    is_exact = not spread or np.abs(rows.y - rows.mean).max() < 1e-6 * spread
    is_exact = is_exact and not rows.family.has_risk_sets  # where y only marks the events
    spare_rows = rows.spare_share * rows.fitted.rows.used
    return not is_exact and spare_rows >= _FEWEST_SPARE_ROWS and bool(np.ptp(rows.scores))


def _convergence(fitted: Fitted, later: Sequence[Fitted]) -> Finding:
    """In the words of the fit's own warnings, whose last sentence is a remedy."""
    notes = " ".join(fitted.notes) or "The fit did not converge. Try a simpler model."
    message, _, remedy = notes.rpartition(". ")
    failed = any(part.posterior.is_separated for part in (fitted, *later)) or not fitted.converged
    return Finding("convergence", "1 if converged", 1.0 - failed, failed, f"{message}.", remedy)


def _calibration_table(sample: CheckedRows) -> pd.DataFrame | None:
    if not (sample.is_binary or sample.family.quantile_level):
        return None
    events = sample.y if sample.is_binary else sample.y <= sample.mean
    return patterns.event_rates(sample.mean, events, sample.prior_weights)
