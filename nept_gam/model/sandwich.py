"""The sandwich covariance A (M + S) A, where M sums the squared scores of rows or of clusters.

The model's own is A (X'WX + S) A. So the part that allows for smoothing bias stays as it is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy.linalg

from nept_gam.backends import HOST
from nept_gam.backends.arrays import all_on_host
from nept_gam.data.keys import CLUSTER, RESPONSE
from nept_gam.design.blocks import Block
from nept_gam.design.source import Columns, InMemory, Source
from nept_gam.design.terms import Design, Term
from nept_gam.families import Family
from nept_gam.fitting.sandwich import passes
from nept_gam.fitting.sandwich.innovations import InnovationScorer
from nept_gam.fitting.sandwich.meat import Meat, Squarer
from nept_gam.fitting.sandwich.risk_sets import RiskScorer
from nept_gam.fitting.sandwich.scores import Scorer
from nept_gam.fitting.serial.likelihood import SerialLikelihood
from nept_gam.model.adjustment import Sampling
from nept_gam.model.whole import Whole
from nept_gam.solvers.shares import Shares

_PROBES = 6  # points of a curve, or contrasts in a term; their degrees of freedom differ little
_DEPENDENT = 1e-6  # the singular value, of the largest, below which probes repeat one another
_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC3": 1.0}  # of I − H; any other cov_type has a half


class Clusters(NamedTuple):
    name: str
    sizes: np.ndarray  # in rows, ascending


@dataclass(frozen=True, eq=False)
class Sandwich:
    whole: Whole
    cov_type: str
    source: Source  # with `clusters`, it has their column
    clusters: Clusters | None
    sample: Columns

    @property
    def count(self) -> int:
        return self.source.observation_count if self.clusters is None else len(self.clusters.sizes)

    @cached_property
    def excess(self) -> np.ndarray:
        """Over the held block of A. It leaves the priors out, so a large λ costs no digits."""
        unscaled, meat, (change, turn) = self.whole.unscaled, self._meat, self._last_step
        root, is_local = unscaled.held_root(), self._owners >= 0
        held = root[: root.shape[1]]
        # With the wide terms integrated out, their priors have become part of the cross-product.
        amounts = unscaled.penalty * (1.0 * is_local - (np.arange(len(root)) >= len(held)))
        used = amounts != 0
        information = held.T @ unscaled.gram @ held + change
        information += (root[used].T * amounts[used]) @ unscaled.coupling(root)[used]
        middle = self._squares / self.whole.scale + meat.lost
        middle -= turn.T @ information @ turn
        excess = held @ turn @ (middle @ turn.T - turn.T @ change) @ held.T
        return (excess + excess.T) / 2

    @property
    def family(self) -> Family:
        """With the errors of anything that the likelihood has profiled out."""
        scorer, source = self._scoring
        if not isinstance(scorer, RiskScorer) or not isinstance(source, InMemory):
            return scorer.family
        factor = 1.0 if self.cov_type == "HC0" else self.count / (self.count - 1)
        return scorer.with_robust_baseline(source.columns, factor)

    @cached_property
    def shares(self) -> Shares:
        """Of all the coefficients."""
        most = self.count - 1.0
        if not self.whole.family.scale_known:
            most = min(most, max(self.source.observation_count - self.whole.edf, 1.0))
        return Shares(self._root @ self._axes, *self._meat.along_axes(self.whole.scale), most)

    def sampling(self, k: int) -> Sampling:
        """Of predictor k."""
        design, probes, most = self.whole.designs[k], self._probes[k], self.shares.most_df

        def found(directions: np.ndarray) -> np.ndarray:
            return self._inverse_df[directions].clip(1 / most, 1)

        usual = 1 / float(found(probes[None]).mean()) if design.size else most
        df = np.full(design.size, usual)
        df[: len(probes[()])] = 1 / found(probes[()])
        term_df = df.copy()
        for term, span in design.spans.items():
            if len(probes.get(term, ())):
                term_df[span] = 1 / found(probes[term]).mean()
                df[span] = term_df[span] if term.is_smooth else df[span]
        shares = replace(self.shares, axes=self.whole.maps[k] @ self.shares.axes)
        name = self.clusters and self.clusters.name
        return Sampling(name, self.count, df, term_df, usual, shares)

    def lost_shares(self, k: int) -> np.ndarray:
        """Of each parametric coefficient's variance, what rests on a single cluster."""
        own = self._directions[:, self._probes[k][()]]
        return np.einsum("ij,ij->j", own, self._meat.lost @ own) / np.square(own).sum(axis=0)

    @property
    def _squares(self) -> np.ndarray:
        (squares, *further), rows = self._meat.squares, self.source.observation_count
        if further:
            return squares + self._meat.shortfall(self.whole.scale) * (further[0] - squares)
        if self.cov_type != "HC1":
            return squares
        return squares * self.count / (self.count - 1) * (rows - 1) / max(rows - self.whole.edf, 1)

    @property
    def _powers(self) -> tuple[float, ...]:
        """CR2 is enough for single rows, and where random effects describe what rows share."""
        is_shared = self.count < self.source.observation_count and (self._owners < 0).all()
        if self.cov_type == "cluster" and is_shared:
            return 0.5, 1.0
        return (_POWERS.get(self.cov_type, 0.5),)

    @cached_property
    def _root(self) -> np.ndarray:
        return self.whole.unscaled.held_root() @ self._last_step[1]

    @cached_property
    def _last_step(self) -> tuple[np.ndarray, np.ndarray]:
        """What it changed in the information, and the turn that takes A's root along.

        The sandwich is then all at the final coefficients.
        """
        change = self.whole.last_change(self.whole.unscaled.held_root())
        unit = np.eye(len(change))
        if not change.any() or (lower := HOST.cholesky(unit + change)) is None:
            return 0 * unit, unit
        return change, HOST.solve_triangular(lower, unit).T

    @cached_property
    def _scoring(self) -> tuple[Scorer, Source]:
        whole, matrix = self.whole, self.whole.likelihood.matrix
        placed = matrix.blocks, matrix.to_raw, matrix.predictors, matrix.backend
        rest = whole.unscaled.given_held(self._owners < 0)
        scorer = Scorer(*placed, whole.family, whole.beta, self._root, rest)
        if whole.likelihood.is_independent and not whole.family.has_risk_sets:
            return scorer, self.source
        assert isinstance(self.source, InMemory), "risk sets and ar= need the rows in memory"
        if isinstance(whole.likelihood, SerialLikelihood):
            scorer, columns = InnovationScorer.of(scorer, self.source.columns, whole.likelihood)
        else:
            scorer, columns = RiskScorer.of(scorer, self.source.columns)
        return scorer, InMemory(columns)

    @cached_property
    def _meat(self) -> Meat:
        scorer, source = self._scoring
        squarer = Squarer(self._powers, self._directions, self._axes)
        if self.clusters is None:
            return passes.of_rows(source, scorer, squarer)
        local = np.flatnonzero(self._owners >= 0)
        local = local[np.argsort(self._owners[local], kind="stable")]
        roots = np.sqrt(self.whole.unscaled.penalty[local])
        priors = passes.Priors(
            self._owners[local], self._root[local] * roots[:, None], -roots * scorer.beta[local]
        )
        return passes.of_clusters(source, self.clusters.sizes, scorer, squarer, priors)

    @cached_property
    def _inverse_df(self) -> np.ndarray:
        return self._meat.inverse_df(self._directions, self.whole.scale)

    @cached_property
    def _owners(self) -> np.ndarray:
        """For the coefficients of each group whose rows are all in one cluster, that; or -1."""
        owners = np.full(len(self.whole.beta), -1)
        for design, places in zip(self.whole.designs, self.whole.places, strict=True):
            for j in design.effect_blocks if self.clusters else ():
                if not (block := design.blocks[j]).group_count or block.field:
                    continue
                least, most = self.source.fold(partial(_clusters_met, block), _larger)
                own = places[np.r_[tuple(s for t, s in design.spans.items() if t.block == j)]]
                raw = design.to_raw.own[np.searchsorted(places, own)] - design.raw_starts[j]
                groups = raw // (block.count // block.group_count)
                owners[own] = np.where(-least == most, most, -1)[groups]
        return np.where(self.whole.unscaled.penalty > 0, owners, -1)

    @cached_property
    def _probed(self) -> list[dict[object, np.ndarray]]:
        """For each predictor, by what they tell of, some directions among the lines' columns."""
        roots = [own @ self._root for own in self.whole.maps]
        return [
            dict(_directions(design, root, self.sample))
            for design, root in zip(self.whole.designs, roots, strict=True)
        ]

    @cached_property
    def _directions(self) -> np.ndarray:
        return np.ascontiguousarray(np.vstack([d for own in self._probed for d in own.values()]).T)

    @cached_property
    def _axes(self) -> np.ndarray:
        """Orthonormal ones that span those directions."""
        lengths = np.linalg.norm(self._directions, axis=0)
        return scipy.linalg.orth(
            self._directions[:, lengths > 0] / lengths[lengths > 0], _DEPENDENT
        )

    @cached_property
    def _probes(self) -> list[dict[object, np.ndarray]]:
        """The places of those directions."""
        places = iter(range(self._directions.shape[1]))
        return [
            {key: np.fromiter(places, np.int64, len(each)) for key, each in own.items()}
            for own in self._probed
        ]


def _clusters_met(block: Block, columns: Columns) -> np.ndarray:
    """For each group, minus the first cluster that has one of its rows, and the last."""
    own = all_on_host(
        {k: columns[k] for k in (*block.all_keys, *block.flags, CLUSTER) if k in columns}
    )
    rows = block.rows(own, len(own[CLUSTER]), HOST)
    assert rows.start is not None
    found = np.full((2, block.group_count), np.iinfo(np.int32).min, np.int64)
    for sign, ends in zip((-1, 1), found, strict=True):
        np.maximum.at(ends, rows.start // (rows.size // block.group_count), sign * own[CLUSTER])
    return found


def _larger(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(a, b)


def _directions(
    design: Design, root: np.ndarray, sample: Columns
) -> Iterator[tuple[object, np.ndarray]]:
    """Under `()` the parametric coefficients, under None some predictions, and each term's own."""

    def at(columns: slice, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        own = {key: column[rows] for key, column in sample.items()}
        values = design.dense(design.to_raw.keep(columns), own, len(rows))
        return values[values.any(axis=1)] @ root[columns]

    every = np.arange(len(sample[RESPONSE]))
    yield (), (reported := design.to_user[design.parametric_columns] @ root)
    yield None, np.vstack([at(slice(None), every[: 2 * _PROBES]), root[:1]])
    for term in design.held_terms:
        span, block = design.spans[term], design.blocks[term.block]
        if not term.is_smooth and term.count > 1:
            yield term, _contrasts(reported[span])
        elif term.is_smooth and term.count and len(rows := _rows_of(term, block, sample, every)):
            yield term, at(span, rows[:_PROBES])


def _rows_of(term: Term, block: Block, sample: Columns, every: np.ndarray) -> np.ndarray:
    return every if term.level is None or not block.by else every[sample[block.by] == term.level]


def _contrasts(rows: np.ndarray) -> np.ndarray:
    """Seeded mixtures of those directions, once they are made uncorrelated."""
    left, _, right = np.linalg.svd(rows, full_matrices=False)
    return np.random.default_rng(0).standard_normal((_PROBES, len(rows))) @ left @ right
