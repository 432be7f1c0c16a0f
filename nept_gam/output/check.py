"""What `Model.check` returns: a diagnosis that prints and plots itself."""

import textwrap
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nept_gam.diagnostics import Diagnosis, run_checks
from nept_gam.inference.analysis import Analysis

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Check(Diagnosis):
    """Likely problems and their remedies, with the figures as `table`."""

    @classmethod
    def of(cls, model: Analysis) -> Self:
        first, *later = ((part._fitted, part._rows("check()")) for part in model._parts)
        return cls(**vars(run_checks(*first, model._eta, later)))

    def plot(self, ax: Any = None) -> "Figure":
        """Four panels. Given an Axes, or up to four, it draws that many of them there."""
        from nept_gam.output.check_plots import draw

        return draw(self, ax)

    def plot_proportional_hazards(self, ax: Any = None) -> "Figure":
        """For a Cox model, a panel for each column of `effects_over_time`."""
        from nept_gam.output.survival_plots import plot_proportional_hazards

        return plot_proportional_hazards(self, ax)

    def __repr__(self) -> str:
        count = len(self.problems)
        lines = [f"{count or 'No'} likely problem{'s' * (count != 1)} found.", ""]
        for problem in self.problems:
            for text in (f"* {problem.name}: {problem.message}", f"  {problem.remedy}"):
                lines.append(textwrap.fill(text, 96, subsequent_indent="  "))
            lines.append("")
        rows = [("", "check", "term", "value", "p", "measure")]
        for row in self.table.itertuples():
            p = "" if np.isnan(row.p_value) else f"{row.p_value:.3f}".replace("0.000", "<.001")
            rows.append(
                ("*" * row.flagged, row.check, row.term, f"{row.value:.3f}", p, row.measure)
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for cells in rows:
            padded = (f"{c:{a}{w}}" for c, a, w in zip(cells, "<<<>><", widths, strict=True))
            lines.append("  ".join(padded).rstrip())
        return "\n".join(lines)
