"""No part is passed over, and an error names the file."""

import numpy as np
import pandas as pd
import pytest

import nept_gam
from nept_gam import ArgumentError, DataError, NeptGamWarning
from nept_gam.sources import survey
from nept_gam.sources.parquet import ParquetParts
from tests.sources.tables import SPOILED, pieces, spoiled, table, write

DATA = table(300, "poisson")


@pytest.mark.parametrize("fault", SPOILED)
def test_a_spoiled_file_is_named(tmp_path, fault):
    with pytest.raises(DataError, match=r"part-1\.parquet"):
        nept_gam.fit("y ~ x2", spoiled(tmp_path, DATA, fault))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("x2", np.inf, "'x2' is inf in row 7"),
        ("x2", -1.0, r"'log\(x2\)' is nan in row 7"),
        ("x2", np.nan, "There are missing values .* row 7"),
        ("y", -1.0, "The poisson family needs .* row 7 has -1"),
        ("w", -1, "'w' is -1 in row 7"),
    ],
)
def test_a_bad_value_is_placed_by_file_and_row(tmp_path, column, value, message):
    data = DATA.copy()
    data.loc[107, column] = value
    folder = write(tmp_path, pieces(data))
    with pytest.raises(DataError, match=rf"part-1\.parquet: {message}"):
        nept_gam.fit("y ~ log(x2)", folder, family="poisson", weights="w", missing="raise")


def test_a_warning_about_every_part_is_given_once(tmp_path):
    folder = write(tmp_path, pieces(DATA.assign(y=DATA.y + 0.5)))
    with pytest.warns(NeptGamWarning, match=r"part-0\.parquet: .* whole counts") as caught:
        nept_gam.fit("y ~ x2", folder, family="poisson")
    assert len(caught) == 1


def test_a_file_that_changes_during_the_fit_is_named(tmp_path, monkeypatch):
    run = ParquetParts.run

    def run_and_change(*arguments):
        result = run(*arguments)
        DATA[:101].to_parquet(tmp_path / "part-2.parquet")
        return result

    monkeypatch.setattr(ParquetParts, "run", run_and_change)
    with pytest.raises(DataError, match=r"part-2\.parquet changed"):
        nept_gam.fit("y ~ x2", write(tmp_path, pieces(DATA)))


@pytest.mark.parametrize(
    ("formula", "options", "error", "message"),
    [
        ("y ~ s(x22)", {}, nept_gam.NeptGamError, "Did you mean 'x2'"),
        ("y ~ I(g == 'e')", {}, DataError, "'g' is never 'e'"),
        ("y ~ poly(w, 3)", {}, DataError, "needs over 3 distinct values, but there are 3"),
        ("y ~ gone", {}, DataError, "at least 2 usable rows, but the data has 0 of 300"),
        ("y ~ text", {}, DataError, "holds numbers as text"),
        ("y ~ C(x1)", {}, DataError, "has over 250 levels"),
        ("y ~ x2", {"weights": np.ones(300)}, ArgumentError, "name of a column"),
        ("y ~ x2", {"time": "x1", "ar": 1}, ArgumentError, "need the rows in memory"),
    ],
)
def test_mistakes(tmp_path, monkeypatch, formula, options, error, message):
    monkeypatch.setattr(survey, "MOST_LEVELS", 250)
    data = DATA.assign(gone=np.nan, text=DATA.x2.round(2).astype(str))
    with pytest.raises(error, match=message):
        nept_gam.fit(formula, write(tmp_path, pieces(data)), **options)


def test_paths_that_hold_no_parquet(tmp_path):
    with pytest.raises(DataError, match="holds no Parquet files"):
        nept_gam.fit("y ~ x2", tmp_path)
    with pytest.raises(DataError, match="There is no file or folder"):
        nept_gam.fit("y ~ x2", tmp_path / "*.parquet")
    DATA.to_csv(tmp_path / "data.csv")
    with pytest.raises(DataError, match=r"data\.csv cannot be read as Parquet"):
        nept_gam.fit("y ~ x2", tmp_path / "data.csv")


def test_a_file_outside_the_hive_folders_is_named(tmp_path):
    DATA.to_parquet(tmp_path, partition_cols=["g"])
    pd.DataFrame({"y": [1.0]}).to_parquet(tmp_path / "stray.parquet")
    with pytest.raises(DataError, match=r"stray\.parquet has no column 'g'"):
        nept_gam.fit("y ~ g", tmp_path)
