"""Where an array lies, for code that works on a column wherever that is."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nept_gam.backends.base import Backend
from nept_gam.backends.choice import HOST, choose_backend, why_no_gpu
from nept_gam.backends.rows import Array

SHARING_ERRORS = (BufferError, RuntimeError, TypeError, ValueError)  # for a type that is not shared
_DLPACK_GPUS = (2, 13)  # CUDA's own memory, and managed memory


class NeedsHost(Exception):
    """The work cannot be done on columns that lie on a device, so it starts again on the host."""


def is_on_device(array: Array) -> bool:
    return not isinstance(array, np.ndarray) and hasattr(type(array), "__cuda_array_interface__")


def xp_of(array: Array) -> Any:
    """NumPy or CuPy."""
    return sys.modules["cupy"] if is_on_device(array) else np


def backend_of(array: Array) -> Backend:
    return choose_backend("cuda", len(array)) if is_on_device(array) else HOST


def on_host(array: Array) -> np.ndarray:
    return xp_of(array).asnumpy(array) if is_on_device(array) else array


def all_on_host(columns: Mapping[str, Array]) -> dict[str, np.ndarray]:
    return {key: on_host(column) for key, column in columns.items()}


def beside(like: Array, array: Any) -> Array:
    """`array`, where `like` is."""
    if not is_on_device(like):
        return array
    if getattr(array, "dtype", None) == np.dtype(object):
        raise NeedsHost
    return xp_of(like).asarray(array)


def picked(column: Array, rows: np.ndarray) -> np.ndarray:
    """The values at these positions, on the host."""
    return on_host(column[beside(column, rows)])


def counterpart(function: Callable[..., Any], like: Array) -> Callable[..., Array]:
    """An elementwise function of NumPy or SciPy, for arrays that are where `like` is."""
    if not is_on_device(like):
        return function
    from nept_gam.backends.cuda import counterpart

    return counterpart(function.__name__)


def shares_memory(value: object) -> bool:
    """Whether it offers its memory by DLPack or by the CUDA array interface."""
    return not isinstance(value, np.ndarray) and (
        hasattr(value, "__dlpack__") or lies_on_gpu(value)
    )


def lies_on_gpu(value: Any) -> bool:
    """For an array of any library."""
    try:
        if hasattr(value, "__dlpack_device__"):
            return value.__dlpack_device__()[0] in _DLPACK_GPUS
        return hasattr(value, "__cuda_array_interface__")
    except SHARING_ERRORS:
        return False


def shared_array(value: Any) -> Array:
    """A NumPy or CuPy array on its memory. One from another GPU is copied to the current one."""
    if not lies_on_gpu(value):
        return np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)
    if not sys.modules.get("cupy") and (reason := why_no_gpu()):
        raise RuntimeError(f"it is on a GPU, but {reason}")
    cupy = sys.modules["cupy"]
    is_foreign = hasattr(value, "__dlpack__") and not isinstance(value, cupy.ndarray)
    return cupy.asarray(cupy.from_dlpack(value) if is_foreign else value)
