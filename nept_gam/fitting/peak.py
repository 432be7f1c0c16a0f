"""The log-likelihood of rows that are gone, in a family's parameters and its scale."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nept_gam.families import Family
from nept_gam.families.base import Derivatives
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.parameters import part_slopes

_LEAST_SLOPE = 0.01  # of a coordinate; nearer a parameter's limit, its derivatives are rounding
_MOST_RETREATS = 50  # of 1 each, which cross any parameter's range


@dataclass(frozen=True, eq=False)
class Peak:
    """A quadratic for the log-likelihood plus deviance / (2 scale).

    Its coordinates are those in which the family's weights are nearly linear, and then any log
    scale in the family's unit. It is exact for a normal, inverse Gaussian or quasi family.
    """

    value: float
    centre: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray

    @classmethod
    def normal(cls, family: Family, scale: float, rows: float) -> Self:
        """Of a family with no free parameter, where it falls as -rows · log(scale) / 2."""
        centre = _place(family, scale)
        return cls(0.0, centre, np.full(len(centre), -rows / 2), np.zeros((len(centre),) * 2))

    @classmethod
    def of(cls, likelihood: Likelihood, family: Family, scale: float, beta: np.ndarray) -> Self:
        """With a value of zero, which `through` sets."""
        if not needs_rows(family):
            return cls.normal(family, scale, likelihood.observation_count)
        theta = family.free_parameters
        for _ in range(_MOST_RETREATS):
            if not (is_flat := abs(part_slopes(family, theta)[1, 1]) < _LEAST_SLOPE).any():
                break
            theta = theta - is_flat
        family = family.with_parameters(theta) if len(theta) else family
        _, gradient, hessian = likelihood.parameter_slopes(family, scale, beta)
        if not family.scale_known:
            misfit = likelihood.deviance(family, beta) / (2 * scale)
            gradient[-1], hessian[-1, -1] = gradient[-1] - misfit, hessian[-1, -1] + misfit
        first, second = _slopes(family)
        gradient = gradient / first
        hessian = (hessian - np.diag(gradient * second)) / np.outer(first, first)
        return cls(0.0, _place(family, scale), gradient, hessian)

    def at(self, family: Family, scale: float) -> Derivatives:
        """With its slopes, as in `Family.likelihood_derivatives`."""
        here, (first, second) = self._about(_place(family, scale)), _slopes(family)
        hessian = self.hessian * np.outer(first, first) + np.diag(here.gradient * second)
        return here.value, here.gradient * first, hessian

    def through(self, family: Family, scale: float, value: float) -> Self:
        return replace(self, value=self.value + value - self.at(family, scale)[0])

    def times(self, factor: float) -> Self:
        return type(self)(
            factor * self.value, self.centre, factor * self.gradient, factor * self.hessian
        )

    def __add__(self, other: Self) -> Self:
        own = self._about(other.centre)
        value, gradient = own.value + other.value, own.gradient + other.gradient
        return type(self)(value, other.centre, gradient, own.hessian + other.hessian)

    def _about(self, centre: np.ndarray) -> Self:
        gradient = self.gradient + self.hessian @ (step := centre - self.centre)
        value = self.value + float(step @ (self.gradient + gradient)) / 2
        return replace(self, value=value, centre=centre, gradient=gradient)


def needs_rows(family: Family) -> bool:
    """Whether `Peak.normal` falls short."""
    has_shape = not (family.scale_known or family.is_normal) and family.has_likelihood
    return has_shape or len(family.free_parameters) > 0


def _place(family: Family, scale: float) -> np.ndarray:
    own = family.weight_parts(family.free_parameters)[1]
    return own if family.scale_known else np.append(own, np.log(scale) - family.log_weight_unit)


def _slopes(family: Family) -> np.ndarray:
    """Two derivatives of each coordinate."""
    own = part_slopes(family, family.free_parameters)[1, 1:]
    return own if family.scale_known else np.hstack([own, [[1.0], [0.0]]])
