"""Figures as images with captions, for notebooks and reports. Pyplot never sees them."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import pandas as pd
from matplotlib.figure import Figure

from nept_gam.backends import single_blas_thread
from nept_gam.inference.analysis import Analysis
from nept_gam.output import panels, sentences, style
from nept_gam.output.figure import QuickFigure
from nept_gam.output.lag_effects import with_lag_views
from nept_gam.output.term_views import views
from nept_gam.output.views import Options

_DOTS_PER_INCH = 200  # sharp in print and on dense screens


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    png: bytes
    inches: tuple[float, float]

    @classmethod
    def of(cls, figure: Figure, title: str, caption: str = "") -> "Picture":
        buffer, (width, height) = io.BytesIO(), figure.get_size_inches()
        whole = figure.bbox_inches  # whatever rcParams["savefig.bbox"] says
        figure.savefig(buffer, format="png", dpi=_DOTS_PER_INCH, bbox_inches=whole)
        return cls(title, caption, buffer.getvalue(), (float(width), float(height)))

    @property
    def address(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


@single_blas_thread()
def effect_pictures(
    model: Analysis, tests: Sequence[pd.DataFrame], most: int
) -> tuple[list[Picture], str]:
    """A picture for each of the first `most` panels, and a sentence if there are more.

    `tests` holds the summary's table of effects for each formula.
    """
    pictures, options = [], Options()
    found = list(islice(with_lag_views(model, views(model, None, options)), most + 1))
    for view in found[:most]:
        figure = QuickFigure(style.PANEL_INCHES)
        panels.draw(figure.add_subplot(), view, options)
        caption = sentences.describe(view, model._parts[view.part]._fitted, tests[view.part])
        pictures.append(Picture.of(figure, view.title, caption))
    left_out = f"These are the first {most} panels. plot(terms=...) draws the others."
    return pictures, left_out * (len(found) > most)
