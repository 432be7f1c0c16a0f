"""The sample that a network's search sees."""

import numpy as np
import pytest

from nept_gam.data.keys import OFFSET, RESPONSE, WEIGHTS
from nept_gam.design.training import TrainingRows
from nept_gam.families import Binomial, Gaussian, Poisson
from nept_gam.fitting.sampler import informative_sample

COUNT = 40_000


def sample(family=None, most=1000, seed=0, order=slice(None), **changes):
    rng = np.random.default_rng(seed)
    columns = {"x": rng.random(COUNT), "g": rng.integers(3, size=COUNT)}
    columns |= {RESPONSE: rng.normal(size=COUNT), "row": np.arange(COUNT) * 1.0} | changes
    rows = TrainingRows({k: v[order] for k, v in columns.items()}, dict.fromkeys(["x", "g"]))
    return informative_sample(rows, ["x", "g"], family or Gaussian(), most)


def first(count, value, others):
    return np.where(np.arange(COUNT) < count, value, others)


@pytest.mark.parametrize(
    ("changes", "family"),
    [
        ({WEIGHTS: first(20, 1, 1e-5)}, None),
        ({OFFSET: first(20, 0, -12.0), RESPONSE: first(20, 3.0, 0)}, Poisson()),
        ({"g": first(20, 2, np.arange(COUNT) % 2)}, None),
        ({"x": first(20, 500, np.linspace(0, 1, COUNT))}, None),
        ({RESPONSE: first(20, 1.0, 0)}, Binomial()),
    ],
    ids=["weights", "exposure", "level", "extreme", "events"],
)
def test_the_few_rows_that_matter_are_all_kept(changes, family):
    assert (sample(family, **changes).columns["row"] < 20).sum() == 20


def test_factors_undo_the_choice_of_rare_events():
    y = first(400, 1.0, 0)
    found = [sample(Binomial(), seed=seed, **{RESPONSE: y}) for seed in range(5)]
    assert min(each.columns[RESPONSE].mean() for each in found) > 0.15
    rates = [np.average(each.columns[RESPONSE], weights=each.factors) for each in found]
    assert np.mean(rates) == pytest.approx(y.mean(), rel=0.1)


def test_the_order_of_the_rows_does_not_matter():
    shuffled = sample(order=np.random.default_rng(1).permutation(COUNT))
    np.testing.assert_array_equal(shuffled.columns["row"], sample().columns["row"])


def test_equal_rows_are_drawn_one_by_one():
    found = sample(x=np.arange(COUNT) % 2 * 1.0, **{RESPONSE: np.ones(COUNT)})
    cells = np.bincount(2 * found.columns["g"] + found.columns["x"].astype(int))
    np.testing.assert_allclose(cells, 1000 / 6, rtol=0.25)


def test_a_short_table_is_taken_whole():
    found = sample(most=COUNT)
    np.testing.assert_array_equal(np.sort(found.columns["row"]), np.arange(COUNT))
    assert (found.factors == 1).all()
