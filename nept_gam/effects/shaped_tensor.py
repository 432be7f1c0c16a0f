"""Tensor products with a shape along some margins.

Where the other margins' local functions are never negative, the surface along one input is an
average of a few curves, one for each product of those. It has the shape if they all do.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from nept_gam.backends import HOST
from nept_gam.effects.base import Effect, Input
from nept_gam.effects.margin import Margin
from nept_gam.effects.options import OptionError, one_for_each
from nept_gam.effects.roles import Shaped, shaped
from nept_gam.effects.shape import Shape, basis_for
from nept_gam.effects.shaped_spline import SHAPED_BASES
from nept_gam.effects.spline import Spline
from nept_gam.effects.tensor import Tensor
from nept_gam.errors import FormulaError

_MARGIN_K = 7  # as in scam; it has the knots of a plain margin's five functions
_MOST_INEQUALITIES = 1500  # the bands solve hundreds of problems, each of that size
SURFACES = {
    "tedmi": ("mpi", "mpi"),
    "tedmd": ("mpd", "mpd"),
    "tesmi1": ("mpi", None),
    "tesmi2": (None, "mpi"),
    "tesmd1": ("mpd", None),
    "tesmd2": (None, "mpd"),
    "tescx": (None, "cx"),
    "tescv": (None, "cv"),
}
"""By scam's name for a surface, the bases of its margins."""


class ShapedTensor(Tensor, Shaped):
    """Its margins are splines, of one input each."""

    @property
    def input_shapes(self) -> dict[int, Shape]:
        return {
            j: s for j, m in enumerate(self.margins) for s in shaped(m.effect).input_shapes.values()
        }

    @cached_property
    def inequalities(self) -> np.ndarray:
        return np.vstack([reduce(np.kron, factors) for factors in self.factors()])

    def factors(self) -> list[list[np.ndarray]]:
        """For each shape, the matrices whose Kronecker product is its inequalities."""
        return [
            [_inequalities(m) if i == j else _to_local(m) for i, m in enumerate(self.margins)]
            for j in self.input_shapes
        ]


def _inequalities(margin: Margin) -> np.ndarray:
    own = shaped(margin.effect).inequalities
    return own if margin.change is None else own @ margin.change


def _to_local(margin: Margin) -> np.ndarray:
    table = replace(margin, dense=False).table
    return np.eye(margin.size) if table is None else table


def asks_for_shape(options: Mapping[str, object]) -> bool:
    """Whether a call with these options does, by `shape` or by one of scam's names."""
    bases = bs if isinstance(bs := options.get("bs"), tuple) else (bs,)
    is_named = any(str(each) in SHAPED_BASES or str(each) in SURFACES for each in bases)
    return is_named or options.get("shape") is not None


def margin_shapes(inputs: Sequence[Input], options: Mapping[str, object]) -> dict[str, object]:
    """The options of a tensor product, with `shape` turned into the `bs` that means the same."""
    options, plain = dict(options), sum(each.margin is None for each in inputs)
    if "d" in options and asks_for_shape(options):
        raise OptionError("beside a shape, each margin has one input. Leave out d.", "d")
    if (shape := options.pop("shape", None)) is not None:
        if not plain:
            raise OptionError("every margin is an effect, so give shape inside them.", "shape")
        bases = one_for_each("bs", options.get("bs"), plain)
        options["bs"] = tuple(map(basis_for, one_for_each("shape", shape, plain), bases))
    bases = bs if isinstance(bs := options.get("bs"), tuple) else (bs,)
    if any(marks := [str(each) in SHAPED_BASES for each in bases]):
        sizes, marked = one_for_each("k", options.get("k"), plain), one_for_each("bs", marks, plain)
        pairs = zip(sizes, marked, strict=True)
        options["k"] = tuple(_MARGIN_K if k is None and mark else k for k, mark in pairs)
    return options


def with_shapes(effect: Effect, inputs: Sequence[Input]) -> Effect:
    """A tensor product that keeps its margins' shapes. Any other effect is returned as it is."""
    if not isinstance(effect, Tensor) or not any(
        shaped(m.effect).input_shapes for m in effect.margins
    ):
        return effect
    if type(effect) is not Tensor:
        raise FormulaError(
            "a shape belongs to a whole surface, main effects included. Write it as one te()."
        )
    for margin, column in zip(effect.margins, inputs, strict=False):
        own, ends = margin.effect, column.distinct[[0, -1]]
        if not isinstance(own, Spline) or own.rows([ends], HOST).values.min() < -1e-9:
            remedy = f"Write by={column.name}" if column.levels else 'Use bs="cr", "ps" or "cc"'
            raise FormulaError(
                f"beside a margin with a shape, that of {column.name!r} must be a spline whose "
                f"knots cover the data. {remedy}."
            )
    # A step for far-out values has no place in such an average.
    margins = (replace(m, tails=(), dense=False) if m.tails else m for m in effect.margins)
    tensor = ShapedTensor(tuple(margins), effect.row_norm)
    if len(tensor.input_shapes) > 1 and any(shape.bend for shape in tensor.input_shapes.values()):
        raise FormulaError(
            "a convex or concave margin goes on along its tangents beyond the data, and those "
            "would cross and lose any shape along another margin. Keep one of the shapes, or "
            'use only "increasing" and "decreasing".'
        )
    count = sum(int(np.prod([len(each) for each in factors])) for factors in tensor.factors())
    if count > _MOST_INEQUALITIES:
        raise FormulaError(
            f"its shapes take {count:,} inequalities, over the limit of {_MOST_INEQUALITIES:,}. "
            "Use smaller margins."
        )
    return tensor
