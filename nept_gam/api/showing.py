"""A model's methods that show its terms: as tables, as plots and in a report."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from nept_gam.api.predicting import Labels, Predicting
from nept_gam.backends import single_blas_thread
from nept_gam.errors import ArgumentError, check_flag
from nept_gam.inference import curves
from nept_gam.inference.level_differences import LevelDifference
from nept_gam.inference.outcomes import by_outcome
from nept_gam.inference.parts import labels_by_part
from nept_gam.inference.ratios import exponentiated, ratio_name, required_ratio_name
from nept_gam.inference.reference import Reference, unused_reference
from nept_gam.inference.support import plain_keys
from nept_gam.output.class_views import chosen_views
from nept_gam.output.differences import difference_table, difference_view
from nept_gam.output.lag_effects import LagEffects
from nept_gam.output.summary import Summary
from nept_gam.output.views import Options

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Values = Mapping[str, Any] | str


class Showing(Predicting):
    @single_blas_thread()
    def partial_effect(
        self,
        label: str,
        data: Any = None,
        derivative: int = 0,
        simultaneous: bool = False,
        *,
        along: str | None = None,
        alpha: float = 0.05,
        reference: Values | None = None,
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """One term on the link scale: its inputs, then estimate, se, lower and upper.

        Without `data` it covers the term's own training range. `derivative` is 0, 1 or 2, taken
        `along` an input if there are several, and by the day for dates. A `simultaneous` band
        holds at all the rows at once. `reference` and `exponentiate` are as in `plot`.
        """
        term = self._fitted.term_named(label, "label")
        if term.block == 0:
            raise ArgumentError("The intercept has no inputs. Its value is params['Intercept'].")
        # This checks them as for a plot.
        Options(False, "link", derivative, simultaneous, False, alpha, reference, exponentiate)
        if along is not None and not derivative:
            raise ArgumentError("along= applies only with derivative=1 or 2.")
        if exponentiate:
            required_ratio_name(self._fitted)
        against = Reference.read(self, reference)
        point = against.among(plain_keys(self._fitted, term))
        if reference is not None and not point:
            raise unused_reference(reference, [term.label])
        support = self._support(term)
        if data is None:
            grid = curves.default_grid(self._fitted, term, support, point)
            curve = curves.Curve.on_grid(self._fitted, term, grid, point)
        else:
            curve = curves.Curve.on_data(self._fitted, term, data, point)
        against.warn_if_far([term], point)
        table = curve.table(alpha, derivative, along, simultaneous, support)
        return exponentiated(table) if exponentiate else table

    @single_blas_thread()
    def difference(
        self,
        label: str,
        a: Any,
        b: Any,
        data: Any = None,
        *,
        whole: bool = True,
        along: str | None = None,
        factor: str | None = None,
        simultaneous: bool = True,
        exponentiate: bool = False,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Level `a` minus level `b` along a term's numeric inputs, on the link scale.

        The table has the inputs, then estimate, se, lower, upper and `differs`, which is true where
        the band excludes zero.

        Args:
            label: A term with a factor and a number, such as "s(x):g", "s(x, g)" or "g:x".
            a: A level of the factor.
            b: The level to compare it with.
            data: The points; by default they cover the range in which both levels have rows.
            whole: Whether every term that reads the factor counts, such as its main effect. Their
                other inputs are typical, unless `data` has them. False gives this term alone.
            along: The one numeric input to vary, if the term has several.
            factor: Which of the term's factors is meant, if several have these levels.
            simultaneous: Whether the band holds at all the points at once.
            exponentiate: Whether to give the ratio of `a` to `b`, such as an odds ratio.
            alpha: One minus the coverage of the band.
        """
        options = Options(simultaneous=simultaneous, alpha=alpha, exponentiate=exponentiate)
        found = self._differences(label, a, b, whole, along, factor)
        tables = [difference_table(each, data, options) for each in found]
        names = [each.fitted.prefix.removesuffix(": ") for each in found]
        return by_outcome(tables, names * (len(found) > 1))

    @single_blas_thread()
    def plot_difference(
        self,
        label: str,
        a: Any,
        b: Any,
        *,
        whole: bool = True,
        along: str | None = None,
        factor: str | None = None,
        simultaneous: bool = True,
        exponentiate: bool = False,
        alpha: float = 0.05,
        ax: Any = None,
    ) -> "Figure":
        """Draw `difference`, and mark where its band excludes zero."""
        from nept_gam.output import plots

        options = Options(simultaneous=simultaneous, alpha=alpha, exponentiate=exponentiate)
        found = self._differences(label, a, b, whole, along, factor)
        return plots.drawn([difference_view(each, options) for each in found], options, ax)

    def _differences(
        self, label: str, a: Any, b: Any, whole: bool, along: str | None, factor: str | None
    ) -> list[LevelDifference]:
        """One for each formula that the label names a term of."""
        check_flag("whole", whole)
        labels = labels_by_part([part._fitted for part in self._parts], [label])
        return [
            LevelDifference(part, own[0], a, b, whole, along, factor)
            for part, own in zip(self._parts, labels, strict=True)
            if own
        ]

    @single_blas_thread()
    def lag_effects(
        self,
        label: str,
        at: Any = None,
        *,
        ref: float | str | None = None,
        type: str = "link",
        alpha: float = 0.05,
    ) -> LagEffects:
        """A `dlag()` term's cumulative curve, surface and curves over the lags, and their plot.

        Args:
            label: The term, such as "dlag(temp)".
            at: The input's values for the curves over the lags. By default they are near its 1%
                and 99% quantiles.
            ref: The value to compare with; by default the term's own. "min" and "max" take the
                value between those quantiles at which the cumulative effect is lowest or highest.
            type: "link", or "ratio" for relative risks under a log link, or odds ratios.
            alpha: One minus the coverage of the bands.
        """
        labels = labels_by_part([part._fitted for part in self._parts], [label])
        part, (own,) = next(each for each in zip(self._parts, labels, strict=True) if each[1])
        return LagEffects(part, part._fitted.term_named(own, "label"), at, ref, type, alpha)

    @single_blas_thread()
    def summary(self, *, exponentiate: bool = False) -> Summary:
        """The fit's tables. They print as text, and a notebook shows them with the plots.

        With `exponentiate`, coefficients are shown as odds, rate or hazard ratios, with intervals.
        """
        check_flag("exponentiate", exponentiate)
        if exponentiate and not any(ratio_name(part._fitted) for part in self._parts):
            required_ratio_name(self._fitted)
        return Summary(self, exponentiate)

    @single_blas_thread()
    def plot(
        self,
        terms: Labels | None = None,
        residuals: bool = False,
        *,
        type: str = "link",
        derivative: int = 0,
        simultaneous: bool = False,
        uncertainty: bool = False,
        alpha: float = 0.05,
        reference: Values | None = None,
        exponentiate: bool = False,
        ax: Any = None,
    ) -> "Figure":
        """A panel or more for each of `terms`, by default all of them.

        Args:
            terms: A label or a list of them. `s(x):g` stands for all of its levels, and
                `scale: s(x)` for a term of `scale_formula`.
            residuals: Whether to add the partial residuals of up to 5,000 rows.
            type: "link" shows each term alone. "response" shows the mean, with other effects
                at zero and other parametric inputs at their median or commonest level. For classes
                it shows their probabilities along each input, with all the others at such values.
            derivative: 1 or 2 for a derivative along each numeric input.
            simultaneous: Whether a band holds over its whole curve at once.
            uncertainty: Whether each surface is followed by a map of its standard error.
            alpha: One minus the coverage of bands and intervals.
            reference: Values by column, as in {"age": 50}, or "median". A term with such an input
                is shown less its value there, so its band closes at that point.
            exponentiate: Whether to show ratios, such as odds ratios, on a logarithmic axis.
            ax: Axes to draw on, one for each panel.
        """
        from nept_gam.output import plots

        options = Options(
            residuals, type, derivative, simultaneous, uncertainty, alpha, reference, exponentiate
        )
        return plots.plot(self, terms, options, ax)

    @single_blas_thread()
    def plot_data(
        self,
        terms: Labels | None = None,
        *,
        type: str = "link",
        derivative: int = 0,
        simultaneous: bool = False,
        alpha: float = 0.05,
        reference: Values | None = None,
        exponentiate: bool = False,
    ) -> dict[str, pd.DataFrame]:
        """The table that each panel of `plot` draws, by its title."""
        options = Options(
            False, type, derivative, simultaneous, False, alpha, reference, exponentiate
        )
        return {view.title: view.table for view in chosen_views(self, terms, options)}

    @single_blas_thread()
    def report(
        self,
        path: str | Path,
        *,
        title: str | None = None,
        row_labels: bool = False,
        test: Any = None,
    ) -> Path:
        """Write the summary, plots and diagnostics under a `title`, to one .html or .pdf `path`.

        Influential rows are counted. With `row_labels` they are also named. A `test` table
        adds its scores and their plots.
        """
        from nept_gam.output.report import write_report

        return write_report(self, path, title, row_labels, test)
