"""Expressions over columns, and the only functions that they may hold."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from nept_gam.formula.syntax import NAME

ELEMENTWISE: dict[str, tuple[int, Callable[..., Any]]] = {
    "+": (2, np.add),
    "-": (2, np.subtract),
    "*": (2, np.multiply),
    "/": (2, np.divide),
    "^": (2, np.power),
    "%": (2, np.mod),
    "//": (2, np.floor_divide),
    "pmin": (2, np.minimum),
    "pmax": (2, np.maximum),
    "atan2": (2, np.arctan2),
    "negative": (1, np.negative),
    "log": (1, np.log),
    "log2": (1, np.log2),
    "log10": (1, np.log10),
    "log1p": (1, np.log1p),
    "exp": (1, np.exp),
    "expm1": (1, np.expm1),
    "sqrt": (1, np.sqrt),
    "abs": (1, np.abs),
    "sign": (1, np.sign),
    "floor": (1, np.floor),
    "ceiling": (1, np.ceil),
    "round": (1, np.rint),
    "sin": (1, np.sin),
    "cos": (1, np.cos),
    "tan": (1, np.tan),
    "asin": (1, np.arcsin),
    "acos": (1, np.arccos),
    "atan": (1, np.arctan),
    "sinh": (1, np.sinh),
    "cosh": (1, np.cosh),
    "tanh": (1, np.tanh),
    "asinh": (1, np.arcsinh),
    "logit": (1, special.logit),
    "expit": (1, special.expit),
}
"""Operations on numbers, with how many arguments each takes."""

CLOSED_END, IS_OPEN_END = OPEN_ENDS = "closed_end", "is_open_end"
"""What Surv() makes of an end that may be missing or infinite: its value or 0, and a flag."""

SEVERAL_COLUMNS = ("poly", "ns", "bs")
TRANSFORMS = (*SEVERAL_COLUMNS, "scale")
"""Functions of one input that may learn constants from the training rows."""


@dataclass(frozen=True)
class Expression:
    """A value for each row. Two expressions are equal if they mean the same, however spelled."""

    operation: str  # "column", "constant", an operator or a function
    arguments: tuple["Expression", ...] = ()
    value: str | float | int | None = None  # a column's name or a constant
    name: str = field(default="", compare=False)  # the text to show

    @classmethod
    def column(cls, name: str) -> "Expression":
        return cls("column", (), name, name)

    @classmethod
    def constant(cls, value: str | float) -> "Expression":
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
            value = int(value)
        return cls("constant", (), value, repr(value))

    @classmethod
    def crossing(cls, factors: Sequence["Expression"]) -> "Expression":
        """The factor whose levels are the combinations of these that occur."""
        name = ":".join(part.name for part in factors)
        return cls(":", tuple(factors), name=name) if len(factors) > 1 else factors[0]

    @property
    def recipe(self) -> "Expression | None":
        """For a column of earlier values, which is added to the caller's table: how it is made."""
        return self.arguments[0] if self.operation == "column" and self.arguments else None

    @property
    def plain_column(self) -> str | None:
        """The data column's name, if it is only that column, or that read as levels."""
        inner = self.arguments[0] if self.operation == "C" else self
        return str(inner.value) if inner.operation == "column" else None

    @cached_property
    def key(self) -> str:
        """Canonical text: the same for equal expressions and different for all others."""
        if self.operation == "constant":
            return repr(self.value)
        if self.operation == "column":
            name = str(self.value)
            escaped = name.replace("\\", "\\\\").replace("`", "\\`")
            return name if self.recipe or NAME.fullmatch(name) else f"`{escaped}`"
        keys = [argument.key for argument in self.arguments]
        if len(keys) == 2 and not self.operation.isidentifier():
            return f"({keys[0]} {self.operation} {keys[1]})"
        return f"{self.operation}({', '.join(keys)})"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        if self.operation == "column":
            return (str(self.value),)
        return tuple(dict.fromkeys(name for part in self.arguments for name in part.columns))

    def walk(self) -> Iterator["Expression"]:
        """The expressions inside it, innermost first, and then itself."""
        for argument in self.arguments:
            yield from argument.walk()
        yield self

    def as_factor(self) -> "Expression":
        """The same values read as levels, under the same name."""
        return self if self.operation == "C" else Expression("C", (self,), name=self.name)
