"""Predictions from Parquet and on Dask against those in memory."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import nept_gam
from nept_gam import ArgumentError, DataError, NeptGamWarning
from tests.sources.tables import pieces, table, write

DATA = table(300)
NEW = DATA.drop(columns="y").assign(x2=DATA.x2.mask(DATA.index % 50 == 3))


@pytest.fixture(scope="module")
def model():
    return nept_gam.fit("y ~ s(x2, k=5) + g + offset(x3)", DATA, weights="w")


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "new", [NEW[:0], *pieces(NEW)])


def test_from_parquet(model, folder):
    assert_series_equal(model.predict(folder), model.predict(NEW))
    assert_frame_equal(model.predict(folder, "terms", "g"), model.predict(NEW, "terms", "g"))
    ours, theirs = model.get_prediction(folder), model.get_prediction(NEW)
    assert_frame_equal(ours.summary_frame(0.2), theirs.summary_frame(0.2))
    assert_series_equal(ours.se_mean, theirs.se_mean)


def test_to_parquet(model, folder, tmp_path):
    path = model.predict_to_parquet(folder, tmp_path / "out.parquet")
    assert_series_equal(pd.read_parquet(path).y, model.predict(NEW))
    model.predict_to_parquet(folder, path, alpha=0.1, keep=["site", "g"])
    expected = NEW[["site", "g"]].join(model.get_prediction(NEW).summary_frame(0.1))
    assert_frame_equal(pd.read_parquet(path), expected)


def test_hive_keys_can_be_kept(model, tmp_path):
    NEW.to_parquet(tmp_path / "new", partition_cols=["g"])
    path = model.predict_to_parquet(tmp_path / "new", tmp_path / "out.parquet", keep=["x1", "g"])
    written = pd.read_parquet(path).sort_values("x1", ignore_index=True)
    assert_frame_equal(written, NEW[["x1", "g"]].join(model.predict(NEW)))


def test_no_rows(model, tmp_path):
    folder = write(tmp_path / "new", [NEW[:0]])
    assert_series_equal(model.predict(folder), model.predict(NEW[:0]))
    path = model.predict_to_parquet(folder, tmp_path / "out.parquet", keep="site")
    assert pd.read_parquet(path).dtypes.to_dict() == {"site": np.int64, "y": np.float64}


def test_a_failure_leaves_the_earlier_file(model, folder, tmp_path):
    NEW.assign(g="z").to_parquet(folder / "part-9.parquet")
    (path := tmp_path / "out.parquet").write_text("earlier")
    with pytest.raises(DataError, match=r"part-9\.parquet: 'g' has the level 'z'"):
        model.predict_to_parquet(folder, path)
    assert path.read_text() == "earlier"
    assert sorted(tmp_path.iterdir()) == [folder, path]


def test_extrapolation_warns_once(model, tmp_path):
    with pytest.warns(NeptGamWarning, match=r"part-0\.parquet.* Extrapolating") as caught:
        model.predict(write(tmp_path, pieces(NEW.assign(x2=5.0))))
    assert len(caught) == 1


def test_mistakes(model, folder, tmp_path):
    path = tmp_path / "out.parquet"
    for error, message, call in [
        (ArgumentError, "among the data", lambda: model.predict_to_parquet(folder, folder / "out")),
        (ArgumentError, "cannot be written", lambda: model.predict_to_parquet(folder, path / "no")),
        (ArgumentError, "reads a Parquet path", lambda: model.predict_to_parquet(NEW, path)),
        (DataError, "no column 'id'", lambda: model.predict_to_parquet(folder, path, keep="id")),
        (ArgumentError, "name of a column", lambda: model.get_prediction(folder, weights=[1, 2])),
        (DataError, "must be in memory", lambda: model.simulate(folder)),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_on_dask_it_is_lazy(model):
    computed, new = [], NEW.set_axis(NEW.index * 2 + 5)

    def load(number):
        computed.append(number)
        return pieces(new)[number]

    frame = dd.from_map(load, range(3), meta=new[:0])
    means, intervals = model.predict(frame), model.get_prediction(frame).summary_frame(0.2)
    with pytest.raises(DataError, match="no column 'x2'"):
        model.predict(frame.drop(columns="x2"))
    assert not computed
    assert_series_equal(frame.assign(y=means).compute().y, model.predict(new))
    assert_frame_equal(intervals.compute(), model.get_prediction(new).summary_frame(0.2))
