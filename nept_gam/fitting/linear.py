"""A fit's linear predictor as a function of any rows, to be a column of the next fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.backends.arrays import is_on_device
from nept_gam.data.keys import RESPONSE
from nept_gam.design.blocks import Block
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.passes import Symmetric
from nept_gam.design.source import Columns
from nept_gam.fitting.solving import SolvedDesign


@dataclass(frozen=True, eq=False)
class Linear:
    """X β, without the offset. It holds no rows, so passes can carry it."""

    blocks: Mapping[int, Block]
    to_raw: ColumnMap
    beta: np.ndarray
    inverse: Symmetric | None
    backend: Backend

    @classmethod
    def of(cls, result: SolvedDesign, variances: bool = False) -> Self:
        design, optimum = result.design, result.optimum
        inverse = optimum.point.factor.inverse if variances else None
        backend = result.likelihood.backend
        return cls(design.placed_blocks(), design.to_raw, optimum.beta, inverse, backend)

    def __call__(self, columns: Columns) -> tuple[Array, Array]:
        """Its values and, if asked for, their variances at a scale of 1, where the columns are."""
        count, paired = len(columns[RESPONSE]), self.inverse is not None
        matrix = ModelMatrix(self.blocks, self.to_raw, columns, count, self.backend, paired=paired)
        on = self.backend if is_on_device(columns[RESPONSE]) else HOST
        return matrix.evaluate(self.beta, self.inverse, on)
