"""Some or all of the fitted rows, with the residuals that the checks work on."""

from functools import cached_property

import numpy as np
import pandas as pd

from nept_gam.backends import HOST
from nept_gam.data.keys import COPIES, OFFSET
from nept_gam.design.terms import Term
from nept_gam.design.training import Training
from nept_gam.diagnostics.finding import NOTABLE_SHARE, SIGNIFICANCE
from nept_gam.families.censoring import CensoredFamily
from nept_gam.inference.prediction import Predictor
from nept_gam.inference.simulation import quantile_residuals
from nept_gam.model.fitted import Fitted

_RATIO_LINKS = ("log", "logit", "probit", "cloglog")
_EVEN_VARIANCE = 0.16  # of a count whose quantile residual is half due to it and half drawn
_DRAWS = 200  # they give a leverage to within a tenth of itself


class CheckedRows:
    """The rows of `training` at `positions`. `eta` is the linear predictor of all its rows."""

    def __init__(
        self, fitted: Fitted, training: Training, eta: np.ndarray, positions: np.ndarray | slice
    ) -> None:
        self.fitted, self.scale = fitted, fitted.posterior.scale
        self.columns = {k: each[positions] for k, each in training.columns.items() if k != COPIES}
        self.family = fitted.family.on(self.columns)
        self.y, self.eta = training.y[positions], eta[positions]
        self.prior_weights = np.ascontiguousarray(training.weights[positions])
        self.count = len(self.y)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.family.nearest_mean(self.eta)

    @cached_property
    def _is_whole(self) -> bool:
        return bool((self.y == np.rint(self.y)).all())

    @property
    def is_binary(self) -> bool:
        return self.family.has_trials and self._is_whole

    @property
    def is_discrete(self) -> bool:
        """Whether the family counts events or successes, and says how much they vary."""
        family = self.family
        return (family.is_count or family.has_trials) and family.defines("variance")

    @cached_property
    def _is_rate(self) -> bool:
        """Whether the response is a count over its weight."""
        counts = self.y * self.prior_weights
        return not self._is_whole and np.allclose(counts, np.rint(counts))

    @cached_property
    def is_follow_up(self) -> bool:
        """Whether the rows are spells with at most one event, as in a piecewise exponential model.

        An event cuts its spell short, so the likelihood is Poisson's but the scatter is not.
        """
        events = self.y * self.prior_weights if self._is_rate else self.y
        has_exposure = self._is_rate or np.ptp(self.columns.get(OFFSET, 0.0)) > 0
        return self.family.has_risk_sets or bool(
            self.family.is_count and has_exposure and np.isin(events.round(6), (0, 1)).all()
        )

    @property
    def has_distribution(self) -> bool:
        """Whether the family states each row's distribution. A quasi-family, for one, does not."""
        if not (self.family.has_likelihood and self.family.defines("cdf")) or self.is_follow_up:
            return False
        if self.family.has_trials:
            return self._is_whole or self._is_rate
        return self._is_whole or not self.family.is_count

    @cached_property
    def weights(self) -> np.ndarray:
        """Those that divide a row's variance. Weights on whole outcomes only repeat a row."""
        counted = self.is_binary or (
            self.family.is_count and self._is_whole and self.family.scale_known
        )
        return np.ones(self.count) if counted else self.prior_weights

    @cached_property
    def _working(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.family.working(self.y, self.eta, self.prior_weights, HOST, False)

    @cached_property
    def information(self) -> np.ndarray:
        """Each row's expected weight in the fit."""
        return np.maximum(np.nan_to_num(self._working[2]), 1e-300)

    @cached_property
    def scores(self) -> np.ndarray:
        """Each row's pull on the fit, at unit variance. In a GLM, the scaled Pearson residual."""
        return np.nan_to_num(self._working[1] / np.sqrt(self.information * self.scale))

    @cached_property
    def emphasis(self) -> np.ndarray:
        """Each score's weight in a search for patterns: the root of its information, within bounds.

        So a short exposure counts for little, and a few long ones do not outvote all the rest.
        """
        relative = self.information / self.information.mean()
        # The length of a spell depends on its outcome, so only the plain score has mean zero.
        is_cut = self.is_follow_up or self.family.is_censored
        return np.sqrt(relative if is_cut else relative / (1 + relative))

    @cached_property
    def deviances(self) -> np.ndarray:
        return np.nan_to_num(self._working[0] * self.weights / self.prior_weights).clip(0)

    @cached_property
    def quantile_residuals(self) -> np.ndarray:
        """With the variance restored that fitting took from each: they are over √(1 - leverage)."""
        taken = self.leverage
        if self.is_discrete:
            taken = taken * self.count_variances / (self.count_variances + _EVEN_VARIANCE)
        plain = quantile_residuals(self.family, self.y, self.eta, self.weights, self.scale, 0)
        return plain / np.sqrt(1 - taken.clip(0, 0.99))

    @cached_property
    def count_variances(self) -> np.ndarray:
        """Of each row's number of events."""
        return self.weights * np.maximum(self.family.variance(self.mean, HOST), 1e-300)

    @cached_property
    def exact_leverage(self) -> np.ndarray:
        whole = self.predictor(list(self.fitted.design.terms))
        errors = self._errors_within_strata(whole) if self.family.has_risk_sets else None
        errors = whole.values_and_errors()[1] if errors is None else errors
        return np.clip(self.information * errors**2 / self.scale, 0, 1)

    def _errors_within_strata(self, whole: Predictor) -> np.ndarray:
        """Of η less its stratum's mean, which the baseline hazard would take up."""
        assert isinstance(self.family, CensoredFamily)
        strata, rng = self.family.known_outcome.surv.strata, np.random.default_rng(0)
        groups = self.columns[strata.key] if strata else np.zeros(self.count, np.int64)
        draws = whole.values(self.fitted.posterior.covariance.draws(slice(None), _DRAWS, rng))
        totals = pd.DataFrame(draws * self.information[:, None]).groupby(groups).transform("sum")
        draws -= totals.to_numpy() / np.bincount(groups, self.information)[groups, None]
        return np.sqrt(np.mean(draws**2, axis=1))

    @property
    def leverage(self) -> np.ndarray:
        """Its mean will do if it is slight, and must for whitened rows."""
        if self.spare_share > 0.99 or self.fitted.correlation is not None:
            return np.full(self.count, 1 - self.spare_share)
        return self.exact_leverage

    def is_notable(self, share: float, p_value: float) -> bool:
        """Whether a pattern with this share of the residual variance is real, and matters."""
        return p_value < SIGNIFICANCE and share > self._notable_share

    @cached_property
    def _notable_share(self) -> float:
        """The share of the residual variance from which a missed pattern matters.

        Rare events are nearly all noise, so there it is the share that an error of 20% makes up.
        """
        if self.family.link.name not in _RATIO_LINKS:
            return NOTABLE_SHARE
        return min(NOTABLE_SHARE, 0.2**2 * float(self.information.mean()) / self.scale)

    @property
    def spare_share(self) -> float:
        """The share of the noise that the fit leaves in the residuals."""
        return max(1 - float(self.fitted.posterior.edf.sum()) / self.fitted.rows.used, 1e-3)

    @cached_property
    def population_eta(self) -> np.ndarray:
        """Without random groups, whose estimates follow the very residuals under test."""
        design = self.fitted.design
        grouped = [term for term in design.terms if design.blocks[term.block].group_keys]
        return self.eta - self.predictor(grouped).values() if grouped else self.eta

    def predictor(self, terms: list[Term]) -> Predictor:
        return Predictor.on_columns(self.fitted, terms, self.columns, were_fitted=True)

    def rows_of(self, term: Term) -> tuple[np.ndarray, np.ndarray]:
        """The rows that a term acts on, and what its `by` multiplies it by in each."""
        by = self.fitted.design.blocks[term.block].by
        factor = np.ones(self.count) if by is None else self.columns[by]
        factor = factor if term.level is None else 1.0 * (factor == term.level)
        rows = np.flatnonzero(
            self.fitted.design.blocks[term.block].where_present(factor, self.columns)
        )
        return rows, factor[rows]
