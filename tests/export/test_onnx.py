"""The ONNX file against `predict`, on rows that its own check has not seen."""

import json
import pickle
import sys
from dataclasses import dataclass

import numpy as np
import onnx
import pandas as pd
import pytest

import nept_gam
from nept_gam.errors import ArgumentError, NeptGamError
from nept_gam.export import onnx_file, sums
from nept_gam.export.tracing import functions
from tests.export.support import fitted, quietly, rows, run, session_of

NUMBERS = ["x", "z", "w", "near", "gap", "u", "v", "mx", "mz"]


def wandering(count=400):
    """New rows, of which many lie beyond the ends, in gaps and holes, or off relations."""
    data, rng = rows(count, 1).copy(), np.random.default_rng(2)
    for name in NUMBERS:
        low, high, chosen = rows()[name].min(), rows()[name].max(), rng.random(count) < 0.25
        shares = rng.uniform(*((0, 1.5) if name == "w" else (-0.5, 1.5)), chosen.sum())
        data.loc[chosen, name] = low + (high - low) * shares
    return data


def assert_agrees(model, data, path, tolerance=1e-8):
    assert model.to_onnx(path / "model.onnx") == path / "model.onnx"
    for found, kind in zip(run(path / "model.onnx", data), ("response", "link"), strict=True):
        expected = quietly(model.predict, data, kind)
        assert found.shape == expected.shape and np.isfinite(found).mean() > 0.5
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "terms",
    [
        "x * g + poly(z, 3) + ns(w, 4) + bs(e, 5) + b + C(k) + scale(u) + C(id) + C(day)",
        "I(g == g2) + I(g != 'a') + ifelse(x > 0.5, 'hi', 'lo') + I(t > '2020-06-01') + I(k %% 2)"
        " + I(tz < '2020-03-01') + pmax(log(w), 0) + atan2(u, v) + I(b & (z > 0)) + I(z %/% 1)",
        "0 + g:cell",
        "g + s(x, by=g, k=6) + s(gap, by=z, k=6) + s(w, bs='tp') + s(z, bs='ps', k=6)",
        "s(u, v, k=12) + s(t, bs='cc', period='1D', k=5) + fourier(tz, period='7D', k=3)",
        "g + wav(x, wavelet='haar') + wav(gap, by=g, levels=4)",
        "s(x, k=6) + (z | h) + (1 | g:k) + (1 | day:b) + s(gap, g, bs='fs', k=5)",
        "s(x, k=6, extrapolate='linear') + s(gap, k=6, extrapolate='constant') + s(w, g, bs='sz')",
        "s(gap, bs='mpi', k=6) + s(z, bs='cx', k=6) + s(w, bs='cv', k=6)",
        "s(I(40 * u), I(90 * v), bs='sos', k=10) + t2(x, z, k=3)",
        "gp(x, z, g, k=12, scale=1)",
    ],
)
def test_terms(terms, tmp_path):
    data = wandering()
    if "sos" in terms:
        data[["u", "v"]] = data[["u", "v"]].clip(-1.9, 1.9)
    assert_agrees(fitted(f"y ~ {terms}"), data, tmp_path)


@pytest.mark.parametrize(
    "family, formula",
    [
        ("poisson", "c ~ s(x, k=5) + offset(log(e))"),
        *[(f"binomial({link})", "o ~ x + z") for link in ("logit", "probit", "cloglog", "cauchit")],
        ("Gamma", "p ~ x + z"),
        (nept_gam.families.Quantile(0.8), "y ~ x"),
        ("cox", "Surv(p, o) ~ x + strata(g)"),
        ("censored_normal", "Surv(log(p), o) ~ x"),
        ("multinomial", "kind ~ s(gap, k=5) + g"),
        ("multinomial", ["kind ~ x", "~ z", "~ g"]),
        ("ordinal", "kind ~ x + g"),
        ("shash", ["y ~ x", "~ z"]),
        ("gevlss", ["y ~ x", "~ 1", "~ b"]),
        ("tweedie", ["c0 ~ x", "~ z + offset(e)"]),
        ("hurdle_poisson", ["c0 ~ x", "~ z"]),
    ],
)
def test_families(family, formula, tmp_path):
    assert_agrees(fitted(formula, family=family), wandering(), tmp_path)


@pytest.fixture(scope="module")
def tamed():
    return fitted("y ~ te(u, v, k=4) + s(x, k=6) + s(near, k=6) + (1 | h)")


def test_sums_are_restrained_and_near_copies_drawn_back(tamed, tmp_path):
    data = wandering(4101)  # two chunks, the last of which overlaps
    taming = quietly(tamed._predictor, data, ()).taming
    assert len(taming.restrained()) > 5 and (taming.columns["near"] != data.near).sum() > 5
    assert_agrees(tamed, data, tmp_path)
    assert [each.shape for each in run(tmp_path / "model.onnx", data[:0])] == [(0,), (0,)]


@pytest.mark.parametrize("limit", ["MOST_OTHERS", "MOST_TAMED"])
def test_without_the_covariance_a_row_is_nan_or_right(tamed, limit, tmp_path, monkeypatch):
    monkeypatch.setattr(sums, limit, 3)
    data, path = wandering(), tamed.to_onnx(tmp_path / "model.onnx")
    link, table = run(path, data)[1], quietly(tamed.get_prediction, data).summary_frame()
    withheld = np.isnan(link)
    assert 0 < withheld.sum() < table.extrapolated.sum() and table.extrapolated[withheld].all()
    np.testing.assert_allclose(link[~withheld], table["mean"][~withheld], atol=1e-9)
    assert {each.key: each.value for each in onnx.load(path).metadata_props}["withholds"] == "true"


def test_a_network_with_missing_inputs_and_new_levels(tmp_path):
    network = "nn(mx, mg, w, g2, width=8, layers=1, scale=0.7)"
    model = fitted(f"y ~ mg + s(x, by=mx, k=4) + {network}", missing="model")
    data = wandering(200)
    data.loc[::7, ["w", "x"]], data.loc[::5, "g2"], data.loc[::11, "mg"] = np.nan, "new", "new"
    assert_agrees(model, data, tmp_path)


@pytest.mark.parametrize("count, tolerance", [(5000, 1e-4), (20_000, 1e-8)])
def test_a_network_in_single_precision_or_tabulated(count, tolerance, tmp_path):
    model = nept_gam.fit("y ~ nn(x, z, width=128, layers=2, scale=0.2)", rows(count))
    assert (model.effects["nn(x, z)"].table is None) == (count == 5000)
    assert_agrees(model, wandering(), tmp_path, tolerance)


def test_a_map(tmp_path):
    neighbours = "list(a=c('b'), b=c('a', 'c'), c=c('b', 'd'), d=c('c'))"
    model = fitted(f"y ~ s(g, bs='mrf', xt=list(nb={neighbours}))")
    assert_agrees(model, pd.DataFrame({"g": list("abcd")}), tmp_path)
    assert np.isnan(run(tmp_path / "model.onnx", pd.DataFrame({"g": ["e"]}))).all()


def test_rows_that_predict_drops_or_refuses_are_nan(tmp_path):
    model = fitted("y ~ s(x, k=5) + log(w) + g + C(k) + (1 | h)")
    data = rows()[:8].astype({"g": object})
    flaws = [("x", np.nan), ("x", np.inf), ("w", -1.0), ("g", "new"), ("g", None), ("k", 9)]
    for row, (name, value) in enumerate([*flaws, ("h", "new")]):
        data.loc[row, name] = value
    mean, link = run(model.to_onnx(tmp_path / "model.onnx"), data)
    assert np.isnan(mean[:6]).all() and np.isnan(link[:6]).all()
    np.testing.assert_allclose(mean[6:], model.predict(data[6:]), atol=1e-10)


def test_lags_are_inputs(tmp_path):
    model = fitted("y ~ s(lag(x, 1), k=5) + dlag(u, lags=c(1, 4))", time="i")
    data, path = rows(), model.to_onnx(tmp_path / "model.onnx")
    feeds = {"lag(x, 1)": data.x.shift().to_numpy()}
    feeds["dlag(u, lags=c(1, 4))"] = np.column_stack([data.u.shift(j) for j in range(1, 5)])
    mean = session_of(path).run(None, feeds)[0]
    np.testing.assert_allclose(mean, model.predict(data), atol=1e-10)


def test_the_file_is_that_of_the_saved_model_and_describes_itself(tmp_path):
    data = rows().rename(columns={"x": "mean", "z": "_0"})
    model = nept_gam.fit("kind ~ s(mean, k=5) + `_0` + g", data, family="ordinal")
    model.save(tmp_path / "model.gam")
    copies = model, nept_gam.load(tmp_path / "model.gam"), pickle.loads(pickle.dumps(model))
    files = [each.to_onnx(tmp_path / f"{j}.onnx").read_bytes() for j, each in enumerate(copies)]
    assert files[0] == files[1] == files[2]
    onnx.checker.check_model(graph := onnx.load_from_string(files[0]), full_check=True)
    facts = {each.key: each.value for each in graph.metadata_props}
    assert json.loads(facts["columns"]) == {"mean_": list("lmno"), "link": ["location"]}
    assert json.loads(facts["inputs"]) == {"mean": "number", "_0": "number", "g": "text"}


@dataclass(frozen=True, eq=False)
class Hinge(nept_gam.Effect):
    knots: np.ndarray
    style: str

    @classmethod
    def learn(cls, inputs, *, style="plain"):
        return cls(np.quantile(inputs[0].distinct, [0, 0.3, 0.6]), style)

    def basis(self, columns):
        x = np.array([float(each) for each in columns[0]]) if self.style == "loop" else columns[0]
        return np.maximum(x[:, None] - self.knots, 0)

    @property
    def penalties(self):
        return [np.r_[0.0, 1.0, 1.0]]


def test_an_effect_of_ones_own_is_traced_or_refused(tmp_path):
    nept_gam.register_effect("exported_hinge", Hinge)
    assert_agrees(fitted("y ~ exported_hinge(x)"), wandering(), tmp_path)
    with pytest.raises(ArgumentError, match=r"exported_hinge\(x\) cannot go into a graph"):
        fitted("y ~ exported_hinge(x, style='loop')").to_onnx(tmp_path / "other.onnx")


@pytest.mark.parametrize(
    "name, wrong, message",
    [
        ("expit", lambda x: 1.00001 / (1 + np.exp(-x)), "differs from predict.* a mean of"),
        ("log2", lambda x: np.log(x) / 0.6931, "differs from predict.* a link of"),
        ("log2", lambda x: np.log(abs(x)) / np.log(2), "gave a number"),
        ("log2", lambda x: np.where(x < 50, np.log(x) / np.log(2), np.nan), "gave NaN"),
    ],
)
def test_a_wrong_graph_is_never_written(name, wrong, message, tmp_path, monkeypatch):
    model, path = fitted("o ~ log2(w)", family="binomial"), tmp_path / "model.onnx"
    path.write_text("old")
    monkeypatch.setitem(functions.DERIVED, name, wrong)
    with pytest.raises(NeptGamError, match=message):
        model.to_onnx(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_refusals(tmp_path, monkeypatch):
    model, path = fitted("y ~ s(x, k=5)"), tmp_path / "model.onnx"
    with pytest.raises(ArgumentError, match="reads no column"):
        fitted("y ~ 1").to_onnx(path)
    with pytest.raises(ArgumentError, match="folder does not exist"):
        model.to_onnx(tmp_path / "none" / "model.onnx")
    monkeypatch.setattr(onnx_file, "MOST_BYTES", 100)
    with pytest.raises(ArgumentError, match="at most 2 GB"):
        model.to_onnx(path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r"nept_gam\[onnx\]"):
        model.to_onnx(path)
    assert not list(tmp_path.iterdir())
