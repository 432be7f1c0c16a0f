"""What a file may hold at its top, and the check of each."""

from functools import singledispatch

import numpy as np

from nept_gam.storage.classes import Saved, SavedTracker
from nept_gam.storage.consistency import _check_history, _require, check_consistent, check_parts
from nept_gam.tracking.beliefs import Beliefs
from nept_gam.tracking.plan import MOST_HORIZON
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
