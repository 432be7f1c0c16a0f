"""Each prediction as a baseline plus a part for each variable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from nept_gam.design.source import Columns
from nept_gam.design.training import Training
from nept_gam.errors import DataError
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.joint_prediction import JointPredictor
from nept_gam.inference.pieces import Split
from nept_gam.inference.prediction import Predictor, inverse_link
from nept_gam.inference.shapley import Game
from nept_gam.model.fitted import Fitted

BASELINE = "baseline"
_STEPS = 32  # along the way from the baseline, where the outcome depends on several predictors
_LEAST_STEP = 1e-6  # of a predictor's size, for a slope


def splits_of(model: Analysis, with_offsets: bool = True) -> list[Split]:
    """One for each design behind `predict`. Classes with one formula share theirs."""
    if (joint := model._joint) is None:
        return [Split.of(model._fitted, None, with_offsets)]
    if joint.typical is None:
        return [Split.of(part._fitted, None, with_offsets) for part in model._parts]
    betas = [part._fitted.posterior.beta for part in model._parts]
    return [Split.of(joint.typical, np.column_stack(betas), with_offsets)]


def with_column_means(fitted: Fitted, training: Training | None) -> Fitted:
    """With all that explaining needs of the rows, if each term reads one variable."""
    if training is None or not (split := Split.of(fitted)).is_additive:
        return fitted
    pool = split.pool(training)
    means = {piece.names[0]: piece.column_means(pool) for piece in split.pieces}
    return replace(fitted, domain=replace(fitted.domain, means=means))


@dataclass(frozen=True, eq=False)
class Explainer:
    """Of one design, against one background."""

    split: Split
    means: list[np.ndarray]  # of each piece
    games: list[Game | None]  # None for a piece of one variable, which needs only its mean

    @classmethod
    def of(cls, split: Split, pool: Columns, samples: int) -> Self:
        pieces = split.pieces
        games = [Game.of(each, pool, samples) if len(each.names) > 1 else None for each in pieces]
        means: list[Any] = [
            game.mean if game else piece.mean_from(piece.column_means(pool))
            for piece, game in zip(pieces, games, strict=True)
        ]
        return cls(split, means, games)

    @classmethod
    def without_rows(cls, split: Split, saved: Fitted) -> Self:
        means: list[Any] = [p.mean_from(saved.domain.means.get(p.names[0])) for p in split.pieces]
        if not split.is_additive or any(mean is None for mean in means):
            raise DataError(
                "explain() compares each row with the fitted ones, which this model does not hold. "
                "Pass those, or other rows to compare with, as background=."
            )
        return cls(split, means, [None] * len(means))

    @property
    def baseline(self) -> np.ndarray:
        return sum(self.means, self.split.constant)

    def parts(self, predictor: Predictor) -> np.ndarray:
        """(rows, variables, predictors), on the link scale."""
        split, taming = self.split, predictor.taming
        found = np.zeros((len(split.names), predictor.count, len(self.baseline))).transpose(1, 0, 2)
        if not predictor.count:
            return found
        if not split.is_additive:
            columns = {**split.columns_of(predictor), **taming.columns}
        for piece, mean, game in zip(split.pieces, self.means, self.games, strict=True):
            # These values follow the rules that weigh terms together, which mixed rows do not.
            whole, places = piece.values_under(taming) - mean, split.places(piece)
            if game is None:
                found[:, places[0]] += whole
            else:
                found[:, places] += summing_to(whole, game.values(columns))
        return found


def summing_to(totals: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Share out what the parts on the second axis lack, in proportion to their sizes."""
    shares = abs(parts)
    with np.errstate(all="ignore"):
        rates = (totals - parts.sum(axis=1)) / shares.sum(axis=1)
    shares *= np.where(np.isfinite(rates), rates, 0)[:, None]
    return np.add(parts, shares, out=shares)


def explanation(
    explainers: Sequence[Explainer], predictor: Predictor | JointPredictor, on_link_scale: bool
) -> pd.DataFrame:
    """Where `predict` has several columns, the variables stand under each one's name."""
    names = list(dict.fromkeys(name for each in explainers for name in each.split.names))
    baseline = np.concatenate([each.baseline for each in explainers])
    if isinstance(predictor, JointPredictor):
        parts, eta = _joint_parts(explainers, predictor, names), predictor.values().T
        family, index = predictor.family, predictor.index
        outcomes = family.predictors if on_link_scale else family.outcome_names
    else:
        parts, eta = explainers[0].parts(predictor), predictor.values() + predictor.offset
        eta, index, outcomes = eta[:, None], predictor.frame.index, ()
    parts = summing_to(eta - baseline, parts)
    if not on_link_scale:
        baseline, parts = _on_response_scale(predictor, baseline, eta, parts)
    table = np.empty((len(baseline), len(names) + 1, len(parts)))
    table[:, :-1], table[:, -1] = parts.T, baseline[:, None]
    labels = [*column_labels(names), BASELINE]
    columns = pd.MultiIndex.from_product([list(outcomes), labels]) if outcomes else labels
    values = predictor.spread(table.reshape(len(columns), -1).T)
    return pd.DataFrame(values, index, columns, copy=False)


def column_labels(names: Sequence[str]) -> list[str]:
    """The baseline keeps its name, and a variable of that name gives way."""
    label = BASELINE
    while label in names:
        label += " (input)"
    return [label if name == BASELINE else name for name in names]


def _joint_parts(
    explainers: Sequence[Explainer], predictor: JointPredictor, names: list[str]
) -> np.ndarray:
    found = []
    for explainer, part in zip(explainers, predictor.parts, strict=False):
        own = predictor.shared(part, explainer.parts(part))
        found.append(np.zeros((len(own), len(names), own.shape[2])))
        found[-1][:, [names.index(name) for name in explainer.split.names]] = own
    return np.concatenate(found, axis=2)


def _on_response_scale(
    predictor: Predictor | JointPredictor, baseline: np.ndarray, eta: np.ndarray, parts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each part times the outcome's mean slope on the straight way from the baseline to η."""

    def outcomes(points: np.ndarray) -> np.ndarray:
        if isinstance(predictor, JointPredictor):
            return predictor.outcomes(np.ascontiguousarray(points.T)).T
        return inverse_link(predictor.fitted, points)

    start, way, count = outcomes(baseline[None])[0], eta - baseline, len(baseline)
    found, steps = np.zeros((*parts.shape[:2], len(start))), _STEPS if count > 1 else 1
    if not len(eta):
        return start, found
    with np.errstate(all="ignore"):
        for k, direction in enumerate(np.eye(count)):
            least = _LEAST_STEP * (abs(baseline[k]) + abs(way[:, [k]])) + 1e-12
            half = np.maximum(abs(way[:, [k]]) / steps, least) / 2
            rises: Any = 0.0
            for share in (np.arange(steps) + 0.5) / steps:
                middle = baseline + share * way
                rises += outcomes(middle + half * direction) - outcomes(middle - half * direction)
            found += parts[:, :, [k]] * (rises / (2 * half * steps))[:, None]
        return start, summing_to(outcomes(eta) - start, found)
