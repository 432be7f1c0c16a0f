"""What an effect may do besides giving Φ and P.

Each role is a few members with defaults. An effect takes one up by subclassing it, or merely by
defining any of its members. Callers ask through `adapting(effect)` and the like, which also answer
for whatever else a block may hold: a parametric term, or None.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeVar, cast

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.effects.base import Effect, Input, PartialResiduals, Table
from nept_gam.effects.period import Cycle
from nept_gam.effects.shape import Shape
from nept_gam.errors import ArgumentError

Role = TypeVar("Role")


class Adapting(Effect):
    """Proposes a better basis from the partial residuals of each fit."""

    @property
    def adapts(self) -> bool:
        """Whether `refine` should be called after each fit, until the effect settles."""
        return False

    def refine(self, inputs: Sequence[Input], residuals: Sequence[PartialResiduals]) -> Self:
        """A better effect for the residuals (an item a `by` level), or this same object."""
        return self

    def cells(self, columns: Sequence[Array], backend: Backend = HOST) -> tuple[Array, int] | None:
        """Each row's cell and the number of cells, if the residuals in one may be merged."""
        return None

    def folded(self, columns: Sequence[Array], backend: Backend = HOST) -> Sequence[Array]:
        """Inputs that give the same Φ and can be averaged in a cell, as those of one cycle can."""
        return columns

    @property
    def evidence_rows(self) -> int:
        """The most unmerged rows that `refine` can afford. Up to that many, it gets no cells."""
        return 0

    def unwarped(self, inputs: Sequence[Input]) -> Self:
        """The effect on its inputs as they are, if it has tamed them and could do without."""
        return self

    def for_given_lambda(self) -> Self:
        """The effect to use where the formula fixes λ."""
        return self

    @property
    def chosen_parameters(self) -> float:
        """Degrees of freedom spent in `refine` that AIC should count."""
        return 0.0

    @property
    def complexity(self) -> float:
        """The log-likelihood that the choices of `refine` must have gained, to be kept."""
        return adapting(self).chosen_parameters

    @property
    def is_proven(self) -> bool:
        """Whether `refine` has judged it better than a pilot fit could, so that it is kept."""
        return False

    @property
    def uncertain_parameters(self) -> float:
        """How many estimated parameters of the prior the standard errors should allow for."""
        return 0.0

    @property
    def by_level(self) -> Sequence[Effect]:
        """An effect for each level of a `by` factor, if the levels have adapted apart."""
        return ()

    @property
    def pooled_means(self) -> np.ndarray | None:
        """In one of `by_level`, the means of its columns over the rows of all the levels."""
        return None


class Growing(Effect):
    """Takes more columns, once every effect has adapted, for as long as the criterion gains."""

    def can_grow(self, edf: float, row_count: int, backend: Backend) -> bool:
        """Whether a fit that gave it, or some level of it, that `edf` is worth a larger one."""
        return False

    def grown(self, inputs: Sequence[Input], residuals: Sequence[PartialResiduals]) -> Self:
        """The next larger effect."""
        return self


class Reweighing(Effect):
    """Has several λ that no one basis can separate, so it holds their ratios in its own."""

    @property
    def reweighs(self) -> bool:
        """Whether `reweighed` should be called after the fit, until the effect settles."""
        return False

    def reweighed(self, precision: np.ndarray, pull: np.ndarray, penalty: float) -> Self:
        """With the likeliest ratios, or this same object. Its penalty is a ridge, now `penalty`.

        The coefficients β that it reaches have the log-likelihood pull'β - β' precision β / 2.
        """
        return self

    def with_one_lambda(self) -> Self:
        """The effect to use where the formula gives `sp=` or `id=`."""
        return self


class Grouping(Effect):
    """Has coefficients for each of some random groups."""

    @property
    def group_inputs(self) -> tuple[int, ...]:
        """Positions of the inputs whose levels are random groups, so that new ones may appear."""
        return ()

    @property
    def group_width(self) -> int:
        """The columns a group, if they come group by group and no row reaches two; otherwise 0."""
        return 0

    @property
    def slope_inputs(self) -> tuple[int, ...]:
        """Positions of the numbers to which Φ is proportional, as it is for random slopes."""
        return ()


class Periodic(Effect):
    """Repeats along some of its inputs."""

    @property
    def periodic_inputs(self) -> tuple[int, ...]:
        """Positions of the inputs for which no value is an extrapolation."""
        return ()

    def cycle_along(self, position: int) -> Cycle | None:
        """That input's cycle, or None if it has none that is known."""
        return None

    def remote(self, columns: Sequence[np.ndarray]) -> np.ndarray | None:
        """Which rows are far from all the data, if inputs with no known cycle can tell that."""
        return None


class Interacting(Effect):
    """Draws interactions among many inputs, as a network does."""

    @property
    def orthogonal(self) -> bool:
        """Whether to remove from Φ whatever terms that share its inputs can express."""
        return False

    @property
    def sees_holes(self) -> bool:
        """Whether its own standard errors grow enough in a hole between two inputs."""
        return False


class Tabulating(Effect):
    """Has costly rows, or a shortcut that stands in for them."""

    @property
    def row_operations(self) -> float:
        """The operations in the matrix products that `rows` spends on a row, if there are many."""
        return 0.0

    def table_times(self, matrix: Any) -> Table:
        """T @ matrix, which a large T may have a quicker way to."""
        return HOST.matmul(self.table, matrix)

    def for_pilot(self) -> Self:
        """A cheaper effect to adapt with, whose fit and λ are nearly the same, or this object."""
        return self

    def without_shortcut(self) -> Self | None:
        """The effect evaluated more exactly, or None if R T is already `basis`."""
        return None


class Interpolating(Effect):
    """As a tensor's margin, has its values on a grid for coefficients (Wood, 2006)."""

    def even_grid(self, count: int) -> np.ndarray | None:
        """`count` values spread evenly along its input, or None to keep its own coefficients."""
        return None

    @property
    def margin_change(self) -> np.ndarray | None:
        """With no grid, what Φ is multiplied by, before other margins smooth its coefficients."""
        return None


class Shaped(Effect):
    """Is monotone, convex or concave along some of its inputs."""

    @property
    def input_shapes(self) -> Mapping[int, Shape]:
        """By the input's position."""
        return {}

    @property
    def inequalities(self) -> np.ndarray:
        """C, with a column for each coefficient, such that it has those shapes if C β ≥ 0."""
        return np.empty((0, 0))


_ROLES = (
    Adapting,
    Growing,
    Reweighing,
    Grouping,
    Periodic,
    Interacting,
    Tabulating,
    Interpolating,
    Shaped,
)


class _InRole:
    """An object's own members, and the role's defaults for those that it lacks."""

    def __init__(self, effect: object, role: object) -> None:
        self._effect, self._role = effect, role

    def __getattr__(self, name: str) -> Any:
        effect = self._effect
        # The class is asked first, so that an AttributeError inside a property is not swallowed.
        if hasattr(type(effect), name) or hasattr(effect, name):
            return getattr(effect, name)
        default = vars(self._role)[name]
        return partial(default, effect) if callable(default) else default.fget(effect)


def _view(role: Callable[..., Role]) -> Callable[[object], Role]:
    def view(effect: Any) -> Role:
        return effect if role in type(effect).__mro__ else cast(Role, _InRole(effect, role))

    return view


growing, reweighing, shaped = _view(Growing), _view(Reweighing), _view(Shaped)
adapting, grouping, periodic = _view(Adapting), _view(Grouping), _view(Periodic)
interacting, tabulating, interpolating = _view(Interacting), _view(Tabulating), _view(Interpolating)


def refined(
    effect: Effect, inputs: Sequence[Input], residuals: Sequence[PartialResiduals]
) -> Effect:
    proposal = adapting(effect).refine(inputs, residuals)
    if not isinstance(proposal, Effect):
        raise ArgumentError(
            f"The refine() of the effect {type(effect).__name__} must return a new effect or self, "
            f"not {type(proposal).__name__}."
        )
    return proposal


def member(effect: Effect, name: str) -> Any:
    """The effect's attribute, or else the default of the role that has one of that name."""
    for role in _ROLES:
        if name in vars(role):
            return getattr(_InRole(effect, role), name)
    return getattr(effect, name)
