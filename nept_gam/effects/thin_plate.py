"""Radial bases in a flat space: `s(x, z)`, and bs="tp", "ts", "ds" and "gp"."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from nept_gam.backends import HOST
from nept_gam.effects.base import Input
from nept_gam.effects.options import OptionError, whole_number
from nept_gam.effects.radial import (
    DROPPED,
    FREE,
    SHRUNK,
    Radial,
    Recipe,
    basis_size,
    input_ranges,
    scaled_axes,
    unit_scales,
)
from nept_gam.effects.radial_kernels import (
    CORRELATIONS,
    CorrelationKernel,
    Power,
    lift,
    monomials,
    squared_distances,
)
from nept_gam.errors import FormulaError, warn

_MOST_INPUTS = 5  # of a thin plate, whose unpenalised polynomials multiply with each: 56 for five
MOST_RADIAL_INPUTS = 10  # of the others, which need only lines
MOST_ORDER = 6  # beyond it, rounding hides all but a few of a power's eigenvectors
_RANGES = (1e-6, 1e4)  # of a correlation, over the data's; beyond these, it is in the wrong units


class ThinPlate(Radial):
    """The thin-plate regression spline, which penalises derivatives of order m."""

    bs = "tp"
    treatment: ClassVar[str] = FREE  # of its polynomials

    @classmethod
    def learn(
        cls, inputs: Sequence[Input], *, k: object = None, m: object = None, xt: object = None
    ) -> Self:
        dimension = _dimension(inputs, _MOST_INPUTS)
        order, keeps = _parts(m, 2, "m=1, or m=c(2, 0) to leave out the polynomials")
        if keeps not in (None, 0) or (keeps == 0 and cls.treatment != FREE):
            raise OptionError(
                'the second value of m can only be 0, which leaves out the polynomials of bs="tp".',
                "m",
            )
        kernel = _thin_plate_kernel(order, inputs)
        nullity = len(monomials(dimension, kernel.order))
        size = basis_size(k, nullity + _usual_size(dimension, (8, 27, 100)), inputs, nullity)
        recipe = Recipe.of(kernel, xt, DROPPED if keeps == 0 else cls.treatment)
        return cls.tamed(inputs, recipe, size)

    @staticmethod
    def _textbook_scales(block: np.ndarray, shares: np.ndarray, unit: float | None) -> np.ndarray:
        return unit_scales(block, shares)

    @property
    def _options(self) -> str:
        order = self.recipe.kernel.order
        if self.recipe.polynomials == DROPPED:
            return f"m=c({order}, 0), "
        return f"m={order}, " * (order != Power.usual(len(self.axes)).order)


class ShrunkThinPlate(ThinPlate):
    """With its polynomials penalised a little, so that one λ can remove it."""

    bs = "ts"
    treatment = SHRUNK


class Duchon(Radial):
    """Penalises derivatives of order m[0], with each frequency weighted by its power 2 m[1]."""

    bs = "ds"

    @classmethod
    def learn(
        cls, inputs: Sequence[Input], *, k: object = None, m: object = None, xt: object = None
    ) -> Self:
        dimension = _dimension(inputs, MOST_RADIAL_INPUTS)
        first, s = _parts(m, 2, "m=c(1, 0.5)")
        order = 2 if first is None else whole_number("m", first, 1, MOST_ORDER)
        # Twice s, between -d and d, and enough for the functions to be continuous.
        least, most = max(1 - dimension, dimension + 1 - 2 * order), dimension - 1
        if s is not None and (2 * s % 1 or not least <= 2 * s <= most):
            choices = ", ".join(f"{twice / 2:g}" for twice in range(least, most + 1))
            raise OptionError(
                f"with {dimension} input{'s' * (dimension > 1)} and m=c({order}, s), s must be "
                f"{'one of ' * (least < most)}{choices}, not {s:g}.",
                "m",
            )
        kernel = Power(order, 2 * order + (max(least, 0) if s is None else int(2 * s)) - dimension)
        nullity = len(monomials(dimension, order))
        size = basis_size(k, nullity + _usual_size(dimension), inputs, nullity)
        return cls.tamed(inputs, Recipe.of(kernel, xt), size)

    @property
    def _options(self) -> str:
        kernel = self.recipe.kernel
        assert isinstance(kernel, Power)
        return f"m=c({kernel.order}, {(kernel.exponent + len(self.axes)) / 2 - kernel.order:g}), "


class Kriging(Radial):
    """A Gaussian process with m=c(kind, range, power), after Kammann and Wand (2003)."""

    bs = "gp"

    @classmethod
    def learn(
        cls, inputs: Sequence[Input], *, k: object = None, m: object = None, xt: object = None
    ) -> Self:
        dimension = _dimension(inputs, MOST_RADIAL_INPUTS)
        kind, reach, power = _parts(m, 3, "m=c(3, 10) for the third correlation and a range of 10")
        kind, power = 3 if kind is None else kind, 1 if power is None else power
        if abs(kind) not in range(1, len(CORRELATIONS) + 1):
            listed = ", ".join(f"{j + 1} ({name})" for j, name in enumerate(CORRELATIONS))
            raise OptionError(
                f"m must start with one of {listed}, or its negative for no trend, not {kind:g}.",
                "m",
            )
        if not 0 < power <= 2 or (power != 1 and abs(kind) != 2):
            raise OptionError(
                "the third value of m is the power in m=c(2, range, power), above 0 and at most 2.",
                "m",
            )
        kernel = CorrelationKernel(2 if kind > 0 else 1, int(abs(kind)) - 1, float(power), 0.0)
        nullity = len(monomials(dimension, kernel.order))
        size = basis_size(k, 1 + dimension + _usual_size(dimension), inputs, nullity)
        if reach is None or reach <= 0:
            return cls.tamed(inputs, Recipe.of(kernel, xt), size)
        longest = float(input_ranges(inputs).max())
        if not _RANGES[0] < reach / longest < _RANGES[1]:
            raise OptionError(
                f"a range of {reach:g} is out of all proportion to the data's, {longest:g}. Give "
                f"it in the same units{', which are seconds' * inputs[0].is_time}.",
                "m",
            )
        recipe = Recipe.of(replace(kernel, span=longest / reach), xt)
        return cls.on(inputs, recipe, size, scaled_axes(inputs, [0.0] * dimension, 0.0))

    @staticmethod
    def _settled(recipe: Recipe, knots: np.ndarray) -> Recipe:
        """With no range given, it is the greatest distance between two knots."""
        if (kernel := recipe.kernel).span or not isinstance(kernel, CorrelationKernel):
            return recipe
        greatest = max(each.max() for _, each in squared_distances(knots, lift(knots), HOST))
        return replace(recipe, kernel=replace(kernel, span=1 / math.sqrt(max(greatest, 1e-12))))

    @property
    def _options(self) -> str:
        kernel = self.recipe.kernel
        assert isinstance(kernel, CorrelationKernel)
        return f"{CORRELATIONS[kernel.kind]}, {'no trend, ' * (kernel.order == 1)}"


def _dimension(inputs: Sequence[Input], most: int) -> int:
    if len(inputs) > most:
        raise FormulaError(
            f"it has {len(inputs)} inputs, over the limit of {most}. Use nn() for more."
        )
    return len(inputs)


def _parts(m: object, count: int, example: str) -> tuple[float | None, ...]:
    """The `count` numbers of m, with None for each that is left to its default."""
    parts = tuple(m) if isinstance(m, tuple | list | np.ndarray) else (m,)
    given = [each for each in parts if each is not None]
    are_numbers = all(isinstance(x, int | float) and not isinstance(x, bool) for x in given)
    if len(parts) > count or not are_numbers or not all(map(math.isfinite, given)):
        raise OptionError(f"m takes up to {count} numbers, as in {example}, not {m!r}.", "m")
    return parts + (None,) * (count - len(parts))


def _thin_plate_kernel(order: float | None, inputs: Sequence[Input]) -> Power:
    dimension, usual = len(inputs), Power.usual(len(inputs))
    if not order:  # 0 is mgcv's way to ask for the default
        return usual
    order = whole_number("m", order, 0, MOST_ORDER)
    if 2 * order > dimension:
        return Power(order, 2 * order - dimension)
    names = ", ".join(each.name for each in inputs)
    warn(
        f"A thin plate in {names} needs m over {dimension / 2:g}, "
        f'so it has m={usual.order} in place of {order}, as in mgcv. Write bs="ds", m=c({order}, '
        f"{(dimension + 1) / 2 - order:g}) to penalise derivatives of order {order}."
    )
    return usual


def _usual_size(dimension: int, curves: Sequence[int] = (10, 30, 100)) -> int:
    """As in mgcv: besides the polynomials, so many `curves` for one, two or more inputs."""
    return curves[min(dimension, 3) - 1]
