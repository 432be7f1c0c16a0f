"""Whether the response scatters about its mean as the family says."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from nept_gam.backends import HOST
from nept_gam.diagnostics.finding import SIGNIFICANCE, Finding
from nept_gam.diagnostics.patterns import ranks
from nept_gam.diagnostics.rows import CheckedRows

_NOTABLE_DISPERSION = 1.2  # standard errors are then 10% too small
_NOTABLE_ZEROS = 0.02  # of the rows
_NOTABLE_SPREAD = 1.5  # a 95% interval then covers about 90% where the spread is largest
_NOTABLE_DISTANCE = 0.04  # about that of a t with 5 degrees of freedom
_SIMULATED_ROWS = 100_000  # for a fourth moment, to within a few percent
_BINS = 5  # enough to show a funnel or a bulge
_MOST_LEVELS = 30  # with more, the extremes of their spreads are mostly chance
_FEWEST_IN_BIN = 10  # a spread from fewer rows is mostly noise
_OWN_COEFFICIENT = 0.99  # a row with more leverage has no residual to speak of
_WEIGHTS = "(weights)"


def scatter(sample: CheckedRows) -> list[Finding]:
    """Every check here, with a likely cause before its symptoms."""
    if sample.is_binary or sample.is_follow_up or sample.family.quantile_level:
        return []
    counts = [*overdispersion(sample), *excess_zeros(sample)]
    if len(counts) == 2 and all(each.flagged for each in counts) and _zeros_explain_more(sample):
        counts.reverse()
    return [*counts, uneven_variance(sample), *shape(sample)]


def overdispersion(sample: CheckedRows) -> Iterator[Finding]:
    """The mean squared Pearson residual, with each row weighted by the precision of its square.

    That square has variance 2 + 1 / v for a count of variance v, so rare events count for little.
    """
    family, mean, weights = sample.family, sample.mean, sample.weights
    if not family.scale_known or not sample.is_discrete or sample.fitted.has_working_correlation:
        return
    trust = 1 / (2 + 1 / sample.count_variances)
    precision = trust * weights**2 / sample.count_variances
    value = float(
        (sample.y - mean) ** 2 @ precision / (trust @ (1 - sample.leverage.clip(0, 0.999)))
    )
    variance = float(trust.mean())
    if sample.has_distribution and (family.defines("sample") or family.defines("quantile")):
        rows = np.arange(_SIMULATED_ROWS) % sample.count
        draws = family.sample(mean[rows], weights[rows], 1.0, np.random.default_rng(0))
        errors = (draws - mean[rows]) ** 2 * precision[rows] - trust[rows]
        variance = max(float(np.mean(errors**2)), variance)
    df = 2 * sample.count * sample.spare_share * trust.mean() ** 2 / variance
    p_value = float(special.chdtrc(df, df * value))
    yield Finding(
        "overdispersion",
        "variance over the family's",
        value,
        p_value < SIGNIFICANCE and value > _NOTABLE_DISPERSION,
        f"The response varies {value:.3g} times as much as the {family.name} family allows, so "
        "intervals are too narrow and curves too rough.",
        family.remedies.get("overdispersion", "Add what is missing, or try another family."),
        p_value=p_value,
    )


def excess_zeros(sample: CheckedRows) -> Iterator[Finding]:
    """The number of zeros, against its mean Σ p and variance Σ p (1 − p) for p = P(Y = 0)."""
    family = sample.family
    if not family.has_zeros or not sample.has_distribution:
        return
    chances = family.cdf(np.zeros(sample.count), sample.mean, sample.weights, sample.scale)[1]
    seen, expected = float(np.mean(sample.y == 0)), float(chances.mean())
    error = np.sqrt(chances @ (1 - chances) + 1) / sample.count
    p_value = float(special.ndtr((expected - seen) / error))
    remedy = (
        "Fit two models: a binomial one for whether the response is zero, and one for the rest."
    )
    yield Finding(
        "excess zeros",
        "share of zeros less the expected",
        seen - expected,
        p_value < SIGNIFICANCE and seen - expected > _NOTABLE_ZEROS,
        f"{seen:.1%} of the responses are zero, where the model expects {expected:.1%}.",
        family.remedies.get("excess zeros", remedy),
        p_value=p_value,
    )


def _zeros_explain_more(sample: CheckedRows) -> bool:
    """Whether Poisson counts are likelier with added zeros than as negative binomial ones."""
    from scipy import stats

    if not np.array_equal(sample.family.variance(sample.mean, HOST), sample.mean):
        return False
    counts, mean = np.rint(sample.y * sample.weights), sample.mean * sample.weights

    def with_zeros(share: float) -> float:
        rest = np.log1p(-share) + stats.poisson.logpmf(counts, mean / (1 - share))
        return float(np.where(counts == 0, np.logaddexp(np.log(share), rest), rest).sum())

    def spread_out(size: float) -> float:
        return float(stats.nbinom.logpmf(counts, size, size / (size + mean)).sum())

    shares, sizes = special.expit(np.linspace(-4, 3, 20)), np.geomspace(0.03, 100, 20)
    return max(map(with_zeros, shares)) > max(map(spread_out, sizes))


def uneven_variance(sample: CheckedRows) -> Finding:
    """Whether the residuals' size differs across, or follows, the prediction or a column."""
    fitted, informative = sample.fitted, sample.leverage < _OWN_COEFFICIENT
    if sample.has_distribution:
        sizes, power = np.abs(sample.quantile_residuals[informative]), 1
        # Fligner and Killeen's scores, so that a few large residuals do not hide a funnel.
        scores = special.ndtri(0.5 + ranks(sizes) / 2)
    else:  # skew then changes the mean size of a residual, but not its mean square
        scores = sizes = sample.scores[informative] ** 2 / (1 - sample.leverage[informative])
        power = 2
    numbers = {"": sample.population_eta}
    if fitted.weights_name is not None and fitted.scale_part is None:
        numbers[_WEIGHTS] = sample.prior_weights
    factors = {}
    for name, key in fitted.column_keys.items():
        if (levels := fitted.variable(key).levels) is None:
            numbers[name] = sample.columns[key]
        elif len(levels) <= _MOST_LEVELS:
            factors[name] = sample.columns[key][informative]
    tests = {name: _compare(sizes, scores, groups) for name, groups in factors.items()}
    for name, values in numbers.items():
        places = ranks(values[informative])
        ratio, p = _compare(sizes, scores, (_BINS * places).astype(int))
        tests[name] = ratio, 2 * min(p, _trend(scores, places))
    tests = {name: (ratio ** (1 / power), p * len(tests)) for name, (ratio, p) in tests.items()}
    name = max(tests, key=lambda n: (tests[n][1] < SIGNIFICANCE, tests[n][0], n == ""))
    ratio, p_value = tests[name]
    remedy = "Give weights= of 1 / variance"
    other = 'use a family such as "gamma" or "tweedie" whose variance follows the mean'
    other = f"or {other}, or transform the response"
    if sample.family.is_linear:
        remedy = f"{'Add it to' if fitted.scale_part else 'Model it with'} scale_formula="
    elif sample.family.models_spread:
        remedy = "Add it to the second formula"
        other = other if sample.family.link.name == "identity" else "or try another family"
    if name == _WEIGHTS:
        remedy = "Weights must be proportional to 1 / variance. Change them"
    along = {"": "the prediction", _WEIGHTS: "the weights"}.get(name, repr(name))
    harm = "intervals are too narrow in places"
    if fitted.posterior.sampling is not None:
        harm = "intervals for new observations are off in places. The robust errors allow for it"
    return Finding(
        "uneven variance",
        "largest spread over smallest",
        ratio,
        p_value < SIGNIFICANCE and ratio > _NOTABLE_SPREAD,
        f"The residuals' spread changes {ratio:.2g}-fold with {along}, so {harm}.",
        sample.family.remedies.get("uneven variance", f"{remedy}, {other}."),
        name,
        min(p_value, 1.0),
    )


def _compare(sizes: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The largest group's mean size over the smallest, and the p-value of the scores' F test."""
    from statsmodels.stats.oneway import anova_generic

    kept = np.bincount(groups)[groups] >= _FEWEST_IN_BIN
    scores, groups = scores[kept], np.unique(groups[kept], return_inverse=True)[1]
    counts = np.bincount(groups)
    if len(counts) < 2 or not np.ptp(scores):
        return 1.0, 1.0
    means = np.bincount(groups, scores) / counts
    variances = np.bincount(groups, (scores - means[groups]) ** 2) / (counts - 1)
    p_value = anova_generic(means, variances, counts, use_var="equal").pvalue
    sizes = np.bincount(groups, sizes[kept]) / counts
    return float(sizes.max() / max(sizes.min(), 1e-6 * sizes.max())), float(p_value)


def _trend(scores: np.ndarray, places: np.ndarray) -> float:
    """The p-value of Breusch and Pagan's test, with `scores` for the squared residuals."""
    from statsmodels.stats.diagnostic import het_breuschpagan

    if len(places) < 2 * _FEWEST_IN_BIN or not np.ptp(places) or not np.ptp(scores):
        return 1.0
    return float(het_breuschpagan(np.sqrt(scores), np.column_stack([places**0, places]))[3])


def shape(sample: CheckedRows) -> Iterator[Finding]:
    """How far the quantile residuals are from normal, by Kolmogorov's distance.

    His test sees a wrong spread, and Anderson and Darling's is the keener for skew and tails.
    """
    from scipy import stats
    from statsmodels.stats.diagnostic import normal_ad

    if not sample.has_distribution:
        return
    residuals = sample.quantile_residuals[sample.leverage < _OWN_COEFFICIENT]
    if len(residuals) < _FEWEST_IN_BIN or not np.ptp(residuals):
        return
    spread = 1.0 if sample.family.scale_known else min(residuals.std(), 1.0)
    test = stats.ks_1samp(residuals / spread, special.ndtr, method="asymp")
    distance, p_value = float(test.statistic), min(2 * test.pvalue, 2 * normal_ad(residuals)[1], 1)
    yield Finding(
        "distribution",
        "largest error in a probability",
        distance,
        p_value < SIGNIFICANCE and distance > _NOTABLE_DISTANCE,
        f"The residuals do not have the shape of the {sample.family.name} family, so intervals "
        "for new observations will be off.",
        sample.family.remedies.get("distribution", "See the QQ plot, and try another family."),
        p_value=p_value,
    )
