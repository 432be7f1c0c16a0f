"""Tensor products of one-input effects: `te()` and `ti()`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np
import scipy.sparse

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.effects.base import Effect, Input, Table
from nept_gam.effects.margin import Margin, coefficient_count
from nept_gam.effects.options import OptionError, flag, one_for_each, whole_number
from nept_gam.effects.penalties import DiagonalForm
from nept_gam.effects.period import Cycle
from nept_gam.effects.random_effect import RandomEffect
from nept_gam.effects.roles import Grouping, Periodic, Tabulating, grouping, periodic, tabulating
from nept_gam.effects.scaling import penalty_factor, probes, row_norms
from nept_gam.effects.smooth import smooth_class
from nept_gam.effects.spline import CubicSpline, CyclicSpline
from nept_gam.effects.spline_knots import MOST_K
from nept_gam.effects.warp import Warp, skewedness
from nept_gam.errors import FormulaError

_MARGIN_K = 5  # as in mgcv
_MOST_MARGINS_WITH_TAILS = 3  # with more, two functions on each multiply the size too much
_MOST_ADDED_KNOTS = 3  # for the most skewed input
_MOST_MARGINS = 8  # of three functions each, a ninth would pass the next limit
_MOST_COEFFICIENTS = 10_000  # a dense matrix of that size takes 800 MB
_MOST_LOCAL_COLUMNS = 4000  # beyond this R'R costs more than local rows save


@dataclass(frozen=True, eq=False)
class Tensor(Grouping, Periodic, Tabulating):
    """Row-wise Kronecker products of the margins, each with a penalty I ⊗ … P_j … ⊗ I."""

    takes_factors = True
    takes_margins = True
    takes_knots = True

    margins: tuple[Margin, ...]
    row_norm: float

    @classmethod
    def learn(
        cls,
        inputs: Sequence[Input],
        *,
        k: object = None,
        bs: object = None,
        period: object = None,
        fx: object = False,
    ) -> Self:
        if len(inputs) > _MOST_MARGINS:
            raise FormulaError(f"it has {len(inputs)} margins, over the limit of {_MOST_MARGINS}.")
        effects = _margin_effects(inputs, k, bs, period)
        pairs = list(zip(effects, inputs, strict=True))
        _check_size(math.prod(coefficient_count(*pair) for pair in pairs))
        local = math.prod(effect.rows([each.sample[:1]], HOST).size for effect, each in pairs)
        compact = local > _MOST_LOCAL_COLUMNS
        margins = tuple(
            Margin.learn(*pair, centre=not cls.centred, compact=compact) for pair in pairs
        )
        margins = tuple(
            replace(margin, nullity=margin.size) if flag("fx", is_free) else margin
            for margin, is_free in zip(margins, one_for_each("fx", fx, len(margins)), strict=True)
        )
        if k is None and len(inputs) <= _MOST_MARGINS_WITH_TAILS:
            margins = tuple(
                m.with_tails(each, centre=not cls.centred) if _has_tails(m, each) else m
                for m, each in zip(margins, inputs, strict=True)
            )
        _check_size(math.prod(margin.size for margin in margins))
        norms = np.ones(len(probes(inputs[0].sample)))
        order = probes(np.lexsort([each.sample for each in inputs]))
        for margin, each in zip(margins, inputs, strict=True):
            if margin.size == 0:
                raise FormulaError(f"{each.name!r} takes one value only, so it has no interaction.")
            norms *= row_norms(margin.basis(each.sample[order]))
        return cls(margins, float(norms.max()) or 1.0)

    def basis(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        blocks = (Rows.dense(m.basis(x)) for m, x in zip(self.margins, columns, strict=True))
        return reduce(HOST.product, blocks).values

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        parts = (m.rows(x, backend) for m, x in zip(self.margins, columns, strict=True))
        return reduce(backend.product, parts)

    @cached_property
    def table(self) -> Table:
        return self._kronecker([margin.table for margin in self.margins])

    @property
    def penalties(self) -> list[np.ndarray]:
        penalties = []
        for j, penalty, factor in self._penalised():
            unit = np.ones if penalty.ndim == 1 else np.eye
            parts: list[np.ndarray] = [unit(margin.size) for margin in self.margins]
            parts[j] = penalty * factor
            penalties.append(reduce(np.kron, parts))
        return penalties

    def diagonal_form(self) -> DiagonalForm:
        sizes, diagonals = [margin.size for margin in self.margins], []
        for j, _, factor in self._penalised():
            parts: list[np.ndarray] = [np.ones(size) for size in sizes]
            parts[j] = self.margins[j].form.diagonals[0] * factor
            diagonals.append(reduce(np.kron, parts))
        rotation = self._kronecker([margin.form.rotation for margin in self.margins])
        return DiagonalForm(rotation, np.reshape(diagonals, (-1, math.prod(sizes))))

    def _penalised(self) -> list[tuple[int, np.ndarray, float]]:
        """The position, penalty and scale factor of each margin that has a penalty."""
        return [
            (j, margin.penalty, penalty_factor(margin.penalty, self.row_norm))
            for j, margin in enumerate(self.margins)
            if margin.penalty is not None
        ]

    def _kronecker(self, factors: Sequence[Table]) -> Table:
        if all(factor is None for factor in factors):
            return None
        if all(isinstance(factor, np.ndarray) for factor in factors):
            return reduce(np.kron, factors)
        parts = [
            scipy.sparse.eye_array(margin.size)
            if factor is None
            else scipy.sparse.csr_array(factor)
            for margin, factor in zip(self.margins, factors, strict=True)
        ]
        product = scipy.sparse.csr_array(reduce(scipy.sparse.kron, parts))
        is_small = math.prod(product.shape) < max(10 * product.nnz, 100_000)
        return product.toarray() if is_small else product

    def without_shortcut(self) -> Self | None:
        exact = [tabulating(margin.effect).without_shortcut() for margin in self.margins]
        if all(effect is None for effect in exact):
            return None
        margins = (
            margin if effect is None else replace(margin, effect=effect, dense=True)
            for margin, effect in zip(self.margins, exact, strict=True)
        )
        return replace(self, margins=tuple(margins))

    @property
    def penalises_constant(self) -> bool:
        return self.centred and any(margin.effect.penalises_constant for margin in self.margins)

    @property
    def group_inputs(self) -> tuple[int, ...]:
        return tuple(
            j for j, margin in enumerate(self.margins) if grouping(margin.effect).group_inputs
        )

    @property
    def periodic_inputs(self) -> tuple[int, ...]:
        return tuple(
            j for j, margin in enumerate(self.margins) if periodic(margin.effect).periodic_inputs
        )

    def cycle_along(self, position: int) -> Cycle | None:
        return periodic(self.margins[position].effect).cycle_along(0)

    @property
    def description(self) -> str:
        return " × ".join(m.effect.description or f"k={m.own_size}" for m in self.margins)


class TensorInteraction(Tensor):
    """The product of centred margins, which leaves out every main effect."""

    centred = False


def _check_size(size: int) -> None:
    if size > _MOST_COEFFICIENTS:
        raise FormulaError(
            f"its margins multiply to {size:,} coefficients, over the limit of "
            f"{_MOST_COEFFICIENTS:,}. Use smaller margins, or nn() for many inputs."
        )


def _has_tails(margin: Margin, column: Input) -> bool:
    """Whether it is the default curve of a plain column, with ends to lie beyond."""
    has_no_ends = grouping(margin.effect).group_inputs or periodic(margin.effect).periodic_inputs
    return column.margin is None and column.knots is None and not has_no_ends


def _usual_size(column: Input, margin_count: int) -> int | None:
    """Long tails use up knots, so their margin gets more, one at a time, while that stays cheap."""
    if column.knots is not None and len(column.knots) > 2:
        return None  # their number tells
    if margin_count > _MOST_MARGINS_WITH_TAILS or column.knots is not None:
        return _MARGIN_K
    return _MARGIN_K + math.ceil(_MOST_ADDED_KNOTS * skewedness(column.distinct))


def _margin_effects(inputs: Sequence[Input], k: object, bs: object, period: object) -> list[Effect]:
    """The margins that the formula wrote, and for bare columns those that the options describe."""
    bare = [each for each in inputs if each.margin is None]
    for name, value in (("k", k), ("bs", bs)):
        if value is not None and not bare:
            raise OptionError(f"every margin is an effect, so give {name} inside them.", name)
    classes = [smooth_class(each, 1) for each in one_for_each("bs", bs, len(bare))]
    sizes = [
        _usual_size(each, len(inputs)) if size is None else whole_number("k", size, 1, MOST_K)
        for each, size in zip(bare, one_for_each("k", k, len(bare)), strict=True)
    ]
    _check_size(math.prod(size or 1 for size in sizes))
    cycles = sum(issubclass(each, CyclicSpline) for each in classes)
    if period is not None and not cycles:
        raise OptionError('period applies only to margins with bs="cc" or bs="cp".', "period")
    periods = iter(one_for_each("period", period, cycles))
    learned = []
    for each, effect_class, size in zip(bare, classes, sizes, strict=True):
        if each.levels is not None and effect_class is not RandomEffect:
            raise FormulaError(
                f"{each.name!r} is a factor. Write by={each.name} for a surface a level, or the "
                f'margin s({each.name}, bs="re") for random ones.'
            )
        options: dict[str, object] = {} if effect_class is RandomEffect else {"k": size}
        if issubclass(effect_class, CyclicSpline):
            options["period"] = next(periods)
        effect = effect_class.learn([each], **options)
        if k is None and size and each.knots is None and isinstance(effect, CubicSpline):
            # With so few knots, even a near outlier would stretch a quarter of the curve.
            axis = Warp.if_uneven(each.distinct)
            effect = effect.rebuilt(each, axis, size)
        learned.append(effect)
    return [learned.pop(0) if each.margin is None else each.margin for each in inputs]
