import numpy as np
import pytest
import pywt
from hypothesis import given, settings
from hypothesis import strategies as st

from nept_gam.backends import HOST
from nept_gam.effects.wavelet_basis import NAMES, interval_wavelets

GRID = (np.arange(1 << 14) + 0.5) / (1 << 14)


def functions(name, u, levels, kept=None):
    basis = interval_wavelets(name)
    kept = np.arange(1 << levels) if kept is None else kept
    return HOST.multiply(basis.rows(u, levels, HOST), basis.table(kept, levels).toarray())


@pytest.mark.parametrize("name", NAMES)
def test_functions_are_orthonormal_and_begin_with_the_polynomials(name):
    values = functions(name, GRID, 6)
    np.testing.assert_allclose(values.T @ values / len(GRID), np.eye(64), atol=3e-4)
    moments = pywt.Wavelet(name).vanishing_moments_psi
    norms = np.sqrt(2 * np.arange(moments) + 1)
    legendre = np.polynomial.legendre.legvander(2 * GRID - 1, moments - 1) * norms
    np.testing.assert_allclose(values[:, :moments], legendre, atol=1e-5)


@pytest.mark.parametrize("name", ["db4", "sym4", "sym8"])
def test_an_inner_function_is_the_wavelet_of_pywavelets(name):
    _, psi, t = pywt.Wavelet(name).wavefun(level=15)
    shift, moments = 7, pywt.Wavelet(name).vanishing_moments_psi
    ours = functions(name, GRID, 6, np.array([32 + moments - 1 + shift]))[:, 0] / np.sqrt(32)
    np.testing.assert_allclose(ours, np.interp(32 * GRID - shift, t, psi), atol=2e-3)


@pytest.mark.parametrize("name", ["haar", "db3", "sym8"])
def test_the_transform_is_the_inner_product_with_the_broken_line(name):
    rng = np.random.default_rng(0)
    u, y = np.sort(rng.random(12)), rng.standard_normal(12)
    expected = functions(name, GRID, 8).T @ np.interp(GRID, u, y) / len(GRID)
    np.testing.assert_allclose(interval_wavelets(name).transform(u, y, 8), expected, atol=3e-3)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(
    st.sampled_from(["haar", "db5", "sym4", "sym8"]),
    st.sets(st.integers(0, 127), min_size=1),
    st.lists(st.floats(0, 1), min_size=1, max_size=20),
)
def test_any_subset_on_a_finer_grid_gives_the_same_functions(name, numbers, places):
    kept, u = np.array(sorted(numbers)), np.sort(places)
    expected = interval_wavelets(name).design(u, 7).toarray()[:, kept]
    np.testing.assert_allclose(functions(name, u, 9, kept), expected, atol=5e-3)
