"""`load`: from a saved file to a model, or to whatever else was saved."""

import os
from dataclasses import replace
from functools import singledispatch
from typing import Any

from nept_gam.api.cox_model import CoxModel, model_of
from nept_gam.api.groups.model import GroupedModel
from nept_gam.api.groups.tracker import GroupedTracker
from nept_gam.api.joint_model import JointModel
from nept_gam.api.model import Model
from nept_gam.api.tracking import Tracker
from nept_gam.backends import single_blas_thread
from nept_gam.storage import Saved, SavedGroups, SavedTracker, read_model


@single_blas_thread()
def load(path: str | os.PathLike[str]) -> Any:
    """Read the model, tracker or groups that a `save` wrote. Nothing in the file is ever run."""
    return restored(read_model(path))


@singledispatch
def restored(saved: object) -> Any:
    """The object whose `_saved()` this is. Each kind of content registers its own way back."""
    raise NotImplementedError


@restored.register
def _tracker(saved: SavedTracker) -> Tracker:
    return Tracker(restored(saved.model), saved.stream)


@restored.register
def _groups(saved: SavedGroups) -> GroupedModel | GroupedTracker:
    members, failures, warnings = (
        {number: entry for number, entry in enumerate(entries) if entry not in (None, ())}
        for entries in (saved.members, saved.failures, saved.warnings)
    )
    is_tracker = any(isinstance(member, SavedTracker) for member in saved.members)
    kind: Any = GroupedTracker if is_tracker else GroupedModel
    return kind(saved.keys, {j: restored(each) for j, each in members.items()}, failures, warnings)


@restored.register
def _model(saved: Saved) -> Model:
    if saved.joint is None:
        return _restored(saved)
    model = JointModel(list(map(_restored, (saved, *saved.others))), saved.joint)
    model.statistics = saved.statistics
    if saved.survival is not None:
        model._survival = saved.survival
    return model


def _restored(saved: Saved) -> Model:
    part = None if saved.scale_part is None else _restored(saved.scale_part)
    model = model_of(replace(saved.fitted, scale_part=part._fitted if part else None), None)
    if isinstance(model, CoxModel) and saved.survival is not None:
        model._survival, model._hazard_slopes = saved.survival, saved.hazard_slopes
    model.scale_model = part
    model.statistics, model._supports = saved.statistics, saved.supports
    model._moved = saved.moved
    return model
