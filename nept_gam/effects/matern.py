"""A Matérn Gaussian process on the input map, through its values at some of the rows.

With K the kernel between the rows and those centres, and L L' the kernel among the centres,
Φ = K L⁻ᵀ. So ΦΦ' is Nyström's approximation of the kernel (Williams and Seeger, 2001).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.backends.panels import triangular_inverse
from nept_gam.effects.base import Input
from nept_gam.effects.input_map import InputMap
from nept_gam.effects.mapped import FIRST_WIDTH, MappedEffect, check_input_count
from nept_gam.effects.options import flag, whole_number
from nept_gam.errors import FormulaError
from nept_gam.numerics.sampling import shuffled_rows

MOST_CENTRES = 8192  # L⁻ᵀ is dense, and then takes half a gigabyte
ORDERS = (0.5, 1.5, 2.5, math.inf)
# On the diagonal of the centres' kernel. With less, L⁻ᵀ would let the rounding of K'WK show.
_JITTER = 1e-5
_KERNEL_OPERATIONS = 300  # of a matrix product, in the time that one value of the kernel takes


@dataclass(frozen=True, eq=False, kw_only=True)
class Matern(MappedEffect):
    width_option: ClassVar[str] = "k"

    nu: float
    centres: tuple[np.ndarray, ...]  # their values of each input

    @classmethod
    def learn(
        cls,
        inputs: Sequence[Input],
        *,
        nu: float | str = 1.5,
        k: int | None = None,
        scale: str | float | Sequence[float] = "auto",
        orthogonal: bool = True,
    ) -> Self:
        check_input_count(inputs)
        nu = math.inf if nu == "inf" else nu
        if isinstance(nu, bool | str) or nu not in ORDERS:
            raise FormulaError(f"nu must be 0.5, 1.5, 2.5 or inf, not {nu!r}.")
        count = FIRST_WIDTH if k is None else whole_number("k", k, 1, MOST_CENTRES)
        return cls(
            input_map=InputMap.simple(inputs, scale),
            is_orthogonal=flag("orthogonal", orthogonal),
            learns_map=isinstance(scale, str),
            grows=k is None,
            nu=float(nu),
            centres=_distinct_rows([each.sample for each in inputs], count),
        )

    @property
    def width(self) -> int:
        return len(self.centres[0])

    @property
    def description(self) -> str:
        return f"Matérn {self.nu:g}, k={self.width}"

    @property
    def scale_factor(self) -> float:
        return 0.3 if math.isfinite(self.nu) else 1.0

    def resized(self, width: int, columns: Sequence[np.ndarray], redrawn: bool = False) -> Self:
        return replace(self, centres=_distinct_rows(columns, width, redrawn))

    def narrowed(self, width: int) -> Self:
        return replace(self, centres=tuple(column[:width] for column in self.centres))

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        xp, input_map = backend.xp, self.input_map
        encoded = input_map.encode(columns, backend)
        z = input_map.coordinates(encoded, backend)
        ones, lengths = xp.ones((len(z), 1)), (z * z).sum(axis=1, keepdims=True)
        squares = xp.concatenate([z, ones, lengths], axis=1) @ backend.constant(self._to_squares)
        for j in input_map.unmixed_factors:
            differs = encoded[j][:, None] != backend.constant(self.centres[j])
            squares += differs * (2 * input_map.scales[j] ** 2)
        return Rows.dense(_kernel(squares, self.nu, backend))

    @property
    def row_operations(self) -> float:
        return 2.0 * self._to_squares.size + _KERNEL_OPERATIONS * self.width

    @cached_property
    def table(self) -> np.ndarray:
        kernel = self.rows(self.centres, HOST).values
        kernel[np.diag_indices(self.width)] = 1 + _JITTER
        factor: Array = HOST.cholesky(kernel)
        return triangular_inverse(factor).T

    @cached_property
    def _to_squares(self) -> np.ndarray:
        """Takes (z, 1, ‖z‖²) to the squared distance from each centre."""
        z = self.input_map.coordinates(self.input_map.encode(self.centres))
        return np.vstack([-2 * z.T, (z * z).sum(axis=1), np.ones(len(z))])


def _kernel(squares: Array, nu: float, backend: Backend) -> Array:
    """From squared distances, which it overwrites (Rasmussen and Williams, 2006, section 4.2)."""
    xp = backend.xp
    if math.isinf(nu):
        squares *= -0.5
        return xp.exp(squares, out=squares)
    falls = xp.sqrt(xp.abs(squares, out=squares), out=squares)
    falls *= -math.sqrt(2 * nu)
    values = xp.exp(falls)
    if nu > 2:
        falls *= 1 - falls / 3
    if nu > 1:
        falls *= values
        values -= falls
    return values


def _distinct_rows(
    columns: Sequence[np.ndarray], count: int, from_last: bool = False
) -> tuple[np.ndarray, ...]:
    """Up to `count` rows that differ, in a random order that their values alone decide."""
    firsts = np.flatnonzero(~pd.DataFrame(dict(enumerate(columns))).duplicated())
    order = firsts[shuffled_rows([column[firsts] for column in columns], len(firsts))]
    return tuple(column[order[:: -1 if from_last else 1][:count]] for column in columns)
