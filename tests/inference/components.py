"""Small groups in several families. Run as a module, it stores mgcv's results for them."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from nept_gam import families

STORED = Path(__file__).with_suffix(".json")
FORMULA = 'y ~ s(x, bs="cr", k=6) + s(g, bs="re") + s(h, bs="re")'

# The family, its name in R, its scale, and the standard deviation between groups.
CASES = {
    "logit": (families.Binomial(), "binomial", 1.0, 2.0),
    "probit": (families.Binomial(link="probit"), 'binomial("probit")', 1.0, 1.0),
    "poisson": (families.Poisson(), "poisson", 1.0, 1.0),
    "negative_binomial": (families.NegativeBinomial(2.0), "nb", 1.0, 0.7),
    "gamma": (families.Gamma(), 'Gamma("log")', 1.0, 0.7),
    "tweedie": (families.Tweedie(1.4), "tw", 2.0, 0.8),
    "beta": (families.Beta(5.0), "betar", 1.0, 0.6),
    "student_t": (families.StudentT(8.0, 1.0), "scat", 1.0, 0.8),
}


def table(name: str) -> pd.DataFrame:
    (family, _, scale, spread), rng = CASES[name], np.random.default_rng(1)
    g, h, x = np.repeat(np.arange(120), 3), rng.integers(15, size=360), rng.random(360)
    eta = np.sin(6 * x) + rng.normal(0, spread, 120)[g] + rng.normal(0, spread, 15)[h]
    y = family.sample(family.nearest_mean(eta), np.ones(360), scale, rng)
    return pd.DataFrame({"g": pd.Categorical(g), "h": pd.Categorical(h), "x": x, "y": y})


def from_mgcv(name: str) -> list[list[float]]:
    """Each term's standard deviation and its interval."""
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table(name).to_csv(file.name)
        script = f"""library(mgcv); d <- read.csv("{file.name}")
            d$g <- factor(d$g); d$h <- factor(d$h)
            m <- gam({FORMULA}, data = d, family = {CASES[name][1]}, method = "REML")
            invisible(capture.output(v <- gam.vcomp(m))); cat(t(v[1:3, ]))"""
        printed = subprocess.run(["Rscript", "-e", script], capture_output=True, check=True).stdout
    return np.array(printed.split(), float).reshape(3, 3).tolist()


if __name__ == "__main__":
    STORED.write_text(json.dumps({name: from_mgcv(name) for name in CASES}) + "\n")
