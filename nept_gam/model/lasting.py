"""The lasting effects of inputs, where they differ from the immediate ones.

Under strong correlation, generalised least squares learns from the changes between neighbouring
rows. If the response follows an input slowly, those changes understate what the input says about
the mean. Ordinary least squares estimates the mean whatever the dynamics, but with more noise. So
the residuals are fitted by it, and the coefficients move as far as held-out stretches bear out,
provided that the two fits differ by more than the autoregression itself would make them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import special

from nept_gam.data.keys import WEIGHTS
from nept_gam.design.correlated import fewer_columns
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.terms import Design
from nept_gam.effects.roles import shaped
from nept_gam.fitting.criteria import Point
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.serial.likelihood import SerialLikelihood
from nept_gam.fitting.solving import SolvedDesign
from nept_gam.fitting.working import WorkingModel
from nept_gam.model.posterior import Posterior
from nept_gam.numerics.chisquare import weighted_tail
from nept_gam.series.process import Autoregression
from nept_gam.series.timeline import Grid

_STRETCHES = 10  # each is long beside the errors' memory, and there are enough for a t-test
_RIDGE = 1e-10  # of each column's information, for one that only the held-out stretch has
_PINNED = 1e12  # likewise, for a column that must not move
_STIFFENINGS = (1.0, 30.0, 1000.0)  # of the penalty for independent errors, which is too weak here
_LEAST_GAIN = 0.02  # of the squared error; a move starts there and is whole at twice as much
_LEAST_T = 2.0  # of the held-out agreement; a move starts there and is whole at one more
_LEAST_Z = 1.3  # of the difference between the fits, likewise: p-values from 0.1 to 0.01
_PROBES = 24  # directions in which its chance variation is measured; more would gain little power
_MOST_SLOTS = 5_000_000  # of the room left between series


def with_lasting_effects(
    posterior: Posterior, result: SolvedDesign, serial: SerialLikelihood
) -> Posterior:
    """The posterior as it is, unless it gains."""
    plain, design = serial.independent, result.design
    if plain is None or serial.matrix.row_count < 2 * _STRETCHES:
        return posterior
    whole, floor = plain.criterion.working.moved(result.optimum.beta), plain.criterion.floor
    gain = 1 - (plain.deviance + floor) / (whole.deviance + floor)
    if gain <= _LEAST_GAIN or not (free := _recurring(design, serial)).any():
        return posterior
    sizes = whole.gram.diagonal + plain.diagonal
    for term, span in design.spans.items():
        if design.blocks[term.block].field:  # its penalty has one size for all its columns
            sizes[span] = sizes[span].mean()
    penalties = np.outer(_STIFFENINGS, plain.diagonal) + sizes * np.where(free, _RIDGE, _PINNED)
    penalty, shifts, share = _held_out(whole, _stretches(result, serial), plain, penalties)
    share *= min(gain / _LEAST_GAIN - 1, 1)
    if share == 0 or (factor := plain.criterion.system.factor(penalty)) is None:
        return posterior
    shift, root = factor.solve(whole.score) * free, factor.root() * free[:, None]
    root = fewer_columns(root[:, sizes @ root**2 > _PINNED**-0.5], _PROBES)
    z = _surprise(posterior, serial, whole, float(shift @ whole.score), root)
    if (share := share * np.clip(z - _LEAST_Z, 0, 1)) == 0:
        return posterior
    left_out, beta = share * shifts * free, posterior.beta + share * shift
    jackknife = (left_out - left_out.mean(axis=0)).T * np.sqrt(1 - 1 / _STRETCHES)
    spans = {term.label: span for term, span in design.spans.items()}
    unscaled = posterior.unscaled.about(beta, result.optimum.point.criterion.working.gram, spans)
    return replace(
        posterior, beta=beta, unscaled=unscaled, shift=share * shift, shift_root=jackknife
    )


def _held_out(
    whole: WorkingModel, stretches: Iterable[WorkingModel], plain: Point, penalties: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The best of the penalties, and its fit to the residuals without each stretch, a row each.

    With them comes the share of those fits that predicts the stretches best, if it clearly does.
    """
    shifts, sums = [], []
    for part in stretches:
        system = plain.criterion.system.with_gram(whole.gram + -1.0 * part.gram)
        shifts.append(own := np.zeros(penalties.shape))
        for j, penalty in enumerate(penalties):
            if (factor := system.factor(penalty)) is not None:
                own[j] = factor.solve(whole.score - part.score)
        sizes, agreement = (
            np.einsum("ij,ji->i", own, part.gram.times(own.T)).clip(0),
            own @ part.score,
        )
        sums.append([agreement, sizes, agreement / np.sqrt(sizes * part.deviance + 1e-300)])
    (agreement, sizes, _), cosines = np.sum(sums, axis=0), np.array(sums)[:, 2]
    shares = np.clip(agreement / (sizes + 1e-300), 0, 1)
    best = np.argmax(shares * (2 * agreement - shares * sizes))
    t = cosines[:, best].mean() / (cosines[:, best].std(ddof=1) + 1e-300) * _STRETCHES**0.5
    return penalties[best], np.array(shifts)[:, best], shares[best] * np.clip(t - _LEAST_T, 0, 1)


def _surprise(
    posterior: Posterior,
    serial: SerialLikelihood,
    whole: WorkingModel,
    gain: float,
    root: np.ndarray,
) -> float:
    """Hausman's test, as a z-score, of the `gain` of least squares on the residuals.

    That is s' (G + S)⁻¹ s, for G = X'WX and the residuals' score s. If the model is right, s has
    covariance X'W Σ W X - G V G, where Σ is that of the errors and V that of the coefficients.
    `root` is one of (G + S)⁻¹.
    """
    roots = np.sqrt(serial.matrix.columns.get(WEIGHTS, np.ones(1)))
    shapes, pulls = serial.matrix.evaluate(root)[0] * roots[:, None], whole.gram.times(root)
    covariance = _correlated_products(shapes, serial.process, serial.rows.grid)
    covariance -= posterior.unscaled.of(pulls.T)
    weights = np.linalg.eigvalsh(covariance).clip(1e-12)
    return -float(special.ndtri(weighted_tail(weights, gain / posterior.scale, None)))


def _correlated_products(columns: np.ndarray, process: Autoregression, grid: Grid) -> np.ndarray:
    """X' R X, where R is the correlation of the errors of the rows."""
    from scipy.signal import oaconvolve  # slow to import

    firsts = grid.first_rows
    lengths = np.diff(firsts, append=len(columns))
    longest = int((grid.slots[firsts + lengths - 1] - grid.slots[firsts]).max())
    reach = min(longest, _MOST_SLOTS // len(firsts))
    places = grid.slots + reach * np.repeat(np.arange(len(firsts)), lengths)
    kernel = process.correlations(np.abs(np.arange(-reach, reach + 1)))
    return np.array(
        [
            oaconvolve(np.bincount(places, column), kernel)[places + reach] @ columns
            for column in columns.T
        ]
    )


def _stretches(result: SolvedDesign, serial: SerialLikelihood) -> Iterator[WorkingModel]:
    """The residuals' sums, as if independent, over equal runs of the series laid end to end."""
    whole, optimum = serial.matrix, result.optimum
    for start, stop in pairwise(
        np.linspace(0, whole.row_count, _STRETCHES + 1).astype(int).tolist()
    ):
        columns = {key: column[start:stop] for key, column in whole.columns.items()}
        matrix = ModelMatrix(whole.blocks, whole.to_raw, columns, stop - start, whole.backend)
        yield Likelihood(matrix).working(optimum.family, optimum.beta, True)


def _recurring(design: Design, serial: SerialLikelihood) -> np.ndarray:
    """All columns but those of trends and whole series, which no other stretch can speak for."""
    within = np.diff(serial.rows.timeline.series) == 0

    def is_monotone(key: str) -> bool:
        steps = np.diff(serial.matrix.columns[key], axis=0)[within]
        return bool((steps >= 0).all() or (steps <= 0).all())

    free = np.ones(design.size, bool)
    for term, span in design.spans.items():
        block = design.blocks[term.block]
        is_local = any(map(is_monotone, block.group_keys))
        is_local = is_local or bool(
            shaped(block.source).input_shapes
        )  # a move could undo the shape
        free[span] = not (is_local or (block.keys and all(map(is_monotone, block.keys))))
    return free
