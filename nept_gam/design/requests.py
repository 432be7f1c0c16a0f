"""From the formula's effect calls to learned effects."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np

from nept_gam.data import Variable
from nept_gam.data.table import HasKinds
from nept_gam.data.variable import flags_of
from nept_gam.design.filling import Filler
from nept_gam.design.maps import maps_of
from nept_gam.design.missing import silencing_flags, takes_flags
from nept_gam.design.shared_ids import id_of, rows_for, with_shared_options
from nept_gam.design.training import SAMPLE_ROWS, TrainingRows
from nept_gam.domain.extents import RULES, TAME
from nept_gam.effects.base import Effect, Input
from nept_gam.effects.options import OptionError, flag
from nept_gam.effects.registry import learn_effect
from nept_gam.effects.roles import adapting, reweighing
from nept_gam.errors import DataError, FormulaError, check_choice
from nept_gam.formula import Call, Expression
from nept_gam.formula.bars import BAR, group_of
from nept_gam.formula.lags import WINDOW

_TERM_OPTIONS = {"sp", "fx", "id", "pc", "extrapolate"}


@dataclass(frozen=True, eq=False)
class Request:
    """One effect call, learned."""

    call: Call
    label: str
    effect: Effect
    inputs: tuple[Input, ...]
    keys: tuple[str, ...]
    by: Variable | None
    sp: tuple[float, ...]  # NaN where λ is to be chosen; one value stands for all
    flags: tuple[str, ...] = ()  # of the rows in which it takes its average
    filler: Filler | None = None
    unnamed: str = ""  # the label that it would have if the formula gave no names

    @property
    def id(self) -> str | None:
        return id_of(self.call)


def read_ids_as_groups(calls: Sequence[Call], table: HasKinds) -> list[Call]:
    """The calls, with the grouping input of each random effect marked as a factor."""
    everywhere = [*calls, *(part for call in calls for part in call.inputs)]
    sole = {
        call.inputs[0]
        for call in everywhere
        if isinstance(call, Call) and _has_groups(call) and len(call.inputs) == 1
    }
    sole.update(group_of(call) for call in calls if call.name == BAR)
    return [_mark_groups(call, table, sole) for call in calls]


def _has_groups(call: Call) -> bool:
    return call.name == "s" and call.options.get("bs") in ("re", "fs", "sz")


def _is_crossing(part: Expression | Call) -> TypeGuard[Expression]:
    return isinstance(part, Expression) and part.operation == ":"


def _as_groups(call: Call, labels: Expression, table: HasKinds) -> Expression:
    if labels.operation == ":":
        return Expression.crossing([_as_groups(call, part, table) for part in labels.arguments])
    if (kind := table.kind(labels)) == "real":
        raise call.error(
            f"{call.label}: {labels.name!r} does not hold whole numbers or labels, so it cannot "
            f"give the groups. For its slopes write (0 + {labels.name} | g); if it does label "
            f"them, write C({labels.name})."
        )
    return labels if kind == "factor" else labels.as_factor()


def _mark_groups(call: Call, table: HasKinds, sole: set[Expression | Call]) -> Call:
    if call.name == BAR:
        return replace(call, inputs=(*call.inputs[:-1], _as_groups(call, group_of(call), table)))
    inputs = [_mark_groups(p, table, sole) if isinstance(p, Call) else p for p in call.inputs]
    inputs = [_as_groups(call, p, table) if _is_crossing(p) else p for p in inputs]
    maps = [
        part for part, _ in maps_of(call) if not _is_crossing(part) and table.kind(part) != "factor"
    ]
    inputs = [p.as_factor() if isinstance(p, Expression) and p in maps else p for p in inputs]
    plain = [part for part in inputs if isinstance(part, Expression)]
    bases, counts = call.options.get("bs"), call.options.get("d")
    if isinstance(bases, tuple) and isinstance(counts, tuple) and len(bases) == len(counts):
        pairs = zip(bases, counts, strict=True)
        bases = tuple(
            bs for bs, count in pairs for j in range(len(plain)) if count not in range(j + 1)
        )
    if call.name in ("te", "ti", "t2") and isinstance(bases, tuple) and len(bases) == len(plain):
        ids = [
            p
            for p, bs in zip(plain, bases, strict=True)
            if bs == "re" and table.kind(p) in ("integer", "digits")
        ]
        inputs = [p.as_factor() if isinstance(p, Expression) and p in ids else p for p in inputs]
    if not _has_groups(call):
        return call if tuple(inputs) == call.inputs else replace(call, inputs=tuple(inputs))
    kinds = {part: "factor" if _is_crossing(part) else table.kind(part) for part in plain}
    groups = [part for part in plain if kinds[part] == "integer"]
    if len(plain) == 1 and kinds[plain[0]] == "time":
        groups = plain
    elif "digits" in kinds.values():
        groups = [part for part in plain if kinds[part] == "digits"]
    elif known := [part for part in groups if part in sole]:
        groups = known
    elif "factor" in kinds.values():
        groups = []
    elif call.options["bs"] == "fs":
        groups = groups[-1:]
    elif len(groups) > 1:
        raise call.error(
            f"{call.label}: {' and '.join(part.name for part in groups)} all hold whole numbers, "
            f"so any could label the groups. Mark those that do, as in C({groups[-1].name})."
        )
    marked = [
        part.as_factor() if isinstance(part, Expression) and part in groups else part
        for part in inputs
    ]
    return replace(call, inputs=tuple(marked))


def smoothed_keys(calls: Sequence[Call]) -> list[str]:
    """The inputs whose distinct values are needed, which a random term's slopes are not."""
    each = ([group_of(c)] if c.name == BAR else c.input_expressions for c in calls)
    return [part.key for parts in each for part in parts]


def learn_requests(calls: Sequence[Call], rows: TrainingRows) -> list[Request]:
    for call in calls:
        _check_variables(call, rows.variables)
    rows.sort(smoothed_keys(calls))
    requests, labels, calls = [], [], with_shared_options(calls)
    shown: list[str] = []  # those of the labels that no name replaces
    for call in calls:
        options = {name: each for name, each in call.options.items() if name not in _TERM_OPTIONS}
        fx = call.options.get("fx", False)
        if isinstance(fx, tuple) and call.name in ("te", "ti"):  # one for each margin
            options["fx"], fx = fx, False
        sp = _smoothing_parameters(call, call.options.get("sp"), fx)
        effect, inputs, keys, flags = _learn_despite_gaps(
            call, options, rows_for(call, calls, rows)
        )
        if extrapolation_rule(call) != TAME and all(each.levels for each in inputs):
            raise call.error(
                f"{call.label}: extrapolate= applies to numeric inputs, and it has none.",
                "extrapolate",
            )
        effect = effect if np.isnan(sp).all() else adapting(effect).for_given_lambda()
        if id_of(call) is not None or not np.isnan(sp).all():
            effect = reweighing(effect).with_one_lambda()
        by = None if call.by is None else rows.variables[call.by.key]
        label = call.label if by is None else f"{call.label}:{by.expression.name}"
        labels.append(label)
        shown += [label] * (call.title is None)
        label, unnamed = call.title or _numbered(call, shown), _numbered(call, labels)
        filler = _filler(keys, rows)
        requests.append(Request(call, label, effect, inputs, keys, by, sp, flags, filler, unnamed))
    return requests


def _numbered(call: Call, labels: list[str]) -> str:
    """The last label, with its count if it is a repeat."""
    count = labels.count(label := labels[-1])
    return label.replace(call.label, f"{call.label}#{count}", 1) if count > 1 else label


def extrapolation_rule(call: Call) -> str:
    """How the effect continues where it has no data."""
    rule = call.options.get("extrapolate", TAME)
    try:
        check_choice("extrapolate", rule, (TAME, *RULES), FormulaError)
    except FormulaError as error:
        raise call.error(f"{call.label}: {error}", "extrapolate") from None
    return str(rule)


def _check_variables(call: Call, variables: Mapping[str, Variable]) -> None:
    for part in call.expressions:
        if variables[part.key].width > 1 and part.operation != WINDOW and call.name != BAR:
            raise call.error(f"{call.label}: {part.name} has several columns; an input has one.")
    if call.by is not None and variables[call.by.key].kind not in ("numeric", "factor"):
        raise call.error(f"{call.label}: by= takes a number or a factor, not a date or time.", "by")


def _learn_despite_gaps(
    call: Call, options: Mapping[str, object], rows: TrainingRows
) -> tuple[Effect, tuple[Input, ...], tuple[str, ...], tuple[str, ...]]:
    """As `_learn`, and the request's `flags`. Only an effect can tell which kind it is."""
    variables = rows.variables
    effect, inputs, keys = _learn(call, options, rows)
    flags = silencing_flags(effect, keys, None if call.by is None else call.by.key, variables)
    if takes_flags(effect):
        # Each flag is one more input, with the options of the one that it belongs to.
        sources = {
            f: j for j, key in enumerate(keys) for f in variables[key].flags if f in variables
        }
        if sources:
            call = replace(call, inputs=(*call.inputs, *(variables[f].expression for f in sources)))
            options = {
                name: _extended(value, len(keys), sources.values())
                for name, value in options.items()
            }
            effect, inputs, keys = _learn(call, options, rows)
    elif without := [flag for flag in flags_of(keys, variables) if flag in variables]:
        if not len(rows.input(keys[0], without).sample):
            raise DataError(
                f"{call.label} has too few rows with a value for every input. Give the inputs "
                "terms of their own, or use nn(), which needs only some of them in a row."
            )
        effect, inputs, keys = _learn(call, options, rows, without)
    return effect, inputs, keys, flags


def _filler(keys: Sequence[str], rows: TrainingRows) -> Filler | None:
    """For an effect that has the flag of some number among its inputs, and something to go by."""
    variables = [rows.variables[key] for key in keys if not rows.variables[key].is_flag]
    flags = [tuple(keys.index(f) for f in each.flags if f in keys) for each in variables]
    if len(flags) < 2 or not any(
        own and not v.levels for v, own in zip(variables, flags, strict=True)
    ):
        return None
    sample = rows.sample(SAMPLE_ROWS)
    return Filler.learn([sample[key] for key in keys], flags)


def _extended(option: object, count: int, sources: Iterable[int]) -> object:
    if isinstance(option, tuple) and len(option) == count:
        return (*option, *(option[j] for j in sources))
    return option


def _learn(
    call: Call, options: Mapping[str, object], rows: TrainingRows, without: Sequence[str] = ()
) -> tuple[Effect, tuple[Input, ...], tuple[str, ...]]:
    inputs, keys = [], []
    for part in call.inputs:
        if isinstance(part, Expression):
            inputs.append(rows.input(part.key, without))
            keys.append(part.key)
            continue
        if len(part.inputs) != 1 or part.by is not None or _TERM_OPTIONS & set(part.options):
            raise part.error(
                f"{part.label}: a margin has one input, and by=, sp=, id=, pc= and extrapolate= "
                "belong to the whole term. For a margin of two, write te(x, z, w, d=c(2, 1))."
            )
        margin, (only,), (key,) = _learn(part, part.options, rows, without)
        inputs.append(replace(only, margin=margin))
        keys.append(key)
    if len(set(keys)) < len(keys):
        raise call.error(f"{call.label}: an input is given twice. Remove one of them.")
    try:
        return learn_effect(call.name, inputs, options, call.title), tuple(inputs), tuple(keys)
    except FormulaError as error:
        option = error.option if isinstance(error, OptionError) else None
        raise call.error(f"{call.label}: {error}", option) from None


def _smoothing_parameters(call: Call, sp: object, fx: object) -> tuple[float, ...]:
    try:
        unpenalised = flag("fx", fx)
    except FormulaError as error:
        raise call.error(f"{call.label}: {error}", "fx") from None
    if unpenalised and sp is not None:
        raise call.error(f"{call.label}: fx=TRUE means sp=0. Give only one of them.", "fx")
    lambdas = []
    for value in sp if isinstance(sp, tuple) else (0 if unpenalised else sp,):
        if value is None or value == -1:  # mgcv's way to leave one λ free
            lambdas.append(np.nan)
        elif (
            isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1e100
        ):
            raise call.error(
                f"{call.label}: sp must be a number from 0 to 1e100, or -1 to have it chosen, "
                f"not {value!r}.",
                "sp",
            )
        else:
            lambdas.append(float(value))
    return tuple(lambdas)
