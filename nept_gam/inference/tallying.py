"""A model's tally: made from its rows or from what it has kept, added to, and read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nept_gam.backends import HOST
from nept_gam.data.keys import COPIES, OFFSET, PRIOR_WEIGHTS, RESPONSE, WEIGHTS
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.passes import Chunk, Summands
from nept_gam.design.repeats import counted, observations
from nept_gam.design.source import Columns, InMemory
from nept_gam.design.totals import row_totals
from nept_gam.design.training import Training
from nept_gam.families import JointFamily
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.peak import Peak, needs_rows
from nept_gam.inference.joint_statistics import null_constants
from nept_gam.inference.statistics import (
    Statistics,
    criterion_of,
    has_constant,
    likelihood_scale,
    null_model,
    statistics_from,
)
from nept_gam.model.fitted import Fitted
from nept_gam.model.tally import SUMS, Tally

_NULL_ROWS = 5000


def row_sums(fitted: Fitted, columns: Columns, mu: np.ndarray, origin: float) -> dict[str, float]:
    """Those of a tally, for rows whose means are `mu`."""
    family, prior = fitted.family, PRIOR_WEIGHTS if PRIOR_WEIGHTS in columns else WEIGHTS

    def summands(chunk: Columns) -> dict[str, np.ndarray]:
        y, w, errors = chunk[RESPONSE] - origin, chunk[prior], chunk[RESPONSE] - chunk[" mean"]
        roots, ones = np.sqrt(w), np.ones(len(y))
        rows = {"count": ones, "plain": y, "plain squared": y * y, "null weight": chunk[WEIGHTS]}
        rows |= {"weight": w, "weighted": w * y, "weighted squared": w * y * y}
        rows |= {"root": roots, "rooted": roots * y, "residual": roots * errors}
        rows["residual squared"] = w * errors**2
        if not (family.scale_known or family.is_linear):
            relative = errors / np.maximum(family.variance(chunk[" mean"], HOST), 1e-300)
            rows["pearson"] = w * relative * errors
            rows["skew"] = relative * family.variance_slope(chunk[" mean"], HOST)
        return rows

    return dict.fromkeys(SUMS, 0.0) | row_totals(InMemory({**columns, " mean": mu}), summands)


def residual_slopes(fitted: Fitted, matrix: ModelMatrix) -> np.ndarray:
    if not fitted.family.is_linear:
        return np.zeros(matrix.size)

    def summands(chunk: Chunk) -> Summands:
        columns, ones = chunk.columns, matrix.backend.xp.ones(len(chunk.columns[RESPONSE]))
        prior = columns.get(PRIOR_WEIGHTS, columns.get(WEIGHTS, ones))
        return Summands([counted(prior**0.5, columns)])

    return matrix.sums(summands).vectors[:, 0]


def first_tally(
    fitted: Fitted, statistics: Statistics, training: Training | None, mu: np.ndarray | None
) -> Tally | None:
    """Of a fit whose rows all have the means `mu`; or else as near as its figures allow.

    None if there is no row to tell how well a family's parameters were known.
    """
    family, posterior, count = fitted.family, fitted.posterior, fitted.rows.used
    origin, scale = statistics.response_sums[0] / count, posterior.criterion_scale
    if training is None and len(family.free_parameters):
        return None
    sums, slopes, constant = _guessed(fitted, statistics)
    # The scale is at its best, so the slope in it is known.
    nullity = fitted.gamma * np.count_nonzero(posterior.penalty == 0) * (fitted.method == "reml")
    rows = (posterior.deviance + posterior.roughness) / scale + nullity
    peak = Peak.normal(family, scale, rows if needs_rows(family) else count)
    if training is not None:
        columns, fair = training.columns, training.fair
        columns = columns if fair is None else {key: own[fair] for key, own in columns.items()}
        matrix = fitted.matrix(fitted.design.to_raw, columns, len(columns[RESPONSE]), paired=False)
        if mu is not None:
            sums, slopes = row_sums(fitted, columns, mu, origin), residual_slopes(fitted, matrix)
        if needs_rows(family):
            own = Likelihood(matrix)
            peak = Peak.of(own, family, scale, posterior.mode).times(count / own.observation_count)
        if not family.is_part and has_constant(fitted) and (mu is not None or np.isnan(constant)):
            constant = null_model(family, InMemory(columns))[1]
    if not family.is_part:
        peak = peak.through(family, *_saturated(fitted, statistics))
    numbers = (item for item in fitted.schema.variables.items() if item[1].levels is None)
    ranges = {
        k: np.array([v.low, v.high], float) for k, v in numbers if k not in fitted.response_keys
    }
    ranges = {key: ranges[key] for b in fitted.design.blocks for key in b.keys if key in ranges}
    return Tally(origin, sums, slopes, constant, peak, ranges, {}, count)


def joint_tallies(
    family: JointFamily, parts: Sequence[Fitted], statistics: Statistics, training: Training | None
) -> list[Tally | None]:
    """One for each predictor. A sample places the null model's constants well enough."""
    constants = np.array(family.constants)
    if training is not None:
        sample = observations(training.columns, training.shuffled[:_NULL_ROWS])
        constants = null_constants(family, InMemory(sample))[1]
    found = [first_tally(part, statistics, training, None) for part in parts]
    pairs = zip(found, constants.tolist(), strict=True)
    return [own and replace(own, null_constant=constant) for own, constant in pairs]


@np.errstate(all="ignore")  # a mean at the edge of its range has no finite constant
def _guessed(fitted: Fitted, statistics: Statistics) -> tuple[dict[str, float], np.ndarray, float]:
    """The sums, slopes and null constant. For a Gaussian model with no weights they are exact."""
    family, posterior, count = fitted.family, fitted.posterior, fitted.rows.used
    w, squares = fitted.usual_weight, count * statistics.response_sums[1] ** 2
    spare, mean = max(count - float(posterior.edf.sum()), 1e-3), statistics.response_sums[0] / count
    sums = dict.fromkeys(SUMS, 0.0) | {"count": float(count), "plain squared": squares}
    sums |= {"weight": w * count, "null weight": w * count, "root": w**0.5 * count}
    sums |= {"weighted squared": w * squares, "pearson": posterior.scale * spare}
    sums["residual squared"] = (1 - statistics.r_squared) * w * squares * spare / (count - 1)
    slopes, constant = np.zeros(fitted.design.size), np.nan
    if not fitted.offset_keys and not family.is_part:
        constant = float(family.link(np.float64(mean), HOST))
    if family.is_linear and fitted.design.has_intercept and fitted.correlation is None:
        first, kept = posterior.unscaled.cross_product[0], posterior.kept
        first = np.r_[first, kept.wide.across[0]] if kept and kept.wide else first
        slopes[: len(first)], sums["null weight"] = first * sums["root"] / first[0], float(first[0])
        constant = float(first @ posterior.beta[: len(first)] / first[0])
    return sums, slopes, constant


def _saturated(fitted: Fitted, statistics: Statistics) -> tuple[float, float]:
    """A scale, and the log-likelihood there plus deviance / (2 scale)."""
    posterior, correlation = fitted.posterior, fitted.correlation
    scale, loglik = likelihood_scale(fitted), statistics.llf
    if fitted.family.has_likelihood:
        loglik += correlation.log_determinant / 2 if correlation else 0.0
    elif fitted.method != "gcv":
        bare = criterion_of(fitted, {"loglik": 0.0, "unwhitened": posterior.deviance})
        scale, loglik = posterior.criterion_scale, fitted.gamma * (bare - statistics.criterion)
    return scale, loglik + posterior.deviance / (2 * scale)


def added_tally(
    old: Tally, forget: float, fitted: Fitted, matrix: ModelMatrix, mu: np.ndarray
) -> Tally:
    """With new rows, whose means are `mu`. The residuals of `old` are those of this fit already."""
    family, columns, posterior = fitted.family, matrix.columns, fitted.posterior
    new, peak = row_sums(fitted, columns, mu, old.origin), old.peak.times(forget)
    if not family.is_part:
        rows, scale = Likelihood(matrix), posterior.criterion_scale

        def saturated(chunk: Columns) -> dict[str, np.ndarray]:
            at = chunk[RESPONSE], family.link(chunk[" mean"], HOST), chunk[WEIGHTS]
            return {"": family.loglik(*at, scale, HOST) + family.deviance(*at, HOST) / (2 * scale)}

        source = InMemory({**columns, " mean": mu})
        own = Peak.of(rows, family, scale, posterior.mode)
        peak += own.through(family, scale, row_totals(source, saturated)[""])
    return replace(
        old,
        sums={name: forget * old.sums[name] + new[name] for name in SUMS},
        residual_slopes=forget * old.residual_slopes + residual_slopes(fitted, matrix),
        peak=peak,
        seen=old.seen + round(new["count"]),
        updates=old.updates + 1,
    )


def added_null(
    old: Tally, deviance: float, forget: float, fitted: Fitted, columns: Columns
) -> tuple[float, float]:
    """The null model's deviance and constant, from its `deviance` on the old rows.

    As the constant moves, those rows' deviance grows as it would if all were at their mean.
    """
    family, ones, sums = fitted.family, np.ones(len(columns[RESPONSE])), old.sums
    rows = {WEIGHTS: ones, OFFSET: 0 * ones, COPIES: ones} | dict(columns)
    if not has_constant(fitted):
        bare = family.deviance(rows[RESPONSE], rows[OFFSET], rows[WEIGHTS], HOST)
        return forget * deviance + float(bare @ rows[COPIES]), 0.0
    mean = old.origin + sums["weighted"] / sums["weight"]
    typical = {RESPONSE: mean, WEIGHTS: sums["null weight"] / old.count, COPIES: forget * old.count}
    with np.errstate(all="ignore"):
        typical[OFFSET] = float(family.link(np.float64(mean), HOST)) - old.null_constant
    is_known = int(np.isfinite(typical[OFFSET]))
    both = {key: np.r_[[value] * is_known, rows[key]] for key, value in typical.items()}
    rise, constant = null_model(family, InMemory(both))
    return forget * deviance + rise, constant if is_known else np.nan


def tallied_statistics(fitted: Fitted, tally: Tally, null_deviance: float) -> Statistics:
    family, posterior, sums = fitted.family, fitted.posterior, tally.sums
    shift = sums["weighted"] / sums["weight"]
    totals = sums | {
        "y": tally.origin * tally.count + sums["plain"],
        "above": sums["plain squared"],
        "below": sums["plain squared"],
        "centred": sums["rooted"] - shift * sums["root"],
        "centred squared": sums["weighted squared"] - shift * sums["weighted"],
        "unwhitened": posterior.deviance,
    }
    scales = {"loglik": posterior.criterion_scale}
    scales |= {"llf": likelihood_scale(fitted)} if family.has_likelihood else {}
    for name, scale in scales.items():
        totals[name] = tally.peak.at(family, scale)[0] - posterior.deviance / (2 * scale)
    return statistics_from(fitted, totals, null_deviance, tally.count)
