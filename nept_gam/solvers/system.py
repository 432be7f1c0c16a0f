"""The penalised system of one cross-product, factorised at any λ by whichever solver suits."""

from functools import cached_property
from typing import TypeAlias

import numpy as np

from nept_gam.backends import Array, Backend
from nept_gam.design.gram import Gram
from nept_gam.solvers.arrow import Arrow, ArrowFactor
from nept_gam.solvers.direct import Factor
from nept_gam.solvers.wide import WideFactor, Workspace

AnyFactor: TypeAlias = Factor | WideFactor


class System:
    def __init__(self, gram: Gram, backend: Backend, workspace: Workspace) -> None:
        self.gram, self.backend, self.workspace = gram, backend, workspace

    def factor(self, penalty: np.ndarray) -> AnyFactor | None:
        """None if gram + diag(penalty) is not positive definite."""
        if self.gram.is_wide.any():
            return WideFactor.of(self.gram, penalty, self.backend, self.workspace)
        if self._arrow is not None:
            return ArrowFactor.of_arrow(self._arrow, penalty)
        return Factor.of(self._on_device, penalty, self.backend)

    def with_gram(self, gram: Gram) -> "System":
        return System(gram, self.backend, self.workspace)

    @cached_property
    def _arrow(self) -> Arrow | None:
        """A GPU factorises the whole matrix sooner than it starts the many small operations."""
        return Arrow.within(self.gram.narrow_rows) if self.backend.name == "cpu" else None

    @cached_property
    def _on_device(self) -> Array:
        return self.backend.to_device(self.gram.narrow_rows)
