"""Speed cases for the bases of one input."""

from collections.abc import Iterator

from tests.benchmarks.case import Case, faster
from tests.benchmarks.sides import bam, gam, ours
from tests.benchmarks.workloads import splines as additive

# mgcv's cyclic spline takes its period from the knots.
_KNOTS, _R_KNOTS = "knots={'x1': [0, 1]}", "knots=list(x1=c(0, 1))"
_TERMS = {
    "bases": 's(x1, bs="cp", k=20) + s(x2, bs="cs", k=20) + s(x3, bs="bs", k=20, pc=0.5)',
    "adaptive": 's(x1, bs="cc", k=10) + s(x2, bs="cr", k=10) + s(x3, bs="ad")',
}


def splines() -> Iterator[Case]:
    for name, terms in _TERMS.items():
        own, formula = ours(f"y ~ {terms}", options=_KNOTS), f"y ~ {terms}"
        peers = [gam(formula, options=f'method="REML", {_R_KNOTS}'), bam(formula, options=_R_KNOTS)]
        yield Case(f"{name}-1k", f"`{terms}`", additive, 1000, [own, *peers], [faster()])
        yield Case(f"{name}-200k", f"`{terms}`", additive, 200_000, [own, peers[1]], [faster()])
