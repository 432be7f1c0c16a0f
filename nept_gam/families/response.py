"""The response column, and the checks on it that the families share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from nept_gam.backends import Array, scans
from nept_gam.backends.arrays import xp_of
from nept_gam.data import Frame
from nept_gam.data.keys import COPIES, RESPONSE, WEIGHTS
from nept_gam.errors import DataError, warn


@dataclass(frozen=True, eq=False)
class Response:
    """What is fitted. For the binomial kinds `y` is a proportion and `weights` include trials."""

    y: Array
    weights: Array | None
    event: str | None = None
    columns: Mapping[str, Array] = field(default_factory=dict)  # any more that `Family.on` reads

    def added_to(self, frame: Frame) -> Frame:
        """Its rows, with these columns and any copies, and without those that have no trials."""
        columns = frame.columns | {RESPONSE: self.y, **self.columns}
        if frame.copies is not None:
            columns[COPIES] = frame.copies
        if self.weights is None:
            return replace(frame, columns=columns)
        frame = replace(frame, columns=columns | {WEIGHTS: self.weights})
        if (tried := self.weights > 0).all():
            return frame
        zeros = frame.zero_weight_count + int((~tried).sum())
        return replace(frame, zero_weight_count=zeros).among(tried)


@dataclass(frozen=True, eq=False)
class ResponseCheck:
    """Reports bad values of one response. Rows with weight zero are never at fault."""

    name: str
    family: str
    weights: Array | None
    row_label: Callable[[int], object]

    def require(self, good: Array, values: Array, allowed: str, remedy: str) -> None:
        """Raise a DataError that shows the first of `values` that is not `good`."""
        if found := self._first_fault(good, values):
            raise DataError(
                f"The {self.family} family needs {allowed} in the response {self.name!r}, "
                f"but {found}. {remedy}"
            )

    def expect_whole(self, counts: Array, values: Array, remedy: str) -> None:
        """Warn, showing the first of `values` whose entry of `counts` is not whole."""
        if found := self._first_fault(scans.by_rows(is_whole, counts), values):
            warn(
                f"The {self.family} family expects whole counts from the response {self.name!r}, "
                f"but {found}. The fit goes on, but its standard errors may mislead. {remedy}"
            )

    def without_unused(self, values: Array, filler: float) -> Array:
        """`values` as floats, with a harmless `filler` in the rows of weight zero."""
        xp = xp_of(values)
        values = xp.asarray(values).astype(np.float64, copy=False)
        if self.weights is None or (is_used := self.weights > 0).all():
            return values
        return xp.where(is_used, values, filler)

    def _first_fault(self, good: Array, values: Array) -> str | None:
        if self.weights is not None:
            good = good | (self.weights == 0)
        if good.all():
            return None
        row, others = int(good.argmin()), int((~good).sum()) - 1
        label = self.row_label(row)
        label = label.item() if isinstance(label, np.generic) else label
        more = f" (and {others:,} more)" if others else ""
        return f"row {label!r} has {float(values[row]):.10g}{more}"


def is_whole(counts: Array) -> Array:
    return abs(counts - xp_of(counts).rint(counts)) < 1e-3


def is_boolean(levels: tuple[str, ...]) -> bool:
    return set(levels) <= {"False", "True"}


def boolean_values(positions: Array, levels: tuple[str, ...]) -> Array:
    return scans.looked_up(np.array([level == "True" for level in levels], float), positions)


def listed(levels: tuple[str, ...]) -> str:
    return ", ".join(map(repr, levels[:4])) + (", …" if len(levels) > 4 else "")
