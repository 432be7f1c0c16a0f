"""Predictions for new rows, with their variances."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add, or_
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.backends import HOST, choose_backend, why_no_gpu
from nept_gam.backends.arrays import NeedsHost, on_host, xp_of
from nept_gam.data import DataTable, Frame, read_table, weight_values
from nept_gam.data.keys import OFFSET, for_predictor
from nept_gam.data.missing import flag_of
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.missing import takes_flags
from nept_gam.design.terms import Term
from nept_gam.design.training import Training
from nept_gam.errors import ArgumentError, warn
from nept_gam.inference.conformal import Predictive
from nept_gam.inference.significance import critical_value, noise_reach
from nept_gam.inference.taming import Taming
from nept_gam.inference.unknowns import Unknowns
from nept_gam.inference.whereabouts import Whereabouts
from nept_gam.model.fitted import Fitted

_MOST_CAUSES = 6  # named in one warning
_MOST_SKEW = 0.05  # that of 10 degrees of freedom
_MOST_DENSE_ENTRIES = 1 << 29  # 4 GB


class Predictor:
    """The sum of some terms, and perhaps the offset, on some coded rows."""

    def __init__(
        self, fitted: Fitted, terms: list[Term], frame: Frame, were_fitted: bool = False
    ) -> None:
        self.fitted, self.terms, self.frame = fitted, terms, frame
        self.table: DataTable | None = None
        self.to_raw = _map_of_terms(fitted, terms)
        self.count, self._were_fitted = len(frame), were_fitted
        self._whereabouts = Whereabouts(fitted, () if were_fitted else terms, frame.columns)

    @classmethod
    def of(
        cls,
        fitted: Fitted,
        data: Any,
        terms: list[Term],
        offset: bool = True,
        warns: bool = True,
        in_place: bool = False,
    ) -> "Predictor":
        """On the user's rows, of which only the columns that the terms need are read.

        If `in_place`, columns on a GPU stay there. That serves values and errors, but no matrix.
        """
        if isinstance(data, Training):
            return cls(fitted, terms, data.frame, were_fitted=True)
        design, table = fitted.design, fitted.table(data)
        blocks = [design.blocks[term.block] for term in terms]
        keys = [key for block in blocks for key in block.all_keys]
        keys += [key for term in terms for key in design.borrowed_keys(term)]
        fixed = {key for b in blocks for key in b.all_keys if key not in b.group_keys}
        keys += fitted.offset_keys * offset
        unseen = {key for block in blocks for key in block.group_keys} - fixed
        unseen |= {key for block in blocks if takes_flags(block.source) for key in block.all_keys}
        encode = partial(fitted.schema.encode, keys=list(dict.fromkeys(keys)), allow_unseen=unseen)
        frame = _on_gpu(fitted, table, encode) if in_place and table.has_gpu_columns else None
        frame = encode(table) if frame is None else frame
        if offset and fitted.offset_keys:
            frame.columns[OFFSET] = reduce(add, (frame.columns[k] for k in fitted.offset_keys))
        predictor = cls(fitted, terms, frame)
        predictor.table = table
        if warns:
            predictor.warn_if_far()
            if fitted.history is not None and not len(frame):
                fitted.history.warn_of_unknown(frame.missing_counts, len(table))
        return predictor

    @classmethod
    def on_columns(
        cls,
        fitted: Fitted,
        terms: Iterable[Term],
        columns: Mapping[str, np.ndarray],
        were_fitted: bool = False,
    ) -> "Predictor":
        """On rows that are coded already, and complete."""
        count = len(next(iter(columns.values())))
        return cls(
            fitted, list(terms), Frame(dict(columns), pd.RangeIndex(count), None), were_fitted
        )

    @property
    def offset(self) -> np.ndarray | float:
        return on_host(self.frame.columns.get(OFFSET, 0.0))

    @cached_property
    def taming(self) -> Taming:
        return Taming(self._whereabouts, self.count, self.to_raw if self._is_whole else None)

    @cached_property
    def _is_whole(self) -> bool:
        """For new rows. Random effects only add to the rest, so they may be left out."""
        design, chosen = self.fitted.design, set(self.terms)
        return not self._were_fitted and all(
            term in chosen or design.blocks[term.block].group_keys for term in design.terms
        )

    def values(self, beta: np.ndarray | None = None) -> np.ndarray:
        """Without the offset, for the fitted coefficients or for each column of `beta`."""
        beta = self.fitted.posterior.beta if beta is None else beta
        if not self.count:
            return np.empty((0, *beta.shape[1:]))
        return self.taming.evaluate(self.to_raw, beta)[0]

    def values_and_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Without the offset. An unseen group adds the variance between groups.

        Where there are no data, so does what an effect may do there.
        """
        if not self.count:
            return np.empty(0), np.empty(0)
        posterior = self.fitted.posterior
        operand = posterior.covariance.operand
        values, variances = self.taming.evaluate(self.to_raw, posterior.beta, operand)
        return values, np.sqrt(np.maximum(self.with_unknowns(variances), 0))

    def with_unknowns(self, variances: np.ndarray) -> np.ndarray:
        """The same array, with the variance added that the coefficients do not hold."""
        fitted, posterior = self.fitted, self.fitted.posterior
        for drift in self.taming.drifts.values():
            variances[drift.rows] += drift.deviations**2
        for term, rows, stand_in in self.unseen_groups():
            to_raw = fitted.design.to_raw.keep(fitted.design.spans[term])
            prior = posterior.covariance.prior(fitted.design.spans[term])
            matrix = fitted.matrix(to_raw, stand_in, len(rows), paired=True)
            variances[rows] += matrix.evaluate(np.zeros(term.count), prior)[1]
        return variances

    def unseen_groups(self) -> Iterable[tuple[Term, np.ndarray, dict[str, np.ndarray]]]:
        """For each term, the rows in new groups, and their columns with a known group instead."""
        for term in self.terms:
            block, columns = self.fitted.design.blocks[term.block], self.frame.columns
            if not block.group_keys:
                continue
            marks = reduce(or_, (columns[key] < 0 for key in block.group_keys))
            if len(rows := on_host(xp_of(marks).flatnonzero(marks))):
                stand_in = self.taming.inputs(term.block, rows)
                yield term, rows, stand_in | {k: stand_in[k].clip(0) for k in block.group_keys}

    def scale_part(self, warns: bool = True, in_place: bool = False) -> "Predictor | None":
        """That of the log sd in a location-scale model, on all of the same input rows."""
        if (part := self.fitted.scale_part) is None:
            return None
        if self.table is not None:
            return Predictor.of(
                part, self.table, list(part.design.terms), warns=warns, in_place=in_place
            )
        frame = replace(self.frame, columns=for_predictor(self.frame.columns, 1))
        return Predictor(part, list(part.design.terms), frame, self._were_fitted)

    def aligned(self, other: "Predictor", values: np.ndarray, fill: Any = np.nan) -> np.ndarray:
        """Values for the complete rows of `other`, as values for this one's."""
        values = other.spread(values, fill)
        return values if self.frame.kept is None else values[self.frame.kept]

    def dense(self, to_raw: ColumnMap | None = None) -> np.ndarray:
        """The rows of the model matrix for the solver's coefficients, or of a part of it."""
        _check_dense_size(self.count, to_raw := to_raw or self.to_raw)
        return self.taming.dense(to_raw)

    def spread(self, values: np.ndarray, fill: Any = np.nan) -> np.ndarray:
        """Values for the complete rows, put in their places among all the rows."""
        if self.frame.kept is None:
            return values
        whole = np.full((len(self.frame.kept), *values.shape[1:]), fill, values.dtype)
        whole[self.frame.kept] = values
        return whole

    def extrapolated(self, eta: np.ndarray) -> np.ndarray:
        """Whether each row has no data near it for some term, or a mean unlike any response."""
        flags = np.zeros(self.count, bool)
        for cause in self._whereabouts.causes() if self.count else ():
            flags[cause.rows] = True
        flags[self.taming.restrained()] = True
        if self._is_whole and (usual := self.fitted.domain.usual_means):
            means = inverse_link(self.fitted, eta)
            flags |= (means < usual[0]) | (means > usual[1])
        return flags

    def warn_if_far(self) -> None:
        causes = self._whereabouts.causes(thorough=False) if self.count else ()
        texts = {
            f"{cause.text} in {len(cause.rows):,} of {self.count:,} rows": None
            for cause in causes
            if cause.is_far
        }
        if texts:
            listed = "; ".join([*texts][:_MOST_CAUSES]) + "; …" * (len(texts) > _MOST_CAUSES)
            warn(
                f"Extrapolating beyond the training data: {listed}. The data says little there. "
                "get_prediction(...).summary_frame() marks each such row."
            )


def _on_gpu(fitted: Fitted, table: DataTable, encode: Callable[[DataTable], Frame]) -> Frame | None:
    """None where the rows need the host, as for inputs that are to be averaged over."""
    if why_no_gpu():
        return None
    with suppress(NeedsHost, MemoryError):
        frame = encode(table.on(choose_backend("cuda", len(table))))
        has_gaps = any(flag_of(name).key in frame.columns for name in fitted.schema.optional)
        if len(frame) and not has_gaps and not Unknowns(fitted, frame.columns).unseen:
            return replace(frame, kept=None if frame.kept is None else on_host(frame.kept))
    return None


def linear_predictor(fitted: Fitted, columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """With the offset, on some of the fitted rows."""
    predictor = Predictor.on_columns(fitted, fitted.design.terms, columns, were_fitted=True)
    return predictor.values() + predictor.offset


def _map_of_terms(fitted: Fitted, terms: list[Term]) -> ColumnMap:
    design = fitted.design
    return design.to_raw if len(terms) == len(design.terms) else design.selection(set(terms))


def dense_rows(
    fitted: Fitted, to_raw: ColumnMap, columns: Mapping[str, np.ndarray], count: int
) -> np.ndarray:
    _check_dense_size(count, to_raw)
    design = fitted.design
    placed = design.placed_blocks(to_raw).values()
    blocks = {block for block in placed if all(key in columns for key in block.all_keys)}
    terms = [term for term in design.terms if design.blocks[term.block] in blocks]
    whole = to_raw if to_raw is design.to_raw and len(terms) == len(design.terms) else None
    return Taming(Whereabouts(fitted, terms, columns), count, whole).dense(to_raw)


def _check_dense_size(count: int, to_raw: ColumnMap) -> None:
    if count * to_raw.raw_size > _MOST_DENSE_ENTRIES:
        raise ArgumentError(
            f"A matrix of {count:,} rows and {to_raw.raw_size:,} columns is over the limit of "
            f"{_MOST_DENSE_ENTRIES:,} entries. Pass the rows in parts."
        )


def included_terms(fitted: Fitted, exclude: str | Iterable[str]) -> list[Term]:
    excluded = fitted.terms_named(exclude, "exclude")
    kept = {term.block for term in fitted.design.terms if term not in excluded}
    excluded += [term for term, owner in fitted.flag_owners.items() if owner not in kept]
    return [term for term in fitted.design.listed if term not in excluded]


def valid_link(fitted: Fitted, eta: np.ndarray) -> np.ndarray:
    """η, or the nearest value that gives a possible mean of about the fitted ones' size."""
    valid = fitted.valid_range
    return eta if valid is None else eta.clip(*valid)


def inverse_link(fitted: Fitted, eta: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return fitted.family.link.inverse(valid_link(fitted, eta), HOST)


def nearest_mean(fitted: Fitted, eta: np.ndarray) -> np.ndarray:
    """As `inverse_link`, but never at the very edge of the family's range."""
    with np.errstate(all="ignore"):
        return fitted.family.nearest_mean(valid_link(fitted, eta))


def mean_slope(fitted: Fitted, eta: np.ndarray) -> np.ndarray:
    """dμ/dη, by which the delta method carries an error from η to the mean."""
    with np.errstate(all="ignore"):
        return fitted.family.link.slope(valid_link(fitted, eta), HOST)


def mean_band(fitted: Fitted, eta: np.ndarray, half: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper mean at η ± `half`, which stay among the family's possible means."""
    eta = valid_link(fitted, eta)
    return _ordered(nearest_mean(fitted, eta - half), nearest_mean(fitted, eta + half))


def term_table(predictor: Predictor) -> pd.DataFrame:
    fitted, columns = predictor.fitted, {}

    def values_of(terms: list[Term]) -> np.ndarray:
        to_raw, beta = _map_of_terms(fitted, terms), fitted.posterior.beta
        return predictor.taming.evaluate(to_raw, beta)[0] if predictor.count else np.empty(0)

    for term in (t for t in predictor.terms if t.block != 0 and t not in fitted.flag_owners):
        values, by = values_of([term]), fitted.design.blocks[term.block].by
        if own := [each for each in fitted.flag_terms_of(term) if each in predictor.terms]:
            levels = None
            if by is not None and term.level is not None:
                levels = on_host(predictor.frame.columns[by]).clip(0)
            values += values_of(own) * (levels is None or levels == term.level)
        columns[term.label] = predictor.spread(values)
    return pd.DataFrame(columns, predictor.frame.index)


def observation_weights(predictor: Predictor, weights: Any) -> np.ndarray:
    """The prior weights of new observations: as given, or as in the fit where the rows say."""
    fitted, table, kept = predictor.fitted, predictor.table, predictor.frame.kept
    if table is None:
        training = Training(predictor.frame)
        if weights is None:
            return training.prior_weights
        table = read_table(pd.DataFrame(index=training.frame.index))
    values = np.full(len(table), 1.0 if fitted.family.has_trials else fitted.usual_weight)
    if weights is None and fitted.weights_name and fitted.weights_name in table.names:
        weights = fitted.weights_name
    parts = [fitted.variable(key).expression for key in fitted.response_keys]
    if weights is not None:
        weights = (
            np.full(len(table), weights)
            if np.isscalar(weights) and not isinstance(weights, str)
            else weights
        )
        values = weight_values(table, weights)
    elif (
        len(parts) == 2
        and fitted.family.has_trials
        and all(name in table.names for part in parts for name in part.columns)
    ):
        trials = fitted.schema.encode(table, fitted.response_keys)
        values[slice(None) if trials.kept is None else trials.kept] = sum(trials.columns.values())
    return values if kept is None else values[kept]


def observation_precisions(predictor: Predictor, weights: Any) -> np.ndarray:
    """Those weights, lowered in rows that lack an input by as much as such rows were noisier."""
    fitted, columns = predictor.fitted, predictor.frame.columns
    prior, noise = observation_weights(predictor, weights), fitted.flag_noise
    if noise is None or (fitted.family.scale_known and not fitted.family.is_linear):
        return prior
    extras = zip(fitted.design.flag_terms, noise[1:], strict=True)
    return prior / np.maximum(noise[0] + sum(columns.get(key, 0) * each for key, each in extras), 1)


@dataclass(frozen=True, eq=False)
class Prediction:
    """Predictions with their uncertainty, as `Model.get_prediction` returns them."""

    _predictor: Predictor
    _eta: np.ndarray
    _eta_se: np.ndarray
    _weights: np.ndarray
    _on_link_scale: bool

    @classmethod
    def of(cls, predictor: Predictor, weights: Any, on_link_scale: bool) -> "Prediction":
        prior = observation_precisions(predictor, weights)
        return cls(predictor, *_with_offset(predictor), prior, on_link_scale)

    @property
    def predicted_mean(self) -> pd.Series:
        eta = self._eta
        mean = eta if self._on_link_scale else inverse_link(self._predictor.fitted, eta)
        return self._series(mean, "mean")

    @property
    def se_mean(self) -> pd.Series:
        """On the response scale, by the delta method."""
        slope = 1.0 if self._on_link_scale else mean_slope(self._predictor.fitted, self._eta)
        with np.errstate(all="ignore"):
            return self._series(np.abs(slope) * self._eta_se, "mean_se")

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The mean, intervals for it and for a new observation, and a flag for extrapolation."""
        predictor, fitted = self._predictor, self._predictor.fitted
        family, reach = fitted.family, critical_value(fitted, alpha)
        lower, upper = self._eta - reach * self._eta_se, self._eta + reach * self._eta_se
        beyond = predictor.extrapolated(self._eta)
        with np.errstate(all="ignore"):
            if family.is_linear:
                variance = fitted.posterior.scale / self._weights
                obs_reach: np.ndarray | float = noise_reach(fitted, alpha)
                if self._log_deviations is not None:
                    part, *own = self._log_deviations
                    values, errors = (predictor.aligned(part, v) for v in own)
                    variance = variance * np.exp(2 * values)
                    obs_reach = reach_with_uncertain_sd(errors, alpha)
                    beyond |= predictor.aligned(part, part.extrapolated(own[0]), False)
                half = obs_reach * np.sqrt(self._eta_se**2 + variance)
                half = np.maximum(half, reach * self._eta_se)  # few clusters may reach further
                low, high = self._eta - half, self._eta + half
            else:
                is_unused = family.is_part or fitted.conformal is not None
                low, high = (lower, upper) if is_unused else self._observation_interval(alpha)
            if fitted.conformal is not None and not family.is_part:
                low, high = self._predictive.interval(fitted.conformal, alpha)
            if self._on_link_scale:
                low, high = _ordered(family.link(low, HOST), family.link(high, HOST))
            elif not family.is_linear:
                lower, upper = mean_band(fitted, self._eta, reach * self._eta_se)
        bounds = {"mean_ci_lower": lower, "mean_ci_upper": upper}
        if not (family.has_risk_sets or family.is_part):  # a hazard or a parameter is never seen
            bounds |= {"obs_ci_lower": low, "obs_ci_upper": high}
        columns = {"mean": self.predicted_mean.to_numpy(), "mean_se": self.se_mean.to_numpy()}
        columns |= {name: predictor.spread(values) for name, values in bounds.items()}
        columns["extrapolated"] = predictor.spread(beyond, False)
        return pd.DataFrame(columns, predictor.frame.index, copy=False)

    @cached_property
    def _log_deviations(self) -> tuple[Predictor, np.ndarray, np.ndarray] | None:
        """Of a location-scale model: the predictor of log σ, its values and their errors."""
        part = self._predictor.scale_part(in_place=True)
        return None if part is None else (part, *_with_offset(part))

    @property
    def _predictive(self) -> Predictive:
        fitted, weights = self._predictor.fitted, self._weights
        if self._log_deviations is not None:
            weights = weights * np.exp(-2 * self._predictor.aligned(*self._log_deviations[:2]))
        mu, errors = (
            nearest_mean(fitted, self._eta),
            abs(mean_slope(fitted, self._eta)) * self._eta_se,
        )
        return Predictive(fitted.family, mu, weights, fitted.posterior.scale, mu, errors)

    def _observation_interval(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        fitted = self._predictor.fitted
        interval = partial(
            fitted.family.predictive_interval,
            w=self._weights,
            scale=fitted.posterior.scale,
            alpha=alpha,
        )
        low, high = interval(valid_link(fitted, self._eta), self._eta_se)
        valid, link = fitted.valid_range, fitted.family.link
        if valid is not None and valid[0] > 0 and link.slope(np.float64(valid[0]), HOST) < 0:
            # Doubt about η reaches the link's pole, but no mean lies beyond the valid range.
            high = np.minimum(high, interval(np.full(len(high), valid[0]), np.zeros(len(high)))[1])
        return low, high

    def _series(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(self._predictor.spread(values), self._predictor.frame.index, name=name)


def reach_with_uncertain_sd(log_errors: np.ndarray, alpha: float) -> np.ndarray:
    """Student's quantile to first order in 1 / df, which is twice the variance of the log sd.

    One part of that is a small sample's skew, which the doubt about an unseen group does not have.
    """
    normal, variances = -special.ndtri(alpha / 2), log_errors**2
    return normal * (1 + (normal**2 - 1) * variances / 2 + np.minimum(variances, _MOST_SKEW))


def _with_offset(predictor: Predictor) -> tuple[np.ndarray, np.ndarray]:
    values, errors = predictor.values_and_errors()
    return values + predictor.offset, errors


def _ordered(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A decreasing link turns an interval round."""
    return np.minimum(a, b), np.maximum(a, b)
