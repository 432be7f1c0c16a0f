"""A tracker's pass over many series, beside one of statsmodels' Kalman filters for each."""

from collections.abc import Iterator

import pandas as pd

from tests.benchmarks.case import OURS, Case, Side
from tests.benchmarks.tracking import simulated

_FIT = """
import nept_gam
early = data.t < data.t.iloc[50]
model = nept_gam.fit("y ~ s(x, k=10) + z", data[early], time="t", groups="series")
rows = data[~early]
"""
_PEER = """
import numpy as np
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

def filtered(rows):
    peer = KalmanFilter(1, 3, 3)
    peer.bind((rows.y - model.predict(rows)).to_numpy().copy())
    peer["design"] = np.c_[np.ones(len(rows)), model.predict(rows, "terms")].T[None]
    peer["transition"] = peer["selection"] = np.eye(3)
    peer["state_cov"], peer["obs_cov"] = 1e-3 * np.eye(3), np.eye(1)
    peer.initialize_known(np.zeros(3), np.eye(3))
    return peer.filter().filtered_state
"""


def _series(count: int) -> pd.DataFrame:
    return simulated("drift", max(count // 250, 1), 50, 200, "D", 0, 0)


def tracking() -> Iterator[Case]:
    own = Side(OURS, "python", OURS, "model.track().observe(rows)", _FIT)
    timed = "[filtered(own) for _, own in rows.groupby('series')]"
    # One filter with a given variance, and no intervals: a small part of a tracker's work.
    peer = Side("statsmodels", "python", "statsmodels", timed, _FIT + _PEER, rival=False)
    title = "A tracker observes 200 days of each series"
    yield Case("track_one", title, _series, 250, [own, peer])
    yield Case("track_many", title, _series, 25_000, [own, peer])
