"""A model for each of many groups, and combined forecasts, beside TAM's."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from tests.benchmarks.case import OURS, Case, Side, faster, under_gb

FORMULA = "y ~ s(a, k=10) + s(b, k=10) + s(c, k=10)"


def meters(count: int) -> pd.DataFrame:
    """Groups `g` of up to 1,000 rows, each with its own three curves."""
    rng, groups = np.random.default_rng(0), max(count // 1000, 2)
    data = pd.DataFrame(rng.random((count, 3)), columns=list("abc"))
    data["t"], data["g"] = np.divmod(np.arange(count), groups)
    phase = rng.random(groups)[data.g]
    waves = np.sin(6 * data.a + 6 * phase) + np.exp(-20 * (data.c - phase) ** 2)
    data["mu"] = waves + (1 + phase) * data.b**2
    return data.assign(y=data.mu + rng.normal(0, 0.5, count))


def experts(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    y = rng.normal(size=count)
    errors = rng.normal(0, [1, 1.5, 2, 3, 5], (count, 5))
    return pd.DataFrame(y[:, None] + errors, columns=list("abcde")).assign(y=y)


def many() -> Iterator[Case]:
    timed = f"nept_gam.fit_groups({FORMULA!r}, data, 'g', device='cpu')"
    own = Side(OURS, "python", OURS, timed, "import nept_gam", fitted="result.predict(sample)")
    setup = "import pandas as pd\nfrom tam import StaticTAM\n"
    setup += "data['t'] = pd.to_datetime(data.t, unit='D')"
    model = f"StaticTAM(formula={FORMULA!r}, group_col='g', date_col='t')"
    theirs = Side("TAM", "peers", "tam-ml", f"{model}.auto_fit(data, criterion='reml')", setup)
    title = "1,000 groups with three splines each; TAM's share their λ"
    yield Case("fit-groups", title, meters, 1_000_000, [own, theirs], [faster(5), under_gb(1)])
    own = replace(own, timed="nept_gam.combine(data, 'y')", fitted="")
    timed = "OperaTAM(target_col='y', expert_cols=list('abcde')).predict_online(data)"
    sides = [own, replace(theirs, timed=timed, setup="from tam import OperaTAM")]
    yield Case("combine", "Five forecasts combined", experts, 10_000, sides, [faster()])
