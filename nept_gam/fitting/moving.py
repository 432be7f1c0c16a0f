"""Move each network's partial dependence on shared inputs into the terms on those inputs.

The fit is left as it is. What is moved is linear in the coefficients, and is recorded in the
design's `additions`, once for the term that takes it and once, negated, for the network.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nept_gam.backends import HOST, Backend
from nept_gam.data import Schema
from nept_gam.design import conversion
from nept_gam.design.blocks import Block
from nept_gam.design.direct_links import DirectLinks
from nept_gam.design.main_effects import (
    MOST_MOVED_COLUMNS,
    Share,
    is_network,
    origin,
    shared_keys,
    shares,
    slope_keys,
)
from nept_gam.design.passes import Chunk, Summands
from nept_gam.design.profile import Axis, Levels, Polynomials
from nept_gam.design.repeats import counted
from nept_gam.design.terms import Addition, Design
from nept_gam.design.training import SAMPLE_ROWS, TrainingRows
from nept_gam.effects.mapped import MappedEffect
from nept_gam.effects.network import Network
from nept_gam.effects.network_inputs import NumericInput
from nept_gam.fitting.averaging import Averager, FullAxis, Function, along
from nept_gam.fitting.solving import SolvedDesign
from nept_gam.formula import Expression

# The most evaluations of a network for one share, which are its nodes times the rows averaged over.
# A fit spends several times that on its scales, and evaluates each row at least once besides.
_EVALUATIONS, _EVALUATIONS_A_ROW, _MOST_EVALUATIONS = 14_000, 1, 200_000
_FULL_SHARES = 4  # more divide as much among them, or they would cost many times the fit
_FLOAT32_ERROR = 3e-7  # of a network's value, for a readout of unit variance
_CHEAP_EVALUATIONS = 8000  # for all the shares: so few are worth making whatever the error


def with_main_effects(result: SolvedDesign, rows: TrainingRows) -> SolvedDesign:
    """The same fit, with a design that reports links and main effects where they belong."""
    design = _with_links_reported(result.design)
    reported = {term.block for term in design.terms}
    blocks = [block if j in reported else Block(None) for j, block in enumerate(design.blocks)]
    networks = [j for j, block in enumerate(blocks) if is_network(block)]
    for giver in sorted(networks, key=lambda j: len(blocks[j].all_keys)):
        if planned := shares(blocks, giver, rows.variables):
            design = _Giver(design, giver, result, rows).give(planned)
    overlaps = [each for each in result.overlaps if each.term.block in reported]
    return result if design is result.design else replace(result, design=design, overlaps=overlaps)


def _with_links_reported(design: Design) -> Design:
    """The links' terms give way to additions to their networks."""
    effects, links, added = design.effect_blocks, [], []
    for term, span in design.spans.items():
        block = design.blocks[term.block]
        if isinstance(block.source, DirectLinks):
            owner = effects[block.source.network]
            amounts = design.to_raw.keep(span).lift(np.eye(term.count))[design.raw_span(term)]
            block = replace(
                block, by=design.blocks[owner].by, by_levels=design.blocks[owner].by_levels
            )
            added.append(Addition(owner, block, np.r_[span], np.tile(amounts, (block.copies, 1))))
            links.append(term)
    if not links:
        return design
    terms = tuple(term for term in design.terms if term not in links)
    added = [each for each in added if each.columns.size]
    count = sum(term.count for term in links)
    return replace(design, terms=terms, additions=tuple(added), link_count=count)


@dataclass(frozen=True, eq=False)
class _Route:
    """A share's way from the network's axes to those of its effect, or of its parametric terms."""

    sources: Sequence[FullAxis]
    targets: Sequence[Axis]
    slopes: Sequence[int]  # the axes along which the taker is proportional to a number
    taker: int | None


class _Giver:
    """A network that hands over its parts. A series has an axis an input, and `columns` last."""

    def __init__(
        self, design: Design, position: int, result: SolvedDesign, rows: TrainingRows
    ) -> None:
        self.design, self.position, self.result, self.rows = design, position, result, rows
        self.block, self.sample = design.blocks[position], rows.sample(SAMPLE_ROWS)
        self.terms = [term for term in design.terms if term.block == position]
        self.own = np.r_[tuple(design.spans[term] for term in self.terms)]
        links = [each.columns for each in design.additions if each.owner == position]
        self.columns = np.concatenate([self.own, *links])
        fit = result.optimum
        self.noise = fit.scale / fit.point.criterion.working.total_weight  # of the mean of all rows
        # An unpenalised column is taken to have a prior far wider than any fit.
        penalties = np.maximum(fit.point.diagonal[self.columns], 1e-12 * fit.scale / self.noise)
        self.variances = fit.scale / penalties
        self.variances[len(self.own) :] = 0  # a link is no function of a shared input
        self.quick = self._quick_block()
        self.averager = self._averager()
        self.added = list(design.additions)
        self.gained = np.zeros((len(design.parametric_columns), len(self.columns)))

    def give(self, planned: Sequence[Share]) -> Design:
        """Surfaces go first, without the curves that are then taken from what is left."""
        axes = self._axes(planned)
        sources = {share: _coarsened([axes[name] for name in share.origins]) for share in planned}
        routes = {share: self._routes(share, sources[share]) for share in planned}
        self._measure([route for each in routes.values() for route in each])
        least = _CHEAP_EVALUATIONS / len(planned)
        most = min(_EVALUATIONS + _EVALUATIONS_A_ROW * self.rows.count, _MOST_EVALUATIONS)
        most = most * _FULL_SHARES // max(len(planned), _FULL_SHARES)
        alone = {share.origins[0] for share in planned if len(share.origins) == 1}
        left = self._function(self.design)
        for share in planned:
            series = self.averager.dependence(left, sources[share], least, most)
            if len(share.origins) > 1:
                places = [j for j, name in enumerate(share.origins) if name in alone]
                series = self._without_curves(series, sources[share], places)
            holder = self.position
            for route in routes[share]:
                self._move(share, route, series, holder)
                holder = route.taker or holder  # parametric terms then take from the effect
            if len(share.origins) > 1:
                left = self._function(replace(self.design, additions=tuple(self.added)))
        gains = [Addition(0, None, self.columns, self.gained)] if self.gained.any() else []
        return replace(self.design, additions=(*self.added, *gains))

    def _axes(self, planned: Sequence[Share]) -> dict[str, FullAxis]:
        """By origin: along the variable that all the terms read, or else along its column."""
        variables = self.rows.variables
        whole = self._function(self.design)
        smooths = [self.design.blocks[each.smooth] for each in planned if each.smooth]
        readers = [self.block, *smooths, *(block for each in planned for block in each.parametric)]
        read = [key for block in readers for key in block.all_keys]
        axes = {}
        for name in dict.fromkeys(name for share in planned for name in share.origins):
            keys = {key for key in read if origin(variables[key]) == name}
            own = [key for key in self.block.all_keys if key in keys]
            is_settled = len(keys) == 1 or variables[own[0]].levels is not None
            key = own[0] if is_settled else Expression.column(name).key
            axis = self._full_axis(key)
            if isinstance(axis, Polynomials) and key in slope_keys(self.block):
                axis = replace(axis, warp=axis.warp.linear(np.array([axis.low, axis.high])))
            elif isinstance(axis, Polynomials) and not _has_two_values(self.sample[key], axis):
                axis = self.averager.resolved(whole, axis, self.variances)
            axes[name] = axis
        return axes

    def _full_axis(self, key: str) -> FullAxis:
        """Along the network's own warp, in which it is smooth and so needs the fewest terms."""
        axis, network = (
            conversion.full_axis(self.rows.variables[key], self.sample, 2),
            self.block.source,
        )
        if isinstance(network, MappedEffect) and key in self.block.keys:
            source = network.input_map.sources[self.block.keys.index(key)]
            if isinstance(axis, Polynomials) and isinstance(source, NumericInput):
                return replace(axis, warp=source.warp)
        return axis

    def _quick_block(self) -> Block:
        """The network in float32, which is much faster, unless its rounding would show."""
        network = self.block.source
        rounding = _FLOAT32_ERROR * np.sqrt(self.variances.mean() / self.noise)
        if isinstance(network, Network) and network.evaluation == "float64" and rounding < 1e-3:
            return replace(self.block, source=replace(network, evaluation="float32"))
        return self.block

    def _function(self, design: Design) -> Function:
        """The network as that design reports it."""
        blocks = tuple(self.quick if block is self.block else block for block in design.blocks)
        design = replace(design, blocks=blocks)
        to_raw = design.selection(self.terms).keep(self.columns)
        return Function(
            design.placed_blocks(to_raw), to_raw, self.result.optimum.beta[self.columns]
        )

    def _averager(self) -> Averager:
        variables, matrix = self.rows.variables, self.result.likelihood.matrix
        origins = {origin(variables[key]) for key in self.block.all_keys}
        keys = [
            key for key in variables if key in self.sample and origin(variables[key]) in origins
        ]
        to_raw, means = self.design.to_raw.keep(self.columns), 0.0
        if self.block.by is not None:  # otherwise the columns are centred already
            sums = matrix.sums(partial(_ones, matrix.backend))
            means = sums.vectors[self.columns, 0] / self.rows.count
        return Averager(
            sample={key: self.sample[key] for key in keys},
            total=self.rows.count,
            features=lambda columns, count: self.design.dense(to_raw, columns, count) - means,
            noise=self.noise,
            schema=Schema(dict(variables)),
            backend=matrix.backend,
        )

    def _routes(self, share: Share, sources: Sequence[FullAxis]) -> list[_Route]:
        variables, routes = self.rows.variables, []
        if share.smooth is not None:
            block = self.design.blocks[share.smooth]
            shared = shared_keys(self.block, block, variables)
            keys = [shared[name][0] for name in share.origins]
            # Another function of the input needs more terms, which only a curve has room for.
            sizes = [
                axis.size if len(keys) > 1 else min(2 * axis.size + 16, 96) for axis in sources
            ]
            targets = [
                conversion.effect_axis(block, variables[key], axis, self.sample, size)
                for key, axis, size in zip(keys, sources, sizes, strict=True)
            ]
            slopes = [j for j, key in enumerate(keys) if key in slope_keys(block)]
            routes.append(_Route(sources, targets, slopes, share.smooth))
        if share.parametric:
            every = [shared_keys(self.block, block, variables) for block in share.parametric]
            slopes = [j for j, a in enumerate(sources) if a.keys[0] in slope_keys(self.block)]
            targets = [
                conversion.slope_axis(variables[sources[j].keys[0]])
                if j in slopes
                else conversion.parametric_axis(
                    share.parametric, [k for e in every for k in e[name]]
                )
                for j, name in enumerate(share.origins)
            ]
            routes.append(_Route(sources, targets, slopes, None))
        return routes

    def _measure(self, routes: Sequence[_Route]) -> None:
        """Find over all the rows the means of the axes and profiles, and the maps between axes."""
        profiles: dict[tuple[Axis, ...], None] = {}
        changes: dict[tuple[Axis, Axis], None] = {}
        for route in routes:
            profiles |= dict.fromkeys([*((axis,) for axis in route.sources), self._plain(route)])
            pairs = zip(route.sources, route.targets, strict=True)
            changes |= {(source, target): None for source, target in pairs if source is not target}

        def block(*axes: Axis) -> Block:
            return conversion.profile_block(axes, self.sample)

        wanted = [(block(), block(*axes)) for axes in profiles]
        wanted += [(block(b), block(each)) for a, b in changes for each in (b, a)]
        products = iter(conversion.mean_products(self.rows.source, wanted, self.rows.variables))
        self.means = {axes: next(products)[0] for axes in profiles}
        self.changes = {
            pair: conversion.least_squares(pair[1], next(products), next(products))
            for pair in changes
        }

    def _plain(self, route: _Route) -> tuple[Axis, ...]:
        """The targets, without the taker's `by`: a level's curve is centred over all the rows."""
        by = None if route.taker is None else self.design.blocks[route.taker].by
        return tuple(a for a in route.targets if not (isinstance(a, Levels) and a.keys == (by,)))

    def _without_curves(
        self, series: np.ndarray, axes: Sequence[Axis], places: Sequence[int]
    ) -> np.ndarray:
        """Less its mean over the other inputs, as a curve in each of the inputs at `places`."""
        rest = series.copy()
        for place in places:
            curve = series
            for j in (j for j in range(len(axes)) if j != place):
                curve = along(self.means[(axes[j],)][None, :], curve, j)
            rest[tuple(slice(None if j == place else 1) for j in range(len(axes)))] -= curve
        return rest

    def _move(self, share: Share, route: _Route, series: np.ndarray, holder: int) -> None:
        moved, axes = series.copy(), route.targets
        labels_a_number = isinstance(axes[0], Levels) and isinstance(route.sources[0], Polynomials)
        for place, pair in enumerate(zip(route.sources, axes, strict=True)):
            moved = along(self.changes[pair], moved, place) if pair in self.changes else moved
        for place in route.slopes:
            np.moveaxis(moved, place, 0)[0] = 0
        if not route.slopes:
            self._centre(moved, axes, self._plain(route))
        if route.taker is not None:
            self._add(route.taker, axes, moved)
        else:
            block = conversion.profile_block(axes, self.sample)
            amounts = conversion.in_parametric_columns(
                self.design, share.parametric, block, self.rows.variables
            )
            expressed = amounts.any(axis=0)
            if labels_a_number and not expressed.all():
                return
            moved *= expressed.reshape(*moved.shape[:-1], 1)
            self.gained += amounts @ moved.reshape(block.count, -1)
        if labels_a_number:  # the network is also drawn between the levels of C(x)
            axes, moved = route.sources, series.copy()
            self._centre(moved, axes, tuple(axes))
        self._add(holder, axes, -moved)

    def _centre(self, series: np.ndarray, axes: Sequence[Axis], over: tuple[Axis, ...]) -> None:
        places = [axes.index(axis) for axis in over]
        view = np.moveaxis(series, places, range(len(places)))
        means = self.means[over].reshape(view.shape[: len(places)])
        view[(0,) * len(places)] -= np.tensordot(means, view, len(places))

    def _add(self, owner: int, axes: Sequence[Axis], series: np.ndarray) -> None:
        """With a factor `by`, each level's term gets the series at that level."""
        block, axes = self.design.blocks[owner], list(axes)
        by = [a for a in axes if isinstance(a, Levels) and a.keys == (block.by,)]
        if by:
            place = axes.index(by[0])
            series = np.tensordot(by[0].values([by[0].nodes()], HOST), series, (1, place))
            del axes[place]
        amounts = np.tile(series.reshape(-1, len(self.columns)), (1 if by else block.copies, 1))
        added = conversion.profile_block(axes, self.sample, block)
        self.added.append(Addition(owner, added, self.columns, amounts))


def _ones(backend: Backend, chunk: Chunk) -> Summands:
    return Summands([counted(backend.xp.ones(len(chunk.parts[0])), chunk.columns)])


def _has_two_values(column: np.ndarray, axis: Polynomials) -> bool:
    return bool(((column == axis.low) | (column == axis.high)).all())


def _coarsened(axes: Sequence[FullAxis]) -> list[FullAxis]:
    """With fewer polynomials along the longest axes, if their products would be too many."""
    axes = list(axes)
    while math.prod(axis.size for axis in axes) > MOST_MOVED_COLUMNS:
        numbers = [axis for axis in axes if isinstance(axis, Polynomials)]
        longest = max(numbers, key=lambda axis: axis.size)
        axes[axes.index(longest)] = replace(longest, size=longest.size - 1)
    return axes
