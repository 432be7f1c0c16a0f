"""A spline whose smoothness changes along its input: `s(x, bs="ad")`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.effects.base import Input, PartialResiduals, Table
from nept_gam.effects.options import OptionError, whole_number
from nept_gam.effects.penalties import DiagonalForm
from nept_gam.effects.period import Cycle
from nept_gam.effects.roles import Adapting, Periodic, periodic
from nept_gam.effects.scaling import penalty_factor
from nept_gam.effects.spline import CubicSpline, CyclicSpline, PSpline, Spline
from nept_gam.effects.spline_spaces import CyclicDifferenceSpace, DifferenceSpace
from nept_gam.effects.spline_variants import CyclicPSpline
from nept_gam.errors import FormulaError
from nept_gam.numerics.lapack import completed_basis

_CURVES: dict[str, type[Spline]] = {
    each.bs: each for each in (PSpline, CubicSpline, CyclicPSpline, CyclicSpline)
}
_DEFAULT_K, _DEFAULT_ZONES = 40, 5  # as in mgcv
_MOST_K = 500  # double sums of more B-splines are too nearly collinear for a cross-product
MOST_ZONES = 50  # each has a λ, and the search's cost grows with their square


@dataclass(frozen=True, eq=False)
class AdaptiveSpline(Adapting, Periodic):
    """Each penalty weighs the second differences of the coefficients in one zone of the input.

    So all are diagonal where the coefficients are a line and those differences.
    """

    dot = "each"
    takes_knots = True

    curve: Spline  # its own penalty serves only to propose a warp of the input
    zones: int

    @classmethod
    def learn(
        cls,
        inputs: Sequence[Input],
        *,
        k: object = None,
        m: object = None,
        xt: object = None,
        period: object = None,
    ) -> Self:
        if len(inputs) != 1:
            names = ", ".join(each.name for each in inputs)
            raise FormulaError(
                f'bs="ad" takes one input. For a surface write te({names}), or ti({names}) beside '
                'a bs="ad" curve of each input; nn() also finds local detail.'
            )
        column, kind = inputs[0], _curve_class(xt)
        is_cyclic = issubclass(kind, CyclicSpline)
        if period is not None and not is_cyclic:
            raise OptionError('period applies only with xt=list(bs="cp") or "cc".', "period")
        if k is None and (column.knots is None or len(column.knots) == 2):
            k = _DEFAULT_K
        curve = kind.learn([column], k=k, **{"period": period} if is_cyclic else {})
        assert isinstance(curve, Spline)
        whole_number("k", curve.space.k, 1, _MOST_K)
        zones = _DEFAULT_ZONES if m is None else whole_number("m", m, 0, MOST_ZONES)
        most = max(len(curve.space.null_space) - 3, 1)
        if m is not None and zones > most and curve.few_values is None:
            raise OptionError(f"m={m} is too many for k={curve.space.k}; give at most {most}.", "m")
        return cls(curve, min(zones, most))

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        return self.curve.rows(columns, backend)

    @property
    def table(self) -> Table:
        return self.curve.table

    @property
    def _size(self) -> int:
        return len(self.curve.space.null_space)

    @cached_property
    def _weights(self) -> np.ndarray:
        """On each difference, in a row a penalty: B-splines of the difference's position."""
        count, zones = self._size - 2, self.zones
        if count < 1 or zones == 0:
            return np.zeros((0, max(count, 0)))
        if zones < 3:
            return np.array([np.ones(count), np.arange(1, count + 1) / self._size])[:zones]
        kind = CyclicDifferenceSpace if self.periodic_inputs else DifferenceSpace
        space = kind(zones, min(zones - 1, 3), 0)
        values = HOST.expand(HOST.piecewise(np.linspace(0, 1, count), space.pieces))
        values = values if space.table is None else values @ space.table
        return np.where(values > 1e-14, values, 0).T  # less is rounding, where a B-spline ends

    @cached_property
    def _factors(self) -> np.ndarray:
        return np.array([penalty_factor(each, self.curve.row_norm) for each in self._unscaled()])

    def _unscaled(self) -> Iterator[np.ndarray]:
        for weights in self._weights:
            differences = np.diff(np.eye(self._size), 2, axis=0) * weights[:, None]
            yield np.diff(np.pad(differences, [(2, 2), (0, 0)]), 2, axis=0)

    @property
    def penalties(self) -> list[np.ndarray]:
        return [each * f for each, f in zip(self._unscaled(), self._factors, strict=True)]

    def diagonal_form(self) -> DiagonalForm:
        size = self._size
        if not len(self._weights):
            return DiagonalForm(None, np.zeros((0, size)))
        places = np.arange(size, dtype=np.float64)
        lines = completed_basis(np.vander(places, 2, True))[:, :2]
        kinks = np.maximum(places[:, None] - places[1:-1], 0)  # each has one second difference
        kinks -= lines @ (lines.T @ kinks)
        squares = np.sum(kinks**2, axis=0)
        diagonals = np.pad(self._factors[:, None] * self._weights / squares, [(0, 0), (2, 0)])
        return DiagonalForm(np.hstack([lines, kinks / np.sqrt(squares)]), diagonals)

    @property
    def adapts(self) -> bool:
        return self.zones > 0 and self.curve.adapts

    @property
    def complexity(self) -> float:
        return self.curve.complexity

    def cells(self, columns: Sequence[Array], backend: Backend = HOST) -> tuple[Array, int]:
        return self.curve.cells(columns, backend)

    def refine(self, inputs: Sequence[Input], residuals: Sequence[PartialResiduals]) -> Self:
        return self._on(self.curve.refine(inputs, residuals))

    def unwarped(self, inputs: Sequence[Input]) -> Self:
        return self._on(self.curve.unwarped(inputs))

    def for_given_lambda(self) -> Self:
        return self._on(self.curve.for_given_lambda())

    def _on(self, curve: Spline) -> Self:
        return self if curve is self.curve else replace(self, curve=curve)

    @property
    def periodic_inputs(self) -> tuple[int, ...]:
        return periodic(self.curve).periodic_inputs

    def cycle_along(self, position: int) -> Cycle | None:
        return periodic(self.curve).cycle_along(position)

    @property
    def description(self) -> str:
        return f"ad, m={self.zones} on {self.curve.description}"


def _curve_class(xt: object) -> type[Spline]:
    if xt is None:
        return PSpline
    bs = xt.get("bs") if isinstance(xt, Mapping) and len(xt) == 1 else None
    if not isinstance(bs, str) or bs not in _CURVES:
        raise OptionError(
            f'xt must be list(bs=…) with "ps", "cr", "cp" or "cc", not {repr(xt)[:60]}.', "xt"
        )
    return _CURVES[bs]
