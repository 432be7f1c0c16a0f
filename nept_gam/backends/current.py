"""CUDA's current device belongs to a thread, and a new thread starts on the first device."""

import os
import sys
import uuid
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

_IMPORT = uuid.uuid4()  # process ids repeat between machines


def _process() -> tuple[uuid.UUID, int]:
    return _IMPORT, os.getpid()


def _current_device() -> int | None:
    """None without CuPy, which is not imported for this, or without a working device."""
    try:
        return int(sys.modules["cupy"].cuda.Device().id)
    except (KeyError, AttributeError, RuntimeError):
        return None


@dataclass(frozen=True)
class CallersDevice:
    """The current device of the thread that makes it, for the threads that do its work."""

    number: int | None = field(default_factory=_current_device)
    process: tuple[uuid.UUID, int] = field(default_factory=_process)

    def used(self) -> AbstractContextManager[object]:
        """A worker in another process keeps the device that it was given."""
        if self.number is None or self.process != _process() or self.number == _current_device():
            return nullcontext()
        return sys.modules["cupy"].cuda.Device(self.number)
