"""`interactions` and `importance(by="variable")`, against known functions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import nept_gam
from nept_gam.errors import ArgumentError, DataError
from nept_gam.inference import interactions
from tests.benchmarks.explaining import planted
from tests.explaining.tables import SMALL, fitted, table


def exactly(formula, data):
    """A model whose predictor is that expression."""
    y = data.eval(formula.replace("^", "**")) + np.random.default_rng(0).normal(0, 1e-4, len(data))
    return nept_gam.fit(f"y ~ I({formula})", data.assign(y=y))


def normal(count, names, correlation=0.0):
    draws = np.random.default_rng(3).normal(size=(count, len(names) + 1))
    values = correlation**0.5 * draws[:, :1] + (1 - correlation) ** 0.5 * draws[:, 1:]
    return pd.DataFrame(values, columns=list(names))


def strengths(found):
    return {"".join(sorted(pair)): value for *pair, value in found.to_numpy()}


def test_strength_is_the_spread_of_what_needs_both():
    model = exactly("a * b + 0.3 * c * d + 5 * c + 5 * d + 0.02 * e * f", normal(3000, "abcdef"))
    found = model.interactions()
    assert list(found) == ["first", "second", "strength"] and found.index.equals(pd.RangeIndex(3))
    assert list(strengths(found)) == ["ab", "cd", "ef"]
    assert_allclose(found.strength, [1, 0.3, 0.02], rtol=0.08)


def test_a_pair_loses_only_what_its_own_correlation_makes_additive():
    data = normal(3000, "abc", 0.8).join(normal(3001, "de")[1:].reset_index(drop=True))
    found = strengths(exactly("a * d + b * c + e", data).interactions())
    assert_allclose([found["ad"], found["bc"]], [1, 1 - 0.8**2], rtol=0.15)
    assert len(found) == 2  # nothing goes to the relatives of a


def test_what_cancels_between_near_copies_does_not_come_first():
    data = normal(2000, "ab", 0.99).join(normal(2001, "cd", 0.99)[1:].reset_index(drop=True))
    data = data.join(normal(2002, "ef")[2:].reset_index(drop=True))
    found = exactly("(a - b) * (c - d) + 0.3 * e * f", data).interactions()
    assert {*found.iloc[0, :2]} == {"e", "f"} and found.strength[0] > 2 * found.strength[1]


def test_what_a_model_does_far_from_the_data_is_no_interaction():
    data = normal(2000, "ab", 0.95).join(normal(2001, "cd")[1:].reset_index(drop=True))
    # The first part is under 0.01 in nearly all the rows, and huge once a or b is shuffled.
    found = strengths(exactly("0.002 * (a - b)^6 * c + 0.1 * c * d", data).interactions())
    assert found["cd"] > 3 * max(found["ac"], found["bc"], found["ab"])
    shuffled = (0.002 * (data.a - np.roll(data.b, 1)) ** 6 * data.c).std()
    assert shuffled > 10 * found["cd"]


def test_screening_finds_a_rare_flag_among_many_pairs(monkeypatch):
    monkeypatch.setattr(interactions, "_WORK", 3e8)
    monkeypatch.setattr(interactions, "MOST_PAIRED", 7)
    data = normal(3000, "abcdefgh").assign(r=lambda own: 1.0 * (own.index % 50 == 0))
    model = exactly("4 * r * a + 0.02 * (b + c + d + e + f + g + h)^2", data)
    found = model.interactions()
    assert {*found.iloc[0, :2]} == {"a", "r"} and len({*found["first"], *found["second"]}) == 7
    assert_allclose(found.strength[0], 4 * 0.14, rtol=0.25)
    assert_allclose(found.strength[1:], 0.04, rtol=0.35)


def test_a_network_finds_a_planted_pair_among_related_and_skewed_inputs():
    model = nept_gam.fit("y ~ nn(., width=128)", planted(600, 10, 0.6, np.random.default_rng(0)))
    found = model.interactions()
    assert {*found.iloc[0, :2]} == {"x1", "x2"} and found.strength[0] > 2 * found.strength[1]
    assert len(found) == 45


@pytest.mark.parametrize(
    ("formula", "pairs"),
    [
        ("y ~ x * z * g + s(w, by=b) + b", {"xz", "gx", "gz", "bw"}),
        ("y ~ te(x, z, k=4) + (z | id)", {"xz", "idz"}),
        ("y ~ I(x * z) + log(w / e) + I((g == 'a') * z)", {"xz", "gz"}),
        ("y ~ gp(x, z, k=20, scale=1) + w", {"xz"}),
        ("y ~ 0 + g + x", set()),
        ("y ~ 1", set()),
    ],
)
def test_every_kind_of_term_is_covered(formula, pairs):
    found = fitted(formula).interactions()
    assert list(found) == ["first", "second", "strength"] and set(strengths(found)) == pairs


def test_two_factors_give_the_residual_of_their_table():
    data = pd.DataFrame({"a": np.repeat(list("pqr"), 200), "b": np.tile(list("stuv"), 150)})
    cells = np.random.default_rng(0).normal(size=(3, 4))
    data["y"] = cells[np.arange(600) // 200, np.arange(600) % 4] + np.sin(np.arange(600)) / 100
    rest = cells - cells.mean(axis=0) - cells.mean(axis=1, keepdims=True) + cells.mean()
    assert_allclose(nept_gam.fit("y ~ a * b", data).interactions().strength, rest.std(), rtol=0.04)


def test_each_predictor_has_its_own_pairs():
    model = fitted(("k ~ x * z + offset(log(e))", "~ w"), family="zero_inflated_poisson")
    assert model.interactions().iloc[:, :3].to_numpy().tolist() == [["count", "x", "z"]]
    assert {*model.importance("variable").index} == {"x", "z", "zero: w"}
    classes = fitted("kind ~ x * z", family="multinomial")
    found = classes.interactions().set_index("outcome").strength
    ratios = [found[name] / classes.params[f"{name}: x:z"] for name in found.index]
    assert len(ratios) == 2 and abs(ratios[0]) == pytest.approx(abs(ratios[1]))


def test_a_variable_totals_its_terms():
    model = fitted("k ~ s(x) + z + I(z^2) + g + (1 | id) + offset(log(e))", family="poisson")
    found, by_term, terms = (
        model.importance("variable"),
        model.importance(),
        model.predict(None, "terms"),
    )
    assert_allclose(found.sd[["x", "g"]], by_term.sd[["s(x)", "g"]])
    both = terms["z"] + terms["I(z^2)"]
    assert_allclose(found.sd["z"] ** 2, np.cov(both, aweights=model.predict(), ddof=0), rtol=1e-4)
    assert_allclose(model.importance("variable", data=table()).sd["z"], both.std(ddof=0))
    assert {*found.index} == {"x", "z", "g", "id"} and found.share.sum() == pytest.approx(1)


def test_an_interaction_counts_for_both_of_its_variables():
    found = exactly("a * b + 2 * a + 0.5 * c", normal(3000, "abc")).importance(by="variable")
    assert list(found.index) == ["a", "b", "c"]
    assert_allclose(found.sd, [5**0.5, 1, 0.5], rtol=0.05)


def test_a_loaded_model_asks_for_rows_only_where_it_needs_them(tmp_path):
    def reloaded(model):
        model.save(tmp_path / "a.gam")
        return nept_gam.load(tmp_path / "a.gam")

    loaded = reloaded(model := fitted("y ~ s(x) + z + I(z^2) + g", True))
    assert loaded.interactions().empty
    assert_frame_equal(loaded.importance("variable"), model.importance("variable"))
    loaded = reloaded(model := fitted(f"y ~ g + s(x) + nn(x, z, g, w, {SMALL})"))
    for ask in (loaded.interactions, lambda: loaded.importance("variable")):
        with pytest.raises(DataError, match="as data="):
            ask()
    assert_frame_equal(loaded.interactions(table()[::-1]), model.interactions())
    assert_frame_equal(loaded.importance("variable", data=table()), model.importance("variable"))


def test_refusals():
    with pytest.raises(ArgumentError, match="Unknown by"):
        fitted("y ~ x * z").importance("variables")
    with pytest.raises(ArgumentError, match="only with"):
        fitted("y ~ x * z").importance(data=table())
    with pytest.raises(ArgumentError, match="no interaction"):
        fitted("y ~ 0 + g + x").plot_interactions()
