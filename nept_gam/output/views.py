"""What each panel of a plot shows, as tables. Nothing here draws."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.backends import HOST
from nept_gam.data import Variable
from nept_gam.data.keys import OFFSET, RESPONSE
from nept_gam.data.variable import flags_of
from nept_gam.design.departures import is_departure
from nept_gam.design.terms import Term
from nept_gam.effects.correlated_effect import CorrelatedEffect
from nept_gam.effects.mapped import MappedEffect
from nept_gam.effects.markov_field import MarkovField
from nept_gam.effects.regions import Outlines
from nept_gam.errors import ArgumentError, check_choice, check_flag
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.curves import Columns, Curve, default_grid, grid_over
from nept_gam.inference.dependence import contrast
from nept_gam.inference.lag_surface import distributed_lag
from nept_gam.inference.parts import labels_by_part
from nept_gam.inference.prediction import inverse_link
from nept_gam.inference.significance import check_alpha
from nept_gam.inference.support import Support, plain_keys
from nept_gam.output.labels import input_value, level_name, shared_label, together
from nept_gam.output.planes import plane_of
from nept_gam.output.response_scale import ResponseScale

MOST_NAMED_CURVES = 8  # as many as there are colours
_MOST_CURVES = 100  # more only darken the panel
_MOST_SLICES = 12  # of one term: three or four rows of panels
_PAIR_CANDIDATES = 6  # the strongest inputs; each of their 15 pairs costs a surface
_MAP_QUANTILES = (0.1, 0.5, 0.9)  # of the input along which a plane changes: a row of panels
_MOST_MAPS = 6  # of a factor's levels: two rows of panels
_NEAR_CELLS = 3  # of a `Support`, which are a tenth of the range
_RESIDUAL_ROWS = 5_000  # more only darken the cloud
_FIGURES = ["estimate", "se", "lower", "upper"]


@dataclass(frozen=True)
class Options:
    residuals: bool = False
    type: str = "link"
    derivative: int = 0
    simultaneous: bool = False
    uncertainty: bool = False
    alpha: float = 0.05

    def __post_init__(self) -> None:
        check_choice("type", self.type, ("link", "response"))
        check_alpha(self.alpha)
        check_flag("residuals", self.residuals)
        check_flag("simultaneous", self.simultaneous)
        check_flag("uncertainty", self.uncertainty)
        if isinstance(self.derivative, bool) or self.derivative not in (0, 1, 2):
            raise ArgumentError(f"derivative must be 0, 1 or 2, not {self.derivative!r}.")
        if self.derivative and self.residuals:
            raise ArgumentError("A derivative has no residuals. Leave out one of the two.")
        if self.type == "response" and (self.derivative or self.simultaneous):
            raise ArgumentError(
                'Derivatives and simultaneous bands are on the link scale. Use type="link".'
            )


@dataclass(frozen=True, eq=False)
class Layer:
    """One term over a grid. `columns` holds the coded inputs of the rows of `table`."""

    term: Term
    level: str
    support: Support
    columns: Columns
    table: pd.DataFrame
    near: np.ndarray  # which rows lie near the data
    residuals: tuple[Columns, np.ndarray] | None
    missing: pd.DataFrame | None = None  # one more row of `table`, where its one input is missing

    @property
    def shown(self) -> pd.DataFrame:
        table = self.table[self.near]
        if self.missing is None:
            return table
        return pd.concat([table, self.missing.dropna(axis=1)], ignore_index=True)


@dataclass(frozen=True, eq=False)
class View:
    """One panel. `keys` are the inputs that vary, with numbers first."""

    kind: str  # "curves", "points", "surface" or "errors"
    title: str
    keys: Sequence[str]
    variables: Sequence[Variable]
    layers: Sequence[Layer]
    quantity: str
    is_random: bool
    by: str = ""
    notes: Sequence[str] = ()
    omissions: Sequence[str] = ()  # those of `notes` that say what the panel leaves out
    span: Sequence[float] = ()  # values that the vertical axis, or the colours, must cover
    part: int = 0  # the position of its formula
    as_points: bool = False  # the first input is a number that takes only a few values
    level_count: int = 0  # of `by` or of the groups, if only some are shown
    outlines: Outlines | None = None  # of the levels of its one input, if those can be drawn
    neutral: float = 0.0  # the value on the link scale that means no effect; 1 for a ratio

    @property
    def table(self) -> pd.DataFrame:
        parts = [layer.shown for layer in self.layers]
        if not self.by:
            return parts[0].reset_index(drop=True)
        levels = [layer.level for layer in self.layers]
        return pd.concat(parts, keys=levels, names=[self.by, None]).droplevel(1)


def views(model: Analysis, labels: Any, options: Options) -> Iterator[View]:
    """A panel or more for each term. By default, effects come first and each formula in turn."""
    parts = model._parts
    each = labels_by_part([part._fitted for part in parts], labels)
    for k, (part, own) in enumerate(zip(parts, each, strict=True)):
        prefix, link = part._fitted.prefix, part.family.link.name
        name = "sd" if part is model.scale_model else prefix.removesuffix(": ")
        name = f" on {name}" if link == "identity" else f" on {link} {name}"
        if model.family.takes_labels and prefix:
            name = f" on log odds against {model._joint.family.outcome_names[0]}"
        for view in _views_of_part(part, own, options, "Partial effect" + name * bool(prefix)):
            yield replace(view, title=prefix + view.title, part=k)


def _views_of_part(
    model: Analysis, labels: Any, options: Options, effect_name: str = "Partial effect"
) -> Iterator[View]:
    """`effect_name` labels the axis of a term's own value on the link scale."""
    fitted = model._fitted
    if labels is None:
        terms = sorted(fitted.written_terms, key=lambda term: not term.is_smooth)
    else:
        terms = fitted.terms_named(labels, "terms")
    builder = _ViewBuilder(model, options, effect_name)
    for group in together(terms):
        found = builder.views(group)
        if labels is not None and not found:
            raise ArgumentError(f"{group[0].label} has no numeric input to differentiate along.")
        for view in found:
            yield view
            if options.uncertainty and (view.kind == "surface" or view.outlines):
                yield replace(view, kind="errors", title=f"{view.title}: standard error")


def _near(support: Support, keys: list[str], columns: Columns, are_curves: bool) -> np.ndarray:
    near = np.ones(len(columns[keys[0]]), bool)
    for a, b in combinations(keys, 2) if support.occupied else ():
        near &= support.is_near(a, columns[a], b, columns[b])
    if len(keys) == 2 and are_curves:
        # A group's curve runs unbroken from its first row to its last.
        rows = near.reshape(len(np.unique(columns[keys[1]])), -1)
        near = ((rows.cumsum(axis=1) > 0) & (rows[:, ::-1].cumsum(axis=1) > 0)[:, ::-1]).ravel()
    return near


def _measured_from(origin: float, key: str, layer: Layer) -> Layer:
    """A line b x as b (x - origin). The origin is the lowest x, and none is zero."""
    table, x = layer.table.copy(), layer.columns[key]
    table[_FIGURES] = table[_FIGURES].to_numpy() * ((x - origin) / x)[:, None]
    table["se"], table[["lower", "upper"]] = table.se.abs(), np.sort(table[["lower", "upper"]])
    if layer.residuals is None:
        return replace(layer, table=table)
    columns, values, shifts = *layer.residuals, layer.table.estimate.to_numpy() * origin / x
    # Each row is shifted as the line of its own level is.
    is_own = np.ones((len(values), len(x)), bool)
    for factor in columns.keys() - {key}:
        is_own &= columns[factor][:, None] == layer.columns[factor]
    places = is_own.argmax(axis=1)
    return replace(layer, table=table, residuals=(columns, values - shifts[places]))


class _ViewBuilder:
    def __init__(self, model: Analysis, options: Options, effect_name: str) -> None:
        self.effect_name = effect_name
        self.held: dict[str, Any] = {}  # inputs that are at these values, not at typical ones
        self.model, self.fitted, self.options = model, model._fitted, options
        self.response = ResponseScale(model)
        if options.residuals:
            self.training = model._rows("plot(residuals=True)")

    def views(self, terms: list[Term]) -> list[View]:
        keys = plain_keys(self.fitted, terms[0])
        pair = self._map_keys(terms[0], keys)
        if len(keys) <= 2 or not any(map(self._is_number, keys)):
            return self._over(terms, pair or keys)
        if pair and not self.options.derivative:
            return self._maps(terms, keys, pair)
        block = self.fitted.design.blocks[terms[0].block]
        if isinstance(block.source, CorrelatedEffect):
            pairs = ([key, *block.group_keys] for key in keys if key not in block.group_keys)
            return [view for own in pairs for view in self._over(terms, own)]
        ranked = self._ranked(terms[0], keys)
        shown = ranked[:_MOST_SLICES]
        notes = [f"the {len(shown)} strongest of {len(keys)} inputs"] * (len(shown) < len(keys))
        varied = [[key] for key in keys if key in shown]
        if not self.options.derivative:
            varied.append(self._strongest_pair(terms[0], keys, ranked[:_PAIR_CANDIDATES]))
        found = [view for part in varied for view in self._over(terms, part, notes)]
        if self.options.derivative:
            return found
        # One scale for all the slices, so that a weak input looks weak.
        slices = [layer for view in found if len(view.keys) == 1 for layer in view.layers]
        values = np.concatenate([layer.table.estimate for layer in slices])
        span = values.min(), values.max()
        return [replace(view, span=span) if view.kind != "surface" else view for view in found]

    def _map_keys(self, term: Term, keys: list[str]) -> list[str]:
        """The two inputs that form a plane, across and then up, if the effect singles out two."""
        block = self.fitted.design.blocks[term.block]
        if not term.is_smooth or list(block.keys) != keys:
            return []
        return [keys[j] for j in plane_of(block.source, list(map(self._is_number, keys)))]

    def _maps(self, terms: list[Term], keys: list[str], pair: list[str]) -> list[View]:
        """The plane at a few values of the next input, on one scale; then a curve a number."""
        others, support = [key for key in keys if key not in pair], self.model._support(terms[0])
        key, variable, notes = others[0], self.fitted.variable(others[0]), []
        if variable.levels is None:
            quantiles = support.quantiles[key]
            values = support.few_values.get(key, np.unique(np.quantile(quantiles, _MAP_QUANTILES)))
            names = [input_value(variable, x, np.ptp(quantiles)) for x in values]
        else:
            counts = support.counts[key]
            count = int(np.count_nonzero(counts))
            values = np.sort(np.argsort(-counts, kind="stable")[: min(count, _MOST_MAPS)])
            names = [variable.levels[code] for code in values]
            notes = [f"the {_MOST_MAPS} largest of {count:,} levels"] * (count > _MOST_MAPS)
        maps = []
        for value, name in zip(values, names, strict=True):
            builder = copy.copy(self)
            builder.held = {key: value}
            where = f" at {variable.expression.name} = {name}"
            found = builder._over(terms, pair, notes)
            maps += [replace(view, title=view.title + where) for view in found]
        shown = np.concatenate([each.table.estimate[each.near] for v in maps for each in v.layers])
        span = (shown.min(), shown.max()) if len(shown) else ()
        curves = [v for own in others if self._is_number(own) for v in self._over(terms, [own])]
        return [replace(v, span=span) for v in maps if v.layers[0].near.any()] + curves

    def _is_number(self, key: str) -> bool:
        return self.fitted.variable(key).levels is None

    def _has_few_values(self, terms: list[Term], key: str) -> bool:
        """A derivative is of the curve between the values, so it keeps that."""
        supports = (self.model._support(term) for term in terms[:_MOST_CURVES])
        return not self.options.derivative and all(key in each.few_values for each in supports)

    def _over(self, terms: list[Term], keys: list[str], notes: Sequence[str] = ()) -> list[View]:
        numbers = [key for key in keys if self._is_number(key)]
        few = [key for key in numbers if self._has_few_values(terms, key)]
        keys = sorted(keys, key=lambda key: (key not in numbers, key in few))
        if self.options.derivative and not numbers:
            return []
        kind = "surface" if len(numbers) - len(few) == 2 else "curves" if numbers else "points"
        level_count = len(terms) * (len(terms) > _MOST_CURVES)
        if level_count:
            notes = [*notes, f"the first {_MOST_CURVES} of {len(terms):,} levels"]
            terms = terms[:_MOST_CURVES]
        shares_panel = len(keys) == 1 and (kind == "curves" or len(terms) <= MOST_NAMED_CURVES)
        outlines = self._outlines(terms[0])
        groups = [terms] if shares_panel and not outlines else [[term] for term in terms]
        along = numbers if self.options.derivative else [""]
        found = (self._view(kind, own, keys, few, key, notes) for own in groups for key in along)
        return [replace(view, level_count=level_count, outlines=outlines) for view in found]

    def _outlines(self, term: Term) -> Outlines | None:
        """Those of any map on its one input, so that a random effect beside it is drawn alike."""
        blocks = self.fitted.design.blocks
        for block in blocks if term.is_smooth and not self.options.residuals else ():
            field = block.source if block.keys == blocks[term.block].keys else None
            if isinstance(field, MarkovField) and field.outlines is not None:
                return Outlines(*field.outlines)
        return None

    def _view(
        self,
        kind: str,
        terms: list[Term],
        keys: list[str],
        few: list[str],
        along: str,
        notes: Sequence[str],
    ) -> View:
        fitted, options, first = self.fitted, self.options, terms[0]
        block = fitted.design.blocks[first.block]
        variables = [fitted.variable(key) for key in keys]
        by = fitted.variable(block.by).expression.name if block.by else ""
        title = first.label if len(terms) == 1 else shared_label(fitted, first)
        notes, omissions, count = list(notes), [], len(terms)
        if len(plain_keys(fitted, first)) > len(keys):
            title += ": " + " × ".join(variable.expression.name for variable in variables)
            has_others = len(plain_keys(fitted, first)) > len(keys) + len(self.held)
            omissions += ["other inputs at typical values"] * has_others
            is_chosen = not (self.held or isinstance(block.source, CorrelatedEffect))
            notes[:0] = ["strongest pair"] * (len(keys) == 2 and is_chosen) + omissions
        if along and kind == "surface":
            title += f", along {fitted.variable(along).expression.name}"
        if kind == "curves" and len(keys) == 2 and keys[1] not in few:
            count = int(np.count_nonzero(self.model._support(first).counts[keys[1]]))
            if count > _MOST_CURVES:
                omissions.append(f"the {_MOST_CURVES} largest of {count:,} groups")
                notes.append(omissions[-1])
        if options.type == "response":
            notes += ["offset at zero"] * bool(fitted.offset_keys)
            notes += [f"{name} held" for name in self.response.held_relatives(first)]
        if by and first.level is None:
            notes.append(f"for {by} = 1" + ", without residuals" * options.residuals)
        if options.simultaneous and kind != "surface" and count <= MOST_NAMED_CURVES:
            notes.append(f"simultaneous {100 - 100 * options.alpha:g}% band")
        layers = [self._layer(term, kind, keys, few, along) for term in terms]
        origin = self._origin(first, keys[0]) if kind == "curves" else 0.0
        if flags := self._own_flags(first, keys):
            if len(keys) == 1:
                layers = [self._with_missing(layer, keys[0], flags[0], origin) for layer in layers]
            elif len(plain_keys(fitted, first)) == len(keys):
                notes += [self._missing_note(first, flag) for flag in flags]
        if origin:
            layers = [_measured_from(origin, keys[0], layer) for layer in layers]
            shown = input_value(variables[0], origin, np.ptp(layers[0].columns[keys[0]]))
            notes.append(f"zero at {shown}")
        if effect := distributed_lag(fitted, first):
            notes.append(f"summed over lags {effect.first} to {effect.last}")
            against = input_value(
                variables[0], effect.reference, np.ptp(layers[0].columns[keys[0]])
            )
            notes += [f"against {against}"] * (options.type == "link" and not along)
        quantity, by = self._quantity(first, along), by * (len(terms) > 1)
        view = View(kind, title, keys, variables, layers, quantity, bool(block.group_keys), by)
        return replace(view, notes=notes, omissions=omissions, as_points=keys[0] in few)

    def _own_flags(self, term: Term, keys: list[str]) -> list[str]:
        """Those of these inputs for which the term holds a value. It has no derivative."""
        own, flag_terms = self.fitted.flag_terms_of(term), self.fitted.design.flag_terms
        flags = () if self.options.derivative else flags_of(keys, self.fitted.schema.variables)
        return [flag for flag in flags if flag_terms.get(flag) in own]

    def _with_missing(self, layer: Layer, key: str, flag: str, origin: float) -> Layer:
        fitted, alpha = self.fitted, self.options.alpha
        row = {name: column[:1] for name, column in layer.columns.items()}
        filled = np.full(1, fitted.variable(key).filling, row[key].dtype)
        curve = Curve.on_grid(fitted, layer.term, row | {key: filled, flag: np.ones(1)})
        table = curve.table(alpha)
        if self.options.type == "response":
            table[_FIGURES] = self.response.figures(curve, alpha)
        elif origin:
            zero = Curve.on_grid(fitted, layer.term, row | {key: np.full(1, origin)})
            table[_FIGURES] = contrast(curve.predictor(), zero.predictor(), True, alpha)[_FIGURES]
        return replace(layer, missing=table)

    def _missing_note(self, term: Term, flag: str) -> str:
        """A panel of two inputs has no place for it."""
        design = self.fitted.design
        span = design.spans[design.flag_terms[flag]]
        place = design.parametric_columns[span][(term.level or 0) % (span.stop - span.start)]
        value, error = (each.iloc[place] for each in (self.model.params, self.model.bse))
        (name,) = self.fitted.variable(flag).expression.columns
        return f"{name} missing: {value:+.3g} (se {error:.2g})"

    def _quantity(self, term: Term, along: str) -> str:
        """What the panel's values are."""
        fitted, order = self.fitted, self.options.derivative
        if along:
            unit = f" (per day{'²' * (order - 1)})" * (fitted.variable(along).kind != "numeric")
            return ("Slope", "Second derivative")[order - 1] + unit
        if self.options.type == "response":
            if fitted.family.has_risk_sets:
                return "relative hazard"
            return fitted.response if fitted.event is None else f"P({fitted.event})"
        return "Departure" if is_departure(fitted.design, term, fitted.select) else self.effect_name

    def _origin(self, term: Term, key: str) -> float:
        """Where a straight line is drawn as zero: at 0, unless that is far off, as for years.

        The band would then show only the error of the slope times that distance.
        """
        block = self.fitted.design.blocks[term.block]
        numbers = [each for each in block.keys if self._is_number(each)]
        if term.is_smooth or numbers != [key] or self.options.derivative:
            return 0.0
        low, high = self.model._support(term).quantiles[key][[0, -1]]
        is_far = self.options.type == "link" and max(low, -high) > high - low > 0
        return float(low) if is_far else 0.0

    def _layer(self, term: Term, kind: str, keys: list[str], few: list[str], along: str) -> Layer:
        fitted, options, support = self.fitted, self.options, self.model._support(term)
        columns = self._with_held(self._grid(term, kind, keys, few))
        curve = Curve.on_grid(fitted, term, columns)
        name = fitted.variable(along).expression.name if along else None
        table = curve.table(options.alpha, options.derivative, name, options.simultaneous, support)
        if options.type == "response":
            table[_FIGURES] = self.response.figures(curve, options.alpha)
        near = _near(support, keys, columns, kind == "curves" and keys[0] not in few)
        for key, other in product(keys, self.held):
            near &= support.is_near(key, columns[key], other, columns[other])
        residuals = self._residuals(term, keys) if options.residuals else None
        return Layer(term, level_name(fitted, term), support, columns, table, near, residuals)

    def _with_held(self, columns: Columns) -> Columns:
        return columns | {key: np.full(len(columns[key]), x) for key, x in self.held.items()}

    def _grid(self, term: Term, kind: str, keys: list[str], few: list[str]) -> Columns:
        support, every = self.model._support(term), plain_keys(self.fitted, term)
        if not few and (len(keys) != 2 or kind != "curves"):
            if keys == every:
                return default_grid(self.fitted, term, support)
            return grid_over(support, every, keys, 100 if len(keys) == 1 else 50)
        axes = {key: support.few_values[key] for key in few}
        if keys[-1] not in few:
            counts = support.counts[keys[1]]
            largest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CURVES])
            axes[keys[1]] = largest[counts[largest] > 0]
        if keys[0] not in few:
            axes[keys[0]] = support.grid(
                keys[0], 50 if len(axes[keys[1]]) > MOST_NAMED_CURVES else 200
            )
        mesh = np.meshgrid(*(axes[key] for key in keys[::-1]), indexing="ij")
        varied = {key: axis.ravel() for key, axis in zip(keys[::-1], mesh, strict=True)}
        return {key: np.full(mesh[0].size, support.typical(key)) for key in every} | varied

    def _values(self, term: Term, columns: Columns) -> np.ndarray:
        return Curve.on_grid(self.fitted, term, columns).predictor().values()

    def _ranked(self, term: Term, keys: list[str]) -> list[str]:
        """The inputs, by how much the term varies along each; in a network, by their scales."""
        effect = self.fitted.design.effect(term) if term.is_smooth else None
        if isinstance(effect, MappedEffect) and len(effect.scales) == len(keys):
            strengths = dict(zip(keys, effect.scales.values(), strict=True))
        else:
            support = self.model._support(term)
            strengths = {
                k: self._values(term, grid_over(support, keys, [k], 20)).std() for k in keys
            }
        return sorted(keys, key=strengths.__getitem__, reverse=True)

    def _strongest_pair(self, term: Term, keys: list[str], candidates: list[str]) -> list[str]:
        """The two inputs whose surface is furthest from a sum of two curves."""
        support = self.model._support(term)
        # Most of the data, so that a far corner does not decide.
        inner = {
            k: np.quantile(q, np.linspace(0.05, 0.95, 19)) for k, q in support.quantiles.items()
        }
        common = {k: n * (n >= np.sort(n)[-12:][0]) for k, n in support.counts.items()}
        support = replace(support, quantiles=inner, counts=common)

        def interaction(pair: tuple[str, str]) -> float:
            values = self._values(term, grid_over(support, keys, pair, 12))
            values = values.reshape(len(support.grid(pair[0], 12)), -1)
            return float(np.var(values - values.mean(axis=0) - values.mean(axis=1)[:, None]))

        return list(max(combinations([k for k in keys if k in candidates], 2), key=interaction))

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Some rows, and their residuals on the scale of the plot."""
        rows = self.training.shuffled[:_RESIDUAL_ROWS]
        eta = self.model._eta[rows]
        own = {key: column[rows] for key, column in self.training.columns.items()}
        family, slope = self.fitted.family.on(own), self.fitted.family.link.slope
        with np.errstate(all="ignore"):
            residuals = family.link_residuals(own[RESPONSE], eta, self.training.weights[rows])
            if self.options.type == "response":  # the curve is a rate, so these must be too
                residuals *= slope(eta - own.get(OFFSET, 0.0), HOST)
        return rows[np.isfinite(residuals)], residuals[np.isfinite(residuals)]

    def _residuals(self, term: Term, keys: list[str]) -> tuple[Columns, np.ndarray] | None:
        """What is drawn, at each row's own inputs, plus the row's residual."""
        (rows, residuals), data = self._sample, self.training.columns
        by, support = self.fitted.design.blocks[term.block].by, self.model._support(term)
        if (absent := self.fitted.absent(keys, data)) is not None:
            rows, residuals = rows[~absent[rows]], residuals[~absent[rows]]
            if not len(rows):
                return None
        if by is not None:
            own = data[by][rows] == term.level
            if term.level is None or not own.any():
                return None
            rows, residuals = rows[own], residuals[own]
        for key, value in self.held.items():
            apart = abs(support.cell(key, data[key][rows]) - support.cell(key, np.array(value)))
            own = apart <= _NEAR_CELLS * (self._is_number(key) and key not in support.few_values)
            if not own.any():
                return None
            rows, residuals = rows[own], residuals[own]
        columns = {
            key: data[key][rows] if key in keys else np.full(len(rows), support.typical(key))
            for key in plain_keys(self.fitted, term)
        }
        columns = self._with_held(columns)
        if self.options.type == "link":
            return columns, self._values(term, columns) + residuals
        eta = self.response.predictor(Curve.on_grid(self.fitted, term, columns)).values()
        return columns, inverse_link(self.fitted, eta) + residuals
