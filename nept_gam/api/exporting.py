"""A model's methods that give its fitted function in forms that need no part of this package."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nept_gam.api.predicting import Labels, Predicting
from nept_gam.backends import single_blas_thread

if TYPE_CHECKING:
    from nept_gam.export.tables import Tables


class Exporting(Predicting):
    @single_blas_thread()
    def to_tables(
        self,
        grid: Mapping[str, Any] | None = None,
        *,
        tolerance: float | None = None,
        reference: Mapping[str, Any] | None = None,
        exclude: Labels = (),
        alpha: float = 0.05,
    ) -> "Tables":
        """Rating tables: for each term's label, its values on a grid or by level.

        The link is the sum of every table's `estimate`, interpolated linearly between grid points.
        `error` is the most that this interpolation is off beside each row. Under a log link,
        `factor` is the row's multiplier.

        Args:
            grid: For some inputs, their values, or how many evenly spaced ones to take.
            tolerance: The largest error of a table on the link scale, for which the other inputs'
                points are chosen.
            reference: The base risk, such as `{"age": 40, "area": "C"}`, at which the tables are
                then 0. Other inputs are at their first level or their median.
            exclude: Terms to leave out, which count as zero as in `predict`.
            alpha: One minus the coverage of the intervals.
        """
        from nept_gam.export.tables import Choices, tables_of

        choices = Choices(grid, tolerance, reference, alpha)
        return tables_of(self._parts, getattr(self, "_joint", None), exclude, choices)

    @single_blas_thread()
    def to_onnx(self, path: str | os.PathLike[str]) -> Path:
        """Write the whole predictor as an ONNX file, once it has matched `predict` in onnxruntime.

        It has an input for each data column: strings for text, and float64 for all else, with
        dates in seconds since 1970. Its outputs are `mean` and `link`, with NaN in any row that
        `predict` would refuse. It needs the extra: `pip install "nept_gam[onnx]"`.
        """
        from nept_gam.export.onnx_file import write_onnx

        joint = getattr(self, "_joint", None)
        parts = [part._fitted for part in (self._parts if joint else [self])]
        return write_onnx(parts, joint, self.predict, path)
