"""What release 0.1.0 answered for files in format 1, beyond their predictions.

`release_0_1_0` has the answers for the files of `version_1`, and for further models that it holds
itself. It was written by running this file from a checkout of that release, and must never change.
"""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import nept_gam
from nept_gam.design import width
from tests.storage.make import new_rows, table

FOLDER = Path(__file__).parent / "release_0_1_0"
UNITS, NETWORK = "s(unit, bs='re')", "nn(x, z, width=40, layers=1)"
CASES = {
    "wide_direct": (f"y ~ s(x, k=4) + {UNITS} + s(z, unit, bs='re')", {}),
    "wide_crossed": (f"y ~ x + {UNITS} + s(batch, bs='re')", {"solver": "cg"}),
    "wide_network": (f"y ~ g + {NETWORK}", {"solver": "cg"}),
    "network_beside": ("y ~ s(x, k=4) + g + nn(x, z, width=8, layers=1)", {}),
    "wavelet_levels": ("y ~ g + wav(x, by=g, levels=2)", {}),
    "weighted_series": ("y ~ s(x, k=4)", {"time": "day", "groups": "g", "ar": 2, "weights": "e"}),
    "weighted_tweedie": ("count ~ s(x, k=4)", {"family": "tweedie", "weights": "e"}),
    "wide_scale": (f"y ~ x + {UNITS}", {"scale_formula": "~ z + s(batch, bs='re')"}),
    "wide_quantile": (f"y ~ x + {UNITS}", {"family": nept_gam.families.Quantile(0.7)}),
    "own_effect": ("y ~ hinge(x, k=4)", {}),
}


@dataclass(frozen=True, eq=False)
class Hinge(nept_gam.Effect):
    """As that release's manual wrote it."""

    knots: np.ndarray

    @classmethod
    def learn(cls, inputs, *, k=10):
        return cls(np.quantile(inputs[0].distinct, np.arange(k) / k))

    def basis(self, columns):
        return np.maximum(columns[0][:, None] - self.knots, 0)

    @property
    def penalties(self):
        return [np.r_[0.0, np.ones(len(self.knots) - 1)]]


def files() -> list[Path]:
    return sorted([*FOLDER.with_name("version_1").glob("*.gam"), *FOLDER.glob("*.gam")])


def rows() -> pd.DataFrame:
    return new_rows().assign(batch=["b1", "b30", "new"])


def answers(model: nept_gam.Model) -> dict[str, list[float]]:
    """An effect's p-value is left out, since it is worked out by the test of the day."""
    summary, mixture = model.summary(), np.cos(np.arange(len(model.params)))
    found = {
        "prediction": model.get_prediction(rows()).summary_frame(),
        "terms": model.predict(rows(), "terms"),
        "contrast": model.contrast(rows()[:1], rows()[1:2]),
        "bse": _some(model.bse),
        "cov_params": _some(model.cov_params() @ mixture),
        "figures": pd.Series([model.aic, model.llf, model.deviance, model.scale, model.df_resid]),
        "parametric": summary.parametric,
        "smooth": summary.smooth[["edf", "ref_df", "statistic"]],
        "variance_components": model.variance_components(),
        "importance": model.importance(),
    }
    for title, panel in model.plot_data().items():
        found[f"plot of {title}"] = _some(panel[["estimate", "se"]])
    if len(model.ar):
        days = table(model.nobs + 3).day.array[-3:]
        found["forecast"] = model.forecast(rows().assign(day=days, g=[*"abc"]))
    return {name: np.ravel(each.astype(float)).tolist() for name, each in found.items()}


def _some(values):
    return values.iloc[:: len(values) // 6 + 1]


def main() -> None:
    assert nept_gam.__version__ == "0.1.0"
    warnings.simplefilter("ignore", nept_gam.NeptGamWarning)
    width._LEAST_ELIMINATED = width._LEAST_MATRIX_FREE = 30  # so that small models are wide
    nept_gam.register_effect("hinge", Hinge)
    data = table(240)
    data["batch"] = [f"b{row % 31}" for row in range(len(data))]
    data["y"] += np.sin(data.index % 30) + np.cos(data.index % 31) + 2 * data.x * data.z
    FOLDER.mkdir()
    for name, (formula, options) in CASES.items():
        nept_gam.fit(formula, data, **options).save(FOLDER / f"{name}.gam")
    found = {path.stem: answers(nept_gam.load(path)) for path in files()}
    (FOLDER / "answers.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()
