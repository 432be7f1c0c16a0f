"""What the families of `Surv(…)` share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from nept_gam.backends import Array
from nept_gam.data import Variable
from nept_gam.errors import FormulaError
from nept_gam.families.base import Family
from nept_gam.families.outcome import Outcome
from nept_gam.families.response import ResponseCheck
from nept_gam.formula.expression import Expression
from nept_gam.formula.surv import Surv
from nept_gam.numerics.concordance import Items


@dataclass(frozen=True)
class CensoredFamily(Family):
    """A family whose response is `Surv(…)`."""

    outcome: Outcome | None = field(default=None, kw_only=True, repr=False)

    is_censored = True
    kinds: ClassVar[tuple[str, ...]]  # the types of Surv() that it takes
    usage: ClassVar[str]

    def check_form(self, surv: Surv | None) -> None:
        if surv is None or surv.kind not in self.kinds:
            raise FormulaError(f"The {self.name} family takes the response {self.usage}")
        if surv.strata is not None and not self.has_risk_sets:
            raise FormulaError(
                f'strata() is for family="cox". To give each group its own spread, write a second '
                f'formula: ["{surv.name} ~ …", "~ {surv.strata.name}"].'
            )

    def for_response(self, surv: Surv | None, variables: Mapping[str, Variable]) -> Self:
        assert surv is not None
        return replace(self, outcome=Outcome.learn(surv, variables))

    @property
    def known_outcome(self) -> Outcome:
        assert self.outcome is not None, "a fit has learned it"
        return self.outcome

    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None:
        """`prepare` checks all the columns together."""

    @abstractmethod
    def ordering(self, columns: Mapping[str, Array], eta: np.ndarray) -> tuple[np.ndarray, Items]:
        """Which fitted rows are events, and the pairs whose order in time is known."""

    def by_part(self, columns: Sequence[Array]) -> dict[Expression, Array]:
        return dict(zip(self.known_outcome.surv.parts, columns, strict=True))
