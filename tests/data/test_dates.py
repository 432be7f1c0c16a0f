"""Dates in a formula, changes of the clocks, and dates that stand for "never"."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import nept_gam
from nept_gam import DataError
from nept_gam.data.dates import written_date
from tests.data.learning import learn_one


@pytest.mark.parametrize(
    ("text", "zone", "instant"),
    [
        ("2018-11-04", "America/Sao_Paulo", "2018-11-04 03:00"),  # midnight is skipped
        ("2019-11-03", "America/Havana", "2019-11-03 04:00"),  # midnight comes twice
        ("2011-12-30", "Pacific/Apia", "2011-12-30 10:00"),  # the whole day is skipped
        ("2018-10-28 02:30+01:00", "Europe/Paris", "2018-10-28 01:30"),
        ("2020-07", "UTC-03:30", "2020-07-01 03:30"),
        ("9999-12-31", "America/New_York", "9999-12-31 05:00"),
        ("0001-01-01", None, "0001-01-01"),
    ],
)
def test_the_instant_of_a_written_date(text, zone, instant):
    assert written_date(text, zone)[0] == np.datetime64(instant, "s").astype(np.int64)


@pytest.mark.parametrize(("day", "verb"), [("2018-03-25", "skip"), ("2018-10-28", "repeat")])
def test_a_time_that_the_clocks_skip_or_repeat_needs_its_offset(day, verb):
    times = pd.date_range("2018", periods=365, tz="Europe/Paris")
    with pytest.raises(DataError, match=rf'Europe/Paris {verb}.*"{day} 02:30:00\+02:00"'):
        learn_one(f'I(t < "{day} 02:30")', t=times)


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "dateutil/America/Denver"])
def test_a_saved_model_reads_its_dates_in_the_zone_of_the_fit(zone, tmp_path):
    if zone.startswith("dateutil"):
        pytest.importorskip("pandas", "3", "pandas 2 cannot make these dates with a new dateutil")
    t = pd.date_range("2020-06-29", periods=96, freq="h", tz=zone)
    after = np.arange(96) >= 48
    data = pd.DataFrame({"t": t, "y": after + 0.1 * (-1) ** np.arange(96)})
    nept_gam.fit('y ~ scale(ifelse("2020-07-01" <= t, 3, 0))', data).save(tmp_path / "model.gam")
    model = nept_gam.load(tmp_path / "model.gam")
    for other in ("UTC", "Pacific/Auckland"):
        np.testing.assert_allclose(model.predict({"t": t.tz_convert(other)}), after, atol=1e-6)


def test_files_in_two_zones_need_an_offset(tmp_path):
    t = pd.date_range("2020-06-29", periods=96, freq="h", tz="UTC")
    data = pd.DataFrame({"t": t, "y": np.sin(np.arange(96))})
    data[:50].to_parquet(tmp_path / "a")
    data[50:].assign(t=t[50:].tz_convert("Asia/Tokyo")).to_parquet(tmp_path / "b")
    with pytest.raises(DataError, match="different time zones"):
        nept_gam.fit('y ~ I(t > "2020-07-01")', tmp_path)
    model = nept_gam.fit('y ~ I(t > "2020-07-01 00:00Z")', tmp_path)
    assert model.params.iloc[0] == pytest.approx(data.y[:49].mean())


def with_sentinel(sentinel, zone, days=60):
    t = np.datetime64("2020-01-01", "us") + np.arange(120) % days * np.timedelta64(1, "D")
    t[::40] = np.datetime64(sentinel)
    times = pd.DatetimeIndex(t) if zone is None else pd.DatetimeIndex(t, tz="UTC").tz_convert(zone)
    return pd.DataFrame({"t": times, "y": np.sin(np.arange(120) / 9)})


@pytest.mark.parametrize(
    ("sentinel", "zone", "days"),
    [
        ("9999-12-31T23:59:59.999999", None, 60),
        ("9999-12-31T23:59:59", "Asia/Tokyo", 3),
        ("0001-01-01", "America/Lima", 60),
    ],
)
def test_the_ends_of_the_calendar_are_drawn_and_named(sentinel, zone, days):
    data, ax = with_sentinel(sentinel, zone, days), Figure().gca()
    nept_gam.fit("y ~ t", data).plot(ax=ax).savefig(io.BytesIO(), dpi=20)
    labels = [label.get_text().strip() for label in ax.get_xticklabels()]
    assert sentinel[:10] in labels and any(label.startswith("2020-0") for label in labels)
    means = nept_gam.fit("y ~ C(t)", data[:50]).partial_dependence("t").estimate
    assert means.iloc[0 if sentinel < "1" else -1] == pytest.approx(data.y[[0, 40]].mean())


def test_a_date_beyond_the_calendar_is_refused_by_name(tmp_path):
    model = nept_gam.fit("y ~ t", with_sentinel("20000-01-01", None))
    for show in (lambda: model.plot(ax=Figure().gca()), lambda: model.report(tmp_path / "a.html")):
        with pytest.raises(DataError, match="'t' has a date near the year 20000"):
            show()
