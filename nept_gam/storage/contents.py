"""What a file may hold at its top, and the check of each."""

from dataclasses import replace
from functools import singledispatch

import numpy as np

from nept_gam.storage.classes import Saved, SavedGroups, SavedTracker
from nept_gam.storage.consistency import _check_history, _require, check_consistent, check_parts
from nept_gam.tracking.beliefs import Beliefs
from nept_gam.tracking.plan import MOST_HORIZON, PROFILED_FILTER
from nept_gam.tracking.reading import Reader


@singledispatch
def check_saved(saved: object) -> None:
    """Raise if its parts do not fit together. Each kind of content registers its own check."""
    _require(False, "it holds no model")


check_saved.register(Saved, check_consistent)


@check_saved.register
def _check_tracker(saved: SavedTracker) -> None:
    check_consistent(saved.model)
    check_parts(stream := saved.stream)
    fitted, plan, clock, what = saved.model.fitted, stream.plan, stream.clock, "the tracker"
    for steps in (plan.edges, plan.seasons):
        _require(steps.dtype.kind == "i" and (np.diff(steps, prepend=0) > 0).all(), what)
        _require(steps.max(initial=0) <= min(plan.horizon, MOST_HORIZON), what)
    _require(len(plan.edges) > 1 and plan.edges[0] == 1 and len(plan.seasons) <= 2, what)
    _require(plan.drifts.shape[1:] == (2,) and (plan.drifts >= 0).all(), what)
    _require(len(plan.drifts) > PROFILED_FILTER and plan.widening.min() > 0, what)
    own = fitted.correlation and fitted.correlation.process
    for name in ("lags", "coefficients"):
        _require(np.array_equal(getattr(own, name, ()), getattr(plan.process, name, ())), what)
    count = len(clock.groups.level_values) if clock and clock.groups else 1
    _require(stream.ends.shape == (count,) and len(stream.columns) <= 2, what)
    _require(clock is None or (stream.columns and not clock.step <= 0), what)
    points = stream.beliefs.path.shape[1]
    wanted = Beliefs.fresh(plan, 0, 1 + len(Reader(fitted).spans), points)
    for array, like in zip(stream.beliefs.arrays(), wanted.arrays(), strict=True):
        _require(array.shape == (count, *like.shape[1:]) and array.dtype == like.dtype, what)
        _require(np.isfinite(array).all(), what)
    _require(points > 0 and points % 2 == 0 and (stream.beliefs.counts >= 0).all(), what)
    _require((stream.history is None) == (fitted.history is None), what)
    if stream.history is not None:
        _check_history(stream.history, fitted)


@check_saved.register
def _check_groups(saved: SavedGroups) -> None:
    check_parts(replace(saved, members=()))
    keys, what = saved.keys, "the groups"
    counts = [len(variable.level_values) for variable in keys.variables]
    _require(keys.codes.dtype.kind == "i" and keys.codes.shape[1:] == (len(counts),), what)
    _require(counts and ((keys.codes >= 0) & (keys.codes < counts)).all(), what)
    for variable in keys.variables:
        _require(variable.kind == "factor" and len(variable.expression.columns) == 1, what)
        _require(len(variable.levels or ()) == len(variable.level_values), what)
        _require(variable.column_kinds.keys() == {*variable.expression.columns}, what)
    lengths = map(len, (saved.members, saved.failures, saved.warnings, set(keys.values)))
    _require({*lengths} == {len(keys)}, what)
    members = [each for each in saved.members if each is not None]
    _require({*map(type, members)} in ({Saved}, {SavedTracker}), what)
    for member in members:
        check_saved(member)
