"""However the rows are stored, the model is that of the frame that was written."""

from datetime import date, datetime
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_series_equal

import nept_gam
from nept_gam import DataError
from tests.sources.tables import write

ROWS = 60
NOISE = np.random.default_rng(0).normal(0, 0.1, ROWS)
SOLD = pd.DataFrame({"sold": ["yes"] * 15 + ["no"] * 45})


def share_of_event(source):
    return nept_gam.fit("sold ~ 1", source, family="binomial").predict(SOLD[:1]).item()


def coded(rows, categories):
    return rows.astype(pd.CategoricalDtype(categories))


@pytest.mark.parametrize(
    ("parts", "event"),
    [
        ([coded(SOLD[:15], ["yes"]), coded(SOLD[15:], ["no"])], "yes"),
        ([coded(SOLD[:9], ["yes"]), coded(SOLD[9:], ["no", "yes"])], "yes"),
        ([coded(SOLD[:30], ["yes", "no"]), coded(SOLD[30:], ["no", "yes"])], "yes"),
        ([coded(SOLD[:30], ["yes", "no"]), SOLD[30:]], "yes"),
        ([coded(SOLD[:30], ["yes", "no"]), coded(SOLD[30:], ["no"])], "no"),
        ([coded(SOLD[:15], ["yes", "no"]), coded(SOLD[15:], ["yes", "no"])], "no"),
    ],
)
def test_the_event_does_not_depend_on_the_order_of_the_files(tmp_path, parts, event):
    for name, order in {"forwards": parts, "backwards": parts[::-1]}.items():
        share = share_of_event(write(tmp_path / name, order))
        assert share == pytest.approx((SOLD.sold == event).mean())


def write_two_chunks(path):
    parts = [coded(SOLD[:9], ["yes"]), coded(SOLD[9:], ["no", "yes"])]
    pq.write_table(pa.concat_tables(map(pa.Table.from_pandas, parts)), path)


WRITERS = {
    "arrow": (
        lambda p: pq.write_table(pa.table([pa.array(SOLD.sold).dictionary_encode()], ["sold"]), p),
        "yes",
    ),
    "polars": (lambda p: pl.from_pandas(SOLD).cast(pl.Categorical).write_parquet(p), "yes"),
    "enum": (
        lambda p: pl.from_pandas(SOLD[::-1]).cast(pl.Enum(["yes", "no"])).write_parquet(p),
        "no",
    ),
    "pandas": (lambda p: coded(SOLD[::-1], ["yes", "no"]).to_parquet(p, row_group_size=7), "no"),
    "plain": (lambda p: coded(SOLD, ["no", "yes"]).to_parquet(p, use_dictionary=False), "yes"),
    "dask": (lambda p: dd.from_pandas(coded(SOLD[::-1], ["yes", "no"]), 2).to_parquet(p), "no"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_dictionary_orders_the_labels_only_if_its_writer_did(tmp_path, writer):
    store, event = WRITERS[writer]
    store(path := tmp_path / "sold.parquet")
    for source in (path, dd.read_parquet(path)):
        assert share_of_event(source) == pytest.approx((SOLD.sold == event).mean())


def test_a_dictionary_that_outgrew_the_categories_has_no_order(tmp_path):
    write_two_chunks(path := tmp_path / "sold.parquet")
    assert share_of_event(path) == pytest.approx(0.25)


def hive(folder, name, keys):
    """As Spark writes them, with no note of the key's type."""
    for number, key in enumerate(keys):
        (folder / f"{name}={key}").mkdir(parents=True)
        rows = pa.table({"y": [number - 0.1, number + 0.1]})
        pq.write_table(rows, folder / f"{name}={key}" / "part.parquet")
    return folder


@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        (["007", "012"], ["007", "012"]),
        (["1.0", "1.00"], ["1.0", "1.00"]),
        (["1.5", "2"], [1.5, 2.0]),
        (["7", "12"], [7, 12]),
        (["TRUE", "true"], ["TRUE", "true"]),
        ([str(10**20), str(10**20 + 1)], [Decimal(10**20), Decimal(10**20 + 1)]),
        (["2020-02-29", "9999-12-31"], [date(2020, 2, 29), date.max]),
        (["2020-02-29", "2020-03-01T06"], [datetime(2020, 2, 29), datetime(2020, 3, 1, 6)]),
        (["a%2Fb", "c%3Dd"], ["a/b", "c=d"]),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Levels of")
def test_folder_keys_stay_distinct_and_are_copied_as_written(tmp_path, keys, kept):
    folder = hive(tmp_path / "run=1", "_code", keys)
    model = nept_gam.fit("y ~ C(_code)", folder)
    written = pq.read_table(model.predict_to_parquet(folder, tmp_path / "out", keep="_code"))
    assert written["_code"].to_pylist() == np.repeat(np.array(kept, object), 2).tolist()
    assert_allclose(written["y"], [0, 0, 1, 1], atol=1e-6)


def test_a_key_is_what_the_model_needs_it_to_be(tmp_path):
    data = pd.DataFrame({"month": ["01", "02", "10"] * 20, "y": [1, 2, 10] * 20 + NOISE})
    data.to_parquet(folder := tmp_path / "sales", partition_cols=["month"])
    as_labels, as_numbers = nept_gam.fit("y ~ C(month)", data), nept_gam.fit("y ~ month", folder)
    assert_series_equal(nept_gam.fit("y ~ C(month)", folder).params, as_labels.params)
    assert_allclose(as_numbers.params, np.polyfit(data.month.astype(int), data.y, 1)[::-1])
    later = hive(tmp_path / "later", "month", ["02"])
    assert_allclose(as_labels.predict(later), data.y[1::3].mean())
    assert_allclose(as_numbers.predict(later), as_numbers.params @ [1, 2])


@pytest.mark.parametrize("term", ["C(code)", 'C(code, ref="042")'])
@pytest.mark.parametrize("last", ["100", "nan", "inf"])
def test_a_key_that_was_text_serves_as_text(tmp_path, term, last):
    data = pd.DataFrame({"code": np.repeat(["007", "042", last], 20), "y": np.arange(ROWS) + NOISE})
    data.to_parquet(folder := tmp_path / "sales", partition_cols=["code"])
    in_memory = nept_gam.fit(f"y ~ {term}", data)
    assert_allclose(nept_gam.fit(f"y ~ {term}", folder).predict(data), in_memory.predict(data))
    assert_allclose(in_memory.predict(folder), in_memory.predict(data))


def test_text_is_copied_from_files_that_hold_it_in_different_ways(tmp_path):
    (folder := tmp_path / "new").mkdir()
    for number, kind in enumerate([pa.string(), pa.string_view(), pa.large_string()]):
        try:
            rows = pa.table({"x": [0.5], "shop": pa.array([f"shop {number}"], kind)})
            pq.write_table(rows, folder / f"{number}.parquet")
        except pa.ArrowNotImplementedError:
            pytest.skip("this pyarrow cannot write string views")
    model = nept_gam.fit("y ~ x", {"x": np.linspace(0, 1, ROWS), "y": NOISE})
    written = pq.read_table(model.predict_to_parquet(folder, tmp_path / "out", keep="shop"))
    assert written["shop"].to_pylist() == ["shop 0", "shop 1", "shop 2"]


@pytest.mark.parametrize(
    ("log", "library"),
    [
        ("_delta_log/00000000000000000000.json", "deltalake"),
        ("metadata/00001-5a1f.metadata.json", "pyiceberg"),
        ("metadata/v2.gz.metadata.json", "pyiceberg"),
        (".hoodie/hoodie.properties", "hudi"),
    ],
)
def test_a_table_with_a_log_is_refused_from_above_and_below(tmp_path, log, library):
    table = tmp_path / "lake" / "sales"
    files = hive(table / "data" if library == "pyiceberg" else table, "year", ["2020"])
    file = files / "year=2020" / "part.parquet"
    frames = [dd.read_parquet(files), dd.read_parquet(f"{files}/*/*.parquet")]
    (table / log).parent.mkdir()
    (table / log).write_text("{}")
    for source in (tmp_path / "lake", table, files, file.parent, *frames):
        with pytest.raises(DataError, match=f"sales is .* library {library}"):
            nept_gam.fit("y ~ 1", source)
    assert nept_gam.fit("y ~ 1", file).nobs == nept_gam.fit("y ~ 1", dd.read_parquet([file])).nobs


def test_links_are_followed_and_bookkeeping_is_not_data(tmp_path):
    folder = hive(tmp_path / "sales", "year", ["2020"])
    (folder / "year=2021").symlink_to(hive(tmp_path / "old", "year", ["1"]) / "year=1")
    for name in ("_temporary/0/part.parquet", ".trash/part.parquet", "year=2020/_SUCCESS"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    assert nept_gam.fit("y ~ year", folder).nobs == 4


@pytest.mark.parametrize("arrow_schema", [True, False])
@pytest.mark.parametrize("int96", [True, False])
def test_what_only_pandas_metadata_holds(tmp_path, arrow_schema, int96):
    data = pd.DataFrame(
        {
            "t": pd.date_range("2020-06-30", periods=ROWS, freq="h", tz="America/Lima"),
            "quarter": pd.period_range("1990Q2", periods=7, freq="Q")[np.arange(ROWS) % 7],
            "y": NOISE,
        },
        pd.RangeIndex(2000, 2000 - 5 * ROWS, -5, name="year"),
    )
    (folder := tmp_path / "data").mkdir()
    options = {"store_schema": arrow_schema, "use_deprecated_int96_timestamps": int96}
    for name, part in {"a": data[:25], "b": data[25:]}.items():
        table = pa.Table.from_pandas(part)
        with pq.ParquetWriter(folder / name, table.schema, **options) as writer:
            writer.write_table(table, row_group_size=10)
            writer.add_key_value_metadata(table.schema.metadata)
    formula, data = 'y ~ I(t >= "2020-07-01") + quarter + year', data.reset_index()
    model = nept_gam.fit(formula, folder)
    assert_allclose(model.predict(data), nept_gam.fit(formula, data).predict(data), atol=1e-8)
    path = model.predict_to_parquet(folder, tmp_path / "out", keep=["year", "t", "quarter"])
    assert pd.read_parquet(path).iloc[:, :3].values.tolist() == data.iloc[:, :3].values.tolist()


def test_an_index_that_partitions_have_lost_is_named(tmp_path):
    data = pd.DataFrame({"g": [1, 2] * 30, "y": NOISE}, pd.RangeIndex(ROWS, name="day"))
    data.to_parquet(tmp_path, partition_cols=["g"])
    with pytest.raises(DataError, match="'day' was the frame's index"):
        nept_gam.fit("y ~ day", tmp_path)


def test_int96_dates_at_both_ends_of_the_calendar_are_copied(tmp_path):
    t = np.array(["0001-01-01", "2500-03-01T10:00:00.000001", "9999-12-31"], "M8[us]")
    table = pa.table({"t": t, "y": [1.0, 2.0, 4.0]})
    pq.write_table(table, tmp_path / "in", use_deprecated_int96_timestamps=True)
    path = nept_gam.fit("y ~ 1", table).predict_to_parquet(
        tmp_path / "in", tmp_path / "out", keep="t"
    )
    assert pq.read_table(path)["t"].equals(table["t"])


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_text_in_a_different_encoding_in_each_file(tmp_path, kind):
    shops = pa.array(["b", "a", "c"] * 20, kind)
    table = pa.table({"nested": [{"shop": 1}] * ROWS, "shop": shops, "y": [1, 0, 2] * 20 + NOISE})
    for number, encoding in enumerate(["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY", "PLAIN"]):
        options = {"use_dictionary": False, "column_encoding": {"shop": encoding}}
        pq.write_table(table.slice(20 * number, 20), tmp_path / str(number), **options)
    means = table.to_pandas().groupby("shop").y.mean()
    assert_allclose(nept_gam.fit("y ~ shop - 1", tmp_path).params, means)


@pytest.mark.parametrize(
    "columns",
    [
        [pa.array([2**60 + 1]), pa.array([0.5])],
        [pa.array([2**63], pa.uint64()), pa.array([-1])],
        [pa.array([Decimal(10**20 + 1)]), pa.array([0.5])],
    ],
)
def test_a_kept_column_that_no_one_type_holds_is_refused(tmp_path, columns):
    (folder := tmp_path / "new").mkdir()
    for number, column in enumerate(columns):
        pq.write_table(pa.table({"v": column}), folder / str(number))
    with pytest.raises(DataError, match=r"'v'.* one type in every file"):
        nept_gam.fit("y ~ 1", {"y": NOISE}).predict_to_parquet(folder, tmp_path / "out", keep="v")
