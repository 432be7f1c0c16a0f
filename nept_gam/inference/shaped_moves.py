"""How a term with a shape continues where it has no data, so that it keeps that shape."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nept_gam.backends import HOST, Backend
from nept_gam.backends.arrays import picked
from nept_gam.data import Variable
from nept_gam.domain import Extent
from nept_gam.domain.extents import TAME, Outside
from nept_gam.effects.roles import periodic, shaped
from nept_gam.inference.stand_ins import Move
from nept_gam.model.fitted import Fitted

_ROUNDING = 1e-11  # of the largest coefficient; a slope that is held at zero gives no more


def keeping_shapes(
    move: Move,
    fitted: Fitted,
    extent: Extent,
    outside: Outside,
    columns: Mapping[str, np.ndarray],
    on: Backend = HOST,
) -> Move:
    """As much of the usual `move` as does no harm."""
    block, x = fitted.design.blocks[extent.block], outside.values
    shapes, position = shaped(block.source).input_shapes, block.keys.index(extent.axis.key)
    if extent.rule == "constant":
        return move
    if shapes.keys() - {position}:
        # Within its range, each curve along another input is an average of some with the shape.
        first = x if extent.axis.periodic else _within(fitted.variable(block.keys[position]), x)
    elif extent.rule != TAME:
        if not shapes[position].bend:
            return move
        first = x
    else:
        # Levelling off is a bend, which a convex curve can make only on its way down.
        levels_off = ~outside.in_gap
        if bend := shapes[position].bend:
            levels_off &= bend * _outward_rises(fitted, extent, outside, columns, on) <= 0
        first = np.where(levels_off, move.first, x)
    return replace(move, first=first, second=first, shares=np.zeros(len(x)))


def _within(variable: Variable, x: np.ndarray) -> np.ndarray:
    return x.clip(variable.low, variable.high)


def _outward_rises(
    fitted: Fitted, extent: Extent, outside: Outside, columns: Mapping[str, np.ndarray], on: Backend
) -> np.ndarray:
    """Of each row's curve, along the line on which it leaves the input's range on that side."""
    design, key, count = fitted.design, extent.axis.key or "", len(outside.rows)
    block, variable = design.blocks[extent.block], fitted.variable(key)
    own = {each: picked(columns[each], outside.rows) for each in block.all_keys}
    for position, each in enumerate(block.keys):
        if position not in periodic(block.source).periodic_inputs:
            own[each] = _within(fitted.variable(each), own[each])
    if block.by is not None and not block.by_levels:
        own[block.by] = np.ones(count)
    raw = design.to_raw.lift(fitted.posterior.beta[:, None])[design.raw_starts[extent.block] :]
    coefficients = np.ascontiguousarray(block.lift(raw[: block.count]))
    ends, sides = np.array([variable.low, variable.high]), np.isfinite(outside.left) * 1
    near, far = (
        on.multiply(block.rows(own | {key: on.constant(each)[sides]}, count, on), coefficients)[
            :, 0
        ]
        for each in (ends, 2 * ends - ends[::-1])
    )
    rounding = _ROUNDING * np.abs(fitted.posterior.beta).max()
    return np.where(np.abs(far - near) > rounding, far - near, 0)
