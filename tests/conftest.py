"""Shared fixtures. For the GPU there is a stand-in, and the real one where there is one."""

import signal
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from scipy.linalg import lapack

from nept_gam.backends import single_blas_thread, why_no_gpu
from nept_gam.design import width
from tests.backends import emulator, stand_in

_CUDA = "nept_gam.backends.cuda"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        pytest.skip(reason)


@pytest.fixture(autouse=True, scope="session")
def _tests_own_algebra_in_one_thread():
    """BLAS's waiting threads spin, which slows other test processes many times over."""
    with single_blas_thread():
        yield


@pytest.fixture
def ctrl_c():
    """A shell's background jobs start with that signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def other_signs(monkeypatch):
    """A context in which every other eigenvector changes sign, as on another processor it may."""

    def flipping(call, columns, rows=None):
        def flipped(*arguments, **options):
            if isinstance(found := call(*arguments, **options), tuple):
                found[columns][..., ::2] *= -1
                if rows:
                    found[rows][..., ::2, :] *= -1
            return found

        return flipped

    @contextmanager
    def context():
        with monkeypatch.context() as patch:
            for module, name in (np.linalg, "eigh"), (lapack, "dsyevd"):
                patch.setattr(module, name, flipping(getattr(module, name), 1))
            for module, name in (np.linalg, "svd"), (lapack, "dgesdd"):
                patch.setattr(module, name, flipping(getattr(module, name), 0, 2))
            yield

    return context


@pytest.fixture
def wide_from_30_columns(monkeypatch):
    """Let small models take the paths of wide ones."""
    monkeypatch.setattr(width, "_LEAST_ELIMINATED", 30)
    monkeypatch.setattr(width, "_LEAST_MATRIX_FREE", 30)


@pytest.fixture
def stand_in_gpu():
    """Make `device="cuda"` run the real backend on a stand-in for CuPy. Gives its `Card`."""
    if emulator.COMPILER is None or sys.platform != "linux":
        pytest.skip("running the kernels on the CPU needs g++ on Linux")
    card = stand_in.Card()
    with pytest.MonkeyPatch.context() as patch:
        for name, module in stand_in.modules(card).items():
            patch.setitem(sys.modules, name, module)
        # The backend binds CuPy when it is imported, so it must be imported afresh.
        patch.delitem(sys.modules, _CUDA, raising=False)
        yield card
        sys.modules.pop(_CUDA, None)


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def any_gpu(request):
    """Run a test on the stand-in, and again on a real GPU."""
    if request.param == "stand-in":
        request.getfixturevalue("stand_in_gpu")
