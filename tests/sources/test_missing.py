"""missing="model" on tables in parts."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import nept_gam
from tests.missing.tables import complete, fit, unwarned, with_gaps
from tests.sources.tables import assert_same_fit, pieces, write


@pytest.fixture(scope="module")
def data():
    """The first part has no x or g at all, and only the last lacks a w."""
    data = with_gaps(complete(900)).assign(n=np.arange(900) % 3)
    data.loc[:299, ["x", "g"]], data.loc[899, "w"] = np.nan, np.nan
    return data


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("s(x) + poly(z, 2) + g * w + I(x * z) + s(day, k=4)", {"weights": "n"}),
        ('g + s(x, by=g, k=5) + s(unit, bs="re")', {"freq_weights": "n"}),
        ("s(x, k=5) + nn(x, z, g, width=16, layers=1, scale=1)", {}),
    ],
)
def test_parquet_gives_the_fit_in_memory(data, terms, options, tmp_path):
    found = fit(f"y ~ {terms}", write(tmp_path / "parts", pieces(data)), **options)
    expected = fit(f"y ~ {terms}", data, **options)
    with unwarned():
        assert_same_fit(found, expected, data)
        np.testing.assert_allclose(found.predict(data), expected.predict(data), atol=1e-7)


def test_dask_fits_and_predicts(data):
    frame = dd.from_pandas(data, npartitions=3)
    found, expected = fit("y ~ s(x, k=6) + g", frame), fit("y ~ s(x, k=6) + g", data)
    pd.testing.assert_series_equal(found.predict(frame).compute(), expected.predict(data))


def test_a_column_without_values_is_refused(data, tmp_path):
    folder = write(tmp_path / "parts", pieces(data.assign(z=np.nan)))
    with pytest.raises(nept_gam.DataError, match="is missing in every row"):
        fit("y ~ x + poly(z, 2)", folder)
