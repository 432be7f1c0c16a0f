"""Arrow's less common layouts hold the same values as its plain ones."""

import datetime
import uuid

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from nept_gam import DataError
from nept_gam.data import read_table
from nept_gam.data.column import read_column
from tests.data.learning import learn_one

TEXT = ["b", None, "a", "a"]


def dictionary(indices, values, kind="int8", ordered=False):
    return pa.DictionaryArray.from_arrays(pa.array(indices, kind), values, ordered=ordered)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (dictionary([0, 1, 2, 3], TEXT), TEXT),
        (dictionary([2, None, 0, 0], ["a", "unused", "b"], "uint64"), TEXT),
        (dictionary([0, 1, 2, 2], [1.5, np.nan, 2.0]), [1.5, None, 2.0, 2.0]),
        (dictionary([1, 0, 1], [None, True]), [True, None, True]),
        (dictionary([None, None], pa.array([], pa.string())), [None, None]),
        (pa.chunked_array([dictionary([1, 0], [None, "b"]), dictionary([0, 0], ["a"])]), TEXT),
        (pa.chunked_array([], pa.dictionary(pa.int8(), pa.string())), []),
        (pa.chunked_array([], pa.string()), []),
        (pa.array(["skipped", *TEXT])[1:], TEXT),
        (pa.array(TEXT, pa.string_view()), TEXT),
        (pc.run_end_encode(pa.array(TEXT)), TEXT),
        (pc.run_end_encode(pa.array([7, 7, None])), [7, 7, None]),
        (pa.array(np.array([0.5, np.nan], np.float16)), [0.5, None]),
        (pa.array([1_500_000_001, None], pa.time64("ns")), [1.500000001, None]),
        (pa.array([86_399, None], pa.time32("s")), [86_399, None]),
        (pa.array([datetime.date(9999, 12, 31), None]), [253_402_214_400, None]),
        (pa.array([86_400_000, None], pa.date64()), [86_400, None]),
        (dictionary([0, None], pa.array([5], pa.timestamp("s", "+09:00"))), [5, None]),
        (pa.array(pd.array(["1970-02", None], "period[M]")), [31 * 86_400, None]),
        (pa.nulls(2), [None, None]),
    ],
)
def test_values(array, expected):
    for given in (array, pd.Series(pd.arrays.ArrowExtensionArray(array))):
        column = read_column("v", given)
        present = np.ones(len(column), bool) if column.missing is None else ~column.missing
        assert present.tolist() == [value is not None for value in expected]
        if present.any():
            codes, values = column.take("v", present).distinct()
            assert [values[code] for code in codes] == [v for v in expected if v is not None]
            assert len(set(values)) == len(values)


@pytest.mark.parametrize(
    "array",
    [
        pa.array([[1], [2]]),
        pa.array([{"a": 1}]),
        pa.array([uuid.UUID(int=1).bytes], pa.binary(16)),
        pa.array([0], pa.timestamp("s", "Mars/Olympus")),
        pa.UnionArray.from_sparse(
            pa.array([0, 1], "int8"), [pa.array([1, 2]), pa.array(["a", "b"])]
        ),
        dictionary([0], pa.array([[1]])),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(array):
    with pytest.raises(DataError, match="'v'"):
        read_column("v", array)


def from_pandas(*categories):
    frames = (pd.DataFrame({"v": pd.Categorical(each, each)}) for each in categories)
    return pa.concat_tables(map(pa.Table.from_pandas, frames))


@pytest.mark.parametrize(
    ("table", "levels"),
    [
        (pa.table({"v": pa.array(["Yes", "no"]).dictionary_encode()}), ("no", "Yes")),
        (pl.DataFrame({"v": pl.Series(["Yes", "no"], dtype=pl.Categorical)}), ("no", "Yes")),
        (pa.table({"v": dictionary([1, 0], ["yes", "no"], ordered=True)}), ("yes", "no")),
        (nw.from_native(pl.DataFrame({"v": ["yes", "no"]})), ("no", "yes")),
        (from_pandas(["yes", "no"]), ("yes", "no")),
        (from_pandas(["yes", "no"], ["no"]), ("yes", "no")),
        (from_pandas(["yes"], ["no", "yes"]), ("no", "yes")),
        (from_pandas(["yes"], ["no"]), ("no", "yes")),
        (from_pandas(["yes", "no"], ["no", "yes"]), ("no", "yes")),
    ],
)
def test_only_a_declared_order_orders_the_levels(table, levels):
    assert learn_one("v", v=read_table(table).column("v"))[0].levels == levels


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum([]), pl.Int8, pl.Null])
def test_a_polars_column_of_nothing_but_nulls(dtype):
    for count in (0, 3):
        column = read_column("v", pl.Series([None] * count, dtype=dtype))
        assert len(column) == count and (not count or column.missing.all())


def test_a_narwhals_frame_keeps_the_index_of_the_pandas_one_inside():
    table = read_table(nw.from_native(pd.DataFrame({"v": [1.5, 2.5]}, ["a", "b"])))
    assert (list(table.index), table.column("v").numbers.tolist()) == (["a", "b"], [1.5, 2.5])
