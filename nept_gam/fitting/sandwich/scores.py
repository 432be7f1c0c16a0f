"""What each row adds to the score and to the information, in units of the coefficients' errors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from nept_gam.backends import Backend
from nept_gam.data.keys import RESPONSE
from nept_gam.design.blocks import Block
from nept_gam.design.column_map import ColumnMap
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.passes import Chunk, Symmetric
from nept_gam.design.predictors import Predictors
from nept_gam.design.source import Columns
from nept_gam.families import Family
from nept_gam.fitting.likelihood import observed_in

LEAST_WEIGHT = 1e-100  # a row with no information still has its score
_LEAST_SPARE = 0.01  # of one less a row's leverage through the wide terms


class Scored(NamedTuple):
    """A few lines for each row. Its information is Z'Z, and its score is Z'e.

    An error that a cluster's rows share moves e in proportion to `units`.
    """

    lines: np.ndarray  # Z, (rows, lines, held)
    residuals: np.ndarray  # e, (rows, lines)
    units: np.ndarray


def with_hidden_leverage(scored: Scored, leverages: np.ndarray) -> Scored:
    """Stretched for what each row has through the wide terms, which its lines do not show."""
    scored.lines[...] /= np.sqrt((1 - leverages).clip(_LEAST_SPARE, 1))[:, None, None]
    return scored


@dataclass(frozen=True, eq=False)
class Scorer:
    """On the columns X C, where C C' is the part of A that goes with the held coefficients."""

    blocks: Mapping[int, Block]
    to_raw: ColumnMap
    predictors: Predictors
    backend: Backend
    family: Family
    beta: np.ndarray
    root: np.ndarray  # C
    rest: Symmetric | None  # what else of A gives the rows leverage

    @property
    def line_count(self) -> int:
        return self.predictors.count

    def matrix(self, columns: Columns, paired: bool = False) -> ModelMatrix:
        placed = self.blocks, self.to_raw, columns, len(columns[RESPONSE]), self.backend
        return ModelMatrix(*placed, predictors=self.predictors, paired=paired)

    def on(self, columns: Columns) -> Callable[[slice], Scored]:
        visit = self.matrix(columns).products(np.column_stack([self.beta, self.root]))
        return partial(self._scored, visit, self.wide_variances(columns))

    def wide_variances(self, columns: Columns) -> np.ndarray | None:
        if self.rest is None:
            return None
        return self.matrix(columns, True).evaluate(self.beta, self.rest)[1]

    def _scored(
        self, visit: Callable[[slice], Chunk], variances: np.ndarray | None, rows: slice
    ) -> Scored:
        chunk = visit(rows)
        score, weights = self._working(chunk)
        values = self.backend.to_host(chunk.products[..., 1:])
        scored = self._lines(values, score, weights, chunk)
        if variances is None:
            return scored
        own = (variances[..., rows] * weights).reshape(-1, rows.stop - rows.start).sum(axis=0)
        return with_hidden_leverage(scored, own)

    def _working(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """The score, and the weights that the covariance has: of one predictor, the expected."""
        backend, family = self.backend, self.family.on(chunk.columns)
        observed = observed_in(chunk.columns, chunk.products[..., 0], backend)
        _, score, weights = family.working(*observed, backend, self.predictors.coupled)
        return backend.to_host(score), backend.to_host(weights)

    def _lines(
        self, values: np.ndarray, score: np.ndarray, weights: np.ndarray, chunk: Chunk
    ) -> Scored:
        if not self.predictors.coupled:
            roots = np.sqrt(np.atleast_2d(weights).T.clip(LEAST_WEIGHT))
            lines = values.reshape(self.line_count, *values.shape[-2:]).swapaxes(0, 1)
            first = np.arange(self.line_count) == 0
            return Scored(lines * roots[..., None], np.atleast_2d(score).T / roots, roots * first)
        sizes, axes = np.linalg.eigh(np.moveaxis(weights, -1, 0))
        roots = np.sqrt(sizes.clip(LEAST_WEIGHT))
        turned = axes.swapaxes(1, 2) * roots[..., None]
        residuals = np.einsum("ijk,ji->ik", axes, score) / roots
        return Scored(turned @ values.swapaxes(0, 1), residuals, turned[..., 0])
