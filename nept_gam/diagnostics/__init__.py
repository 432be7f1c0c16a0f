"""Checks of a fitted model against its rows."""

from nept_gam.diagnostics.concurvity import concurvity_table
from nept_gam.diagnostics.finding import Problem
from nept_gam.diagnostics.result import Check, run_checks

__all__ = ["Check", "Problem", "concurvity_table", "run_checks"]
