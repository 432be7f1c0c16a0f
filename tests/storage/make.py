"""Write this version's example files and their predictions: `python -m tests.storage.make`.

Run it when the format gets a new version. The folders of released versions must never change.
"""

import json
import warnings
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd

import nept_gam
from nept_gam import families
from nept_gam.storage.classes import CLASSES
from nept_gam.storage.upgrades import VERSION

FOLDER = Path(__file__).parent
TIMES = "Surv(exp(y), z > 0.2) ~ s(x, k=5)"
CASES = {
    "gaussian": 'y ~ s(x, k=5) + s(z, bs="ps", k=5) + s(g, bs="re")',
    "binomial": 'event ~ s(x, bs="tp", k=5) + g * z',
    "quasibinomial": "share ~ s(x, k=4, by=g) + g",
    "poisson": "count ~ te(x, z, k=3) + offset(log(e))",
    "quasipoisson": "count ~ ti(x, z, k=3) + poly(x, 2)",
    "negative_binomial": 'count ~ s(x, bs="cc", period=1, k=5) + s(day, k=4)',
    "gamma": "positive ~ nn(x, g, width=8, layers=2)",
    "inverse_gaussian": "positive ~ fourier(x, period=1, k=2) + scale(z)",
    "tweedie": "count ~ s(x, z, k=6)",
    "beta": 'share ~ s(x, unit, bs="fs", k=7)',  # wide
    "student_t": "y ~ wav(x, levels=3) + I(z > 0.5)",
}
SPREADS = {
    "gammals": "positive",
    "shash": "y",
    "gevlss": "y",
    "negative_binomial": "count",
    "beta": "share",
    "tweedie": "I(count * positive)",
}
RELATED = {
    "main_effects": "y ~ s(x, k=4) + g + nn(x, z, g, width=8, layers=1)",
    "slopes": 'y ~ s(x, g, bs="re") + nn(x, z, g, width=8, layers=1)',
    "cycle_and_groups": 'y ~ fourier(x, period=1, k=2) + s(g, bs="re") + nn(x, g, width=8)',
    "matern": "y ~ z + gp(x, z, g, k=8)",
    "levels": "y ~ g + z + s(z, by=g, k=4) + wav(x, by=g, levels=3)",
    "shared_id": "y ~ s(x, k=4, id=1) + s(z, id=1)",
    "splines": 'y ~ s(x, bs="cs", k=4, pc=0.5) + s(z, bs="bs", k=5) + s(day, bs="ad", k=8, m=2)',
    "more_splines": 'y ~ s(x, bs="cp", k=4, period=1) + s(z, bs="bs", k=5, m=c(3, 2, 1))',
    "from_r": "y ~ ordered(g) + ns(x, 3) + bs(z, 4) + s(z, by=ordered(g), k=4)",
    "correlated": "y ~ x + (x | g) + (1 | g:unit)",
    "radial": 'y ~ s(x, bs="ts", k=4) + s(z, bs="ds", k=4) + s(x, z, bs="gp", k=6)',
    "sphere": 'y ~ s(x, z, bs="sos", k=6) + s(g, x, bs="sz", k=4)',
    "anova": 'y ~ t2(x, z, g, d=c(2, 1), bs=c("tp", "re"), k=5)',
    "shapes": 'y ~ s(x, shape="convex", k=6) + te(z, day, shape=c("increasing", NA), k=4)',
    "holes": "y ~ te(x, z, k=3) + s(e, k=3)",
}

MAPS = 'y ~ s(unit, bs="mrf", xt=list(nb=nb)) + s(g, bs="mrf", xt=list(polys=polys))'


def maps() -> dict[str, dict]:
    """A ring that is long enough for the sparse solver, and three squares in a row."""
    nb = {f"u{j}": [f"u{(j + 1) % 600}"] for j in range(600)}
    polys = {name: [[j, 0], [j + 1, 0], [j + 1, 1], [j, 1]] for j, name in enumerate("abc")}
    return {"nb": nb, "polys": polys}


def related() -> pd.DataFrame:
    """Inputs that go together, so that the fit keeps relations and holes."""
    data = table(240)
    z = data.x + 0.2 * data.z
    return data.assign(z=z, e=1 + z + 1e-3 * np.cos(data.index), y=data.y + 3 * (data.x > 0.6))


def table(count: int = 60) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, z = rng.random((2, count))
    signal = np.sin(2 * np.pi * x) + z
    y = signal + 0.5 * rng.standard_normal(count)
    columns = {"x": x, "z": z, "e": 1 + z, "g": np.resize(["a", "b", "c"], count), "y": y}
    columns["day"] = pd.date_range("2020-01-01", periods=count, tz="Europe/Paris")
    columns["unit"] = [f"u{row % 30}" for row in range(count)]
    columns["count"] = rng.poisson(np.exp(y))
    columns["event"] = np.where(signal + 2 * rng.logistic(size=count) > 0.5, "yes", "no")
    return pd.DataFrame(columns | {"share": 1 / (1 + np.exp(-y)), "positive": np.exp(y / 2)})


def with_gaps() -> pd.DataFrame:
    data = table()
    return data.assign(x=data.x.mask(data.index % 5 == 0), g=data.g.mask(data.index % 7 == 0))


def new_rows() -> pd.DataFrame:
    day = pd.date_range("2020-01-10", periods=3, freq="9D", tz="UTC")
    return pd.DataFrame(
        {"x": [0.2, 0.5, 0.8], "z": [0.7, 0.3, 0.6], "e": 2, "g": [*"cab"], "day": day}
    ).assign(unit=["u3", "u0", "u29"])


def answers(model: nept_gam.Model) -> dict[str, list[float]]:
    with warnings.catch_warnings(action="ignore", category=nept_gam.NeptGamWarning):
        frame = model.get_prediction(new_rows()).summary_frame().astype(float)  # some lie far out
    frame.columns = list(map(str, frame.columns))  # a class and a figure, for a model of classes
    return frame.to_dict("list") | {"edf": model.edf.tolist(), "deviance": [model.deviance]}


def saved_fields() -> dict[str, str]:
    return {name: " ".join(sorted(f.name for f in fields(cls))) for name, cls in CLASSES.items()}


def main() -> None:
    folder, expected = FOLDER / f"version_{VERSION}", {}
    folder.mkdir(exist_ok=True)
    models = {name: nept_gam.fit(formula, table(), family=name) for name, formula in CASES.items()}
    models["series"] = nept_gam.fit("y ~ s(x, k=5)", table(), time="day", groups="g", ar=2)
    models["joint"] = nept_gam.fit(["y ~ s(x, k=5)", "~ z"], table(), family="gaulss")
    zeros = table().assign(y=lambda data: data["count"] * (data.index % 3 > 0))
    for name in ("zero_inflated_poisson", "zero_inflated_negative_binomial", "hurdle_poisson"):
        models[name] = nept_gam.fit(["y ~ s(x, k=5)", "~ z"], zeros, family=name)
    for family, response in SPREADS.items():
        models[f"{family}_spread"] = nept_gam.fit(
            [f"{response} ~ x", "~ z"], table(), family=family
        )
    models["cox"] = nept_gam.fit(f"{TIMES} + strata(g)", table(), family="cox")
    models["censored"] = nept_gam.fit(TIMES, table(), family="censored_normal")
    classes = table().assign(k=lambda data: np.arange(len(data)) % 3)
    for name in ("multinomial", "ordinal"):
        models[name] = nept_gam.fit("k ~ s(x, k=5)", classes, family=name)
    models["scale"] = nept_gam.fit("y ~ s(x, k=5)", table(), scale_formula="~ s(z, k=4)")
    models["quantile"] = nept_gam.fit("y ~ s(x, k=5)", table(), family=families.Quantile(0.8))
    models |= {name: nept_gam.fit(formula, related()) for name, formula in RELATED.items()}
    models["clustered"] = nept_gam.fit(CASES["gaussian"], table(), cov_type="cluster", cluster="g")
    models["missing"] = nept_gam.fit(RELATED["main_effects"], with_gaps(), missing="model")
    models["maps"] = nept_gam.fit(MAPS, table(), objects=maps())
    earlier = table().assign(day=lambda data: data.day - pd.Timedelta(days=51))  # before new_rows
    lags = "y ~ dlag(x, lags=c(19, 22), k=3) + lag(g, 19) + ewm(z, halflife=3)"
    models["lags"] = nept_gam.fit(lags, earlier, time="day")
    later = table(90)[60:].assign(x=lambda data: 1.5 * data.x, unit="new")
    first = nept_gam.fit("y ~ s(x, k=5) + (1 | unit)", table())
    models["updated"] = first.update(later, forget=0.9).calibrate(table(120)[70:].assign(unit="u0"))
    many = table(420).assign(unit=[f"u{row % 210}" for row in range(420)])
    models["wide_sums"] = nept_gam.fit("y ~ x + (1 | unit)", many)
    for name, model in models.items():
        model.save(folder / f"{name}.gam")
        expected[name] = answers(model)
    nept_gam.fit_groups("y ~ s(x, k=4)", table(), "g").save(folder / "shops.groups")
    later = table(70).iloc[60:]
    models["series"].track().observe(later).save(folder / "series.tracker")
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    (folder / "fields.json").write_text(json.dumps(saved_fields(), indent=1) + "\n")


if __name__ == "__main__":
    main()
