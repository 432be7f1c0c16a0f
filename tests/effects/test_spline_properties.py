"""What holds for every spline, harmonic, tensor and random effect."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline, RBFInterpolator

from nept_gam.backends import HOST
from tests.effects.penalised_fits import fit_at, fit_by_reml, penalty_matrices
from tests.effects.spline_inputs import factor, learn, number

RNG = np.random.default_rng(0)
X, Z, W = RNG.random((3, 150))
G = RNG.integers(0, 4, 150)
Y = np.sin(5 * X) + Z + RNG.normal(size=150)
TERMS = [
    ("s", [X], {}),
    ("s", [X], {"bs": "ps"}),
    ("s", [X], {"bs": "tp"}),
    ("s", [X], {"bs": "cc", "period": 0.7}),
    ("s", [X], {"bs": "cs"}),
    ("s", [X], {"bs": "bs"}),
    ("s", [X], {"bs": "bs", "m": (4, 3, 1)}),
    ("s", [X], {"bs": "cp", "period": 0.7}),
    ("s", [X], {"bs": "ad", "k": 12, "m": 3}),
    ("s", [X], {"bs": "ad", "k": 12, "m": 3, "xt": {"bs": "cc"}, "period": 0.7}),
    ("fourier", [X], {"period": 0.7}),
    ("s", [X, Z], {}),
    ("s", [G, X], {"bs": "fs"}),
    ("te", [X, Z, W], {"k": 3}),
    ("ti", [X, Z], {"bs": ("ps", "tp")}),
    ("te", [X, Z], {"bs": ("cs", "bs")}),
    ("ti", [X, Z], {"bs": ("cp", "cs"), "period": 0.7}),
    ("te", [G, X], {"bs": ("re", "cr")}),
]


def dense(matrix, size):
    if matrix is None:
        return np.eye(size)
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def assert_consistent(effect, columns):
    """R T is the basis, and the diagonal form is that of the penalties."""
    basis, rows, form = effect.basis(columns), effect.rows(columns, HOST), effect.diagonal_form()
    assert np.isfinite(basis).all()
    product = HOST.expand(rows) @ dense(effect.table, rows.size)
    np.testing.assert_allclose(product, basis, atol=1e-6 * np.abs(basis).max())
    rotation = dense(form.rotation, basis.shape[1])
    assert form.diagonals.shape == (len(effect.penalties), basis.shape[1])
    for penalty, diagonal in zip(penalty_matrices(effect), form.diagonals, strict=True):
        rotated = rotation.T @ penalty @ rotation
        np.testing.assert_allclose(rotated, np.diag(diagonal), atol=1e-9 * diagonal.max())


@pytest.mark.parametrize(("name", "columns", "options"), TERMS)
class TestEveryTerm:
    def test_is_consistent(self, name, columns, options):
        assert_consistent(learn(name, *columns, **options), columns)

    @pytest.mark.parametrize(("shift", "unit"), [(1e9, 1), (0, 1e-9)])
    def test_ignores_units_and_row_order(self, name, columns, options, shift, unit):
        expected = fit_at(learn(name, *columns, **options), columns, Y, [1, 2, 3])
        moved = [(each if each is G else each * unit + shift)[::-1] for each in columns]
        if "period" in options:
            options = {**options, "period": options["period"] * unit}
        fitted = fit_at(learn(name, *moved, **options), moved, Y[::-1], [1, 2, 3])
        np.testing.assert_allclose(fitted[::-1], expected, atol=1e-4)

    def test_ignores_the_batch(self, name, columns, options):
        effect = learn(name, *columns, **options)
        whole = effect.basis(columns)
        np.testing.assert_allclose(effect.basis([c[7:8] for c in columns]), whole[7:8], atol=1e-8)
        assert effect.basis([c[:0] for c in columns]).shape == (0, whole.shape[1])

    @pytest.mark.parametrize("count", [1, 2, 3])
    def test_takes_few_values(self, name, columns, options, count):
        columns = [np.floor(X * count) / 4 if each is X else each for each in columns]
        effect = learn(name, *columns, **options)
        assert_consistent(effect, columns)
        if len(columns) == 1:
            assert f"({count} distinct value" in effect.description


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.sets(st.integers(0, 60), min_size=4, max_size=12), st.booleans())
def test_cubic_splines_and_their_penalty_match_scipy(values, cyclic):
    x = np.array(sorted(values), dtype=float)
    effect = learn("s", x, k=20, **({"bs": "cc", "period": 61} if cyclic else {}))
    if "warped" in effect.description:
        return
    knots = np.append(x, x[0] + 61) if cyclic else x
    heights = np.eye(len(x))[np.arange(len(knots)) % len(x)]
    oracle = CubicSpline(knots, heights, bc_type="periodic" if cyclic else "natural")
    grid = np.linspace(knots[0], knots[-1], 20_001)
    np.testing.assert_allclose(effect.basis([grid[::97]]), oracle(grid[::97]), atol=1e-9)
    curvature = oracle((grid[1:] + grid[:-1]) / 2, 2)
    exact, (penalty,) = curvature.T @ curvature, effect.penalties
    np.testing.assert_allclose(penalty / penalty.max(), exact / exact.max(), atol=1e-4)


@pytest.mark.parametrize("bs", ["cr", "ps", "tp"])
@pytest.mark.parametrize(("edge", "outward"), [(X.min(), -1), (X.max(), 1)])
def test_extrapolation_follows_the_tangent(bs, edge, outward):
    if bs == "ps":
        edge += outward * 0.001 * np.ptp(X)  # its knots reach a little beyond the data
    near, nearby, far = learn("s", X, bs=bs).basis([edge + outward * np.array([0, 1e-6, 5])])
    np.testing.assert_allclose((far - near) / 5, (nearby - near) / 1e-6, rtol=0.01, atol=0.01)


def test_harmonics_are_cosines_and_sines_penalised_by_curvature():
    effect = learn("fourier", X, period=0.3, k=40)
    angles = 2 * np.pi * (X - X.min())[:, None] / 0.3 * np.arange(1, 41)
    np.testing.assert_allclose(effect.basis([X])[:, ::2], np.cos(angles), atol=1e-10)
    np.testing.assert_allclose(effect.basis([X])[:, 1::2], np.sin(angles), atol=1e-10)
    np.testing.assert_array_equal(effect.penalties[0][:6], [1, 1, 16, 16, 81, 81])


def test_dates_take_a_period_with_a_unit():
    seconds = 1.7e9 + 3600.0 * np.arange(100_000)
    effect = learn("s", number(seconds, is_time=True), bs="cc", k=30, period="1D")
    assert effect.description == "cc, k=25 (24 distinct values)"
    np.testing.assert_allclose(effect.basis([seconds[:48]]), np.tile(np.eye(24), (2, 1)), atol=1e-9)


@pytest.mark.parametrize(
    ("columns", "kernel", "degree"), [([X, Z], "thin_plate_spline", 1), ([X, Z, W], "cubic", 2)]
)
def test_a_full_thin_plate_basis_interpolates_as_scipy_does(columns, kernel, degree):
    known, new = [c[:40] for c in columns], [c[40:] for c in columns]
    effect = learn("s", *known, k=40)
    oracle = RBFInterpolator(np.column_stack(known), Y[:40], kernel=kernel, degree=degree)
    fitted = effect.basis(new) @ np.linalg.solve(effect.basis(known), Y[:40])
    np.testing.assert_allclose(fitted, oracle(np.column_stack(new)), atol=1e-7)


def test_thin_plate_knots_on_large_data_ignore_row_order():
    x, z = np.random.default_rng(1).random((2, 2500))
    forward, backward = learn("s", x, z), learn("s", x[::-1], z[::-1])
    np.testing.assert_allclose(forward.basis([X, Z]), backward.basis([X, Z]), atol=1e-9)


def test_thin_plate_merges_points_that_differ_by_rounding():
    x = np.tile([0.3, 0.1 + 0.2, 1, 2], 5)
    assert learn("s", x, bs="tp").basis([x]).shape == (20, 3)


def test_thin_plate_evaluates_repeated_points_once():
    effect = learn("s", np.tile(X, 5), np.tile(Z, 5))
    assert effect.rows_repeat
    columns = [np.tile(X, 2), np.tile(Z, 2)]
    expected = replace(effect, rows_repeat=False).basis(columns)
    np.testing.assert_allclose(effect.basis(columns), expected, atol=1e-9)


@pytest.mark.parametrize("name", ["te", "ti"])
@pytest.mark.parametrize(
    ("margin", "options"),
    [("fourier", {"period": 1, "k": 2}), ("wav", {"levels": 4}), ("nn", {"width": 16})],
)
def test_any_effect_can_be_a_margin(name, margin, options):
    effect = learn(name, X, number(Z, margin=learn(margin, Z, **options)), k=3)
    assert_consistent(effect, [X, Z])
    form = effect.diagonal_form()
    free = (effect.basis([X, Z]) @ dense(form.rotation, 0))[:, ~form.diagonals.any(axis=0)]
    residual = X - free @ np.linalg.lstsq(free, X)[0]
    assert (np.abs(residual).max() < 1e-8) == (name == "te")


def test_an_interaction_has_no_main_effects():
    x, z = (each.ravel() for each in np.meshgrid(X[:9], Z[:8]))
    basis = learn("ti", x, z).basis([x, z]).reshape(8, 9, -1)
    assert np.abs(basis.mean(axis=0)).max() < 1e-12
    assert np.abs(basis.mean(axis=1)).max() < 1e-12


def test_many_margins_keep_the_rows_small():
    columns = list(np.random.default_rng(2).random((6, 60)))
    effect = learn("te", *columns, k=3)
    assert effect.rows(columns, HOST).size == 3**6
    np.testing.assert_allclose(effect.basis(columns), effect.rows(columns, HOST).values, atol=1e-10)


def test_random_slopes_on_many_levels_store_one_value_a_row():
    groups = np.arange(50_000)
    effect = learn("s", factor(groups), np.cos(groups), bs="re")
    rows = effect.rows([groups[5:8], np.array([1.0, 2.0, 3.0])], HOST)
    assert (rows.start.tolist(), rows.values.tolist()) == ([5, 6, 7], [[1], [2], [3]])
    assert (effect.table, effect.diagonal_form().rotation, effect.group_inputs) == (
        None,
        None,
        (0,),
    )


@pytest.mark.parametrize("kind", ["outlier", "skew", "stray code"])
@pytest.mark.parametrize(
    ("name", "other", "options"),
    [
        ("s", None, {}),
        ("s", None, {"bs": "ps"}),
        ("s", None, {"bs": "tp"}),
        ("s", "z", {}),
        ("te", "z", {"k": (8, 3)}),
        ("s", "g", {"bs": "fs"}),
    ],
)
def test_outliers_and_skew_keep_the_curve(kind, name, other, options):
    rng = np.random.default_rng(3)
    if kind == "outlier":
        x = np.append(rng.random(399), 9999)
        truth = np.sin(2 * np.pi * x)
    elif kind == "stray code":
        x = np.append(rng.integers(1, 6, 399), 9999.0)
        truth = np.sin(x)
    else:
        x = np.exp(rng.normal(0, 2.5, 400))
        truth = np.tanh(np.log(x) / 2)
    columns = {None: [x], "z": [x, rng.random(400)], "g": [x, np.arange(400) % 2]}[other]
    effect = learn(name, *columns, **options)
    fitted = fit_by_reml(effect, columns, truth + rng.normal(0, 0.2, 400))
    assert "warped input" in effect.description
    assert np.sqrt(np.mean((fitted - truth) ** 2)) < 0.08
