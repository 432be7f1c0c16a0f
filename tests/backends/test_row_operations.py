"""Every backend's operations on local rows, against dense algebra."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import PPoly

from nept_gam.backends import Cross, Piecewise, Rows, choose_backend

quick = settings(
    max_examples=30,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)

# (dense, runs of adjacent columns, their length, columns to spare)
shapes = st.tuples(st.booleans(), st.integers(1, 3), st.integers(1, 9), st.integers(0, 30))
counts = st.sampled_from([1, 2, 33, 700])
seeds = st.integers(0, 2**32)
SPLINE, WIDE, WIDE_DENSE = (False, 1, 4, 12), (False, 2, 51, 2), (True, 1, 101, 0)


@pytest.fixture(
    params=["arrays", "compiled", "stand-in", pytest.param("gpu", marks=pytest.mark.gpu)]
)
def backend(request):
    if request.param == "stand-in":
        request.getfixturevalue("stand_in_gpu")
    device = "cpu" if request.param in ("arrays", "compiled") else "cuda"
    return choose_backend(device, 10**6 * (request.param == "compiled"))


def draw(shape, count, rng, backend):
    """Rows on the device, and the same matrix written out."""
    dense, runs, length, spare = shape
    values = rng.standard_normal((count, runs * length))
    if dense:
        values = values.astype(np.float32 if spare % 2 else float)
        return Rows.dense(backend.to_device(values)), values.astype(float)
    offsets = ((length + 2) * np.arange(runs)[:, None] + np.arange(length)).ravel()
    start = rng.integers(spare + 1, size=count)
    start = np.sort(start) if spare % 2 else start
    matrix = np.zeros((count, offsets[-1] + 1 + spare))
    np.put_along_axis(matrix, start[:, None] + offsets, values, axis=1)
    rows = Rows(backend.to_device(values), backend.to_device(start), offsets, matrix.shape[1])
    return rows, matrix


def in_float64(rows):
    """As in a pass, where only `multiply` and one side of a sum may meet float32."""
    return replace(rows, values=rows.values.astype(float))


def check(backend, found, expected):
    assert_allclose(backend.to_host(found), expected, rtol=1e-11, atol=1e-11)


@quick
@given(shapes, counts, st.sampled_from([1, 2, 7]), seeds)
def test_multiply_and_expand(backend, shape, count, columns, seed):
    rng = np.random.default_rng(seed)
    rows, matrix = draw(shape, count, rng, backend)
    right = rng.standard_normal((columns, rows.size))
    check(backend, backend.multiply(rows, backend.to_device(right).T), matrix @ right.T)
    check(backend, backend.expand(rows), matrix)


@quick
@given(shapes, shapes, st.sampled_from([0, 1, 33]), seeds)
def test_product(backend, first, second, count, seed):
    rng = np.random.default_rng(seed)
    (a, A), (b, B) = (draw(shape, count, rng, backend) for shape in (first, second))
    expected = np.einsum("ij,ik->ijk", A, B).reshape(count, a.size * b.size)
    check(backend, backend.expand(backend.product(a, b)), expected)


@quick
@given(shapes, st.none() | shapes, counts, st.sampled_from([None, 0, -1]), seeds)
@example(SPLINE, SPLINE, 5000, 0, 0)
@example(SPLINE, (False, 1, 4, 500), 700, None, 0)
@example(WIDE, None, 40, 0, 0)
@example(WIDE_DENSE, WIDE, 40, -1, 0)
@example(WIDE_DENSE, None, 40, 0, 0)
def test_add_cross(backend, first, second, count, least_weight, seed):
    rng = np.random.default_rng(seed)
    a, A = draw(first, count, rng, backend)
    a = in_float64(a)
    b, B = (a, A) if second is None else draw(second, count, rng, backend)
    w = np.ones(count) if least_weight is None else rng.uniform(least_weight, 2, count)
    before = rng.standard_normal(a.size * b.size)
    out = backend.to_device(before.copy())
    backend.add_cross(a, b, None if least_weight is None else backend.to_device(w), out, b.size)
    check(backend, out, before + ((A.T * w) @ B).ravel())


@quick
@given(shapes, shapes, counts, seeds)
@example(SPLINE, SPLINE, 5000, 0)
@example(WIDE, WIDE, 40, 0)
@example(WIDE_DENSE, WIDE, 40, 0)
def test_add_quadratic(backend, first, second, count, seed):
    rng = np.random.default_rng(seed)
    (a, A), (b, B) = (draw(shape, count, rng, backend) for shape in (first, second))
    M, before = rng.standard_normal((a.size, b.size)), rng.standard_normal(count)
    out = backend.to_device(before.copy())
    backend.add_quadratic(in_float64(a), b, backend.to_device(M.ravel()), b.size, out)
    check(backend, out, before + ((A @ M) * B).sum(axis=1))


@pytest.mark.parametrize("shape", [(False, 1, 4, 300), (False, 3, 8, 301), WIDE])
def test_sums_kept_as_a_band(backend, shape):
    rng = np.random.default_rng(0)
    rows, R = draw(shape, 2500 if shape[1:3] == (1, 4) else 200, rng, backend)
    reach = int(rows.offsets[-1])
    band = backend.xp.zeros(rows.size * (2 * reach + 1))
    backend.add_cross(rows, rows, None, band[reach:], 2 * reach)
    gram = np.pad(R.T @ R, ((0, 0), (reach, reach)))
    check(backend, band, np.ravel([row[i : i + 2 * reach + 1] for i, row in enumerate(gram)]))
    out = backend.xp.zeros(len(R))
    backend.add_quadratic(rows, rows, band[reach:], 2 * reach, out)
    check(backend, out, ((R @ R.T) ** 2).sum(axis=1))


@quick
@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 9), seeds)
def test_piecewise(backend, count, terms, width, seed):
    rng = np.random.default_rng(seed)
    breaks = np.cumsum(rng.lognormal(0, 2, count + 1))
    coefficients = rng.standard_normal((count, terms, width))
    pieces = Piecewise(breaks, coefficients, np.arange(count), count + width - 1)
    outside = breaks[[0, -1]] + np.diff(breaks)[[0, -1]] * [-1, 1]
    x = np.r_[rng.uniform(breaks[0], breaks[-1], 400), breaks, np.nextafter(breaks, 0), outside]
    scaled = coefficients / np.diff(breaks)[:, None, None] ** np.arange(terms)[:, None]
    rows = backend.piecewise(backend.to_device(np.c_[x, x])[:, 0], pieces)
    check(backend, rows.values, PPoly(scaled.transpose(1, 0, 2)[::-1], breaks)(x))
    check(backend, rows.start, (x[:, None] >= breaks[1:-1]).sum(axis=1))


@pytest.mark.parametrize(("axes", "degree"), [(1, 0), (1, 7), (2, 1), (2, 5), (3, 6)])
def test_chebyshev(backend, axes, degree):
    points = np.random.default_rng(0).uniform(-1, 1, (axes, 50))
    powers = [each for each in np.ndindex(*[degree + 1] * axes) if sum(each) <= degree]
    expected = np.cos(np.arccos(points).T[:, None, :] * powers).prod(axis=2)
    check(backend, backend.chebyshev(list(map(backend.to_device, points)), degree), expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_add_crosses_of_every_pair_together(backend, weighted):
    rng, count = np.random.default_rng(0), 3000
    kinds = [SPLINE, (False, 1, 4, 7), (True, 1, 1, 0), (False, 1, 1, 5), (True, 1, 4, 0)]
    parts = [
        draw(shape, count, rng, backend) for shape in [*kinds, (False, 2, 2, 3), (True, 1, 3, 0)]
    ]
    w = rng.uniform(-1, 2, count) if weighted else np.ones(count)
    weights, pairs = backend.to_device(w) if weighted else None, list(product(parts, parts))
    outs = [backend.xp.ones(a.size * b.size) for (a, _), (b, _) in pairs]
    backend.add_crosses(
        [
            Cross(a, b, weights, out, b.size)
            for ((a, _), (b, _)), out in zip(pairs, outs, strict=True)
        ]
    )
    for ((_, A), (_, B)), out in zip(pairs, outs, strict=True):
        check(backend, out, 1 + ((A.T * w) @ B).ravel())


def test_cholesky_solves_and_inverts(backend):
    root = np.random.default_rng(0).standard_normal((30, 12))
    matrix = root.T @ root
    factor = backend.cholesky(backend.to_device(matrix))
    for right in (root[0], root[:3].T):
        on_device = backend.to_device(right.copy())
        check(backend, backend.cholesky_solve(factor, on_device), np.linalg.solve(matrix, right))
        check(backend, on_device, right)
    check(backend, backend.cholesky_inverse(factor), np.linalg.inv(matrix))


def test_cholesky_notices_an_indefinite_matrix(backend):
    assert backend.cholesky(backend.to_device(np.array([[1.0, 2.0], [2.0, 1.0]]))) is None
