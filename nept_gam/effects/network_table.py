"""A network on few inputs as Φ ≈ R T: a polynomial of bounded total degree on each cell of a grid.

The network is evaluated once, on a Chebyshev grid over the whole box of its inputs. The cells'
polynomials come from that interpolant, and their error is measured against the network itself.
"""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from nept_gam.backends import HOST, Array, Backend, Rows
from nept_gam.effects.cells import cell_of
from nept_gam.effects.network_inputs import FactorInput, NetworkInput
from nept_gam.effects.network_layers import ScaledLayers
from nept_gam.numerics.chebyshev import chebyshev_transform

_MOST_AXES = 3  # the nodes multiply with each
_DEGREES = (5, 6, 7, 9, 12, 16, 21)  # tried in turn, since a lower one has narrower rows
_MOST_NODES = 12_000  # the network is evaluated at each, so they must be fewer than the rows
_MOST_ENTRIES = 1 << 24  # of T, and of the network on the Chebyshev grid
_PROBE_NODES = (48, 144, 432, 1296)  # tried in turn along an axis, until its series has died out
_PROBE_LINES = 3  # parallel to that axis, since the detail differs between places
_CHECK_ROWS = 256  # enough to measure a root mean square error
_SKETCH_COLUMNS = 8  # random readouts, which have the error of all the columns on average


class Goal(NamedTuple):
    error: float  # root mean square, as a share of how much Φ varies
    most_columns: int  # of R


class Box:
    """The inputs that vary: numbers as axes from 0 to 1, and factors' levels as one group."""

    def __init__(self, inputs: Sequence[NetworkInput]) -> None:
        self.inputs = inputs
        self.factors = {j: s for j, s in enumerate(inputs) if isinstance(s, FactorInput)}
        self.axes = {
            j: s for j, s in enumerate(inputs) if not isinstance(s, FactorInput) and s.varies
        }
        self.groups = math.prod(source.size for source in self.factors.values())

    def locate(self, columns: Sequence[Array], backend: Backend) -> tuple[Array, list[Array]]:
        group = backend.xp.zeros(len(columns[0]), dtype=np.int64)
        for j, factor in self.factors.items():
            group = group * factor.size + factor.encode(columns[j])
        return group, [axis.position(columns[j], backend) for j, axis in self.axes.items()]

    def encode(self, group: np.ndarray, positions: Sequence[np.ndarray]) -> list[np.ndarray]:
        encoded = [np.zeros(len(group))] * len(self.inputs)
        for j, factor in reversed(self.factors.items()):
            group, encoded[j] = np.divmod(group, factor.size)
        for (j, axis), position in zip(self.axes.items(), positions, strict=True):
            encoded[j] = axis.standardise(position)
        return encoded

    def scatter(self, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Points all over the box, the same on every call."""
        generator = np.random.default_rng(0)
        group = generator.integers(self.groups, size=count)
        return group, list(generator.random((len(self.axes), count)))


@dataclass(frozen=True)
class PolynomialGrid:
    """Equal cells. Each has the products of Chebyshev polynomials of total degree ≤ `degree`."""

    groups: int
    cells: tuple[int, ...]  # along each axis
    degree: int

    @cached_property
    def powers(self) -> list[tuple[int, ...]]:
        every = itertools.product(range(self.degree + 1), repeat=len(self.cells))
        return [powers for powers in every if sum(powers) <= self.degree]

    @property
    def width(self) -> int:
        return math.comb(self.degree + len(self.cells), self.degree)

    @property
    def size(self) -> int:
        return self.groups * math.prod(self.cells) * self.width

    def rows(self, group: Array, positions: Sequence[Array], backend: Backend) -> Rows:
        cell, points = group, []
        for position, count in zip(positions, self.cells, strict=True):
            place = cell_of(position, count)
            cell = cell * count + place
            points.append(2 * (position * count - place) - 1)
        values = (
            backend.chebyshev(points, self.degree) if points else backend.xp.ones((len(cell), 1))
        )
        return Rows.window(values, cell * self.width, self.size)

    def table(self, series: np.ndarray) -> np.ndarray:
        """T, from the Chebyshev series over the box, of shape (groups, *terms, columns)."""
        if not self.cells:
            return series
        maps = list(map(self._restriction, series.shape[1:-1], self.cells))
        table = np.empty((self.groups, *self.cells, self.width, series.shape[-1]))
        reduced: dict[tuple[int, ...], np.ndarray] = {(): series}
        for axis, restriction in enumerate(maps[:-1]):
            heads = {powers[: axis + 1] for powers in self.powers}
            reduced = {h: _along(restriction[h[-1]], reduced[h[:-1]], axis + 1) for h in heads}
        for j, powers in enumerate(self.powers):
            table[..., j, :] = maps[-1][powers[-1]] @ reduced[powers[:-1]]
        return table.reshape(self.size, -1)

    def _restriction(self, terms: int, cells: int) -> np.ndarray:
        """Entry (i, c, k): the coefficient of T_i on cell c in the whole axis's T_k."""
        nodes, analysis = chebyshev_transform(self.degree + 3)
        points = 2 * (np.arange(cells) + nodes[:, None]) / cells - 1
        whole = np.cos(np.arccos(points)[:, :, None] * np.arange(terms))
        return np.tensordot(analysis[: self.degree + 1], whole, axes=1)


@dataclass(frozen=True, eq=False)
class Tabulation:
    box: Box
    grid: PolynomialGrid
    table: np.ndarray

    def rows(self, columns: Sequence[Array], backend: Backend) -> Rows:
        return self.grid.rows(*self.box.locate(columns, backend), backend)


def tabulate(network: ScaledLayers, error: float) -> Tabulation | None:
    """The table of lowest degree that is within `error`, or not far off it, or None."""
    # The second goal is still far cheaper than evaluating the layers for every row.
    goals = Goal(error, 4000), Goal(5 * error, 6000)
    box, width = Box(network.inputs), network.layers.width
    room = _MOST_ENTRIES // width
    most_nodes = min(_MOST_NODES, room) // box.groups
    if len(box.axes) > _MOST_AXES or not most_nodes:
        return None
    if box.axes and network.layers.activation == "relu":
        return None  # polynomials do not follow its kinks
    points = box.scatter(_CHECK_ROWS)
    exact = network.block(box.encode(*points))
    # Rounding sets a floor, which matters where Φ hardly varies.
    variation, floor = _size(exact - exact.mean(axis=0)), 1e-13 * _size(exact)
    terms = _terms(network, box, max(goals[0].error * variation, floor) / 4, most_nodes)
    if terms is None:
        return None
    series = _series(network, box, terms)
    # A few random readouts stand for all the columns while grids are tried.
    readout = np.random.default_rng(0).normal(0, _SKETCH_COLUMNS**-0.5, (width, _SKETCH_COLUMNS))
    sketch, sketched = series @ readout, exact @ readout

    def passes(allowed: float, grid: PolynomialGrid) -> bool:
        found = HOST.multiply(grid.rows(*points, HOST), grid.table(sketch))
        return _size(found - sketched) <= allowed

    for goal in goals:
        meets = partial(passes, max(goal.error * variation, floor))
        for grids in _ladders(box.groups, terms, min(goal.most_columns, room), width):
            if meets(grids[-1]):
                grid = grids[bisect.bisect_left(grids, True, hi=len(grids) - 1, key=meets)]
                return Tabulation(box, grid, grid.table(series))
    return None


def _ladders(
    groups: int, terms: Sequence[int], most_columns: int, network_width: int
) -> Iterator[list[PolynomialGrid]]:
    """For each degree, ever finer grids, with cells in proportion to each axis's detail."""
    if not terms:
        if groups <= most_columns:
            yield [PolynomialGrid(groups, (), 0)]
        return
    detail = np.maximum(np.array(terms) - 4, 1)
    counts = np.unique(np.rint(1.08 ** np.arange(90)))
    layouts = [tuple(np.ceil(n * detail / detail.max()).astype(int).tolist()) for n in counts]
    for degree in _DEGREES:
        grids = [PolynomialGrid(groups, cells, degree) for cells in layouts]
        if grids[0].size <= most_columns and 2 * grids[0].width <= network_width:
            yield [grid for grid in grids if grid.size <= most_columns]


def _terms(network: ScaledLayers, box: Box, allowed: float, most_nodes: int) -> list[int] | None:
    """How many Chebyshev terms along each axis leave less than `allowed`, if few enough do."""
    terms: list[int] = []
    for axis in range(len(box.axes)):
        for count in _PROBE_NODES:
            spare = int((_tails(network, box, axis, count) <= allowed).sum())
            needed = count - spare + 1
            if needed * math.prod(terms) > most_nodes:
                return None
            if spare >= 3:
                terms.append(needed)
                break
        else:
            return None
    return terms


def _tails(network: ScaledLayers, box: Box, axis: int, count: int) -> np.ndarray:
    """The size of the last 1, 2, … of `count` Chebyshev terms, on a few lines along `axis`."""
    group, positions = box.scatter(_PROBE_LINES)
    nodes, analysis = chebyshev_transform(count)
    lines = [np.repeat(position, count) for position in positions]
    lines[axis] = np.tile(nodes, _PROBE_LINES)
    values = network.block(box.encode(np.repeat(group, count), lines))
    series = analysis @ values.reshape(_PROBE_LINES, count, -1)
    return np.sqrt(np.cumsum((series**2).sum(axis=2).max(axis=0)[::-1]))


def _series(network: ScaledLayers, box: Box, terms: Sequence[int]) -> np.ndarray:
    transforms = [chebyshev_transform(count) for count in terms]
    mesh = np.meshgrid(np.arange(box.groups), *(nodes for nodes, _ in transforms), indexing="ij")
    group, *positions = (coordinate.ravel() for coordinate in mesh)
    series = network.block(box.encode(group, positions)).reshape(box.groups, *terms, -1)
    for axis, (_, analysis) in enumerate(transforms):
        series = _along(analysis, series, axis + 1)
    return series


def _along(matrix: np.ndarray, array: np.ndarray, axis: int) -> np.ndarray:
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    return (matrix @ array.reshape(*before, array.shape[axis], -1)).reshape(*before, -1, *after)


def _size(rows: np.ndarray) -> float:
    return float(np.linalg.norm(rows)) / math.sqrt(len(rows))
