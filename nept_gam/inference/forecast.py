"""Forecasts: the fitted mean, plus what the latest residuals say of the errors to come."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from nept_gam.backends import HOST
from nept_gam.data import DataTable, read_table
from nept_gam.data.keys import PRIOR_WEIGHTS, RESIDUAL, WEIGHTS
from nept_gam.data.missing import flag_of
from nept_gam.data.table import complete_rows
from nept_gam.errors import ArgumentError, DataError, warn
from nept_gam.formula.lags import lagged_columns
from nept_gam.inference.prediction import (
    Prediction,
    Predictor,
    mean_band,
    observation_weights,
    reach_with_uncertain_sd,
    valid_link,
)
from nept_gam.inference.significance import critical_value, noise_reach
from nept_gam.inference.taming import Taming
from nept_gam.inference.whereabouts import Whereabouts
from nept_gam.model.fitted import Fitted
from nept_gam.model.recent import working_residuals
from nept_gam.series.history import Lagging
from nept_gam.series.places import Places
from nept_gam.series.process import Autoregression
from nept_gam.series.timeline import Clock, Timeline
from nept_gam.solvers.covariance import LinearMap

_BATCH_ENTRIES = 1 << 22  # 32 MB of rows of the model matrix
# Of a mean's distance from the edge of its range, times the share of the variance that is new.
_LEAST_KEPT = 0.1


def forecast(fitted: Fitted, new: Any, history: Any, alpha: float, weights: Any) -> pd.DataFrame:
    if fitted.series is None:
        raise ArgumentError(
            "forecast() needs a model fitted with time=, and with ar= to carry residuals forward. "
            "For this model use get_prediction(new).summary_frame()."
        )
    if fitted.correlation is None and fitted.history is None and history is not None:
        raise ArgumentError(
            "history= has no effect on a model without ar= or lags. Leave it out, or refit with "
            "ar=."
        )
    if fitted.history is not None:
        new = with_known_lags(fitted, new, history)
    predictor = Predictor.of(fitted, new, list(fitted.design.terms))
    past_weights = require_carried_weights(fitted, new, history, weights)
    return forecast_table(predictor, history, past_weights, None, alpha, weights)


def require_carried_weights(fitted: Fitted, new: Any, history: Any, weights: Any) -> str | None:
    """Refuse rows without weights, if `ar` needs them. Gives the column that `history` then has."""
    if fitted.correlation is None:
        return None
    # Weights that only switch rows off are the same for all that remain, and so are known.
    if np.allclose(fitted.correlation.prior_weights, fitted.usual_weight, 1e-9, 0):
        return None
    name = fitted.weights_name or (weights if isinstance(weights, str) else "")
    if weights is None:
        _require_weights(name, read_table(new), "new")
    if history is not None:
        _require_weights(name, read_table(history), "history")
    return name


def with_known_lags(fitted: Fitted, new: Any, history: Any) -> DataTable:
    """`new` with its lagged columns, for which none of its own responses is read."""
    kept, new = fitted.history, read_table(new)
    assert kept is not None
    tables = [new] if history is None else [read_table(history), new]
    return with_checked_lags(fitted, Lagging(kept, tables, hidden=kept.responses), new)


def with_checked_lags(fitted: Fitted, lagging: Lagging, new: DataTable) -> DataTable:
    """Likewise, where `new` is the last table of `lagging`."""
    kept = lagging.history
    check_horizon(fitted, lagging.steps_ahead(), "new covers")
    lagged = new.with_columns(kept.memories, lagging.checked_column)
    used = (name for name in fitted.column_keys if name in kept.memories)
    gaps = {name: lagged.column(name).missing for name in used}
    counts = {name: int(marks.sum()) for name, marks in gaps.items() if marks is not None}
    # A prediction that is left with no rows warns for itself.
    if fitted.schema.optional or len(new) not in counts.values():
        kept.warn_of_unknown(counts, len(new))
    return lagged


def check_horizon(fitted: Fitted, steps: int, subject: str) -> None:
    """Refuse a forecast so far ahead that a lag would read a response which is not yet known."""
    assert fitted.history is not None
    used = (fitted.variable(key).expression for key in fitted.column_keys.values())
    delays = {part.name: fitted.history.delay(part) for part in used if lagged_columns([part])}
    if steps > (most := delays[name := min(delays, key=delays.__getitem__)]):
        raise ArgumentError(
            f"{subject} {steps:,} steps, but {name} reads the response {most:,} "
            f"step{'s' * (most > 1)} back, so a forecast can go no further than that. Fit a model "
            f"whose lags of the response are at least {steps:,}, or use ar= in their place."
        )


def _require_weights(name: str, table: DataTable, role: str) -> None:
    """A usual weight would do for an interval, but here it would move the forecast itself."""
    if not name or name not in table.names:
        remedy = f"Add the column {name!r}" if name else "Add them as a column, named in weights="
        raise DataError(
            f"The model has weights, which scale the residuals that it carries forward, but {role} "
            f"has none. {remedy}."
        )


def forecast_table(
    predictor: Predictor,
    history: Any,
    past_weights: Any,
    origins: np.ndarray | None,
    alpha: float,
    weights: Any,
) -> pd.DataFrame:
    """`origins` gives each row the last time known to it; by default all the past is known."""
    fitted, table = predictor.fitted, predictor.table
    frame = Prediction.of(predictor, weights, False).summary_frame(alpha)
    if fitted.series is None or fitted.correlation is None:
        return frame
    assert table is not None
    past = _Past(fitted, fitted.series.clock, history, past_weights)
    own = np.flatnonzero(predictor.spread(np.ones(predictor.count, bool), False))
    placed, series, times = past.places.read(table, predictor.frame.kept)
    ends = past.last_rows(series, times, None if origins is None else origins[own[placed]])
    mean, variance, share = (np.full(len(own), np.nan) for _ in range(3))
    mean[placed], share[placed] = frame["mean"].to_numpy()[own[placed]], 1.0
    variance[placed] = frame["mean_se"].to_numpy()[own[placed]] ** 2
    (prior, log_errors), process = _precisions(predictor, weights), fitted.correlation.process
    if fitted.has_working_correlation:  # then all that follows is on the link scale
        eta, errors = predictor.values_and_errors()
        eta = valid_link(fitted, eta + predictor.offset)
        mean[placed], variance[placed] = 0.0, errors[placed] ** 2
        prior = prior * fitted.family.standardised(eta, eta, np.ones(len(eta)), HOST)[1] ** 2
    known = np.flatnonzero(ends >= 0)
    row_entries = sum(term.count for term in fitted.design.held_terms)
    batches = 1 + len(known) * max(process.order, row_entries) // _BATCH_ENTRIES
    for some in np.array_split(known, batches) if len(known) else ():
        rows = placed[some]
        horizons = past.clock.count_steps(past.timeline.times[ends[some]], times[some])
        carried, share[rows] = _carry(process, past.timeline, ends[some], horizons)
        # A row of no weight has no bound on its error, so it takes the scale of the last one.
        scales = np.where(prior[rows] > 0, prior[rows], past.columns[WEIGHTS][ends[some]])
        shift, change = past.effect_on(predictor, rows, carried, scales, share[rows])
        share[rows] *= fitted.correlation.widening.take(horizons - 1, mode="clip")
        mean[rows] += shift
        variance[rows] += change
    if fitted.has_working_correlation:
        w = observation_weights(predictor, weights)
        found = _carried_means(fitted, eta, mean, np.sqrt(variance.clip(0)), w, share, alpha)
        return frame.assign(**{name: predictor.spread(values) for name, values in found.items()})
    with np.errstate(all="ignore"):
        noise = fitted.posterior.scale * share / prior
    reach, variance = critical_value(fitted, alpha), variance.clip(0)
    columns = {"mean": mean, "mean_se": np.sqrt(variance)}
    obs_reach: np.ndarray | float = noise_reach(fitted, alpha)
    if log_errors is not None and fitted.scale_part is not None:
        # What the coefficients leave open of σ counts only as the last residuals are forgotten.
        root = fitted.scale_part.posterior.shift_root
        unfelt = 0.0 if root is None else root[0, 0] ** 2 * (1 - share.clip(max=1) ** 2)
        obs_reach = reach_with_uncertain_sd(np.sqrt((log_errors**2 - unfelt).clip(0)), alpha)
    halves = {"mean": reach * np.sqrt(variance), "obs": obs_reach * np.sqrt(variance + noise)}
    for name, half in halves.items():
        columns |= {f"{name}_ci_lower": mean - half, f"{name}_ci_upper": mean + half}
    return frame.assign(**{name: predictor.spread(values) for name, values in columns.items()})


@np.errstate(all="ignore")
def _carried_means(
    fitted: Fitted,
    eta: np.ndarray,
    shifts: np.ndarray,
    errors: np.ndarray,
    w: np.ndarray,
    share: np.ndarray,
    alpha: float,
) -> dict[str, np.ndarray]:
    """The columns of a forecast whose residuals move η by `shifts`, to first order.

    That is the best linear prediction of the response, and is kept among the family's means.
    """
    family, link = fitted.family, fitted.family.link
    mu, slope = family.nearest_mean(eta), link.slope(eta, HOST)
    mean = within_means(family.mean_range, mu + slope * shifts, mu, share)
    eta = link(mean, HOST)
    errors = errors * np.minimum(np.abs(slope / link.slope(eta, HOST)), 1)
    bands = {
        "mean": mean_band(fitted, eta, critical_value(fitted, alpha) * errors),
        "obs": family.forecast_interval(eta, errors, w, fitted.posterior.scale * share, alpha),
    }
    columns = {"mean": mean, "mean_se": errors * np.abs(link.slope(eta, HOST))}
    for name, (lower, upper) in bands.items():
        columns |= {f"{name}_ci_lower": lower, f"{name}_ci_upper": upper}
    return columns


def within_means(
    edges: tuple[float, float], wanted: np.ndarray, mu: np.ndarray, share: np.ndarray
) -> np.ndarray:
    """Forecasts that began at `mu`, kept off the `edges` of the possible means."""
    least = _LEAST_KEPT * np.minimum(share, 1)
    low, high = (edge + least * (mu - edge) for edge in edges)
    return np.minimum(np.maximum(wanted, low), high)


def _precisions(predictor: Predictor, weights: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Each row's weight over any modelled σ², and the standard error of that log σ."""
    prior = observation_weights(predictor, weights)
    if (part := predictor.scale_part(warns=False)) is None:
        return prior, None
    values, errors = part.values_and_errors()
    precisions = np.exp(-2 * predictor.aligned(part, values + part.offset))
    return prior * precisions, predictor.aligned(part, errors)


@dataclass
class _Past:
    """The rows of `history`, after those of the model's own last rows that come before them."""

    fitted: Fitted
    clock: Clock
    history: Any
    weights: np.ndarray | str | None  # of `history`; by default the fit's own column

    def __post_init__(self) -> None:
        assert self.fitted.correlation is not None
        self.places = Places(self.clock)
        columns = {k: v for k, v in self.fitted.correlation.recent.items() if k != PRIOR_WEIGHTS}
        series, times = self.clock.read(columns)
        labels: list[object] = []
        if self.history is not None:
            index, added, more_series, more_times = self._read(self.fitted.table(self.history))
            first = np.full(len(self.places.numbers) + 1, np.inf)
            np.minimum.at(first, more_series, more_times)
            kept = times < first[series] - self.clock.step / 2
            columns = {key: np.concatenate([added[key], columns[key][kept]]) for key in columns}
            series, times = np.r_[more_series, series[kept]], np.r_[more_times, times[kept]]
            labels = index
        self.timeline = Timeline.of(self.clock, series, times, labels.__getitem__)
        self.columns = {key: column[self.timeline.order] for key, column in columns.items()}

    def last_rows(
        self, series: np.ndarray, times: np.ndarray, origins: np.ndarray | None
    ) -> np.ndarray:
        """For each new row, the latest row that is known to it, or -1."""
        line = self.timeline
        limits = line.times.max() if origins is None else origins
        # Complex numbers sort by their real part, then by their imaginary part.
        ends = (line.series + 1j * line.times).searchsorted(series + 1j * limits, "right") - 1
        ends[line.series[ends] != series] = -1
        if (early := (ends >= 0) & (times < line.times[ends] + self.clock.step / 2)).any():
            row, source = int(early.argmax()), "history" if self.history is not None else "the fit"
            raise DataError(
                f"A forecast must lie after the rows of {source}, but "
                f"{self.clock.time.expression.name!r} is {self.clock.show(times[row])} in new, and "
                f"they run to {self.clock.show(line.times[ends[row]])}. Pass a history= that ends "
                "sooner, or use predict() for the mean alone."
            )
        if origins is None and (ends < 0).any() and self.clock.groups is not None:
            label = list(self.places.numbers)[series[ends.argmin()]]
            warn(
                f"{self.clock.groups.expression.name!r} is {label!r} in new, a series with no "
                "earlier rows, so its forecast is the mean alone. Pass such rows as history=."
            )
        return ends

    def effect_on(
        self,
        new: Predictor,
        rows: np.ndarray,
        carried: scipy.sparse.csr_array,
        prior: np.ndarray,
        share: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """What the carried residuals add to the mean of those rows, and to its variance.

        The residuals hold the error of the fitted mean, so carrying them cancels part of it.
        `share` is that of each error's variance which they leave.
        """
        used, places = np.unique(carried.indices, return_inverse=True)
        past = {key: column[used] for key, column in self.columns.items()}
        ratios = past[WEIGHTS][places] / np.repeat(prior, np.diff(carried.indptr))
        parts = carried.data * np.sqrt(ratios), places, carried.indptr
        carried = scipy.sparse.csr_array(parts, (len(rows), len(used)))
        own = {key: column[rows] for key, column in new.frame.columns.items()}
        behind, ahead = carried @ self._rows(past, len(used)), self._rows(own, len(rows))
        posterior, carry = self.fitted.posterior, carried @ past[RESIDUAL]
        variances = posterior.covariance.variances
        change = variances(ahead - behind) - variances(ahead)
        if posterior.shift is not None and posterior.shift_root is not None:
            # An input's immediate effect gives way to its lasting one as the past is forgotten.
            carry -= share * (behind @ posterior.shift) + (1 - share) * (ahead @ posterior.shift)
            change -= (1 - share**2) * np.square((ahead - behind) @ posterior.shift_root).sum(1)
        return carry, change

    def _rows(self, columns: dict[str, np.ndarray], count: int) -> LinearMap:
        """Of the model matrix."""
        fitted, to_raw = self.fitted, self.fitted.design.to_raw
        taming = Taming(Whereabouts(fitted, fitted.design.terms, columns), count, to_raw)
        return taming.matrix(to_raw).explicit()

    def _read(self, table: DataTable) -> tuple[Any, dict[str, np.ndarray], np.ndarray, np.ndarray]:
        """The usable rows' labels, coded columns, series and times."""
        fitted, terms = self.fitted, list(self.fitted.design.terms)
        keys = [key for block in fitted.design.blocks for key in block.all_keys]
        keys += [*fitted.response_keys, *fitted.offset_keys, *self.clock.keys]
        names = {name: None for key in keys for name in fitted.variable(key).expression.columns}
        names = {name: None for name in names if flag_of(name).key not in fitted.schema.variables}
        weights = self.weights
        if (complete := complete_rows(map(table.column, names))) is not None:
            table = table.take(np.flatnonzero(complete))
            weights = weights[complete] if isinstance(weights, np.ndarray) else weights
        predictor = Predictor.of(fitted, table, terms, warns=False)
        frame = fitted.schema.encode(table, fitted.response_keys)
        observed = [frame.columns[key] for key in fitted.response_keys]
        prior = _precisions(predictor, weights)[0]
        columns = fitted.schema.encode(table, self.clock.keys, allow_unseen=self.clock.keys).columns
        columns |= predictor.frame.columns | {WEIGHTS: prior}
        if fitted.has_working_correlation:
            given = prior if len(observed) == 1 else None  # two columns tell their own trials
            levels, family = fitted.variable(fitted.response_keys[0]).levels, fitted.family
            found = family.prepare(observed, given, fitted.response, levels, frame.row_label)
            prior = prior if found.weights is None else found.weights
            eta = valid_link(fitted, predictor.values() + predictor.offset)
            columns |= working_residuals(family, found.y, eta, prior)
        else:
            columns[RESIDUAL] = observed[0] - predictor.values() - predictor.offset
        if (shift := fitted.posterior.shift) is not None:
            columns[RESIDUAL] += predictor.values(shift)  # the autoregression is of the mode's
        if not (kept := prior > 0).any():
            raise DataError(
                f"history has no row with values for all of {', '.join(map(repr, names))}. Pass "
                "the rows observed before the forecast, or leave history out."
            )
        _, series, times = self.places.read(table, None)
        return (
            table.index[kept],
            {k: v[kept] for k, v in columns.items()},
            series[kept],
            times[kept],
        )


def _carry(
    process: Autoregression, past: Timeline, ends: np.ndarray, horizons: np.ndarray
) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """The best prediction of the error at each horizon from the last rows up to its end.

    Gives its weights on the past rows, and the share of the error's variance that it leaves.
    """
    steps = np.cumsum(past.intervals)
    lasts, which = np.unique(ends, return_inverse=True)
    windows = (lasts[:, None] - np.arange(process.order)).clip(-1)
    inside = (windows >= 0) & (past.series[windows] == past.series[lasts, None])
    ages = np.where(inside, steps[lasts, None] - steps[windows], -1)
    patterns = pd.factorize(np.array([age.tobytes() for age in ages], object))[0][which]
    weights, share = np.zeros((len(ends), process.order)), np.empty(len(ends))
    for rows in pd.Series(patterns).groupby(patterns).indices.values():
        age = ages[which[rows[0]], inside[which[rows[0]]]]
        distinct, each = np.unique(horizons[rows], return_inverse=True)
        solved, left = process.best_weights(age, distinct)
        weights[rows, : len(age)], share[rows] = solved[each], left[each]
    used = inside[which]
    parts = weights[used], windows[which][used], np.append(0, np.cumsum(used.sum(axis=1)))
    return scipy.sparse.csr_array(parts, (len(ends), len(steps))), share
