"""Split-conformal intervals."""

import pickle

import numpy as np
import pandas as pd
import pytest

import nept_gam
from tests.updating.tables import frame, reloaded, table

DATA = table(900).sample(frac=1, random_state=0).assign(other=4)
FIT, HELD = DATA[:300], DATA[300:]
MODEL = nept_gam.fit("y ~ s(x) + z", FIT)


def covered(model, rows, y, alpha):
    found = frame(model, rows, alpha)
    return (found.obs_ci_lower <= y) & (y <= found.obs_ci_upper)


@pytest.mark.parametrize("count", [9, 24])
def test_any_row_left_out_is_covered_as_often_as_its_rank_allows(count):
    """Each of n + 1 rows is as likely to be the new one, so this is the guarantee itself."""
    rows = HELD[: count + 1].assign(y=lambda d: d.y + np.exp(3 * d.w))
    models = [(MODEL.calibrate(rows.drop(j)), rows.loc[[j]]) for j in rows.index]
    for alpha in (0.1, 0.3):
        misses = sum(not covered(model, row, row.y, alpha).item() for model, row in models)
        assert int(alpha * (count + 1)) - 1 <= misses <= alpha * (count + 1)


@pytest.mark.parametrize(
    ("formula", "options", "has_steps"),
    [
        ("y ~ x", {"weights": "w"}, False),
        ("y ~ x", {"scale_formula": "~ z"}, False),
        ("y ~ x", {"family": "student_t"}, False),
        ("y ~ x", {"family": nept_gam.families.Quantile(0.8)}, False),
        ("size ~ x", {"family": "Gamma(link=log)"}, False),
        ("share ~ x", {"family": "beta"}, False),
        ("claim ~ x", {"family": "tweedie", "weights": "w"}, True),
        ("count ~ x + offset(z)", {"family": "poisson"}, True),
        ("size ~ x", {"family": "quasipoisson", "weights": "w"}, True),
        ("cbind(count, other) ~ x", {"family": "binomial"}, True),
        (["y ~ x", "~ z"], {"family": "gaulss"}, False),
        (["count ~ x", "~ 1"], {"family": "zero_inflated_poisson"}, True),
    ],
)
def test_every_family_leaves_out_no_more_rows_than_alpha_allows(
    formula, options, has_steps, tmp_path
):
    """The responses are far more spread than the model's, so that many lie beyond its tails."""
    wide = HELD.assign(
        y=3 * HELD.y, size=HELD["size"] ** 2, claim=HELD.claim**2, count=HELD["count"] ** 2
    )
    first = nept_gam.fit(formula, FIT, **options)
    model = reloaded(first.calibrate(wide), tmp_path)
    name = first.formula.split()[0]
    y = wide[name] if name in wide else wide["count"] / (wide["count"] + 4)
    for alpha in (0.01, 0.1, 0.5):
        share = covered(model, wide, y, alpha).mean()
        assert 1 - alpha <= share <= 1 - alpha * (0.3 if has_steps else 0.9) + 0.005
    pd.testing.assert_frame_equal(frame(model, HELD).iloc[:, :4], frame(first, HELD).iloc[:, :4])


def test_intervals_keep_the_models_shape_and_take_the_rows_skew():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(6000), "w": rng.choice([1, 4], 6000)})
    data["y"] = np.exp(2 * data.x) * (rng.gamma(4, size=6000) - 4) / np.sqrt(data.w)
    model = nept_gam.fit("y ~ x", data[:1000], scale_formula="~ x", weights="w").calibrate(
        data[1000:3000]
    )
    test, found = data[3000:], frame(model, data[3000:], 0.1)
    for rows in (test.x < 0.3, test.x > 0.7, test.w == 1, test.w == 4):
        assert covered(model, test, test.y, 0.1)[rows].mean() == pytest.approx(0.9, abs=0.05)
    assert (test.y > found.obs_ci_upper).mean() == pytest.approx(0.05, abs=0.02)


def test_too_few_rows_give_no_bound():
    model = MODEL.calibrate(HELD[:18])
    with pytest.warns(nept_gam.NeptGamWarning, match="18 rows, and alpha=0.05 needs 19"):
        found = model.get_prediction(FIT).summary_frame()
    assert np.isinf(found[["obs_ci_lower", "obs_ci_upper"]]).all(axis=None)
    assert np.isfinite(frame(MODEL.calibrate(HELD[:19]), FIT).obs_ci_upper).all()


def test_it_reaches_forecasts_files_and_copies(tmp_path):
    first = nept_gam.fit("y ~ s(x) + z", FIT, time="t")
    HELD.to_parquet(tmp_path / "held.parquet", row_group_size=250)
    model = first.calibrate(tmp_path / "held.parquet")
    expected = frame(first.calibrate(HELD), FIT)
    FIT.to_parquet(tmp_path / "new.parquet")
    others = [model.forecast(FIT), model.get_prediction(tmp_path / "new.parquet").summary_frame()]
    for found in [*others, frame(pickle.loads(pickle.dumps(model)), FIT)]:
        np.testing.assert_allclose(found.obs_ci_upper, expected.obs_ci_upper)
    assert not np.allclose(frame(first, FIT).obs_ci_upper, expected.obs_ci_upper)
    assert "conformal, calibrated on 600 held-out rows" in str(model.summary())
    assert "conformal" not in str(first.summary()) and len(model.residuals()) == 300


def test_repeated_and_incomplete_rows_count_as_they_should():
    rows = HELD[:60].assign(n=np.arange(60) % 3 + 1)
    repeated = MODEL.calibrate(rows.loc[rows.index.repeat(rows.n)])
    with pytest.warns(nept_gam.NeptGamWarning, match="Left out 2 of 62"):
        gaps = [rows[:1].assign(x=np.nan), rows, rows[:1].assign(y=np.nan)]
        counted = MODEL.calibrate(pd.concat(gaps), freq_weights="n")
    np.testing.assert_allclose(
        frame(counted, FIT).obs_ci_lower, frame(repeated, FIT).obs_ci_lower, atol=0.01
    )


def test_the_scores_are_too_coarse_to_give_a_response_back():
    model = nept_gam.fit("y ~ 1", FIT)
    moved = HELD.assign(y=HELD.y + 1e-9 * HELD.z)
    assert pickle.dumps(model.calibrate(HELD)._fitted.conformal) == pickle.dumps(
        model.calibrate(moved)._fitted.conformal
    )


def test_an_update_ends_the_calibration_and_says_so():
    with pytest.warns(nept_gam.NeptGamWarning, match=r"Call calibrate\(\)"):
        model = MODEL.calibrate(HELD[:300]).update(HELD[300:])
    pd.testing.assert_frame_equal(frame(model, FIT), frame(MODEL.update(HELD[300:]), FIT))
    assert "conformal" in str(model.calibrate(HELD[:300]).summary())


def test_what_has_no_guarantee_is_refused():
    cases = [
        ("y ~ x", {"time": "t", "ar": 1}, r"track\(\)"),
        ("f ~ x", {"family": "multinomial"}, "no interval"),
        ("Surv(size, event) ~ x", {"family": "cox"}, "censored"),
    ]
    for formula, options, cause in cases:
        with pytest.raises(nept_gam.ArgumentError, match=cause):
            nept_gam.fit(formula, FIT, **options).calibrate(HELD)
    for rows, cause in [
        (FIT[::-1], "fitted to"),
        (HELD[["x", "z"]], "no column 'y'"),
        (HELD[:0], "no usable"),
    ]:
        with pytest.raises(nept_gam.DataError, match=cause):
            MODEL.calibrate(rows)
