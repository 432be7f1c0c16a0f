"""What the package's work leaves of BLAS's threads, and which CUDA device its threads use."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import dask.dataframe as dd
import numpy as np
from threadpoolctl import ThreadpoolController

import nept_gam
from nept_gam.backends import CallersDevice, threads
from nept_gam.sources.parquet import ParquetParts
from tests.sources.tables import table

REAL_BLAS = """
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info, threadpool_limits
from nept_gam.backends.threads import single_blas_thread, threads_for

def counts():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

def overlap(pool, expected):
    first, second = single_blas_thread(), single_blas_thread()
    first.__enter__()
    pool.submit(second.__enter__).result()
    first.__exit__(None, None, None)
    assert pool.submit(counts).result() == {1}
    step = threads_for(1e12)
    pool.submit(step.__enter__).result()
    assert pool.submit(counts).result() == expected
    pool.submit(step.__exit__, None, None, None).result()
    pool.submit(second.__exit__, None, None, None).result()
    assert counts() == expected

if (before := counts()):
    with ThreadPoolExecutor(1) as pool:
        overlap(pool, before)
        with threadpool_limits(3):
            assert counts() == {3}
            overlap(pool, {3})
        assert counts() == before
        with threadpool_limits(1):
            late = single_blas_thread()
            pool.submit(late.__enter__).result()
        pool.submit(late.__exit__, None, None, None).result()
        assert counts() == before
"""


def test_overlapping_work_gives_blas_back_inside_and_outside_a_callers_limit():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", REAL_BLAS], check=True, env=environment)


class CountForEachThread(threading.local):
    """As MKL's."""

    num_threads = 4

    def set_num_threads(self, count):
        self.num_threads = count

    def info(self, debugging_info):
        return {"thread_limit_scope": "current_thread"}


def test_a_count_for_each_thread_is_restored_in_each(monkeypatch):
    library = CountForEachThread()
    controller = SimpleNamespace(lib_controllers=[library], select=ThreadpoolController().select)
    monkeypatch.setattr(threads, "_blas", lambda: controller)
    monkeypatch.setattr(threads, "_limit", threads._BlasLimit())

    def count(_=None):
        return library.num_threads

    with ThreadPoolExecutor(1) as pool:
        other = threads.single_blas_thread()
        with threads.single_blas_thread():
            pool.submit(other.__enter__).result()
            assert (count(), pool.submit(count).result(), threads.thread_count()) == (1, 1, 4)
            assert threads.map_in_threads(count, range(2), 2, lambda: None) == [1, 1]
        assert (count(), pool.submit(count).result()) == (4, 1)
        pool.submit(other.__exit__, None, None, None).result()
        assert pool.submit(count).result() == 4


def test_dasks_threads_work_on_the_callers_device(stand_in_gpu):
    data, device = table(300), sys.modules["cupy"].cuda.Device
    expected = nept_gam.fit("y ~ s(x1, k=5)", data, device="cpu")
    for number in (2, 1):
        stand_in_gpu.devices_used.clear()
        with device(number):
            model = nept_gam.fit("y ~ s(x1, k=5)", dd.from_pandas(data, 3), device="cuda")
        assert stand_in_gpu.devices_used == {number}
        np.testing.assert_allclose(model.params, expected.params, atol=1e-6)


def test_parquets_threads_do_too_but_other_processes_do_not(stand_in_gpu, tmp_path):
    table(50).to_parquet(path := tmp_path / "data.parquet")
    device = sys.modules["cupy"].cuda.Device
    with device(3):
        assert ParquetParts(path).fold(["y"], lambda _: device().id, max) == 3
        here = CallersDevice()
    with CallersDevice(here.number, (here.process[0], -1)).used():
        assert device().id == 0
