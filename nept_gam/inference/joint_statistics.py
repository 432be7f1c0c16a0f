"""Statistics of the whole fit of a family with several linear predictors."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nept_gam.backends import HOST
from nept_gam.data.keys import RESPONSE, WEIGHTS, offset_key, predictor_key
from nept_gam.design.source import Columns, Source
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
    family, first, count = joint.family, parts[0], parts[0].rows.used
    mean, plain = source.mean(RESPONSE, WEIGHTS), source.mean(RESPONSE)

    def summands(chunk: Columns) -> dict[str, np.ndarray]:
        y, eta, w = chunk[RESPONSE], fitted_predictors(family, chunk), chunk[WEIGHTS]
        own = family.on(chunk)
        return {
            "llf": own.loglik(y, eta, w, 1.0, HOST),
            "deviance": own.deviance(y, eta, w, HOST),
            "residual": w * (y - own.outcomes(own.nearest_mean(eta))[0]) ** 2,
            "centred": w * (y - mean) ** 2,
            "plain": (y - plain) ** 2,
        }

    totals, edf = row_totals(source, summands), sum(part.posterior.edf.sum() for part in parts)
    null = least_deviance(partial(_at_constants, family), source, np.array(family.constants), 1e100)
    unexplained = totals["residual"] / max(count - edf, 1e-3) * (count - 1)
    has_mean = totals["centred"] and not family.outcome_names and not family.is_censored
    roughness = sum(part.posterior.roughness for part in parts)
    ratio = joint.log_determinant_ratio + sum(map(flat_prior_terms, parts))
    return Statistics(
        llf=totals["llf"],
        aic_df=sum(map(terms_df, parts)),
        null_deviance=null - totals["deviance"] - 2 * totals["llf"],
        r_squared=float(1 - unexplained / totals["centred"]) if has_mean else np.nan,
        criterion=float(marginal_cost((roughness - 2 * totals["llf"]) / first.gamma, ratio)),
        response_sums=(plain * count, (totals["plain"] / count) ** 0.5),
    )


def _at_constants(
    family: JointFamily, constants: np.ndarray, chunk: Columns
) -> dict[str, np.ndarray]:
    y, every = chunk[RESPONSE], range(len(constants))
    eta = np.array([np.full(len(y), constants[k]) + chunk.get(offset_key(k), 0.0) for k in every])
    deviance, score, weights = family.on(chunk).working(y, eta, chunk[WEIGHTS], HOST, False)
    found = {"null": deviance} | {f"score {k}": score[k] for k in every}
    return found | {f"information {j} {k}": weights[j, k] for j in every for k in every[j:]}
