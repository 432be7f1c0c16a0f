"""Predictions of a family with several linear predictors, with their uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.backends import HOST
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.joint import JointDesign
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.predictors import Predictors
from nept_gam.inference.conformal import Predictive
from nept_gam.inference.prediction import Predictor, observation_weights
from nept_gam.inference.significance import critical_value, noise_reach
from nept_gam.inference.simulation import linear_draws
from nept_gam.model.fitted import Fitted
from nept_gam.model.joint import Joint

_STEP = 1e-3  # of a standard error, for a central difference

Step = tuple[np.ndarray, np.ndarray | None]
"""A move of η, (K, n), and any of the family's free parameters that goes with it."""


class JointPredictor:
    """A `Predictor` for each η, on the rows that are complete for all. Arrays have rows last."""

    def __init__(self, joint: Joint, parts: Sequence[Predictor]) -> None:
        self.joint, self.family, self.parts = joint, joint.family, parts
        self.index = parts[0].frame.index
        marks = [part.frame.kept for part in parts if part.frame.kept is not None]
        self.kept = reduce(and_, marks) if marks else None
        self.count = len(self.index) if self.kept is None else int(self.kept.sum())

    def shared(self, part: Predictor, values: np.ndarray) -> np.ndarray:
        """Of a part's values, which have rows first, those for the rows that all parts have."""
        if self.kept is None:
            return values
        return values[self.kept if part.frame.kept is None else self.kept[part.frame.kept]]

    def spread(self, values: np.ndarray, fill: Any = np.nan) -> np.ndarray:
        """Values for those rows, rows first, put in their places among all the rows."""
        if self.kept is None:
            return values
        whole = np.full((len(self.kept), *values.shape[1:]), fill, values.dtype)
        whole[self.kept] = values
        return whole

    def values(self) -> np.ndarray:
        """η, (K, n), with any offsets."""
        return np.array([self.shared(part, part.values() + part.offset) for part in self.parts])

    def weights(self, given: Any) -> np.ndarray:
        return self.shared(self.parts[0], observation_weights(self.parts[0], given))

    def outcomes(self, eta: np.ndarray, shift: np.ndarray | None = None) -> np.ndarray:
        """With the family's free parameters moved by any `shift`."""
        family = self.family
        family = family if shift is None else family.with_parameters(family.free_parameters + shift)
        with np.errstate(all="ignore"):
            return family.outcomes(family.nearest_mean(eta))

    @property
    def directions(self) -> np.ndarray:
        """What each predictor of the joint covariance adds to η, a column each."""
        return np.eye(len(self.parts))

    def drawn(self, errors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """η, (K, n, draws), for each column of `errors` in the coefficients."""
        pairs = zip(self.parts, self.design.places, strict=True)
        return np.array([self.shared(p, linear_draws(p, errors[own], rng)) for p, own in pairs])

    def labelled(self, values: np.ndarray, names: Sequence[Any]) -> pd.Series | pd.DataFrame:
        """A column for each of `names`, or with none a series named as the response."""
        if names:
            return pd.DataFrame(self.spread(values.T), self.index, list(names))
        return pd.Series(self.spread(values[0]), self.index, name=self.parts[0].fitted.response)

    @cached_property
    def design(self) -> JointDesign:
        return JointDesign.of([part.fitted.design for part in self.parts], True)

    def values_and_roots(self) -> tuple[np.ndarray, np.ndarray]:
        """η, and for each row a matrix R such that R R' is its covariance: (K, K, n).

        The standard errors are each part's own, which allow for rows that lie beyond the data.
        """
        found = [(part, *part.values_and_errors()) for part in self.parts]
        eta = np.array([self.shared(part, values + part.offset) for part, values, _ in found])
        errors = np.array([self.shared(part, errors) for part, _, errors in found])
        # What a part adds to the joint covariance is its own, and so is uncorrelated.
        is_single = len(eta) == 1 or not self.count
        covariance = np.zeros((len(eta), *eta.shape)) if is_single else self._covariance()
        plain = np.sqrt(np.einsum("kkn->kn", covariance).clip(1e-300))
        shrunk = np.minimum(errors / plain, 1)
        covariance *= shrunk * shrunk[:, None]
        covariance[np.diag_indices(len(eta))] = errors**2
        return eta, _roots(covariance)

    def values_and_steps(self) -> tuple[np.ndarray, list[Step]]:
        """η, and independent errors of unit variance, which together make up all the doubt."""
        (eta, roots), joint = self.values_and_roots(), self.joint
        if not joint.parameter_root.size or not self.count:
            return eta, [(step, None) for step in roots.transpose(1, 0, 2)]
        slopes, root = joint.parameter_slopes, joint.parameter_root
        lower = np.linalg.cholesky(joint.covariance.of(slopes) + root @ root.T)
        loads = self.parts[0].values(np.linalg.solve(lower, joint.covariance.times(slopes)).T).T
        rest = np.sqrt((roots[0] ** 2 - (loads**2).sum(axis=0)).clip(0))
        return eta, [(rest, None), *zip(loads[:, None], lower.T, strict=True)]

    def _covariance(self) -> np.ndarray:
        columns: dict[str, np.ndarray] = {}
        for part in self.parts:
            own = {key: self.shared(part, each) for key, each in part.frame.columns.items()}
            columns = part.fitted.design.with_stand_ins(own, self.count) | columns | own
        designs = [part.fitted.design for part in self.parts]
        maps: list[ColumnMap] = [part.to_raw for part in self.parts]
        design = JointDesign.of(designs, True, maps)
        backend = self.parts[0].fitted.backend(self.count)
        matrix = ModelMatrix(
            design.blocks, design.to_raw, columns, self.count, backend, predictors=design.predictors
        )
        return matrix.evaluate(np.zeros(matrix.size), self.joint.covariance.operand)[1]

    def extrapolated(self, eta: np.ndarray) -> np.ndarray:
        marks = np.zeros(self.count, bool)
        for part, own in zip(self.parts, eta, strict=True):
            values = self.spread(own, 0.0)
            values = values if part.frame.kept is None else values[part.frame.kept]
            marks |= self.shared(part, part.extrapolated(values))
        return marks


class AlikePredictor(JointPredictor):
    """For predictors with one design. Its rows are coded and tamed once, as for a typical one."""

    def __init__(self, joint: Joint, typical: Predictor, parts: Sequence[Fitted]) -> None:
        super().__init__(joint, [typical] * len(parts))
        self._beta = np.column_stack([part.posterior.beta for part in parts])

    def values(self) -> np.ndarray:
        return np.ascontiguousarray(self.parts[0].values(self._beta).T)

    @property
    def directions(self) -> np.ndarray:
        assert self.family.mixing is not None
        return self.family.mixing

    def drawn(self, errors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        contrasts = super().drawn(errors, rng) - self.parts[0].values()[:, None]
        return self.values()[..., None] + np.tensordot(self.directions, contrasts, 1)

    def values_and_roots(self) -> tuple[np.ndarray, np.ndarray]:
        one, eta = self.parts[0], self.values()
        if not self.count:
            return eta, np.empty((len(eta), *eta.shape))
        covariance = self._covariance()
        covariance[np.diag_indices(len(eta))] += one.with_unknowns(np.zeros(self.count))
        return eta, np.tensordot(self.directions, _roots(covariance), 1)

    def _covariance(self) -> np.ndarray:
        one, every = self.parts[0], range(len(self.parts))
        tamed = one.taming.matrix(one.to_raw)
        joint = JointDesign.of(
            [one.fitted.design for _ in every], True, [one.to_raw for _ in every]
        )
        step = one.to_raw.raw_size
        blocks = {k * step + at: block for k in every for at, block in tamed.blocks.items()}
        operand = self.joint.covariance.operand
        owners = {at: at // step for at in blocks}
        predictors = Predictors(len(every), True, owners, isinstance(operand, np.ndarray))
        matrix = ModelMatrix(
            blocks, joint.to_raw, tamed.columns, self.count, tamed.backend, predictors=predictors
        )
        return matrix.evaluate(np.zeros(matrix.size), operand)[1]

    def extrapolated(self, eta: np.ndarray) -> np.ndarray:
        return self.parts[0].extrapolated(eta[0])


def _roots(covariance: np.ndarray) -> np.ndarray:
    """Cholesky's factor in each row, with a column of zeros where a pivot is not positive."""
    root = np.zeros_like(covariance)
    for k in range(len(root)):
        rest = covariance[k:, k] - np.einsum("ijn,jn->in", root[k:, :k], root[k, :k])
        root[k:, k] = rest / np.sqrt(np.where(rest[0] > 1e-12 * covariance[k, k], rest[0], np.inf))
    return root


@dataclass(frozen=True, eq=False)
class JointPrediction:
    """As `Prediction`, with a column for each class, or on the link scale for each predictor."""

    _predictor: JointPredictor
    _eta: np.ndarray
    _steps: list[Step]
    _weights: np.ndarray
    _on_link_scale: bool

    @classmethod
    def of(cls, predictor: JointPredictor, weights: Any, on_link_scale: bool) -> "JointPrediction":
        return cls(
            predictor, *predictor.values_and_steps(), predictor.weights(weights), on_link_scale
        )

    @property
    def predicted_mean(self) -> pd.Series | pd.DataFrame:
        return self._labelled(self._at(self._eta), "mean")

    @property
    def se_mean(self) -> pd.Series | pd.DataFrame:
        """On the response scale, by the delta method."""
        return self._labelled(self._errors, "mean_se")

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The columns of `Prediction.summary_frame`.

        With several classes or predictors, the first four stand under each one's name.
        """
        predictor, link = self._predictor, self._predictor.family.outcome_link
        reach = critical_value(predictor.parts[0].fitted, alpha)
        mean, errors = self._at(self._eta), self._errors
        lower, upper = mean - reach * errors, mean + reach * errors
        if not self._on_link_scale:
            with np.errstate(all="ignore"):
                centre = link(mean, HOST)
                half = np.nan_to_num(reach * errors / link.slope(centre, HOST), posinf=0.0)
                lower, upper = (link.inverse(centre + side * half, HOST) for side in (-1, 1))
        figures = {"mean": mean, "mean_se": errors, "mean_ci_lower": lower, "mean_ci_upper": upper}
        columns: dict[Any, np.ndarray] = {
            (name, figure) if self._names else figure: predictor.spread(values[j])
            for j, name in enumerate(self._names or [""])
            for figure, values in figures.items()
        }
        if not self._names:
            reach = noise_reach(predictor.parts[0].fitted, alpha)
            ends: Any = map(self._predictive_quantile, (-reach, reach))
            if (scores := predictor.parts[0].fitted.conformal) is not None:
                ends = self._predictive.interval(scores, alpha)
            columns["obs_ci_lower"], columns["obs_ci_upper"] = map(predictor.spread, ends)
        marks = predictor.spread(predictor.extrapolated(self._eta), False)
        columns[("extrapolated", "") if self._names else "extrapolated"] = marks
        return pd.DataFrame(columns, predictor.index)

    @property
    def _predictive(self) -> Predictive:
        family, mean = self._predictor.family, self._at(self._eta)[0]
        return Predictive(
            family, family.nearest_mean(self._eta), self._weights, 1.0, mean, self._errors[0]
        )

    @property
    def _names(self) -> Sequence[Any]:
        family = self._predictor.family
        return list(family.predictors) if self._on_link_scale else family.outcome_names

    def _at(self, eta: np.ndarray, shift: np.ndarray | None = None) -> np.ndarray:
        return eta if self._on_link_scale else self._predictor.outcomes(eta, shift)

    @cached_property
    def _errors(self) -> np.ndarray:
        def change(step: np.ndarray, shift: np.ndarray | None) -> np.ndarray:
            size = _STEP
            if self._predictor.family.takes_labels:  # under separation an error may be enormous
                size /= max(float(np.abs(step).max(initial=0)), 1.0)
            up, down = (
                self._at(self._eta + own * step, None if shift is None else own * shift)
                for own in (size, -size)
            )
            return (up - down) / (2 * size)

        return np.sqrt(sum(change(*each) ** 2 for each in self._steps))

    def _predictive_quantile(self, score: float) -> np.ndarray:
        """That of a normal `score`, moved out for the doubt about η.

        The normal score of a new observation has variance 1 given η. What η's own variance adds to
        that is found by differences, at the plain quantile. For a normal mean this is exact.
        """
        family, w = self._predictor.family, self._weights

        def score_at(y: np.ndarray, eta: np.ndarray) -> np.ndarray:
            chance = np.mean(family.cdf(y, family.nearest_mean(eta), w, 1.0), axis=0)
            return special.ndtri(chance.clip(1e-15, 1 - 1e-15))

        with np.errstate(all="ignore"):
            mu = family.nearest_mean(self._eta)
            y = family.quantile(np.full(len(w), special.ndtr(score)), mu, w, 1.0)
            steps, here = [_STEP * step for step, _ in self._steps], score_at(y, self._eta)
            added = sum(((score_at(y, self._eta + step) - here) / _STEP) ** 2 for step in steps)
            level = special.ndtr(score * np.sqrt(1 + np.nan_to_num(added)))
            return family.quantile(level.clip(1e-15, 1 - 1e-15), mu, w, 1.0)

    def _labelled(self, values: np.ndarray, name: str) -> pd.Series | pd.DataFrame:
        found = self._predictor.labelled(values, self._names)
        return found if self._names else found.rename(name)
