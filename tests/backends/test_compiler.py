"""Large fits where numba cannot compile, or cannot use its cache."""

import pickle

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

from nept_gam.backends import choose_backend, kernels


def fill(out):
    out[0] += 1.0


def test_with_the_compiler_off_numpy_serves_here_and_on_workers(monkeypatch):
    sent = pickle.dumps(choose_backend("cpu", 10**6))
    assert pickle.loads(sent).has_kernels
    monkeypatch.setattr(kernels, "CAN_COMPILE", False)
    assert not choose_backend("cpu", 10**6).has_kernels and not pickle.loads(sent).has_kernels


@pytest.mark.parametrize("trouble", ["full", "cut short"])
def test_a_kernel_runs_once_whatever_its_cache_does(tmp_path, monkeypatch, trouble):
    def no_room(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    if trouble == "full":
        monkeypatch.setattr(IndexDataCacheFile, "save", no_room)
    else:
        kernels.kernel(fill)(np.zeros(1))
        (index,) = tmp_path.rglob("*.nbi")
        index.write_bytes(index.read_bytes()[:20])
    kernel, out = kernels.kernel(fill), np.zeros(1)
    kernel(out)
    kernel(out)
    assert out[0] == 2
