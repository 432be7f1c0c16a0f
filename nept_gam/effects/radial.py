"""Low-rank bases of a kernel of distance (Wood, 2003), which thin plates and their kin share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import scipy.linalg
import scipy.special

from nept_gam.backends import HOST, Array, Backend, Piecewise, Rows
from nept_gam.effects.base import Input, PartialResiduals, Table
from nept_gam.effects.cells import CELLS, cell_of
from nept_gam.effects.options import OptionError, shrinkage_note, whole_number
from nept_gam.effects.penalties import DiagonalForm, with_shrinkage
from nept_gam.effects.radial_kernels import (
    Kernel,
    Power,
    centring,
    kernel_times,
    lift,
    polynomials,
    power_pieces,
)
from nept_gam.effects.radial_knots import (
    MOST_KNOTS,
    USUAL_KNOTS,
    distinct_points,
    eigenbasis,
    given_knots,
    group_centres,
    knot_count,
    point_codes,
)
from nept_gam.effects.roles import Adapting, Interpolating
from nept_gam.effects.scaling import penalty_factor, probes, row_norms
from nept_gam.effects.spline_fits import CLEAR_GAIN, attempt, best_of, usable
from nept_gam.effects.warp import Warp, extremeness, ramp
from nept_gam.errors import FormulaError

MOST_K = 1000  # half of the usual knots
_UNLIKE_RANGES = (25, 100)  # one input's range over another's, where scaling starts and is full
_MARGIN_UNITS = (0.01, 1000)  # beyond these, the unit only does harm, to the fit or by rounding
# Of the greatest penalty. A smooth correlation's first functions nearly repeat its trend, and with
# less to hold them, their coefficients would be lost in rounding.
_LEAST_BESIDE_TREND = 1e-9
_SHRINKAGE = 0.1  # of the least penalty, which the polynomials get; as in mgcv
FREE, SHRUNK, DROPPED = "free", "shrunk", "dropped"


@dataclass(frozen=True)
class Recipe:
    """What a formula asks of a radial basis."""

    kernel: Kernel
    polynomials: str = FREE
    most_knots: int | None = None
    seed: int = 0  # of the search for eigenvectors

    @classmethod
    def of(cls, kernel: Kernel, xt: object, polynomials: str = FREE) -> Self:
        if xt is None:
            return cls(kernel, polynomials)
        if not isinstance(xt, Mapping) or not xt.keys() <= {"max.knots", "seed"}:
            raise OptionError(
                "this basis takes only max.knots and seed in xt, as in xt=list(max.knots=500).",
                "xt",
            )
        most, seed = xt.get("max.knots"), xt.get("seed", 0)
        try:
            most = None if most is None else whole_number("max.knots", most, 2, MOST_KNOTS)
            return cls(kernel, polynomials, most, whole_number("seed", seed, 0, 2**32))
        except OptionError as error:
            raise OptionError(str(error), "xt") from None


@dataclass(frozen=True, eq=False)
class Radial(Adapting, Interpolating):
    """R = [kernel(‖u - knots‖) W, polynomials of u], where u is the input on its axes."""

    bs: ClassVar[str]
    ascends: ClassVar[bool] = True  # the order of the eigenvalues behind its textbook columns
    takes_knots = True

    axes: tuple[Warp, ...]
    knots: np.ndarray  # (knots, coordinates)
    weights: np.ndarray  # W
    polynomial_scales: np.ndarray
    bending: np.ndarray  # the diagonal penalty on Φ's first columns
    rows_repeat: bool
    rescaled: bool  # the inputs do not share one unit of distance
    few_values: int | None
    recipe: Recipe
    mixing: np.ndarray | None  # T, unless the polynomials are free
    textbook: np.ndarray | None  # Φ times this is Wood's basis, on which margins depend

    @classmethod
    def tamed(cls, inputs: Sequence[Input], recipe: Recipe, k: int) -> Self:
        """On axes that bring in extreme values, unless the user has placed the knots."""
        is_placed = given_knots(inputs, k) is not None
        taming = [0.0 if is_placed else extremeness(each.distinct) for each in inputs]
        return cls.on(inputs, recipe, k, *axes_of(inputs, taming))

    @classmethod
    def on(
        cls,
        inputs: Sequence[Input],
        recipe: Recipe,
        k: int,
        axes: tuple[Warp, ...],
        rescaled: bool = False,
    ) -> Self:
        points, counts = distinct_points(cls._points(axes, [each.sample for each in inputs], HOST))
        knots, masses, row_count = points, np.ones(len(points)), inputs[0].row_count
        rows_repeat = len(points) <= USUAL_KNOTS and row_count > 4 * len(points)
        if (given := given_knots(inputs, k)) is not None:
            knots = distinct_points(cls._points(axes, given, HOST))[0]
            masses = np.ones(len(knots))
        elif (count := knot_count(recipe.kernel, recipe.most_knots, k, points, row_count)) < len(
            points
        ):
            knots, counts = cls._groups(points, count)
            points, masses = knots, counts / counts.mean()
        recipe, unit = cls._settled(recipe, knots), _unit(inputs, axes, rescaled)
        if unit and isinstance(recipe.kernel, Power):
            recipe = replace(recipe, kernel=replace(recipe.kernel, span=unit))
        size = k if given is None else min(k, len(points))
        weights, values, bending, to_textbook = eigenbasis(
            recipe.kernel, knots, masses, size, recipe.seed, cls.ascends
        )
        if given is not None:
            points, counts = probes(points), probes(counts)
            values = kernel_times(
                recipe.kernel, points, lift(knots, recipe.kernel.span), weights, HOST
            )
        shares = counts / counts.sum()
        block = np.hstack([values, polynomials(points, recipe.kernel.order)])
        scales = unit_scales(block, shares)
        radial, polynomial, block = scales[: len(bending)], scales[len(bending) :], block * scales
        bending *= radial**2
        if len(bending):
            bending *= penalty_factor(bending, row_norms(block).max())
        if recipe.kernel.is_definite:
            bending = bending.clip(_LEAST_BESIDE_TREND * bending.max())
        if isinstance(recipe.kernel, Power) and recipe.kernel.exponent % 2 == 0:
            to_textbook = to_textbook / 2  # from log r² to log r
        shift = centring(shares @ points, recipe.kernel.order, unit or 1.0)
        textbook = scipy.linalg.block_diag(to_textbook, shift) / scales[:, None]
        textbook *= cls._textbook_scales(block @ textbook, shares, unit)
        few = min(len(knots), size) if min(len(knots), size) < k else None
        parts = axes, knots, weights * radial, polynomial, bending, rows_repeat, rescaled, few
        return cls(*parts, recipe, None, textbook)._as_asked(shares @ block)

    @staticmethod
    def _points(axes: Sequence[Warp], columns: Sequence[Array], backend: Backend) -> Array:
        return backend.xp.stack([w(x, backend) for w, x in zip(axes, columns, strict=True)], axis=1)

    @staticmethod
    def _groups(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        return group_centres(points, count)

    @staticmethod
    def _settled(recipe: Recipe, knots: np.ndarray) -> Recipe:
        """With whatever it leaves to the knots."""
        return recipe

    @staticmethod
    def _textbook_scales(block: np.ndarray, shares: np.ndarray, unit: float | None) -> np.ndarray:
        """As in mgcv, a margin's columns stay as they are, if they have a `unit`."""
        return np.ones(block.shape[1]) if unit else unit_scales(block, shares)

    def _as_asked(self, means: np.ndarray) -> Self:
        """With its polynomials shrunk or dropped. `means` are those of R's columns."""
        width, textbook = len(self.bending), self.textbook
        if self.recipe.polynomials == FREE or textbook is None:
            return self
        own, free = textbook[:width, :width], textbook[width:, width:]
        if self.recipe.polynomials == DROPPED:
            if not width:
                raise FormulaError("its inputs take too few values for anything but a polynomial.")
            mixing = np.eye(self._k, width)
            mixing[width] = -means[:width]
            return replace(self, mixing=mixing, textbook=own)
        values = np.pad(scipy.linalg.svdvals(own * np.sqrt(self.bending)[:, None]), (0, len(free)))
        return replace(
            self,
            bending=np.r_[self.bending, with_shrinkage(values**2, _SHRINKAGE)[width:]],
            mixing=scipy.linalg.block_diag(np.eye(width), free),
            textbook=scipy.linalg.block_diag(own, np.eye(len(free))),
        )

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        points = self._points(self.axes, columns, backend)
        if self._pieces is not None:
            return Rows.dense(backend.piecewise(points[:, 0], self._pieces).values)
        if not (self.rows_repeat and backend.has_values) or len(points) < 2:
            return Rows.dense(self._evaluate(points, backend))
        codes = point_codes(points, backend)
        _, first, inverse = backend.xp.unique(codes, return_index=True, return_inverse=True)
        return Rows.dense(self._evaluate(points[first], backend)[inverse])

    def _evaluate(self, points: Array, backend: Backend) -> Array:
        xp, kernel = backend.xp, self.recipe.kernel
        free = polynomials(points, kernel.order, xp) * backend.constant(self.polynomial_scales)
        lifted, weights = backend.constant(self._lifted), backend.constant(self.weights)
        curved = kernel_times(kernel, points, lifted, weights, backend)
        return xp.concatenate([curved, free], axis=1)

    @cached_property
    def _lifted(self) -> np.ndarray:
        return lift(self.knots, self.recipe.kernel.span)

    @cached_property
    def _pieces(self) -> Piecewise | None:
        """On a line a power is a polynomial between the knots, so a row need not visit them all."""
        kernel = self.recipe.kernel
        if self.knots.shape[1] > 1 or not isinstance(kernel, Power):
            return None
        return power_pieces(kernel, self.knots[:, 0], self.weights, self.polynomial_scales)

    @property
    def table(self) -> Table:
        return self.mixing

    @property
    def penalties(self) -> tuple[np.ndarray, ...]:
        return tuple(self.diagonal_form().diagonals)

    def diagonal_form(self) -> DiagonalForm:
        size = self._k if self.mixing is None else self.mixing.shape[1]
        if len(self.bending) == 0:
            return DiagonalForm(None, np.zeros((0, size)))
        return DiagonalForm(None, np.pad(self.bending, (0, size - len(self.bending)))[None, :])

    @property
    def penalises_constant(self) -> bool:
        return self.recipe.polynomials == SHRUNK

    @property
    def _k(self) -> int:
        return self.weights.shape[1] + len(self.polynomial_scales)

    @property
    def _is_warped(self) -> bool:
        return not all(axis.is_linear for axis in self.axes)

    @property
    def description(self) -> str:
        note = ", warped input" if self._is_warped else ", rescaled inputs" * self.rescaled
        return f"{self.bs}, {self._options}k={self._k}{shrinkage_note(self.few_values)}{note}"

    @property
    def _options(self) -> str:
        """Those of the description that come before k."""
        return ""

    def even_grid(self, count: int) -> np.ndarray | None:
        """Values evenly spaced along its one input's axis."""
        return self.axes[0].inverse(np.linspace(0, 1, count)) if len(self.axes) == 1 else None

    @property
    def margin_change(self) -> np.ndarray | None:
        return self.textbook

    @property
    def adapts(self) -> bool:
        return self._is_warped and len(self.axes) == 1 and bool(self.penalties)

    @property
    def complexity(self) -> float:
        return CLEAR_GAIN * self._is_warped

    def cells(self, columns: Sequence[Array], backend: Backend = HOST) -> tuple[Array, int]:
        return cell_of(self.axes[0](columns[0], backend)), CELLS

    def refine(self, inputs: Sequence[Input], residuals: Sequence[PartialResiduals]) -> Self:
        if not self.adapts or not (levels := usable(residuals)):
            return self
        if (plain := self.on(inputs, self.recipe, self._k, *axes_of(inputs, [0.0])))._k < self._k:
            return self
        return best_of([attempt(self, levels), attempt(plain, levels)]).effect


def basis_size(k: object, default: int, inputs: Sequence[Input], nullity: int) -> int:
    """With no k, it is the `default`, or the number of the given knots if that is less."""
    least, knots = nullity + 1, inputs[0].knots
    if least > MOST_K:
        raise OptionError(f"that m leaves {least - 1:,} polynomials unpenalised. Lower it.", "m")
    if knots is not None and len(knots) != 2:
        default = max(min(default, len(knots)), least)
    return min(default, MOST_K) if k is None else whole_number("k", k, least, MOST_K)


def axes_of(inputs: Sequence[Input], taming: Sequence[float]) -> tuple[tuple[Warp, ...], bool]:
    """Maps that keep distances in proportion, as far as that hides none of the inputs."""
    ranges = input_ranges(inputs)
    scaling = max(*taming, ramp(ranges.max() / ranges.min(), *_UNLIKE_RANGES))
    return scaled_axes(inputs, taming, scaling), scaling > 0 and len(inputs) > 1


def scaled_axes(
    inputs: Sequence[Input], taming: Sequence[float], scaling: float
) -> tuple[Warp, ...]:
    """The longest has length 1. As `scaling` rises from 0 to 1, so do the others."""
    ranges, axes = input_ranges(inputs), []
    lengths = (ranges / ranges.max()) ** (1 - scaling)
    for each, strength, length in zip(inputs, taming, lengths, strict=True):
        warp = Warp.taming(each.distinct, strength)
        axes.append(replace(warp, after=warp.after * length))
    return tuple(axes)


def input_ranges(inputs: Sequence[Input]) -> np.ndarray:
    return np.array([np.ptp(each.distinct) or 1.0 for each in inputs])


def _unit(inputs: Sequence[Input], axes: Sequence[Warp], rescaled: bool) -> float | None:
    """The axes' unit in the inputs' own, for a margin.

    What the other margins smooth is its coefficients, so mgcv's fits depend on their scale.
    """
    if not inputs[0].in_margin or not axes or rescaled or not axes[0].is_linear:
        return None
    return float(np.clip(input_ranges(inputs).max(), *_MARGIN_UNITS))


def unit_scales(block: np.ndarray, shares: np.ndarray) -> np.ndarray:
    norms = np.sqrt(shares @ block**2)
    return 1 / np.where(norms > 1e-300, norms, 1)
