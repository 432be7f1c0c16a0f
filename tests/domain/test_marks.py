"""Which rows are marked as extrapolated, and which are warned of."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nept_gam
from nept_gam.domain.runs import Runs
from tests.inputs.cases import with_warnings

pytestmark = pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")


def marks(model, new, **options):
    return model.get_prediction(new, **options).summary_frame().extrapolated.tolist()


def noisy(rng, **columns):
    data = pd.DataFrame(columns)
    return data.assign(y=np.sin(6 * data.x) + rng.normal(0, 0.3, len(data)))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 200), min_size=2, max_size=60), st.integers(1, 59))
def test_runs_of_parts_merge_to_those_of_the_whole(values, cut):
    places, cut = np.array(values, float), min(cut, len(values) - 1)
    sampled = Runs.of(places[::3], None, 4.5)
    merged = sampled.completed(places[:cut], None) + sampled.completed(places[cut:], None)
    ordered = np.sort(places)
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 4.5) + 1)
    assert merged.firsts.tolist() == [run[0] for run in runs]
    assert merged.lasts.tolist() == [run[-1] for run in runs]
    assert merged.counts.tolist() == [len(run) for run in runs]


@pytest.mark.parametrize(
    "terms",
    ["s(x)", "wav(x)", "nn(x, width=32)", "te(x, z)", "poly(x, 4)", 's(x, g, bs="fs", k=4)'],
)
def test_a_long_gap_is_marked_and_warned_of(terms):
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(0, 0.3, 200), rng.uniform(0.7, 1, 200)]
    data = noisy(rng, x=x, z=rng.random(400), g=rng.choice(list("abcd"), 400))
    model = nept_gam.fit(f"y ~ {terms}", data)
    new = {"x": [0.15, 0.35, 0.5, 0.65, 0.85], "z": 0.5, "g": "a"}
    assert marks(model, new) == [False, True, True, True, False]
    (note,) = with_warnings(lambda: model.predict(new))[1]
    assert "'x' is in a gap" in note and "3 of 5 rows" in note
    assert not any(marks(model, data))


@pytest.mark.parametrize(
    "terms",
    [
        "g + s(x, by=g)",
        "g + wav(x, by=g)",
        "g * x",
        's(x, g, bs="fs")',
        's(x, g, bs="re")',
        "nn(x, g, width=32)",
    ],
)
def test_each_level_has_its_own_range(terms):
    rng = np.random.default_rng(1)
    data = noisy(rng, x=np.r_[rng.random(100), 5 * rng.random(100)], g=np.repeat(["a", "b"], 100))
    model = nept_gam.fit(f"y ~ {terms}", data)
    new = {"x": [0.5, 3, 3], "g": ["a", "a", "b"]}
    assert marks(model, new) == [False, True, False]
    assert (
        "outside the range of its level of 'g'" in with_warnings(lambda: model.predict(new))[1][0]
    )
    assert not any(marks(model, data))


def test_a_shared_curve_serves_every_level_and_an_excluded_one_marks_nothing():
    rng = np.random.default_rng(1)
    data = noisy(rng, x=np.r_[rng.random(100), 5 * rng.random(100)], g=np.repeat(["a", "b"], 100))
    new = {"x": [3], "g": ["a"]}
    assert marks(nept_gam.fit("y ~ g + s(x)", data), new) == [False]
    assert marks(nept_gam.fit("y ~ g + s(x, by=g)", data), new, exclude="s(x):g[a]") == [False]


@pytest.mark.parametrize("term", ['s(x, bs="cc", period=7, k=5)', "fourier(x, period=7, k=2)"])
def test_a_weekend_is_unseen_but_the_time_between_weekdays_is_not(term):
    rng = np.random.default_rng(2)
    model = nept_gam.fit(
        f"y ~ {term}", noisy(rng, x=np.add.outer(7 * np.arange(40), range(5)).ravel())
    )
    assert marks(model, {"x": [700, 701.5, 704, 705, 706, -1]}) == [False] * 3 + [True] * 3


def test_the_way_to_an_outlier_is_a_gap():
    rng = np.random.default_rng(3)
    model = nept_gam.fit("y ~ s(x)", noisy(rng, x=np.r_[rng.random(400), 9999]))
    assert marks(model, {"x": [0.5, 1.5, 5000, 9999]}) == [False, True, True, False]


def test_an_empty_cell_is_marked_and_has_a_wide_band():
    rng = np.random.default_rng(4)
    data = noisy(rng, x=rng.random(600), **{name: rng.choice(["p", "q"], 600) for name in "abc"})
    data = data[(data[["a", "b", "c"]] != "p").any(axis=1)]
    new = {"a": "p", "b": "p", "c": ["p", "q"]}
    table = nept_gam.fit("y ~ a * b * c", data).get_prediction(new).summary_frame()
    assert table.extrapolated.tolist() == [True, False]
    assert table.mean_se[0] > 0.9 * data.y.std()
    assert marks(nept_gam.fit("y ~ a + b + c", data), new) == [False, False]


@pytest.mark.parametrize("terms", ["s(x) + s(z)", "te(x, z)", "s(x, z)", "x + z"])
def test_the_middle_of_a_ring_is_marked(terms):
    rng = np.random.default_rng(5)
    angle, radius = rng.uniform(0, 2 * np.pi, 800), rng.uniform(0.8, 1, 800)
    data = noisy(rng, x=radius * np.cos(angle), z=radius * np.sin(angle))
    model = nept_gam.fit(f"y ~ {terms}", data)
    assert marks(model, {"x": [0, 0.9, 0.64], "z": [0, 0, -0.64]}) == [True, False, False]


def test_a_total_that_differs_from_its_parts_is_marked():
    rng = np.random.default_rng(6)
    x, z, u = rng.random((3, 500))
    model = nept_gam.fit("y ~ s(x) + s(z) + u + t", noisy(rng, x=x, z=z, u=u, t=x + z + u))
    assert marks(model, {"x": 0.5, "z": 0.5, "u": 0.5, "t": [1.5, 1.51]}) == [False, True]


def test_a_mean_far_above_every_response_is_marked_unless_an_offset_explains_it():
    rng = np.random.default_rng(9)
    data = pd.DataFrame(rng.random((500, 8)), columns=list("abcdefgh")).assign(size=1.0)
    data["y"] = rng.poisson(np.exp(data.sum(axis=1) - 3))
    new = pd.DataFrame(dict.fromkeys("abcdefgh", (0.5, 0.98))).assign(size=1000.0)
    assert marks(nept_gam.fit("y ~ . - size", data, family="poisson"), new) == [False, True]
    model = nept_gam.fit("y ~ a + b + offset(log(size))", data, family="poisson")
    assert marks(model, new) == [False, False]


@pytest.mark.parametrize("kind", ["uniform", "skewed", "correlated", "whole"])
def test_new_rows_from_the_same_source_are_seldom_marked(kind):
    """Each of three ranges alone marks 2 in 1,001."""
    rng = np.random.default_rng(7)
    normal = rng.normal(size=(3, 6000))
    x, z, u = {
        "uniform": rng.random((3, 6000)),
        "skewed": np.exp(1.5 * normal),
        "correlated": normal + 3 * rng.normal(size=6000),
        "whole": rng.poisson(3, (3, 6000)),
    }[kind]
    data = noisy(rng, x=x, z=z, u=u)
    model = nept_gam.fit("y ~ s(x, k=10) + te(z, u)", data[:1000])
    assert not any(marks(model, data[:1000]))
    assert np.mean(marks(model, data[1000:])) < 0.02


def test_one_row_of_a_long_table_divides_a_gap_wherever_it_stands():
    rng = np.random.default_rng(8)
    x = np.r_[rng.uniform(0, 0.2, 5000), 0.5, rng.uniform(0.8, 1, 5000)]
    data, new = noisy(rng, x=x), {"x": [0.35, 0.5, 0.65]}
    first, second = (nept_gam.fit("y ~ s(x, k=8)", rows) for rows in (data, data[::-1]))
    assert marks(first, new) == marks(second, new) == [True, False, True]
    np.testing.assert_allclose(first.predict(new), second.predict(new), rtol=1e-6)


def test_a_near_copy_inside_a_polynomial_is_marked():
    rng = np.random.default_rng(11)
    x = rng.random(400)
    model = nept_gam.fit("y ~ poly(x, 3) + poly(z, 2)", noisy(rng, x=x, z=rng.normal(x, 1e-3)))
    new = {"x": [0.3, 0.3], "z": [0.3, 0.35]}
    assert marks(model, new) == [False, True]
    (note,) = with_warnings(lambda: model.predict(new))[1]
    assert "'z' departs from its relation with 'x'" in note


@pytest.mark.parametrize("terms", ["i * j", "i * b", "0 + a:b", "nn(a, b, x, width=32)"])
def test_an_empty_cell_is_marked_and_tame_however_it_is_coded(terms, tmp_path):
    def cells(i, j):
        return pd.DataFrame(
            {"i": i, "j": j, "a": np.take(["p", "q"], i), "b": np.take(["u", "v"], j)}
        )

    rng = np.random.default_rng(12)
    data = cells([0, 0, 1] * 100, [0, 1, 0] * 100).assign(x=rng.random(300))
    data["y"] = rng.normal(100 + data.i + data.j)
    nept_gam.fit(f"y ~ {terms}", data).save(tmp_path / "model")
    new = cells([0, 0, 1, 1], [0, 1, 0, 1]).assign(x=0.5)
    table = nept_gam.load(tmp_path / "model").get_prediction(new).summary_frame()
    assert table.extrapolated.tolist() == [False, False, False, True]
    assert table.mean_ci_lower[3] < 102 < table.mean_ci_upper[3] < 110


def test_a_numeric_by_keeps_its_curve_to_the_rows_where_it_is_not_zero():
    rng = np.random.default_rng(13)
    on = np.arange(600) % 2
    x = rng.random(600) * np.where(on, 1, 10)
    data = pd.DataFrame({"x": x, "on": on})
    data["y"] = rng.normal(on * np.sin(5 * x), 0.1)
    model = nept_gam.fit("y ~ s(x, by=on)", data)
    new = {"x": [0.5, 9, 9], "on": [1, 1, 0]}
    assert marks(model, new) == [False, True, False]
    assert abs(model.predict(new)).max() < 2
