"""A column's values at a run of lags, as a matrix that a long table never holds whole."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nept_gam.backends import Array

_MOST_HELD = 1 << 22  # values: 32 MB


def windows(line: np.ndarray, places: np.ndarray, width: int) -> Array:
    """Row i holds `line[places[i]]`, and then the values before that."""
    return Windows(line, places, width)[:]


@dataclass(frozen=True, eq=False)
class Windows(np.lib.mixins.NDArrayOperatorsMixin):
    """Some rows of it are a plain array. Any other use of it as an array copies it whole."""

    line: np.ndarray
    places: np.ndarray
    width: int

    ndim, dtype = 2, np.dtype(np.float64)

    def __len__(self) -> int:
        return len(self.places)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def size(self) -> int:
        return len(self) * self.width

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __getitem__(self, rows: Any) -> Array:
        if isinstance(rows, tuple):
            rows, lags = rows
            return self.line[np.subtract.outer(self.places[rows], np.arange(self.width)[lags])]
        some = replace(self, places=self.places[rows])
        return some if some.places.size * self.width > _MOST_HELD else np.asarray(some)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        backwards = np.lib.stride_tricks.sliding_window_view(self.line, self.width)[:, ::-1]
        return np.asarray(backwards[self.places - (self.width - 1)], dtype, "C")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(np.asarray, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)
