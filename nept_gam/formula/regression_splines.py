"""The arguments of ns() and bs(), and how an expression holds them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from nept_gam.formula.expression import Expression
from nept_gam.formula.literals import LiteralReader
from nept_gam.formula.syntax import Node

PARAMETERS = {
    "ns": ("x", "df", "knots", "intercept", "Boundary.knots"),
    "bs": ("x", "df", "knots", "degree", "intercept", "Boundary.knots"),
}
MAX_COLUMNS = 500  # they are held for every row; twenty a year over a long daily series
MAX_DEGREE = 10  # far above the usual three


@dataclass(frozen=True)
class SplineSettings:
    degree: int
    intercept: bool
    placed: int  # how many interior knots go at quantiles
    boundary: tuple[float, ...]  # two values, or none for the range of the data
    knots: tuple[float, ...]  # the interior ones that were given

    @property
    def constants(self) -> list[Any]:
        """The expression's arguments after its input. Saved models hold them."""
        head = [self.degree, int(self.intercept), self.placed, len(self.boundary)]
        return [*head, *self.boundary, *self.knots]

    @classmethod
    def of(cls, expression: Expression) -> Self:
        values: list[Any] = [argument.value for argument in expression.arguments[1:]]
        degree, intercept, placed, count, *rest = values
        return cls(degree, bool(intercept), placed, tuple(rest[:count]), tuple(rest[count:]))

    @classmethod
    def read(cls, reader: LiteralReader, name: str, bound: Mapping[str, Node]) -> Self:
        given = {
            key: node
            for key, node in bound.items()
            if key != "x" and reader.literal(node) is not None
        }
        degree = reader.whole(given.get("degree"), "The degree", 3, 1, MAX_DEGREE)
        intercept = reader.flag(given.get("intercept"), False)
        least = (degree if name == "bs" else 1) + intercept
        df = reader.whole(given.get("df"), "df", least, least, MAX_COLUMNS)
        boundary, knots = (_numbers(reader, given.get(key)) for key in ("Boundary.knots", "knots"))
        if "Boundary.knots" in given and (len(boundary) != 2 or boundary[0] == boundary[1]):
            raise reader.error(given["Boundary.knots"], "Expected two different numbers.")
        if "knots" in given and "df" in given and df != least + len(knots):
            raise reader.error(given["df"], f"These knots give df={least + len(knots)}. Omit df.")
        return cls(degree, intercept, 0 if "knots" in given else df - least, boundary, knots)


def _numbers(reader: LiteralReader, node: Node | None) -> tuple[float, ...]:
    if node is None:
        return ()
    value = reader.plain_literal(node)
    values = value if isinstance(value, tuple) else (value,)
    if len(values) > MAX_COLUMNS:
        raise reader.error(node, f"These are over the limit of {MAX_COLUMNS} knots.")
    if not all(type(each) in (int, float) and math.isfinite(each) for each in values):
        raise reader.error(node, "Expected finite numbers, as in c(2, 5).")
    return tuple(sorted(values))
