"""Traced NumPy code, run in onnxruntime, against the same code on plain arrays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from nept_gam.export.tracing import control, functions, graph
from nept_gam.export.tracing.arrays import Traced
from nept_gam.formula.expression import ELEMENTWISE
from tests.export.support import session_of

SIZES = np.r_[np.geomspace(1e-12, 30, 200), 0.5, 1, 1.5, 2, 2.5, 1e9, 1e200]
VALUES = np.r_[-SIZES, -0.0, 0.0, SIZES]


def in_graph(function, *arrays):
    with graph.new_scope(is_root=True) as root:
        names = [f"x{j}" for j in range(len(arrays))]
        inputs = [Traced(graph.placeholder((graph.ROWS,), float, name)) for name in names]
        root.count = control.length(inputs[0]).node
        root.outputs = [function(*inputs).node]
    session = session_of(graph.as_onnx(root, ["y"]).SerializeToString())
    return session.run(None, dict(zip(names, arrays, strict=True)))[0]


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_every_function_of_a_formula(name):
    count, function = ELEMENTWISE[name]
    x = VALUES[abs(VALUES) < 100] if name in ("cos", "tan", "//") else VALUES
    arrays = [x, np.random.default_rng(0).permutation(x)][:count]
    with np.errstate(all="ignore"):
        expected = function(*arrays)
    found, kept = in_graph(function, *arrays), np.isfinite(expected)
    np.testing.assert_allclose(
        found[kept], expected[kept], rtol=1e-12, atol=1e-14 * (name == "cos")
    )
    assert not np.isfinite(found[~kept]).any()


@pytest.mark.parametrize(
    "function, low, high",
    [
        (special.ndtr, -35, 9),
        (special.log_ndtr, -35, 9),
        (special.gammaln, 0.5, 1.9),
        (lambda x: special.kve(x, 0.25), -0.5, 50),
    ],
)
def test_the_special_functions_of_the_families(function, low, high):
    x = np.linspace(low, high, 500)
    np.testing.assert_allclose(in_graph(function, x), function(x), rtol=1e-11)


def test_logarithms_are_exact_at_powers():
    powers = np.arange(-5.0, 20)
    np.testing.assert_array_equal(in_graph(np.log10, 10 ** powers[5:]), powers[5:])
    np.testing.assert_array_equal(in_graph(np.log2, 2**powers), powers)


def test_no_constant_is_rounded_to_single_precision():
    x = np.array([0.0, 1.0])
    for step in (lambda x: x + 1e-100, lambda x: x - 1e-100, lambda x: x * (1 + 1e-9)):
        np.testing.assert_array_equal(in_graph(lambda x, step=step: -step(-x), x), -step(-x))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e6, 1e6, width=32), max_size=40), st.sampled_from(["left", "right"]))
def test_a_guided_search_is_numpys(values, side):
    values = np.sort(values)
    x = np.r_[values, np.nextafter(values, 9e9), np.nextafter(values, -9e9), -9e9, 9e9]
    found = functions.searchsorted(values, x, side)
    np.testing.assert_array_equal(found, np.searchsorted(values, x, side))


@pytest.mark.parametrize("function", [lambda x: x - x.max(), lambda x: x[x > 0], np.sort, bool])
def test_code_that_looks_across_rows_is_refused(function):
    with pytest.raises(graph.Untraceable):
        in_graph(function, VALUES)
