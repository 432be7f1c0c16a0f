"""A model's methods that make a new model from it and more rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from time import perf_counter
from typing import Any, Self

import numpy as np

from nept_gam.api.joint_refitting import jointly_refitted
from nept_gam.api.new_rows import given_weights, read_new_rows, tables_of
from nept_gam.api.predicting import Predicting
from nept_gam.api.refitting import Part, refitted
from nept_gam.backends import single_blas_thread
from nept_gam.data import weight_values
from nept_gam.design.shapes import shaped_terms
from nept_gam.errors import ArgumentError, DataError, warn
from nept_gam.inference.conformal import conformal_scores
from nept_gam.inference.distributions import read_responses
from nept_gam.inference.prediction import inverse_link
from nept_gam.inference.tallying import first_tally
from nept_gam.model.fitted import Fitted
from nept_gam.model.tally import Tally
from nept_gam.storage import Saved

_AGAIN = "Fit again on all the rows"


class Updating(Predicting):
    @single_blas_thread()
    def update(
        self, new_rows: Any, forget: float = 1.0, *, weights: Any = None, freq_weights: Any = None
    ) -> Self:
        """A new model of the old rows and `new_rows`, made without the old rows. It holds none.

        The bases stay, and λ is chosen again. New random groups are added, and curves are continued
        to reach the new rows. It is exact for a Gaussian response. For another, the old rows are a
        quadratic about the old estimate.

        Args:
            new_rows: A table with the response and the inputs. With `time`, they must come later.
            forget: Above 0 and up to 1: each old row counts as that share of a row, in `nobs` too.
            weights: Of the new rows. By default, the column that the fit used.
            freq_weights: Likewise.
        """
        start = perf_counter()
        if isinstance(forget, bool) or not isinstance(forget, Real) or not 0 < float(forget) <= 1:
            raise ArgumentError(
                f"forget must be above 0 and at most 1, not {repr(forget)[:60]}. It is what an old "
                "row counts for: 1 keeps them whole, and 0.5 halves them. To drop them, use fit()."
            )
        if cause := self._why_no_update():
            raise ArgumentError(f"update() cannot take this model. {cause}")
        if freq_weights is not None and self._fitted.series is not None:
            raise ArgumentError("freq_weights= does not work with time=. Use weights=.")
        tallies = [tally for tally in self._tallies if tally is not None]
        if len(tallies) < len(self._parts):
            raise ArgumentError(
                "update() cannot take this model. Its file is of an older format, which does not "
                f"say how well the parameters of {self.family.description} were known. {_AGAIN}."
            )
        fitteds = [part._fitted for part in self._parts]
        rows = read_new_rows(fitteds, self.family, new_rows, weights, freq_weights)
        parts = [
            Part.of(*each, rows, float(forget)) for each in zip(self._parts, tallies, strict=True)
        ]
        joint = self._joint
        saved = (
            refitted(parts) if joint is None else jointly_refitted(parts, joint, self.statistics)
        )
        fitted, seconds = saved.fitted, {"update": perf_counter() - start}
        named = {"weights_name": weights, "freq_weights_name": freq_weights}
        names: dict[str, Any] = {
            field: given if isinstance(given, str) else ""
            for field, given in named.items()
            if given is not None and getattr(fitted, field) is None
        }
        fitted = replace(fitted, fit_info=fitted.fit_info | {"seconds": seconds}, **names)
        for note in (note for note in fitted.notes if note not in self._fitted.notes):
            warn(note)
        if self._fitted.conformal is not None:
            warn(
                "The calibration was of the model before this update, so the new model has its own "
                "intervals. Call calibrate() on it, with rows that it has not seen."
            )
        return self._restored(replace(saved, fitted=fitted))

    @single_blas_thread()
    def calibrate(self, held_out: Any, *, weights: Any = None, freq_weights: Any = None) -> Self:
        """The same model, with split-conformal intervals for new observations.

        At any `alpha`, `obs_ci_lower` and `obs_ci_upper` then hold a new response with a chance of
        at least 1 - `alpha`, whether or not the model is right, if that row and `held_out` come
        from one source in no order. Predictions and intervals for the mean stay as they are.

        Args:
            held_out: Rows with the response and the inputs, which the model was not fitted to.
            weights: Of those rows. By default, the column that the fit used.
            freq_weights: How often each occurs, likewise.
        """
        fitted, family = self._fitted, self.family
        if cause := self._why_no_calibration():
            raise ArgumentError(f"calibrate() cannot take this model. {cause}")
        weights = given_weights(fitted.weights_name, weights, "weights")
        copies = given_weights(fitted.freq_weights_name, freq_weights, "freq_weights")
        found, given = [], 0
        for table in tables_of(fitted, held_out, weights, copies):
            prediction = self._prediction(table, "response", (), weights)
            predictive, spread = prediction._predictive, prediction._predictor.spread
            places, given = spread(np.arange(len(predictive.weights)), -1), given + len(table)
            trials = np.nan_to_num(spread(predictive.weights))
            is_share = family.has_trials and len(fitted.response_keys) == 1 and (trials != 1).any()
            y = read_responses(fitted, family, table, trials if is_share else None, "calibrate()")
            counts = np.ones(len(y)) if copies is None else weight_values(table, copies, whole=True)
            used = (trials > 0) & ~np.isnan(y) & (counts > 0)
            if used.any():
                found.append((predictive.among(places[used]), y[used], counts[used]))
        if not found:
            raise DataError(f"calibrate() has no usable row among the {given:,} given.")
        if (used_count := sum(len(y) for _, y, _ in found)) < given:
            warn(
                f"Left out {given - used_count:,} of {given:,} held-out rows, for missing values "
                "or a weight of zero."
            )
        count, total = (
            sum(each) for each in zip(*((n.sum(), n @ y) for _, y, n in found), strict=True)
        )
        squares = sum(n @ (y - total / count) ** 2 for _, y, n in found)
        is_numeric = any((y % 1).any() for _, y, _ in found)  # counts could agree by chance
        if (
            count == self.nobs
            and is_numeric
            and np.allclose(
                (total, (squares / count) ** 0.5), self.statistics.response_sums, 1e-12, 0
            )
        ):
            raise DataError(
                "These are the rows that the model was fitted to, whose errors are too small. "
                "Keep some rows out of the fit, and calibrate on those."
            )
        return self._with_fitted(replace(fitted, conformal=conformal_scores(found)))

    def _why_no_update(self) -> str:
        family, fitteds = self.family, [part._fitted for part in self._parts]
        posteriors, main = [each.posterior for each in fitteds], self._fitted
        wide = [(own, t) for own in fitteds for t in own.design.terms[len(own.design.held_terms) :]]
        shaped = [(own, t) for own in fitteds for t in shaped_terms(own.design)]
        if family.is_part or not main.response_keys:
            return "It is one predictor of a larger model. Update the whole model."
        if family.is_censored:
            return f"A survival model sets each row's time against all the others'. {_AGAIN}."
        if family.quantile_level:
            return f"A quantile's loss is tuned to the residuals of all the rows. {_AGAIN}."
        if family.takes_labels:
            return f"The {family.name} family is fitted in a form that it does not keep. {_AGAIN}."
        if family.has_sampling_weights:
            return f"Its sampling weights were scaled by what all the rows could tell. {_AGAIN}."
        if main.posterior.sampling or (main.posterior.adjustment and len(fitteds) > 1):
            return (
                f'Standard errors of cov_type="{self.cov_type}" need all the rows. {_AGAIN}, or '
                "fit without cov_type= a model that is to be updated."
            )
        if any(each.is_separated for each in posteriors):
            return (
                "Some of its coefficients have no finite estimate (separation), so it has kept no "
                f"measure of what its rows say of them. {_AGAIN}."
            )
        if main.correlation is not None and main.scale_part is not None:
            return f"With both ar= and scale_formula=, σ depends on all the residuals. {_AGAIN}."
        for _, term in [*wide, *shaped] if self._joint else ():
            return f"A family with several predictors keeps too little of {term.label}. {_AGAIN}."
        for _, term in (pair for pair in [*wide, *shaped] if pair[0].posterior.kept is None):
            return (
                f"Its file is of an older format, which keeps too little of {term.label}. {_AGAIN}."
            )
        for own, term in wide:
            if own.posterior.kept is not None and own.posterior.kept.wide is None:
                return (
                    f"The cross-product of {term.label} was never formed, since it is too wide or "
                    f'crosses other groups or series. {_AGAIN}; solver="direct" may keep it.'
                )
        return ""

    def _why_no_calibration(self) -> str:
        family = self.family
        if family.is_part or not self._fitted.response_keys:
            return "It is one predictor of a larger model. Calibrate the whole model."
        if family.is_censored:
            return (
                "A censored row does not show how far off its prediction was. Use "
                "survival_bands() for the uncertainty of a survival model."
            )
        if family.takes_labels:
            return "A class has no interval. predict() gives the probability of each."
        if self._fitted.correlation is not None:
            return (
                "Rows with ar= have an order, so held-out ones do not stand for those to come. Use "
                "track(), whose intervals are calibrated as the rows arrive."
            )
        return ""

    @property
    def _tallies(self) -> Sequence[Tally | None]:
        """Of each of its parts."""
        return [part._tally for part in self._parts]

    @cached_property
    @single_blas_thread()
    def _tally(self) -> Tally | None:
        """Made once from the rows, as the statistics are. A saved or updated model has it."""
        fitted, family = self._fitted, self.family
        if fitted.tally or family.is_censored or family.quantile_level or family.is_part:
            return fitted.tally
        training = self._training
        is_whole = training is not None and training.fair is None
        return first_tally(
            fitted, self.statistics, training, inverse_link(fitted, self._eta) if is_whole else None
        )

    def _with_fitted(self, fitted: Fitted) -> Self:
        """With a change that leaves its estimates, and all that follows from them, as they are."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _fitted=fitted)
        return other

    @classmethod
    def _restored(cls, saved: Saved) -> Self:
        """A model with no rows."""
        part = None if saved.scale_part is None else cls._restored(saved.scale_part)
        model = cls(replace(saved.fitted, scale_part=part._fitted if part else None), None)
        model.scale_model, model.statistics = part, saved.statistics
        model._supports, model._moved = saved.supports, saved.moved
        return model
