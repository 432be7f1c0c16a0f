"""Rating tables: each term on a grid or by level, with the error of interpolating."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nept_gam.data import read_table
from nept_gam.errors import ArgumentError, DataError, suggestion, warn
from nept_gam.export.grids import Axis, Grid, every_point
from nept_gam.export.headings import Heading, TermInputs
from nept_gam.export.look_up import FixedReader, GridReader, OffsetReader, Reader
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.parts import labels_by_part
from nept_gam.inference.prediction import Predictor, included_terms
from nept_gam.inference.significance import critical_value
from nept_gam.model.fitted import Fitted
from nept_gam.model.joint import Joint

BASE, THRESHOLDS = "Intercept", "Thresholds"
MOST_ROWS = 1_000_000  # of one table; a spreadsheet holds about as many
MOST_NUMBERS = 4  # along which a curved term is interpolated
_USUAL_ROWS, _MOST_CHOSEN_ROWS = 5000, 200_000  # that are chosen, without a tolerance and with one
_USUAL_ERRORS = 0.001, 0.01  # of a curve and of a surface: on a link with no units, or of its range
_FIRST_POINTS = 16, 8, 4, 3  # along each of one, two, three and four numbers
_FIGURES = ("estimate", "se", "lower", "upper", "factor", "factor_lower", "factor_upper", "error")


class _TooLarge(DataError):
    """A term has too many inputs or levels for a table."""


class _Made(NamedTuple):
    table: pd.DataFrame
    rule: str
    reader: Reader = FixedReader()


class Tables(dict[str, pd.DataFrame]):
    """A table for each term, by its label, as `Model.to_tables` returns them."""

    overview: pd.DataFrame
    """For each table: its predictor's `link`, its `inputs`, `rows`, largest `error` and `rule`."""

    error: float
    """The most by which the sum of one predictor's tables is off, on the link scale."""

    _fitted: Fitted
    _readers: dict[str, Reader]

    def look_up(self, data: Any) -> pd.DataFrame:
        """Each table's `estimate` for each row of `data`. One predictor's add up to its link.

        It reads the tables as they are now, so an estimate may be rounded or capped first.
        """
        rows = self._fitted.table(data)
        found = {
            label: reader.read(label, self[label].sort_index().estimate.to_numpy(float), rows)
            for label, reader in self._readers.items()
            if label in self
        }
        return pd.DataFrame(found, rows.index)

    def __repr__(self) -> str:
        overview = self.overview.drop(columns="rule").rename_axis(None)
        return (
            f"{len(self):,} rating tables, whose sum is off by at most {self.error:.2g} on the "
            f"link scale.\n\n{overview.to_string(formatters={'error': '{:.2g}'.format})}"
        )

    def to_frame(self) -> pd.DataFrame:
        """All of them in one, for a single file: `term`, every input, and then the figures."""
        kinds = {
            label: dict.fromkeys(t.select_dtypes(["integer", "bool"]), object)
            for label, t in self.items()
        }
        whole = pd.concat({label: table.astype(kinds[label]) for label, table in self.items()})
        figures = [name for name in _FIGURES if name in whole]
        whole = whole[[*whole.columns.drop(figures), *figures]]
        whole.insert(0, "term", whole.index.get_level_values(0))
        return whole.reset_index(drop=True)


@dataclass(frozen=True)
class Choices:
    grid: Mapping[str, Any] | None
    tolerance: float | None
    reference: Mapping[str, Any] | None
    alpha: float
    used: dict[str, set[str]] = field(default_factory=lambda: {"grid": set(), "reference": set()})

    def __post_init__(self) -> None:
        for name, example in (("grid", '{"age": range(18, 91)}'), ("reference", '{"age": 40}')):
            if not isinstance(given := getattr(self, name), Mapping | None):
                raise ArgumentError(f"{name} takes a dict such as {example}, not {given!r}.")
            for key in (key for key, value in (given or {}).items() if value is None):
                raise ArgumentError(f"{name}: give {key!r} a value, or leave it out.")
        value = self.tolerance
        if value is not None and (
            isinstance(value, bool) or not (isinstance(value, Real) and 0 < value < math.inf)
        ):
            raise ArgumentError(
                f"tolerance must be a number above 0, such as 0.001, not {value!r}."
            )

    def given(self, argument: str, name: str) -> Any:
        self.used[argument].add(name)
        return (getattr(self, argument) or {}).get(name)

    def refuse_unused(self) -> None:
        causes = {
            "grid": "no table has the input",
            "reference": "no table that can have a base level has the input",
        }
        for argument, used in self.used.items():
            for name in (name for name in getattr(self, argument) or () if name not in used):
                raise ArgumentError(
                    f"{argument}: {causes[argument]} {name!r}. {suggestion(name, sorted(used))}"
                )


def tables_of(
    parts: Sequence[Analysis], joint: Joint | None, exclude: Any, choices: Choices
) -> Tables:
    tables, rows, errors, notes = Tables(), {}, [], []
    tables._fitted, tables._readers = parts[0]._fitted, {}
    is_cut = joint is not None and joint.family.has_thresholds
    for part, own in zip(parts, labels_by_part([p._fitted for p in parts], exclude), strict=True):
        tariff = _Tariff(part, joint.typical if joint else None, own, choices)
        for label, (table, rule, reader) in tariff.tables():
            if (label := part._fitted.prefix + label) in tables or (is_cut and label == THRESHOLDS):
                raise ArgumentError(f"Two tables would be named {label!r}. Give a term a name=.")
            tables[label] = table
            tables._readers[label] = reader
            inputs, error = (
                [name for name in table if name not in _FIGURES],
                float(table["error"].max()),
            )
            rows[label] = part._fitted.family.link.name, ", ".join(inputs), len(table), error, rule
        errors.append(tariff.error)
        notes += tariff.notes
    choices.refuse_unused()
    if joint is not None and is_cut:
        family: Any = joint.family
        cuts = {"class": list(family.outcome_names[:-1]), "threshold": np.r_[0, family.cuts]}
        tables[THRESHOLDS] = pd.DataFrame(cuts)
        rule = (
            "The chance of this class or a lower one is the inverse link of threshold less the sum."
        )
        rows[THRESHOLDS] = family.link.name, "class", len(cuts["class"]), 0.0, rule
    for note in notes:
        warn(note)
    tables.overview = pd.DataFrame(
        [*rows.values()],
        pd.Index([*rows], name="term"),
        ["link", "inputs", "rows", "error", "rule"],
    )
    tables.error = max(errors)
    return tables


class _Tariff:
    """The tables of one predictor. Classes with one formula are tamed as a `typical` one is."""

    def __init__(
        self, part: Analysis, typical: Fitted | None, exclude: Any, choices: Choices
    ) -> None:
        self.part, self.fitted, self.typical, self.choices = part, part._fitted, typical, choices
        self.terms, self.reach = (
            included_terms(self.fitted, exclude),
            critical_value(self.fitted, choices.alpha),
        )
        self.error = 0.0  # of the sum, in which a row meets one level of a `by`, and every lag
        self.notes: list[str] = []
        self._bases: dict[str, float] = {}

    def tables(self) -> list[tuple[str, _Made]]:
        """Each with its label."""
        fitted, found = self.fitted, []
        base, written = (
            np.zeros(fitted.design.size),
            [t for t in self.terms if t not in fitted.flag_owners],
        )
        for position, group in groupby(written, lambda term: term.block):
            if not position:
                base += Predictor.on_columns(fitted, group, {"": np.zeros(1)}).dense()[0]
                continue
            every = [TermInputs(fitted, term) for term in group]
            try:
                axes = list(map(self._axes, every))
                shift = self._shift(every)
                made = [self._term_table(*pair, shift) for pair in zip(every, axes, strict=True)]
                base += 0 if shift is None else shift
            except DataError as error:  # an expression may fail between the fitted values
                given = {*(self.choices.grid or ()), *(self.choices.reference or ())}
                if not isinstance(error, _TooLarge) and given & {h.name for h in every[0].headings}:
                    raise ArgumentError(
                        f"A value in grid or reference cannot be used. {error}"
                    ) from None
                made = [self._untabulated(each, str(error)) for each in every]
            found += [(each.term.label, own) for each, own in zip(every, made, strict=True)]
            repeats = lags.last - lags.first + 1 if (lags := every[0].lags) else 1
            self.error += repeats * max(float(own.table["error"].max()) for own in made)
        posterior = fitted.posterior
        table = self._frame(
            {}, base[None] @ posterior.beta, posterior.covariance.variances(base[None]), 0.0
        )
        rule = "Start from this."
        if (ends := (self.typical or fitted).domain.fitted_range) and fitted.design.smooths:
            rule += (
                f" predict() may draw back a sum that, before any offset, is outside {ends[0]:.4g} "
                f"to {ends[1]:.4g}, and an input that has left a near-copy. Tables do neither."
            )
        return [(BASE, _Made(table, rule)), *found, *self._offsets()]

    def _offsets(self) -> Iterator[tuple[str, _Made]]:
        for key in self.fitted.offset_keys:
            variable = self.fitted.variable(key)
            name, ends = variable.expression.name, np.unique([variable.low, variable.high])
            rule = f"Add {name} itself, whatever its value."
            if self.fitted.family.link.name == "log" and variable.expression.operation == "log":
                rule += f" That multiplies the mean by {variable.expression.arguments[0].name}."
            table = self._frame({name: ends}, ends, 0 * ends, 0.0)
            yield f"offset({name})", _Made(table, rule, OffsetReader(self.fitted, key))

    def _axes(self, inputs: TermInputs) -> list[Axis]:
        choices, count = self.choices, sum(not each.variable.levels for each in inputs.headings)
        if inputs.term.is_smooth and count > MOST_NUMBERS:
            raise _TooLarge(
                f"It has {count} numeric inputs, and a table has at most {MOST_NUMBERS}."
            )
        inputs.knowing(self.part._support(inputs.term))
        first = _FIRST_POINTS[count - 1] if count <= MOST_NUMBERS else 1
        for lists_whole in (choices.tolerance is None, False):
            axes = [
                h.axis(choices.given("grid", h.name), first, lists_whole) for h in inputs.headings
            ]
            if (size := math.prod(axis.size for axis in axes)) <= 4 * _USUAL_ROWS:
                break
        if size > MOST_ROWS:
            raise _TooLarge(f"Its table would have {size:,} rows, over the limit of {MOST_ROWS:,}.")
        return axes

    def _shift(self, every: Sequence[TermInputs]) -> np.ndarray | None:
        """The row of the model matrix that moves from these tables to the base.

        A random effect keeps its zero, which is what a new group gets.
        """
        inputs, reference = every[0], self.choices.reference
        block, is_named = inputs.block, [each.name in (reference or ()) for each in inputs.headings]
        is_random = any(
            not (self.fitted.variable(key).is_map and any(is_named)) for key in block.group_keys
        )
        if reference is None or is_random or inputs.lags or len(every) < block.by_levels:
            return None
        point = [np.array([self._base(each)]) for each in inputs.headings]
        for heading, value in zip(inputs.headings, point, strict=True):
            inputs = inputs if heading.level is None else every[int(value[0])]
        return self._predictor(inputs, point).dense()[0]

    def _base(self, heading: Heading) -> float:
        """Its value in the base risk, which is the same in every table."""
        choices, expression = self.choices, heading.variable.expression
        if heading.name not in self._bases:
            given, names = choices.given("reference", heading.name), expression.columns
            if given is not None:
                value = heading.coded([given], "reference")[0]
            elif set(names) <= set(choices.reference or ()):
                data = read_table({name: [choices.given("reference", name)] for name in names})
                coded = self.fitted.schema.encode(data, [expression.key]).columns[expression.key]
                value = heading.coded(
                    heading.decoded(1.0 * coded) if len(coded) else [None], "reference"
                )[0]
            else:
                value = heading.usual
            self._bases[heading.name] = float(value)
        return self._bases[heading.name]

    def _predictor(
        self, inputs: TermInputs, values: Sequence[np.ndarray], fitted: Fitted | None = None
    ) -> Predictor:
        """A row whose `by` is missing is in one level's table, but may draw on every level."""
        has_gaps = any(each.had_gaps and each.level is not None for each in inputs.headings)
        own = {inputs.term, *self.fitted.flag_terms_of(inputs.term)}
        terms = [t for t in self.terms if t in own or (has_gaps and t.block == inputs.term.block)]
        if fitted is not None:
            terms = [fitted.design.terms[self.fitted.design.terms.index(term)] for term in terms]
        return Predictor.on_columns(fitted or self.fitted, terms, inputs.columns(values))

    def _term_table(self, inputs: TermInputs, axes: list[Axis], shift: np.ndarray | None) -> _Made:
        posterior, headings = self.fitted.posterior, inputs.headings
        bases = [np.nan if shift is None else self._base(each) for each in headings]
        for j, (axis, value) in enumerate(zip(axes, bases, strict=True)):
            if axis.is_free and axis.points[0] < value < axis.points[-1]:
                axes[j] = replace(axis, points=np.union1d(axis.points, value))

        def function(values: Sequence[np.ndarray]) -> np.ndarray:
            return self._predictor(inputs, values, self.typical).values(posterior.beta)

        grid = self._refined(Grid.of(function, axes)).pruned(bases)
        errors, points, estimates = (
            grid.errors().ravel(),
            every_point(grid.axes),
            grid.values.ravel(),
        )
        if (tolerance := self.choices.tolerance) is not None and errors.max() > tolerance:
            self.notes.append(
                f"The table of {self.fitted.prefix}{inputs.term.label} is off by up to "
                f"{errors.max():.3g}, which is over tolerance={tolerance:g}. The term jumps, or "
                f"its grid was given, or it would need over {_MOST_CHOSEN_ROWS:,} rows. The "
                "column 'error' shows where."
            )
        predictor = self._predictor(inputs, points)
        variances = predictor.values_and_errors()[1] ** 2
        if shift is not None:
            pulled = posterior.covariance.times(shift[None])[0]
            variances += shift @ pulled - 2 * predictor.values(pulled)
            is_other = np.any([x != value for x, value in zip(points, bases, strict=True)], axis=0)
            estimates, variances = (
                np.where(is_other, x, 0.0) for x in (estimates - shift @ posterior.beta, variances)
            )
        columns = {
            k: v for each, x in zip(headings, points, strict=True) for k, v in each.shown(x).items()
        }
        table = self._frame(columns, estimates, variances, errors)
        return _Made(table, _rule(inputs, grid.axes), GridReader(inputs, grid.axes))

    def _refined(self, grid: Grid) -> Grid:
        if self.choices.tolerance is not None:
            return grid.refined(self.choices.tolerance, _MOST_CHOSEN_ROWS)
        share = _USUAL_ERRORS[sum(axis.is_interpolated for axis in grid.axes) > 1]
        unit = (
            1.0
            if self.fitted.family.link.is_unitless
            else np.ptp(grid.values) + 1e-9 * abs(grid.values).max()
        )
        return grid.refined(
            share * unit, max(_USUAL_ROWS, min(4 * grid.values.size, _MOST_CHOSEN_ROWS))
        )

    def _untabulated(self, inputs: TermInputs, cause: str) -> _Made:
        label, nothing = self.fitted.prefix + inputs.term.label, np.full(1, np.nan)
        self.notes.append(
            f"{label} cannot be tabulated, so its table holds only NaN. {cause} to_onnx() gives "
            f"the whole predictor, and exclude={label!r} gives the tables of the rest."
        )
        columns = {each.name: nothing for each in inputs.headings}
        return _Made(self._frame(columns, nothing, nothing, np.inf), f"Not tabulated. {cause}")

    def _frame(
        self, inputs: Mapping[str, Any], estimates: np.ndarray, variances: np.ndarray, errors: Any
    ) -> pd.DataFrame:
        se = np.sqrt(np.maximum(variances, 0))
        ends = [estimates - self.reach * se, estimates + self.reach * se]
        figures = [estimates, se, *ends]
        if self.fitted.family.link.name == "log":
            with np.errstate(over="ignore"):
                figures += map(np.exp, (estimates, *ends))
        named = {
            f"{name} (input)" if name in (*_FIGURES, "term") else name: x
            for name, x in inputs.items()
        }
        return pd.DataFrame(named | dict(zip(_FIGURES, figures, strict=False)) | {"error": errors})


def _rule(inputs: TermInputs, axes: Sequence[Axis]) -> str:
    """How the table is read, in sentences."""
    pairs = list(zip(inputs.headings, axes, strict=True))
    numbers = " and ".join(each.name for each, axis in pairs if axis.is_number)
    sentences = [
        f"Interpolate the estimate along {numbers}, and add it." if numbers else "Add the estimate."
    ]
    for each, axis in pairs:
        if each.level is not None:
            sentences.append(f"Other levels of {each.name} add 0.")
        elif each.variable.expression.key in inputs.block.group_keys and not each.variable.is_map:
            sentences.append(f"A new level of {each.name} adds 0.")
        if each.cycle is not None:
            unit = " seconds" * (each.variable.kind != "numeric")
            sentences.append(f"It repeats along {each.name} every {each.cycle.period:.10g}{unit}.")
        if axis.has_gap:
            sentences.append(f"The rows with no {each.name} are for a missing value.")
        elif each.had_gaps and each.column is None:
            sentences.append(f"It does not cover a missing {each.name}.")
    if inputs.lags:
        sentences.append(
            "Do so for each lag, with the value that many steps before. The errors add too."
        )
    return " ".join(sentences)
