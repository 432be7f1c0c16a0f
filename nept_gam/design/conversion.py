"""From a curve in a network's input to one that another term can hold."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nept_gam.backends import HOST, Array
from nept_gam.backends.arrays import backend_of
from nept_gam.data import Variable
from nept_gam.data.variable import flags_of
from nept_gam.design.blocks import Block
from nept_gam.design.chunks import fold_chunks
from nept_gam.design.main_effects import slope_keys
from nept_gam.design.parametric import ParametricTerm
from nept_gam.design.profile import Axis, Harmonics, Levels, Lines, Polynomials, Profile
from nept_gam.design.repeats import counted
from nept_gam.design.source import Columns, Source
from nept_gam.design.terms import Design
from nept_gam.effects.base import Input
from nept_gam.effects.network_inputs import NumericInput
from nept_gam.effects.roles import periodic
from nept_gam.numerics.sampling import unique, with_ends

_ROUGHNESS = 1e-10  # times the order to the fourth: it acts only where there are no rows


def full_axis(variable: Variable, sample: Columns, size: int) -> Polynomials | Levels:
    """One that can follow any function of the variable, warped as a network's input is."""
    key = variable.expression.key
    if variable.levels is not None:
        return Levels((key,), len(variable.levels))
    distinct = with_ends(unique(sample[key]), np.array([variable.low, variable.high]))
    warp = NumericInput.learn(Input(key, distinct, sample[key], len(sample[key]))).warp
    return Polynomials((key,), size, float(variable.low), float(variable.high), warp)


def slope_axis(variable: Variable) -> Lines:
    reach = max(abs(variable.low), abs(variable.high)) or 1.0
    return Lines((variable.expression.key,), np.zeros(1), np.full(1, float(reach)))


def effect_axis(block: Block, variable: Variable, source: Axis, sample: Columns, size: int) -> Axis:
    """That along which an effect holds a curve that comes on `source`, with about `size` terms."""
    key = variable.expression.key
    if key in slope_keys(block):
        return slope_axis(variable)
    if key in block.keys and (cycle := periodic(block.source).cycle_along(block.keys.index(key))):
        return Harmonics((key,), size | 1, cycle)
    return source if source.keys == (key,) else full_axis(variable, sample, size)


def parametric_axis(blocks: Sequence[Block], keys: Sequence[str]) -> Levels | Lines:
    """That of some parametric terms' `keys`, which are all functions of one input."""
    found = {}
    for block in blocks:
        term = block.source
        assert isinstance(term, ParametricTerm)
        for key, size, centre, scale, probe in zip(
            term.keys, term.sizes, term.centres, term.scales, block.probe, strict=True
        ):
            if key in keys and (centre is None or scale is None):
                return Levels((key,), size)
            if key in keys and centre is not None and scale is not None:
                places = probe.size - size  # see `Variable.leads_with_place`
                found[key] = np.r_[[0.0] * places, centre], np.r_[[np.inf] * places, scale]
    centres, scales = map(np.concatenate, zip(*found.values(), strict=True))
    return Lines(tuple(found), centres, scales)


def profile_block(axes: Sequence[Axis], sample: Columns, by: Block | None = None) -> Block:
    """With the `by` of that block, if it is a factor."""
    profile = Profile(tuple(axes))
    probe = tuple(sample[key].min(axis=0, keepdims=True) for key in profile.keys)
    block = Block(profile if axes else None, profile.keys, probe)
    return replace(block, by=by.by, by_levels=by.by_levels) if by and by.by_levels else block


def mean_products(
    source: Source, pairs: Sequence[tuple[Block, Block]], variables: Mapping[str, Variable]
) -> list[np.ndarray]:
    """For each pair of blocks A and B, the mean of A'B over all the rows, in one pass.

    Rows that lack an input of either are left out. The first column of each block is 1.
    """
    flags = [flags_of((*a.keys, *b.keys), variables) for a, b in pairs]
    pairs = [(replace(a, flags=own), b) for (a, b), own in zip(pairs, flags, strict=True)]
    totals = source.fold(partial(_products, pairs), lambda a, b: list(map(np.add, a, b)))
    return [total / max(total[0, 0], 1) for total in totals]


def _products(pairs: Sequence[tuple[Block, Block]], columns: Columns) -> list[np.ndarray]:
    backend = backend_of(first := next(iter(columns.values())))

    def add(totals: list[Array], rows: slice) -> None:
        chunk = {key: column[rows] for key, column in columns.items()}
        count = rows.stop - rows.start
        for total, (a, b) in zip(totals, pairs, strict=True):
            left = counted(a.dense(chunk, count, backend).T, chunk)
            total += left @ b.dense(chunk, count, backend)

    def begin() -> list[Array]:
        return [backend.xp.zeros((a.count, b.count)) for a, b in pairs]

    row_bytes = 8 * max(a.count + b.count for a, b in pairs)
    lanes = fold_chunks(backend, len(first), row_bytes, begin, add)
    return [backend.to_host(sum(same)) for same in zip(*lanes, strict=True)]


def least_squares(target: Axis, gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
    """The matrix (B'B)⁻¹ B'A that takes a series in A to its best match in the `target`'s B.

    `gram` and `cross` are B'B and B'A, as means over the rows.
    """
    if isinstance(target, Polynomials | Harmonics):
        gram = gram + np.diag(_ROUGHNESS * np.arange(target.size) ** 4.0)
    sizes = np.sqrt(np.diag(gram))[:, None] + 1e-300
    return np.linalg.lstsq(gram / sizes / sizes.T, cross / sizes, 1e-13)[0] / sizes


def in_parametric_columns(
    design: Design, takers: Sequence[Block], block: Block, variables: Mapping[str, Variable]
) -> np.ndarray:
    """Each of the block's columns in the solver's parametric ones; zero if they cannot express it.

    Terms on the takers' variables may help, and the constant. The identities hold on any rows, so
    they are solved on made-up ones, in which every combination of levels occurs.
    """
    keys = list(dict.fromkeys(key for taker in takers for key in taker.keys))
    helpers = [t for t in design.terms if not t.is_smooth and t.count]
    helpers = [t for t in helpers if set(design.blocks[t.block].keys) <= set(keys)]
    found = np.zeros((len(design.parametric_columns), block.count))
    if not helpers:
        return found
    places = np.r_[tuple(design.spans[term] for term in helpers)]
    factors = {key: len(levels) for key in keys if (levels := variables[key].levels)}
    cells = np.array(list(itertools.product(*map(range, factors.values()))), np.int64)
    repeats = 2 * np.prod(
        [1 + variables[key].width for key in keys if key not in factors], dtype=int
    )
    columns = dict(zip(factors, np.tile(cells, (repeats, 1)).T, strict=True))
    count, generator = len(cells) * repeats, np.random.default_rng(0)
    for key in (key for key in keys if key not in factors):
        variable = variables[key]
        shape = (count, variable.width) if variable.width > 1 else count
        columns[key] = generator.uniform(variable.low, variable.high, shape)
    own = design.dense(design.to_raw.keep(places), columns, count)
    wanted = block.dense(columns, count, HOST)
    amounts = np.linalg.lstsq(own, wanted)[0]
    misfit = np.linalg.norm(own @ amounts - wanted, axis=0)
    found[places] = amounts * (misfit < 1e-9 * np.linalg.norm(wanted, axis=0))
    return np.where(np.abs(found) > 1e-12 * np.abs(found).max(axis=0), found, 0)
