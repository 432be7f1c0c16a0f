"""The points that a panel draws about its term."""

from functools import cached_property

import numpy as np

from nept_gam.backends import HOST
from nept_gam.data.keys import OFFSET, RESPONSE
from nept_gam.design.terms import Term
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.curves import Columns, Curve, Point
from nept_gam.inference.prediction import inverse_link
from nept_gam.inference.support import plain_keys
from nept_gam.output.response_scale import ResponseScale

_NEAR_CELLS = 3  # of a `Support`, which are a tenth of the range
_RESIDUAL_ROWS = 5_000  # more only darken the cloud


class PartialResiduals:
    def __init__(self, model: Analysis, is_response: bool) -> None:
        self.model, self.fitted, self.is_response = model, model._fitted, is_response
        self.training = model._rows("plot(residuals=True)")

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Some rows, and their residuals on the scale of the plot."""
        rows = self.training.shuffled[:_RESIDUAL_ROWS]
        eta = self.model._eta[rows]
        own = {key: column[rows] for key, column in self.training.columns.items()}
        family, slope = self.fitted.family.on(own), self.fitted.family.link.slope
        with np.errstate(all="ignore"):
            residuals = family.link_residuals(own[RESPONSE], eta, self.training.weights[rows])
            if self.is_response:  # the curve is a rate, so these must be too
                residuals *= slope(eta - own.get(OFFSET, 0.0), HOST)
        return rows[np.isfinite(residuals)], residuals[np.isfinite(residuals)]

    def of(
        self, term: Term, keys: list[str], held: Point, reference: Point
    ) -> tuple[Columns, np.ndarray] | None:
        """What is drawn, at each row's own inputs, plus the row's residual."""
        (rows, residuals), data = self._sample, self.training.columns
        by, support = self.fitted.design.blocks[term.block].by, self.model._support(term)
        if (absent := self.fitted.absent(keys, data)) is not None:
            rows, residuals = rows[~absent[rows]], residuals[~absent[rows]]
            if not len(rows):
                return None
        if by is not None:
            own = data[by][rows] == term.level
            if term.level is None or not own.any():
                return None
            rows, residuals = rows[own], residuals[own]
        for key, value in held.items():
            apart = abs(support.cell(key, data[key][rows]) - support.cell(key, np.array(value)))
            own = apart <= _NEAR_CELLS * (
                key in support.quantiles and key not in support.few_values
            )
            if not own.any():
                return None
            rows, residuals = rows[own], residuals[own]
        columns = {
            key: data[key][rows] if key in keys else np.full(len(rows), support.typical(key))
            for key in plain_keys(self.fitted, term)
        }
        columns |= {key: np.full(len(rows), value) for key, value in held.items()}
        curve = Curve.on_grid(self.fitted, term, columns, reference)
        if not self.is_response:
            return columns, curve.values() + residuals
        eta = ResponseScale(self.model).predictor(curve).values()
        return columns, inverse_link(self.fitted, eta) + residuals
