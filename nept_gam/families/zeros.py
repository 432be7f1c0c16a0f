"""Counts with a predictor of their own for the zeros: zero-inflated and hurdle families.

In all of them a count above zero follows the plain family, cut off at zero. They differ in how the
chance of a zero follows from the predictors.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, cycle
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from nept_gam.backends import HOST, Array, Backend, scans
from nept_gam.errors import DataError, check_choice
from nept_gam.families.base import Pair
from nept_gam.families.counts import count_tail, negative_binomial_crps
from nept_gam.families.information import OnDemand
from nept_gam.families.joint import JointFamily
from nept_gam.families.links import LINKS
from nept_gam.families.quantiles import invert_counts
from nept_gam.families.response import ResponseCheck, is_whole
from nept_gam.families.spreads import NegativeBinomialSpread
from nept_gam.numerics.jets import Jet

# Of the prior on a predictor that ordinary data send to infinity. It costs about 0.01 in
# log-likelihood there. One of 10 would move the steep log odds of real fits by a visible amount.
_DEVIATION = 50.0
_LEAST_SHARE = 0.05  # of zeros to start from; nearer their limit, the first steps are too long
_UNSEEN = 2.0  # the standard error of log x at which x is half a standard error from zero
_ABSURD = 100.0  # times the largest count, which no mean that the rows have a say in reaches
_LEAST_MEAN = 1e-5  # below it, a count that is above zero is as good as surely 1
_GUESSING_STEPS = 20  # of a fixed-point iteration, which is then good enough for a start


@dataclass(frozen=True)
class ExtraZeros(JointFamily):
    """The counts' mean comes first, and the zeros second. A weight multiplies the log density.

    The counts are Poisson, unless a subclass gives them further predictors.
    """

    largest: float = field(default=math.inf, kw_only=True, repr=False)  # of the counts

    links = ("log",)
    is_count = True
    unbounded: ClassVar[tuple[int, ...]]  # the predictors that have a prior

    @abstractmethod
    def _above_zero(self, mu: np.ndarray) -> np.ndarray:
        """P(Y > 0), over that of the plain counts."""

    @abstractmethod
    def _log_chances(self, eta: Sequence[Jet], at_zero: Jet) -> tuple[Jet, Jet]:
        """log P(Y = 0) and log P(Y > 0), where the plain counts have `at_zero` for the first."""

    def _log_count(self, y: Array, eta: Sequence[Jet], backend: Backend) -> Jet:
        mean = backend.xp.exp(eta[0].value)
        value = y * eta[0].value - backend.special.gammaln(y + 1) - mean
        return eta[0].through(chain([value, y - mean], cycle([-mean])))

    def _log_zero(self, eta: Sequence[Jet]) -> Jet:
        return -eta[0].exp()

    def _size(self, mu: np.ndarray) -> np.ndarray:
        return np.full(mu.shape[1:], np.inf)

    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None:
        check.require(y >= 0, y, "values of 0 or more", "Correct or drop those rows.")
        remedy = (
            "For rates, model the count with offset(log(exposure)); for other amounts with exact "
            "zeros use family='tweedie'."
        )
        check.require(scans.by_rows(is_whole, y), y, "whole counts", remedy)

    def check_variety(self, y: Array, w: Array | None, name: str) -> None:
        if not (y if w is None else y * w).any():
            raise DataError(
                f"The response {name!r} is zero in every row, so the {self.name} family has no "
                "counts to learn from. Use rows in which some are above zero."
            )

    def _mean_and_share(self, y: Array, w: Array) -> tuple[float, float]:
        """The Poisson mean that suits the counts above zero, and their share of the weight."""
        above = float((w * (y > 0)).sum())
        mean = whole = float((w * y).sum()) / above
        for _ in range(_GUESSING_STEPS):
            mean = -whole * math.expm1(-mean)
        return mean, above / float(w.sum())

    def started(self, y: np.ndarray, w: np.ndarray | None) -> Self:
        return replace(super().started(y, w), largest=float(y.max()))

    def log_prior(self, eta: Sequence[Jet]) -> Jet:
        first, *rest = (eta[k] * eta[k] for k in self.unbounded)
        return sum(rest, first) * (-0.5 / _DEVIATION**2)

    def information(
        self, y: Array, eta: Sequence[Array], w: Array, backend: Backend
    ) -> Mapping[tuple[int, int], Array]:
        """That in whether a count is zero, plus that in its size if it is not."""
        xp, every = backend.xp, range(len(eta))
        variables = Jet.variables(eta, every, 1, backend)
        at_zero = self._log_zero(variables)
        zero, above = self._log_chances(variables, at_zero)
        chance, weight = w * xp.exp(zero.value), w * xp.exp(above.value)

        def entry(j: int, k: int) -> Array:
            whether = chance * zero.derivative(j) * (zero.derivative(k) - above.derivative(k))
            if 1 in (j, k):
                return whether
            return whether + weight * self._size_information(j, k, y, variables, at_zero)

        return OnDemand(entry, len(eta))

    def _size_information(
        self, j: int, k: int, y: Array, eta: Sequence[Jet], at_zero: Jet
    ) -> Array:
        """That of a count which is known to be above zero: the plain one, less what zeros told."""
        xp, slope = at_zero.backend.xp, at_zero.derivative(0)
        above = xp.maximum(-xp.expm1(at_zero.value), 1e-300)
        lost = xp.exp(at_zero.value) * at_zero.derivative(k) / above
        return -slope * lost / above if k else xp.maximum(-slope * (1 + lost) / above, 1e-100)

    def _is_unseen(self, mu: np.ndarray, position: int) -> bool:
        """Whether the rows cannot even tell the general level of that predictor."""
        eta = np.array(
            [link(own, HOST) for link, own in zip(self.parameter_links, mu, strict=True)]
        )
        w = np.full(mu.shape[1], self.row_count / mu.shape[1])
        y = self.sample(mu, w, 1.0, np.random.default_rng(0))
        total = np.zeros((len(mu), len(mu)))
        for pair, rows in self.information(y, list(eta), w, HOST).items():
            total[pair] = total[pair[::-1]] = rows.sum()
        total += np.eye(len(mu)) / _DEVIATION**2
        return bool(np.linalg.inv(total)[position, position] > _UNSEEN**2)

    # The distribution.

    def nearest_mean(self, eta: np.ndarray) -> np.ndarray:
        mu = super().nearest_mean(eta).clip(*self.mean_range)
        mu[1] = np.minimum(mu[1], 1 - 2.0**-53)
        return mu

    def outcomes(self, mu: np.ndarray) -> np.ndarray:
        return (self._above_zero(mu) * mu[0])[None]

    def weighted_variance(self, mu: np.ndarray, w: np.ndarray) -> np.ndarray:
        mean = self.outcomes(mu)[0]
        return np.maximum(mean * (1 + mu[0] / self._size(mu) + (mu[0] - mean)), 1e-300) / w

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        return self._at_most(np.rint(y) - 1, mu), self._at_most(np.rint(y), mu)

    def _at_most(self, count: np.ndarray, mu: np.ndarray) -> np.ndarray:
        beyond = self._above_zero(mu) * count_tail(count, mu[0], self._size(mu))
        return np.where(count < 0, 0.0, np.clip(1 - beyond, 0, 1))

    def quantile(self, p: Any, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        mean, sd = self.outcomes(mu)[0], np.sqrt(self.weighted_variance(mu, np.ones(1)))
        return invert_counts(lambda count: self._at_most(count, mu), p, mean, sd)

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        """From that of the plain counts, since P(Y > x) is a multiple of theirs for x ≥ 0."""
        mu = np.vstack([np.maximum(mu[0], _LEAST_MEAN), mu[1:]])
        at_y, at_zero = (negative_binomial_crps(x, mu[0], self._size(mu)) for x in (y, 0 * y))
        ratio = self._above_zero(mu)
        return y + ratio * (at_y - y) + ratio * (ratio - 1) * at_zero


def _log_complement(x: Jet) -> Jet:
    """log(1 − exp x), for x < 0."""

    def derivatives(xp: Any) -> Iterator[Array]:
        rest = xp.maximum(-xp.expm1(x.value), 1e-100)
        yield xp.log(rest)
        yield (first := -xp.exp(x.value) / rest)
        yield (second := first / rest)
        yield second * (1 - 2 * first)

    return x.through(derivatives(x.backend.xp))


@dataclass(frozen=True)
class ZeroInflatedPoisson(ExtraZeros):
    """A structural zero with the chance `zero`, and otherwise a Poisson count of mean `count`."""

    name, heavier = "zero_inflated_poisson", "zero_inflated_negative_binomial"
    unbounded: ClassVar[tuple[int, ...]] = (1,)
    plain: ClassVar[str] = "poisson"
    remedies: ClassVar = dict.fromkeys(
        ("distribution", "uneven variance"),
        'See the rootogram. If the counts vary too much, use "zero_inflated_negative_binomial".',
    )

    @property
    def predictors(self) -> Mapping[str, str]:
        return {"count": "log", "zero": "logit"}

    @property
    def links_text(self) -> str:
        return super().links_text.replace("for zero", "for zero (the chance of a structural zero)")

    def guesses(self, y: Array, w: Array) -> Sequence[float]:
        mean, above = self._mean_and_share(y, w)
        share = max(1 + above / math.expm1(-mean), _LEAST_SHARE)
        return math.log(mean), float(special.logit(share))

    def log_density(self, y: Array, eta: Sequence[Jet], w: Array, backend: Backend) -> Jet:
        count = self._log_count(y, eta, backend)
        either = eta[1] + (count - eta[1]).softplus()
        return (count.where(y > 0.5, either) - eta[1].softplus()) * w

    def _log_chances(self, eta: Sequence[Jet], at_zero: Jet) -> tuple[Jet, Jet]:
        total = eta[1].softplus()
        return eta[1] + (at_zero - eta[1]).softplus() - total, _log_complement(at_zero) - total

    def _above_zero(self, mu: np.ndarray) -> np.ndarray:
        return 1 - mu[1]

    def cautions(self, mu: np.ndarray) -> Mapping[int, str]:
        found = {}
        if mu[0].max() > _ABSURD * self.largest:
            found[0] = (
                f"The counts' mean reaches {mu[0].max():.1g} where all the responses are taken as "
                "structural zeros, so predictions there may be far off. Give the counts fewer "
                "terms."
            )
        if mu[1].mean() < 0.5 and self._is_unseen(mu, 1):
            found[1] = (
                "The counts explain the zeros by themselves: the chance of a structural zero is "
                f"{mu[1].mean():.1g} and cannot be told from 0, so its terms mean nothing. Use "
                f'family="{self.plain}", which fits as well.'
            )
        return found


@dataclass(frozen=True)
class ZeroInflatedNegativeBinomial(ZeroInflatedPoisson):
    """As `ZeroInflatedPoisson`, with counts of variance count + count² / theta."""

    name, plain, unbounded = "zero_inflated_negative_binomial", "negative_binomial", (1, 2)
    heavier = ""
    remedies: ClassVar = dict.fromkeys(
        ("distribution", "uneven variance"),
        "See the rootogram. Give the zeros or theta a formula, or add what is missing.",
    )

    @property
    def predictors(self) -> Mapping[str, str]:
        return {**super().predictors, "theta": "log"}

    def guesses(self, y: Array, w: Array) -> Sequence[float]:
        plain = super().guesses(y, w)
        return *plain, NegativeBinomialSpread().guesses(y, w * (y > 0))[1]

    def _log_count(self, y: Array, eta: Sequence[Jet], backend: Backend) -> Jet:
        return NegativeBinomialSpread().log_density(y, [eta[0], eta[2]], 1.0, backend)

    def _log_zero(self, eta: Sequence[Jet]) -> Jet:
        return -eta[2].exp() * (eta[0] - eta[2]).softplus()

    def _size(self, mu: np.ndarray) -> np.ndarray:
        return mu[2]

    def _size_information(
        self, j: int, k: int, y: Array, eta: Sequence[Jet], at_zero: Jet
    ) -> Array:
        """Theta's has no formula. What the mean leaves of it comes from each row's own score."""
        of_mean = partial(super()._size_information, 0, y=y, eta=eta, at_zero=at_zero)
        if j == 0:
            return of_mean(k)
        xp, above, shared = at_zero.backend.xp, _log_complement(at_zero), of_mean(2)
        size, ratio = self._log_count(y, eta, at_zero.backend) - above, shared / of_mean(0)
        rest = size.derivative(2) - ratio * size.derivative(0)
        chance = xp.maximum(xp.exp(above.value - eta[1].softplus().value), 1e-100)
        return xp.where(y > 0.5, rest * rest / chance, 0.0) + shared * ratio

    def cautions(self, mu: np.ndarray) -> Mapping[int, str]:
        found = dict(super().cautions(mu))
        if np.median(mu[2] / mu[0]) > 1 and self._is_unseen(mu, 2):
            simpler = "poisson" if 1 in found else "zero_inflated_poisson"
            found[2] = (
                "The counts vary no more than Poisson counts do, so theta cannot be told from "
                f'infinity, and its terms mean nothing. Use family="{simpler}", which fits as well.'
            )
        return found


@dataclass(frozen=True)
class HurdlePoisson(ExtraZeros):
    """Above zero with the chance `nonzero`, and then Poisson of mean `count`, cut off at zero.

    `hurdle_link` is that chance's: "cloglog", as in mgcv and statsmodels, or "logit", as in pscl.
    """

    hurdle_link: str = "cloglog"

    name, unbounded, heavier = "hurdle_poisson", (0,), ZeroInflatedPoisson.heavier
    remedies: ClassVar = ZeroInflatedPoisson.remedies

    def __post_init__(self) -> None:
        check_choice("hurdle_link", self.hurdle_link, ("cloglog", "logit"))

    @property
    def predictors(self) -> Mapping[str, str]:
        return {"count": "log", "nonzero": self.hurdle_link}

    @property
    def links_text(self) -> str:
        return f"{super().links_text} (the chance of a count above zero)"

    def guesses(self, y: Array, w: Array) -> Sequence[float]:
        mean, above = self._mean_and_share(y, w)
        share = np.float64(min(above, 1 - _LEAST_SHARE))
        return math.log(mean), LINKS[self.hurdle_link](share, HOST)

    def log_density(self, y: Array, eta: Sequence[Jet], w: Array, backend: Backend) -> Jet:
        zero, above = self._log_chances(eta, at_zero := self._log_zero(eta))
        size = self._log_count(y, eta, backend) - _log_complement(at_zero)
        return (size + above).where(y > 0.5, zero) * w

    def _log_chances(self, eta: Sequence[Jet], at_zero: Jet) -> tuple[Jet, Jet]:
        if self.hurdle_link == "logit":
            return -eta[1].softplus(), -(-eta[1]).softplus()
        return (zero := -eta[1].exp()), _log_complement(zero)

    def _above_zero(self, mu: np.ndarray) -> np.ndarray:
        return mu[1] / -np.expm1(-mu[0])

    def cautions(self, mu: np.ndarray) -> Mapping[int, str]:
        found = {}
        if mu[0].mean() < 1 and self._is_unseen(mu, 0):
            found[0] = (
                "Hardly any count is above 1, so the counts' mean cannot be told from 0 and its "
                'terms mean nothing. Use family="binomial" for whether the response is above zero.'
            )
        if (1 - mu[1].mean()) * self.row_count < 0.5:
            found[1] = (
                "The response is never zero, so its chance of being above zero is 1 and these "
                "terms mean nothing. The counts' terms are those of a zero-truncated Poisson model."
            )
        return found
