"""What `Model.check` returns: a diagnosis that prints and plots itself."""

import textwrap
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from nept_gam.diagnostics import Diagnosis, run_checks
from nept_gam.errors import ArgumentError
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.centiles import variable_named

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_WORMS = 24  # panels


@dataclass(frozen=True, eq=False, repr=False)
class Check(Diagnosis):
    """Likely problems and their remedies, with the figures as `table`."""

    _model: Analysis = field(kw_only=True)

    @classmethod
    def of(cls, model: Analysis) -> Self:
        if model.family.takes_labels and model.family.is_part:
            raise ArgumentError("Classes are checked together. Call check() on the whole model.")
        first, *later = ((part._fitted, part._rows("check()")) for part in model._parts)
        return cls(**vars(run_checks(*first, model._eta, later)), _model=model)

    def plot(self, ax: Any = None) -> "Figure":
        """Four panels. Given an Axes, or up to four, it draws that many of them there."""
        from nept_gam.output.check_plots import draw

        return draw(self, ax)

    def plot_proportional_hazards(self, ax: Any = None) -> "Figure":
        """For a Cox model, a panel for each column of `effects_over_time`."""
        from nept_gam.output.survival_plots import plot_proportional_hazards

        return plot_proportional_hazards(self, ax)

    def worms(self, x: str, ranges: int = 4) -> pd.DataFrame:
        """`qq` for the rows with `x` `from` and `to` two values, less the expected residual.

        The `ranges` have about as many rows each. A factor has one for each level.
        """
        variable, training = variable_named(self._model, x), self._model._rows("worms()")
        if type(ranges) is not int or not 1 <= ranges <= _MOST_WORMS:
            raise ArgumentError(f"ranges must be a whole number from 1 to {_MOST_WORMS}.")
        if len(variable.levels or ()) > _MOST_WORMS:
            raise ArgumentError(f"{x!r} has over {_MOST_WORMS} levels. Choose another input.")
        columns = {key: each[training.shuffled] for key, each in training.columns.items()}
        present = self._model._fitted.present([variable.expression.key], columns)
        values, residuals = columns[variable.expression.key][present], self.residuals.iloc[present]
        edges, tables = np.quantile(values, np.arange(1, ranges) / ranges), []
        places = values if variable.levels else np.searchsorted(edges, values)
        for own in (places == place for place in np.unique(places)):
            table = replace(self, residuals=residuals[own]).qq
            table[["lower", "upper", "observed"]] -= table[["expected"]].to_numpy()
            first, last = variable.decode(np.array([values[own].min(), values[own].max()]))
            tables.append(pd.DataFrame({"from": first, "to": last, **table}))
        return pd.concat(tables, ignore_index=True)

    def plot_worms(self, x: str, ranges: int = 4, *, ax: Any = None) -> "Figure":
        """A panel for each of `worms`. A tilt shows a wrong spread, and a bow a wrong skew."""
        from nept_gam.output.check_plots import draw_worms

        return draw_worms(self.worms(x, ranges), x, ax)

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
