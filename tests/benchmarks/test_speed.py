"""The speed harness, on tiny cases that need no peer."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest

import nept_gam
from tests.benchmarks import page, speed
from tests.benchmarks.case import OURS, Case, Result, Side, Timing, faster
from tests.benchmarks.catalogue import GROUPS
from tests.benchmarks.machine import Machine
from tests.benchmarks.measure import Settings, measure
from tests.benchmarks.workloads import SPLINES, splines

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the harness reads /proc")


def test_case_and_side_names_are_distinct():
    cases = [case for group in GROUPS.values() for case in group]
    assert len({case.name for case in cases} | set(GROUPS)) == len(cases) + len(GROUPS)
    assert all(len({side.name for side in case.sides}) == len(case.sides) for case in cases)


def test_a_run_without_peers_writes_a_page(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("NEPT_GAM_PEERS", str(tmp_path / "python"))
    speed.main(["splines-1m", "--shrink", "0.0005", "--threads", "1", "--store", str(tmp_path)])
    (folder,) = tmp_path.iterdir()
    ours = json.loads((folder / "speed.json").read_text())["cases"]["splines-1m"]["sides"][OURS]
    data = splines(500)
    errors = nept_gam.fit(SPLINES, data).fittedvalues - data.mu
    assert ours["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert ours["seconds"] == min(ours["runs"])
    text = (folder / "performance.md").read_text()
    assert "Rscript is not installed" in text
    assert "10 ×: unknown" in capsys.readouterr().out
    assert (folder / "images" / "speed.png").exists()


def test_a_batch_goes_on_after_a_slow_or_failing_job():
    side = Side("peer", "python", "numpy", "", "import time")
    calls = {"slow": "time.sleep(60)", "failing": "1 / 0", "fine": "time.sleep(0.05)"}
    cases = [
        Case(name, name, splines, 10, [replace(side, timed=call)], batch="all", peer_limit=1)
        for name, call in calls.items()
    ]
    results = measure(cases, Settings(1), Machine("", "", 1, 1, 1), lambda *_: None)
    slow, failing, fine = (results[name].sides["peer"] for name in calls)
    assert page.time_text(slow) == "over 1 s"
    assert "ZeroDivisionError" in failing.failure
    assert fine.seconds >= 0.05
    assert fine.peak_gb is None


def test_a_side_short_of_memory_is_scaled_up_from_fewer_rows():
    call = "time.sleep(0.05) if len(data) < 100 else bytes(2**60)"
    side = Side("peer", "python", "numpy", call, "import time", fallback_share=0.25)
    case = Case("case", "", splines, 100, [side], batch="all")
    results = measure([case], Settings(1), Machine("", "", 1, 1, 1), lambda *_: None)
    timing = results["case"].sides["peer"]
    assert (timing.rows, timing.seconds) == (25, 4 * min(timing.runs))


@pytest.mark.parametrize(
    ("peers", "met"),
    [
        ([Timing(1, seconds=6), Timing(1, seconds=9)], True),
        ([Timing(1, seconds=4), Timing(1, seconds=9)], False),
        ([Timing(1, seconds=6, stopped=True)], True),
        ([Timing(1, seconds=4, stopped=True)], None),
        ([Timing(1, seconds=6), Timing(1, failure="missing")], None),
        ([Timing(1, seconds=6), Timing(1, rival=False, seconds=1)], True),
    ],
)
def test_a_target_is_judged_only_on_what_was_measured(peers, met):
    sides = {OURS: Timing(1, seconds=1)} | {f"peer {j}": peer for j, peer in enumerate(peers)}
    assert faster(5).met(Result(sides)) is met
