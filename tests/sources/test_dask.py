"""Fits on Dask's own threads, and on a real cluster of processes on the loopback interface."""

import os
import signal

import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster
from pandas.testing import assert_series_equal

import nept_gam
from nept_gam import DataError, NeptGamWarning
from tests.sources.tables import SPOILED, assert_same_fit, pieces, spoiled, table

FORMULA = "y ~ s(x1, k=6) + g + s(site, bs='re') + poly(x2, 2)"


def test_empty_and_missing_partitions_with_their_own_categories():
    data = table(600)
    data.loc[120:179, "x2"] = np.nan
    parts = [data[:0], *pieces(data, 10)]  # more than one merge takes in
    parts = [part.astype({"g": "category"}) for part in parts]
    frame = dd.from_map(
        lambda j: parts[j], range(len(parts)), meta=parts[0], enforce_metadata=False
    )
    formula = FORMULA.replace("+ g", "+ C(g, 'a')")
    with pytest.warns(NeptGamWarning, match="Dropped 60 of 600"):
        model, expected = nept_gam.fit(formula, frame), nept_gam.fit(formula, data)
    assert_same_fit(model, expected, data)


@pytest.mark.parametrize("fault", SPOILED)
def test_a_spoiled_file_is_named(tmp_path, fault):
    with pytest.raises(DataError, match=r"part-1\.parquet"):
        nept_gam.fit("y ~ x2", dd.read_parquet(spoiled(tmp_path, table(300), fault)))


def test_files_that_dask_wrote_hold_no_extra_input(tmp_path):
    data = table(300)[["y", "x2"]]
    dd.from_pandas(data, npartitions=2).to_parquet(tmp_path)
    assert list(nept_gam.fit("y ~ .", tmp_path).params.index) == ["Intercept", "x2"]


def test_a_frame_that_changes_between_passes_is_refused():
    data, sizes = table(300), iter(range(300, 0, -1))
    frame = dd.from_map(lambda _: data[: next(sizes)], [0], meta=data[:0])
    with pytest.raises(DataError, match="changed during the fit"):
        nept_gam.fit("y ~ x2", frame)


def test_a_cluster_that_loses_a_worker(tmp_path):
    data, log = table(1200, "poisson"), tmp_path / "log"
    parts = pieces(data, 6)

    def load(number):
        """The last partition kills its worker in the sixth pass, in the midst of the iterations."""
        with log.open("a") as file:
            file.write(f"{number} {os.getpid()}\n")
        visits = sum(line.startswith("5 ") for line in log.read_text().splitlines())
        if (number, visits) == (5, 6):
            os.kill(os.getpid(), signal.SIGKILL)
        return parts[number]

    frame = dd.from_map(load, range(6), meta=data[:0])
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path),
        ) as cluster,
        Client(cluster) as client,
    ):
        before = set(client.run(os.getpid).values())
        model = nept_gam.fit(FORMULA, frame, family="poisson")
        predicted = model.predict(frame).compute()
        client.wait_for_workers(2)
        after = set(client.run(os.getpid).values())
    assert len(before - after) == 1
    readers = {int(line.split()[1]) for line in log.read_text().splitlines()}
    assert before <= readers
    assert os.getpid() not in readers
    expected = nept_gam.fit(FORMULA, data, family="poisson")
    assert_same_fit(model, expected, data)
    assert_series_equal(predicted, expected.predict(data))
