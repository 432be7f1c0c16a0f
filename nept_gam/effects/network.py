"""The neural effect: a deep network drawn at random and frozen, of which the readout is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nept_gam.backends import Array, Backend, Rows
from nept_gam.effects.base import Input, Table
from nept_gam.effects.input_map import InputMap
from nept_gam.effects.mapped import FIRST_WIDTH, MOST_WIDTH, MappedEffect, check_input_count
from nept_gam.effects.network_layers import ACTIVATIONS, Layers, ScaledLayers
from nept_gam.effects.network_table import Tabulation, tabulate
from nept_gam.effects.options import flag, whole_number
from nept_gam.errors import FormulaError, check_choice

# Limits that turn a slip in the formula into a message, before memory runs out.
MOST_LAYERS = 64
MOST_WEIGHTS = 100_000_000

# A shortcut is taken from the size at which the time that it saves would be noticed.
_FLOAT32_ROWS, _FLOAT32_VALUES, _TABLE_ROWS = 5_000, 20_000_000, 20_000
_TABLE_ERROR, _ROWS_AT_THAT_ERROR = 4e-6, 200_000  # of Φ's variation; about float32's error
_FINEST_TABLE_ERROR = 1e-9  # where that is not enough, the layers are evaluated in float64
_USUAL_DEPTH = 3
_OTHER_SEED = 2**63  # beyond those that a formula may give


@dataclass(frozen=True, eq=False, kw_only=True)
class Network(MappedEffect):
    """Φ = z^L / √width and P = I."""

    layers: Layers
    seed: int
    grown_depth: int  # the layers that it would have at a greater width
    evaluation: str  # "table", "float32" or "float64"; float32 if a table fails
    table_error: float

    @classmethod
    def learn(
        cls,
        inputs: Sequence[Input],
        *,
        layers: int | None = None,
        width: int | None = None,
        act: str = "cos",
        seed: int = 0,
        scale: str | float | Sequence[float] = "auto",
        orthogonal: bool = True,
    ) -> Self:
        depth = _USUAL_DEPTH if layers is None else whole_number("layers", layers, 1, MOST_LAYERS)
        check_choice("act", act, ACTIVATIONS, FormulaError)
        seed = whole_number("seed", seed, 0, 2**63 - 1)
        input_size = sum(1 if source.levels is None else len(source.levels) for source in inputs)
        units = FIRST_WIDTH if width is None else whole_number("width", width, 1, MOST_WIDTH)
        check_input_count(inputs)
        _check_size(input_size, depth, units)
        return cls(
            input_map=InputMap.simple(inputs, scale),
            is_orthogonal=flag("orthogonal", orthogonal),
            learns_map=isinstance(scale, str),
            grows=width is None,
            layers=Layers.draw(act, input_size, depth, units, seed),
            seed=seed,
            # Beyond the first width one layer is as accurate, and many times quicker.
            grown_depth=1 if layers is None and act == "cos" else depth,
            evaluation=_first_evaluation(inputs[0].row_count, units),
            # Standard errors fall with the root of the rows, and the table's error must too.
            table_error=_TABLE_ERROR * min(1, _ROWS_AT_THAT_ERROR / inputs[0].row_count) ** 0.5,
        )

    @property
    def weights(self) -> list[np.ndarray]:
        """W¹ … W^L."""
        return list(self.layers.weights)

    @property
    def biases(self) -> list[np.ndarray]:
        """b¹ … b^L."""
        return list(self.layers.biases)

    @property
    def width(self) -> int:
        return self.layers.width

    @property
    def description(self) -> str:
        return f"{self.layers.depth} × {self.width} {self.layers.activation}"

    @property
    def scale_factor(self) -> float:
        return 0.7 if self.layers.depth > 1 else 1.2

    @property
    def is_bumpy(self) -> bool:
        return self.layers.depth > 1

    def resized(self, width: int, columns: Sequence[np.ndarray], redrawn: bool = False) -> Self:
        old, size, seed = self.layers, self.input_map.size, _OTHER_SEED if redrawn else self.seed
        depth = old.depth if redrawn else self.grown_depth
        if _weight_count(size, depth, width) > MOST_WEIGHTS and not redrawn:
            return self
        layers = Layers.draw(old.activation, size, depth, width, seed)
        # One wide layer costs little beside its cross-product, and its readout magnifies rounding.
        is_plain = depth == 1 and self._tabulation is None
        return replace(self, layers=layers, evaluation="float64" if is_plain else self.evaluation)

    def narrowed(self, width: int) -> Self:
        evaluation = "table" if self.evaluation == "table" else "float32"
        return replace(self, layers=self.layers.narrowed(width), evaluation=evaluation)

    def for_trial(self, width: int) -> Self:
        return replace(self.narrowed(width), evaluation="float32")

    def for_many_rows(self) -> Self:
        return self if self._tabulation is not None else replace(self, evaluation="table")

    def basis(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        return self._exact.block(self._exact.encode(columns))

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        if self._tabulation is not None:
            return self._tabulation.rows(columns, backend)
        network = self._exact if self.evaluation == "float64" else self._single
        return Rows.dense(network.features(network.encode(columns, backend), backend))

    @property
    def row_operations(self) -> float:
        if self._tabulation is not None:
            return 0.0
        return 2.0 * sum(weight.size for weight in self.layers.weights)

    @property
    def table(self) -> Table:
        return None if self._tabulation is None else self._tabulation.table

    def without_shortcut(self) -> Self | None:
        if self.evaluation == "float64":
            return None
        if self._tabulation is not None and self.table_error > 100 * _FINEST_TABLE_ERROR:
            return replace(self, table_error=self.table_error / 100)
        return replace(self, evaluation="float64")

    @cached_property
    def _tabulation(self) -> Tabulation | None:
        return tabulate(self._exact, self.table_error) if self.evaluation == "table" else None

    @cached_property
    def _exact(self) -> ScaledLayers:
        return ScaledLayers(self.layers, self.input_map)

    @cached_property
    def _single(self) -> ScaledLayers:
        return ScaledLayers(self.layers.astype(np.float32), self.input_map)


def _weight_count(input_size: int, depth: int, width: int) -> int:
    return width * (input_size + (depth - 1) * width)


def _check_size(input_size: int, depth: int, width: int) -> None:
    if (count := _weight_count(input_size, depth, width)) > MOST_WEIGHTS:
        raise FormulaError(
            f"layers={depth} and width={width} on {input_size:,} inputs and levels need {count:,} "
            f"weights, over the limit of {MOST_WEIGHTS:,}. Lower width or layers."
        )


def _first_evaluation(row_count: int, width: int) -> str:
    if row_count >= _TABLE_ROWS:
        return "table"
    is_large = row_count >= _FLOAT32_ROWS or row_count * width >= _FLOAT32_VALUES
    return "float32" if is_large else "float64"
