"""The lasting effects of inputs, where they differ from the immediate ones.

Under strong correlation, generalised least squares learns from the changes between neighbouring
rows. If the response follows an input slowly, those changes understate what the input says about
the mean. Ordinary least squares estimates the mean whatever the dynamics, but with more noise. So
the residuals are fitted by it, and the coefficients move as far as held-out stretches bear out,
provided that the two fits differ by more than the autoregression itself would make them.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import special

from nept_gam.data.keys import WEIGHTS
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.terms import Design
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.serial.likelihood import SerialLikelihood
from nept_gam.fitting.solving import SolvedDesign
from nept_gam.fitting.working import WorkingModel
from nept_gam.model.posterior import Posterior
from nept_gam.numerics.chisquare import weighted_tail
from nept_gam.series.process import Autoregression
from nept_gam.series.timeline import Grid
from nept_gam.solvers.direct import Cholesky

_STRETCHES = 10  # each is long beside the errors' memory, and there are enough for a t-test
_RIDGE = 1e-10  # of each column's information, for one that only the held-out stretch has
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
    plain, backend = serial.independent, serial.backend
    if plain is None or serial.matrix.row_count < 2 * _STRETCHES:
        return posterior
    whole, floor = plain.criterion.working.moved(result.optimum.beta), plain.criterion.floor
    gain = 1 - (plain.deviance + floor) / (whole.deviance + floor)
    if gain <= _LEAST_GAIN or not len(free := _recurring(result.design, serial)):
        return posterior
    penalties = np.outer(_STIFFENINGS, plain.diagonal[free])
    gram = whole.gram.among(free, free) + np.diag(_RIDGE * whole.gram.diagonal[free])

    def fitted(gram: np.ndarray, score: np.ndarray) -> np.ndarray:
        """The fit to the residuals under each penalty; zero where the rows leave it open."""
        held, shifts = backend.to_device(gram), np.zeros(penalties.shape)
        for j, penalty in enumerate(penalties):
            if (factor := Cholesky.of(held, penalty, backend)) is not None:
                shifts[j] = factor.solve(score)
        return shifts

    shifts, sums = [], []
    for part in _stretches(result, serial):
        own_gram, score = part.gram.among(free, free), part.score[free]
        shifts.append(own := fitted(gram - own_gram, whole.score[free] - score))
        sizes, agreement = np.einsum("ij,ij->i", own @ own_gram, own).clip(0), own @ score
        sums.append([agreement, sizes, agreement / np.sqrt(sizes * part.deviance + 1e-300)])
    agreements, sizes, cosines = np.swapaxes(sums, 0, 1)
    shares = np.clip(agreements.sum(axis=0) / (sizes.sum(axis=0) + 1e-300), 0, 1)
    best = np.argmax(shares * (2 * agreements.sum(axis=0) - shares * sizes.sum(axis=0)))
    t = cosines[:, best].mean() / (cosines[:, best].std(ddof=1) + 1e-300) * _STRETCHES**0.5
    share = shares[best] * np.clip(t - _LEAST_T, 0, 1) * min(gain / _LEAST_GAIN - 1, 1)
    if share == 0:
        return posterior
    z = _surprise(posterior, serial, whole, free, gram + np.diag(penalties[best]))
    if (share := share * np.clip(z - _LEAST_Z, 0, 1)) == 0:
        return posterior
    left_out = np.array(shifts)[:, best]
    shift, root = np.zeros(len(whole.score)), np.zeros((len(whole.score), _STRETCHES))
    shift[free] = share * fitted(gram, whole.score[free])[best]
    root[free] = (
        share * (left_out - left_out.mean(axis=0)).T * np.sqrt(1 - 1 / _STRETCHES)
    )  # jackknife
    return replace(posterior, beta=posterior.beta + shift, shift=shift, shift_root=root)


def _surprise(
    posterior: Posterior,
    serial: SerialLikelihood,
    whole: WorkingModel,
    free: np.ndarray,
    held: np.ndarray,
) -> float:
    """Hausman's test, as a z-score, of what least squares gains on the residuals.

    That gain is s' (G + S)⁻¹ s, for G = X'WX and the residuals' score s. If the model is right, s
    has covariance X'W Σ W X - G V G, where Σ is that of the errors and V that of the coefficients.
    `held` is G + S among the `free` columns.
    """
    sizes = np.sqrt(np.diag(held)).clip(1e-150)
    values, vectors = np.linalg.eigh(held / np.outer(sizes, sizes))
    root = np.zeros((len(whole.score), len(values)))
    root[free] = vectors / np.sqrt(values.clip(1e-12)) / sizes[:, None]
    gain = float(np.sum((whole.score @ root) ** 2))
    if len(values) > _PROBES:
        root = root @ np.random.default_rng(0).choice([-1, 1], (len(values), _PROBES))
        root /= _PROBES**0.5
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
    """The held columns but those of trends and whole series, which no other stretch speaks for."""
    within = np.diff(serial.rows.timeline.series) == 0

    def is_monotone(key: str) -> bool:
        steps = np.diff(serial.matrix.columns[key], axis=0)[within]
        return bool((steps >= 0).all() or (steps <= 0).all())

    free = (
        np.arange(design.size) < sum(term.count for term in design.held_terms) + design.link_count
    )
    for term in design.held_terms:
        block = design.blocks[term.block]
        is_local = any(map(is_monotone, block.group_keys))
        free[design.spans[term]] = not (
            is_local or (block.keys and all(map(is_monotone, block.keys)))
        )
    return np.flatnonzero(free)
