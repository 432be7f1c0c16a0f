"""`explain` beside LightGBM's contributions, each from a model of the first 2,000 rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tests.benchmarks.case import OURS, Case, Side, faster
from tests.benchmarks.explaining import FORMULAS, planted

_FITTED = 2000


def _table(count: int) -> pd.DataFrame:
    return planted(count, 10, 0.6, np.random.default_rng(0))


def _sides(formula: str, count: int) -> list[Side]:
    setup = f"import nept_gam\nmodel = nept_gam.fit({formula!r}, data[:{_FITTED}], device='cpu')"
    own = Side(OURS, "python", OURS, f"model.explain(data[:{count}])", setup)
    setup = (
        "import lightgbm\nX = data.drop(columns='y')\n"
        f"rows = lightgbm.Dataset(X[:{_FITTED}], data.y[:{_FITTED}])\n"
        "model = lightgbm.train({'verbose': -1, 'num_threads': threads}, rows)"
    )
    timed = f"model.predict(X[:{count}], pred_contrib=True, num_threads=threads)"
    share = _FITTED / max(count, _FITTED)
    return [own, Side("LightGBM", "peers", "lightgbm", timed, setup, share=share)]


def explanations() -> Iterator[Case]:
    for name, count in [
        ("splines", 1000),
        ("splines", 100_000),
        ("tensor", 100_000),
        ("network", 100),
    ]:
        title, sides = f"`explain` of {count:,} rows, {name}", _sides(FORMULAS[name], count)
        yield Case(f"explain_{name}_{count}", title, _table, max(count, _FITTED), sides, [faster()])
