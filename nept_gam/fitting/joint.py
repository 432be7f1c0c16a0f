"""All the linear predictors of a family in one fit, whose λ are chosen together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nept_gam.design.gram import Gram
from nept_gam.design.joint import JointDesign
from nept_gam.design.parted_matrix import model_matrix
from nept_gam.design.source import Source
from nept_gam.design.terms import Design
from nept_gam.design.turning import Bundle, bundles_of, turned_like
from nept_gam.families import Family
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.pirls import fit_penalised
from nept_gam.fitting.problem import Optimum, PenalisedProblem
from nept_gam.fitting.restricted import RestrictedLikelihood
from nept_gam.fitting.shaped import inequalities_of
from nept_gam.fitting.solving import Settings, SolvedDesign
from nept_gam.fitting.working import Penalty, WorkingModel
from nept_gam.solvers.system import Solver


@dataclass(frozen=True, eq=False)
class JointFit:
    starts: Sequence[SolvedDesign]  # with their correlated effects as the joint fit turned them
    design: JointDesign
    likelihood: Likelihood
    optimum: Optimum
    is_correlated: bool

    def estimates(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and the λ of predictor k."""
        counts = [len(start.optimum.lambdas) for start in self.starts]
        lambdas = np.split(self.optimum.lambdas, np.cumsum(counts))[k]
        return self.optimum.beta[self.design.places[k]], lambdas

    def part(self, k: int, beta: np.ndarray, likelihood: Likelihood) -> SolvedDesign:
        """Predictor k at `beta`, given the others, with a `likelihood` in its start's family."""
        family, tilt = self.starts[k].optimum.family, self.optimum.point.criterion.tilt
        tilt = None if tilt is None or self.is_correlated else tilt[self.design.places[k]]
        gram = self._working.gram.keep(self._marks(k))
        deviance = likelihood.deviance(family, beta)
        return self._solved(k, beta, gram, tilt, family, likelihood, deviance, self.is_correlated)

    def marginal(self, k: int, family: Family, likelihood: Likelihood) -> SolvedDesign:
        """Predictor k with the others integrated out, so that its covariance is the joint one's."""
        own = self._marks(k)
        gram = self._working.gram.marginal(own, self.optimum.point.diagonal)
        beta, deviance = self.estimates(k)[0], self._working.deviance
        part = self._solved(k, beta, gram, None, family, likelihood, deviance, True)
        runaway = self.optimum.runaway
        if runaway is not None and own[np.abs(runaway).argmax()]:
            part = replace(part, optimum=replace(part.optimum, runaway=runaway[own]))
        return part.failing(self.optimum.failure if k == 0 and runaway is None else None)

    @cached_property
    def _working(self) -> WorkingModel:
        whole = self.optimum.point.criterion
        return replace(whole.working, score=whole.score).moved(self.optimum.beta)

    def _marks(self, k: int) -> np.ndarray:
        return np.isin(np.arange(len(self.optimum.beta)), self.design.places[k])

    def _solved(
        self,
        k: int,
        beta: np.ndarray,
        gram: Gram,
        tilt: np.ndarray | None,
        family: Family,
        likelihood: Likelihood,
        deviance: float,
        is_correlated: bool,
    ) -> SolvedDesign:
        start, score = self.starts[k], self._working.score[self.design.places[k]]
        own = start.optimum.point.criterion
        working = WorkingModel(beta, gram, score, deviance, own.working.total_weight)
        penalty, system = _at_unit_scale(start), start.problem.solver.system(gram)
        criterion = replace(
            own, working=working, penalty=penalty, system=system, scale_rows=None, tilt=tilt
        )
        point = criterion.at(np.log(self.estimates(k)[1][penalty.free]))
        assert point is not None, "a block on the diagonal is as definite as the whole"
        optimum = replace(
            self.optimum, family=family, beta=beta, point=point, failure=None, runaway=None
        )
        problem = replace(start.problem, likelihood=likelihood, penalty=penalty)
        return SolvedDesign(start.design, start.overlaps, problem, optimum, is_correlated)


def _at_unit_scale(start: SolvedDesign) -> Penalty:
    return start.problem.penalty.scaled(start.design.flag_penalties, 1 / start.optimum.scale)


def fit_jointly(
    starts: Sequence[SolvedDesign], family: Family, source: Source, settings: Settings
) -> JointFit:
    """`starts` has a fit for each of the family's predictors, which gives its design and start."""
    designs = [start.design for start in starts]
    design = JointDesign.of(designs, family.couples_predictors)
    matrix = model_matrix(
        source,
        design.blocks,
        design.to_raw,
        settings.backend,
        predictors=design.predictors,
        revisited=True,
        on_rows=settings.progress.add_rows,
    )
    likelihood = Likelihood(matrix)
    if family.integrates_first:
        likelihood = RestrictedLikelihood(matrix, design.places[0], starts[0].problem.solver)
    if settings.errors:
        likelihood = settings.errors.likelihood(matrix, None, designs)
    penalties = list(map(_at_unit_scale, starts))
    diagonals = [design.placed(penalty.diagonals, k) for k, penalty in enumerate(penalties)]
    beta = design.joined([start.optimum.beta for start in starts])
    # A start's λ and information are relative to its own scale, and here the scale is 1.
    problem = PenalisedProblem(
        likelihood=likelihood,
        penalty=Penalty(np.vstack(diagonals), np.concatenate([each.fixed for each in penalties])),
        method=settings.method,
        solver=Solver.of(designs, settings.backend, settings.solver == "cg"),
        information=design.joined([s.problem.information / s.optimum.scale for s in starts]),
        grouped=[],
        start=np.concatenate([start.optimum.lambdas / start.optimum.scale for start in starts]),
        fallback=beta,
        least_deviance=0.0,
        gamma=settings.gamma,
        inequalities=inequalities_of(designs, design.places),
        bundles=list(joint_bundles(designs, design)),
    )
    optimum = fit_penalised(problem, family, likelihood.working(family, beta, False))
    blocks, owner = optimum.likelihood.matrix.blocks, design.predictors.of
    turned = [
        replace(
            start,
            design=turned_like(start.design, [b for at, b in blocks.items() if owner(at) == k]),
        )
        for k, start in enumerate(starts)
    ]
    return JointFit(turned, design, optimum.likelihood, optimum, settings.errors is not None)


def joint_bundles(designs: Sequence[Design], joint: JointDesign) -> Iterator[Bundle]:
    raw_start = 0
    for design, places in zip(designs, joint.places, strict=True):
        for span, width, own_start in bundles_of(design):
            first, last = places[span][[0, -1]].tolist()
            yield Bundle(slice(first, last + 1), width, raw_start + own_start)
        raw_start += design.to_raw.raw_size
