"""An array that notes what NumPy is asked to do with it."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nept_gam.export.tracing import functions, graph
from nept_gam.export.tracing.graph import ROWS, Node, Untraceable

_OPERATORS = {
    **{
        name: name.title() for name in ("add", "exp", "floor", "log", "sign", "sin", "sqrt", "tanh")
    },
    **{"subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "rint": "Round"},
    **{"negative": "Neg", "absolute": "Abs", "minimum": "Min", "maximum": "Max", "fmod": "Mod"},
    **{"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal"},
    **{"greater": "Greater", "greater_equal": "GreaterOrEqual"},
    **{"bitwise_and": "And", "bitwise_or": "Or", "invert": "Not"},
}
_ON_INTEGERS = {"floor_divide": "Div", "remainder": "Mod"}  # of those that are not negative
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


class Traced(NDArrayOperatorsMixin):
    """An operation in place changes this object, and never the one that it is a view of."""

    def __init__(self, node: Node) -> None:
        self.node = node

    shape = property(lambda self: self.node.shape)
    dtype = property(lambda self: self.node.dtype)
    ndim = property(lambda self: len(self.shape))
    T = property(lambda self: _transposed(self))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Traced"]:
        return (self[j] for j in range(len(self)))

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        if self.node.value is None:
            raise Untraceable("it needs the values of its rows")
        return self.node.value

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __getattr__(self, name: str) -> Any:
        if name in ("clip", "copy", "ravel", "sum", "max", "min", "any"):
            return partial(_FUNCTIONS[name], self)
        raise AttributeError(f"a traced array has no {name}")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, out: Any = None) -> Any:
        if method != "__call__":
            raise Untraceable(f"it calls {ufunc.__name__}.{method}")
        return _stored(_elementwise(ufunc, operands), out and out[0])

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function.__name__ not in _FUNCTIONS:
            raise Untraceable(f"it calls numpy.{function.__name__}")
        return _FUNCTIONS[function.__name__](*arguments, **options)

    def astype(self, dtype: Any, copy: bool = True) -> "Traced":
        x, dtype = self, np.dtype(dtype)
        if dtype == x.dtype:
            return x.copy()
        if x.node.value is not None:
            return traced(x.node.value.astype(dtype))
        if (x.dtype.kind, dtype.kind) == ("f", "i"):
            x = _where(x == x, x, 0.0)  # or NaN would be an index far out of range
        return apply("Cast", [x], x.shape, dtype, to=dtype)

    def reshape(self, *shape: Any) -> "Traced":
        sizes = list(shape[0] if isinstance(shape[0], tuple | list) else shape)
        if -1 in sizes:
            sizes[sizes.index(-1)] = math.prod(self.shape) // -math.prod(sizes)
        if self.node.value is not None:
            return traced(self.node.value.reshape(sizes))
        x = Traced(self.node.inputs[0]) if self.node.op == "Reshape" else self
        if tuple(sizes) == x.shape:
            return x.copy()
        given = np.array([-1 if size and not size % ROWS else size for size in sizes], np.int64)
        return apply("Reshape", [x, given], sizes, x.dtype)

    def __getitem__(self, key: Any) -> "Traced":
        x, axis = self.copy(), 0
        for part in _spelled_out(key, self.ndim):
            if part is None:
                x = x.reshape(*x.shape[:axis], 1, *x.shape[axis:])
            elif isinstance(part, slice):
                x = _sliced(x, axis, part)
            elif isinstance(part, int | np.integer):
                one = _sliced(x, axis, slice(part, part + 1 or None))
                x, axis = one.reshape(x.shape[:axis] + x.shape[axis + 1 :]), axis - 1
            else:
                x, axis = _take(x, part, axis), axis + traced(part).ndim - 1
            axis += 1
        return x

    def __setitem__(self, key: Any, values: Any) -> None:
        """For all of it, or for adjacent places along one axis."""
        new = broadcast(traced(values).astype(self.dtype), self[key].shape)
        for axis, part in enumerate(_spelled_out(key, self.ndim)):
            if not isinstance(part, slice | int | np.integer) or getattr(part, "step", None):
                raise Untraceable("it assigns to chosen rows")
            size, part = (
                self.shape[axis],
                part if isinstance(part, slice) else slice(part, part + 1),
            )
            start, stop, _ = slice(part.start, part.stop or None).indices(size)
            if stop - start < size:
                new = new.reshape(*self.shape[:axis], max(stop - start, 0), *self.shape[axis + 1 :])
                before, after = (_sliced(self, axis, s) for s in (slice(start), slice(stop, None)))
                new = _concatenate([before, new, after], axis)
                break
        self.node = new.reshape(self.shape).node


def traced(value: Any) -> Traced:
    """A plain array with an axis for the rows must be the same in all of them."""
    if isinstance(value, Traced):
        return value
    array = np.asarray(value)
    if ROWS not in array.shape:
        return Traced(graph.constant(array))
    if not (array == (one := array.take([0], array.shape.index(ROWS)))).all():
        raise Untraceable("it depends on the order of its rows")
    return broadcast(traced(one), array.shape)


def apply(op: str, inputs: Sequence[Any], shape: Any, dtype: Any, **options: Any) -> Traced:
    return Traced(graph.step(op, [traced(each).node for each in inputs], shape, dtype, **options))


def row_count() -> Traced:
    """Of the current scope, with shape (1,)."""
    count = graph.current().count
    assert count is not None
    return Traced(count)


def filled(shape: Any, value: float, dtype: Any = np.float64) -> Traced:
    return broadcast(traced(np.array(value, dtype)), tuple(np.atleast_1d(shape).tolist()))


def broadcast(x: Traced, shape: tuple[int, ...]) -> Traced:
    if x.shape == shape:
        return x
    if x.node.value is not None and ROWS not in shape:
        return traced(np.broadcast_to(x.node.value, shape))
    sizes = [row_count() if size == ROWS else np.array([size]) for size in shape]
    return apply("Expand", [x, _concatenate(sizes)], shape, x.dtype)


def _stored(result: Traced, out: Any) -> Traced:
    """A plain array cannot take a traced result, but `a += b` names the result all the same."""
    if not isinstance(out, Traced):
        return result
    out.node = result.astype(out.dtype).node
    return out


def _narrowest(operands: Sequence[Traced], shape: tuple[int, ...]) -> list[Traced]:
    """Without repeating a constant where the operator would broadcast it."""
    bare = [Traced(x.node.inputs[0]) if x.node.op == "Expand" else x for x in operands]
    return bare if np.broadcast_shapes(*(x.shape for x in bare)) == shape else list(operands)


def _elementwise(ufunc: Any, operands: Sequence[Any]) -> Traced:
    name = ufunc.__name__
    if all(not isinstance(x, Traced) or x.node.value is not None for x in operands) and not any(
        ROWS in np.shape(x) for x in operands if not isinstance(x, Traced)
    ):
        return traced(ufunc(*(x.node.value if isinstance(x, Traced) else x for x in operands)))
    if name == "matmul":
        return _matmul(*map(traced, operands))
    if name == "power" and isinstance(operands[1], int) and 1 <= operands[1] <= 3:
        return reduce(np.multiply, [operands[0].copy()] * operands[1])
    kinds = [type(x) if type(x) in (int, float) else traced(x).dtype for x in operands]
    *wanted, result = ufunc.resolve_dtypes((*kinds, None))
    if wanted[0].kind == "b" and name in ("add", "multiply"):
        name = "bitwise_or" if name == "add" else "bitwise_and"
    op = (_ON_INTEGERS.get(name) if result.kind == "i" else None) or _OPERATORS.get(name)
    op = "Cos" if name == "cos" and result == np.float32 else op
    if op is None:
        if name not in functions.DERIVED:
            raise Untraceable(f"it calls {name}")
        return functions.DERIVED[name](*operands)
    arrays = [traced(x).astype(dtype) for x, dtype in zip(operands, wanted, strict=True)]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    arrays = _narrowest(arrays, shape)
    for own, other in [arrays, arrays[::-1]][: 1 + (op in ("Add", "Mul"))] * (op in _NEUTRAL):
        value = other.node.value
        if own.shape == shape and value is not None and (value == _NEUTRAL[op]).all():
            return own.copy()
        if (
            result == np.float64
            and value is not None
            and value.size == 1
            and value.astype(np.float32) == _NEUTRAL[op]
        ):
            # onnxruntime drops a step whose constant would be neutral in single precision.
            if _NEUTRAL[op]:
                return ufunc(ufunc(own, 2 * value), 0.5)
            return apply("Sum", [own, ufunc(0, value)], shape, result)
    return apply(op, arrays, shape, result, **({"fmod": 1} if name == "fmod" else {}))


def _matmul(a: Traced, b: Traced) -> Traced:
    """Never MatMul, into which onnxruntime would fold a scalar factor in single precision."""
    dtype, shape = np.result_type(a.dtype, b.dtype), (*a.shape[:-1], *b.shape[1:])
    if not len(b):
        return filled(shape, 0, dtype)
    a, b = a.astype(dtype).reshape(-1, len(b)), b.astype(dtype).reshape(len(b), -1)
    if len(b) == 1:
        return (a * b).reshape(shape)
    return apply("Gemm", [a, b], (len(a), b.shape[1]), dtype).reshape(shape)


def _where(test: Any, yes: Any, no: Any) -> Traced:
    dtype = np.result_type(*(x.dtype if isinstance(x, Traced) else x for x in (yes, no)))
    arrays = [traced(test).astype(bool), traced(yes).astype(dtype), traced(no).astype(dtype)]
    if dtype.kind == "b":
        return (arrays[0] & arrays[1]) | (~arrays[0] & arrays[2])
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    if (known := arrays[0].node.value) is not None and known.all() == known.any():
        return broadcast(arrays[1] if known.all() else arrays[2], shape).copy()
    return apply("Where", _narrowest(arrays, shape), shape, dtype)


def _clip(x: Traced, low: Any = None, high: Any = None, out: Any = None) -> Traced:
    x = x if low is None else np.maximum(x, low)
    return _stored(x if high is None else np.minimum(x, high), out)


def _spelled_out(key: Any, ndim: int) -> list[Any]:
    parts = list(key) if isinstance(key, tuple) else [key]
    spare = ndim - sum(part is not None and part is not ... for part in parts)
    parts = [slice(None) if isinstance(p, Traced) and p.node.op == "Range" else p for p in parts]
    return [each for part in parts for each in ([slice(None)] * spare if part is ... else [part])]


def _sliced(x: Traced, axis: int, part: slice) -> Traced:
    places, node = range(*part.indices(x.shape[axis])), x.node
    if places == range(x.shape[axis]):
        return x
    if x.shape[axis] == ROWS:
        raise Untraceable("it takes only some of its rows")
    if node.value is not None or places.step != 1 or not places:
        return _take(x, np.array(places, np.int64), axis)
    if node.op == "Concat" and node.attributes["axis"] == axis:
        # So an array that is filled in piece by piece is put together only once.
        firsts = accumulate((each.shape[axis] for each in node.inputs), initial=0)
        parts = [
            _sliced(Traced(each), axis, slice(max(places.start - first, 0), places.stop - first))
            for each, first in zip(node.inputs, firsts, strict=False)
            if places.start - each.shape[axis] < first < places.stop
        ]
        return _concatenate(parts, axis)
    shape = (*x.shape[:axis], len(places), *x.shape[axis + 1 :])
    return apply("Slice", [x, [places.start], [places.stop], [axis]], shape, x.dtype)


def _take(table: Any, places: Any, axis: int = 0) -> Traced:
    table = table if isinstance(table, Traced) else Traced(graph.constant(table))
    places = traced(places)
    if places.dtype.kind != "i":
        raise Untraceable("it chooses among its rows")
    if table.node.value is not None and places.node.value is not None:
        return traced(table.node.value.take(places.node.value, axis))
    shape = (*table.shape[:axis], *places.shape, *table.shape[axis + 1 :])
    if math.prod(table.shape) == table.shape[axis]:  # several times as fast as Gather
        flat = places.reshape(-1)
        found = apply("GatherElements", [table.reshape(-1), flat], flat.shape, table.dtype)
        return found.reshape(shape)
    return apply("Gather", [table, places], shape, table.dtype, axis=axis)


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Traced:
    every = list(map(traced, arrays))
    dtype, axis = np.result_type(*(x.dtype for x in every)), axis % every[0].ndim
    every = [x.astype(dtype) for x in every if x.shape[axis]] or every[:1]
    if len(every) == 1:
        return every[0].copy()
    if all(x.node.value is not None for x in every):
        return traced(np.concatenate(list(map(np.asarray, every)), axis))
    parts: list[Traced] = []
    for x in every:
        is_joined = x.node.op == "Concat" and x.node.attributes["axis"] == axis
        parts += map(Traced, x.node.inputs) if is_joined else [x]
    shape = [*every[0].shape]
    shape[axis] = sum(x.shape[axis] for x in every)
    return apply("Concat", parts, shape, dtype, axis=axis)


def _stack(arrays: Sequence[Any], axis: int = 0) -> Traced:
    axis %= traced(arrays[0]).ndim + 1
    return _concatenate([traced(x)[(*[slice(None)] * axis, None)] for x in arrays], axis)


def _transposed(x: Traced) -> Traced:
    if x.node.value is not None:
        return traced(x.node.value.T)
    if sum(size > 1 for size in x.shape) <= 1:
        return x.reshape(x.shape[::-1])
    if x.node.op == "Transpose":
        return Traced(x.node.inputs[0])
    return apply("Transpose", [x], x.shape[::-1], x.dtype)


def _reduced(op: str, x: Traced, axis: int | None = None, keepdims: bool = False) -> Traced:
    if axis is None or x.shape[axis] == ROWS:
        raise Untraceable("one row's value depends on the others")
    x, axis = x.astype(np.int64) if x.dtype.kind == "b" else x, axis % x.ndim
    shape = (*x.shape[:axis], *[1] * keepdims, *x.shape[axis + 1 :])
    if x.shape[axis] == 1:
        return x.reshape(shape)
    if op == "ReduceSum":
        return apply(op, [x, [axis]], shape, x.dtype, keepdims=int(keepdims))
    return apply(op, [x], shape, x.dtype, axes=[axis], keepdims=int(keepdims))


def _like(value: float, x: Traced, dtype: Any = None) -> Traced:
    return filled(x.shape, value, dtype or x.dtype)


def _diff(x: Traced, axis: int = -1) -> Traced:
    return _sliced(x, axis % x.ndim, slice(1, None)) - _sliced(x, axis % x.ndim, slice(-1))


def _as_columns(x: Any) -> Traced:
    return traced(x).reshape(len(x), -1)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "any": lambda x, axis=None: _reduced("ReduceSum", x, axis) > 0,
    "clip": _clip,
    "column_stack": lambda arrays: _concatenate(list(map(_as_columns, arrays)), 1),
    "concatenate": _concatenate,
    "copy": lambda x: Traced(x.node),
    "diff": _diff,
    "dot": np.matmul,
    "hstack": lambda arrays: _concatenate(arrays, min(np.ndim(arrays[0]) - 1, 1)),
    "interp": lambda x, *line: functions.interp(x, *map(np.asarray, line)),
    "max": partial(_reduced, "ReduceMax"),
    "min": partial(_reduced, "ReduceMin"),
    "ndim": lambda x: x.ndim,
    "ones_like": partial(_like, 1),
    "outer": lambda a, b: traced(a)[:, None] * b,
    "ravel": lambda x: x.reshape(-1),
    "searchsorted": lambda values, x, side="left": functions.searchsorted(
        np.asarray(values), x, side
    ),
    "stack": _stack,
    "sum": partial(_reduced, "ReduceSum"),
    "take": _take,
    "vstack": lambda arrays: _concatenate([x if x.ndim > 1 else x[None] for x in arrays]),
    "where": _where,
    "zeros_like": partial(_like, 0),
}
