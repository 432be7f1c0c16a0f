"""What each panel of a plot shows, as tables. Nothing here draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.data import Variable
from nept_gam.design.terms import Term
from nept_gam.effects.regions import Outlines
from nept_gam.errors import ArgumentError, check_choice, check_flag
from nept_gam.inference.curves import Columns
from nept_gam.inference.ratios import exponentiated
from nept_gam.inference.significance import check_alpha
from nept_gam.inference.support import Support
from nept_gam.output.tables import capitalised

MOST_NAMED_CURVES = 8  # as many as there are colours


@dataclass(frozen=True)
class Options:
    residuals: bool = False
    type: str = "link"
    derivative: int = 0
    simultaneous: bool = False
    uncertainty: bool = False
    alpha: float = 0.05
    reference: Any = None  # as the caller gave it
    exponentiate: bool = False

    def __post_init__(self) -> None:
        check_choice("type", self.type, ("link", "response"))
        check_alpha(self.alpha)
        check_flag("residuals", self.residuals)
        check_flag("simultaneous", self.simultaneous)
        check_flag("uncertainty", self.uncertainty)
        check_flag("exponentiate", self.exponentiate)
        if isinstance(self.derivative, bool) or self.derivative not in (0, 1, 2):
            raise ArgumentError(f"derivative must be 0, 1 or 2, not {self.derivative!r}.")
        if self.derivative and self.residuals:
            raise ArgumentError("A derivative has no residuals. Leave out one of the two.")
        if self.type == "response" and (self.derivative or self.simultaneous):
            raise ArgumentError(
                'Derivatives and simultaneous bands are on the link scale. Use type="link".'
            )
        if self.type == "response" and (self.exponentiate or self.reference is not None):
            raise ArgumentError(
                'reference= and exponentiate=True act on the link scale. Use type="link", or '
                "marginal_effects() for differences and ratios of the mean."
            )
        if self.derivative and self.reference is not None:
            raise ArgumentError("A derivative has no reference. Leave out one of the two.")
        if self.derivative == 2 and self.exponentiate:
            raise ArgumentError(
                "exp() of a second derivative is no ratio. Leave out one of the two."
            )


@dataclass(frozen=True, eq=False)
class Layer:
    """One term over a grid. `columns` holds the coded inputs of the rows of `table`."""

    term: Term
    level: str
    support: Support
    columns: Columns
    table: pd.DataFrame
    near: np.ndarray  # which rows lie near the data
    residuals: tuple[Columns, np.ndarray] | None
    missing: pd.DataFrame | None = None  # one more row of `table`, where its one input is missing

    def as_ratios(self) -> "Layer":
        with np.errstate(over="ignore"):
            residuals = self.residuals and (self.residuals[0], np.exp(self.residuals[1]))
        missing = None if self.missing is None else exponentiated(self.missing)
        return replace(self, table=exponentiated(self.table), residuals=residuals, missing=missing)

    @property
    def shown(self) -> pd.DataFrame:
        table = self.table[self.near]
        if self.missing is None:
            return table
        return pd.concat([table, self.missing.dropna(axis=1)], ignore_index=True)


@dataclass(frozen=True, eq=False)
class View:
    """One panel. `keys` are the inputs that vary, with numbers first."""

    kind: str  # "curves", "points", "surface" or "errors"
    title: str
    keys: Sequence[str]
    variables: Sequence[Variable]
    layers: Sequence[Layer]
    quantity: str
    is_random: bool
    by: str = ""
    notes: Sequence[str] = ()
    omissions: Sequence[str] = ()  # those of `notes` that say what the panel leaves out
    span: Sequence[float] = ()  # values that the vertical axis, or the colours, must cover
    part: int = 0  # the position of its formula
    as_points: bool = False  # the first input is a number that takes only a few values
    level_count: int = 0  # of `by` or of the groups, if only some are shown
    outlines: Outlines | None = None  # of the levels of its one input, if those can be drawn
    is_ratio: bool = False  # its tables hold exp() of values on the link scale
    is_difference: bool = False  # between two levels; its table says where they differ

    @property
    def neutral(self) -> float:
        """The value that means no effect."""
        return float(self.is_ratio)

    def as_ratios(self, quantity: str) -> "View":
        layers = [layer.as_ratios() for layer in self.layers]
        return replace(self, layers=layers, quantity=capitalised(quantity), is_ratio=True)

    @property
    def table(self) -> pd.DataFrame:
        parts = [layer.shown for layer in self.layers]
        if not self.by:
            return parts[0].reset_index(drop=True)
        levels = [layer.level for layer in self.layers]
        return pd.concat(parts, keys=levels, names=[self.by, None]).droplevel(1)
