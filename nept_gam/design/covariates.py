"""Shows each wavelet the parametric columns along its input, before any response is looked at."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nept_gam.backends import HOST
from nept_gam.design.blocks import Block
from nept_gam.design.parametric import Parametric
from nept_gam.design.requests import Request, TrainingRows
from nept_gam.design.source import Columns
from nept_gam.effects.base import Evidence
from nept_gam.effects.wavelet import Wavelet

_FADED = 1e-8  # of the largest `by`; its square is lost in rounding
_ROWS = 20_000  # enough to show a smooth part
_MOST_COLUMNS = 32  # each costs a search; a larger factor is a set of groups, not an exposure


def beside_covariates(
    parametric: Parametric, requests: Sequence[Request], rows: TrainingRows
) -> Sequence[Request]:
    """The requests, with each wavelet able to take up the smooth parts of those columns."""
    if not any(isinstance(request.effect, Wavelet) for request in requests):
        return requests
    sample = rows.sample(_ROWS)
    if not (columns := list(_columns(parametric, sample))):
        return requests
    return [
        replace(each, effect=each.effect.beside(each.inputs, _evidence(each, columns, sample)))
        if isinstance(each.effect, Wavelet)
        else each
        for each in requests
    ]


def _columns(parametric: Parametric, sample: Columns) -> Iterator[np.ndarray]:
    """Those of the smallest terms."""
    total = 0
    for term in sorted(parametric.terms, key=lambda term: len(term.names)):
        if term.keys and term.names and (total := total + len(term.names)) <= _MOST_COLUMNS:
            yield from Block(term, term.keys).dense(sample, len(sample[term.keys[0]]), HOST).T


def _evidence(
    request: Request, columns: Sequence[np.ndarray], sample: Columns
) -> list[list[Evidence]]:
    """For each column, an item for each `by` level, in which the column is the target."""
    x = sample[request.keys[0]]
    by = np.ones(len(x)) if request.by is None else sample[request.by.expression.key]
    levels: dict[int | None, np.ndarray] = {None: np.flatnonzero(abs(by) > _FADED * abs(by).max())}
    if request.by is not None and request.by.levels:
        levels, by = {j: np.flatnonzero(by == j) for j in np.unique(by).tolist()}, np.ones(len(x))
    found = request.effect.cells([x])
    assert found is not None
    evidence: list[list[Evidence]] = [[] for _ in columns]
    for level, own in levels.items():
        if not len(own):
            continue
        cells = np.unique(found[0][own], return_inverse=True)[1]
        each = by[own] ** 2
        counts, weights = np.bincount(cells), np.bincount(cells, each)
        places = (np.bincount(cells, each * x[own]) / weights,)
        for items, column in zip(evidence, columns, strict=True):
            values = column[own] / by[own]
            means = np.bincount(cells, each * values) / weights
            squares = np.bincount(cells, each * (values - means[cells]) ** 2)
            item = Evidence(places, means, weights, 1.0, False, squares.sum(), counts.sum())
            items.append(replace(item, counts=counts, squares=squares, level=level))
    return evidence
