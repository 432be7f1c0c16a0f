"""A term as the mean response, with the parametric terms at typical values."""

import numpy as np

from nept_gam.design.departures import common_terms, is_departure
from nept_gam.design.terms import Term
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.curves import Curve
from nept_gam.inference.prediction import (
    Predictor,
    inverse_link,
    mean_band,
    mean_slope,
)
from nept_gam.inference.significance import critical_value
from nept_gam.inference.support import plain_keys


class ResponseScale:
    def __init__(self, model: Analysis) -> None:
        self.model, self.fitted = model, model._fitted

    def figures(self, curve: Curve, alpha: float) -> np.ndarray:
        """Columns of the mean, its standard error and the ends of its band."""
        fitted = self.fitted
        eta, errors = self.predictor(curve).values_and_errors()
        with np.errstate(all="ignore"):
            ends = mean_band(fitted, eta, critical_value(fitted, alpha) * errors)
            errors = errors * np.abs(mean_slope(fitted, eta))
        return np.column_stack([inverse_link(fitted, eta), errors, *ends])

    def predictor(self, curve: Curve) -> Predictor:
        """The term, any that it departs from, and the parametric ones."""
        fitted, count = self.fitted, len(curve.frame)
        own, others = curve.predictor(), self._parametric(curve.term)
        columns = own.frame.columns
        for term in filter(lambda term: term.block, others):
            support, held = self.model._support(term), self._held(term, curve.term)
            typical = {key: np.full(count, support.typical(key)) for key in held}
            columns = Curve.on_grid(fitted, term, typical | columns).predictor().frame.columns
        if is_departure(fitted.design, curve.term, fitted.select):
            others += common_terms(fitted.design, curve.term)
        return Predictor.on_columns(fitted, [*others, *own.terms], columns)

    def held_relatives(self, shown: Term) -> list[str]:
        """Variables that stay typical although they share a column with `shown`, as x with x²."""
        keys, variable = plain_keys(self.fitted, shown), self.fitted.variable
        names = {name for key in keys for name in variable(key).expression.columns}
        held = {
            k: variable(k).expression for t in self._parametric(shown) for k in self._held(t, shown)
        }
        return [
            each.name for key, each in held.items() if key not in keys and names & {*each.columns}
        ]

    def _parametric(self, shown: Term) -> list[Term]:
        return [
            term for term in self.fitted.written_terms if not term.is_smooth and term is not shown
        ]

    def _held(self, term: Term, shown: Term) -> list[str]:
        """Its inputs, less functions of those of `shown`, such as a square, which follow them."""
        fitted, keys = self.fitted, plain_keys(self.fitted, shown)
        varied = {name for name, key in fitted.column_keys.items() if key in keys}
        own = plain_keys(fitted, term)
        return [key for key in own if not varied >= set(fitted.variable(key).expression.columns)]
