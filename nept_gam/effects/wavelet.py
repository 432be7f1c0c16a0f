"""wav(x): an orthonormal wavelet basis with a diagonal penalty that adapts to the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.effects.base import Effect, Evidence, Input, Table
from nept_gam.effects.options import only_input, whole_number
from nept_gam.effects.warp import Warp, spread_ratio
from nept_gam.effects.wavelet_basis import NAMES, interval_wavelets
from nept_gam.effects.wavelet_curve import Curve, cell_of
from nept_gam.effects.wavelet_search import (
    Search,
    best_searches,
    has_signal,
    most_worthy,
    resumed_search,
)
from nept_gam.errors import FormulaError, check_choice

_CANDIDATES = ("sym4", "haar", "sym8")
_MOST_LEVELS = 13
_SEARCHED_LEVELS = 12
_PLAIN_LEVELS = 5  # before `refine`, and in a tensor product
_MOST_PLAIN_LEVELS = 8
_CELLS = 1 << _MOST_LEVELS
_EVEN_SPREAD = 8.0
_WORTH_A_REFIT = 0.15  # a change in the fit, squared, over the fit's own variance


@dataclass(frozen=True, eq=False)
class Wavelet(Effect):
    """Some of the functions of `wavelet_basis` on the training range, and constant beyond it."""

    warp: Warp
    wavelet: str
    kept: np.ndarray  # the functions' numbers, ascending
    variances: np.ndarray  # their prior variances, up to one factor
    given_wavelet: bool
    given_levels: int | None
    searched_parameters: float = 0.0  # positive once refined

    @classmethod
    def learn(
        cls, inputs: Sequence[Input], *, wavelet: str | None = None, levels: int | None = None
    ) -> "Wavelet":
        distinct = only_input(inputs).distinct
        if wavelet is not None:
            check_choice("wavelet", wavelet, NAMES, FormulaError)
        if levels is None:
            count = 1 << min(_PLAIN_LEVELS, _levels_to_separate(len(distinct)))
        else:
            levels = whole_number("levels", levels, 1, _MOST_LEVELS)
            count = 1 << min(_MOST_PLAIN_LEVELS, levels)
        is_even = spread_ratio(distinct) < _EVEN_SPREAD
        warp = Warp.linear(distinct) if is_even else Warp.taming(distinct)
        name, kept = wavelet or _CANDIDATES[0], np.arange(count)
        variances = interval_wavelets(name).frequencies(kept) ** -2.0  # as for a curve with jumps
        return cls(warp, name, kept, variances, wavelet is not None, levels)

    @property
    def penalties(self) -> Sequence[np.ndarray]:
        return [1 / self.variances]

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        u = self._position(columns[0], backend)
        return interval_wavelets(self.wavelet).rows(u, self._grid_levels, backend)

    @cached_property
    def table(self) -> Table:
        return interval_wavelets(self.wavelet).table(self.kept, self._grid_levels).tocsr()

    @property
    def levels(self) -> int:
        """The finest function kept is one of the first 2^levels."""
        return int(self.kept[-1]).bit_length()

    @property
    def description(self) -> str:
        levels = self.given_levels or self.levels
        return f"{self.wavelet}, {levels} level{'s' * (levels > 1)}, {len(self.kept)} functions"

    @property
    def adapts(self) -> bool:
        return True

    @property
    def chosen_parameters(self) -> float:
        return self.searched_parameters

    def cells(self, columns: Sequence[Array], backend: Backend = HOST) -> tuple[Array, int]:
        return cell_of(self._position(columns[0], backend), _CELLS), _CELLS

    def refine(self, inputs: Sequence[Input], evidence: Sequence[Evidence]) -> Self:
        needed = _levels_to_separate(len(inputs[0].distinct))
        levels = self.given_levels or min(needed, _SEARCHED_LEVELS)
        every = (Curve.of(item, self._position(item.columns[0]), _CELLS) for item in evidence)
        curves = [curve for curve in every if curve and has_signal(curve, levels, len(evidence))]
        if not curves:
            return self
        if not self.searched_parameters:
            names = (self.wavelet,) if self.given_wavelet else _CANDIDATES
            return self._with(best_searches(curves, names, levels))
        ratios = np.zeros(1 << levels)
        ratios[self.kept] = self.variances
        searches = [resumed_search(curve, self.wavelet, levels, ratios) for curve in curves]
        # One `by` level always moves a little, away from the prior that they share.
        has_moved = all(search.distance_moved > _WORTH_A_REFIT for search in searches)
        return self._with(searches) if has_moved else self

    def _with(self, searches: Sequence[Search]) -> Self:
        """The effect whose prior is the mean of those found, for `by` levels to share."""
        ratios = np.mean([search.ratios for search in searches], axis=0)
        ratios[0] = ratios[1:].max()
        kept = np.flatnonzero(most_worthy(ratios, 0.0))
        return replace(
            self,
            wavelet=searches[0].name,
            kept=kept,
            variances=ratios[kept],
            searched_parameters=sum(search.selection + 1 for search in searches),
        )

    def _position(self, x: Array, backend: Backend = HOST) -> Array:
        return backend.xp.clip(self.warp(x, backend), 0.0, 1.0)

    @property
    def _grid_levels(self) -> int:
        return max(self.levels, interval_wavelets(self.wavelet).coarsest)


def _levels_to_separate(distinct_count: int) -> int:
    """Enough for two cells a value, since the values are seldom evenly spaced."""
    return (distinct_count - 1).bit_length() + 1
