"""Small fits that the tests of output share."""

from functools import cache

import numpy as np
import pandas as pd

import nept_gam

AWKWARD = ["<b>a&b</b>", "50%_x", "$x^$", "a|b", "_low"]


@cache
def rows() -> pd.DataFrame:
    rng, count = np.random.default_rng(0), 900
    data = pd.DataFrame({name: rng.random(count) for name in "xzuabc"})
    data["v"] = (data.u + 0.4 * rng.random(count)) / 1.4
    data["g"] = rng.choice(AWKWARD, count)
    data["h"] = rng.choice(["short", "long"], count)
    data["z"] *= np.where(data.h == "short", 0.5, 1)
    group = rng.integers(0, 40, count)
    data["id"] = [f"group {j}" for j in group]
    data["y"] = (
        np.sin(6 * data.x)
        + np.sin(4 * data.z) * (data.h == "long")
        + data.u * data.v
        + 8 * (data.a - 0.5) * (data.c - 0.5)
        + rng.normal(0, 0.4, 40)[group]
        + rng.normal(0, 0.3, count)
    )
    data["won"] = np.where(rng.random(count) < 1 / (1 + np.exp(-data.y)), "yes", "no")
    return data


@cache
def mixed() -> nept_gam.Model:
    return nept_gam.fit(
        "y ~ s(x) + s(z, by=h) + h + g + te(u, v, k=4) + s(id, bs='re')"
        " + nn(a, b, c, layers=1, width=32, scale=[0.6, 0.2, 0.4])",
        rows(),
    )


@cache
def binary() -> nept_gam.Model:
    return nept_gam.fit("won ~ s(x) + g + u", rows(), family="binomial")


def reloaded(model: nept_gam.Model, folder) -> nept_gam.Model:
    model.save(folder / "model.gam")
    return nept_gam.load(folder / "model.gam")
