"""A value for each region of a map, held near its neighbours': `s(region, bs="mrf", xt=…)`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse import csgraph, csr_array

from nept_gam.backends import Array, Backend, Rows
from nept_gam.effects.base import Input, Table
from nept_gam.effects.options import OptionError, only_input, whole_number
from nept_gam.effects.penalties import DiagonalForm, diagonalise
from nept_gam.effects.regions import laplacian, read_map
from nept_gam.effects.roles import Grouping
from nept_gam.effects.scaling import penalty_factor, row_norms
from nept_gam.errors import FormulaError
from nept_gam.numerics.sparse_cholesky import SparseCholesky

_LEAST_SPARSE = 600  # regions; with fewer, dense algebra is done before the compiler has loaded
_MOST_DENSE = 12_000  # regions; their eigenvectors take 1.2 GB
_MOST_FUNCTION_ENTRIES = 50_000_000  # regions × k, which is 400 MB
_MOST_AT_ONE_DISTANCE = 40  # times the root of the regions; flat maps reach about 4
_LANCZOS_ROOM = 5  # regions for each function; with fewer, a dense eigensolver is quicker
_PIN = 1e8  # a precision that holds one region at zero, beside neighbours' of under 1


@dataclass(frozen=True, eq=False)
class MarkovField(Grouping):
    """The penalty is Σ (f_i - f_j)² over the pairs of neighbours (Besag, 1974).

    If the map is in several pieces, it has one more node, which has no rows: the level of the whole
    map. Every region is weakly its neighbour, so an island is shrunk toward that level.
    """

    takes_factors = True

    penalty: csr_array  # among the nodes, scaled
    size: int  # the number of regions
    pieces: int  # 0 for a given penalty that is not of neighbours
    busiest: int  # the region with the most rows
    functions: np.ndarray | None  # (regions, k), for the low-rank form
    outlines: tuple[np.ndarray, np.ndarray, np.ndarray] | None  # as `regions.Outlines`
    is_sparse: bool = False  # the penalty is left as it is, with a coefficient for each node

    @classmethod
    def learn(cls, inputs: Sequence[Input], *, k: object = None, xt: object = None) -> Self:
        column = only_input(inputs)
        if column.levels is None:
            raise FormulaError(f"{column.name!r} must label regions. Write C({column.name}).")
        penalty, outlines = read_map(xt, column.name, column.levels)
        size, shapes = len(column.levels), None if outlines is None else (*outlines,)
        counts = np.bincount(column.sample, minlength=size) * column.row_count / len(column.sample)
        rank = size if k is None else whole_number("k", k, 2, size)
        piece_of = _pieces(penalty)
        pieces, functions = 0 if piece_of is None else int(piece_of.max()) + 1, None
        if piece_of is None and size > _MOST_DENSE:
            raise OptionError(
                f"over {_MOST_DENSE:,} regions, a penalty must be one of neighbours: its rows sum "
                "to zero, and only its diagonal is positive.",
                "xt",
            )
        _check_flat(penalty)
        if rank < size:
            functions = _smoothest(penalty, np.maximum(counts, 1), rank, piece_of)
        own = penalty if functions is None else functions.T @ (penalty @ functions)
        norm = 1.0 if functions is None else row_norms(functions[counts > 0]).max()
        scale = penalty_factor(abs(own).sum(axis=1), norm) if pieces < size else 1.0
        if piece_of is not None and pieces > 1:
            penalty = _with_common_level(penalty, piece_of)
        return cls(scale * penalty, size, pieces, int(counts.argmax()), functions, shapes)

    def sparse(self) -> Self:
        """In the form that a wide term takes, if it is large enough to gain from that."""
        is_large = self.size >= _LEAST_SPARSE and self.functions is None
        return replace(self, is_sparse=True) if is_large and self.pieces else self

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        size = self.penalty.shape[0] if self.is_sparse else self.size
        return Rows.window(backend.xp.ones((len(columns[0]), 1)), columns[0], size)

    @property
    def table(self) -> Table:
        return self.functions

    @property
    def penalties(self) -> tuple[np.ndarray, ...]:
        if self.is_sparse:
            return (self.penalty.toarray(),)
        size, penalty = self.size, self.penalty
        table = scipy.sparse.eye_array(size) if self.functions is None else self.functions
        matrix = table.T @ (penalty[:size, :size] @ table)
        matrix = matrix.toarray() if self.functions is None else matrix
        if self.pieces > 1:  # the common level is integrated out
            ties = (penalty[size:, :size] @ csr_array(table)).toarray()
            matrix -= ties.T @ ties / penalty[size, size]
        return (matrix,)

    def diagonal_form(self) -> DiagonalForm:
        if self.is_sparse:  # the diagonal then only carries λ to `precision`
            return DiagonalForm(None, np.ones((1, self.penalty.shape[0])))
        return self._rotated

    @cached_property
    def _rotated(self) -> DiagonalForm:
        return diagonalise(self.penalties, 1 if self.pieces else None)

    def precision(self, has_level: bool) -> tuple[csr_array, float]:
        """The sparse form's penalty, and the log of the product of its positive eigenvalues.

        Centring leaves the effect no level of its own. Its busiest region is then held at zero.
        """
        if has_level:
            return self.penalty, self._log_trees + float(np.log(self.size))
        return _pinned(self.penalty, [self.busiest], _PIN), self._log_trees + float(np.log(_PIN))

    @cached_property
    def _log_trees(self) -> float:
        return float(np.log(SparseCholesky.of(_pinned(self.penalty, [0], 1)).pivots).sum())

    @property
    def group_inputs(self) -> tuple[int, ...]:
        return (0,)

    @property
    def group_width(self) -> int:
        return int(self.is_sparse)

    @property
    def description(self) -> str:
        rank = "" if self.functions is None else f", k={self.functions.shape[1]}"
        pieces = f" in {self.pieces:,} pieces" if self.pieces > 1 else ""
        return f"mrf{rank}, {self.size:,} regions{pieces}"


def _pieces(penalty: csr_array) -> np.ndarray | None:
    """The connected piece of each region, or None if the penalty is not one of neighbours."""
    weights = scipy.sparse.diags_array(penalty.diagonal()) - penalty
    if weights.min() < 0 or abs(penalty.sum(axis=1)).max() > 1e-8 * penalty.max():
        return None
    return csgraph.connected_components(weights > 0, directed=False)[1]


def _check_flat(penalty: csr_array) -> None:
    """Neighbours that lie anywhere would take minutes to order, only for the solver to refuse."""
    if (size := penalty.shape[0]) <= _MOST_DENSE or penalty.nnz < 4 * size:
        return
    steps = csgraph.dijkstra(abs(penalty), indices=penalty.diagonal().argmax(), unweighted=True)
    if np.bincount(steps[steps < np.inf].astype(int)).max() > _MOST_AT_ONE_DISTANCE * size**0.5:
        raise OptionError(
            "most regions are a few steps from each other, as on no flat map, and so many cannot "
            "be solved for. Check the neighbours, or merge regions.",
            "xt",
        )


def _pinned(penalty: csr_array, nodes: Sequence[int] | np.ndarray, precision: float) -> csr_array:
    return penalty + csr_array((np.full(len(nodes), precision), (nodes, nodes)), penalty.shape)


def _with_common_level(penalty: csr_array, piece_of: np.ndarray) -> csr_array:
    """Each piece's mean varies about the new node as much as regions do about their piece's.

    The tie is spread over its regions, and is then weaker than the penalty on its smoothest shape.
    """
    sizes, firsts = np.bincount(piece_of), np.unique(piece_of, return_index=True)[1]
    pinned = _pinned(penalty, firsts, penalty.max() or 1.0)
    if len(piece_of) < _LEAST_SPARSE:
        inverse = np.linalg.inv(pinned.toarray())
        own, sums = inverse.diagonal(), inverse.sum(axis=1)
    else:
        factor = SparseCholesky.of(pinned)
        own, sums = factor.inverse.diagonal(), factor.solve(np.ones(len(piece_of)))
    variances = (np.bincount(piece_of, own) - np.bincount(piece_of, sums) / sizes) / sizes
    ties = csr_array(1 / (sizes[None, piece_of] * (variances.max() if sizes.max() > 1 else 1)))
    weights = scipy.sparse.diags_array(penalty.diagonal()) - penalty
    return laplacian(scipy.sparse.block_array([[weights, ties.T], [ties, None]], format="csr"))


def _smoothest(
    penalty: csr_array, counts: np.ndarray, rank: int, piece_of: np.ndarray | None
) -> np.ndarray:
    """The functions of least penalty for their sum of squares over the rows (Wood, 2017, 5.4.2)."""
    size, roots = len(counts), np.sqrt(counts)[:, None]
    pieces = 0 if piece_of is None else piece_of.max() + 1
    if rank <= pieces:
        raise OptionError(
            f"the map is in {pieces:,} pieces, which take a function each. Give a larger k, or "
            "none.",
            "k",
        )
    if size * rank > _MOST_FUNCTION_ENTRIES:
        raise OptionError(
            f"k={rank} is over the limit of {_MOST_FUNCTION_ENTRIES // size:,} for this map. Leave "
            "it out, since the full form of a large map is the quicker.",
            "k",
        )
    if piece_of is None:
        return _least_eigenvectors(penalty, roots, 0, rank) / roots
    # The pieces' levels share the eigenvalue 0, of which an eigensolver would give any mixture.
    shares = np.sqrt(counts / np.bincount(piece_of, counts)[piece_of])
    levels = csr_array((shares, (np.arange(size), piece_of)))
    if size < max(_LEAST_SPARSE, _LANCZOS_ROOM * rank):
        shapes = _least_eigenvectors(penalty, roots, pieces, rank)
    else:
        shapes = _by_lanczos(penalty, roots[:, 0], levels, rank - pieces)
    return np.hstack([levels.toarray(), shapes]) / roots


def _least_eigenvectors(penalty: csr_array, roots: np.ndarray, first: int, stop: int) -> np.ndarray:
    unit = penalty.toarray() / roots / roots.T
    return scipy.linalg.eigh(unit, subset_by_index=(first, stop - 1))[1]


def _by_lanczos(penalty: csr_array, roots: np.ndarray, levels: csr_array, count: int) -> np.ndarray:
    """The same, as the leading eigenvectors of the inverse that leaves out the `levels`."""
    from scipy.sparse.linalg import LinearOperator, eigsh  # slow to import

    firsts = np.unique(levels.indices, return_index=True)[1]
    factor = SparseCholesky.of(_pinned(penalty, firsts, penalty.max()))

    def apart(vector: np.ndarray) -> np.ndarray:
        return vector - levels @ (levels.T @ vector)

    def inverse(vector: np.ndarray) -> np.ndarray:
        return apart(roots * factor.solve(roots * apart(vector)))

    start = np.random.default_rng(0).standard_normal(len(roots))
    operator = LinearOperator(penalty.shape, inverse, dtype=np.float64)
    return eigsh(operator, count, v0=start, tol=1e-9)[1][:, ::-1]
