"""The groups of a Dask frame, each fitted where Dask has brought its rows together."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd

from nept_gam.api.groups.running import Outcome, Piece, array_roles, attempt
from nept_gam.api.groups.workers import register_all
from nept_gam.api.loading import restored
from nept_gam.api.model import Model
from nept_gam.data import read_table
from nept_gam.data.group_keys import GroupKeys, rows_by_group
from nept_gam.effects.registry import registered_effects
from nept_gam.errors import ArgumentError, held_warnings
from nept_gam.families.registry import registered_families


def fit_on_dask(
    work: Callable[[Piece], Model],
    frame: Any,
    names: list[str],
    needed: Sequence[str],
    options: Mapping[str, Any],
) -> tuple[GroupKeys, dict[int, Outcome], int]:
    """The groups, their outcomes, and the number of rows in none. No model brings its rows back."""
    for role in array_roles(options):
        raise ArgumentError(f"With a Dask frame, {role} must be the name of a column.")
    frame = frame.rename(columns=str)[list(dict.fromkeys([*needed, *names]))]
    registered = registered_effects(), registered_families()
    task = dask.delayed(partial(_fit_partition, work, names, needed, registered))
    found = dask.compute(*map(task, frame.shuffle(names).to_delayed()))
    firsts = [first for first, _, _ in found]
    table = read_table(pd.concat([each for each in firsts if len(each)] or firsts))
    keys, numbers = GroupKeys.learn(table, names)
    outcomes = [
        each if each.error else each._replace(value=restored(each.value))
        for _, own, _ in found
        for each in own
    ]
    ordered = {int(numbers[j]): outcomes[j] for j in np.argsort(numbers)}
    return keys, ordered, sum(lacking for _, _, lacking in found)


def _fit_partition(
    work: Callable[[Piece], Model],
    names: list[str],
    needed: Sequence[str],
    registered: tuple[Any, Any],
    frame: pd.DataFrame,
) -> tuple[pd.DataFrame, list[Outcome], int]:
    """Each group's key and outcome, and the number of rows in none."""
    register_all(*registered)
    count, frame = len(frame), frame.dropna(subset=names)
    if frame.empty:
        return frame[names], [], count
    with held_warnings():  # the caller gives them, for all the keys
        rows = rows_by_group(GroupKeys.learn(table := read_table(frame), names)[1]).values()
    pieces = (Piece.of(table, needed, {}, own) for own in rows)
    outcomes = [attempt(lambda own: work(own)._saved(), piece) for piece in pieces]
    return frame[names].iloc[[own[0] for own in rows]], outcomes, count - len(frame)
