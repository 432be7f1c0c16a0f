"""The steps of a graph, the scopes that hold them, and their form in ONNX."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

ROWS = 100_003  # stands in a shape for the number of rows; a prime, so that no width is a multiple
# Those of onnxruntime 1.13. Opset 16 is the first that can add rows into their places.
_OPSET, _ML_OPSET, _IR_VERSION = 17, 2, 8
_current: ContextVar["Scope"] = ContextVar("scope")


class Untraceable(Exception):
    """The code needs the values of its rows, or a function that a graph does not have."""


@dataclass(eq=False)
class Node:
    """An array. `op` is an ONNX operator, or else "constant", "input" or "result"."""

    op: str
    inputs: tuple["Node", ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    attributes: dict[str, Any] = field(default_factory=dict)
    scope: "Scope | None" = None
    value: np.ndarray | None = None  # of a constant

    @property
    def row_size(self) -> int:
        """How many values it holds for each row."""
        size = math.prod(self.shape)
        return 0 if size % ROWS else size // ROWS


@dataclass(eq=False)
class Scope:
    """The whole graph, a branch or the body of a loop. Its arrays have `count` rows."""

    parent: "Scope | None"
    constants: dict[Any, Node]
    count: Node | None = None
    inputs: list[Node] = field(default_factory=list)
    outputs: list[Node] = field(default_factory=list)
    known: dict[Any, Node] = field(default_factory=dict)
    widest: int = 0

    def find(self, key: Any) -> Node | None:
        return self.known.get(key) or (self.parent.find(key) if self.parent else None)


@contextmanager
def new_scope(is_root: bool = False) -> Iterator[Scope]:
    parent = None if is_root else current()
    scope = Scope(parent, parent.constants if parent else {}, parent.count if parent else None)
    token = _current.set(scope)
    try:
        yield scope
    finally:
        _current.reset(token)


def current() -> Scope:
    return _current.get()


def constant(value: np.ndarray) -> Node:
    """Equal arrays are held once."""
    value, known = np.array(value, order="C", copy=None), current().constants
    content = repr(value.tolist()).encode() if value.dtype == object else value.reshape(-1).data
    key = value.dtype, value.shape, hashlib.sha256(content).digest()
    if key not in known:
        known[key] = Node("constant", (), value.shape, value.dtype, value=value)
    return known[key]


def placeholder(shape: Sequence[int], dtype: Any, name: str = "") -> Node:
    """The scope's next input."""
    node = Node("input", (), tuple(shape), np.dtype(dtype), {"name": name}, current())
    current().inputs.append(node)
    return node


def step(op: str, inputs: Sequence[Node], shape: Sequence[int], dtype: Any, **options: Any) -> Node:
    """A step that was taken already is not taken again."""
    scope, frozen = current(), (tuple(v) if isinstance(v, list) else v for v in options.values())
    key = op, *inputs, tuple(shape), *frozen
    if (node := scope.find(key)) is None:
        node = Node(op, tuple(inputs), tuple(shape), np.dtype(dtype), options, scope)
        scope.known[key], scope.widest = node, max(scope.widest, node.row_size)
    return node


class _Writer:
    """Names the nodes that the outputs need, and puts each in its own scope after its inputs."""

    def __init__(self, root: Scope, names: Sequence[str]) -> None:
        import onnx

        self.onnx, self.root, self.output_names = onnx, root, names
        self.names: dict[Node, str] = {}
        self.steps: dict[Scope | None, list[Node]] = {}
        self.inherited: set[Node] = set()  # read in a scope within their own
        taken = [*names, *(node.attributes["name"] for node in root.inputs)]
        self.prefix = "_" * (1 + max(len(name) - len(name.lstrip("_")) for name in taken))
        waiting = [(node, False) for node in (*root.outputs, *root.inputs)]
        while waiting:  # the chain of steps may be far deeper than Python's stack
            node, is_ready = waiting.pop()
            if node in self.names:
                continue
            if is_ready:
                self.names[node] = node.attributes.get("name") or f"{self.prefix}{len(self.names)}"
                self.steps.setdefault(node.scope, []).append(node)
                continue
            inner = [each for each in node.attributes.values() if isinstance(each, Scope)]
            needed = [*node.inputs, *(n for each in inner for n in (*each.inputs, *each.outputs))]
            self.inherited.update(n for n in node.inputs if n.scope is not node.scope)
            self.inherited.update(n for each in inner for n in each.outputs if n.scope is not each)
            waiting += [(node, True), *((each, False) for each in reversed(needed))]

    @property
    def constants(self) -> list[Node]:
        return self.steps.get(None, [])

    def graph(self, scope: Scope, name: str) -> Any:
        helper, is_root = self.onnx.helper, scope is self.root
        labels = (
            self.output_names if is_root else [f"{name}o{j}" for j in range(len(scope.outputs))]
        )
        steps = (n for n in self.steps.get(scope, ()) if n.op not in ("input", "result"))
        nodes = [each for node in steps for each in self._nodes(node)]
        for node, label in zip(scope.outputs, labels, strict=True):
            nodes.append(helper.make_node("Identity", [self._name(node)], [label]))
        inputs = [self._info(self.names[node], node, is_root) for node in scope.inputs]
        outputs = [self._info(a, b, is_root) for a, b in zip(labels, scope.outputs, strict=True)]
        return helper.make_graph(nodes, name, inputs, outputs)

    def _name(self, node: Node) -> str:
        if node.op == "result":
            return f"{self.names[node.inputs[0]]}r{node.attributes['position']}"
        return self.names[node]

    def _nodes(self, node: Node) -> list[Any]:
        name, options = self.names[node], dict(node.attributes)
        outputs = [name]
        if "results" in options:
            outputs = [f"{name}r{j}" for j in range(options.pop("results"))]
        for key, value in options.items():
            if isinstance(value, Scope):
                options[key] = self.graph(value, f"{name}{key[0]}")
            elif isinstance(value, np.dtype):
                options[key] = self.onnx.helper.np_dtype_to_tensor_dtype(value)
        inputs, make = list(map(self._name, node.inputs)), self.onnx.helper.make_node
        if node in self.inherited and node.op in ("Slice", "Expand") and node.shape:
            # onnxruntime would try to rename it within the inner scope, and log that it cannot.
            own = make(node.op, inputs, [f"{name}s"], **options)
            return [own, make("Concat", own.output, outputs, axis=0)]
        return [make(node.op, inputs, outputs, **options)]

    def _info(self, name: str, node: Node, is_root: bool) -> Any:
        shape = [size if size != ROWS else "rows" if is_root else None for size in node.shape]
        kind = self.onnx.helper.np_dtype_to_tensor_dtype(node.dtype)
        return self.onnx.helper.make_tensor_value_info(name, kind, shape)


def constant_bytes(root: Scope) -> int:
    """The size of the constants that its outputs need."""
    return sum(np.asarray(node.value).nbytes for node in _Writer(root, ["-"]).constants)


def as_onnx(root: Scope, names: Sequence[str]) -> Any:
    """A `ModelProto` whose outputs have these `names`."""
    writer = _Writer(root, names)
    helper, from_array = writer.onnx.helper, writer.onnx.numpy_helper.from_array
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid("ai.onnx.ml", _ML_OPSET)]
    graph = writer.graph(root, "predictor")
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    for node in writer.constants:
        model.graph.initializer.append(from_array(node.value, writer.names[node]))
    return model
