"""Which new rows have no data near them, and why."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nept_gam.backends import Array, scans
from nept_gam.backends.arrays import beside, on_host, xp_of
from nept_gam.data.missing import flagged
from nept_gam.design.terms import Term
from nept_gam.domain import Extent
from nept_gam.domain.extents import TAME, Outside
from nept_gam.domain.holes import DEEPEST
from nept_gam.domain.runs import first_column
from nept_gam.effects.roles import periodic
from nept_gam.formula.lags import WINDOW
from nept_gam.inference.unknowns import Unknowns
from nept_gam.model.fitted import Fitted
from nept_gam.numerics.thinning import stride

# Fresh rows from the same source often stray less than these, so they are marked but not warned of.
_FAR = 0.05  # of the range, beyond it or into a gap
_FAR_IN_LEVEL = 0.25  # of a level's own range, which fewer rows have set
_FAR_OFF_RELATION = 2.0  # of its residuals' range, which grows with the rows of skewed inputs
_MOST_PROBED_ROWS = 10_000  # for a warning of holes, which would otherwise slow a long prediction


@dataclass(frozen=True, eq=False)
class Cause:
    rows: np.ndarray
    is_far: bool
    text: str


@dataclass(frozen=True, eq=False)
class Whereabouts:
    """Some coded rows beside the domain of some terms.

    Columns on a device must have no gaps and no unseen levels that a network reads.
    """

    fitted: Fitted
    terms: Collection[Term]
    columns: Mapping[str, Array]

    @cached_property
    def positions(self) -> dict[int, list[int | None]]:
        """Those of the terms' blocks, each with the terms' `by` levels."""
        positions: dict[int, list[int | None]] = {}
        for term in self.terms:
            positions.setdefault(term.block, []).append(term.level)
        return positions

    @cached_property
    def unknowns(self) -> Unknowns:
        return Unknowns(self.fitted, self.columns)

    @cached_property
    def keys(self) -> list[str]:
        """The inputs of the terms."""
        blocks = self.fitted.design.blocks
        return list(dict.fromkeys(key for j in self.positions for key in blocks[j].all_keys))

    @cached_property
    def incomplete(self) -> np.ndarray | None:
        """The rows that lack an input. Relations and holes are known only for the others."""
        return self.fitted.absent(self.keys, self.columns) if self.fitted.schema.optional else None

    @cached_property
    def outside(self) -> dict[Extent, Outside]:
        """For each extent that some rows have left."""
        found = {}
        for extent in self.fitted.domain.extents if self.terms else ():
            if levels := self.positions.get(extent.block):
                block, among = self.fitted.design.blocks[extent.block], None
                if block.by and len(levels) < block.by_levels:
                    is_chosen = np.isin(np.arange(block.by_levels + 1), np.array(levels))
                    among = scans.looked_up(is_chosen, self.columns[block.by])
                elif block.by in extent.axis.groups and block.by and not block.by_levels:
                    among = self.columns[block.by] != 0
                if (unplaced := self._unplaced(extent)) is not None:
                    among = ~unplaced if among is None else among & ~unplaced
                if rows := extent.outside(self.columns, self._ends_of(extent.axis.key), among):
                    found[extent] = rows
        return found

    def _unplaced(self, extent: Extent) -> np.ndarray | None:
        """The rows that lack a value on its axis, or in which its term does not act."""
        axis, block = extent.axis, self.fitted.design.blocks[extent.block]
        marks = [self.fitted.absent(filter(None, (axis.key, *axis.groups)), self.columns)]
        marks += [flagged(block.flags, self.columns)]
        marks += [self.unknowns.unseen.get(k) for k in axis.groups if k not in block.group_keys]
        found = [each for each in marks if each is not None]
        return np.any(found, axis=0) if found else None

    def leverage(self, extent: Extent) -> np.ndarray:
        """For the rows outside an extent, by how much the effect's other inputs steepen it.

        The slope of x · z along x is in proportion to the distance of z from its middle.
        """
        rows = self.outside[extent].rows
        leverage = np.ones(len(rows))
        for other, outside in self.outside.items():
            if other is not extent and other.block == extent.block and other.rule == TAME:
                _, own, theirs = np.intersect1d(rows, outside.rows, True, return_indices=True)
                leverage[own] *= 1 + 2 * outside.depths[theirs] / other.axis.length
        return leverage

    @cached_property
    def far_strays(self) -> dict[int, np.ndarray]:
        """As `_strays`, for the relations that are tight or can be left far within the ranges."""
        if not self.terms or (relations := self.fitted.domain.relations) is None:
            return {}
        reach = np.abs(relations.coefficients) @ np.abs(relations.ends - relations.centres).max(0)
        can_be_far = reach > _FAR_OFF_RELATION * np.ptp(relations.bounds, axis=0)
        return self._strays(relations.is_tight | can_be_far)

    def causes(self, thorough: bool = True) -> Iterator[Cause]:
        """Unless `thorough`, some that are not far are left out."""
        yield from self._unknown()
        yield from self._beyond_ranges()
        for extent, outside in self.outside.items():
            yield from self._beyond_extent(extent, outside)
        if self.terms:
            yield from self._off_relations(self._strays(True) if thorough else self.far_strays)
            yield from self._in_holes(thorough)
            yield from self._remote()

    def _strays(self, among: np.ndarray | bool) -> dict[int, np.ndarray]:
        """For each relation that some rows have left, every row's residual beyond its bounds."""
        if (relations := self.fitted.domain.relations) is None:
            return {}
        absent = [key not in self._keys for key in relations.keys]
        if not (known := among & ~relations.coefficients[:, absent].any(axis=1)).any():
            return {}
        residuals = relations.residuals({key: self.columns[key] for key in self._keys})
        low, high = relations.bounds
        if self.incomplete is not None:
            residuals[:, self.incomplete] = (low + high)[:, None] / 2
        least, most = on_host(residuals.min(axis=1)), on_host(residuals.max(axis=1))
        left = known & ((least < low) | (most > high))
        return {
            j: on_host(residuals[j] - residuals[j].clip(low[j], high[j]))
            for j in np.flatnonzero(left).tolist()
        }

    @cached_property
    def bounded_keys(self) -> list[str]:
        """The numbers that some term does not take as a cycle."""
        keys: dict[str, None] = {}
        for block in (self.fitted.design.blocks[position] for position in self.positions):
            cyclic = periodic(block.source).periodic_inputs
            keys |= {key: None for j, key in enumerate(block.all_keys) if j not in cyclic}
        variables = {key: self.fitted.variable(key) for key in keys}
        return [key for key, each in variables.items() if each.levels is None and not each.is_flag]

    @cached_property
    def _keys(self) -> set[str]:
        return set(self.bounded_keys)

    @cached_property
    def _ends(self) -> dict[str | None, tuple[float, float]]:
        return {None: (0.0, 0.0)}

    def _ends_of(self, key: str | None) -> tuple[float, float]:
        if key is not None and key not in self._ends:
            self._ends[key] = scans.ends(self.columns[key])
        return self._ends[key]

    def _unknown(self) -> Iterator[Cause]:
        kinds = {
            "is missing, unlike any fitted row,": self.unknowns.missing,
            "has a new level": self.unknowns.unseen,
        }
        for key in self.keys:
            for text, marks in kinds.items():
                if key in marks:
                    yield Cause(np.flatnonzero(marks[key]), True, f"{self._names([key])} {text}")

    def _beyond_ranges(self) -> Iterator[Cause]:
        for key in self.bounded_keys:
            variable, column = self.fitted.variable(key), self.columns[key]
            column = first_column(column) if variable.leads_with_place else column
            least, most = scans.ends(column) if variable.leads_with_place else self._ends_of(key)
            if (excess := max(variable.low - least, most - variable.high)) > 0:
                marks = (column < variable.low) | (column > variable.high)
                rows = on_host(xp_of(marks).flatnonzero(marks.reshape(len(marks), -1).any(axis=1)))
                is_far = excess > _FAR * (variable.high - variable.low)
                span = self._span(key, variable.low, variable.high) if is_far else ""
                is_plain = variable.width == 1 or variable.expression.operation == WINDOW
                span = span if is_plain else "its range"
                yield Cause(rows, is_far, f"{self._names([key])} is outside {span}")

    def _beyond_extent(self, extent: Extent, outside: Outside) -> Iterator[Cause]:
        axis, in_gap = extent.axis, outside.in_gap
        groups = self._names(axis.groups)
        if axis.key is None:
            yield Cause(outside.rows, True, f"{groups} are in a combination that no fitted row has")
            return
        name, variable = self._names([axis.key]), self.fitted.variable(axis.key)
        with np.errstate(all="ignore"):  # an empty level, or a constant, has no span
            depths = np.nan_to_num(
                outside.depths / np.maximum(extent.span(outside.levels), 0), nan=1
            )
        if in_gap.any():
            part = "a part of its cycle" if axis.periodic else "a gap"
            whose = f" of its level of {groups}" * bool(groups)
            text = f"{name} is in {part} that holds no fitted row{whose}"
            is_far = (depths[in_gap] > _FAR) & ~extent.in_tail[outside.stretches[in_gap]]
            yield Cause(outside.rows[in_gap], is_far.any(), text)
        # What lies outside the whole range has been reported.
        ends = ~in_gap & (outside.values >= variable.low) & (outside.values <= variable.high)
        if ends.any():
            whose = f"the range of its level of {groups}" if groups else "its range"
            is_far = depths[ends].max() > (_FAR_IN_LEVEL if groups else _FAR)
            yield Cause(outside.rows[ends], is_far, f"{name} is outside {whose}")

    def _in_holes(self, thorough: bool) -> Iterator[Cause]:
        """Unless `thorough`, only some of very many rows are looked at."""
        cells: dict[str, Array] = {}
        for holes in self.fitted.domain.holes:
            can_be_far = holes.depths.max() == DEEPEST
            if not (self._keys.issuperset(holes.keys) and (thorough or can_be_far)):
                continue
            step = 1 if thorough else stride(len(self.columns[holes.keys[0]]), _MOST_PROBED_ROWS)
            for key, edges in zip(holes.keys, holes.edges, strict=True):
                if key not in cells:
                    values = first_column(self.columns[key])[::step]
                    cells[key] = xp_of(values).searchsorted(beside(values, edges), values)
            first, second = (cells[key] for key in holes.keys)
            depths = beside(first, holes.depths)[first, second]
            if self.incomplete is not None:
                depths[self.incomplete[::step]] = 0
            if depths.any():
                text = f"{self._names(holes.keys)} are in a combination unlike any fitted"
                rows = step * on_host(xp_of(depths).flatnonzero(depths))
                yield Cause(rows, int(depths.max()) == DEEPEST, text + ", at least" * (step > 1))

    def _remote(self) -> Iterator[Cause]:
        """By the effects' own account, where their inputs are places that have no range."""
        for block in (self.fitted.design.blocks[position] for position in self.positions):
            role = periodic(block.source)
            keys = [block.keys[j] for j in role.periodic_inputs if role.cycle_along(j) is None]
            marks = role.remote([on_host(self.columns[k]) for k in block.keys]) if keys else None
            if marks is not None and (absent := flagged(block.flags, self.columns)) is not None:
                marks &= ~absent
            if marks is not None and marks.any():
                text = f"{self._names(keys)} give a place far from any fitted row"
                yield Cause(np.flatnonzero(marks), True, text)

    def _off_relations(self, strays: Mapping[int, np.ndarray]) -> Iterator[Cause]:
        relations = self.fitted.domain.relations
        for j, excess in strays.items():
            assert relations is not None
            follower = self._names([relations.keys[relations.followers[j]]])
            partners = self._names(relations.partners(j)[:3])
            is_far = np.abs(excess).max() > _FAR_OFF_RELATION * np.ptp(relations.bounds[:, j])
            text = f"{follower} departs from its relation with {partners}"
            yield Cause(np.flatnonzero(excess), is_far, text)

    def _names(self, keys: Collection[str]) -> str:
        """A polynomial goes by the name of its input."""
        names: list[str] = []
        for variable in map(self.fitted.variable, keys):
            expression = variable.expression
            names += expression.columns if variable.width > 1 else [expression.name]
        return " and ".join(map(repr, names))

    def _span(self, key: str, low: float, high: float) -> str:
        variable = self.fitted.variable(key)
        low, high = variable.decode(np.array([low, high]))
        return f"{low:.6g} to {high:.6g}" if variable.kind == "numeric" else f"{low} to {high}"
