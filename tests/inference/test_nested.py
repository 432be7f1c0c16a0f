"""Nested comparisons of penalised models."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nept_gam
from tests.benchmarks.nested import PAIRS, p_value


def compare(data, *terms):
    models = (nept_gam.fit(f"y ~ {each}", data) for each in terms)
    return nept_gam.compare(*models, nested=True).iloc[1]


def groups(count, size):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(count), size)
    trait, x = rng.normal(size=count)[g], rng.random(len(g))
    y = 0.3 * trait + rng.normal(size=count)[g] + rng.normal(size=len(g))
    return pd.DataFrame({"g": pd.Categorical(g), "trait": trait, "x": x, "y": y})


@pytest.mark.parametrize("count", [60, 300])
def test_a_trait_of_balanced_groups_is_tested_as_on_their_means(count):
    data = groups(count, 5)
    means = data.groupby("g", observed=True).mean()
    line = stats.linregress(means.trait, means.y)
    row = compare(data, 's(g, bs="re")', 'trait + s(g, bs="re")')
    assert (row.test, row.test_df) == ("added terms", pytest.approx(1))
    assert row.statistic == pytest.approx((line.slope / line.stderr) ** 2, 1e-3)


@pytest.mark.parametrize("count", [60, 300])
def test_one_added_effect_has_the_p_value_of_the_summary(count):
    data, terms = groups(count, 3), 's(x) + s(g, bs="re")'
    expected = nept_gam.fit(f"y ~ {terms}", data).summary().smooth.p_value["s(g)"]
    assert compare(data, "s(x)", terms).p_value == expected < 1e-3


def test_added_terms_that_hide_each_other_are_found_together():
    rng = np.random.default_rng(0)
    a = rng.random(300)
    data = {"a": a, "b": rng.normal(a, 0.003), "y": rng.normal(a, 0.5)}
    assert compare(data, "1", "s(a) + s(b)").p_value < 1e-10


def test_a_line_against_a_curve_has_even_p_values():
    def draw(seed):
        rng = np.random.default_rng(seed)
        x = rng.lognormal(0, 0.4, 80)
        return compare({"x": x, "y": rng.normal(x)}, "x", "s(x, k=8)").p_value

    assert (
        stats.kstest([draw(seed) for seed in range(100)], "uniform", alternative="greater")[1]
        > 0.01
    )


@pytest.mark.parametrize("pair", PAIRS)
def test_a_needed_term_is_found_and_an_idle_one_is_not(pair):
    assert p_value(pair, "gaussian", 0, True) < 0.01 < p_value(pair, "gaussian", 0, False)
