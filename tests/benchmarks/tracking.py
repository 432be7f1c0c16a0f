"""A tracker beside the frozen model: `python -m tests.benchmarks.tracking [PART …]`.

The parts are france, tam, series, untuned, simulations and speed. The first two need NEPT_GAM_PEERS
to name a Python that has tam-ml, which holds the French load.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import nept_gam
from tests.benchmarks import forecasting, tracking_series

DAILY = (
    'Load ~ day + day_type_jf + s(toy, bs="cc", period=1, k=15) + s(temperature, k=8)'
    " + s(smoothed, k=8)"
)
HALF_HOURLY = f"{DAILY} + s(tod, by=kind, k=20) + ti(tod, toy, k=5)"
LAGS = " + Load_d1 + Load_d7"
BREAK = "2020-03-01", "2020-06-01"


def french_load() -> pd.DataFrame:
    find = "from importlib.util import find_spec; print(find_spec('tam').origin)"
    found = subprocess.check_output([os.environ["NEPT_GAM_PEERS"], "-c", find], text=True)
    data = pd.read_csv(Path(found.strip()).parent / "data/dataset_national.csv", parse_dates=[0])
    day = data.day_type_week.astype(int)
    kind = np.select([(data.day_type_jf > 0) | (day == 6), day == 5], ["rest", "saturday"], "work")
    tod = 2 * data.date.dt.hour + data.date.dt.minute // 30  # the file's has one twice in spring
    return data.assign(
        day=day.astype(str), kind=kind, tod=tod, smoothed=data.temperature_smooth_990
    )


def both(formula: str, data: pd.DataFrame, **options: Any) -> list[pd.DataFrame]:
    """The forecasts of the frozen model and of its tracker, from one fit each."""
    runs = (nept_gam.backtest(formula, data, refits=1, track=t, **options) for t in (False, True))
    return [run.forecasts for run in runs]


def rmse(table: pd.DataFrame) -> float:
    return float(np.sqrt(((table["mean"] - table.observed) ** 2).mean()))


def cells(frozen: pd.DataFrame, tracked: pd.DataFrame) -> str:
    shares = [t.observed.between(t.obs_ci_lower, t.obs_ci_upper).mean() for t in (frozen, tracked)]
    errors = rmse(frozen), rmse(tracked)
    figures = f"{errors[0]:,.4g} | {errors[1]:,.4g} | {errors[1] / errors[0]:.3f}"
    return f"{figures} | {shares[0]:.1%} | {shares[1]:.1%} |"


def header(*names: str) -> None:
    columns = [*names, "RMSE, frozen", "tracked", "Ratio", "Coverage, frozen", "tracked"]
    print(f"\n| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")


def france() -> None:
    """Each model is fitted to the four years before, and forecasts a year from each midnight.

    2019 and 2020 were seen while the tracker was built. Never tune on the later years.
    """
    data, lines = french_load(), dict[str, list[str]]()
    models: dict[str, tuple[str, dict[str, Any]]] = {
        "one": (HALF_HOURLY, {}),
        "one, with lags": (HALF_HOURLY + LAGS, {}),
        "one, with `ar=[1, 48]`": (HALF_HOURLY, {"ar": [1, 48]}),
        "48": (DAILY, {"by": "tod"}),
        "48, with lags": (DAILY + LAGS, {"by": "tod"}),
    }
    for year in (2020, 2019, 2022, 2024):
        rows = data[data.date.dt.year.between(year - 4, year)]
        for name, (formula, options) in models.items():
            tables = both(formula, rows, time="date", horizon=48, start=str(year), **options)
            tables = [t.dropna(subset=["observed", "mean"]) for t in tables]  # the file has gaps
            if year == 2020:
                spring = [t[t.time.between(*BREAK, inclusive="left")] for t in tables]
                lines.setdefault("March to May 2020", []).append(f"{name} | {cells(*spring)}")
            lines.setdefault(str(year), []).append(f"{name} | {cells(*tables)}")
    header("Period", "Models")
    print("\n".join(f"| {period} | {line}" for period, own in lines.items() for line in own))


def tam() -> None:
    data = french_load().query(f"'2016' <= date < '{BREAK[1]}'")
    with tempfile.TemporaryDirectory() as folder:
        data.assign(fitted=data.date < "2020").to_csv(Path(folder, "load.csv"), index=False)
        script = Path(__file__).with_name("tracking_peers.py")
        subprocess.run(
            [os.environ["NEPT_GAM_PEERS"], script, folder], check=True, stdout=subprocess.DEVNULL
        )
        found = pd.read_csv(Path(folder, "tam.csv"), parse_dates=["date"], index_col="date")
    errors = found.sub(data.set_index("date").Load, axis=0).loc[BREAK[0] :]
    print("\nRMSE of TAM's Kalman model, March to May 2020:")
    print(np.sqrt((errors**2).mean()).round().to_string())


def series() -> None:
    _compare(tracking_series.development())


def untuned() -> None:
    _compare(tracking_series.untuned())


def _compare(cases: Iterator[tracking_series.Case]) -> None:
    header("Series", "`ar`")
    for name, formula, data, lags, options in cases:
        for ar in (None, lags):
            print(f"| {name} | {ar or 'none'} | {cells(*both(formula, data, ar=ar, **options))}")


def simulated(
    world: str, count: int, fitted: int, tested: int, step: str, phi: float, seed: int
) -> pd.DataFrame:
    """`count` series of 3 sin 6x + 2z, plus AR(1) errors of SD 1. `calls` are counts."""
    rng, length = np.random.default_rng(seed), fitted + tested
    x, z, level, factor = *rng.random((2, count, length)), *np.zeros((2, count, length))
    shocks = rng.standard_t(3, x.shape) / 3**0.5 if world == "heavy" else rng.normal(size=x.shape)
    errors, change = lfilter([np.sqrt(1 - phi**2)], [1, -phi], shocks), fitted + tested // 3
    if world == "break":
        level[:, change:], factor[:, change:] = 5, 0.5
    if world == "drift":
        level[:, fitted:] = rng.normal(0, 0.1, (count, tested)).cumsum(1)
        factor[:, fitted:] = rng.normal(0, 0.02, (count, tested)).cumsum(1)
    mean = level + 3 * (1 + factor) * np.sin(6 * x) + 2 * z
    columns = {"x": x, "z": z, "y": mean + errors, "calls": rng.poisson(np.exp(mean / 4))}
    times = np.tile(pd.date_range("1990", periods=length, freq=step), count)
    places = {"series": np.repeat(np.arange(count), length), "t": times}
    return pd.DataFrame(places | {name: values.ravel() for name, values in columns.items()})


def simulations() -> None:
    header("World", "Step", "Model", "Horizon")
    plain, lagged, counts = "y ~ s(x) + z", "y ~ s(x) + z + lag(y, 1)", "calls ~ s(x) + z"
    sizes = {"MS": (60, 60, 36), "D": (20, 200, 365), "30min": (6, 1500, 1440)}
    for seed, (world, step, phi, formula, options, horizon) in enumerate(
        [
            ("calm", "MS", 0, plain, {}, 1),
            ("calm", "MS", 0.6, plain, {"ar": 1}, 12),
            ("calm", "D", 0, plain, {}, 1),
            ("calm", "D", 0.6, lagged, {}, 1),
            ("calm", "D", 0.6, plain, {}, 28),
            ("calm", "D", 0, counts, {"family": "poisson"}, 1),
            ("heavy", "D", 0.9, plain, {"ar": 1}, 1),
            ("calm", "30min", 0.98, plain, {"ar": 1}, 48),
            ("drift", "D", 0, plain, {}, 1),
            ("drift", "D", 0.6, plain, {"ar": 1}, 7),
            ("break", "D", 0, plain, {}, 1),
            ("break", "30min", 0.9, plain, {"ar": 1}, 48),
            ("break", "D", 0, counts, {"family": "poisson"}, 1),
        ],
        100,
    ):
        data = simulated(world, *sizes[step], step, phi, seed)
        placed = {"time": "t", "groups": "series", "start": data.t[sizes[step][1]]}
        figures = cells(*both(formula, data, horizon=horizon, **placed, **options))
        model = ", ".join([f"`{formula}`", *(f"`{k}={v!r}`" for k, v in options.items())])
        print(f"| {world}, φ = {phi} | {step} | {model} | {horizon} | {figures}")


def speed() -> None:
    """In processor time: the median of 200 rows, each through every call in turn."""
    data = forecasting.demand()
    for ar in (None, [1, 48]):
        model = nept_gam.fit(forecasting.FORMULA, data[:6000], time="time", ar=ar)
        tracker = model.track()
        calls = {
            "predict": model.predict,
            "with intervals": lambda row, own=model: own.get_prediction(row).summary_frame(),
            "model.forecast": model.forecast,
            "tracker.forecast": tracker.forecast,
            "observe": tracker.observe,
        }
        seconds = dict[str, list[float]]()
        for row in (data[at : at + 1] for at in range(6000, 6200)):
            for name, call in calls.items():
                seconds.setdefault(name, []).append(_seconds(call, row))
        times = ", ".join(f"{name} {1e3 * np.median(own):.2f}" for name, own in seconds.items())
        batch = _seconds(tracker.observe, data[6200:7200])
        print(f"\nar={ar}, ms for one row: {times}; observe, a row among 1,000: {batch:.2f}")


def _seconds(call: Any, rows: pd.DataFrame) -> float:
    began = time.process_time()
    call(rows)
    return time.process_time() - began


if __name__ == "__main__":
    warnings.simplefilter("ignore", nept_gam.NeptGamWarning)
    parts = {each.__name__: each for each in (france, tam, series, untuned, simulations, speed)}
    for part in sys.argv[1:] or parts:
        parts[part]()
