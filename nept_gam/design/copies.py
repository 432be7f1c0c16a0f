"""Inputs that are one quantity in two units. Penalties would let both be fitted in silence."""

from collections.abc import Iterator

import numpy as np

from nept_gam.design.terms import Design, Term
from nept_gam.design.training import TrainingRows
from nept_gam.effects.spline import Spline

_LEAST_ROWS, _MOST_ROWS = 10, 2000  # fewer could agree by chance, and more add nothing
_ROUNDING = 1e-6  # that of a copy stored in float32 or as text


def copied_inputs(design: Design, rows: TrainingRows) -> Iterator[tuple[str, str]]:
    """Pairs of keys, from different data columns, of which each is linear in the other."""

    def numbers(keys: tuple[str, ...]) -> list[str]:
        variables = ((key, rows.variables[key]) for key in keys)
        return [k for k, v in variables if v.levels is None and v.width == 1 and not v.is_flag]

    def has_free_line(term: Term) -> bool:
        effect = design.effect(term)
        return isinstance(effect, Spline) and not (term.selects or effect.penalises_constant)

    # A spline's free line is aliased with that of a copy, which is found without a sample.
    others = (term for term in design.smooths if not has_free_line(term))
    if rows.count < _LEAST_ROWS or not any(numbers(design.blocks[t.block].keys) for t in others):
        return
    sample = rows.sample(_MOST_ROWS)
    keys = dict.fromkeys(key for block in design.blocks for key in numbers(block.keys))
    shapes = {key: _without_units(sample[key]) for key in keys if np.ptp(sample[key]) > 0}
    sizes = np.array([np.abs(shape).mean() for shape in shapes.values()])
    alike = np.triu(np.isclose(sizes[:, None], sizes, rtol=_ROUNDING, atol=_ROUNDING), 1)
    found = set()
    for a, b in np.array(list(shapes), object)[np.argwhere(alike)]:
        columns = (set(rows.variables[key].expression.columns) for key in (a, b))
        if b in found or set.intersection(*columns):
            continue
        if any(np.allclose(shapes[a], s * shapes[b], _ROUNDING, _ROUNDING) for s in (1, -1)):
            found.add(b)
            yield a, b


def _without_units(values: np.ndarray) -> np.ndarray:
    """By quartiles, since an outlier that two columns share would hide all their differences."""
    low, high = np.quantile(np.unique(values), [0.25, 0.75])
    return (values - (low + high) / 2) / (high - low)
