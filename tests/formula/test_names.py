"""name= changes a term's label everywhere, and nothing else."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import nept_gam
from nept_gam import FormulaError
from nept_gam.effects import registry

AWKWARD = r"<b>a&b</b> $x_1^$ 50% *[c]|"


@cache
def rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((240, 3)), columns=["x", "z", "w"])
    data["g"], data["h"] = rng.choice(list("abc"), 240), rng.choice(list("pq"), 240)
    data["id"], data["t"] = np.arange(240) % 12, np.arange(240)
    noise = rng.normal(0, 0.3, 240) + rng.normal(0, 0.4, 12)[data.id]
    return data.assign(y=np.sin(5 * data.x) + data.z + (data.g == "b") + noise)


def fit(right, **options):
    return nept_gam.fit(f"y ~ {right}", rows(), **options)


@pytest.mark.parametrize(
    ("plain", "named", "labels", "coefficients"),
    [
        ("s(x)", 's(x, name="n")', ["n"], ["n.1"]),
        ("s(x, by=h)", 's(x, by=h, name="n")', ["n[p]", "n[q]"], ["n[p].1"]),
        ("s(x, by=z)", 's(x, name="n", by=z)', ["n"], ["n.1"]),
        ("te(x, z, k=3)", 'te(x, z, k=3, name="n")', ["n"], ["n.1"]),
        ("(1 | id)", '(1 | id, name="n")', ["n"], ["n.1"]),
        ("poly(x, 2)", 'poly(x, 2, name="n")', ["n"], ["n[1]", "n[2]"]),
        ("h * ns(x, 2)", 'h * ns(x, 2, name="n")', ["h", "n", "h:n"], ["n[2]", "h[T.q]:n[1]"]),
        ('C(g, ref="b")', 'C(g, ref="b", name="n")', ["n"], ["n[T.a]", "n[T.c]"]),
        ("I(x > 0.5)", 'I(x > 0.5, name="n")', ["n"], ["n[T.True]"]),
        ("x", '(x, name="n")', ["n"], ["n"]),
        ("x", 'Q("x", name="n")', ["n"], ["n"]),
        ("g + x + g:x", 'g + x + (g:x, name="n")', ["g", "x", "n"], ["n[T.b]", "n[T.c]"]),
        ("s(x) + s(x, k=4)", 's(x, name="n") + s(x, k=4)', ["n", "s(x)"], []),
    ],
)
@pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")
def test_a_name_replaces_the_label_and_leaves_the_fit(plain, named, labels, coefficients):
    before, model = fit(plain), fit(named)
    terms = model.predict(rows(), type="terms")
    assert list(terms) == labels
    assert set(coefficients) <= set(model.params.index)
    assert_allclose(terms, before.predict(rows(), type="terms"), atol=1e-9)
    assert_allclose(model.bse, before.bse, rtol=1e-7)
    for label, old in zip(labels, before.predict(rows(), type="terms"), strict=True):
        pd.testing.assert_frame_equal(model.partial_effect(label), before.partial_effect(old))


def test_every_table_and_argument_knows_the_names(tmp_path):
    model = fit('s(x, by=h, name="curve") + log(z, name="dose") + (w | id, name="sites") + h')
    effects = ["curve[p]", "curve[q]", "sites"]
    assert list(model.edf.index) == list(model.effects) == effects
    assert list(model.summary().smooth.index) == list(model.concurvity().index[1:]) == effects
    assert list(model.sp.index[:2]) == effects[:2]
    assert set(model.importance().index) == {"curve", "dose", "sites", "h"}
    assert "sites[Intercept, w]" in model.variance_components().index
    assert len(model.random_effects("sites")) == 24
    assert "curve[p]" in set(model.check().table.term)
    assert list(model.plot_data(["curve", "dose"])) == ["curve", "dose"]
    terms = model.predict(rows(), type="terms")
    rest = model.predict(rows(), exclude=["curve", "sites"])
    assert_allclose(rest + terms[effects].sum(axis=1), model.predict(rows()))
    model.save(tmp_path / "model")
    loaded = nept_gam.load(tmp_path / "model")
    assert loaded.summary().as_text() == model.summary().as_text()
    assert_allclose(loaded.predict(rows(), exclude=["curve", "sites"]), rest)


def test_a_name_stays_text():
    from matplotlib import pyplot

    model = fit("s(x, name=label)", objects={"label": AWKWARD})
    summary = model.summary()
    assert AWKWARD in summary.as_text()
    assert "<b>a" not in summary.as_html() + summary.as_markdown()
    assert r"50\%" in summary.as_latex()
    figure = model.plot()
    figure.canvas.draw()  # as mathematics it could not be drawn
    assert figure.axes[0].get_title("left") == AWKWARD
    pyplot.close(figure)


def test_dots_lags_and_lists_of_formulas():
    data = rows()[["y", "x", "z", "g"]]
    model = nept_gam.fit('y ~ s(.) + s(x, name="a") + nn(., width=8, name="net") - g', data)
    assert list(model.effects) == ["s(z)", "a", "net"]
    model = nept_gam.fit('y ~ . + (x, name="a") + (1 | g, name="b")', data)
    assert list(model.predict(data, type="terms")) == ["z", "a", "b"]
    assert "before" in fit('lag(x, 1, name="before")', time="t").params
    model = nept_gam.fit(['y ~ s(x, name="a")', '~ s(z, k=4, name="a")'], data, family="gaulss")
    assert list(model.edf.index) == ["a", "sd: a"]
    assert model.partial_effect("sd: a").columns[0] == "z"


def test_nested_models_are_compared_by_their_terms():
    def test(small, large):
        return nept_gam.compare(fit(small), fit(large), nested=True).iloc[1]

    plain = test("s(x) + g", "s(x) + g + s(w)")
    named = test('s(x, name="a") + g', 's(x, name="b") + (g, name="c") + s(w, name="a")')
    assert named.test == plain.test == "added terms"
    assert_allclose(named.p_value, plain.p_value)


def test_a_registered_effect_takes_a_name(monkeypatch):
    @dataclass(frozen=True, eq=False)
    class Named(nept_gam.Effect):
        given: str

        @classmethod
        def learn(cls, inputs, *, name="none"):
            return cls(name)

        def basis(self, columns):
            return np.column_stack([columns[0], columns[0] ** 2])

        @property
        def penalties(self):
            return [np.ones(2)]

    monkeypatch.setattr(registry, "_registered", {})
    nept_gam.register_effect("own", Named)
    assert fit('own(x, name="mine")').effects["mine"].given == "mine"


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ('s(x, name="a") + s(z, name="a")', "Two terms would be labelled 'a'"),
        ('s(x, name="z") + z', "Two terms would be labelled 'z'"),
        ('s(x, name="s(z)") + s(z)', "Two terms"),
        ('s(x, name="a b") + s(z, name="ab")', "taken for each other"),
        ('s(x, name="g[T.b]") + g', "taken for each other"),
        ('s(x, name="a") + log(z, name="a.1")', "taken for each other"),
        ('s(x, name="a") + s(x, name="b")', "already named 'a'"),
        ('log(x, name="a") + g:log(x, name="b")', "already named 'a'"),
        ('s(x, name="Intercept")', "something else"),
        ('s(x, name="scale: x")', "something else"),
        ("s(x, name=3)", "text in quotes"),
        ('s(x, name=" ")', "text in quotes"),
        ('s(x, name="a\nb")', "one line"),
        (f's(x, name="{"a" * 201}")', "limit of 200"),
        ('s(., name="a")', "each column a term"),
        ('(x || id, name="a")', "here are 2"),
        ('(x + z, name="a")', "here are 2"),
        ('(x, k=3, name="a")', "Brackets take one term"),
        ('x + offset(z, name="a")', "offset has no label"),
        ('te(s(x, name="a"), z)', "outermost call"),
        ('s(log(x, name="a"))', "outermost call"),
        ('(log(x, name="a") | id)', "outermost call"),
        ('s(x, nmae="a")', "Did you mean 'name'"),
    ],
)
def test_refusals(right, message):
    with pytest.raises(FormulaError, match=message):
        fit(right)


def test_a_name_cannot_be_another_formula_s_label():
    with pytest.raises(FormulaError, match="two of the formulas"):
        nept_gam.fit(['y ~ (x, name="sd: z")', "~ z"], rows(), family="gaulss")
