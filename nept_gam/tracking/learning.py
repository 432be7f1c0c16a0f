"""One step of a tracker: score what was forecast for a row of each series, then learn from it."""

import numpy as np

from nept_gam.model.fitted import Fitted
from nept_gam.tracking import conformal, filters
from nept_gam.tracking.beliefs import COEFFICIENT_VARIANCE, Beliefs, Rows, Rule
from nept_gam.tracking.experts import Experts
from nept_gam.tracking.outliers import GROSS, USUAL, Screened
from nept_gam.tracking.plan import PROFILED_FILTER, Plan

_SERIES_AT_ONCE = 128  # their arrays stay in the cache
_TAIL_DF = 8.0
_PROFILE_RATES = 0.15, 0.25  # for the shorter season, and the longer
_SWITCH_RATE = 0.002  # the chance, for each independent error, that another expert takes over
_COEFFICIENT_RATE = 3e-4  # likewise, the share of their first variance that coefficients regain
_CORRELATION_MEMORY = 100.0  # horizons
_MOST_GROWTH = 4.0  # of the response's variance, between a forecast and the latest for its row
_LEAST_WORTH = 2.0  # independent errors in a horizon


def learn(fitted: Fitted, plan: Plan, beliefs: Beliefs, rows: Rows, gaps: np.ndarray) -> None:
    """From rows in order of series and time, each `gaps` steps after the one before."""
    if len(rows) == 1:  # in place, with nothing to gather
        _step(fitted, plan, beliefs[rows.series[0] : rows.series[0] + 1], rows, gaps)
        return
    series, firsts, counts = np.unique(rows.series, return_index=True, return_counts=True)
    longest_first = np.argsort(-counts, kind="stable")
    for at in range(0, len(series), _SERIES_AT_ONCE):
        some = longest_first[at : at + _SERIES_AT_ONCE]
        own = going = beliefs[series[some]]
        for turn in range(counts[some[0]]):
            if counts[some[len(going) - 1]] <= turn:
                going = own[: np.count_nonzero(counts[some] > turn)]
            places = firsts[some[: len(going)]] + turn
            _step(fitted, plan, going, rows[places], gaps[places])
        beliefs[series[some]] = own


def shown_states(plan: Plan, beliefs: Beliefs) -> np.ndarray:
    """The filters' states, averaged by their weights."""
    weights = beliefs.rules.weights[:, plan.shown_band].reshape(len(beliefs), 2, -1).sum(1)
    return np.einsum("sk,skd->sd", weights, beliefs.states)


def path_strides(counts: np.ndarray, points: int) -> np.ndarray:
    """The rows between the points of a path, which double whenever it is full."""
    return 1 << np.frexp(np.maximum(counts - 1, 0) // points)[1].astype(np.int64)


def _step(fitted: Fitted, plan: Plan, beliefs: Beliefs, rows: Rows, gaps: np.ndarray) -> None:
    if gaps.max() > 1:
        _fill_gaps(plan, beliefs.residuals, gaps)
    steps, series = beliefs.steps + gaps, np.arange(len(gaps))[:, None]
    slots = series, np.arange(len(plan.edges)), _issue(plan, beliefs, steps)
    horizons = steps[:, None] - beliefs.origins[slots]
    is_scored, horizons = horizons <= plan.edges, np.minimum(horizons, plan.horizon)
    rule, places = beliefs.past_rules[slots], (series, horizons - 1)
    known = beliefs.past_states[slots], beliefs.residuals, places, horizons, beliefs.is_known
    experts = Experts.of(fitted, plan, rows, rule, *known)
    seen = Screened.of(fitted, beliefs.surprises, rows, experts.mixture[:, 0])
    _score(fitted, plan, beliefs, rows, experts, rule, seen, is_scored, steps % plan.cycle)
    filters.drift(fitted, plan, beliefs, rows, gaps)
    means = filters.update(fitted, beliefs, rows, rows.mean + rows.sd * seen.usual, seen.trust)
    _remember(plan, beliefs.residuals, rows, seen, means)
    beliefs.steps[:], beliefs.is_known[:] = steps, True
    beliefs.counts[:] += 1
    _record(plan, beliefs, rows.times)


def _remember(
    plan: Plan, residuals: np.ndarray, rows: Rows, seen: Screened, means: np.ndarray
) -> None:
    residuals[:, 1:] = residuals[:, :-1]
    newest, count = residuals[:, 0], len(plan.drifts)
    newest[:, :count] = seen.usual[:, None] - (means - rows.mean[:, None]) / rows.sd[:, None]
    newest[:, 0], newest[:, -1] = seen.raw, rows.lasting
    if seen.trust.min() < 1:  # such a row counts as a gap
        expected = np.zeros((len(rows), count))
        if plan.process is not None:
            expected = (
                plan.carrying(np.ones(1, int))[0][0] @ residuals[:, 1 : plan.order + 1, :count]
            )
        newest[:, :count] = expected + seen.trust[:, None] * (newest[:, :count] - expected)
    for j, season in enumerate(plan.seasons.tolist()):
        old = residuals[:, season, count + j]
        newest[:, count + j] = old + _PROFILE_RATES[j] * (newest[:, PROFILED_FILTER] - old)


def _fill_gaps(plan: Plan, residuals: np.ndarray, gaps: np.ndarray) -> None:
    """A step with no row gets the residual that `ar` expects there, and keeps its profiles."""
    for gap in np.unique(gaps[gaps > 1]).tolist():
        own, count = residuals[gaps == gap], min(gap - 1, plan.memory)
        added, ahead = np.zeros((len(own), count, own.shape[2])), gap - 1 - np.arange(count)
        if plan.process is not None:
            added = plan.carrying(ahead)[0] @ own[:, : plan.order]
        for place, season in enumerate(plan.seasons.tolist(), len(plan.drifts)):
            added[..., place] = own[:, -ahead % season, place]
        residuals[gaps == gap] = np.concatenate([added, own[:, : plan.memory - count]], 1)


def _issue(plan: Plan, beliefs: Beliefs, steps: np.ndarray) -> np.ndarray:
    """Keep the states and rules for the origins up to `steps`, and find each band's slot for it.

    A band has an origin every `width` steps, so exactly one is at the right distance from any row.
    """
    latest = ((steps[:, None] - 1) // plan.widths)[..., None]
    numbers = latest - (latest - np.arange(plan.slots)) % plan.slots
    new = np.nonzero(numbers * plan.widths[:, None] >= beliefs.steps[:, None, None])
    beliefs.origins[new], beliefs.past_states[new] = beliefs.steps[new[0]], beliefs.states[new[0]]
    beliefs.past_rules[new] = beliefs.rules[new[:2]]
    return (steps[:, None] - plan.edges + plan.widths - 1) // plan.widths % plan.slots


def _score(
    fitted: Fitted,
    plan: Plan,
    beliefs: Beliefs,
    rows: Rows,
    experts: Experts,
    issued: Rule,
    seen: Screened,
    is_scored: np.ndarray,
    places: np.ndarray,
) -> None:
    """Improve each band's rule from the errors of the forecast that it `issued` for the row."""
    rules, trusted = beliefs.rules, is_scored * seen.trust[:, None]
    variance = experts.variance * conformal.spread(issued)
    sd = np.sqrt(variance * conformal.rhythm(beliefs.rhythms, places))
    scores = (seen.raw[:, None] - experts.mixture) / sd
    errors = seen.usual[:, None] - experts.mixture
    squares, noise = errors**2 / experts.variance, experts.variance * conformal.spread(rules)
    if not fitted.family.is_linear:
        mean = rows.mean[:, None] + rows.sd[:, None] * experts.mixture
        scores = conformal.evened(scores, conformal.skews(fitted, mean, rows.sd[:, None] * sd))
        squares = _tempered(fitted, squares, mean, rows.mean[:, None])
    worth = _worth(plan, beliefs.errors, errors / np.sqrt(noise), trusted)
    misses, counts = np.abs(scores)[..., None] > issued.reaches, beliefs.errors[..., 0]
    conformal.calibrate(rules, misses, squares, counts, worth, trusted > 0)
    conformal.follow_rhythm(beliefs.rhythms, places, errors**2 / variance, counts, trusted > 0)

    # A large error tells little of which expert is better, as under Student's t.
    worth, noise = worth * trusted, noise + (seen.wariness[:, None] * errors) ** 2 / _TAIL_DF
    misfits = seen.usual[:, None, None] - experts.forecasts
    # An expert is judged by the error half way from the mixture to it, which credits one that
    # would have pulled the right way. That error's square has half the slope, so it is doubled.
    losses = ((misfits + errors[..., None]) / 2) ** 2 * (worth / noise)[..., None]
    weights = rules.weights * np.exp(losses.min(-1, keepdims=True) - losses)
    weights /= weights.sum(-1, keepdims=True)
    rules.weights[:] = weights + _SWITCH_RATE * worth[..., None] * (1 / len(plan.prior) - weights)

    features, rates = experts.features, _COEFFICIENT_RATE * worth[..., None, None, None]
    beliefs.doubts[:] += rates * (
        COEFFICIENT_VARIANCE * np.eye(plan.feature_count) - beliefs.doubts
    )
    left = misfits[..., : len(plan.drifts)]
    left = left - np.einsum("...i,...i->...", rules.coefficients, features)
    noise = noise / np.maximum(worth, filters.TINY**0.1)
    gains = filters.conditioned(beliefs.doubts, features, noise[..., None])[0]
    rules.coefficients[:] += gains * left[..., None]


def _tempered(
    fitted: Fitted, squares: np.ndarray, means: np.ndarray, frozen: np.ndarray
) -> np.ndarray:
    """After a run of zeros the variance is next to none, and any count would seem boundless.

    So an error is measured by the variance at the latest forecast, if that is far larger, and is
    gross only as far as the frozen model's variance makes it so.
    """
    stale = np.minimum(_MOST_GROWTH * filters.variance_ratios(fitted, means, means[:, :1]), 1)
    most = np.maximum(squares * filters.variance_ratios(fitted, means, frozen), GROSS**2)
    return np.minimum(squares * stale, most)


def _worth(plan: Plan, kept: np.ndarray, errors: np.ndarray, trusted: np.ndarray) -> np.ndarray:
    """How many independent errors one counts for, since neighbouring forecasts err alike."""
    counts, last, square, product = (kept[..., j] for j in range(4))
    errors = errors / np.sqrt(1 + (errors / USUAL) ** 2)
    counts += trusted
    rates = trusted / np.minimum(counts + 1, _CORRELATION_MEMORY * plan.edges)
    square += rates * (errors**2 - square)
    product += rates * (errors * last - product)
    last += trusted * (errors - last)
    alike = np.maximum(product, 0) / (square + filters.TINY)
    return np.minimum(np.maximum((1 - alike) / (1 + alike), _LEAST_WORTH / plan.edges), 1)


def _record(plan: Plan, beliefs: Beliefs, times: np.ndarray) -> None:
    """A point of the path holds the latest state until its stretch of rows is over."""
    counts, path = beliefs.counts, beliefs.path
    points = path.shape[1]
    strides = path_strides(counts, points)
    if (is_full := 2 * (counts - 1) == points * strides).any():
        is_full &= strides > 1
        path[is_full, : points // 2] = path[is_full, 1::2]
    places = np.arange(len(counts)), (counts - 1) // strides
    path[places] = np.concatenate([times[:, None], shown_states(plan, beliefs)], 1)
