import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nept_gam.data import read_table
from nept_gam.errors import DataError, NeptGamWarning
from nept_gam.formula import Expression
from tests.data.learning import learn, learn_one

NUMBERS, TEXT, TRUTHS = [3, None, 1, 2], ["b", None, "a", "b"], [True, None, False, True]
TIMES = pd.to_datetime(["2020-01-01 01:00:00.001", None, "1969-07-20 20:17:40.123"] * 2)


def coded(column):
    with pytest.warns(NeptGamWarning, match="Dropped"):
        return learn_one("x", x=column)[:2]


def containers(values, *dtypes):
    series = [pd.Series(values, dtype=dtype) for dtype in (object, *dtypes)]
    return [values, tuple(values), pl.Series(values), pa.chunked_array([values]), *series]


@pytest.mark.parametrize(
    "column",
    [
        *containers(NUMBERS, "Int64", "UInt8", "Float64", "float32", "double[pyarrow]"),
        *containers([Decimal(3), None, Decimal(1), Decimal(2)]),
        pd.Series(NUMBERS, dtype="Sparse[float]"),
        [3.0, pd.NA, np.float32(1), 2],
        [3, Decimal("NaN"), 1, 2],
        pl.Series(NUMBERS, dtype=pl.Int128),
        pl.Series([3.0, np.nan, 1.0, 2.0]),
        pa.array([3.0, np.nan, 1.0, 2.0]),
        np.ma.masked_equal([3, -9, 1, 2], -9),
    ],
)
def test_numbers_of_any_type(column):
    variable, values = coded(column)
    assert (variable.kind, variable.low, variable.high) == ("numeric", 1, 3)
    assert (values.tolist(), values.dtype) == ([3, 1, 2], np.float64)


@pytest.mark.parametrize(
    "column",
    [
        *containers(TEXT, "string[python]", "string[pyarrow]", pd.ArrowDtype(pa.string())),
        pd.Categorical(TEXT, ["unused", "a", "b"]),
        pl.Series(TEXT, dtype=pl.Categorical),
        pl.Series(TEXT, dtype=pl.Enum(["a", "unused", "b"])),
        pa.array(pd.Categorical(TEXT)),
    ],
)
def test_text_of_any_type(column):
    variable, values = coded(column)
    assert (variable.levels, values.tolist(), values.dtype) == (("a", "b"), [1, 0, 1], np.int64)
    assert variable.decode(values).tolist() == ["b", "a", "b"]


@pytest.mark.parametrize("column", containers(TRUTHS, "boolean", "bool[pyarrow]", "category"))
def test_truth_values_of_any_type(column):
    variable, values = coded(column)
    assert (variable.levels, values.tolist()) == (("False", "True"), [1, 0, 1])


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo", datetime.timezone(-pd.Timedelta("3h"))])
def test_times_of_any_type_and_unit(zone):
    times = TIMES.tz_localize(zone)
    expected = [time.timestamp() for time in times.dropna()]
    arrow = pa.array(times)
    columns = [times, list(times), arrow, pd.Series(arrow, dtype=pd.ArrowDtype(arrow.type))]
    for column in [*columns, pl.Series(arrow)]:
        variable, values = coded(column)
        assert variable.kind == "datetime"
        np.testing.assert_allclose(values, expected, rtol=1e-15)
        assert [t.isoformat() for t in variable.decode(values)] == [
            t.isoformat() for t in times.dropna()
        ]
    assert (coded(times.as_unit("ns"))[1] == coded(times.as_unit("ms"))[1]).all()


def test_dates_periods_and_durations():
    days = [datetime.date(1970, 1, 2), None, datetime.date(1970, 1, 4)]
    spans = [datetime.timedelta(1), None, datetime.timedelta(3)]
    for column in [*containers(days), pd.PeriodIndex(days, freq="D"), np.array(days, "M8[D]")]:
        assert coded(column)[1].tolist() == [86_400, 259_200]
    for column in containers(spans, "m8[ns]"):
        variable, values = coded(column)
        assert (variable.kind, values.tolist()) == ("timedelta", [86_400, 259_200])
        assert list(variable.decode(values)) == spans[::2]
    assert coded([datetime.time(1), None, datetime.time(0, 1)])[1].tolist() == [3600, 60]


def test_zones_at_prediction():
    times = pd.date_range("2021-03-27", periods=4, tz="Europe/Paris")
    _, values, encode = learn_one("t", t=times)
    assert (encode(t=times.tz_convert("America/Lima").as_unit("s")) == values).all()
    with pytest.raises(DataError, match=r"'t' held dates with a time zone.*tz_localize"):
        encode(t=times.tz_localize(None))
    with pytest.raises(DataError, match="now holds numbers"):
        encode(t=values)


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_read_only_the_columns_used(make):
    data = make({"junk": [[1], [], [2]], "x": [1.0, 2.0, 4.0], "y": [0, 1, 0]})
    table = read_table(data)
    assert (table.names, len(table), list(table.index)) == (("junk", "x", "y"), 3, [0, 1, 2])
    assert learn("y ~ x", data)[1].columns["x"].tolist() == [1, 2, 4]
    with pytest.raises(DataError, match="'junk' holds values of type"):
        learn("y ~ junk", data)


def test_a_dict_repeats_single_values():
    _, _, encode = learn_one("I(x*z)", x=[1, 2], z=[3, 4])
    assert encode(x=[1, 2, 3], z=2).tolist() == [2, 4, 6]
    assert encode(x=np.array(5.0), z=2).tolist() == [10]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (np.ones((3, 2)), "not ndarray"),
        (pl.DataFrame({"x": [1]}).lazy(), "collect"),
        (pd.DataFrame(np.eye(3), columns=["y", "x", "x"]), "2 columns named 'x'"),
        ({"y": [1, 2, 3], "x": [1, 2]}, "'x' has 2 values"),
        ({"y": [1, 2], "x": np.eye(2)}, "flat"),
        ({"y": [1, 2], "x": [1j, 2j]}, "complex"),
        ({"y": [1, 2], "x": [1, 10**400]}, "too large"),
        ({"y": pd.Series([1, 2]), "x": pd.Series([1, 2], index=[1, 0])}, "index of 'x' differs"),
        ({"y": [1, 2], "x": [TIMES[0], TIMES[2].tz_localize("UTC")]}, "mixes dates"),
    ],
)
def test_unusable_data(data, words):
    with pytest.raises(DataError, match=words):
        learn("y ~ x", data)


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        (["0.31", "0.5", "2"], "'0.31'.*to_numeric"),
        (["2", "0,31", "0,5"], "'0,31'.*decimal="),
        (["1 200", "900", "2 100"], "'1 200'.*thousands="),
        ([*map(str, range(5000)), "n/a"], "'n/a'.*coerce"),
        ([0.1, 0.2, "n/a"], "'n/a'.*coerce"),
        (["12%", "3.5%"], "'12%'"),
        ([f"{i} kg" for i in range(500)], "'0 kg'"),
        (["2020-01-31", "2020-02-01T10:00:00Z"], "'2020-01-31'.*to_datetime"),
        (["31.01.2020", "1/2/20 10:30"], "'31.01.2020'.*to_datetime"),
        (["3 Jan 2020", "March 4, 2020"], "to_datetime"),
    ],
)
def test_numbers_and_dates_as_text(values, shown):
    with pytest.raises(DataError, match=f"'x' holds .* as text.*{shown}"):
        learn_one("x", x=values)
    assert len(learn_one("C(x)", x=values)[0].levels) == len(values)


@pytest.mark.parametrize("values", [["18-24", "25-34", "65+"], ["5 mg", "10 mg"], ["Jan", "May"]])
def test_labels_with_digits_are_levels(values):
    assert set(learn_one("x", x=values)[0].levels) == set(values)


def test_kinds():
    columns = {
        "digits": [["1", "2"]],
        "factor": [["a", "2"], [True, False], pd.Categorical([1, 2])],
        "integer": [[1, 2], [1.0, None], np.array([1.0, np.inf])],
        "real": [[1, 2.5], [1.0] * 500 + [0.5]],
        "time": [TIMES, TIMES - TIMES[0]],
    }
    for kind, examples in columns.items():
        for column in examples:
            assert read_table({"x": column}).kind(Expression.column("x")) == kind
