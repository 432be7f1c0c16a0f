"""A model's methods that average and compare its predictions."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from nept_gam.api.predicting import Labels, Predicting, is_link
from nept_gam.backends import single_blas_thread
from nept_gam.inference import dependence


class Comparing(Predicting):
    @single_blas_thread()
    def partial_dependence(
        self,
        columns: str | Sequence[str],
        *,
        grid: Any = None,
        type: str = "response",
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """The whole model's mean prediction as `columns` vary, over up to 2,000 fitted rows.

        `grid` is a table of the values to try; by default they cover the training range.
        """
        names = list(columns) if isinstance(columns, list | tuple | pd.Index) else [str(columns)]
        return dependence.partial_dependence(
            self._fitted, self._rows("partial_dependence()"), names, grid, is_link(type), alpha
        )

    @single_blas_thread()
    def contrast(
        self, a: Any, b: Any, *, type: str = "link", exclude: Labels = (), alpha: float = 0.05
    ) -> pd.DataFrame:
        """Each row of `a` minus the same row of `b`: estimate, se, lower, upper and p_value."""
        sides = self._predictor(a, exclude), self._predictor(b, exclude)
        return dependence.contrast(*sides, is_link(type), alpha)
