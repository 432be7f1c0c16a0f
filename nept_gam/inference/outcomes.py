"""What a model gives for a row, as a function of that row's linear predictors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nept_gam.backends import HOST
from nept_gam.design.joint import JointDesign
from nept_gam.design.source import Columns
from nept_gam.design.terms import Term
from nept_gam.inference.estimates import Estimates, interval
from nept_gam.inference.prediction import inverse_link, mean_band, mean_slope
from nept_gam.inference.significance import critical_value, two_sided
from nept_gam.model.fitted import Fitted
from nept_gam.model.joint import Joint

_STEP = 1e-5  # in a unitless η, or relative to one that has units


class Local(NamedTuple):
    """The m outcomes of n rows, and their slopes."""

    values: np.ndarray  # (n, m)
    slopes: np.ndarray  # (K, n, m), in the predictors of the covariance
    parameter_slopes: np.ndarray  # (q, n, m)


class Summed(NamedTuple):
    """Some terms of one design, which give `width` of the linear predictors.

    The last column of `beta` is the design's own, by which new rows are tamed.
    """

    fitted: Fitted
    terms: Sequence[Term]
    beta: np.ndarray
    width: int


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The mean, each class's probability or, `on_link_scale`, each linear predictor."""

    parts: Sequence[Fitted]  # one for each predictor
    joint: Joint | None
    terms: Sequence[Sequence[Term]]  # those that count, for each design
    on_link_scale: bool

    @property
    def fitted(self) -> Fitted:
        return self.parts[0]

    @cached_property
    def sums(self) -> list[Summed]:
        betas = [part.posterior.beta for part in self.parts]
        if self.joint is not None and (typical := self.joint.typical) is not None:
            beta = np.column_stack([*betas, typical.posterior.beta])
            return [Summed(typical, self.terms[0], beta, len(betas))]
        return [Summed(*each, 1) for each in zip(self.parts, self.terms, betas, strict=True)]

    @property
    def names(self) -> Sequence[Any]:
        """None for a single outcome."""
        if self.joint is None:
            return ()
        family = self.joint.family
        return list(family.predictors) if self.on_link_scale else family.outcome_names

    @property
    def column(self) -> str:
        """That of their `names` in a table."""
        return "outcome"

    @property
    def count(self) -> int:
        return len(self.names) or 1

    @property
    def are_chances(self) -> bool:
        family = self.fitted.family if self.joint is None else self.joint.family
        plain = getattr(family, "plain", family)
        return not self.on_link_scale and (family.takes_labels or plain.mean_range[1] <= 1)

    @property
    def keys(self) -> list[str]:
        """The coded columns that they depend on."""
        found: list[str] = []
        for fitted, terms, _, _ in self.sums:
            design = fitted.design
            found += [key for term in terms for key in design.blocks[term.block].all_keys]
            found += [key for term in terms for key in design.borrowed_keys(term)]
            found += fitted.offset_keys
        return list(dict.fromkeys([*found, *self.row_keys]))

    @property
    def row_keys(self) -> list[str]:
        """The coded columns that `at` reads."""
        return []

    def at(self, eta: np.ndarray, columns: Columns) -> Local:
        """`eta` is (K, n)."""
        joint, count = self.joint, eta.shape[1]
        if self.on_link_scale:
            slopes = np.broadcast_to(self._directions.T[:, None], (len(eta), count, len(eta)))
            return Local(eta.T, slopes, np.zeros((self._parameter_count, count, len(eta))))
        if joint is None:
            slopes = np.broadcast_to(mean_slope(self.fitted, eta[0]), count)
            means = inverse_link(self.fitted, eta[0])
            return Local(means[:, None], slopes[None, :, None], np.zeros((0, count, 1)))

        def outcomes(eta: np.ndarray, shift: np.ndarray | None) -> np.ndarray:
            family = joint.family
            if shift is not None:
                family = family.with_parameters(family.free_parameters + shift)
            return family.outcomes(family.nearest_mean(eta)).T

        return self._differenced(outcomes, eta)

    def estimates(
        self, values: np.ndarray, gradients: Sequence[np.ndarray], parameter_slopes: np.ndarray
    ) -> Estimates:
        """From the gradients in each predictor's own coefficients."""
        joined = gradients[0] if self.joint is None else self._design.joined(gradients)
        return Estimates(values, joined, parameter_slopes)

    def completed(self, sums: Estimates, slopes: np.ndarray, columns: Columns) -> Estimates:
        """Sums over rows with those `slopes`, and with any doubt that does not come through η."""
        return sums

    def errors(self, estimates: Estimates) -> np.ndarray:
        if self.joint is None:
            variances = self.fitted.posterior.covariance.variances(estimates.gradients)
        else:
            variances = self.joint.variances(estimates.gradients, estimates.parameter_slopes)
        variances = variances + sum((each**2).sum(axis=1) for each in estimates.loads.values())
        return np.sqrt(variances.clip(0))

    def tested(self, estimates: Estimates, alpha: float) -> dict[str, np.ndarray]:
        """With intervals, and tests that each is zero."""
        values, errors = estimates.values + 0.0, self.errors(estimates)  # no negative zero
        df = self._df(estimates)
        with np.errstate(all="ignore"):
            p_values = two_sided(self.fitted, np.where(values == 0, 0, values / errors), df)
        reach = critical_value(self.fitted, alpha, df)
        return interval(values, errors, reach) | {"p_value": p_values}

    def banded(self, means: Estimates, alpha: float) -> dict[str, np.ndarray]:
        """With intervals that are symmetric on the link scale, and so hold only possible means."""
        fitted, errors = self.fitted, self.errors(means)
        reach = critical_value(fitted, alpha, self._df(means))
        table = interval(means.values, errors, reach)
        if self.on_link_scale or (self.joint is None and fitted.family.is_linear):
            return table
        link = fitted.family.link if self.joint is None else self.joint.family.outcome_link
        with np.errstate(all="ignore"):
            centre = link(means.values, HOST)
            half = reach * errors / link.slope(centre, HOST)
            half = np.where(np.isfinite(half), half, 0)  # there the mean has rounded to a bound
            if self.joint is None:
                table["lower"], table["upper"] = mean_band(fitted, centre, half)
            else:
                table["lower"], table["upper"] = link.inverse(centre + [[-1], [1]] * half, HOST)
        return table

    def by_outcome(self, table: pd.DataFrame) -> pd.DataFrame:
        """From a table whose rows take the outcomes in turn, one with each outcome's together."""
        if not self.names:
            return table
        parts = [table.iloc[j :: self.count] for j in range(self.count)]
        return by_outcome(parts, self.names, self.column)

    def _df(self, estimates: Estimates) -> np.ndarray | None:
        return (self.joint or self.fitted.posterior).covariance.df_of(estimates.gradients)

    def _differenced(
        self, outcomes: Callable[[np.ndarray, np.ndarray | None], np.ndarray], eta: np.ndarray
    ) -> Local:
        """`outcomes` takes η and a shift of the family's free parameters, and gives (n, m)."""
        assert self.joint is not None
        slopes, links = [], self.joint.family.parameter_links
        with np.errstate(all="ignore"):
            values = outcomes(eta, None)
            for unit, own, link in zip(self._directions.T[:, :, None], eta, links, strict=True):
                step = _STEP * (1.0 if link.is_unitless else float(abs(own).max(initial=0)) or 1.0)
                change = outcomes(eta + step * unit, None) - outcomes(eta - step * unit, None)
                slopes.append(change / (2 * step))
            shifts = _STEP * np.eye(self._parameter_count)
            changes = [(outcomes(eta, own) - outcomes(eta, -own)) / (2 * _STEP) for own in shifts]
        return Local(values, np.array(slopes), np.reshape(changes, (len(shifts), *values.shape)))

    @property
    def _parameter_count(self) -> int:
        return 0 if self.joint is None else len(self.joint.parameter_root)

    @property
    def _directions(self) -> np.ndarray:
        """What each predictor of the covariance adds to η, a column each."""
        mixing = None if self.joint is None else self.joint.family.mixing
        return np.eye(len(self.parts)) if mixing is None else mixing

    @cached_property
    def _design(self) -> JointDesign:
        designs = [each.fitted.design for each in self.sums for _ in range(each.width)]
        return JointDesign.of(designs, True)


def by_outcome(
    tables: Sequence[pd.DataFrame], names: Sequence[Any], column: str = "outcome"
) -> pd.DataFrame:
    if not len(names):
        return tables[0]
    table = pd.concat(tables)
    table.insert(0, column, np.repeat(names, list(map(len, tables))), allow_duplicates=True)
    return table
