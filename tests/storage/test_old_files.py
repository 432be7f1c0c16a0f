"""Files that earlier versions wrote must go on giving the same answers."""

import hashlib
import json
import zipfile
from inspect import isabstract

import numpy as np
import pytest

import nept_gam
from nept_gam.effects import registry
from nept_gam.effects.registry import _BUILT_IN
from nept_gam.effects.smooth import BASES
from nept_gam.storage import classes, files, upgrades
from tests.storage import make, released

FILES = sorted(make.FOLDER.glob("version_*/*.gam"))
CURRENT = make.FOLDER / f"version_{upgrades.VERSION}"
RELEASED = {
    "version_1": "46a55e0608cb688a500bb8f04ec07fd15344bbc875bcec44c22295d005ddf21c",
    "release_0_1_0": "88b1dd99ea26ff00b9b1d8df2ca98dbde354cb36f342614e1a34a313dee89e9b",
}
each_released_file = pytest.mark.parametrize("path", released.files(), ids=lambda path: path.stem)


@pytest.fixture(autouse=True)
def with_own_effect(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    nept_gam.register_effect("hinge", released.Hinge)


@pytest.mark.parametrize("folder", RELEASED)
def test_the_files_of_a_release_never_change(folder):
    files = sorted((make.FOLDER / folder).iterdir())
    digest = hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in files))
    assert digest.hexdigest() == RELEASED[folder]


def test_saved_classes_have_the_fields_of_this_version():
    then, now = json.loads((CURRENT / "fields.json").read_text()), make.saved_fields()
    changed = {name: (then[name], now.get(name)) for name in then if then[name] != now.get(name)}
    assert not changed, (
        f"Saved classes have changed their fields, from and to: {changed}. Users' files would no "
        "longer load. In nept_gam/storage/upgrades.py raise VERSION and add to UPGRADES, "
        "then run `python -m tests.storage.make` and keep the older folders."
    )


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_old_file_predicts_as_it_did_on_any_processor(path, other_signs):
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    with other_signs():
        elsewhere = make.answers(nept_gam.load(path))
    found = make.answers(nept_gam.load(path))
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-8, atol=1e-10, err_msg=name)
        np.testing.assert_allclose(elsewhere[name], values, rtol=1e-8, atol=1e-10, err_msg=name)


@each_released_file
@pytest.mark.filterwarnings("ignore::nept_gam.NeptGamWarning")  # some rows lie far out
def test_a_released_file_answers_as_it_did_also_when_saved_again(path, tmp_path):
    expected = json.loads((released.FOLDER / "answers.json").read_text())[path.stem]
    (model := nept_gam.load(path)).save(tmp_path / "again.gam")
    for each in (model, nept_gam.load(tmp_path / "again.gam")):
        found = released.answers(each)
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, rtol=1e-8, atol=1e-10, err_msg=name)
    assert model.summary().smooth.p_value.between(0, 1).all()
    assert model.formula in model.summary().as_text()
    for label in model.summary().smooth.index[:1]:
        band = model.partial_effect(label, released.rows(), simultaneous=True)
        assert (band.lower <= band.upper).all()
    if model.family.quantile_level is None:
        assert np.isfinite(model.simulate(released.rows(), 3)).all(axis=None)


def test_every_effect_and_family_can_be_saved_and_has_an_example():
    exported = [getattr(nept_gam.families, name) for name in nept_gam.families.__all__]
    families = [each for each in exported if hasattr(each, "links") and not isabstract(each)]
    assert len(families) >= 11
    assert {*families, *_BUILT_IN.values(), *BASES.values()} <= set(classes.CLASSES.values())
    files = filter(zipfile.is_zipfile, CURRENT.iterdir())
    texts = [zipfile.Path(path, "model.json").read_text() for path in files]
    assert not [n for n in classes.CLASSES if not any(f'"type":"{n}"' in text for text in texts)]


def test_an_upgrade_is_applied_to_older_files(monkeypatch):
    def rename(node):
        renamed = {"response": "renamed"} if node["type"] == "fit" else {}
        return node | {"fields": node["fields"] | renamed}

    monkeypatch.setitem(upgrades.UPGRADES, upgrades.VERSION, rename)
    monkeypatch.setattr(upgrades, "VERSION", upgrades.VERSION + 1)
    assert nept_gam.load(CURRENT / "gaussian.gam").predict(make.new_rows()).name == "renamed"


def test_upgrades_reach_every_object_the_innermost_first_and_may_rename_types(monkeypatch):
    def tree(name, field):
        leaf = {"type": name, "fields": {field: {"type": "array", "number": 0, "shape": [2]}}}
        inside = [{"type": "list", "items": [leaf]}, {"type": "dict", "items": {"type": leaf}}]
        return {"type": "outer", "fields": {"items": inside, "fields": leaf, "plain": "old"}}

    def rename_type(node):
        seen.append(node["type"])
        return node | {"type": "new"} if node["type"] == "old" else node

    def rename_field(node):
        return node | {"fields": {"b": node["fields"]["a"]}} if node["type"] == "new" else node

    monkeypatch.setattr(upgrades, "UPGRADES", {1: rename_type, 2: rename_field})
    monkeypatch.setattr(upgrades, "VERSION", 3)
    seen, given = [], tree("old", "a")
    assert upgrades.upgraded(given, 1) == upgrades.upgraded(tree("new", "a"), 2) == tree("new", "b")
    assert seen == ["old", "old", "old", "outer"]
    assert given == tree("old", "a") == upgrades.upgraded(given, 3)


def altered(source, path, old="", new="", **header):
    """A copy in the same format, with a checksum to match."""
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members.pop("header.json")) | header
    assert old.encode() in members["model.json"]
    members["model.json"] = members["model.json"].replace(old.encode(), new.encode(), 1)
    members["header.json"] = json.dumps(header | {"sha256": files._digest(members)})
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_separation_is_read_from_the_notes_of_an_old_file(tmp_path):
    source, note = make.FOLDER / "version_1/gaussian.gam", '"notes":["There is separation: x"]'
    copy = altered(source, tmp_path / "model.gam", '"notes":[]', note)
    assert nept_gam.load(copy)._fitted.posterior.is_separated
    assert not nept_gam.load(source)._fitted.posterior.is_separated


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"wide":', '"_":'),
        ('"type":"wide_posterior","fields"', '"type":"wide_posterior","_"'),
        ('"type":"wide_posterior"', '"type":"os.getpid"'),
        ('"gains":{"type":"dict","items":{"', '"gains":{"type":"dict","items":{"_'),
        ('"reference_df":', '"reference_df":"many","_":'),
        ('"mixing":', '"_":'),
        ('"type":"fit"', '"_":"fit"'),
        ('"type":"fit"', '"type":["fit"]'),
        ('"is_wide":true', '"is_wide":false'),
        ('"notes":[', '"notes":' + "[" * 10**5),
    ],
    ids=lambda text: text[:24],
)
def test_a_forged_old_file_is_refused(version, old, new, tmp_path):
    source = make.FOLDER / f"version_{version}/beta.gam"
    nept_gam.load(altered(source, tmp_path / "model.gam"))
    with pytest.raises(nept_gam.DataError, match="damaged or has been altered"):
        nept_gam.load(altered(source, tmp_path / "model.gam", old, new))


@pytest.mark.parametrize("version", [0, -1, 1.5, "1", None, 2, 3])
def test_an_old_file_under_another_version_is_refused(version, tmp_path):
    copy = altered(make.FOLDER / "version_1/gaussian.gam", tmp_path / "m.gam", version=version)
    with pytest.raises(nept_gam.DataError, match="damaged or has been altered"):
        nept_gam.load(copy)


def test_an_old_file_that_is_cut_short_or_edited_is_refused(tmp_path):
    content, path = (make.FOLDER / "version_1/gaussian.gam").read_bytes(), tmp_path / "model.gam"
    for damaged in (content[:-30], content.replace(b'"reml"', b'"REML"')):
        path.write_bytes(damaged)
        with pytest.raises(nept_gam.DataError, match="damaged or has been altered"):
            nept_gam.load(path)
