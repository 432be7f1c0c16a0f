"""Columns that are read, checked and sampled on the GPU, whether they began there or not."""

import gc
import pickle
import sys
import threading
import warnings
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal

import nept_gam
from nept_gam import families
from nept_gam.api import placement
from nept_gam.backends import HOST, choice, choose_backend, scans
from nept_gam.formula.expression import ELEMENTWISE
from nept_gam.numerics import sampling
from tests.backends import stand_in
from tests.benchmarks.workloads import mixed, splines

ROWS = 60_013  # more than any sample, and a length that no other array has
PACKAGE = str(Path(nept_gam.__file__).parent)


@cache
def table(count):
    rng, data = np.random.default_rng(1), mixed(count)
    exposure = rng.uniform(1, 3, count)
    return data.assign(
        g=pd.Categorical(rng.choice(list("abc"), count)),
        id=rng.integers(5, 12, count),
        w=rng.uniform(0.5, 2, count),
        exposure=exposure,
        count=rng.poisson(exposure * np.exp(data.mu / 3)),
        event=data.y > 0,
        near=data.x1 + 0.05 * rng.random(count),
        split=data.x2 + 3 * (data.x2 > 0.5),
    )


def on_gpu(data):
    cupy = sys.modules.get("cupy") or pytest.importorskip("cupy")
    numbers = data.select_dtypes(["number", "bool"])
    return {
        name: cupy.asarray(column.to_numpy()) if name in numbers else column
        for name, column in data.items()
    }


@pytest.fixture
def as_if_long(monkeypatch):
    """Let short tables take the paths of long ones."""
    monkeypatch.setattr(placement, "_LEAST_DEVICE_ROWS", 0)
    monkeypatch.setattr(sampling, "_MOST_DISTINCT", 2000)
    monkeypatch.setattr(scans, "HOST_STEP", 7000)
    monkeypatch.setattr(scans, "_DEVICE_STEP", 25_000)


@contextmanager
def long_host_arrays(length):
    """The package's functions that held, or gave back, a NumPy array of that length."""
    found = set()

    def enter(frame, *_):
        frame.f_trace_lines = False
        return watch if frame.f_code.co_filename.startswith(PACKAGE) else None

    def watch(frame, _, result):
        for value in (result, *frame.f_locals.values()):
            if type(value) is np.ndarray and length in value.shape:
                found.add(frame.f_code.co_qualname.split(".<")[0])

    before = sys.gettrace(), threading.gettrace()
    sys.settrace(enter)
    threading.settrace(enter)
    try:
        yield found
    finally:
        sys.settrace(before[0])
        threading.settrace(before[1])


def assert_same_fit(model, expected, new, within=1e-4):
    """`within` is in standard errors."""
    assert model.fit_info["device"] == "cuda"
    assert model.nobs == expected.nobs
    with warnings.catch_warnings(action="ignore"):
        found, wanted = (each.get_prediction(new).summary_frame() for each in (model, expected))
    assert ((found["mean"] - wanted["mean"]).abs() / wanted.mean_se).max() < within
    assert_allclose(found.mean_se, wanted.mean_se, rtol=within)
    assert_series_equal(found.extrapolated, wanted.extrapolated)


LONG_FITS = {
    "mixed": ("y ~ s(x1) + wav(x2) + nn(x3, x4, width=64, layers=2)", {}, "y x1 x2 x3 x4"),
    "factors": (
        "y ~ g + x4 + s(split, by=g, k=5) + s(x1, k=5) + s(id, bs='re') + offset(x3 / 9)",
        {"weights": "w"},
        "y g x4 split x1 id x3 w",
    ),
    "counts": (
        "count ~ s(x1, k=5) + near + offset(log(exposure))",
        {"family": "poisson"},
        "count x1 near exposure",
    ),
    "scale": ("y ~ s(x1, k=5)", {"scale_formula": "~ x2 + offset(x3 / 9)"}, "y x1 x2 x3"),
    "quantile": ("y ~ x1", {"family": families.Quantile(0.8)}, "y x1"),
}


@pytest.mark.parametrize("name", LONG_FITS)
def test_a_column_goes_up_once_and_is_only_copied_on_the_host(stand_in_gpu, as_if_long, name):
    (formula, options, names), data = LONG_FITS[name], table(ROWS)
    expected = nept_gam.fit(formula, data, device="cpu", **options)
    sent, cuda = [], sys.modules[type(choose_backend("cuda", 1)).__module__]
    upload = cuda._upload
    cuda._upload = lambda column: sent.append(column) or upload(column)
    with long_host_arrays(ROWS) as holders:
        model = nept_gam.fit(formula, data, device="cuda", **options)

    given = [data[n].cat.codes if n == "g" else data[n] for n in names.split()]
    whole = [column for column in sent if len(column) == ROWS]
    assert sorted(column.tobytes() for column in whole) == sorted(
        column.to_numpy().tobytes() for column in given
    )
    long = [size for size in stand_in_gpu.uploads if size % ROWS == 0 < size]
    assert long == [size for size in stand_in_gpu.pinned_uploads if size % ROWS == 0]
    assert sum(long) == sum(column.nbytes for column in whole)
    assert not [size for size in stand_in_gpu.downloads if size % ROWS == 0 < size]
    if name != "mixed":  # whose cross-products are larger
        assert max(stand_in_gpu.downloads) < 8 * ROWS
    reading = {"stored_column", "_from_numpy", "_categorical", "Column.entries", "Column.detached"}
    copying = {"copied", "_filled", "scan", "steps_of", "is_on_device", "xp_of", "shares_memory"}
    assert holders - reading - copying == {"CudaBackend.adopt", "_upload"}

    del sent[:]
    gc.collect()
    assert stand_in_gpu.used == 0, "the model should hold no device memory"
    assert_same_fit(model, expected, data[:300].assign(split=np.linspace(0, 4, 300)), 0.01)


def test_the_watch_sees_a_fit_that_scans_on_the_host():
    with long_host_arrays(600) as holders:
        nept_gam.fit("y ~ s(x1, k=5)", table(600), device="cpu")
    assert {"ends", "distinct_values"} <= holders


@pytest.mark.usefixtures("any_gpu", "as_if_long")
@pytest.mark.parametrize("given", [lambda data: data, on_gpu], ids=["host", "gpu"])
def test_the_model_keeps_rows_of_its_own(given):
    data, weights = table(600).copy(), table(600).w.to_numpy(copy=True)
    data.loc[::7, "x1"] = np.nan
    formula, options = "event ~ g + s(log(x1), k=5)", {"family": "binomial", "weights": weights}
    with pytest.warns(nept_gam.NeptGamWarning, match="Dropped 86 of 600"):
        expected = nept_gam.fit(formula, data, device="cpu", **options)
    columns = given(data)
    columns = {name: columns[name] for name in ("event", "g", "x1")}
    if given is not on_gpu:
        columns["x1"] = data.x1.to_numpy(copy=True)
    with pytest.warns(nept_gam.NeptGamWarning, match="Dropped 86 of 600") as caught:
        model = nept_gam.fit(formula, columns, device="cuda", **options)
    assert len(caught) == 1
    columns["x1"][:], weights[:] = 0.5, 1.0
    for each in (pickle.loads(pickle.dumps(model)), model):
        assert_series_equal(each.residuals(), expected.residuals(), rtol=1e-6)
    assert_allclose(model.aic, expected.aic)


@pytest.mark.parametrize("loss", ["before", "while reading", "while solving"])
def test_columns_that_do_not_fit_are_streamed(stand_in_gpu, as_if_long, loss):
    data, column = splines(20_000, family="poisson"), 8 * 20_000
    data.loc[0, "x1"] = np.nan
    formula, options = "y ~ s(x1, k=5, sp=1) + s(x3, k=8, sp=1)", {"family": "poisson"}
    with pytest.warns(nept_gam.NeptGamWarning):
        expected = nept_gam.fit(formula, data, device="cpu", **options)
    if loss == "before":
        stand_in_gpu.capacity = 2 * column
    elif loss == "while reading":
        stand_in_gpu.hidden = stand_in_gpu.capacity - 2 * column
    else:
        stand_in_gpu.launches = Crowded(stand_in_gpu, 2 * column)
    with pytest.warns(nept_gam.NeptGamWarning, match="Dropped 1 of") as caught:
        model = nept_gam.fit(formula, data, device="cuda", **options)
    assert len(caught) == 1
    assert stand_in_gpu.uploaded > 6 * column
    assert (stand_in_gpu.refusals == 0) == (loss == "before")
    assert_allclose(model.params, expected.params, rtol=1e-7, atol=1e-9)


class Crowded(dict):
    """Counts of launches, at the first of which another program takes all but `left` bytes."""

    def __init__(self, card, left):
        self.card, self.left = card, left

    def __missing__(self, _):
        self.card.hidden = self.card.capacity - self.left
        return 0


def test_auto_judges_a_long_table_before_reading_it(stand_in_gpu, as_if_long, monkeypatch):
    monkeypatch.setattr(placement, "_LEAST_TRIED_ROWS", 0)
    monkeypatch.setattr(placement, "_TRIAL_ROWS", 100)
    formula, data = "y ~ s(x1, k=5, sp=1)", table(ROWS)
    assert nept_gam.fit(formula, data).fit_info["device"] == "cpu"
    assert not stand_in_gpu.uploads
    monkeypatch.setattr(choice, "_GPU_START_SECONDS", 1e-3 / HOST.lanes)  # not for 100 rows
    with long_host_arrays(ROWS) as holders:
        assert nept_gam.fit(formula, data).fit_info["device"] == "cuda"
    assert "ends" not in holders


def test_uploads_in_threads_keep_every_value(stand_in_gpu, monkeypatch):
    backend = choose_backend("cuda", 1)
    cuda = sys.modules[type(backend).__module__]
    monkeypatch.setattr(cuda, "_STAGED_BYTES", 400)
    monkeypatch.setattr(cuda, "thread_count", lambda: 3)
    for column in (np.arange(2002.0)[::2], np.arange(999).reshape(-1, 3), np.zeros(0)):
        assert_array_equal(backend.to_host(backend.adopt(column)), column)
    assert max(stand_in_gpu.uploads) == 400
    assert stand_in_gpu.pinned_uploads == stand_in_gpu.uploads


SHORT_FITS = [
    ("y ~ poly(x1, 3) + scale(x2) + poly(x3, 2, raw=TRUE) + C(id) * x4", {}),
    ("y ~ C(round(4 * x1)) + event + I(g == 'a') + ifelse(x2 > 0.5 & !event, 'u', 'v')", {}),
    ("y ~ ifelse(g != 'b', x1, 2) + pmin(id, 8) + I(id %% 3) + I(x2 > 0.3 | x3 < 0.1)", {}),
    ("y ~ s(.)", {"columns": ["y", "x1", "g"]}),
    ("y ~ s(x1, k=5) + g", {"freq_weights": "count"}),
    ("y ~ s(x1, k=5) + g", {"freq_weights": "hundreds"}),
    ("y ~ s(holed, k=5) + poly(holed2, 2) + lost + nn(holed, x2, width=8)", {"missing": "model"}),
    ("y ~ s(x1, k=5) + s(x3, k=5) + nn(x1, x3, width=8, scale=1)", {"weights": "count"}),
    ("y ~ C(long) + x1:I(long %% 3)", {}),
    ("y ~ s(date, k=5) + single + nullable", {}),
    ("y ~ s(x1) + g", {"scale_formula": "~ s(x2)", "weights": "w"}),
    ("y ~ s(x1, k=5) + offset(x2)", {"family": families.Quantile(0.3), "weights": "w"}),
    ("y ~ s(x1, k=5)", {"time": "step", "ar": 1}),
    ("event ~ s(x1, k=5)", {"family": "binomial", "weights": "w"}),
    ("cbind(count, id) ~ s(x1, k=5)", {"family": "binomial"}),
    ("exposure ~ s(x1, k=5)", {"family": families.Gamma(link="inverse")}),
    ("exposure ~ s(x1, k=5)", {"family": families.Gaussian(link="log")}),
    ("x2 ~ s(x1, k=5)", {"family": "beta", "weights": "w"}),
    *(("count ~ x1", {"family": name}) for name in ("negative_binomial", "tweedie", "student_t")),
]


def varied():
    data = table(600)
    return data.assign(
        step=np.arange(600),
        hundreds=100 * data.id,
        holed=data.x1.mask(data.x3 < 0.1),
        holed2=data.x4.mask(data.w < 0.7),
        lost=data.g.mask(data.x3 > 0.9),
        long=data.id + 2**60,
        date=pd.Timestamp(2020, 1, 1) + pd.to_timedelta(data.x1, "D"),
        single=data.x2.astype(np.float32),
        nullable=data.x3.round(1).astype(str).astype("category"),
    )


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize(("formula", "options"), SHORT_FITS, ids=str)
def test_gpu_columns_give_the_fit_of_host_columns(formula, options):
    data, options = varied(), dict(options)
    data = data[options.pop("columns", data.columns)]
    expected = nept_gam.fit(formula, data, device="cpu", **options)
    model = nept_gam.fit(formula, on_gpu(data), device="cuda", **options)
    assert_same_fit(model, expected, data[:100], 0.01 if "nn(" in formula else 1e-4)
    for own, other in zip(model._parts, expected._parts, strict=True):
        assert_series_equal(own.residuals(), other.residuals(), rtol=1e-3, atol=1e-3)
    assert_series_equal(expected.predict(on_gpu(data)), expected.predict(data), rtol=1e-6)


@pytest.mark.usefixtures("any_gpu")
def test_every_function_has_the_hosts_values():
    from nept_gam.backends.arrays import counterpart

    backend = choose_backend("cuda", 1)
    operands = np.array([[1.0, 0.25, -0.7, 0.5, -1.0, 2.5], [0.1, -3.0, 0.2, 0.5, 0.1, 1.0]])
    for count, function in ELEMENTWISE.values():
        there = [backend.to_device(each) for each in operands[:count]]
        with np.errstate(all="ignore"):
            expected = function(*operands[:count])
        assert_allclose(backend.to_host(counterpart(function, there[0])(*there)), expected)


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize(
    ("formula", "change", "options"),
    [
        ("y ~ x1", {"x1": np.inf}, {}),
        ("y ~ log(x1)", {"x1": -1.0}, {}),
        ("y ~ x1", {"x1": np.nan}, {"missing": "raise"}),
        ("y ~ x1", {"w": -2.0}, {"weights": "w"}),
        ("y ~ x1", {}, {"freq_weights": "w"}),
        ("count ~ x1", {"count": -1}, {"family": "poisson"}),
        ("y ~ poly(id, 7)", {}, {}),
        ("y ~ x5", {}, {}),
    ],
)
def test_mistakes_are_reported_as_on_the_host(formula, change, options):
    data = table(600).copy()
    data.loc[3, "y"] = np.nan
    for name, value in change.items():
        data.loc[17, name] = value
    messages = []
    for columns in (dict(data.items()), on_gpu(data)):
        with (
            pytest.raises(nept_gam.NeptGamError) as caught,
            warnings.catch_warnings(action="ignore"),
        ):
            nept_gam.fit(formula, columns, **options)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


class Interfaced:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


class Packed:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("wrap", [lambda array: array, Interfaced, Packed])
def test_gpu_columns_never_come_to_the_host(stand_in_gpu, as_if_long, wrap):
    data, formula = table(ROWS), "y ~ s(x1, k=5, sp=1) + s(id, bs='re', sp=1)"
    expected = nept_gam.fit(formula, data, weights="w", device="cpu")
    columns = {name: wrap(each) for name, each in on_gpu(data[["y", "x1", "id", "w"]]).items()}
    with long_host_arrays(ROWS) as holders:
        model = nept_gam.fit(formula, columns, weights=columns["w"])
    assert not holders
    assert not [size for size in stand_in_gpu.downloads if size % ROWS == 0 < size]
    assert_same_fit(model, expected, data[:100])
    del columns
    assert stand_in_gpu.used >= 8 * ROWS
    assert_series_equal(model.fittedvalues, expected.fittedvalues, rtol=1e-6)
    gc.collect()
    assert stand_in_gpu.used == 0


def test_dlpack_columns_on_the_host_need_no_gpu():
    data = table(600)
    columns = {name: Packed(data[name].to_numpy(copy=True)) for name in ("y", "x1")}
    assert_series_equal(nept_gam.fit("y ~ x1", columns).params, nept_gam.fit("y ~ x1", data).params)


def test_gpu_columns_that_cannot_be_used_are_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    column = Interfaced(stand_in.DeviceArray(np.ones(3)))
    with pytest.raises(nept_gam.DataError, match=r"'x'.*on a GPU, but CuPy is not installed"):
        nept_gam.fit("y ~ x", {"y": [1, 2, 4], "x": column})


@cache
def host_model():
    formula = "y ~ s(x1, k=5) + s(near, k=5) + s(split, by=g, k=5) + s(x3, by=w, k=5)"
    return nept_gam.fit(formula + " + s(id, bs='re') + C(event) * g", table(3000), device="cpu")


def test_predictions_bring_back_only_their_results_and_rows_without_data(stand_in_gpu):
    new = table(3000).sample(5003, replace=True, random_state=0, ignore_index=True)
    new.loc[:4, ["split", "x3", "id"]] = [2.0, 1.5, 99]
    columns = on_gpu(new)
    for predict, results in [
        (host_model().predict, 1),
        (lambda rows: host_model().get_prediction(rows).summary_frame(), 2),
    ]:
        stand_in_gpu.reset_counts()
        with pytest.warns(nept_gam.NeptGamWarning, match="Extrapolating") as caught:
            found, expected = map(pd.DataFrame, (predict(columns), predict(new)))
        assert str(caught[0].message) == str(caught[1].message)
        assert_frame_equal(found, expected, rtol=1e-6)
        assert [size for size in stand_in_gpu.downloads if size > 5003] == [8 * 5003] * results


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.filterwarnings("ignore:Extrapolating")
def test_far_and_incomplete_rows_on_the_gpu():
    model, new = host_model(), table(3000)[:2500].copy()
    new.loc[:40, "near"] += np.linspace(0, 2, 41)
    new.loc[50:60, "x3"] = np.nan
    columns = on_gpu(new)
    for type in ("link", "terms", "lpmatrix"):
        found, expected = (pd.DataFrame(model.predict(rows, type)) for rows in (columns, new))
        assert_frame_equal(found, expected, rtol=1e-6)
    found, expected = (model.get_prediction(r, weights="w").summary_frame() for r in (columns, new))
    assert_frame_equal(found, expected, rtol=1e-6)
    assert_frame_equal(model.simulate(columns), model.simulate(new))
