"""Rows that lack an input are noisier, since what it would have explained is left in them.

The fit has one scale all the same. This widens what would otherwise be too narrow: the errors of
the values for "missing", and the intervals for such rows.
"""

from dataclasses import replace

import numpy as np

from nept_gam.backends import HOST
from nept_gam.data.keys import OFFSET, RESPONSE, WEIGHTS
from nept_gam.design.source import Columns
from nept_gam.design.training import TrainingRows
from nept_gam.model.fitted import Fitted

_ROWS = 20_000  # enough to give a variance to a few percent


def with_missing_noise(fitted: Fitted, rows: TrainingRows) -> Fitted:
    design = fitted.design
    if not design.flag_terms or fitted.family.has_trials:  # an event has no more noise to gain
        return fitted
    from scipy.optimize import nnls  # slow to import

    sample = rows.sample(_ROWS)
    squares = _relative_squares(fitted, sample)
    flags = np.column_stack([np.ones(len(squares)), *(sample[key] for key in design.flag_terms)])
    noise = nnls(flags, squares)[0]
    if fitted.posterior.sampling is not None:  # a sandwich has the noise of those rows already
        return replace(fitted, flag_noise=noise)
    # Like Welch's, the variance of a difference of means is that of the rows which lack the input.
    ratios = (flags @ noise) @ flags[:, 1:] / flags[:, 1:].sum(axis=0).clip(1)
    return _widened(replace(fitted, flag_noise=noise), ratios)


def with_known_noise(fitted: Fitted) -> Fitted:
    """For a new posterior, by the `flag_noise` of an earlier one, as if the gaps were unrelated."""
    if (noise := fitted.flag_noise) is None:
        return fitted
    shares = np.ravel([fitted.variable(key).average for key in fitted.design.flag_terms])
    return _widened(fitted, noise[0] + noise[1:] @ shares + noise[1:] * (1 - shares))


def _widened(fitted: Fitted, ratios: np.ndarray) -> Fitted:
    """`ratios` are the variances of each flag's rows, over the usual one."""
    design, posterior = fitted.design, fitted.posterior
    spans = [design.spans[term] for term in design.flag_terms.values()]
    places = np.r_[tuple(spans)]
    excess = (ratios - 1).clip(0).repeat([span.stop - span.start for span in spans])
    reported = design.parametric.to_internal @ design.to_user[: design.parametric.to_user.shape[0]]
    variances = posterior.covariance.variances(reported[design.parametric_columns[places]])
    root = np.zeros((design.size, len(places)))
    root[places, np.arange(len(places))] = np.sqrt(excess * variances.clip(0))
    root = root if posterior.shift_root is None else np.hstack([posterior.shift_root, root])
    return replace(fitted, posterior=replace(posterior, shift_root=root))


def _relative_squares(fitted: Fitted, sample: Columns) -> np.ndarray:
    """The squared Pearson residuals, over their mean."""
    y = sample[RESPONSE]
    matrix = fitted.matrix(fitted.design.to_raw, sample, len(y), paired=False)
    eta = matrix.evaluate(fitted.posterior.beta)[0] + sample.get(OFFSET, 0.0)
    prior = sample.get(WEIGHTS, np.ones(len(y)))
    with np.errstate(all="ignore"):
        _, score, weights = fitted.family.on(sample).working(y, eta, prior, HOST, False)
        squares = np.nan_to_num(score**2 / weights, posinf=0)
    return squares / (squares.mean() or 1.0)
