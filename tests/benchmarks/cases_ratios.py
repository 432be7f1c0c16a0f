"""Ratios against a reference, and a difference with its band, beside the same by hand in mgcv."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tests.benchmarks.case import Case, faster
from tests.benchmarks.sides import bam, gam, method, ours

FORMULA = 'y ~ g + s(x, by=g, bs="cr", k=10)'
_ROWS = (
    "at <- function(x, level) predict(model, data.frame(x=x, g=levels(data$g)[level]),"
    ' type="lpmatrix"); x <- seq(0, 1, length=200)'
)
_FIGURES = "se <- sqrt(rowSums(X %*% model$Vp * X)); fit <- X %*% coef(model)"
_LARGEST = "apply(abs(X %*% t(rmvn(10000, 0 * coef(model), model$Vp))) / se, 2, max)"
_METHODS = {
    "reference": (
        "A curve's rate ratios against a reference",
        "model.partial_effect('s(x):g[0]', reference={'x': 0.5}, exponentiate=True)",
        f"{{{_ROWS}; X <- sweep(at(x, 1), 2, at(0.5, 1)); {_FIGURES};"
        " exp(cbind(fit, fit - 1.96 * se, fit + 1.96 * se))}",
    ),
    "difference": (
        "The difference between two curves, with a simultaneous band",
        "model.difference('s(x):g', 1, 0)",
        f"{{{_ROWS}; X <- at(x, 2) - at(x, 1); {_FIGURES};"
        f" half <- se * quantile({_LARGEST}, 0.95); cbind(fit, fit - half, fit + half)}}",
    ),
}


def counts(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, is_b = rng.random(count), rng.random(count) < 0.5
    mu = np.exp(np.sin(6 * x) + is_b * x)
    g = pd.Categorical.from_codes(is_b.astype(int), ["0", "1"])
    return pd.DataFrame({"x": x, "g": g, "mu": mu, "y": 1.0 * rng.poisson(mu)})


def ratios() -> Iterator[Case]:
    for size, rows, peer in (("1k", 1000, gam), ("100k", 100_000, bam)):
        for name, (title, own, theirs) in _METHODS.items():
            sides = [
                method(ours(FORMULA, "poisson"), own),
                method(peer(FORMULA, "poisson()"), theirs),
            ]
            yield Case(f"{name}-{size}", title, counts, rows, sides, [faster()], batch=size)
