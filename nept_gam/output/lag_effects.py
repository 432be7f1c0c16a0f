"""The tables and panels of a `dlag()` term."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nept_gam.design.terms import Term
from nept_gam.errors import ArgumentError, check_choice, warn
from nept_gam.formula import Expression
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.lag_surface import LAG, LagSurface, distributed_lag
from nept_gam.inference.ratios import exponentiated, required_ratio_name
from nept_gam.output.labels import input_value
from nept_gam.output.tables import capitalised
from nept_gam.output.views import MOST_NAMED_CURVES, Layer, Options, View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_USUAL_ENDS = (0.01, 0.99)  # quantiles; beyond them, a few rows could decide the lowest point
_CURVE_POINTS, _SURFACE_POINTS = 200, 50  # as for other effects
_MOST_VALUES = 200_000  # of `at` times the lags, each with a row of the model matrix
_LAG_KEY = " lag"


class LagEffects:
    """What `Model.lag_effects` returns. Each table compares a value of the input with `ref`."""

    def __init__(
        self, model: Analysis, term: Term, at: Any, ref: Any, type: str, alpha: float
    ) -> None:
        fitted = model._fitted
        Options(alpha=alpha)  # checks it as for a plot
        check_choice("type", type, ("link", "ratio"))
        if (effect := distributed_lag(fitted, term)) is None:
            raise ArgumentError(f"{term.label} is no dlag() term. Use partial_effect() for it.")
        self._ratio = required_ratio_name(fitted, 'type="ratio"') if type == "ratio" else ""
        self._support = model._support(term)
        self._lags = LagSurface(fitted, term, effect, effect.reference, alpha)
        ends = np.quantile(self._support.quantiles[self._lags.key], _USUAL_ENDS)
        if isinstance(ref, str):
            check_choice("ref", ref, ("min", "max"))
            tried = np.linspace(ends[0], ends[1], 10 * _CURVE_POINTS)
            values = self._lags.total(tried).estimate
            ref = tried[values.argmin() if ref == "min" else values.argmax()]
        if ref is not None:
            self._lags = replace(self._lags, reference=float(self._checked("ref", [ref])[0]))
        self._at = ends[ends != self.ref] if at is None else self._checked("at", at)
        self._at = self._at if len(self._at) else self._grid(2)

    def __repr__(self) -> str:
        return f"<Lag effects of {self._lags.term.label}, against {self.ref:.6g}>"

    @property
    def ref(self) -> float:
        """The reference value."""
        return self._lags.reference

    @cached_property
    def cumulative(self) -> pd.DataFrame:
        """The sum over all lags, along the input's range."""
        return self._scaled(self._lags.total(self._grid(_CURVE_POINTS)))

    @cached_property
    def surface(self) -> pd.DataFrame:
        """The effect at each lag, along the input's range."""
        return self._scaled(self._lags.each_lag(self._grid(_SURFACE_POINTS)))

    @cached_property
    def by_lag(self) -> pd.DataFrame:
        """The effect at each lag, for the values `at`."""
        return self._scaled(self._lags.each_lag(self._at))

    @cached_property
    def up_to_lag(self) -> pd.DataFrame:
        """The sum up to each lag, for the values `at`. At the last lag it is the cumulative one."""
        return self._scaled(self._lags.each_lag(self._at, summed=True))

    def plot(self, ax: Any = None) -> "Figure":
        """Three panels: `cumulative`, `surface` and `by_lag`. `ax` takes three Axes."""
        from nept_gam.output import plots

        if len(self._at) > MOST_NAMED_CURVES:
            raise ArgumentError(
                f"A plot takes up to {MOST_NAMED_CURVES} values of at=. Give fewer."
            )
        return plots.drawn(self._views(), Options(alpha=self._lags.alpha), ax)

    def _checked(self, name: str, given: Any) -> np.ndarray:
        values = list(given) if pd.api.types.is_list_like(given) else [given]
        most = _MOST_VALUES // len(self._lags.lags)
        variable = self._lags.fitted.variable(self._lags.key)
        if not 0 < len(values) <= most or not all(
            isinstance(x, Real) and np.isfinite(float(x)) for x in values
        ):
            count = "a value" if name == "ref" else f"from 1 to {most:,} values"
            raise ArgumentError(
                f"{name} must be {count} of {variable.expression.name!r}, not {repr(values)[:60]}."
            )
        if min(values) < variable.low or max(values) > variable.high:
            warn(
                f"{name} lies outside {variable.low:.6g} to {variable.high:.6g}, the range of "
                f"{variable.expression.name!r}. The data says little there."
            )
        return np.array(values, float)

    def _grid(self, points: int) -> np.ndarray:
        return self._support.grid(self._lags.key, points)

    def _scaled(self, table: pd.DataFrame) -> pd.DataFrame:
        return exponentiated(table) if self._ratio else table

    def _views(self) -> list[View]:
        lags, fitted = self._lags, self._lags.fitted
        x, label = fitted.variable(lags.key), fitted.prefix + lags.term.label
        first, last = lags.effect.first, lags.effect.last
        lag = replace(x, expression=Expression.column(LAG), low=first, high=last)
        variables = {lags.key: x, _LAG_KEY: lag}
        support = replace(
            self._support,
            quantiles=self._support.quantiles | {_LAG_KEY: lags.lags * 1.0},
            marks=self._support.marks | {_LAG_KEY: np.empty(0)},
        )
        against = input_value(x, self.ref, x.high - x.low)

        def view(kind: str, part: str, table: pd.DataFrame, *keys: str) -> View:
            columns = {k: table[LAG if k == _LAG_KEY else lags.name].to_numpy(float) for k in keys}
            layer = Layer(lags.term, "", support, columns, table, np.ones(len(table), bool), None)
            quantity = self._ratio or "effect"
            quantity = f"Cumulative {quantity}" if len(keys) == 1 else f"{quantity} at one lag"
            own = [variables[key] for key in keys]
            found = View(kind, f"{label}: {part}", keys, own, [layer], capitalised(quantity), False)
            return replace(found, notes=[f"against {against}"], is_ratio=bool(self._ratio))

        return [
            view("curves", "cumulative", self.cumulative, lags.key),
            view("surface", "surface", self.surface, lags.key, _LAG_KEY),
            view("curves", "by lag", self.by_lag, _LAG_KEY, lags.key),
        ]


def with_lag_views(model: Analysis, found: Iterable[View]) -> Iterator[View]:
    """Each cumulative curve, followed by its surface and its curves over the lags."""
    for view in found:
        yield view
        part = model._parts[view.part]
        for layer in view.layers[:MOST_NAMED_CURVES]:
            if distributed_lag(part._fitted, layer.term):
                for each in LagEffects(part, layer.term, None, None, "link", 0.05)._views()[1:]:
                    yield replace(each, part=view.part)
