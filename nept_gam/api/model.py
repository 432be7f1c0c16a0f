"""The fitted model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from nept_gam.api.comparing import Comparing
from nept_gam.api.explaining import Explaining
from nept_gam.api.exporting import Exporting
from nept_gam.api.scoring import Scoring
from nept_gam.api.showing import Showing
from nept_gam.api.tracking import Tracking
from nept_gam.api.updating import Updating
from nept_gam.backends import single_blas_thread
from nept_gam.diagnostics import concurvity_table
from nept_gam.errors import check_flag
from nept_gam.inference.explanations import with_column_means
from nept_gam.inference.support import coarse_ends
from nept_gam.output.check import Check
from nept_gam.storage import Saved, without_caches, write_model


class Model(Comparing, Explaining, Exporting, Scoring, Showing, Tracking, Updating):
    """What `nept_gam.fit` returns. These arguments mean the same in every method that has them:

    - `new`: a table of inputs. None, where it is the default, means the fitted rows.
    - `test`: a table of inputs and responses.
    - `label`, `term`: a term's label, as the summary shows it.
    - `type`: "response" for the response's own scale, or "link" for the linear predictor's. A
      method with other types lists them.
    - `exclude`: the labels of terms that count as zero. Their columns are not needed.
    - `weights`, `freq_weights`: those of the rows that are passed, as a column's name or an array.
      By default they are read from the column that the fit used.
    - `alpha`: one minus the coverage of the intervals.
    - `bins`: how many groups of rows a table of calibration or lift has.
    - `seed`: seeds the random draws.
    - `ax`: Matplotlib axes to draw on. Without them a plot makes a figure, and it returns the
      figure either way. A `plot_` method's other arguments are those of the table that it draws.
    """

    def __repr__(self) -> str:
        return f"<Model {self.formula!r}, {self.family.description}, {self.nobs:,} rows>"

    @single_blas_thread()
    def check(self) -> Check:
        """Likely problems and their remedies, with the figures as `.table` and a `.plot()`."""
        return Check.of(self)

    @single_blas_thread()
    def concurvity(self, pairwise: bool = False) -> pd.DataFrame:
        """How much of each term, from 0 to 1, the others could draw: together, or `pairwise`."""
        check_flag("pairwise", pairwise)
        return concurvity_table(self._fitted, self._rows("concurvity()"), pairwise)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path`, without its training rows, for `nept_gam.load`."""
        write_model(self._saved(), path)

    def _saved(self, responses: Sequence[str] = ()) -> Saved:
        """Without rows' own values. A scale part is told the `responses`, of which it has none."""
        responses = responses or self._fitted.response_keys
        fitted, variables = self._fitted, self._fitted.schema.variables
        terms = (term for term in fitted.design.terms if term.block)
        supports = {term.label: replace(self._support(term), marks={}) for term in terms}
        part = None if self.scale_model is None else self.scale_model._saved(responses)
        coarse = {key: coarse_ends(variables[key]) for key in responses}
        fitted = replace(fitted, schema=replace(fitted.schema, variables=variables | coarse))
        fitted = replace(
            with_column_means(fitted, self._training), scale_part=None, tally=self._tally
        )
        survival = self._survival if fitted.family.has_risk_sets else None
        return Saved(fitted, self.statistics, supports, part, self._moved, survival=survival)

    def __getstate__(self) -> dict[str, Any]:
        kept: tuple[str, ...] = ("_fitted", "_supports", "_moved", "statistics", "scale_model")
        kept += ("_survival", "_hazard_slopes", "_tally")
        state = {name: value for name, value in vars(self).items() if name in kept}
        return without_caches(state | {"_training": self._training})
