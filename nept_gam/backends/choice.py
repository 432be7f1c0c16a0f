"""Which backend serves a request."""

import importlib

from nept_gam.backends.base import Backend
from nept_gam.backends.cpu import CpuBackend
from nept_gam.errors import ArgumentError, check_choice

HOST = CpuBackend()

_ROWS_FOR_KERNELS = 40_000  # below this, NumPy finishes before numba has loaded
_ROWS_FOR_GPU = 1_000_000  # below this, the CPU finishes before CUDA has started


def why_no_gpu() -> str | None:
    """The reason that no GPU can be used, or None if one can."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError:
        return "CuPy is not installed. Install the extra 'cuda12' or 'cuda13' that suits the driver"
    return None if cupy.is_available() else "CuPy finds no CUDA device. Check the NVIDIA driver"


def check_device(device: str) -> None:
    check_choice("device", device, ("auto", "cpu", "cuda"))
    if device == "cuda" and (reason := why_no_gpu()):
        raise ArgumentError(f'device="cuda" needs a GPU, but {reason}, or use device="cpu".')


def choose_backend(device: str, row_count: int) -> Backend:
    if device == "cuda" or (device == "auto" and row_count >= _ROWS_FOR_GPU and not why_no_gpu()):
        from nept_gam.backends.cuda import CudaBackend

        return CudaBackend()
    if row_count >= _ROWS_FOR_KERNELS:
        from nept_gam.backends.compiled import CompiledBackend

        return CompiledBackend()
    return HOST
