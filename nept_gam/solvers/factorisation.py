"""What a fit needs of its penalised cross-product, however that is solved."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from nept_gam.design.passes import Symmetric

SOLVE_TOLERANCE = 1e-9  # on a relative residual; a millionth of a standard error, or less


class Solved(NamedTuple):
    value: np.ndarray
    iterations: int = 1
    converged: bool = True


class Leading(NamedTuple):
    """The first columns, as many as are held in full, with the others integrated out."""

    gram: np.ndarray
    inverse: np.ndarray  # of gram + penalty, which is also their block of A


class Factorisation(ABC):
    """H = X'WX + diag(penalty), of p columns, with A = H⁻¹.

    Under a `Coupling` Q, each diagonal matrix E stands for E Q. `inverse_diagonal` is then that of
    A Q, and `log_determinant` is raised so that Σ log(penalty) can stand for that of the penalty.

    The matrices stay on the backend's device. Vectors come from the host and return to it.
    """

    is_stochastic = False  # whether the determinant and the traces are estimates from probes

    @property
    def has_estimated_variances(self) -> bool:
        """Whether `inverse` is one, which it may be where all else is exact."""
        return self.is_stochastic

    @property
    @abstractmethod
    def log_determinant(self) -> float: ...

    @abstractmethod
    def solve(self, right: np.ndarray, tolerance: float = SOLVE_TOLERANCE) -> np.ndarray:
        """A @ right, for `right` of shape (p,) or (p, m)."""

    def solved(self, right: np.ndarray) -> Solved:
        """A @ right for one vector, with what that took."""
        return Solved(self.solve(right))

    @property
    @abstractmethod
    def inverse(self) -> Symmetric:
        """A. An estimate is accurate in sums over many rows, which is all that a fit needs."""

    @property
    @abstractmethod
    def inverse_diagonal(self) -> np.ndarray: ...

    @abstractmethod
    def squared_traces(self, diagonals: np.ndarray) -> np.ndarray:
        """trace(A E_j A E_k), (m, m), for the diagonal matrices E in the rows of (m, p)."""

    @abstractmethod
    def root(self) -> np.ndarray:
        """U of p rows, such that U U' is A or, over seeded draws, is A on average."""

    @abstractmethod
    def leading(self, narrow_rows: np.ndarray) -> Leading:
        """`narrow_rows` are those of the X'WX that was factorised."""

    def sandwich(self, diagonal: np.ndarray) -> np.ndarray:
        """A diag(diagonal) A in full, which only GCV needs."""
        raise NotImplementedError("under GCV every term is held in full")
