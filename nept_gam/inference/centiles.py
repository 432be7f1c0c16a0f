"""The rows at which a centile chart is drawn: one input varies, and the others are held."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from nept_gam.data import Variable, read_table
from nept_gam.errors import ArgumentError, suggestion
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.support import number_grid, quantiles_of

USUAL_LEVELS = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97)  # those of most growth charts
_POINTS = 200  # along each curve
_MOST_PANELS = 24


@dataclass(frozen=True, eq=False)
class Chart:
    x: Variable
    by: Variable | None
    grid: dict[str, np.ndarray]  # coded values of `by` and `x`, by their keys
    held: dict[str, Any]  # the other columns, in the user's terms
    exclude: list[str]  # the terms of groups that were not named, which stand for a typical one

    @classmethod
    def of(cls, model: Analysis, x: Any, by: Any, data: Any) -> Self:
        fitted = model._fitted
        along, split = variable_named(model, x), None if by is None else variable_named(model, by)
        if along.levels is not None:
            raise ArgumentError(f"x must be a number or a date, and {x!r} is a factor. Use by=.")
        if split is not None and not 0 < len(split.levels or ()) <= _MOST_PANELS:
            raise ArgumentError(
                f"by must be a factor with up to {_MOST_PANELS} levels, and {by!r} is not. Hold it "
                f"at one value with data={{{by!r}: ...}}."
            )
        given = _one_row(data)
        for name in given:
            if name in (x, by):
                raise ArgumentError(f"{name!r} varies in the chart, so data= cannot hold it.")
            if name != fitted.weights_name:
                variable_named(model, name)
        exclude, needed = _typical_groups(model, {x, by, *given})
        others = [name for name in fitted.column_keys if name in needed - {x, by, *given}]
        held = given | {name: _typical(model, name) for name in others}
        return cls(along, split, _grid(model, along, split), held, exclude)

    @property
    def axes(self) -> pd.DataFrame:
        varied = [each for each in (self.by, self.x) if each is not None]
        return pd.DataFrame(
            {column_name(each): each.decode(self.grid[each.expression.key]) for each in varied}
        )

    @property
    def rows(self) -> pd.DataFrame:
        return pd.concat([self.axes, pd.DataFrame(self.held, self.axes.index)], axis=1)


def column_name(variable: Variable) -> str:
    return variable.expression.columns[0]


def variable_named(model: Analysis, name: Any) -> Variable:
    keys = model._fitted.column_keys
    if not isinstance(name, str) or name not in keys:
        raise ArgumentError(f"The model does not use a column {name!r}. {suggestion(name, keys)}")
    return model._fitted.variable(keys[name])


def _one_row(data: Any) -> dict[str, Any]:
    if data is None:
        return {}
    if isinstance(data, dict):
        data = pd.DataFrame({k: [v] if np.ndim(v) == 0 else v for k, v in data.items()})
    if not isinstance(data, pd.DataFrame) or len(read_table(data)) != 1:
        raise ArgumentError(
            'data= holds the other inputs at one value each, as in {"sex": "F"}. For any other '
            "rows, use quantile()."
        )
    return {name: data[name].iloc[0] for name in data}


def _typical_groups(model: Analysis, named: set[str]) -> tuple[list[str], set[str]]:
    """The labels of the terms to leave out, and the columns that the rest need."""
    exclude, needed = [], set[str]()
    for part in (part._fitted for part in model._parts):
        keys = list(part.offset_keys)
        for term in part.design.terms:
            block = part.design.blocks[term.block]
            groups = {n for key in block.group_keys for n in part.variable(key).expression.columns}
            if groups - named and part is not model._fitted.scale_part:
                exclude.append(part.prefix + term.label)
            else:
                keys += block.all_keys
        needed |= {name for key in keys for name in part.variable(key).expression.columns}
    return exclude, needed


def _values(model: Analysis, variable: Variable, level: tuple[str, int] | None = None) -> Any:
    """Its coded values in the rows that the model holds, or in those of one level."""
    training, key = model._rows(f"A typical {column_name(variable)!r}"), variable.expression.key
    present = model._fitted.present([key], training.columns)
    values = training.columns[key][present]
    return values if level is None else values[training.columns[level[0]][present] == level[1]]


def _typical(model: Analysis, name: str) -> Any:
    """The median, or the commonest level."""
    variable = variable_named(model, name)
    if model._training is not None:
        values = _values(model, variable)
        middle = np.bincount(values).argmax() if variable.levels else np.median(values)
        return variable.decode(np.array([middle]))[0]
    key = variable.expression.key
    for support in (each for part in model._parts for each in part._supports.values()):
        if key in support.counts or key in support.quantiles:
            return variable.decode(np.array([support.typical(key)]))[0]
    raise ArgumentError(f"A saved model knows no typical {name!r}. Give one in data=.")


def _grid(model: Analysis, x: Variable, by: Variable | None) -> dict[str, np.ndarray]:
    """Each level's curves cover its own rows."""
    levels = [None] if by is None else [(by.expression.key, j) for j in range(int(by.high) + 1)]
    curves = []
    for level in levels:
        values = np.array([x.low, x.high]) if model._training is None else _values(model, x, level)
        curves.append(number_grid(quantiles_of(values), _POINTS) if len(values) else values)
    grid = {x.expression.key: np.concatenate(curves)}
    if by is not None:
        grid[by.expression.key] = np.repeat(np.arange(len(curves)), list(map(len, curves)))
    return grid
