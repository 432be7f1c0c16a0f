"""X'WX = [[K, B], [B', C]], with its wide columns last, as products on one device."""

from functools import cached_property

import scipy.sparse

from nept_gam.backends import Array, Backend
from nept_gam.design.coupling import Coupling
from nept_gam.design.gram import Gram
from nept_gam.design.operators import Operator


class WideProducts:
    """Every matrix that it takes or gives is an array of the backend."""

    def __init__(self, gram: Gram, backend: Backend, coupling: Coupling) -> None:
        self.gram, self.backend, self.coupling = gram, backend, coupling
        self.narrow_rows = backend.to_device(gram.narrow_rows)

    @property
    def side(self) -> Array:
        """B'."""
        return self.narrow_rows[:, self.gram.narrow_size :].T

    @cached_property
    def operator(self) -> Operator:
        return self.gram.wide_operator(self.backend)

    @cached_property
    def linked(self) -> scipy.sparse.csr_array:
        return self.gram.links.matrix(len(self.gram.wide_diagonal))

    def within(self, matrix: Array) -> Array:
        """C @ matrix."""
        return self.operator.on(self.backend)(matrix)

    def times(self, matrix: Array) -> Array:
        split = self.gram.narrow_size
        product = self.narrow_rows.T @ matrix[:split]
        product[:split] = self.narrow_rows @ matrix
        product[split:] += self.within(matrix[split:])
        return product
