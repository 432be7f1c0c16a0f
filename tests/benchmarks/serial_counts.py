"""Bands and forecasts of `ar=` on counts: python -m tests.benchmarks.serial_counts"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import nept_gam

FORMULA, AHEAD = "y ~ s(t) + s(x)", 100


def autoregression(phi: float, count: int, rng: np.random.Generator) -> np.ndarray:
    return lfilter([(1 - phi**2) ** 0.5], [1, -phi], rng.normal(size=count + 200))[200:]


def series(kind: str, level: float, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """A latent log-normal AR(1) multiplies a Poisson mean, or INAR thins the last count."""
    t, x = np.arange(count), autoregression(0.99, count, rng)
    mu = level * np.exp(0.7 * np.sin(t * 5 / count) + 0.5 * np.sin(x))
    if kind == "latent":
        y = rng.poisson(mu * np.exp(0.4 * autoregression(0.8, count, rng) - 0.08))
    else:
        y = rng.poisson(mu - 0.6 * np.append(0, mu[:-1]))
        for row in t[1:]:
            y[row] += rng.binomial(y[row - 1], 0.6)
    return pd.DataFrame({"t": t, "x": x, "mu": mu, "y": y})


def replicate(data: pd.DataFrame, family: str, ar: int | None) -> list[float]:
    past, future = data[:-AHEAD], data[-AHEAD:]
    options = {"time": "t", "family": family, "ar": ar}
    test = nept_gam.backtest(FORMULA, data, horizon=1, start=future.t.min(), refits=1, **options)
    model = nept_gam.fit(FORMULA, past, **options)
    band = model.get_prediction().summary_frame()
    return [
        past.mu.between(band.mean_ci_lower, band.mean_ci_upper).mean(),
        np.log(band["mean"] / past.mu).mean(),
        model.edf["s(t)"],
        test.overall["coverage"],
        test.overall["rmse"],
        model.converged,
    ]


def daily_deaths() -> None:
    """A day ahead in Los Angeles, over the last quarter of ten years."""
    from astsa.utils import get_df

    data = get_df("lap.xts").assign(date=lambda d: pd.to_datetime(d.Date))
    data = data.assign(weekday=data.date.dt.day_name(), day=data.date.dt.dayofyear)
    formula = 'Tmort ~ date + s(day, bs="cc", period=365.25) + s(Temp) + weekday'
    for ar in (None, 1, 7):
        options = {"time": "date", "horizon": 1, "family": "negative_binomial", "ar": ar}
        scores = nept_gam.backtest(formula, data, **options).overall
        print(f"Daily deaths, ar={ar}: RMSE {scores['rmse']:.2f}, {scores['coverage']:.1%} covered")


def main(replicates: int) -> None:
    print("| Counts | Mean | `family` | `ar` | Bands | Bias | edf | Forecasts | RMSE | Converged |")
    print("| --- " * 10 + "|")
    for kind, level, family, orders in (
        ("INAR", 1, "poisson", (None, 1)),
        ("INAR", 20, "poisson", (None, 1)),
        ("latent", 3, "negative_binomial", (None, 1, 4)),
        ("latent", 50, "negative_binomial", (None, 1, 4)),
        ("latent", 50, "poisson", (1,)),
    ):
        rngs = map(np.random.default_rng, range(replicates))
        tables = [series(kind, level, 1000 + AHEAD, rng) for rng in rngs]
        for ar in orders:
            found = np.mean([replicate(data, family, ar) for data in tables], axis=0)
            row = "{:.1%} | {:+.3f} | {:.1f} | {:.1%} | {:.2f} | {:.0%}".format(*found)
            print(f"| {kind} | {level} | {family} | {ar or 'none'} | {row} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50)
    daily_deaths()
