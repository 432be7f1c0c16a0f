"""Derivatives by Taylor series, against differences of the next lower ones."""

from itertools import combinations_with_replacement

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from nept_gam.backends import HOST
from nept_gam.numerics.jets import Jet


def expression(a, b, c):
    inner = (a * b - 2 * c).exp() / (3 + a * a) + (1 - b).softplus().power(1.5)
    return (inner.log() * c + (c * c).log1p()).where(np.array([True, False]), 1 / (2 + b) - a)


def series(point, order, varied=range(3)):
    return expression(*Jet.variables([np.full(2, x) for x in point], varied, order, HOST))


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1.5, 1.5), min_size=3, max_size=3))
def test_values_and_three_derivatives(point):
    a, b, c = point = np.array(point)
    inner = np.exp(a * b - 2 * c) / (3 + a * a) + np.logaddexp(0, 1 - b) ** 1.5
    wanted = [np.log(inner) * c + np.log1p(c * c), 1 / (2 + b) - a]
    np.testing.assert_allclose(series(point, 0).value, wanted, 1e-12, 1e-14)
    for order in (1, 2, 3):
        for first, *rest in combinations_with_replacement(range(3), order):
            step = 1e-5 * np.eye(3)[first]
            up, down = (series(point + s, order - 1).derivative(*rest) for s in (step, -step))
            found = series(point, 3).derivative(*rest, first)
            np.testing.assert_allclose(found, (up - down) / 2e-5, 1e-6, 1e-6)


def test_a_constant_has_no_terms():
    whole, part = series([0.3, 0.2, 0.1], 2), series([0.3, 0.2, 0.1], 2, [1])
    assert set(part.terms) == {(), (1,), (1, 1)}
    np.testing.assert_allclose(part.derivative(1, 1), whole.derivative(1, 1), 1e-14)
