"""A model's methods that say which terms and variables matter."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from nept_gam.api.predicting import Predicting
from nept_gam.backends import single_blas_thread
from nept_gam.output.importance import importance_by_part

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Explaining(Predicting):
    @single_blas_thread()
    def importance(self) -> pd.DataFrame:
        """Each term's `sd` over the fitted rows on the link scale, and its `share` of variance."""
        return importance_by_part(self)

    def plot_importance(self, *, ax: Any = None) -> "Figure":
        """`importance` as bars."""
        from nept_gam.output import plots

        return plots.plot_importance(self.importance(), ax)
