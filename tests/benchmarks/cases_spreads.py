"""Speed cases for the families whose spread has a formula."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd

from tests.benchmarks.case import Case, faster, under_gb, under_seconds
from tests.benchmarks.distributions import CONSTANTS, truth
from tests.benchmarks.sides import gam, ours

_FIRST, _SECOND = 'y ~ s(x1, bs="cr", k=10) + s(x2, bs="cr", k=10)', '~ s(x3, bs="cr", k=10)'
_LATER_IN_R = {  # mgcv's family, and its formulas after the first
    "gaulss": ("gaulss()", _SECOND),
    "gammals": ("gammals()", _SECOND),
    "shash": ("shash()", f"{_SECOND}, ~ 1, ~ 1"),
    "gevlss": ("gevlss()", f"{_SECOND}, ~ 1"),
    "tweedie": ("twlss()", f"~ 1, {_SECOND}"),
}


def _data(name: str, count: int) -> pd.DataFrame:
    return truth(name, count)[0]


def spreads() -> Iterator[Case]:
    for name in CONSTANTS:
        sides = [ours(_FIRST, name, f"scale_formula={_SECOND!r}")]
        case = partial(Case, title=f"`{name}` with a spread", make_data=partial(_data, name))
        targets = [under_seconds(10), under_gb(1)]
        yield case(f"{name}-spread-1m", rows=1_000_000, sides=sides, targets=targets)
        if name in _LATER_IN_R:
            family, later = _LATER_IN_R[name]
            peer = gam(f"list({_FIRST}, {later})", family)
            # The first column that mgcv fits is the mean only in some of them.
            sides = [*sides, replace(peer, fitted="") if name in ("shash", "gevlss") else peer]
            yield case(f"{name}-spread-1k", rows=1000, sides=sides, targets=[faster()])
            yield case(
                f"{name}-spread-50k", rows=50_000, sides=sides, targets=[faster(20)], peer_limit=15
            )
