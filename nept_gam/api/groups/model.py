"""The models of all the groups."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nept_gam.api.groups.mapping import ByGroup
from nept_gam.api.groups.running import (
    Outcome,
    Piece,
    Split,
    array_roles,
    attempt_all,
    row_arrays,
    settle,
)
from nept_gam.api.groups.tracker import GroupedTracker
from nept_gam.api.groups.workers import check_jobs
from nept_gam.api.model import Model
from nept_gam.api.predicting import Labels
from nept_gam.backends import single_blas_thread
from nept_gam.data import DataTable, read_table
from nept_gam.data.group_keys import GroupKeys, part_of
from nept_gam.errors import ArgumentError, DataError, suggestion, warn
from nept_gam.formula.lags import sources
from nept_gam.inference.parted_prediction import PartedPrediction, check_parted_weights, parts_for
from nept_gam.output.group_summary import GroupSummary
from nept_gam.output.group_views import overlaid_views
from nept_gam.output.views import Options
from nept_gam.sources import columns_of, read_parts

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class GroupedModel(ByGroup):
    """What `nept_gam.fit_groups` returns: a mapping from each group to its `Model`.

    Methods that take rows send each to its group's model, and answer as `Model` does, on the rows'
    index and in their order. Rows of a group with no model get NaN and a warning.
    """

    def __init__(
        self,
        keys: GroupKeys,
        models: Mapping[int, Model],
        failures: Mapping[int, str],
        warnings: Mapping[int, tuple[str, ...]],
        fitted: Split | None = None,
    ) -> None:
        super().__init__(keys, models, failures, warnings)
        self._fitted_rows = fitted

    def __repr__(self) -> str:
        family = self._first.family.name
        return f"<GroupedModel {self.formula!r}, {family}, {self._extent}, {self.nobs:,} rows>"

    def __getattr__(self, name: str) -> Any:
        hint = f" Each group's model has one: models[key].{name}." * hasattr(Model, name)
        raise AttributeError(f"A GroupedModel has no {name!r}.{hint}")

    @property
    def formula(self) -> str:
        return self._first.formula

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted mean of each row that was used."""
        return self._of_used_rows(lambda model: model.fittedvalues)

    def residuals(self, type: str | None = None, *, seed: Any = 0) -> pd.Series:
        """As each model's own, with its default `type`. The groups' random numbers differ."""
        if type == "schoenfeld":
            raise ArgumentError(
                'Each group has its own coefficients, so type="schoenfeld" needs one of them: '
                "models[key].residuals(…)."
            )
        given: dict[str, Any] = {} if type is None else {"type": type}
        random = np.random.default_rng(seed)
        return self._of_used_rows(lambda model: model.residuals(**given, seed=random))

    def predict(self, new: Any = None, type: str = "response", exclude: Labels = ()) -> Any:
        """As `Model.predict`. A term or a class that a group's model lacks is NaN in its rows."""
        if type == "lpmatrix":
            raise ArgumentError(
                'Each group has its own coefficients, so type="lpmatrix" needs one of them: '
                "models[key].predict(…)."
            )
        return self._table("predict", new, type=type, exclude=_listed(exclude))

    @single_blas_thread()
    def get_prediction(
        self, new: Any = None, type: str = "response", exclude: Labels = (), *, weights: Any = None
    ) -> "GroupedPrediction | PartedPrediction":
        """As `Model.get_prediction`."""
        given: dict[str, Any] = {"type": type, "exclude": _listed(exclude)}
        if parts := parts_for(self._first._fitted, new):
            each: Any = partial(self._without_rows.get_prediction, **given)
            return PartedPrediction.of(parts, each, weights)
        return GroupedPrediction(*self._calls("get_prediction", new, weights=weights, **given))

    def parameters(self, new: Any = None, *, exclude: Labels = (), weights: Any = None) -> Any:
        """As `Model.parameters`."""
        return self._table("parameters", new, exclude=_listed(exclude), weights=weights)

    def quantile(self, new: Any, q: Any, *, exclude: Labels = (), weights: Any = None) -> Any:
        """As `Model.quantile`."""
        return self._table("quantile", new, q=q, exclude=_listed(exclude), weights=weights)

    def cdf(
        self,
        new: Any = None,
        type: str = "probability",
        *,
        exclude: Labels = (),
        weights: Any = None,
    ) -> Any:
        """As `Model.cdf`."""
        return self._table("cdf", new, type=type, exclude=_listed(exclude), weights=weights)

    def survival(self, new: Any, times: Any, *, exclude: Labels = (), weights: Any = None) -> Any:
        """As `Model.survival`."""
        return self._table("survival", new, times=times, exclude=_listed(exclude), weights=weights)

    @single_blas_thread()
    def forecast(
        self, new: Any, history: Any = None, alpha: float = 0.05, *, weights: Any = None
    ) -> pd.DataFrame:
        """As `Model.forecast`. A group with no rows in `history` goes on from its fitted rows."""
        past = None if history is None else read_table(history)
        places = {} if past is None else self._split(past, None).rows

        def ask(number: int, rows: DataTable, **arguments: Any) -> pd.DataFrame:
            own = part_of(past, places[number]) if past and number in places else None
            return self._members[number].forecast(rows, own, alpha, **arguments)

        split, found = self._answers(new, ask, weights=weights)
        if past is not None and (stale := [n for n in found if len(found[n]) and n not in places]):
            warn(
                f"history has no rows for {self._keys.listed(stale)}, so those forecasts go on "
                "from the end of the fitted rows."
            )
        return split.joined(found)

    def track(
        self, *, history: Any = None, n_jobs: int | None = None, **options: Any
    ) -> GroupedTracker:
        """A tracker for each group. `n_jobs` is as in `fit_groups`, the rest as in `Model`."""
        for name in options.keys() - (known := signature(Model.track).parameters.keys() - {"self"}):
            raise ArgumentError(f"Unknown option of track() {name!r}. {suggestion(name, known)}")
        if history is None and options.get("weights") is not None:
            raise ArgumentError("weights= are those of history=. Leave them out, or pass that too.")
        outcomes = self._attempts(_tracked, history, options, n_jobs, everywhere=True)
        trackers, failures, notes = settle(self._keys, outcomes)
        return GroupedTracker(self._keys, trackers, self._failures | failures, notes)

    def update(
        self,
        new_rows: Any,
        forget: float = 1.0,
        *,
        weights: Any = None,
        freq_weights: Any = None,
        n_jobs: int | None = None,
    ) -> "GroupedModel":
        """As `Model.update`. A group with no new rows stays as it is, and forgets nothing.

        One whose update fails keeps its model too, and has the cause in `failures`.
        """
        options = {"forget": forget, "weights": weights, "freq_weights": freq_weights}
        return self._after(Model.update, new_rows, options, n_jobs)

    def calibrate(
        self,
        held_out: Any,
        *,
        weights: Any = None,
        freq_weights: Any = None,
        n_jobs: int | None = None,
    ) -> "GroupedModel":
        """As `Model.calibrate`, on each group's own rows. Any other group stays as it is."""
        options = {"weights": weights, "freq_weights": freq_weights}
        models = self._after(Model.calibrate, held_out, options, n_jobs)
        if lacking := [j for j, m in models._members.items() if m._fitted.conformal is None]:
            warn(
                f"{len(lacking):,} of {len(self):,} groups are not calibrated, and keep their "
                f"own intervals ({self._keys.listed(lacking)}). Hold out rows of every group."
            )
        models._fitted_rows = self._fitted_rows
        return models

    def _after(
        self, method: Callable[..., Model], rows: Any, options: dict[str, Any], n_jobs: Any
    ) -> "GroupedModel":
        """With the models that `method` makes from each group's rows."""
        table = self._in_memory(rows, options)
        outcomes = self._attempts(partial(_given_rows, method), table, options, n_jobs, False)
        if not outcomes:
            raise DataError(f"{method.__name__}() has no row of any of the {self._extent}.")
        models, failures, notes = settle(self._keys, outcomes, "keep their earlier models")
        earlier = {j: cause for j, cause in self._failures.items() if j not in models}
        return GroupedModel(
            self._keys, self._members | models, earlier | failures, self._warnings | notes
        )

    def _in_memory(self, rows: Any, options: dict[str, Any]) -> DataTable:
        """Of Parquet or Dask, only the columns that the models read."""
        if (parts := read_parts(rows)) is None:
            return read_table(rows)
        for role in array_roles(options):
            check_parted_weights(options[role])
        parts.require(self.by)
        return read_table(columns_of(rows, [*self.by, *self._read(parts.names, options)]))

    def _read(self, names: Sequence[str], options: dict[str, Any]) -> list[str]:
        """Those of a table's columns that the models or the options name."""
        named = {name for name in options.values() if isinstance(name, str)}
        named.update(*(_columns(self._members[number]) for number in self._examples()))
        return [name for name in names if name in named]

    def _attempts(
        self, work: Callable[..., Any], data: Any, options: Any, n_jobs: Any, everywhere: bool
    ) -> dict[int, Outcome]:
        """`work(options, (model, rows))` for each group that has rows, or for every group."""
        check_jobs(n_jobs)
        table = read_table({} if data is None else data)
        rows = {} if data is None else self._split(table, "are ignored").rows
        arrays = row_arrays(table, options)
        for name in (names := self._read(table.names, options)):
            table.stored(name)

        def item(number: int) -> tuple[Model, Piece | None]:
            piece = Piece.of(table, names, arrays, rows[number]) if number in rows else None
            return self._members[number], piece

        shared = {name: value for name, value in options.items() if name not in arrays}
        sizes = {j: len(rows.get(j, ())) for j in (self._members if everywhere else rows)}
        return attempt_all(partial(work, shared), item, sizes, n_jobs)

    @single_blas_thread()
    def summary(self) -> GroupSummary:
        """A row for each group as `.table`, each term over the groups, and any failures."""
        return GroupSummary(self._keys, self._members, self._failures, self._warnings)

    @single_blas_thread()
    def plot(
        self,
        terms: Labels | None = None,
        *,
        groups: Any = None,
        type: str = "link",
        derivative: int = 0,
        alpha: float = 0.05,
        reference: Any = None,
        exponentiate: bool = False,
        ax: Any = None,
    ) -> "Figure":
        """A panel for each term of one input, with a curve for each of `groups`.

        By default those are all of them, or 100 that are evenly spaced. Up to eight have names and
        bands. The other arguments are those of `Model.plot`.
        """
        from nept_gam.output.group_plots import draw

        options = Options(False, type, derivative, False, False, alpha, reference, exponentiate)
        return draw(self._views(terms, groups, options), options, ax)

    @single_blas_thread()
    def plot_data(
        self,
        terms: Labels | None = None,
        *,
        groups: Any = None,
        type: str = "link",
        derivative: int = 0,
        alpha: float = 0.05,
        reference: Any = None,
        exponentiate: bool = False,
    ) -> dict[str, pd.DataFrame]:
        """The table that each panel of `plot` draws, by its title."""
        options = Options(False, type, derivative, False, False, alpha, reference, exponentiate)
        return {view.title: view.table for view in self._views(terms, groups, options)}

    def _views(self, terms: Any, groups: Any, options: Options) -> list[Any]:
        return overlaid_views(self._keys, self._chosen(groups), terms and _listed(terms), options)

    @single_blas_thread()
    def _table(self, method: str, new: Any, **arguments: Any) -> Any:
        if parts := parts_for(self._first._fitted, new):
            check_parted_weights(arguments.get("weights"))
            return parts.map(partial(self._without_rows._table, method, **arguments))
        split, found = self._calls(method, new, **arguments)
        return split.joined(found)

    def _calls(self, method: str, new: Any, **arguments: Any) -> tuple[Split, dict[int, Any]]:
        def ask(number: int, rows: DataTable | None, **own: Any) -> Any:
            return getattr(self._members[number], method)(rows, **own)

        if new is not None:
            return self._answers(new, ask, **arguments)
        if array_roles(arguments):
            raise ArgumentError("An array of weights needs the rows that it belongs to, as new=.")
        split = self._fitted_split("A call without new data")
        return split, split.each(lambda number: ask(number, None, **arguments))

    def _of_used_rows(self, ask: Callable[[Model], Any]) -> Any:
        split, models = self._fitted_split("This"), self._members
        found = split.each(lambda number: ask(models[number]))
        marks = {number: models[number]._training.frame.kept for number in found}
        rows = {
            n: split.rows[n] if kept is None else split.rows[n][kept] for n, kept in marks.items()
        }
        used = np.sort(np.concatenate(list(rows.values())))
        return replace(split, rows=rows).joined(found).iloc[used]

    def _fitted_split(self, purpose: str) -> Split:
        if self._fitted_rows is None:
            raise DataError(
                f"{purpose} needs the training rows, which models that were loaded, updated or "
                "fitted on Dask do not hold. Pass the rows to predict()."
            )
        return self._fitted_rows

    def _examples(self) -> list[int]:
        """One group for each set of columns, since a dot can choose others in each."""
        return [*{tuple(m._fitted.column_keys): n for n, m in self._members.items()}.values()]

    @property
    def _without_rows(self) -> "GroupedModel":
        models = {number: model._without_rows for number, model in self._members.items()}
        return GroupedModel(self._keys, models, self._failures, self._warnings)


@dataclass(frozen=True, eq=False)
class GroupedPrediction:
    """As `Prediction`, for the rows of all the groups."""

    _split: Split
    _parts: dict[int, Any]

    @property
    def predicted_mean(self) -> Any:
        return self._joined(lambda part: part.predicted_mean)

    @property
    def se_mean(self) -> Any:
        return self._joined(lambda part: part.se_mean)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        return self._joined(lambda part: part.summary_frame(alpha))

    def _joined(self, ask: Callable[[Any], Any]) -> Any:
        return self._split.joined(self._split.each(lambda number: ask(self._parts[number])))


def _tracked(options: dict[str, Any], item: tuple[Model, Piece | None]) -> Any:
    model, piece = item
    if piece is None:
        return model.track(**options | {"weights": None})
    return model.track(history=piece.table, **options | piece.arrays)


def _given_rows(method: Callable[..., Model], options: Any, item: tuple[Model, Piece]) -> Model:
    model, piece = item
    return method(model, piece.table, **options | piece.arrays)


def _columns(model: Model) -> set[Any]:
    """Those of the caller's table that it was fitted to."""
    fitted = model._fitted
    used = {name for each in fitted.schema.variables.values() for name in sources(each.expression)}
    return {*used, fitted.weights_name, fitted.freq_weights_name}


def _listed(labels: Labels) -> Any:
    """An iterator would serve only the first group."""
    return list(labels) if isinstance(labels, Iterator) else labels
