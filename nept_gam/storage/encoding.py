"""Between fitted state and JSON. Anything but a plain value is an object with a "type"."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import scipy.sparse

from nept_gam.effects.base import Effect
from nept_gam.effects.registry import registered_effects
from nept_gam.errors import ArgumentError, DataError
from nept_gam.families import Family, Link
from nept_gam.families.registry import registered_families
from nept_gam.storage.classes import CLASSES

# A user's own class is saved as "kind:name", and is looked up only among those registered.
_REGISTRIES: dict[str, Callable[[], Mapping[str, type]]] = {
    "effect": registered_effects,
    "family": registered_families,
}
_DTYPES = {np.dtype(code).newbyteorder("<").str for code in "?bhiqBHIQefd"}


class Encoder:
    """Turns a value into JSON, and sets the bytes of its arrays aside."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._names = {
            cls: f"{kind}:{name}"
            for kind, registered in _REGISTRIES.items()
            for name, cls in registered().items()
        }
        self._names |= {cls: name for name, cls in CLASSES.items()}

    def encode(self, value: Any, where: str = "The model") -> Any:
        if isinstance(value, np.bool_ | np.integer | np.floating):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "value": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if type(value) in (tuple, list):
            items = [self.encode(item, where) for item in value]
            return items if type(value) is tuple else {"type": "list", "items": items}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"type": "dict", "items": {k: self.encode(v, where) for k, v in value.items()}}
        if isinstance(value, Link):
            return value.name
        if type(value) is np.ndarray and value.dtype.newbyteorder("<").str in _DTYPES:
            return self._array(value)
        if scipy.sparse.issparse(value):
            matrix = scipy.sparse.csr_array(value)
            parts = self.encode((matrix.data, matrix.indices, matrix.indptr))
            return {"type": "sparse", "shape": self.encode(matrix.shape), "parts": parts}
        if type(value) not in self._names or not is_dataclass(value) or _has_loose_state(value):
            raise ArgumentError(_unsaveable(value, where))
        owner = type(value).__name__
        held = {
            f.name: self.encode(getattr(value, f.name), f"{owner}.{f.name}") for f in fields(value)
        }
        return {"type": self._names[type(value)], "fields": held}

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        # The order in memory decides how products round.
        by_column = array.ndim > 1 and abs(array.strides[0]) < abs(array.strides[-1])
        order, dtype = ("F" if by_column else "C"), array.dtype.newbyteorder("<")
        self.arrays.append((array.T if by_column else array).astype(dtype, copy=False).ravel())
        layout = {"dtype": dtype.str, "shape": array.shape, "order": order}
        return {"type": "array", "number": len(self.arrays) - 1} | layout


def _has_loose_state(value: Any) -> bool:
    """Whether a user's class has an attribute that is neither a field nor a cache."""
    names = getattr(value, "__dict__", {}).keys() - {field.name for field in fields(value)}
    loose = [name for name in names if not hasattr(type(value), name)]
    return bool(loose) and type(value) not in CLASSES.values()


def _unsaveable(value: object, where: str) -> str:
    name = type(value).__name__
    if isinstance(value, Effect | Family):
        own = "effect" if isinstance(value, Effect) else "family"
        return (
            f"The {own} {name} cannot be saved: it must be a dataclass that holds all its state "
            f"in fields, and be registered with register_{own}(). Or keep the model with pickle."
        )
    kind = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else f"a {name}"
    return (
        f"{where} holds {kind}, which cannot be saved. Use numbers, text, numeric arrays, and "
        "tuples, lists or text-keyed dicts of those. Or keep the model with pickle."
    )


class Decoder:
    """The reverse. Malformed input raises whatever error it meets, for the caller to name."""

    def __init__(self, take_array: Callable[[int], bytes]) -> None:
        self._take_array = take_array

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(self.decode, node))
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "float":
                return float(node["value"])
            case "list":
                return list(map(self.decode, node["items"]))
            case "dict":
                return {key: self.decode(value) for key, value in node["items"].items()}
            case "array":
                if node["dtype"] not in _DTYPES:
                    raise ValueError(f"arrays of {node['dtype']!r} are not allowed")
                flat = np.frombuffer(self._take_array(node["number"]), node["dtype"])
                if math.prod(max(int(size), 1) for size in node["shape"]) > max(flat.size, 1 << 24):
                    raise ValueError("an array is larger than its data")
                return flat.reshape(node["shape"], order=node["order"]).copy("K")
            case "sparse":
                matrix = scipy.sparse.csr_array(self.decode(node["parts"]), tuple(node["shape"]))
                matrix.check_format()
                return matrix
        return self._instance(node["type"], node["fields"])

    def _instance(self, name: str, saved: dict[str, Any]) -> Any:
        cls, values = _class_named(name), {key: self.decode(item) for key, item in saved.items()}
        if differing := set(values) ^ {field.name for field in fields(cls)}:
            cause = f"the saved {name} differs from {cls.__name__} in {sorted(differing)}"
            if (kind := name.partition(":")[0]) in _REGISTRIES:
                raise DataError(f"The {kind} has changed since it was saved: {cause}. Fit again.")
            raise ValueError(cause)
        derived = {field.name: values.pop(field.name) for field in fields(cls) if not field.init}
        instance = cls(**values)
        for key, value in derived.items():
            object.__setattr__(instance, key, value)
        return instance


def _class_named(name: str) -> type:
    if name in CLASSES:
        return CLASSES[name]
    kind, colon, own = name.partition(":")
    if not colon or kind not in _REGISTRIES:
        raise ValueError(f"{name!r} is no part of a model")
    if own not in (registered := _REGISTRIES[kind]()):
        raise DataError(
            f"The saved model uses the {kind} {own!r}, which is not registered. Call "
            f"nept_gam.register_{kind}({own!r}, ...) with its class before loading."
        )
    return registered[own]
