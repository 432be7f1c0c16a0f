"""The REML criterion of an input map, its derivatives, and the search."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import null_space
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import pdist

import nept_gam
from nept_gam.backends import HOST
from nept_gam.effects.base import PartialResiduals
from nept_gam.effects.hidden_products import hidden_inputs
from nept_gam.effects.map_descent import Descent, Effort, Evidence, FourierFit
from nept_gam.effects.map_space import Mapping, MapSpace
from nept_gam.effects.readout import ReadoutData, ReadoutFit
from tests.effects.test_network import learn, uniform


def residuals_of(columns, signal, noise, seed=0, **changes):
    rows = len(columns[0])
    target = signal + noise * np.random.default_rng(seed + 100).standard_normal(rows)
    return replace(
        PartialResiduals(tuple(columns), target, np.ones(rows), noise**2, False, 0.0, rows - 1),
        **changes,
    )


def awkward_problem(rows, known):
    """Weights, a factor, merged rows and shared columns of deficient rank."""
    x, z, weights = uniform(rows, 3)
    columns = [x, np.arange(rows) % 3, z]
    partial = residuals_of(
        columns,
        np.sin(5 * x * z) + x * columns[1],
        0.2,
        weights=0.5 + weights,
        scale_known=known,
        spare_squares=1.2,
        noise_rows=rows + 25,
        shared=np.column_stack([x, x**2, 2 * x + 1, 0 * x]),
    )
    return learn(columns, layers=2, width=60), partial


def some_point(effect, columns, seed=0):
    space = MapSpace(effect.input_map, columns)
    moves = 0.4 * np.random.default_rng(seed).standard_normal(len(space.spreads))
    return space, space.origin() + moves


def scales_of(effect):
    return np.array(list(effect.scales.values()))


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("rows", [40, 150])
def test_criterion_is_the_restricted_likelihood(rows, known, monkeypatch):
    monkeypatch.setattr("nept_gam.effects.readout._FARTHEST", np.inf)  # no row is pulled in
    effect, partial = awkward_problem(rows, known)
    partial = replace(partial, scale=0.08)
    roots = np.sqrt(partial.weights)
    contrasts = null_space(np.column_stack([np.ones(rows), partial.shared]).T * roots).T * roots
    block, target = contrasts @ effect.basis(partial.columns), contrasts @ partial.target

    def criterion(log_penalty):
        covariance = np.eye(len(target)) + block @ block.T / np.exp(log_penalty)
        squares = target @ np.linalg.solve(covariance, target) + partial.spare_squares
        scale = max(squares / partial.noise_rows, partial.scale * known)
        misfit = squares / scale + partial.noise_rows * np.log(scale)
        return (np.linalg.slogdet(covariance)[1] + misfit) / 2

    expected = minimize_scalar(criterion, bounds=(-12, 5)).fun - criterion(50)
    features = effect.basis(partial.columns)
    fit = ReadoutFit(features.__getitem__, 60, ReadoutData.of(partial))
    assert fit.value == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("rows", "known"), [(40, False), (40, True), (600, False), (150, True)])
def test_gradient_matches_finite_differences(rows, known):
    effect, partial = awkward_problem(rows, known)
    space, point = some_point(effect, partial.columns)
    data, coded = ReadoutData.of(partial), space.code(partial.columns, float)

    def fit(point):
        return FourierFit(Mapping(space, point, coded, HOST), data, 60, 0, HOST)

    def cost(point):
        return fit(point).readout.value + space.prior(point)[0]

    differences = [(cost(point + h) - cost(point - h)) / 2e-6 for h in 1e-6 * np.eye(len(point))]
    gradient = fit(point).gradient() + space.prior(point)[1]
    np.testing.assert_allclose(gradient, differences, atol=0.01, rtol=1e-3)


@pytest.mark.parametrize("rows", [50, 200])
def test_the_effective_number_of_parameters_is_that_of_the_linearised_model(rows):
    effect, partial = awkward_problem(rows, True)
    space, point = some_point(effect, partial.columns)
    data, coded = ReadoutData.of(partial), space.code(partial.columns, float)
    fit = FourierFit(Mapping(space, point, coded, HOST), data, 60, 0, HOST)
    generator = np.random.default_rng(0)
    W = generator.standard_normal((space.size, 60)) / np.sqrt(generator.chisquare(6, 60) / 6)
    phases, contrasts = generator.uniform(0, 2 * np.pi, 60), null_space(data.removed.T).T

    def features(point):
        return contrasts * data.roots @ np.cos(Mapping(space, point, coded, HOST).z @ W + phases)

    steps, readout, F = 1e-6 * np.diag(space.spreads), fit.readout, features(point)
    J = np.transpose([(features(point + h) - features(point - h)) @ readout.theta for h in steps])
    J /= 2e-6
    noise = (np.eye(len(F)) + F @ F.T / readout.penalty) / readout.precision
    expected = np.trace(np.linalg.solve(noise + J @ J.T, J @ J.T))
    found = Descent(space, Evidence([partial]), 60).parameters(point, Effort(60, rows, 0), True)
    assert expected > 3 and found == pytest.approx(expected, rel=0.05)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.integers(0, 10**6),
    st.lists(st.sampled_from(["plain", "skewed", "few", "factor"]), min_size=1, max_size=4),
)
def test_the_map_that_is_kept_is_the_one_that_was_searched(seed, kinds):
    generator = np.random.default_rng(seed)
    draws = {
        "plain": lambda: generator.standard_normal(80),
        "skewed": lambda: np.exp(3 * generator.standard_normal(80)),
        "few": lambda: generator.poisson(0.7, 80) * 1.0,
        "factor": lambda: generator.permutation(80) % 3,
    }
    columns = [draws[kind]() for kind in kinds]
    space, point = some_point(learn(columns, width=4), columns, seed)
    searched, kept = Mapping(space, point, space.code(columns, float), HOST).z, space.map_at(point)
    np.testing.assert_allclose(pdist(kept(columns)), pdist(searched), atol=1e-7)
    for j, (kind, source) in enumerate(zip(kinds, kept.sources, strict=True)):
        alone = [column if k == j else column[[0] * 80] for k, column in enumerate(columns)]
        if kind != "factor":
            assert (np.diff(source.encode(np.unique(columns[j]))) > 0).all()
            spread = np.sqrt(kept(alone).var(axis=0).sum())
            assert spread == pytest.approx(kept.scales[j] * source.encode(columns[j]).std())


@pytest.mark.parametrize("seed", [0, 3])
def test_a_nearly_exact_fit_converges_and_ignores_the_order_of_the_rows(seed):
    generator = np.random.default_rng(seed)
    x, z = generator.random((2, 30_000))
    y = np.sin(6 * x * z) + np.cos(5 * z) + generator.normal(0, 1e-3, len(x))
    data = pd.DataFrame({"x": x, "z": z, "y": y})
    models = [nept_gam.fit("y ~ nn(x, z, width=256)", rows) for rows in (data, data[::-1])]
    assert all(model.converged for model in models)
    forward, backward = (model.get_prediction(data[:500]).summary_frame() for model in models)
    assert (abs(forward["mean"] - backward["mean"]) / forward.mean_se).max() < 0.03


def test_irrelevant_inputs_get_small_scales():
    columns = [*uniform(800, 4), np.arange(800) % 3, np.arange(800) // 7 % 4]
    signal = np.sin(6 * columns[0] * columns[1]) + columns[0] * columns[4]
    effect = learn(columns, width=128).refine([], [residuals_of(columns, signal, 0.2)])
    scales = scales_of(effect)
    assert scales[[2, 3, 5]].max() < scales[[0, 1, 4]].min() / 3
    assert effect.chosen_parameters > 2


def test_fine_detail_is_found_from_a_start_that_sees_none():
    columns = uniform(400, 1)
    signal = np.sin(40 * np.pi * columns[0])
    partial = residuals_of(columns, signal, 0.3)
    block = learn(columns, width=128).refine([], [partial]).basis(columns)
    fitted = block @ np.linalg.solve(block.T @ block + 1e-3 * np.eye(128), partial.target @ block)
    assert np.std(fitted - signal) < 0.2


@pytest.mark.parametrize("count", [2, 10])
def test_noise_seldom_moves_the_scales(count):
    moved = 0
    for seed in range(60):
        columns = uniform(100, count, seed)
        effect = learn(columns, width=48)
        moved += effect.refine([], [residuals_of(columns, 0, 1, seed)]) is not effect
    assert moved <= 2


def test_what_shared_terms_explain_is_no_signal():
    columns = uniform(300, 2)
    signal = np.sin(6 * columns[0])
    effect, partial = learn(columns, width=64), residuals_of(columns, signal, 0.1)
    assert effect.refine([], [partial]) is not effect
    assert effect.refine([], [replace(partial, shared=signal[:, None])]) is effect


@pytest.mark.parametrize("rows", [1, 3, 50])
def test_a_constant_target_leaves_the_scales_alone(rows):
    columns = uniform(rows, 2)
    effect = learn(columns, width=16)
    assert effect.refine([], [residuals_of(columns, 1e9 + 0.1, 0)]) is effect


@pytest.mark.parametrize(("shift", "unit", "weight"), [(1e9, 1, 1), (0, 1e-12, 1), (0, 1e12, 1e3)])
def test_units_of_the_target_and_weights_do_not_matter(shift, unit, weight):
    columns = uniform(200, 2)
    effect = learn(columns, width=64)
    partial = residuals_of(columns, np.sin(9 * columns[0]) * columns[1], 0.1)
    moved = replace(partial, target=partial.target * unit + shift, weights=np.full(200, weight))
    expected = scales_of(effect.refine([], [partial]))
    assert expected[0] > 2 * expected[1]
    np.testing.assert_allclose(scales_of(effect.refine([], [moved])), expected, rtol=1e-3)


def test_a_second_search_on_the_same_residuals_changes_nothing():
    columns = uniform(300, 2)
    partial = [residuals_of(columns, np.sin(9 * columns[0]) * columns[1], 0.1)]
    effect = learn(columns, width=64).refine([], partial)
    assert effect.chosen_parameters > 0
    assert effect.refine([], partial) is effect


def test_every_by_level_has_a_say():
    columns = uniform(300, 3)
    partial = [residuals_of(columns, np.sin(7 * columns[j]), 0.2, j) for j in (0, 1)]
    first, second, third = learn(columns, width=128).refine([], partial).scales.values()
    assert third < min(first, second) / 4


def test_merged_cells_choose_scales_as_good_as_the_rows_do():
    columns = uniform(12_000, 2)
    effect = learn(columns, width=96)
    partial = residuals_of(columns, np.sin(12 * columns[0]) * columns[1], 0.5)
    cell, count = effect.cells(columns)
    weights = np.bincount(cell, minlength=count).astype(float)
    target, *means = (
        np.bincount(cell, values, count) / np.maximum(weights, 1)
        for values in (partial.target, *columns)
    )
    spare = ((partial.target - target[cell]) ** 2).sum()
    merged = PartialResiduals(tuple(means), target, weights, 0.25, False, spare, partial.noise_rows)
    start, by_rows, by_cells = (
        ReadoutFit(choice.basis(columns).__getitem__, 96, ReadoutData.of(partial)).value
        for choice in (
            effect,
            effect.refine([], [partial]),
            effect.refine([], [replace(merged, counts=weights)]),
        )
    )
    assert by_cells < by_rows + 1 < start - 50
    assert learn(uniform(50, 3), width=4).cells(uniform(50, 3)) is None


def test_a_very_wide_network_is_searched_on_its_first_units():
    columns = uniform(120, 2)
    partial = residuals_of(columns, np.sin(8 * columns[0]), 0.1)
    first, second = learn(columns, layers=2, width=1500).refine([], [partial]).scales.values()
    assert second < first / 4


HIDDEN = {
    "pairs": lambda x: np.sin(3 * x[3] * x[11]) + 2 * x[20] * x[27],
    "all four": lambda x: 5 * x[3] * x[11] * x[20] * x[27],
    "one bent": lambda x: np.sin(3 * x[3] * x[11]) + 2 * x[11] * x[20] * np.cos(3 * x[27]),
}


@pytest.mark.parametrize("kind", HIDDEN)
def test_four_inputs_with_no_main_effect_are_found_among_32(kind):
    columns = [2 * column - 1 for column in uniform(2500, 32)]
    partial = residuals_of(columns, HIDDEN[kind](columns), 0.3)
    scales = scales_of(learn(columns, width=128, layers=1).refine([], [partial]))
    assert scales[[3, 11, 20, 27]].min() > 3 * np.delete(scales, [3, 11, 20, 27]).max()


def test_no_product_is_found_in_uneven_noise_on_related_inputs():
    generator = np.random.default_rng(0)
    for _ in range(10):
        values = np.exp(generator.standard_normal((500, 8)) + generator.standard_normal((500, 1)))
        assert hidden_inputs(values, values[:, 0] * generator.standard_t(3, 500)) == []


def test_the_mixing_finds_an_oblique_direction():
    columns = uniform(1200, 4)
    direction = np.array([1, -1, 1, 0.5])
    partial = residuals_of(columns, np.sin(6 * direction @ columns), 0.2)
    mixing = learn(columns, width=128, layers=1).refine([], [partial]).input_map.mixing
    # The inputs move z⁰ nearly along one line, each with its own sign.
    assert (mixing @ mixing.T * np.sign(np.outer(direction, direction))).min() > 0.3


def test_a_warp_stretches_its_input_at_a_threshold():
    columns = uniform(1200, 2)
    partial = residuals_of(columns, np.tanh(40 * (columns[0] - 0.7)) * columns[1], 0.1)
    source = learn(columns, width=128).refine([], [partial]).input_map.sources[0]
    rises = np.diff(source.encode(np.array([0.1, 0.2, 0.65, 0.75])))
    assert rises[2] > 5 * rises[0] > 0


def test_a_weak_smooth_signal_seldom_leaves_the_simple_map():
    mixed = 0
    for seed in range(12):
        columns = uniform(200, 4, seed)
        partial = residuals_of(columns, 2 * np.sin(4 * columns[0] * columns[1]), 1, seed)
        effect = learn(columns, width=64).refine([], [partial])
        assert effect.chosen_parameters
        mixed += effect.chosen_parameters > 6
    assert mixed <= 2


def test_a_factor_of_many_levels_has_a_scale_and_no_mixing():
    x, z = uniform(1500, 2)
    columns = [x, z, np.arange(1500) % 150]
    effect = learn(columns, width=128).refine([], [residuals_of(columns, np.sin(9 * (x - z)), 0.2)])
    assert effect.input_map.mixed == (0, 1) and effect.scales["x2"] < effect.scales["x0"] / 10


@pytest.mark.parametrize(("detail", "is_kept"), [(0.0, True), (0.05, False)])
def test_more_rows_start_a_new_search_only_if_the_map_misses(detail, is_kept):
    x, z = columns = uniform(2000, 2)
    smooth = np.sin(4 * x * z)
    first = learn(columns, layers=1, width=128).refine([], [residuals_of(columns, smooth, 0.1)])
    count = 100  # rows in each cell
    merged = residuals_of(
        columns,
        smooth + detail * np.sin(60 * x),
        0.1 / count**0.5,
        1,
        weights=np.full(2000, float(count)),
        scale=0.01,
        spare_squares=0.01 * 2000 * (count - 1),
        noise_rows=2000 * count,
        counts=np.full(2000, count),
    )
    assert first.is_proven and (first.refine([], [merged]) is first) == is_kept
