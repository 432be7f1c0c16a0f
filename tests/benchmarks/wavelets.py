"""wav() beside mgcv's adaptive smooth on the four Donoho–Johnstone signals at random x.

Run as `python -m tests.benchmarks.wavelets`, with Rscript and mgcv installed.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import nept_gam

SIGNALS = ("blocks", "bumps", "heavisine", "doppler")
ROWS = 4096
DRAWS = 3

_PLACES = np.array([0.1, 0.13, 0.15, 0.23, 0.25, 0.4, 0.44, 0.65, 0.76, 0.78, 0.81])
_STEPS = np.array([4, -5, 3, -4, 5, -4.2, 2.1, 4.3, -3.1, 2.1, -4.2])
_HEIGHTS = np.array([4, 5, 3, 4, 5, 4.2, 2.1, 4.3, 3.1, 5.1, 4.2])
_WIDTHS = np.array([5, 5, 6, 10, 10, 30, 10, 10, 5, 8, 5]) / 1000


def signal(name: str, x: np.ndarray) -> np.ndarray:
    """One of the signals on [0, 1], with a standard deviation of 1 over `x`."""
    offsets = x[:, None] - _PLACES
    values = {
        "blocks": (offsets > 0) @ _STEPS,
        "bumps": (1 + np.abs(offsets) / _WIDTHS) ** -4 @ _HEIGHTS,
        "heavisine": 4 * np.sin(4 * np.pi * x) - np.sign(x - 0.3) - np.sign(0.72 - x),
        "doppler": np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05)),
    }[name]
    return values / values.std()


def draw(name: str, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x = rng.random(ROWS)
    mu = 5 * signal(name, x)
    y = mu + rng.standard_normal(ROWS)
    return pd.DataFrame({"signal": name, "seed": seed, "x": x, "mu": mu, "y": y})


def fit_wavelet(frame: pd.DataFrame) -> pd.DataFrame:
    start = time.process_time()
    model = nept_gam.fit("y ~ wav(x)", frame)
    return frame.assign(seconds=time.process_time() - start, fitted=model.fittedvalues)


def fit_mgcv(frames: list[pd.DataFrame]) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        given, fitted = Path(folder, "draws.csv"), Path(folder, "fits.csv")
        pd.concat(frames).to_csv(given, index=False)
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), given, fitted], check=True)
        return pd.read_csv(fitted)


def scores(fits: pd.DataFrame) -> pd.Series:
    """RMSE against the true signal over all draws, its geometric mean, and CPU seconds a fit."""
    rmse = ((fits.fitted - fits.mu) ** 2).groupby(fits.signal.array).mean()[list(SIGNALS)] ** 0.5
    overall = {"geometric mean": np.exp(np.log(rmse).mean()), "CPU seconds": fits.seconds.mean()}
    return pd.Series({**rmse, **overall})


def main() -> None:
    frames = [draw(name, seed) for name in SIGNALS for seed in range(DRAWS)]
    ours, theirs = scores(pd.concat(map(fit_wavelet, frames))), scores(fit_mgcv(frames))
    lines = {"`wav(x)`": ours, 'mgcv `bs="ad"`, k=300, m=20': theirs, "ratio": ours / theirs}
    print("| Fit |", " | ".join(ours.index), "|")
    print("| --- " * (len(ours) + 1) + "|")
    for label, line in lines.items():
        print(f"| {label} |", " | ".join(f"{value:.3f}" for value in line), "|")


if __name__ == "__main__":
    main()
