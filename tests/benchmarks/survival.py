"""Coverage and test size for times to an event: `python -m tests.benchmarks.survival`."""

import argparse

import numpy as np
import pandas as pd
from scipy import special

import nept_gam
from tests.survival.simulated import log_hazard, subjects

TERMS = "s(x) + z + s(u)"  # u has no effect


def covered(table: pd.DataFrame, truth: np.ndarray) -> float:
    return np.mean((table.lower.to_numpy() <= truth) & (truth <= table.upper.to_numpy()))


def figures(family: str, count: int, seed: int) -> dict[str, float]:
    data, new, is_cox = subjects(count, seed), subjects(40, seed + 10**6), family == "cox"
    response = "Surv(time, event)" if is_cox else "Surv(y, seen)"
    model = nept_gam.fit(f"{response} ~ {TERMS}", data, family=family)
    new = new.assign(x=new.x.clip(*data.x.agg(["min", "max"])), z=new.z.clip(-2, 2))
    eta, sign = log_hazard(new).to_numpy()[:, None], 1 if is_cox else -1
    times = np.array([0.3, 0.7, 1.1] if is_cox else [-1.0, 0.0, 1.0])
    survival = np.exp(-np.exp(eta) * times**2) if is_cox else special.ndtr(-times - eta)
    curve = sign * (np.sin(2 * np.pi * new.x) - np.sin(2 * np.pi * data.x).mean())
    check = model.check()
    tests = check.proportional_hazards.p_value if is_cox else {"s(x)": np.nan, "z": np.nan}
    return {
        "slope": covered(model.conf_int().loc[["z"]], sign * 0.5),
        "curve": covered(model.partial_effect("s(x)", new), curve.to_numpy()),
        "survival": covered(model.survival_bands(new, times), survival.ravel()),
        "null term": model.summary().smooth.p_value["s(u)"] < 0.05,
        **{f"hazards of {t}": tests[t] < 0.05 if is_cox else np.nan for t in ("z", "s(x)")},
        "any alarm": bool(check.problems),
        "converged": model.converged,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    seeds = range(parser.parse_args().runs)
    table = {
        (family, count): pd.DataFrame(figures(family, count, seed) for seed in seeds).mean()
        for family in ("cox", "censored_normal")
        for count in (200, 2000)
    }
    print(pd.DataFrame(table).round(3).to_string())


if __name__ == "__main__":
    main()
