"""`fit_groups`: a model for each group of rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from inspect import signature
from typing import Any, NoReturn

import numpy as np

from nept_gam.api.arguments import check_keywords, check_named
from nept_gam.api.dots import predictors
from nept_gam.api.fit import fit
from nept_gam.api.groups.model import GroupedModel
from nept_gam.api.groups.running import (
    Piece,
    Split,
    array_roles,
    attempt_all,
    row_arrays,
    settle,
)
from nept_gam.api.groups.workers import check_jobs
from nept_gam.api.mgcv_cox import with_surv
from nept_gam.api.model import Model
from nept_gam.data import DataTable, read_table
from nept_gam.data.column import is_from
from nept_gam.data.group_keys import MISSING, GroupKeys, key_names, rows_by_group
from nept_gam.effects.registry import dot_meanings, effect_names
from nept_gam.errors import ArgumentError, DataError, held_warnings, warn
from nept_gam.formula import Formula, parse_formula
from nept_gam.formula.lags import sources
from nept_gam.sources import columns_of, read_parts

_MOST_GROUPS = 100_000  # their models take several GB
_NAMING_COLUMNS = ("weights", "freq_weights", "cluster", "time", "groups")


def fit_groups(
    formula: str | Sequence[str],
    data: Any,
    by: str | Sequence[str],
    *,
    n_jobs: int | None = None,
    progress: bool | str = "auto",
    **options: Any,
) -> GroupedModel:
    """Fit a model for each group of rows, as `fit` would on those rows alone.

    A group that fails is left out, with its cause in `.failures`.

    Args:
        formula: As in `fit`. A dot leaves out the columns in `by`.
        data: As in `fit`. The groups of a Dask frame are fitted where Dask puts them.
        by: The column that tells the groups apart, or a list of them.
        n_jobs: The number of processes, or -1 for one on each core. By default it is chosen from
            the time that the first groups take, within any limit on threads.
        progress: As in `fit`, with one bar for all the groups.
        options: Passed to `fit`. An array of weights is split with the rows.
    """
    check_keywords(options, tuple(signature(fit).parameters))
    check_jobs(n_jobs)
    names, parts = key_names(by), read_parts(data)
    source = parts or read_table(data)
    needed = needed_columns(formula, source.names, names, options)
    if parts is not None:
        parts.require([*names, *needed])
    _rehearse(formula, needed, options)
    shared = {name: value for name, value in options.items() if name not in array_roles(options)}
    work = partial(_fit_piece, formula, shared)
    if is_from("dask.dataframe", data, "DataFrame"):
        from nept_gam.workflows.dask_groups import fit_on_dask

        if n_jobs is not None or progress not in ("auto", False):
            raise ArgumentError(
                "Dask runs the groups of its frame, and has its own progress bars. Leave out "
                "n_jobs= and progress=."
            )
        keys, outcomes, lacking = fit_on_dask(work, data, names, needed, options)
        _tell_of_missing(names, lacking, options)
        return GroupedModel(keys, *settle(keys, outcomes))
    if parts is not None:
        data = columns_of(data, [*names, *needed])
    table = read_table(data)
    keys, rows = group_rows(table, names, options)
    piece = partial(Piece.of, table, needed, row_arrays(table, options))
    sizes = {number: len(own) for number, own in rows.items()}
    n_jobs = workers_for(table, needed, options, n_jobs)
    outcomes = attempt_all(work, lambda number: piece(rows[number]), sizes, n_jobs, progress)
    models, failures, notes = settle(keys, outcomes)
    fitted = Split(keys, table.index, {number: rows[number] for number in models})
    return GroupedModel(keys, models, failures, notes, fitted)


def group_rows(
    table: DataTable, names: Sequence[str], options: Mapping[str, Any]
) -> tuple[GroupKeys, dict[int, np.ndarray]]:
    keys, numbers = GroupKeys.learn(table, names)
    if len(keys) > _MOST_GROUPS:
        raise DataError(
            f"by= makes {len(keys):,} groups, and the limit is {_MOST_GROUPS:,}. Use coarser ones, "
            'or one model with a random effect, such as s(x, g, bs="fs").'
        )
    rows = rows_by_group(numbers)
    _tell_of_missing(names, len(rows.pop(MISSING, ())), options)
    return keys, rows


def workers_for(
    table: DataTable, needed: Sequence[str], options: Mapping[str, Any], n_jobs: int | None
) -> int | None:
    """`n_jobs`, once the columns have been read for all the groups."""
    for name in needed:
        table.stored(name)
    uses_gpu = table.has_gpu_columns or options.get("device") == "cuda"
    return 1 if uses_gpu else n_jobs  # a GPU serves one process best


def _fit_piece(formula: Any, options: dict[str, Any], piece: Piece) -> Model:
    return fit(formula, piece.table, progress=False, **options | piece.arrays)


def parsed_formulas(
    formula: Any, names: Sequence[str], reserved: Sequence[str], options: Mapping[str, Any]
) -> list[Formula]:
    """Those that `fit` will read, given these of its options."""
    check_named("objects", objects := options.get("objects"))
    texts = [*formula] if isinstance(formula, list | tuple) and formula else [formula]
    parse = partial(parse_formula, dots=dot_meanings(), objects=objects)
    with held_warnings():  # the fit gives them
        first = parse(texts[0], names, effect_names(), reserved)
        later = filter(None, [*texts[1:], options.get("scale_formula")])
        return [
            first,
            *(parse(text, names, effect_names(), reserved, first.response) for text in later),
        ]


def needed_columns(
    formula: Any, names: Sequence[str], by: Sequence[str], options: Mapping[str, Any]
) -> list[str]:
    """In the table's order, on which a dot depends. Any that the table lacks come last."""
    named = [options[role] for role in _NAMING_COLUMNS if isinstance(options.get(role), str)]
    formula, _ = with_surv(formula, options.get("family"), options.get("weights"))
    used = dict.fromkeys(named)
    for each in parsed_formulas(formula, names, [*by, *named], options):
        used |= {
            name: None for part in (*each.response, *predictors(each)) for name in sources(part)
        }
        used |= {name: None for call in each.effects if call.dot for name in call.dot.columns}
    return list(dict.fromkeys([*(name for name in names if name in used), *used]))


class _NeedsRowsError(Exception):
    pass


def _rehearse(formula: Any, needed: Sequence[str], options: Mapping[str, Any]) -> None:
    """A fit that stops at the first column it reads finds only mistakes that all groups share."""

    def stop(_: str) -> NoReturn:
        raise _NeedsRowsError

    arrays = dict.fromkeys(array_roles(options), np.empty(0))
    with held_warnings(), suppress(_NeedsRowsError, DataError):
        fit(formula, DataTable(needed, stop, 0, None), **{**options, **arrays})


def _tell_of_missing(names: Sequence[str], count: int, options: Mapping[str, Any]) -> None:
    lack = f"{count:,} rows have no value for {' or '.join(map(repr, names))}, in by="
    if count and options.get("missing") == "raise":
        raise DataError(f'{lack}. Fill it in, or pass missing="drop" to leave those rows out.')
    if count:
        warn(f"{lack}, and are left out. Give them a label of their own to fit them as a group.")
