"""Classes in an order: P(y ≤ class j) = F(threshold j − η)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.data import Variable
from nept_gam.errors import ArgumentError, DataError
from nept_gam.families.base import Working
from nept_gam.families.classes import ClassFamily
from nept_gam.families.response import listed
from nept_gam.numerics.jets import Jet

_FARTHEST = 600.0  # on the scale of η; beyond it, cloglog's exp(exp(η)) has no finite logarithm


@dataclass(frozen=True)
class Ordinal(ClassFamily):
    """Proportional odds, or with another link its probit or proportional hazards form.

    η has an intercept, so the first threshold is 0 and `cuts` are the later ones.
    """

    cuts: tuple[float, ...] = field(default=(), kw_only=True, repr=False)

    name = "ordinal"
    links = ("logit", "probit", "cloglog")
    has_thresholds = True
    most_classes = 200  # a prediction has a column for each
    too_many = "Group them, or use a family for numbers."

    def for_classes(self, response: Variable, totals: np.ndarray, formula_count: int) -> Self:
        name, values = response.expression.name, list(response.level_values)
        is_sorted = response.value_kind != "text" and values == sorted(values)
        if not (response.is_ordered or is_sorted):
            raise DataError(
                f"The ordinal family needs an order for the labels of {name!r} "
                f"({listed(response.levels or ())}). Give it from the lowest to the highest, as "
                "in pandas.Categorical(values, categories=[...], ordered=True) or a polars Enum. "
                'If they have none, use family="multinomial".'
            )
        if response.value_kind == "number" and not response.is_ordered:
            for value in (value for value in values if value % 1):
                raise DataError(
                    f"The ordinal family needs whole numbers in the response {name!r}, but it has "
                    f"{value:g}. If those are classes, write ordered({name})."
                )
        family = super().for_classes(response, totals, formula_count)
        thresholds = family._plain_thresholds(totals)
        return replace(family, cuts=tuple((thresholds[1:] - thresholds[0]).tolist()))

    @property
    def predictors(self) -> Mapping[str, str]:
        """Under a symmetric link, the parameter is the chance of lying above the first class."""
        return {"location": "identity" if self.link.name == "cloglog" else self.link.name}

    @property
    def links_text(self) -> str:
        return f"{self.link.name} link"

    def ratio_name_of(self, position: int) -> str | None:
        """A higher η lowers the hazard of stopping at a class."""
        return {"logit": "odds ratio", "cloglog": "inverse hazard ratio"}.get(self.link.name)

    def formula_positions(self, count: int) -> Sequence[int | None]:
        if count > 1:
            raise ArgumentError(
                'The ordinal family takes one formula. For one a class, use family="multinomial".'
            )
        return [0]

    @property
    def free_parameters(self) -> np.ndarray:
        return np.array(self.cuts)

    def with_parameters(self, vector: np.ndarray) -> Self:
        """Drawn thresholds may cross where a class is rare, which then has no chance."""
        return replace(self, cuts=tuple(np.maximum.accumulate(np.r_[0, vector])[1:].tolist()))

    def over_thresholds(self) -> "_Bounded":
        return _Bounded(link=self.link, levels=self.levels)

    def outcomes(self, mu: np.ndarray) -> np.ndarray:
        """Each is a difference within the nearer tail, so that a small one keeps its digits."""
        reach = (np.r_[0, self.cuts][:, None] - mu[0]).clip(-_FARTHEST, _FARTHEST)
        below, above = map(np.exp, self.link.log_tails(reach, HOST))
        middle = np.where(below[1:] < above[:-1], np.diff(below, axis=0), -np.diff(above, axis=0))
        return np.vstack([below[:1], middle.clip(0), above[-1:]])

    def start(self, y: Array, w: Array, mean: float, backend: Backend) -> Array:
        """Most of the way to the middle of each row's class, where its weight suits its score."""
        ends = np.r_[-2.0, 0, self.cuts, (0, *self.cuts)[-1] + 2]
        middles = 0.75 * (ends[1:] + ends[:-1]) / 2 + 0.25 * self.constants[0]
        return backend.xp.interp(
            y, backend.to_device(np.arange(len(middles)) * 1.0), backend.to_device(middles)
        )

    def _constant_fit(self, totals: np.ndarray) -> Sequence[float]:
        return [-self._plain_thresholds(totals)[0]]

    def _plain_thresholds(self, totals: np.ndarray) -> np.ndarray:
        return self.link(totals.cumsum()[:-1] / totals.sum(), HOST)

    def log_density(self, y: Array, eta: Sequence[Jet], w: Array, backend: Backend) -> Jet:
        ends, codes = backend.to_device(np.r_[0, 0, self.cuts, 0.0]), y.astype(np.int64)
        return self._between(-eta[0] + ends[codes], -eta[0] + ends[codes + 1], y, backend) * w

    def information(
        self, y: Array, eta: Sequence[Array], w: Array, backend: Backend
    ) -> Mapping[tuple[int, int], Array]:
        """The observed one, which is positive, and whose cost does not grow with the classes."""
        series = self.log_density(y, Jet.variables(eta, [0], 2, backend), w, backend)
        return {(0, 0): -series.derivative(0, 0)}

    def _between(self, lower: Jet, upper: Jet, y: Array, backend: Backend) -> Jet:
        """log(F(upper) − F(lower)). The first class has no lower end, and the last no upper one."""
        xp, link = backend.xp, self.link
        is_first, is_last = y == 0, y == len(self.levels) - 1
        low, high = (each.value.clip(-_FARTHEST, _FARTHEST) for each in (lower, upper))
        (under_low, over_low), (under_high, over_high) = (
            link.log_tails(each, backend) for each in (low, high)
        )
        from_below = is_first | (~is_last & (under_high < over_low))
        near = xp.where(from_below, under_high, over_low)
        far = xp.where(is_first | is_last, -np.inf, xp.where(from_below, under_low, over_high))
        value = near + xp.log(-xp.expm1(far - near))

        def relative(x: Array, under: Array, over: Array, is_absent: Array) -> Iterator[Array]:
            """The derivatives of F there, over the class's chance."""
            yield 0.0
            tail = xp.where(is_absent, 0.0, xp.minimum(under, over) - value)
            ratio = xp.where(under < over, *link.hazards(x, backend)) * xp.exp(tail)
            yield (ratio := xp.where(is_absent, 0.0, ratio))
            first, second = link.bend(x, backend)
            yield ratio * first
            yield ratio * first * first + ratio * second

        change = upper.through(relative(high, under_high, over_high, is_last))
        change -= lower.through(relative(low, under_low, over_low, is_first))
        return change.log1p() + value if lower.order else replace(change, terms={(): value})


@dataclass(frozen=True)
class _Bounded(Ordinal):
    """With each row's own two thresholds as predictors, so there are three for any classes."""

    @property
    def predictors(self) -> Mapping[str, str]:
        return dict.fromkeys(("location", "lower", "upper"), "identity")

    def log_density(self, y: Array, eta: Sequence[Jet], w: Array, backend: Backend) -> Jet:
        return self._between(eta[1] - eta[0], eta[2] - eta[0], y, backend) * w

    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        return super().working(y, eta, w, backend, True)
