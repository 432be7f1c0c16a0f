import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nept_gam.backends import HOST
from nept_gam.design.parametric import Parametric
from nept_gam.errors import FormulaError, NeptGamWarning
from nept_gam.formula import parse_formula
from tests.data.learning import learn

COUNT = 200
rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": rng.normal(size=COUNT),
        "x": rng.integers(0, 1024, COUNT) / 256,
        "z": rng.normal(-30, 10, COUNT),
        "u": rng.random(COUNT),
        "g": rng.choice(list("abc"), COUNT),
        "h": rng.choice(list("pqrs"), COUNT),
        "f": rng.choice(list("mn"), COUNT),
    }
)


def build(right, data=DATA):
    formula = parse_formula(f"y ~ {right}", list(data), ())
    schema, frame = learn(formula.text, data)
    parametric = Parametric.learn(
        formula.parametric, formula.intercept, schema.variables, frame.columns
    )
    return parametric, frame


def internal_matrix(parametric, frame):
    blocks = []
    for term in parametric.terms:
        rows = HOST.expand(term.rows([frame.columns[key] for key in term.keys], len(frame), HOST))
        blocks.append(rows if term.table is None else rows @ term.table)
    return np.hstack(blocks)


def check_against_formulaic(right):
    parametric, frame = build(right)
    expected = formulaic.model_matrix(right, DATA)
    assert [name for term in parametric.terms for name in term.names] == list(expected)
    user = internal_matrix(parametric, frame) @ parametric.to_internal
    np.testing.assert_allclose(user, expected.to_numpy(float), atol=1e-10)
    product = (parametric.to_user @ parametric.to_internal).toarray()
    np.testing.assert_allclose(product, np.eye(user.shape[1]), atol=1e-10)


@pytest.mark.parametrize(
    "right",
    [
        *["1", "x + z", "0 + x", "g", "0 + g + h + x", "x*z", "x:z", "x:g", "g/x", "0 + g/x"],
        *["g:h", "0 + g:h + x", "g:h:f", "h:g + x:g:h", "g*h*x*z", "x + x:g:h", "f + g:h + h:x"],
        *["poly(u, 3)*g", "x*poly(u, 2)", "g + g:poly(u, 2):poly(z, 2)", "I(x ** 2)"],
    ],
)
def test_matches_formulaic(right):
    check_against_formulaic(right)


TERMS = st.lists(st.sampled_from("xzghf"), min_size=1, max_size=4, unique=True).map(":".join)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.sampled_from("01"), st.lists(TERMS, min_size=1, max_size=6))
def test_any_terms_match_formulaic(intercept, terms):
    check_against_formulaic(" + ".join([intercept, *terms]))


@pytest.mark.parametrize("right", ["x", "x*z*g", "g/x", "0 + g + x", "0 + g:h + x:h"])
@pytest.mark.parametrize(("shift", "factor"), [(1e9, 1), (0, 1e-9), (0, 1e200)])
def test_cross_products_lose_nothing_to_units(right, shift, factor):
    matrix = internal_matrix(*build(right, DATA.assign(x=DATA.x * factor + shift)))
    fitted = matrix @ np.linalg.solve(matrix.T @ matrix, matrix.T @ DATA.y)
    plain = formulaic.model_matrix(right, DATA).to_numpy(float)
    np.testing.assert_allclose(fitted, plain @ np.linalg.lstsq(plain, DATA.y)[0], atol=1e-10)


def test_a_wide_factor_stays_sparse():
    ids = np.arange(40_000) % 20_000
    data = pd.DataFrame({"y": 0.0, "id": pd.Categorical(ids), "other": pd.Categorical(ids)})
    data["x"] = np.linspace(1, 2, len(ids))
    parametric, _ = build("id/x", data)
    assert [len(term.names) for term in parametric.terms] == [1, 19_999, 20_000]
    assert max(parametric.to_user.nnz, parametric.to_internal.nnz) < 100_000
    with pytest.raises(FormulaError, match=r"id:other has 400,000,000 .* limit"):
        build("id:other", data)


def test_variables_with_no_information():
    with pytest.warns(NeptGamWarning, match="g has no coefficients"):
        parametric, frame = build("g + x", DATA.assign(g="a", x=0.1))
    np.testing.assert_array_equal(internal_matrix(parametric, frame), [[1, 0]] * COUNT)
    np.testing.assert_array_equal(parametric.to_internal.toarray(), [[1, 0.1], [0, 1]])


def test_no_terms_and_no_rows():
    assert Parametric.learn((), False, {}, {}).to_user.shape == (0, 0)
    parametric, frame = build("x:z:g")
    term = parametric.terms[1]
    assert term.rows([frame.columns[key][:0] for key in term.keys], 0, HOST).values.shape == (0, 1)
