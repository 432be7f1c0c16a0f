import datetime
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib import pyplot
from pandas.testing import assert_frame_equal, assert_series_equal

from nept_gam import ArgumentError, DataError, FormulaError, NeptGamWarning, fit, fit_groups
from tests.groups.tables import FORMULA, one_by_one, shops

DATA = shops()


@pytest.fixture(scope="module")
def models():
    return fit_groups(FORMULA, DATA, by="shop")


def test_it_is_a_mapping_of_the_separate_fits(models):
    assert list(models) == ["east", "north", "west"] and "south" not in models
    assert models.nobs == 240 and models.by == ["shop"] and models.failures == {}
    alone = {key: fit(FORMULA, rows) for key, rows in DATA.groupby("shop")}
    for key, model in models.items():
        assert_series_equal(model.params, alone[key].params)
    for ask in (
        lambda m, rows: m.predict(rows).to_frame(),
        lambda m, rows: m.predict(rows, "terms", exclude=iter(["day"])),
        lambda m, rows: m.get_prediction(rows, weights=rows.w.to_numpy()).summary_frame(0.2),
        lambda m, rows: m.quantile(rows, [0.1, 0.9]),
        lambda m, rows: m.cdf(rows).to_frame(),
        lambda m, rows: m.parameters(rows, weights="w"),
    ):
        expected = one_by_one(DATA, lambda key, rows, ask=ask: ask(alone[key], rows))
        assert_frame_equal(ask(models, DATA), expected)
    assert_series_equal(models.predict(), models.predict(DATA))
    assert_series_equal(pickle.loads(pickle.dumps(models)).fittedvalues, models.predict(DATA))
    assert models.get_prediction(DATA[:0]).summary_frame().shape == (0, 7)
    with pytest.raises(AttributeError, match=r"models\[key\]\.check"):
        models.check()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("count ~ x + offset(log(w))", {"family": "poisson"}),
        ("y ~ x", {"weights": "w", "scale_formula": "~ day"}),
        (["count ~ x", "~ 1"], {"family": "hurdle_poisson"}),
        ("y ~ x + (1 | day) + (1 | day:w)", {}),
        ("day ~ x", {"family": "multinomial"}),
        ("w ~ x", {"family": "cox.ph"}),
        ("y ~ lag(x, 2) + ewm(lag(y, 1), halflife=2)", {"time": "date", "missing": "model"}),
    ],
)
def test_other_models_are_those_of_fit(formula, options):
    data = DATA.sort_values("shop").reset_index(drop=True)  # the first group gets the seed itself
    models = fit_groups(formula, data, "shop", **options)
    alone = fit(formula, data[data.shop == "east"], **options)
    assert_series_equal(models["east"].params, alone.params)
    expected = alone.residuals()
    np.testing.assert_allclose(models.residuals().loc[expected.index], expected)


def test_arrays_are_split_with_the_rows():
    west = DATA[DATA.shop == "west"]
    found = fit_groups("y ~ x", DATA, "shop", weights=DATA.x + 1, freq_weights=[*DATA.w])["west"]
    assert_series_equal(found.bse, fit("y ~ x", west, weights=west.x + 1, freq_weights="w").bse)
    options = {"cov_type": "cluster", "cluster": DATA.date.dt.day.to_numpy()}
    found = fit_groups("y ~ x", DATA, "shop", **options)["west"]
    assert_series_equal(
        found.bse, fit("y ~ x", west, **options | {"cluster": west.date.dt.day}).bse
    )


def test_a_class_that_a_group_lacks_keeps_its_place():
    data = DATA.assign(k=DATA.w.mask((DATA.shop == "east") & (DATA.w == 1), 2))
    chances = fit_groups("k ~ x", data, "shop", family="multinomial").predict(data)
    assert list(map(str, chances)) == ["1", "2", "3"]
    assert chances.iloc[:, 0].isna().equals(data.shop == "east")
    np.testing.assert_allclose(chances.sum(axis=1), 1)


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ s(.)"])
def test_a_dot_leaves_out_the_keys(formula):
    data = DATA[["x", "shop", "day", "y"]]
    expected = fit(formula, data[data.shop == "east"].drop(columns="shop"))
    assert_series_equal(fit_groups(formula, data, "shop")["east"].params, expected.params)


def test_keys_of_several_columns_and_any_type():
    data = DATA.assign(
        number=DATA.shop.map({"north": 2**60 + 1, "east": 2**60, "west": -1}),
        late=DATA.date > "2024-02-10",
        opened=pd.Timestamp("2020-01-01"),
    )
    by = ["number", "late", "opened"]
    models = fit_groups("y ~ x", data, by)
    assert list(models) == [key for key, _ in data.groupby(by)]
    assert models[-1, 0, datetime.date(2020, 1, 1)] is next(iter(models.values()))
    expected = one_by_one(data, lambda _, rows: fit("y ~ x", rows).predict(), by)
    assert_series_equal(models.predict(data.astype({"number": "category"})), expected)
    assert models.summary().table.index.names == by


def test_categories_keep_their_order_and_empty_ones_are_no_groups():
    data = DATA.astype({"shop": pd.CategoricalDtype(["west", "south", "north", "east"])})
    assert list(fit_groups("y ~ x", data, ["shop"])) == ["west", "north", "east"]


def test_every_kind_of_table(models, tmp_path):
    plain = DATA.reset_index(drop=True)
    plain.to_parquet(path := tmp_path / "shops.parquet")
    for data in (pl.from_pandas(plain), pa.table(plain), plain.to_dict("list"), path):
        found = fit_groups(FORMULA, data, "shop").predict(data)
        np.testing.assert_allclose(found, models.predict(DATA), atol=1e-9)


def test_dask_fits_and_predicts_by_partition(models):
    plain = DATA.reset_index(drop=True)
    strays = pd.concat([plain, plain[:1].assign(shop="tiny"), plain[:2].assign(shop=None)])
    with pytest.warns(NeptGamWarning) as caught:
        found = fit_groups(FORMULA, dd.from_pandas(strays, npartitions=5), "shop")
    assert list(found) == list(models) and list(found.failures) == ["tiny"]
    assert len(caught) == 2 and "2 rows have no value for 'shop'" in str(caught[0].message)
    frame = dd.from_pandas(plain, npartitions=2)
    assert_series_equal(found.predict(frame).compute(), models.predict(plain), atol=1e-6)
    table = found.get_prediction(frame).summary_frame().compute()
    assert_frame_equal(table, models.get_prediction(plain).summary_frame(), atol=1e-6)
    assert found.summary().table.aic["west"] == pytest.approx(models["west"].aic)
    with pytest.raises(ArgumentError, match="Leave out n_jobs="):
        fit_groups(FORMULA, frame, "shop", n_jobs=2)
    with pytest.raises(ArgumentError, match="Unknown method"):
        fit_groups(FORMULA, frame, "shop", method="remll")


def test_a_failure_is_reported_and_its_rows_get_no_number():
    data = shops(["a", "b", "c", "d"]).astype({"y": object})
    data.loc[(data.shop == "b") & (data.date == "2024-01-05"), "y"] = "oops"
    data.loc[(data.shop == "c").to_numpy(), "x"] = np.nan
    with pytest.warns(NeptGamWarning, match="2 of 4 groups failed") as caught:
        models = fit_groups(FORMULA, data, "shop")
    assert len(caught) == 1 and caught[0].filename == __file__
    assert list(models) == ["a", "d"] and "oops" in models.failures["b"]
    assert "usable rows" in models.summary().table.failure["c"] and "oops" in str(models.summary())
    with pytest.raises(KeyError, match="failed"):
        models["b"]
    new = pd.DataFrame({"shop": ["b", "z", None, "a"], "x": 0.5, "day": "work"})
    with pytest.warns(
        NeptGamWarning, match="1 in groups that failed.*1 in unknown.*1 with no group"
    ):
        table = models.get_prediction(new).summary_frame()
    assert table["mean"].isna().tolist() == [True, True, True, False]
    assert table.extrapolated.dtype == bool
    with pytest.warns(NeptGamWarning, match="no model"):
        assert models.predict(new[:2]).isna().tolist() == [True, True]
    assert len(models.residuals()) == 160 and models.predict().notna().sum() == 160


def test_a_common_mistake_is_raised():
    for formula, by, options, error, message in [
        ("y ~ s(xx)", "shop", {}, FormulaError, "xx"),
        ("y ~ s(x, kk=3)", "shop", {}, FormulaError, "no option 'kk'"),
        ("y ~ x", "shops", {}, DataError, "Did you mean 'shop'"),
        ("y ~ x", "shop", {"time": "when"}, DataError, "no column 'when'"),
        ("y ~ x", "shop", {"familly": 1}, ArgumentError, "Did you mean 'family'"),
        ("y ~ x", "shop", {"family": "beta"}, DataError, "Every group failed"),
        ("y ~ x", "shop", {"weights": [1, 2]}, DataError, "has 2 values"),
        ("y ~ x", "shop", {"n_jobs": 0}, ArgumentError, "n_jobs must be"),
        ("y ~ x", DATA.shop, {}, ArgumentError, "a column's name"),
    ]:
        with pytest.raises(error, match=message):
            fit_groups(formula, DATA, by, **options)


def test_warnings_are_gathered():
    data = shops(range(12), 30)
    data = data.assign(x=data.x.mask(data.date == "2024-01-09"))
    with pytest.warns(NeptGamWarning, match="12 of 12 groups gave warnings.*Dropped 1") as caught:
        models = fit_groups("y ~ x", data, "shop")
    assert len(caught) == 1 and len(models.warnings[7]) == 1
    assert_series_equal(models.fittedvalues, models.predict().dropna())
    with pytest.warns(NeptGamWarning, match="12 of 12") as caught:
        models.predict(data.assign(x=100))
    assert len(caught) == 1
    with pytest.raises(DataError, match=r"30 rows have no value for 'shop'"):
        fit_groups("y ~ 1", data.assign(shop=data.shop.replace(3, None)), "shop", missing="raise")


def test_an_error_in_new_rows_names_the_group(models):
    with pytest.raises(DataError, match=r"For shop = west: .*'holiday'"):
        models.predict({"shop": ["west"], "x": [0.5], "day": ["holiday"]})


def test_each_time_of_day_is_a_daily_series_across_a_change_of_the_clocks():
    times = pd.date_range("2024-02-01", "2024-04-30", freq="8h", tz="Europe/Paris")
    times = times.tz_localize(None).floor("8h").tz_localize("Europe/Paris")
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"time": times, "hour": times.hour, "x": rng.normal(size=len(times))})
    data["y"] = data.x + np.sin(np.arange(len(data)) / 9) + rng.normal(0, 0.2, len(data))
    past, recent, new = data[:-15], data[-15:-6], data[-6:].drop(columns="y")
    options = {"time": "time", "ar": 1}
    models = fit_groups("y ~ x + lag(y, 2)", past, "hour", **options)

    def alone(hour, rows):
        model = fit("y ~ x + lag(y, 2)", past[past.hour == hour], **options)
        return model.forecast(rows, recent[recent.hour == hour])

    found = models.forecast(new, recent)
    assert found["mean"].notna().all()
    assert_frame_equal(found, one_by_one(new, alone, "hour"))
    with pytest.warns(NeptGamWarning, match="history has no rows for hour = 8"):
        models.forecast(recent[3:6], recent[:3].query("hour != 8"))


def test_the_summary_has_each_groups_figures(models):
    summary = fit_groups(
        "y ~ x", shops([*range(14), 99], 20).astype({"shop": str}).replace("99", "<b>"), "shop"
    ).summary()
    assert "<b>" not in summary.as_html() and "of 15" in summary.as_markdown() + summary.as_latex()
    summary, west = models.summary(), models["west"]
    assert summary.table.loc["west", ["nobs", "scale", "aic"]].tolist() == [
        80,
        west.scale,
        west.aic,
    ]
    assert summary.table.edf["west"] == pytest.approx(80 - west.df_resid)
    assert_frame_equal(summary.smooth.loc["west"], west.summary().smooth, check_names=False)


def test_the_plot_draws_each_groups_curve(models):
    table = models.plot_data()["s(x)"].loc["west"]
    np.testing.assert_allclose(table.estimate, models["west"].plot_data()["s(x)"].estimate)
    figure = models.plot(groups=["east", "west"])
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == ["east", "west"]
    pyplot.close(figure)
    figure = fit_groups("y ~ day", shops(range(9), 14), "shop").plot()
    assert len(figure.axes[0].lines) == 9
    pyplot.close(figure)
    with pytest.raises(ArgumentError, match="'south'"):
        models.plot(groups="south")
