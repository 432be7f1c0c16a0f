"""A report's ratios, and its differences between levels."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from nept_gam.errors import ArgumentError, held_warnings
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.level_differences import LevelDifference, levels_of
from nept_gam.inference.ratios import ratio_name
from nept_gam.inference.reference import MEDIAN
from nept_gam.inference.support import plain_keys
from nept_gam.output import panels, style
from nept_gam.output.differences import difference_view
from nept_gam.output.document import Section
from nept_gam.output.figure import QuickFigure
from nept_gam.output.labels import shared_label, together
from nept_gam.output.pictures import Picture
from nept_gam.output.summary import Summary
from nept_gam.output.term_views import views
from nept_gam.output.views import Options, View

_MOST_PANELS = 12  # of each section: two pages
_MOST_LEVELS = 4  # of a factor whose differences are drawn: a row of panels


def ratios(model: Analysis, summary: Summary) -> Section:
    parts = [part for part in model._parts if ratio_name(part._fitted)]
    curves = [
        fitted.prefix + shared_label(fitted, term)
        for fitted in (part._fitted for part in parts)
        for term, *_ in together(fitted.written_terms)
        if len(keys := plain_keys(fitted, term)) == 1 and not fitted.variable(keys[0]).levels
        if term.is_smooth or term.count > 1
    ]
    options = Options(reference=MEDIAN, exponentiate=True)
    with held_warnings():  # a level may have no rows near the median, which its band shows
        pictures, more = _pictures(views(model, curves, options) if curves else iter(()), options)
    tables = [table for table in summary._ratio_tables if table.rows]
    reading = (
        "Each ratio is exp() of a difference in one term, with the other terms unchanged."
        + " Curves are against the median of their input, with pointwise 95% intervals."
        * bool(pictures)
    )
    return Section("Ratios", [reading + more] * bool(pictures or tables), tables, pictures)


def differences(model: Analysis) -> Section:
    options = Options(simultaneous=True)
    pictures, more = _pictures(_difference_views(model, options), options)
    reading = (
        "Each panel is the whole difference between a level and the first, through every term that "
        "reads the factor, where both have rows. Its 95% band holds along the whole curve at once, "
        "and the line of no difference is marked where the band excludes it."
    )
    return Section("Differences between levels", [reading + more] * bool(pictures), [], pictures)


def _difference_views(model: Analysis, options: Options) -> Iterator[View]:
    """For effects of one number and one factor, whose levels are few and are not random."""
    seen = set()
    for part in model._parts:
        fitted, own = part._fitted, replace(options, exponentiate=bool(ratio_name(part._fitted)))
        for term, *_ in together(fitted.design.smooths):
            block = fitted.design.blocks[term.block]
            keys = [*plain_keys(fitted, term), *filter(None, [block.by])]
            factors = [levels for key in keys if (levels := levels_of(part, key))]
            if (len(keys), len(factors)) != (2, 1) or block.group_keys or (part, *keys) in seen:
                continue
            seen.add((part, *keys))
            first, *others = factors[0]
            for level in others if len(others) < _MOST_LEVELS else ():
                with suppress(ArgumentError):  # as where two levels share no range
                    yield difference_view(LevelDifference(part, term.label, level, first), own)


def _pictures(found: Iterator[View], options: Options) -> tuple[list[Picture], str]:
    """Those of the first views, and a sentence if there are more."""
    pictures = []
    for view in islice(found, _MOST_PANELS):
        figure = QuickFigure(style.PANEL_INCHES)
        panels.draw(figure.add_subplot(), view, options)
        caption = f"The {view.notes[0]}." if view.is_difference else ""
        pictures.append(Picture.of(figure, view.title, caption))
    return pictures, f" These are the first {_MOST_PANELS} panels." * (
        next(found, None) is not None
    )
