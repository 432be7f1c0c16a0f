"""The panels of each term, as tables. Nothing here draws."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from nept_gam.data.variable import flags_of
from nept_gam.design.departures import is_departure
from nept_gam.design.terms import Term
from nept_gam.effects.correlated_effect import CorrelatedEffect
from nept_gam.effects.markov_field import MarkovField
from nept_gam.effects.regions import Outlines
from nept_gam.errors import ArgumentError
from nept_gam.inference.analysis import Analysis
from nept_gam.inference.curves import Columns, Curve, Point, axis_through, default_grid, grid_over
from nept_gam.inference.lag_surface import distributed_lag
from nept_gam.inference.parts import labels_by_part
from nept_gam.inference.ratios import ratio_name, required_ratio_name
from nept_gam.inference.reference import Reference, unused_reference
from nept_gam.inference.support import Support, plain_keys
from nept_gam.model.fitted import Fitted
from nept_gam.output.labels import (
    input_value,
    level_name,
    point_text,
    shared_label,
    sharing_inputs,
    together,
)
from nept_gam.output.partial_residuals import PartialResiduals
from nept_gam.output.planes import plane_of
from nept_gam.output.response_scale import ResponseScale
from nept_gam.output.strongest import ranked_inputs, strongest_pair
from nept_gam.output.views import MOST_NAMED_CURVES, Layer, Options, View

_MOST_CURVES = 100  # more only darken the panel
_MOST_SLICES = 12  # of one term: three or four rows of panels
_PAIR_CANDIDATES = 6  # the strongest inputs; each of their 15 pairs costs a surface
_MAP_QUANTILES = (0.1, 0.5, 0.9)  # of the input along which a plane changes: a row of panels
_MOST_MAPS = 6  # of a factor's levels: two rows of panels
_FIGURES = ["estimate", "se", "lower", "upper"]


def views(model: Analysis, labels: Any, options: Options) -> Iterator[View]:
    """A panel or more for each term. By default, effects come first and each formula in turn."""
    parts = model._parts
    each = labels_by_part([part._fitted for part in parts], labels)
    chosen = [_chosen_terms(part._fitted, own) for part, own in zip(parts, each, strict=True)]
    if options.exponentiate:
        # Unless their terms were asked for, formulas with no ratios are left out.
        has_ratios = [ratio_name(part._fitted) is not None for part in parts]
        for k in (k for k, terms in enumerate(chosen) if terms and not has_ratios[k]):
            if labels is not None or not any(has_ratios):
                required_ratio_name(parts[k]._fitted)
            chosen[k] = []
    references = [Reference.read(part, options.reference) for part in parts]
    pairs = [(own, term) for own, terms in zip(references, chosen, strict=True) for term in terms]
    if options.reference is not None and not any(own.acts_on(term) for own, term in pairs):
        raise unused_reference(options.reference, (term.label for _, term in pairs if term.block))
    for k, part in enumerate(parts):
        builder = _ViewBuilder(references[k], options, _effect_name(model, part))
        for view in _views_of_part(builder, chosen[k], labels is not None):
            yield replace(view, title=part._fitted.prefix + view.title, part=k)


def _chosen_terms(fitted: Fitted, labels: Any) -> list[Term]:
    if labels is None:
        return sorted(fitted.written_terms, key=lambda term: not term.is_smooth)
    return fitted.terms_named(labels, "terms")


def _effect_name(model: Analysis, part: Analysis) -> str:
    """What labels the axis of a term's own value on the link scale."""
    prefix, link = part._fitted.prefix, part.family.link.name
    name = "sd" if part is model.scale_model else prefix.removesuffix(": ")
    name = f" on {name}" if link == "identity" else f" on {link} {name}"
    if model.family.takes_labels and prefix:
        name = f" on log odds against {model._joint.family.outcome_names[0]}"
    return "Partial effect" + name * bool(prefix)


def _views_of_part(builder: "_ViewBuilder", terms: list[Term], are_named: bool) -> Iterator[View]:
    for group in together(terms):
        found = builder.views(group)
        if are_named and not found:
            raise ArgumentError(f"{group[0].label} has no numeric input to differentiate along.")
        for view in found:
            yield view
            if builder.options.uncertainty and (view.kind == "surface" or view.outlines):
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


class _ViewBuilder:
    def __init__(self, reference: Reference, options: Options, effect_name: str) -> None:
        model, self.reference, self.effect_name = reference.model, reference, effect_name
        self.held: dict[str, Any] = {}  # inputs that are at these values, not at typical ones
        self.model, self.fitted, self.options = model, model._fitted, options
        self.response = ResponseScale(model)
        if options.residuals:
            self.residuals = PartialResiduals(model, options.type == "response")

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
        ranked = ranked_inputs(self.model, terms[0], keys)
        shown = ranked[:_MOST_SLICES]
        notes = [f"the {len(shown)} strongest of {len(keys)} inputs"] * (len(shown) < len(keys))
        varied = [[key] for key in keys if key in shown]
        if not self.options.derivative:
            varied.append(strongest_pair(self.model, terms[0], keys, ranked[:_PAIR_CANDIDATES]))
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
        reference = self.reference.among(keys)
        against = reference or (self._origin(first, keys[0]) if kind == "curves" else {})
        layers = [self._layer(term, kind, keys, few, along, against) for term in terms]
        if flags := self._own_flags(first, keys):
            if len(keys) == 1:
                layers = [self._with_missing(layer, keys[0], flags[0], against) for layer in layers]
            elif len(plain_keys(fitted, first)) == len(keys):
                notes += [self._missing_note(first, flag) for flag in flags]
        self.reference.warn_if_far(terms, reference)
        notes += self._reference_notes(first, layers[0], reference, against, along)
        quantity, by = self._quantity(first, along), by * (len(terms) > 1)
        view = View(kind, title, keys, variables, layers, quantity, bool(block.group_keys), by)
        view = replace(view, notes=notes, omissions=omissions, as_points=keys[0] in few)
        return view.as_ratios(quantity) if options.exponentiate else view

    def _reference_notes(
        self, term: Term, layer: Layer, reference: Point, against: Point, along: str
    ) -> list[str]:
        """What the values are measured from, and what else a ratio would need."""
        fitted, options, notes = self.fitted, self.options, []
        effect = distributed_lag(fitted, term)
        if effect:
            notes.append(f"summed over lags {effect.first} to {effect.last}")
            against = against or {plain_keys(fitted, term)[0]: effect.reference}
        if reference:
            notes.append(f"against {point_text(fitted, reference, self.reference.given)}")
        elif against and options.type == "link" and not along:
            ((key, value),) = against.items()
            shown = input_value(fitted.variable(key), value, np.ptp(layer.columns[key]))
            notes.append(f"{'against' if effect or options.exponentiate else 'zero at'} {shown}")
        elif options.exponentiate and term.is_smooth and not along:
            block = fitted.design.blocks[term.block]
            is_centred = fitted.design.effect(term).centred and not block.point
            is_centred &= block.by is None or term.level is not None
            notes += ["against the term's average"] * is_centred
        if (reference or options.exponentiate) and (others := sharing_inputs(fitted, term)):
            notes.append(f"without {', '.join(others)}" if len(others) < 3 else "this term alone")
        return notes

    def _own_flags(self, term: Term, keys: list[str]) -> list[str]:
        """Those of these inputs for which the term holds a value. It has no derivative."""
        own, flag_terms = self.fitted.flag_terms_of(term), self.fitted.design.flag_terms
        flags = () if self.options.derivative else flags_of(keys, self.fitted.schema.variables)
        return [flag for flag in flags if flag_terms.get(flag) in own]

    def _with_missing(self, layer: Layer, key: str, flag: str, against: Point) -> Layer:
        fitted, alpha = self.fitted, self.options.alpha
        row = {name: column[:1] for name, column in layer.columns.items()}
        filled = np.full(1, fitted.variable(key).filling, row[key].dtype)
        curve = Curve.on_grid(fitted, layer.term, row | {key: filled, flag: np.ones(1)}, against)
        table = curve.table(alpha)
        if self.options.type == "response":
            table[_FIGURES] = self.response.figures(curve, alpha)
        return replace(layer, missing=table)

    def _missing_note(self, term: Term, flag: str) -> str:
        """A panel of two inputs has no place for it."""
        design = self.fitted.design
        span = design.spans[design.flag_terms[flag]]
        place = design.parametric_columns[span][(term.level or 0) % (span.stop - span.start)]
        value, error = (each.iloc[place] for each in (self.model.params, self.model.bse))
        (name,) = self.fitted.variable(flag).expression.columns
        if self.options.exponentiate:
            return f"{name} missing: × {np.exp(value):.3g} (se {np.exp(value) * error:.2g})"
        return f"{name} missing: {value:+.3g} (se {error:.2g})"

    def _quantity(self, term: Term, along: str) -> str:
        """What the panel's values are."""
        fitted, order = self.fitted, self.options.derivative
        if self.options.exponentiate:
            unit = along and ("unit" if fitted.variable(along).kind == "numeric" else "day")
            departs = is_departure(fitted.design, term, fitted.select)
            return (
                required_ratio_name(fitted) + f" per {unit}" * bool(unit) + ", departure" * departs
            )
        if along:
            unit = f" (per day{'²' * (order - 1)})" * (fitted.variable(along).kind != "numeric")
            return ("Slope", "Second derivative")[order - 1] + unit
        if self.options.type == "response":
            if fitted.family.has_risk_sets:
                return "relative hazard"
            return fitted.response if fitted.event is None else f"P({fitted.event})"
        return "Departure" if is_departure(fitted.design, term, fitted.select) else self.effect_name

    def _origin(self, term: Term, key: str) -> Point:
        """Where a straight line is drawn as zero: at 0, unless that is far off, as for years.

        The band would then show only the error of the slope times that distance.
        """
        block = self.fitted.design.blocks[term.block]
        numbers = [each for each in block.keys if self._is_number(each)]
        if term.is_smooth or numbers != [key] or self.options.derivative:
            return {}
        low, high = self.model._support(term).quantiles[key][[0, -1]]
        is_far = self.options.type == "link" and max(low, -high) > high - low > 0
        return {key: float(low)} if is_far else {}

    def _layer(
        self, term: Term, kind: str, keys: list[str], few: list[str], along: str, against: Point
    ) -> Layer:
        fitted, options, support = self.fitted, self.options, self.model._support(term)
        columns = self._with_held(self._grid(term, kind, keys, few, against))
        curve = Curve.on_grid(fitted, term, columns, against)
        name = fitted.variable(along).expression.name if along else None
        table = curve.table(options.alpha, options.derivative, name, options.simultaneous, support)
        if options.type == "response":
            table[_FIGURES] = self.response.figures(curve, options.alpha)
        near = _near(support, keys, columns, kind == "curves" and keys[0] not in few)
        for key, other in product(keys, self.held):
            near &= support.is_near(key, columns[key], other, columns[other])
        residuals = self.residuals.of(term, keys, self.held, against) if options.residuals else None
        return Layer(term, level_name(fitted, term), support, columns, table, near, residuals)

    def _with_held(self, columns: Columns) -> Columns:
        return columns | {key: np.full(len(columns[key]), x) for key, x in self.held.items()}

    def _grid(
        self, term: Term, kind: str, keys: list[str], few: list[str], against: Point
    ) -> Columns:
        support, every = self.model._support(term), plain_keys(self.fitted, term)
        if not few and (len(keys) != 2 or kind != "curves"):
            if keys == every:
                return default_grid(self.fitted, term, support, against)
            return grid_over(support, every, keys, 100 if len(keys) == 1 else 50, against)
        axes = {key: support.few_values[key] for key in few}
        if keys[-1] not in few:
            counts = support.counts[keys[1]]
            largest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CURVES])
            axes[keys[1]] = largest[counts[largest] > 0]
        if keys[0] not in few:
            points = 50 if len(axes[keys[1]]) > MOST_NAMED_CURVES else 200
            axes[keys[0]] = axis_through(support, keys[0], points, against)
        mesh = np.meshgrid(*(axes[key] for key in keys[::-1]), indexing="ij")
        varied = {key: axis.ravel() for key, axis in zip(keys[::-1], mesh, strict=True)}
        return {key: np.full(mesh[0].size, support.typical(key)) for key in every} | varied
