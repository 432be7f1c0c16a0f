"""Held-out rows in the order of their predictions: calibration, lift and the Lorenz curve."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.data.keys import COPIES, PRIOR_WEIGHTS
from nept_gam.errors import ArgumentError
from nept_gam.families import JointFamily
from nept_gam.inference.held_out import HeldOut
from nept_gam.inference.scores import class_outcomes
from nept_gam.numerics.ranking import Ranking

_MOST_BINS = 1000
_MOST_POINTS = 1001  # of a Lorenz curve; more would not show
_REACH = float(special.ndtri(0.975))


class _Outcome(NamedTuple):
    """The response, or whether it is of one class. Its mean is `rate` × `exposure`."""

    rate: np.ndarray
    exposure: np.ndarray
    observed: np.ndarray
    variance: np.ndarray | None  # a quantile has none


def calibration(rows: HeldOut, bins: Any) -> pd.DataFrame:
    _check_bins(bins)
    return _by_outcome(rows, lambda outcome: _binned(rows, outcome, bins))


def lift(rows: HeldOut, bins: Any) -> pd.DataFrame:
    def table(outcome: _Outcome) -> pd.DataFrame:
        found = _binned(rows, outcome, bins).drop(columns=["lower", "upper"])
        amounts, sizes = (found.weight * found.observed)[::-1].cumsum(), found.weight[::-1].cumsum()
        overall = amounts[0] / sizes[0] if has_lorenz_curve(rows, True) else np.nan
        return found.assign(
            lift=found.observed / overall, cumulative_lift=amounts / sizes / overall
        )

    _check_bins(bins)
    return _by_outcome(rows, table)


def has_lorenz_curve(rows: HeldOut, with_hazards: bool = False) -> bool:
    """Whether the outcomes are amounts, whose shares and ratios have a meaning."""
    family = rows.family
    if family.is_censored:
        return with_hazards and family.has_risk_sets
    return not family.quantile_level and rows.figures["observed"].min() >= 0


def lorenz(rows: HeldOut) -> pd.DataFrame:
    def table(outcome: _Outcome) -> pd.DataFrame:
        ranking, exposure = Ranking(outcome.rate), outcome.exposure
        columns = {"weight": exposure, "predicted": outcome.rate * exposure}
        totals = {
            f"{name}_share": np.r_[0, np.cumsum(ranking.totals(rows.weights * values))]
            for name, values in (columns | {"observed": outcome.observed}).items()
        }
        shares = {name: own / own[-1] for name, own in totals.items()}
        if len(across := shares["weight_share"]) > _MOST_POINTS:
            grid = np.linspace(0, 1, _MOST_POINTS)
            shares = {name: np.interp(grid, across, own) for name, own in shares.items()}
        return pd.DataFrame(shares)

    if not has_lorenz_curve(rows):
        raise ArgumentError(
            "A Lorenz curve accumulates responses of 0 or more beside their predicted means, so "
            "negative or censored responses and quantiles have none. Use lift() instead."
        )
    return _by_outcome(rows, table)


def _check_bins(bins: Any) -> None:
    if isinstance(bins, bool) or not isinstance(bins, Integral) or not 1 <= int(bins) <= _MOST_BINS:
        raise ArgumentError(f"bins must be a whole number from 1 to {_MOST_BINS:,}, not {bins!r}.")


def _by_outcome(rows: HeldOut, table: Callable[[_Outcome], pd.DataFrame]) -> pd.DataFrame:
    figures = rows.figures
    with np.errstate(all="ignore"):
        if not rows.family.takes_labels:
            rates = _rates_and_exposures(rows)
            return table(_Outcome(*rates, figures["observed"], figures.get("variance")))
        tables = [
            table(_Outcome(chances, figures["exposure"], hits, chances * (1 - chances)))
            for chances, hits in class_outcomes(rows)
        ]
    names = pd.Index(cast(JointFamily, rows.family).outcome_names)
    found = pd.concat(tables, ignore_index=True)
    found.insert(0, "outcome", names.repeat(list(map(len, tables))))
    return found


def _rates_and_exposures(rows: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    """A hazard is taken relative to the rows' mean."""
    rates, exposures = rows.figures["rate"], rows.figures["exposure"]
    if not rows.family.has_risk_sets or not exposures.any():
        return rates, exposures
    usual = np.average(rates, weights=rows.weights * exposures)
    return rates / usual, exposures * usual


def _within_clusters(rows: HeldOut, bins: np.ndarray, errors: np.ndarray) -> np.ndarray | float:
    """What the variance of each bin's total gains from pairs of rows in one cluster."""
    if "cluster" not in rows.figures:
        return 0.0
    known, count = rows.figures["cluster"] > 0, int(bins.max()) + 1
    errors, bins = (rows.weights * errors)[known], bins[known]
    cells, names = pd.factorize(pd.factorize(rows.figures["cluster"][known])[0] * count + bins)
    squares = np.bincount(names % count, np.bincount(cells, errors) ** 2, count)
    return np.maximum(
        squares - np.bincount(bins, errors**2 / rows.columns[COPIES][known], count), 0
    )


def _binned(rows: HeldOut, outcome: _Outcome, count: int) -> pd.DataFrame:
    weights, copies = rows.weights, rows.columns[COPIES]
    sizes = weights * outcome.exposure
    bins = Ranking(outcome.rate).bins(sizes, count)
    totals, squares = np.bincount(bins, sizes), weights * rows.columns[PRIOR_WEIGHTS]
    predicted = np.bincount(bins, sizes * outcome.rate) / totals
    if tau := rows.family.quantile_level:
        # The residuals' quantile is zero if the model is right, and their order tells its error.
        residuals, members = outcome.observed - outcome.rate, pd.Series(bins).groupby(bins).indices
        shared = _within_clusters(rows, bins, (residuals <= 0) - tau)
        reaches = _REACH * np.sqrt(tau * (1 - tau) * np.bincount(bins, squares) + shared) / totals
        found = np.empty((3, len(totals)))
        for j, own in members.items():
            levels = (tau + reaches[j] * np.array([0, 1, -1])).clip(0, 1)
            found[:, j] = np.quantile(
                residuals[own], levels, weights=weights[own], method="inverted_cdf"
            )
        observed = predicted + found[0]
        lower, upper = observed - found[1:]
    else:
        observed = np.bincount(bins, weights * outcome.observed) / totals
        shared = _within_clusters(rows, bins, outcome.observed - outcome.rate * outcome.exposure)
        reaches = _REACH * np.sqrt(np.bincount(bins, squares * outcome.variance) + shared) / totals
        is_share = rows.family.has_trials or rows.family.takes_labels
        limits = 0 if has_lorenz_curve(rows, True) else -np.inf, 1 if is_share else np.inf
        lower, upper = np.clip([predicted - reaches, predicted + reaches], *limits)
    counts = np.bincount(bins, copies).astype(np.int64)
    sizing = {"bin": np.arange(len(totals)) + 1, "count": counts, "weight": totals}
    return pd.DataFrame(sizing).assign(
        predicted=predicted, observed=observed, lower=lower, upper=upper
    )
