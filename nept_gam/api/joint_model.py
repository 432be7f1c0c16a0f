"""The fitted model of a family with several linear predictors."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from nept_gam.api.model import Model
from nept_gam.api.predicting import Labels, is_link
from nept_gam.backends import single_blas_thread
from nept_gam.data import read_table
from nept_gam.design.source import InMemory
from nept_gam.design.training import Training
from nept_gam.errors import ArgumentError, check_choice
from nept_gam.families.joint import JointFamily
from nept_gam.inference import joint_answers, joint_statistics
from nept_gam.inference.fitted_effect import FittedEffect
from nept_gam.inference.forecast import with_known_lags
from nept_gam.inference.joint_prediction import AlikePredictor, JointPrediction, JointPredictor
from nept_gam.inference.outcomes import by_outcome
from nept_gam.inference.parted_prediction import parts_for
from nept_gam.inference.parts import check_labels_apart, labels_by_part, labels_of_all
from nept_gam.inference.statistics import Statistics
from nept_gam.inference.tallying import joint_tallies
from nept_gam.model.fitted import Fitted
from nept_gam.model.joint import Joint
from nept_gam.model.tally import Tally
from nept_gam.storage import Saved


class JointModel(Model):
    """A `Model` whose terms are labelled by their predictor, as in `sd: s(x)`, after the first."""

    def __init__(self, parts: Sequence[Model], joint: Joint) -> None:
        self._members, self._joint = list(parts), joint
        check_labels_apart(self._fitteds)
        self._fitted, self._supports = parts[0]._fitted, parts[0]._supports

    @property
    def family(self) -> JointFamily:
        return self._joint.family

    @property
    def formulas(self) -> list[str]:
        return [self.formula] if self._joint.typical else super().formulas

    @property
    def predictors(self) -> dict[str, Model]:
        """Each parameter's own model, by its name. Its `predict` gives that parameter."""
        for part in self._members:
            part.statistics = self.statistics
        return dict(zip(self.family.predictors, self._members, strict=True))

    @cached_property
    @single_blas_thread()
    def statistics(self) -> Statistics:
        source = InMemory(self._all_rows("statistics").columns)
        return joint_statistics.fit_statistics(self._joint, self._fitteds, source)

    @property
    def deviance(self) -> float:
        """Minus twice the log-likelihood, since no one saturated model suits every parameter."""
        return -2 * self.llf

    @property
    def df_resid(self) -> float:
        return self.nobs - joint_statistics.total_edf(self._joint, self._fitteds)

    @property
    def effects(self) -> dict[str, FittedEffect]:
        return {
            part._fitted.prefix + label: effect
            for part in self._members
            for label, effect in part.effects.items()
        }

    @property
    def params(self) -> pd.Series:
        return self._stacked(lambda part: part.params)

    @property
    def bse(self) -> pd.Series:
        return self._stacked(lambda part: part.bse)

    @property
    def bse_df(self) -> pd.Series:
        return self._stacked(lambda part: part.bse_df)

    @property
    def edf(self) -> pd.Series:
        return self._stacked(lambda part: part.edf)

    @property
    def sp(self) -> pd.Series:
        return self._stacked(lambda part: part.sp)

    def cov_params(self) -> pd.DataFrame:
        names = self.params.index
        return pd.DataFrame(joint_answers.covariance(self._joint, self._fitteds), names, names)

    def thresholds(self, alpha: float = 0.05) -> pd.DataFrame:
        """Between ordered classes: P(y ≤ class) = F(threshold − the terms but the intercept)."""
        if not self.family.has_thresholds:
            raise ArgumentError(
                f'The {self.family.name} family has no thresholds. family="ordinal" has them.'
            )
        return joint_answers.thresholds(self._joint, self._fitted, alpha)

    def random_effects(self, term: str, alpha: float = 0.05) -> pd.DataFrame:
        return self._of_term(term, lambda part, own: part.random_effects(own, alpha))

    def variance_components(self, alpha: float = 0.05) -> pd.DataFrame:
        return self._stacked(lambda part: part.variance_components(alpha))

    def concurvity(self, pairwise: bool = False) -> pd.DataFrame:
        """Among the terms of each predictor."""
        tables = [(part._fitted.prefix, part.concurvity(pairwise)) for part in self._members]
        if pairwise:
            tables = [(prefix, table.add_prefix(prefix, axis=1)) for prefix, table in tables]
        return pd.concat(table.add_prefix(prefix, axis=0) for prefix, table in tables if len(table))

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        return self.predict().set_axis(self._all_rows("fittedvalues").frame.index).dropna()

    def residuals(self, type: str = "quantile", *, seed: Any = 0) -> pd.Series | pd.DataFrame:
        """Of type "quantile" (randomised with `seed`), "response" or "pearson"."""
        return joint_answers.residuals(self.family, self._all_rows("residuals()"), type, seed)

    @single_blas_thread()
    def predict(
        self, new: Any = None, type: str = "response", exclude: Labels = ()
    ) -> pd.Series | pd.DataFrame:
        """The mean, or a column of probabilities for each class. "link" has one for each η."""
        if parts := parts_for(self._fitted, new):
            return parts.map(partial(self._without_rows.predict, type=type, exclude=exclude))
        check_choice("type", type, ("response", "link", "terms", "lpmatrix"))
        if type in ("terms", "lpmatrix"):
            table = None if new is None else read_table(new)
            return pd.concat(
                [
                    part.predict(table, type, own).add_prefix(part._fitted.prefix)
                    for part, own in self._by_part(exclude)
                ],
                axis=1,
            )
        predictor = self._predictor(new, exclude)
        if type == "link":
            return predictor.labelled(predictor.values(), list(self.family.predictors))
        return predictor.labelled(predictor.outcomes(predictor.values()), self.family.outcome_names)

    def forecast(
        self, new: Any, history: Any = None, alpha: float = 0.05, *, weights: Any = None
    ) -> pd.DataFrame:
        """The errors are independent, so this is `get_prediction(new).summary_frame(alpha)`."""
        if self._fitted.history is not None:
            new = with_known_lags(self._fitted, new, history)
        elif history is not None:
            raise ArgumentError(
                f"history= serves lags, or ar=, which the {self.family.name} family does not take."
            )
        return self.get_prediction(new, weights=weights).summary_frame(alpha)

    def partial_effect(self, label: str, *args: Any, **options: Any) -> pd.DataFrame:
        """A label with no class before it gives the rows of each class, which `outcome` names."""
        return self._of_term(label, lambda part, own: part.partial_effect(own, *args, **options))

    @single_blas_thread()
    def simulate(
        self,
        new: Any = None,
        nsim: int = 1,
        seed: Any = 0,
        *,
        exclude: Labels = (),
        weights: Any = None,
    ) -> pd.DataFrame:
        return joint_answers.simulate(self._predictor(new, exclude), nsim, seed, weights)

    @property
    def _parts(self) -> list[Self]:
        return self._members  # type: ignore[return-value]

    @property
    def _fitteds(self) -> list[Any]:
        return [part._fitted for part in self._members]

    @property
    def _training(self) -> Any:
        return self._members[0]._training

    @property
    def _eta(self) -> np.ndarray:
        return self._members[0]._eta

    def _stacked(self, table: Callable[[Model], Any]) -> Any:
        found = [table(part).add_prefix(part._fitted.prefix, axis=0) for part in self._members]
        return pd.concat([each for each in found if len(each)] or found[:1])

    def _of_term(self, label: str, table: Callable[[Model, str], pd.DataFrame]) -> pd.DataFrame:
        pairs = zip(self.family.predictors, self._by_part([label]), strict=True)
        found = {name: table(part, own[0]) for name, (part, own) in pairs if own}
        return by_outcome(list(found.values()), list(found) * (len(found) > 1))

    def _by_part(self, labels: Labels) -> Iterable[tuple[Model, Any]]:
        return zip(self._members, labels_by_part(self._fitteds, labels), strict=True)

    def _predictor(self, new: Any, exclude: Labels, *_: Any, **__: Any) -> Any:
        table = None if new is None else read_table(new)
        if (typical := self._joint.typical) is not None:
            excluded = labels_of_all(self._fitteds, exclude)
            one = Model(typical, self._training if new is None else None)
            return AlikePredictor(self._joint, one._predictor(table, excluded), self._fitteds)
        parts = [part._predictor(table, own) for part, own in self._by_part(exclude)]
        return JointPredictor(self._joint, parts)

    def _predictor_on(self, rows: Sequence[Training], exclude: Labels) -> Any:
        pairs = zip(self._by_part(exclude), rows, strict=True)
        return JointPredictor(self._joint, [part._predictor(r, own) for (part, own), r in pairs])

    def _prediction(self, new: Any, type: str, exclude: Labels, weights: Any) -> Any:
        return JointPrediction.of(self._predictor(new, exclude), weights, is_link(type))

    @property
    def _without_rows(self) -> "JointModel":
        return JointModel([part._without_rows for part in self._members], self._joint)

    @cached_property
    @single_blas_thread()
    def _tallies(self) -> list[Tally | None]:
        family, fitteds = self.family, self._fitteds
        if fitteds[0].tally or family.takes_labels or family.is_censored:
            return [each.tally for each in fitteds]
        return joint_tallies(family, fitteds, self.statistics, self._training)

    def _with_fitted(self, fitted: Fitted) -> Self:
        other = super()._with_fitted(fitted)
        other._members = [self._members[0]._with_fitted(fitted), *self._members[1:]]
        return other

    @classmethod
    def _restored(cls, saved: Saved) -> Self:
        assert saved.joint is not None
        model = cls(list(map(Model._restored, (saved, *saved.others))), saved.joint)
        model.statistics = saved.statistics
        return model

    def _saved(self, responses: Sequence[str] = ()) -> Saved:
        first, *others = (
            replace(saved, fitted=replace(saved.fitted, tally=tally))
            for part, tally in zip(self.predictors.values(), self._tallies, strict=True)
            for saved in [part._saved(self._fitted.response_keys)]
        )
        survival = self._survival if self.family.is_censored else None
        return replace(first, others=tuple(others), joint=self._joint, survival=survival)

    def __getstate__(self) -> dict[str, Any]:
        kept = ("_members", "_joint", "statistics", "_survival")
        return {name: value for name, value in vars(self).items() if name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._fitted, self._supports = self._members[0]._fitted, self._members[0]._supports
