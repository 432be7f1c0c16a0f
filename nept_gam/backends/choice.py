"""Which backend serves a request."""

import importlib.util
import sys
from dataclasses import dataclass
from functools import cache

from nept_gam.backends.base import Backend
from nept_gam.backends.cpu import CpuBackend
from nept_gam.errors import ArgumentError, check_choice

HOST = CpuBackend()

_ROWS_FOR_KERNELS = 40_000  # below this, NumPy finishes before numba has loaded
_GPU_START_SECONDS = 2.0  # allowed for importing CuPy and starting CUDA, cuBLAS and cuSOLVER

# What one core takes.
_SECONDS_A_ROW = 6e-8
_SECONDS_A_LOCAL_PRODUCT = 7e-10
_SECONDS_A_DENSE_OPERATION = 1.5e-11  # in a matrix product or a factorisation

_FACTORISATIONS = 20  # with an inverse, in a usual search for λ
_SQUARE_MATRICES = 10  # held on the device at once during that search
_WIDE_MATRICES = 3  # a pass's coefficients, its sums, and one chunk's share of those
_RIGHT_SIDES = 100  # in a pass beside the narrow columns: probes and the slopes in λ
_LEAST_WORKSPACE = 1 << 28  # for chunks of rows, and CUDA's libraries


@dataclass(frozen=True)
class Workload:
    """The size of a fit, apart from its number of rows."""

    local_values: int  # a row's, in blocks of local rows
    dense_values: int
    operations: float  # in the matrix products that evaluate a row
    passes: int
    coefficients: int  # those that are held in dense matrices
    wide_coefficients: int
    iterating_seconds: float  # one core's, for a row, in the passes of conjugate gradients
    factorisable: int = 0  # the wide coefficients, if a large enough GPU solves for them directly

    def core_seconds(self, row_count: int) -> float:
        local, dense = self.local_values, self.dense_values
        row = (
            _SECONDS_A_ROW
            + _SECONDS_A_LOCAL_PRODUCT * local * (local + dense)
            + _SECONDS_A_DENSE_OPERATION * (dense**2 + self.operations)
        )
        solving = _SECONDS_A_DENSE_OPERATION * _FACTORISATIONS * self.coefficients**3
        return (row * self.passes + self.iterating_seconds) * row_count + solving

    @property
    def device_bytes(self) -> int:
        """The least that a GPU needs. Rows do not count, since they can stream."""
        square = _SQUARE_MATRICES * self.coefficients**2
        wide = _WIDE_MATRICES * self.wide_coefficients * (self.coefficients + _RIGHT_SIDES)
        return 8 * (square + wide) + _LEAST_WORKSPACE


def may_have_gpu() -> bool:
    """Whether CuPy is installed, which is not imported for this."""
    return "cupy" in sys.modules or _is_installed("cupy")


@cache
def _is_installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def why_no_gpu() -> str | None:
    """The reason that no GPU can be used, or None if one can."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError:
        return "CuPy is not installed. Install the extra 'cuda12' or 'cuda13' that suits the driver"
    if not cupy.is_available():
        return "CuPy finds no CUDA device. Check the NVIDIA driver"
    try:
        importlib.import_module("nept_gam.backends.cuda").free_bytes()
    except (ImportError, RuntimeError) as error:  # a missing library; a full or reserved device
        return f"CUDA does not start ({error}). Check the device and the CUDA libraries"
    return None


def check_device(device: str) -> None:
    check_choice("device", device, ("auto", "cpu", "cuda"))
    if device == "cuda" and (reason := why_no_gpu()):
        raise ArgumentError(f'device="cuda" needs a GPU, but {reason}, or use device="cpu".')


def choose_device(work: Workload, row_count: int) -> str:
    """What "auto" stands for. CuPy is imported only for a fit that would repay it."""
    if work.core_seconds(row_count) / HOST.lanes < _GPU_START_SECONDS or why_no_gpu():
        return "cpu"
    from nept_gam.backends.cuda import free_bytes, most_factorised

    factorised = work.factorisable if work.factorisable <= most_factorised() else 0
    needed = work.device_bytes + 8 * _SQUARE_MATRICES * factorised**2
    return "cuda" if needed <= free_bytes() else "cpu"


def choose_backend(device: str, row_count: int) -> Backend:
    """The backend for "cpu" or "cuda"."""
    if device == "cuda":
        from nept_gam.backends.cuda import CudaBackend

        return CudaBackend()
    if row_count >= _ROWS_FOR_KERNELS:
        from nept_gam.backends.compiled import fastest_cpu

        return fastest_cpu()
    return HOST
