"""The REML criterion of the input scales, its gradient, and the search."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import null_space
from scipy.optimize import minimize_scalar

import nept_gam
from nept_gam.effects.base import PartialResiduals
from nept_gam.effects.network_layers import ScaledLayers
from nept_gam.effects.network_reml import ReadoutData, ReadoutFit
from nept_gam.effects.network_scales import Objective
from tests.effects.test_network import learn, uniform


def residuals_of(columns, signal, noise, seed=0, **changes):
    rows = len(columns[0])
    target = signal + noise * np.random.default_rng(seed + 100).standard_normal(rows)
    return replace(
        PartialResiduals(tuple(columns), target, np.ones(rows), noise**2, False, 0.0, rows - 1),
        **changes,
    )


def awkward_problem(rows, act, known):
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
    effect = learn(columns, act=act, layers=2, width=60)
    sample = ReadoutData.of(partial, effect.sources)
    return (
        effect,
        partial,
        lambda s: ReadoutFit(ScaledLayers(effect.layers, effect.sources, s), sample),
    )


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("rows", [40, 150])
def test_criterion_is_the_restricted_likelihood(rows, known):
    effect, partial, trial = awkward_problem(rows, "cos", known)
    roots = np.sqrt(partial.weights)
    contrasts = null_space(np.column_stack([np.ones(rows), partial.shared]).T * roots).T * roots
    block, target = contrasts @ effect.basis(partial.columns), contrasts @ partial.target

    def criterion(log_penalty):
        covariance = np.eye(len(target)) + block @ block.T / np.exp(log_penalty)
        squares = target @ np.linalg.solve(covariance, target) + partial.spare_squares
        misfit = squares / partial.scale if known else partial.noise_rows * np.log(squares)
        return (np.linalg.slogdet(covariance)[1] + misfit) / 2

    expected = minimize_scalar(criterion, bounds=(-12, 5)).fun - criterion(50)
    assert trial(effect.input_scales).value == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("act", ["cos", "relu", "tanh"])
@pytest.mark.parametrize(("rows", "known"), [(40, False), (40, True), (600, False), (150, True)])
def test_gradient_matches_finite_differences(rows, known, act):
    trial = awkward_problem(rows, act, known)[2]
    scales = np.array([0.9, 0.4, 1.3])
    differences = [
        (trial(scales * np.exp(step)).value - trial(scales / np.exp(step)).value) / 2e-7
        for step in 1e-7 * np.eye(3)
    ]
    np.testing.assert_allclose(trial(scales).gradient(), differences, atol=0.01, rtol=1e-3)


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
    scales = np.array(effect.input_scales)
    assert scales[[2, 3, 5]].max() < scales[[0, 1, 4]].min() / 3
    assert 2 < effect.chosen_parameters <= 6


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
    expected = effect.refine([], [partial]).input_scales
    assert expected[0] > 2 * expected[1]
    np.testing.assert_allclose(effect.refine([], [moved]).input_scales, expected, rtol=1e-3)


def test_a_second_search_on_the_same_residuals_changes_nothing():
    columns = uniform(300, 2)
    partial = [residuals_of(columns, np.sin(9 * columns[0]) * columns[1], 0.1)]
    effect = learn(columns, width=64).refine([], partial)
    assert effect.chosen_parameters > 0
    assert effect.refine([], partial) is effect


def test_every_by_level_has_a_say():
    columns = uniform(300, 3)
    partial = [residuals_of(columns, np.sin(7 * columns[j]), 0.2, j) for j in (0, 1)]
    first, second, third = learn(columns, width=128).refine([], partial).input_scales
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
    # A finite network's criterion has several nearly equal optima, so compare its values.
    objective = Objective(effect.layers, effect.sources, [partial])
    start, by_rows, by_cells = (
        objective.at(np.log(choice.input_scales)).value
        for choice in (effect, effect.refine([], [partial]), effect.refine([], [merged]))
    )
    assert by_cells < by_rows + 1 < start - 50
    assert learn(uniform(50, 3), width=4).cells(uniform(50, 3)) is None


def test_a_very_wide_network_is_searched_on_its_first_units():
    columns = uniform(120, 2)
    partial = residuals_of(columns, np.sin(8 * columns[0]), 0.1)
    first, second = learn(columns, layers=2, width=1500).refine([], [partial]).input_scales
    assert second < first / 4
