"""Devices. Only this package imports numba or CuPy, and only on first use."""

from nept_gam.backends.base import Backend
from nept_gam.backends.cpu import CpuBackend
from nept_gam.backends.rows import Array, Piecewise, Rows

HOST = CpuBackend()

__all__ = ["HOST", "Array", "Backend", "Piecewise", "Rows"]
