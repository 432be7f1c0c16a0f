"""The summary of a fit: one set of tables, written in four formats."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from nept_gam.design.parametric import ParametricTerm
from nept_gam.effects.mapped import MappedEffect
from nept_gam.families import JointFamily
from nept_gam.inference import components, joint_answers, significance
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.class_tests import overall_table
from nept_gam.inference.ratios import ratio_name
from nept_gam.model.fitted import Fitted
from nept_gam.output import tables
from nept_gam.output.error_facts import error_facts
from nept_gam.output.facts import likelihood_facts, model_facts, quantile_facts, survival_facts
from nept_gam.output.labels import shared_label
from nept_gam.output.ratio_tables import BASELINE, INTERVAL, ratio_cells, ratio_frame, ratio_table
from nept_gam.output.tables import Table, counted, number

_MOST_NOTEBOOK_PANELS = 36  # so that showing a summary takes seconds
_UNBOUNDED = 1e6  # times the estimate; such an end of an interval says nothing
_MISSING_HEADER = ("Input", "Term", "Rows")
_STOCHASTIC = "Figures marked ≈ are stochastic estimates, as the model is too wide for exact ones."


class Summary:
    """What `Model.summary` returns.

    Attributes:
        parametric: For each coefficient: estimate, se, statistic (t, or z if the scale is known)
            and p_value. With `exponentiate`, the estimate and se are a ratio's, lower and upper are
            its 95% interval, and `measure` says what each row is.
        parametric_terms: For each parametric term, all its coefficients at once: df, statistic
            and p_value.
        smooth: For each effect: edf, ref_df, statistic (F, or chi-squared if the scale is known)
            and p_value.
        scale: With `scale_formula`, the summary of that part, with the same two tables.
        overall: For a multinomial model, each term in all the classes at once: df, statistic and
            p_value.

    With a family of several predictors, each table has the terms of all, as in `sd: s(x)`.
    """

    def __init__(self, model: Analysis, exponentiate: bool = False) -> None:
        self._model, fitted, self._exponentiate = model, model._fitted, exponentiate
        self._mark = "≈ " * bool(fitted.fit_info.get("stochastic"))
        self._is_normal = significance.reference_df(fitted) is None  # so z and χ², not t and F
        self._notes = Table("Notes", [(str(j), note) for j, note in enumerate(fitted.notes, 1)])
        self.scale = None if model.scale_model is None else Summary(model.scale_model, exponentiate)
        if model._parts[0] is model:
            self._of_parts = [self, *filter(None, [self.scale])]
            self._describe_terms()
        else:
            self._of_parts = [Summary(part, exponentiate) for part in model._parts]
            self._gather(self._of_parts)

    def _describe_terms(self) -> None:
        model, fitted = self._model, self._model._fitted
        self.parametric = significance.parametric_table(fitted, model.params, model.bse)
        self.parametric_terms = significance.joint_table(fitted)
        self.smooth = significance.smooth_table(fitted, model._moved.tests)
        self._effect_tests = [part.smooth for part in (self, self.scale) if part]
        self._owners = _flag_owners(fitted)
        self._terms = self._coefficient_tables()
        self._terms += [self._joint_table(), self._smooth_table()]
        self._terms += [_random_effects(fitted), self._missing_table()]
        if self._exponentiate:
            self.parametric = self._ratios
        self._terms += [_relevance(fitted), _autoregression(fitted)]
        self._terms += self.scale._titled("Scale (log sd)") if self.scale else ()

    def _coefficient_tables(self) -> list[Table]:
        if self._shows_ratios:
            return [self._ratio_table()]
        is_cox = self._model.family.has_risk_sets
        return [self._parametric_table(), *([self._ratio_table()] if is_cox else [])]

    @property
    def _shows_ratios(self) -> bool:
        return self._exponentiate and ratio_name(self._model._fitted) is not None

    @cached_property
    def _ratios(self) -> pd.DataFrame:
        return ratio_frame(self._model._fitted, self.parametric)

    def _ratio_table(self) -> Table:
        return ratio_table(self._model._fitted, self._ratios, self._owners, self._mark)

    @property
    def _ratio_tables(self) -> list[Table]:
        """For a report. A baseline alone is no ratio, and a Cox model's are among its tables."""
        found = []
        for own in self._of_parts:
            fitted = own._model._fitted
            if ratio_name(fitted) and not fitted.family.has_risk_sets:
                table = own._ratio_table()
                title = fitted.prefix + table.title.lower() if fitted.prefix else table.title
                found += [replace(table, title=title)] * bool(
                    (own._ratios.measure != BASELINE).any()
                )
        return found

    def _gather(self, parts: Sequence["Summary"]) -> None:
        """From those of a joint family's predictors."""

        def stacked(name: str) -> pd.DataFrame:
            found = [getattr(p, name).add_prefix(p._model._fitted.prefix, axis=0) for p in parts]
            return pd.concat([each for each in found if len(each)] or found[:1])

        self.parametric, self.smooth = stacked("parametric"), stacked("smooth")
        self.parametric_terms = stacked("parametric_terms")
        self._effect_tests, self._terms = [part.smooth for part in parts], []
        family = self._model.family
        assert isinstance(family, JointFamily)
        if family.has_thresholds:
            self._terms = [_thresholds(self._model), *parts[0]._terms]
            return
        if family.takes_labels:
            fitteds = [part._model._fitted for part in parts]
            self.overall = overall_table(self._model._joint, fitteds, self._effect_tests)
            self._terms += [self._overall_table()] * (len(parts) > 1)
        for k, (name, link) in enumerate(family.predictors.items()):
            title = name if link == "identity" else f"{name} ({link})"
            self._terms += parts[k]._titled(
                f"L{family.scale_name(k)[1:]}" if family.takes_labels else title
            )

    def _overall_table(self) -> Table:
        rows = [
            (label, f"{df:,.2f}".removesuffix(".00"), number(statistic), tables.p_value(p))
            for label, df, statistic, p in self.overall.itertuples()
        ]
        header = ["Term", "df", f"{self._mark}Chi-sq.", f"{self._mark}p-value"]
        return Table("Tests over all the classes", rows, header, "lrrr")

    def _titled(self, name: str) -> list[Table]:
        return [replace(table, title=f"{name}: {table.title.lower()}") for table in self._terms]

    @cached_property
    def _facts(self) -> list[Table]:
        return [model_facts(self._model), self._fit_facts()]

    def as_text(self) -> str:
        return "\n\n".join(map(tables.as_text, self._tables))

    def as_markdown(self) -> str:
        return "\n\n".join(map(tables.as_markdown, self._tables)) + "\n"

    def as_latex(self) -> str:
        """Tables for the body of a document that loads `booktabs`."""
        return "\n\n".join(map(tables.as_latex, self._tables)) + "\n"

    def as_html(self) -> str:
        """A fragment to put in a page."""
        return self._html([])

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        from nept_gam.output.pictures import effect_pictures

        pictures, left_out = effect_pictures(self._model, self._effect_tests, _MOST_NOTEBOOK_PANELS)
        return self._html(pictures, left_out)

    def _html(self, pictures: Sequence[object], left_out: str = "") -> str:
        return tables.render_html(
            "summary.html", tables=self._tables, pictures=pictures, left_out=left_out
        )

    @property
    def _tables(self) -> list[Table]:
        return [table for table in (*self._facts, *self._terms, self._notes) if table.rows]

    def _fit_facts(self) -> Table:
        model, mark = self._model, self._mark
        fitted, statistics, info = model._fitted, model.statistics, model.fit_info
        known = fitted.family.scale_known
        method = "UBRE" if fitted.method == "gcv" and known else fitted.method.upper()
        criterion = statistics.criterion
        shown = number(criterion, 6) if fitted.method == "gcv" else f"{criterion:,.2f}"
        solver = f"{info['solver']} on {info['device']}"
        if info["solver"] == "cg":
            solver += f", {counted(info['iterations'], 'iteration')}"
            solver += f", residual {info['residual']:.1e}"
        parts = [part._fitted for part in model._parts]
        edf = f"{mark}{sum(m.nobs - m.df_resid for m in (model, model.scale_model) if m):,.2f}"
        size = sum(part.design.size for part in parts)
        size += len(model._joint.parameter_root) if model._joint else 0
        method += " with selection" * fitted.select + f", gamma {fitted.gamma:g}" * (
            fitted.gamma != 1
        )
        rows = [
            (
                "Method",
                f"{method} of the working model"
                if np.isnan(criterion)
                else f"{method}, criterion {mark}{shown}",
            ),
            *survival_facts(model),
            *(quantile_facts(model) or likelihood_facts(model, mark)),
            *((name, number(value)) for name, value in fitted.family.tuning.items()),
            ("Total edf", f"{edf} of {counted(size, 'coefficient')}"),
            *error_facts(model),
            ("Solver", solver),
            ("Converged", "yes" if fitted.converged else "NO"),
        ]
        return Table("Fit", rows, note=_STOCHASTIC * bool(mark))

    def _parametric_table(self) -> Table:
        mark, known = self._mark, self._is_normal
        rows = [
            (name, "aliased", "", "", "")
            if np.isnan(se)
            else (name, number(value, 5), number(se), number(statistic), tables.p_value(p))
            for name, value, se, statistic, p in self.parametric.itertuples()
            if name not in self._owners and self._model._fitted.design.size
        ]
        header = ["Term", "Estimate", f"{mark}Std. error", mark + "tz"[known], f"{mark}p-value"]
        return Table("Parametric coefficients", rows, header, "lrrrr")

    def _missing_table(self) -> Table:
        if self._shows_ratios:
            rows = [
                (name, *self._owners[name], *ratio_cells(row), tables.p_value(row.p_value))
                for name, row in self._ratios.loc[list(self._owners)].iterrows()
            ]
            figures = ["Ratio", *(self._mark + each for each in (*INTERVAL, "p-value"))]
            note = "Each is the ratio to the term's average, in the rows that lack that input."
            return Table("Missing inputs", rows, [*_MISSING_HEADER, *figures], "llrrrrr", note)
        rows = [
            (name, *self._owners[name], number(value, 5), number(se), tables.p_value(p))
            for name, value, se, _, p in self.parametric.itertuples()
            if name in self._owners
        ]
        figures = ["Estimate", f"{self._mark}Std. error", f"{self._mark}p-value"]
        note = "Each is how far the term lies from its average in the rows that lack that input."
        return Table("Missing inputs", rows, [*_MISSING_HEADER, *figures], "llrrrr", note)

    def _joint_table(self) -> Table:
        rows = [
            (label, f"{df:,.0f}", number(statistic), tables.p_value(p))
            for label, df, statistic, p in self.parametric_terms.itertuples()
            if df > 1
        ]
        name = "Chi-sq." if self._is_normal else "F"
        header = ["Term", "df", self._mark + name, f"{self._mark}p-value"]
        return Table("Joint tests", rows, header, "lrrr")

    def _smooth_table(self) -> Table:
        effects, known = self._model.effects, self._is_normal
        rows = [
            (
                label,
                *(f"{edf:,.2f}", f"{rank:,.2f}", number(statistic), tables.p_value(p)),
                effects[label].description,
            )
            for label, edf, rank, statistic, p in self.smooth.itertuples()
        ]
        figures = ["edf", "Ref. df", "Chi-sq." if known else "F", "p-value"]
        header = ["Effect", *(self._mark + name for name in figures), "Basis"]
        return Table("Effects", rows, header, "lrrrrl")


def _flag_owners(fitted: Fitted) -> dict[str, tuple[str, str]]:
    """For each coefficient of a flag, its term's label. The first also has the number of rows."""
    design, found = fitted.design, {}
    labels = {term.block: shared_label(fitted, term) for term in design.terms}
    for flag, term in design.flag_terms.items():
        source, share = design.blocks[term.block].source, fitted.variable(flag).average
        assert isinstance(source, ParametricTerm) and share is not None
        for j, name in enumerate(source.names):
            found[name] = (
                labels[fitted.flag_owners[term]],
                f"{share[0] * fitted.rows.used:,.0f}" * (j == 0),
            )
    return found


def _thresholds(model: Analysis) -> Table:
    table = joint_answers.thresholds(model._joint, model._fitted, 0.05)
    rows = [(label, number(value, 5), number(se)) for label, value, se, *_ in table.itertuples()]
    note = (
        "The chance of a class at or below a threshold is the inverse link of that threshold less "
        "the terms. Leave out the intercept, which is minus the first threshold."
    )
    return Table("Thresholds", rows, ["Between", "Estimate", "Std. error"], "lrr", note)


def _random_effects(fitted: Fitted) -> Table:
    rows = []
    for label, (_, sd, correlation, lower, upper) in components.random_components(fitted, 0.05):
        kind, value = ("correlation", correlation) if np.isnan(sd) else ("std. dev.", sd)
        # Where a variance has gone to zero, the criterion is flat in its logarithm.
        ends = ("0", "n/a") if upper > _UNBOUNDED * sd else (number(lower), number(upper))
        rows.append((label, kind, number(value), *ends))
    header = ["Component", "Figure", "Estimate", "Lower 95%", "Upper 95%"]
    return Table("Random effects", rows, header, "llrrr")


def _autoregression(fitted: Fitted) -> Table:
    if fitted.correlation is None:
        return Table("Autoregressive errors", [])
    rows = [
        (str(lag), number(value, 5), "fixed" if np.isnan(se) else number(se))
        for lag, value, se in fitted.correlation.table.itertuples()
    ]
    innovation = number(fitted.posterior.scale / fitted.correlation.process.variance, 5)
    note = f"The scale is the errors' whole variance. That of an innovation is {innovation}."
    if fitted.has_working_correlation:
        note = (
            "They relate the Pearson residuals, whose variance is the scale. That of an innovation "
            f"is {innovation}."
        )
    if fitted.scale_part is not None:
        note = (
            "They relate the errors once each is divided by its standard deviation. On that "
            f"scale an innovation has variance {innovation}."
        )
    if fitted.posterior.shift is not None:
        note += (
            " The response follows some inputs slowly, so the terms show their lasting effects, and"
            " the errors are those about the immediate ones."
        )
    return Table("Autoregressive errors", rows, ["Lag", "Estimate", "Std. error"], "lrr", note)


def _relevance(fitted: Fitted) -> Table:
    """The scales of each network's inputs, from the largest."""
    rows, unlearned = [], False
    for term in {term.block: term for term in fitted.design.smooths}.values():
        if isinstance(network := fitted.design.effect(term), MappedEffect):
            scales, unlearned = network.scales, unlearned or network.is_at_start
            label, largest = shared_label(fitted, term), max(scales.values()) or 1.0
            for j, name in enumerate(sorted(scales, key=scales.__getitem__, reverse=True)):
                relevance = f"{scales[name] / largest:.0%}"
                rows.append((label * (j == 0), name, number(scales[name], 3), relevance))
    note = "The larger an input's scale, the faster the effect may change with it."
    note += " Equal scales mean that too little signal was found to learn them." * unlearned
    return Table("Input relevance", rows, ["Effect", "Input", "Scale", "Relative"], "llrr", note)
