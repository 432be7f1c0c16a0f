import pytest

from nept_gam.errors import suggestion

NAMES = [
    "binomial",
    "sin",
    "x1",
    "x2",
    "temp_max",
    "temperature",
    "male",
    "increasing",
    "lag12",
    "Wind.Speed",
    "red",
]


@pytest.mark.parametrize(
    ("slip", "meant"),
    [
        ("binomal", "binomial"),
        ("rde", "red"),
        ("X1", "x1"),
        ("x22", "x2"),
        ("wind speed", "Wind.Speed"),
        ("temprature", "temperature"),
        ("incr", "increasing"),
    ],
)
def test_a_slip_is_mended(slip, meant):
    assert suggestion(slip, NAMES) == f"Did you mean {meant!r}?"


@pytest.mark.parametrize(
    "name", ["multinomial", "min", "x3", "x", "temp", "temp_min", "female", "decreasing", "lag13"]
)
def test_another_word_or_a_tie_gets_the_list(name):
    assert suggestion(name, NAMES).startswith("Choose from")
