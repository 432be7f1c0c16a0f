"""by=ordered(g): each level after the first gets its difference from the first."""

import numpy as np
import pandas as pd
import pytest

import nept_gam
from nept_gam.errors import FormulaError

FORMULA = "y ~ g + s(x, k=6) + s(x, by=ordered(g), k=6)"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    (x, z), level = rng.random((2, 450)), np.arange(450) % 3
    y = np.sin(5 * x) + level * (2 * x - 1) ** 2 + rng.normal(0, 0.2, 450)
    g = pd.Categorical.from_codes(level, ["placebo", "low", "high"], ordered=True)
    units = [f"u{j}" for j in rng.integers(40, size=450)]
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": y, "unit": units, "t": np.arange(450)})


def test_which_levels_get_curves(data):
    def levels(by):
        return [name.partition("[")[2] for name in nept_gam.fit(f"y ~ s(x, by={by})", data).effects]

    assert levels("ordered(g)") == levels("factor(as.ordered(g))") == ["low]", "high]"]
    assert levels('ordered(g, ref="low")') == ["placebo]", "high]"]
    assert levels("g") == ["placebo]", "low]", "high]"]


def test_unpenalised_differences_are_separate_curves(data):
    apart = nept_gam.fit("y ~ g + s(x, by=g, k=6, fx=TRUE)", data)
    ours = nept_gam.fit(FORMULA.replace("g +", "ordered(g) +").replace("6)", "6, fx=TRUE)"), data)
    np.testing.assert_allclose(ours.fittedvalues, apart.fittedvalues, atol=1e-8)
    assert "ordered(g)[T.low]" in ours.params


@pytest.mark.parametrize(
    ("term", "options"),
    [
        ("s(x, by=ordered(g))", {}),
        ("s(x, by=ordered(g), id=1)", {"select": True}),
        ("wav(x, by=ordered(g))", {}),
        ('s(unit, bs="re", by=ordered(g))', {}),
        ('s(x, unit, bs="fs", k=4, by=ordered(g))', {}),
        ("s(x, by=ordered(g), k=5) + nn(x, z, g, width=16, scale=1)", {}),
        ("s(x, by=ordered(g), k=5)", {"missing": "model"}),
        ("s(x, by=ordered(g))", {"time": "t", "ar": 1}),
    ],
)
def test_every_interface(data, term, options, wide_from_30_columns, tmp_path):
    if "missing" in options:
        data = data.assign(x=data.x.mask(data.t % 11 == 0), g=data.g.mask(data.t % 13 == 0))
    model = nept_gam.fit(f"y ~ g + s(x, k=6) + {term}", data, **options)
    terms = model.predict(data, "terms")
    assert not terms.columns.str.contains("placebo").any()
    assert not terms.loc[data.g == "placebo"].filter(like="ordered").any(axis=None)
    np.testing.assert_allclose(
        model.params.Intercept + terms.sum(axis=1), model.predict(data), atol=1e-6
    )
    np.testing.assert_allclose(model.fittedvalues, model.predict(data), atol=1e-3)
    assert model.summary().smooth.p_value.notna().all() and str(model.check())
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        nept_gam.load(tmp_path / "model").predict(data), model.predict(data)
    )


def test_parquet_and_gpu(data, stand_in_gpu, tmp_path):
    formula = f"{FORMULA} + ns(z, 3)"
    expected = nept_gam.fit(formula, data, device="cpu").fittedvalues
    data.to_parquet(tmp_path / "rows.parquet", row_group_size=100)
    for source, device in ((tmp_path / "rows.parquet", "cpu"), (data, "cuda")):
        ours = nept_gam.fit(formula, source, device=device).predict(data)
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_refusals(data):
    with pytest.raises(FormulaError, match="as an input"):
        nept_gam.fit("y ~ nn(x, by=ordered(g))", data)
    with pytest.raises(nept_gam.NeptGamError, match="one level"):
        nept_gam.fit("y ~ s(x, by=ordered(g))", data[data.g == "low"])
