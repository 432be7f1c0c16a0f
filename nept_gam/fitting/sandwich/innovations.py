"""The scores under `ar`: those of the whitened rows, which the model takes as independent."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse

from nept_gam.backends.arrays import beside, on_host
from nept_gam.data.keys import ROW
from nept_gam.design.source import Columns
from nept_gam.fitting.sandwich.scores import Scored, Scorer, with_hidden_leverage
from nept_gam.fitting.serial.likelihood import SerialLikelihood
from nept_gam.series.whitening import whitening


@dataclass(frozen=True, eq=False)
class InnovationScorer(Scorer):
    """A row's line is a mixture of its own and those of some earlier rows."""

    every: Columns  # in the order of time
    mixtures: scipy.sparse.csr_array

    @classmethod
    def of(
        cls, plain: Scorer, columns: Columns, likelihood: SerialLikelihood
    ) -> tuple["InnovationScorer", Columns]:
        timeline = likelihood.rows.timeline
        every = {key: column[timeline.order] for key, column in columns.items()}
        mixtures = whitening(likelihood.process, timeline)
        scorer = cls(**vars(plain), every=every, mixtures=mixtures)
        return scorer, every | {ROW: np.arange(mixtures.shape[0])}

    def on(self, columns: Columns) -> Callable[[slice], Scored]:
        variances = self.wide_variances(columns)
        return partial(self._whitened, on_host(columns[ROW]), variances)

    def _whitened(self, places: np.ndarray, variances: np.ndarray | None, rows: slice) -> Scored:
        mixtures = self.mixtures[places[rows]]
        used, among = np.unique(mixtures.indices, return_inverse=True)
        mixtures = scipy.sparse.csr_array((mixtures.data, among, mixtures.indptr))
        needed = {key: column[beside(column, used)] for key, column in self.every.items()}
        plain = Scorer.on(replace(self, rest=None), needed)(slice(0, len(used)))
        lines, residuals, units = plain.lines[:, 0], plain.residuals, plain.units
        scored = Scored((mixtures @ lines)[:, None], mixtures @ residuals, mixtures @ units)
        if variances is None:
            return scored
        # Exact for a wide term that stays the same along each series.
        return with_hidden_leverage(scored, variances[rows] * scored.units[:, 0] ** 2)
