import json
import pickle
import struct
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nept_gam
from nept_gam import DataError, FormulaError
from nept_gam.storage.files import write_members
from nept_gam.storage.upgrades import VERSION
from tests.storage import make

EXAMPLES = make.FOLDER / f"version_{VERSION}"
GOOD = EXAMPLES / "gaussian.gam"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gam"


def members_of(source):
    with zipfile.ZipFile(source) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def forge(path, old, new, family="gaussian"):
    """Change the state, and give the file a checksum to match."""
    members = members_of(EXAMPLES / f"{family}.gam")
    del members["header.json"]
    assert old.encode() in members["model.json"]
    members["model.json"] = members["model.json"].replace(old.encode(), new.encode(), 1)
    write_members(members, path)


def test_a_foreign_file(path):
    for content in (b"", b"x,y\n1,2\n", pickle.dumps([1])):
        path.write_bytes(content)
        with pytest.raises(DataError, match="not a saved nept_gam model"):
            nept_gam.load(path)
    for members in ({"a.npy": b""}, {"header.json": b"[]"}, {"header.json": b" " * 10**6}):
        write_zip(path, members, zipfile.ZIP_DEFLATED)
        with pytest.raises(DataError, match="not a saved nept_gam model"):
            nept_gam.load(path)


@pytest.mark.parametrize("length", [2, 100, 5000, -30, -1])
def test_a_truncated_file(path, length):
    path.write_bytes(GOOD.read_bytes()[:length])
    with pytest.raises(DataError, match="cut short"):
        nept_gam.load(path)


def test_a_newer_file(path):
    members = members_of(GOOD)
    header = json.loads(members["header.json"]) | {"version": VERSION + 1, "written_by": "9.1"}
    write_zip(path, members | {"header.json": json.dumps(header)})
    with pytest.raises(DataError, match=r"nept_gam 9\.1.*Upgrade"):
        nept_gam.load(path)


def test_an_edited_file(path):
    members = members_of(GOOD)
    write_zip(path, members | {"model.json": members["model.json"].replace(b"reml", b"gcv")})
    with pytest.raises(DataError, match="checksum"):
        nept_gam.load(path)


def test_nothing_is_inflated_or_read_beyond_the_files_size(path):
    write_zip(path, members_of(GOOD) | {"arrays/0": bytes(10**7)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(DataError, match="compressed"):
        nept_gam.load(path)
    content = bytearray(GOOD.read_bytes())
    struct.pack_into("<II", content, content.rindex(b"PK\x01\x02") + 20, 2**31, 2**31)
    path.write_bytes(content)
    with pytest.raises(DataError, match="more than it can"):
        nept_gam.load(path)


@pytest.mark.parametrize(
    ("old", "new", "family"),
    [
        ('"type":"warp"', '"type":"os.getpid"', "gaussian"),
        ('"dtype":"<f8"', '"dtype":"|O"', "gaussian"),
        ('"shape":[1]', '"shape":[1000000000000]', "gaussian"),
        ('"number":1,', '"number":0,', "gaussian"),
        ('"k":5', '"k":1000000000', "gaussian"),
        ('"k":2', '"k":1000000000', "inverse_gaussian"),
        ('"order":2', '"order":4', "splines"),
        ('"zones":2', '"zones":2000000', "splines"),
        ('"second_order":1', '"second_order":-1', "more_splines"),
        ('"level_counts":[3]', '"level_counts":[2]', "gaussian"),
        ('"level_counts":[3]', '"level_counts":[30000000000]', "gaussian"),
        ('"by_levels":3', '"by_levels":2', "quasibinomial"),
        ('"own_size":3', '"own_size":3000000', "poisson"),
        ('"select":false', '"select":"no"', "gaussian"),
        ('"block":2', '"block":1', "gaussian"),
        ('"z":"number"', '"z":"x"', "gaussian"),
        ('"select":false,', "", "gaussian"),
        ('"link":"identity"', '"link":"eval"', "gaussian"),
        ('"notes":[]', '"notes":' + "[" * 10**5 + "]" * 10**5, "gaussian"),
    ],
    ids=lambda text: text[:24],
)
def test_a_forged_file(path, old, new, family):
    forge(path, old, new, family)
    with pytest.raises(DataError, match="damaged or has been altered"):
        nept_gam.load(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("y ~ ", "y ~ I(__import__('os').getpid()) + "),
        ('"operation":"column"', '"operation":"eval"'),
    ],
)
def test_code_in_a_file_is_refused(path, old, new):
    forge(path, old, new)
    with pytest.raises(FormulaError):
        nept_gam.load(path)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(place=st.integers(0, 10**6), bit=st.integers(0, 7))
def test_a_flipped_bit_is_refused_or_harmless(place, bit, tmp_path_factory):
    content, path = bytearray(GOOD.read_bytes()), tmp_path_factory.getbasetemp() / "flipped.gam"
    content[place % len(content)] ^= 1 << bit
    path.write_bytes(content)
    try:
        model = nept_gam.load(path)
    except DataError:
        return
    np.testing.assert_array_equal(model.params, nept_gam.load(GOOD).params)
