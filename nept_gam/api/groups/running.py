"""Doing one thing for each group, with their failures kept apart and their warnings gathered."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nept_gam.api.groups.workers import Jobs
from nept_gam.data import DataTable
from nept_gam.data.column import Column
from nept_gam.data.group_keys import MISSING, UNKNOWN, GroupKeys, part_of, rows_by_group
from nept_gam.errors import NeptGamError, held_warnings, warn
from nept_gam.output.tables import counted
from nept_gam.progress import Progress

_SHOWN_KINDS = 3  # of message, in one warning
_KIND_LETTERS = 40  # that begin a message, and tell its kind


class Outcome(NamedTuple):
    value: Any
    error: NeptGamError | None
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Piece:
    """One group's rows, in a form that can be sent to another process."""

    columns: dict[str, Column]
    index: pd.Index
    arrays: dict[str, Any]  # arguments that have a value for each row

    @classmethod
    def of(
        cls, table: DataTable, names: Iterable[str], arrays: Mapping[str, Column], rows: np.ndarray
    ) -> "Piece":
        part = part_of(table, rows)
        own = {role: column.at(rows) for role, column in arrays.items()}
        return cls({name: part.stored(name) for name in names}, part.index, own)

    @property
    def table(self) -> DataTable:
        return DataTable(self.columns, self.columns.__getitem__, len(self.index), self.index)


def array_roles(arguments: Mapping[str, Any]) -> list[str]:
    """Those of the arguments that have a value for each row, and must be split with the rows."""
    given = ((role, arguments.get(role)) for role in ("weights", "freq_weights", "cluster"))
    return [role for role, values in given if values is not None and not np.isscalar(values)]


def row_arrays(table: DataTable, arguments: Mapping[str, Any]) -> dict[str, Column]:
    return {role: table.lined_up(role, arguments[role]) for role in array_roles(arguments)}


def attempt(work: Callable[[Any], Any], item: Any) -> Outcome:
    with held_warnings() as notes:
        try:
            return Outcome(work(item), None, tuple(dict.fromkeys(notes)))
        except NeptGamError as error:  # without its traceback, which holds the rows
            return Outcome(None, type(error)(str(error)), ())
        except Exception as error:  # as from a user's own effect
            return Outcome(None, NeptGamError(f"{type(error).__name__}: {error}"), ())


def attempt_all(
    work: Callable[[Any], Any],
    item: Callable[[int], Any],
    sizes: Mapping[int, int],
    n_jobs: int | None,
    progress: bool | str = False,
) -> dict[int, Outcome]:
    """`work(item(number))` for each group. `sizes` has their numbers of rows."""
    numbers, total = list(sizes), sum(sizes.values())
    with Progress(progress) as bar, bar.stage("groups"):
        jobs = Jobs(
            partial(attempt, work),
            lambda j: item(numbers[j]),
            len(numbers),
            lambda j: bar.add_rows(sizes[numbers[j]], total),
        )
        return dict(zip(numbers, jobs.run(n_jobs), strict=True))


def settle(
    keys: GroupKeys, outcomes: Mapping[int, Outcome], result: str = "are left out"
) -> tuple[dict[int, Any], dict[int, str], dict[int, tuple[str, ...]]]:
    """The values, failures and warnings, of which it warns. If every group failed, it raises."""
    errors = {number: each.error for number, each in outcomes.items() if each.error is not None}
    failures = {number: str(error) for number, error in errors.items()}
    if errors and len(errors) == len(outcomes):
        (number, error), *_ = errors.items()
        if len(errors) > 1 and len(set(failures.values())) == 1:
            raise error
        raise type(error)(f"Every group failed. For {keys.listed([number])}: {error}")
    if failures:
        causes = _gathered(keys, {number: [cause] for number, cause in failures.items()})
        warn(
            f"{len(failures):,} of {len(outcomes):,} groups failed, and {result}. "
            f".failures has each cause. {causes}"
        )
    notes = {number: each.warnings for number, each in outcomes.items() if each.warnings}
    warn_for_groups(keys, notes, len(outcomes))
    values = {number: each.value for number, each in outcomes.items() if each.error is None}
    return values, failures, notes


def warn_for_groups(keys: GroupKeys, notes: Mapping[int, Sequence[str]], total: int) -> None:
    if notes:
        warn(f"{len(notes):,} of {counted(total, 'group')} gave warnings. {_gathered(keys, notes)}")


def _gathered(keys: GroupKeys, notes: Mapping[int, Sequence[str]]) -> str:
    """The commonest kinds of message, each with its groups and its first instance."""
    kinds: dict[str, dict[int, str]] = defaultdict(dict)
    for number, own in notes.items():
        for note in own:
            kinds[re.sub(r"[^a-zA-Z]|(?<=row)s", "", note)[:_KIND_LETTERS]].setdefault(number, note)
    texts = [
        f"For {keys.listed(list(kind))}{' (the first is shown)' * (len(set(kind.values())) > 1)}: "
        f"{next(iter(kind.values()))}"
        for kind in sorted(kinds.values(), key=len, reverse=True)[:_SHOWN_KINDS]
    ]
    return " ".join(texts + ["There are other kinds too."] * (len(kinds) > _SHOWN_KINDS))


@dataclass(frozen=True, eq=False)
class Split:
    """Where the rows of each group that has a model lie in a table."""

    keys: GroupKeys
    index: pd.Index
    rows: dict[int, np.ndarray]

    @classmethod
    def of(
        cls, keys: GroupKeys, table: DataTable, fitted: Mapping[int, Any], result: str | None
    ) -> "Split":
        """The warning for any other rows ends with `result`. With None there is no warning."""
        rows = rows_by_group(keys.numbers(table))
        failed = [number for number in rows if number >= 0 and number not in fitted]
        causes = []
        if failed:
            count = sum(len(rows[number]) for number in failed)
            causes.append(f"{count:,} in groups that failed ({keys.listed(failed)})")
        for number, cause in {UNKNOWN: "in unknown groups", MISSING: "with no group"}.items():
            if number in rows:
                first = table.index[rows[number][:1]].tolist()[0]
                causes.append(f"{len(rows[number]):,} {cause} (the first is row {first!r})")
        if causes and result:
            warn(
                f"Some rows have no model for their {' and '.join(map(repr, keys.names))}, and "
                f"{result}: {', '.join(causes)}."
            )
        return cls(keys, table.index, {n: own for n, own in rows.items() if n in fitted})

    def each(self, work: Callable[[int], Any]) -> dict[int, Any]:
        """An error names its group, and ends the call."""
        found, notes = {}, dict[int, list[str]]()
        for number in self.rows:
            with held_warnings() as own:
                try:
                    found[number] = work(number)
                except NeptGamError as error:
                    raise type(error)(f"For {self.keys.listed([number])}: {error}") from None
            notes |= {number: own} if own else {}
        warn_for_groups(self.keys, notes, len(found))
        return found

    def joined(self, parts: Mapping[int, Any]) -> Any:
        """The groups' Series or frames as one, in the table's order. Other rows are NaN."""
        whole = pd.concat([part for part in parts.values() if len(part)] or [*parts.values()][:1])
        if whole.ndim == 2:  # in the order of a group that lacks none of the columns, if any does
            widest = max((part.columns for part in parts.values()), key=len)
            whole = whole.reindex(columns=widest.union(whole.columns, sort=False))
        whole.index = np.concatenate([self.rows[number] for number in parts])
        flags = (
            [name for name, kind in whole.dtypes.items() if kind == np.bool_]
            if whole.ndim == 2
            else []
        )
        whole = whole.reindex(pd.RangeIndex(len(self.index)))
        for name in flags:
            whole[name] = whole[name].eq(True)
        return whole.set_axis(self.index)
