"""`id=`: terms that share their λ, and so must share the basis that gives λ its meaning."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nept_gam.backends import HOST
from nept_gam.data.variable import flags_of
from nept_gam.design.blocks import Block
from nept_gam.design.training import TrainingRows
from nept_gam.effects.base import Input
from nept_gam.effects.shaped_tensor import asks_for_shape
from nept_gam.formula import Call, Formula
from nept_gam.formula.literals import Options
from nept_gam.numerics.thinning import stride

_OWN_OPTIONS = ("id", "extrapolate", "pc")  # they leave the basis and λ alone
_CENTRED_ROWS = 10_000  # any rows would do, so long as all the terms have the same
_TUNED_APART = ("wav", "nn", "gp")  # each learns a prior of its own, which a λ only scales


def id_of(call: Call) -> str | None:
    """As text, so that id=1 and id="1" are one."""
    value = call.options.get("id")
    if value is not None and (isinstance(value, bool) or not isinstance(value, str | int | float)):
        raise call.error(f"{call.label}: id must be a number or text, not {value!r}.", "id")
    if value is not None and call.name in _TUNED_APART:
        raise call.error(
            f"{call.label}: {call.name}() learns more than a λ from the data, so it takes no id=. "
            "Remove it, or use s().",
            "id",
        )
    return None if value is None else str(value).removesuffix(".0")


def check_ids_apart(formulas: Sequence[Formula]) -> None:
    """A λ has the unit of its linear predictor, so two of those cannot share one."""
    owners: dict[str, int] = {}
    for k, call in ((k, call) for k, each in enumerate(formulas) for call in each.effects):
        if (name := id_of(call)) is not None and owners.setdefault(name, k) != k:
            raise call.error(
                f"{call.label} in formula {k + 1} has the id of a term in formula "
                f"{owners[name] + 1}, and only terms of one formula can share a λ. Give it another "
                "id.",
                "id",
            )


def with_shared_options(calls: Sequence[Call]) -> list[Call]:
    """Each call with an id gets the options of the first that has it."""
    firsts: dict[str, Call] = {}
    return [
        call if (name := id_of(call)) is None else _like(firsts.setdefault(name, call), call)
        for call in calls
    ]


def _like(first: Call, call: Call) -> Call:
    if _outline(first) != _outline(call):
        raise call.error(
            f"{call.label} shares its id with {first.label}, so it needs the same function, "
            "number of inputs and margins. Give it another id.",
            "id",
        )
    if asks_for_shape(first.options) and not asks_for_shape(call.options):
        raise call.error(
            f"{call.label} shares its id with {first.label}, so it would get that term's shape. "
            "Write the shape in both, or give it another id.",
            "id",
        )
    shared = {name: value for name, value in first.options.items() if name not in _OWN_OPTIONS}
    for name, value in call.options.items():
        if name not in _OWN_OPTIONS and Options(shared | {name: value}) != Options(shared):
            raise call.error(
                f"{call.label} shares its id with {first.label}, whose options hold for both. "
                f"Give {name}= there, and leave it out here or make it the same.",
                name,
            )
    return replace(call, options=Options(call.options | shared))


def _outline(call: Call) -> tuple[object, ...]:
    margins = [(p.name, p.options) if isinstance(p, Call) else None for p in call.inputs]
    return call.name, margins


def rows_for(call: Call, calls: Sequence[Call], rows: TrainingRows) -> TrainingRows:
    """What `call` learns its basis from."""
    if call.options.get("id") is None:
        return rows
    partners = {_keys(other): other for other in calls if id_of(other) == id_of(call)}
    for other in partners.values():
        for own, theirs in zip(call.input_expressions, other.input_expressions, strict=True):
            if rows.variables[own.key].kind != rows.variables[theirs.key].kind:
                raise other.error(
                    f"{other.label} shares its id with {call.label}, but {theirs.name!r} and "
                    f"{own.name!r} are of different types. Give it another id.",
                    "id",
                )
            knots = [rows.knots[part.key] for part in (own, theirs) if part.key in rows.knots]
            if knots and not np.array_equal(knots[0], knots[-1]):
                raise other.error(
                    f"{other.label} shares its id with {call.label}, so they have the same knots. "
                    f"Remove {theirs.name!r} from knots=.",
                    "id",
                )
    return rows if len(partners) == 1 else _PooledRows(rows, _keys(call), list(partners))


def shared_means(block: Block, inputs: Sequence[Input]) -> np.ndarray | None:
    """Of its functions over the pooled inputs. As in mgcv, only a tensor counts their repeats."""
    if not (effect := block.effect(None)).centred:
        return None
    if len(inputs) == 1:
        rows = inputs[0].distinct[:, None]
    else:
        rows = np.column_stack([each.sample for each in inputs])
        rows = rows[np.lexsort(rows.T)] if effect.takes_margins else np.unique(rows, axis=0)
    rows = rows[:: stride(len(rows), _CENTRED_ROWS)]
    columns = [
        np.ascontiguousarray(x, each.sample.dtype) for x, each in zip(rows.T, inputs, strict=True)
    ]
    plain = replace(block, by=None, by_levels=0, flags=())
    return plain.dense(dict(zip(block.keys, columns, strict=True)), len(rows), HOST).mean(axis=0)


def _keys(call: Call) -> tuple[str, ...]:
    return tuple(part.key for part in call.input_expressions)


class _PooledRows(TrainingRows):
    """Each number among `keys` has the values of all the `partners` in its place."""

    def __init__(
        self, rows: TrainingRows, keys: tuple[str, ...], partners: Sequence[tuple[str, ...]]
    ) -> None:
        vars(self).update(vars(rows))
        self._rows, self._keys, self._partners = rows, keys, partners

    def input(self, key: str, without: Sequence[str] = ()) -> Input:
        own, place = self._rows.input(key, without), self._keys.index(key)
        parts = [
            self._rows.input(keys[place], flags_of(keys, self.variables)) for keys in self._partners
        ]
        sample, count = np.concatenate([p.sample for p in parts]), sum(p.row_count for p in parts)
        if own.levels is not None:  # a factor keeps its own levels
            return replace(own, sample=sample % len(own.levels), row_count=count)
        distinct = np.unique(np.concatenate([part.distinct for part in parts]))
        knots = next((part.knots for part in parts if part.knots is not None), None)
        return replace(own, distinct=distinct, sample=sample, row_count=count, knots=knots)
