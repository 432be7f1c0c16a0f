import math
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nept_gam.errors import FormulaError, NeptGamWarning
from nept_gam.formula import Expression, Formula, parse_formula

COLUMNS = ["y", "x", "z", "a", "b", "g", "s", "wind speed", "Solar.R", "temp.été", "class", "x.1"]
EFFECTS = ("s", "te", "nn", "fourier")


def parse(text, columns=COLUMNS):
    return parse_formula(text, columns, EFFECTS)


def labels(text, columns=COLUMNS):
    return [":".join(part.name for part in term) for term in parse(text, columns).parametric]


def key(text):
    return parse(f"y ~ {text}").parametric[0][0].key


@pytest.mark.parametrize(
    ("right", "terms", "intercept"),
    [
        ("1", "", True),
        ("a*b", "a b a:b", True),
        ("a:b + x - 1", "x a:b", False),
        ("0 + a/b", "a a:b", False),
        ("-1 + (a + b)/g", "a b a:b:g", False),
        ("0 + a + 1", "a", True),
        ("(a + b + g)^2 - b:a", "a b g a:g b:g", True),
        ("(a + b)**2", "a b a:b", True),
        ("a + a + b:a + a:b + a:a", "a b:a", True),
        ("a*b:g", "a b:g a:b:g", True),
        ("a + -b + x - (x + 1)", "a", False),
        ("Solar.R + temp.été + class + x.1 + s", "Solar.R temp.été class x.1 s", True),
    ],
)
def test_term_algebra(right, terms, intercept):
    assert labels(f"y ~ {right}") == terms.split()
    assert parse(f"y ~ {right}").intercept is intercept


def test_dot_is_the_columns_not_used_elsewhere():
    columns = ["y", "a", "b", "g", "x", "e"]
    assert labels("log(y) ~ s(x, by=g) + offset(log(e)) + .", columns) == ["a", "b"]
    assert labels("y ~ . - g - e", columns) == ["a", "b", "x"]
    assert labels("y ~ .^2 - a:b", columns[:4]) == ["a", "b", "g", "a:g", "b:g"]
    assert len(labels("y ~ .", ["y", *(f"x{i}" for i in range(3000))])) == 3000


def test_response_and_offsets():
    formula = parse("cbind(a, b - a) ~ offset(log(x)) + offset(z)")
    assert [part.name for part in formula.response] == ["a", "b - a"]
    assert [part.name for part in formula.offsets] == ["log(x)", "z"]
    assert formula.parametric == formula.effects == ()


def test_effects():
    text = "y ~ te(s(x, k=4), fourier(z, period=2*pi), k=c(5L, 6), by=g) + nn(`wind speed`, s)"
    tensor, network = parse(text).effects
    assert (tensor.label, network.label) == ("te(s(x), fourier(z))", "nn(wind speed, s)")
    assert (tensor.by, tensor.options) == (Expression.column("g"), {"k": (5, 6)})
    assert [margin.options for margin in tensor.inputs] == [{"k": 4}, {"period": 2 * math.pi}]
    assert parse("y ~ s(x, by=NULL)").effects[0].by is None


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("5L", 5), ("1e3", 1000.0), ("10**2", 100), ("-2^2", -4), ("2^-1", 0.5), ("1_000", 1000)],
        *[("TRUE", True), ("False", False), ("NULL", None), ("'a)b'", "a)b"), (r'"a\"b"', 'a"b')],
        *[("[5, 5]", (5, 5)), ("(1, 'a')", (1, "a")), ("c(c(1, 2), 3)", ((1, 2), 3))],
        *[("24*7", 168), ("sqrt(4)", 2), ("np.pi/2", math.pi / 2), ("(1 + 2)*.5", 1.5)],
    ],
)
def test_option_values(text, value):
    found = parse(f"y ~ s(x, lambda={text})").effects[0].options["lambda"]
    assert (found, type(found)) == (value, type(value))


def test_keys_follow_meaning():
    groups = [
        ["I(x^2)", "I( x ** 2.0 )", "I((`x`)^2L)", "np.power(x, 2)"],
        ["log(x)", "np.log(Q('x'))"],
        ["C(g)", "factor(g)", "as.factor(g)"],
        ["C(g, ref='b')", "C(g, Treatment('b'))", "C(g, Treatment(reference='b'))"],
        ["`wind speed`", 'Q("wind speed")'],
        ["poly(x, 2)", "poly(x, degree=2, raw=FALSE)"],
        ["I(x > 0 & z > 0)", "I((x > 0) & (z > 0))"],
        *[["poly(x, 2, raw=TRUE)"], ["I(x - (z - a))"], ["I(x - z - a)"], ["I(g == x)"]],
        *[["I(g == 'x')"], ["I(-x^2)"], ["I((-x)^2)"]],
    ]
    keys = [{key(text) for text in group} for group in groups]
    assert all(len(found) == 1 for found in keys)
    assert len(set().union(*keys)) == len(groups)
    assert Expression.column("log(x)").key != key("log(x)")


def test_as_factor_keeps_the_name():
    factor = Expression.column("g").as_factor()
    assert (factor.key, factor.name, factor.columns) == (key("C(g)"), "g", ("g",))
    assert factor.as_factor() == factor


def test_a_repeated_effect_is_merged():
    with pytest.warns(NeptGamWarning, match=r"s\(x\) is in the formula more than once"):
        formula = parse("y ~ s(x, k=5, bs='cr') + s(`x`, bs=\"cr\", k=5L) + s(x, k=6)")
    assert [effect.options["k"] for effect in formula.effects] == [5, 6]


def test_a_formula_that_is_read_again_warns_again_and_sees_other_columns():
    for columns in (["y", "x", "a"], ["y", "x", "a"], ["y", "x", "b"]):
        with pytest.warns(NeptGamWarning, match="more than once"):
            formula = parse_formula("y ~ s(x) + s(x) + .", columns, ["s"])
        assert formula.parametric[-1][0].name == columns[-1]


def under_mark(error):
    *_, line, mark = str(error).split("\n")
    return line[mark.index("^") : len(mark)]


@pytest.mark.parametrize(
    ("text", "words", "place"),
    [
        ("y ~ s(Solar.r)", "Did you mean 'Solar.R'", "Solar.r"),
        ("y ~ furier(x)", "Did you mean 'fourier'", "furier"),
        ("y ~ s(x + s(z)", "never closed", "("),
        ("y ~ s(x))", "closes nothing", ")"),
        ("y ~ s(x, bs='cr)", "never closed", "'"),
        ("y ~ s(x, bs=cr)", "in quotes", "cr"),
        ("y ~ s(x, 5)", "k=10", "5"),
        ("y ~ s(x, k=3, k=4)", "twice", "k=4"),
        ("y ~ s(x, k=1/0)", "finite", "1/0"),
        ("y ~ s(x):g", r"s\(x, by=g\)", "s(x)"),
        ("y ~ g*offset(x)", "offset", "offset(x)"),
        ("y ~ x - offset(z)", r"write \+ offset\(-\(z\)\)", "offset(z)"),
        ("y ~ x + offset(z) - (g + offset(z))", "cannot subtract an offset", "offset(z)"),
        ("y ~ log(s(x))", "cannot be used as a value", "s(x)"),
        ("y ~ wind speed", "backticks", "speed"),
        ("y ~ x + 1 | g", "brackets of its own", "|"),
        ("y ~ x^2", r"I\(x\^2\)", "x^2"),
        ("y ~ 2*x", "inside I", "2"),
        ("y ~ I(0 < x < 1)", "do not chain", "<"),
        ("y ~ poly(x, degre=2)", "Did you mean 'degree'", "degre=2"),
        ("y ~ exp(poly(x, 2))", "part of another", "poly(x, 2)"),
        ("y ~ x + s(y)", "also be a predictor", "s(y)"),
        ("y + z ~ x", "one response", "y + z"),
        ("y ~ 0", "no terms", "0"),
        ("~ x", "response", "~"),
        ("y ~ I(__import__('os'))", "Unknown function", "__import__"),
        ("y ~ I(__import__('os').getpid())", "Expected", ".getpid"),
    ],
)
def test_errors_mark_the_place(text, words, place):
    with pytest.raises(FormulaError, match=words) as caught:
        parse(text)
    assert under_mark(caught.value) == place


def test_a_call_marks_itself_or_an_option():
    call = parse("y ~ " + "x + " * 40 + "s(z,\n kk=5) + a").effects[0]
    assert under_mark(call.error("No.", "kk")) == "kk=5"
    assert under_mark(call.error("No.", "bs")) == under_mark(call.error("No.")) == "s(z,  kk=5)"


WIDE = ["y", *(f"x{i}" for i in range(200))]
TOO_LARGE = {
    "brackets": "(" * 10_000 + "x0" + ")" * 10_000,
    "calls": "log(" * 5_000 + "x0" + ")" * 5_000,
    "signs": "I(" + "-" * 10_000 + "x0)",
    "chain": "I(" + "x0+" * 10_000 + "x0)",
    "length": "x0 + " * 100_000 + "x0",
    "crossed": "*".join(WIDE[1:40]),
    "cubed": ".^3",
    "power": "(x0 + x1)^1000000000",
    "dots": ".+" * 10_000 + ".",
    "degree": "poly(x0, 10^6)",
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_limits_are_refused(case):
    with pytest.raises(FormulaError, match="limit"):
        parse(f"y ~ {TOO_LARGE[case]}", WIDE)


def test_nesting_within_the_limit_is_read():
    assert key("abs(" * 90 + "x" + ")" * 90).count("abs") == 90
    assert labels("y ~ " + "(" * 90 + "x" + ")" * 90) == ["x"]


VALUES = "x g y . 0 1 2 1e999 5L pi TRUE NULL 'a' `x`"
SYMBOLS = "( ) [ ] , + - * / : ^ ~ ! & > == %% = \\"
CALLS = "s( te( I( C( Q( c( log( poly( scale( offset( cbind( k= by= ref="
PIECES = [*VALUES.split(), *SYMBOLS.split(), *CALLS.split(), " "]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.text(max_size=20) | st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_any_text_gives_a_formula_or_our_error(text):
    for whole in (text, f"y ~ {text}", f"y ~ s(x, k={text})", f"y ~ I({text})"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NeptGamWarning)
            try:
                assert isinstance(parse(whole), Formula)
            except FormulaError as error:
                assert "^" in str(error)
