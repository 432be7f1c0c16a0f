"""Coverage and test size of the families for excess zeros: python -m tests.benchmarks.zeros"""

import sys
import warnings

import numpy as np

import nept_gam
from tests.benchmarks.cases_zeros import counts

FORMULAS = ["y ~ s(a) + s(b) + s(idle)", "~ s(c) + s(idle)"]


def replicate(family: str, seed: int) -> list[float]:
    data = counts(family, 2000, seed).assign(idle=np.random.default_rng([1, seed]).random(2000))
    model, new = nept_gam.fit(FORMULAS, data[:1000], family=family), data[1000:]
    links, frame = model.get_prediction(new, "link"), model.get_prediction(new).summary_frame()
    errors = links.predicted_mean.to_numpy()[:, :2] - new[["count", "second"]].to_numpy()
    return [
        *(np.abs(errors) < 1.96 * links.se_mean.to_numpy()[:, :2]).mean(axis=0),
        new.mu.between(frame.mean_ci_lower, frame.mean_ci_upper).mean(),
        new.y.between(frame.obs_ci_lower, frame.obs_ci_upper).mean(),
        *(model.summary().smooth.p_value.filter(like="idle") < 0.05),
        bool(model.check().problems),
        model.converged,
    ]


def main(replicates: int) -> None:
    print("| `family` | Counts | Zeros | Mean | New | Size: counts | zeros | Alarms | Converged |")
    print("| --- " * 9 + "|")
    for family in ("zero_inflated_poisson", "zero_inflated_negative_binomial", "hurdle_poisson"):
        found = np.mean([replicate(family, seed) for seed in range(replicates)], axis=0)
        print(f"| {family} |", *(f"{share:.1%} |" for share in found), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
