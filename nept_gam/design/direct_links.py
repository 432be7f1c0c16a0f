"""Unpenalised columns for those inputs of a network that have no term of their own.

A network's penalty shrinks what it draws. Without these columns, a term on a related input would
be credited with the part of a confounder's effect that was shrunk away.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.design.blocks import Block
from nept_gam.design.main_effects import is_network, origin, shares, slope_keys
from nept_gam.design.parametric import Parametric
from nept_gam.design.requests import Request
from nept_gam.design.training import TrainingRows
from nept_gam.effects.base import DerivedColumns, Effect
from nept_gam.effects.network_inputs import NumericInput
from nept_gam.effects.roles import interacting

_SAMPLE_ROWS = 20_000  # enough to count events and rank correlations
_ROWS_A_LINK = 20  # so that links of no use add at most 5% to the squared error of a prediction
_ROWS_A_LEVEL = 3  # with fewer, a level's estimate is infinite, or little but noise


@dataclass(frozen=True, eq=False)
class DirectLinks(DerivedColumns):
    """1, then a column for each link: a number as the network reads it, or a level's indicator."""

    takes_factors = True

    numbers: tuple[NumericInput | None, ...]  # for each input; None if it is read by its values
    values: tuple[np.ndarray, ...]  # for each input, those that have an indicator
    network: int  # the position of the network among the formula's effects

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        parts = [backend.xp.ones((len(columns[0]), 1))]
        for column, number, values in zip(columns, self.numbers, self.values, strict=True):
            if number is None:
                parts.append((column[:, None] == backend.constant(values)).astype(np.float64))
            else:
                parts.append(number.encode(column, backend)[:, None])
        return Rows.dense(backend.xp.concatenate(parts, axis=1))


@dataclass(frozen=True)
class _LinkedInput:
    key: str
    number: NumericInput | None
    level: int | None
    column: np.ndarray  # on the sample


def with_direct_links(
    parametric: Parametric,
    requests: Sequence[Request],
    rows: TrainingRows,
    response: str,
    weights: str,
) -> Sequence[Request]:
    """`requests`, and then the links of each network that shares an input with another term.

    Where the rows cannot afford all the links, those most correlated with a shared input are kept.
    """
    if not any(interacting(request.effect).orthogonal for request in requests):
        return requests
    blocks = [_block(request) for request in requests]
    blocks += [Block(term, term.keys) for term in parametric.terms]
    variables, linked = rows.variables, list(requests)
    covered = {
        origin(variables[key])
        for block in blocks
        if not is_network(block) and not slope_keys(block)
        if isinstance(block.source, Effect) or len(block.keys) == 1
        for key in block.keys
        if not variables[key].is_flag
    }
    room = None
    for position, request in enumerate(requests):
        block = blocks[position]
        if not is_network(block) or slope_keys(block):
            continue
        shared = {name for share in shares(blocks, position, variables) for name in share.origins}
        bare = [key for key in request.keys if origin(variables[key]) not in covered]
        bare = [key for key in bare if not variables[key].is_flag]  # each has a term of its own
        if not shared or not bare:
            continue
        sample = rows.sample(_SAMPLE_ROWS)
        if room is None:
            room = _affordable(sample[response], sample.get(weights), rows.count)
        links = list(_candidates(request, bare, sample, sample[response]))
        if len(links) > room:
            keys = [key for key in block.all_keys if origin(variables[key]) in shared]
            links = _most_related(links, room, [_relatable(sample[key]) for key in keys])
        if links:
            linked.append(_request(request, position, links))
            covered |= {origin(variables[link.key]) for link in links}
            room -= len(links)
    return linked


def _block(request: Request) -> Block:
    if request.by is None:
        return Block(request.effect, request.keys)
    by, levels = request.by.expression.key, len(request.by.levels or ())
    return Block(request.effect, request.keys, by=by, by_levels=levels)


def _telling_rows(y: np.ndarray) -> int:
    """Those that differ from the commonest response: nearly all, or the events if they are rare."""
    return len(y) - int(np.unique(y, return_counts=True)[1].max())


def _affordable(y: np.ndarray, weights: np.ndarray | None, row_count: int) -> int:
    evenness = 1.0 if weights is None else weights.mean() ** 2 / np.mean(weights**2)
    # With weights, a response of 0 or 1 may stand for many trials; evenness errs on the safe side.
    return int(_telling_rows(y) * evenness * row_count / len(y) / _ROWS_A_LINK)


def _candidates(
    request: Request, keys: Sequence[str], sample: Mapping[str, np.ndarray], y: np.ndarray
) -> Iterator[_LinkedInput]:
    for key in keys:
        source, column = request.inputs[request.keys.index(key)], sample[key]
        if source.levels is None and len(source.distinct) > 2:
            number = NumericInput.learn(source)
            yield _LinkedInput(key, number, None, number.encode(column, HOST))
            continue
        telling = pd.Series(y).groupby(column).agg(lambda own: _telling_rows(own.to_numpy()))
        # The level that tells most is the baseline, and those that tell too little join it.
        values = telling.index[telling >= _ROWS_A_LEVEL].drop(telling.idxmax(), errors="ignore")
        for value in values:
            if source.levels is None:
                yield _LinkedInput(key, NumericInput.learn(source), None, column == value)
            else:
                yield _LinkedInput(key, None, value, column == value)


def _relatable(column: np.ndarray) -> np.ndarray:
    """A factor's commonest indicators, or a number's ranks."""
    if column.dtype.kind == "i":
        return column[:, None] == np.argsort(-np.bincount(column), kind="stable")[:20]
    return pd.Series(column).rank().to_numpy()[:, None]


def _most_related(
    links: list[_LinkedInput], count: int, shared: list[np.ndarray]
) -> list[_LinkedInput]:
    """The choice does not look at the response, so it biases no estimate or test."""

    def unit(columns: np.ndarray) -> np.ndarray:
        centred = columns - columns.mean(axis=0)
        return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)

    others = unit(np.hstack(shared))
    closeness = np.array([np.abs(unit(link.column) @ others).max() for link in links])
    return [links[j] for j in np.sort(np.argsort(-closeness.round(9), kind="stable")[:count])]


def _request(network: Request, position: int, links: list[_LinkedInput]) -> Request:
    numbers = {link.key: link.number for link in links}
    values = [
        np.array([link.level for link in links if link.key == key and not link.number], np.int64)
        for key in numbers
    ]
    return replace(
        network,
        label=f"the linear part of {network.label}",
        effect=DirectLinks(tuple(numbers.values()), tuple(values), position),
        inputs=tuple(network.inputs[network.keys.index(key)] for key in numbers),
        keys=tuple(numbers),
        by=None,
        filler=None,
        sp=(np.nan,),
    )
