"""A report's section on held-out rows."""

from typing import Any

from nept_gam.inference.scores import scores
from nept_gam.output import score_plots, style
from nept_gam.output.document import Section
from nept_gam.output.figure import QuickFigure
from nept_gam.output.pictures import Picture
from nept_gam.output.tables import Table, counted, number

_TITLE = "Held-out evidence"
_MEANINGS = {
    "deviance": "the total; lower is better",
    "mean_deviance": "for a unit of weight",
    "deviance_explained": "the share saved against the best constant",
    "log_loss": "minus the mean log-likelihood",
    "brier": "mean squared error of the probabilities",
    "accuracy": "the share in the likeliest class",
    "auc": "area under the ROC curve; 0.5 by chance",
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
    "bias": "mean of predicted less observed",
    "r_squared": "the share of the variance explained",
    "actual_over_expected": "1 if the overall level is right",
    "gini": "how well the rows are ordered; 0 by chance",
    "normalized_gini": "as a share of the best order's",
    "concordance": "the share of pairs in the right order; 0.5 by chance",
    "crps": "error of the whole distribution; lower is better",
    "pinball": "mean loss of the quantile",
    "coverage": "the share within the 95% intervals",
    "width": "mean width of those intervals",
}


def held_out_section(model: Any, test: Any) -> Section:
    if test is None:
        return Section(_TITLE)
    rows = model._held_out(test, alpha=0.05)
    found, meanings = scores(rows), dict(_MEANINGS)
    if tau := rows.family.quantile_level:
        meanings["coverage"] = f"the share at or under the quantile; {tau:g} if it is right"
    lines = [(name, number(found[name]), meanings[name]) for name in found.index[2:]]
    reading = f"These are of a test table's {counted(int(found['count']), 'observation')}."
    if dropped := int(found["dropped"]):
        reading += f" That leaves out {counted(dropped, 'row')} with missing values."
    reading += " They tell how the model predicts only if it was neither fitted nor chosen on them."
    pictures = []
    for panel in score_plots.all_panels(rows, 10):
        figure = QuickFigure(style.PANEL_INCHES)
        score_plots.draw([panel], figure.gca())
        pictures.append(Picture.of(figure, figure.gca().get_title("left")))
    table = Table("Scores", lines, ["Score", "Value", "Meaning"], "lrl")
    return Section(_TITLE, [reading], [table], pictures)
