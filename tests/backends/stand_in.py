"""A stand-in for CuPy, over NumPy, that is at least as strict as the real one.

Its arrays never become host arrays, or mix with them, except through `asarray`, `set` and
`asnumpy`. It offers only the names and keywords listed here. To add one, add it to its table:
`test_stand_in.py` checks the tables against CuPy itself, where that is installed.

A `Card` counts what crosses to and from the device, and each time that the host would wait for it.
"""

import functools
import inspect
import operator
import re
import threading
import weakref
from collections import Counter
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.linalg
import scipy.special

from tests.backends import emulator

UFUNCS = """abs absolute add arccos arcsin arcsinh arctan arctan2 ceil copysign cos cosh divide
    equal exp expm1 floor fmax fmod greater greater_equal isfinite isnan less less_equal log log1p
    log2 log10 logaddexp maximum minimum multiply negative not_equal power rint sign signbit sin
    sinh sqrt subtract tan tanh""".split()  # noqa: SIM905
SPECIAL = "digamma erfcx expit gammaln log_ndtr logit ndtr ndtri xlogy".split()  # noqa: SIM905

# Each function's parameters, in order. Those marked * must be device arrays, or lists of them.
FUNCTIONS = {
    "arange": "start stop step dtype",
    "argsort": "*a axis",
    "ascontiguousarray": "*a dtype",
    "asfortranarray": "*a dtype",
    "bincount": "*x *weights minlength",
    "broadcast_to": "*array shape",
    "clip": "*a a_min a_max *out",
    "concatenate": "*tup axis",
    "count_nonzero": "*a",
    "cumsum": "*a axis",
    "diff": "*a",
    "empty": "shape dtype",
    "eye": "N",
    "flatnonzero": "*a",
    "full": "shape fill_value dtype",
    "full_like": "*a fill_value dtype",
    "interp": "*x *xp *fp",
    "median": "*a",
    "nonzero": "*a",
    "ones": "shape dtype",
    "ones_like": "*a dtype",
    "searchsorted": "*a *v side",
    "sort": "*a",
    "stack": "*tup axis",
    "take": "*a *indices axis",
    "unique": "*ar return_index return_inverse return_counts",
    "where": "*condition x y",
    "zeros": "shape dtype",
    "zeros_like": "*a dtype",
}
# The size of these functions' results depends on the values, so the host waits for them.
WAITING = ("bincount", "flatnonzero", "nonzero", "unique")
METHODS = {
    **dict.fromkeys(("all", "any", "max", "mean", "min", "sum"), ("axis", "keepdims")),
    **dict.fromkeys(("argmax", "argmin"), ("axis",)),
    **dict.fromkeys(("clip", "copy", "diagonal", "ravel", "reshape", "view"), ()),
    "astype": ("copy",),
}
ATTRIBUTES = ("dtype", "nbytes", "ndim", "shape", "size")

_SCALARS = (bool, int, float, np.generic)
# Views, copies of memory, and calls into cuBLAS.
_WITHOUT_KERNEL = """ascontiguousarray copy diagonal _empty matmul ravel reshape solve_triangular
    view zeros zeros_like""".split()  # noqa: SIM905
_DLPACK_CUDA = 2


class OutOfMemoryError(MemoryError):
    pass


class Card:
    """The pretend device: its memory, and counts of what was asked of it."""

    def __init__(self):
        self.capacity, self.used = 8 << 30, 0
        self.hidden = 0  # taken by another program, after the free memory was read
        self.raises_linalg = False
        self.pinned = weakref.WeakValueDictionary()  # page-locked host arrays, by id
        self.thread = threading.local()  # as in CUDA, each thread has its own current device
        self.devices_used = set()
        self.reset_counts()

    def reset_counts(self):
        self.uploads, self.downloads = [], []  # the bytes of each
        self.pinned_uploads = []  # those of `uploads` that came from page-locked memory
        self.waits = []  # the cause of each synchronisation
        self.launches = Counter()  # of raw and fused kernels, by name
        self.kernels = set()  # about those that CuPy would compile for array operations
        self.refusals = 0

    @property
    def uploaded(self):
        return sum(self.uploads)

    @property
    def downloaded(self):
        return sum(self.downloads)

    def wait(self, cause):
        self.waits.append(cause)

    def allocate(self, values):
        self.devices_used.add(Device().id)
        if self.used + values.nbytes > self.capacity - self.hidden:
            self.refusals += 1
            raise OutOfMemoryError(f"Out of memory allocating {values.nbytes:,} bytes")
        self.used += values.nbytes
        weakref.finalize(values, self._free, values.nbytes)

    def _free(self, count):
        self.used -= count


class DeviceArray:
    __array_ufunc__ = None
    __hash__ = None
    card: Card

    def __init__(self, values):
        self._values = values

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_function__(self, function, *_):
        raise TypeError(f"numpy.{function.__name__} was given a device array")

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        if _has_mask(key):
            self.card.wait("a mask")
        return _call(operator.getitem, self, key)

    def __setitem__(self, key, value):
        if _has_mask(key) and (isinstance(key, tuple) or getattr(value, "ndim", 0)):
            self.card.wait("a mask")
        _call(operator.setitem, self, key, _operand(value))

    @property
    def T(self):
        return DeviceArray(self._values.T)

    @property
    def base(self):
        return None if self._values.base is None else DeviceArray(self._values.base)

    def set(self, host, stream=None):
        """A copy from page-locked memory on a stream of its own is made as late as CUDA may."""
        values = self._values
        if (host.dtype, host.shape) != (values.dtype, values.shape) or not values.flags.forc:
            raise ValueError("set needs a contiguous array of the same type and shape")
        self.card.uploads.append(host.nbytes)
        if is_pinned := id(_owner(host)) in self.card.pinned:
            self.card.pinned_uploads.append(host.nbytes)
        if is_pinned and stream is not None:
            stream._queue.append(lambda: np.copyto(values, host))
        else:
            values[...] = host

    def _read(self, cause):
        self.card.wait(cause)
        self.card.downloads.append(self._values.nbytes)
        return self._values.copy()

    def get(self):
        return self._read("get")

    def item(self):
        return self._read("item").item()

    def tolist(self):
        return self._read("tolist").tolist()

    def __bool__(self):
        return bool(self._read("bool"))

    def __float__(self):
        return float(self._read("float"))

    def __int__(self):
        return int(self._read("int"))

    @property
    def __cuda_array_interface__(self):
        return {**self._values.__array_interface__, "version": 3}

    def __dlpack__(self, **_):
        return self

    def __dlpack_device__(self):
        return _DLPACK_CUDA, Device().id


def _has_mask(key):
    parts = key if isinstance(key, tuple) else (key,)
    return any(isinstance(part, DeviceArray) and part.dtype == bool for part in parts)


def _owner(values):
    while isinstance(values.base, np.ndarray):
        values = values.base
    return values


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("A NumPy array was mixed with device arrays")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrap, value))
    return value._values if isinstance(value, DeviceArray) else value


_allocated = weakref.WeakValueDictionary()


def _wrap(result):
    """Even a single number stays on the device."""
    if isinstance(result, tuple):
        return tuple(map(_wrap, result))
    if result is None:
        return None
    owner = _owner(values := np.asarray(result))
    if id(owner) not in _allocated:
        DeviceArray.card.allocate(owner)
        _allocated[id(owner)] = owner
    return DeviceArray(values)


def _kind(value):
    """What CuPy compiles a kernel anew for."""
    if not isinstance(value, np.ndarray):
        return "number" if isinstance(value, _SCALARS) else None
    return value.dtype, 1 if value.flags.c_contiguous else -value.ndim


def _note_kernel(name, arguments):
    name = re.sub(r"^__i?(\w+)__$", r"\1", name) if name != "__invert__" else name
    is_view = name == "getitem" and not any(
        isinstance(k, np.ndarray) for k in np.index_exp[arguments[1]]
    )
    if not (is_view or name in _WITHOUT_KERNEL):
        DeviceArray.card.kernels.add((name, *map(_kind, arguments)))


def _call(function, *arguments, **options):
    _note_kernel(getattr(function, "func", function).__name__, _unwrap(arguments))
    options = {name: _unwrap(value) for name, value in options.items()}
    with np.errstate(all="ignore"):
        return _wrap(function(*_unwrap(arguments), **options))


def _operand(value):
    if not isinstance(value, (DeviceArray, *_SCALARS)):
        raise TypeError(f"Unsupported type {type(value)} beside device arrays")
    return value


def _method(name, keywords):
    def method(self, *arguments, **options):
        if unknown := set(options) - set(keywords):
            raise TypeError(f"{name} takes no {unknown}")
        return _call(getattr(np.ndarray, name), self, *arguments, **options)

    return method


def _operator(name):
    return lambda self, *others: _call(getattr(np.ndarray, name), self, *map(_operand, others))


def _add_members():
    for name in ATTRIBUTES:
        setattr(DeviceArray, name, property(operator.attrgetter(f"_values.{name}")))
    for name, keywords in METHODS.items():
        setattr(DeviceArray, name, _method(name, keywords))
    binary = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
    binary += ("lshift", "rshift")
    DeviceArray.__matmul__ = lambda self, other: _call(np.matmul, self, _operand(other))
    others = ("neg", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne")
    for name in (*(side + name for name in binary for side in ("", "r", "i")), *others):
        setattr(DeviceArray, f"__{name}__", _operator(f"__{name}__"))


_add_members()


def _ufunc(function):
    def call(*operands, out=None):
        return _call(function, *map(_operand, operands), out=out)

    return call


def _need_device(name, value):
    parts = value if isinstance(value, tuple | list) else [value]
    if value is not None and not all(isinstance(part, DeviceArray) for part in parts):
        raise TypeError(f"{name} must be on the device, not a {type(value)}")


def _empty(shape, dtype=float):
    """Fresh device memory holds anything."""
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else -(2**30)).astype(dtype)


def _interp(x, xp, fp):
    if not (x.flags.c_contiguous and xp.flags.c_contiguous):
        raise NotImplementedError("Non-C-contiguous x is currently not supported")
    return np.interp(x, xp, fp)


def _function(name, parameters):
    either = inspect.Parameter.POSITIONAL_OR_KEYWORD
    names = [each.lstrip("*") for each in parameters.split()]
    signature = inspect.Signature([inspect.Parameter(each, either) for each in names])
    on_device = {each[1:] for each in parameters.split() if each[0] == "*"}
    own = {
        "argsort": functools.partial(np.argsort, kind="stable"),
        "empty": _empty,
        "interp": _interp,
    }
    function = own.get(name, getattr(np, name))

    def call(*arguments, **options):
        for key, value in signature.bind_partial(*arguments, **options).arguments.items():
            if key in on_device:
                _need_device(f"{name}'s {key}", value)
        if name in ("argsort", "sort") and not arguments[0].size:
            raise RuntimeError("Not every CuPy can sort an empty array")
        if name in WAITING or (name == "where" and len(arguments) + len(options) == 1):
            DeviceArray.card.wait(name)
        return _call(function, *arguments, **options)

    return call


def asarray(a):
    if isinstance(a, DeviceArray):
        return a
    if hasattr(a, "__cuda_array_interface__"):
        shared = SimpleNamespace(__array_interface__=a.__cuda_array_interface__, owner=a)
        return _borrowed(np.asarray(shared))
    copy = np.array(a)
    if copy.dtype.kind not in "biuf":
        raise ValueError(f"Unsupported dtype {copy.dtype}")
    DeviceArray.card.uploads.append(copy.nbytes)
    return _wrap(copy)


def _borrowed(values):
    """Memory that something else has allocated."""
    _allocated[id(values)] = values
    return DeviceArray(values)


def from_dlpack(array):
    if array.__dlpack_device__()[0] != _DLPACK_CUDA:
        raise TypeError("CPU arrays cannot be directly imported to CuPy")
    return array.__dlpack__()


def empty_pinned(shape, dtype=float):
    values = _empty(shape, dtype)
    DeviceArray.card.pinned[id(values)] = values
    return values


def asnumpy(a):
    _need_device("asnumpy's argument", a)
    return a._read("asnumpy")


def cholesky(a):
    """As in CuPy, failure gives an invalid but finite factor unless `errstate` asks for more."""
    _need_device("cholesky's argument", a)
    factor, failed = scipy.linalg.lapack.dpotrf(a._values, lower=True)
    if DeviceArray.card.raises_linalg:
        DeviceArray.card.wait("cholesky")
    if failed and DeviceArray.card.raises_linalg:
        raise np.linalg.LinAlgError("Error reported by potrf in cuSOLVER")
    return _wrap(np.ascontiguousarray(np.abs(factor) if failed else factor))


def solve_triangular(a, b, trans=0, lower=False, *, overwrite_b=False):
    _need_device("solve_triangular's arguments", (a, b))
    if not b.size:
        raise RuntimeError("CUBLAS_STATUS_INVALID_VALUE")
    options = {"trans": trans, "lower": lower, "overwrite_b": overwrite_b, "check_finite": False}
    return _call(scipy.linalg.solve_triangular, a, b, **options)


@contextmanager
def errstate(*, linalg):
    card = DeviceArray.card
    before, card.raises_linalg = card.raises_linalg, linalg == "raise"
    try:
        yield
    finally:
        card.raises_linalg = before


class Device:
    """All the pretend devices share one card's memory."""

    def __init__(self, device=None):
        self._card = card = DeviceArray.card
        self.id = getattr(card.thread, "device", 0) if device is None else device
        self.mem_info = card.capacity - card.used, card.capacity
        self.attributes = {"MultiProcessorCount": 1}

    def __enter__(self):
        self._before, self._card.thread.device = Device().id, self.id
        return self

    def __exit__(self, *_):
        self._card.thread.device = self._before


class Stream:
    def __init__(self, *, non_blocking=False):
        self._queue = []

    def synchronize(self):
        DeviceArray.card.wait("a stream")
        while self._queue:
            self._queue.pop(0)()


class RawKernel:
    def __init__(self, code, name):
        self.code, self.name = code, name

    def __call__(self, grid, block, args, *, shared_mem=0):
        (blocks,), (threads,) = grid, block
        DeviceArray.card.launches[self.name] += 1
        emulator.launch(self.code, self.name, blocks, threads, _unwrap(args), shared_mem)


class ElementwiseKernel:
    def __init__(self, in_params, out_params, operation, name, *, preamble="", options=()):
        self._parameters = [
            tuple(tuple(each.split()) for each in listed.split(","))
            for listed in (in_params, out_params)
        ]
        self.operation, self.name, self.preamble = operation, name, preamble

    def __call__(self, *arguments):
        card, arguments = DeviceArray.card, _unwrap([*map(_operand, arguments)])
        card.launches[self.name] += 1
        sizes = [16 + 16 * each.ndim if each.ndim else 8 for each in map(np.asarray, arguments)]
        assert sum(sizes) <= 4096, "CUDA allows a kernel no more bytes of arguments"
        card.kernels.add((self.operation, *map(_kind, arguments)))
        emulator.run_elementwise(*self._parameters, self.operation, self.preamble, arguments)


def modules(card):
    """What to put in `sys.modules` for `card` to be the GPU."""
    DeviceArray.card = card
    pool = SimpleNamespace(free_bytes=lambda: 0, get_limit=lambda: 0, used_bytes=lambda: card.used)

    contents = {
        "cupy": {
            **{name: _ufunc(getattr(np, name)) for name in UFUNCS},
            **{name: _function(name, parameters) for name, parameters in FUNCTIONS.items()},
            "asarray": asarray,
            "asnumpy": asnumpy,
            "from_dlpack": from_dlpack,
            "get_default_memory_pool": lambda: pool,
            "is_available": lambda: True,
            "ndarray": DeviceArray,
            "ElementwiseKernel": ElementwiseKernel,
            "RawKernel": RawKernel,
        },
        "cupy.cuda": {"Device": Device, "get_current_stream": Stream, "Stream": Stream},
        "cupy.cuda.memory": {"OutOfMemoryError": OutOfMemoryError},
        "cupy.linalg": {"cholesky": cholesky},
        "cupyx": {"empty_pinned": empty_pinned, "errstate": errstate},
        "cupyx.scipy": {},
        "cupyx.scipy.linalg": {"solve_triangular": solve_triangular},
        "cupyx.scipy.special": {name: _ufunc(getattr(scipy.special, name)) for name in SPECIAL},
    }
    made = {name: ModuleType(name) for name in contents}
    for name, module in made.items():
        vars(module).update(contents[name])
        if "." in name:
            parent, child = name.rsplit(".", 1)
            setattr(made[parent], child, module)
    return made
