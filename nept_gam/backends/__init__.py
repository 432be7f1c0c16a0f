"""Devices. Only this package imports numba or CuPy, and only on first use."""

from nept_gam.backends.base import Backend
from nept_gam.backends.choice import (
    HOST,
    Workload,
    check_device,
    choose_backend,
    choose_device,
    may_have_gpu,
    why_no_gpu,
)
from nept_gam.backends.current import CallersDevice
from nept_gam.backends.rows import Array, Cross, Piecewise, Rows
from nept_gam.backends.threads import single_blas_thread

__all__ = [
    "HOST",
    "Array",
    "Backend",
    "CallersDevice",
    "Cross",
    "Piecewise",
    "Rows",
    "Workload",
    "check_device",
    "choose_backend",
    "choose_device",
    "may_have_gpu",
    "single_blas_thread",
    "why_no_gpu",
]
