"""Average effects of a fitted model, beside R's marginaleffects and beside one prediction."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from tests.benchmarks.case import OURS, Case, Side, faster

FORMULA = "y ~ t + " + " + ".join(f's({name}, bs="cr", k=10)' for name in "abc")


def trial(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((count, 3)), columns=list("abc"))
    data["t"] = 1.0 * (rng.random(count) < data.a)
    chance = special.expit(np.sin(4 * data.a) + data.b**2 - data.c + data.t / 2)
    return data.assign(y=1.0 * (rng.random(count) < chance))


def effects() -> Iterator[Case]:
    fit = f"import nept_gam; model = nept_gam.fit({FORMULA!r}, data, family='binomial')"
    fit_in_r = f"library(marginaleffects); model <- mgcv::bam({FORMULA}, binomial, data)"
    questions = {
        "treatment": ("a treatment", "'t'", ", variables='t'"),
        "all": ("a treatment and three splines", "", ""),
    }
    for name, (title, ours, theirs) in questions.items():
        for count, share in ((1000, 1.0), (1_000_000, 0.02)):
            sides = [
                Side(OURS, "python", OURS, f"model.marginal_effects({ours})", fit),
                Side("one prediction", "python", OURS, "model.predict(data)", fit, rival=False),
                Side(
                    "marginaleffects",
                    "r",
                    "marginaleffects",
                    f"avg_slopes(model{theirs})",
                    fit_in_r,
                    blas_threads=False,
                    share=share,
                ),
            ]
            text = f"Average effects of {title}, binomial"
            yield Case(f"effects-{name}-{count}", text, trial, count, sides, [faster(20)])
