"""The columns that the dot in `s(.)` or `nn(.)` may stand for, as far as the formula can tell."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from nept_gam.formula.calls import Call
from nept_gam.formula.expression import Expression


def without(call: Call, removed: Iterable[object]) -> Call:
    """`call` after these terms are subtracted: `- x` leaves any dot, and `- s(x)` leaves `s(.)`."""
    assert call.dot is not None
    names: set[str] = set()
    for item in removed:
        if isinstance(item, Call) and not call.dot.is_joint and len(item.inputs) == 1:
            item = item.inputs[0] if (item.name, item.by) == (call.name, call.by) else None
        if isinstance(item, Expression) and item.operation == "column":
            names.update(item.columns)
    return _leaving_out(call, names)


def settled(
    effects: Sequence[Call], parametric: Sequence[Sequence[Expression]], reserved: Collection[str]
) -> tuple[Call, ...]:
    """The effects, with no dot on a `reserved` column or giving a column a second term."""
    if not any(call.dot for call in effects):
        return tuple(effects)
    # Each term's `by` and inputs.
    terms: list[tuple[Expression | None, Sequence[Expression]]] = [(None, t) for t in parametric]
    terms += [(call.by, call.input_expressions) for call in effects if not call.dot]
    read = [(by, {name for part in parts for name in part.columns}) for by, parts in terms]

    def settle(call: Call) -> Call:
        if call.dot is None:
            return call
        own = [names for by, names in read if len(names) == 1 and by in (None, call.by)]
        return _leaving_out(call, set(reserved).union(*([] if call.dot.is_joint else own)))

    return tuple(map(settle, effects))


def _leaving_out(call: Call, names: Collection[str]) -> Call:
    assert call.dot is not None
    columns = tuple(name for name in call.dot.columns if name not in names)
    return replace(call, dot=replace(call.dot, columns=columns))
