"""From a posterior back to the problem that it solved, and on to its solution with new rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nept_gam.backends import HOST
from nept_gam.data.keys import OFFSET, RESIDUAL, RESPONSE, WEIGHTS
from nept_gam.data.missing import flag_of
from nept_gam.design.departures import leanings
from nept_gam.design.gram import Gram
from nept_gam.design.growth import Growth
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.source import Columns
from nept_gam.design.terms import Design
from nept_gam.design.turning import Turn, bundles_of, turned_like
from nept_gam.errors import DataError
from nept_gam.families import Family, Gaussian
from nept_gam.fitting.continuing import ContinuedLikelihood, Past, SummedLikelihood
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.parameters import part_slopes
from nept_gam.fitting.pirls import fit_penalised
from nept_gam.fitting.problem import PenalisedProblem
from nept_gam.fitting.serial.conditional import with_later_rows
from nept_gam.fitting.shaped import inequalities_of
from nept_gam.fitting.solving import FLAT, SolvedDesign, rounding
from nept_gam.fitting.working import Penalty, WorkingModel
from nept_gam.model.fitted import Fitted
from nept_gam.model.recent import working_residuals
from nept_gam.model.series import Correlation
from nept_gam.model.tally import Tally
from nept_gam.series.timeline import Clock, Timeline
from nept_gam.solvers.system import Solver

_MOST_ROUNDS, _SETTLED = 50, 1e-5  # of a working correlation, and its last move of any η
_LONGEST = 2.0  # move of a unitless η in one of those rounds
_LASTING, _LEAST_SUM = 1e-11, 1e-200  # of a column's own information, as a share and outright

MatrixOn = Callable[[Design, Columns], ModelMatrix]


@dataclass(frozen=True, eq=False)
class Resumed:
    """A fit of one linear predictor, about to take new rows."""

    fitted: Fitted
    tally: Tally
    growth: Growth
    forget: float
    precision: float = 1.0  # by which a modelled σ has changed the old rows' weights

    @property
    def reweighted(self) -> Tally:
        """The tally, under those weights."""
        tally, precision = self.tally, self.precision
        peak = replace(tally.peak, value=tally.peak.value + tally.count * math.log(precision) / 2)
        sums = tally.sums | {"null weight": precision * tally.sums["null weight"]}
        return replace(tally, peak=peak, sums=sums)

    def past(self) -> Past:
        """At the penalised minimum the score is S β, so the posterior holds the whole quadratic."""
        fitted, growth, forget, sums = self.fitted, self.growth, self.forget, self.tally.sums
        posterior, kept, family = fitted.posterior, fitted.posterior.kept, fitted.family
        narrow = growth.narrow(_with_lasting_part(posterior.unscaled.cross_product, forget))
        gram = growth.wide(kept.wide).gram(narrow) if kept and kept.wide else Gram.dense(narrow)
        score = posterior.penalty * posterior.unscaled.coupling(posterior.mode)
        score = score if kept is None or kept.force is None else score - kept.force
        deviance, weight = posterior.deviance, kept.weight if kept else float(gram.diagonal[0])
        if fitted.has_working_correlation:  # its quadratic is of the whitened Pearson residuals
            deviance = posterior.criterion_scale * (posterior.scale_rows or 1) - posterior.roughness
        correlation, factor = fitted.correlation, forget * self.precision
        working = WorkingModel(
            growth.padded(posterior.mode),
            factor * gram,
            factor * growth.padded(score),
            factor * deviance,
            factor * weight,
            forget * correlation.log_determinant if correlation else 0.0,
            correlation.process.variance if correlation else 1.0,
        )
        figures = forget * sums["pearson"], forget * sums["skew"]
        past = Past(
            working, family, forget * self.tally.count, self.tally.peak.times(forget), *figures
        )
        if kept is None or kept.tilt is None:
            return past
        edf = float(posterior.edf.sum())
        return replace(past, tilt=growth.padded(kept.tilt) / edf, drift=self._drift() / edf)

    def _drift(self) -> np.ndarray:
        """The determinant's slope in the family's parameters, which the rest balanced."""
        family, posterior = self.fitted.family, self.fitted.posterior
        theta, scale = family.free_parameters, posterior.criterion_scale
        slopes = self.tally.peak.at(family, scale)[1][: len(theta)]
        follows = not self.penalty.fixed_diagonal.any()
        units = part_slopes(family, theta)[0, 1] * (follows - (not family.scale_known))
        return slopes - units * (posterior.roughness / scale + self._nullity) / 2

    @property
    def penalty(self) -> Penalty:
        posterior = self.fitted.posterior
        fixed = np.where(posterior.chosen, np.nan, posterior.lambdas)
        return Penalty(self.growth.design.penalty_diagonals(), fixed)

    @property
    def _nullity(self) -> float:
        fitted = self.fitted
        flat = self.penalty.nullity * (fitted.method == "reml")
        return fitted.gamma * (flat + len(fitted.posterior.unscaled.coupling.free))

    def start(self, information: np.ndarray) -> np.ndarray:
        """Each λ as it was. A term that was smoothed flat may not be flat on more rows."""
        posterior, penalty = self.fitted.posterior, self.penalty
        lambdas, free = posterior.lambdas.copy(), np.flatnonzero(penalty.free)
        is_flat = np.diag(posterior.rho_hessian)[: len(free)] < FLAT
        lambdas[free[is_flat]] = np.minimum(lambdas[free], np.exp(penalty.start(information)))[
            is_flat
        ]
        return lambdas

    def problem(
        self, likelihood: Likelihood, first: WorkingModel, family: Family
    ) -> PenalisedProblem:
        fitted, design, tally = self.fitted, self.growth.design, self.tally
        rows, share = fitted.posterior.scale_rows, 1.0
        if family.is_linear and rows is not None and rows > 1:
            share = min((rows + self._nullity) / tally.count, 1.0)
        start = self.start(first.gram.diagonal)
        return PenalisedProblem(
            likelihood=likelihood,
            penalty=self.penalty,
            method=fitted.method,
            solver=Solver.of([design], HOST, False),
            information=first.gram.diagonal,
            grouped=[s for t, s in design.spans.items() if design.blocks[t.block].group_keys],
            # Exact sums are searched as a new fit's are, so that no order of batches can show.
            start=start * np.nan if family.is_linear else start,
            fallback=first.centre,
            least_deviance=rounding(first, family, tally.origin),
            leanings=leanings(design, fitted.select),
            telling_share=share,
            gamma=fitted.gamma,
            bundles=bundles_of(design),
            inequalities=inequalities_of([design]),
        )

    def solved(self, likelihood: ContinuedLikelihood, family: Family) -> SolvedDesign:
        design, first = self.growth.design, first_working(likelihood, family)
        if family.is_linear:
            level = self.tally.origin * design.has_intercept * (not self.fitted.offset_keys)
            first = first.moved(level * (np.arange(design.size) == 0))
        problem = self.problem(likelihood, first, family)
        optimum = fit_penalised(problem, family, first)
        design = turned_like(design, list(optimum.likelihood.matrix.blocks.values()))
        return SolvedDesign(design, [], replace(problem, likelihood=optimum.likelihood), optimum)

    def in_series(
        self, clock: Clock, columns: Columns, matrix_on: MatrixOn
    ) -> tuple[SolvedDesign, Correlation]:
        """Under `ar`, whose coefficients stay. Other families are linearised until they settle."""
        fitted, design, past = self.fitted, self.growth.design, self.past()
        correlation, family, count = fitted.correlation, fitted.family, len(columns[RESPONSE])
        assert correlation is not None
        y, offset, prior = (
            columns[RESPONSE],
            columns.get(OFFSET, 0.0),
            columns.get(WEIGHTS, np.ones(count)),
        )
        flags = [flag_of(name).key for name in fitted.schema.optional]
        old = {key: 0 * correlation.recent[RESIDUAL] for key in flags if key in columns}
        old |= {key: np.asarray(column) for key, column in correlation.recent.items()}
        old[RESPONSE] = old.pop(RESIDUAL) + matrix_on(design, old).evaluate(past.working.centre)[0]
        rows = Likelihood(matrix := matrix_on(design, columns))
        eta, is_new = (
            matrix.evaluate(past.working.centre)[0] + offset,
            np.arange(len(old[RESPONSE]) + count) >= len(old[RESPONSE]),
        )
        earlier = None if family.is_linear else self.forget * fitted.posterior.deviance
        for _ in range(_MOST_ROUNDS):
            new = {**columns, WEIGHTS: prior, RESPONSE: y - offset}
            if not family.is_linear:
                new |= working_residuals(family, y, eta, prior)
                new[RESPONSE] = eta - offset + new[RESIDUAL]
            both = {key: np.concatenate([old[key], new[key]]) for key in old}
            given = (lambda own: matrix_on(design, own)), clock, correlation.process, both, is_new
            total = replace(past, working=with_later_rows(past.working, *given))
            result = self.solved(SummedLikelihood(rows, total, earlier), Gaussian())
            step = matrix_on(result.design, columns).evaluate(result.optimum.beta)[0] + offset - eta
            if family.is_linear or abs(step).max() < _SETTLED:
                break
            eta = eta + (step.clip(-_LONGEST, _LONGEST) if family.link.is_unitless else step)
        else:
            result = result.failing(
                f"after {_MOST_ROUNDS} steps the coefficients were still moving"
            )
        latest = Timeline.of(clock, *clock.read(both), int).latest(correlation.process.order)
        last = {key: column[latest] for key, column in both.items()}
        last[RESIDUAL] = (
            last[RESPONSE] - matrix_on(result.design, last).evaluate(result.optimum.beta)[0]
        )
        recent = {key: last[key] for key in correlation.recent}
        correlation = replace(
            correlation, recent=recent, log_determinant=total.working.log_determinant
        )
        return replace(result, optimum=replace(result.optimum, family=family)), correlation


def _with_lasting_part(cross_product: np.ndarray, forget: float) -> np.ndarray:
    """What no later row tells of, such as a level that has gone, would fade into rounding.

    A faint ridge about the old estimate keeps that estimate, with a vast standard error.
    """
    if forget == 1:
        return cross_product
    own = cross_product.diagonal()
    faint = _LASTING * (1 - forget) * own + _LEAST_SUM * (own > 0)
    return cross_product + np.diag(faint / max(forget, _LEAST_SUM))  # it is not discounted


def first_working(likelihood: ContinuedLikelihood, family: Family) -> WorkingModel:
    with np.errstate(all="ignore"):
        first = likelihood.working(family, likelihood.past.working.centre, False)
    if not np.isfinite([first.deviance, first.total_weight]).all():
        raise DataError(
            f"The model gives some of the new rows a mean that the {family.name} family cannot "
            "have, so it cannot start from its estimates. Check their inputs, or fit again."
        )
    return first


def turn_between(old: Design, new: Design) -> Turn:
    """What took the columns of `old` to those of `new`, which has the same terms."""
    bundles = bundles_of(old)
    sources = [(a.source, b.source) for a, b in zip(old.blocks, new.blocks, strict=True)]
    pairs = [sources[old.raw_starts.index(each.raw_start)] for each in bundles]
    return Turn(bundles, [np.linalg.solve(a.components, b.components) for a, b in pairs])  # type: ignore[union-attr]
