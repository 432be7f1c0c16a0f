"""Correlation between neighbouring rows, and whether it or a stiff curve is the cause of the other.

A stiff curve leaves runs of like residuals, and correlated errors leave what looks like a curve.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import scipy.linalg
from scipy import special

from nept_gam.design.training import Training
from nept_gam.diagnostics.finding import NOTABLE_CORRELATION, SIGNIFICANCE, Finding
from nept_gam.diagnostics.patterns import Inputs, cell_orders, curve_inputs
from nept_gam.diagnostics.rows import CheckedRows
from nept_gam.numerics.thinning import stride

_LAGS = 20  # in the plot
_WHITENED_LAGS = 4  # enough for the persistence of most errors
_MOST_ROWS = 20_000  # as many as the other checks sample
_ROWS_A_COEFFICIENT = 6  # at least, of a curve as rough as any that a larger basis would draw
_POWERS = 8  # in each cell; higher ones are ill-conditioned
_ALONG_INPUTS = ("basis size", "linearity")
_SORTED = 0.9  # steps one way less those the other, as a share: a few rows may be out of place
_TIED = 0.2  # the least share of neighbours that differ only in the response, in such a table
_STEADY = 0.95  # the correlation of neighbouring values in a column that follows time


@dataclass(frozen=True, eq=False)
class Neighbours:
    """All the `rows` of `training`, and the `order` of the column `along`, or their own."""

    training: Training
    rows: CheckedRows
    order: np.ndarray | None  # None if their own order is that of the response
    along: str = ""

    @classmethod
    def likeliest(cls, training: Training, rows: CheckedRows) -> Self:
        """In the order, of the rows or of a date, in which neighbours are most alike."""
        orders = {} if _is_sorted_by_response(rows) else {"": np.arange(rows.count)}
        for key, variable in rows.fitted.schema.variables.items():
            if variable.kind == "datetime":
                orders[variable.expression.name] = np.argsort(rows.columns[key], kind="stable")
        along = max(orders, key=lambda name: abs(_lag_one(rows.scores[orders[name]])), default="")
        return cls(training, rows, orders.get(along), along)

    @property
    def _scores(self) -> np.ndarray:
        scores = self.rows.scores if self.order is None else self.rows.scores[self.order]
        return scores - scores.mean()

    def table(self) -> pd.DataFrame:
        lags = min(_LAGS, self.rows.count - 1)
        values = _correlations(self._scores, lags)[1:]
        columns = {"correlation": values, "limit": 1.96 / np.sqrt(self.rows.count)}
        return pd.DataFrame(columns, pd.RangeIndex(1, lags + 1, name="lag"))

    def finding(self) -> Finding:
        scores, spare_share = self._scores, self.rows.spare_share
        products, value = scores[1:] * scores[:-1], _lag_one(scores)
        # A fit that follows the rows makes neighbouring residuals oppose each other, by up to this.
        induced = (1 - spare_share) / spare_share
        size = max(value, -value - induced, 0.0)
        error = np.sqrt(max(products @ products / (scores @ scores) ** 2, 1 / len(scores)))
        p_value = np.nan if self.order is None else float(2 * special.ndtr(-size / error))
        along = repr(self.along) if self.along else "the rows"
        return Finding(
            "autocorrelation",
            "correlation of neighbouring residuals",
            value,
            p_value < SIGNIFICANCE and size > NOTABLE_CORRELATION,
            f"Neighbouring residuals, in the order of {along}, have correlation {value:.2f}, so "
            "intervals and p-values cannot be trusted.",
            'Add the missing trend, season or lagged response, or s(group, bs="re") for rows that '
            "belong together. With time=, check() suggests lags for ar=."
            + " Ignore this if the rows are sorted by the response within groups."
            * (not self.along),
            self.along,
            p_value,
        )

    def cause_first(self, serial: Finding, stiff: list[Finding]) -> list[Finding]:
        """The findings in the order of advice. Among patterns, the largest comes first."""
        stiff = sorted(stiff, key=lambda f: -f.value * f.flagged * (f.check in _ALONG_INPUTS))
        if not serial.flagged or self.order is None:
            return [*stiff, serial]
        inputs = {each.label: each for each in curve_inputs(self.rows)}
        suspects = [inputs[f.term] for f in stiff if f.flagged and f.term in inputs]
        if suspects and not self._outlasts(suspects):
            first = f"Mend the pattern along {suspects[0].label} first, which can cause this."
            return [*stiff, replace(serial, remedy=f"{first} {serial.remedy}")]
        return [serial, *(self._allowing_for_it(f, inputs.get(f.term)) for f in stiff)]

    def _outlasts(self, suspects: list[Inputs]) -> bool:
        """Whether neighbours stay alike once very rough curves in these inputs are taken out."""
        assert self.order is not None
        sample = CheckedRows(
            self.rows.fitted, self.training, self.rows.eta, self.order[:_MOST_ROWS]
        )
        left, induced = sample.scores.copy(), 0.0
        for each in suspects:
            rows, columns, _ = each.on(sample)
            by = sample.rows_of(each.term)[1] if each.term else 1.0
            for cell, basis in _rough_bases(columns, np.sqrt(sample.information[rows]) * by):
                left[rows[cell]] -= basis @ (basis.T @ left[rows[cell]])
                # Taking out a fit makes neighbours within the cell oppose each other.
                follows = np.diff(rows[cell]) == 1
                induced += np.sum(basis[1:][follows] * basis[:-1][follows])
        # The median over stretches, since no curve follows a jump, but few stretches hold one.
        stretches = np.array_split(left, len(left) // (_POWERS * _ROWS_A_COEFFICIENT) + 1)
        correlation = np.median([s[1:] @ s[:-1] / (s @ s or 1.0) for s in stretches])
        chance = 3.5 / np.sqrt(sample.count)
        return bool(correlation + induced / sample.count > max(NOTABLE_CORRELATION, chance))

    def _allowing_for_it(self, finding: Finding, inputs: Inputs | None) -> Finding:
        """A flagged pattern, tested again on what earlier residuals do not explain of each."""
        assert self.order is not None
        if not finding.flagged:
            return finding
        if inputs is not None and finding.check in _ALONG_INPUTS:
            scores, step = self._scores, stride(self.rows.count, _MOST_ROWS)
            correlations = _correlations(scores, _WHITENED_LAGS)
            coefficients = scipy.linalg.solve_toeplitz(correlations[:-1], correlations[1:])
            whitened = np.convolve(scores, np.r_[1, -coefficients])[: len(scores) : step]
            sample = CheckedRows(self.rows.fitted, self.training, self.rows.eta, self.order[::step])
            p_value = inputs.pattern(sample, whitened)[1]
            finding = replace(finding, p_value=p_value, flagged=p_value < SIGNIFICANCE)
        first = "Deal with the autocorrelation first, as with ar=, since it can look like this."
        return replace(finding, remedy=f"{first} {finding.remedy}")


def _correlations(values: np.ndarray, lags: int) -> np.ndarray:
    """From lag 0."""
    from statsmodels.tsa.stattools import acovf

    covariances = acovf(values, fft=False, nlag=lags)
    return covariances / (covariances[0] or 1.0)


def _lag_one(values: np.ndarray) -> float:
    return float(_correlations(values, 1)[1])


def _is_sorted_by_response(rows: CheckedRows) -> bool:
    """Throughout, or among rows with equal inputs, as in a table of counts.

    A series may rise steadily too, but then so does an input.
    """

    def is_one_way(steps: np.ndarray) -> bool:
        return bool(abs(steps.sum()) >= _SORTED * np.count_nonzero(steps))

    steps = np.sign(np.diff(rows.y))
    inputs = [rows.columns[key] for key in rows.fitted.column_keys.values()]
    is_tied = np.all([np.ones(len(steps)), *(np.diff(each) == 0 for each in inputs)], axis=0)
    if np.mean(is_tied & (steps != 0)) > _TIED and is_one_way(steps[is_tied]) and not is_tied.all():
        return True
    return is_one_way(steps) and all(_lag_one(each) < _STEADY for each in inputs)


def _rough_bases(
    columns: list[np.ndarray], roots: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Small cells' rows, each with orthonormal polynomials in one input, or a constant in more."""
    powers = _POWERS if len(columns) == 1 else 1
    order, cells = np.arange(len(roots)), np.zeros(len(roots))
    order, cells = [(order, cells), *cell_orders(columns, powers * _ROWS_A_COEFFICIENT)][-1]
    for rows in map(np.sort, np.split(order, np.flatnonzero(np.diff(cells)) + 1)):
        if len(rows):
            x = columns[0][rows] - columns[0][rows].mean()
            values = np.vander(x / (np.abs(x).max() or 1.0), min(powers, len(rows) // 4 + 1))
            yield rows, scipy.linalg.orth(roots[rows, None] * values)
