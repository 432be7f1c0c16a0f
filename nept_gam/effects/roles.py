"""What an effect may do besides giving Φ and P.

Each role is a few members with defaults. An effect takes one up by defining any of them, and may
subclass the role to have their types checked. Callers ask through `adapting(effect)` and the like.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, cast

from nept_gam.backends import HOST, Array, Backend
from nept_gam.effects.base import Effect, Input, PartialResiduals

Role = TypeVar("Role")


class Adapting(Effect):
    """Proposes a better basis from the residuals of each fit."""

    @property
    def adapts(self) -> bool:
        """Whether `refine` should be called with the evidence of each fit, until it settles."""
        return False

    def refine(self, inputs: Sequence[Input], evidence: Sequence[PartialResiduals]) -> Self:
        """A better effect for the evidence (an item a `by` level), or this same object."""
        return self

    def cells(self, columns: Sequence[Array], backend: Backend = HOST) -> tuple[Array, int] | None:
        """Each row's cell and the number of cells, if rows in one may be merged as evidence."""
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
    def uncertain_parameters(self) -> float:
        """How many estimated parameters of the prior the standard errors should allow for."""
        return 0.0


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


class Periodic(Effect):
    """Repeats along some of its inputs."""

    @property
    def periodic_inputs(self) -> tuple[int, ...]:
        """Positions of the inputs for which no value is an extrapolation."""
        return ()


class Interacting(Effect):
    """Leaves main effects to the terms that share its inputs."""

    @property
    def orthogonal(self) -> bool:
        """Whether to remove from Φ whatever terms that share its inputs can express."""
        return False


class Tabulating(Effect):
    """Has costly rows, or a shortcut that stands in for them."""

    @property
    def row_operations(self) -> float:
        """The operations in the matrix products that `rows` spends on a row, if there are many."""
        return 0.0

    def for_pilot(self) -> Self:
        """A cheaper effect to adapt with, whose fit and λ are nearly the same, or this object."""
        return self

    def without_shortcut(self) -> Self | None:
        """The effect evaluated more exactly, or None if R T is already `basis`."""
        return None


class _InRole:
    """An object's own members, and the role's defaults for those that it lacks."""

    def __init__(self, effect: object, role: object) -> None:
        self._effect, self._role = effect, role

    def __getattr__(self, name: str) -> Any:
        if hasattr(type(self._effect), name) or hasattr(self._effect, name):
            return getattr(self._effect, name)
        return vars(self._role)[name].__get__(self._effect)


def _view(role: Callable[..., Role]) -> Callable[[object], Role]:
    def view(effect: Any) -> Role:
        return effect if role in type(effect).__mro__ else cast(Role, _InRole(effect, role))

    return view


adapting, grouping, periodic = _view(Adapting), _view(Grouping), _view(Periodic)
interacting, tabulating = _view(Interacting), _view(Tabulating)


def member(effect: Effect, name: str) -> Any:
    """The effect's attribute, or else the default of the role that has one of that name."""
    for role in (Adapting, Grouping, Periodic, Interacting, Tabulating):
        if name in vars(role):
            return getattr(_InRole(effect, role), name)
    return getattr(effect, name)
