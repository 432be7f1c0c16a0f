"""How often compare(nested=True) rejects at 5%, when the smaller model is right and when it is not.

python -m tests.benchmarks.nested [draws]
"""

import sys
import warnings

import numpy as np
import pandas as pd

import nept_gam
from tests.diagnostics.planted import FAMILIES

_GROUPS = 's(g, bs="re")'
# The two models, and what only the larger can follow. Shared terms follow the rest.
PAIRS = {
    "curve added": ("s(x)", "s(x) + s(z)", lambda d: 0.2 * np.sin(6 * d.z)),
    "two curves added": ("s(x)", "s(x) + s(z) + s(w)", lambda d: 0.2 * np.sin(6 * d.z)),
    "line bent": ("s(x) + z", "s(x) + s(z)", lambda d: 0.2 * np.cos(6 * d.z)),
    "groups added": ("s(x)", f"s(x) + {_GROUPS}", lambda d: 0.4 * d.u),
    "groups' trait added": (f"s(x) + {_GROUPS}", f"s(x) + t + {_GROUPS}", lambda d: 0.25 * d.t),
    "curves by level": ("h + s(x)", "h + s(x) + s(x, by=h)", lambda d: d.h * (d.x - 0.5)),
    "larger basis": ("s(x, k=8)", "s(x, k=20)", lambda d: 0.25 * np.sin(30 * d.x)),
    "surface": (
        f"s(x, k=5) + s(z, k=5) + {_GROUPS}",
        f"te(x, z) + {_GROUPS}",
        lambda d: 2 * (d.x - 0.5) * (d.z - 0.5),
    ),
}


def p_value(pair, family, seed, is_needed):
    small, large, extra = PAIRS[pair]
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.random((300, 3)), columns=["x", "z", "w"])
    g = rng.integers(40, size=300)
    d = d.assign(g=pd.Categorical(g), h=g % 2 == 0, u=rng.normal(0, 0.5, 40)[g])
    d["t"] = rng.normal(size=40)[g]
    eta = 1 + np.sin(4 * d.x) + d.u * (_GROUPS in small) + is_needed * extra(d)
    d["y"] = FAMILIES[family](eta.to_numpy(), rng)
    models = [nept_gam.fit(f"y ~ {terms}", d, family=family) for terms in (small, large)]
    return nept_gam.compare(*models, nested=True).p_value[1]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    draws = int(sys.argv[1]) if sys.argv[1:] else 200
    for pair in PAIRS:
        level, power = (
            np.mean(
                [
                    p_value(pair, ("gaussian", "poisson")[seed % 2], seed, is_needed) < 0.05
                    for seed in range(count)
                ]
            )
            for is_needed, count in ((False, draws), (True, draws // 4))
        )
        print(f"{pair:20} level {level:.3f}  power {power:.2f}", flush=True)
