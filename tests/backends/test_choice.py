"""Which device a fit gets."""

import subprocess
import sys
from dataclasses import replace

import pytest

import nept_gam
from nept_gam.api import fit as api
from nept_gam.backends import HOST, choice, choose_device
from tests.benchmarks.workloads import SPLINES, mixed

DATA = mixed(300)


class Asked(Exception):
    pass


def work_of(formula, **options):
    """The work that `fit` expects."""

    def report(work, _):
        raise Asked(work)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Asked) as caught:
        patch.setattr(api, "choose_device", report)
        nept_gam.fit(formula, DATA.assign(count=DATA.y.abs().round()), **options)
    return caught.value.args[0]


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(type(HOST), "lanes", 4)


def test_auto_weighs_rows_by_their_cost(stand_in_gpu):
    splines, network = work_of(SPLINES), work_of("y ~ nn(x1, x2, x3, x4, width=1024)")
    assert choose_device(splines, 10**6) == "cpu"
    assert choose_device(splines, 10**9) == "cuda"
    assert choose_device(network, 10**4) == "cpu"
    assert choose_device(network, 2 * 10**5) == "cuda"
    counts = work_of(SPLINES.replace("y", "count"), family="poisson")
    assert (choose_device(splines, 10**7), choose_device(counts, 10**7)) == ("cpu", "cuda")


def test_auto_leaves_a_gpu_that_cannot_hold_the_solver(stand_in_gpu):
    work = replace(work_of(SPLINES), coefficients=8000)
    assert choose_device(work, 1000) == "cuda"
    stand_in_gpu.capacity = 1 << 30
    assert choose_device(work, 1000) == "cpu"


def test_auto_leaves_a_large_card_too_full_for_its_direct_solve(stand_in_gpu):
    network = work_of("y ~ nn(x2, x3, width=16384, layers=1)")
    stand_in_gpu.capacity = 40 << 30
    assert choose_device(network, 20_000) == "cuda"
    stand_in_gpu.used = 30 << 30
    assert choose_device(network, 20_000) == "cpu"


def test_auto_counts_wide_terms_by_their_own_cost_and_memory(stand_in_gpu):
    network = work_of("y ~ s(x1, k=5) + nn(x2, x3, width=16384, layers=1)")
    assert (network.coefficients, network.wide_coefficients) == (6, 16384)
    stand_in_gpu.capacity = 1 << 30
    assert choose_device(network, 20_000) == "cuda"
    groups = work_of("y ~ s(C(x1), C(count), bs='re')")
    assert groups.wide_coefficients > 1000
    assert choose_device(groups, 10**6) == "cpu"
    assert not work_of("y ~ s(C(x1), C(count), bs='re')", method="gcv").wide_coefficients


def test_auto_reports_the_device_that_ran(stand_in_gpu, monkeypatch):
    assert nept_gam.fit("y ~ s(x1, k=5)", DATA).fit_info["device"] == "cpu"
    assert not stand_in_gpu.launches
    monkeypatch.setattr(choice, "_GPU_START_SECONDS", 0)
    assert nept_gam.fit("y ~ s(x1, k=5)", DATA).fit_info["device"] == "cuda"
    assert stand_in_gpu.launches["add_cross"]


@pytest.mark.parametrize(
    ("lacking", "reason"),
    [
        ("cupy", "CuPy is not installed"),
        ("device", "finds no CUDA device"),
        ("cupyx.scipy.linalg", "CUDA does not start"),
    ],
)
def test_without_a_gpu(stand_in_gpu, lacking, reason):
    with pytest.MonkeyPatch.context() as patch:
        if lacking == "device":
            patch.setattr(sys.modules["cupy"], "is_available", lambda: False)
        else:
            patch.setitem(sys.modules, lacking, None)
        with pytest.raises(nept_gam.ArgumentError, match=f'{reason}.*device="cpu"'):
            nept_gam.fit(SPLINES, DATA, device="cuda")
        assert choose_device(work_of(SPLINES), 10**10) == "cpu"


def test_a_small_fit_never_imports_cupy(tmp_path):
    (tmp_path / "cupy.py").write_text("raise SystemExit('CuPy was imported')")
    script = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import nept_gam;"
        "nept_gam.fit('y ~ x', {'x': [1, 2, 3, 4], 'y': [1, 3, 2, 5]}).fittedvalues"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
