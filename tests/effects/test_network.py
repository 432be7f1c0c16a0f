"""The neural effect against its definition and against the kernels of wide networks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from nept_gam.backends import HOST
from nept_gam.effects.base import Input
from nept_gam.effects.network import Network
from nept_gam.errors import FormulaError

ACTIVATIONS = {"cos": np.cos, "relu": lambda a: np.maximum(a, 0), "tanh": np.tanh}


def learn(columns, row_count=None, **options):
    """A network on the columns; those of integers are factors."""
    inputs = []
    for j, column in enumerate(columns):
        distinct = np.unique(column)
        levels = tuple(map(str, distinct)) if column.dtype.kind == "i" else None
        inputs.append(Input(f"x{j}", distinct, column, row_count or len(column), levels))
    return Network.learn(inputs, **options)


def uniform(rows, count, seed=0):
    return list(np.random.default_rng(seed).random((count, rows)))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    act=st.sampled_from(list(ACTIVATIONS)),
    layers=st.integers(1, 4),
    width=st.integers(1, 40),
    scales=st.tuples(*[st.floats(0.05, 5)] * 3),
)
def test_basis_and_penalty_follow_the_definition(act, layers, width, scales):
    x, z = uniform(300, 2)
    columns = [x, np.arange(300) % 4, np.exp(9 * z)]
    effect = learn(columns, act=act, layers=layers, width=width, scale=scales)
    values = effect.inputs(columns)
    assert np.array_equal(values[:, 1:5], scales[1] * np.eye(4)[columns[1]])
    for weight, bias in zip(effect.weights, effect.biases, strict=True):
        values = ACTIVATIONS[act](values @ weight + bias)
    assert len(effect.weights) == layers
    np.testing.assert_allclose(effect.basis(columns), values / np.sqrt(width), atol=1e-12)
    np.testing.assert_allclose(effect.rows(columns, HOST).values, effect.basis(columns), atol=1e-13)
    assert np.array_equal(effect.penalties, [np.ones(width)])
    assert effect.scales == dict(zip(("x0", "x1", "x2"), scales, strict=True))
    assert effect.description == f"{layers} × {width} {act}"
    assert not effect.adapts


@pytest.mark.parametrize("act", ACTIVATIONS)
def test_weights_and_biases_have_their_distributions(act):
    effect = learn(uniform(50, 4), act=act, layers=3, width=400)
    first, *later = effect.weights
    for draws in (first, *(20 * weight[:50] for weight in later)):
        assert stats.kstest(draws.ravel(), stats.norm.cdf).pvalue > 1e-3
    assert not np.array_equal(*later)
    law = stats.uniform(0, 2 * np.pi) if act == "cos" else stats.norm()
    assert stats.kstest(np.concatenate(effect.biases), law.cdf).pvalue > 1e-3


def test_the_seed_alone_decides_the_weights():
    first, same, other = (
        learn(uniform(30, 2, data), width=8, seed=seed) for data, seed in [(0, 5), (1, 5), (0, 6)]
    )
    assert all(map(np.array_equal, first.weights + first.biases, same.weights + same.biases))
    assert not np.array_equal(first.weights[0], other.weights[0])


def next_kernel(kernel, act):
    """E σ(u) σ(v) for normal u and v with covariance `kernel`, plus the bias."""
    variance = np.diag(kernel)
    if act == "cos":
        return np.exp(kernel - (variance[:, None] + variance) / 2) / 2
    size = np.sqrt(variance + 1)
    angle = np.arccos(np.clip((kernel + 1) / np.outer(size, size), -1, 1))
    if act == "relu":
        arc = np.sin(angle) + (np.pi - angle) * np.cos(angle)
        return np.outer(size, size) * arc / (2 * np.pi)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    turn = angle[:, :, None, None]
    u = size[:, None, None, None] * nodes[:, None]
    v = size[:, None, None] * (np.cos(turn) * nodes[:, None] + np.sin(turn) * nodes)
    return (np.tanh(u) * np.tanh(v)) @ weights @ weights / (2 * np.pi)


@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("act", ACTIVATIONS)
def test_wide_networks_approach_their_kernel(act, layers):
    columns = uniform(12, 2)

    def error(width, seed):
        effect = learn(columns, act=act, layers=layers, width=width, seed=seed, scale=1)
        z, block = effect.inputs(columns), effect.basis(columns)
        kernel = z @ z.T
        for _ in range(layers):
            kernel = next_kernel(kernel, act)
        return np.linalg.norm(block @ block.T - kernel) / np.linalg.norm(kernel)

    narrow, wide = (np.mean([error(width, seed) for seed in range(4)]) for width in (16, 1024))
    assert wide < 3 / np.sqrt(1024)
    assert wide < narrow / 3


def test_one_cos_layer_approaches_the_gaussian_kernel():
    columns = uniform(40, 3)
    effect = learn(columns, layers=1, width=16384, scale=0.7)
    z, block = effect.inputs(columns), effect.basis(columns)
    squares = ((z[:, None] - z) ** 2).sum(axis=2)
    assert np.abs(block @ block.T - np.exp(-squares / 2) / 2).max() < 0.02


@pytest.mark.parametrize("draw", ["random", "standard_normal"])
def test_ordinary_columns_are_plainly_standardised(draw):
    x = getattr(np.random.default_rng(0), draw)(2000)
    z = learn([x], width=4, scale=2).inputs([x])[:, 0]
    np.testing.assert_allclose(z, 2 * (x - x.mean()) / x.std(), atol=1e-12)


def awkward(kind):
    generator = np.random.default_rng(1)
    return {
        "outlier": np.append(generator.random(399), 9999),
        "skew": np.exp(2.5 * generator.standard_normal(400)),
        "few values": np.append(np.arange(399.0) % 5, 9999),
    }[kind]


@pytest.mark.parametrize("kind", ["outlier", "skew", "few values"])
def test_outliers_and_skew_leave_the_bulk_spread_out(kind):
    x = awkward(kind)
    z = learn([x], width=4, scale=1).inputs([np.sort(x)])[:, 0]
    assert np.all(np.diff(z) >= 0)
    assert z[300] - z[100] > 0.8
    assert np.abs(z).max() < 12


@pytest.mark.parametrize("kind", ["outlier", "skew", "few values"])
@pytest.mark.parametrize(("shift", "unit"), [(1e9, 1), (0, 1e-9), (-3, 1e12)])
def test_units_and_row_order_do_not_matter(kind, shift, unit):
    x = awkward(kind)
    moved = x * unit + shift
    expected = learn([x], width=4).inputs([x])
    np.testing.assert_allclose(learn([moved[::-1]], width=4).inputs([moved]), expected, atol=1e-4)


def test_a_rare_flag_stays_near_the_other_rows():
    x = (np.arange(10_000) == 0).astype(float)
    assert learn([x], width=4, scale=1).inputs([x]).max() <= 12


def test_a_constant_input_has_no_influence():
    columns = [*uniform(50, 1), np.full(50, 7.0)]
    effect = learn(columns, width=16)
    assert effect.scales == {"x0": learn(columns[:1], width=16).scales["x0"], "x1": 0}
    assert np.array_equal(effect.basis([columns[0], np.arange(50.0)]), effect.basis(columns))


def test_inputs_are_clamped_beyond_the_training_range():
    (x,) = uniform(50, 1)
    effect = learn([x], width=16)
    ends = effect.basis([np.array([x.min(), x.max()])])
    assert np.array_equal(effect.basis([np.array([-1e300, 40.0])]), ends)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 10**7}, "limit of 16,384"),
        ({"width": 16384, "layers": 2}, "limit of 100,000,000"),
        ({"layers": 0}, "at least 1"),
        ({"layers": 2.5}, "whole number"),
        ({"act": "coz"}, "Did you mean 'cos'"),
        ({"seed": -1}, "at least 0"),
        ({"scale": "reml"}, '"auto"'),
        ({"scale": 0}, "positive"),
        ({"scale": 1e300}, "limit"),
        ({"scale": (1, 2, 3)}, "give one or 2"),
        ({"orthogonal": "yes"}, "TRUE or FALSE"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(FormulaError, match=message):
        learn(uniform(20, 2), **options)


def test_orthogonal_follows_its_option():
    assert learn(uniform(20, 2), width=4).orthogonal
    assert not learn(uniform(20, 2), width=4, orthogonal=False).orthogonal


@pytest.mark.parametrize(("rows", "count"), [(20, 1), (500, 2), (501, 2), (50, 3)])
def test_the_default_width_does_not_depend_on_the_table(rows, count):
    assert learn(uniform(rows, count)).description == "3 × 512 cos"


@pytest.mark.parametrize("sign", [1, -1])
def test_moderate_skew_is_straightened(sign):
    x = sign * np.round(np.random.default_rng(0).exponential(3, 2000))
    z = learn([x], width=4, scale=1).inputs([np.sort(x)])[:, 0]
    assert np.all(np.diff(z) >= 0)
    assert abs(stats.skew(z)) < 0.5 < 1.5 < abs(stats.skew(x))
    moved = 1e-6 * x + 5
    np.testing.assert_allclose(
        learn([moved], width=4, scale=1).inputs([np.sort(moved)])[:, 0], z, atol=1e-6
    )
