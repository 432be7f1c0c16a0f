"""What a report holds, and writing it to a file."""

import hashlib
import platform
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.data import Variable
from nept_gam.data.dates import require_calendar
from nept_gam.diagnostics.finding import Problem
from nept_gam.errors import ArgumentError, DataError, check_flag, held_warnings
from nept_gam.families.censoring import CensoredFamily
from nept_gam.inference.analysis import Analysis
from nept_gam.model.fitted import Fitted
from nept_gam.output import marginal_effects, panels, plots, ratio_sections, style
from nept_gam.output.check import Check
from nept_gam.output.class_views import class_views
from nept_gam.output.document import Report, Section
from nept_gam.output.figure import QuickFigure
from nept_gam.output.importance import importance_by_part
from nept_gam.output.interaction_section import interaction_section
from nept_gam.output.labels import input_value
from nept_gam.output.pictures import Picture, effect_pictures
from nept_gam.output.score_section import held_out_section
from nept_gam.output.summary import Summary
from nept_gam.output.survival_plots import plot_survival
from nept_gam.output.tables import Table, counted, number, p_value, render_html
from nept_gam.output.views import Options
from nept_gam.version import __version__
from nept_gam.writing import file_path, replacing

_LIBRARIES = ("numpy", "scipy", "pandas", "numba", "formulaic", "PyWavelets")
_KINDS = {"numeric": "number", "datetime": "date", "timedelta": "duration", "factor": "factor"}
_MOST_CHARTS = 4  # of centiles: two rows of a page
_LEVELS_NAMED = 6  # about a line of the table


def write_report(
    model: Analysis, path: Any, title: str | None, row_labels: bool = False, test: Any = None
) -> Path:
    path = file_path(path)
    if path.suffix.lower() not in (".html", ".htm", ".pdf"):
        raise ArgumentError(f"A report's name must end in .html or .pdf; got {path.name!r}.")
    if not isinstance(title, str | None):
        raise ArgumentError(f"title must be text, not {title!r}.")
    check_flag("row_labels", row_labels)
    if row_labels:
        model._rows("A report with row_labels=True")
    with replacing(path) as file:
        title = title or f"A model of {model._fitted.response}"
        report = Report(title, _sections(model, row_labels, test))
        if path.suffix.lower() == ".pdf":
            from nept_gam.output.pdf import render_pdf

            file.write(render_pdf(report))
        else:
            file.write(render_html("report.html", report=report).encode())
    return path


def _sections(model: Analysis, row_labels: bool, test: Any) -> list[Section]:
    held_out = held_out_section(model, test)  # first, so that a wrong table fails at once
    summary, fitted = Summary(model), model._fitted
    facts = [table for table in (*summary._facts, summary._notes) if table.rows]
    sections = [
        Section("Summary", tables=facts),
        Section("Data", tables=[_variables(fitted)]),
        Section("Estimates", tables=[table for table in summary._terms if table.rows]),
        _effects(model, summary),
        ratio_sections.ratios(model, summary),
        ratio_sections.differences(model),
        marginal_effects.section(model),
        interaction_section(model),
        _survival(model),
        _centiles(model),
        _probabilities(model),
        held_out,
        _diagnostics(model, row_labels),
        _reproduction(model),
    ]
    return [section for section in sections if section.paragraphs or section.tables]


def _variables(fitted: Fitted) -> Table:
    rows = [
        (variable.expression.name, _KINDS[variable.kind], _values(variable))
        for variable in fitted.schema.variables.values()
        if variable.width == 1 and not variable.is_flag
    ]
    header = ["Variable", "Type", "Values"]
    return Table(
        f"Variables in the {fitted.rows.used:,} rows used", [*dict.fromkeys(rows)], header, "lll"
    )


def _values(variable: Variable) -> str:
    if (levels := variable.levels) is not None:
        named = ", ".join(levels[:_LEVELS_NAMED]) + ", …" * (len(levels) > _LEVELS_NAMED)
        return f"{counted(len(levels), 'level')}: {named}"
    ends = variable.low, variable.high
    if variable.kind == "datetime":
        require_calendar(variable.expression.name, np.array(ends), variable.zone)
    return " to ".join(input_value(variable, end, ends[1] - ends[0]) for end in ends)


def _effects(model: Analysis, summary: Summary) -> Section:
    pictures, left_out = effect_pictures(model, summary._effect_tests, plots.MOST_PANELS)
    if not pictures:
        return Section("Effects")
    if len(table := importance_by_part(model) if _has_importance(model) else []) > 1:
        figure = QuickFigure(plots.importance_inches(table))
        pictures.insert(0, Picture.of(plots.plot_importance(table, figure.gca()), "Importance"))
    reading = (
        f"Each term is shown alone, on the scale of the {model.family.links_text}, with "
        "pointwise 95% intervals. Marks along an axis are quantiles of the data, and surfaces are "
        "blank away from it."
    )
    if summary.scale is not None:
        reading += " The scale's terms are on the logarithm of the standard deviation."
    return Section("Effects", [f"{reading} {left_out}".strip()], pictures=pictures)


def _survival(model: Analysis) -> Section:
    if not isinstance(model.family, CensoredFamily) or model._training is None:
        return Section("Survival")
    figure = QuickFigure(style.PANEL_INCHES)
    plot_survival(*model._usual_curves(), None, 0.05, figure.gca())
    reading = (
        "Each curve is that of one fitted row: at the 10th, 50th or 90th centile of the risks. "
        "Where there are strata, it is the middle row of its stratum."
    )
    return Section("Survival", [reading], pictures=[Picture.of(figure, "Survival")])


def _centiles(model: Any) -> Section:
    """Along the numbers that the spread follows, or else along those of the first formula."""
    fitted, pictures = model._fitted, []
    if not (model.family.models_spread or fitted.scale_part):
        return Section("Centiles")
    blocks = (block for part in model._parts[::-1] for block in part._fitted.design.blocks)
    names = (
        n for block in blocks for k in block.keys for n in fitted.variable(k).expression.columns
    )
    numbers = [n for n in dict.fromkeys(names) if not fitted.variable(fitted.column_keys[n]).levels]
    for name in numbers[:_MOST_CHARTS]:
        figure = QuickFigure(style.PANEL_INCHES)
        # Rows at other inputs would not lie among the curves. Some inputs, as lags, cannot be held.
        with suppress(ArgumentError, DataError), held_warnings():
            model.plot_centiles(name, points=len(fitted.column_keys) == 1, ax=figure.gca())
            pictures.append(Picture.of(figure, f"Centiles along {name}"))
    reading = (
        "Each curve has that share of the responses below it, with any other inputs at typical "
        "values. The curves are at the estimates, and do not show their error."
    )
    return Section("Centiles", [reading] * bool(pictures), pictures=pictures)


def _probabilities(model: Analysis) -> Section:
    if not model.family.takes_labels or model._fitted.history is not None:
        return Section("Probabilities")
    options, pictures = Options(type="response"), []
    for view in islice(class_views(model, None, options.alpha), plots.MOST_PANELS):
        figure = QuickFigure(style.PANEL_INCHES)
        panels.draw(figure.add_subplot(), view, options)
        pictures.append(Picture.of(figure, view.title))
    reading = (
        "Each panel shows the probability of each class along one input, with pointwise 95% "
        "intervals. The other inputs are at their median or commonest level, and random groups at "
        "zero."
    )
    return Section("Probabilities", [reading] * bool(pictures), pictures=pictures)


def _has_importance(model: Analysis) -> bool:
    return (
        all(part._fitted.design.has_intercept for part in model._parts)
        or model._training is not None
    )


def _diagnostics(model: Analysis, row_labels: bool) -> Section:
    if model._training is None:
        kind = "an updated" if model._fitted.updates else "a saved"
        return Section("Diagnostics", [f"These need the training rows, which {kind} model lacks."])
    check = Check.of(model)
    found = (
        counted(len(check.problems), "likely problem") if check.problems else "no likely problem"
    )
    verdict = f"The checks found {found}."
    if model._training.fair is not None:
        verdict += f" They saw a sample of {len(model._training.y):,} of the rows."
    problems = [
        (each.name, str(each if row_labels else _unlabelled(each, check.influence)))
        for each in check.problems
    ]
    rows = [
        (
            *(row.check, row.term, row.measure, number(row.value, 3)),
            "" if np.isnan(row.p_value) else p_value(row.p_value),
            "yes" * row.flagged,
        )
        for row in check.table.itertuples()
    ]
    header = ["Check", "Term", "Measure", "Value", "p-value", "Flagged"]
    tables = [Table("Likely problems", problems), Table("Checks", rows, header, "lllrrr")]
    figures = [QuickFigure(style.PANEL_INCHES) for _ in range(4)]
    check.plot([figure.gca() for figure in figures])
    pictures = [Picture.of(f, f.gca().get_title("left") or f.gca().get_title()) for f in figures]
    return Section("Diagnostics", [verdict], [table for table in tables if table.rows], pictures)


def _unlabelled(problem: Problem, influence: pd.DataFrame) -> Problem:
    """A report gets passed around, and a row's label may be a person's name or a file's path."""
    if problem.name != "influential rows":
        return problem
    shifts = influence["shift"][influence["flagged"].to_numpy()]
    moves = "1 row moves" if len(shifts) == 1 else f"{len(shifts):,} rows each move"
    amount = f"{'up to ' * (len(shifts) > 1)}{shifts.max():.1f}"
    return replace(problem, message=f"{moves} the fit by {amount} standard errors.")


def _reproduction(model: Analysis) -> Section:
    versions = [f"nept_gam {__version__}", f"Python {platform.python_version()}"]
    versions += [f"{name} {metadata.version(name)}" for name in _LIBRARIES]
    setting = [("Software", ", ".join(versions)), ("Platform", platform.platform())]
    if model._training is not None:
        digest = hashlib.sha256()
        for column in model._training.columns.values():
            digest.update(np.ascontiguousarray(column).data)
        whose = "Rows'" if model._training.fair is None else "Sampled rows'"
        setting.append((f"{whose} SHA-256", digest.hexdigest()))
    lambdas = [
        (part._fitted.prefix + label, f"{value:.6g}")
        for part in model._parts
        for label, value in part.sp.items()
    ]
    tables = [
        Table("Arguments of nept_gam.fit", _arguments(model)),
        Table("Where this report was made", setting),
        Table("Smoothing parameters", lambdas, ["Penalty", "λ"], "lr"),
    ]
    statement = (
        "The same rows and arguments give the same fit. A network's weights come from the seed in "
        "the formula, which is 0 unless given."
    )
    return Section("Reproducing the fit", [statement], [table for table in tables if table.rows])


def _arguments(model: Analysis) -> list[tuple[str, str]]:
    fitted, info, family = model._fitted, model.fit_info, model.family
    rows = [
        *(("formula", text) for text in model.formulas[: 1 if fitted.scale_formula else None]),
        ("family", f"{family.description}, {family.links_text}"),
    ]
    if fitted.scale_formula is not None:
        rows.append(("scale_formula", fitted.scale_formula))
    if fitted.weights_name is not None:
        rows.append(("weights", fitted.weights_name or "an array"))
    if fitted.freq_weights_name is not None:
        rows.append(("freq_weights", fitted.freq_weights_name or "an array"))
    if fitted.series is not None:
        columns = {"time": fitted.series.clock.time, "groups": fitted.series.clock.groups}
        rows += [(name, each.expression.name) for name, each in columns.items() if each]
    if lags := {lag: value if np.isnan(se) else None for lag, value, se in model.ar.itertuples()}:
        rows.append(("ar", str(lags if set(lags.values()) != {None} else list(lags))))
    rows += [("cov_type", model.cov_type)] * (model.cov_type != "nonrobust")
    if (sampling := fitted.posterior.sampling) and sampling.cluster is not None:
        rows.append(("cluster", sampling.cluster or "an array"))
    rows += [("missing", "model")] * bool(fitted.schema.optional)
    rows += [("method", fitted.method), ("select", str(fitted.select))]
    return [*rows, ("solver", info["solver"]), ("device", info["device"])]
