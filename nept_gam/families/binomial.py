"""The binomial and quasi-binomial families. y is a proportion, and w includes the trials."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from nept_gam.backends import Array, Backend
from nept_gam.backends.arrays import xp_of
from nept_gam.errors import ArgumentError, DataError
from nept_gam.families.base import Family, Pair, Working, takes_shortcuts
from nept_gam.families.crps import count_crps
from nept_gam.families.dispersion import QuasiFamily
from nept_gam.families.fusing import fused
from nept_gam.families.links import LINKS
from nept_gam.families.quantiles import count_quantile
from nept_gam.families.response import (
    Response,
    ResponseCheck,
    boolean_values,
    is_boolean,
    is_whole,
    listed,
)
from nept_gam.families.special import poisson_peak


def _binomial_cdf(count: np.ndarray, mu: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """P(Y ≤ count), as an incomplete beta function."""
    inside = np.clip(count, 0, trials - 1)
    below = special.betainc(trials - inside, inside + 1, 1 - mu)
    return np.where(count < 0, 0.0, np.where(count >= trials, 1.0, below))


def _may_have_fractions(y: Array, backend: Backend) -> bool:
    return not takes_shortcuts(backend) or bool(((y > 0) & (y < 1)).any())


@dataclass(frozen=True)
class Binomial(Family):
    """Yes-or-no outcomes, or successes out of a known number of trials.

    With `sampling_weights`, each row is one outcome and only the ratios of the weights matter. A
    fit sets it where the response is binary and the weights are not whole numbers.
    """

    sampling_weights: bool = field(default=False, kw_only=True, repr=False)

    name = "binomial"
    links = ("logit", "probit", "cloglog", "cauchit", "log", "identity")
    canonical_link = "logit"
    scale_known = True
    can_separate = True
    has_trials = takes_ar = True
    mean_range = (1e-100, 1 - 2.0**-53)
    remedies: ClassVar = {"overdispersion": 'Use family="quasibinomial", or add a random effect.'}

    def __post_init__(self) -> None:
        if not isinstance(self.sampling_weights, bool):
            raise ArgumentError(
                f"sampling_weights must be True or False, not {self.sampling_weights!r}. "
                "Give the weights themselves to fit(), as weights=."
            )
        if self.sampling_weights and not self.has_likelihood:
            raise ArgumentError(
                f"The {self.name} family takes only the ratios of its weights anyway. "
                "Leave sampling_weights out."
            )

    @property
    def description(self) -> str:
        return f"{self.name}(sampling_weights=True)" if self.sampling_weights else self.name

    @property
    def has_sampling_weights(self) -> bool:
        return self.sampling_weights

    def with_sampling_weights(self) -> Self | None:
        return replace(self, sampling_weights=True) if self.has_likelihood else None

    def prepare(
        self,
        columns: Sequence[np.ndarray],
        weights: np.ndarray | None,
        name: str,
        levels: tuple[str, ...] | None,
        row_label: Callable[[int], object],
    ) -> Response:
        check = ResponseCheck(name, self.name, weights, row_label)
        if len(columns) == 2 and levels is None:
            return self._from_counts(columns, check)
        if len(columns) != 1:
            raise DataError(
                f"The {self.name} family needs two numeric columns in {name!r}: "
                "write cbind(successes, failures)."
            )
        if levels is None:
            return super().prepare(columns, weights, name, levels, row_label)
        if is_boolean(levels):
            return Response(boolean_values(columns[0], levels), weights, "True")
        if len(levels) != 2:
            raise DataError(
                f"The {self.name} family needs exactly two labels in the response {name!r}, but "
                f"it has {len(levels)} ({listed(levels)}). Recode it as the event and the rest, "
                'or use family="multinomial" or "ordinal".'
            )
        return Response(columns[0].astype(np.float64), weights, levels[1])

    def _from_counts(self, columns: Sequence[np.ndarray], check: ResponseCheck) -> Response:
        hits, misses = (check.without_unused(column, 0.0) for column in columns)
        for counts in (hits, misses):
            remedy = "Its columns are successes and failures, so check any subtraction."
            check.require(counts >= 0, counts, "counts of 0 or more", remedy)
        if self.has_likelihood:
            odd = xp_of(hits).where(is_whole(hits), misses, hits)
            check.expect_whole(odd, odd, "For other amounts use family='quasibinomial'.")
        trials = hits + misses
        y = hits / xp_of(hits).where(trials > 0, trials, 1.0)
        return Response(y, trials if check.weights is None else trials * check.weights)

    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None:
        remedy = "Code the outcome as 0 and 1, or give counts as cbind(successes, failures)."
        check.require((y >= 0) & (y <= 1), y, "values from 0 to 1", remedy)
        if not self.has_likelihood:
            return
        binary = (y == 0) | (y == 1)
        remedy = (
            "For proportions give the numbers of trials as weights=, "
            "or use family='quasibinomial' or 'beta' if there are none."
        )
        if check.weights is None:
            check.require(binary, y, "0 or 1", remedy)
        else:
            check.expect_whole(xp_of(y).where(binary, 0.0, y * check.weights), y, remedy)

    @fused
    def start(self, y: Array, w: Array, mean: float, backend: Backend) -> Array:
        # Heavy weights must not start a row so near 0 or 1 that the first step overshoots.
        trust = backend.xp.minimum(w, 10.0)
        return self.link((trust * y + min(max(mean, 0.1), 0.9)) / (trust + 1), backend)

    def variance(self, mu: Array, backend: Backend) -> Array:
        return mu * (1 - mu)

    def variance_slope(self, mu: Array, backend: Backend) -> Array:
        return 1 - 2 * mu

    @fused
    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        if self.is_canonical:
            return self._logit_working(y, eta, w, backend)[0]
        log_hit, log_miss = self.link.log_tails(eta, backend)
        return self._deviance_from_loss(y, -y * log_hit - (1 - y) * log_miss, w, backend)

    def _deviance_from_loss(self, y: Array, loss: Array, w: Array, backend: Backend) -> Array:
        """Turn the cross-entropy `loss` into the deviance, in place."""
        if _may_have_fractions(y, backend):
            loss += backend.special.xlogy(y, y) + backend.special.xlogy(1 - y, 1 - y)
            backend.xp.maximum(loss, 0.0, out=loss)
        loss *= w
        loss *= 2
        return loss

    def _logit_working(self, y: Array, eta: Array, w: Array, backend: Backend) -> Working:
        # Working with the less likely outcome keeps full precision in both tails.
        xp = backend.xp
        odds = xp.abs(eta)
        odds *= -1
        xp.exp(odds, out=odds)
        score = y - ~xp.signbit(eta)
        loss = xp.log1p(odds)
        loss -= score * eta
        denominator = odds + 1
        odds /= denominator
        score += xp.copysign(odds, eta)
        score *= w
        odds /= denominator
        odds *= w
        return self._deviance_from_loss(y, loss, w, backend), score, odds

    @fused
    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        """With h = μ′ / μ and m = μ′ / (1 − μ), the score is w (y h − (1 − y) m).

        The expected weight is w h m. Both stay finite where μ rounds to 0 or 1.
        """
        if self.is_canonical:
            return self._logit_working(y, eta, w, backend)
        hit, miss = self.link.hazards(eta, backend)
        if observed:
            bend = self.link.bend(eta, backend)[0]
            weight = (1 - y) * miss * (bend + miss) - y * hit * (bend - hit)
        else:
            weight = hit * miss
        return self.deviance(y, eta, w, backend), w * (y * hit - (1 - y) * miss), w * weight

    @fused
    def weight_slope(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        if self.is_canonical:
            return -w * self.link.slope(eta, backend) * backend.xp.tanh(eta / 2)
        hit, miss = self.link.hazards(eta, backend)
        bend, bend_slope = self.link.bend(eta, backend)
        hit_bend = hit * ((bend - hit) * (bend - 2 * hit) + bend_slope)
        miss_bend = miss * ((bend + miss) * (bend + 2 * miss) + bend_slope)
        return w * ((1 - y) * miss_bend - y * hit_bend)

    def saturated_loglik(self, y: Array, w: Array, scale: float, backend: Backend) -> Array:
        if not _may_have_fractions(y, backend):
            return backend.xp.zeros_like(y)
        # A binomial is two Poisson counts, given their sum.
        parts = poisson_peak(w * y, backend) + poisson_peak(w * (1 - y), backend)
        return parts - poisson_peak(w, backend)

    def _trials(self, w: np.ndarray, scale: float) -> np.ndarray:
        return np.ones(np.shape(w)) if self.sampling_weights else np.maximum(np.rint(w), 1.0)

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        trials = self._trials(w, scale)
        count = np.rint(y * trials)
        return _binomial_cdf(count - 1, mu, trials), _binomial_cdf(count, mu, trials)

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        trials = self._trials(w, scale)
        return rng.binomial(trials.astype(np.int64), np.clip(mu, 0, 1)) / trials

    def quantile(self, p: Any, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        def moments(mean: np.ndarray, n: np.ndarray) -> Pair:
            return n * mean, n * mean * (1 - mean)

        trials = self._trials(w, scale)
        counts = count_quantile(_binomial_cdf, moments, p, mu, trials, LINKS["logit"])
        # The data do not lie on a quasi family's lattice, so each point stands for its cell.
        margin = 0.0 if self.has_likelihood or np.ndim(p) else np.copysign(0.5, p - 0.5)
        return np.clip((counts + margin) / trials, 0, 1)

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        n = self._trials(w, scale)
        return count_crps(y * n, mu * n, -n, lambda count: _binomial_cdf(count, mu, n)) / n

    def forecast_interval(
        self, eta: np.ndarray, eta_se: np.ndarray, w: np.ndarray, noise: np.ndarray, alpha: float
    ) -> Pair:
        loose = QuasiBinomial(link=self.link).predictive_interval(
            eta, eta_se, w / noise, 1.0, alpha
        )
        if not self.has_likelihood:
            return loose
        # The mean of a single trial leaves its variance no choice.
        ends = np.where(
            w > 1, np.rint(w * loose) / w, self.predictive_interval(eta, eta_se, w, 1, alpha)
        )
        return ends[0], ends[1]


@dataclass(frozen=True)
class QuasiBinomial(QuasiFamily, Binomial):
    """Proportions with variance scale · μ (1 − μ) / weight."""

    name = "quasibinomial"

    def _trials(self, w: np.ndarray, scale: float) -> np.ndarray:
        return np.clip(np.rint(w / scale), 1.0, 1e15)
