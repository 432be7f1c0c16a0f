"""Estimators for scikit-learn. They need the extra: `pip install "nept_gam[sklearn]"`."""

import re
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.api.arguments import resolve_method
from nept_gam.api.fit import fit
from nept_gam.api.model import Model
from nept_gam.errors import ArgumentError, DataError, FormulaError, check_choice
from nept_gam.families import Binomial, Multinomial

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import _safe_indexing, check_array, check_consistent_length, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        'nept_gam.sklearn needs scikit-learn 1.6 or later: pip install "nept_gam[sklearn]".'
    ) from error

__all__ = ["EXPECTED_FAILED_CHECKS", "GAMClassifier", "GAMRegressor"]

_DEFAULT_TERMS = 's(., bs="re")'  # any factor may have a new level in a test fold
_MOST_CURVES = 200  # inputs times classes; the cube of some 2,000 coefficients takes a minute

EXPECTED_FAILED_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": (
        "sample_weight gives precisions or sampling weights. It never adds to the number of rows."
    )
}
"""The checks that do not apply, for `expected_failed_checks=` in `check_estimator`."""

Columns = dict[str, Any]


class _Estimator(BaseEstimator):
    terms: str | None
    method: str
    select: bool
    gamma: float
    device: str
    knots: Mapping[str, Any] | None
    objects: Mapping[str, Any] | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _columns(self, X: Any, reset: bool) -> Columns:
        """A frame's columns as they are, or an array's as numbers named x0, x1, …"""
        names = getattr(X, "columns", None)
        if names is not None and len(names) and all(isinstance(name, str) for name in names):
            header = pd.DataFrame(columns=list(names))  # any scikit-learn reads names from this
            validate_data(self, header, reset=reset, skip_check_array=True)
            values = [X[name] for name in names]
        else:
            checks = {"ensure_min_samples": 2 if reset else 1, "ensure_all_finite": "allow-nan"}
            values = list(validate_data(self, X, reset=reset, **checks).T)
        numbered = [f"x{j}" for j in range(len(values))]
        return dict(zip(getattr(self, "feature_names_in_", numbered), values, strict=True))

    def _training(self, X: Any, y: Any, weights: Any) -> tuple[Columns, np.ndarray, Any]:
        """The rows of positive weight."""
        if y is None:
            raise ArgumentError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        columns = self._columns(X, reset=True)
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_consistent_length(next(iter(columns.values())), y)
        if weights is None:
            return columns, y, None
        if np.isscalar(weights):
            weights = np.full(len(y), weights)
        weights = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
        if weights.shape != y.shape or weights.min() < 0 or not weights.any():
            raise ArgumentError(
                f"sample_weight needs one weight for each of the {len(y):,} rows, with none "
                "negative and not all zero."
            )
        rows = np.flatnonzero(weights)
        columns = {name: _safe_indexing(column, rows) for name, column in columns.items()}
        return columns, y[rows], weights[rows]

    def _fit(self, columns: Columns, y: Any, weights: Any, family: Any) -> Model:
        terms = _DEFAULT_TERMS if self.terms is None else self.terms
        if not isinstance(terms, str) or re.match(r"[^`(]*~", terms):
            raise ArgumentError(
                f'terms takes the right side of a formula, such as "s(x0) + x1", not {terms!r}.'
            )
        response = "y"
        while response in columns:
            response += "_"
        options = {"method": self.method, "select": self.select, "device": self.device}
        return fit(
            f"{response} ~ {terms}",
            columns | {response: y},
            family=family,
            weights=weights,
            gamma=self.gamma,
            knots=self.knots,
            objects=self.objects,
            missing="model",
            progress=False,
            **options,  # type: ignore[arg-type]
        )

    def _predict(self, models: list[Model], X: Any, type: str) -> np.ndarray:
        columns = self._columns(X, reset=False)
        values = np.column_stack([model.predict(columns, type) for model in models])
        if (missing := np.isnan(values).any(axis=1)).any():
            raise DataError(
                f"X has a missing offset (NaN) in {missing.sum():,} rows, the first at position "
                f"{missing.argmax()}. Fill them in, as SimpleImputer does."
            )
        return values


class GAMRegressor(RegressorMixin, _Estimator):
    """A generalized additive model for a number. The fitted `nept_gam.Model` is `model_`.

    Args:
        terms: A formula's right side, on a frame's column names or on x0, x1, … By default each
            number gets a curve and each factor a random effect.
        select: Whether effects can vanish. It is on, as a table of features often has idle ones.

    The other arguments are those of `nept_gam.fit`.
    """

    def __init__(
        self,
        terms: str | None = None,
        *,
        family: Any = "gaussian",
        method: str = "reml",
        select: bool = True,
        gamma: float = 1.0,
        device: str = "auto",
        knots: Mapping[str, Any] | None = None,
        objects: Mapping[str, Any] | None = None,
    ) -> None:
        self.terms, self.family = terms, family
        self.method, self.select, self.device = method, select, device
        self.gamma, self.knots, self.objects = gamma, knots, objects

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        columns, y, weights = self._training(X, y, sample_weight)
        self.model_ = self._fit(columns, y.astype(float), weights, self.family)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        return self._predict([self.model_], X, "response")[:, 0]


def _against_rest(log_odds: np.ndarray) -> np.ndarray:
    """Each class's log odds, from those of the later classes against the first."""
    logits = np.pad(log_odds, ((0, 0), (1, 0)))
    rests = [special.logsumexp(np.delete(logits, j, 1), axis=1) for j in range(logits.shape[1])]
    return logits - np.column_stack(rests)


class _OneClass:
    """A class of a multinomial `model`. It predicts that class against the rest."""

    def __init__(self, model: Model, position: int) -> None:
        self.model, self.position = model, position

    def predict(self, new: Any = None, type: str = "response", exclude: Any = ()) -> Any:
        found = self.model.predict(new, type, exclude)
        if type == "link":
            return pd.Series(_against_rest(found.to_numpy())[:, self.position], found.index)
        return found.iloc[:, self.position] if type == "response" else found

    def __getattr__(self, name: str) -> Any:
        """All else is the whole model's."""
        if name.startswith("_") or name == "model":
            raise AttributeError(name)
        return getattr(self.model, name)


class GAMClassifier(ClassifierMixin, _Estimator):
    """A logistic additive model, or with over two classes a multinomial one.

    `model_` is the fitted `nept_gam.Model`, or None if each class was fitted against the rest.
    `models_` has an item for the second of two classes, or one for each of more.

    Args:
        multi_class: "multinomial"; "ovr", for each class against the rest; or "auto", which is
            multinomial unless the model would be very large or its terms or method rule that out.

    The other arguments are those of `GAMRegressor`.
    """

    multi_class = "auto"  # for an estimator that was pickled without it

    def __init__(
        self,
        terms: str | None = None,
        *,
        method: str = "reml",
        select: bool = True,
        gamma: float = 1.0,
        device: str = "auto",
        knots: Mapping[str, Any] | None = None,
        objects: Mapping[str, Any] | None = None,
        multi_class: str = "auto",
    ) -> None:
        self.multi_class = multi_class
        self.terms, self.method, self.select, self.device = terms, method, select, device
        self.gamma, self.knots, self.objects = gamma, knots, objects

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        columns, y, weights = self._training(X, y, sample_weight)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise DataError(f"y has only one class, {classes.tolist()[0]!r}. It needs two or more.")
        check_choice("multi_class", self.multi_class, ("auto", "multinomial", "ovr"))
        self.model_ = self._multinomial(columns, classes, codes, weights)
        if self.model_ is not None:
            self.models_: list[Any] = [_OneClass(self.model_, j) for j in range(len(classes))]
        else:
            events = range(int(len(classes) == 2), len(classes))
            family = Binomial(sampling_weights=weights is not None)
            self.models_ = [self._fit(columns, codes == j, weights, family) for j in events]
            self.model_ = self.models_[0] if len(classes) == 2 else None
        self.classes_ = classes
        return self

    def _multinomial(
        self, columns: Columns, classes: np.ndarray, codes: np.ndarray, weights: Any
    ) -> Model | None:
        is_free, count = self.multi_class == "auto", len(classes)
        inputs = len(columns) if self.terms is None or "(." in self.terms else self.terms.count("+")
        is_large = count > Multinomial.most_classes or inputs * (count - 1) > _MOST_CURVES
        if count == 2 or self.multi_class == "ovr" or (is_free and is_large):
            return None
        if is_free and resolve_method(self.method) == "gcv":
            return None
        if weights is not None:  # only their ratios matter; they add up to Kish's effective rows
            weights = weights * (weights.sum() / (weights @ weights))
        labels = pd.Categorical.from_codes(codes, list(map(str, classes)))
        try:
            return self._fit(columns, labels, weights, Multinomial())
        except FormulaError:  # the model is too large, or has a shape or an offset
            if not is_free:
                raise
        return None

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds: of the second of two classes, or of each class against the rest."""
        check_is_fitted(self, "models_")
        if isinstance(first := self.models_[0], _OneClass):
            return _against_rest(self._predict([first.model], X, "link"))
        odds = self._predict(self.models_, X, "link")
        return odds[:, 0] if len(self.models_) == 1 else odds

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return special.log_softmax(special.log_expit(self._class_odds(X)), axis=1)

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        best = self._class_odds(X).argmax(axis=1)
        return self.classes_[best]

    def _class_odds(self, X: Any) -> np.ndarray:
        odds = self.decision_function(X)
        return np.column_stack([-odds, odds]) if odds.ndim == 1 else odds
