"""Checks of a fitted model against its rows."""

from nept_gam.diagnostics.concurvity import concurvity_table
from nept_gam.diagnostics.finding import Problem
from nept_gam.diagnostics.result import Diagnosis, run_checks

__all__ = ["Diagnosis", "Problem", "concurvity_table", "run_checks"]
