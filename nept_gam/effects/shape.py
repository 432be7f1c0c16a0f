"""The shapes that a curve can be held to, and their names in a formula."""

from typing import NamedTuple

from nept_gam.effects.options import OptionError
from nept_gam.errors import suggestion


class Shape(NamedTuple):
    """The signs of the first two derivatives, with 0 for one that is free."""

    slope: int
    bend: int

    def __str__(self) -> str:
        own = (Shape(self.slope, 0), Shape(0, self.bend))
        return " and ".join(word for word, shape in _WORDS.items() if shape in own)


_WORDS = {
    "increasing": Shape(1, 0),
    "decreasing": Shape(-1, 0),
    "convex": Shape(0, 1),
    "concave": Shape(0, -1),
}
SHAPES = {
    "mpi": Shape(1, 0),
    "mpd": Shape(-1, 0),
    "cx": Shape(0, 1),
    "cv": Shape(0, -1),
    "micx": Shape(1, 1),
    "micv": Shape(1, -1),
    "mdcx": Shape(-1, 1),
    "mdcv": Shape(-1, -1),
}
"""By scam's name for the basis."""


def basis_for(shape: object, bs: object) -> object:
    """The `bs` that means the same as these two options."""
    if shape is None:
        return bs
    if bs not in (None, "cr"):
        raise OptionError(
            f"a curve with a shape has a cubic spline basis of its own. Leave out bs={bs!r}, or "
            "the shape.",
            "shape",
        )
    words = shape if isinstance(shape, tuple) and shape else (shape,)
    for word in words:
        if not isinstance(word, str) or word not in _WORDS:
            raise OptionError(f"there is no shape {word!r}. {suggestion(word, _WORDS)}", "shape")
    slopes, bends = ([sign for word in words if (sign := _WORDS[word][j])] for j in (0, 1))
    if len(slopes) > 1 or len(bends) > 1:
        raise OptionError(
            'shape takes one of "increasing" and "decreasing", one of "convex" and "concave", or '
            f"one of each, not {list(words)}.",
            "shape",
        )
    return next(name for name, each in SHAPES.items() if each == (sum(slopes), sum(bends)))
