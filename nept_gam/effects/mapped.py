"""What `nn()` and `gp()` share: fixed features of a learned input map, with a ridge readout."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.backends.threads import single_blas_thread
from nept_gam.effects.base import Input, PartialResiduals
from nept_gam.effects.cells import cell_of
from nept_gam.effects.input_map import InputMap
from nept_gam.effects.map_descent import Evidence
from nept_gam.effects.map_search import (
    JUDGED_ROWS,
    FoundMap,
    MapSearch,
    Tuned,
    best_step,
)
from nept_gam.effects.network_inputs import FactorInput
from nept_gam.effects.readout import ReadoutData, ReadoutFit
from nept_gam.effects.roles import Adapting, Growing, Interacting, Tabulating
from nept_gam.errors import FormulaError

FIRST_WIDTH, MOST_WIDTH = 512, 16_384
MOST_INPUTS = 1_000  # more is a slip in the formula, which gets a message before memory runs out

# The share of each width that the edf must fill before twice as many are tried. Each doubling costs
# four times the last, so it must promise more. One beyond these would leave the direct solver.
_FULL_SHARES = {512: 1 / 3, 1024: 1 / 2, 2048: 2 / 3}
_ROWS_A_UNIT = 2  # with fewer, a wider readout draws nothing new
_SOLVING_ROWS = 8  # times the width: choosing λ costs as much as a pass over that many rows
_AMPLE_WIDTH = 1024  # has nearly the kernel of any wider readout
_PILOT_SHARE = 0.375  # of the width; it leaves the other terms nearly the same residuals
_FEW_INPUTS = 3  # so few are tabulated, and then a pilot may as well be the last fit
_SEARCHED_ROWS = 20_000  # about what all the batches of a first search can visit twice
_TUNING_ROWS_A_UNIT = 6  # with fewer, the rows and not the width would limit the scales
_NEWS = 2.0  # a factor on the strength of the evidence; less hardly moves the best map
_CHANCE_MISFIT = 2.5  # standard deviations, which noise alone passes once in 160 fits
_MOST_GROWTH = 2**0.5  # twice the features resolve that much more along each of two inputs
# 48² cells; the steps are those along one axis.
_MOST_CELLS, _FEWEST_STEPS, _MOST_STEPS = 2304, 32, 1024


@dataclass(frozen=True, eq=False, kw_only=True)
class MappedEffect(Adapting, Growing, Interacting, Tabulating):
    takes_factors: ClassVar[bool] = True
    width_option: ClassVar[str] = "width"

    input_map: InputMap
    is_orthogonal: bool
    learns_map: bool
    grows: bool
    map_parameters: float = 0.0  # the effective number learned
    searched_strength: float = 0.0  # of the evidence that they were learned from
    scale_tuning: float = 1.0  # its scales over the first guess at them
    scale_growth: float = 1.0  # the factor on its best scales for twice the width

    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    @abstractmethod
    def scale_factor(self) -> float:
        """Its best scales over those of the search's stand-in, as a first guess."""

    @property
    def is_bumpy(self) -> bool:
        """Whether a far smaller common scale may be a second optimum."""
        return False

    @abstractmethod
    def resized(self, width: int, columns: Sequence[np.ndarray], redrawn: bool = False) -> Self:
        """With that many features, or other ones, for rows like `columns`."""

    @abstractmethod
    def narrowed(self, width: int) -> Self:
        """Its first features, up to that many, in a form that is quick on all the rows."""

    def for_trial(self, width: int) -> Self:
        """The same, in the form that is quickest on a few rows."""
        return self.narrowed(width)

    def for_many_rows(self) -> Self:
        """The same, in the form that is quickest on very many."""
        return self

    @property
    def scales(self) -> dict[str, float]:
        """Each input's scale. The larger it is, the faster the effect may change with the input."""
        names = (source.name for source in self.input_map.sources)
        return dict(zip(names, self.input_map.scales, strict=True))

    def inputs(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """z⁰, with a column for each number and each level of a factor."""
        return self.input_map(columns)

    @property
    def penalties(self) -> Sequence[np.ndarray]:
        return [np.ones(self.width)]

    @property
    def orthogonal(self) -> bool:
        return self.is_orthogonal

    @property
    def sees_holes(self) -> bool:
        return True

    def for_pilot(self) -> Self:
        if self.width > 2 * _AMPLE_WIDTH:
            return self.narrowed(_AMPLE_WIDTH)
        is_cheap = self.is_proven and len(self.input_map.sources) <= _FEW_INPUTS
        if self.learns_map and self.width >= FIRST_WIDTH and not is_cheap:
            return self.narrowed(round(_PILOT_SHARE * self.width))
        return self

    @property
    def adapts(self) -> bool:
        return self.learns_map

    def for_given_lambda(self) -> Self:
        """A wider effect has other scales, which that λ would not suit."""
        return replace(self, grows=False)

    def cells(self, columns: Sequence[Array], backend: Backend = HOST) -> tuple[Array, int] | None:
        """A grid finer than the features can resolve, if there is one of few enough cells."""
        if not (steps := self._grid_steps):
            return None
        cell, count = backend.xp.zeros(len(columns[0]), dtype=np.int64), 1
        for source, column in zip(self.input_map.sources, columns, strict=True):
            if isinstance(source, FactorInput):
                cell, count = cell * source.size + source.encode(column), count * source.size
            elif source.varies:
                place = cell_of(source.position(column, backend), steps)
                cell, count = cell * steps + place, count * steps
        return cell, count

    @property
    def _grid_steps(self) -> int:
        sources = [source for source in self.input_map.sources if source.varies]
        sizes = [source.size for source in sources if isinstance(source, FactorInput)]
        axes, room = len(sources) - len(sizes), _MOST_CELLS // math.prod(sizes)
        steps = min(int(room ** (1 / max(axes, 1))), _MOST_STEPS)
        return steps if steps >= (_FEWEST_STEPS if axes else 1) and self.width <= FIRST_WIDTH else 0

    @property
    def evidence_rows(self) -> int:
        return JUDGED_ROWS if self._grid_steps else _SEARCHED_ROWS

    @single_blas_thread()
    def refine(self, inputs: Sequence[Input], residuals: Sequence[PartialResiduals]) -> Self:
        """A map is searched for again only if the evidence is new, and shows that it misses."""
        evidence, before = Evidence(residuals), self.searched_strength
        if not self.learns_map or before / _NEWS < evidence.strength < before * _NEWS:
            return self
        if self.is_proven and self._grid_steps and self._leaves_only_noise(evidence):
            return self
        if (found := self._search(self._searched_map, evidence, FIRST_WIDTH // 2).first()) is None:
            return self
        found = found._replace(parameters=max(found.parameters, self.map_parameters))
        return replace(self._on(found), searched_strength=evidence.strength)

    def can_grow(self, edf: float, row_count: int, backend: Backend) -> bool:
        wider = 2 * self.width
        return (
            self.grows
            and edf > _FULL_SHARES.get(self.width, math.inf) * self.width
            and _ROWS_A_UNIT * wider <= row_count
            and (row_count + _SOLVING_ROWS * wider) * wider**2 <= backend.affordable_work
        )

    @single_blas_thread()
    def grown(self, inputs: Sequence[Input], residuals: Sequence[PartialResiduals]) -> Self:
        """The first doubling searches on, with more detail. Later ones only continue its trend."""
        wider = self.resized(2 * self.width, [each.sample for each in inputs])
        if wider.width == self.width:
            return self
        if not self.map_parameters or wider.width > _AMPLE_WIDTH:
            return replace(wider, input_map=self.input_map.times(self.scale_growth))
        evidence, start = Evidence(residuals), self._searched_map
        if (found := wider._search(start, evidence, FIRST_WIDTH).further()) is None:
            return wider
        half = wider.for_trial(self.width)._tuned(evidence, found.map)
        growth = min(max(math.exp(found.step - half.step), 1 / _MOST_GROWTH), _MOST_GROWTH)
        return replace(wider._on(found), scale_growth=growth)

    def _leaves_only_noise(self, evidence: Evidence) -> bool:
        trial, batch = self.for_trial(self.width), evidence.batch(JUDGED_ROWS)[0]
        return all(trial._readout(data, evidence.backend).misfit < _CHANCE_MISFIT for data in batch)

    @property
    def _searched_map(self) -> InputMap:
        """At the scales of the search's stand-in."""
        factor = self.scale_factor * self.scale_tuning if self.map_parameters else 1.0
        return self.input_map.times(1 / factor)

    def _search(self, start: InputMap, evidence: Evidence, width: int) -> MapSearch:
        def tune(input_map: InputMap, units: int) -> Tuned:
            return self.for_trial(min(units, _AMPLE_WIDTH))._tuned(evidence, input_map)

        return MapSearch(start, evidence, min(width, self.width), tune)

    def _on(self, found: FoundMap) -> Self:
        tuning = math.exp(found.step)
        input_map = found.map.times(self.scale_factor * tuning)
        return replace(
            self, input_map=input_map, map_parameters=found.parameters, scale_tuning=tuning
        )

    def _tuned(self, evidence: Evidence, input_map: InputMap) -> Tuned:
        batch, share = evidence.batch(_TUNING_ROWS_A_UNIT * max(self.width, FIRST_WIDTH))

        def cost(step: float) -> float:
            effect = replace(self, input_map=input_map.times(self.scale_factor * math.exp(step)))
            return sum(effect._readout(data, evidence.backend).value for data in batch)

        step, least = best_step(cost, self.is_bumpy)
        return Tuned(step, -least / share)

    def _readout(self, data: ReadoutData, backend: Backend) -> ReadoutFit:
        def features(rows: slice) -> Array:
            return self.rows([backend.to_device(c[rows]) for c in data.columns], backend).values

        return ReadoutFit(features, self.width, data, backend, table=self.table)

    @property
    def chosen_parameters(self) -> float:
        return self.map_parameters

    @property
    def complexity(self) -> float:
        """The search has already weighed its map against chance."""
        return 0.0

    @property
    def is_proven(self) -> bool:
        return self.map_parameters > 0

    @property
    def is_at_start(self) -> bool:
        return self.learns_map and not self.is_proven and len(self.input_map.sources) > 1

    @property
    def uncertain_parameters(self) -> float:
        """Those of the map, and λ, which moves with them."""
        return self.map_parameters + (self.map_parameters > 0)


def check_input_count(inputs: Sequence[Input]) -> None:
    if not 1 <= len(inputs) <= MOST_INPUTS:
        raise FormulaError(f"it takes from 1 to {MOST_INPUTS:,} inputs, not {len(inputs):,}.")
