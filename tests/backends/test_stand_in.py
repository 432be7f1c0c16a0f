"""The stand-in refuses what CuPy refuses, and offers nothing that CuPy lacks."""

import importlib
import inspect

import numpy as np
import pytest

from tests.backends import stand_in


@pytest.mark.parametrize(
    "mistake",
    [
        lambda xp, x: np.asarray(x),
        lambda xp, x: np.exp(x),
        lambda xp, x: np.concatenate([x, x]),
        lambda xp, x: x + np.ones(3),
        lambda xp, x: np.ones(3) * x,
        lambda xp, x: np.ones(3) @ x,
        lambda xp, x: np.ones(3)[x.astype(int)],
        lambda xp, x: x.__setitem__(slice(None), np.ones(3)),
        lambda xp, x: np.array([x.sum()]),
        lambda xp, x: xp.exp(np.ones(3)),
        lambda xp, x: xp.exp(x, where=x > 0),
        lambda xp, x: xp.take(x, x.astype(int), mode="clip"),
        lambda xp, x: xp.stack([[1.0], [2.0]]),
        lambda xp, x: x.sum(initial=0),
    ],
)
def test_mixing_and_conversion_are_refused(stand_in_gpu, mistake):
    cupy = importlib.import_module("cupy")
    with pytest.raises(TypeError):
        mistake(cupy, cupy.ones(3))


def test_cholesky_fails_in_silence(stand_in_gpu):
    cupy = importlib.import_module("cupy")
    factor = cupy.asnumpy(cupy.linalg.cholesky(cupy.asarray(np.array([[1.0, 2], [2, 1]]))))
    assert np.isfinite(np.log(factor.diagonal())).all()


@pytest.mark.parametrize(
    ("work", "waits", "downloads"),
    [
        (lambda xp, x: (xp.sort(x) @ xp.where(x > 0, x, 0)).sum(), 0, []),
        (lambda xp, x: x.__setitem__(x > 0, 2.0), 0, []),
        (lambda xp, x: x[x > 0], 1, []),
        (lambda xp, x: x.__setitem__(x > 0, x + 1), 1, []),
        (lambda xp, x: (xp.unique(x), xp.flatnonzero(x), xp.where(x > 0)), 3, []),
        (lambda xp, x: (float(x[0]), bool(x.any()), x.max().item()), 3, [8, 1, 8]),
        (lambda xp, x: xp.asnumpy(x), 1, [24]),
    ],
)
def test_transfers_and_waits_are_counted(stand_in_gpu, work, waits, downloads):
    cupy = importlib.import_module("cupy")
    work(cupy, cupy.asarray(np.ones(3)))
    assert (len(stand_in_gpu.waits), stand_in_gpu.downloads) == (waits, downloads)
    assert (stand_in_gpu.uploads, stand_in_gpu.pinned_uploads) == ([24], [])


def test_a_pinned_buffer_that_is_used_again_too_soon_spoils_its_upload(stand_in_gpu):
    cupy, cupyx = map(importlib.import_module, ("cupy", "cupyx"))
    buffer, stream, x = cupyx.empty_pinned(4), cupy.cuda.Stream(), cupy.zeros(2)
    buffer[:] = 1
    x.set(buffer[:2], stream)
    buffer[:] = 2
    stream.synchronize()
    assert (x.tolist(), stand_in_gpu.pinned_uploads) == ([2, 2], [16])


_HEAD = 'typedef long long integer; extern "C" __global__ void kernel(double* out) {'


@pytest.mark.parametrize(
    ("argument", "shared_bytes", "error"),
    [
        (lambda xp: xp.ones(2, np.float32), 16, "double"),
        (lambda xp: xp.ones(4)[::2], 16, "double"),
        (lambda xp: np.ones(2), 16, "mixed"),
        (lambda xp: xp.ones(2), 8, "overrun"),
        (lambda xp: xp.zeros(2), 16, "barrier"),
    ],
)
def test_faulty_launches_are_refused(stand_in_gpu, argument, shared_bytes, error):
    cupy = importlib.import_module("cupy")
    body = """extern __shared__ double shared[];
        shared[threadIdx.x] = 1;
        if (threadIdx.x || out[0]) __syncthreads(); }"""
    kernel = cupy.RawKernel(_HEAD + body, "kernel")
    with pytest.raises((TypeError, RuntimeError), match=error):
        kernel((1,), (2,), (argument(cupy),), shared_mem=shared_bytes)


def test_cupy_has_all_that_the_stand_in_offers():
    """Needs CuPy installed, but no GPU."""
    cupy = pytest.importorskip("cupy")
    special = importlib.import_module("cupyx.scipy.special")
    for module, names in ((cupy, stand_in.UFUNCS), (special, stand_in.SPECIAL)):
        assert all(isinstance(getattr(module, name), cupy.ufunc) for name in names)
    for name, parameters in stand_in.FUNCTIONS.items():
        ours = parameters.replace("*", "").split()
        assert list(inspect.signature(getattr(cupy, name)).parameters)[: len(ours)] == ours
    for name, keywords in stand_in.METHODS.items():
        signature = getattr(cupy.ndarray, name).__doc__.splitlines()[0]
        assert all(f"{keyword}=" in signature for keyword in keywords)
    public = [name for name in vars(stand_in.DeviceArray) if not name.startswith("_")]
    assert set(public) - {"card"} <= set(dir(cupy.ndarray))
    for name, module in stand_in.modules(stand_in.Card()).items():
        if name != "cupyx.scipy.linalg":  # importing it needs cuBLAS
            offered = {each for each in vars(module) if not each.startswith("_")}
            assert offered - {"scipy", "linalg"} <= set(dir(importlib.import_module(name)))
