"""Speed cases for lme4's random terms, and for a λ that the levels of a factor share."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from tests.benchmarks.case import Case, faster
from tests.benchmarks.sides import bam, gam, lmer, ours


def pupils(n: int, family: str = "gaussian") -> pd.DataFrame:
    """Rooms of about 20 rows, five to a school, with correlated intercepts and slopes."""
    rng = np.random.default_rng(0)
    room, (x, z) = rng.integers(n // 20, size=n), rng.standard_normal((2, n))
    effects = rng.standard_normal((n // 20, 4)) @ np.triu(np.full((4, 4), 0.2) + 0.3 * np.eye(4))
    eta = x / 2 + effects[room // 5, 3] + (effects[room, :3] * np.c_[np.ones(n), x, z]).sum(axis=1)
    mu = eta if family == "gaussian" else 1 / (1 + np.exp(-eta))
    y = mu + rng.standard_normal(n) if family == "gaussian" else 1.0 * (rng.random(n) < mu)
    factors = pd.DataFrame({"room": room, "school": room // 5, "f": room % 5}, dtype="category")
    return factors.assign(x=x, z=z, y=y, mu=mu)


def groups() -> Iterator[Case]:
    terms = {"nested": "(1 | school/room)", "slope": "(x | room)", "slopes": "(x + z | room)"}
    for size, rows in (("1k", 1000), ("100k", 100_000)):
        for name, term in terms.items():
            sides, title = [ours(f"y ~ x + {term}"), lmer(f"y ~ x + {term}")], f"Random {name}"
            yield Case(f"random-{name}-{size}", title, pupils, rows, sides, [faster()])
        formula = 'y ~ f + s(x, by=f, bs="cr", k=10, id=1)'
        sides = [ours(formula), (gam if rows == 1000 else bam)(formula)]
        yield Case(f"id-{size}", "Five curves with one `id`", pupils, rows, sides, [faster()])
    theirs = lmer("y ~ x + (x | room), family=binomial")
    theirs = replace(theirs, timed=theirs.timed.replace("lmer", "glmer"))
    sides = [ours("y ~ x + (x | room)", "binomial", "method='ml'"), theirs]
    data = partial(pupils, family="binomial")
    for size, rows in (("1k", 1000), ("20k", 20_000)):
        yield Case(f"random-binary-{size}", "Random slope, binary", data, rows, sides, [faster()])
