"""The criterion where some coefficients must obey inequalities.

On a working model, the best such coefficients are the nearest to the free ones in standard errors.
The criterion takes their penalised deviance, and the determinants and the edf of the free fit. So
it has no jump where an inequality starts to bind, and under REML and ML no corner either.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg

from nept_gam.design.shapes import term_shapes
from nept_gam.design.terms import Design
from nept_gam.fitting.criteria import Criterion, Point
from nept_gam.numerics.cone import Cone
from nept_gam.numerics.search import Search
from nept_gam.solvers.factorisation import Solved

_FEW_INEQUALITIES = 200  # more cost less a term at a time, if the terms are nearly independent
_SETTLED = 1e-11  # in standard errors: a sweep that moves no term further is the last
_LEAST_SHRINKAGE = 0.5  # of the moves from one sweep to the next, for sweeps to be worth going on


class Inequalities(NamedTuple):
    """rows @ β[columns] ≥ 0. The columns are narrow."""

    columns: np.ndarray
    rows: np.ndarray


def inequalities_of(
    designs: Sequence[Design], places: Sequence[np.ndarray] = ()
) -> list[Inequalities]:
    """Those of each term, or all as one if they are few. Several designs have their `places`."""
    parts = [
        Inequalities(places[k][each.span] if places else np.r_[each.span], each.inequalities)
        for k, design in enumerate(designs)
        for each in term_shapes(design)
    ]
    is_small = sum(len(part.rows) for part in parts) <= _FEW_INEQUALITIES
    return _joined(parts) if is_small and len(parts) > 1 else parts


def _joined(parts: Sequence[Inequalities]) -> list[Inequalities]:
    columns, rows = zip(*parts, strict=True)
    return [Inequalities(np.concatenate(columns), scipy.linalg.block_diag(*rows))]


@dataclass(frozen=True, eq=False)
class ShapedCriterion(Criterion):
    inequalities: Sequence[Inequalities] = field(kw_only=True)

    def at(self, rho: np.ndarray) -> Point | None:
        free, parts = super().at(rho), self.inequalities
        if free is None or all((rows @ free.beta[own] >= 0).all() for own, rows in parts):
            return free
        held = _Hold(free, parts)
        if not held.settle():
            (held := _Hold(free, _joined(parts))).settle()
        return HeldPoint(
            self, rho, free.scaled, free.diagonal, free.factor, free.random_factor, held
        )


class _Hold:
    """The force that brings a `free` fit within the inequalities, found for one part at a time."""

    def __init__(self, free: Point, parts: Sequence[Inequalities]) -> None:
        self._free, self._inverse = free, free.leading.inverse
        self._cones = [(own, Cone.of(rows, self._inverse[own][:, own])) for own, rows in parts]
        self._pushes = [np.zeros(len(part.rows)) for part in parts]
        self._move = np.zeros(len(self._inverse))  # of the narrow coefficients
        self.force = np.zeros(len(free.beta))  # what is added to the score

    def settle(self) -> bool:
        """False if the parts are too closely related."""
        last, largest = np.inf, self._sweep()
        while len(self._cones) > 1 and largest > _SETTLED:
            if largest > _LEAST_SHRINKAGE * last:
                return False
            last, largest = largest, self._sweep()
        return True

    def _sweep(self) -> float:
        """Gives the longest move, as a share of the coefficients' own length if that is over 1."""
        largest, beta = 0.0, self._free.beta
        for (own, cone), pushes in zip(self._cones, self._pushes, strict=True):
            here, before = cone.inverse_root @ (beta[own] + self._move[own]), pushes @ cone.normals
            pushes[:] = cone.pushes((here - before)[None])[0]
            change = pushes @ cone.normals - before
            force, exact = change @ cone.inverse_root, self._move[own] + cone.root @ change
            self.force[own] += force
            self._move += force @ self._inverse[own]
            self._move[own] = exact
            largest = max(largest, float(change @ change / (1 + here @ here)) ** 0.5)
        return largest

    def solved(self) -> Solved:
        free = self._free.solved
        move = self._free.factor.solve(self.force)
        for own, _ in self._cones:  # so that no iterative solve blurs the inequalities
            move[own] = self._move[own]
        return free._replace(value=free.value + move)

    def reaction(self, moves: np.ndarray) -> np.ndarray:
        """The forces with which the inequalities that bind resist these moves."""
        faces, covariance = self._faces
        forces = np.zeros(moves.shape)
        forces[: len(faces)] = -faces @ np.linalg.solve(covariance, faces.T @ moves[: len(faces)])
        return forces

    @cached_property
    def _faces(self) -> tuple[np.ndarray, np.ndarray]:
        """Combinations of them, a column each, that are uncorrelated within a part."""
        columns = []
        for (own, cone), pushes in zip(self._cones, self._pushes, strict=True):
            columns.append(faces := np.zeros((len(self._inverse), np.count_nonzero(pushes))))
            faces[own] = cone.inverse_root.T @ cone.across(pushes > 0)
        faces = np.hstack(columns)
        return faces, faces.T @ self._inverse @ faces


@dataclass(frozen=True, eq=False)
class HeldPoint(Point):
    """A point at which some inequalities bind."""

    hold: _Hold

    @cached_property
    def right(self) -> np.ndarray:
        return super().right + self.hold.force

    @cached_property
    def solved(self) -> Solved:
        return self.hold.solved()

    @cached_property
    def deviance(self) -> float:
        # Not from the force, which is inexact where the data leave some coefficients undecided.
        criterion, step = self.criterion, self.step
        fall = step @ (2 * criterion.score - criterion.system.gram.times(step))
        return criterion.working.deviance - float(fall)

    def response(self, forces: np.ndarray) -> np.ndarray:
        return super().response(forces + self.hold.reaction(super().response(forces)))

    @property
    def has_corners(self) -> bool:
        return self.criterion.method == "gcv"

    def steps(self, hessian: np.ndarray, search: Search) -> list[np.ndarray]:
        """A corner along one λ must not hold back the others."""
        steps = super().steps(hessian, search)
        if not (steps and self.has_corners and len(self.rho) > 1):
            return steps
        return [*steps, *(part for share in (1, 0.25) for part in np.diag(share * steps[0]))]
