"""The network's shortcuts against its exact basis."""

import numpy as np
import pytest

from nept_gam.backends import HOST
from tests.effects.test_network import learn, uniform

LARGE = 1_000_000


def columns_of(*kinds):
    generator = np.random.default_rng(3)
    draws = {
        "uniform": lambda: generator.random(600),
        "skew": lambda: np.exp(2.5 * generator.standard_normal(600)),
        "outlier": lambda: np.append(generator.random(599), 9999),
        "factor": lambda: generator.integers(3, size=600),
        "constant": lambda: np.ones(600),
    }
    return [draws[kind]() for kind in kinds]


def evaluate(effect, columns):
    rows = effect.rows(columns, HOST)
    return rows.values if effect.table is None else HOST.multiply(rows, effect.table)


def error(effect, columns):
    exact = effect.basis(columns)
    return np.linalg.norm(evaluate(effect, columns) - exact) / np.linalg.norm(exact - exact.mean(0))


@pytest.mark.parametrize(
    ("kinds", "options"),
    [
        (("uniform",), {"scale": 8}),
        (("uniform", "uniform"), {}),
        (("uniform", "uniform"), {"act": "tanh"}),
        (("skew", "outlier"), {"scale": 0.6}),
        (("uniform", "skew"), {"scale": (2, 0.01)}),
        (("factor", "skew", "constant", "factor"), {}),
        (("uniform", "outlier", "uniform"), {"scale": 0.15}),
        (("factor", "factor"), {"act": "relu"}),
    ],
)
def test_tables_reproduce_the_basis(kinds, options):
    columns = columns_of(*kinds)
    effect = learn(columns, LARGE, width=192, **options)
    assert len(effect.table) == effect.rows(columns, HOST).size <= 6000
    assert error(effect, columns) < 1e-5


def test_each_step_without_a_shortcut_is_more_exact():
    columns = uniform(500, 2)
    effect, errors = learn(columns, LARGE, width=192), []
    while effect is not None:
        errors.append(error(effect, columns))
        effect = effect.without_shortcut()
    assert len(errors) == 3
    assert errors[0] < 1e-5
    assert errors[1] < 1e-8
    assert errors[2] < 1e-13


@pytest.mark.parametrize(
    ("count", "options"), [(2, {"act": "relu"}), (8, {}), (2, {"scale": 20}), (3, {"scale": 2})]
)
def test_what_cannot_be_tabulated_runs_in_float32(count, options):
    columns = uniform(300, count)
    effect = learn(columns, LARGE, width=128, **options)
    assert effect.table is None
    assert effect.rows(columns, HOST).values.dtype == np.float32
    assert error(effect, columns) < 1e-5
    assert error(effect.without_shortcut(), columns) < 1e-13


def test_small_data_takes_no_shortcut():
    effect = learn(uniform(300, 2), width=64)
    assert effect.table is None
    assert effect.without_shortcut() is None


def test_a_row_has_the_same_value_in_any_batch_and_is_clamped():
    columns = columns_of("skew", "factor", "uniform")
    effect = learn(columns, LARGE, width=128, scale=0.4)
    columns[0][:2], columns[2][:2] = (-5, 1e300), (2, -1e9)
    whole = evaluate(effect, columns)
    np.testing.assert_allclose(whole[:2], effect.basis(columns)[:2], atol=1e-5)
    for rows in (slice(0, 0), slice(1, 2), slice(100, 107)):
        part = evaluate(effect, [column[rows] for column in columns])
        np.testing.assert_allclose(part, whole[rows], atol=1e-15)
