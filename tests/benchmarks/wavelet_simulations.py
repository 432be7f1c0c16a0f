"""What wav() draws from noise, how it removes confounding, and what many levels cost.

Run as `python -m tests.benchmarks.wavelet_simulations`.
"""

import time

import numpy as np
import pandas as pd

import nept_gam
from tests.benchmarks.wavelets import signal


def needles(draws: int = 100) -> str:
    """Errors of over one noise SD, away from the two jumps of heavisine."""
    count = 0
    for seed in range(1000, 1000 + draws):
        rng = np.random.default_rng(seed)
        x = rng.random(5000)
        mean = signal("heavisine", x)
        model = nept_gam.fit("y ~ wav(x)", {"x": x, "y": rng.normal(mean, 0.5)})
        is_away = (abs(x - 0.3) > 0.02) & (abs(x - 0.72) > 0.02)
        count += abs(model.fittedvalues - mean)[is_away].max() > 0.5
    return f"{count} of {draws}"


def noisy_stretch(draws: int = 20) -> str:
    """The largest error on a sine, where a fifth of the rows have noise of SD 1 and not 0.1."""
    largest = 0.0
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        x = rng.random(3000)
        y = rng.normal(np.sin(6 * x), np.where(abs(x - 0.7) < 0.1, 1, 0.1))
        fitted = nept_gam.fit("y ~ wav(x)", {"x": x, "y": y}).fittedvalues
        largest = max(largest, abs(fitted - np.sin(6 * x)).max())
    return f"{largest:.2f}"


def coverage(confounding: float, draws: int = 200) -> str:
    """Of the 95% interval for an exposure that shares a season with three years of daily counts."""
    day, covered = np.arange(1095), 0
    season = np.cos(2 * np.pi * day / 365.25)
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        z = rng.normal(season, 0.5)
        y = rng.poisson(np.exp(1 + confounding * season + 0.02 * z))
        model = nept_gam.fit("y ~ z + wav(day)", {"day": day, "z": z, "y": y}, family="poisson")
        lower, upper = model.conf_int().loc["z"]
        covered += lower < 0.02 < upper
    return f"{covered / draws:.1%}"


def many_levels(formula: str, split: bool) -> str:
    """Thirty levels of 200 rows, each with its own jump."""
    rng = np.random.default_rng(0)
    level, x = rng.integers(0, 30, 6000), rng.random(6000)
    mean = np.sin(6 * x) + 2 * (x > rng.uniform(0.1, 0.9, 30)[level])
    data = pd.DataFrame({"x": x, "g": pd.Categorical(level), "y": rng.normal(mean, 0.3)})
    parts = [part for _, part in data.groupby(level)] if split else [data]
    start = time.process_time()
    fitted = pd.concat([nept_gam.fit(formula, part).fittedvalues for part in parts]).sort_index()
    return f"{time.process_time() - start:.1f} s, {(fitted - mean).std():.3f}"


def main() -> None:
    print("| Simulation | Result |\n| --- | --- |")
    print("| fits with a needle |", needles(), "|")
    print("| largest error with a noisy stretch |", noisy_stretch(), "|")
    for confounding in (0.08, 0.3):
        print(f"| coverage with a season of {confounding} |", coverage(confounding), "|")
    print("| 30 levels in one fit |", many_levels("y ~ g + wav(x, by=g)", False), "|")
    print("| 30 fits |", many_levels("y ~ wav(x)", True), "|")


if __name__ == "__main__":
    main()
