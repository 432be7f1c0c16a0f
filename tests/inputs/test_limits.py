"""What is too large is refused before it costs anything, and what is long can be stopped."""

import _thread
import threading
import tracemalloc

import pytest
from threadpoolctl import threadpool_info

import nept_gam
from nept_gam.progress import Progress
from tests.inputs.cases import fit, table

TOO_LARGE = [
    *("nn(x, width=10**7)", "nn(x, layers=10**6)", "nn(x, width=16000, layers=60)"),
    *("s(x, k=10**6)", "s(x, bs='ps', k=10**6)", "s(x, z, k=10**6)", "s(x, g, bs='fs', k=10**6)"),
    *("wav(x, levels=40)", "fourier(x, period=1, k=10**6)", "poly(x, 10**6)"),
    *("te(x, z, I(x * z), k=1000)", "te(fourier(x, period=1, k=900), fourier(z, period=1, k=900))"),
    *("C(x):C(z):C(I(x * z))", "fourier(x, period=1, k=1000, by=C(z), sp=0)"),
    pytest.param("(" * 10_000 + "x" + ")" * 10_000, id="brackets"),
]


@pytest.mark.parametrize("terms", TOO_LARGE)
def test_a_model_that_is_too_large_is_refused_at_once(terms):
    data = table()
    fit("x", data)  # imports are no part of the cost
    tracemalloc.start()
    try:
        with pytest.raises(nept_gam.NeptGamError, match=r"limit.* \d"):
            fit(terms, data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30e6


def test_an_interrupt_stops_a_long_fit_and_leaves_nothing_behind(monkeypatch, ctrl_c):
    data, visited, once = table(count=200_000), [], threading.Lock()

    def interrupt_after_a_chunk(_, rows, *__):
        visited.append(rows)
        if once.acquire(blocking=False):
            _thread.interrupt_main()

    monkeypatch.setattr(Progress, "add_rows", interrupt_after_a_chunk)
    before = threadpool_info(), threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        fit("nn(x, z, width=1000, layers=10, act='relu', scale=1)", data)
    assert sum(visited) < len(data) / 2
    assert (threadpool_info(), threading.active_count()) == before
