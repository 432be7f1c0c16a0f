"""Worker processes, started from a plain script that has no guard and defines its own effect."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from nept_gam import NeptGamWarning
from nept_gam.api.groups import workers
from nept_gam.api.groups.workers import Jobs

SCRIPT = """
import os, sys, time
from dataclasses import dataclass
import numpy as np
import nept_gam
from nept_gam.backends.threads import thread_count
from tests.groups.tables import shops

@dataclass(frozen=True, eq=False)
class Wave(nept_gam.Effect):
    process: int
    threads: int

    @classmethod
    def learn(cls, inputs):
        if stalls and os.getpid() != parent:
            print("stalled", flush=True)
            time.sleep(60)
        return cls(os.getpid(), thread_count())

    def basis(self, columns):
        return np.c_[np.sin(5 * columns[0]), np.cos(5 * columns[0])]

    @property
    def penalties(self):
        return [np.ones(2)]

nept_gam.register_effect("wave", Wave)
data, parent, stalls = shops(range(6)), os.getpid(), False
shared, alone = (nept_gam.fit_groups("y ~ wave(x)", data, "shop", n_jobs=n) for n in (2, 1))
assert np.allclose(shared.predict(), alone.predict(data))
effects = [model._fitted.design.blocks[1].source for model in shared.values()]
assert len({each.process for each in effects}) == 2 and {each.threads for each in effects} == {1}
shared.save(sys.argv[1])
stalls = True
try:
    nept_gam.fit_groups("y ~ wave(x)", data, "shop", n_jobs=2)
except KeyboardInterrupt:
    print("interrupted", flush=True)
    sys.stdin.read()
"""


@pytest.mark.skipif(os.name != "posix", reason="it sends Ctrl-C to a process group")
def test_a_script_shares_its_groups_and_stops_at_ctrl_c(tmp_path, pytestconfig):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "2")
    with subprocess.Popen(
        [sys.executable, script, tmp_path / "models.gam"],
        env=os.environ | limits | {"PYTHONPATH": str(pytestconfig.rootpath)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    ) as process:
        assert process.stdout.readline() == "stalled\n", process.communicate()
        children = psutil.Process(process.pid).children()
        busy = [child for child in children if "popen_loky" in " ".join(child.cmdline())]
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        assert len(busy) == 1 and not busy[0].is_running()
        assert process.communicate() == ("", "") and process.returncode == 0


def test_jobs_that_cannot_be_sent_are_done_here():
    unsendable = (each for each in ())
    jobs = Jobs(lambda item: item[0], lambda j: (j, unsendable), 5, lambda _: None)
    with pytest.warns(NeptGamWarning, match="Worker processes failed"):
        assert jobs.run(2) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("seconds", "count", "threads", "expected"),
    [(0.005, 48, 8, None), (0.005, 1000, 8, 3), (0.005, 1000, 1, None), (60, 20, 4, 4)],
)
def test_workers_start_only_where_they_pay(monkeypatch, seconds, count, threads, expected):
    now, started = [0.0], [None]
    monkeypatch.setattr(workers, "perf_counter", lambda: now[0])
    monkeypatch.setattr(workers, "thread_count", lambda: threads)
    monkeypatch.setattr("joblib.cpu_count", lambda: 16)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.setattr(Jobs, "_share", lambda _, processes, *__: started.append(processes))

    def work(j):
        now[0] += seconds + (j == 0)  # the first pays for imports
        return j

    assert Jobs(work, int, count, int).run(None) == list(range(count))
    assert started[-1] == expected
