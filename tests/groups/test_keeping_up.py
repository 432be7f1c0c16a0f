"""Saving, tracking and updating all the groups as one."""

import copy

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from pandas.testing import assert_frame_equal, assert_series_equal

import nept_gam
from nept_gam import ArgumentError, DataError, NeptGamWarning, fit_groups
from nept_gam.storage import files
from tests.groups.tables import FORMULA, one_by_one, shops
from tests.storage import make
from tests.storage.test_old_files import CURRENT, altered

DATA = shops(count=60).sort_values("date", kind="stable")
PAST, RECENT, NEW = DATA[:135], DATA[135:171], DATA[171:].sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def models():
    return fit_groups(FORMULA, PAST, "shop", time="date", ar=1)


def reloaded(each, folder):
    each.save(folder / "groups.gam")
    return nept_gam.load(folder / "groups.gam")


@pytest.mark.parametrize(
    "keys",
    [
        ["7", "07"],
        [2**62 + 1, 2**62],
        [0.1, 2.0],
        [True, False],
        pd.to_datetime(["2024-03-31 03:00", "2020-01-01 00:00"]).tz_localize("Europe/Paris"),
        pd.to_timedelta(["30min", "1h"]),
    ],
    ids=["text", "long", "float", "flag", "zoned", "duration"],
)
@pytest.mark.filterwarnings("ignore:.*differ only")
def test_keys_keep_their_type_in_a_file(keys, tmp_path):
    data = shops(keys, 12)
    loaded = reloaded(models := fit_groups("y ~ x", data, "shop"), tmp_path)
    expected = sorted(pd.Index(keys).tolist())
    assert sorted(loaded) == expected and {*map(type, loaded)} == {type(expected[0])}
    assert_series_equal(loaded.predict(data), models.predict())


def test_a_file_keeps_forecasts_and_failures(tmp_path):
    data = pd.concat([PAST, PAST[:1].assign(shop="tiny")]).assign(chain="a")
    with pytest.warns(NeptGamWarning, match="1 of 4 groups failed"):
        models = fit_groups(FORMULA, data, ["chain", "shop"], time="date", ar=1)
    loaded, new = reloaded(models, tmp_path), NEW.assign(chain="a")
    assert loaded.failures == models.failures and list(loaded.failures) == [("a", "tiny")]
    assert_frame_equal(loaded.forecast(new), models.forecast(new))
    assert str(loaded.summary()) == str(models.summary())
    with pytest.raises(DataError, match="needs the training rows"):
        loaded.predict()


def test_the_example_file_loads_and_an_altered_one_is_refused(tmp_path):
    source = CURRENT / "shops.groups"
    expected = fit_groups("y ~ s(x, k=4)", data := make.table(), "g").predict()
    assert_series_equal(nept_gam.load(source).predict(data), expected, atol=1e-4)
    for old, new in [('"failures":[null,', '"failures":['), ('"a","b","c"]', '"a","b"]')]:
        with pytest.raises(DataError, match="damaged or has been altered"):
            nept_gam.load(altered(source, tmp_path / "groups.gam", old, new))


def test_a_file_too_large_to_load_is_not_written(models, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MOST_STATE_BYTES", 1000)
    with pytest.raises(ArgumentError, match="too much for one file"):
        models.save(tmp_path / "groups.gam")
    assert not list(tmp_path.iterdir())


def test_a_tracker_is_that_of_each_group_also_when_saved(models, tmp_path):
    def alone(key, rows):
        return models[key].track().observe(RECENT[RECENT.shop == key]).forecast(rows, 0.2)

    expected = one_by_one(NEW, alone)
    tracker = reloaded(models.track().observe(RECENT[:10]), tmp_path).observe(RECENT[10:])
    assert_frame_equal(tracker.forecast(NEW, 0.2), expected)
    assert_frame_equal(models.track(history=RECENT).forecast(NEW, 0.2), expected)
    assert_frame_equal(tracker.multipliers.loc["west"], tracker["west"].multipliers)
    assert tracker.origin.to_dict() == RECENT.groupby("shop").date.max().to_dict()
    figure = tracker.plot()
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == list(models)
    pyplot.close(figure)
    with pytest.raises(ArgumentError, match="Did you mean 'horizon'"):
        models.track(horizons=3)


def test_after_an_error_no_group_has_learned(models):
    tracker = models.track().observe(RECENT[:6])
    before = copy.copy(tracker)
    with pytest.raises(DataError, match=r"For shop = west: .*once each"):
        tracker.observe(pd.concat([RECENT[6:], RECENT[:6].query("shop == 'west'")]))
    assert tracker.nobs == 6
    with pytest.warns(NeptGamWarning, match="are ignored: 1 in unknown groups"):
        tracker.observe(pd.concat([RECENT[6:], NEW[:1].assign(shop="south")]))
    assert before.nobs == 6
    assert_frame_equal(tracker.forecast(NEW), before.observe(RECENT[6:]).forecast(NEW))


def test_an_update_is_that_of_each_group(models):
    rows = pd.concat([RECENT.query("shop == 'east'"), PAST.query("shop == 'north'")[:5]])
    with pytest.warns(NeptGamWarning, match="1 of 2 groups failed, and keep their earlier"):
        updated = models.update(rows, 0.5)
    expected = models["east"].update(rows[rows.shop == "east"], 0.5)
    assert_series_equal(updated["east"].params, expected.params)
    assert not np.allclose(expected.params, models["east"].params)
    assert updated["north"] is models["north"] and updated["west"] is models["west"]
    assert list(updated.failures) == ["north"] and not models.failures
    assert not updated.update(RECENT.query("shop == 'north'")).failures
    with pytest.raises(ArgumentError, match="forget must be"):
        models.update(RECENT, 2)


def test_an_update_reads_parquet_and_dask(models, tmp_path):
    RECENT.to_parquet(tmp_path / "rows.parquet")
    expected = models.update(RECENT).forecast(NEW)
    for rows in (tmp_path / "rows.parquet", dask.dataframe.from_pandas(RECENT, 2)):
        assert_frame_equal(models.update(rows).forecast(NEW), expected)


def test_each_group_is_calibrated_on_its_own_rows(tmp_path):
    models, rows = fit_groups(FORMULA, DATA, "shop"), shops(("east", "west"), 40, seed=1)
    rows = rows[rows.x.between(0.1, 0.9)]
    with pytest.warns(NeptGamWarning, match=r"1 of 3 groups are not calibrated.*shop = north"):
        calibrated = models.calibrate(rows)
    expected = one_by_one(
        rows, lambda key, own: models[key].calibrate(own).get_prediction(own).summary_frame(0.2)
    )
    found = reloaded(calibrated, tmp_path).get_prediction(rows).summary_frame(0.2)
    assert_frame_equal(found, expected)
    assert not found.equals(models.get_prediction(rows).summary_frame(0.2))
    assert_series_equal(calibrated.fittedvalues, models.fittedvalues)


def test_a_period_finds_its_group():
    months = pd.period_range("2024-01", periods=2, freq="M")
    models = fit_groups("y ~ x", shops(months, 12), "shop")
    assert models[months[1]] is models[pd.Timestamp("2024-02-01")]
