"""Which two of an effect's inputs belong together in a plot."""

from collections.abc import Sequence

from nept_gam.effects.factor_smooth import FactorSmooth, ZeroSumSmooth
from nept_gam.effects.sphere import Sphere
from nept_gam.effects.tensor import Tensor


def plane_of(effect: object, are_numbers: Sequence[bool]) -> list[int]:
    """Their positions, across and then up; none if no two are singled out."""
    numbers = [j for j, is_number in enumerate(are_numbers) if is_number]
    parts: Sequence[tuple[object, Sequence[int]]] = []
    if isinstance(effect, Tensor):
        parts = [(margin.effect, own) for margin, own in effect.positions] + [(effect, numbers)]
    elif isinstance(effect, ZeroSumSmooth) and len(numbers) == 1:  # a curve for each level
        return [*numbers, are_numbers.index(False)]
    elif isinstance(effect, FactorSmooth | ZeroSumSmooth):
        parts = [(effect.curve, numbers)]
    elif isinstance(effect, Sphere):
        parts = [(effect, numbers)]
    for part, own in parts:
        if len(own) == 2 and {*own} <= {*numbers}:
            return list(own[::-1] if isinstance(part, Sphere) else own)
    return []
