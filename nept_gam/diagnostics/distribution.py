"""Whether the response scatters about its mean as the family says."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from nept_gam.backends import HOST
from nept_gam.diagnostics.finding import SIGNIFICANCE, Finding
from nept_gam.diagnostics.sample import Sample
from nept_gam.families import Binomial, NegativeBinomial, Quantile, Tweedie

_NOTABLE_DISPERSION = 1.2
_NOTABLE_ZEROS = 0.02  # of the rows
_NOTABLE_SPREAD = 1.5
_NOTABLE_DISTANCE = 0.04
_SIMULATED_ROWS = 100_000
_BINS = 5
_MOST_LEVELS = 30
_FEWEST_IN_BIN = 10


def overdispersion(sample: Sample) -> Iterator[Finding]:
    family, mean, weights = sample.family, sample.mean, sample.weights
    is_binomial = isinstance(family, Binomial)
    if not family.scale_known or sample.is_binary or not (sample.is_count or is_binomial):
        return
    precision = weights / np.maximum(family.variance(mean, HOST), 1e-300)
    value = float(np.mean((sample.y - mean) ** 2 * precision) / sample.spare_share)
    variance = 2.0
    if sample.has_distribution:
        rows = np.arange(_SIMULATED_ROWS) % sample.count
        draws = family.sample(mean[rows], weights[rows], 1.0, np.random.default_rng(0))
        variance = max(float(np.var((draws - mean[rows]) ** 2 * precision[rows])), variance)
    df = 2 * sample.count * sample.spare_share / variance
    p_value = float(special.chdtrc(df, df * value))
    remedy = 'Use family="negative_binomial" or "quasipoisson", or add what is missing.'
    if is_binomial:
        remedy = 'Use family="quasibinomial", or add a random effect.'
    elif isinstance(family, NegativeBinomial):
        remedy = 'Leave theta to be estimated, or use family="quasipoisson" or "tweedie".'
    yield Finding(
        "overdispersion",
        "variance over the family's",
        value,
        p_value < SIGNIFICANCE and value > _NOTABLE_DISPERSION,
        f"The response varies {value:.3g} times as much as the {family.name} family allows, so "
        "intervals are too narrow and curves too rough.",
        remedy,
        p_value=p_value,
    )


def excess_zeros(sample: Sample) -> Iterator[Finding]:
    family = sample.family
    has_zeros = sample.is_count or isinstance(family, Binomial | Tweedie)
    if not has_zeros or sample.is_binary or not sample.has_distribution:
        return
    chances = family.cdf(np.zeros(sample.count), sample.mean, sample.weights, sample.scale)[1]
    seen, expected = float(np.mean(sample.y == 0)), float(chances.mean())
    error = np.sqrt(chances @ (1 - chances) + 1) / sample.count
    p_value = float(special.ndtr((expected - seen) / error))
    yield Finding(
        "excess zeros",
        "share of zeros less the expected",
        seen - expected,
        p_value < SIGNIFICANCE and seen - expected > _NOTABLE_ZEROS,
        f"{seen:.1%} of the responses are zero, where the model expects {expected:.1%}.",
        "Fit two models: a binomial one for whether the response is zero, and one for the rest."
        + ' Or try family="negative_binomial".' * (family.name == "poisson"),
        p_value=p_value,
    )


def uneven_variance(sample: Sample) -> Iterator[Finding]:
    """Levene's test on quantile residuals, across bins of the prediction and of each column."""
    if sample.is_binary or isinstance(sample.family, Quantile):
        return
    fitted = sample.fitted
    sizes = np.abs(sample.quantile_residuals if sample.has_distribution else sample.scores)
    groupings = {"": _bins(sample.population_eta)}
    for name, key in fitted.column_keys.items():
        levels = fitted.variable(key).levels
        if levels is None or len(levels) <= _MOST_LEVELS:
            groupings[name] = _bins(sample.columns[key]) if levels is None else sample.columns[key]
    # Without a distribution, skew changes the mean size of a residual but not its mean square.
    power = 1 if sample.has_distribution else 2
    tests = {name: _compare(sizes**power, groups) for name, groups in groupings.items()}
    tests = {name: (ratio ** (1 / power), p * len(tests)) for name, (ratio, p) in tests.items()}
    name = max(tests, key=lambda n: (tests[n][1] < SIGNIFICANCE, tests[n][0], n == ""))
    ratio, p_value = tests[name]
    remedy = "Give weights= of 1 / variance"
    if sample.family.is_linear and fitted.correlation is None:
        remedy = f"{'Add it to' if fitted.scale_part else 'Model it with'} scale_formula="
    yield Finding(
        "uneven variance",
        "largest spread over smallest",
        ratio,
        p_value < SIGNIFICANCE and ratio > _NOTABLE_SPREAD,
        f"The residuals' spread changes {ratio:.2g}-fold with "
        f"{repr(name) if name else 'the prediction'}, so intervals are too narrow in places.",
        f'{remedy}, or use a family such as "gamma" or "tweedie" whose '
        "variance follows the mean, or transform the response.",
        name,
        min(p_value, 1.0),
    )


def _bins(values: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.quantile(values, np.arange(1, _BINS) / _BINS), values)


def _compare(values: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The ratio of the largest group mean to the smallest, and the p-value of their F test."""
    kept = np.bincount(groups)[groups] >= _FEWEST_IN_BIN
    values, groups = values[kept], np.unique(groups[kept], return_inverse=True)[1]
    counts = np.bincount(groups)
    if len(counts) < 2 or not np.ptp(values):
        return 1.0, 1.0
    means, df = np.bincount(groups, values) / counts, (len(counts) - 1, len(values) - len(counts))
    between, within = counts @ (means - values.mean()) ** 2, np.sum((values - means[groups]) ** 2)
    p_value = special.fdtrc(*df, between / df[0] / (within / df[1]))
    return float(means.max() / max(means.min(), 1e-6 * means.max())), float(p_value)


def shape(sample: Sample) -> Iterator[Finding]:
    """The Kolmogorov distance of the quantile residuals from a normal of their own spread."""
    if sample.is_binary or not sample.has_distribution:
        return
    residuals = np.sort(sample.quantile_residuals)
    # Fitting shrinks the residuals, by as much as this.
    spread = np.clip(residuals.std(), np.sqrt(sample.spare_share), 1)
    gaps = special.ndtr(residuals / spread) - (np.arange(sample.count) + 0.5) / sample.count
    distance = float(np.abs(gaps).max() + 0.5 / sample.count)
    p_value = float(special.kolmogorov(distance * np.sqrt(sample.count)))
    yield Finding(
        "distribution",
        "largest error in a probability",
        distance,
        p_value < SIGNIFICANCE and distance > _NOTABLE_DISTANCE,
        f"The residuals do not have the shape of the {sample.family.name} family, so intervals "
        "for new observations will be off.",
        'See the QQ plot. Heavy tails suit family="student_t"; skew suits "gamma", "tweedie" or '
        "a transformed response."
        if sample.family.name == "gaussian"
        else "See the QQ plot, and try another family.",
        p_value=p_value,
    )
