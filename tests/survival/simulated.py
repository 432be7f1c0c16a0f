"""Times with a known hazard."""

import numpy as np
import pandas as pd


def log_hazard(frame: pd.DataFrame) -> pd.Series:
    return np.sin(2 * np.pi * frame.x) + 0.5 * frame.z


def subjects(count: int, seed: int = 0, groups: int = 10, frailty: float = 0.0) -> pd.DataFrame:
    """The cumulative baseline hazard is t², and about 40% are censored.

    `y` is normal about minus the log hazard with a standard deviation of 1, and censored likewise.
    """
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.random(count), "z": rng.normal(size=count)})
    frame["u"], frame["g"] = rng.random(count), rng.integers(groups, size=count)
    eta = log_hazard(frame) + frailty * rng.normal(size=groups)[frame.g]
    time, end = np.sqrt(rng.exponential(size=count) / np.exp(eta)), rng.uniform(0, 2.5, count)
    y, limit = rng.normal(size=count) - eta, rng.normal(0.4, 1, count)
    frame = frame.assign(time=np.minimum(time, end), event=1 * (time <= end))
    frame = frame.assign(y=np.minimum(y, limit), seen=1 * (y <= limit))
    # Tied times, late entry, and intervals with open ends.
    frame["stop"], frame["w"] = np.ceil(10 * frame.time), rng.integers(1, 4, count)
    frame["start"] = np.floor(frame.stop * rng.random(count) * (rng.random(count) < 0.5))
    low, high = np.floor(y).where(y > -1), (np.floor(y) + 1).where(y < 1, np.inf)
    return frame.assign(low=low.where(frame.u < 0.7, y), high=high.where(frame.u < 0.7, y))
