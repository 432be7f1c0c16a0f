"""Tables too large for memory. Only this package imports pyarrow or Dask, and only on first use."""

import os
from collections.abc import Sequence
from typing import Any

import pandas as pd

from nept_gam.data.column import is_from
from nept_gam.errors import DataError
from nept_gam.sources.parts import Parts


def read_parts(data: Any) -> Parts | None:
    """The parts of a Parquet path or a Dask frame; None for any other data."""
    if isinstance(data, str | os.PathLike):
        try:
            from nept_gam.sources.parquet import ParquetParts
        except ImportError as error:
            raise DataError(
                "A path is read as Parquet, which needs pyarrow. Install the extra 'parquet'."
            ) from error
        return ParquetParts(data)
    if is_from("dask.dataframe", data, "DataFrame"):
        from nept_gam.sources.dask import DaskParts

        return DaskParts(data)
    return None


def columns_of(data: Any, names: Sequence[str]) -> pd.DataFrame:
    """Those of a Parquet path or a Dask frame, in memory."""
    names = list(dict.fromkeys(names))
    if isinstance(data, str | os.PathLike):
        return pd.read_parquet(data, columns=names)
    return data.rename(columns=str)[names].compute()
