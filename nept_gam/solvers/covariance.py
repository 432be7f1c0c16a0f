"""What inference needs of the inverse of the penalised cross-product, however that is held."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
import scipy.sparse

from nept_gam.design.coupling import Coupling
from nept_gam.design.gram import Gram
from nept_gam.design.low_rank import LowRank
from nept_gam.design.passes import Symmetric
from nept_gam.solvers.arrow import penalty_sandwich
from nept_gam.solvers.shares import Shares

LinearMap: TypeAlias = np.ndarray | scipy.sparse.csr_array
"""L, of shape (n, coefficients)."""

EVERY = slice(None)
_MOST_PRODUCT_ENTRIES = 4_000_000  # of one intermediate product: 32 MB


@dataclass(frozen=True, eq=False, kw_only=True)
class Covariance(ABC):
    """V = scale · (A + A diag(doubt) A) + R R', where A = (X'WX + S)⁻¹ and S = diag(penalty).

    A solver gives A itself, and `inflated` adds the rest. Of the p coefficients the first h, which
    in most models are all of them, are held in full. F = A X'WX is the smoother of the
    coefficients. A term is known by its label and its span of coefficients.
    """

    inverse: np.ndarray  # the held block of A, (h, h)
    gram: np.ndarray  # X'WX with the others integrated out, so that inverse = (gram + S)⁻¹
    penalty: np.ndarray
    coupling: Coupling = field(default_factory=Coupling)  # S = diag(penalty) Q
    scale: float = 1.0
    doubt: np.ndarray | None = None
    extra_root: np.ndarray | None = None  # R, (p, any)
    excess: np.ndarray | None = None  # what the held block of the first A gains; the rest follow
    df: np.ndarray | None = None  # of each coefficient's variance, if that is a sandwich's
    shares: Shares | None = None  # likewise

    def adjusted(self, excess: np.ndarray, df: np.ndarray | None, shares: Shares | None) -> Self:
        return replace(self, excess=excess, df=df, shares=shares)

    def df_of(self, rows: LinearMap, span: slice = EVERY) -> np.ndarray | None:
        """For a sandwich, the degrees of freedom of the variances of L β[span].

        They are the coefficients' own, in a harmonic mean that is weighted by their variances.
        That is too few where what is doubtful in them cancels, as a rare reference level does in
        the difference of two others, and `shares` then gives more.
        """
        if self.df is None:
            return None
        variances, squares = self.diagonal()[span].clip(0), rows * rows
        total, weighted = squares @ variances, squares @ (variances / self.df[span])
        usual = np.divide(weighted, total, np.full(len(total), 1 / self.df.max()), where=total > 0)
        if self.shares is None:
            return 1 / usual
        plain = replace(self, scale=1.0, doubt=None, extra_root=None, excess=None)
        x, whole = rows @ self.shares.axes[span], plain.variances(rows, span)
        return 1 / self.shares.inverse_df(x, whole, usual)

    @abstractmethod
    def held_root(self) -> np.ndarray:
        """C, of (p, h), such that C C' has the held rows of A."""

    def given_held(self, among: np.ndarray) -> LowRank | None:
        """A − C C', for the marked coefficients; None if that is zero."""
        return None

    def inflated(self, scale: float, doubt: np.ndarray, extra_root: np.ndarray | None) -> Self:
        doubted = doubt if doubt.any() else None
        return replace(self, scale=scale, doubt=doubted, extra_root=extra_root)

    def narrowed(self, root: np.ndarray) -> Self:
        """With root @ root.T added to X'WX among the held coefficients."""

        def lost(matrix: np.ndarray) -> np.ndarray:
            pulled = matrix @ root
            found = pulled @ np.linalg.solve(np.eye(root.shape[1]) + root.T @ pulled, pulled.T)
            return (found + found.T) / 2

        own, excess = lost(self.inverse), self.excess
        excess = None if excess is None else excess + own - lost(self.inverse + excess)
        gram = self.gram + root @ root.T
        return replace(self, inverse=self.inverse - own, gram=gram, excess=excess)

    def about(self, beta: np.ndarray, gram: Gram, spans: Mapping[str, slice]) -> Self:
        """With the `moments` of other coefficients than those that were solved for."""
        return self

    def among_held(self, order: np.ndarray) -> "Covariance":
        """A for the held coefficients alone, in another order."""
        among = np.ix_(order, order)
        return DenseCovariance(
            inverse=self.inverse[among], gram=self.gram[among], penalty=self.penalty[order]
        )

    def holds(self, span: slice) -> bool:
        """Whether `inverse`, `gram` and `cross_product` cover those coefficients."""
        return span.indices(len(self.penalty))[1] <= len(self.inverse)

    @property
    @abstractmethod
    def operand(self) -> Symmetric:
        """V, as a pass over the rows takes it."""

    def diagonal(self) -> np.ndarray:
        return self.operand.diagonal()

    def times(self, rows: np.ndarray) -> np.ndarray:
        """L V."""
        return rows @ self.operand

    @abstractmethod
    def block(self, span: slice) -> np.ndarray:
        """V among those coefficients, in full however many they are."""

    @abstractmethod
    def of(self, rows: LinearMap) -> np.ndarray:
        """L V L', the covariance of L β."""

    @abstractmethod
    def variances(self, rows: LinearMap, span: slice = EVERY) -> np.ndarray:
        """The variances of L β[span]. A sparse L is never made dense."""

    def draws(self, span: slice, count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` draws of those coefficients less their estimates, a column each."""
        root = _root(self.block(span))
        return root @ rng.standard_normal((len(root), count))

    def prior(self, span: slice) -> Symmetric:
        """The operand for those coefficients in a group that has no data."""
        penalty = self.penalty[span]
        return LowRank.of_diagonal(self.scale / np.where(penalty > 0, penalty, np.inf))

    @property
    @abstractmethod
    def cross_product(self) -> np.ndarray:
        """X'WX among the held coefficients, with nothing integrated out."""

    @property
    @abstractmethod
    def reference_df(self) -> float:
        """The trace of 2F - FF, which allows for smoothing bias."""

    @abstractmethod
    def rho_spread(self, scaled: np.ndarray) -> np.ndarray:
        """trace(E_j A E_k (A - A S A)). The rows of `scaled` are the chosen penalties E, with λ."""

    def describes(self, label: str, span: slice) -> bool:
        """Whether the methods below know that term."""
        return self.holds(span)

    def reference_edf(self, label: str, span: slice, edf: float) -> float:
        """A term's share of the trace of 2F - FF. `edf` is its share of that of F."""
        return float(self._reference_diagonal[span].sum())

    def spectrum_ratio(self, label: str, span: slice) -> float:
        """Σ f² / Σ f over the eigenvalues f of a term's own block of F = I - A S."""
        own = np.eye(span.stop - span.start) - self.inverse[span, span] * self.penalty[span]
        return float(np.sum(own * own.T) / np.trace(own))

    def gain(self, label: str, span: slice, beta: np.ndarray) -> float:
        """How much the penalised deviance would rise without a term: β' A⁻¹ β in its own block."""
        return float(beta[span] @ np.linalg.solve(self.inverse[span, span], beta[span]))

    def moments(self, levels: Mapping[str, slice], beta: np.ndarray) -> tuple[float, float]:
        """Σ w g and Σ w g² over the rows, for the sum g of one effect's terms.

        The first coefficient must be the intercept.
        """
        own, products = np.r_[tuple(levels.values())], self.cross_product
        squares = beta[own] @ products[np.ix_(own, own)] @ beta[own]
        return float(products[0, own] @ beta[own]), float(squares)

    @cached_property
    def _reference_diagonal(self) -> np.ndarray:
        """Of 2F - FF = I - (A S)², for the held coefficients."""
        rows = self._held_rows()
        return np.clip(1 - self.penalty[: len(rows)] * (rows**2 @ self.penalty), 0, 1)

    @abstractmethod
    def _held_rows(self) -> np.ndarray:
        """Of A, (h, p)."""


def _root(covariance: np.ndarray) -> np.ndarray:
    sizes = np.sqrt(np.diag(covariance).clip(1e-300))
    values, vectors = np.linalg.eigh(covariance / np.outer(sizes, sizes))
    # The symmetric root does not depend on the signs that LAPACK gives to eigenvectors.
    return sizes[:, None] * (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T


def row_batches(rows: LinearMap, width: int) -> list[LinearMap]:
    """L in parts that are small enough to multiply by a matrix of `width` columns."""
    step = max(_MOST_PRODUCT_ENTRIES // max(width, 1), 1)
    return [rows[at : at + step] for at in range(0, max(rows.shape[0], 1), step)]


@dataclass(frozen=True, eq=False, kw_only=True)
class DenseCovariance(Covariance):
    """Every coefficient is held in full."""

    @cached_property
    def operand(self) -> np.ndarray:
        matrix = self.inverse
        if (doubt := self.doubt) is not None:
            spread = matrix[:, doubt > 0] * np.sqrt(doubt[doubt > 0])
            matrix = matrix + spread @ spread.T
        matrix = matrix if self.excess is None else matrix + self.excess
        matrix, root = matrix if self.scale == 1 else self.scale * matrix, self.extra_root
        return matrix if root is None else matrix + root @ root.T

    def held_root(self) -> np.ndarray:
        return _root(self.inverse)

    def block(self, span: slice) -> np.ndarray:
        return self.operand[span, span]

    def of(self, rows: LinearMap) -> np.ndarray:
        return rows @ (rows @ self.operand).T

    def variances(self, rows: LinearMap, span: slice = EVERY) -> np.ndarray:
        block = self.block(span)
        batches = row_batches(rows, len(block))
        return np.concatenate([(some * (some @ block)).sum(axis=1) for some in batches])

    @property
    def cross_product(self) -> np.ndarray:
        return self.gram

    @property
    def reference_df(self) -> float:
        return float(self._reference_diagonal.sum())

    def rho_spread(self, scaled: np.ndarray) -> np.ndarray:
        sandwich = penalty_sandwich(self.inverse, self.gram, self.penalty)
        return scaled @ (self.inverse * (self.inverse - sandwich)) @ scaled.T

    def _held_rows(self) -> np.ndarray:
        return self.inverse
