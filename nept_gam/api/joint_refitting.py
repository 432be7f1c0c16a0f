"""New rows for a family with several linear predictors, whose old rows are one joint quadratic."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nept_gam.api.refitting import Part
from nept_gam.backends import HOST
from nept_gam.data.keys import for_predictor
from nept_gam.design.gram import Gram
from nept_gam.design.joint import JointDesign
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.repeats import counted
from nept_gam.design.turning import turned_like
from nept_gam.fitting.continuing import ContinuedLikelihood, Past
from nept_gam.fitting.joint import joint_bundles
from nept_gam.fitting.likelihood import Likelihood, observed_in
from nept_gam.fitting.marginal import optimum_within
from nept_gam.fitting.pirls import fit_penalised
from nept_gam.fitting.problem import PenalisedProblem
from nept_gam.fitting.restricted import RestrictedLikelihood
from nept_gam.fitting.solving import SolvedDesign
from nept_gam.fitting.working import Penalty, WorkingModel
from nept_gam.inference.joint_statistics import statistics_from
from nept_gam.inference.statistics import Statistics
from nept_gam.model.joint import Joint
from nept_gam.model.resuming import first_working
from nept_gam.solvers.system import Solver
from nept_gam.storage import Saved


def jointly_refitted(parts: Sequence[Part], old: Joint, statistics: Statistics) -> Saved:
    """The predictors have no wide term and no shape."""
    family, columns, forget = old.family, parts[0].rows.columns, parts[0].resumed.forget
    designs = [part.resumed.growth.design for part in parts]
    design = JointDesign.of(designs, family.couples_predictors)
    own = [part.matrix(each, columns) for part, each in zip(parts, designs, strict=True)]
    blocks = dict(zip(design.blocks, (b for m in own for b in m.blocks.values()), strict=True))
    inputs = {key: column for each in own for key, column in each.columns.items()}
    matrix = ModelMatrix(
        blocks,
        design.to_raw,
        inputs,
        own[0].row_count,
        own[0].backend,
        predictors=design.predictors,
        revisited=True,
    )
    rows = Likelihood(matrix)
    if family.integrates_first:
        rows = RestrictedLikelihood(matrix, design.places[0], Solver.of(designs[:1], HOST, False))
    likelihood = ContinuedLikelihood(rows, past := _past(parts, design, old))
    first, penalties = first_working(likelihood, family), [part.resumed.penalty for part in parts]
    diagonals = np.vstack([design.placed(own.diagonals, k) for k, own in enumerate(penalties)])
    sizes = first.gram.diagonal
    problem = PenalisedProblem(
        likelihood=likelihood,
        penalty=Penalty(diagonals, np.concatenate([each.fixed for each in penalties])),
        method=parts[0].old._fitted.method,
        solver=Solver.of(designs, HOST, False),
        information=sizes,
        grouped=[],
        start=np.concatenate(
            [p.resumed.start(sizes[at]) for p, at in zip(parts, design.places, strict=True)]
        ),
        fallback=first.centre,
        least_deviance=0.0,
        gamma=parts[0].old._fitted.gamma,
        bundles=list(joint_bundles(designs, design)),
    )
    whole = fit_penalised(problem, family, first)
    point, solved, fitteds = whole.point, whole.likelihood, []
    lambdas = np.split(whole.lambdas, np.cumsum([len(each.fixed) for each in penalties]))
    for k, (part, places) in enumerate(zip(parts, design.places, strict=True)):
        gram = point.criterion.working.gram.marginal(
            np.isin(np.arange(len(sizes)), places), point.diagonal
        )
        turned = [b for at, b in solved.matrix.blocks.items() if design.predictors.of(at) == k]
        its = part.old._fitted.family
        alone = part.resumed.problem(solved, replace(first, gram=gram), its)
        optimum = optimum_within(
            replace(whole, failure=None), alone, its, whole.beta[places], gram, lambdas[k]
        )
        result = SolvedDesign(turned_like(designs[k], turned), [], alone, optimum, True)
        fitteds.append(part.fitted(result, for_predictor(columns, k))[0])
    if not whole.converged:
        note = f"The update did not converge ({whole.failure}), so its results may be wrong."
        fitteds[0] = replace(fitteds[0], converged=False, notes=(*fitteds[0].notes, note))
    inverse = point.criterion.system.covariance(
        point.factor, point.diagonal, point.scaled[:0], whole.beta, {}
    )
    doubt = design.joined([each.posterior.doubt for each in fitteds])
    joint = Joint(family, inverse.inflated(1.0, doubt, None), point.log_determinant_ratio)

    assert isinstance(solved, ContinuedLikelihood) and isinstance(solved.matrix, ModelMatrix)
    values = solved.matrix.evaluate(whole.beta)[0]
    (y, eta, w), on = observed_in(columns, values, HOST), family.on(columns)
    constants = [[part.resumed.tally.null_constant] for part in parts]
    flat = observed_in(columns, 0 * values + constants, HOST)[1]
    gained, null = (
        float(counted(on.loglik(y, at, w, 1.0, HOST), columns).sum()) for at in (eta, flat)
    )
    lost = (solved.past.at(family, whole.beta).deviance - past.working.deviance) / 2
    mu = on.outcomes(on.nearest_mean(eta))[0]
    tallies = [
        part.tally(own, for_predictor(columns, k), mu, 1.0)
        for k, (part, own) in enumerate(zip(parts, fitteds, strict=True))
    ]
    sums, count = tallies[0].sums, tallies[0].count
    totals = {
        "llf": forget * statistics.llf - lost + gained,
        "y": tallies[0].origin * count + sums["plain"],
        "plain": sums["plain squared"] - sums["plain"] ** 2 / count,
        "residual": sums["residual squared"],
        "centred": sums["weighted squared"] - sums["weighted"] ** 2 / sums["weight"],
    }
    found = statistics_from(joint, fitteds, totals, forget * statistics.null_deviance - 2 * null)
    main, *others = (
        part.saved(own, tally, found, for_predictor(columns, k))
        for k, (part, own, tally) in enumerate(zip(parts, fitteds, tallies, strict=True))
    )
    return replace(main, others=tuple(others), joint=joint)


def _past(parts: Sequence[Part], design: JointDesign, old: Joint) -> Past:
    resumed, forget, size = (
        [part.resumed for part in parts],
        parts[0].resumed.forget,
        design.to_raw.size,
    )
    places = np.concatenate(
        [at[own.growth.places] for at, own in zip(design.places, resumed, strict=True)]
    )
    beta, score, gram = np.zeros(size), np.zeros(size), np.zeros((size, size))
    beta[places] = np.concatenate([own.fitted.posterior.beta for own in resumed])
    score[places], gram[np.ix_(places, places)] = (
        old.covariance.penalty * beta[places],
        old.covariance.gram,
    )
    posterior, tally = resumed[0].fitted.posterior, resumed[0].tally
    weight = posterior.kept.weight * len(parts) if posterior.kept else tally.count
    working = WorkingModel(
        beta,
        Gram.dense(forget * gram),
        forget * score,
        forget * posterior.deviance,
        forget * weight,
    )
    return Past(working, old.family, forget * tally.count, tally.peak)
