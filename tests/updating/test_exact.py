"""A Gaussian update is the fit of all the rows on the same bases."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nept_gam
from tests.dense import dense_fit
from tests.storage import make
from tests.updating.tables import KNOTS, assert_same_fit, distance, frame, reloaded, table

DATA = table()
OLD, NEW = DATA[:180], DATA[180:]
SEARCH = 1e-3  # to which two searches for λ agree


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(x, bs='cr', sp=0.1) + z + f", {}),
        ("y ~ s(x, bs='cr', sp=0.1) + offset(z)", {"weights": "w"}),
        ("y ~ 0 + x + z", {"weights": "w", "knots": None}),
        ('y ~ s(x, bs="cr", by=f, sp=0.1) + f + s(g, f, bs="re", sp=2)', {"method": "ml"}),
    ],
)
def test_at_given_lambdas_it_is_a_refit_to_rounding(formula, options, tmp_path):
    options = {"knots": KNOTS} | options
    # The scale of a penalty follows the distinct inputs, so both fits get the same ones.
    data = DATA.assign(x=DATA.x.round(1))
    first, refit = (nept_gam.fit(formula, rows, **options) for rows in (data[:180], data))
    model = reloaded(first, tmp_path).update(data[180:181]).update(data[181:])
    assert_same_fit(model, refit, data)
    assert model.statistics.r_squared == pytest.approx(refit.statistics.r_squared, rel=1e-9)
    assert model.edf.to_dict() == pytest.approx(refit.edf.to_dict())


@pytest.mark.usefixtures("wide_from_30_columns")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(x) + z + (1 | g)", {}),
        ("y ~ s(x) + z", {"method": "gcv", "gamma": 1.4}),
        ("y ~ s(x) + z", {"cov_type": "unconditional"}),
        ("y ~ s(x) + (1 | h/pair)", {}),
        ("y ~ s(x) + (z | g)", {}),
        ('y ~ s(x) + s(z, bs="mpd", k=5)', {}),
    ],
)
def test_lambda_is_chosen_as_in_a_refit(formula, options, tmp_path):
    options = {"knots": KNOTS} | options
    first, refit = (nept_gam.fit(formula, rows, **options) for rows in (OLD, DATA))
    model = reloaded(first.update(NEW[:90]), tmp_path).update(NEW[90:])
    assert_same_fit(model, refit, DATA, SEARCH)
    assert model.cov_type == refit.cov_type and distance(first, refit, OLD) > 0.5
    np.testing.assert_allclose(model.edf, refit.edf, atol=0.01)
    for label in (label for label in model.edf.index if "|" in label and "(z" in label):
        ours, theirs = (each.variance_components().iloc[1:, 1] for each in (model, refit))
        np.testing.assert_allclose(ours, theirs, rtol=0.01, err_msg=label)


@pytest.mark.usefixtures("wide_from_30_columns")
def test_wide_groups_are_added_at_each_level_of_by_and_must_stay_nested():
    formula = 'y ~ x + s(h, bs="re", by=f)'
    assert (
        distance(nept_gam.fit(formula, OLD).update(NEW), nept_gam.fit(formula, DATA), DATA) < 0.01
    )
    nested = DATA.assign(cell=DATA.h + DATA.f)
    first = nept_gam.fit("y ~ (1 | h) + (1 | cell)", nested[:180], solver="cg")
    with pytest.raises(nept_gam.DataError, match="in the new rows they cross"):
        first.update(nested[:1].assign(h="other"))


@pytest.mark.usefixtures("wide_from_30_columns")
def test_wide_correlated_groups_are_added():
    formula = "y ~ x + (z | h)"
    model = nept_gam.fit(formula, OLD).update(NEW)
    assert distance(model, nept_gam.fit(formula, DATA), DATA) < 0.02
    assert len(model.random_effects("(z | h)")) == 2 * DATA.h.nunique() > 2 * OLD.h.nunique()


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ wav(x) + te(x, z, k=3)",
        "y ~ nn(x, z, width=16)",
        'y ~ s(x, g, bs="fs", k=4) + s(t, k=5)',
    ],
)
def test_learned_bases_give_the_dense_fit_at_the_new_lambdas(formula):
    model = nept_gam.fit(formula, OLD).update(NEW)
    linear = ["x", "z"] * bool(model._fitted.design.link_count)
    dense, found = dense_fit(model, DATA, linear), model.predict(DATA)
    assert (abs(found - dense.eta) / (model.scale**0.5 * dense.unit_se)).max() < 0.01
    assert model.deviance == pytest.approx(((DATA.y - found) ** 2).sum(), rel=1e-5)


FIRST = nept_gam.fit("y ~ s(x) + s(t, k=5) + (1 | g)", OLD, weights="w")
WHOLE = FIRST.update(NEW)


@settings(max_examples=3, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 179), max_size=3, unique=True), st.integers(0, 99))
def test_no_split_or_order_shows(cuts, seed):
    model, rows = FIRST, NEW.sample(frac=1, random_state=seed)
    for part in np.split(np.arange(180), sorted(cuts)):
        model = model.update(rows.iloc[part])
    assert_same_fit(model, WHOLE, DATA, 1e-7)
    np.testing.assert_allclose(model.sp, WHOLE.sp, rtol=1e-5)
    np.testing.assert_allclose(model.summary().smooth, WHOLE.summary().smooth, 1e-5, 1e-12)


def test_forgetting_counts_an_old_row_as_a_share_of_one():
    formula, options = 'y ~ s(x, bs="cr") + z + (1 | g)', {"knots": KNOTS, "weights": "w"}
    first = nept_gam.fit(formula, OLD.assign(n=4), freq_weights="n", **options)
    model = first.update(NEW.assign(n=3), forget=0.25)
    refit = nept_gam.fit(formula, DATA.assign(n=[1] * 180 + [3] * 180), freq_weights="n", **options)
    assert_same_fit(model, refit, DATA, SEARCH)
    assert model.statistics.r_squared == pytest.approx(refit.statistics.r_squared, rel=1e-4)
    assert "1,260 rows count as 720" in str(model.summary())


def test_a_forgetful_model_keeps_the_scale_of_one_row():
    rng, model = np.random.default_rng(1), nept_gam.fit("y ~ x", DATA.assign(y=DATA.x + DATA.z))
    for _ in range(12):
        model = model.update({"x": np.zeros(100), "y": rng.normal(5, 2, 100)}, forget=0.5)
    assert model.nobs == 200 and model.scale == pytest.approx(4, rel=0.2)


@pytest.mark.parametrize("gone", ["a", "b"], ids=["baseline", "other"])
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_a_level_that_has_gone_is_forgotten_without_harm(gone, response, family):
    model, rows = nept_gam.fit(f"{response} ~ z + f", OLD, family=family), NEW[NEW.f != gone]
    for _ in range(12):
        model = model.update(rows, forget=1e-30)
    assert distance(model, nept_gam.fit(model.formula, rows, family=family), rows) < 1e-3
    lost = model.get_prediction(OLD[OLD.f == gone], type="link")
    assert lost.predicted_mean.abs().max() < 5 and lost.se_mean.min() > 1e3


def test_gaps_in_inputs_keep_their_own_value():
    data = DATA.assign(x=DATA.x.mask(DATA.t % 7 == 3))
    options = {"missing": "model", "knots": KNOTS}
    model = nept_gam.fit("y ~ s(x) + z", data[:180], **options).update(data[180:])
    refit = nept_gam.fit("y ~ s(x) + z", data, **options)
    assert model.nobs == 360 and distance(model, refit, data) < 0.05
    assert model.params.index.equals(refit.params.index)
    with pytest.warns(nept_gam.NeptGamWarning, match="'z' is missing in 180 .* its average"):
        later = model.update(NEW.assign(z=np.nan))
    assert later.params["z"] == pytest.approx(model.params["z"], abs=0.1)


def test_every_kind_of_table_gives_the_same_model(tmp_path):
    import dask.dataframe

    NEW.to_parquet(tmp_path / "new.parquet", row_group_size=50)
    tables = [pl.from_pandas(NEW), NEW.to_dict("list"), tmp_path / "new.parquet"]
    tables += [dask.dataframe.from_pandas(NEW, 2), NEW.astype({"g": "category"})]
    for rows in tables:
        assert distance(FIRST.update(rows), WHOLE, DATA) < 1e-5
    assert distance(pickle.loads(pickle.dumps(FIRST)).update(NEW), WHOLE, DATA) < 1e-9


@pytest.mark.parametrize("version", [1, 3])
def test_a_file_of_an_older_format_holds_enough(version):
    folder, later = Path(make.FOLDER, f"version_{version}"), make.table(90)[60:]
    old, rows = nept_gam.load(folder / "quasipoisson.gam"), make.table()
    with pytest.raises(nept_gam.ArgumentError, match="older format"):
        nept_gam.load(folder / "negative_binomial.gam").update(later)
    assert old.update(later).nobs == 90
    old = nept_gam.load(folder / "scale.gam")
    both = pd.concat([rows, later])
    refit = nept_gam.fit(old.formula, both, scale_formula=old.formulas[1])
    assert distance(old.update(later), refit, both) < 1


def test_an_old_gaussian_file_gives_exact_statistics(tmp_path):
    first = nept_gam.fit("y ~ x + f + offset(z)", OLD)
    loaded = reloaded(first, tmp_path)
    vars(loaded._fitted)["tally"] = vars(loaded._fitted.posterior)["kept"] = None
    model, refit = loaded.update(NEW), nept_gam.fit(first.formula, DATA)
    assert_same_fit(model, refit, DATA)
    assert model.statistics.r_squared == pytest.approx(refit.statistics.r_squared, rel=1e-9)
    np.testing.assert_allclose(model.cov_params(), refit.cov_params(), 1e-8, 1e-12)
    np.testing.assert_allclose(model.summary().parametric, refit.summary().parametric, 1e-7)


def test_the_first_model_is_unchanged_and_the_new_one_holds_no_rows(tmp_path):
    first = nept_gam.fit("y ~ s(x) + s(t) + (1 | g)", OLD, time="t", ar=1)
    first.save(tmp_path / "before.gam")
    model = first.update(NEW)
    first.save(tmp_path / "after.gam")
    assert (tmp_path / "before.gam").read_bytes() == (tmp_path / "after.gam").read_bytes()
    held = pickle.dumps(model)
    assert not any(value.tobytes() in held for value in np.sort(DATA.y.to_numpy())[1:-1])
    pd.testing.assert_frame_equal(frame(pickle.loads(held), DATA), frame(model, DATA))
    for method in (model.check, model.residuals, model.predict, model.marginal_effects):
        with pytest.raises(nept_gam.DataError, match="an updated model holds none"):
            method()
    assert len(model.marginal_effects("x", data=DATA)) == 1


def test_it_is_shown_and_says_what_it_cannot_test(tmp_path):
    first = nept_gam.fit("y ~ s(x, k=5) + nn(x, z, width=16)", OLD)
    with pytest.warns(nept_gam.NeptGamWarning, match="have no p-value"):
        model = first.update(NEW)
    assert model.summary().smooth.p_value.isna().all() and "Updates" in str(model.summary())
    terms = model.predict(DATA, type="terms").sum(axis=1) + model.params["Intercept"]
    np.testing.assert_allclose(terms, model.predict(DATA), atol=1e-6)
    model.report(tmp_path / "report.html")
    assert "an updated model lacks" in (tmp_path / "report.html").read_text()
