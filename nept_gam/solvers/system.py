"""The penalised system of one cross-product, factorised at any λ by whichever solver suits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.design.coupling import Coupling
from nept_gam.design.gram import Gram
from nept_gam.design.terms import Design
from nept_gam.effects.roles import grouping
from nept_gam.solvers.arrow import Arrow, ArrowFactor
from nept_gam.solvers.conjugate import solve_by_blocks
from nept_gam.solvers.corner import Workspace
from nept_gam.solvers.covariance import Covariance, DenseCovariance
from nept_gam.solvers.direct import Cholesky
from nept_gam.solvers.factorisation import Factorisation, Solved
from nept_gam.solvers.low_rank_covariance import LowRankCovariance
from nept_gam.solvers.wide import WideFactor


@dataclass(frozen=True, eq=False)
class Solver:
    """How the systems of one model are solved."""

    backend: Backend = HOST
    sketched: Sequence[slice] = ()  # the wide terms without groups, among the wide columns
    iterated: Sequence[slice] = ()  # if any, the last solve is by CG, preconditioned by these
    is_costly: bool = False  # whether a good first λ is worth some work
    iterates: bool = False  # whether conjugate gradients were asked for
    coupling: Coupling = field(default_factory=Coupling)

    @classmethod
    def of(cls, designs: Sequence[Design], backend: Backend, iterates: bool) -> Self:
        """For the designs' columns side by side, the wide ones last."""
        narrow, sketched, firsts = [], [], [0, 0]
        for design in designs:
            for term in design.terms:
                is_wide = design.is_wide(term)
                span = slice(firsts[is_wide], firsts[is_wide] + term.count)
                firsts[is_wide] = span.stop
                if not is_wide and term.count:
                    narrow.append(span)
                elif is_wide and not grouping(design.effect(term)).group_inputs:
                    sketched.append(span)
        iterated = narrow if iterates and not firsts[1] else ()
        return cls(backend, sketched, iterated, firsts[1] > 0, iterates, Coupling.of(designs))

    def system(self, gram: Gram) -> "System":
        workspace = Workspace(self.sketched, self.backend, not self.iterates, self.coupling)
        return System(gram, self, workspace)


class System:
    def __init__(self, gram: Gram, solver: Solver, workspace: Workspace) -> None:
        self.gram, self.backend, self.workspace = gram, solver.backend, workspace
        self._solver, self.coupling = solver, solver.coupling

    def factor(self, penalty: np.ndarray) -> Factorisation | None:
        """None if gram + diag(penalty) is not positive definite."""
        if self.gram.is_wide.any():
            return WideFactor.of(self.gram, penalty, self.workspace)
        if self._arrow is not None:
            return ArrowFactor.of_arrow(self._arrow, penalty)
        return Cholesky.of(self._on_device, penalty, self.backend)

    def covariance(
        self,
        factor: Factorisation,
        penalty: np.ndarray,
        scaled: np.ndarray,
        beta: np.ndarray,
        spans: Mapping[str, slice],
    ) -> Covariance:
        """The inverse of this system's `factor` at `penalty`, in a form that needs no rows.

        The rows of `scaled` are the penalties whose λ was chosen, each times its λ. `spans` gives
        each term's coefficients among `beta`, by its label.
        """
        if isinstance(factor, WideFactor):
            at = partial(WideFactor.unprobed, self.gram, workspace=self.workspace)
            return LowRankCovariance.of_factor(factor, scaled, beta, spans, at)
        gram, inverse = factor.leading(self.gram.narrow_rows)
        return DenseCovariance(inverse=inverse, gram=gram, penalty=penalty)

    def with_gram(self, gram: Gram) -> "System":
        """It starts from what this system's solves have learned."""
        return System(gram, self._solver, self.workspace)

    def last_solve(self, penalty: np.ndarray, right: np.ndarray, found: Solved) -> Solved:
        """What a factorisation `found`, unless conjugate gradients were asked for in its place."""
        if not self._solver.iterated:
            return found
        matrix = self.gram.narrow_rows + np.diag(penalty)
        own = solve_by_blocks(matrix, right, self._solver.iterated, self.backend)
        return Solved(self.backend.to_host(own.value)[:, 0], own.iterations, own.converged)

    @cached_property
    def _arrow(self) -> Arrow | None:
        """A GPU factorises the whole matrix sooner than it starts the many small operations."""
        return Arrow.within(self.gram.narrow_rows) if self.backend.name == "cpu" else None

    @cached_property
    def _on_device(self) -> Array:
        return self.backend.to_device(self.gram.narrow_rows)
