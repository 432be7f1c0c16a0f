"""Inputs that the fit has no value for: an unseen level, or a gap in a column that had none.

A term that cannot take its average by itself is averaged over the input's training values. That is
still linear in the coefficients. How much the terms vary over those values widens the intervals.
"""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse

from nept_gam.backends import HOST
from nept_gam.data.missing import flagged
from nept_gam.data.variable import flags_of
from nept_gam.design.blocks import Block
from nept_gam.design.direct_links import DirectLinks
from nept_gam.design.main_effects import MOST_MOVED_COLUMNS
from nept_gam.design.missing import takes_flags
from nept_gam.design.profile import Lines, Profile
from nept_gam.design.source import Columns
from nept_gam.effects.base import DerivedColumns
from nept_gam.inference.stand_ins import Drift
from nept_gam.model.domain_learning import AVERAGED_VALUES
from nept_gam.model.fitted import Fitted

_Marks = dict[str, np.ndarray]  # for some keys, the rows in which each is to be averaged
_Evaluate = Callable[[Columns], tuple[np.ndarray, np.ndarray]]  # gives values and their variances

MOST_CELLS = 128  # of factors; more are sampled, since a network is evaluated at each
_BATCH_ROWS = 8192  # so that a network's values on them take tens of megabytes


@dataclass(frozen=True, eq=False)
class Unknowns:
    fitted: Fitted
    columns: Columns

    @cached_property
    def unseen(self) -> _Marks:
        """Levels that some network reads. Random groups have a rule of their own."""
        keys = [key for key in self.fitted.network_factors if key in self.columns]
        return _occurring({key: self.columns[key] < 0 for key in keys})

    @cached_property
    def missing(self) -> _Marks:
        """Gaps for which the fit has learned nothing."""
        variables, found = self.fitted.schema.variables, {}
        for key in variables.keys() & self.columns if self.fitted.schema.optional else ():
            flags = [flag for flag in variables[key].flags if flag not in variables]
            found[key] = flagged(flags, self.columns)
        return _occurring(found)

    def of(self, block: Block) -> _Marks:
        """What a block has to be averaged over."""
        source = block.source
        if isinstance(source, Profile):  # a part of a term that is averaged in every gap
            lines = {key for axis in source.axes if isinstance(axis, Lines) for key in axis.keys}
            keys = [key for key in block.all_keys if key not in lines]
            gaps = {key: flagged(self.fitted.variable(key).flags, self.columns) for key in keys}
            return _united(_occurring(gaps), self.unseen, keys)
        keys = [key for key in block.all_keys if key not in block.group_keys]
        is_network = takes_flags(source) or isinstance(source, DirectLinks)
        gaps = {key: self.missing[key] for key in block.keys if is_network and key in self.missing}
        return _united(gaps, self.unseen, keys) if gaps or self.unseen else {}

    def rows(self, blocks: Iterable[Block]) -> list[np.ndarray]:
        return [np.flatnonzero(marks) for block in blocks for marks in self.of(block).values()]

    def with_known_levels(self) -> Columns:
        """Columns that any block can read, though its values in those rows then mean nothing."""
        return {**self.columns, **{key: self.columns[key].clip(0) for key in self.unseen}}

    def averaged(self, block: Block) -> tuple[Block, Columns]:
        """A block with the same raw columns that needs no known value, and its further inputs."""
        if not (marks := self.of(block)):
            return block, {}
        flags = flags_of(block.keys, self.fitted.schema.variables)
        flags = tuple(flag for flag in flags if flag in self.columns and flag not in block.keys)
        named = {f" averaged {id(block)} {key}": own for key, own in marks.items()}
        derived, name = self.fitted.domain.derived, (block, *named, *flags)
        if name not in derived:
            probe = [np.zeros(1)] * (len(named) + len(flags)) + [*block.probe]
            probe += [np.zeros(1, np.int64)] * bool(block.by)
            source = _Average(self.fitted, block, tuple(marks), (*flags, *block.all_keys))
            keys = (*named, *source.keys)
            derived[name] = Block(
                source, keys, tuple(probe), is_wide=block.is_wide, flags=block.flags
            )
        return derived[name], named

    def drift(self, keys: Sequence[str], evaluate: _Evaluate) -> Drift | None:
        """What the unknown ones of `keys` add to the variance of some terms.

        By the law of total variance, the whole is the mean variance at known values plus the
        variance of the estimates among those. The coefficients hold a part of that already.
        """
        if not (marks := _united(self.missing, self.unseen, keys)):
            return None
        variables = self.fitted.schema.variables
        new_flags = {flag for flag in flags_of(marks, variables) if flag not in variables}
        columns = {key: column for key, column in self.columns.items() if key not in new_flags}
        rows = np.flatnonzero(np.any(list(marks.values()), axis=0))
        variances = np.zeros(len(next(iter(marks.values()))))
        variances[rows] = -evaluate({key: column[rows] for key, column in self.columns.items()})[1]
        for own, weights, inputs in _copies(self.fitted, columns, marks, rows, MOST_CELLS):
            values, each = evaluate(inputs)
            deviations = values - (weights @ values).repeat(np.diff(weights.indptr))
            variances[own] += weights @ (each + deviations**2)
        # Two sides of a contrast share their unknown values if they lack the same inputs.
        places = sum(float(_seed(key)) * own[rows] for key, own in marks.items())
        return Drift(rows, np.sqrt(variances[rows].clip(0)), rows, np.asarray(places))


def _occurring(marks: Mapping[str, np.ndarray | None]) -> _Marks:
    return {key: own for key, own in marks.items() if own is not None and own.any()}


def _united(a: _Marks, b: _Marks, keys: Iterable[str]) -> _Marks:
    return {key: a.get(key, False) | b.get(key, False) for key in keys if key in a or key in b}  # type: ignore[misc]


def _seed(text: str) -> int:
    return zlib.crc32(text.encode())


def averaged_points(fitted: Fitted, keys: Sequence[str], most: int) -> tuple[Columns, np.ndarray]:
    """Values of these inputs, taken as independent, and the weight of each set.

    Few cells are listed in full. Otherwise it is a Latin hypercube, in which functions of the same
    column move together.
    """
    known, shares = fitted.domain.values, {}
    for key in keys:
        if levels := fitted.variable(key).levels:
            shares[key] = known.get(key, np.full(len(levels), 1 / len(levels)))
    sizes = [len(own) for own in shares.values()]
    if len(shares) == len(keys) and math.prod(sizes) <= most:
        cells = dict(zip(keys, np.indices(sizes).reshape(len(keys), -1), strict=True))
        return cells, np.prod([shares[key][codes] for key, codes in cells.items()], axis=0)
    points, quantiles = {}, (np.arange(AVERAGED_VALUES) + 0.5) / AVERAGED_VALUES
    for key in keys:
        values = (
            np.searchsorted(shares[key].cumsum()[:-1], quantiles) if key in shares else known[key]
        )
        rng = np.random.default_rng(_seed(" ".join(fitted.variable(key).expression.columns)))
        points[key] = values[rng.permutation(AVERAGED_VALUES)]
    return points, np.full(AVERAGED_VALUES, 1 / AVERAGED_VALUES)


def _copies(
    fitted: Fitted, columns: Columns, marks: _Marks, rows: np.ndarray, most: int
) -> Iterator[tuple[np.ndarray, scipy.sparse.csr_array, Columns]]:
    """Some of `rows` at a time, the matrix that averages their copies, and those filled in."""
    patterns = pd.DataFrame({j: own[rows] for j, own in enumerate(marks.values())})
    waiting: list[tuple[np.ndarray, Columns, np.ndarray]] = []
    for same in patterns.groupby(list(patterns.columns)).indices.values():
        keys = [key for key, own in marks.items() if own[rows[same[0]]]]
        points, weights = averaged_points(fitted, keys, most)
        for some in np.array_split(rows[same], -(-len(same) * len(weights) // _BATCH_ROWS)):
            waiting.append((some, points, weights))
            if sum(len(own) * len(each) for own, _, each in waiting) >= _BATCH_ROWS // 2:
                yield _batch(columns, waiting)
                waiting = []
    if waiting:
        yield _batch(columns, waiting)


def _batch(
    columns: Columns, parts: Sequence[tuple[np.ndarray, Columns, np.ndarray]]
) -> tuple[np.ndarray, scipy.sparse.csr_array, Columns]:
    rows = np.concatenate([own for own, _, _ in parts])
    counts = np.concatenate([np.full(len(own), len(weights)) for own, _, weights in parts])
    copies, first = {key: column[rows.repeat(counts)] for key, column in columns.items()}, 0
    for own, points, weights in parts:
        places = np.arange(first, first := first + len(own) * len(weights))
        for key, values in points.items():
            copies[key][places] = values[np.tile(np.arange(len(weights)), len(own))]
    shares = np.concatenate([np.tile(weights, len(own)) for own, _, weights in parts])
    return (
        rows,
        scipy.sparse.csr_array((shares, np.arange(first), np.r_[0, counts.cumsum()])),
        copies,
    )


@dataclass(frozen=True, eq=False)
class _Average(DerivedColumns):
    """A block's raw columns. Its inputs are a mark for each of `unknown`, and then `keys`."""

    fitted: Fitted
    block: Block
    unknown: tuple[str, ...]
    keys: tuple[str, ...]

    def basis(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        marks = {key: own != 0 for key, own in zip(self.unknown, columns, strict=False)}
        inputs = dict(zip(self.keys, columns[len(marks) :], strict=True))
        lacking, block = np.any(list(marks.values()), axis=0), self.block
        values = np.empty((len(lacking), block.count))
        if count := int((~lacking).sum()):
            known = {key: column[~lacking] for key, column in inputs.items()}
            values[~lacking] = block.dense(known, count, HOST)
        # A moved part must be averaged as exactly as the parametric term that took it.
        most = MOST_MOVED_COLUMNS if isinstance(block.source, Profile) else MOST_CELLS
        for own, weights, copies in _copies(
            self.fitted, inputs, marks, np.flatnonzero(lacking), most
        ):
            values[own] = weights @ block.dense(copies, weights.shape[1], HOST)
        return values
