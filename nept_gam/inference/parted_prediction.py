"""Predictions for a table in parts, each of which is predicted as a table in memory is."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from nept_gam.data import DataTable
from nept_gam.errors import ArgumentError
from nept_gam.inference.prediction import Prediction
from nept_gam.model.fitted import Fitted
from nept_gam.sources import read_parts
from nept_gam.sources.parts import Parts
from nept_gam.writing import file_path


@dataclass(frozen=True, eq=False)
class PartedPrediction:
    """As `Prediction`. Each result is lazy for a Dask frame, and one reading of Parquet files."""

    _parts: Parts
    _predict: Callable[[DataTable], Prediction]

    @classmethod
    def of(cls, parts: Parts, predict: Callable[..., Prediction], weights: Any) -> Self:
        check_parted_weights(weights)
        parts.rehearse(each := partial(predict, weights=weights))  # so that mistakes show now
        return cls(parts, each)

    @property
    def predicted_mean(self) -> Any:
        return self._map(lambda prediction: prediction.predicted_mean)

    @property
    def se_mean(self) -> Any:
        return self._map(lambda prediction: prediction.se_mean)

    def summary_frame(self, alpha: float = 0.05) -> Any:
        return self._map(lambda prediction: prediction.summary_frame(alpha))

    def _map(self, result: Callable[[Prediction], Any]) -> Any:
        predict = self._predict
        return self._parts.map(lambda table: result(predict(table)))


def check_parted_weights(weights: Any) -> None:
    if weights is not None and not np.isscalar(weights):
        raise ArgumentError(
            "With Parquet or Dask data, weights must be the name of a column, or one number."
        )


def parts_for(fitted: Fitted, new: Any) -> Parts | None:
    """The new rows, if they are in parts."""
    if parts := read_parts(new):
        refuse_lags(fitted)
    return parts


def refuse_lags(fitted: Fitted) -> None:
    if fitted.history is not None:
        raise ArgumentError(
            "A model with lags needs new rows in memory, to put them in order. Read the columns "
            "first, with pandas.read_parquet() or the Dask frame's .compute()."
        )


def write_parquet(new: Any, path: Any, predict: Callable[[DataTable], Any], keep: Any) -> Path:
    if not isinstance(new, str | os.PathLike):
        raise ArgumentError(
            f"predict_to_parquet reads a Parquet path, not a {type(new).__name__}. For a frame, "
            "use predict(), then .to_frame().to_parquet() on the result."
        )
    target = file_path(path)
    names = list(keep) if isinstance(keep, list | tuple | pd.Index) else [keep]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"keep takes a column's name or a list of them, not {keep!r}.")
    parts: Any = read_parts(new)
    parts.write(predict, list(dict.fromkeys(names)), target)
    return target
