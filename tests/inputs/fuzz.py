"""Feed random formulas to `fit`, and randomly altered files to `load`.

    python -m tests.inputs.fuzz {formulas,files} [--seconds 60] [--seed 0]

Each must give a model that works or one of the package's errors. Anything else is printed once for
each place that raises it, with the seed of its case, and the command exits with 1.
"""

import argparse
import itertools
import json
import random
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import nept_gam
from nept_gam.storage.files import write_members
from nept_gam.storage.upgrades import VERSION
from tests.inputs.cases import table
from tests.storage import make

_COLUMNS = ["x", "x", "z", "z", "g", "n", "t", "flag", "one", "`a b`"]
_CALLS = [
    *("log({})", "exp({})", "sqrt({})", "abs({})", "C({})", "scale({})", "poly({}, 2)"),
    *("I({} + {})", "I({} * {})", "I({} / {})", "I({} ^ 2)", "I({} > {})", "I({} - {})", "I(1)"),
    *("ifelse({} > 0.5, {}, {})", "I({} == 'a')", "poly({}, 3, raw=TRUE)", "I({} * 1e30)"),
]
_EFFECTS = {
    "s({})": ["k", "bs", "m", "period", "fx"],
    "s({}, {})": ["k", "bs"],
    "s({}, g, bs='fs')": ["k"],
    "s({}, bs='re')": [],
    "s({}, bs='cc', period=1)": ["k"],
    "te({}, {})": ["k", "bs", "period"],
    "ti({}, {})": ["k", "bs", "fx"],
    "te(wav({}, levels=2), s({}, k=3))": [],
    "ti(nn({}, width=4), fourier({}, period=1, k=1))": [],
    "wav({})": ["levels", "wavelet"],
    "nn({}, width=8)": ["act", "layers", "scale", "seed", "orthogonal"],
    "nn({}, {}, width=8)": ["act", "scale"],
    "gp({}, {}, k=8)": ["scale", "orthogonal"],
    "fourier({}, period=2)": ["k"],
}
_VALUES = {
    "k": ["3", "4", "7", "c(3, 4)"],
    "bs": ["'cr'", "'ps'", "'tp'", "'cc'", "'re'", "'fs'", "c('ps', 're')"],
    "period": ["1", "'1 day'", "c(0, 1)"],
    "wavelet": ["'haar'", "'db2'", "'sym8'"],
    "act": ["'relu'", "'tanh'"],
    "sp": ["0", "1e-8", "1", "1e30", "c(1, 0)", "c(-1, 1)"],
    "by": _COLUMNS,
    "fx": ["TRUE"],
    "orthogonal": ["FALSE"],
}
_ODD_VALUES = ["0", "-1", "0.5", "1e-300", "1e300", "NULL", "TRUE", "''", "c()", "c(1, 2, 3)", "x"]
_ODD_STATE = [None, True, 0, 1, -1, 2, 7, 10**12, 0.5, -1e300, "", "x", "g", [], {}, [0], [[]]]


def random_formula(rng: random.Random) -> str:
    def filled(form: str, depth: int) -> str:
        return form.format(*(value(depth) for _ in range(form.count("{}"))))

    def value(depth: int) -> str:
        is_plain = depth > 1 or rng.random() < 0.8
        return rng.choice(_COLUMNS) if is_plain else filled(rng.choice(_CALLS), depth + 1)

    def option(name: str) -> str:
        values = _ODD_VALUES if rng.random() < 0.2 else _VALUES.get(name, ["1", "2", "3"])
        return f", {name}={rng.choice(values)}"

    def term() -> str:
        if rng.random() < 0.35:
            return filled(rng.choice(["{}", "{}:{}", "{}*{}", "{}/{}", "offset({})", "0"]), 0)
        form = rng.choice(list(_EFFECTS))
        names = [name for name in (*_EFFECTS[form], "by", "sp") if rng.random() < 0.2]
        return filled(form, 0)[:-1] + "".join(map(option, names)) + ")"

    left = "y" if rng.random() < 0.9 else value(0)
    text = f"{left} ~ {' + '.join(term() for _ in range(rng.randint(1, 3)))}"
    if rng.random() < 0.1:
        place = rng.randrange(len(text))
        text = text[:place] + rng.choice(["", *"()[],~:*-.'`\\\n\0é"]) + text[place + 1 :]
    return text


@cache
def formula_table() -> pd.DataFrame:
    data = table("poisson", 60)
    data["n"], data["flag"], data["one"] = np.arange(60) % 5, data.z > 0.7, 1.0
    data["t"] = pd.date_range("2024-01-01", periods=60, freq="5h")
    return data.assign(**{"a b": np.exp(8 * data.z)})


def use(model: nept_gam.Model, data: pd.DataFrame) -> pd.DataFrame:
    str(model.summary())
    model.plot_data()
    return model.get_prediction(data).summary_frame()


def try_formula(rng: random.Random, case: list[str]) -> None:
    formula, data = random_formula(rng), formula_table()
    options = {
        "family": rng.choice(["gaussian"] * 4 + ["poisson", "negative_binomial"]),
        "method": rng.choice(["reml"] * 4 + ["ml", "gcv"]),
        "select": rng.random() < 0.2,
    }
    case.append(f"{formula!r} {options}")
    model = nept_gam.fit(formula, data, **options)
    assert np.isfinite(use(model, data)["mean"]).all()
    model.check()


def _places(node: Any, path: str = "") -> Iterator[tuple[Any, Any, str]]:
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key, f"{path}/{key}"
            yield from _places(node[key], f"{path}/{key}")


def try_file(rng: random.Random, case: list[str]) -> None:
    """One part of a saved model is changed, and the file gets a checksum to match."""
    source = rng.choice(sorted((make.FOLDER / f"version_{VERSION}").glob("*.gam")))
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()[1:]}
    state = json.loads(members["model.json"])
    places = list(_places(state))
    parent, key, path = rng.choice(places)
    if rng.random() < 0.15:
        del parent[key]
    else:
        other, other_key, _ = rng.choice(places)
        parent[key] = json.loads(json.dumps(rng.choice([*_ODD_STATE, *[other[other_key]] * 4])))
        path += f" = {str(parent[key])[:60]}"
    case.append(f"{source.name} {path}")
    with tempfile.TemporaryDirectory() as folder:
        write_members(members | {"model.json": json.dumps(state).encode()}, Path(folder, "m.gam"))
        use(nept_gam.load(Path(folder, "m.gam")), make.new_rows())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", choices=["formulas", "files"])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="that of the first case")
    arguments = parser.parse_args()
    attempt = try_formula if arguments.target == "formulas" else try_file
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", nept_gam.NeptGamWarning)
    outcomes: Counter[str] = Counter()
    end = time.process_time() + arguments.seconds
    for seed in itertools.count(arguments.seed):
        case: list[str] = []
        try:
            attempt(random.Random(seed), case)
            outcomes["worked"] += 1
        except nept_gam.NeptGamError:
            outcomes["refused"] += 1
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = [f for f in frames if "site-packages" not in f.filename][-1]
            place = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            outcomes[place] += 1
            if outcomes[place] == 1:
                print(f"seed {seed}: {place}: {str(error)[:100]}\n   ", *case, flush=True)
        if time.process_time() > end:
            break
    print(dict(outcomes.most_common()))
    return int(bool(outcomes.keys() - {"worked", "refused"}))


if __name__ == "__main__":
    sys.exit(main())
