"""Parts as a fit's source: each pass reads them again and codes them as the survey decided."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nept_gam.data import Frame, Schema
from nept_gam.design.source import Columns, Source, Total
from nept_gam.errors import DataError, held_warnings
from nept_gam.sources.parts import Merge, Parts, TablePart, merged
from nept_gam.sources.survey import Reading

KEPT_BYTES = 100 << 20  # coded rows that take no more are read only once
GATHERED_VALUES = 1 << 21  # smaller parts are joined, since each costs a product with the tables


@dataclass(frozen=True)
class Coder:
    reading: Reading
    schema: Schema
    respond: Callable[[Frame], tuple[Frame, str | None]]  # adds the response; gives the event

    @property
    def columns(self) -> list[str]:
        """Those that it reads."""
        return self.reading.columns

    def code(self, part: TablePart) -> tuple[Frame, list[str]]:
        """The part's usable rows, and the warnings about them."""
        frame = self.reading.coded(part, self.schema)
        with held_warnings() as notes:
            frame = self.respond(frame)[0]
        return frame, [f"In {part.name}: {note}" for note in notes]


def _gathered(parts: Iterable[Columns]) -> Iterator[Columns]:
    waiting: list[Columns] = []
    values = 0
    for columns in parts:
        if size := sum(column.size for column in columns.values()):
            waiting.append(columns)
            values += size
        if values >= GATHERED_VALUES:
            waiting, values = [joined(waiting)], 0
            yield waiting.pop()
    if waiting:
        yield joined(waiting)


def joined(pieces: list[Columns]) -> dict[str, np.ndarray]:
    if len(pieces) == 1:
        return dict(pieces[0])
    return {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}


class Streamed(Source):
    def __init__(
        self,
        parts: Parts,
        coder: Coder,
        count: int,
        keys: Iterable[str],
        means: Mapping[tuple[str, str | None], float],
    ) -> None:
        self.count, self.keys = count, tuple(keys)
        self._parts, self._coder, self._means = parts, coder, means

    def fold(self, visit: Callable[[Columns], Total], merge: Merge[Total]) -> Total:
        coder, first = self._coder, self.keys[0]

        def both(a: tuple[int, Total], b: tuple[int, Total]) -> tuple[int, Total]:
            return a[0] + b[0], merge(a[1], b[1])

        def total(parts: Iterable[Columns]) -> tuple[int, Total] | None:
            return merged(both, ((len(each[first]), visit(each)) for each in _gathered(parts)))

        result = self._parts.run(
            coder.columns, lambda part: coder.code(part)[0].columns, total, both
        )
        if result is None or result[0] != self.count:
            raise changed_rows(self.count, 0 if result is None else result[0])
        return result[1]

    def mean(self, key: str, weights: str | None = None) -> float:
        return self._means[key, weights if weights in self.keys else None]

    def whole(self, row_bytes: int) -> Columns | None:
        """All the rows, if they are here and take little memory."""
        if not self._parts.is_local or self.count * row_bytes > KEPT_BYTES:
            return None
        return joined(self.fold(lambda columns: [columns], list.__add__))

    def __getstate__(self) -> dict[str, Any]:
        """The functions of a pass refer to their source, but must not take it to the workers."""
        return {"count": self.count, "keys": self.keys}


def changed_rows(before: int, now: int) -> DataError:
    return DataError(
        f"The data changed during the fit: one pass found {before:,} usable rows and another "
        f"{now:,}. Leave the files alone meanwhile, and persist() a frame that is drawn at random."
    )
