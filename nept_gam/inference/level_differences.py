"""The difference between two levels of a factor, along the inputs of a term that has both."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.data import Frame, Variable, read_table
from nept_gam.design.terms import Term
from nept_gam.errors import ArgumentError, DataError, suggestion
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.bands import RowDifferences
from nept_gam.inference.comparisons import value_label
from nept_gam.inference.curves import Columns, data_column, figures_table, grid_over, grid_points
from nept_gam.inference.prediction import Predictor
from nept_gam.inference.reference import as_column, typical_value
from nept_gam.inference.support import Support, plain_keys


def levels_of(model: Analysis, key: str) -> dict[str, Any]:
    """By label, the coded levels of a factor, or the values of a number that has only two."""
    if (variable := model._fitted.variable(key)).levels:
        return {level: code for code, level in enumerate(variable.levels)}
    if variable.kind != "numeric" or not variable.low < variable.high:
        return {}
    has_two = variable.value_kind == "logical" or model._has_two_values(variable)
    return {value_label(variable, x): x for x in (variable.low, variable.high) if has_two}


class LevelDifference:
    """Level `a` less level `b`, on the link scale.

    If `whole`, it is of every term that reads the factor, with their other inputs held. Random
    effects of other groups are left at zero.
    """

    def __init__(
        self,
        model: Analysis,
        label: str,
        a: Any,
        b: Any,
        whole: bool = True,
        along: str | None = None,
        factor: str | None = None,
    ) -> None:
        self.model, self.fitted = model, (fitted := model._fitted)
        self.term = (named := fitted.terms_named([label], "label"))[0]
        self.block, keys = fitted.design.blocks[self.term.block], plain_keys(fitted, self.term)
        self.key = self._factor_key(keys, (a, b), factor)
        self.factor, self._coded = fitted.variable(self.key), levels_of(model, self.key)
        self.codes = self._code(a), self._code(b)
        if self.codes[0] == self.codes[1]:
            raise ArgumentError(f"a and b are both {a!r}. Give two different levels.")
        self.numbers = self._numbers(keys, along)
        self._given: dict[str, float] = {}  # what the term's own `by` is, if it is not the factor
        if (by := self.block.by) is not None and by != self.key and len(named) == 1:
            self._given[by] = 1.0 if self.term.level is None else self.term.level
        own = [term for term in fitted.design.terms if term.block == self.term.block]
        self.is_whole = whole
        self.terms = self._with_the_rest(own) if whole else own

    @property
    def levels(self) -> list[str]:
        return [value_label(self.factor, code) for code in self.codes]

    def _factor_key(self, keys: list[str], levels: tuple[Any, Any], name: str | None) -> str:
        """`by`, or else the term's one factor, or the only one that has both levels."""
        every = [*filter(None, [self.block.by]), *keys]
        known = {key: own for key in every if (own := levels_of(self.model, key))}
        factors = {key: self.fitted.variable(key) for key in known}
        if not factors:
            raise ArgumentError(
                f"{self.term.label} has no factor whose levels could differ. Name a term such as "
                "s(x, by=g); if three or more numbers label the groups, write by=C(g)."
            )
        if name is not None:
            names = {n: k for k, v in factors.items() for n in (*v.expression.columns, _name(v))}
            if not isinstance(name, str) or name not in names:
                raise ArgumentError(
                    f"factor: {self.term.label} has no factor {name!r}. {suggestion(name, names)}"
                )
            return names[name]
        able = [key for key, own in known.items() if {*map(str, levels)} <= {*own}]
        able = [key for key in able if factors[key].levels] or able
        if len(able) > 1 and able[0] != self.block.by:
            raise ArgumentError(
                f"Several factors of {self.term.label} have these levels. Say which is meant, as "
                f"in factor={_name(factors[able[0]])!r}."
            )
        return next(iter(able or sorted(factors, key=lambda key: not factors[key].levels)))

    @cached_property
    def _column(self) -> str | None:
        """The data column whose values are the levels, unless they are computed from it."""
        expression = self.factor.expression
        expression = expression.arguments[0] if expression.operation == "C" else expression
        return expression.columns[0] if expression.operation == "column" else None

    def _code(self, level: Any) -> Any:
        levels, is_one = self._coded, not pd.api.types.is_list_like(level) and not pd.isna(level)
        if is_one and str(level) in levels:
            return levels[str(level)]
        if is_one and not self.factor.levels:
            if level in levels.values():
                return float(level)
        elif is_one and self._column:
            with suppress(DataError):
                table = read_table({self._column: as_column(self.fitted, self._column, level)})
                return self.fitted.schema.encode(table, [self.key]).columns[self.key].item()
        raise ArgumentError(
            f"{_name(self.factor)!r} has no level {repr(level)[:60]}. {suggestion(level, levels)}"
        )

    def _numbers(self, keys: list[str], along: str | None) -> list[str]:
        variables = {key: self.fitted.variable(key) for key in keys if key != self.key}
        names = {_name(each): key for key, each in variables.items() if each.levels is None}
        if not names:
            raise ArgumentError(
                f"{self.term.label} has no numeric input, so its levels have no curves. Compare "
                "them with contrast() or marginal_effects()."
            )
        if along is not None and (not isinstance(along, str) or along not in names):
            raise ArgumentError(
                f"along: {self.term.label} has no numeric input {along!r}. "
                f"{suggestion(along, names)}"
            )
        return list(names.values()) if along is None else [names[along]]

    def _inputs(self, term: Term) -> list[str]:
        design = self.fitted.design
        return [*design.blocks[term.block].all_keys, *design.borrowed_keys(term)]

    def _columns_of(self, keys: Iterable[str]) -> set[str]:
        """The data columns of those keys, less any flags among them."""
        variables = (self.fitted.schema.variables.get(key) for key in keys)
        return {name for v in variables if v and not v.is_flag for name in v.expression.columns}

    def _with_the_rest(self, own: list[Term]) -> list[Term]:
        fitted, names, found = self.fitted, self._columns_of([self.key]), list(own)
        for term in fitted.design.terms:
            groups = self._columns_of(fitted.design.blocks[term.block].group_keys)
            keys = [key for key in self._inputs(term) if self._columns_of([key]) & names]
            if term in own or not keys or groups - names:
                continue
            if self._column is None and set(keys) != {self.key}:
                raise ArgumentError(
                    f"{_name(self.factor)} is computed from columns that {term.label} also reads, "
                    "so its levels do not settle the whole difference. Add it to the data as a "
                    "column, or pass whole=False for this term alone."
                )
            found.append(term)
        return found

    def _range(self, key: str, code: Any) -> tuple[float, float]:
        """Of a level's rows. A loaded model may know only one that is a little wider."""
        fitted, variable = self.fitted, self.fitted.variable(key)
        for term in self.terms if self.block.by == self.key else ():
            if (term.block, term.level) == (self.term.block, code):
                low, high = self.model._support(term).quantiles[key][[0, -1]]
                return low, high
        if (training := self.model._training) is not None:
            present = fitted.present([key, self.key], training.columns)
            x, codes = (training.columns[each][present] for each in (key, self.key))
            return x.min(initial=np.inf, where=codes == code), x.max(
                initial=-np.inf, where=codes == code
            )
        for extent in fitted.domain.extents:
            if (extent.axis.key, extent.axis.groups) == (key, (self.key,)):
                return max(extent.lows[code], variable.low), min(extent.highs[code], variable.high)
        support = self._supports[0]
        grid = support.grid(key, grid_points(fitted, self.term, 1))
        if self.key in support.counts | support.quantiles and support.occupied:
            grid = grid[support.is_in_rows(key, grid, self.key, np.full(len(grid), code))]
        return grid.min(initial=np.inf), grid.max(initial=-np.inf)

    @cached_property
    def _supports(self) -> list[Support]:
        own = [term for term in self.terms if term.block == self.term.block]
        own = [t for t in own if self.block.by == self.key and t.level in self.codes]
        return [self.model._support(term) for term in own or [self.term]]

    @cached_property
    def support(self) -> Support:
        """Where both levels have rows."""
        found = Support({}, {}, {})
        for key in self.numbers:
            ranges = np.array([self._range(key, code) for code in self.codes])
            low, high = ranges[:, 0].max(), ranges[:, 1].min()
            if low > high:
                raise ArgumentError(
                    f"The rows of {' and '.join(map(repr, self.levels))} share no range of "
                    f"{_name(self.fitted.variable(key))!r}, so their difference would be "
                    "extrapolated everywhere. To have it anyway, give the points as data."
                )
            inside = [
                x[(x >= low) & (x <= high)]
                for x in (
                    np.sort(np.concatenate([each.quantiles[key] for each in self._supports])),
                    np.concatenate([each.rug(key) for each in self._supports]),
                )
            ]
            found.quantiles[key], found.marks[key] = np.r_[low, inside[0], high], inside[1]
            if all(key in each.few_values for each in self._supports):
                few = np.unique(np.concatenate([each.few_values[key] for each in self._supports]))
                if len(few := few[(few >= low) & (few <= high)]):
                    found.few_values[key] = few
        return found

    def grid(self) -> tuple[Columns, np.ndarray]:
        """The points, and which of them lie near the rows of both levels."""
        if len(self.numbers) > 2:
            raise ArgumentError(
                f"{self.term.label} has {len(self.numbers)} numeric inputs. Choose one, as in "
                f"along={_name(self.fitted.variable(self.numbers[0]))!r}, or give data."
            )
        if len(self.numbers) == 1 and self.support.few_values:
            columns = dict(self.support.few_values)
        else:
            points = grid_points(self.fitted, self.term, len(self.numbers))
            columns = grid_over(self.support, self.numbers, self.numbers, points)
        near = np.ones(len(columns[self.numbers[0]]), bool)
        for a, b in combinations(self.numbers, 2):
            for support in (each for each in self._supports if each.occupied):
                near &= support.is_near(a, columns[a], b, columns[b])
        return columns, near

    @cached_property
    def _read(self) -> list[str]:
        """What the terms read, with plain columns first, as functions of them can then follow."""
        fitted, blocks = self.fitted, self.fitted.design.blocks
        keys = [key for term in self.terms for key in plain_keys(fitted, term)]
        keys += [key for term in self.terms if (key := blocks[term.block].by)]
        keys += [key for term in self.terms for key in fitted.design.borrowed_keys(term)]
        keys = [k for k in keys if not fitted.variable(k).is_flag and fitted.variable(k).width == 1]
        return sorted(dict.fromkeys(keys), key=lambda key: key not in fitted.column_keys.values())

    def on_data(self, data: Any) -> Frame:
        """It needs the inputs along which the difference runs, and may hold others."""
        fitted, table = self.fitted, self.fitted.table(data, may_be_timeless=True)
        others = [
            key
            for key in self._read
            if key != self.key and self._column not in (names := self._columns_of([key]))
            if names <= set(table.names) and key not in self._given
        ]
        return fitted.schema.encode(table, list(dict.fromkeys([*self.numbers, *others])))

    def with_held(self, columns: Columns) -> Columns:
        """With a typical value of each other input that does not follow from those."""
        count, found = len(columns[self.numbers[0]]), dict(columns)
        for key in (key for key in self._read if key not in found and key != self.key):
            names, each = self._columns_of([key]), (self._columns_of([k]) for k in found)
            known = {self._column, *(name for own in each if len(own) == 1 for name in own)}
            if key in self._given:
                found[key] = np.full(count, self._given[key])
                continue
            holders = [self.fitted.column_keys[name] for name in sorted(names) if name not in known]
            for held in [key] if names.isdisjoint(known) else holders:
                found[held] = np.full(count, typical_value(self.model, held))
        return found

    def _side(self, columns: Columns, code: Any) -> Predictor:
        fitted, count = self.fitted, len(columns[self.numbers[0]])
        known = columns | {self.key: np.full(count, code)}
        needed = [key for term in self.terms for key in self._inputs(term)]
        known |= {key: np.zeros(count) for key in fitted.design.flag_terms if key not in known}
        if missing := [key for key in dict.fromkeys(needed) if key not in known]:
            data = {
                name: self.factor.decode(known[self.key])
                if name == self._column
                else data_column(fitted, name, known)
                for name in self._columns_of(missing)
            }
            known |= fitted.schema.encode(read_table(data), missing).columns
        return Predictor.on_columns(fitted, self.terms, known)

    def table(self, frame: Frame, alpha: float, simultaneous: bool, warns: bool) -> pd.DataFrame:
        """The inputs, then estimate, se, lower, upper, and whether the band leaves out zero."""
        columns = self.with_held(frame.columns)
        sides = [self._side(columns, code) for code in self.codes]
        for side in sides if warns else ():
            side.warn_if_far()
        keys = [key for key in columns if self._columns_of([key])]
        frame = Frame(columns, frame.index, frame.kept)
        table = figures_table(
            self.fitted, keys, frame, *RowDifferences(*sides).figures(alpha, simultaneous)
        )
        table = table.rename(columns={"differs": "differs (input)"})
        return table.assign(differs=(table.lower > 0) | (table.upper < 0))


def _name(variable: Variable) -> str:
    return variable.expression.name
