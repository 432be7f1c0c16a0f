"""An effect made ready to be a factor of a tensor product."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.linalg

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.effects.base import Effect, Input, Table, checked_rows
from nept_gam.effects.penalties import DiagonalForm, as_matrix, diagonalise
from nept_gam.effects.roles import interpolating
from nept_gam.effects.scaling import probe_rows, probes
from nept_gam.effects.spline_adaptive import AdaptiveSpline
from nept_gam.effects.spline_spaces import quantiles
from nept_gam.effects.spline_variants import TwicePenalisedSpline
from nept_gam.errors import FormulaError
from nept_gam.numerics.lapack import completed_basis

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
    input_count: int = 1

    @classmethod
    def learn(
        cls, effect: Effect, inputs: Sequence[Input], *, centre: bool, compact: bool, on_grid: bool
    ) -> Self:
        """`compact` trades wider rows for fewer columns of R, where many can be saved.

        If `on_grid`, its coefficients are its values on a grid, where it has one.
        """
        if isinstance(effect, AdaptiveSpline | TwicePenalisedSpline):
            raise FormulaError(
                f"a margin has one penalty, and that of {inputs[0].name!r} has several. Write it "
                "as an s() of its own, beside a ti() with plain margins."
            )
        values = [probes(inputs[0].distinct)] if len(inputs) == 1 else probe_rows(inputs)
        size = coefficient_count(effect, inputs)
        null = null_space(effect, size)
        if not effect.centred:
            return cls(effect, size, False, null.shape[1], None, False, (), len(inputs))
        has_constant = effect.penalises_constant or spans_constant(effect.basis(values) @ null)
        adds_constant = not has_constant
        rows = effect.rows(values, HOST)
        # Local weights that sum to one let the constant live in the table.
        sums_to_one = np.abs(rows.values.sum(axis=1) - 1).max() < 1e-9
        needs_column = adds_constant and (rows.start is None or not sums_to_one)
        dense = needs_column or (compact and size < 0.8 * rows.size)
        nullity, role = null.shape[1] + adds_constant, interpolating(effect)
        on_grid = on_grid and len(inputs) == 1 and role.even_grid(2) is not None
        change = None if on_grid else role.margin_change
        if change is not None and adds_constant:
            change = scipy.linalg.block_diag(1.0, change)
        margin = cls(effect, size, adds_constant, nullity, change, dense, (), len(inputs))
        if centre and _is_constant(margin.basis(values)):
            # Centring would leave only rounding errors, which a fit could scale up.
            vanishing = np.zeros((margin.size, margin.size - 1))
            return replace(margin, change=vanishing, nullity=margin.size - 1)
        if centre:
            margin = margin._centred([each.sample for each in inputs])
        return margin._interpolating() if on_grid else margin

    def _centred(self, columns: Sequence[np.ndarray]) -> Self:
        count = len(columns[0]) * self.size // 1_000_000 + 1
        parts = zip(*(np.array_split(x, count) for x in columns), strict=True)
        sums = np.sum([np.ones(len(part[0])) @ self.basis(part) for part in parts], axis=0)
        change = np.linalg.qr(sums[:, None], mode="complete")[0][:, 1:]
        return replace(self._changed(change), nullity=max(self.nullity - 1, 0))

    def _changed(self, change: np.ndarray) -> Self:
        return replace(self, change=change if self.change is None else self.change @ change)

    def _interpolating(self) -> Self:
        """Make coefficients the function's values (Wood, 2006), as cubic splines' already are."""
        if self.size < 2 or (grid := interpolating(self.effect).even_grid(self.size)) is None:
            return self
        values = self.basis([grid])
        if np.linalg.cond(values) > _WORST_INTERPOLATION:
            return self
        return self._changed(np.linalg.inv(values))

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

    def basis(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        block, x = self.effect.basis(columns), columns[0]
        if self.adds_constant:
            block = np.column_stack([np.ones(len(block)), block])
        return self._beside_steps(block if self.change is None else block @ self.change, x, HOST)

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        rows = checked_rows(self.effect, columns, backend)
        if not self.dense:
            return rows
        linear, constant = self._dense_map
        values = backend.multiply(rows, backend.constant(linear)) + backend.constant(constant)
        return Rows.dense(self._beside_steps(values, columns[0], backend))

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


def coefficient_count(effect: Effect, inputs: Sequence[Input]) -> int:
    return effect.basis([each.sample[:1] for each in inputs]).shape[1]


def _total_penalty(effect: Effect) -> np.ndarray:
    penalties = effect.penalties
    if any(np.ndim(penalty) == 2 for penalty in penalties):
        penalties = list(map(as_matrix, penalties))
    return np.asarray(penalties, dtype=np.float64).sum(axis=0)


def null_space(effect: Effect, size: int) -> np.ndarray:
    if not effect.penalties:
        return np.eye(size)
    form = effect.diagonal_form()
    free = np.flatnonzero(~form.diagonals.any(axis=0))
    selection = (np.arange(size)[:, None] == free).astype(np.float64)
    return selection if form.rotation is None else form.rotation @ selection


def _is_constant(block: np.ndarray) -> bool:
    return bool(np.abs(block - block[0]).max() <= _ROUNDING * np.abs(block).max())


def spans_constant(block: np.ndarray) -> bool:
    if block.shape[1] == 0:
        return False
    return bool(np.abs(block @ np.linalg.lstsq(block, np.ones(len(block)))[0] - 1).max() < 1e-6)


def constant_first(null: np.ndarray, block: np.ndarray) -> np.ndarray:
    """A rotation of the unpenalised functions `null`, where the basis on some rows is `block`.

    The first is constant, if they span that. The rest are uncorrelated, in ascending variance.
    """
    values, first = block @ null, int(spans_constant(block @ null))
    if first:
        null = null @ completed_basis(np.linalg.lstsq(values, np.ones((len(block), 1)))[0])
    values = block @ null[:, first:]
    values -= values.mean(axis=0)
    return np.hstack([null[:, :first], null[:, first:] @ np.linalg.eigh(values.T @ values)[1]])
