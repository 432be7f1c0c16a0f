"""Speed cases for times to an event."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd

from tests.benchmarks.case import Case, faster, under_gb, under_seconds
from tests.benchmarks.sides import gam, ours
from tests.survival.simulated import subjects

_TERMS = " + ".join(f's({name}, bs="cr", k=10)' for name in "xzu")
_COX, _NORMAL = f"Surv(time, event) ~ {_TERMS}", f"Surv(y, seen) ~ {_TERMS}"


def _table(rows: int, groups: int = 10, frailty: float = 0.0) -> pd.DataFrame:
    frame = subjects(rows, groups=groups, frailty=frailty)
    return frame[["x", "z", "u", "g", "time", "event", "y", "seen"]]


def survival() -> Iterator[Case]:
    peers = {
        "cox": (_COX, gam(f"time ~ {_TERMS}", "cox.ph()", "weights=event")),
        "censored_normal": (_NORMAL, gam(f"cbind(y, ifelse(seen, y, Inf)) ~ {_TERMS}", "cnorm()")),
    }
    for family, (formula, peer) in peers.items():
        own, peer = (replace(side, fitted="") for side in (ours(formula, family), peer))
        title = f'`"{family}"`, three splines'
        yield Case(f"{family}-1k", title, _table, 1000, [own, peer], [faster()])
        yield Case(f"{family}-50k", title, _table, 50_000, [own, peer], [faster(20)], peer_limit=15)
        limits = [under_seconds(10), under_gb(1)]
        yield Case(f"{family}-1m", title, _table, 1_000_000, [own], limits)
    own, title = replace(ours(f"{_COX} + (1 | g)", "cox"), fitted=""), "With 5,000 frailties"
    make = partial(_table, groups=5000, frailty=0.5)
    yield Case("cox-frailty", title, make, 50_000, [own], [under_seconds(10)])
