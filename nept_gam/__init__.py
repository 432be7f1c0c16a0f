"""Generalized additive models with splines, wavelets and frozen neural effects."""

from importlib import import_module
from types import ModuleType

from nept_gam import families
from nept_gam.api.fit import fit
from nept_gam.api.loading import load
from nept_gam.api.model import Model
from nept_gam.api.tracking import Tracker
from nept_gam.effects.base import Effect, Input
from nept_gam.effects.registry import register_effect
from nept_gam.errors import (
    ArgumentError,
    DataError,
    FormulaError,
    NeptGamError,
    NeptGamWarning,
    WriteError,
)
from nept_gam.families.registry import register_family
from nept_gam.version import __version__ as __version__
from nept_gam.workflows.backtest import backtest
from nept_gam.workflows.combining import combine
from nept_gam.workflows.comparison import compare
from nept_gam.workflows.cross_validation import cross_validate
from nept_gam.workflows.groups import fit_groups

__all__ = [
    "ArgumentError",
    "DataError",
    "Effect",
    "FormulaError",
    "Input",
    "Model",
    "NeptGamError",
    "NeptGamWarning",
    "Tracker",
    "WriteError",
    "backtest",
    "combine",
    "compare",
    "cross_validate",
    "families",
    "fit",
    "fit_groups",
    "load",
    "register_effect",
    "register_family",
]


def __getattr__(name: str) -> ModuleType:
    # scikit-learn is optional, and slow to import.
    if name == "sklearn":
        return import_module("nept_gam.sklearn")
    raise AttributeError(f"module 'nept_gam' has no attribute {name!r}")
