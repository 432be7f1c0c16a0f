"""wav(x): an orthonormal wavelet basis with a diagonal penalty that adapts to the data."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import scipy.sparse

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.effects.base import Input, PartialResiduals, Table
from nept_gam.effects.cells import CELL_LEVELS, CELLS, cell_of
from nept_gam.effects.options import only_input, whole_number
from nept_gam.effects.roles import Adapting
from nept_gam.effects.scaling import column_sums
from nept_gam.effects.warp import Warp
from nept_gam.effects.wavelet_axis import wavelet_axis
from nept_gam.effects.wavelet_basis import NAMES, interval_wavelets
from nept_gam.effects.wavelet_confounding import NODES, SHAPE_LEVELS, beyond_shapes, smooth_parts
from nept_gam.effects.wavelet_curve import NoisyCurve
from nept_gam.effects.wavelet_noise import Noise
from nept_gam.effects.wavelet_prior import ALWAYS_KEPT
from nept_gam.effects.wavelet_search import SharedSearch, best_search, has_signal, resumed_search
from nept_gam.errors import FormulaError, check_choice

# For mixed curves, steps and smooth ones; the first is the start.
_CANDIDATES = ("sym4", "haar", "sym8")
_SEARCHED_LEVELS = 12  # unless levels= asks for more; each doubles the search's work
_PLAIN_LEVELS = 5  # before `refine`, and in a tensor product
_MOST_PLAIN_LEVELS = 8  # the same with levels=, since a plain basis keeps every function
_CLEAR_STEP = 4.0  # standard errors
_MOST_IN_ALL = 3000  # over the levels of a `by` factor; a model's memory grows with its square
_FAINT = 0.5  # a prior variance, over its measurement's; such a function mostly widens the band
_WORTH_A_REFIT = 0.15  # a change in the fit, squared, over the fit's own variance
_WORTH_A_NEW_SEARCH = 3.0  # the same; so large a change may call for another wavelet


@dataclass(frozen=True, eq=False)
class Wavelet(Adapting):
    """Some of the functions of `wavelet_basis` on the training range, and constant beyond it."""

    dot = "each"

    warp: Warp
    wavelet: str
    kept: np.ndarray  # the functions' numbers, ascending
    variances: np.ndarray  # their prior variances, up to one factor
    given_wavelet: bool
    given_levels: int | None
    searched_parameters: float = 0.0  # positive once refined
    optimism: float = 0.0  # the log marginal likelihood that is owed to fitting the variances
    shapes: tuple[np.ndarray, ...] = ()  # free functions: the smooth parts of other terms' columns
    by_level: tuple["Wavelet", ...] = ()  # what each level of a `by` factor has adapted to
    means: np.ndarray | None = None  # of one such level's functions, over the rows of all levels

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
            levels = whole_number("levels", levels, 1, CELL_LEVELS)
            count = 1 << min(_MOST_PLAIN_LEVELS, levels)
        warp = wavelet_axis(inputs[0])
        name, kept = wavelet or _CANDIDATES[0], np.arange(count)
        variances = interval_wavelets(name).frequencies(kept) ** -2.0  # as for a curve with jumps
        return cls(warp, name, kept, variances, wavelet is not None, levels)

    @property
    def penalties(self) -> Sequence[np.ndarray]:
        return [np.pad(1 / self.variances, (0, len(self.shapes)))]

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        u = self._position(columns[0], backend)
        return interval_wavelets(self.wavelet).rows(u, self._grid_levels, backend)

    @cached_property
    def table(self) -> Table:
        basis, levels = interval_wavelets(self.wavelet), self._shape_levels
        table = basis.table(self.kept, self._grid_levels)
        if self.shapes:
            amounts = np.transpose([basis.transform(NODES, each, levels) for each in self.shapes])
            shapes = basis.table(np.arange(1 << levels), self._grid_levels) @ amounts
            table = scipy.sparse.hstack([table, scipy.sparse.csc_array(shapes)])
        return table.tocsr()

    @property
    def levels(self) -> int:
        """The finest function kept is one of the first 2^levels."""
        return int(self.kept[-1]).bit_length()

    @property
    def description(self) -> str:
        levels, count = self.given_levels or self.levels, len(self.kept) + len(self.shapes)
        return f"{self.wavelet}, {levels} level{'s' * (levels > 1)}, {count} functions"

    @property
    def adapts(self) -> bool:
        return True

    @property
    def chosen_parameters(self) -> float:
        return self.searched_parameters

    @property
    def complexity(self) -> float:
        return self.optimism

    @property
    def pooled_means(self) -> np.ndarray | None:
        return self.means

    def cells(self, columns: Sequence[Array], backend: Backend = HOST) -> tuple[Array, int]:
        return cell_of(self._position(columns[0], backend)), CELLS

    def beside(
        self, inputs: Sequence[Input], covariates: Sequence[Sequence[PartialResiduals]]
    ) -> "Wavelet":
        """With the smooth parts of other columns, each given as an item for each `by` level."""
        values, count = self._values_in_cells(inputs), sum(map(len, covariates))

        def change(own: Wavelet, first: PartialResiduals) -> Wavelet:
            items = (item for item in chain(*covariates) if item.level == first.level)
            u = self._position(first.columns[0])
            curves = filter(None, (NoisyCurve.of(item, u, values) for item in items))
            shapes = smooth_parts(curves, self._shape_levels, count)
            return replace(own, shapes=shapes, means=None) if shapes else own

        return self._for_each(inputs, covariates[0], change) if count else self

    def like_a_spline(self) -> Self:
        """With a free slope, and until it adapts the prior of a curve with no jumps."""
        shapes = (*self.shapes, (NODES - 0.5) * 12**0.5)
        return replace(self, shapes=shapes, variances=self.variances**2, means=None)

    def refine(self, inputs: Sequence[Input], residuals: Sequence[PartialResiduals]) -> "Wavelet":
        values = self._values_in_cells(inputs)
        rows = sum(item.counts.sum() for item in residuals if item.counts is not None)
        copies = max(Counter(item.level for item in residuals).values())  # one for each class
        is_sample = 2 * rows < copies * inputs[0].row_count

        def change(own: Wavelet, first: PartialResiduals) -> Wavelet:
            items = (item for item in residuals if item.level == first.level)
            curves = (NoisyCurve.of(i, self._position(i.columns[0]), values) for i in items)
            noises = [Noise(curve) for curve in curves if curve]
            return own._refined(noises, len(residuals), is_sample) if noises else own

        refined = self._for_each(inputs, residuals, change)
        return refined._thinned(residuals) if refined is not self and refined.by_level else refined

    def _for_each(
        self,
        inputs: Sequence[Input],
        residuals: Sequence[PartialResiduals],
        change: Callable[["Wavelet", PartialResiduals], "Wavelet"],
    ) -> "Wavelet":
        """The effect after a change to the one curve, or to each level's."""
        if residuals[0].level is None:
            return change(self, residuals[0])
        x, items = inputs[0].sample, {item.level or 0: item for item in residuals}
        plain = replace(self, by_level=(), searched_parameters=0.0, optimism=0.0)._with_means(x)
        before = [*self.by_level, *[plain] * (max(items) + 1 - len(self.by_level))]
        after = [change(own, items[j]) if j in items else own for j, own in enumerate(before)]
        if all(new is old for new, old in zip(after, before, strict=True)):
            return self
        return replace(
            plain,
            by_level=tuple(own._with_means(x) for own in after),
            searched_parameters=sum(own.searched_parameters for own in after),
            optimism=sum(own.optimism for own in after),
        )

    def _thinned(self, residuals: Sequence[PartialResiduals]) -> Self:
        """Without the faintest functions of all the levels, if there are too many in all."""
        weights = {item.level: item.weights.sum() for item in residuals}
        worths = [own.variances * weights.get(j, 0) for j, own in enumerate(self.by_level)]
        for own, worth in zip(self.by_level, worths, strict=True):
            is_plain = not own.optimism  # its variances are in no units
            worth[(own.kept < ALWAYS_KEPT) | is_plain] = np.inf
        every = np.sort(np.concatenate(worths))
        if len(every) <= _MOST_IN_ALL:
            return self
        least, by_level = min(every[-_MOST_IN_ALL], _FAINT), []
        for own, worth in zip(self.by_level, worths, strict=True):
            stays = worth >= least
            assert own.means is not None
            means = own.means[np.pad(stays, (0, len(own.shapes)), constant_values=True)]
            own = replace(own, kept=own.kept[stays], variances=own.variances[stays], means=means)
            by_level.append(own)
        return replace(self, by_level=tuple(by_level))

    def _refined(self, noises: Sequence[Noise], curve_count: int, is_sample: bool) -> "Wavelet":
        """There are several `noises` where the curves of a response's classes share the basis."""
        levels = self.given_levels or min(max(map(_levels_for, noises)), _SEARCHED_LEVELS)
        if self.searched_parameters:
            levels = max(levels, self.levels)
            ratios = np.zeros(1 << levels)
            ratios[self.kept] = self.variances
            search = resumed_search(noises, self.wavelet, levels, ratios)
            if search.distance_moved < _WORTH_A_REFIT:
                return self
            if search.distance_moved < _WORTH_A_NEW_SEARCH:
                return self._with(search)
        elif not any(
            has_signal(each, beyond_shapes(each.curve, self.shapes), levels, curve_count)
            for each in noises
        ):
            return self
        # A sample only clears the way for the other terms. The search on all rows starts afresh.
        names = (self.wavelet,) if self.given_wavelet or is_sample else _CANDIDATES
        found = self._with(best_search(noises, names, levels))
        return replace(found, searched_parameters=0.0) if is_sample else found

    def _with(self, search: SharedSearch) -> Self:
        ratios = search.ratios
        ratios[0] = ratios[1:].max()
        kept = np.flatnonzero(ratios)
        return replace(
            self,
            wavelet=search.name,
            kept=kept,
            variances=ratios[kept],
            searched_parameters=search.selection + 1,
            optimism=search.optimism,
            means=None,
        )

    def _with_means(self, x: np.ndarray) -> Self:
        if self.means is not None:
            return self
        sums = column_sums(self.rows([x], HOST), np.ones(len(x)))
        return replace(self, means=sums @ self.table / len(x))

    def _values_in_cells(self, inputs: Sequence[Input]) -> np.ndarray:
        return np.bincount(self.cells([inputs[0].distinct])[0], minlength=CELLS)

    def _position(self, x: Array, backend: Backend = HOST) -> Array:
        return backend.xp.clip(self.warp(x, backend), 0.0, 1.0)

    @property
    def _grid_levels(self) -> int:
        finest = max(self.levels, self._shape_levels * bool(self.shapes))
        return max(finest, interval_wavelets(self.wavelet).coarsest)

    @property
    def _shape_levels(self) -> int:
        return min(self.given_levels or SHAPE_LEVELS, SHAPE_LEVELS)


def _levels_for(noise: Noise) -> int:
    """Enough for two cells a point, and to part the closest values whose rows clearly differ."""
    curve = noise.curve
    gaps, is_repeated = np.diff(curve.u), curve.counts > 1
    differ = curve.step_squares > _CLEAR_STEP**2 * noise.scale(curve.y, 1.0)
    closest = gaps[differ & is_repeated[1:] & is_repeated[:-1]].min(initial=1.5 * np.median(gaps))
    return max(
        int(np.ceil(np.log2(2 / max(closest, 1 / CELLS)))), _levels_to_separate(len(curve.u))
    )


def _levels_to_separate(distinct_count: int) -> int:
    """Enough for two cells a value, since the values are seldom evenly spaced."""
    return (distinct_count - 1).bit_length() + 1
