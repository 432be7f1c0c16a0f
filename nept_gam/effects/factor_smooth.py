"""A curve for each level: random ones with bs="fs", and ones that sum to zero with bs="sz"."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np
import scipy.linalg
import scipy.sparse

from nept_gam.backends import Array, Backend, Rows
from nept_gam.effects.base import Effect, Input, Table
from nept_gam.effects.curves import CURVES
from nept_gam.effects.level_lambdas import LevelLambdas
from nept_gam.effects.margin import constant_first, null_space
from nept_gam.effects.options import OptionError, options_of, whole_number
from nept_gam.effects.period import Cycle
from nept_gam.effects.random_effect import check_group_size
from nept_gam.effects.roles import Adapting, Grouping, Periodic, Reweighing, interpolating, periodic
from nept_gam.effects.scaling import probe_rows, row_norms
from nept_gam.effects.spline import Spline
from nept_gam.effects.spline_knots import DEFAULT_K
from nept_gam.errors import FormulaError, suggestion

_MOST_K = 200  # every level has as many coefficients; three inputs have 110 by default
MOST_ZERO_SUM_COEFFICIENTS = 5000  # the table is dense, since each level reaches all the others
_SETTLED = 2e-4  # in log-likelihood, which moves a fit by a fiftieth of a standard error at most


class _ByLevel(Periodic):
    """What follows from having one `curve` on the inputs at `number_positions`."""

    centred = False
    takes_factors = True
    takes_knots = True

    curve: Effect
    directions: np.ndarray  # the curve's coefficients: wiggly functions, then unpenalised ones

    @property
    def number_positions(self) -> list[int]:
        raise NotImplementedError

    def _numbers(self, columns: Sequence[Array]) -> list[Array]:
        return [columns[j] for j in self.number_positions]

    @property
    def _curve_table(self) -> np.ndarray:
        table = self.curve.table
        return self.directions if table is None else table @ self.directions

    @property
    def periodic_inputs(self) -> tuple[int, ...]:
        return tuple(self.number_positions[j] for j in periodic(self.curve).periodic_inputs)

    def cycle_along(self, position: int) -> Cycle | None:
        if position not in self.number_positions:
            return None
        return periodic(self.curve).cycle_along(self.number_positions.index(position))

    def remote(self, columns: Sequence[np.ndarray]) -> np.ndarray | None:
        return periodic(self.curve).remote(self._numbers(columns))


@dataclass(frozen=True, eq=False)
class FactorSmooth(_ByLevel, Grouping):
    """The levels share a penalty on wiggliness, and one on each function that it leaves free."""

    curve: Effect
    directions: np.ndarray
    level_count: int
    factor_position: int
    row_norm: float
    nullity: int
    input_count: int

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
        factors = [i for i, each in enumerate(inputs) if each.levels is not None]
        if len(inputs) < 2 or len(factors) != 1:
            raise FormulaError(
                'bs="fs" takes one or more numbers and one factor, as in s(x, g, bs="fs").'
            )
        numbers = [each for each in inputs if each.levels is None]
        usual = "cr" if m is None and len(numbers) == 1 and numbers[0].knots is None else "tp"
        curve = _curve(numbers, usual, k, m, xt, period)
        directions, nullity, row_norm = _split(curve, numbers)
        level_count = len(inputs[factors[0]].levels or ())
        check_group_size(level_count * directions.shape[1])
        return cls(curve, directions, level_count, factors[0], row_norm, nullity, len(inputs))

    @property
    def number_positions(self) -> list[int]:
        return [j for j in range(self.input_count) if j != self.factor_position]

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        rows = self.curve.rows(self._numbers(columns), backend)
        return rows.spread(columns[self.factor_position], self.level_count)

    @cached_property
    def table(self) -> Table:
        levels = scipy.sparse.eye_array(self.level_count)
        return scipy.sparse.kron(levels, self._curve_table, format="csr")

    @property
    def penalties(self) -> tuple[np.ndarray, ...]:
        kinds = np.arange(self.nullity + 1 - self.group_width, self.nullity + 1).clip(0)
        return tuple(
            np.tile(kinds == kind, self.level_count) * self.row_norm**2 for kind in np.unique(kinds)
        )

    @property
    def group_inputs(self) -> tuple[int, ...]:
        return (self.factor_position,)

    @property
    def group_width(self) -> int:
        return self.directions.shape[1]

    @property
    def description(self) -> str:
        return f"fs, {self.level_count:,} groups of {self.curve.description}"


@dataclass(frozen=True, eq=False)
class ZeroSumSmooth(_ByLevel, Reweighing, Adapting):
    """Curves for the cells of some factors, which sum to zero over each factor's levels.

    Each cell has a λ. Their ratios are held in the basis, which is whitened by them, and the term's
    own λ scales them all.
    """

    curve: Effect
    directions: np.ndarray
    level_counts: tuple[int | None, ...]  # None for a number
    row_norm: float
    nullity: int
    stiffness: np.ndarray | None  # of the `_distinct_contrasts`; None where all have the same
    level_freedom: float = 0.0  # what AIC counts for those ratios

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
        numbers = [each for each in inputs if each.levels is None]
        if len(numbers) in (0, len(inputs)):
            raise FormulaError('bs="sz" takes factors and numbers, as in s(g, x, bs="sz").')
        for each in inputs:
            if each.levels is not None and len(each.levels) < 2:
                raise FormulaError(f"{each.name!r} has one level, which can depart from no other.")
        counts = tuple((each.levels and len(each.levels)) or None for each in inputs)
        curve = _curve(numbers, "tp", k, m, xt, period)
        directions, nullity, row_norm = _split(curve, numbers)
        size = math.prod(filter(None, counts)) * directions.shape[1]
        if size > MOST_ZERO_SUM_COEFFICIENTS:
            raise FormulaError(
                f"its levels need {size:,} coefficients, over the limit of "
                f'{MOST_ZERO_SUM_COEFFICIENTS:,}. Lower k, or use bs="fs" for many levels.'
            )
        shared = cls(curve, directions, counts, row_norm, nullity, None)
        count = len(shared._distinct_contrasts)
        return replace(shared, stiffness=np.ones(count)) if count > 1 else shared

    @property
    def number_positions(self) -> list[int]:
        return [j for j, count in enumerate(self.level_counts) if count is None]

    @property
    def _counts(self) -> list[int]:
        return [count for count in self.level_counts if count]

    @cached_property
    def _contrasts(self) -> np.ndarray:
        """Z, which is orthonormal."""
        return reduce(np.kron, [scipy.linalg.helmert(n).T for n in self._counts])

    @property
    def _distinct_contrasts(self) -> np.ndarray:
        """Z's rows for the cells that can have a λ. The second of two levels mirrors the first."""
        parts = [scipy.linalg.helmert(n).T if n > 2 else np.ones((1, 1)) for n in self._counts]
        return reduce(np.kron, parts)

    @cached_property
    def _whitening(self) -> np.ndarray:
        """From the wiggly coefficients to those on Z. It is symmetric, so no sign is arbitrary."""
        if self.stiffness is None:
            return np.eye(self._contrasts.shape[1])
        roots = np.sqrt(self.stiffness)[:, None] * self._distinct_contrasts
        _, values, vectors = np.linalg.svd(roots, full_matrices=False)
        return vectors.T / values @ vectors

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        cells = 0
        for column, count in zip(columns, self.level_counts, strict=True):
            cells = cells * count + column if count else cells
        return self.curve.rows(self._numbers(columns), backend).spread(cells, len(self._contrasts))

    @cached_property
    def table(self) -> Table:
        wiggly, free = np.hsplit(self._curve_table, [self._wiggly_count])
        whitened = self._contrasts @ self._whitening
        return np.hstack([np.kron(whitened, wiggly), np.kron(self._contrasts, free)])

    @property
    def _wiggly_count(self) -> int:
        return self.directions.shape[1] - self.nullity

    @property
    def penalties(self) -> list[np.ndarray]:
        sizes = self._contrasts.shape[1] * np.array([self._wiggly_count, self.nullity])
        return [np.repeat([self.row_norm**2, 0.0], sizes)] if self._wiggly_count else []

    def with_one_lambda(self) -> Self:
        return replace(self, stiffness=None)

    @property
    def reweighs(self) -> bool:
        return self.stiffness is not None and bool(self._wiggly_count)

    def reweighed(self, precision: np.ndarray, pull: np.ndarray, penalty: float) -> Self:
        assert self.stiffness is not None
        to_own = np.kron(np.linalg.inv(self._whitening), np.eye(self._wiggly_count))
        now = LevelLambdas(
            np.log(penalty * self.stiffness),
            self._distinct_contrasts,
            to_own @ precision @ to_own,
            to_own @ pull,
        )
        best = now.best(afresh=not np.ptp(self.stiffness))
        if now.value - best.value < _SETTLED:
            return self
        return replace(self, stiffness=np.exp(best.position) / penalty, level_freedom=best.freedom)

    @property
    def chosen_parameters(self) -> float:
        return self.level_freedom

    @property
    def description(self) -> str:
        levels = " × ".join(f"{count:,}" for count in self._counts)
        return f"sz, {levels} levels of {self.curve.description}"


def _curve(
    numbers: Sequence[Input], usual: str, k: object, m: object, xt: object, period: object
) -> Effect:
    """Of the basis that xt names, which gets whatever else xt holds."""
    rest = dict(xt) if isinstance(xt, Mapping) else {} if xt is None else {"bs": xt}
    if not isinstance(bs := rest.pop("bs", usual), str) or bs not in CURVES:
        raise OptionError(
            f'xt names the basis of the curves, as in xt=list(bs="cr"), and cannot be '
            f"{repr(bs)[:60]}. {suggestion(bs, CURVES)}",
            "xt",
        )
    if k is not None:
        whole_number("k", k, 1, _MOST_K)
    elif issubclass(CURVES[bs], Spline) and ((knots := numbers[0].knots) is None or len(knots) < 3):
        k = DEFAULT_K  # or it would choose its own
    given = {"k": k, "m": m, "xt": rest or None, "period": period}
    options = {name: value for name, value in given.items() if value is not None}
    for name in options.keys() - options_of(CURVES[bs]).keys():
        what = f"{next(iter(rest))} in xt" if name == "xt" else name
        remedy = 'Add xt=list(bs="cc") for a cycle.' if name == "period" else "Remove it."
        raise OptionError(f'its curves have bs="{bs}", which takes no {what}. {remedy}', name)
    if len((curve := CURVES[bs].learn(numbers, **options)).penalties) > 1:
        raise OptionError("its curves must have one penalty each. Give m fewer values.", "m")
    return curve


def _split(curve: Effect, numbers: Sequence[Input]) -> tuple[np.ndarray, int, float]:
    """The curve's directions, how many of them are unpenalised, and their greatest row norm.

    They are orthogonal on the data. The wiggly ones have P ∝ I and a mean square of 1 on average,
    and so has each of the others, which start with the constant.
    """
    columns = probe_rows(numbers)
    block, change = curve.basis(columns), interpolating(curve).margin_change
    null, size = null_space(curve, block.shape[1]), block.shape[1]
    if change is not None and null.shape[1]:  # in which the polynomials are centred and alike
        null = change[:, -null.shape[1] :]
    null = constant_first(null, block)
    null[:, :1] /= block[0] @ null[:, :1]
    for j in range(1, null.shape[1]):
        values = block @ null[:, j]
        rise = 1 if (values - values.mean()) @ columns[0] >= 0 else -1
        spread = values.std() if values.std() > 1e-10 else 1.0
        null[:, j] = (null[:, j] - values.mean() * null[:, 0]) * rise / spread
    directions = null
    if curve.penalties:
        form = curve.diagonal_form()
        rotation, diagonal = (
            np.eye(size) if form.rotation is None else form.rotation,
            form.diagonals[0],
        )
        wiggly = rotation[:, diagonal > 0] / np.sqrt(diagonal[diagonal > 0])
        wiggly -= null @ ((block @ null).T @ block @ wiggly) / len(block)
        values = block @ wiggly
        wiggly = wiggly @ np.linalg.eigh(values.T @ values)[1]
        directions = np.hstack([wiggly / np.sqrt(np.mean(values**2)), null])
    return directions, null.shape[1], float(row_norms(block @ directions).max())
