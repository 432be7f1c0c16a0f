"""Whether p-values, bands and observation intervals mean what they say.

    python -m tests.benchmarks.calibration [--only wav nn] [--null-draws 200] [--real-draws 40]

Each model has a real s(x) beside the term under test. The command prints Markdown tables, and fails
if a figure of the first two misses its target.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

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
    truth: Callable[[pd.DataFrame], pd.Series]
    narrow: str = ""  # a cheaper form for the many draws in which it is idle


SUBJECTS = {
    "s": Subject("s(z)", lambda d: 2 * np.exp(-30 * (d.z - 0.4) ** 2) + d.z),
    "wav": Subject("wav(z)", lambda d: 0.6 * np.sin(5 * d.z) + 1.5 * (d.z > 0.37) - (d.z > 0.8)),
    "nn": Subject("nn(z, w)", lambda d: 1.2 * np.sin(6 * d.z * d.w), "nn(z, w, width=32)"),
    "gp": Subject("gp(z, w)", lambda d: 1.2 * np.sin(6 * d.z * d.w), "gp(z, w, k=32)"),
}
SETTINGS = [  # family, rows, and the correlation of x and z
    ("gaussian", 50, 0.0),
    ("gaussian", 400, 0.0),
    ("gaussian", 400, 0.95),
    ("gaussian", 3000, 0.95),
    ("poisson", 400, 0.95),
    ("binomial", 400, 0.95),
]


def draw_inputs(count: int, rng: np.random.Generator, correlation: float = 0.0) -> pd.DataFrame:
    """Uniform, or if x and z are correlated, normal with about the same range."""
    data = pd.DataFrame(rng.random((count, 3)), columns=["x", "z", "w"])
    if not correlation:
        return data
    x, own = ndtri(data.x), ndtri(data.z)
    z = correlation * x + (1 - correlation**2) ** 0.5 * own
    return data.assign(x=0.5 + x / 4, z=0.5 + z / 4)


def draw_response(family: str, eta: pd.Series, rng: np.random.Generator, trials: int = 1):
    if family == "gaussian":
        return eta + rng.standard_normal(len(eta))
    if family == "poisson":
        return rng.poisson(np.exp(eta))
    return rng.binomial(trials, expit(eta)) / trials


def background(family: str, data: pd.DataFrame) -> pd.Series:
    return INTERCEPTS[family] + AMPLITUDES[family] * np.sin(2 * np.pi * data.x)


def null_p_value(
    subject: Subject, family: str, seed: int, rows: int = ROWS, correlation: float = 0.0
) -> float:
    rng = np.random.default_rng([0, FAMILIES.index(family), seed])
    data = draw_inputs(rows, rng, correlation)
    data["y"] = draw_response(family, background(family, data), rng)
    model = nept_gam.fit(f"y ~ s(x) + {subject.term}", data, family=family)
    return model.summary().smooth.p_value.iloc[-1]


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


def level_row(subject: Subject, draws: int) -> tuple[str, bool]:
    """A line of the table of levels, and whether all its draws together meet the target."""
    idle = replace(subject, term=subject.narrow or subject.term)
    p_values = np.array(
        [
            [null_p_value(idle, family, j * draws + k, *rest) for k in range(draws)]
            for j, (family, *rest) in enumerate(SETTINGS)
        ]
    )
    figures = [
        *np.mean(p_values < 0.05, axis=1),
        np.mean(p_values < 0.05),
        np.mean(p_values < 0.01),
    ]
    cells = " | ".join(f"{figure:.1%}" for figure in figures)
    return f"| `{subject.term}` | {cells} |", bool(REJECTED[0] <= figures[-2] <= REJECTED[1])


def coverage_row(subject: Subject, draws: int) -> tuple[str, bool]:
    shares = np.mean([[coverages(subject, f, j) for f in FAMILIES] for j in range(draws)], axis=0)
    bands, observed = shares.T
    holds = (
        COVERED[0] <= bands.min() <= bands.max() <= COVERED[1] and observed.min() >= LEAST_OBSERVED
    )
    cells = " | ".join(f"{band:.1%}, {inside:.1%}" for band, inside in shares)
    return f"| `{subject.term}` | {cells} |", bool(holds)


MANY_INPUTS = {  # their number, and the truth on a matrix of them, uniform from −1 to 1
    "a ridge, 6 inputs": (
        6,
        lambda x: np.sin(1.5 * (x[0] + x[1] - x[2])) + np.tanh(3 * x[0] * x[3]),
    ),
    "two pairs, 16 inputs": (16, lambda x: 2 * np.sin(2.5 * x[0] * x[1]) + 2 * x[2] * x[3]),
    "a step, 4 inputs": (4, lambda x: (x[0] > 0.2) * (x[1] + 1) + np.sin((x[1] + 1) * (x[2] + 1))),
}
MANY_INPUTS_ROWS, MANY_INPUTS_NOISE = 1500, 0.4


def many_inputs_row(name: str, draws: int) -> str:
    """The coverage of the mean and of new responses, where the input map has much to learn."""

    def shares(count: int, truth: Callable, seed: int) -> tuple[float, float]:
        rng = np.random.default_rng([2, count, seed])
        x = rng.uniform(-1, 1, (count, 2 * MANY_INPUTS_ROWS))
        data = pd.DataFrame(x.T).add_prefix("x").assign(y=rng.normal(truth(x), MANY_INPUTS_NOISE))
        model = nept_gam.fit(f"y ~ s(.) + {name}(.)", data[::2])
        new, mean = data[1::2], pd.Series(truth(x))[1::2]
        with warnings.catch_warnings(action="ignore", category=nept_gam.NeptGamWarning):
            found = model.get_prediction(new).summary_frame()
        band = mean.between(found.mean_ci_lower, found.mean_ci_upper)
        return band.mean(), new.y.between(found.obs_ci_lower, found.obs_ci_upper).mean()

    means = (np.mean([shares(*each, j) for j in range(draws)], 0) for each in MANY_INPUTS.values())
    return f"| `s(.) + {name}(.)` | {' | '.join(f'{a:.1%}, {b:.1%}' for a, b in means)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--null-draws", type=int, default=200)
    parser.add_argument("--real-draws", type=int, default=40)
    parser.add_argument("--many-draws", type=int, default=5)
    options, misses = parser.parse_args(), []
    settings = [f"{family}, {rows:,} rows, r = {r:g}" for family, rows, r in SETTINGS]
    for header, row, draws in [
        ([*settings, "All", "All, at 1%"], level_row, options.null_draws),
        (FAMILIES, coverage_row, options.real_draws),
    ]:
        if draws:
            print(f"\n| Term | {' | '.join(header)} |\n" + "| --- " * (len(header) + 1) + "|")
        for name in options.only if draws else ():
            line, holds = row(SUBJECTS[name], draws)
            print(line, flush=True)
            misses += [line] * (not holds)
    if names := [name for name in options.only if name in ("nn", "gp") and options.many_draws]:
        print(
            f"\n| Model | {' | '.join(MANY_INPUTS)} |\n" + "| --- " * (len(MANY_INPUTS) + 1) + "|"
        )
        for name in names:
            print(many_inputs_row(name, options.many_draws), flush=True)
    if misses:
        sys.exit("Outside the targets:\n" + "\n".join(misses))


if __name__ == "__main__":
    main()
