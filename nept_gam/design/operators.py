"""A symmetric matrix that is known by its products, on the device where those are taken."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nept_gam.backends import HOST, Array, Backend

Product = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Operator:
    times: Product  # with a matrix of the backend's; the result is a new array
    backend: Backend = HOST
    whole: Callable[[], Array] | None = None  # the matrix itself, if the device can factorise it

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        return self.on(HOST)(matrix)

    def on(self, other: Backend) -> Product:
        """The product with the arrays of `other`."""
        own = self.backend
        return lambda matrix: other.received(self.times(own.received(matrix, other)), own)

    def __rmul__(self, factor: float) -> "Operator":
        return self._changed(lambda matrix: factor * self.times(matrix), lambda own: factor * own)

    def among(self, kept: np.ndarray) -> "Operator":
        """The marked rows and columns."""
        xp, places = self.backend.xp, self.backend.to_device(np.flatnonzero(kept))

        def times(matrix: Array) -> Array:
            padded = xp.zeros((len(kept), matrix.shape[1]))
            padded[places] = matrix
            return self.times(padded)[places]

        return self._changed(times, lambda own: xp.take(own[places], places, axis=1))

    def plus_pair(self, a: np.ndarray, b: np.ndarray) -> "Operator":
        """With a' b + b' a added, for `a` and `b` of few rows."""
        left, right = (self.backend.to_device(np.vstack(pair)) for pair in ((a, b), (b, a)))
        return self._changed(
            lambda matrix: _plus(self.times(matrix), left.T @ (right @ matrix)),
            lambda own: _plus(left.T @ right, own),
        )

    def turned(self, sparse: Any) -> "Operator":
        """T' self T, for a SciPy matrix T."""
        turn = self.backend.sparse_matrix(sparse)
        return self._changed(
            lambda matrix: turn.T @ self.times(turn @ matrix),
            lambda own: turn.T @ self.backend.xp.ascontiguousarray((turn.T @ own).T),
        )

    def _changed(self, times: Product, change: Callable[[Array], Array]) -> "Operator":
        whole = self.whole
        return Operator(times, self.backend, None if whole is None else lambda: change(whole()))


def _plus(new: Array, other: Array) -> Array:
    new += other
    return new
