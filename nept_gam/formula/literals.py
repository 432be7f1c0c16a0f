"""The values of options: constants, lists and arithmetic, or objects that the caller named."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.errors import FormulaError, suggestion
from nept_gam.formula.expression import ELEMENTWISE
from nept_gam.formula.syntax import Node, marked
from nept_gam.formula.unsupported import FUNCTIONS

NUMBERS = {"pi": math.pi, "np.pi": math.pi, "math.pi": math.pi, "np.e": math.e, "math.e": math.e}
TRUTHS = {"TRUE": True, "True": True, "T": True, "FALSE": False, "False": False, "F": False}
CONSTANTS = {**NUMBERS, **TRUTHS, "NULL": None, "None": None, "NA": None}


class Options(dict[str, Any]):
    """A call's options. An array among them equals only itself."""

    def __eq__(self, other: object) -> bool:
        try:
            return super().__eq__(other)
        except ValueError:
            return False

    def __ne__(self, other: object) -> bool:
        return not self == other


def plain(value: Any) -> Any:
    """A list or an array as the formula would have written it, and anything else as it is."""
    if isinstance(value, np.generic | np.ndarray | pd.Series | pd.Index):
        value = value.tolist()
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value


def is_plain(value: Any) -> bool:
    """Whether a formula could have written it."""
    if isinstance(value, tuple | dict):
        return all(map(is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, int | float | str)


class LiteralReader:
    """Reads the parts of a formula that hold no column."""

    def __init__(self, text: str, objects: Mapping[str, Any]) -> None:
        self.text, self.objects = text, objects

    def error(self, node: Node, message: str) -> FormulaError:
        return marked(self.text, node.start, node.end, message)

    def function_name(self, node: Node) -> str:
        return node.text

    def split(self, node: Node) -> tuple[list[Node], dict[str, Node]]:
        """A call's positional arguments, and its keywords by name."""
        keywords: dict[str, Node] = {}
        for child in node.children:
            if child.kind == "keyword" and keywords.setdefault(child.text, child) is not child:
                raise self.error(child, f"{child.text}= is given twice.")
        return [child for child in node.children if child.kind != "keyword"], keywords

    def bind(self, node: Node, parameters: Sequence[str], required: int) -> dict[str, Node]:
        """A call's arguments by parameter."""
        positional, keywords = self.split(node)
        for name, keyword in keywords.items():
            if name not in parameters:
                advice = suggestion(name, parameters)
                raise self.error(keyword, f"{node.text}() has no option {name!r}. {advice}")
        free = [name for name in parameters if name not in keywords]
        bound = {name: keyword.children[0] for name, keyword in keywords.items()}
        bound.update(zip(free, positional, strict=False))
        if len(positional) > len(free) or not bound.keys() >= set(parameters[:required]):
            optional = "".join(f"[, {name}]" for name in parameters[required:])
            usage = f"{node.text}({', '.join(parameters[:required])}{optional})"
            raise self.error(node, f"Wrong number of arguments. Write {usage}.")
        return bound

    def literal(self, node: Node) -> Any:
        """None, a truth value, a number, text, a tuple or a dict of these, or a named object."""
        if node.kind == "text":
            return node.text
        if node.kind == "list" or (node.kind == "call" and node.text in ("c", "list")):
            return self.collection(node)
        if node.kind in ("name", "quoted"):
            return self.named(node)
        if node.kind != "number":
            return self.arithmetic(node)
        digits = node.text.removesuffix("L").replace("_", "")
        if not math.isfinite(value := float(digits)):
            raise self.error(node, "This number is too large.")
        if digits.isdigit():
            return int(digits.lstrip("0") or "0")
        return int(value) if node.text.endswith("L") and value.is_integer() else value

    def plain_literal(self, node: Node) -> Any:
        """One that holds only numbers and words, even if it is named in `objects`."""
        if not is_plain(value := plain(self.literal(node))):
            raise self.error(node, "Expected a number, text, a truth value or a list of those.")
        return value

    def flag(self, node: Node | None, default: bool) -> bool:
        if node is None:
            return default
        if not isinstance(value := self.literal(node), bool):
            raise self.error(node, "Expected TRUE or FALSE.")
        return value

    def whole(self, node: Node | None, what: str, default: int, least: int, most: int) -> int:
        if node is None:
            return default
        if (value := self.plain_literal(node)) not in range(least, most + 1):
            raise self.error(node, f"{what} is a whole number from {least} to a limit of {most}.")
        return int(value)

    def collection(self, node: Node) -> tuple[Any, ...] | dict[str, Any]:
        positional, keywords = self.split(node)
        if positional and keywords:
            raise self.error(node, "Name all the members of this list, or none of them.")
        if keywords:
            return {name: self.literal(keyword.children[0]) for name, keyword in keywords.items()}
        return tuple(map(self.literal, positional))

    def named(self, node: Node) -> Any:
        if node.text in self.objects:
            value = self.objects[node.text]
            return value.item() if isinstance(value, np.generic) else value
        if node.kind == "name" and node.text in CONSTANTS:
            return CONSTANTS[node.text]
        if node.kind == "name" and node.text in ("inf", "Inf"):
            return "inf"  # as text, which only an option that has a use for it accepts
        if self.objects:
            advice = suggestion(node.text, self.objects)
            raise self.error(node, f"objects= has no {node.text!r}. {advice}")
        raise self.error(
            node,
            f"An option cannot be the name {node.text!r} unless fit() is given its value, as in "
            f'objects={{"{node.text}": …}}. Put text in quotes: "{node.text}".',
        )

    def arithmetic(self, node: Node) -> float:
        name, operands = node.text, [*node.children]
        if node.kind == "call":
            name = self.function_name(node)
        elif node.kind == "prefix":
            operands.insert(0, replace(node, kind="number", text="0"))
        if name == ":":
            raise self.error(node, FUNCTIONS["seq"])
        if node.kind == "keyword" or ELEMENTWISE.get(name, (None,))[0] != len(operands):
            raise self.error(node, "Expected a number, text in quotes, TRUE, FALSE or a list.")
        values = [self.literal(operand) for operand in operands]
        if not all(type(value) in (int, float) for value in values):
            raise self.error(node, "Arithmetic in an option takes single numbers only.")
        with np.errstate(all="ignore"):
            result = float(ELEMENTWISE[name][1](*map(float, values)))
        if not math.isfinite(result):
            raise self.error(node, "This is not a finite number.")
        if not all(isinstance(value, int) for value in values):
            return result
        if name in ("+", "-", "*"):  # a float would round a long id, such as a negative ref=
            return int(ELEMENTWISE[name][1](*values, dtype=object))
        return int(result) if result.is_integer() else result
