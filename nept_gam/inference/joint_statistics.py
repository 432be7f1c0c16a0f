"""Statistics of the whole fit of a family with several linear predictors."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from nept_gam.backends import HOST
from nept_gam.backends.arrays import on_host
from nept_gam.data.keys import COPIES, OFFSET, RESPONSE, WEIGHTS, offset_key, predictor_key
from nept_gam.design.source import Columns, InMemory, Source
from nept_gam.design.totals import row_totals
from nept_gam.families.joint import JointFamily
from nept_gam.inference.statistics import Statistics, flat_prior_terms, least_deviance, terms_df
from nept_gam.model.fitted import Fitted
from nept_gam.model.joint import Joint
from nept_gam.numerics.marginal import marginal_cost


def fitted_predictors(family: JointFamily, columns: Columns) -> np.ndarray:
    """η on fitted rows, which hold it."""
    return np.array([columns[predictor_key(k)] for k in range(len(family.predictors))])


def fit_statistics(joint: Joint, parts: Sequence[Fitted], source: Source) -> Statistics:
    """The deviances are minus twice the log-likelihood. R² is that of the mean, if there is one."""
    family, count = joint.family, parts[0].rows.used
    mean, plain = source.mean(RESPONSE, WEIGHTS), source.mean(RESPONSE)

    def summands(chunk: Columns) -> dict[str, np.ndarray]:
        y, eta, w = chunk[RESPONSE], fitted_predictors(family, chunk), chunk[WEIGHTS]
        own = family.on(chunk)
        rows = {"llf": own.loglik(y, eta, w, 1.0, HOST), "plain": (y - plain) ** 2}
        if family.takes_labels:
            return rows
        return rows | {
            "deviance": own.deviance(y, eta, w, HOST),
            "residual": w * (y - own.outcomes(own.nearest_mean(eta))[0]) ** 2,
            "centred": w * (y - mean) ** 2,
        }

    totals = row_totals(source, summands) | {"y": plain * count}
    if family.takes_labels:
        shares = family.class_totals / family.class_totals.sum()
        null = -2 * family.class_totals @ np.log(shares)
    else:
        null = null_constants(family, source)[0] - totals["deviance"] - 2 * totals["llf"]
    return statistics_from(joint, parts, totals, null)


def null_constants(family: JointFamily, source: Source) -> tuple[float, np.ndarray]:
    """The least deviance of a constant added to each offset, and those constants."""
    rows = _tallied(source) if family.is_count else source
    return least_deviance(partial(_at_constants, family), rows, np.array(family.constants), 1e100)


def statistics_from(
    joint: Joint, parts: Sequence[Fitted], totals: dict[str, float], null: float
) -> Statistics:
    """From sums over the rows, and their `null` deviance."""
    first, count, r_squared = parts[0], parts[0].rows.used, np.nan
    edf, aic_df, roughness = whole_totals(joint, parts)
    if totals.get("centred") and not joint.family.is_censored:
        unexplained = totals["residual"] / max(count - edf, 1e-3) * (count - 1)
        r_squared = 1 - unexplained / totals["centred"]
    ratio = joint.log_determinant_ratio + sum(map(flat_prior_terms, parts))
    return Statistics(
        llf=totals["llf"],
        aic_df=aic_df,
        null_deviance=float(null),
        r_squared=float(r_squared),
        criterion=float(marginal_cost((roughness - 2 * totals["llf"]) / first.gamma, ratio)),
        response_sums=(totals["y"], (totals["plain"] / count) ** 0.5),
    )


def whole_totals(joint: Joint, parts: Sequence[Fitted]) -> tuple[float, float, float]:
    """The edf, AIC's degrees of freedom and the roughness, with any thresholds."""
    return joint.totals or (
        total_edf(joint, parts),
        sum(map(terms_df, parts)) + len(joint.parameter_root),
        sum(part.posterior.roughness for part in parts),
    )


def total_edf(joint: Joint, parts: Sequence[Fitted]) -> float:
    own = sum(float(part.posterior.edf.sum()) for part in parts) + len(joint.parameter_root)
    return joint.totals[0] if joint.totals else own


def _tallied(source: Source) -> Source:
    """Each distinct count once, if nothing else sets the rows apart under constant predictors."""
    if WEIGHTS in source.keys or any(key.startswith(OFFSET) for key in source.keys):
        return source

    def tally(columns: Columns) -> pd.Series:
        y = on_host(columns[RESPONSE])
        return pd.Series(on_host(columns.get(COPIES, 1.0)), y).groupby(level=0).sum()

    found = source.fold(tally, partial(pd.Series.add, fill_value=0))
    return InMemory({RESPONSE: found.index.to_numpy(), COPIES: found.to_numpy()})


def _at_constants(
    family: JointFamily, constants: np.ndarray, chunk: Columns
) -> dict[str, np.ndarray]:
    y, every = chunk[RESPONSE], range(len(constants))
    eta = np.array([np.full(len(y), constants[k]) + chunk.get(offset_key(k), 0.0) for k in every])
    observed = family.is_count  # their expected information costs more, and is only a guess
    deviance, score, weights = family.on(chunk).working(y, eta, chunk[WEIGHTS], HOST, observed)
    found = {"null": deviance} | {f"score {k}": score[k] for k in every}
    return found | {f"information {j} {k}": weights[j, k] for j in every for k in every[j:]}
