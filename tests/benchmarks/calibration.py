"""Whether p-values, bands and observation intervals mean what they say, with every default.

    python -m tests.benchmarks.calibration [--only wav nn] [--null-draws 1000] [--real-draws 200]

Each model has a real s(x) beside the term under test. The command prints a Markdown table, and
fails if a figure misses its target.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import nept_gam

ROWS = 400
NEW_ROWS = 200
NEW_TRIALS = 20  # an interval for a single trial could hardly miss
FAMILIES = ("gaussian", "poisson", "binomial")
# Rows of the three families then say about as much about the linear predictor.
AMPLITUDES = {"gaussian": 1.0, "poisson": 0.7, "binomial": 1.5}
INTERCEPTS = {"gaussian": 0.0, "poisson": 0.7, "binomial": 0.0}
REJECTED, COVERED, LEAST_OBSERVED = (0.02, 0.07), (0.93, 0.98), 0.94


@dataclass(frozen=True)
class Subject:
    """A term, and the function that it has to find when it is real."""

    term: str
    truth: Callable[[pd.DataFrame], pd.Series] | None


SUBJECTS = {
    "s": Subject("s(z)", lambda d: 2 * np.exp(-30 * (d.z - 0.4) ** 2) + d.z),
    "wav": Subject("wav(z)", lambda d: 0.6 * np.sin(5 * d.z) + 1.5 * (d.z > 0.37) - (d.z > 0.8)),
    "nn": Subject("nn(z, w)", lambda d: 1.2 * np.sin(6 * d.z * d.w)),
    "shared": Subject("nn(x, z)", None),  # must not take credit for s(x)
}


def draw_inputs(count: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(rng.random((count, 3)), columns=["x", "z", "w"])


def draw_response(family: str, eta: pd.Series, rng: np.random.Generator, trials: int = 1):
    if family == "gaussian":
        return eta + rng.standard_normal(len(eta))
    if family == "poisson":
        return rng.poisson(np.exp(eta))
    return rng.binomial(trials, expit(eta)) / trials


def background(family: str, data: pd.DataFrame) -> pd.Series:
    return INTERCEPTS[family] + AMPLITUDES[family] * np.sin(2 * np.pi * data.x)


def null_p_value(subject: Subject, family: str, seed: int) -> float:
    rng = np.random.default_rng([0, FAMILIES.index(family), seed])
    data = draw_inputs(ROWS, rng)
    data["y"] = draw_response(family, background(family, data), rng)
    model = nept_gam.fit(f"y ~ s(x) + {subject.term}", data, family=family)
    return model.summary().smooth.p_value[subject.term]


def coverages(subject: Subject, family: str, seed: int) -> tuple[float, float]:
    """The shares of the function inside its band, and of new responses inside their intervals."""
    rng = np.random.default_rng([1, FAMILIES.index(family), seed])
    data, new = draw_inputs(ROWS, rng), draw_inputs(NEW_ROWS, rng)
    level = subject.truth(data).mean()

    def effect(rows: pd.DataFrame) -> pd.Series:
        return AMPLITUDES[family] * (subject.truth(rows) - level)

    data["y"] = draw_response(family, background(family, data) + effect(data), rng)
    model = nept_gam.fit(f"y ~ s(x) + {subject.term}", data, family=family)
    trials = NEW_TRIALS if family == "binomial" else 1
    y = draw_response(family, background(family, new) + effect(new), rng, trials)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Extrapolating", nept_gam.NeptGamWarning)
        band = model.partial_effect(subject.term, new)
        intervals = model.get_prediction(new, weights=trials).summary_frame()
    inside = (intervals.obs_ci_lower - 1e-9 <= y) & (y <= intervals.obs_ci_upper + 1e-9)
    return effect(new).between(band.lower, band.upper).mean(), inside.mean()


def table_row(subject: Subject, family: str, null_draws: int, real_draws: int) -> tuple[str, bool]:
    """A line of the table, and whether its figures meet their targets."""
    p_values = np.array([null_p_value(subject, family, seed) for seed in range(null_draws)])
    figures = [np.mean(p_values < 0.05), np.mean(p_values < 0.01)]
    holds = REJECTED[0] <= figures[0] <= REJECTED[1]
    if subject.truth is not None:
        band, observed = np.mean([coverages(subject, family, j) for j in range(real_draws)], axis=0)
        holds &= COVERED[0] <= band <= COVERED[1] and observed >= LEAST_OBSERVED
        figures += [band, observed]
    cells = [f"{figure:.1%}" for figure in figures] + [""] * (4 - len(figures))
    return f"| `{subject.term}` | {family} | {' | '.join(cells)} |", bool(holds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--null-draws", type=int, default=1000)
    parser.add_argument("--real-draws", type=int, default=200)
    options = parser.parse_args()
    print("| Term | Family | Rejected at 5% | at 1% | Band covers | Observations covered |")
    print("| --- " * 6 + "|")
    misses = []
    for subject in (SUBJECTS[name] for name in options.only):
        for family in FAMILIES if subject.truth else FAMILIES[:1]:
            line, holds = table_row(subject, family, options.null_draws, options.real_draws)
            print(line, flush=True)
            misses += [f"{subject.term}, {family}"] * (not holds)
    if misses:
        sys.exit(f"Outside the targets: {'; '.join(misses)}.")


if __name__ == "__main__":
    main()
