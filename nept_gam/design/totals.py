"""Sums over all the fitted rows, wherever they are, from which the fit's statistics follow."""

from collections.abc import Callable
from functools import reduce
from itertools import chain

from nept_gam.backends import Array
from nept_gam.backends.arrays import backend_of
from nept_gam.data.keys import OFFSET, RESPONSE, WEIGHTS
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.repeats import counted
from nept_gam.design.source import Columns, Source

_ROW_BYTES = 160  # about twenty arrays of summands


def row_totals(
    source: Source,
    summands: Callable[[Columns], dict[str, Array]],
    more_columns: Callable[[Columns], Columns] = lambda columns: {},
) -> dict[str, float]:
    """The sum of each of `summands` over the observations.

    Its chunks have weights, an offset and any `more_columns`.
    """

    def visit(columns: Columns) -> dict[str, float]:
        backend = backend_of(columns[RESPONSE])

        def add(totals: list[dict[str, float]], rows: slice) -> None:
            count = rows.stop - rows.start
            chunk = {WEIGHTS: backend.xp.ones(count), OFFSET: backend.xp.zeros(count)}
            chunk |= {key: column[rows] for key, column in columns.items()}
            found = summands(chunk).items()
            totals.append({name: float(counted(each, chunk).sum()) for name, each in found})

        columns = {**columns, **more_columns(columns)}
        lanes = fold_chunks(backend, len(columns[RESPONSE]), _ROW_BYTES, list, add)
        return reduce(_added, chain.from_iterable(lanes))

    return source.fold(visit, _added)


def _added(a: dict[str, float], b: dict[str, float]) -> dict[str, float]:
    return {name: a[name] + b[name] for name in a}
