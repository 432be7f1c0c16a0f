"""The report's section on the pairs of variables that act together."""

from typing import Any

from nept_gam.output import explanation_plots, plots
from nept_gam.output.document import Section
from nept_gam.output.figure import QuickFigure
from nept_gam.output.importance import variables_by_part
from nept_gam.output.pictures import Picture
from nept_gam.output.tables import Table, number

_MOST_PAIRS, _MOST_MAPS = 10, 4


def interaction_section(model: Any) -> Section:
    """Empty for an additive model, or where there are no rows to measure on."""
    if model._training is None or (table := model.interactions()).empty:
        return Section("Interactions")
    pictures = []
    for title, own in [*explanation_plots.interactions_by_outcome(table).items()][:_MOST_MAPS]:
        figure = QuickFigure(explanation_plots.heat_map_inches(own))
        explanation_plots.draw_heat_map(figure.gca(), own, title)
        pictures.append(Picture.of(figure, title))
    figure = QuickFigure(plots.importance_inches(variables := variables_by_part(model)))
    explanation_plots.plot_variables(variables, figure.gca())
    pictures.append(Picture.of(figure, "Importance of variables"))
    rows = [(*map(str, row[:-1]), number(row[-1], 3)) for row in table.to_numpy()[:_MOST_PAIRS]]
    title = f"The strongest {len(rows)} of {len(table):,} pairs" * (len(rows) < len(table))
    header, align = list(table.columns.str.capitalize()), "l" * (table.shape[1] - 1) + "r"
    reading = (
        "A pair's strength is the standard deviation, on the link scale, of what its two variables "
        "do only together. It describes the fit, and is no test. Grey cells are pairs that do not "
        "interact. A variable's importance counts all the terms that hold it."
    )
    return Section(
        "Interactions", [reading], [Table(title or "Pairs", rows, header, align)], pictures
    )
