import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nept_gam.data import read_table
from nept_gam.errors import ArgumentError, DataError, NeptGamWarning
from tests.data.learning import learn, learn_one


@pytest.fixture
def data():
    columns = {"y": np.arange(6.0), "x": np.arange(1.0, 7), "g": list("abcabc"), "w": 1.0}
    return pd.DataFrame(columns, index=list("pqrstu"))


def test_one_mask_and_one_warning_for_missing_values(data):
    data.loc["q", "x"] = data.loc["q", "g"] = data.loc["s", "w"] = data.loc["t", "g"] = np.nan
    with pytest.warns(NeptGamWarning, match="Dropped 3 of 6 .*1 in 'x', 2 in 'g', 1 in 'w'") as log:
        schema, frame = learn("y ~ scale(x) + g", data, "w")
    assert len(log) == 1
    assert (len(frame), frame.missing_counts) == (3, {"x": 1, "g": 2, "w": 1})
    assert [frame.row_label(i) for i in range(3)] == ["p", "r", "u"]
    assert (frame.columns["y"].tolist(), schema.variables["g"].levels) == ([0, 2, 5], ("a", "c"))
    with pytest.raises(DataError, match="the first in row 'q'"):
        learn("y ~ x", data, missing="raise")
    with pytest.raises(ArgumentError, match="Did you mean 'raise'"):
        learn("y ~ x", data, missing="rase")


@pytest.mark.parametrize("corrupt", [np.inf, np.nan, -1.0, "n/a"])
def test_rows_of_weight_zero_are_as_if_left_out(data, corrupt):
    data["x"] = [1.0, corrupt, 3.0, 4.0, 5.0, 6.0]
    data.loc["q", ["g", "w"]] = "junk", 0.0
    text = "y ~ log(x) + poly(x, 2) + g"
    frame, clean = learn(text, data, "w", "raise")[1], learn(text, data.drop("q"), "w")[1]
    np.testing.assert_equal((frame.columns, frame.weights), (clean.columns, clean.weights))
    assert (frame.zero_weight_count, frame.missing_counts) == (1, {})


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ([1, 1, -2, 1, 1, 1], "-2 in row 'r'"),
        ([1, np.inf, 1, 1, 1, 1], "inf in row 'q'"),
        ([1, 2], "2 values"),
        ([0, 0, 0, 0, 0, 1], "at least 2 usable rows.*5 rows have weight zero"),
        (2.0, "one value for each row"),
        ("g", "must be numbers"),
        ("ww", "Did you mean 'w'"),
        (pd.Series(1.0, index=list("utsrqp")), "index"),
        (pd.Series(np.ones(6)), "index"),
    ],
)
def test_bad_weights(data, weights, words):
    with pytest.raises(DataError, match=words):
        learn("y ~ x", data, weights)


def test_frames_own_their_arrays():
    x, y, weights = np.arange(1.0, 4), np.arange(3.0), np.ones(3)
    _, frame = learn("y ~ x + poly(x, 1, raw=TRUE)", {"y": y, "x": x}, weights)
    for array in (*frame.columns.values(), frame.weights):
        assert not any(np.shares_memory(array, given) for given in (x, y, weights))


def test_values_that_are_not_finite_name_the_row(data):
    data.index = pd.MultiIndex.from_product([["a", "b"], [1, 1, 2]])
    for term in ("log(x - 1)", "I(sqrt(x - 2) > 1)", "scale(log(x - 1))"):
        with pytest.raises(DataError, match=r"in row \('a', 1\), where x = 1"):
            learn(f"y ~ {term}", data)
    data["x"] = [1, 2, 3, 4, 5, -np.inf]
    with pytest.raises(DataError, match=r"'x' is -inf in row \('b', 2\)"):
        learn("y ~ exp(x)", data)


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_rows(data, count):
    with pytest.raises(DataError, match="at least 2"):
        learn("y ~ x + g", data[:count])


def test_order_of_levels():
    assert learn_one("g", g=["b", "Z", "é", "a", "f"])[0].levels == ("a", "b", "é", "f", "Z")
    assert learn_one("C(g)", g=[10, 9.5, 2.0])[0].levels == ("2", "9.5", "10")
    assert learn_one("C(g, ref=10)", g=[10, 9, 2])[0].levels == ("10", "2", "9")
    assert learn_one("g", g=pd.Categorical(["a", "c"], ["c", "b", "a"]))[0].levels == ("c", "a")
    assert learn_one("g", g=pd.cut([1, 11], [0, 5, 10, 20]))[0].levels == ("(0, 5]", "(10, 20]")
    with pytest.raises(DataError, match="Did you mean 'blue'"):
        learn_one("C(g, ref='bleu')", g=["red", "blue"])
    with pytest.warns(NeptGamWarning, match="'Red' and 'red '"):
        learn_one("g", g=["Red", "red ", "blue"])


def test_a_response_that_is_always_true_is_one():
    schema, frame = learn("y ~ 1", {"y": [True, True]})
    assert schema.variables["y"].levels == ("False", "True")
    assert frame.columns["y"].tolist() == [1, 1]


def test_levels_are_matched_by_value():
    _, _, encode = learn_one("g", g=["a", "b", "c"])
    assert encode(g=pd.Categorical(["c", "a"], ["z", "c", "a"])).tolist() == [2, 0]
    with pytest.raises(DataError, match=r"level 'bb' in row 1.*Did you mean 'b'"):
        encode(g=["a", "bb"])
    with pytest.raises(DataError, match="held text in the fit, but now holds numbers"):
        encode(g=[0, 1])
    assert learn_one("g", g=pd.Categorical([5, 7]))[2](g=[7.0]).tolist() == [1]
    assert learn_one("g", g=[True, False])[2](g=[1, 0]).tolist() == [1, 0]
    assert learn_one("C(g)", g=[2**60 + 1, 2**60])[1].tolist() == [1, 0]


def test_prediction_rows(data):
    schema, _ = learn("y ~ x + g", data)
    new = pd.DataFrame({"g": ["c", None, "new"], "x": [1, 2, 3]}, index=[7, 7, 3])
    frame = schema.encode(read_table(new), ["x", "g"], allow_unseen=["g"])
    assert (frame.kept.tolist(), list(frame.index)) == ([True, False, True], [7, 7, 3])
    np.testing.assert_equal(frame.columns, {"x": [1, 3], "g": [2, -1]})
    for empty in (new[:0], {"x": [], "g": []}, {"x": [None], "g": [np.nan]}):
        frame = schema.encode(read_table(empty), ["x", "g"])
        assert (len(frame), frame.columns["g"].dtype) == (0, np.int64)
    with pytest.raises(DataError, match="no column 'g'"):
        schema.encode(read_table(new[["x"]]), ["g"])


X = np.array([1.0, 2.0, 3.0, 5.0])


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x^2)", X**2),
        ("I(2^-x - -x/2)", 2**-X + X / 2),
        ("I(2*x %% 3)", 2 * (X % 3)),
        ("I(2*x % 3)", 2 * X % 3),
        ("log(x, 2)", np.log2(X)),
        ("np.sin(2*pi*x/7)", np.sin(2 * np.pi * X / 7)),
        ("pmax(x - 2, 0)", [0, 0, 1, 3]),
        ("ifelse(x > 2, log(x - 2), 0)", [0, 0, 0, np.log(3)]),
        ("I(x*(g == 'a'))", [1, 0, 3, 0]),
        ("I(!x > 1 | g != 'a' & x > 2)", [1, 0, 0, 1]),
        ("ifelse(x > 2, 'high', g)", [0, 1, 2, 2]),
        ("scale(x)", (X - X.mean()) / X.std(ddof=1)),
        ("I(scale(x, scale=FALSE)^2)", (X - X.mean()) ** 2),
        ("I(t >= '1970-01-03')", [0, 1, 1, 1]),
        ("I((t - u)/86400)", X),
    ],
)
def test_expressions(term, expected):
    times = pd.to_datetime(X, unit="D")
    columns = {"x": X.astype(int), "g": np.array(list("abab")), "t": times}
    columns["u"] = pd.to_datetime(0 * X)
    _, values, encode = learn_one(term, **columns)
    np.testing.assert_allclose(values, expected, rtol=1e-14)
    assert encode(**{name: column[1:2] for name, column in columns.items()}) == values[1]


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("log(g)", "'g' is text.*'red'"),
        ("I(g == 'rde')", "never 'rde'. Did you mean 'red'"),
        ("I(g == 1)", "compares text with numbers"),
        ("I(g > 'red')", "orders text"),
        ("log(t)", "'t' holds dates"),
        ("I(t > 'soon')", "not a time"),
        ("poly(x, 2)", "distinct values"),
    ],
)
def test_expressions_that_do_not_fit_the_data(term, words):
    with pytest.raises(DataError, match=words):
        learn_one(term, x=[1, 2], g=["red", "blue"], t=pd.to_datetime([1, 2]))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 1000), st.integers(2, 5), st.sampled_from([0.0, 1e9]))
def test_poly_is_the_orthonormalised_powers(seed, degree, shift):
    x = np.random.default_rng(seed).integers(-64, 64, 40) / 64
    q, r = np.linalg.qr(np.vander(x, degree + 1, increasing=True))
    variable, values, encode = learn_one(f"poly(x, {degree})", x=x + shift)
    assert variable.width == degree
    np.testing.assert_allclose(values, (q * np.sign(np.diag(r)))[:, 1:], atol=1e-11)
    assert (encode(x=x[:3] + shift) == values[:3]).all()
