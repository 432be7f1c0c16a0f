"""What every family provides, with a default for all but three methods."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import pandas as pd

from nept_gam.backends import HOST, Array, Backend
from nept_gam.data import Variable
from nept_gam.errors import ArgumentError, DataError, FormulaError, check_choice, warn
from nept_gam.families.crps import crps_from_quantiles
from nept_gam.families.differences import STEP, gradient_and_hessian, slopes
from nept_gam.families.fusing import fused
from nept_gam.families.links import LINKS, Link
from nept_gam.families.quantiles import mixture_interval
from nept_gam.families.response import Response, ResponseCheck, boolean_values, is_boolean, listed
from nept_gam.formula.surv import Surv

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

    A subclass defines `check_response`, `deviance` and `working`. The rest has defaults, and
    `DispersionFamily` and `DensityFamily` derive the last two from simpler functions.

    Methods that take a `backend` work on a chunk of device arrays: the response `y`, the linear
    predictor `eta` and the prior weights `w`. The others take host arrays.
    """

    _: KW_ONLY
    link: _LinkField = _LinkField()

    links: ClassVar[tuple[str, ...]] = ("log",)  # those allowed; the first is the default
    canonical_link: ClassVar[str | None] = None
    mean_range: ClassVar[tuple[float, float]] = (1e-100, 1e100)  # a cube stays finite and above 0
    scale_known: ClassVar[bool] = False
    scale_shapes_distribution: ClassVar[bool] = False  # then it is the likelihood's, not Pearson's
    has_erratic_weights: ClassVar[bool] = False  # then λ moves warily, ignoring their slopes
    discounts_outliers: ClassVar[bool] = False  # in its cautious weights
    can_separate: ClassVar[bool] = False  # inputs may part the outcomes, leaving no deviance at all
    is_normal: ClassVar[bool] = False  # y − μ is normal, with variance scale / w
    is_count: ClassVar[bool] = False  # y counts events, with no upper limit
    has_trials: ClassVar[bool] = False  # y is the share of successes in w trials
    takes_ar: ClassVar[bool] = False  # as a working correlation; `quantile` then takes a p a row
    has_saturated_deviance: ClassVar[bool] = True  # so a row that is fitted exactly has none
    is_censored: ClassVar[bool] = False  # the response is Surv(), so a weight follows the outcome
    has_risk_sets: ClassVar[bool] = False  # rows count only against each other: no intercept
    models_spread: ClassVar[bool] = False  # with its second predictor
    takes_labels: ClassVar[bool] = False  # the response is read as classes, even if it has numbers
    has_order: ClassVar[bool] = True  # so that the response has quantiles
    is_fused: ClassVar[bool] = True  # its arithmetic is all row by row, as `fused` needs
    heavier: ClassVar[str] = ""  # the name of a family for the same responses, with heavier tails
    remedies: ClassVar[Mapping[str, str]] = {}  # what to try when the check of that name fails
    # With K > 1 linear predictors, η and the score are (K, n). The weights are (K, K, n), or only
    # their diagonal, (K, n), if the predictors share no information. Their slope is (K, …) of that.
    couples_predictors: ClassVar[bool] = False
    is_part: ClassVar[bool] = False  # one of them alone, which states no distribution
    integrates_first: ClassVar[bool] = False  # so that a spread allows for the mean's edf
    is_on_jets: ClassVar[bool] = False  # its arithmetic is long, and each row's is its own
    is_restricted: ClassVar[bool] = False  # whether it has a `restriction`

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def description(self) -> str:
        return self.name

    @property
    def links_text(self) -> str:
        return f"{self.link.name} link"

    @property
    def ratio_name(self) -> str | None:
        """What exp() of a difference in the linear predictor is, if it is anything."""
        if self.has_trials and self.link.name in ("log", "cloglog"):
            return "risk ratio" if self.link.name == "log" else "hazard ratio"
        of_means = "rate ratio" if self.is_count else "ratio of means"
        return {"log": of_means, "logit": "odds ratio"}.get(self.link.name)

    @property
    def tuning(self) -> dict[str, float]:
        """What a fit has chosen besides the parameters, as a summary names it."""
        return {}

    def matches(self, other: "Family") -> bool:
        """Whether the two differ at most in their estimates."""
        counts = len(self.free_parameters), len(other.free_parameters)
        is_alike = (self.name, self.link, counts[0]) == (other.name, other.link, counts[1])
        return is_alike and (counts[0] > 0 or self.description == other.description)

    def defines(self, method: str) -> bool:
        """Whether this family has its own version of an optional method, such as "cdf"."""
        return getattr(type(self), method) is not getattr(Family, method)

    @property
    def has_likelihood(self) -> bool:
        return self.defines("saturated_loglik") or self.defines("loglik")

    @property
    def has_zeros(self) -> bool:
        """Whether a response of exactly zero has a chance above zero."""
        return self.is_count or self.has_trials

    @property
    def has_sampling_weights(self) -> bool:
        """Whether each row is one outcome of a survey, though its weight could count trials."""
        return False

    def with_sampling_weights(self) -> Self | None:
        """That form of this family, where the two meanings of a weight give different fits."""
        return None

    def over_predictors(self) -> "Family | None":
        """Its form as a `JointFamily`, if a list of formulas can model more than its mean."""
        return None

    @property
    def is_linear(self) -> bool:
        """Whether one weighted least-squares fit is the answer."""
        return False

    @property
    def is_location(self) -> bool:
        """Whether a constant added to the response moves only the intercept."""
        return False

    @property
    def is_canonical(self) -> bool:
        """Whether the observed weights equal the expected ones."""
        return self.link.name == self.canonical_link

    @property
    def quantile_level(self) -> float | None:
        """Of a family that models one quantile, and so states no distribution."""
        return None

    @property
    def score_error(self) -> Array | float | None:
        """A standard error that all rows' scores share, for unit weight, from a tuned loss."""
        return None

    @property
    def best_constant(self) -> float | None:
        """What the model with no terms adds to the offset, if the fit has found that already."""
        return None

    @property
    def group_count(self) -> int:
        """Of the groups that have unknowns of their own, which a sample of rows must estimate."""
        return 0

    # The response.

    def check_form(self, surv: Surv | None) -> None:
        """Refuse the wrong kind of response, before any row is read."""
        if surv is not None:
            raise FormulaError(
                f'The response {surv.name} needs family="cox" or family="censored_normal", and '
                f"the family is {self.name}."
            )

    def for_response(self, surv: Surv | None, variables: Mapping[str, Variable]) -> Self:
        """With what it must know of all the rows before it can `prepare` any."""
        return self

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
    def check_response(self, y: np.ndarray, check: ResponseCheck) -> None:
        """Refuse impossible values, with `check.require`."""

    def check_variety(self, y: Array, w: Array | None, name: str) -> None:  # noqa: B027
        """Refuse a response that leaves nothing to learn. These are the rows that start the fit."""

    def decoded(self, table: pd.DataFrame) -> pd.DataFrame:
        """Responses as the family takes them, in the user's own terms."""
        return table

    # The mean.

    def mean(self, eta: Array, backend: Backend) -> Array:
        """The mean at `eta`, or NaN where that is invalid."""
        mu = self.link.inverse(eta, backend)
        if not self.link.is_unitless and (self.link.needs_positive_eta or self.mean_range[0] > 0):
            return backend.xp.where(eta > 0, mu, np.nan)
        return mu

    def nearest_mean(self, eta: np.ndarray) -> np.ndarray:
        """The mean at `eta`, moved to the edge of the family's range if it lies beyond."""
        low, high = self.mean_range
        if self.link.needs_positive_eta or (self.link.name == "inverse" and low > 0):
            eta = np.maximum(eta, 1e-100)
        return np.clip(self.link.inverse(eta, HOST), low, high)

    def link_residuals(self, y: np.ndarray, eta: np.ndarray, w: np.ndarray) -> np.ndarray:
        """How far η would have to move, to first order, to fit each row exactly."""
        return (y - self.link.inverse(eta, HOST)) / self.link.slope(eta, HOST)

    @fused
    def start(self, y: Array, w: Array, mean: float, backend: Backend) -> Array:
        """A valid linear predictor to start from, given the weighted `mean` of all of y."""
        return self.link(0.75 * y + (0.25 * mean or 0.1), backend)

    # The fit of the coefficients.

    @abstractmethod
    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        """Each row's deviance; not finite where `eta` is invalid."""

    @abstractmethod
    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        """Each row's deviance D, score −½ ∂D/∂η, and weight ½ ∂²D/∂η² or its expectation."""

    def restriction(self, eta: Array, leverages: Array, backend: Backend) -> Array:
        """What REML adds to each row's ∂D/∂η, given its leverage on the first predictor."""
        raise NotImplementedError

    def standardised(self, y: Array, eta: Array, w: Array, backend: Backend) -> tuple[Array, Array]:
        """The residual z that `ar` correlates, and the mean of −∂z/∂η. By default, Pearson's."""
        mu = self.mean(eta, backend)
        roots = backend.xp.sqrt(w / backend.xp.maximum(self.variance(mu, backend), 1e-300))
        return roots * (y - mu), roots * self.link.slope(eta, backend)

    @fused
    def cautious_working(self, y: Array, eta: Array, w: Array, backend: Backend) -> Working:
        """As `working`, with positive weights that lead toward the optimum from far away."""
        return self.working(y, eta, w, backend, False)

    @fused
    def weight_slope(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        """The derivative of the observed weight with respect to η; by default, a difference."""
        expected = self.working(y, eta, backend.xp.ones_like(w), backend, False)[2]
        step = self.difference_step(eta, expected, backend)
        up, down = (self.working(y, eta + move, w, backend, True)[2] for move in (step, -step))
        return (up - down) / (2 * step)

    def traced_slope(self, y: Array, eta: Array, w: Array, forms: Array, backend: Backend) -> Array:
        """The derivative in each η of the observed weights times `forms`, summed over entries."""
        slopes = forms * self.weight_slope(y, eta, w, backend)
        return slopes.reshape(*eta.shape[:-1], -1, len(y)).sum(-2)

    def difference_step(self, eta: Array, information: Array, backend: Backend) -> Array:
        """A small share of the noise in η, or of its distance from the edge of the mean's range."""
        xp, (low, high) = backend.xp, self.mean_range
        mu, slope = self.mean(eta, backend), abs(self.link.slope(eta, backend))
        reach = xp.minimum(information**-0.5, xp.minimum(mu - low, high - mu) / slope)
        return xp.fmax(STEP * reach, 1e-10 * abs(eta))  # rounding would swallow a shorter one

    def variance(self, mu: Array, backend: Backend) -> Array:
        """V(μ), where var(y) = scale · V(μ) / w."""
        self._refuse("variance", "Pearson residuals and no estimate of a scale")

    def weighted_variance(self, mu: np.ndarray, w: np.ndarray) -> np.ndarray:
        """The variance of an observation of weight w, over the scale."""
        return self.variance(mu, HOST) / w

    def log_variance_slopes(self, mu: Array, backend: Backend) -> tuple[Array, Array]:
        """The first two derivatives of log V(μ); by default, differences."""
        xp = backend.xp
        room = xp.maximum(xp.minimum(abs(mu), self.mean_range[1] - mu), 1e-100)
        return slopes(lambda move: xp.log(self.variance(mu + move, backend)), STEP * room)[1:]

    def variance_slope(self, mu: Array, backend: Backend) -> Array:
        return self.variance(mu, backend) * self.log_variance_slopes(mu, backend)[0]

    # The likelihood, and the parameters that it estimates.

    @fused
    def loglik(self, y: Array, eta: Array, w: Array, scale: float, backend: Backend) -> Array:
        """Each row's log-likelihood."""
        deviance = self.deviance(y, eta, w, backend)
        return self.saturated_loglik(y, w, scale, backend) - deviance / (2 * scale)

    def saturated_loglik(self, y: Array, w: Array, scale: float, backend: Backend) -> Array:
        """Each row's highest log-likelihood over μ, weight included. The deviance is zero there.

        The default serves a family with no likelihood: it is the part that depends on the scale in
        the extended quasi-likelihood (Nelder and Pregibon, 1987).
        """
        if self.scale_known:
            return backend.xp.zeros_like(y)
        return half_log_precision(w, scale, backend)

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

    @fused
    def likelihood_derivatives(
        self, y: Array, eta: Array, w: Array, scale: float, backend: Backend, copies: Array = None
    ) -> Derivatives:
        """The sum of `loglik` over `copies` of each row, with its gradient and Hessian at fixed η.

        They are with respect to the free parameters and then, unless it is known, the log
        scale less `log_weight_unit`. By default they are differences.
        """
        free = self.free_parameters
        size = len(free) + (not self.scale_known)

        def moved(move: np.ndarray) -> float:
            family = self.with_parameters(free + move[: len(free)])
            growth = move[len(free) :] + family.log_weight_unit - self.log_weight_unit
            rows = family.loglik(y, eta, w, scale * math.exp(growth.sum()), backend)
            return total(rows, backend, copies)

        return moved(np.zeros(size)), *gradient_and_hessian(moved, size)

    # The distribution of an observation, which no fit needs.

    def parameter_values(self, mu: np.ndarray, w: np.ndarray, scale: float) -> dict[str, Any]:
        """Everything that sets a row's distribution, by name."""
        if self.is_normal:
            return {"mean": mu, "sd": np.sqrt(scale / w)}
        return {"mean": mu} | ({} if self.scale_known else {"scale": scale / w})

    def cdf(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> Pair:
        """P(Y < y) and P(Y ≤ y)."""
        self._refuse("cdf", "quantile residuals")

    def quantile(self, p: Any, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        """The least y with P(Y ≤ y) ≥ `p`, which is a number unless the default `sample` asks."""
        self._refuse("quantile", "draws and no intervals for new observations")

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        """One draw of the response for each mean; by default, its quantile at a uniform level."""
        return self.quantile(rng.uniform(2.0**-53, 1, np.shape(mu)), mu, w, scale)

    def crps(self, y: np.ndarray, mu: np.ndarray, w: np.ndarray, scale: float) -> np.ndarray:
        """Each row's continuous ranked probability score; by default, from 81 quantiles."""
        return crps_from_quantiles(lambda p: self.quantile(p, mu, w, scale), y)

    def predictive_interval(
        self, eta: np.ndarray, eta_se: np.ndarray, w: np.ndarray, scale: float, alpha: float
    ) -> Pair:
        """A central 1 − `alpha` interval for a new observation, with η's uncertainty included."""
        eta, eta_se, w = np.broadcast_arrays(eta, eta_se, w)
        known = np.isfinite(eta) & np.isfinite(eta_se) & (w > 0)
        low, high, used = np.full(eta.shape, np.nan), np.full(eta.shape, np.nan), w[known]
        if not self.defines("quantile"):
            warn(
                f"The {self.name} family has no quantile() method, so the intervals for new "
                "observations are NaN. Those for the mean are not affected."
            )
            return low, high
        with np.errstate(all="ignore"):
            low[known], high[known] = mixture_interval(
                lambda p, mu: self.quantile(p, mu, used, scale),
                self.nearest_mean,
                eta[known],
                eta_se[known],
                max(alpha, 1e-15),
            )
        return low, high

    def forecast_interval(
        self, eta: np.ndarray, eta_se: np.ndarray, w: np.ndarray, noise: np.ndarray, alpha: float
    ) -> Pair:
        """As `predictive_interval`, where the variance is `noise` times V(μ) / w."""
        return self.predictive_interval(eta, eta_se, w / noise, 1.0, alpha)

    def _refuse(self, method: str, results: str) -> NoReturn:
        """Say that `results` need an optional method that this family lacks."""
        raise ArgumentError(
            f"The {self.name} family has no {method}() method, so it gives no {results}. "
            f"Define it in {type(self).__name__}."
        )


def total(rows: Array, backend: Backend, copies: Array = None) -> float:
    return float(backend.to_host((rows if copies is None else rows * copies).sum()))


def totals(rows: Sequence[Array], backend: Backend, copies: Array = None) -> list[float]:
    counted = backend.together(*(each if copies is None else each * copies for each in rows))
    return [float(each.sum()) for each in counted]


def takes_shortcuts(backend: Backend) -> bool:
    """Whether to look at the rows for a way to save arithmetic. A GPU would only wait for that."""
    return backend.name == "cpu"


def shared_weight(w: Array, backend: Backend) -> Array:
    """`w` with 1 in the place of 0, perhaps cut to its first entry where all are equal."""
    if takes_shortcuts(backend) and total(w[:1], backend) > 0 and total(w != w[:1], backend) == 0:
        return w[:1]
    return backend.xp.where(w > 0, w, 1.0)


def half_log_precision(w: Array, scale: float, backend: Backend, shift: Array = 0.0) -> Array:
    """½ (log(w / scale) − shift), and zero for rows of weight zero."""
    xp = backend.xp
    return xp.where(w > 0, (xp.log(xp.where(w > 0, w, 1.0) / scale) - shift) / 2, 0.0)
