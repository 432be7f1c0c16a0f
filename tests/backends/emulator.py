"""CUDA kernels run on the CPU: their own source, under a shim for the grid and its barriers.

The threads of a block take turns, each running to its next `__syncthreads()`. That shows wrong
indices and missing barriers. It cannot show a missing atomic, or anything about speed.
"""

import ctypes
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

COMPILER = shutil.which("g++")
MOST_SHARED_BYTES = 48 << 10

_SHIM = """
#include <cmath>
#include <cstdlib>
#include <setjmp.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __shared__

struct Index { unsigned x; };
static Index threadIdx, blockIdx, blockDim, gridDim;
enum { SHARED = 8192, THREADS = 1024, STACK = 1 << 15, UNUSED = 12345 };
extern "C" { double shared[SHARED]; }

static void (*body)(const long long*);
static const long long* words;
static jmp_buf scheduler, resume[THREADS];
static bool started[THREADS], finished[THREADS];

static void atomicAdd(double* target, double value) { *target += value; }
static void __syncthreads() { if (!_setjmp(resume[threadIdx.x])) _longjmp(scheduler, 1); }

static void fibre() {
    for (;;) { body(words); finished[threadIdx.x] = true; __syncthreads(); }
}

static void take_turn() {
    if (_setjmp(scheduler)) return;
    if (started[threadIdx.x]) _longjmp(resume[threadIdx.x], 1);
    started[threadIdx.x] = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK);
    context.uc_stack.ss_size = STACK;
    makecontext(&context, fibre, 0);
    setcontext(&context);
}

static int run_block() {
    for (unsigned t = 0; t < blockDim.x; ++t) finished[t] = false;
    for (unsigned done = 0; done < blockDim.x;) {
        if (done) return 1;
        for (unsigned t = 0; t < blockDim.x; ++t) {
            threadIdx.x = blockIdx.x % 2 ? blockDim.x - 1 - t : t;
            take_turn();
            done += finished[threadIdx.x];
        }
    }
    return 0;
}

static int run_grid(int blocks, int threads, int given) {
    gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        for (int at = 0; at < SHARED; ++at) shared[at] = at < given ? NAN : double(UNUSED);
        if (run_block()) return 1;
        for (int at = given; at < SHARED; ++at) if (shared[at] != UNUSED) return 2;
    }
    return 0;
}
"""

_ENTRY = """
extern "C" int launch_{name}(int blocks, int threads, int given, const long long* arguments) {{
    words = arguments;
    body = [](const long long* w) {{ {name}({casts}); }};
    return run_grid(blocks, threads, given);
}}
"""

_FAULTS = {1: "some threads of a block missed a barrier", 2: "shared memory was overrun"}
_TYPES = {"double": np.float64, "integer": np.int64}


@cache
def signatures(source):
    """The parameters' types, by kernel."""
    return {
        name: [part.strip().rsplit(" ", 1)[0] for part in parameters.split(",")]
        for name, parameters in re.findall(r"__global__ void (\w+)\((.*?)\)", source, re.S)
    }


@cache
def _library(source):
    entries = [
        _ENTRY.format(name=name, casts=", ".join(f"({t})w[{i}]" for i, t in enumerate(types)))
        for name, types in signatures(source).items()
    ]
    # Fortified longjmp refuses to change stacks.
    return _compiled(_SHIM + source + "".join(entries), "-O1", "-U_FORTIFY_SOURCE", "-x", "c++")


def _compiled(text, *options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.so")
        command = [COMPILER, *options, "-shared", "-fPIC", "-o", path, "-", "-lm"]
        subprocess.run(command, input=text, text=True, check=True)
        return ctypes.PyDLL(str(path))  # keeps the GIL, since the shim has one grid


def _word(declared, value):
    """An argument as 64 bits. A real launch checks none of this, and computes garbage."""
    kind = _TYPES[declared.removeprefix("const ").removesuffix("*")]
    if not declared.endswith("*"):
        valid = type(value) is kind is np.int64
    elif isinstance(value, np.ndarray):
        valid = value.dtype == kind and value.flags.c_contiguous
    else:
        valid = type(value) is np.uintp and value == 0
    if not valid:
        raise TypeError(f"A kernel's {declared} was given {value!r}")
    return value.ctypes.data if isinstance(value, np.ndarray) else int(value)


_LOOP = """
#include <math.h>
#include <stdbool.h>
#define __device__ static
#define __noinline__
typedef double float64;
{preamble}
void loop(long long count, void** arrays) {{
    for (long long i = 0; i < count; ++i) {{ {loads} {code} {stores} }}
}}
"""


@cache
def _loop(inputs, outputs, code, preamble):
    """As C, which compiles in a tenth of the time."""
    declared = [*inputs, *outputs]
    entries = [f"(({kind}*)arrays[{j}])[i]" for j, (kind, _) in enumerate(declared)]
    lines = [
        (f"{k} {name} = {e};", f"{e} = {name};")
        for (k, name), e in zip(declared, entries, strict=True)
    ]
    loads, stores = zip(*lines, strict=True)
    text = _LOOP.format(
        loads="".join(loads), code=code, preamble=preamble, stores="".join(stores[len(inputs) :])
    )
    return _compiled(text, "-O0", "-nostdlib", "-x", "c").loop


def run_elementwise(inputs, outputs, code, preamble, arguments):
    """`inputs` and `outputs` are pairs of a type and a name."""
    for (kind, name), value in zip((*inputs, *outputs), arguments, strict=True):
        if value.dtype != kind:
            raise TypeError(f"The kernel's {kind} {name} was given {value.dtype}")
    given, results = arguments[: len(inputs)], arguments[len(inputs) :]
    shape = results[0].shape
    if any(each.shape != shape or not each.flags.c_contiguous for each in results):
        raise ValueError("Out shape is mismatched")
    arrays = [*(np.broadcast_to(each, shape).copy() for each in given), *results]
    addresses = (ctypes.c_void_p * len(arrays))(*(each.ctypes.data for each in arrays))
    _loop(inputs, outputs, code, preamble)(ctypes.c_int64(results[0].size), addresses)


def launch(source, name, blocks, threads, arguments, shared_bytes):
    if not (0 < blocks < 2**31 and 0 < threads <= 1024 and shared_bytes <= MOST_SHARED_BYTES):
        raise ValueError(f"Invalid launch: {blocks} × {threads} threads, {shared_bytes} bytes")
    words = [_word(*pair) for pair in zip(signatures(source)[name], arguments, strict=True)]
    entry = getattr(_library(source), f"launch_{name}")
    if fault := entry(blocks, threads, shared_bytes // 8, (ctypes.c_int64 * len(words))(*words)):
        raise RuntimeError(f"In {name}, {_FAULTS[fault]}")
