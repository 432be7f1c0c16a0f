"""Distributed lag surfaces beside dlnm with mgcv, on the same P-splines."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from tests.benchmarks.case import Case, Side, faster, under_gb
from tests.benchmarks.sides import ours

_FORMULA = 'y ~ dlag(x, lags=21, bs="ps", spacing="even")'
# The quicker of dlnm's two ways. bam() cannot take its penalties under fREML.
_CROSS_BASIS = """{{
  cb <- crossbasis(data$x, 21, list(fun="ps", df=9), list(fun="ps", df=10))
  {}(y ~ cb, family=poisson, data=data, paraPen=list(cb=cbPen(cb)), method="REML")
}}"""


def deaths(count: int) -> pd.DataFrame:
    """Heat acts at once, and cold over two weeks."""
    rng, t, lags = np.random.default_rng(0), np.arange(count), np.arange(22)
    x = 12 - 10 * np.cos(t * 2 * np.pi / 365) + lfilter([3], [1, -0.7], rng.normal(size=count))
    heat = lfilter(0.5**lags / 1000, [1], np.maximum(x - 20, 0) ** 2)
    cold = lfilter(lags * 0.7**lags / 1000, [1], np.maximum(15 - x, 0))
    mu = 50 * np.exp(heat + cold)
    return pd.DataFrame({"t": t * 1.0, "x": x, "mu": mu, "y": rng.poisson(mu) * 1.0})


def _dlnm(function: str) -> Side:
    timed, setup = _CROSS_BASIS.format(function), "library(mgcv); library(dlnm)"
    return Side(f"dlnm, {function}", "r", "dlnm", timed, setup, blas_threads=False)


def lags() -> Iterator[Case]:
    own, title = (
        replace(ours(_FORMULA, "poisson", "time='t'"), fitted=""),
        "`dlag`, 22 lags, poisson",
    )
    gam, bam = _dlnm("gam"), _dlnm("bam")
    yield Case("dlag-1k", title, deaths, 1000, [own, gam, bam], [faster()])
    yield Case("dlag-100k", title, deaths, 100_000, [own, bam], [faster()])
    yield Case("dlag-1m", title, deaths, 1_000_000, [own], [under_gb(1)])
