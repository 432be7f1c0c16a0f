"""Tables too large for memory. Only this package imports pyarrow or Dask, and only on first use."""

import os
from typing import Any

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
