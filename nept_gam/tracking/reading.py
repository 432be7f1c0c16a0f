"""From a table to the rows that a tracker works on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nept_gam.data import DataTable
from nept_gam.errors import DataError
from nept_gam.inference.prediction import (
    Predictor,
    mean_slope,
    observation_precisions,
    observation_weights,
)
from nept_gam.model.fitted import Fitted
from nept_gam.tracking.beliefs import Rows
from nept_gam.tracking.filters import TINY, means

_MOST_LEVELS = 24  # of a `by` whose curves each have a multiplier


@dataclass(frozen=True, eq=False)
class Reader:
    fitted: Fitted

    @cached_property
    def spans(self) -> dict[str, np.ndarray]:
        """The coefficients under each multiplier, by its label."""
        fitted, found = self.fitted, dict[str, list[np.ndarray]]()
        design, groups = fitted.design, fitted.series and fitted.series.clock.groups
        for term in (term for term in fitted.written_terms if term.block):
            label, block = term.label, design.blocks[term.block]
            own = [term, *(() if term.level else fitted.flag_terms_of(term))]
            if term.level is not None and block.by is not None:
                by = fitted.variable(block.by)
                is_series = groups and by.expression.columns == groups.expression.columns
                if is_series or block.by_levels > _MOST_LEVELS:
                    label = label.removesuffix(f"[{(by.levels or ())[term.level]}]")
            found.setdefault(label, []).extend(map(design.fitted_columns, own))
        return {label: np.concatenate(parts) for label, parts in found.items()}

    @cached_property
    def _coefficients(self) -> np.ndarray:
        """Columns that give η, each term and the lasting effects in one pass."""
        posterior = self.fitted.posterior
        columns = np.zeros((len(posterior.beta), len(self.spans) + 2))
        columns[:, 0] = posterior.beta
        for j, span in enumerate(self.spans.values(), 1):
            columns[span, j] = posterior.beta[span]
        columns[:, -1] = 0 if posterior.shift is None else posterior.shift
        return columns

    def values(self, predictor: Predictor) -> tuple[np.ndarray, np.ndarray]:
        """Those columns on some rows, and the variance of η."""
        if not predictor.count:
            return np.empty((0, self._coefficients.shape[1])), np.empty(0)
        operand = self.fitted.posterior.covariance.operand
        values, variances = predictor.taming.evaluate(predictor.to_raw, self._coefficients, operand)
        return values, np.maximum(predictor.with_unknowns(variances), 0)

    def rows(
        self,
        table: DataTable,
        series: np.ndarray,
        times: np.ndarray,
        weights: Any,
        observed: bool,
        warns: bool = False,
    ) -> tuple[Rows, np.ndarray, np.ndarray]:
        """The usable rows, their places in the table and, unless `observed`, which extrapolate.

        `series` and `times` are for all of the table. Only if `observed` is the response read.
        """
        fitted, family = self.fitted, self.fitted.family
        predictor = Predictor.of(fitted, table, list(fitted.design.terms), warns=warns)
        kept = predictor.frame.kept
        places = np.arange(len(table)) if kept is None else np.flatnonzero(kept)
        values, variances = self.values(predictor)
        eta, prior = values[:, 0] + predictor.offset, observation_precisions(predictor, weights)
        y, beyond = np.zeros(len(eta)), np.zeros(len(eta), bool)
        if observed:
            y, prior = self._responses(predictor, places, prior, weights)
        else:
            beyond = predictor.extrapolated(eta)
        mean = means(fitted, eta)
        usual = 1.0 if family.has_trials else fitted.usual_weight
        noise = fitted.posterior.scale * family.weighted_variance(
            mean, np.where(prior > 0, prior, usual)
        )
        if (part := predictor.scale_part(warns)) is not None:
            logs = part.values() + part.offset
            noise = noise * np.exp(2 * predictor.aligned(part, logs))
            if not observed:
                beyond |= predictor.aligned(part, part.extrapolated(logs), False)
        sd = np.sqrt(np.maximum(noise, (1e-12 * mean) ** 2 + TINY**0.5))
        slopes = (1.0 if family.is_linear else mean_slope(fitted, eta)) / sd
        terms, doubt, lasting = values[:, :-1], variances * slopes**2, values[:, -1] * slopes
        terms[:, 0] = 1
        rows = Rows(series[places], times[places], terms, eta, mean, sd, doubt, lasting, prior, y)
        is_usable = np.isfinite(rows.times + sd + y) & ((prior > 0) | (not observed))
        if is_usable.all():
            return rows, places, beyond
        return rows[is_usable], places[is_usable], beyond[is_usable]

    def _responses(
        self, predictor: Predictor, places: np.ndarray, prior: np.ndarray, weights: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """As the family takes them, with NaN where there is none, and their weights."""
        fitted, table = self.fitted, predictor.table
        assert table is not None
        name = fitted.weights_name
        if weights is None and name is not None and name not in table.names:
            remedy = f"Add the column {name!r}" if name else "Pass them as weights="
            raise DataError(f"The model has weights, but the observed rows have none. {remedy}.")
        frame = fitted.schema.encode(table, fitted.response_keys)
        if (marks := predictor.frame.kept) is not None:
            frame = frame.among(marks if frame.kept is None else marks[frame.kept])
        own = slice(None) if frame.kept is None else frame.kept[places]
        y, prior = np.full(len(places), np.nan), prior.copy()
        if len(frame):
            columns = [frame.columns[key] for key in fitted.response_keys]
            levels, given = fitted.variable(fitted.response_keys[0]).levels, None
            if weights is not None or name is not None:
                given = np.nan_to_num(observation_weights(predictor, weights)[own])
            found = fitted.family.prepare(columns, given, fitted.response, levels, frame.row_label)
            y[own] = found.y
            if len(columns) > 1:  # which tell their own trials
                prior[own] = found.weights
        return y, prior
