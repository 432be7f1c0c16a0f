"""A model that has taken new rows: what it would have saved, had it seen them all at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nept_gam.api.new_rows import NewRows
from nept_gam.backends import HOST
from nept_gam.data import Frame, RowCounts, Schema
from nept_gam.data.keys import OFFSET, RESPONSE, WEIGHTS
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.repeats import counted
from nept_gam.design.source import Columns
from nept_gam.design.terms import Design
from nept_gam.design.training import Training
from nept_gam.errors import DataError
from nept_gam.fitting.continuing import ContinuedLikelihood
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.linear import Linear
from nept_gam.fitting.location_scale import Precisions, Sizes
from nept_gam.fitting.notes import convergence_notes, still_true
from nept_gam.fitting.solving import SolvedDesign
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.beside_networks import MovedFigures
from nept_gam.inference.prediction import Predictor, inverse_link
from nept_gam.inference.statistics import Statistics
from nept_gam.inference.support_growth import grown_support
from nept_gam.inference.tallying import added_null, added_tally, tallied_statistics
from nept_gam.inference.unknowns import Unknowns
from nept_gam.model.domain_growth import with_grown_domain
from nept_gam.model.enlarging import enlarged
from nept_gam.model.fitted import Fitted
from nept_gam.model.missing_noise import with_known_noise
from nept_gam.model.resuming import Resumed, turn_between
from nept_gam.model.series import Correlation
from nept_gam.model.summarising import summarise
from nept_gam.model.tally import Tally
from nept_gam.model.unconditional import for_chosen_lambdas
from nept_gam.model.whole import Whole
from nept_gam.storage import Saved

_MOST_TURNS, _SETTLED = 30, 1e-4  # between a mean and its σ, and the last move of any log σ
_LEAST_DEVIATION = 1e-4  # of the typical one, as in a fit
_UNTESTED = (
    "The effects that share an input with a network have no p-value, since their tests need all "
    "the rows and an updated model holds none."
)


@dataclass(frozen=True, eq=False)
class Part:
    """One linear predictor, on its way from the `old` model to the new."""

    old: Analysis
    rows: NewRows
    resumed: Resumed

    @classmethod
    def of(cls, old: Analysis, tally: Tally, rows: NewRows, forget: float) -> "Part":
        growth, beyond = enlarged(old._fitted, tally, forget, rows.schema.variables, rows.columns)
        return cls(old, rows, Resumed(old._fitted, replace(tally, beyond=beyond), growth, forget))

    def matrix(self, design: Design, columns: Columns, paired: bool = True) -> ModelMatrix:
        """A gap for which the fit has learned nothing is averaged over, as in a prediction."""
        fitted, count = self.old._fitted, len(columns[WEIGHTS if WEIGHTS in columns else RESPONSE])
        blocks, columns = design.placed_blocks(), design.with_stand_ins(columns, count)
        unknowns = Unknowns(fitted, dict(columns))
        for first, block in blocks.items() if fitted.schema.optional else ():
            blocks[first], marks = unknowns.averaged(block)
            columns |= marks
        backend, revisited = fitted.backend(count), not fitted.family.is_linear
        return ModelMatrix(
            blocks,
            design.to_raw,
            columns,
            count,
            backend,
            paired=paired,
            revisited=revisited and paired,
        )

    def solved(self, columns: Columns) -> tuple[SolvedDesign, Correlation | None]:
        resumed, fitted = self.resumed, self.old._fitted
        if self.rows.series is not None and fitted.correlation is not None:
            return resumed.in_series(self.rows.series.clock, columns, self.matrix)
        rows = Likelihood(self.matrix(resumed.growth.design, columns))
        return resumed.solved(ContinuedLikelihood(rows, resumed.past()), fitted.family), None

    def fitted(
        self, result: SolvedDesign, columns: Columns, correlation: Correlation | None = None
    ) -> tuple[Fitted, np.ndarray]:
        """Without its tally, and with its linear predictor in the new rows."""
        old, new, resumed, optimum = self.old._fitted, self.rows, self.resumed, result.optimum
        kept, growth = resumed.forget * resumed.tally.count, resumed.growth
        posterior, count = summarise(result), kept + new.counts.used
        if not old.family.scale_known and count - posterior.edf.sum() < 1:
            raise DataError(
                f"The rows would count as {count:,.1f}, too few for a model with "
                f"{posterior.edf.sum():,.1f} degrees of freedom to estimate the noise. Use a "
                "forget nearer 1, or more new rows."
            )
        if old.posterior.adjustment is not None:  # for the doubt about λ, which needs no rows
            figures = posterior.unscaled, posterior.scale, posterior.rho_hessian
            whole = Whole(optimum, result.likelihood, *figures, [result.design], [], False)
            posterior = replace(posterior, adjustment=for_chosen_lambdas(whole))
        if old.posterior.shift is not None and (root := old.posterior.shift_root) is not None:
            turn = turn_between(growth.design, result.design)
            own = root.shape[1] - _flag_columns(old)
            lasting = growth.padded(np.c_[old.posterior.shift, root[:, :own]])
            lasting = turn.coefficients(lasting.T).T
            beta, shift = posterior.beta + lasting[:, 0], lasting[:, 0].copy()
            posterior = replace(posterior, beta=beta, shift=shift, shift_root=lasting[:, 1:].copy())
        before, dropped = old.rows, old.rows + new.counts
        given = dropped.given - dropped.used + round(count)
        info = {"solver": "direct", "iterations": 0, "residual": optimum.residual}
        info |= {"pirls_steps": optimum.rounds, "smoothing_steps": optimum.newton_steps}
        untested = [_UNTESTED] * bool(self.old._moved.tests)
        fitted = replace(
            old,
            family=optimum.family,
            schema=_with_flag_shares(new.schema, columns, kept, count),
            design=result.design,
            posterior=posterior,
            rows=RowCounts(given, round(count), dropped.zero_weight, dropped.missing, before.early),
            converged=optimum.converged,
            fit_info=old.fit_info | info | {"coefficients": result.design.size},
            notes=tuple(
                dict.fromkeys([*still_true(old.notes), *convergence_notes(result), *untested])
            ),
            series=old.series and new.series and replace(new.series, correlation=correlation),
            history=new.history,
            scale_part=None,
            conformal=None,
            domain=old.domain,
        )
        sums = self.matrix(result.design, columns, False).evaluate(posterior.beta)[0]
        fitted = with_grown_domain(with_known_noise(fitted), old, columns, sums)
        return fitted, sums + columns.get(OFFSET, 0.0)

    def tally(self, fitted: Fitted, columns: Columns, mu: np.ndarray, swelling: float) -> Tally:
        """`swelling` is the factor by which the move has raised the old rows' sums of squares."""
        resumed, growth = self.resumed, self.resumed.growth
        old, turn = resumed.reweighted, turn_between(growth.design, fitted.design)
        slopes, sums = turn.sums(growth.padded(old.residual_slopes)), dict(old.sums)
        before = turn.coefficients(growth.padded(self.old._fitted.posterior.beta))
        sums["residual"] -= float(slopes @ (fitted.posterior.beta - before))
        sums |= {name: swelling * sums[name] for name in ("residual squared", "pearson")}
        old = replace(old, sums=sums, residual_slopes=slopes)
        return added_tally(
            old, resumed.forget, fitted, self.matrix(fitted.design, columns, False), mu
        )

    def saved(
        self, fitted: Fitted, tally: Tally, statistics: Statistics, columns: Columns
    ) -> Saved:
        old, count, forget = self.old, self.resumed.tally.count, self.resumed.forget
        frame = Frame(dict(columns), pd.RangeIndex(len(columns[RESPONSE])), None)
        supports = {
            term.label: grown_support(
                old._support(own), count, forget, fitted, Training(frame), term
            )
            for own, term in zip(old._fitted.design.terms, fitted.design.terms, strict=True)
            if term.block
        }
        variances = {}
        for label, variance in old._moved.variances.items():
            block = fitted.term_named(label, "").block
            terms = [term for term in fitted.design.terms if term.block == block]
            squares = counted(
                Predictor(fitted, terms, frame, were_fitted=True).values() ** 2, columns
            )
            variances[label] = float(forget * count * variance + squares.sum()) / tally.count
        moved = MovedFigures(dict.fromkeys(old._moved.tests, (np.nan,) * 3), variances)
        if WEIGHTS in self.rows.columns or fitted.weights_name is not None:
            usual = (
                tally.sums["weight"] / tally.count if fitted.response_keys else fitted.usual_weight
            )
            fitted = replace(fitted, usual_weight=usual)
        return Saved(replace(fitted, tally=tally), statistics, supports, moved=moved)

    def finished(
        self,
        result: SolvedDesign,
        columns: Columns,
        correlation: Correlation | None = None,
        scale_part: Fitted | None = None,
    ) -> Saved:
        (fitted, eta), likelihood = self.fitted(result, columns, correlation), result.likelihood
        assert isinstance(likelihood, ContinuedLikelihood)
        mu = inverse_link(fitted, eta)
        swelling = 1.0 if correlation else likelihood.growth(fitted.family, fitted.posterior.beta)
        resumed, null = self.resumed, self.resumed.precision * self.old.statistics.null_deviance
        null, constant = added_null(resumed.reweighted, null, resumed.forget, fitted, columns)
        tally = replace(self.tally(fitted, columns, mu, swelling), null_constant=constant)
        statistics = tallied_statistics(replace(fitted, scale_part=scale_part), tally, null)
        return self.saved(fitted, tally, statistics, columns)


def _flag_columns(fitted: Fitted) -> int:
    """The last columns of `shift_root` that allow for the noise of missing inputs."""
    return sum(t.count for t in fitted.design.flag_terms.values()) * (fitted.flag_noise is not None)


def _with_flag_shares(schema: Schema, columns: Columns, kept: float, count: float) -> Schema:
    shares = {
        key: replace(
            own, average=(kept * own.average + counted(columns[key], columns).sum()) / count
        )
        for key, own in schema.variables.items()
        if own.is_flag and own.average is not None
    }
    return replace(schema, variables=schema.variables | shares)


def refitted(parts: Sequence[Part]) -> Saved:
    """Of a model with one formula, or with a `scale_formula` too.

    The information on a mean and on its σ is separate, so each is fitted given the other.
    """
    mean, columns = parts[0], parts[0].rows.columns
    if len(parts) == 1:
        result, correlation = mean.solved(columns)
        return mean.finished(result, columns, correlation)
    spread, design = parts[1], parts[1].resumed.growth.design
    beta = spread.resumed.growth.padded(spread.old._fitted.posterior.beta)
    log_deviation = Linear(design.placed_blocks(), design.to_raw, beta, None, HOST)
    least = _LEAST_DEVIATION * np.sqrt(
        mean.resumed.tally.sums["residual squared"] / mean.resumed.tally.count
    )
    for _ in range(_MOST_TURNS):
        weighted = (precisions := Precisions(log_deviation))(columns)
        # The old rows' weights follow the mean change of their log σ.
        information = spread.old._fitted.posterior.unscaled.cross_product[0]
        change = (log_deviation.beta - beta)[spread.resumed.growth.places[: len(information)]]
        precision = float(np.exp(-2 * information @ change / information[0]))
        mean = replace(mean, resumed=replace(mean.resumed, precision=precision))
        result = mean.solved(weighted)[0]
        sizes = Sizes(Linear.of(result, variances=True), precisions, least)(columns)
        before, log_deviation = log_deviation, Linear.of(other := spread.solved(sizes)[0])
        if abs(log_deviation(columns)[0] - before(columns)[0]).max() < _SETTLED:
            break
    part = spread.finished(other, sizes)
    return replace(mean.finished(result, weighted, None, part.fitted), scale_part=part)
