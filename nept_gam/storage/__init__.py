"""Saved models: a zip of JSON and arrays, with no pickle and no training rows."""

from nept_gam.storage.caches import without_caches
from nept_gam.storage.classes import Saved, SavedGroups, SavedTracker
from nept_gam.storage.files import read_model, write_model

__all__ = ["Saved", "SavedGroups", "SavedTracker", "read_model", "without_caches", "write_model"]
