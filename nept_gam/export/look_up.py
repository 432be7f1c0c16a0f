"""Reading a rating table for some rows, as its rule says to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nept_gam.data import DataTable
from nept_gam.errors import ArgumentError, warn
from nept_gam.export.grids import Axis, interpolated
from nept_gam.export.headings import Heading, TermInputs
from nept_gam.model.fitted import Fitted


@dataclass(frozen=True, eq=False)
class FixedReader:
    """Of the intercept, or of a term that has no table."""

    def read(self, label: str, estimates: np.ndarray, data: DataTable) -> np.ndarray:
        _check_size(label, estimates, 1)
        return np.full(len(data), estimates[0])


@dataclass(frozen=True, eq=False)
class OffsetReader:
    fitted: Fitted
    key: str

    def read(self, label: str, estimates: np.ndarray, data: DataTable) -> np.ndarray:
        return _coded(self.fitted, self.key, data, False)


@dataclass(frozen=True, eq=False)
class GridReader:
    inputs: TermInputs
    axes: Sequence[Axis]

    def read(self, label: str, estimates: np.ndarray, data: DataTable) -> np.ndarray:
        shape = [axis.size for axis in self.axes]
        _check_size(label, estimates, int(np.prod(shape)))
        inputs, headings = self.inputs, self.inputs.headings
        keys = [each.variable.expression.key for each in headings[: 1 if inputs.lags else None]]
        open_keys = [k for k in inputs.block.group_keys if not inputs.fitted.variable(k).is_map]
        columns = [_coded(inputs.fitted, key, data, key in open_keys) for key in keys]
        if inputs.lags:  # one look-up for each row and lag
            columns = [columns[0].ravel(), np.tile(np.arange(1.0 * shape[1]), len(data))]
        places = np.array(list(map(_places, [label] * len(shape), headings, self.axes, columns)))
        found = interpolated(estimates.reshape(shape), np.nan_to_num(places))
        found[(places < 0).any(axis=0)] = 0.0
        found[np.isnan(places).any(axis=0)] = np.nan
        return found.reshape(-1, shape[1]).sum(axis=1) if inputs.lags else found


Reader = FixedReader | OffsetReader | GridReader


def _check_size(label: str, estimates: np.ndarray, size: int) -> None:
    if len(estimates) != size:
        raise ArgumentError(
            f"The table {label!r} has {len(estimates):,} rows, and was made with {size:,}. Change "
            "only its estimates, and choose its rows with to_tables(grid=)."
        )


def _coded(fitted: Fitted, key: str, data: DataTable, is_open: bool) -> np.ndarray:
    """NaN where it is missing, and -1 for a new level."""
    frame = fitted.schema.encode(data, [key], allow_unseen=[key] * is_open)
    own = 1.0 * np.asarray(frame.columns[key])
    for flag in (flag for flag in fitted.variable(key).flags if flag in frame.columns):
        own[frame.columns[flag] > 0] = np.nan
    found = np.full((len(data), *own.shape[1:]), np.nan)
    found[slice(None) if frame.kept is None else frame.kept] = own
    return found


def _places(label: str, heading: Heading, axis: Axis, values: np.ndarray) -> np.ndarray:
    """Positions along the axis; -1 where the table adds 0, and NaN where it cannot say."""
    points = axis.points
    if axis.is_number:
        if (cycle := heading.cycle) is not None:
            values = cycle.origin + (values - cycle.origin) % cycle.period
        rounding = 1e-12 * abs(points).max()
        if count := ((values < points[0] - rounding) | (values > points[-1] + rounding)).sum():
            warn(
                f"{heading.name!r} is beyond the table {label!r} in {count:,} of {len(values):,} "
                "look-ups, which get its nearest end. Give to_tables a wider grid=."
            )
        places = np.interp(values, points, np.arange(len(points)))
    else:
        places = values if heading.level is None else np.where(values == heading.level, 0.0, -1.0)
    is_elsewhere = heading.level is not None and heading.had_gaps and heading.column is not None
    gap = len(points) if axis.has_gap else -1.0 if is_elsewhere else np.nan
    return np.where(np.isnan(values), gap, places)
