"""Maps as users give them, and what is said of regions that have few rows or none."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib.backends.backend_agg import FigureCanvasAgg

import nept_gam
from nept_gam import DataError, FormulaError
from nept_gam.effects import markov_field
from tests.maps import MAP, country, laplacian

DATA, NB = country(size=30, rows=150)
EVERY = pd.DataFrame({"r": [*NB]})


def fit(nb=NB, data=DATA, formula=f"y ~ {MAP})", **options):
    return nept_gam.fit(formula, data, objects={"nb": nb}, **options)


def answers(model, rows=EVERY):
    return model.get_prediction(rows, type="link").summary_frame()[["mean", "mean_se"]]


@pytest.fixture(scope="module")
def expected():
    return answers(fit())


def relabelled(key, neighbour=None):
    return {key(j): [(neighbour or key)(i) for i in own] for j, own in NB.items()}


def name(j):
    return f"R{j}"


def code(j):
    return f"{j + 985:05}"


def number(j):
    return j + 985


WAYS = {
    "text": (name, relabelled(name)),
    "integers and text keys": (int, relabelled(str)),
    "text and integer keys": (str, NB),
    "integers and padded keys": (number, relabelled(code)),
    "padded text and integer keys": (code, relabelled(number)),
    "floats": (float, NB),
    "positions from 1": (name, relabelled(name, lambda i: i + 1)),
    "positions from 0": (name, relabelled(name, int)),
    "positions that could be labels": (str, relabelled(str, lambda i: i + 1)),
    "another order": (int, dict(reversed(NB.items()))),
    "one side": (int, {j: [i for i in own if i > j] for j, own in NB.items()}),
    "itself and repeats": (int, {j: np.array([j, *own, *own]) for j, own in NB.items()}),
    "a series of sets": (int, pd.Series({j: set(own) for j, own in NB.items()})),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("as_category", [False, True])
def test_labels_and_lists_may_be_written_in_many_ways(expected, way, as_category):
    label, nb = WAYS[way]
    data, rows = (each.assign(r=each.r.map(label)) for each in (DATA, EVERY))
    data = data.astype({"r": "category"}) if as_category else data
    np.testing.assert_allclose(answers(fit(nb, data), rows), expected, atol=1e-7)


def test_a_chain_of_next_regions_is_not_read_as_positions():
    onward = {j: [j + 1] * (j < 29) for j in NB}
    both = {j: [i for i in (j - 1, j + 1) if i in NB] for j in NB}
    np.testing.assert_allclose(answers(fit(onward)), answers(fit(both)))


def test_a_penalty_may_stand_for_the_neighbours(expected):
    formula, table = 'y ~ s(r, bs="mrf", xt=list(penalty=nb))', pd.DataFrame(7 * laplacian(NB))
    for given in (table, table.iloc[::-1, ::-1], table.iloc[::-1]):
        np.testing.assert_allclose(answers(fit(given, formula=formula)), expected, atol=1e-7)
    data = DATA.assign(r=np.arange(len(DATA)) % 30)
    bare = fit(scipy.sparse.csr_array(table), data, formula)
    np.testing.assert_allclose(answers(bare), answers(fit(data=data)), atol=1e-7)
    plain = fit(np.eye(30), data, formula), fit(data=data, formula='y ~ s(r, bs="re")')
    np.testing.assert_allclose(*map(answers, plain), atol=1e-4)


@pytest.mark.parametrize(
    ("part", "given", "words"),
    [
        ("nb", {j: own for j, own in NB.items() if j != 7}, "region '7' of 'r' is not in nb"),
        ("nb", NB | {0: [99]}, "gives '0' the neighbour '99', which is not one of its keys"),
        ("nb", NB | {"0": []}, "region '0' twice"),
        ("nb", NB | {"north": []}, "not of the type of 'r'"),
        ("nb", NB | {0: [[1, 2]]}, "flat list"),
        ("nb", [*NB.values()], r"dict\(zip\(regions, nb\)\)"),
        ("nb", {0: []}, "a map has from 2"),
        ("neighbours", NB, "xt takes nb, polys or penalty"),
        ("penalty", laplacian(NB), "give a square DataFrame"),
        ("penalty", pd.DataFrame(np.triu(laplacian(NB))), "symmetric"),
        ("penalty", pd.DataFrame(1.0 * (laplacian(NB) < 0)), "row sums of W"),
        ("penalty", pd.DataFrame(laplacian(NB) - np.eye(30)), "negative eigenvalue"),
        ("polys", dict.fromkeys(NB, (1, 2)), "no polygon for 0"),
    ],
)
def test_a_faulty_map_is_refused_with_its_cause(part, given, words):
    with pytest.raises(FormulaError, match=words):
        fit(given, formula=f'y ~ s(r, bs="mrf", xt=list({part}=nb))')


def test_other_mistakes_are_refused():
    with pytest.raises(FormulaError, match="needs a map"):
        fit(formula='y ~ s(r, bs="mrf")')
    with pytest.raises(FormulaError, match="k=31 is over the limit of 30"):
        fit(formula=f"y ~ {MAP}, k=31)")
    with pytest.raises(FormulaError, match="in 3 pieces"):
        fit(NB | {30: [], 31: []}, formula=f"y ~ {MAP}, k=3)")
    with pytest.raises(DataError, match=r"'31'.*not a region of the map"):
        fit().predict({"r": [31]})
    far = dict(enumerate(np.random.default_rng(0).integers(13_000, size=(13_000, 3))))
    with pytest.raises(FormulaError, match="no flat map"):
        fit(far)


def test_a_region_with_no_rows_is_the_mean_of_its_neighbours(expected):
    assert expected["mean"][3] == pytest.approx(expected["mean"][NB[3]].mean())
    assert expected.mean_se[3] > expected.mean_se[NB[3]].max()


def test_intervals_cover_regions_with_no_rows():
    rng, (data, nb) = np.random.default_rng(0), country(size=80)
    values, vectors = np.linalg.eigh(laplacian(nb))
    data, empty, scores = data[data.r >= 20], pd.DataFrame({"r": range(20)}), []
    for _ in range(25):
        field = vectors[:, 1:] @ (2 * rng.normal(size=79) / np.sqrt(values[1:]))
        found = answers(fit(nb, data.assign(y=rng.normal(field[data.r]))), empty)
        scores += [*((found["mean"] - field[:20]) / found.mean_se)]
    assert np.std(scores) == pytest.approx(1, abs=0.1)


def test_islands_are_shrunk_toward_the_level_of_the_map():
    nb = NB | {30: [], 31: [], 32: [33], 33: [32]}
    data = pd.concat([DATA, DATA[:2].assign(r=30, count=0)], ignore_index=True)
    model, alone = (
        fit(*each, f"count ~ {MAP})", family="poisson") for each in ((nb, data), (NB, DATA))
    )
    found, mainland = answers(model, pd.DataFrame({"r": [*nb]})), answers(alone)
    centre, spread = mainland["mean"].mean(), mainland["mean"].std()
    assert abs((found["mean"][:30] - mainland["mean"]) / mainland.mean_se).max() < 0.15
    assert centre - 3 * spread < found["mean"][30] < found["mean"][31] < centre
    assert found["mean"][31] == pytest.approx(found["mean"][32])
    assert (found.mean_se[31:] > spread).all() and (found.mean_se[31:] < 3 * spread).all()


def test_an_island_with_many_rows_keeps_its_own_mean():
    data = pd.concat([DATA, DATA.assign(r=30, y=DATA.y + 3)], ignore_index=True)
    found = fit(NB | {30: []}, data).predict({"r": [30]}).iloc[0]
    assert found == pytest.approx(DATA.y.mean() + 3, abs=0.03)


def test_a_map_of_islands_alone_is_a_random_effect():
    data = DATA.assign(r=np.arange(len(DATA)) % 30, y=DATA.y + np.cos(np.arange(len(DATA)) % 30))
    models = fit({name: [0] for name in map(str, NB)}, data), fit(NB, data, 'y ~ s(r, bs="re")')
    np.testing.assert_allclose(*map(answers, models), atol=1e-3)


def test_both_eigensolvers_give_one_low_rank_form(monkeypatch):
    data, nb = country(islands=True)
    dense = fit(nb, data, f"y ~ {MAP}, k=12, sp=1)")
    monkeypatch.setattr(markov_field, "_LEAST_SPARSE", 30)
    np.testing.assert_allclose(answers(fit(nb, data, dense.formula)), answers(dense), atol=1e-6)


@pytest.mark.parametrize(
    "term", ['te(r, x, bs=c("mrf", "cr"), k=c(30, 4), xt=list(nb=nb))', f"te({MAP}), s(x, k=4))"]
)
def test_as_a_margin_it_draws_a_curve_from_the_neighbours(term):
    model = fit(formula=f"y ~ {term}")
    found = model.get_prediction(EVERY.assign(x=0.9)).summary_frame()
    assert not found.extrapolated.any()
    assert abs(found["mean"][3] - found["mean"][NB[3]].mean()) < 0.5 * found.mean_se[3]


def square(x, y, side=1.0):
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * side + [x, y]


def test_polygons_give_the_neighbours_and_the_picture(tmp_path):
    places = [divmod(j, 5) for j in NB]
    polys = {j: square(*place) for j, place in enumerate(places)}
    polys[0] = np.vstack([polys[0], [np.nan] * 2, square(0.25, 0.25, 0.5)])
    polys[1] = SimpleNamespace(__geo_interface__={"type": "Polygon", "coordinates": [polys[1]]})
    nb = {j: [i for i in NB if abs(np.subtract(places[i], places[j])).max() == 1] for j in NB}
    data = DATA.assign(y=DATA.y + DATA.r // 5)
    model = fit(polys, data, 'y ~ s(r, bs="mrf", xt=list(polys=nb))')
    np.testing.assert_allclose(answers(model), answers(fit(nb, data)), atol=1e-7)
    model.save(tmp_path / "map.gam")
    figure = nept_gam.load(tmp_path / "map.gam").plot(uncertainty=True)
    (canvas := FigureCanvasAgg(figure)).draw()
    pixels, table = np.asarray(canvas.buffer_rgba(), float)[::-1], model.partial_effect("s(r)")
    for ax, column in zip(figure.axes, ("estimate", "se"), strict=True):
        for region, value in zip(table.r, table[column], strict=True):
            x, y = ax.transData.transform(np.add(places[region], 0.12)).astype(int)
            assert tuple(pixels[y, x]) == pytest.approx(
                ax.collections[0].to_rgba(value, bytes=True), abs=2
            )
        x, y = ax.transData.transform([0.5, 0.5]).astype(int)
        assert (pixels[y, x] == 255).all()
