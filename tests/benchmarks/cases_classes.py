"""Multinomial and ordinal fits beside mgcv's multinom and ocat."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from tests.benchmarks.case import Case, faster, under_gb, under_seconds
from tests.benchmarks.sides import gam, ours
from tests.classes.tables import drawn, inputs, multinomial_chances, ordinal_chances

TERMS = " + ".join(f's({name}, bs="cr", k=10)' for name in "xzu")


def numbered(family: str, count: int, rows: int) -> pd.DataFrame:
    """With the classes numbered as mgcv wants them. `mu` is the chance of the first."""
    data = inputs(rows, rng := np.random.default_rng(0)).drop(columns="g")
    chances = (ordinal_chances if family == "ordinal" else multinomial_chances)(data, count)
    return data.assign(mu=chances[:, 0], y=drawn(chances, rng) + float(family == "ordinal"))


def classes() -> Iterator[Case]:
    listed = f"list(y ~ {TERMS}, ~ {TERMS}, ~ {TERMS})"
    for family, count, peer, most, seconds in [
        ("multinomial", 4, gam(listed, "multinom(K=3)"), 10, 60),
        ("ordinal", 5, gam(f"y ~ {TERMS}", "ocat(R=5)"), 50, 20),
    ]:
        own = replace(ours(f"y ~ {TERMS}", family), fitted="result.predict(sample).iloc[:, 0]")
        sides, make = [own, replace(peer, fitted="")], partial(numbered, family, count)
        title = f"Three splines, {family}, {{}} classes".format
        yield Case(f"{family}_small", title(count), make, 1000, sides, [faster()])
        yield Case(family, title(count), make, 50_000, sides, [faster(20)], peer_limit=20)
        large, targets = partial(numbered, family, most), [under_seconds(seconds), under_gb(1)]
        yield Case(f"{family}_large", title(most), large, 1_000_000, [own], targets)
