"""Families with a linear predictor for each of several parameters."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement
from typing import Any, ClassVar, Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.backends.arrays import xp_of
from nept_gam.data import Variable
from nept_gam.errors import ArgumentError
from nept_gam.families.base import Family, Working
from nept_gam.families.fusing import fused
from nept_gam.families.links import LINKS, Link
from nept_gam.numerics.jets import Jet

LEAST_DEVIATION = (
    1e-6  # of the response's, for any row; it leaves the weights twelve digits to span
)

_PLURALS = {"sd": "standard deviations"} | {n: f"{n}s" for n in ("mean", "scale", "precision")}


@dataclass(frozen=True)
class JointFamily(Family):
    """A distribution whose K parameters each have a linear predictor, and so a formula.

    A subclass defines `predictors`, `check_response`, `guesses`, `log_density` and `information`.
    Here η is (K, n), and so is μ, which holds the parameters. The deviance of a row is
    2 (max(w, 1) · ceiling − its log density), which the fit needs to be positive.
    """

    constants: tuple[float, ...] = field(default=(), kw_only=True, repr=False)  # η, to start from
    ceiling: float = field(default=0.0, kw_only=True, repr=False)
    row_count: int = field(default=1, kw_only=True, repr=False)  # that share the `log_prior`

    links: ClassVar[tuple[str, ...]] = ("identity",)  # of the outcome, for symmetric intervals
    scale_known = couples_predictors = is_on_jets = True
    discounts_outliers = True  # so the weights' slopes are dropped along with the observed weights
    # These keep their guesses until the others have adapted, as one must that moves the support.
    fitted_last: ClassVar[tuple[int, ...]] = ()

    @property
    @abstractmethod
    def predictors(self) -> Mapping[str, str]:
        """The link of each parameter, by its name, in the order of the formulas."""

    @abstractmethod
    def guesses(self, y: Array, w: Array) -> Sequence[float]:
        """A valid constant η for each predictor, near the likeliest."""

    @abstractmethod
    def log_density(self, y: Array, eta: Sequence[Jet], w: Array, backend: Backend) -> Jet:
        """Each row's, with its weight and all its constants. It is NaN where η is impossible."""

    @abstractmethod
    def information(
        self, y: Array, eta: Sequence[Array], w: Array, backend: Backend
    ) -> Mapping[tuple[int, int], Array]:
        """Fisher's information on η, or a positive definite matrix near it.

        It has the entries (j, k) with j ≤ k that are not zero.
        """

    @property
    def pilot(self) -> Callable[[], Family] | None:
        """Makes a plain family that fits the first predictor before the rest have any fit."""
        return None

    def log_prior(self, eta: Sequence[Jet]) -> Jet | None:
        """A weak, concave one, whose mean over the rows keeps a shape from running to its limit."""
        return None

    def has_prior(self, position: int) -> bool:
        """Whether `log_prior` holds that predictor, which then cannot run away."""
        prior = self.log_prior(Jet.variables(self.constants, [position], 1, HOST))
        return prior is not None and (position,) in prior.terms

    def cautions(self, mu: np.ndarray) -> Mapping[int, str]:
        """What to tell the user of some predictors, given the parameters of some fitted rows."""
        return {}

    def highest_log_density(self, y: Array) -> float:
        """More than a fit could give these responses on average, and no less than a count's 0."""
        if bool((y == xp_of(y).rint(y)).all()):
            return 0.0
        return max(-math.log(LEAST_DEVIATION * (float(y.std()) or abs(float(y[0])))), 1.0)

    # What a model predicts.

    @property
    def outcome_names(self) -> Sequence[Any]:
        """Of the rows of `outcomes`, if there are several."""
        return ()

    @property
    def outcome_link(self) -> Link:
        """The scale on which an outcome's interval is symmetric."""
        return self.link

    def outcomes(self, mu: np.ndarray) -> np.ndarray:
        """What `predict` gives, (outcomes, n): the mean, or each class's probability."""
        return mu[:1]

    @property
    def parameter_links(self) -> list[Link]:
        return [LINKS[name] for name in self.predictors.values()]

    def nearest_mean(self, eta: np.ndarray) -> np.ndarray:
        pairs = zip(self.parameter_links, eta, strict=True)
        return np.stack([link.inverse(own, HOST) for link, own in pairs])

    def parameter_values(self, mu: np.ndarray, w: np.ndarray, scale: float) -> dict[str, Any]:
        return dict(zip(self.predictors, mu, strict=True))

    def sample(
        self, mu: np.ndarray, w: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        return self.quantile(rng.uniform(2.0**-53, 1, len(w)), mu, w, scale)

    @property
    def own_residuals(self) -> Mapping[str, Callable[..., np.ndarray]]:
        """Any more kinds, by name, each from y, μ and the weights."""
        return {}

    # Classes, for a family that `takes_labels`.

    has_thresholds: ClassVar[bool] = False  # then they are its `free_parameters`

    def for_classes(self, response: Variable, totals: np.ndarray, formula_count: int) -> Self:
        """For that response, whose classes have these `totals` of the weights."""
        raise NotImplementedError

    def class_notes(self, response: Variable, counts: np.ndarray) -> list[str]:
        """What to tell the user of the classes, which have these `counts` of rows."""
        raise NotImplementedError

    @property
    def class_totals(self) -> np.ndarray:
        """As `for_classes` was given them."""
        return np.empty(0)

    @property
    def mixing(self) -> np.ndarray | None:
        """If one formula serves all the predictors: the map from exchangeable contrasts to η."""
        return None

    def over_contrasts(self) -> Self:
        """With those contrasts for predictors."""
        raise NotImplementedError

    def over_thresholds(self) -> "JointFamily":
        """With the lower and the upper end of each row's class as two more predictors."""
        raise NotImplementedError

    # The fit.

    @property
    def links_text(self) -> str:
        return ", ".join(f"{link} link for {name}" for name, link in self.predictors.items())

    def formula_positions(self, count: int) -> Sequence[int | None]:
        """For each predictor, which of the `count` formulas it has. None makes it a constant."""
        if count > len(self.predictors):
            raise ArgumentError(
                f"The {self.name} family takes up to {len(self.predictors)} formulas, for "
                f"{', '.join(self.predictors)}. The list has {count}."
            )
        return [k if k < count else None for k in range(len(self.predictors))]

    def prefix(self, position: int) -> str:
        """What stands before the labels of that predictor's terms."""
        return f"{list(self.predictors)[position]}: " if position else ""

    def scale_name(self, position: int) -> str:
        """What that predictor's terms add to."""
        name, link = list(self.predictors.items())[position]
        return name if link == "identity" else f"{link} {name}"

    def ratio_name_of(self, position: int) -> str | None:
        """As `ratio_name`, for that predictor."""
        name, link = list(self.predictors.items())[position]
        if link != "log":
            return {"logit": "odds ratio", "cloglog": "hazard ratio"}.get(link)
        if self.is_count and not position:
            return "rate ratio"
        return f"ratio of {_PLURALS.get(name, f'values of {name}')}"

    @property
    def is_canonical(self) -> bool:
        return False

    def over_predictors(self) -> Self:
        return self

    def started(self, y: np.ndarray, w: np.ndarray | None) -> Self:
        constants = tuple(map(float, self.guesses(y, xp_of(y).ones(len(y)) if w is None else w)))
        return replace(self, constants=constants, ceiling=self.highest_log_density(y))

    @fused
    def loglik(self, y: Array, eta: Array, w: Array, scale: float, backend: Backend) -> Array:
        return self.log_density(y, self._variables(eta, backend, (), 0), w, backend).value

    @fused
    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        return self._deviance(self._series(y, eta, w, backend, (), 0).value, w, backend)

    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        every = range(len(self.predictors))
        deviance, score, weights = self.among(y, eta, w, backend, observed, every)
        return deviance, _stacked(score, y, backend), _stacked(weights, y, backend)

    def weight_slope(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        every = range(len(self.predictors))
        return _stacked(self.slopes_among(y, eta, w, backend, every), y, backend)

    @fused
    def among(
        self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool, own: Sequence[int]
    ) -> Working:
        """As `working`, for the predictors `own`, in nested lists that may hold plain numbers."""
        series = self._series(y, eta, w, backend, own, 1 + observed)
        pairs = [(j, k) for j in own for k in own if j <= k]
        if observed:
            entries = {pair: -series.derivative(*pair) for pair in pairs}
        else:
            expected = self.information(y, self._apart(eta, backend), w, backend)
            entries = {pair: expected.get(pair, 0.0) for pair in pairs}
            if prior := self.log_prior(self._variables(eta, backend, own, 2)):
                for pair in (pair for pair in pairs if pair in prior.terms):
                    entries[pair] = entries[pair] - prior.derivative(*pair) / self.row_count
        weights = [[entries[min(j, k), max(j, k)] for k in own] for j in own]
        return self._deviance(series.value, w, backend), list(map(series.derivative, own)), weights

    @fused
    def slopes_among(
        self, y: Array, eta: Array, w: Array, backend: Backend, own: Sequence[int]
    ) -> list[list[list[Array]]]:
        series = self._series(y, eta, w, backend, own, 3)
        triples: Iterable[tuple[int, ...]] = combinations_with_replacement(own, 3)
        slopes = {each: -series.derivative(*each) for each in triples}
        return [[[slopes[tuple(sorted((i, j, k)))] for k in own] for j in own] for i in own]

    def _deviance(self, loglik: Array, w: Array, backend: Backend) -> Array:
        return 2 * (backend.xp.maximum(w, 1.0) * self.ceiling - loglik)

    def _series(
        self, y: Array, eta: Array, w: Array, backend: Backend, varied: Sequence[int], order: int
    ) -> Jet:
        variables = self._variables(eta, backend, varied, order)
        density, prior = self.log_density(y, variables, w, backend), self.log_prior(variables)
        return density if prior is None else density + prior / self.row_count

    def _variables(
        self, eta: Array, backend: Backend, varied: Sequence[int], order: int
    ) -> list[Jet]:
        return Jet.variables(self._apart(eta, backend), varied, order, backend)

    def _apart(self, eta: Array, backend: Backend) -> list[Array]:
        return backend.deferred([eta[k] for k in range(len(self.predictors))])


def _stacked(nested: Any, like: Array, backend: Backend) -> Array:
    """Nested lists of rows and of plain numbers as one array."""
    shape, inner = list[int](), nested
    while isinstance(inner, list):
        shape, inner = [*shape, len(inner)], inner[0]
    whole = backend.xp.empty((*shape, len(like)))
    for place in np.ndindex(*shape):
        entry = nested
        for index in place:
            entry = entry[index]
        whole[place] = entry
    return whole
