"""The response column, and the checks on it that the families share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nept_gam.errors import DataError, warn


@dataclass(frozen=True, eq=False)
class Response:
    """What is fitted. For the binomial kinds `y` is a proportion and `weights` include trials."""

    y: np.ndarray
    weights: np.ndarray | None
    event: str | None = None


@dataclass(frozen=True, eq=False)
class ResponseCheck:
    """Reports bad values of one response. Rows with weight zero are never at fault."""

    name: str
    family: str
    weights: np.ndarray | None
    row_label: Callable[[int], object]

    def require(self, good: np.ndarray, values: np.ndarray, allowed: str, remedy: str) -> None:
        """Raise a DataError that shows the first of `values` that is not `good`."""
        if found := self._first_fault(good, values):
            raise DataError(
                f"The {self.family} family needs {allowed} in the response {self.name!r}, "
                f"but {found}. {remedy}"
            )

    def expect_whole(self, counts: np.ndarray, values: np.ndarray, remedy: str) -> None:
        """Warn, showing the first of `values` whose entry of `counts` is not whole."""
        if found := self._first_fault(np.abs(counts - np.rint(counts)) < 1e-3, values):
            warn(
                f"The {self.family} family expects whole counts from the response {self.name!r}, "
                f"but {found}. The fit goes on, but its standard errors may mislead. {remedy}"
            )

    def without_unused(self, values: np.ndarray, filler: float) -> np.ndarray:
        """`values` as floats, with a harmless `filler` in the rows of weight zero."""
        values = np.asarray(values, dtype=np.float64)
        return values if self.weights is None else np.where(self.weights > 0, values, filler)

    def _first_fault(self, good: np.ndarray, values: np.ndarray) -> str | None:
        if self.weights is not None:
            good = good | (self.weights == 0)
        if good.all():
            return None
        row, others = int(good.argmin()), int((~good).sum()) - 1
        label = self.row_label(row)
        label = label.item() if isinstance(label, np.generic) else label
        more = f" (and {others:,} more)" if others else ""
        return f"row {label!r} has {values[row]:.10g}{more}"


def is_boolean(levels: tuple[str, ...]) -> bool:
    return set(levels) <= {"False", "True"}


def boolean_values(positions: np.ndarray, levels: tuple[str, ...]) -> np.ndarray:
    return np.array([level == "True" for level in levels], dtype=np.float64)[positions]


def listed(levels: tuple[str, ...]) -> str:
    return ", ".join(map(repr, levels[:4])) + (", …" if len(levels) > 4 else "")
