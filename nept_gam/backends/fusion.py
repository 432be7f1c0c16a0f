"""Row-wise arithmetic as one kernel, where CuPy would compile and launch one for each operation.

The code that is fused is ordinary array code. It is given `Deferred` arrays, which only note each
operation. When values are needed, for a result, a sum or an operation that is not listed here,
all that leads to them becomes one kernel. Numbers are its arguments, so that a new θ or scale
compiles nothing. (`cupy.fuse` would make them constants, and allows no branch on a sum.)
"""

import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nept_gam.backends.base import Backend
from nept_gam.backends.rows import Array

MOST_ARGUMENT_BYTES = 4096  # of a kernel, on every GPU and version of CUDA
_MAXIMUM, _MINIMUM = (f"({{0}} {sign} {{1}} || isnan({{0}})) ? {{0}} : {{1}}" for sign in "><")
_SHORT = ("floor", "rint", "sqrt")
_LONG = ("exp", "expm1", "lgamma", "log", "log1p", "tan", "tanh")

# Inlined at each use, the long functions would double the time that a kernel takes to compile.
# Digamma is for x > 0: ten steps of the recurrence, and a series that is then good to 1e-15.
PREAMBLE = (
    "".join(
        f"__noinline__ __device__ double own_{name}(double x) {{ return {name}(x); }}\n"
        for name in _LONG
    )
    + """
__noinline__ __device__ double own_quotient(double x, double y) { return x / y; }
__noinline__ __device__ double own_digamma(double x) {
    const double far = x + 10, s = 1 / (far * far);
    const double rest = 1. / 252 - s * (1. / 240 - s * (1. / 132 - s * (691. / 32760)));
    double total = log(far) - 0.5 / far - s * (1. / 12 - s * (1. / 120 - s * rest));
    for (int step = 0; step < 10; ++step) total -= own_quotient(1, x + step);
    return total;
}
"""
)

# Each operation's expression in CUDA C, by its name in `operator`, NumPy or scipy.special.
_REAL = {
    **{name: f"{name}({{0}})" for name in _SHORT},
    **{name: f"own_{name}({{0}})" for name in (*_LONG, "digamma") if name != "lgamma"},
    **{name: f"{name}({{0}}, {{1}})" for name in ("copysign", "fmax", "pow")},
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "truediv": "own_quotient({0}, {1})",
    "neg": "-{0}",
    "abs": "fabs({0})",
    "arcsinh": "asinh({0})",
    "arctan2": "atan2({0}, {1})",
    "maximum": _MAXIMUM,
    "minimum": _MINIMUM,
    "clip": "{0} < {1} ? {1} : {0} > {2} ? {2} : {0}",
    "where": "{0} != 0 ? {1} : {2}",
    "expit": "1 / (1 + own_exp(-{0}))",
    "logit": "own_log({0} / (1 - {0}))",
    "gammaln": "own_lgamma({0})",
    "xlogy": "({0} == 0 && !isnan({1})) ? 0.0 : {0} * own_log({1})",
}
_TESTS = {
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "gt": "{0} > {1}",
    "ge": "{0} >= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "signbit": "signbit({0}) != 0",
}
_LOGICAL = {"and": "{0} * {1}", "or": "{0} != 0 || {1} != 0", "invert": "{0} == 0"}
_FILLED = {"zeros_like": 0.0, "ones_like": 1.0}
_FLOAT, _BOOL = np.dtype(np.float64), np.dtype(bool)


@dataclass(eq=False)
class _Node:
    """An array, or the expression that will give it. In a kernel, a truth value is 0.0 or 1.0."""

    shape: tuple[int, ...]
    dtype: np.dtype
    values: Array | None = None
    expression: str = ""
    operands: Sequence["_Node | float"] = ()


class Deferred:
    """An operation in place changes this object, and never the array or view that it came from."""

    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, node: _Node, fuser: "Fuser") -> None:
        self.node, self._fuser = node, fuser

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype"):
            return getattr(self.node, name)
        member = getattr(self._fuser.evaluated(self), name)
        return (
            partial(self._fuser.at_once, member)
            if callable(member)
            else self._fuser.deferred(member)
        )

    def __len__(self) -> int:
        return self.node.shape[0]

    def __getitem__(self, key: Any) -> Any:
        return self._fuser.at_once(operator.getitem, self, key)

    def __setitem__(self, key: Any, values: Any) -> None:
        changed = self.copy()
        self._fuser.at_once(operator.setitem, changed, key, values)
        self.node = changed.node

    def __bool__(self) -> bool:
        return bool(self._fuser.evaluated(self))

    def __float__(self) -> float:
        return float(self._fuser.evaluated(self))


def _is_foreign(other: Any) -> bool:
    """Whether it has asked, in NumPy's way, to handle operations with arrays itself."""
    return not isinstance(other, Deferred) and getattr(type(other), "__array_ufunc__", 0) is None


def _add_operators() -> None:
    def add(name: str, side: str) -> None:
        def method(self: Deferred, *others: Any) -> Any:
            if any(map(_is_foreign, self._fuser.deferred(others))):
                return NotImplemented
            operands = (*others, self) if side == "r" else (self, *others)
            function, out = getattr(operator, f"__{name}__"), self if side == "i" else None
            return self._fuser.apply(name, function, *operands, out=out)

        setattr(Deferred, f"__{side}{name}__", method)

    for name in ("add", "sub", "mul", "truediv", "pow", "and", "or"):
        for side in ("", "r", "i"):
            add(name, side)
    for name in ("neg", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne"):
        add(name, "")


_add_operators()


class _Functions:
    """In the place of `xp` or `special`."""

    def __init__(self, module: Any, fuser: "Fuser") -> None:
        self._module, self._fuser = module, fuser

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._fuser.apply, name, getattr(self._module, name))


class Fuser:
    """What fused code has for its backend."""

    fuses = False  # what that code calls is already part of the same kernels

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._backend, name)
        if name in ("xp", "special"):
            return _Functions(member, self)
        return partial(self.at_once, member) if callable(member) else member

    def deferred(self, value: Any) -> Any:
        """With each device array in `value` as a `Deferred`."""

        def wrapped(each: Any) -> Any:
            is_array = isinstance(each, self._backend.xp.ndarray)
            return Deferred(_Node(each.shape, each.dtype, each), self) if is_array else each

        return _mapped(value, wrapped)

    def evaluated(self, value: Any) -> Any:
        """The reverse, with one kernel for all the arrays of one shape."""
        pending: dict[tuple[int, ...], dict[_Node, None]] = {}
        for node in _nodes(value):
            if node.values is None:
                pending.setdefault(node.shape, {})[node] = None
        for nodes in pending.values():
            self._run(list(nodes))
        return _mapped(value, lambda each: each.node.values if isinstance(each, Deferred) else each)

    def at_once(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        arguments, values = self.evaluated((arguments, list(options.values())))
        return self.deferred(function(*arguments, **dict(zip(options, values, strict=True))))

    def apply(
        self,
        name: str,
        function: Callable[..., Any],
        *arguments: Any,
        out: Deferred | None = None,
        **options: Any,
    ) -> Any:
        node = None if options else _noted(name, self.deferred(arguments))
        result = Deferred(node, self) if node else self.at_once(function, *arguments, **options)
        if out is None:
            return result
        out.node = result.node
        return out

    def _run(self, outputs: Sequence[_Node]) -> None:
        kernel = _Kernel()
        stores = [f"o{j} = {kernel.name_of(node)};" for j, node in enumerate(outputs)]
        if kernel.argument_bytes(outputs) > MOST_ARGUMENT_BYTES:
            self._run_in_parts(outputs)
            return
        results = [self._backend.xp.empty(node.shape, node.dtype) for node in outputs]
        self._backend.elementwise("\n".join(kernel.lines + stores), kernel.inputs, results)
        for node, values in zip(outputs, results, strict=True):
            node.values, node.operands = values, ()

    def _run_in_parts(self, outputs: Sequence[_Node]) -> None:
        """Each half of them; or for a single one, what it is made from and then itself."""
        half = len(outputs) // 2
        first = outputs[:half] if half else outputs[0].operands
        for part in (first, outputs[half:]):
            nodes = [n for n in dict.fromkeys(part) if isinstance(n, _Node) and n.values is None]
            self.evaluated([Deferred(node, self) for node in nodes])


class _Kernel:
    """The statements and arguments of one, as it is written."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.inputs: list[Any] = []
        self._names: dict[_Node, str] = {}

    def name_of(self, node: _Node | float) -> str:
        if not isinstance(node, _Node):
            return self._input(np.float64(node))
        if node not in self._names:
            if node.values is None:
                value = node.expression.format(*map(self.name_of, node.operands))
            else:
                value = self._input(node.values)
            self._names[node] = name = f"t{len(self.lines)}"
            self.lines.append(f"const double {name} = {value};")
        return self._names[node]

    def argument_bytes(self, outputs: Sequence[_Node]) -> int:
        """CuPy passes an array as its address, size, shape and strides, and adds an indexer."""
        numbers = sum(isinstance(each, np.float64) for each in self.inputs)
        arrays = len(self.inputs) - numbers + len(outputs) + 1
        return 8 * numbers + 16 * (1 + len(outputs[0].shape)) * arrays

    def _input(self, value: Any) -> str:
        self.inputs.append(value)
        return f"a{len(self.inputs) - 1}"


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_mapped(each, change) for each in value)
    return change(value)


def _nodes(value: Any) -> list[_Node]:
    if type(value) in (tuple, list):
        return [node for each in value for node in _nodes(each)]
    return [value.node] if isinstance(value, Deferred) else []


def _noted(name: str, arguments: Sequence[Any]) -> _Node | None:
    """None unless a kernel that works in float64 would give what NumPy does."""
    if not all(isinstance(each, Deferred | numbers.Real) for each in arguments):
        return None
    operands = [each.node if isinstance(each, Deferred) else float(each) for each in arguments]
    arrays = [each for each in operands if isinstance(each, _Node)]
    if not arrays or any(each.dtype not in (_FLOAT, _BOOL) for each in arrays):
        return None
    shape = np.broadcast_shapes(*(each.shape for each in arrays))
    is_real = any(each.dtype == _FLOAT for each in arrays) or any(
        isinstance(each, float) for each in arguments
    )
    if name in _FILLED and is_real:
        return _Node(shape, _FLOAT, None, "{0}", [_FILLED[name]])
    if name == "pow" and isinstance(arguments[1], int) and arguments[1] == 2:
        name, operands = "mul", operands[:1] * 2
    for table, dtype, applies in (
        (_REAL, _FLOAT, is_real),
        (_TESTS, _BOOL, True),
        (_LOGICAL, _BOOL, not is_real and len(arrays) == len(operands)),
    ):
        if applies and name in table:
            return _Node(shape, dtype, None, table[name], operands)
    return None
