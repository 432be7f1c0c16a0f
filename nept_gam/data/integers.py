"""Whole numbers that float64 would round. They are usually ids, which must stay distinct."""

from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from nept_gam.backends.arrays import NeedsHost, is_on_device, xp_of

LONG = 2**53  # from here on, neighbouring whole numbers share a float64
ROUNDED = (
    "{!r} holds floats beyond 2^53, where distinct ids can round to the same value. Read the "
    'column as text, or as integers with dtype="Int64" or dtype_backend="pyarrow".'
)
KEEP_WHOLE = ("+", "-", "*", "%", "//", "pmin", "pmax", "negative", "abs")


def is_long(values: np.ndarray) -> bool:
    return bool(values.size) and max(float(values.max()), -float(values.min())) >= LONG


def is_rounded(values: Iterable[Any]) -> bool:
    """Whether any is a float so large that it could have been one of several whole numbers."""
    return any(isinstance(value, float) and abs(value) >= LONG for value in values)


def meets_by_rounding(floats: np.ndarray, wholes: np.ndarray) -> bool:
    """Whether a float equals the whole number beside it only once that has been rounded too."""
    if floats.dtype.kind != "f" or wholes.dtype.kind == "f" or not is_long(wholes):
        return False
    if is_on_device(floats) or is_on_device(wholes):
        raise NeedsHost
    floats, wholes = np.broadcast_arrays(floats, wholes)
    equal = floats == wholes.astype(np.float64)
    return floats[equal].tolist() != wholes[equal].tolist()


def from_objects(values: np.ndarray) -> np.ndarray:
    """Python's numbers as int64 or float64 where that is exact enough, and else as objects."""
    floats = values.astype(np.float64)
    types = set(map(type, values))
    if all(issubclass(found, Integral) for found in types):
        exact: list[float] = list(map(int, values))
    elif types == {float} or not is_long(floats) or not np.isfinite(floats).all():
        return floats
    else:
        exact = [float(v) if isinstance(v, float) or v != int(v) else int(v) for v in values]
    if all(isinstance(value, int) for value in exact):
        least, most = min(exact, default=0), max(exact, default=0)
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= least and most <= np.iinfo(dtype).max:
                return np.array(exact, dtype)
    return np.array(exact, object)


def concatenate(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NumPy would make floats of int64 beside uint64 or beside floats."""
    if a.dtype != b.dtype and any(each.dtype.kind in "iu" and is_long(each) for each in (a, b)):
        a, b = a.astype(object), b.astype(object)
    return np.concatenate([a, b])


def exactly(
    operation: Callable[..., Any], operands: Sequence[np.ndarray], rounded: np.ndarray
) -> np.ndarray:
    """`rounded` is the operation's result in float64, which stands unless it has lost digits."""
    if (
        any(each.dtype.kind not in "iuO" for each in operands)
        or not any(map(is_long, [*operands, rounded]))
        or not xp_of(rounded).isfinite(rounded).all()
    ):
        return rounded
    if is_on_device(rounded):
        raise NeedsHost
    if all(each.dtype == np.int64 for each in operands) and np.abs(rounded).max() < 2**62:
        return np.asarray(operation(*operands))
    return np.asarray(operation(*(each.astype(object) for each in operands)))
