"""The working model of the whitened rows, for any coefficients, with no further pass."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from nept_gam.data.keys import OFFSET, RESIDUAL, RESPONSE, WEIGHTS
from nept_gam.design.blocks import Block
from nept_gam.design.gram import Gram
from nept_gam.design.matrix import Matrix, ModelMatrix
from nept_gam.design.source import Columns
from nept_gam.design.terms import Design
from nept_gam.families import Family
from nept_gam.fitting.criteria import Point
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.problem import Optimum
from nept_gam.fitting.serial.products import lagged_products
from nept_gam.fitting.working import WorkingModel
from nept_gam.series.edges import Bands, Edges
from nept_gam.series.process import Autoregression
from nept_gam.series.timeline import Grid

_PROBE_ENTRIES = 1 << 20
_FEWEST_PROBES = 4


class WhitenedRows:
    """Z = [X, the residuals of a plain fit], held as what Z'R⁻¹Z needs for any correlation R."""

    def __init__(
        self,
        design: Design,
        matrix: ModelMatrix,
        plain: Optimum,
        columns: Columns,
        grid: Grid,
        bands: Bands,
        border: Edges,
    ) -> None:
        """`matrix` is the plain fit's. It and `columns` are in the grid's order."""
        self._centre, self._bands, self._border = plain.beta, bands, border
        self._count, self._first = matrix.row_count, plain.point.criterion.working
        blocks, to_raw = design.placed_blocks(), design.to_raw
        residuals = columns[RESPONSE] - columns.get(OFFSET, 0.0) - matrix.evaluate(plain.beta)[0]
        columns = {**columns, RESIDUAL: residuals}
        with_residual = {**blocks, to_raw.raw_size: Block(None, by=RESIDUAL)}

        def mixed(raw: np.ndarray) -> np.ndarray:
            return np.vstack([to_raw.reduce(np.ascontiguousarray(raw[:-1])), raw[-1]])

        size, distances = to_raw.raw_size + 1, bands.distances[1:]
        lagged = lagged_products(with_residual, size, columns, grid, distances, matrix.backend)
        at_centre = self._first.moved(plain.beta)
        squares = np.sum(columns.get(WEIGHTS, 1.0) * residuals**2)
        level = np.block(
            [[at_centre.gram.narrow_rows, at_centre.score[:, None]], [at_centre.score, squares]]
        )
        self._products = np.array([level, *(mixed(mixed(raw).T) for raw in lagged)])
        near = {key: column[border.rows] for key, column in columns.items()}
        at_border = ModelMatrix(
            blocks, to_raw, near, len(border.rows), matrix.backend, paired=False
        )
        # X itself, with a spare column for the residuals.
        self._near, _ = at_border.evaluate(np.eye(to_raw.size, to_raw.size + 1))
        self._near[:, -1] = near[RESIDUAL]
        if WEIGHTS in near:
            self._near *= np.sqrt(near[WEIGHTS])[:, None]

    @cached_property
    def residual_products(self) -> np.ndarray:
        """At each of the bands' distances."""
        return self._products[:, -1, -1]

    def working(self, process: Autoregression) -> tuple[WorkingModel, float]:
        """The working model, and log|R|."""
        removed, log_determinant = self._border.correction(process, self._near)
        whole = np.tensordot(self._bands.weights(process), self._products, 1) - removed.T @ removed
        whole *= process.variance
        gram = Gram.dense(np.ascontiguousarray(whole[:-1, :-1]))
        working = replace(
            self._first,
            centre=self._centre,
            gram=gram,
            score=whole[-1, :-1],
            deviance=whole[-1, -1],
        )
        return working, log_determinant - self._count * np.log(process.variance)

    def tangent(self, point: Point) -> Callable[[Autoregression], float]:
        """A cheap function with the slopes that the criterion, with log|R| / 2, has at the point.

        The coefficients and λ are at their best, so they can be held still.
        """
        fitted, root = np.append(point.beta - self._centre, -1.0), _posterior_root(point)
        misfits = self._products @ fitted @ fitted
        traces = np.tensordot(self._products[:, :-1, :-1], root @ root.T, 2)
        if (most := max(_PROBE_ENTRIES // len(self._near), _FEWEST_PROBES)) < root.shape[1]:
            # The border's share of one trace, which is small beside the many rows that bring this.
            root = (
                root @ np.random.default_rng(0).choice([-1, 1], (root.shape[1], most)) / most**0.5
            )
        near = np.column_stack([self._near @ fitted, self._near[:, :-1] @ root])
        rest, rows = point.roughness + point.criterion.floor, point.criterion.scale_rows

        def value(process: Autoregression) -> float:
            removed, log_determinant = self._border.correction(process, near)
            lost, weights = np.einsum("ij,ij->j", removed, removed), self._bands.weights(process)
            deviance = process.variance * max(weights @ misfits - lost[0], 0)
            trace = process.variance * (weights @ traces - lost[1:].sum())
            log_determinant -= self._count * np.log(process.variance)
            return (rows * np.log(deviance + rest) + trace + log_determinant) / 2

        return value


def _posterior_root(point: Point) -> np.ndarray:
    """U with UU' = H⁻¹, over the coefficients that the criterion integrates out."""
    criterion, factor = point.criterion, point.random_factor
    random = criterion.penalty.penalised | (criterion.method != "ml")
    root = np.zeros((len(random), random.sum()))
    if random.any():
        root[random] = factor.root()
    return root


class WhitenedLikelihood(Likelihood):
    """The deviance of whitened rows, which one working model gives everywhere."""

    def __init__(self, matrix: Matrix, working: WorkingModel) -> None:
        super().__init__(matrix)
        self._working = working

    def working(
        self, family: Family, beta: np.ndarray, observed: bool, gram: Gram | None = None
    ) -> WorkingModel:
        return self._working.moved(beta)
