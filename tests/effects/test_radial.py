"""Radial bases against their definitions. tests/reference holds whole fits to mgcv's."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation

import nept_gam
from nept_gam.effects.radial_kernels import CorrelationKernel, Spherical
from nept_gam.errors import DataError, FormulaError, NeptGamWarning
from tests.effects.penalised_fits import fit_at
from tests.effects.spline_inputs import learn, number

RNG = np.random.default_rng(0)
X, Z, NOISE = RNG.random((3, 200))
Y = np.sin(5 * X) * np.cos(3 * Z) + 0.3 * NOISE
LAT, LON = np.degrees(np.arcsin(2 * X - 1)), 360 * Z - 180
DATA = pd.DataFrame({"x": X, "z": Z, "y": Y, "lat": LAT, "lon": LON})
SEEDED = settings(max_examples=10, derandomize=True, deadline=None)


@pytest.mark.parametrize("m", [1, 2, 3])
def test_a_full_basis_on_a_line_is_the_natural_spline(m):
    x, new = np.sort(X[:12]), np.linspace(X[:12].min(), X[:12].max(), 50)
    effect, ends = learn("s", x, bs="tp", m=m, k=12), [(j, 0.0) for j in range(m, 2 * m - 1)]
    spline = make_interp_spline(x, Y[:12], 2 * m - 1, bc_type=(ends, ends) if ends else None)
    beta = np.linalg.solve(effect.basis([x]), Y[:12])
    assert_allclose(effect.basis([new]) @ beta, spline(new), atol=1e-5)
    far = effect.basis([np.arange(1.0, 7) * 1e3]) @ beta
    assert_allclose(np.diff(far, m), 0, atol=1e-12 * np.abs(far).max())


@pytest.mark.parametrize("m", [1, 2, 3])
def test_the_penalty_is_the_squared_derivative_of_order_m(m):
    effect, grid = learn("s", X, bs="tp", m=m), np.linspace(X.min(), X.max(), 2001)
    slopes, penalty = np.diff(effect.basis([grid]), m, axis=0), effect.penalties[0]
    integrals = slopes.T @ slopes
    assert_allclose(integrals / integrals.max(), np.diag(penalty / penalty.max()), atol=2e-3)


def test_kernels_on_the_sphere_equal_their_series_and_integrals():
    w = np.r_[1e-12, 1e-4, np.linspace(0.02, 1, 15)]
    assert_allclose(Spherical(0)(w.copy(), np), special.spence(w) + 1 - np.pi**2 / 6, atol=1e-14)
    for m in range(1, 5):

        def integrand(t, each, m=m):
            return t**m / np.sqrt(t**2 + 4 * each * (1 - t))

        expected = [integrate.quad(integrand, 0, 1, (each,))[0] - 1 / (m + 1) for each in w[1:]]
        assert_allclose(Spherical(m)(w[1:].copy(), np), expected, atol=1e-9)


@pytest.mark.parametrize(("kind", "nu"), [(2, 1.5), (3, 2.5), (4, 3.5)])
def test_matern_correlations_equal_the_bessel_form(kind, nu):
    r = np.linspace(0.01, 6, 20)
    expected = 2 ** (1 - nu) / special.gamma(nu) * r**nu * special.kv(nu, r)
    assert_allclose(CorrelationKernel(2, kind, 1.0, 1.0)(r**2, np), expected)


def test_a_full_stationary_basis_gives_ordinary_kriging():
    x, z, y = 40 * X[:30], 25 * Z[:30], Y[:30]
    effect = learn("s", x, z, bs="gp", m=(-2, 9, 1.5), k=31)
    basis, penalty = effect.basis([x, z]), effect.penalties[0]
    prior = basis[:, :-1] / penalty[:-1] @ basis[:, :-1].T
    expected = np.exp(-((np.hypot(x - x[:, None], z - z[:, None]) / 9) ** 1.5))
    assert_allclose(prior / prior[0, 0], expected, atol=1e-7)
    weights = np.linalg.inv(prior + np.eye(30))
    mean = weights.sum(axis=0) @ y / weights.sum()
    assert_allclose(fit_at(effect, [x, z], y, [1]), mean + prior @ weights @ (y - mean))


def test_a_very_smooth_correlation_stays_accurate_when_the_curve_is_rough():
    truth = np.sin(20 * X)
    model = nept_gam.fit('y ~ s(x, bs="gp", m=c(2, 0, 2))', DATA.assign(y=truth + 0.3 * NOISE))
    assert np.std(model.predict() - truth) < 0.3


@SEEDED
@given(st.floats(1e-6, 1e6), st.floats(0, 6.3), st.sampled_from(["ds", "gp"]))
def test_a_fit_depends_on_neither_unit_nor_direction(unit, angle, bs):
    x, z = unit * Rotation.from_euler("z", angle).apply(np.c_[X, Z, Z])[:, :2].T
    formula = f'y ~ s(x, z, bs="{bs}", m={"c(1, 0.5)" if bs == "ds" else 3}, k=15)'
    turned = nept_gam.fit(formula, DATA.assign(x=x, z=z)).predict()
    assert_allclose(turned, nept_gam.fit(formula, DATA).predict(), atol=1e-4)


@SEEDED
@given(st.integers(0, 99), st.integers(-2, 4))
def test_a_fit_on_the_sphere_is_the_same_about_any_pole(seed, m):
    north, east = np.radians([LAT, LON])
    points = np.c_[np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    x, y, z = Rotation.random(random_state=seed).apply(points).T
    turned = DATA.assign(lat=np.degrees(np.arcsin(z)), lon=np.degrees(np.arctan2(y, x)) % 360)
    fits = [nept_gam.fit(f'y ~ s(lat, lon, bs="sos", m={m}, k=16)', d) for d in (DATA, turned)]
    assert_allclose(fits[0].predict(), fits[1].predict(), atol=1e-4)


def test_the_date_line_and_the_poles_are_no_edge():
    model = nept_gam.fit('y ~ s(lat, lon, bs="sos", k=20)', DATA)
    new = {"lat": [10, 10, 90, 90, -90, -90, 0, 0], "lon": [180, -180, 0, 77, 5, 200, 350, -10]}
    table = model.get_prediction(new).summary_frame()
    assert not table.extrapolated.any()
    pairs = table.drop(columns="extrapolated").to_numpy().reshape(4, 2, -1)
    assert_allclose(pairs[:, 0], pairs[:, 1], atol=1e-6)


@pytest.mark.parametrize(
    "term", ['s(lat, lon, bs="sos")', 'te(lat, lon, x, d=c(2, 1), bs=c("sos", "cr"), k=c(8, 3))']
)
def test_a_place_is_marked_by_its_distance_from_the_rows(term):
    pacific = DATA.assign(lat=20 * NOISE - 30, lon=(350 + 20 * Z) % 360 - 180)
    model = nept_gam.fit(f"y ~ {term}", pacific)
    new = {"lat": [-20, -20, -20, 20], "lon": [180, 185, 0, 180], "x": [0.5] * 4}
    with pytest.warns(NeptGamWarning, match="'lat' and 'lon' give a place far from any"):
        marks = model.get_prediction(new).summary_frame().extrapolated
    assert marks.tolist() == [False, False, True, True]
    assert not model.get_prediction(pacific).summary_frame().extrapolated.any()
    with pytest.raises(DataError, match=r"'lat' holds 95.*from -90 to 90"):
        model.predict(new | {"lat": [95] * 4})


def test_shrinkage_removes_a_useless_input_and_keeps_a_line():
    data = DATA.assign(y=2 * X + RNG.permutation(NOISE))
    shrunk, plain = (
        nept_gam.fit(f'y ~ s(x, bs="{bs}") + s(z, bs="{bs}", sp=1e8)', data).summary().smooth.edf
        for bs in ("ts", "tp")
    )
    assert shrunk["s(z)"] < 0.01 and plain["s(z)"] > 0.99 and shrunk["s(x)"] > 0.99


def test_without_its_polynomials_it_is_the_rest_of_the_whole_spline():
    parts = nept_gam.fit("y ~ x + z + s(x, z, m=c(2, 0), k=15)", DATA)
    assert_allclose(parts.predict(), nept_gam.fit("y ~ s(x, z, k=15)", DATA).predict(), atol=1e-5)
    assert abs(parts.predict(type="terms")["s(x, z)"].mean()) < 1e-10


def test_too_low_an_order_gives_the_usual_one_as_in_mgcv():
    with pytest.warns(NeptGamWarning, match=r'm=2 in place of 1.*bs="ds", m=c\(1, 0.5\)'):
        low = learn("s", X, Z, m=1)
    assert_allclose(low.basis([X, Z]), learn("s", X, Z).basis([X, Z]))


def test_the_knots_are_those_given_or_at_most_as_many_as_asked():
    assert len(learn("s", X, Z, xt={"max.knots": 60, "seed": 3}).knots) == 60
    x = np.random.default_rng(1).random(2100)
    assert len(learn("s", x, bs="tp", xt={"max.knots": 3000}).knots) == 2100
    effect = learn("s", number(X, knots=np.array([0.9, 0.1, 0.3, 0.5])), bs="tp")
    assert_allclose(effect.axes[0](np.array([0.1, 0.3, 0.5, 0.9])), effect.knots[:, 0])
    assert effect.basis([X]).shape[1] == 4
    # Two are the ends of another term's cycle.
    assert len(learn("s", number(X, knots=np.array([0.0, 1])), bs="tp").knots) == len(X)


@pytest.mark.parametrize("term", ['s(x, bs="gp")', 's(lat, lon, bs="sos", k=16)', "s(x, m=1)"])
def test_a_few_group_centres_give_nearly_the_fit_of_all_the_points(term):
    few, all_points = (
        nept_gam.fit(f"y ~ {term[:-1]}, xt=list(max.knots={most}))", DATA).get_prediction()
        for most in (100, 200)
    )
    gaps = (few.predicted_mean - all_points.predicted_mean) / all_points.se_mean
    assert 0 < np.sqrt(np.mean(gaps**2)) < 0.5


@pytest.mark.parametrize(
    ("term", "knots", "message"),
    [
        ("s(x, m=7)", None, "over the limit of 6"),
        ("s(x, m=1.5)", None, "whole number"),
        ('s(x, m="2")', None, "m takes up to 2 numbers"),
        ("s(x, m=c(2, 1))", None, "can only be 0"),
        ('s(x, bs="ts", m=c(2, 0))', None, "can only be 0"),
        ("s(x, m=3, k=3)", None, "at least 4"),
        ("s(I(1 * (x > 0.5)), m=c(2, 0))", None, "too few values"),
        ("s(x, z, xt=list(knots=5))", None, "only max.knots and seed"),
        ("s(x, z, xt=list(max.knots=20))", None, "less than k=30"),
        ("s(x, z, xt=list(max.knots=1e6))", None, "limit of 10,000"),
        ("s(x, z, k=5)", {"x": X[:9]}, "as many for each of 'x' and 'z'"),
        ("s(x, z, k=10)", {"x": X[:9], "z": Z[:9]}, "9 distinct knots for k=10"),
        ('s(x, z, bs="ds", m=c(1, 0))', None, "s must be 0.5, not 0"),
        ('s(x, z, bs="ds", m=c(2, 0.3))', None, "one of -0.5, 0, 0.5"),
        ('s(x, bs="gp", m=6)', None, r"1 \(spherical\)"),
        ('s(x, bs="gp", m=c(2, 1, 3))', None, "at most 2"),
        ('s(x, bs="gp", m=c(3, 1, 2))', None, r"power in m=c\(2"),
        ('s(x, bs="gp", m=c(3, 1e9))', None, "out of all proportion"),
        ('s(lon, lat, bs="sos")', None, "'lon' holds .* The latitude comes first"),
        ('s(lat, I(9 * lon), bs="sos")', None, "from -180 to 360"),
        ('s(lat, lon, bs="sos", k=5)', {"lat": LON[:9], "lon": LAT[:9]}, "among its knots"),
        ('s(lat, bs="sos")', None, "a latitude and then a longitude"),
        ('s(lat, lon, bs="sos", m=5)', None, "limit of 4"),
    ],
)
def test_refusals(term, knots, message):
    with pytest.raises(FormulaError, match=message):
        nept_gam.fit(f"y ~ {term}", DATA, knots=knots)
