"""The sums of later rows under an autoregression, given the rows just before them."""

from collections.abc import Callable

import numpy as np

from nept_gam.data.keys import RESPONSE, WEIGHTS
from nept_gam.design.correlated import CorrelatedSums, Jacobian
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.passes import Sums
from nept_gam.design.source import Columns
from nept_gam.families import Gaussian
from nept_gam.fitting.continuing import added
from nept_gam.fitting.likelihood import Likelihood
from nept_gam.fitting.serial.errors import steady_keys
from nept_gam.fitting.serial.rows import SerialRows
from nept_gam.fitting.working import WorkingModel
from nept_gam.series.process import Autoregression
from nept_gam.series.timeline import Clock, Timeline


def with_later_rows(
    earlier: WorkingModel,
    matrix_on: Callable[[Columns], ModelMatrix],
    clock: Clock,
    process: Autoregression,
    columns: Columns,
    is_new: np.ndarray,
) -> WorkingModel:
    """`columns` are Gaussian rows with weights: the new ones, and the last ones of `earlier`.

    The density of the new rows given those is that of both, over that of those alone.
    """

    def working(marks: np.ndarray) -> WorkingModel:
        own = {key: column[marks] for key, column in columns.items()}
        timeline = Timeline.of(clock, *clock.read(own), int)
        rows = SerialRows(timeline, process, steady_keys(timeline, own))
        matrix = matrix_on(ordered := rows.in_order(own))
        plain, roots = (
            Likelihood(matrix).working(Gaussian(), centre, True),
            np.sqrt(ordered[WEIGHTS]),
        )
        z = roots * (ordered[RESPONSE] - matrix.evaluate(centre)[0])
        level = Sums(plain.score[:, None], np.array([z @ z]), plain.gram)
        jacobian = Jacobian(matrix, roots[None])
        found = CorrelatedSums(jacobian, z, level, rows.precision, rows.series_keys).under(process)
        assert found is not None, "the process was fitted with ends and gaps too"
        sums, log_determinant = (
            process.variance * found[0],
            found[1] - len(z) * np.log(process.variance),
        )
        figures = float(sums.totals[0]), plain.total_weight, float(log_determinant)
        return WorkingModel(centre, sums.gram, sums.vectors[:, 0], *figures)

    centre, series = earlier.centre, clock.read(columns)[0]
    goes_on = np.isin(series, series[is_new])
    total = added(earlier, working(goes_on))
    return added(total, working(goes_on & ~is_new), -1) if (goes_on & ~is_new).any() else total
