"""A family from text such as "poisson" or "Gamma(link=log)", which is parsed and never run."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nept_gam.errors import ArgumentError, FormulaError, suggestion
from nept_gam.families.base import Family
from nept_gam.families.links import LINKS
from nept_gam.formula.literals import LiteralReader
from nept_gam.formula.syntax import Node, read_value
from nept_gam.formula.unsupported import FAMILIES

_POWER_LINKS = {0: "log", 0.5: "sqrt", 1: "identity"}


@dataclass(frozen=True)
class _InR:
    """One of R's families: `own` with these fields as its first argument, and then the link."""

    own: str
    argument: str | None = None
    fields: tuple[str, ...] = ()
    link: str | None = None  # R's default, where ours differs
    estimating: str | None = None  # if the argument is required, the family that estimates it
    fixed: Mapping[str, float] = field(default_factory=dict)  # arguments that cannot be changed
    weights_repeat: bool = False  # in R, while here they are precisions
    settings: Mapping[str, Any] = field(default_factory=dict)  # that make ours behave as R's


_IN_R = {
    "cox.ph": _InR("cox", settings={"ties": "breslow"}),
    "cnorm": _InR("censored_normal"),
    "Gamma": _InR("gamma", link="inverse"),
    "inverse.gaussian": _InR("inverse_gaussian", link="inverse_squared"),
    "nb": _InR("negative_binomial", "theta", ("theta",)),
    "negbin": _InR("negative_binomial", "theta", ("theta",), estimating="nb"),
    "negative.binomial": _InR("negative_binomial", "theta", ("theta",), estimating="nb"),
    "tw": _InR("tweedie", "theta", ("power",), fixed={"a": 1.01, "b": 1.99}, weights_repeat=True),
    "Tweedie": _InR("tweedie", "p", ("power",), estimating="tw", weights_repeat=True),
    "ziplss": _InR("hurdle_poisson"),
    "betar": _InR("beta", "theta", ("precision",), weights_repeat=True),
    "scat": _InR("student_t", "theta", ("df", "sigma"), fixed={"min.df": 3}, weights_repeat=True),
}
# R's families of classes: ours, the argument that counts them, and how many it leaves out.
_CLASSES_IN_R = {"multinom": ("multinomial", "K", 1), "ocat": ("ordinal", "R", 0)}


def from_text(text: str, classes: Mapping[str, type[Family]]) -> Family:
    """`classes` are the families by our own names, which come before R's."""
    if (name := name_in(text)) not in classes and name not in _IN_R | _CLASSES_IN_R:
        raise ArgumentError(
            f"Unknown family {name[:60]!r}. {suggestion(name, [*classes, *_IN_R], FAMILIES)}"
        )
    try:
        reader, node = LiteralReader(text, {}), read_value(text)
        if node.kind not in ("name", "call"):
            raise reader.error(node, "Expected one call, such as nb(theta=2).")
        if name in classes:
            return _own(reader, node, classes[name])
        if name in _CLASSES_IN_R:
            return _with_classes(reader, node, classes, *_CLASSES_IN_R[name])
        return _as_in_r(reader, node, _IN_R[name], classes)
    except FormulaError as error:
        raise ArgumentError(f"family=: {error}") from None


def name_in(text: str) -> str:
    return text.partition("(")[0].rpartition("::")[2].strip()


def own_name_if_weights_differ(text: str) -> str | None:
    """Our name for a family that R spells so, if weights mean something else there."""
    spelling = _IN_R.get(name_in(text))
    return spelling.own if spelling and spelling.weights_repeat else None


def _own(reader: LiteralReader, node: Node, kind: type[Family]) -> Family:
    values = {}
    if node.children:
        fields = inspect.signature(kind).parameters.values()
        names = [each.name for each in fields if each.kind is each.POSITIONAL_OR_KEYWORD]
        values = _arguments(reader, node, [*names, "link"])
    try:
        return kind(**values)
    except TypeError:
        fields = inspect.signature(kind).parameters.values()
        if not (needed := [f"{each.name}=..." for each in fields if each.default is each.empty]):
            raise
        raise ArgumentError(
            f"The family {node.text!r} needs values. "
            f"Write family={kind.__name__}({', '.join(needed)})."
        ) from None


def _as_in_r(
    reader: LiteralReader, node: Node, spelling: _InR, classes: Mapping[str, type[Family]]
) -> Family:
    first = [spelling.argument] if spelling.argument else []
    given = _arguments(reader, node, [*first, "link", *spelling.fixed])
    for name, value in spelling.fixed.items():
        if given.get(name, value) != value:
            raise reader.error(node, f"{name} is always {value} here. Leave it out.")
    theta = given.get(spelling.argument or "")
    values = theta if isinstance(theta, tuple) else (theta,)
    is_estimated = theta is None or all(type(v) in (int, float) and v <= 0 for v in values)
    if is_estimated and spelling.estimating:
        raise reader.error(
            node,
            f"{node.text}() needs a positive {spelling.argument}. To estimate it, write "
            f'"{spelling.estimating}".',
        )
    # mgcv takes negative values as the start of its search, which needs none here.
    fields = {} if is_estimated else dict(zip(spelling.fields, values, strict=False))
    if not is_estimated and len(values) != len(spelling.fields):
        raise reader.error(node, f"{spelling.argument} holds {' and '.join(spelling.fields)}.")
    return classes[spelling.own](
        **fields, **spelling.settings, link=given.get("link") or spelling.link
    )


def _with_classes(
    reader: LiteralReader,
    node: Node,
    classes: Mapping[str, type[Family]],
    own: str,
    argument: str,
    uncounted: int,
) -> Family:
    count = _arguments(reader, node, [argument]).get(argument)
    if count is not None and (type(count) not in (int, float) or count % 1):
        raise reader.error(node, f"{argument} is a whole number. It may be left out.")
    stated: dict[str, Any] = {} if count is None else {"class_count": int(count) + uncounted}
    return classes[own](**stated)


def _arguments(reader: LiteralReader, node: Node, names: list[str]) -> dict[str, Any]:
    bound = reader.bind(node, names, 0)
    return {
        name: _link(reader, value) if name == "link" else reader.literal(value)
        for name, value in bound.items()
    }


def _link(reader: LiteralReader, node: Node) -> str:
    if node.kind == "call" and node.text == "power":
        exponent = reader.literal(reader.bind(node, ["lambda"], 1)["lambda"])
        if type(exponent) not in (int, float) or exponent not in _POWER_LINKS:
            raise reader.error(
                node, "The power links are log, sqrt and identity: power(0), (0.5) and (1)."
            )
        return _POWER_LINKS[exponent]
    written = node.text if node.kind == "text" else reader.text[node.start : node.end]
    name = "inverse_squared" if written.replace(" ", "") == "1/mu^2" else written
    if name not in LINKS:
        raise reader.error(node, f"Unknown link {name!r}. {suggestion(name, LINKS)}")
    return name
