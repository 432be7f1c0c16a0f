"""One linear predictor on traced rows, with all that `Taming` does where the fit has no data."""

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from itertools import accumulate
from operator import add, or_
from typing import Any

import numpy as np
import scipy.sparse

from nept_gam.backends import Array
from nept_gam.design.column_map import ColumnMap
from nept_gam.domain.holes import DEEPEST, Holes
from nept_gam.effects.roles import interacting
from nept_gam.export.blocks import TracedBlock
from nept_gam.export.moves import Moves
from nept_gam.export.tracing.control import Columns, in_chunks, on_rows, summed_copies, zeros
from nept_gam.export.tracing.functions import looked_up
from nept_gam.inference.behaviour import network_of
from nept_gam.inference.stand_ins import centring_means
from nept_gam.inference.taming import MOST_EXCESS_IN_HOLE, Taming
from nept_gam.inference.whereabouts import Whereabouts
from nept_gam.model.fitted import Fitted

# The graph holds the covariance of this many coefficients of tamed effects (160 MB), and of others.
MOST_TAMED, MOST_OTHERS = 4500, 1000


class TracedSums(Taming):
    """For the fitted coefficients, which judge what is tame, and then for any `others`."""

    def __init__(self, fitted: Fitted, others: Sequence[np.ndarray] = ()) -> None:
        design = fitted.design
        super().__init__(Whereabouts(fitted, design.terms, {}), 0, design.to_raw)
        self._raw = design.to_raw.lift(np.column_stack([fitted.posterior.beta, *others]))
        self.withholds = False  # whether some rows beyond the data give NaN

    def sums(self, columns: Columns) -> Array:
        """(n, 1 + others), without the offset."""
        columns = self._drawn_back(dict(columns))
        parts = self._values(columns, self._raw)
        total = reduce(add, parts.values())
        if self._whole is not None and self.fitted.domain.fitted_range and self._tame_blocks:
            low, high = self.fitted.domain.fitted_range
            effects = reduce(add, self._centred_effects(parts, columns))
            named = columns | {("total",): total, ("effects",): effects}
            marks = (total[:, 0] < low) | (total[:, 0] > high)
            (total,) = on_rows(marks, self._restrained_total, named, [total])
        return np.where(columns.get(("withheld",), zeros(1) > 0), np.nan, total)

    def _values(
        self,
        columns: Columns,
        raw: np.ndarray | None,
        to_raw: ColumnMap | None = None,
        is_within: bool = False,
    ) -> dict[int, Array]:
        """By first raw column, each block at its stand-ins: times `raw`, or else its columns."""
        design, found = self.fitted.design, {}
        groups: dict[int, dict[int, TracedBlock]] = {}
        for first, block in design.placed_blocks(to_raw).items():
            own = None if raw is None else np.ascontiguousarray(raw[first : first + block.count])
            owner = network_of(design, block) or self._positions[block]
            groups.setdefault(owner, {})[first] = TracedBlock(self.fitted, block, own)
        for owner, group in groups.items():
            blocks, owned = [*group.values()], TracedBlock(self.fitted, design.blocks[owner], None)
            keys = [key for each in (owned, *blocks) for key in each.keys if key in columns]
            values = self._moves_of(owner, is_within).values(
                lambda some, blocks=blocks: np.hstack([each.values(some) for each in blocks]),  # type: ignore[misc]
                {key: columns[key] for key in keys},
            )
            starts = accumulate((each.width for each in blocks), initial=0)
            for (first, each), start in zip(group.items(), starts, strict=False):
                found[first] = values[:, start : start + each.width]
        return dict(sorted(found.items()))

    def _moves_of(self, position: int, is_within: bool) -> Moves:
        return Moves(self._whereabouts, position, self._whereabouts.bounded_keys * is_within)

    def _centred_effects(self, parts: dict[int, Array], columns: Columns) -> Iterator[Array]:
        """What a restraint scales."""
        design = self.fitted.design
        for position in sorted(self._tame_blocks):
            block, first = design.blocks[position], design.raw_starts[position]
            if block.count:
                each = centring_means(design, block)[:, None] * self._raw[first:][: block.count]
                means = np.array([each[copy.raw].sum(axis=0) for copy in block.each_copy])
                if block.by and block.by_levels:
                    means = looked_up(np.vstack([means, 0 * means[:1]]), columns[block.by])
                yield parts[first] - block.where_present(means, columns)

    @cached_property
    def _held(self) -> np.ndarray:
        """The coefficients whose covariance the graph holds: all, the tamed effects', or none."""
        size, tamed = self.fitted.design.size, self._tame_columns.nonzero_columns()
        if len(tamed) > MOST_TAMED:
            return tamed[:0]
        return tamed if size - len(tamed) > MOST_OTHERS else np.arange(size)

    @cached_property
    def _covariance(self) -> np.ndarray:
        chosen = scipy.sparse.eye_array(self.fitted.design.size, format="csr")[self._held]
        return np.asarray(self.fitted.posterior.own_covariance.of(chosen))

    def _variances(self, columns: Columns, is_within: bool) -> list[Array]:
        """Of the held terms' sum and of the tamed effects' sum, and then that sum itself."""
        design, held = self.fitted.design, self._held
        to_raw, is_tamed = (
            design.to_raw.keep(held),
            np.isin(held, self._tame_columns.nonzero_columns()),
        )

        def work(some: Columns) -> list[Array]:
            parts = self._values(some, None, to_raw, is_within)
            used = np.r_[tuple(slice(at, at + part.shape[1]) for at, part in parts.items())]
            raw, among = np.hstack([*parts.values()]), to_raw.among(used)
            x = raw[:, among.own] * (among.own >= 0) + raw[:, among.sources] @ among.amounts
            tamed, beta = x * is_tamed, self.fitted.posterior.beta[held]
            return [
                *(((own @ self._covariance) * own).sum(axis=1) for own in (x, tamed)),
                tamed @ beta,
            ]

        return in_chunks(work, columns, always=True)

    def _inside(self, columns: Columns) -> dict[Any, Array]:
        """With each input brought into its range."""
        variables = {key: self.fitted.variable(key) for key in self._whereabouts.bounded_keys}
        return {**columns, **{k: columns[k].clip(v.low, v.high) for k, v in variables.items()}}

    def _incomplete(self, columns: Columns) -> Array:
        marks = self.fitted.absent(self._whereabouts.keys, columns)
        return np.False_ if marks is None else marks

    def _excesses(self, columns: Columns) -> dict[str, Array]:
        """For each near-copy that may be drawn back, by how much it has left its relation."""
        relations, whereabouts, found = self.fitted.domain.relations, self._whereabouts, {}
        if relations is None or self._whole is None:
            return {}
        blocks = self.fitted.design.blocks
        for j in np.flatnonzero(relations.is_tight):
            key, inputs = (
                relations.keys[relations.followers[j]],
                relations.coefficients[j].nonzero()[0],
            )
            users = (at for at in whereabouts.positions if key in blocks[at].all_keys)
            is_known = all(relations.keys[k] in whereabouts.bounded_keys for k in inputs)
            if is_known and self._tame_blocks.issuperset(users):
                firsts = (
                    columns[relations.keys[k]].reshape(len(zeros()), -1)[:, 0] for k in inputs
                )
                x = np.stack([*firsts], axis=1).clip(*relations.ends[:, inputs])
                residuals = (x - relations.centres[inputs]) @ relations.coefficients[j, inputs]
                excess = residuals - residuals.clip(*relations.bounds[:, j])
                found[key] = np.where(self._incomplete(columns), 0.0, excess)
        return found

    def _drawn_back(self, columns: dict[Any, Array]) -> dict[Any, Array]:
        """As `_follow_relations`."""
        if not (strays := self._excesses(columns)):
            return columns
        keys, marks = [*strays], reduce(or_, (excess != 0 for excess in strays.values()))
        if len(self._held) < self.fitted.design.size:
            self.withholds = True
            return columns | {("withheld",): marks[:, None]}

        def variance(j: Array, own: dict[Any, Array]) -> Array:
            """Copy 0 has every near-copy drawn back, and each later one has one as it is given."""
            given = self._inside(own)
            for place, key in enumerate(keys, 1):
                given[key] = given[key] - own["excess", key] * (j != place)
            return self._variances(given, False)[0][:, None] * (
                j[:, None] == np.arange(len(keys) + 1)
            )

        def drawn(own: dict[Any, Array]) -> list[Array]:
            copies = np.stack([zeros() + 1, *(own["excess", key] for key in keys)], axis=1) != 0
            variances = summed_copies(copies, variance, own, zeros(len(keys) + 1))
            shares = self._distrust(variances[:, 1:] - variances[:, :1])
            return [own[key] - shares[:, j] * own["excess", key] for j, key in enumerate(keys)]

        named = columns | {("excess", key): excess for key, excess in strays.items()}
        found = on_rows(marks, drawn, named, [columns[key] for key in keys])
        return columns | dict(zip(keys, found, strict=True))

    def _restrained_total(self, columns: dict[Any, Array]) -> list[Array]:
        """As `_restrain`, on the rows whose sums are outside the range of the fit."""
        assert self.fitted.domain.fitted_range is not None
        (low, high), inside = self.fitted.domain.fitted_range, self._inside(columns)
        totals = reduce(add, self._values(inside, self._raw[:, :1], is_within=True).values())
        own, other = (x[:, 0] - x[:, 0].clip(low, high) for x in (columns["total",], totals))
        excess = np.where(own * other > 0, np.sign(own) * np.minimum(abs(own), abs(other)), 0.0)
        (removed,) = on_rows(excess != 0, self._removed, inside | {("excess",): excess}, [zeros()])
        return [columns["total",] - removed[:, None] * columns["effects",]]

    def _removed(self, columns: dict[Any, Array]) -> list[Array]:
        """The share of the tamed effects that goes."""
        assert self.fitted.domain.fitted_range is not None
        if not len(self._held):
            self.withholds = True
            return [zeros() + np.nan]
        excess, most = (
            columns["excess",],
            MOST_EXCESS_IN_HOLE * np.ptp(self.fitted.domain.fitted_range),
        )
        doubt = self._deepest(columns) * (1 - most / np.maximum(abs(excess), most))
        each = (
            self._moves_of(at, True).drift_variances(columns) for at in self._whereabouts.positions
        )
        drifts, (of_held, of_effects, effects) = reduce(add, each), self._variances(columns, True)
        removed = np.where(excess * effects > 0, excess / effects, 0.0).clip(0, 1)
        if len(self._held) == self.fitted.design.size:
            return [
                removed
                * np.maximum(self._distrust(np.minimum(of_effects, of_held) + drifts), doubt)
            ]
        # The whole variance is not held. It is not needed where it could lower nothing.
        self.withholds = True
        least, shares = (
            removed * np.maximum(self._distrust(v + drifts), doubt) for v in (0, of_effects)
        )
        return [np.where(least == shares, shares, np.nan)]

    def _deepest(self, columns: Columns) -> Array:
        """The largest of `_remoteness`."""
        surfaces = [self.fitted.design.blocks[at] for at in self._tame_blocks]
        surfaces = [each for each in surfaces if not interacting(each.source).sees_holes]
        holes = [
            h for h in self.fitted.domain.holes if any({*h.keys} <= {*b.keys} for b in surfaces)
        ]
        found = reduce(np.maximum, (_remoteness(each, columns) for each in holes), zeros())
        return np.where(self._incomplete(columns), 0.0, found)


def _remoteness(holes: Holes, columns: Columns) -> Array:
    depths, cells, shares = np.pad(holes.depths / DEEPEST, (0, 1), "edge"), [], []
    for key, edges in zip(holes.keys, holes.edges, strict=True):
        places = np.interp(columns[key], edges, np.arange(len(edges)) + 0.5)
        cells.append(places.astype(np.int64))
        shares.append((1 - (places - cells[-1]), places - cells[-1]))
    first = cells[0] * depths.shape[1] + cells[1]
    return sum(
        looked_up(depths.ravel(), first + (i * depths.shape[1] + j)) * shares[0][i] * shares[1][j]
        for i in (0, 1)
        for j in (0, 1)
    )
