"""What a fit asks of its process: imports, threads, the compiler's cache and the terminal."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

import nept_gam
from nept_gam import progress
from tests.benchmarks.workloads import SPLINES, splines

FIRST_FIT = """
import sys, numpy as np, threadpoolctl, nept_gam

def loaded():
    heavy = ["matplotlib", "numba", "cupy", "sklearn", "statsmodels", "jinja2", "dask", "tqdm"]
    return [name for name in heavy if name in sys.modules]

assert not loaded(), loaded()
threads = threadpoolctl.threadpool_info()
x, z, noise = np.random.default_rng(0).random((3, 300))
model = nept_gam.fit("y ~ s(x) + wav(z) + nn(x, z, width=16)", {"x": x, "z": z, "y": x + noise})
model.get_prediction().summary_frame(), str(model.summary())
assert not loaded(), loaded()
assert all(library in threadpoolctl.threadpool_info() for library in threads)
"""


def test_a_small_fit_loads_no_compiler_and_leaves_blas_as_it_was():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-W", "error", "-c", FIRST_FIT], check=True, env=environment)


def fitted(seed):
    return nept_gam.fit(SPLINES, splines(45_000, seed)).fittedvalues.to_numpy()


def test_fits_in_threads_and_in_joblib_workers_are_those_of_one_at_a_time():
    expected = [fitted(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(fitted, range(4))), expected)
    jobs = (joblib.delayed(nept_gam.fit)(SPLINES, splines(45_000, seed)) for seed in range(2))
    models = joblib.Parallel(2)(jobs)
    np.testing.assert_allclose([model.fittedvalues for model in models], expected[:2], atol=1e-8)


@pytest.mark.parametrize(
    ("option", "terminal", "delay", "shown"),
    [
        ("auto", True, 0.01, True),
        ("auto", True, 60, False),
        ("auto", False, 0.01, False),
        (False, True, 0.01, False),
        (True, False, 60, True),
    ],
)
def test_the_bar_is_for_long_fits_in_a_terminal(
    option, terminal, delay, shown, capsys, monkeypatch
):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    with progress.Progress(option) as bar, bar.stage("fit"):
        bar.add_rows(30, 100)
        time.sleep(0.3)
    assert ("fit, pass 1" in capsys.readouterr().err) == shown
