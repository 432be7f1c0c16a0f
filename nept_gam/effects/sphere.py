"""Splines on the sphere: `s(latitude, longitude, bs="sos")`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.effects.base import Input
from nept_gam.effects.options import whole_number
from nept_gam.effects.radial import Radial, Recipe, basis_size, unit_scales
from nept_gam.effects.radial_kernels import (
    Kernel,
    Power,
    Spherical,
    lift,
    monomials,
    squared_distances,
)
from nept_gam.effects.radial_knots import distinct_points, group_centres, point_codes
from nept_gam.effects.roles import Periodic
from nept_gam.effects.warp import Warp
from nept_gam.errors import DataError, FormulaError

_USUAL_K = 50  # as in mgcv
DEGREES = {"latitude": (-90, 90), "longitude": (-180, 360)}  # either convention for the second
_CELLS = 20  # across the data; two of them are the tenth that plots also take as near
_SPACED_SHARE = 0.95  # of the occupied cells, so that a few lone stations do not set the spacing
DEGREES_ROUNDING = 1e-4  # of a degree, which covers single precision


@dataclass(frozen=True, eq=False)
class Sphere(Radial, Periodic):
    """Its points are on the unit sphere in three coordinates, so it has no axes and no edge."""

    bs = "sos"
    ascends = False

    names: tuple[str, ...] = ()  # of its inputs
    cell: float = 1.0  # the side of the cubes that say where the rows lay
    occupied: np.ndarray | None = None  # their centres, in those units
    reach: float = 0.0  # in the same units, beyond which a place has no rows near it

    @classmethod
    def learn(
        cls, inputs: Sequence[Input], *, k: object = None, m: object = 0, xt: object = None
    ) -> Self:
        if len(inputs) != 2 or any(each.is_time for each in inputs):
            raise FormulaError('bs="sos" takes a latitude and then a longitude, in degrees.')
        names = tuple(each.name for each in inputs)
        knots = [np.empty(0) if each.knots is None else each.knots for each in inputs]
        if fault := _fault(names, [each.distinct for each in inputs]):
            raise FormulaError(fault)
        if fault := _fault(names, knots):
            raise FormulaError(f"among its knots, {fault}")
        kernel = _kernel(whole_number("m", m, -2, 4))
        size = basis_size(k, _USUAL_K, inputs, len(monomials(3, kernel.order)))
        effect = cls.on(inputs, Recipe.of(kernel, xt), size, ())
        points = cls._points((), [each.sample for each in inputs], HOST)
        cell = float(np.ptp(points, axis=0).max() or 1.0) / _CELLS
        occupied = distinct_points(np.rint(points / cell))[0]
        spacing = np.quantile(_distances(occupied, occupied, len(occupied) > 1), _SPACED_SHARE)
        reach = 2 * max(float(spacing), 1.0)
        return replace(effect, names=names, cell=cell, occupied=occupied, reach=reach)

    @staticmethod
    def _points(axes: Sequence[Warp], columns: Sequence[Array], backend: Backend) -> Array:
        xp, (north, east) = backend.xp, (x * (np.pi / 180) for x in columns)
        ring = xp.cos(north)
        return xp.stack([ring * xp.cos(east), ring * xp.sin(east), xp.sin(north)], axis=1)

    @staticmethod
    def _groups(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        centres, sizes = group_centres(points, count)
        return centres / np.linalg.norm(centres, axis=1, keepdims=True).clip(1e-300), sizes

    @staticmethod
    def _textbook_scales(block: np.ndarray, shares: np.ndarray, unit: float | None) -> np.ndarray:
        """Of unit variance, except the constant."""
        varies = np.ptp(block, axis=0) > 1e-12 * np.abs(block).max(axis=0)
        return unit_scales(block - varies * (shares @ block), shares)

    @property
    def periodic_inputs(self) -> tuple[int, ...]:
        return (0, 1)

    def remote(self, columns: Sequence[np.ndarray]) -> np.ndarray | None:
        if fault := _fault(self.names, columns):
            raise DataError(fault)
        assert self.occupied is not None
        cells = np.rint(self._points((), columns, HOST) / self.cell)
        _, first, inverse = np.unique(point_codes(cells), return_index=True, return_inverse=True)
        return (_distances(cells[first], self.occupied) > self.reach + 1e-6)[inverse]

    @property
    def _options(self) -> str:
        kernel = self.recipe.kernel
        m = kernel.m if isinstance(kernel, Spherical) else kernel.order - 3
        return f"m={m}, " * (m != 0)


def _kernel(m: int) -> Kernel:
    """A negative m is Duchon's spline in space, on second or on first derivatives."""
    return Spherical(m) if m >= 0 else Power(m + 3, m + 3, 1.0)


def _distances(points: np.ndarray, others: np.ndarray, skips_itself: bool = False) -> np.ndarray:
    """From each point to the nearest of the others."""
    blocks, rank = squared_distances(points, lift(others), HOST), int(skips_itself)
    nearest = [np.partition(squares, rank, axis=1)[:, rank] for _, squares in blocks]
    return np.sqrt(np.concatenate([np.empty(0), *nearest]))


def _fault(names: Sequence[str], columns: Sequence[np.ndarray]) -> str | None:
    for name, x, (kind, (low, high)) in zip(names, columns, DEGREES.items(), strict=True):
        if len(wrong := x[(x < low - DEGREES_ROUNDING) | (x > high + DEGREES_ROUNDING)]):
            return (
                f'{name!r} holds {wrong[0]:g}, but as the {kind} of bs="sos" it must be in degrees '
                f"from {low} to {high}. The latitude comes first."
            )
    return None
