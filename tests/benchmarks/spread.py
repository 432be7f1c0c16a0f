"""The accuracy of quantile and scale models: `python -m tests.benchmarks.spread`."""

import argparse
import warnings

import numpy as np
import pandas as pd

import nept_gam
from nept_gam.families import Quantile
from tests.spread.cases import LEVELS, NOISES, noise_of, quantile_cases, simulated, stored

FORMULA = "y ~ s(x) + s(z)"


def pinball(residuals: np.ndarray, tau: float) -> float:
    return np.mean(np.maximum(tau * residuals, (tau - 1) * residuals))


def over_qgam(name: str, formula: str, splits: list[tuple]) -> list[float]:
    """At each level, the held-out loss over the one stored for qgam."""
    ratios = []
    for tau, theirs in zip(LEVELS, stored()["pinball"][name], strict=True):
        residuals = [
            test.y - nept_gam.fit(formula, train, family=Quantile(tau)).predict(test)
            for train, test in splits
        ]
        ratios.append(pinball(np.concatenate(residuals), tau) / theirs)
    return ratios


def covered(model: nept_gam.Model, rows: pd.DataFrame, truth: pd.Series) -> float:
    frame = model.get_prediction(rows).summary_frame()
    return truth.between(frame.mean_ci_lower, frame.mean_ci_upper).mean()


def quantile(count: int, noise: str, tau: float, seed: int) -> dict[str, float]:
    model = nept_gam.fit(FORMULA, simulated(count, noise, seed), family=Quantile(tau))
    rows = simulated(500, noise, seed + 10**6)
    law = noise_of(noise, rows)
    return {
        "band": covered(model, rows, rows.mu + law.ppf(tau)),
        "below": law.cdf(model.predict(rows) - rows.mu).mean(),
        "converged": model.converged,
    }


def location_scale(count: int, seed: int) -> dict[str, float]:
    data, rows = simulated(count, "changing", seed), simulated(500, "changing", seed + 10**6)
    model = nept_gam.fit(FORMULA, data, scale_formula=FORMULA[2:])
    frame, law = model.get_prediction(rows).summary_frame(), noise_of("changing", rows)
    inside = law.cdf(frame.obs_ci_upper - rows.mu) - law.cdf(frame.obs_ci_lower - rows.mu)
    return {
        "mean": covered(model, rows, rows.mu),
        "sd": covered(model.scale_model, rows, rows.sd),
        "observation": inside.mean(),
        "converged": model.converged,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=30)
    seeds = range(parser.parse_args().draws)
    warnings.simplefilter("ignore", nept_gam.NeptGamWarning)
    for name, case in quantile_cases().items():
        print(name, "loss over qgam's:", np.round(over_qgam(name, *case), 3), flush=True)
    for count in (100, 1000):
        means = pd.DataFrame(location_scale(count, seed) for seed in seeds).mean()
        print(count, "rows, location-scale:", means.round(3).to_dict(), flush=True)
    for count, tau in ((200, 0.9), (2000, 0.01), (2000, 0.5), (2000, 0.9), (2000, 0.99)):
        for noise in NOISES:
            means = pd.DataFrame(quantile(count, noise, tau, seed) for seed in seeds).mean()
            print(count, "rows, tau", tau, noise, means.round(4).to_dict(), flush=True)


if __name__ == "__main__":
    main()
