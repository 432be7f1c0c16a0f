"""A one-input effect made ready to be a factor of a tensor product."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.linalg

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.effects.base import Effect, Input, Table, checked_rows
from nept_gam.effects.penalties import DiagonalForm, as_matrix, diagonalise
from nept_gam.effects.roles import interpolating
from nept_gam.effects.scaling import probes
from nept_gam.effects.spline_adaptive import AdaptiveSpline
from nept_gam.effects.spline_spaces import quantiles
from nept_gam.effects.spline_variants import TwicePenalisedSpline
from nept_gam.errors import FormulaError

_WORST_INTERPOLATION = 1e10  # a condition number that still leaves six digits
_FAR_OUT = 3  # Tukey's fence, in interquartile ranges beyond a quartile
_ROUNDING = 1e-10  # of a basis, with room for the phase of a date in a short cycle


@dataclass(frozen=True, eq=False)
class Margin:
    """The basis [1, Φ] M with one penalty, then any steps. The constant and M are optional."""

    effect: Effect
    own_size: int
    adds_constant: bool
    nullity: int
    change: np.ndarray | None
    dense: bool  # rows hold the basis itself, so there is no table
    tails: tuple[tuple[float, float, float], ...] = ()  # each step's fence, width and mean

    @classmethod
    def learn(cls, effect: Effect, column: Input, *, centre: bool, compact: bool) -> Self:
        """`compact` trades wider rows for fewer columns of R, where many can be saved."""
        if isinstance(effect, AdaptiveSpline | TwicePenalisedSpline):
            raise FormulaError(
                f"a margin has one penalty, and that of {column.name!r} has several. Write it as "
                "an s() of its own, beside a ti() with plain margins."
            )
        values, size = [probes(column.distinct)], coefficient_count(effect, column)
        null = _null_space(effect, size)
        if not effect.centred:
            return cls(effect, size, False, null.shape[1], None, False)
        adds_constant = not (
            effect.penalises_constant or _spans_constant(effect.basis(values) @ null)
        )
        rows = effect.rows(values, HOST)
        # Local weights that sum to one let the constant live in the table.
        sums_to_one = np.abs(rows.values.sum(axis=1) - 1).max() < 1e-9
        needs_column = adds_constant and (rows.start is None or not sums_to_one)
        dense = needs_column or (compact and size < 0.8 * rows.size)
        margin = cls(effect, size, adds_constant, null.shape[1] + adds_constant, None, dense)
        if centre and _is_constant(margin.basis(values[0])):
            # Centring would leave only rounding errors, which a fit could scale up.
            vanishing = np.zeros((margin.size, margin.size - 1))
            return replace(margin, change=vanishing, nullity=margin.size - 1)
        if centre:
            margin = margin._centred(column.sample)
        return margin._interpolating()

    def _centred(self, x: np.ndarray) -> Self:
        parts = np.array_split(x, len(x) * self.size // 1_000_000 + 1)
        sums = np.sum([np.ones(len(part)) @ self.basis(part) for part in parts], axis=0)
        change = np.linalg.qr(sums[:, None], mode="complete")[0][:, 1:]
        return replace(self, change=change, nullity=max(self.nullity - 1, 0))

    def _interpolating(self) -> Self:
        """Make coefficients the function's values (Wood, 2006), as cubic splines' already are."""
        if self.size < 2 or (grid := interpolating(self.effect).even_grid(self.size)) is None:
            return self
        values = self.basis(grid)
        if np.linalg.cond(values) > _WORST_INTERPOLATION:
            return self
        inverse = np.linalg.inv(values)
        return replace(self, change=inverse if self.change is None else self.change @ inverse)

    def with_tails(self, column: Input, *, centre: bool) -> Self:
        """With a step on each side that has far-out values, which frees the rest from them.

        A step is zero up to its fence, so nothing jumps as a value moves past that.
        """
        if self.penalty is None or len(distinct := column.distinct) <= self.own_size:
            return self
        lower, upper = quantiles(distinct, 5)[[1, 3]].tolist()
        width, tails = _FAR_OUT * (upper - lower), []
        for quartile, unit, end in ((lower, -width, distinct[:1]), (upper, width, distinct[-1:])):
            fence = quartile + unit
            if _step(end, fence, unit)[0] > 0:
                mean = float(_step(column.sample, fence, unit).mean()) if centre else 0.0
                tails.append((fence, unit, mean))
        return replace(self, tails=tuple(tails), dense=True) if tails else self

    @property
    def size(self) -> int:
        return self._curve_size + len(self.tails)

    @property
    def _curve_size(self) -> int:
        return self.own_size + self.adds_constant if self.change is None else self.change.shape[1]

    def basis(self, x: np.ndarray) -> np.ndarray:
        block = self.effect.basis([x])
        if self.adds_constant:
            block = np.column_stack([np.ones(len(block)), block])
        return self._beside_steps(block if self.change is None else block @ self.change, x, HOST)

    def rows(self, x: Array, backend: Backend) -> Rows:
        rows = checked_rows(self.effect, [x], backend)
        if not self.dense:
            return rows
        linear, constant = self._dense_map
        values = backend.multiply(rows, backend.constant(linear)) + backend.constant(constant)
        return Rows.dense(self._beside_steps(values, x, backend))

    def _beside_steps(self, block: Array, x: Array, backend: Backend) -> Array:
        steps = [_step(x, at, width, backend)[:, None] - mean for at, width, mean in self.tails]
        return backend.xp.concatenate([block, *steps], axis=1) if steps else block

    @cached_property
    def _dense_map(self) -> tuple[np.ndarray, np.ndarray]:
        """A and c such that the basis is R A + c."""
        change = np.eye(self._curve_size) if self.change is None else self.change
        own, table = change[self.adds_constant :], self.effect.table
        linear = own if table is None else table @ own
        return np.ascontiguousarray(linear), change[0] * self.adds_constant

    @cached_property
    def table(self) -> Table:
        if self.dense:
            return None
        if self.change is None and not self.adds_constant:
            return self.effect.table
        linear, constant = self._dense_map
        return linear + constant

    @cached_property
    def penalty(self) -> np.ndarray | None:
        """The sum of the effect's penalties in this basis; a vector if it is diagonal."""
        if self.nullity == self.size:
            return None
        if self.tails:  # a step is held as loosely as the smoothest bend
            curve = replace(self, tails=())
            steps = curve.form.diagonals[0, self.nullity] * np.eye(len(self.tails))
            return scipy.linalg.block_diag(curve.penalty, steps)
        penalty = np.pad(_total_penalty(self.effect), (int(self.adds_constant), 0))
        if self.change is None:
            return penalty
        return self.change.T @ as_matrix(penalty) @ self.change

    @cached_property
    def form(self) -> DiagonalForm:
        """Its rotation is orthogonal, so the identities in the other penalties stay diagonal."""
        if self.penalty is None:
            return DiagonalForm(None, np.zeros((0, self.size)))
        return diagonalise([self.penalty], self.nullity)


def _step(x: Array, fence: float, width: float, backend: Backend = HOST) -> Array:
    """t³ / (1 + t³), where x is t widths beyond the fence. A negative width faces left."""
    cubes = backend.xp.clip((x - fence) / width, 0, 1e8) ** 3
    return cubes / (1 + cubes)


def coefficient_count(effect: Effect, column: Input) -> int:
    return effect.basis([column.sample[:1]]).shape[1]


def _total_penalty(effect: Effect) -> np.ndarray:
    penalties = effect.penalties
    if any(np.ndim(penalty) == 2 for penalty in penalties):
        penalties = list(map(as_matrix, penalties))
    return np.asarray(penalties, dtype=np.float64).sum(axis=0)


def _null_space(effect: Effect, size: int) -> np.ndarray:
    if not effect.penalties:
        return np.eye(size)
    form = effect.diagonal_form()
    free = np.flatnonzero(~form.diagonals.any(axis=0))
    selection = (np.arange(size)[:, None] == free).astype(np.float64)
    return selection if form.rotation is None else form.rotation @ selection


def _is_constant(block: np.ndarray) -> bool:
    return bool(np.abs(block - block[0]).max() <= _ROUNDING * np.abs(block).max())


def _spans_constant(block: np.ndarray) -> bool:
    if block.shape[1] == 0:
        return False
    return bool(np.abs(block @ np.linalg.lstsq(block, np.ones(len(block)))[0] - 1).max() < 1e-6)
