"""wav(x): an orthonormal wavelet basis with a diagonal penalty."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nept_gam.backends import Array, Backend, Rows
from nept_gam.effects.base import Effect, Input, Table
from nept_gam.effects.options import only_input, whole_number
from nept_gam.effects.warp import Warp, spread_ratio
from nept_gam.effects.wavelet_basis import NAMES, interval_wavelets
from nept_gam.errors import FormulaError, check_choice

_MOST_LEVELS = 13
_PLAIN_LEVELS = 5
_MOST_PLAIN_LEVELS = 8
_EVEN_SPREAD = 8.0


@dataclass(frozen=True, eq=False)
class Wavelet(Effect):
    """Some of the functions of `wavelet_basis` on the training range, and constant beyond it."""

    warp: Warp
    wavelet: str
    kept: np.ndarray  # the functions' numbers, ascending
    variances: np.ndarray  # their prior variances, up to one factor
    given_wavelet: bool
    given_levels: int | None

    @classmethod
    def learn(  # type: ignore[override]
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
        name, kept = wavelet or "sym4", np.arange(count)
        variances = np.maximum(interval_wavelets(name).frequencies(kept), 1.0) ** -3.0
        return cls(warp, name, kept, variances, wavelet is not None, levels)

    @property
    def penalties(self) -> Sequence[np.ndarray]:
        return [1 / self.variances]

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        u = backend.xp.clip(self.warp(columns[0], backend), 0.0, 1.0)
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
    def _grid_levels(self) -> int:
        return max(self.levels, interval_wavelets(self.wavelet).coarsest)


def _levels_to_separate(distinct_count: int) -> int:
    """Enough for two cells a value, since the values are seldom evenly spaced."""
    return (distinct_count - 1).bit_length() + 1
