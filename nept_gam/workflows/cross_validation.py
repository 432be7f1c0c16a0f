"""Cross-validation, in which each row is predicted by a fit that has seen nothing of its fold."""

import re
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from typing import Any, Self

import numpy as np
import pandas as pd

from nept_gam.api.arguments import FitOptions, check_keywords, split_formulas
from nept_gam.api.fit import fit
from nept_gam.api.lag_reading import has_lags
from nept_gam.api.mgcv_cox import with_surv
from nept_gam.api.model import Model
from nept_gam.api.reading import Observations, read_observations
from nept_gam.api.series_request import is_whole
from nept_gam.backends import HOST, single_blas_thread
from nept_gam.data import DataTable, read_table
from nept_gam.data.column import TIMES, Column
from nept_gam.data.dates import to_times
from nept_gam.data.keys import COPIES, RESPONSE, WEIGHTS
from nept_gam.data.variable import optional_references
from nept_gam.effects.registry import dot_meanings, effect_names
from nept_gam.errors import ArgumentError, DataError, FormulaError, held_warnings, warn
from nept_gam.families import resolve_family
from nept_gam.formula import parse_formula
from nept_gam.inference.held_out import (
    Given,
    HeldOut,
    clusters_of,
    rows_named,
    warn_of_infinite_losses,
)
from nept_gam.inference.significance import check_alpha
from nept_gam.workflows import folds as dealing
from nept_gam.workflows.cross_validated import CrossValidation
from nept_gam.workflows.fold_rows import on_shared_risk_sets, over_all_classes, with_known_levels

_MOST_FOLDS = 10_000  # each is a fit
_ROW_OPTIONS = ("weights", "freq_weights", "cluster")  # of fit(), which may be arrays
_USE_BACKTEST = (
    "Random folds of a time series let the future into the fit, so use nept_gam.backtest(formula, "
    "data, time=, horizon=, groups=). In cross_validate, groups= only keeps clusters in one fold."
)
_FIGURE = re.compile(r"(?<![\w.])[-+]?\d[\d,.]*(e[-+]?\d+)?")

Unseen = list[tuple[str, np.ndarray]]
"""A factor's name, with the positions of rows whose level a fit has not seen."""


@single_blas_thread()
def cross_validate(
    formula: Any,
    data: Any,
    folds: Any = 5,
    groups: Any = None,
    *,
    seed: int = 0,
    alpha: float | None = 0.05,
    **options: Any,
) -> CrossValidation:
    """Fit the model without each fold in turn, and score it on that fold.

    Args:
        formula: As in `fit`.
        data: A table in memory.
        folds: Their number, or each row's fold as a column's name or an array.
        groups: A column's name or an array. Rows with the same value stay in one fold.
        seed: Chooses the folds.
        alpha: As in `Model.score`.
        options: Passed to `fit`, such as `family` and `weights`.
    """
    check_keywords(options, tuple(signature(fit).parameters))
    if alpha is not None:
        check_alpha(alpha)
    if not is_whole(seed) or not 0 <= seed < 1 << 32:
        raise ArgumentError(f"seed must be a whole number from 0 to 2³² − 1, not {seed!r}.")
    for name in (name for name in ("time", "ar") if options.get(name) is not None):
        raise ArgumentError(f"cross_validate does not take {name}=. {_USE_BACKTEST}")
    whole = read_table(data)
    with held_warnings() as notes:
        task = _Task.of(formula, whole, options, [folds, groups])
    for note in notes:
        warn(note)
    task, codes, labels = _assigned(task, whole, folds, groups, seed)
    clusters = clusters_of(whole, options.get("cluster") if groups is None else groups, None)
    parts, fold_notes, far_notes, unseen = [], [], [], []
    for position, label in enumerate(labels.tolist()):
        try:
            with held_warnings() as own:
                model = task.fitted_on(np.flatnonzero(codes != position))
            fold_notes.append([note for note in own if note not in notes])
            with held_warnings() as far:  # as a fold's extremes often are
                rows, levels = task.scored(model, np.flatnonzero(codes == position), alpha)
        except (DataError, FormulaError) as error:
            raise type(error)(f"In the fit that leaves out fold {label!r}: {error}") from None
        parts.append(rows.with_figures({k: x[rows.figures["place"]] for k, x in clusters.items()}))
        far_notes.append(far)
        unseen += levels
    found = CrossValidation.of(parts, labels, whole.index, task.observed.counts)
    _warn_once(fold_notes)
    _warn_of_unseen(unseen, whole.index)
    _warn_of_ruling_row(found._rows, far_notes, whole.index)
    warn_of_infinite_losses(found._rows, whole.index[found._rows.figures["place"]])
    return found


@dataclass(frozen=True, eq=False)
class _Task:
    """All the rows are read once, to find the usable ones. No fit gets anything else of that."""

    formula: Any
    table: DataTable
    options: dict[str, Any]  # with any arrays as columns
    observed: Observations
    rows: np.ndarray  # the positions of the usable ones; a row of counts has one for each fold
    columns: dict[str, np.ndarray]  # coded, at those positions

    @classmethod
    def of(cls, formula: Any, table: DataTable, options: dict[str, Any], roles: list[Any]) -> Self:
        """A dot in a formula leaves out the columns that have one of the `roles`."""
        family, objects = options.get("family", "gaussian"), options.get("objects")
        options = options | {
            name: table.lined_up(name, options[name])
            for name in _ROW_OPTIONS
            if not isinstance(options.get(name), str | None)
        }
        formula, options["weights"] = with_surv(formula, family, options.get("weights"))
        scale_formula, missing = options.get("scale_formula"), options.get("missing", "drop")
        first, later, resolved = split_formulas(formula, scale_formula, resolve_family(family))
        given = options["weights"], options.get("freq_weights"), "reml", False, missing
        reading = FitOptions(resolved, *given, "auto", "cpu", later, None, objects=objects)
        _refuse_lags([first, *later], table, objects)
        names = [each for name in _ROW_OPTIONS if isinstance(each := options.get(name), str)]
        table = _without_unnamed(table, roles, " ".join([first, *later, *names]))
        observed = read_observations(first, table, reading, HOST)
        kept = observed.training.frame.kept
        rows = np.arange(len(table)) if kept is None else np.flatnonzero(kept)
        return cls(formula, table, options, observed, rows, observed.training.columns)

    def options_at(self, chosen: np.ndarray) -> dict[str, Any]:
        """`chosen` are positions in `rows`, here and below."""
        pairs, rows = self.options.items(), self.rows[chosen]
        found = {name: own.at(rows) if isinstance(own, Column) else own for name, own in pairs}
        if len(self.rows) > len(self.observed.training.frame):
            found["freq_weights"] = self.columns[COPIES][chosen]
        return found

    def fitted_on(self, chosen: np.ndarray) -> Model:
        with optional_references():
            return fit(self.formula, self.table.take(self.rows[chosen]), **self.options_at(chosen))

    def scored(self, model: Model, held: np.ndarray, alpha: float | None) -> tuple[HeldOut, Unseen]:
        """The `held` rows, and those among them of a level that the model lacks."""
        rows, given = self.rows[held], self.options_at(held)
        table, lacking = with_known_levels(model, self.table, rows, np.delete(self.rows, held))
        found = model._held_out_table(
            table, Given(given.get("weights"), given.get("freq_weights")), alpha
        )
        found.require_rows()
        places, fitted = found.figures["place"], model._fitted
        found = found.with_figures({"place": rows[places]})
        own = {key: self.columns[key][held[places]] for key in fitted.response_keys}
        if model.family.takes_labels:
            ((key, y),) = own.items()
            lacks_class = lacking.pop(key, np.zeros(len(rows), bool))[places]
            found = over_all_classes(found, self.observed.family, y, lacks_class)
        if model.family.has_risk_sets:
            found = on_shared_risk_sets(found, model, own)
        names = {key: fitted.variable(key).expression.name for key in lacking}
        return found, [(names[key], rows[marks]) for key, marks in lacking.items()]


def _refuse_lags(texts: list[str], table: DataTable, objects: Any) -> None:
    parse = partial(parse_formula, columns=table.names, effect_names=effect_names())
    with held_warnings():  # the reading gives them
        first = parse(texts[0], dots=dot_meanings(), objects=objects)
        later = partial(parse, response=first.response, dots=dot_meanings(), objects=objects)
        if has_lags([first, *map(later, texts[1:])]):
            raise ArgumentError(f"cross_validate does not take lags. {_USE_BACKTEST}")


def _without_unnamed(table: DataTable, roles: list[Any], text: str) -> DataTable:
    names = [name for name in roles if isinstance(name, str)]
    hidden = [n for n in names if not re.search(rf"(?<![\w.]){re.escape(n)}(?![\w.])", text)]
    kept = [name for name in table.names if name not in hidden]
    return DataTable(kept, table.stored, len(table), table.index) if hidden else table


def _assigned(
    task: _Task, table: DataTable, folds: Any, groups: Any, seed: int
) -> tuple[_Task, np.ndarray, pd.Index]:
    """The task, the fold of each of its rows as a position, and the folds' labels."""
    members = None if groups is None else _labelled("groups", groups, table, task.rows)
    if isinstance(folds, str) or np.iterable(folds):
        codes, labels = _labelled("folds", folds, table, task.rows)
        _check_count(len(labels), "folds= has")
        if members is not None:
            spans = pd.Series(codes).groupby(members[0]).nunique().to_numpy()
            for group in members[1][spans > 1].tolist():
                raise DataError(
                    f"folds= parts the rows of the group {group!r}. Give each group one fold, or "
                    "give folds= as a number."
                )
        return task, codes, labels
    if not is_whole(folds):
        raise ArgumentError(
            f"folds must be a whole number, or each row's fold as a column's name or an array; "
            f"not {repr(folds)[:60]}."
        )
    _check_count(folds, "folds= asks for")
    columns, labels = task.columns, pd.RangeIndex(folds)
    family, y = task.observed.family, columns[RESPONSE]
    strata, copies = dealing.strata_of(family, y), columns.get(COPIES, np.ones(len(y)))
    if members is not None:
        _check_enough(folds, len(members[1]), "groups")
        return task, dealing.deal_groups(members[0], strata, copies, folds, seed), labels
    response = task.observed.formulas[0].response
    own = [*(part.key for part in response), WEIGHTS, COPIES]
    others = dealing.identities(table, task.rows, [n for part in response for n in part.columns])
    order = dealing.shuffled(others, [columns[key] for key in own if key in columns], seed)
    inputs = [columns[key] for key in task.observed.column_keys.values()]
    is_discrete = family.is_count or family.has_trials or family.takes_labels
    if COPIES in columns and is_discrete and dealing.is_tallied(inputs, y, copies):
        pieces = dealing.deal_copies(order, copies, folds, seed)
        if pieces.any(axis=0).all():
            rows, codes = np.nonzero(pieces)
            columns = {key: each[rows] for key, each in columns.items()}
            columns[COPIES] = pieces[rows, codes]
            return replace(task, rows=task.rows[rows], columns=columns), codes, labels
    _check_enough(folds, len(y), "usable rows")
    return task, dealing.deal_rows(order, strata, folds), labels


def _check_enough(folds: int, count: int, kind: str) -> None:
    if count < folds:
        raise DataError(f"folds={folds} needs at least as many {kind}, and there are {count:,}.")


def _check_count(count: int, start: str) -> None:
    if not 2 <= count <= _MOST_FOLDS:
        raise ArgumentError(
            f"{start} {count:,}, and there must be from 2 to {_MOST_FOLDS:,} folds."
        )


def _labelled(
    role: str, given: Any, table: DataTable, rows: np.ndarray
) -> tuple[np.ndarray, pd.Index]:
    """Each of those rows' position among the sorted labels, and the labels."""
    column = (table.column(given) if isinstance(given, str) else table.read(role, given)).at(rows)
    if column.missing is not None:
        row = table.index[rows[column.missing]].tolist()[0]
        raise DataError(f"{role}= has no value in row {row!r}. Give it one, or drop the row.")
    codes, values = column.distinct()
    ranks, labels = pd.factorize(pd.Index(values), sort=True)
    return ranks[codes], to_times(
        labels, column.kind, column.zone
    ) if column.kind in TIMES else labels


def _warn_once(fold_notes: list[list[str]]) -> None:
    """Warnings that differ only in their figures are one."""
    found: dict[str, dict[int, str]] = {}
    for fold, notes in enumerate(fold_notes):
        for note in notes:
            found.setdefault(_FIGURE.sub("", note), {}).setdefault(fold, note)
    for own in found.values():
        warn(f"In {len(own)} of {len(fold_notes)} folds: {next(iter(own.values()))}")


def _warn_of_ruling_row(rows: HeldOut, far_notes: list[list[str]], index: pd.Index) -> None:
    """Extrapolation is told of only where one row outweighs all the rest."""
    figures = rows.figures
    losses = figures["deviance"] if "deviance" in figures else figures["rate"] * figures["exposure"]
    losses = abs(rows.columns[COPIES] * losses)
    worst = int(losses.argmax())
    notes = [own for own in far_notes[figures["fold"][worst]] if own.startswith("Extrapolating")]
    if notes and losses[worst] > np.delete(losses, worst).sum():
        warn(
            f"The scores rest mostly on {rows_named(index[figures['place'][[worst]]])}. Check that "
            f"row for a wrong value, or cap or transform the input. In its fold: {notes[0]}"
        )


def _warn_of_unseen(unseen: Unseen, index: pd.Index) -> None:
    if unseen:
        rows = np.unique(np.concatenate([own for _, own in unseen]))
        names = ", ".join(dict.fromkeys(repr(name) for name, _ in unseen))
        warn(
            f"A level of {names} occurs in one fold alone. The commonest level stands in for it "
            f"in the prediction and the scores of {rows_named(index[rows])}. Merge the rare "
            "levels, or make the factor a random effect."
        )
