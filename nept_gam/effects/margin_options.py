"""From the options of a tensor product to its margins."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from nept_gam.backends import HOST
from nept_gam.effects.base import Effect, Input
from nept_gam.effects.margin import Margin, coefficient_count
from nept_gam.effects.options import OptionError, flag, one_for_each, options_of, whole_number
from nept_gam.effects.radial import Radial
from nept_gam.effects.random_effect import RandomEffect
from nept_gam.effects.roles import grouping, periodic
from nept_gam.effects.smooth import smooth_class
from nept_gam.effects.spline import CubicSpline
from nept_gam.effects.spline_knots import MOST_K
from nept_gam.effects.warp import Warp, skewedness
from nept_gam.errors import FormulaError

_MARGIN_K = 5  # for each input, as in mgcv
_MOST_MARGINS_WITH_TAILS = 3  # with more, two functions on each multiply the size too much
_MOST_ADDED_KNOTS = 3  # for the most skewed input
_MOST_MARGINS = 8  # of three functions each, a ninth would pass the next limit
_MOST_COEFFICIENTS = 10_000  # a dense matrix of that size takes 800 MB
_MOST_LOCAL_COLUMNS = 4000  # beyond this R'R costs more than local rows save
_THIN_PLATE_IF_SEVERAL = ("cr", "cs", "ps", "cp")  # as in mgcv, so that one bs serves all margins

_Inputs = Sequence[Input]


@dataclass(frozen=True)
class MarginOptions:
    """As the formula gave them: one value for all the margins that take it, or one for each."""

    k: object
    bs: object
    d: object
    m: object
    xt: object
    period: object
    fx: object = False

    def margins(self, inputs: _Inputs, *, on_grid: bool, mc: object = False) -> tuple[Margin, ...]:
        """`mc` says which of them are centred."""
        groups = _grouped(inputs, self.d)
        centres = one_for_each("mc", mc, len(groups))
        if any(each not in (True, False) for each in centres):
            raise OptionError(f"mc must be TRUE or FALSE for each margin, not {mc!r}.", "mc")
        effects, are_usual = self._effects(groups)
        pairs = list(zip(effects, groups, strict=True))
        _check_size(math.prod(coefficient_count(*pair) for pair in pairs))
        local = math.prod(e.rows([x.sample[:1] for x in own], HOST).size for e, own in pairs)
        margins, compact = [], local > _MOST_LOCAL_COLUMNS
        choices = zip(
            pairs, centres, one_for_each("fx", self.fx, len(groups)), are_usual, strict=True
        )
        for (effect, own), centre, is_free, is_usual in choices:
            margin = Margin.learn(
                effect, own, centre=bool(centre), compact=compact, on_grid=on_grid
            )
            if flag("fx", is_free):
                margin = replace(margin, nullity=margin.size)
            if is_usual and len(groups) <= _MOST_MARGINS_WITH_TAILS and _has_ends(effect):
                margin = margin.with_tails(own[0], centre=bool(centre))
            if margin.size == 0:
                raise FormulaError(
                    f"{own[0].name!r} takes one value only, so it has no interaction."
                )
            margins.append(margin)
        _check_size(math.prod(margin.size for margin in margins))
        return tuple(margins)

    def _effects(self, groups: Sequence[_Inputs]) -> tuple[list[Effect], list[bool]]:
        """Those that the formula wrote, and for bare columns those that the options describe.

        The second list marks the usual ones: on one bare column, with neither k nor knots given.
        """
        bare = [own for own in groups if own[0].margin is None]
        for name in ("k", "bs", "m", "xt"):
            if getattr(self, name) is not None and not bare:
                raise OptionError(f"every margin is an effect, so give {name} inside them.", name)
        bases = one_for_each("bs", self.bs, len(bare))
        classes = [_margin_class(bs, own) for bs, own in zip(bases, bare, strict=True)]
        sizes = one_for_each("k", self.k, len(bare))
        _check_size(math.prod(whole_number("k", k, 1, MOST_K) for k in sizes if k is not None))
        given = zip(bare, classes, sizes, self._passed(classes), strict=True)
        learned = [_learned(*each, len(groups)) for each in given]
        pairs = [learned.pop(0) if x.margin is None else (x.margin, False) for x, *_ in groups]
        return [effect for effect, _ in pairs], [is_usual for _, is_usual in pairs]

    def _passed(self, classes: Sequence[type[Effect]]) -> list[dict[str, object]]:
        """The bs, m, xt and period that each class is to get."""
        cyclic = ["period" in options_of(each) for each in classes]
        if self.period is not None and not any(cyclic):
            raise OptionError('period applies only to margins with bs="cc" or bs="cp".', "period")
        periods = iter(one_for_each("period", self.period, sum(cyclic)))
        columns = {
            "bs": one_for_each("bs", self.bs, len(classes)),
            "m": one_for_each("m", self.m, len(classes)),
            "xt": one_for_each("xt", unnamed(self.xt, len(classes)), len(classes)),
            "period": [next(periods) if each else None for each in cyclic],
        }
        passed: list[dict[str, object]] = [{} for _ in classes]
        for name, values in columns.items():
            for own, effect_class, value in zip(passed, classes, values, strict=True):
                if name in options_of(effect_class) and not _is_absent(value):
                    own[name] = value
        if self.xt is not None and not any("xt" in own for own in passed):
            raise OptionError('none of its margins takes xt, as those of bs="tp" do.', "xt")
        return passed


def _grouped(inputs: _Inputs, d: object) -> list[_Inputs]:
    """The inputs of each margin."""
    given = (1,) * len(inputs) if d is None else d if isinstance(d, tuple | list) else (d,)
    counts = [whole_number("d", each, 1, len(inputs)) for each in given]
    if sum(counts) != len(inputs):
        raise OptionError(
            f"d is the number of inputs in each margin, so it must add up to {len(inputs)}, not "
            f"{sum(counts)}.",
            "d",
        )
    if len(counts) > _MOST_MARGINS:
        raise FormulaError(f"it has {len(counts)} margins, over the limit of {_MOST_MARGINS}.")
    groups = [inputs[end - n : end] for n, end in zip(counts, accumulate(counts), strict=True)]
    if any(each.margin is not None for own in groups if len(own) > 1 for each in own):
        raise OptionError("a margin that is written as an effect must have a 1 in d.", "d")
    return groups


def _margin_class(bs: object, inputs: _Inputs) -> type[Effect]:
    is_replaced = len(inputs) > 1 and bs in _THIN_PLATE_IF_SEVERAL
    effect_class = smooth_class(None if is_replaced else bs, len(inputs))
    for each in inputs:
        if each.levels is not None and not effect_class.takes_factors:
            raise FormulaError(
                f"{each.name!r} is a factor. Write by={each.name} for a surface a level, or the "
                f'margin s({each.name}, bs="re") for random ones.'
            )
    return effect_class


def _learned(
    inputs: _Inputs, effect_class: type[Effect], k: object, options: dict[str, object], count: int
) -> tuple[Effect, bool]:
    """One of `count` margins, and whether it is a usual one."""
    if effect_class is RandomEffect:
        return effect_class.learn(inputs), False
    first = inputs[0]
    is_usual = k is None and len(inputs) == 1 and first.levels is None and first.knots is None
    size = _usual_size(first, count) if is_usual else _MARGIN_K ** len(inputs)
    size = min(size, len(first.levels)) if first.levels else size
    if k is None and (knots := first.knots) is not None and len(knots) > 2:
        k = (
            min(size, len(knots)) if issubclass(effect_class, Radial) else None
        )  # they tell a spline's
    elif k is None:
        k = size
    effect = effect_class.learn([replace(each, in_margin=True) for each in inputs], k=k, **options)
    if is_usual and isinstance(effect, CubicSpline):
        # With so few knots, even a near outlier would stretch a quarter of the curve.
        effect = effect.rebuilt(first, Warp.if_uneven(first.distinct), size)
    return effect, is_usual


def unnamed(xt: object, count: int) -> object:
    """R lets a list with an entry for each margin name them, as in list(region=list(…), t=NULL)."""
    is_each = isinstance(xt, Mapping) and len(xt) == count > 1
    if isinstance(xt, Mapping) and is_each:
        is_each = all(each is None or isinstance(each, Mapping) for each in xt.values())
    return tuple(xt.values()) if isinstance(xt, Mapping) and is_each else xt


def _is_absent(value: object) -> bool:
    return value is None or (isinstance(value, tuple | list) and not value)


def _has_ends(effect: Effect) -> bool:
    return not (grouping(effect).group_inputs or periodic(effect).periodic_inputs)


def _usual_size(column: Input, margin_count: int) -> int:
    """Long tails use up knots, so their margin gets more, one at a time, while that stays cheap."""
    if margin_count > _MOST_MARGINS_WITH_TAILS:
        return _MARGIN_K
    return _MARGIN_K + math.ceil(_MOST_ADDED_KNOTS * skewedness(column.distinct))


def _check_size(size: int) -> None:
    if size > _MOST_COEFFICIENTS:
        raise FormulaError(
            f"its margins multiply to {size:,} coefficients, over the limit of "
            f"{_MOST_COEFFICIENTS:,}. Use smaller margins, or nn() for many inputs."
        )
