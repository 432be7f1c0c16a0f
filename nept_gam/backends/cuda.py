"""An NVIDIA GPU, through CuPy. Importing this module imports CuPy."""

import weakref

import cupy
import cupyx
import cupyx.scipy.linalg
import cupyx.scipy.special
import numpy as np

from nept_gam.backends.base import Backend
from nept_gam.backends.rows import Array


class CudaBackend(Backend):
    name = "cuda"
    xp = cupy
    special = cupyx.scipy.special
    chunk_bytes = 1 << 28

    def __init__(self) -> None:
        self._constants: dict[int, Array] = {}

    def to_device(self, array: np.ndarray) -> Array:
        return cupy.asarray(array)

    def to_host(self, array: Array) -> np.ndarray:
        return cupy.asnumpy(array)

    def constant(self, array: np.ndarray) -> Array:
        if id(array) not in self._constants:
            self._constants[id(array)] = cupy.asarray(array)
            weakref.finalize(array, self._constants.pop, id(array), None)
        return self._constants[id(array)]

    def cholesky(self, matrix: Array) -> Array | None:
        # By default CuPy returns an invalid factor in silence.
        try:
            with cupyx.errstate(linalg="raise"):
                return cupy.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return None

    def cholesky_solve(self, factor: Array, right: Array) -> Array:
        half = cupyx.scipy.linalg.solve_triangular(factor, right, lower=True)
        return cupyx.scipy.linalg.solve_triangular(factor, half, lower=True, trans="T")
