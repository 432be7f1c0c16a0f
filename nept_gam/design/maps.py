"""Gives the input of a map every region for a level, so that those with no rows have a value."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nept_gam.data import Schema, Variable
from nept_gam.effects.margin_options import unnamed
from nept_gam.effects.options import OptionError
from nept_gam.effects.regions import as_number, matched, region_labels
from nept_gam.formula import Call, Expression


def maps_of(call: Call) -> Iterator[tuple[Expression, object]]:
    """Each input that has bs="mrf", in the call or in a margin of it, with its `xt`."""
    yield from (each for part in call.inputs if isinstance(part, Call) for each in maps_of(part))
    bases, counts, parts = call.options.get("bs"), call.options.get("d"), call.inputs
    if "mrf" not in (bases if isinstance(bases, tuple) else [bases]):
        return
    if isinstance(counts, tuple) and all(count in range(1, len(parts) + 1) for count in counts):
        ends = np.cumsum(counts, dtype=int)
        parts = tuple(part for j, part in enumerate(parts, 1) if j in ends)  # one of each margin
    bare = [part for part in parts if isinstance(part, Expression)]
    options = bases, unnamed(call.options.get("xt"), len(bare))
    for j, part in enumerate(bare):
        bs, xt = (v[j] if isinstance(v, tuple) and len(v) == len(bare) else v for v in options)
        if bs == "mrf":
            yield part, xt


def with_all_regions(schema: Schema, calls: Sequence[Call]) -> Schema:
    """The new levels come last, so rows that are coded already stay right."""
    variables = dict(schema.variables)
    for call in calls:
        for part, xt in maps_of(call):
            try:
                variables[part.key] = _completed(variables[part.key], region_labels(xt) or ())
            except OptionError as error:
                raise call.error(f"{call.label}: {error}", error.option) from None
    return replace(schema, variables=variables)


def _completed(variable: Variable, regions: Sequence[str]) -> Variable:
    levels = variable.levels or ()
    labels = [regions[j] for j in np.setdiff1d(np.arange(len(regions)), matched(levels, regions))]
    values: Sequence[object] = labels
    if variable.value_kind == "number" and None not in (numbers := list(map(as_number, labels))):
        is_float = isinstance(variable.level_values[0], float)
        values = [float(x) if is_float and x is not None else x for x in numbers]
        labels = [str(x).removesuffix(".0") for x in values]
    elif variable.value_kind == "text":
        if len({*map(len, levels)}) == 1 and not {*levels} <= {*regions}:  # as "01001" for 1001
            values = labels = [x.zfill(len(levels[0])) if x.isdigit() else x for x in labels]
    elif labels:
        name = variable.expression.name
        raise OptionError(
            f"the map has regions such as {labels[0]!r}, which are not of the type of {name!r}. "
            "Label them alike, as text or as numbers.",
            "xt",
        )
    return replace(
        variable,
        levels=(*levels, *labels),
        level_values=(*variable.level_values, *values),
        high=variable.high + len(labels),
        average=None if variable.average is None else np.pad(variable.average, (0, len(labels))),
        is_map=True,
    )
