"""What a term is tabulated against: the user's own columns, wherever those serve."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.data import Variable, read_table
from nept_gam.data.column import DESCRIPTIONS, TIMES, read_column
from nept_gam.data.crossing import uncrossed
from nept_gam.data.dates import DAY, to_times
from nept_gam.data.evaluate import COMPARISONS
from nept_gam.data.missing import flag_of
from nept_gam.design.terms import Term
from nept_gam.effects.distributed_lag import DistributedLag
from nept_gam.effects.period import Cycle
from nept_gam.effects.roles import periodic
from nept_gam.errors import ArgumentError, suggestion
from nept_gam.export.grids import Axis, round_points
from nept_gam.formula import Expression
from nept_gam.inference.support import Support
from nept_gam.model.fitted import Fitted

# An expression with one of these may jump along its column, so it is a heading of its own.
_JUMPING = {*COMPARISONS, "%", "//", "floor", "ceiling", "round", "sign", "ifelse", "atan2", "tan"}
_MOST_WHOLE = 250  # numbers that are listed one by one; ages and terms of policies are fewer
_MOST_GIVEN = 1_000_000


@dataclass(frozen=True, eq=False)
class Heading:
    """An input of a table. Its values are those of `variable`, with NaN for a missing one."""

    name: str
    variable: Variable
    column: str | None  # the data column, if it is one
    cycle: Cycle | None = None  # if the table covers one of several turns
    level: int | None = None  # the only one, for the `by` of a curve by level
    had_gaps: bool = False  # in the fitted rows
    quantiles: np.ndarray | None = None
    few_values: np.ndarray | None = None

    @property
    def ends(self) -> tuple[float, float]:
        if self.cycle is None:
            return self.variable.low, self.variable.high
        return self.cycle.origin, self.cycle.origin + self.cycle.period

    @property
    def whole_values(self) -> np.ndarray | None:
        """Every value that the fitted rows could have had, if those were few or whole numbers."""
        (low, high), quantiles = self.ends, self.quantiles
        if self.few_values is not None and (*self.few_values[[0, -1]],) == self.ends:
            return self.few_values
        if (
            quantiles is None
            or self.variable.kind != "numeric"
            or not 2 <= high - low < _MOST_WHOLE
        ):
            return None
        # But for the median, each is a mean of five values.
        is_off = abs(5 * quantiles - (5 * quantiles).round()) > 1e-9
        return (
            None
            if low % 1 or high % 1 or is_off.sum() > 1 or len(is_off) < 5
            else np.arange(low, high + 1)
        )

    @property
    def usual(self) -> float:
        """The first level, or about the median."""
        if self.variable.levels:
            return 0.0
        middle = (
            np.mean(self.ends)
            if self.quantiles is None or self.cycle
            else np.median(self.quantiles)
        )
        points = self._round_points(100) if self.whole_values is None else self.whole_values
        return float(points[abs(points - middle).argmin()])

    def axis(self, given: Any, count: int, lists_whole: bool) -> Axis:
        """With the `given` grid, or else about `count` points to start from."""
        variable, (low, high) = self.variable, self.ends
        has_gap = (
            self.had_gaps and self.column is not None and self.level in (None, variable.filling)
        )
        if variable.levels:
            if given is not None:
                raise ArgumentError(f"grid: {self.name!r} is a factor, so it has no grid.")
            codes = (
                np.arange(len(variable.levels)) if self.level is None else np.array([self.level])
            )
            return Axis(codes * 1.0, False, has_gap)
        shares = np.r_[np.linspace(0, 1, 200), np.geomspace(1e-6, 0.02, 30)]
        crowding = np.unique(
            [*(low + shares * (high - low)), *([] if self.quantiles is None else self.quantiles)]
        )
        if given is not None:
            return Axis(self._given(given), True, has_gap, False, crowding)
        if lists_whole and (whole := self.whole_values) is not None:
            return Axis(whole, True, has_gap, False, crowding)
        return Axis(self._round_points(count), True, has_gap, True, crowding)

    def coded(self, values: Any, argument: str) -> np.ndarray:
        """The user's values of it."""
        variable = self.variable
        if variable.levels:
            known = dict(zip(variable.levels, range(len(variable.levels)), strict=True))
            known |= {value: j for j, value in enumerate(variable.decode(np.arange(len(known))))}
            if wrong := [
                each for each in values if not isinstance(each, Hashable) or each not in known
            ]:
                raise ArgumentError(
                    f"{argument}: {self.name!r} has no level {wrong[0]!r}. "
                    f"{suggestion(wrong[0], variable.levels)}"
                )
            return np.array([known[each] for each in values], float)
        column = read_column(self.name, values)
        if column.kind != variable.value_kind or column.missing is not None or not column.is_finite:
            raise ArgumentError(
                f"{argument}: {self.name!r} takes {DESCRIPTIONS[variable.value_kind]}, none of "
                "them missing or infinite."
            )
        return np.asarray(column.numbers)

    def decoded(self, values: np.ndarray) -> Any:
        gaps = np.isnan(values)
        found = self.variable.decode(np.where(gaps, self.variable.low, values))
        if not gaps.any():
            return found
        return pd.Series(found, dtype=object if self.variable.levels else None).mask(gaps).array

    def shown(self, values: np.ndarray) -> dict[str, Any]:
        """The table's columns for it. A level of a:b has one for each part."""
        variable, parts = self.variable, self.variable.expression.arguments
        names = [str(part.plain_column) for part in parts]
        if variable.expression.operation != ":" or not set(names) <= variable.column_kinds.keys():
            return {self.name: self.decoded(values)}
        kinds, found = [variable.column_kinds[name] for name in names], {}
        for name, kind, own in zip(
            names, kinds, uncrossed(variable.level_values, kinds), strict=True
        ):
            levels = pd.Index(own, bool if kind == "logical" else None)
            levels = (
                to_times(np.array(own), kind, "UTC" if kind == "zoned" else None)
                if kind in TIMES
                else levels
            )
            found[name] = levels[values.astype(np.int64)]
        return found

    def _given(self, given: Any) -> np.ndarray:
        is_count = isinstance(given, int | np.integer)
        if is_count and 2 <= given <= _MOST_GIVEN:
            return np.unique(np.linspace(*self.ends, given))
        if is_count or np.ndim(given) != 1 or not len(given):
            raise ArgumentError(
                f"grid: give {self.name!r} a list of values, or a number of them from 2 to "
                f"{_MOST_GIVEN:,}, not {given!r}."
            )
        return np.unique(self.coded(list(given), "grid"))

    def _round_points(self, count: int) -> np.ndarray:
        low, high = self.ends
        units = () if self.variable.kind == "numeric" else (DAY, 3600.0, 60.0)
        return round_points(
            low, high, count, next((u for u in units if high - low >= count * u), 1.0)
        )


class TermInputs:
    """A term's headings, and its coded columns for values of those."""

    def __init__(self, fitted: Fitted, term: Term) -> None:
        self.fitted, self.term = fitted, term
        self.block = block = fitted.design.blocks[term.block]
        keys = dict.fromkeys([*block.all_keys, *fitted.design.borrowed_keys(term)])
        self.keys = [key for key in keys if not fitted.variable(key).is_flag]
        uses = Counter(
            name for key in self.keys for name in fitted.variable(key).expression.columns
        )
        effect = block.source
        self.lags = effect if isinstance(effect, DistributedLag) else None
        found: dict[str, Heading] = {}
        for key in self.keys:
            for heading in self._headings_of(key, uses):
                had_gaps = any(flag in fitted.schema.variables for flag in heading.variable.flags)
                found.setdefault(heading.name, replace(heading, had_gaps=had_gaps))
        self.headings = list(found.values())

    def knowing(self, support: Support) -> None:
        """Take up where the fitted rows lay."""
        for j, each in enumerate(self.headings):
            key = each.variable.expression.key
            known = {
                "quantiles": support.quantiles.get(key),
                "few_values": support.few_values.get(key),
            }
            self.headings[j] = replace(each, **known)  # type: ignore[arg-type]

    def _headings_of(self, key: str, uses: Mapping[str, int]) -> list[Heading]:
        fitted, block, variable = self.fitted, self.block, self.fitted.variable(key)
        expression, names = variable.expression, variable.expression.columns
        if self.lags and key == block.keys[0]:
            lags = tuple(range(self.lags.first, self.lags.last + 1))
            levels = {"levels": tuple(map(str, lags)), "level_values": lags, "average": None}
            steps = replace(variable, expression=Expression.column("lag"), kind="factor", **levels)  # type: ignore[arg-type]
            return [Heading(expression.name, variable, None), Heading("lag", steps, None)]
        cycle, role = None, periodic(block.source)
        is_alone = all(uses[name] == 1 for name in names)
        if is_alone and key in block.keys and block.keys.index(key) in role.periodic_inputs:
            cycle = role.cycle_along(block.keys.index(key))
            cycle = cycle if cycle and variable.high - variable.low > cycle.period else None
        level = self.term.level if key == block.by else None
        if (column := expression.plain_column) is not None and (is_alone or not variable.levels):
            return [Heading(column, variable, column, cycle, level)]
        jumps = any(part.operation in _JUMPING for part in expression.walk())
        is_awkward = is_alone and variable.width == 1 and (len(names) > 1 or jumps or cycle)
        has_gaps = any(flag in fitted.schema.variables for flag in variable.flags)
        if (
            expression.operation == ":"
            or level is not None
            or ((variable.levels or is_awkward) and not has_gaps)
        ):
            return [Heading(expression.name, variable, None, cycle, level)]
        return [Heading(name, fitted.variable(fitted.column_keys[name]), name) for name in names]

    def columns(self, values: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        fitted, pairs = self.fitted, list(zip(self.headings, values, strict=True))
        columns = {key: np.zeros(len(values[0])) for key in fitted.design.flag_terms}
        for heading, x in pairs:
            variable, gaps = heading.variable, np.isnan(x)
            if gaps.any():
                columns[flag_of(heading.column or "").key], x = (
                    1.0 * gaps,
                    np.where(gaps, variable.filling, x),
                )
            columns[variable.expression.key] = x.astype(np.int64) if variable.levels else x
        if self.lags:  # whose functions are zero at its reference
            is_own = values[1][:, None] == np.arange(self.lags.last - self.lags.first + 1)
            columns[self.block.keys[0]] = np.where(is_own, values[0][:, None], self.lags.reference)
        if derived := [key for key in self.keys if key not in columns]:
            data = {each.column: each.decoded(x) for each, x in pairs if each.column is not None}
            columns |= fitted.schema.encode(read_table(data), derived).columns
        return columns
