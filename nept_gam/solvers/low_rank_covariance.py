"""The covariance of a model with wide terms: a sparse part plus a few outer products."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from nept_gam.design.gram import Gram
from nept_gam.design.low_rank import LowRank
from nept_gam.solvers.covariance import EVERY, Covariance, LinearMap, row_batches
from nept_gam.solvers.wide import WideFactor

_RHO_DIFFERENCE = 0.005  # in log λ; the one-sided difference is then good to about that share
_RESOLVED_EDF = (
    0.1  # of a term whose shrinkage factors are small, but clear of a difference's error
)

_FactorAt: TypeAlias = Callable[[np.ndarray], WideFactor | None]


@dataclass(frozen=True)
class TermFigures:
    """What `Covariance` tells of a term, worked out while the rows were at hand."""

    moments: tuple[float, float]
    gain: float
    spectrum_ratio: float


@dataclass(frozen=True, eq=False, kw_only=True)
class LowRankCovariance(Covariance):
    """The narrow coefficients are held in full."""

    whole: LowRank  # A. Its first h columns are the only ones that reach the held coefficients
    narrow_gram: np.ndarray
    reference_trace: float
    spread: np.ndarray
    figures: dict[str, TermFigures]  # of each wide term

    @classmethod
    def of_factor(
        cls,
        factor: WideFactor,
        scaled: np.ndarray,
        beta: np.ndarray,
        spans: Mapping[str, slice],
        factor_at: _FactorAt,
    ) -> Self:
        """The arguments are those of `System.covariance`, and `factor_at` takes another penalty.

        As all λ grow together, trace(E_j A E_k A) moves by twice the spread.
        """
        gram, split = factor.gram, len(factor.schur_gram)
        diagonals, growth = np.vstack([scaled, factor.penalty]), np.exp(_RHO_DIFFERENCE)
        here, heavier = factor.squared_traces(diagonals), factor_at(growth * factor.penalty)
        there = here if heavier is None else heavier.squared_traces(growth * diagonals)
        wide = {label: span for label, span in spans.items() if span.stop > split}
        return cls(
            inverse=factor.narrow.inverse,
            gram=factor.schur_gram,
            penalty=factor.penalty,
            coupling=factor.coupling,
            whole=factor.thorough_inverse(),
            narrow_gram=gram.narrow_rows[:, :split].copy(),
            reference_trace=len(beta) - float(here[-1, -1]),
            spread=(there - here)[:-1, :-1] / (2 * _RHO_DIFFERENCE),
            figures={
                label: _figures(factor, span, beta, factor_at) for label, span in wide.items()
            },
        )

    @cached_property
    def operand(self) -> LowRank:
        whole = self.whole if self.doubt is None else self.whole.with_sandwich(self.doubt)
        if self.excess is not None:
            gains, turn = self._gains
            columns = np.hstack([whole.columns, self.held_root() @ turn])
            whole = replace(whole, columns=columns, signs=np.r_[whole.signs, gains])
        matrix = self.scale * whole
        return matrix if self.extra_root is None else matrix.with_root(self.extra_root)

    @cached_property
    def _gains(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues and eigenvectors of the excess, in the units of `held_root`."""
        assert self.excess is not None
        root = self.held_root()[: len(self.inverse)]
        return np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, self.excess).T))

    def held_root(self) -> np.ndarray:
        return self.whole.columns[:, : len(self.inverse)]

    def given_held(self, among: np.ndarray) -> LowRank | None:
        """For only some of the wide coefficients, it is their own diagonal."""
        whole, split = self.whole, len(self.inverse)
        if among[split:].all():
            return replace(whole, columns=whole.columns[:, split:], signs=whole.signs[split:])
        return LowRank.of_diagonal(whole.base * among) if among[split:].any() else None

    def block(self, span: slice) -> np.ndarray:
        return self.operand.block(span).toarray()

    def of(self, rows: LinearMap) -> np.ndarray:
        return self.operand.between(rows)

    def variances(self, rows: LinearMap, span: slice = EVERY) -> np.ndarray:
        block = self.operand if span == EVERY else self.operand.block(span)
        batches = row_batches(rows, len(block.signs))
        return np.concatenate([block.quadratic(some) for some in batches])

    def draws(self, span: slice, count: int, rng: np.random.Generator) -> np.ndarray:
        """The probes' correction to A has no square root, and is left out."""
        if self.holds(span):
            return super().draws(span, count, rng)
        whole, split = self.whole, len(self.inverse)
        # With U = R⁻¹ C, R R' + s C C' is the square of R (I + U diag(s / (1 + √(1 + s |u|²))) U').
        known = split + np.flatnonzero(abs(whole.signs[split:]) == 1)
        roots, signs = np.sqrt(whole.base[split:, None]), whole.signs[known]
        factor = whole.inverse and whole.inverse.factor
        if factor:
            changed = factor.rooted(factor.matrix @ whole.columns[split:, known], transposed=True)
        else:
            changed = whole.columns[split:, known] / np.where(roots > 0, roots, 1)
        shares = signs * np.einsum("ij,ij->j", changed, changed)
        noise = rng.standard_normal((len(roots), count))
        noise += (signs * changed / (1 + np.sqrt(np.maximum(1 + shares, 0)))) @ (changed.T @ noise)
        draws = rng.standard_normal((split, count))
        if self.excess is not None:
            gains, turn = self._gains
            draws = (turn * np.sqrt((1 + gains).clip(0))) @ (turn.T @ draws)
        draws = self.held_root() @ draws
        draws[split:] += factor.rooted(noise) if factor else roots * noise
        if whole.root.nnz:
            draws += whole.root @ rng.standard_normal((whole.root.shape[1], count))
        if self.doubt is not None:
            draws += ((rng.standard_normal(draws.T.shape) * np.sqrt(self.doubt)) @ whole).T
        draws = np.sqrt(self.scale) * draws[span]
        if (root := self.extra_root) is not None:
            draws += root[span] @ rng.standard_normal((root.shape[1], count))
        return draws

    @property
    def cross_product(self) -> np.ndarray:
        return self.narrow_gram

    @property
    def reference_df(self) -> float:
        return self.reference_trace

    def rho_spread(self, scaled: np.ndarray) -> np.ndarray:
        return self.spread

    def describes(self, label: str, span: slice) -> bool:
        return self.holds(span) or label in self.figures

    def reference_edf(self, label: str, span: slice, edf: float) -> float:
        if self.holds(span):
            return super().reference_edf(label, span, edf)
        return edf * (2 - self.figures[label].spectrum_ratio)

    def spectrum_ratio(self, label: str, span: slice) -> float:
        if self.holds(span):
            return super().spectrum_ratio(label, span)
        return self.figures[label].spectrum_ratio

    def gain(self, label: str, span: slice, beta: np.ndarray) -> float:
        return super().gain(label, span, beta) if self.holds(span) else self.figures[label].gain

    def narrowed(self, root: np.ndarray) -> Self:
        split, columns = len(self.inverse), self.whole.columns.copy()
        vectors, values, _ = np.linalg.svd(columns[:split, :split].T @ root, full_matrices=False)
        lost = 1 - 1 / np.sqrt(1 + values**2)
        columns[:, :split] -= (columns[:, :split] @ (vectors * lost)) @ vectors.T
        return replace(super().narrowed(root), whole=replace(self.whole, columns=columns))

    def about(self, beta: np.ndarray, gram: Gram, spans: Mapping[str, slice]) -> Self:
        figures = {}
        for label, old in self.figures.items():
            own = np.zeros(len(beta))
            own[spans[label]] = beta[spans[label]]
            image = gram.times(own)
            figures[label] = replace(old, moments=(float(image[0]), float(own @ image)))
        return replace(self, figures=figures)

    def moments(self, levels: Mapping[str, slice], beta: np.ndarray) -> tuple[float, float]:
        if all(map(self.holds, levels.values())):
            return super().moments(levels, beta)
        # The levels of a `by` share no rows, so their moments add.
        total, squares = np.sum([self.figures[label].moments for label in levels], axis=0)
        return float(total), float(squares)

    def _held_rows(self) -> np.ndarray:
        root = self.held_root()
        return root[: len(self.inverse)] @ root.T


def _figures(
    factor: WideFactor, span: slice, beta: np.ndarray, factor_at: _FactorAt
) -> TermFigures:
    own = np.zeros((len(beta), 1))
    own[span, 0] = beta[span]
    image = factor.gram.times(own)
    gain = factor.gain_from(span, own, image + factor.penalty[:, None] * factor.coupling(own))
    moments = float(image[0, 0]), float(np.sum(own * image))
    return TermFigures(moments, gain, _spectrum_ratio(factor, span, factor_at))


def _spectrum_ratio(factor: WideFactor, span: slice, factor_at: _FactorAt) -> float:
    """A sparse factor's differences lose that of a flat term, which is in proportion to 1 / λ."""
    if factor.coupling.matrix is not None:
        wide = slice(span.start - len(factor.schur_gram), span.stop - len(factor.schur_gram))
        kept = 1 - factor.penalty[span] * factor.corner.preconditioner.inverse_diagonal[wide]
        share, lighter = max(kept.sum() / _RESOLVED_EDF, 1e-9), factor.penalty.copy()
        lighter[span] *= share
        if share < 1 and (other := factor_at(lighter)):
            return float(share * other.spectrum_ratio(span))
    return factor.spectrum_ratio(span)
