"""The scores of some held-out rows. Which there are follows from what the family can do."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.backends import HOST
from nept_gam.data.keys import COPIES, OFFSET, RESPONSE, WEIGHTS
from nept_gam.design.source import InMemory
from nept_gam.families import JointFamily
from nept_gam.families.censoring import CensoredFamily
from nept_gam.families.cox import Cox
from nept_gam.families.pinball import pinball_loss
from nept_gam.families.response import is_whole
from nept_gam.inference.held_out import HeldOut
from nept_gam.inference.statistics import null_model
from nept_gam.numerics.concordance import Items, concordance
from nept_gam.numerics.losses import point_losses
from nept_gam.numerics.ranking import Ranking

Scores = dict[str, float]


def scores(rows: HeldOut) -> pd.Series:
    family = rows.family
    found = {"count": rows.columns[COPIES].sum(), "dropped": rows.counts.incomplete}
    with np.errstate(all="ignore"):
        if family.has_risk_sets:
            found |= _of_risk_sets(rows)
        elif family.is_censored:
            found |= _of_likelihood(rows) | {"concordance": _censored_concordance(rows)}
        elif family.takes_labels:
            found |= _of_classes(rows)
        elif tau := family.quantile_level:
            found |= _of_quantile(rows, tau)
        else:
            found |= _of_likelihood(rows) | _of_means(rows)
    return pd.Series(found, dtype=float, name=rows.response)


def _mean(rows: HeldOut, values: np.ndarray) -> float:
    return rows.weights @ values / rows.weights.sum()


def _total(rows: HeldOut, name: str) -> float:
    """Of a loss that has each row's weight in it already."""
    return float(rows.columns[COPIES] @ rows.figures[name])


def _deviances(rows: HeldOut, deviance: float) -> Scores:
    mean = deviance / rows.weights.sum()
    if rows.family.has_sampling_weights:  # only their ratios matter, so they get the fit's size
        deviance = mean * rows.usual_weight * rows.columns[COPIES].sum()
    return {"deviance": deviance, "mean_deviance": mean}


def _explained(loss: float, null: float) -> float:
    return 1 - loss / null if null > 0 else np.nan


def _are_rates(rows: HeldOut) -> bool:
    """As claims over exposure are. A distribution of counts says nothing of those but the mean."""
    family = rows.family
    return family.is_count and family.has_likelihood and not is_whole(rows.columns[RESPONSE]).all()


def _of_likelihood(rows: HeldOut) -> Scores:
    family, columns = rows.family, rows.columns
    found = _deviances(rows, deviance := _total(rows, "deviance"))
    if not isinstance(family, JointFamily):
        y, eta = columns[RESPONSE], rows.figures["eta"]
        if rows.figures["fold"].any():  # both sides need the same values of any parameters
            deviance = columns[COPIES] @ family.deviance(y, eta, columns[WEIGHTS], HOST)
        null = null_model(family, InMemory(columns))[0] if np.ptp(y) else 0.0
        found["deviance_explained"] = _explained(deviance, null)
    if "log_loss" in rows.figures and not _are_rates(rows):
        found["log_loss"] = _total(rows, "log_loss") / columns[COPIES].sum()
    return found


def _of_means(rows: HeldOut) -> Scores:
    figures, y = rows.figures, rows.columns[RESPONSE]
    found = _of_trials(rows) if rows.family.has_trials else {}
    found |= {
        name: _mean(rows, own) for name, own in point_losses(y, figures["prediction"]).items()
    }
    variance = _mean(rows, (y - _mean(rows, y)) ** 2) if np.ptp(y) else 0.0
    found["r_squared"] = _explained(found["rmse"], variance)
    found["rmse"] **= 0.5
    if y.min() >= 0:
        found["actual_over_expected"] = _mean(rows, y) / _mean(rows, figures["prediction"])
        if not rows.family.has_trials:
            sizes, amounts = rows.weights * figures["exposure"], rows.weights * y
            gini, best = (
                1 - 2 * Ranking(keys).area(sizes, amounts)
                for keys in (figures["rate"], y / figures["exposure"])
            )
            found |= {"gini": gini, "normalized_gini": gini / best if best > 1e-12 else np.nan}
    # Whole weights on a binary response count equal outcomes, which are no independent trials.
    is_binary = rows.family.has_trials and not ((y > 0) & (y < 1)).any()
    if not is_binary and not _are_rates(rows):
        names = [name for name in ("crps", "coverage", "width") if name in figures]
        found |= {name: _mean(rows, figures[name]) for name in names}
    return found


def _of_trials(rows: HeldOut) -> Scores:
    """As if each trial were a row."""
    y, chance, weights = rows.columns[RESPONSE], rows.figures["prediction"], rows.weights
    entropy = special.entr(y) + special.entr(1 - y)
    auc = Ranking(chance).area(weights * y, weights * (1 - y))
    return {
        "log_loss": _total(rows, "deviance") / (2 * weights.sum()) + _mean(rows, entropy),
        "brier": _mean(rows, (y - chance) ** 2 + y * (1 - y)),
        "accuracy": _mean(rows, np.where(chance > 0.5, y, 1 - y)),
        "auc": auc,
        "gini": 2 * auc - 1,
    }


def class_outcomes(rows: HeldOut) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each class, its chance in each row and whether it occurred."""
    for position, chances in enumerate(rows.figures["prediction"].T):
        yield chances, 1.0 * (rows.columns[RESPONSE] == position)


def _of_classes(rows: HeldOut) -> Scores:
    chances, weights = rows.figures["prediction"], rows.weights
    codes = rows.columns[RESPONSE].astype(np.int64)
    found, totals = (
        _deviances(rows, deviance := _total(rows, "deviance")),
        np.bincount(codes, weights),
    )
    areas = [
        Ranking(own).area(weights * hits, weights * (1 - hits))
        for own, hits in class_outcomes(rows)
        if hits.any()
    ]
    found |= {
        "deviance_explained": _explained(
            deviance, -2 * special.xlogy(totals, totals / totals.sum()).sum()
        ),
        "log_loss": found["mean_deviance"] / 2,
        "brier": sum(_mean(rows, (own - hits) ** 2) for own, hits in class_outcomes(rows)),
        "accuracy": _mean(rows, chances.argmax(axis=1) == codes),
        "auc": float(np.mean(areas)),
    }
    if rows.family.has_order:
        positions = np.arange(chances.shape[1])
        gaps = chances.cumsum(axis=1) - (codes[:, None] <= positions)
        found["crps"] = _mean(rows, (gaps**2).sum(axis=1))
        # Expected positions that differ only by rounding are tied.
        risks = -(chances @ positions).round(13)
        found["concordance"] = concordance(Items(codes, 0 * codes, risks, weights, weights))
    return found


def _of_quantile(rows: HeldOut, tau: float) -> Scores:
    y, found = rows.columns[RESPONSE], _deviances(rows, _total(rows, "deviance"))
    rest, pinball = y - rows.columns[OFFSET], _mean(rows, rows.figures["pinball"])
    best = np.quantile(rest, tau, weights=rows.weights, method="inverted_cdf")
    return found | {
        "deviance_explained": _explained(pinball, _mean(rows, pinball_loss(rest - best, tau))),
        "pinball": pinball,
        "coverage": _mean(rows, y <= rows.figures["prediction"]),
    }


def _censored_concordance(rows: HeldOut) -> float:
    family = cast(CensoredFamily, rows.family)
    return concordance(family.ordering(rows.columns, rows.figures["prediction"])[1])


def _of_risk_sets(rows: HeldOut) -> Scores:
    """The partial likelihood is over these rows' own risk sets."""
    figures, family = rows.figures, cast(Cox, rows.family).with_event_times(rows.columns)
    sets, eta = family.risk_sets(columns := family.with_slots(rows.columns)), figures["eta"]
    deviance, null = (
        2 * (sets.saturated_loglik - sets.hazards(each).loglik) for each in (eta, columns[OFFSET])
    )
    expected = _mean(rows, figures["rate"] * figures["exposure"])
    return _deviances(rows, deviance) | {
        "deviance_explained": _explained(deviance, null),
        "concordance": concordance(family.ordering(columns, eta)[1]),
        "actual_over_expected": _mean(rows, figures["observed"]) / expected,
    }
