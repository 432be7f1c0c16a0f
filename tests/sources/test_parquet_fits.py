"""Fits from Parquet against the same fits in memory."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import nept_gam
from nept_gam import DataError, NeptGamWarning
from nept_gam.design import width
from nept_gam.progress import Progress
from nept_gam.sources import coded, sample
from tests.sources.tables import assert_same_fit, pieces, table, write

TERMS = [
    "1",
    "x1 * g + poly(x2, 3) + scale(log(x3)) + poly(scale(x4), 2) + I(x4 * (g == 'a'))",
    "s(x1) + s(x2, bs='ps') + s(x3, bs='cc', period=1) + fourier(x4, period=1) + offset(x2)",
    "s(x1, x2, k=12) + te(x3, x4, k=4) - 1",
    "g + s(x3, by=g, k=5) + s(x2, by=x4, k=5) + s(site, bs='re')",
    "wav(x3) + nn(x1, x2, width=16, layers=1, scale=1)",
]
FAMILIES = ["binomial", "poisson", "negative_binomial", "gamma", "tweedie", "beta", "student_t"]


def both(tmp_path, formula, data, **options):
    folder = write(tmp_path / "data", pieces(data))
    return nept_gam.fit(formula, folder, **options), nept_gam.fit(formula, data, **options)


@pytest.mark.parametrize("terms", TERMS)
def test_every_effect(tmp_path, terms):
    data = table(1200)
    assert_same_fit(*both(tmp_path, f"y ~ {terms}", data), data, 1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family(tmp_path, family):
    data = table(600, family)
    assert_same_fit(*both(tmp_path, "y ~ s(x2, k=5)", data, family=family, weights="w"), data)


@pytest.mark.parametrize("inner", ["x2, site", "visit"])
def test_wide_terms(tmp_path, monkeypatch, inner):
    monkeypatch.setattr(width, "_LEAST_MATRIX_FREE", 3)
    data = table(300, "poisson")
    # Within a part each visit is to one site, but not in the whole table.
    data["visit"] = (data.site + data.index // 100) % 12
    data["y"] += data.site % 3 + data.visit % 2
    formula = f"y ~ x3 + s(site, bs='re') + s({inner}, bs='re')"
    family = "gaussian" if inner == "visit" else "poisson"
    monkeypatch.setattr(coded, "GATHERED_VALUES", 1)
    model, expected = both(tmp_path, formula, data, family=family, solver="cg")
    assert not model._fitted.posterior.unscaled.holds(slice(None))
    assert_same_fit(model, expected, data, 1e-4)


@pytest.mark.parametrize(
    "options",
    [{"scale_formula": "~ s(x3, k=4) + g"}, {"family": nept_gam.families.Quantile(0.8)}],
    ids=["scale", "quantile"],
)
def test_fits_in_stages(tmp_path, options):
    data = table(600)
    assert_same_fit(*both(tmp_path, "y ~ s(x2, k=4)", data, **options), data, 1e-4)


def test_counts_of_trials(tmp_path):
    rng, data = np.random.default_rng(0), table(900)
    trials = rng.integers(0, 6, len(data))
    hits = rng.binomial(trials, data.x2)
    data = data.assign(hits=hits, misses=trials - hits)
    fits = both(tmp_path, "cbind(hits, misses) ~ s(x2, k=5)", data, family="binomial")
    assert_same_fit(*fits, data)


def test_a_label_that_only_the_last_part_has_is_the_event(tmp_path):
    data = table(900)
    data["y"] = np.where((data.x1 > 0.7) & (data.x4 > 0.5), "yes", "no")
    model, expected = both(tmp_path, "y ~ x2", data, family="binomial")
    assert "y = yes" in model.summary().as_text()
    assert_same_fit(model, expected, data)


def test_empty_parts_missing_parts_and_zero_weights(tmp_path):
    data = table(900)
    data.loc[::7, "w"] = 0
    first, second, third = pieces(data)
    second = second.assign(x2=None)  # Parquet gives such a column no type
    third = third.assign(site=third.site.astype("Int64").mask(third.x3 < 0.1))
    folder = write(tmp_path / "data", [first[:0], first[:2], first[2:], second, third, first[:0]])
    data = pd.concat([first, second.assign(x2=np.nan), third])
    fits, messages = [], []
    for source in (folder, data):
        with pytest.warns(NeptGamWarning, match="Dropped") as caught:
            fits.append(nept_gam.fit("y ~ s(x2) + g + C(site)", source, weights="w"))
        messages.append([str(each.message) for each in caught])
    assert messages[0] == messages[1]
    assert_same_fit(*fits, data)


def test_hive_partitions(tmp_path):
    data = table(900).replace({"g": {"b": "b/c d=e"}})
    data["year"] = 2020 + data.w
    data.to_parquet(tmp_path / "data", partition_cols=["year", "g"])
    (tmp_path / "data" / "_SUCCESS").touch()
    formula = "y ~ s(x1, k=6) + g + year"
    assert_same_fit(
        nept_gam.fit(formula, str(tmp_path / "data")), nept_gam.fit(formula, data), data
    )


def test_column_types_and_row_groups(tmp_path):
    data = table(900)
    data = data.assign(
        when=pd.Timestamp("2020", tz="Europe/Paris") + pd.to_timedelta(data.x1 * 900, "D"),
        ordered=pd.Categorical(data.g, ["unused", "d", "b", "c", "a"]),
        flag=data.x4 > 0.5,
        small=data.x2.astype("float32"),
        nested=[[1, 2]] * len(data),
    )
    pq.write_table(pa.table(data), path := tmp_path / "data.parquet", row_group_size=100)
    formula = "y ~ s(when, k=6) + ordered + flag + small"
    assert_same_fit(nept_gam.fit(formula, path), nept_gam.fit(formula, data), data)


def test_a_small_table_is_read_into_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(coded, "KEPT_BYTES", 1 << 20)
    data = table(900, "poisson")
    model, expected = both(tmp_path, "y ~ s(x1) + g", data, family="poisson")
    assert_same_fit(model, expected, data, 1e-12)
    assert_allclose(model.fittedvalues, expected.fittedvalues)
    assert model.fittedvalues.index[-1] == (str(tmp_path / "data" / "part-2.parquet"), 299)


def test_on_the_gpu_no_batch_is_kept(tmp_path, any_gpu):
    data = table(600, "poisson")
    folder, formula = write(tmp_path / "data", pieces(data)), "y ~ s(x1) + g"
    model = nept_gam.fit(formula, folder, family="poisson", device="cuda")
    assert model.fit_info["device"] == "cuda"
    assert_same_fit(model, nept_gam.fit(formula, data, family="poisson"), data, 1e-5)
    backend, rows = nept_gam.backends.choose_backend("cuda", 1), slice(0, 2)
    for value in range(5):
        assert backend.to_host(backend.load(np.full(9, value), rows))[0] == value
    assert len(backend._columns) == 1


@pytest.mark.parametrize("tallied", [True, False])
def test_repeated_rows_give_a_fair_sample(tmp_path, monkeypatch, tallied):
    monkeypatch.setattr(sample, "MOST_TALLIED", 1000 if tallied else 10)
    rng = np.random.default_rng(0)
    x = np.sort(rng.geometric(0.2, 80_000).clip(0, 20))
    data = pd.DataFrame({"x": x, "y": rng.random(len(x)) < x / 25})
    model, expected = both(tmp_path, "y ~ s(x, k=5)", data)
    assert_same_fit(model, expected, data)
    kept, columns = model._training, expected._training.columns
    drawn = kept.columns["x"][kept.fair]
    assert_allclose(np.mean(drawn[:20_000] == 1), 0.2, atol=0.015)
    if tallied:
        rows = nept_gam.numerics.sampling.shuffled_rows(list(columns.values()), len(drawn))
        assert (drawn == columns["x"][rows]).all()


class TestBeyondTheSample:
    """More rows than the sample holds, and more values than knots are chosen from."""

    FORMULA = "y ~ s(x1) + wav(x3) + s(rounded, k=8) + nn(x2, width=16, layers=1) + g"

    @pytest.fixture
    def fits(self, tmp_path):
        data = table(270_000)
        data["rounded"] = data.x4.round(3)
        data.loc[123_456, "y"] = 3000.0
        data.loc[5, "g"] = "once"
        return *both(tmp_path, self.FORMULA, data), data

    def test_the_fit_is_the_same_and_stands_without_its_files(self, fits, tmp_path):
        model, expected, data = fits
        for file in (tmp_path / "data").iterdir():
            file.unlink()
        assert_same_fit(model, expected, data, 1e-4)
        assert len(model._training.y) < 50_100
        texts = [each.summary().as_text().partition("Effects")[0] for each in (model, expected)]
        assert texts[0] == texts[1]
        assert model.check().influence.index[0] == (
            str(tmp_path / "data" / "part-1.parquet"),
            33_456,
        )
        for label in ("s(x1)", "g"):
            assert_frame_equal(
                model.partial_effect(label), expected.partial_effect(label), atol=1e-5
            )
        assert model.plot("s(x1)", residuals=True).axes
        model.save(tmp_path / "model.gam")
        for copy in (nept_gam.load(tmp_path / "model.gam"), pickle.loads(pickle.dumps(model))):
            assert copy.aic == model.aic
        for ask in (lambda: model.fittedvalues, model.residuals, model.predict):
            with pytest.raises(DataError, match="keeps only a sample"):
                ask()


def test_check_and_report_see_neighbouring_rows(tmp_path):
    rng = np.random.default_rng(0)
    x, noise = rng.random(100_000), rng.standard_normal(100_001)
    data = pd.DataFrame({"x": x, "y": x + noise[1:] + noise[:-1]})
    model = nept_gam.fit("y ~ x", write(tmp_path / "data", pieces(data)))
    assert_allclose(model.check().autocorrelation.correlation[:2], [0.5, 0], atol=0.03)
    assert "They saw a sample of 50,0" in model.report(tmp_path / "fit.html").read_text("utf-8")


def test_progress_counts_passes_and_rows(tmp_path, monkeypatch, capsys):
    seen, add_rows = [], Progress.add_rows

    def spy(self, count, total):
        add_rows(self, count, total)
        seen.append((self._passes, self._rows, self._total))

    monkeypatch.setattr(Progress, "add_rows", spy)
    nept_gam.fit("y ~ s(x1, k=5)", write(tmp_path / "data", pieces(table(900))), progress=True)
    assert seen == [(j, rows, 900) for j in (1, 2, 3) for rows in (300, 600, 900)]
    assert "pass" in capsys.readouterr().err


def test_a_part_that_is_scanned_in_steps(tmp_path):
    data = pd.DataFrame(np.random.default_rng(0).random((300_000, 2)), columns=["x", "y"])
    data.to_parquet(tmp_path / "long.parquet", row_group_size=100_000)
    ours, theirs = (nept_gam.fit("y ~ x", rows) for rows in (tmp_path / "long.parquet", data))
    assert_allclose(ours.params, theirs.params)
