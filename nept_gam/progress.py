"""The time that each stage of a fit takes, and a progress bar once it has taken long."""

import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from nept_gam.errors import ArgumentError

DELAY_SECONDS = 2.0  # a shorter wait needs no bar
_REFRESH_SECONDS = 0.2  # often enough to look alive


def _has_audience() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """The bar shows the stage, the pass and how far through the rows that pass is.

    Its own thread draws it, so that it also appears during a long step that visits no rows.
    """

    def __init__(self, shown: bool | str) -> None:
        if not isinstance(shown, bool) and shown != "auto":
            raise ArgumentError(f'progress must be "auto", True or False, not {shown!r}.')
        self.seconds: dict[str, float] = {}
        self._stage, self._passes, self._rows, self._total = "", 0, 0, 0.0
        self._lock, self._finished = threading.Lock(), threading.Event()
        self._painter = None
        if shown is True or (shown and _has_audience()):
            delay = 0.0 if shown is True else DELAY_SECONDS
            self._painter = threading.Thread(target=self._paint, args=(delay,), daemon=True)

    def __enter__(self) -> Self:
        self._began = time.time()
        if self._painter is not None:
            self._painter.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        if self._painter is not None:
            self._painter.join()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._stage, began = name, time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - began

    def add_rows(self, count: int, total: float) -> None:
        """Note that `count` more rows of a pass over `total`, or infinity if unknown, are done."""
        with self._lock:
            if self._rows >= self._total:
                self._passes, self._rows, self._total = self._passes + 1, 0, total
            self._rows += count

    def end_pass(self) -> None:
        with self._lock:
            self._total = self._rows

    def _paint(self, delay: float) -> None:
        if delay and self._finished.wait(delay):
            return
        from tqdm import tqdm

        layout = "{desc} |{bar}| {n_fmt}/{total_fmt} rows [{elapsed}]"
        with tqdm(total=1, leave=False, unit_scale=True, bar_format=layout) as bar:
            bar.start_t = self._began
            self._draw(bar)
            while not self._finished.wait(_REFRESH_SECONDS):
                self._draw(bar)

    def _draw(self, bar: Any) -> None:
        with self._lock:
            bar.n, bar.total = self._rows, self._total if 0 < self._total < math.inf else None
            description = f"nept_gam: {self._stage}, pass {self._passes}"
        bar.set_description_str(description)
