"""An NVIDIA GPU, through CuPy. Importing this module imports CuPy."""

import math
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import cupy
import cupyx
import cupyx.scipy.linalg
import cupyx.scipy.special
import numpy as np

from nept_gam.backends import cuda_kernels
from nept_gam.backends.base import FACTORISED_MATRICES, Backend, Result, weighted_cross
from nept_gam.backends.fusion import PREAMBLE
from nept_gam.backends.rows import Array, Piecewise, Rows
from nept_gam.backends.threads import map_in_threads, thread_count
from nept_gam.errors import NeptGamError

_KERNELS = {name: cupy.RawKernel(cuda_kernels.SOURCE, name) for name in cuda_kernels.NAMES}

_THREADS = 256  # a block's; a power of two
_BLOCKS_A_PROCESSOR = 8  # enough to keep each busy while some wait for memory
_SHARED_ENTRIES = 6144  # the 48 KB that a block gets without asking
_LONGEST_SEGMENT = 256  # rows for one thread; longer ones would leave the last blocks working alone
_SORTED_ENTRIES = 512  # from this many products a row, sorting the rows costs less than the atomics
_NARROW_ENTRIES = 64  # up to this many, a dense product is too thin for cuBLAS
_CHUNK_BYTES = (1 << 16, 1 << 30)  # the least that a device short of memory gets, and the most
_STAGED_BYTES = 1 << 23  # in a page-locked buffer: its transfer then far outlasts the calls
_STAGING_THREADS = 8  # their copies into those buffers keep up with the bus


class DeviceMemoryError(NeptGamError, MemoryError):
    """The work does not fit in the GPU's memory, even in the smallest chunks."""


class _Cache(dict[Any, Any]):
    """A dict that can be referred to weakly."""


@dataclass(frozen=True, eq=False)
class _Entries:
    """A sparse matrix as a list, so that rows of very unequal length take no longer."""

    blocks: int  # of a kernel's grid, at most
    values: Array
    rows: Array
    columns: Array
    shape: tuple[int, ...]

    @property
    def T(self) -> "_Entries":
        return _Entries(self.blocks, self.values, self.columns, self.rows, self.shape[::-1])

    def __matmul__(self, right: Array) -> Array:
        out, count = cupy.zeros((self.shape[0], right.shape[1])), len(self.values)
        listed = count, self.values, self.rows, self.columns
        arguments = *listed, _doubles(right), right.shape[1], out
        _launch("add_listed", count * right.shape[1], self.blocks, arguments)
        return out


def most_factorised() -> int:
    """From the size of the card, or of CuPy's pool, and not from what happens to be free."""
    total = cupy.cuda.Device().mem_info[1]
    total = min(total, cupy.get_default_memory_pool().get_limit() or total)
    return math.isqrt(total // (8 * FACTORISED_MATRICES))


def free_bytes() -> int:
    """What CuPy could still allocate, within any limit set on its pool."""
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.Device().mem_info[0] + pool.free_bytes()
    return max(min(free, pool.get_limit() - pool.used_bytes()), 0) if pool.get_limit() else free


class CudaBackend(Backend):
    """One fit's or one prediction's use of the current device. What it keeps there ends with it."""

    name = "cuda"
    xp = cupy
    special = cupyx.scipy.special
    has_kernels = fuses = True
    affordable_work = 100 * Backend.affordable_work

    def __init__(self) -> None:
        # A third each for columns and cached rows; a chunk's temporaries are a few times its rows.
        free = free_bytes()
        self.chunk_bytes = int(np.clip(free // 32, *_CHUNK_BYTES))
        self.cache_bytes = self._column_bytes = free // 3
        self.most_factorised = most_factorised()
        self._blocks = _BLOCKS_A_PROCESSOR * cupy.cuda.Device().attributes["MultiProcessorCount"]
        # Holding each host array keeps its id from being used again.
        self._constants: dict[int, tuple[np.ndarray, Array]] = {}
        self._columns: dict[int, tuple[weakref.ref[np.ndarray], Array]] = {}
        self._lock = threading.Lock()
        self._offsets: dict[bytes, Array] = {}
        self._caches: list[weakref.ref[_Cache]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process uses that process's own device."""
        return CudaBackend, ()

    def to_device(self, array: np.ndarray) -> Array:
        return self.within_memory(lambda: cupy.asarray(array))

    def to_host(self, array: Array) -> np.ndarray:
        return cupy.asnumpy(array)

    def constant(self, array: np.ndarray) -> Array:
        if id(array) not in self._constants:
            copy = self.to_device if isinstance(array, np.ndarray) else self.sparse_matrix
            self._constants[id(array)] = array, copy(array)
        return self._constants[id(array)][1]

    def adopt(self, column: Array) -> Array:
        return column if isinstance(column, cupy.ndarray) else _upload(column)

    def reserve(self, column_bytes: int) -> bool:
        if fits := column_bytes <= self._column_bytes:
            self._column_bytes -= column_bytes
        return fits

    def load(self, column: Array, rows: slice) -> Array:
        if isinstance(column, cupy.ndarray):
            return column[rows]
        with self._lock:
            # A streamed column soon dies, and then its room and its id serve another.
            for key in [key for key, (host, _) in self._columns.items() if host() is None]:
                self._column_bytes += self._columns.pop(key)[1].nbytes
            if id(column) not in self._columns:
                if column.nbytes > self._column_bytes:
                    return _upload(column[rows])
                self._columns[id(column)] = weakref.ref(column), _upload(column)
                self._column_bytes -= column.nbytes
            return self._columns[id(column)][1][rows]

    def new_cache(self) -> dict[Any, Any]:
        kept = _Cache()
        self._caches.append(weakref.ref(kept))
        return kept

    def within_memory(self, work: Callable[[], Result], in_chunks: bool = False) -> Result:
        while True:
            try:
                return work()
            except (cupy.cuda.memory.OutOfMemoryError, DeviceMemoryError):
                pass  # leaving the handler frees the arrays that its traceback holds
            if self.cache_bytes:
                self._stop_keeping()
            elif in_chunks and self.chunk_bytes > _CHUNK_BYTES[0]:
                self.chunk_bytes = max(self.chunk_bytes // 4, _CHUNK_BYTES[0])
            else:
                raise DeviceMemoryError(
                    f"The model does not fit in the GPU's memory, of which {free_bytes() >> 20:,} "
                    'MB is free. Free some, use fewer coefficients, or use device="cpu".'
                )

    def _stop_keeping(self) -> None:
        self.cache_bytes = self._column_bytes = 0
        self._drop_rows()

    def forget(self) -> None:
        self._drop_rows()
        self._constants.clear()
        self._offsets.clear()

    def _drop_rows(self) -> None:
        self._columns.clear()
        for reference in self._caches:
            if kept := reference():
                kept.clear()

    def cholesky(self, matrix: Array) -> Array | None:
        # By default CuPy returns an invalid factor in silence.
        try:
            with cupyx.errstate(linalg="raise"):
                factor = cupy.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return None
        return cupy.asfortranarray(factor)  # or every solve would make this copy

    def solve_triangular(self, factor: Array, right: Array, transposed: bool = False) -> Array:
        if not right.size:
            return right.copy()  # cuBLAS refuses a leading dimension of zero
        trans = "T" if transposed else "N"
        return cupyx.scipy.linalg.solve_triangular(factor, right, lower=True, trans=trans)

    def sparse_matrix(self, matrix: Any) -> "_Entries":
        listed = matrix.tocoo()
        rows, columns = (_integers(self.to_device(each)) for each in (listed.row, listed.col))
        values = _doubles(self.to_device(listed.data))
        return _Entries(self._blocks, values, rows, columns, matrix.shape)

    def elementwise(self, code: str, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        parameters = (
            ", ".join(f"{each.dtype} {letter}{j}" for j, each in enumerate(arrays))
            for letter, arrays in (("a", inputs), ("o", outputs))
        )
        _elementwise_kernel(*parameters, code)(*inputs, *outputs)

    def piecewise(self, x: Array, pieces: Piecewise) -> Rows:
        count, terms, width = pieces.coefficients.shape
        values, start = cupy.empty((len(x), width)), cupy.empty(len(x), dtype=np.int64)
        breaks, starts = _doubles(self.constant(pieces.breaks)), self.constant(pieces.starts)
        table = _doubles(self.constant(pieces.coefficients)), terms, width, _integers(starts)
        arguments = len(x), _doubles(x), breaks, count, *table, values, start
        self._launch("piecewise", values.size, arguments)
        return Rows.window(values, start, pieces.size)

    def _outer(self, a: Array, b: Array) -> Array:
        out = cupy.empty((len(a), a.shape[1] * b.shape[1]))
        arguments = len(a), _doubles(a), a.shape[1], _doubles(b), b.shape[1], out
        self._launch("outer", out.size, arguments)
        return out

    def _local_multiply(self, rows: Rows, right: Array) -> Array:
        out = cupy.empty((len(rows), right.shape[1]))
        arguments = len(rows), *self._parts(rows), _doubles(right), right.shape[1], out
        self._launch("multiply", out.size, arguments)
        return out

    def add_cross(self, a: Rows, b: Rows, weights: Array | None, out: Array, stride: int) -> None:
        entries, dense = len(a.offsets) * len(b.offsets), a.start is None and b.start is None
        if dense and entries > _NARROW_ENTRIES:
            left, right = _doubles(a.values), _doubles(b.values)
            cross = left.T @ right if weights is None else weighted_cross(left, right, weights)
            out += cross.ravel()
            return
        order = None
        if entries >= _SORTED_ENTRIES and len(a):
            corners = 0 if a.start is None else a.start * stride
            order = _integers(cupy.argsort(corners if b.start is None else corners + b.start))
        products = len(a) * entries
        segment = int(np.clip(products // (self._blocks * _THREADS), 1, _LONGEST_SEGMENT))
        # Each block clears and flushes its private copy, which only enough rows can repay.
        private = len(out) if len(out) <= min(_SHARED_ENTRIES, products // self._blocks) else 0
        weights = None if weights is None else _doubles(weights)
        pair = len(a), *self._parts(a), *self._parts(b)
        arguments = *pair, weights, order, segment, out, stride, private
        self._launch("add_cross", -(-len(a) // segment) * entries, arguments, private)

    def add_quadratic(self, a: Rows, b: Rows, matrix: Array, stride: int, out: Array) -> None:
        if a.start is None and b.start is None and a.size * b.size > _NARROW_ENTRIES:
            image = a.values @ matrix.reshape(a.size, b.size)
            image *= b.values
            out += image.sum(axis=1)
            return
        team = min(1 << (len(b.offsets) - 1).bit_length(), 32)
        arguments = len(a), *self._parts(a), *self._parts(b), _doubles(matrix), stride, team, out
        self._launch("add_quadratic", len(a) * team, arguments, _THREADS)

    def column_dots(self, a: Array, b: Array) -> Array:
        return (a * b).sum(axis=0)

    def _parts(self, rows: Rows) -> tuple[Array, Array | None, Array, int]:
        offsets = rows.offsets.astype(np.int64, copy=False)
        if (key := offsets.tobytes()) not in self._offsets:
            self._offsets[key] = cupy.asarray(offsets)
        start = None if rows.start is None else _integers(rows.start)
        return _doubles(rows.values), start, self._offsets[key], len(offsets)

    def _launch(self, name: str, items: int, arguments: tuple[Any, ...], shared: int = 0) -> None:
        _launch(name, items, self._blocks, arguments, shared)


def _launch(
    name: str, items: int, blocks: int, arguments: tuple[Any, ...], shared: int = 0
) -> None:
    """Run a kernel with up to `items` threads, and `shared` numbers of memory a block."""
    if items:
        grid, typed = (min(-(-items // _THREADS), blocks),), tuple(map(_kernel_argument, arguments))
        _KERNELS[name](grid, (_THREADS,), typed, shared_mem=8 * shared)


@cache
def _elementwise_kernel(inputs: str, outputs: str, code: str) -> Any:
    # Contracted products would round otherwise than in the formulas, which avoid cancellation.
    options = ("--fmad=false",)
    return cupy.ElementwiseKernel(
        inputs, outputs, code, "fused", preamble=PREAMBLE, options=options
    )


def _kernel_argument(value: Any) -> Any:
    if value is None:
        return np.uintp(0)
    return value if isinstance(value, cupy.ndarray) else np.int64(value)


def _doubles(array: Array) -> Array:
    """A kernel sees only an address, so the type and the order must be what it expects."""
    return cupy.ascontiguousarray(array, dtype=np.float64)


def _integers(array: Array) -> Array:
    return cupy.ascontiguousarray(array, dtype=np.int64)


def _upload(column: np.ndarray) -> Array:
    """Threads fill two page-locked buffers each, one while the other crosses the bus."""
    copy = cupy.empty(column.shape, dtype=column.dtype)
    step = max(_STAGED_BYTES // max(column[:1].nbytes, 1), 1)
    firsts = range(0, len(column), step)
    lanes, device = min(thread_count(), _STAGING_THREADS, len(firsts)), cupy.cuda.Device().id
    stopped = threading.Event()

    def send(lane: int) -> None:
        own = firsts[lane::lanes]
        with cupy.cuda.Device(device):
            stream = cupy.cuda.Stream(non_blocking=True)
            buffers = [cupyx.empty_pinned(column[:step].shape, column.dtype) for _ in own[:2]]
            try:
                for turn, first in enumerate(own):
                    if stopped.is_set():
                        break
                    rows = slice(first, first + step)
                    staged = buffers[turn % 2][: len(column) - first]
                    staged[...] = column[rows]
                    if turn:
                        stream.synchronize()  # which frees the other buffer
                    copy[rows].set(staged, stream)
            finally:
                stream.synchronize()

    # The pool may have handed out memory that kernels in the current stream are still to use.
    cupy.cuda.get_current_stream().synchronize()
    map_in_threads(send, range(lanes), lanes, stopped.set)
    return copy


def counterpart(name: str) -> Callable[..., Array]:
    """CuPy's version of an elementwise function of NumPy or SciPy."""
    own = {"remainder": _remainder, "floor_divide": _floor_divide}
    return own.get(name) or getattr(cupy if hasattr(np, name) else cupyx.scipy.special, name)


def _remainder(a: Array, b: Array) -> Array:
    """Exact, as NumPy's is. CuPy's own rounds a / b first, so it has 1 % 0.1 as 0."""
    rest = cupy.fmod(a, b)
    return cupy.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _floor_divide(a: Array, b: Array) -> Array:
    return cupy.rint((a - _remainder(a, b)) / b)
