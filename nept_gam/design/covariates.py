"""Readies wavelets, and splines beside them, for each other before any response is looked at."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nept_gam.backends import HOST
from nept_gam.design.blocks import Block
from nept_gam.design.parametric import Parametric
from nept_gam.design.requests import Request
from nept_gam.design.source import Columns
from nept_gam.design.training import TrainingRows
from nept_gam.effects.base import PartialResiduals
from nept_gam.effects.roles import periodic
from nept_gam.effects.spline import Spline
from nept_gam.effects.spline_fits import SIZES
from nept_gam.effects.wavelet import Wavelet

_FADED = 1e-8  # of the largest `by`; its square is lost in rounding
_ROWS = 20_000  # enough to show a smooth part
_MOST_COLUMNS = 32  # each costs a search; a larger factor is a set of groups, not an exposure
_NEAR_COPY, _FEW_ROWS = 0.85, 1000  # a rank correlation, and enough rows to tell it
_AMPLE_SIZE = SIZES[2]  # only a start: the search may still shrink or grow it
_VALUES_A_FUNCTION = 4  # with fewer, a head start would follow the noise


def beside_covariates(
    parametric: Parametric, requests: Sequence[Request], rows: TrainingRows
) -> Sequence[Request]:
    """The requests, with each wavelet able to take up the smooth parts of other columns."""
    if not any(isinstance(request.effect, Wavelet) for request in requests):
        return requests
    sample = rows.sample(_ROWS)
    fixed, changed = list(_columns(parametric, sample)), []
    splines = [each for each in requests if isinstance(each.effect, Spline)]
    splines = [each for each in splines if not periodic(each.effect).periodic_inputs]
    for request in requests:
        if isinstance(effect := request.effect, Wavelet):
            # A spline's line is as free as a parametric column.
            keys = {each.keys[0]: None for each in splines if each.keys != request.keys}
            columns = [*fixed, *(sample[key] for key in keys)][:_MOST_COLUMNS]
            if columns:
                effect = effect.beside(
                    request.inputs, _as_residuals(effect, request, columns, sample)
                )
            if request.by is None and any(_departs(each, request) for each in splines):
                effect = effect.like_a_spline()
            request = replace(request, effect=effect)
        elif isinstance(effect, Spline) and _needs_head_start(effect, request, requests, sample):
            ample = effect.resized(request.inputs[0], effect.axis, _AMPLE_SIZE)
            request = replace(request, effect=ample)
        changed.append(request)
    return changed


def _needs_head_start(
    spline: Spline, own: Request, requests: Sequence[Request], sample: Columns
) -> bool:
    """A wavelet of a near-copy takes up what a small spline misses, which then never grows."""
    if not spline.automatic or len(own.inputs[0].distinct) < _VALUES_A_FUNCTION * _AMPLE_SIZE:
        return False
    keys = {each.keys[0] for each in requests if isinstance(each.effect, Wavelet)} - {*own.keys}
    x = sample[own.keys[0]][:_FEW_ROWS].argsort().argsort()
    others = (sample[key][:_FEW_ROWS].argsort().argsort() for key in keys)
    return any(abs(np.corrcoef(x, other)[0, 1]) > _NEAR_COPY for other in others)


def _departs(spline: Request, common: Request) -> bool:
    """Whether it has curves by level, which would take a smooth common curve for themselves."""
    return spline.keys == common.keys and spline.by is not None and bool(spline.by.levels)


def _columns(parametric: Parametric, sample: Columns) -> Iterator[np.ndarray]:
    """Those of the smallest terms."""
    total = 0
    for term in sorted(parametric.terms, key=lambda term: len(term.names)):
        if term.keys and term.names and (total := total + len(term.names)) <= _MOST_COLUMNS:
            yield from Block(term, term.keys).dense(sample, len(sample[term.keys[0]]), HOST).T


def _as_residuals(
    wavelet: Wavelet, request: Request, columns: Sequence[np.ndarray], sample: Columns
) -> list[list[PartialResiduals]]:
    """For each column, an item for each `by` level, in which the column is the target."""
    x = sample[request.keys[0]]
    by = np.ones(len(x)) if request.by is None else sample[request.by.expression.key]
    levels: dict[int | None, np.ndarray] = {None: np.flatnonzero(abs(by) > _FADED * abs(by).max())}
    if request.by is not None and request.by.levels:
        levels, by = {j: np.flatnonzero(by == j) for j in np.unique(by).tolist()}, np.ones(len(x))
    every_cell = wavelet.cells([x])[0]
    residuals: list[list[PartialResiduals]] = [[] for _ in columns]
    for level, own in levels.items():
        if not len(own):
            continue
        cells = np.unique(every_cell[own], return_inverse=True)[1]
        each = by[own] ** 2
        counts, weights = np.bincount(cells), np.bincount(cells, each)
        places = (np.bincount(cells, each * x[own]) / weights,)
        for items, column in zip(residuals, columns, strict=True):
            values = column[own] / by[own]
            means = np.bincount(cells, each * values) / weights
            squares = np.bincount(cells, each * (values - means[cells]) ** 2)
            item = PartialResiduals(places, means, weights, 1.0, False, squares.sum(), counts.sum())
            items.append(replace(item, counts=counts, squares=squares, level=level))
    return residuals
