"""What every family provides, and the algebra that exponential dispersion families share."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.errors import ArgumentError, DataError, check_choice
from nept_gam.families.links import LINKS, Link
from nept_gam.families.quantiles import mixture_interval
from nept_gam.families.response import Response, ResponseCheck, boolean_values, is_boolean, listed

Derivatives = tuple[float, np.ndarray, np.ndarray]
Pair = tuple[np.ndarray, np.ndarray]
Working = tuple[Array, Array, Array]


class _LinkField:
    """A field that is given as a link's name and read as the link."""

    def __get__(self, family: "Family", owner: type) -> Link:
        # Read from the class, this gives the field's default.
        return None if family is None else family.__dict__["link"]

    def __set__(self, family: "Family", value: Any) -> None:
        name = value.name if isinstance(value, Link) else value
        name = family.links[0] if name is None else name
        if isinstance(name, str) and name in LINKS and name not in family.links:
            raise ArgumentError(
                f"The {family.name} family cannot take the {name} link. "
                f"Choose from {', '.join(map(repr, family.links))}."
            )
        check_choice("link", name, family.links)
        family.__dict__["link"] = LINKS[name]


@dataclass(frozen=True)
class Family(ABC):
    """A distribution for the response, with a link from its mean to the linear predictor.

    Methods that take a `backend` work on a chunk of device arrays: the response `y`, the linear
    predictor `eta` and the prior weights `w`. The others take host arrays.
    """

    _: KW_ONLY
    link: _LinkField = _LinkField()

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]  # those allowed; the first is the default
    canonical_link: ClassVar[str | None] = None
    scale_known: ClassVar[bool] = False
    has_likelihood: ClassVar[bool] = True
    has_erratic_weights: ClassVar[bool] = False  # then λ moves warily, ignoring their slopes
    discounts_outliers: ClassVar[bool] = False  # in its cautious weights
    can_separate: ClassVar[bool] = False  # inputs may part the outcomes, leaving no deviance at all
    scale_shapes_distribution: ClassVar[bool] = False  # then it is the likelihood's, not Pearson's
    # With K > 1 linear predictors, η and the score are (K, n). The weights are (K, K, n), or only
    # their diagonal, (K, n), if the predictors share no information.
    predictor_count: ClassVar[int] = 1
    couples_predictors: ClassVar[bool] = False
    is_restricted: ClassVar[bool] = False  # whether it has a `restriction`
    mean_range: ClassVar[tuple[float, float]] = (1e-100, 1e100)

    @property
    def is_linear(self) -> bool:
        """Whether one weighted least-squares fit is the answer."""
        return False

    @property
    def is_location(self) -> bool:
        """Whether a constant added to the response moves only the intercept."""
        return False

    @property
    def quantile_level(self) -> float | None:
        """Of a family that models one quantile, and so states no distribution."""
        return None

    @property
    def score_error(self) -> Array | float | None:
        """A standard error that all rows' scores share, for unit weight, from a tuned loss."""
        return None

    @property
    def is_canonical(self) -> bool:
        """Whether the observed weights equal the expected ones."""
        return self.link.name == self.canonical_link

    @property
    def description(self) -> str:
        return self.name

    def on(self, columns: Mapping[str, Array]) -> Self:
        """This family for some rows, of which it may need more than y, η and the weights."""
        return self

    def prepare(
        self,
        columns: Sequence[np.ndarray],
        weights: np.ndarray | None,
        name: str,
        levels: tuple[str, ...] | None,
        row_label: Callable[[int], object],
    ) -> Response:
        """Check the response. With `levels`, its one column holds positions in them."""
        if len(columns) != 1:
            raise DataError(
                f"The response {name!r} has {len(columns)} columns, but the {self.name} family "
                "takes one. For counts of successes and failures use family='binomial'."
            )
        if levels is not None and not is_boolean(levels):
            raise DataError(
                f"The response {name!r} holds labels ({listed(levels)}), but the {self.name} "
                "family needs numbers. Convert it, or use family='binomial' for two labels."
            )
        check = ResponseCheck(name, self.name, weights, row_label)
        values = columns[0] if levels is None else boolean_values(columns[0], levels)
        y = check.without_unused(values, 0.5)
        self.check_response(y, check)
        return Response(y, weights)

    @abstractmethod
    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None: ...

    @abstractmethod
    def start(self, y: Array, w: Array, mean: float, backend: Backend) -> Array:
        """A valid linear predictor to start from, given the weighted `mean` of all of y."""

    @abstractmethod
    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        """Each row's deviance; not finite where `eta` is invalid."""

    @abstractmethod
    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        """Each row's deviance D, score −½ ∂D/∂η, and weight ½ ∂²D/∂η² or its expectation."""

    def restriction(
        self, y: Array, eta: Array, w: Array, variances: Array, backend: Backend
    ) -> Array:
        """What REML adds to each row's ∂D/∂η, where one predictor is another's variance.

        `variances` are those of η, in the shape of the weights.
        """
        raise NotImplementedError

    def standardised(self, y: Array, eta: Array, w: Array, backend: Backend) -> tuple[Array, Array]:
        """The residual z that `ar` correlates, and −∂z/∂η. z² must be part of the deviance."""
        raise NotImplementedError

    def cautious_working(self, y: Array, eta: Array, w: Array, backend: Backend) -> Working:
        """As `working`, with positive weights that lead toward the optimum from far away."""
        return self.working(y, eta, w, backend, False)

    @abstractmethod
    def weight_slope(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        """The derivative of the observed weight with respect to η."""

    @abstractmethod
    def variance(self, mu: Array, backend: Backend) -> Array:
        """V(μ), where var(y) = scale · V(μ) / w."""

    def weighted_variance(self, mu: np.ndarray, w: np.ndarray) -> np.ndarray:
        """The variance of an observation of weight w, over the scale."""
        return self.variance(mu, HOST) / w

    @abstractmethod
    def variance_slope(self, mu: Array, backend: Backend) -> Array: ...

    def loglik(self, y: Array, eta: Array, w: Array, scale: float, backend: Backend) -> Array:
        """Each row's log-likelihood."""
        deviance = self.deviance(y, eta, w, backend)
        return self.saturated_loglik(y, w, scale, backend) - deviance / (2 * scale)

    @abstractmethod
    def saturated_loglik(self, y: Array, w: Array, scale: float, backend: Backend) -> Array:
        """Each row's log-likelihood where its deviance is zero."""

    @property
    def free_parameters(self) -> np.ndarray:
        """The estimated parameters other than the scale, on an unconstrained scale."""
        return np.empty(0)

    @property
    def parameter_bounds(self) -> Pair:
        return np.empty(0), np.empty(0)

    def weight_parts(self, vector: np.ndarray) -> np.ndarray:
        """How each free parameter, at `vector`, acts on the log of the working weights.

        Row 0 is what it adds alike to all of them, and so is a unit. Row 1 is a function of it in
        which they are nearly linear.
        """
        return np.array([np.zeros(len(vector)), vector])

    def with_parameters(self, vector: np.ndarray) -> Self:
        return self

    def started(self, y: np.ndarray, w: np.ndarray | None) -> Self:
        """This family with starting values for its estimated parameters."""
        return self

    @property
    def log_weight_unit(self) -> float:
        """A search over the parameters keeps the scale and λ constant in this unit."""
        return float(self.weight_parts(self.free_parameters)[0].sum())

    def likelihood_derivatives(
        self, y: Array, eta: Array, w: Array, scale: float, backend: Backend, copies: Array = None
    ) -> Derivatives:
        """The sum of `loglik` over `copies` of each row, with its gradient and Hessian at fixed η.

        They are with respect to the free parameters and then, unless it is known, the log
        scale less `log_weight_unit`.
        """
        misfit = total(self.deviance(y, eta, w, backend), backend, copies) / (2 * scale)
        value = total(self.saturated_loglik(y, w, scale, backend), backend, copies) - misfit
        if self.scale_known:
            return value, np.empty(0), np.empty((0, 0))
        first, second = self._saturated_slopes(w, scale, backend, copies)
        return value, np.array([first + misfit]), np.array([[second - misfit]])

    def _saturated_slopes(
        self, w: Array, scale: float, backend: Backend, copies: Array
    ) -> tuple[float, float]:
        """Two derivatives of the sum of `saturated_loglik` with respect to log scale."""
        return -total(w > 0, backend, copies) / 2, 0.0

    @abstractmethod
    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        """P(Y < y) and P(Y ≤ y)."""

    @abstractmethod
    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        """One draw of the response for each mean."""

    @abstractmethod
    def quantile(self, p: float, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray: ...

    def predictive_interval(
        self, eta: np.ndarray, eta_se: np.ndarray, w: np.ndarray, scale: float, alpha: float
    ) -> Pair:
        """A central 1 − `alpha` interval for a new observation, with η's uncertainty included."""
        eta, eta_se, w = np.broadcast_arrays(eta, eta_se, w)
        known = np.isfinite(eta) & np.isfinite(eta_se) & (w > 0)
        low, high, used = np.full(eta.shape, np.nan), np.full(eta.shape, np.nan), w[known]
        with np.errstate(all="ignore"):
            low[known], high[known] = mixture_interval(
                lambda p, mu: self.quantile(p, mu, used, scale),
                self.nearest_mean,
                eta[known],
                eta_se[known],
                max(alpha, 1e-15),
            )
        return low, high

    def nearest_mean(self, eta: np.ndarray) -> np.ndarray:
        """The mean at `eta`, moved to the edge of the family's range if it lies beyond."""
        low, high = self.mean_range
        if self.link.needs_positive_eta or (self.link.name == "inverse" and low > 0):
            eta = np.maximum(eta, 1e-100)
        return np.clip(self.link.inverse(eta, HOST), low, high)

    def mean(self, eta: Array, backend: Backend) -> Array:
        """The mean at `eta`, or NaN where that is invalid."""
        mu = self.link.inverse(eta, backend)
        if self.link.name != "log" and (self.link.needs_positive_eta or self.mean_range[0] > 0):
            return backend.xp.where(eta > 0, mu, np.nan)
        return mu


class DispersionFamily(Family):
    """A family whose score is w (y − μ) μ′ / V(μ)."""

    @abstractmethod
    def unit_deviance(self, y: Array, mu: Array, backend: Backend) -> Array: ...

    @abstractmethod
    def log_variance_slopes(self, mu: Array) -> tuple[Array | float, Array | float]:
        """The first two derivatives of log V(μ)."""

    def variance_slope(self, mu: Array, backend: Backend) -> Array:
        return self.variance(mu, backend) * self.log_variance_slopes(mu)[0]

    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        return w * self.unit_deviance(y, self.mean(eta, backend), backend)

    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        mu = self.mean(eta, backend)
        slope = mu if self.link.name == "log" else self.link.slope(eta, backend)
        gain = w * slope / self.variance(mu, backend)
        score, weight = gain * (y - mu), gain * slope
        if observed and not self.is_canonical:
            bend = self.link.bend(eta, backend)[0]
            weight -= score * (bend - slope * self.log_variance_slopes(mu)[0])
        return w * self.unit_deviance(y, mu, backend), score, weight

    def weight_slope(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        mu, slope = self.mean(eta, backend), self.link.slope(eta, backend)
        bend, bend_slope = self.link.bend(eta, backend)
        gain = w * slope / self.variance(mu, backend)
        if self.is_canonical:
            return gain * slope * bend
        first, second = self.log_variance_slopes(mu)
        growth = bend - slope * first  # d log(gain) / dη
        growth_slope = bend_slope - slope * (bend * first + slope * second)
        return gain * (slope * (bend + 2 * growth) - (y - mu) * (growth**2 + growth_slope))


def total(rows: Array, backend: Backend, copies: Array = None) -> float:
    return float(backend.to_host((rows if copies is None else rows * copies).sum()))


def shared_weight(w: Array, backend: Backend) -> Array:
    """`w` with 1 in the place of 0, cut to its first entry where all are equal."""
    if total(w[:1], backend) > 0 and total(w != w[:1], backend) == 0:
        return w[:1]
    return backend.xp.where(w > 0, w, 1.0)


def half_log_precision(w: Array, scale: float, backend: Backend, shift: Array = 0.0) -> Array:
    """½ (log(w / scale) − shift), and zero for rows of weight zero."""
    xp = backend.xp
    return xp.where(w > 0, (xp.log(xp.where(w > 0, w, 1.0) / scale) - shift) / 2, 0.0)


def checked_parameter(name: str, value: object, low: float, high: float = math.inf) -> float:
    """`value` as a float, if it lies strictly between `low` and `high`."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not low < (number := float(value)) < high:  # type: ignore[arg-type]
        allowed = f"above {low:g}" if high == math.inf else f"strictly between {low:g} and {high:g}"
        raise ArgumentError(
            f"{name} must be a number {allowed}, or None to estimate it; got {value!r}."
        )
    return number
