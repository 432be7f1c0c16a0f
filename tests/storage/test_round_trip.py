import os
import pickle
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from pandas.testing import assert_frame_equal

import nept_gam
from nept_gam.effects import registry
from tests.storage import make


def reloaded(model, folder):
    model.save(folder / "model.gam")
    return nept_gam.load(folder / "model.gam")


def assert_same_predictions(a, b, rows):
    frames = (model.get_prediction(rows).summary_frame() for model in (a, b))
    assert_frame_equal(*frames, check_exact=True)


@pytest.fixture(scope="module")
def model():
    return nept_gam.fit("y ~ s(x) + te(z, day, k=3) + g", make.table())


@pytest.mark.parametrize("family", make.CASES)
def test_a_loaded_model_is_the_same_to_the_bit(family, tmp_path):
    model = nept_gam.fit(make.CASES[family], make.table(), family=family)
    loaded = reloaded(model, tmp_path)
    assert_same_predictions(model, loaded, make.table())
    assert loaded.family == model.family
    assert loaded.summary().as_text() == model.summary().as_text()
    for label in model.effects:
        tables = (each.partial_effect(label) for each in (model, loaded))
        assert_frame_equal(*tables, check_exact=True)


@pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ s(same) + s(two) + s(span, k=4) + x + I(2 * x) + same",
        'y ~ te(x, many, bs=["cr", "re"], k=4) + s(z, g, bs="re")',
        'y ~ te(wav(x, levels=2), fourier(z, period=1, k=1)) + s(e, bs="ps", m=[0, 0], k=4)',
        'y ~ ti(s(x, bs="ps", k=4), s(z, bs="tp", k=4)) + s(e, by=z, fx=True, k=3)',
        "log(positive) ~ ifelse(x > 0.5 & g == 'a', z, -z) + C(g, 'b'):poly(e, 2)",
        "y ~ I(" + " + ".join(["x"] * 50) + ") + nn(same, two, width=4, by=g)",
    ],
    ids=lambda formula: formula[:30],
)
def test_unusual_models_round_trip(formula, tmp_path):
    rows = np.arange(120)
    data = make.table(120).assign(same=1, two=rows % 2, many=rows % 40, weight=rows % 7)
    data = data.assign(span=data.day - data.day[0], x=data.x.where(rows != 3))
    model = nept_gam.fit(formula, data, weights="weight", method="gcv")
    assert_same_predictions(model, reloaded(model, tmp_path), data)


def test_a_loaded_model_plots_and_saves_again(model, tmp_path):
    loaded = reloaded(model, tmp_path)
    axes = [Figure().subplots(), Figure().subplots()]
    for each, ax in zip((model, loaded), axes, strict=True):
        each.plot("s(x)", ax=ax)
    np.testing.assert_array_equal(*(ax.lines[0].get_xydata() for ax in axes))
    loaded.save(str(tmp_path / "again.gam"))
    assert (tmp_path / "again.gam").read_bytes() == (tmp_path / "model.gam").read_bytes()


def test_a_tabulated_network_predicts_identically_in_a_new_process(tmp_path):
    data = make.table(20_000)
    model = nept_gam.fit("y ~ nn(x, width=128, layers=1, scale=1) + s(z, k=4)", data)
    assert model.effects["nn(x)"].table is not None
    model.save(tmp_path / "model.gam")
    script = (
        "import sys, nept_gam; from tests.storage import make;"
        "print(make.answers(nept_gam.load(sys.argv[1])))"
    )
    command = [sys.executable, "-c", script, tmp_path / "model.gam"]
    printed = subprocess.check_output(command, text=True, cwd=make.FOLDER.parents[1])
    assert printed.strip() == str(make.answers(model))


LEVELS = st.one_of(
    st.lists(st.text(min_size=1), min_size=2, max_size=3, unique=True),
    st.lists(st.integers(-(2**62), 2**62), min_size=2, max_size=3, unique=True),
    st.sampled_from(
        [[True, False], [Decimal("0.1"), Decimal(2)], list(pd.date_range("2020", periods=2))]
    ),
)


@pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")
@settings(max_examples=25, derandomize=True, deadline=None)
@given(levels=LEVELS, unit=st.sampled_from([1e-9, 1, 1e12]), select=st.booleans())
def test_any_levels_and_units_round_trip(levels, unit, select, tmp_path_factory):
    data = make.table().assign(g=(levels * 30)[:60], x=lambda table: table.x * unit)
    model = nept_gam.fit("y ~ s(x, k=4) + C(g) - 1", data, select=select, weights="e")
    assert_same_predictions(model, reloaded(model, tmp_path_factory.mktemp("saved")), data)


def test_methods_that_need_the_rows_say_so(model, tmp_path):
    loaded = reloaded(model, tmp_path)
    calls = [loaded.predict, loaded.residuals, loaded.check, loaded.concurvity, loaded.simulate]
    for call in [*calls, lambda: loaded.fittedvalues, lambda: loaded.partial_dependence("x")]:
        with pytest.raises(nept_gam.DataError, match="needs the training rows"):
            call()


def test_the_file_holds_no_responses_or_row_labels_and_does_not_grow(tmp_path):
    sizes = []
    for count in (500, 5000):
        data = make.table(count).rename(lambda row: f"patient {row}")
        nept_gam.fit("y ~ s(x, k=5) + te(z, day, k=3)", data).save(tmp_path / "model.gam")
        content = (tmp_path / "model.gam").read_bytes()
        assert b"patient" not in content
        assert not any(value.tobytes() in content for value in data.y.to_numpy()[:200])
        assert data.x.to_numpy()[:3].tobytes() not in content
        sizes.append(len(content))
    assert sizes[1] < 1.02 * sizes[0]


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    (path := tmp_path / "model.gam").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]


def test_a_bad_path_is_refused(model, tmp_path):
    for path in (tmp_path, tmp_path / "absent" / "model.gam", 3):
        with pytest.raises(nept_gam.ArgumentError, match="file"):
            model.save(path)


def test_pickle_and_joblib_keep_the_rows_but_no_caches(tmp_path):
    data = make.table(2000)
    model = nept_gam.fit("y ~ s(x) + nn(z, width=64, layers=1, scale=1)", data)
    size = len(pickle.dumps(model))
    joblib.dump(model, tmp_path / "model.joblib")
    for copy in (pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model.joblib")):
        assert_same_predictions(model, copy, data)
        assert copy.residuals().equals(model.residuals())
    assert len(pickle.dumps(model)) < size + 200
    assert pickle.loads(pickle.dumps(reloaded(model, tmp_path))).aic == model.aic


@dataclass(frozen=True, eq=False)
class Hinges(nept_gam.Effect):
    knots: np.ndarray
    extra: object = None

    @classmethod
    def learn(cls, inputs, *, odd=False):
        return cls(np.quantile(inputs[0].sample, [0.2, 0.5, 0.8]), {1} if odd else [np.inf])

    def basis(self, columns):
        return np.maximum(columns[0][:, None] - self.knots, 0)

    @property
    def penalties(self):
        return [np.ones(3)]


def test_a_users_effect_is_saved_by_its_registered_name(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    nept_gam.register_effect("hinges", Hinges)
    model = nept_gam.fit("y ~ hinges(x)", make.table())
    assert_same_predictions(model, reloaded(model, tmp_path), make.table())
    assert "Hinges" not in zipfile.Path(tmp_path / "model.gam", "model.json").read_text()
    with pytest.raises(nept_gam.ArgumentError, match=r"Hinges\.extra holds a set"):
        nept_gam.fit("y ~ hinges(x, odd=True)", make.table()).save(tmp_path / "odd.gam")
    loose = nept_gam.fit("y ~ hinges(x)", make.table())
    object.__setattr__(loose.effects["hinges(x)"].effect, "forgotten", 1)
    with pytest.raises(nept_gam.ArgumentError, match="all its state in fields"):
        loose.save(tmp_path / "loose.gam")
    registry._registered.clear()
    with pytest.raises(nept_gam.DataError, match=r"register_effect\('hinges'"):
        nept_gam.load(tmp_path / "model.gam")
    with pytest.raises(nept_gam.ArgumentError, match="Hinges cannot be saved"):
        model.save(tmp_path / "model.gam")
