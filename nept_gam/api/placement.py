"""Whether a fit's columns are read on the GPU, and what happens if they cannot stay there."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from nept_gam.api.arguments import FitOptions
from nept_gam.backends import HOST, Backend, choose_backend, may_have_gpu, why_no_gpu
from nept_gam.backends.arrays import NeedsHost
from nept_gam.data import DataTable
from nept_gam.errors import NeptGamError, held_warnings, warn
from nept_gam.families.contract import is_built_in

Result = TypeVar("Result")

_LEAST_DEVICE_ROWS = 1 << 18  # of fewer, effects learn from every value, so all would come back
_TRIAL_ROWS = 50_000  # enough for effects to take the form that they have on a long table
_LEAST_TRIED_ROWS = 2_000_000  # the host reads fewer in little more time than a trial takes


def reading_backend(
    table: DataTable, options: FitOptions, choose_device: Callable[[DataTable], str]
) -> Backend:
    """`choose_device` tells what "auto" stands for, from a few rows of the table."""
    # A series is put in order on the host, and a user's family is promised NumPy arrays.
    if options.device == "cpu" or options.in_time or not is_built_in(options.family):
        return HOST
    if table.has_gpu_columns:
        is_wanted = not why_no_gpu()
    elif options.device == "cuda":
        is_wanted = len(table) > _LEAST_DEVICE_ROWS
    else:
        is_wanted = len(table) >= _LEAST_TRIED_ROWS and _tried(table, choose_device) == "cuda"
    return choose_backend("cuda", len(table)) if is_wanted else HOST


def _tried(table: DataTable, choose_device: Callable[[DataTable], str]) -> str:
    """Any mistake in the data is left for the whole table to report."""
    if not may_have_gpu():
        return "cpu"
    try:
        with held_warnings():
            return choose_device(table.take(np.arange(0, len(table), len(table) // _TRIAL_ROWS)))
    except NeptGamError:
        return "cpu"


def there_or_on_host(work: Callable[[Backend], Result], backend: Backend) -> Result:
    """Columns that the device cannot hold are read on the host instead, and then streamed."""
    if backend is not HOST:
        try:
            with held_warnings() as notes:
                return work(backend)
        except (NeedsHost, MemoryError):
            notes.clear()
        finally:
            for note in notes:
                warn(note)
    return work(HOST)
