"""The neural effect: a deep network drawn at random and frozen, of which the readout is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.effects.base import Input, PartialResiduals, Table
from nept_gam.effects.network_inputs import FactorInput, NetworkInput, learn_input
from nept_gam.effects.network_layers import ACTIVATIONS, Layers, ScaledLayers
from nept_gam.effects.network_scales import choose_scales, grid_cells, search_rows, usual_scale
from nept_gam.effects.network_table import Tabulation, tabulate
from nept_gam.effects.options import flag, one_for_each, positive_number, whole_number
from nept_gam.effects.roles import Adapting, Interacting, Tabulating
from nept_gam.errors import FormulaError, check_choice

# Limits that turn a slip in the formula into a message, before memory runs out.
MOST_INPUTS = 1_000
MOST_LAYERS = 64
MOST_WIDTH = 16_384
MOST_WEIGHTS = 100_000_000
LARGEST_SCALE = 1e6

# A shortcut is taken from the size at which the time that it saves would be noticed.
_FLOAT32_ROWS, _FLOAT32_VALUES, _TABLE_ROWS = 5_000, 20_000_000, 20_000
_PILOT_WIDTH = 1024  # has nearly the kernel of any wider network
_TABLE_ERROR, _ROWS_AT_THAT_ERROR = 4e-6, 200_000  # of Φ's variation; about float32's error
_FINEST_TABLE_ERROR = 1e-9  # where that is not enough, the layers are evaluated in float64


@dataclass(frozen=True, eq=False)
class Network(Adapting, Interacting, Tabulating):
    """Φ = z^L / √width and P = I, where z⁰ holds the standardised inputs times their scales."""

    takes_factors: ClassVar[bool] = True

    sources: tuple[NetworkInput, ...]
    input_scales: tuple[float, ...]
    layers: Layers
    evaluation: str  # "table", "float32" or "float64"; float32 if a table fails
    table_error: float
    is_orthogonal: bool
    chooses_scales: bool
    scale_parameters: float = 0.0

    @classmethod
    def learn(
        cls,
        inputs: Sequence[Input],
        *,
        layers: int = 3,
        width: int = 512,
        act: str = "cos",
        seed: int = 0,
        scale: str | float | Sequence[float] = "auto",
        orthogonal: bool = True,
    ) -> Self:
        depth = whole_number("layers", layers, 1, MOST_LAYERS)
        check_choice("act", act, ACTIVATIONS, FormulaError)
        seed = whole_number("seed", seed, 0, 2**63 - 1)
        input_size = sum(1 if source.levels is None else len(source.levels) for source in inputs)
        width = whole_number("width", width, 1, MOST_WIDTH)
        _check_size(len(inputs), input_size, depth, width)
        sources = tuple(map(learn_input, inputs))
        return cls(
            sources=sources,
            input_scales=_first_scales(scale, sources),
            layers=Layers.draw(act, input_size, depth, width, seed),
            evaluation=_first_evaluation(inputs[0].row_count, width),
            # Standard errors fall with the root of the rows, and the table's error must too.
            table_error=_TABLE_ERROR * min(1, _ROWS_AT_THAT_ERROR / inputs[0].row_count) ** 0.5,
            is_orthogonal=flag("orthogonal", orthogonal),
            chooses_scales=isinstance(scale, str),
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
    def scales(self) -> dict[str, float]:
        """Each input's scale. The larger it is, the faster the effect may change with the input."""
        return {s.name: scale for s, scale in zip(self.sources, self.input_scales, strict=True)}

    def inputs(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """z⁰, with the scales applied and a column for each level of a factor."""
        blocks = []
        for source, scale, column in zip(self.sources, self.input_scales, columns, strict=True):
            block = source.encode(column)[:, None]
            if isinstance(source, FactorInput):
                block = block == np.arange(source.size)
            blocks.append(scale * block)
        return np.hstack(blocks)

    @property
    def penalties(self) -> Sequence[np.ndarray]:
        return [np.ones(self.layers.width)]

    @property
    def description(self) -> str:
        return f"{self.layers.depth} × {self.layers.width} {self.layers.activation}"

    @property
    def orthogonal(self) -> bool:
        return self.is_orthogonal

    @property
    def sees_holes(self) -> bool:
        return True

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

    def for_pilot(self) -> Self:
        if self.layers.width <= 2 * _PILOT_WIDTH:
            return self
        return replace(self, layers=self.layers.narrowed(_PILOT_WIDTH))

    @property
    def adapts(self) -> bool:
        return self.chooses_scales

    def cells(self, columns: Sequence[Array], backend: Backend = HOST) -> tuple[Array, int] | None:
        return grid_cells(self.sources, columns, backend)

    @property
    def evidence_rows(self) -> int:
        return search_rows(self.layers)

    def refine(self, inputs: Sequence[Input], residuals: Sequence[PartialResiduals]) -> Self:
        if not self.chooses_scales:
            return self
        resume = self.scale_parameters > 0
        choice = choose_scales(self.layers, self.sources, self.input_scales, residuals, resume)
        if choice is None:
            return self
        return replace(self, input_scales=choice[0], scale_parameters=choice[1])

    @property
    def chosen_parameters(self) -> float:
        return self.scale_parameters

    @property
    def complexity(self) -> float:
        """The search has already weighed its scales against their prior."""
        return 0.0

    @property
    def uncertain_parameters(self) -> float:
        """Any scales that were chosen, and λ, which moves with them."""
        return self.scale_parameters + (self.scale_parameters > 0)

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
        return ScaledLayers(self.layers, self.sources, self.input_scales)

    @cached_property
    def _single(self) -> ScaledLayers:
        return ScaledLayers(self.layers.astype(np.float32), self.sources, self.input_scales)


def _check_size(input_count: int, input_size: int, depth: int, width: int) -> None:
    if not 1 <= input_count <= MOST_INPUTS:
        raise FormulaError(f"it takes from 1 to {MOST_INPUTS:,} inputs, not {input_count:,}.")
    count = width * (input_size + (depth - 1) * width)
    if count > MOST_WEIGHTS:
        raise FormulaError(
            f"layers={depth} and width={width} on {input_size:,} inputs and levels need {count:,} "
            f"weights, over the limit of {MOST_WEIGHTS:,}. Lower width or layers."
        )


def _first_scales(scale: object, sources: Sequence[NetworkInput]) -> tuple[float, ...]:
    if isinstance(scale, str):
        if scale != "auto":
            raise FormulaError(
                f'scale must be "auto", a number or a number for each input, not {scale!r}.'
            )
        common = usual_scale(sum(source.varies for source in sources))
        return tuple(common if source.varies else 0.0 for source in sources)
    scales = tuple(positive_number("scale", s) for s in one_for_each("scale", scale, len(sources)))
    if max(scales) > LARGEST_SCALE:
        raise FormulaError(f"scale={max(scales)!r} is over the limit of {LARGEST_SCALE:,.0f}.")
    return scales


def _first_evaluation(row_count: int, width: int) -> str:
    if row_count >= _TABLE_ROWS:
        return "table"
    is_large = row_count >= _FLOAT32_ROWS or row_count * width >= _FLOAT32_VALUES
    return "float32" if is_large else "float64"
