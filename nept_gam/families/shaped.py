"""Families with parameters beyond the mean and scale, each either given or estimated."""

import math
import numbers
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from nept_gam.backends import Array, Backend
from nept_gam.backends.arrays import xp_of
from nept_gam.errors import ArgumentError
from nept_gam.families.base import Derivatives, Family, Pair
from nept_gam.families.fusing import fused


@dataclass(frozen=True)
class Parameter:
    """A parameter's valid values, and the unconstrained scale on which it is estimated.

    That scale is log(value − floor), or the logit of the value's place between floor and ceiling.
    """

    name: str
    default: float = 1.0  # where an estimate starts, unless the family has `guesses`
    floor: float = 0.0
    ceiling: float | None = None
    bounds: tuple[float, float] = (-30.0, 30.0)  # of an estimate, on the unconstrained scale
    valid: tuple[float, float] | None = None  # for a given value, if not floor and ceiling

    def checked(self, value: object) -> float:
        low, high = self.valid or (self.floor, math.inf if self.ceiling is None else self.ceiling)
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if is_number and low < (number := float(value)) < high:  # type: ignore[arg-type]
            return number
        allowed = f"above {low:g}" if high == math.inf else f"strictly between {low:g} and {high:g}"
        raise ArgumentError(
            f"{self.name} must be a number {allowed}, or None to estimate it; got {value!r}."
        )

    def to_free(self, value: float) -> float:
        if not self.floor < value < (math.inf if self.ceiling is None else self.ceiling):
            raise ArgumentError(
                f"The estimate of {self.name} starts at {value:g}, outside its range. Give the "
                "Parameter a default= inside it, or mend the family's guesses()."
            )
        above = math.log(value - self.floor)
        return above if self.ceiling is None else above - math.log(self.ceiling - value)

    def from_free(self, free: float) -> float:
        if self.ceiling is None:
            return self.floor + math.exp(free)
        return self.floor + (self.ceiling - self.floor) * float(special.expit(free))

    def slopes(self, value: float) -> tuple[float, float]:
        """Two derivatives of the value with respect to its unconstrained form."""
        above = value - self.floor
        if self.ceiling is None:
            return above, above
        share = above / (self.ceiling - self.floor)
        return above * (1 - share), above * (1 - share) * (1 - 2 * share)


@dataclass(frozen=True)
class ShapedFamily(Family):
    """A parameter left as None is estimated, and stays in `estimated` once it has a value."""

    estimated: tuple[str, ...] = field(default=(), kw_only=True, repr=False)

    parameters: ClassVar[tuple[Parameter, ...]] = ()

    def __post_init__(self) -> None:
        estimated, listed = [], self.parameters
        if not isinstance(listed, tuple | list) or not all(
            isinstance(p, Parameter) for p in listed
        ):
            raise ArgumentError(
                f"{type(self).__name__}.parameters must be a tuple of Parameter objects, as in "
                '`parameters = (Parameter("shape"),)`, with its comma.'
            )
        if absent := {p.name for p in self.parameters} - {each.name for each in fields(self)}:
            raise ArgumentError(
                f"{type(self).__name__} must be a @dataclass(frozen=True) with a field for each of "
                f"its parameters, as in `{min(absent)}: float | None = None`."
            )
        for parameter in self.parameters:
            name, value = parameter.name, getattr(self, parameter.name)
            if value is not None:
                object.__setattr__(self, name, parameter.checked(value))
            if value is None or name in self.estimated:
                estimated.append(name)
        object.__setattr__(self, "estimated", tuple(estimated))

    @property
    def description(self) -> str:
        values = ((p.name, getattr(self, p.name)) for p in self.parameters)
        known = ", ".join(f"{name}={value:.3g}" for name, value in values if value is not None)
        return f"{self.name}({known})" if known else self.name

    def parameter_values(self, mu: np.ndarray, w: np.ndarray, scale: float) -> dict[str, Any]:
        own = {p.name: self._value(p) for p in self.parameters}
        return super().parameter_values(mu, w, scale) | own

    @property
    def _values(self) -> list[float]:
        return [self._value(p) for p in self.parameters]

    def _value(self, parameter: Parameter) -> float:
        value = getattr(self, parameter.name)
        return parameter.default if value is None else value

    @property
    def _free(self) -> list[Parameter]:
        return [p for p in self.parameters if p.name in self.estimated]

    @property
    def free_parameters(self) -> np.ndarray:
        return np.array([p.to_free(self._value(p)) for p in self._free])

    @property
    def parameter_bounds(self) -> Pair:
        low, high = np.array([p.bounds for p in self._free]).reshape(-1, 2).T
        return low, high

    def with_parameters(self, vector: np.ndarray) -> Self:
        pairs = zip(self._free, vector, strict=True)
        changes: dict[str, Any] = {p.name: p.from_free(free) for p, free in pairs}
        return replace(self, **changes)

    def started(self, y: np.ndarray, w: np.ndarray | None) -> Self:
        if not self.estimated:
            return self
        guesses = self.guesses(y, xp_of(y).ones_like(y) if w is None else w)
        return self.with_parameters(np.array([p.to_free(guesses[p.name]) for p in self._free]))

    def guesses(self, y: np.ndarray, w: np.ndarray) -> dict[str, float]:
        """A starting value for each parameter, by name, from the response and the weights."""
        return {p.name: p.default for p in self.parameters}

    @fused
    def likelihood_derivatives(
        self, y: Array, eta: Array, w: Array, scale: float, backend: Backend, copies: Array = None
    ) -> Derivatives:
        copies = (w > 0) * (1.0 if copies is None else copies)
        if (exact := self.parameter_derivatives(y, eta, w, scale, backend, copies)) is None:
            return super().likelihood_derivatives(y, eta, w, scale, backend, copies)
        value, gradient, hessian = exact
        slopes = [p.slopes(now) for p, now in zip(self.parameters, self._values, strict=True)]
        kept = [p.name in self.estimated for p in self.parameters]
        if not self.scale_known:
            slopes, kept = [*slopes, (1.0, 0.0)], [*kept, True]
        first, second = np.array(slopes).T
        hessian = hessian * np.outer(first, first) + np.diag(gradient * second)
        return value, (gradient * first)[kept], hessian[np.ix_(kept, kept)]

    def parameter_derivatives(
        self, y: Array, eta: Array, w: Array, scale: float, backend: Backend, copies: Array
    ) -> Derivatives | None:
        """As `likelihood_derivatives`, but for all of `parameters`, each on its own scale.

        None leaves them to differences.
        """
        return None
