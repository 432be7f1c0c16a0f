"""Formulas: text becomes terms, calls and column expressions. No part of it is run as Python."""

from nept_gam.formula.calls import Call
from nept_gam.formula.expression import Expression
from nept_gam.formula.terms import Formula, parse_formula

__all__ = ["Call", "Expression", "Formula", "parse_formula"]
