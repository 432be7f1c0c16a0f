"""Coverage and test size where a spread is modelled: `python -m tests.benchmarks.distributions`."""

import argparse
import warnings

import numpy as np
import pandas as pd

import nept_gam
from nept_gam.families import resolve_family
from nept_gam.families.registry import joint_form

# The second η's mean, and any later η.
CONSTANTS = {
    "gaulss": [-0.7],
    "gammals": [-1.5],
    "shash": [-0.7, 0.4, -0.2],
    "gevlss": [-0.7, 1.0],
    "negative_binomial": [1.0],
    "beta": [2.5],
    "tweedie": [0.0, 1.5],
}


def truth(name: str, count: int, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """Rows in which x1 and x2 move the first predictor, x3 the second and x4 none; and their η."""
    family, rng = joint_form(resolve_family(name)), np.random.default_rng(seed)
    x1, x2, x3, _ = inputs = rng.random((4, count))
    first = np.sin(np.pi * x1) + np.sin(7 * x2) / 2 + (1.0 if family.is_count else -0.5)
    second, *later = CONSTANTS[name]
    eta = np.array(np.broadcast_arrays(first, second + np.sin(5 * x3) / 2, *later))
    mu = family.nearest_mean(eta)
    data = pd.DataFrame(inputs.T, columns=["x1", "x2", "x3", "x4"])
    return data.assign(mu=family.outcomes(mu)[0], y=family.sample(mu, np.ones(count), 1, rng)), eta


def trial(name: str, count: int, seed: int) -> dict[str, float]:
    data, (rows, eta) = truth(name, count, seed)[0], truth(name, 300, seed + 10**6)
    model = nept_gam.fit(["y ~ s(x1) + s(x2)", "~ s(x3) + s(x4)"], data, family=name)
    links, frame = model.get_prediction(rows, "link"), model.get_prediction(rows).summary_frame()
    inside = ((links.predicted_mean - eta.T).abs() < 1.96 * links.se_mean).mean().to_numpy()

    def chance(y: pd.Series, side: int = 1) -> float:
        mu = model.family.nearest_mean(eta)
        return model.family.cdf(y.to_numpy(), mu, np.ones(len(y)), 1.0)[side].mean()

    return {
        "first": inside[0],
        "spread": inside[1],
        "shapes": inside[2:].mean() if len(inside) > 2 else np.nan,
        "observation": chance(frame.obs_ci_upper) - chance(frame.obs_ci_lower, 0),
        "below 97%": chance(model.quantile(rows, 0.97)[0.97]),
        "size": model.summary().smooth.p_value.iloc[-1] < 0.05,
        "alarms": bool(model.check().problems),
        "converged": model.converged,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    trials = range(parser.parse_args().trials)
    warnings.simplefilter("ignore")
    found = {
        (name, count): pd.DataFrame(trial(name, count, seed) for seed in trials).mean()
        for name in CONSTANTS
        for count in (300, 2000)
    }
    print((100 * pd.DataFrame(found).T).round(1).to_string())


if __name__ == "__main__":
    main()
