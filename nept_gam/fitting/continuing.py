"""A fit to new rows beside a fixed quadratic, which stands for all the earlier ones."""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nept_gam.design.gram import Gram
from nept_gam.design.kept_sums import added_grams
from nept_gam.design.passes import Chunk, Summands
from nept_gam.design.repeats import counted
from nept_gam.design.turning import Turn
from nept_gam.families import Family
from nept_gam.families.base import Derivatives
from nept_gam.fitting.criteria import Point
from nept_gam.fitting.likelihood import Likelihood, WeightSlopes
from nept_gam.fitting.parameters import part_slopes
from nept_gam.fitting.peak import Peak
from nept_gam.fitting.shears import turned_working
from nept_gam.fitting.working import WorkingModel


@dataclass(frozen=True, eq=False)
class Past:
    """The earlier rows, already discounted. For a Gaussian response nothing of them is lost."""

    working: WorkingModel  # about their estimate
    family: Family  # as it was then
    count: float
    peak: Peak
    pearson: float = 0.0
    skew: float = 0.0  # the total of Fletcher's correction
    # How their weights moved the criterion, through β and the family's parameters, for each edf.
    tilt: np.ndarray | None = None
    drift: np.ndarray | float = 0.0

    def at(self, family: Family, beta: np.ndarray) -> WorkingModel:
        """Its weights follow the unit that the family's parameters give them."""
        own, growth = self.working, math.exp(family.log_weight_unit - self.family.log_weight_unit)
        score = own.score - own.gram.times(step := beta - own.centre)
        level = own.deviance * (1.0 if family.scale_known else growth)
        deviance = level - growth * float(step @ (own.score + score))
        return replace(
            own,
            centre=beta,
            gram=own.gram if growth == 1 else growth * own.gram,
            score=growth * score,
            deviance=max(deviance, 0.0) if family.is_linear else deviance,
            total_weight=growth * own.total_weight,
        )

    def turned(self, turn: Turn) -> Self:
        tilt = None if self.tilt is None else turn.sums(self.tilt)
        return replace(self, working=turned_working(self.working, turn), tilt=tilt)


def added(old: WorkingModel, new: WorkingModel, sign: float = 1.0) -> WorkingModel:
    """Of two sets of rows, about one centre. A `sign` of -1 takes the second away."""
    return replace(
        old,
        gram=added_grams(old.gram, new.gram if sign == 1 else sign * new.gram),
        score=old.score + sign * new.score,
        deviance=old.deviance + sign * new.deviance,
        total_weight=old.total_weight + sign * new.total_weight,
        log_determinant=old.log_determinant + sign * new.log_determinant,
    )


class ContinuedLikelihood(Likelihood):
    """That of the new `rows`, with the past added to every sum."""

    def __init__(self, rows: Likelihood, past: Past) -> None:
        super().__init__(rows.matrix)
        self.rows, self.past = rows, past

    def turned(self, turn: Turn) -> Self:
        other = copy.copy(self)
        other.rows, other.past = self.rows.turned(turn), self.past.turned(turn)
        other.matrix = other.rows.matrix
        return other

    @cached_property
    def observation_count(self) -> float:  # type: ignore[override]
        return self.past.count + self.rows.observation_count

    def working(
        self, family: Family, beta: np.ndarray, observed: bool, gram: Gram | None = None
    ) -> WorkingModel:
        return added(self.past.at(family, beta), self.rows.working(family, beta, observed))

    def cautious_working(self, family: Family, beta: np.ndarray) -> WorkingModel:
        return added(self.past.at(family, beta), self.rows.cautious_working(family, beta))

    def deviance(self, family: Family, beta: np.ndarray) -> float:
        return self.past.at(family, beta).deviance + self.rows.deviance(family, beta)

    def growth(self, family: Family, beta: np.ndarray) -> float:
        """Of the past's deviance, and with it of its other sums of squares."""
        before = self.past.working.deviance
        return max(self.past.at(family, beta).deviance, 0.0) / before if before > 0 else 1.0

    def misfit(self, family: Family, beta: np.ndarray) -> tuple[float, float, float]:
        (deviance, pearson, skew), past = self.rows.misfit(family, beta), self.past
        return (
            deviance + past.at(family, beta).deviance,
            pearson + past.pearson * self.growth(family, beta),
            (skew * self.rows.observation_count + past.skew) / self.observation_count,
        )

    def parameter_slopes(self, family: Family, scale: float, beta: np.ndarray) -> Derivatives:
        value, gradient, hessian = self.past.peak.at(family, scale)
        misfit = self.past.at(family, beta).deviance / (2 * scale)
        # The misfit, or what it has gained, is in proportion to the weights' unit over the scale.
        first, second, moving = -np.eye(len(gradient))[-1], np.zeros(len(gradient)), misfit
        if family.scale_known:
            first, second = part_slopes(family, family.free_parameters)[0, 1:]
            moving = misfit - self.past.working.deviance / 2
        new = self.rows.parameter_slopes(family, scale, beta)
        return (
            new[0] + value - misfit,
            new[1] + gradient - moving * first,
            new[2] + hessian - moving * (np.outer(first, first) + np.diag(second)),
        )

    def weight_slopes(
        self, family: Family, beta: np.ndarray, point: Point, observed: bool, follows: bool
    ) -> WeightSlopes:
        """The past's are what they were, in proportion to the edf that its rows still have."""
        slopes, past = self.rows.weight_slopes(family, beta, point, observed, follows), self.past
        if past.tilt is None:
            return slopes

        def leverages(chunk: Chunk) -> Summands:
            rows = family.on(chunk.columns).working(*self.observed(chunk), self.backend, False)
            return Summands((), [float(counted(chunk.quadratic * rows[2], chunk.columns).sum())])

        share = max(
            point.edf - self.matrix.sums(leverages, beta, point.factor.inverse).totals[0], 0
        )
        direct = slopes.direct + 2 * share * past.drift
        return replace(slopes, tilt=slopes.tilt + share * past.tilt, direct=direct)


class SummedLikelihood(ContinuedLikelihood):
    """Its past has the new rows' sums in it already, as under `ar` it must."""

    def __init__(self, rows: Likelihood, past: Past, earlier_deviance: float | None) -> None:
        """A working correlation gives the `earlier_deviance` of the rows one by one."""
        super().__init__(rows, past)
        self._earlier_deviance, self.is_working = earlier_deviance, earlier_deviance is not None

    def working(
        self, family: Family, beta: np.ndarray, observed: bool, gram: Gram | None = None
    ) -> WorkingModel:
        return self.past.working.moved(beta)

    def deviance(self, family: Family, beta: np.ndarray) -> float:
        if self._earlier_deviance is None:
            return self.past.working.moved(beta).deviance
        return self._earlier_deviance + self.rows.deviance(family, beta)
