"""What the families whose response is one of several classes have in common."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from nept_gam.backends import Array
from nept_gam.data import Variable
from nept_gam.errors import ArgumentError, DataError
from nept_gam.families.base import Pair
from nept_gam.families.joint import JointFamily
from nept_gam.families.links import LINKS, Link
from nept_gam.families.response import Response, ResponseCheck, listed

FEWEST_ROWS = 5  # in a class; as for a cell of a contingency table, fewer leave no normal limit


@dataclass(frozen=True)
class ClassFamily(JointFamily):
    """y is a position among the classes, and a weight multiplies a row's log-likelihood.

    μ is η itself, since the chances near 0 and 1 would lose it to rounding.
    """

    class_count: int | None = field(default=None, kw_only=True, compare=False)  # if it was stated
    levels: tuple[str, ...] = field(default=(), kw_only=True, repr=False)  # as shown
    labels: tuple[Any, ...] = field(default=(), kw_only=True, repr=False)  # the user's own values
    totals: tuple[float, ...] = field(default=(), kw_only=True, repr=False)  # of their weights

    takes_labels = can_separate = True
    discounts_outliers = is_fused = False
    most_classes: ClassVar[int]
    too_many: ClassVar[str]  # what to do about that

    @abstractmethod
    def outcomes(self, mu: np.ndarray) -> np.ndarray: ...

    def prepare(
        self,
        columns: Sequence[np.ndarray],
        weights: np.ndarray | None,
        name: str,
        levels: tuple[str, ...] | None,
        row_label: Callable[[int], object],
    ) -> Response:
        if len(columns) != 1 or levels is None:
            raise DataError(
                f"The {self.name} family takes one column of classes, not {name!r}. For counts of "
                "each class, give a row for each with its count in freq_weights=."
            )
        if len(levels) > self.most_classes:
            raise DataError(
                f"The response {name!r} has {len(levels):,} classes ({listed(levels)}), over the "
                f"{self.name} family's limit of {self.most_classes}. {self.too_many}"
            )
        return Response(columns[0].astype(np.float64), weights)

    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None:
        """Every position is a class."""

    def for_classes(self, response: Variable, totals: np.ndarray, formula_count: int) -> Self:
        name, levels = response.expression.name, response.levels or ()
        if len(levels) < 2:
            raise DataError(
                f"The response {name!r} is {levels[0]!r} in every row used, and the {self.name} "
                "family needs at least two classes. Use rows in which it varies."
            )
        if self.class_count not in (None, len(levels) + len(response.empty_levels), len(levels)):
            raise ArgumentError(
                f"family= is for {self.class_count} classes, but {name!r} has {len(levels)} "
                f'({listed(levels)}). Write family="{self.name}", which counts them.'
            )
        is_plain = response.value_kind in ("text", "number")
        labels = response.level_values if is_plain else levels
        if response.value_kind == "logical":
            labels = tuple(map(bool, response.level_values))
        return replace(self, levels=levels, labels=labels, totals=tuple(totals.tolist()))

    def class_notes(self, response: Variable, counts: np.ndarray) -> list[str]:
        name, empty = response.expression.name, response.empty_levels
        if not empty:
            return []
        return [
            f"The response {name!r} has no rows used in {listed(empty)}, so the model leaves "
            f"{'that class' if len(empty) == 1 else 'those classes'} out. Add such rows, or "
            "remove the unused categories to silence this."
        ]

    @property
    def is_canonical(self) -> bool:
        """The likelihood is concave, so its own curvature always serves as the weights."""
        return True

    @property
    def outcome_names(self) -> Sequence[Any]:
        return self.labels

    @property
    def outcome_link(self) -> Link:
        return LINKS["logit"]

    @property
    def class_totals(self) -> np.ndarray:
        return np.array(self.totals)

    def nearest_mean(self, eta: np.ndarray) -> np.ndarray:
        return eta

    def parameter_values(self, mu: np.ndarray, w: np.ndarray, scale: float) -> dict[Any, Any]:
        return dict(zip(self.labels, self.outcomes(mu), strict=True))

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        chances, places = self.outcomes(mu), (y.astype(np.int64), np.arange(len(y)))
        upper = chances.cumsum(axis=0)[places].clip(max=1)
        return (upper - chances[places]).clip(0), upper

    def quantile(self, p: Any, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        return (self.outcomes(mu)[:-1].cumsum(axis=0) < p).sum(axis=0, dtype=np.float64)

    def decoded(self, table: pd.DataFrame) -> pd.DataFrame:
        codes = np.nan_to_num(table.to_numpy(), nan=-1).astype(np.int64)
        if not isinstance(self.labels[0], str) and codes.min(initial=0) >= 0:
            return pd.DataFrame(np.array(self.labels)[codes], table.index, table.columns)
        if not isinstance(self.labels[0], str | bool):
            return pd.DataFrame(np.r_[self.labels, np.nan][codes], table.index, table.columns)
        kind = pd.CategoricalDtype(self.labels, self.has_order)
        columns = [pd.Categorical.from_codes(own, dtype=kind) for own in codes.T]
        return pd.DataFrame(dict(enumerate(columns)), table.index).set_axis(table.columns, axis=1)

    def guesses(self, y: Array, w: Array) -> Sequence[float]:
        return self._constant_fit(self.class_totals)

    @abstractmethod
    def _constant_fit(self, totals: np.ndarray) -> Sequence[float]: ...
