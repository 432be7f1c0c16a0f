"""Changing a variable in coded rows, through everything that the formula makes of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nept_gam.backends import scans
from nept_gam.data import Variable, read_table
from nept_gam.data.dates import DAY
from nept_gam.data.missing import flag_of, flagged
from nept_gam.design.blocks import Block
from nept_gam.design.missing import takes_flags
from nept_gam.design.source import Columns
from nept_gam.effects.wavelet import Wavelet
from nept_gam.formula.expression import ELEMENTWISE, TRANSFORMS, Expression
from nept_gam.formula.lags import WINDOW
from nept_gam.inference.averages import Question, Scenario
from nept_gam.inference.outcomes import Outcomes
from nept_gam.numerics.thinning import stride

_JUMPING = {"floor", "ceiling", "round", "sign", "%", "//"}
_CONTINUOUS = {*ELEMENTWISE, *TRANSFORMS, "column", "as.numeric", WINDOW} - _JUMPING
# Half the step of a central difference, as a share of the input's interquartile range.
_SHORT_STEP = 1e-6
_NETWORK_STEP = 2e-3  # a network is smooth, and may be rounded as float32 is
_JUMP_STEP = 0.04  # so that some rows cross each jump
_SAMPLE_ROWS = 2000  # for that range


def recoded(outcomes: Outcomes, columns: Columns, values: Mapping[str, np.ndarray]) -> Columns:
    """The coded columns that change when some data columns take these coded values, or NaN."""
    fitted, changes = outcomes.fitted, dict[str, np.ndarray]()
    for name, own in values.items():
        holder, flag = fitted.variable(fitted.column_keys[name]), flag_of(name).key
        if name in fitted.schema.optional:
            changes[flag] = 1.0 * (gaps := np.isnan(own))
            own = np.where(gaps, holder.filling, own)
        changes[holder.expression.key] = own.astype(
            np.int64 if holder.levels else float, copy=False
        )
    reads = {key: fitted.variable(key).expression.columns for key in outcomes.keys if key[0] != " "}
    keys = [key for key, own in reads.items() if key not in changes and {*own} & {*values}]
    if not keys:
        return changes
    names, known = {name for key in keys for name in reads[key]}, {**columns, **changes}
    data = {name: fitted.variable(fitted.column_keys[name]).decode_among(known) for name in names}
    return fitted.schema.encode(read_table(data), keys).columns | changes


def source_of(expression: Expression) -> str:
    """The caller's column, for one that is that column or moves with it, as its lags do."""
    expression = expression.arguments[0] if expression.operation == "C" else expression
    while (recipe := expression.recipe) and recipe.arguments[0].operation == "column":
        expression = recipe.arguments[0]
    return str(expression.value)


@dataclass(frozen=True, eq=False)
class Input:
    """One of the caller's variables. With lags it has several data columns, which move together."""

    name: str
    names: tuple[str, ...]  # of the data columns
    outcomes: Outcomes

    @cached_property
    def holders(self) -> list[Variable]:
        fitted = self.outcomes.fitted
        return [fitted.variable(fitted.column_keys[name]) for name in self.names]

    @cached_property
    def variables(self) -> list[Variable]:
        """All that is made of it."""
        fitted = self.outcomes.fitted
        every = (fitted.variable(key) for key in self.outcomes.keys if key[0] != " ")
        return [v for v in every if {*v.expression.columns} & {*self.names} and not v.is_flag]

    def set_to(self, columns: Columns, value: float) -> Question:
        values = dict.fromkeys(self.names, np.full(len(self._own(columns)), value))
        return Question([Scenario(recoded(self.outcomes, columns, values))])

    def raised(self, columns: Columns, amount: float) -> Question:
        """Over the rows that have a value."""
        changes = self._moved(
            columns, {name: self._own(columns, name) + amount for name in self.names}
        )
        return Question([Scenario(changes, self.presence(columns))], not amount)

    def slope(self, columns: Columns, step: float) -> Question:
        """By the day for dates. A row at an end of the range takes a step to one side only."""
        scenarios, plain = [], {name: self._own(columns, name) for name in self.names}
        unit = DAY if self.holders[0].kind in ("datetime", "timedelta") else 1.0
        for name in self.names:
            below, above, factors = self._sides(name, plain[name], step, unit)
            factors *= self.presence(columns)
            for side, own in ((above, factors), (below, -factors)):
                scenarios.append(Scenario(self._moved(columns, plain | {name: side}), own))
        return Question(scenarios, True)

    def presence(self, columns: Columns) -> np.ndarray | float:
        """1 in the rows that have a value, and 0 in the others."""
        absent = flagged(self.holders[0].flags, columns)
        return 1.0 if absent is None else 1.0 * ~absent

    def step(self, columns: Columns) -> float:
        """Half the step that suits `slope`."""
        values, holder = self._own(columns), self.holders[0]
        values = values[:: stride(len(values), _SAMPLE_ROWS)]
        values = np.unique(values[np.isfinite(values)])
        spread = np.subtract(*np.quantile(values, [0.75, 0.25])) if len(values) else 0.0
        spread = spread or holder.high - holder.low or 1.0
        if self._jumps or any(isinstance(block.source, Wavelet) for block in self._blocks):
            are_whole = not (values % 1).any()
            return max(round(_JUMP_STEP * spread), 1) if are_whole else _JUMP_STEP * spread
        return spread * (_NETWORK_STEP if self.is_in_network else _SHORT_STEP)

    @cached_property
    def is_in_network(self) -> bool:
        return any(takes_flags(block.source) for block in self._blocks)

    @cached_property
    def _blocks(self) -> list[Block]:
        keys = {variable.expression.key for variable in self.variables}
        every = (own.fitted.design.blocks[t.block] for own in self.outcomes.sums for t in own.terms)
        return [block for block in every if keys.intersection(block.all_keys)]

    @cached_property
    def _jumps(self) -> bool:
        parts = (part for variable in self.variables for part in variable.expression.walk())
        own = (part for part in parts if {*part.columns} & {*self.names})
        return any(part.operation not in _CONTINUOUS for part in own)

    def _own(self, columns: Columns, name: str | None = None) -> np.ndarray:
        """A data column's coded values, with NaN in its gaps."""
        holder = self.holders[self.names.index(name) if name else 0]
        values, absent = columns[holder.expression.key], flagged(holder.flags, columns)
        return values if absent is None else np.where(absent, np.nan, values)

    def _sides(
        self, name: str, values: np.ndarray, step: float, unit: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        holder = self.holders[self.names.index(name)]
        made = [each.expression for each in self.variables if name in each.expression.columns]
        is_window = any(each.operation == WINDOW for each in made)
        # A logarithm or a root bends most near zero.
        shortens = not self._jumps and any(e.operation not in ("column", WINDOW) for e in made)
        below, above, factors = np.empty((3, len(values)))

        def visit(rows: slice) -> None:
            x = values[rows]
            half = (
                np.minimum(step, _NETWORK_STEP * np.where(x == 0, np.inf, abs(x)))
                if shortens
                else step
            )
            np.subtract(x, half, out=below[rows])
            np.add(x, half, out=above[rows])
            if not is_window:
                np.maximum(below[rows], holder.low, out=below[rows], where=x >= holder.low)
                np.minimum(above[rows], holder.high, out=above[rows], where=x <= holder.high)
            widths = above[rows] - below[rows]
            factors[rows] = 0
            np.divide(unit, widths, out=factors[rows], where=widths > 0)

        scans.scan(values, visit, lambda _: None)
        return below, above, factors

    def _moved(self, columns: Columns, values: Mapping[str, np.ndarray]) -> Columns:
        """As `recoded`, but the values at each lag of a window all move as the first does."""
        changes = dict(recoded(self.outcomes, columns, values))
        for window in (v.expression for v in self.variables if v.expression.operation == WINDOW):
            name = window.columns[0]
            moves = np.nan_to_num(values[name] - self._own(columns, name))
            changes[window.key] = np.asarray(columns[window.key]) + moves[:, None]
        return changes
