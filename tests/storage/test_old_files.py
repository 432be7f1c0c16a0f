"""Files that earlier versions wrote must go on giving the same answers."""

import hashlib
import json
import zipfile

import numpy as np
import pytest

import nept_gam
from nept_gam.effects.registry import _BUILT_IN
from nept_gam.effects.smooth import BASES
from nept_gam.storage import classes, upgrades
from tests.storage import make

FILES = sorted(make.FOLDER.glob("version_*/*.gam"))
CURRENT = make.FOLDER / f"version_{upgrades.VERSION}"
RELEASED = {1: "714fada6c802c66c39afb4c6d1f30d1ab04252e8f6ffe0cb46465e1d08539cf2"}


@pytest.mark.parametrize("version", RELEASED)
def test_the_files_of_a_released_version_never_change(version):
    files = sorted((make.FOLDER / f"version_{version}").glob("*.gam"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files))
    assert digest.hexdigest() == RELEASED[version]


def test_saved_classes_have_the_fields_of_this_version():
    then, now = json.loads((CURRENT / "fields.json").read_text()), make.saved_fields()
    changed = {name: (then[name], now.get(name)) for name in then if then[name] != now.get(name)}
    assert not changed, (
        f"Saved classes have changed their fields, from and to: {changed}. Users' files would no "
        "longer load. In nept_gam/storage/upgrades.py raise VERSION and add to UPGRADES, "
        "then run `python -m tests.storage.make` and keep the older folders."
    )


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_old_file_predicts_as_it_did(path):
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    found = make.answers(nept_gam.load(path))
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-8, atol=1e-10, err_msg=name)


def test_every_effect_and_family_can_be_saved_and_has_an_example():
    exported = [getattr(nept_gam.families, name) for name in nept_gam.families.__all__]
    families = [each for each in exported if isinstance(getattr(each, "links", None), tuple)]
    assert len(families) >= 11
    assert {*families, *_BUILT_IN.values(), *BASES.values()} <= set(classes.CLASSES.values())
    texts = [zipfile.Path(path, "model.json").read_text() for path in CURRENT.glob("*.gam")]
    assert not [n for n in classes.CLASSES if not any(f'"type":"{n}"' in text for text in texts)]


def test_an_upgrade_is_applied_to_older_files(monkeypatch):
    def rename(node):
        renamed = {"response": "renamed"} if node["type"] == "fit" else {}
        return node | {"fields": node["fields"] | renamed}

    monkeypatch.setitem(upgrades.UPGRADES, upgrades.VERSION, rename)
    monkeypatch.setattr(upgrades, "VERSION", upgrades.VERSION + 1)
    assert nept_gam.load(CURRENT / "gaussian.gam").predict(make.new_rows()).name == "renamed"
