"""Zero-inflated and hurdle fits beside mgcv's ziplss and pscl, and `ar=` on counts beside bam."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from tests.benchmarks.case import Case, Side, faster, under_gb
from tests.benchmarks.serial_counts import series
from tests.benchmarks.sides import bam, gam, ours

FORMULAS = ['y ~ s(a, bs="cr", k=10) + s(b, bs="cr", k=10)', '~ s(c, bs="cr", k=10)']


def counts(family: str, count: int, seed: int = 0) -> pd.DataFrame:
    """`mu` is the true mean, and `count` and `second` are the true linear predictors."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.random((count, 3)), columns=list("abc"))
    data["count"], data["second"] = (
        1 + np.sin(6 * data.a) + data.b**2,
        1.5 * np.cos(5 * data.c) - 0.5,
    )
    rate = np.exp(data["count"])
    if family == "hurdle_poisson":
        share = -np.expm1(-np.exp(data.second))
        first = -np.log1p(rng.random(count) * np.expm1(-rate))  # the first event, given one
        sizes, mean = 1 + rng.poisson(rate - first), rate / -np.expm1(-rate)
    else:
        share, mean = special.expit(-data.second), rate
        sizes = rng.poisson(rate * (rng.gamma(3, 1 / 3, count) if "binomial" in family else 1))
    return data.assign(mu=share * mean, y=1.0 * sizes * (rng.random(count) < share))


def _peer(family: str) -> Side:
    if family == "hurdle_poisson":
        return replace(gam(f"list({', '.join(FORMULAS)})", "ziplss()"), fitted="")
    # mgcv has no such mixture. pscl gets as many columns, and has no λ to choose.
    kind = "negbin" if "binomial" in family else "poisson"
    timed = f'zeroinfl(y ~ ns(a, 9) + ns(b, 9) | ns(c, 9), data, dist="{kind}")'
    return Side("pscl", "r", "pscl", timed, "library(pscl); library(splines)", blas_threads=False)


def zeros() -> Iterator[Case]:
    for family in ("hurdle_poisson", "zero_inflated_poisson", "zero_inflated_negative_binomial"):
        own, title = ours(FORMULAS, family), f"Three splines, {family}"

        def make(count: int, family: str = family) -> pd.DataFrame:
            return counts(family, count)

        sides, times = [own, _peer(family)], 20 if family == "hurdle_poisson" else 1
        yield Case(f"{family}_small", title, make, 1000, sides, [faster()])
        yield Case(family, title, make, 50_000, sides, [faster(times)], peer_limit=20)
        yield Case(f"{family}_large", title, make, 1_000_000, [own], [under_gb(1)])
    formula = 'y ~ s(t, bs="cr", k=10) + s(x, bs="cr", k=10)'
    given = bam(formula, "quasipoisson()", "rho=0.6")
    yield Case(
        "counts_in_time",
        "Two splines, quasipoisson, `ar=1`; bam is given its coefficient",
        lambda count: series("latent", 20, count, np.random.default_rng(0)).astype(float),
        50_000,
        [ours(formula, "quasipoisson", "time='t', ar=1"), given],
        [faster()],
    )
