"""However the rows and their times are given, the fit is that of the same steps."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nept_gam
from nept_gam import ArgumentError, DataError, NeptGamWarning
from tests.series import dense

FORMULA = "y ~ s(x, k=6) + offset(trend)"
DATA = dense.series({1: 0.7}, 120, groups=2).query("not 40 < t < 44")
OLD, NEW = DATA[DATA.t < 110], DATA[DATA.t >= 112]


def fit(data, formula=FORMULA, **options):
    return nept_gam.fit(formula, data, **{"time": "t", "groups": "g", "ar": [1, 3]} | options)


@pytest.fixture(scope="module")
def plain():
    return fit(OLD)


def assert_same(model, other, new=NEW, unit=1.0):
    np.testing.assert_allclose(model.ar, other.ar, atol=1e-5)
    np.testing.assert_allclose(model.edf, other.edf, atol=1e-3)
    ours, theirs = (each.iloc[:, :6] for each in (model.forecast(new), other.forecast(NEW)))
    np.testing.assert_allclose(ours / unit, theirs, atol=1e-4)


def dates(start, freq, zone=None):
    return pd.date_range(start, periods=120, freq=freq, tz=zone)


CLOCKS = {
    "clocks go forward": (dates("2021-03-27", "h", "Europe/Paris"), "1 hour"),
    "clocks go back": (dates("2021-10-30", "30min", "Europe/Paris"), "30 minutes"),
    "local midnights": (dates("2021-02-01", "D", "America/New_York"), "1 day"),
    "weeks": (dates("2021-02-01", "W"), "7 days"),
    "first of the month": (dates("2001-01-01", "MS"), "1 month"),
    "end of the month": (dates("2001-01-01", "ME"), "1 month"),
    "quarters": (dates("1990-01-01", "QS"), "3 months"),
    "years": (dates("1900-01-01", "YS"), "12 months"),
    "date objects": (dates("2021-01-01", "D").date, "1 day"),
    "hundredths of a second": (dates("2021-01-01", "10ms"), "0.01 seconds"),
    "durations": (pd.to_timedelta(np.arange(120), "min"), "1 minute"),
    "rounded twelfths": (np.round(1990 + np.arange(120) / 12, 3), "0.0833"),
    "far from zero": (10**9 + 5 * np.arange(120), "5"),
}


@pytest.mark.parametrize("name", CLOCKS)
def test_any_regular_clock_gives_the_same_fit(name, plain):
    times, step = CLOCKS[name]
    model = fit(OLD.assign(t=times[OLD.t]))
    assert_same(model, plain, NEW.assign(t=times[NEW.t]))
    assert f"t, in steps of {step}" in model.summary().as_text()


def test_forecasts_take_the_same_instants_in_another_zone(plain):
    times = CLOCKS["clocks go back"][0]
    new = NEW.assign(t=times.tz_convert("Asia/Tokyo").as_unit("s")[NEW.t])
    assert_same(fit(OLD.assign(t=times[OLD.t])), plain, new)


def test_the_order_of_rows_is_kept_and_has_no_effect(plain):
    shuffled = OLD.sample(frac=1, random_state=0)
    model = fit(shuffled)
    assert_same(model, plain)
    whitened = plain.residuals("whitened")[shuffled.index]
    pd.testing.assert_series_equal(model.residuals("whitened"), whitened, atol=1e-4)
    pd.testing.assert_frame_equal(plain.forecast(NEW[::-1]), plain.forecast(NEW)[::-1])


def test_other_tables_and_labels(plain):
    old, new = (part.assign(g=7 * (part.g == "meter 0")) for part in (OLD, NEW))
    assert_same(fit(pl.from_pandas(old)), plain, pl.from_pandas(new))


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_of_the_response(unit, plain):
    old, new = (part.assign(y=unit * part.y, trend=unit * part.trend) for part in (OLD, NEW))
    assert_same(fit(old), plain, new, unit)


@pytest.mark.parametrize("column", ["y", "x", "t", "g"])
def test_a_row_with_a_missing_value_is_a_gap(column):
    lost = OLD.t % 17 == 5
    with pytest.warns(NeptGamWarning, match="Dropped"):
        model = fit(OLD.assign(**{column: OLD[column].mask(lost)}))
    assert_same(model, fit(OLD[~lost]))


def test_a_row_of_no_weight_is_a_gap():
    lost = OLD.t % 17 == 5
    model = fit(OLD.assign(y=OLD.y.mask(lost, 1e9)), weights=np.where(lost, 0, 1000.0))
    assert_same(model, fit(OLD[~lost]))


def test_rows_after_a_very_long_gap_are_another_series(plain):
    joined = OLD.assign(t=OLD.t + 10**9 * (OLD.g == "meter 1"))
    assert fit(joined, groups=None).llf == pytest.approx(plain.llf)


def test_time_alone_changes_no_estimate():
    model = fit(OLD, ar=None)
    expected = nept_gam.fit(FORMULA, OLD).get_prediction(NEW).summary_frame()
    pd.testing.assert_frame_equal(model.forecast(NEW), expected)
    assert model.ar.empty


def test_a_dot_leaves_out_the_time_and_the_series():
    assert list(fit(OLD[["y", "x", "t", "g"]], "y ~ .").params.index) == ["Intercept", "x"]


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (OLD.t, {"groups": None}, r"'t' is 0 twice, in rows 0 and 120.*groups="),
        (OLD.t.replace(9, 8), {}, "twice in one series of 'g', in rows 8 and 9"),
        (CLOCKS["clocks go back"][0].tz_localize(None)[OLD.t], {}, "tz_localize"),
        (OLD.t + 0.5 * (OLD.t > 60), {}, "61.5 is 1.5 steps after 60"),
        (OLD.t.map("day {}".format), {}, "to_datetime"),
        (OLD.t, {"groups": "x"}, "No series has two rows"),
        (OLD.t, {"ar": [1, 200]}, "lag 200, but only 0 pairs"),
        (OLD.t, {"time": "tt"}, "'tt'.*'t'"),
    ],
)
def test_unusable_times_are_refused(times, options, message):
    with pytest.raises(DataError, match=message):
        fit(OLD.assign(t=times), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": None}, "ar= needs time="),
        ({"time": None, "ar": None}, "groups= needs time="),
        ({"time": OLD.t}, "column's name"),
        *[({"ar": ar}, "takes lags") for ar in (0, 0.6, [], [0], [1.5], True, "1", [-1])],
        ({"ar": [1, 1]}, "twice"),
        ({"ar": 10**9}, "limited"),
        ({"ar": [10**9]}, "limited"),
        ({"ar": {1: 1.0}}, "not stationary"),
        ({"ar": {1: 0.7, 2: 0.4}}, "not stationary"),
        ({"ar": {1: np.nan}}, "must be a number"),
        ({"family": "student_t"}, "gaussian family"),
        ({"family": nept_gam.families.Gaussian(link="log")}, "identity link"),
        ({"method": "gcv"}, "cannot estimate"),
    ],
)
def test_unusable_arguments_are_refused(options, message):
    with pytest.raises(ArgumentError, match=message):
        fit(OLD, **options)
