"""Work on some of the rows, on copies of them, or on a chunk at a time.

Each function here hands a `Work` the same columns on other rows. That must read no array of rows
but those that it is handed.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nept_gam.backends import Array
from nept_gam.export.tracing import graph
from nept_gam.export.tracing.arrays import Traced, apply, broadcast, filled, row_count, traced
from nept_gam.export.tracing.graph import ROWS, Node, Scope

Columns: TypeAlias = Mapping[Any, Array]
Work: TypeAlias = Callable[[dict[Any, Array]], Sequence[Array]]

CHUNK_ROWS = 4096  # for which a step's own cost is small beside its arithmetic
_CHUNK_VALUES = 1 << 17  # of the widest array, so that it stays in the cache
_NARROW, _FEWEST_ROWS = _CHUNK_VALUES // CHUNK_ROWS, 64


def length(x: Traced) -> Traced:
    return apply("Shape", [x], (1,), np.int64, start=0, end=1)


def if_any(
    count: Traced, work: Callable[[], Sequence[Array]], others: Sequence[Array]
) -> list[Any]:
    """The results of `work` if `count` is not zero, and otherwise the `others`."""
    test, others = count > 0, list(map(traced, others))
    with graph.new_scope() as taken:
        taken.outputs = [traced(each).node for each in work()]
    skipped = Scope(taken.parent, taken.constants, outputs=[each.node for each in others])
    graph.current().widest = max(graph.current().widest, taken.widest)
    options = {"then_branch": taken, "else_branch": skipped, "results": len(others)}
    node = graph.step("If", [test.node], (), bool, **options)
    return [_result(node, j, each.shape, each.dtype) for j, each in enumerate(others)]


def on_rows(marks: Array, work: Work, columns: Columns, others: Sequence[Array]) -> list[Any]:
    """The `others`, with the results of `work` in the marked rows."""
    places, others = apply("NonZero", [marks], (1, ROWS), np.int64), list(map(traced, others))
    count = length(rows := places.reshape(-1))

    def replaced() -> list[Traced]:
        graph.current().count = count.node
        found = work({key: traced(column)[rows] for key, column in columns.items()})
        return [
            apply("ScatterND", [old, rows[:, None], new], old.shape, old.dtype)
            for old, new in zip(others, map(_in_full, found, others), strict=True)
        ]

    return if_any(count, replaced, others)


def summed_copies(
    marks: Array, work: Callable[[Array, dict[Any, Array]], Array], columns: Columns, total: Array
) -> Array:
    """`total`, plus `work(j, row)` for each j that `marks`, of shape (n, copies), has for a row."""
    places = apply("NonZero", [marks], (2, ROWS), np.int64)
    count = length(rows := places[0])

    def added() -> list[Traced]:
        graph.current().count = count.node
        own = {key: traced(column)[rows] for key, column in columns.items()} | {None: places[1]}
        (found,) = in_chunks(lambda some: [work(some.pop(None), some)], own, always=True)
        inputs = [total, broadcast(rows[:, None], found.shape), found]
        return [apply("ScatterElements", inputs, total.shape, total.dtype, reduction="add")]

    return if_any(count, added, [total])[0]


def in_chunks(work: Work, columns: Columns, always: bool = False) -> list[Any]:
    """The results of `work`, in a loop if its arrays are wide. There must be at least one row."""
    count, outer = row_count(), graph.current()
    most = Traced(graph.Node("constant", (), (1,), np.dtype(np.int64)))  # known once it is traced
    turns = (count + most - 1) // most
    size = (count + turns - 1) // turns
    with graph.new_scope() as body:
        turn, goes_on = graph.placeholder((), np.int64), graph.placeholder((), bool)
        body.count = size.node
        start = np.minimum(Traced(turn) * size, count - size)  # the last overlaps the one before
        own = {key: _rows(traced(x), start, start + size) for key, x in columns.items()}
        found = list(map(traced, work(own)))
        body.outputs = [goes_on, *(each.node for each in found)]
    if body.widest <= _NARROW and not always:
        return list(work(dict(columns)))
    rows = np.clip(_CHUNK_VALUES // max(body.widest, 1), _FEWEST_ROWS, CHUNK_ROWS)
    most.node.value = np.array([rows], np.int64)
    inputs = [turns.reshape(()).node, graph.constant(np.array(True))]
    loop = graph.step("Loop", inputs, (), bool, body=body, results=len(found))
    last, results = (turns - 1) * size, []
    for j, each in enumerate(found):
        stacked = _result(loop, j, (1, *each.shape), each.dtype).reshape(each.shape)
        parts = _rows(stacked, [0], last), _rows(stacked, last - count, turns * size)
        results.append(apply("Concat", parts, each.shape, each.dtype, axis=-each.ndim))
    outer.widest = max(outer.widest, *(each.node.row_size for each in found))
    return results


def every_row() -> Array:
    """An index that takes them all, at no cost."""
    return apply("Range", [0, row_count().reshape(()), 1], (ROWS,), np.int64)


def zeros(*shape: int) -> Array:
    """With the rows first."""
    return filled((ROWS, *shape), 0.0)


def _rows(x: Traced, start: Any, stop: Any) -> Traced:
    return apply("Slice", [x, start, stop, [0]], x.shape, x.dtype)


def _in_full(found: Array, like: Traced) -> Traced:
    return broadcast(traced(found).astype(like.dtype), like.shape)


def _result(node: Node, position: int, shape: tuple[int, ...], dtype: np.dtype) -> Traced:
    return Traced(graph.step("result", [node], shape, dtype, position=position))
