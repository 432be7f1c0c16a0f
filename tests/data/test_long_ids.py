"""Whole numbers beyond float64's digits stay what they are. Python's integers are the reference."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import nept_gam
from nept_gam import DataError, NeptGamWarning
from tests.data.learning import learn_one

STEPS = [2, 0, 1, 2, 0, 1]


@pytest.mark.parametrize(
    ("first", "make"),
    [
        (2**53, list),
        (-(2**62), pa.array),
        (2**63 - 1, list),
        (2**64 - 3, lambda ids: pa.array(ids, pa.uint64())),
        (2**64 - 3, lambda ids: pl.Series(ids, dtype=pl.UInt64)),
        (2**64 - 3, lambda ids: pd.Series(ids, dtype="uint64[pyarrow]")),
        (10**25, list),
        (10**25, lambda ids: pl.Series(ids, dtype=pl.Int128)),
        (10**25, lambda ids: pl.Series([i and Decimal(i) for i in ids], dtype=pl.Decimal(38, 0))),
        (10**17, lambda ids: pa.array([i and Decimal(i) for i in ids], pa.decimal128(38, 10))),
        (10**17, lambda ids: pa.array(ids).dictionary_encode()),
    ],
)
def test_ids_of_any_type_are_distinct_levels(first, make):
    ids = [first + step for step in STEPS]
    with pytest.warns(NeptGamWarning, match="Dropped 1"):
        variable, codes, encode = learn_one("C(id)", id=make([*ids, None]))
    assert (variable.levels, codes.tolist()) == (tuple(map(str, sorted(set(ids)))), STEPS)
    assert variable.decode(codes).tolist() == ids
    assert encode(id=ids[::-1]).tolist() == STEPS[::-1]


@pytest.mark.parametrize("first", [2**62 + 1, 2**63 + 7, -(10**24) - 1])
@pytest.mark.parametrize("formula", ["id == {0}", "id > {0}", "id - {0}", "abs(id) % 10"])
def test_comparisons_and_whole_arithmetic_are_exact(first, formula):
    ids, formula = [first + step - 1 for step in STEPS], formula.format(f"({first})")
    variable, values, _ = learn_one(f"I({formula})", id=ids)
    assert variable.decode(values).tolist() == [eval(formula, {"id": each}) for each in ids]


@pytest.mark.parametrize("first", [2**62 + 1, -(2**62) - 1, -(10**24) - 1])
def test_a_long_id_as_the_reference(first):
    variable = learn_one(f"C(id, ref={first})", id=[first + step - 1 for step in STEPS])[0]
    assert variable.level_values == (first, first - 1, first + 1)


def test_ids_that_are_made_in_the_formula():
    ids = [10**6 + step % 2 for step in STEPS]
    variable = learn_one("C(a * 1000000000000 + b)", a=ids, b=STEPS)[0]
    assert variable.level_values == (10**18, 10**18 + 2, 10**18 + 10**12 + 1)
    variable = learn_one("C(ifelse(b > 0, a, 0))", a=[2**60 + s for s in STEPS], b=STEPS)[0]
    assert variable.level_values == (0, 2**60 + 1, 2**60 + 2)


def test_ids_that_arrive_as_floats_are_not_trusted():
    ids = 2**60 + np.array(STEPS)
    with pytest.warns(NeptGamWarning, match=r"floats beyond 2\^53"):
        encode = learn_one("C(id)", id=ids.astype(float))[2]
    assert not encode(id=ids).any()
    with pytest.raises(DataError, match=r"floats beyond 2\^53"):
        learn_one("C(id)", id=ids)[2](id=ids.astype(float))
    with pytest.raises(DataError, match=r"'id' holds floats beyond 2\^53"):
        learn_one(f"I(id == {ids[0]})", id=ids.astype(float))
    assert learn_one("I(id == 1e18)", id=[1e18, 0.5])[1].tolist() == [1, 0]


def test_files_of_three_types_and_a_saved_model(tmp_path):
    ids = [-5, 2**62, 2**62 + 1, 2**63, 2**63 + 1, 10**30, 10**30 + 1]
    kinds = {pa.int64(): ids[:3], pa.uint64(): ids[2:5], pa.decimal128(38, 0): ids[4:]}
    (folder := tmp_path / "ids").mkdir()
    for number, (kind, own) in enumerate(kinds.items()):
        y = [ids.index(each) + error for error in (-0.1, 0.1) for each in own]
        pq.write_table(pa.table({"id": pa.array(own * 2, kind), "y": y}), folder / str(number))
    nept_gam.fit("y ~ C(id)", folder).save(tmp_path / "model.gam")
    assert_allclose(nept_gam.load(tmp_path / "model.gam").predict({"id": ids}), range(7), atol=1e-6)
