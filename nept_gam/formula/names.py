"""`name=`, by which a formula gives a term its label."""

import unicodedata
from dataclasses import replace

from nept_gam.formula.literals import LiteralReader
from nept_gam.formula.syntax import Node

MAX_NAME = 200  # characters; two lines of a table
MISPLACED_NAME = "name= labels a whole term, so it goes on the outermost call of one."
# Rows that tables have beside those of terms, and what stands before the terms of scale_formula.
_RESERVED, _SCALE_PREFIX = ("Intercept", "scale", "parametric", "(all terms)"), "scale: "


def split_name(reader: LiteralReader, node: Node) -> tuple[Node, Node | None]:
    """`f(x, name="a")` or `(x, name="a")` without its name, and that keyword, if it has one."""
    if node.kind not in ("call", "list"):
        return node, None
    positional, keywords = reader.split(node)
    keyword = keywords.get("name")
    if keyword is None or (node.text == "Q" and not positional):  # that is its column's
        return node, None
    others = tuple(child for child in node.children if child is not keyword)
    if node.kind == "call":
        return replace(node, children=others), keyword
    if len(others) != 1 or others[0].kind not in ("sum", "bar", "bars"):
        raise reader.error(node, 'Brackets take one term and its name, as in (a:b, name="both").')
    return others[0], keyword


def call_text(text: str, node: Node) -> str:
    """A call with only the arguments that it has left."""
    arguments = ", ".join(text[child.start : child.end] for child in node.children)
    return " ".join(f"{node.text}({arguments})".split())


def read_name(reader: LiteralReader, keyword: Node) -> str:
    name = reader.literal(keyword.children[0])
    if not isinstance(name, str) or not name.strip():
        raise reader.error(keyword, 'A name is text in quotes, as in name="weather".')
    if len(name) > MAX_NAME:
        raise reader.error(keyword, f"This name is over the limit of {MAX_NAME} characters.")
    if any(unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") for c in name):
        raise reader.error(keyword, "A name is one line of text, with no control characters.")
    if name in _RESERVED or name.startswith(_SCALE_PREFIX):
        taken = name if name in _RESERVED else _SCALE_PREFIX
        raise reader.error(
            keyword, f"Tables use {taken!r} for something else. Choose another name."
        )
    return name
