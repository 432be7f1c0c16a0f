"""Learning a fitted model's domain: from a sample, and from one pass where that shows a need."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nept_gam.backends import HOST, scans, single_blas_thread
from nept_gam.backends.arrays import all_on_host, backend_of, on_host
from nept_gam.data import Variable
from nept_gam.data.keys import COPIES, OFFSET, RESPONSE, WEIGHTS
from nept_gam.data.missing import unflagged
from nept_gam.data.variable import flags_of
from nept_gam.design.blocks import Block
from nept_gam.design.maps import maps_of
from nept_gam.design.repeats import observations
from nept_gam.design.requests import extrapolation_rule
from nept_gam.design.source import Columns, InMemory
from nept_gam.design.training import SAMPLE_ROWS, TrainingRows
from nept_gam.domain import Domain, Extent, Relations
from nept_gam.domain.extents import LEAST_LONG_SHARE, NO_GAPS, TAME, UNCHANGED, occupied_lengths
from nept_gam.domain.holes import Holes, find_holes
from nept_gam.domain.runs import LEVEL_STEP, ExtentAxis, Runs, first_column
from nept_gam.effects.base import Effect
from nept_gam.effects.roles import grouping, periodic
from nept_gam.formula import Call
from nept_gam.model.fitted import Fitted
from nept_gam.numerics.thinning import neighbour_means, stride

_FIRST_LOOK_ROWS, _SAMPLE_ROWS = 2000, 10_000  # to see a need, and then to measure relations
MOST_LONG_SHARE = 0.1  # of the range: a gap is long from this, or from 1 / edf if that is less
_MOST_RELATED, _MOST_PAIRED = 300, 30  # inputs; the cost grows with their square
_MOST_CROSSED = 4  # inputs of an effect whose numbers are followed within its factors' levels
_ROWS_A_CELL = 10  # of an effect's factors; with fewer, it is meant to fill the empty cells
FITTED_MARGIN = 0.1  # of the sum's range, for the rows that the sample lacks
_VALID_SHARE = 0.1  # of the way from an impossible η to the nearest fitted one, which is barred
AVERAGED_VALUES = 32  # of a number; they hold 96% of a normal one's variance


@dataclass(frozen=True)
class _Wanted:
    """An extent that is still to be measured."""

    block: int
    rule: str
    axis: ExtentAxis
    long_share: float  # 1 where gaps are not looked for


def with_domain(fitted: Fitted, rows: TrainingRows, calls: Sequence[Call]) -> Fitted:
    """`calls` are the formula's effects, and `rows` those that were fitted."""
    learn: Any = partial(_domain, fitted, rows, calls)
    domain = learn() if rows.is_on_device else learn  # or the rows would have to stay there
    return replace(fitted, valid_range=valid_range(fitted, rows), domain=domain)


@single_blas_thread()
def _domain(fitted: Fitted, rows: TrainingRows, calls: Sequence[Call]) -> Domain:
    wanted = list(_wanted_extents(fitted, calls, rows.columns))
    # Every nth row shows whether anything is unusual; what is kept does not depend on the order.
    step = stride(len(rows.columns[RESPONSE]), _FIRST_LOOK_ROWS)
    look = {key: on_host(column[::step]) for key, column in rows.columns.items()}
    sampled = _sampled_runs(wanted, look, rows.variables, not isinstance(rows.source, InMemory))
    keys = _free_inputs(fitted, wanted)
    relations, holes = _joint(fitted, keys, look)
    if (relations or holes) and (step > 1 or COPIES in look):
        relations, holes = _joint(fitted, keys, rows.sample(_SAMPLE_ROWS))
    runs: dict[tuple[ExtentAxis, bool], Runs] = {}
    if sampled or relations:
        runs, extremes = rows.source.fold(
            partial(_measure, sampled, relations, rows.variables), _merge
        )
        relations = relations and relations.bounded(extremes, rows.count)
    extents = tuple(filter(None, (_extent(fitted, each, runs) for each in wanted)))
    domain = Domain(
        extents, relations, holes, usual_means=usual_means(fitted), values=_values(fitted, rows)
    )
    blocks = fitted.design.blocks
    if (
        relations
        or holes
        or any(len(e.gaps) or e.axis.groups or len(blocks[e.block].keys) > 1 for e in extents)
    ):
        domain = _with_sizes(domain, fitted, rows, step == 1 and COPIES not in look)
    return domain


def _values(fitted: Fitted, rows: TrainingRows) -> dict[str, np.ndarray]:
    """For each input that may be unknown in a new row, what it is then averaged over."""
    keys = [key for block in fitted.design.blocks for key in block.all_keys]
    keys = [*fitted.network_factors, *(key for key in keys if fitted.variable(key).flags)]
    sample, found = rows.sample(SAMPLE_ROWS) if keys else {}, {}
    for key in keys:
        variable = fitted.variable(key)
        if variable.levels is None:
            found[key] = _spaced_values(fitted, variable, sample)
        elif variable.average is None:
            found[key] = np.bincount(sample[key], minlength=len(variable.levels)) / len(sample[key])
        else:
            found[key] = variable.average
    return found


def _spaced_values(fitted: Fitted, variable: Variable, sample: Columns) -> np.ndarray:
    """At even quantiles of its data column if it has only one, so that x and log(x) agree."""
    key, names = variable.expression.key, variable.expression.columns
    present = unflagged(variable.flags, sample)
    along = sample[fitted.column_keys[names[0]] if len(names) == 1 else key][present]
    ordered = sample[key][present][np.argsort(first_column(along), kind="stable")]
    shares = (np.arange(AVERAGED_VALUES) + 0.5) / AVERAGED_VALUES
    return neighbour_means(ordered if len(ordered) else sample[key], shares)


def complete_columns(
    keys: Iterable[str | None], variables: Mapping[str, Variable], columns: Columns
) -> Columns:
    """Those columns, on the rows in which none is only filled in."""
    wanted = [key for key in keys if key is not None and key in columns]
    present = unflagged(flags_of(variables.keys() & wanted, variables), columns)
    return {key: columns[key][present] for key in wanted}


def _wanted_extents(fitted: Fitted, calls: Sequence[Call], columns: Columns) -> Iterator[_Wanted]:
    design = fitted.design
    edf = np.zeros(len(design.blocks))
    for term, span in design.spans.items():
        edf[term.block] += fitted.posterior.edf[span].sum() / design.blocks[term.block].copies
    rules = dict(zip(design.effect_blocks, map(extrapolation_rule, calls), strict=True))
    maps = {
        (j, part.key) for j, call in zip(rules, calls, strict=True) for part, _ in maps_of(call)
    }
    for position in sorted({term.block for term in fitted.written_terms}):
        block, rule = design.blocks[position], rules.get(position, UNCHANGED)
        if grouping(block.source).slope_inputs and rule == TAME:
            rule = UNCHANGED  # a random slope is a straight line
        if any(fitted.variable(key).width > 1 for key in block.keys):
            rule = UNCHANGED  # the lags of dlag() cannot be moved as one input
        switches = _switches(fitted, block, columns)
        factors = tuple(k for k in block.all_keys if fitted.variable(k).levels or k in switches)
        numbers = [k for k in block.keys if k not in factors and not fitted.variable(k).is_flag]
        own = tuple(key for key in factors if key == block.by or key in block.group_keys)
        # A region's curve is drawn from its neighbours' rows too.
        own = tuple(key for key in own if (position, key) not in maps)
        own = own if position in rules else factors
        if len(factors) > 1 and not block.group_keys:
            cells = _axis(fitted, block, None, factors)
            is_dense = math.prod(cells.sizes) * _ROWS_A_CELL <= fitted.rows.used
            if (
                (is_dense and len(block.keys) <= _MOST_CROSSED)
                if position in rules
                else not numbers
            ):
                yield _Wanted(position, UNCHANGED, cells, 1.0)
        for key in numbers:
            resolution = max(edf[position], 1) ** (-1 / len(numbers))
            long_share = float(np.clip(resolution, LEAST_LONG_SHARE, MOST_LONG_SHARE))
            axis = _axis(fitted, block, key, own)
            if block.group_keys:  # a group has too few rows to show a gap of its own
                yield _Wanted(position, rule, axis, 1.0)
                yield _Wanted(position, UNCHANGED, replace(axis, groups=(), sizes=()), long_share)
                continue
            yield _Wanted(position, rule, axis, long_share)
            if len(block.keys) <= _MOST_CROSSED:
                for factor in (each for each in factors if each not in own):
                    yield _Wanted(position, UNCHANGED, _axis(fitted, block, key, (factor,)), 1.0)


def _switches(fitted: Fitted, block: Block, columns: Columns) -> list[str]:
    """Numbers that act as factors: a `by` that is at times 0, or a 0 or 1 in an interaction."""
    if isinstance(block.source, Effect):
        by = block.by if not block.by_levels and block.by not in block.keys else None
        varies = by and fitted.variable(by).low < fitted.variable(by).high
        return [by] if by and varies and (columns[by] == 0).any() else []
    variables = {key: fitted.variable(key) for key in block.keys if len(block.keys) > 1}
    return [
        key
        for key, each in variables.items()
        if each.levels is None and (each.low, each.high) == (0, 1)
        if not (columns[key][unflagged(each.flags, columns)] % 1).any()
    ]


def _axis(fitted: Fitted, block: Block, key: str | None, groups: tuple[str, ...]) -> ExtentAxis:
    sizes = tuple(len(fitted.variable(each).levels or (0, 1)) for each in groups)
    if key is None:
        return ExtentAxis(key, groups, sizes, 0.0, 1.0, False)
    variable, effect, position = fitted.variable(key), periodic(block.source), block.keys.index(key)
    if position not in effect.periodic_inputs:
        return ExtentAxis(
            key, groups, sizes, variable.low, variable.high - variable.low or 1.0, False
        )
    cycle = effect.cycle_along(position)
    return ExtentAxis(key, groups, sizes, variable.low, cycle.period if cycle else np.inf, True)


def _sampled_runs(
    wanted: Sequence[_Wanted], look: Columns, variables: Mapping[str, Variable], is_streamed: bool
) -> dict[tuple[ExtentAxis, bool], Runs]:
    """The sample's runs on each axis that needs all the rows, by whether gaps are looked for."""
    found: dict[tuple[ExtentAxis, bool], Runs] = {}
    for each in wanted:
        axis, has_gaps = each.axis, each.long_share < 1
        if (axis, has_gaps) in found or axis.length == np.inf:
            continue
        own = complete_columns((axis.key, *axis.groups), variables, look)
        places, tolerance = axis.places(own), 1.5  # which joins a level's rows, and no more
        if not len(places):
            continue
        if has_gaps:
            positions = np.sort(places % LEVEL_STEP if axis.groups else places)
            steps = np.diff(positions, prepend=1, append=2)
            if axis.periodic:
                steps = np.append(steps[1:-1], steps[0] + steps[-1])
            length = 1.0
            if steps.max() > 0.5:
                length = occupied_lengths(np.ones(1), steps, np.zeros(len(steps), int))[0]
            if is_streamed and not axis.periodic:
                # A pass is dear, and all that it would find in a thinning tail is more rows.
                steps[:3][steps[:3] < 1 / 3] = steps[-3:][steps[-3:] < 1 / 3] = 0
            is_plain = not axis.groups and look[axis.key or ""].ndim == 1
            if is_plain and steps.max() <= each.long_share * length:
                continue
            tolerance = max(length * LEAST_LONG_SHARE / 4, 1e-12)
        found[axis, has_gaps] = Runs.of(places, None, tolerance)
    return found


_Measured = tuple[dict[tuple[ExtentAxis, bool], Runs], np.ndarray]


def _measure(
    sampled: Mapping[tuple[ExtentAxis, bool], Runs],
    relations: Relations | None,
    variables: Mapping[str, Variable],
    columns: Columns,
) -> _Measured:
    runs = {}
    for (axis, has_gaps), each in sampled.items():
        own = complete_columns((axis.key, *axis.groups, COPIES), variables, columns)
        runs[axis, has_gaps] = each.completed(axis.places(own), own.get(COPIES))
    if relations is None:
        return runs, np.empty((2, 0))
    return runs, relations.extremes(complete_columns(relations.keys, variables, columns))


def _merge(a: _Measured, b: _Measured) -> _Measured:
    extremes = np.array([np.minimum(a[1][0], b[1][0]), np.maximum(a[1][1], b[1][1])])
    return {name: each + b[0][name] for name, each in a[0].items()}, extremes


def _extent(
    fitted: Fitted, wanted: _Wanted, runs: Mapping[tuple[ExtentAxis, bool], Runs]
) -> Extent | None:
    """None if it adds nothing to the variable's own range."""
    axis, ends = wanted.axis, (0.0, 0.0)
    own = runs.get((axis, wanted.long_share < 1))
    if axis.key is not None:
        variable = fitted.variable(axis.key)
        ends = variable.low, variable.high
        if variable.width > 1 and own is not None and not axis.groups:
            places = own.firsts[0] - 1 - 1e-12, own.lasts[-1] - 1 + 1e-12
            ends = axis.origin + axis.length * places[0], axis.origin + axis.length * places[1]
    if own is None:
        if axis.periodic or wanted.rule == UNCHANGED:
            return None
        lows, highs = (np.full(2, end) for end in ends)
        return Extent(wanted.block, wanted.rule, axis, lows, highs, *NO_GAPS)
    is_shrunk = bool(fitted.design.blocks[wanted.block].group_keys)
    return Extent.of(wanted.block, wanted.rule, axis, ends, own, wanted.long_share, is_shrunk)


def _free_inputs(fitted: Fitted, wanted: Sequence[_Wanted]) -> list[str]:
    """Numbers that share no data column. Those of terms that are not to be tamed come first."""
    keys, used = [], set[str]()
    for each in sorted(wanted, key=lambda each: each.rule == TAME):
        if each.axis.key is None or each.axis.periodic:
            continue
        variable = fitted.variable(each.axis.key)
        names = variable.expression.columns
        if variable.low < variable.high and used.isdisjoint(names):
            keys.append(each.axis.key)
            used.update(names)
    return keys[:_MOST_RELATED]


def _joint(
    fitted: Fitted, keys: list[str], columns: Columns
) -> tuple[Relations | None, tuple[Holes, ...]]:
    if len(keys) < 2:
        return None, ()
    count, columns = (
        len(columns[RESPONSE]),
        complete_columns(keys, fitted.schema.variables, columns),
    )
    if 2 * len(columns[keys[0]]) < count:  # they would not speak for the rest
        return None, ()
    sample = np.array([first_column(columns[key]) for key in keys])
    ends = np.array([(each.low, each.high) for each in map(fitted.variable, keys)]).T.copy()
    holes = find_holes(keys[-_MOST_PAIRED:], sample[-_MOST_PAIRED:])
    return Relations.find(keys, sample, ends), holes


def _with_sizes(domain: Domain, fitted: Fitted, rows: TrainingRows, is_small: bool) -> Domain:
    """With the spread of the responses, and the range of the fit, which its extreme rows set."""
    if is_small:
        columns, fair = all_on_host(rows.columns), slice(None)
    else:
        numbers = [c for c in rows.columns.values() if c.ndim == 1 and c.dtype.kind == "f"]
        extremes = [int(row) for column in numbers for row in (column.argmin(), column.argmax())]
        chosen = np.append(rows.shuffled[:_FIRST_LOOK_ROWS], extremes)
        columns, fair = observations(rows.columns, chosen), slice(-len(extremes))
    matrix = fitted.matrix(fitted.design.to_raw, columns, len(columns[RESPONSE]), paired=False)
    sums, link = matrix.evaluate(fitted.posterior.beta)[0], fitted.family.link
    eta = (sums + columns.get(OFFSET, 0.0))[fair]
    with np.errstate(all="ignore"):
        own = {key: column[fair] for key, column in columns.items()}
        weights = own.get(WEIGHTS, np.ones(len(eta)))
        residuals = fitted.family.on(own).link_residuals(own[RESPONSE], eta, weights)
        noise = float(np.mean(np.nan_to_num(residuals) ** 2))
    variance = float(sums[fair].var())
    if link.is_unitless:  # rare events and separation would make both enormous
        variance, noise = min(variance, 4.0), min(noise, 1.0)
    margin = FITTED_MARGIN * float(np.ptp(sums)) + 1e-9 * float(np.abs(sums).max())
    fitted_range = float(sums.min()) - margin, float(sums.max()) + margin
    return replace(domain, spread=(variance + noise) ** 0.5, fitted_range=fitted_range)


def usual_means(fitted: Fitted) -> tuple[float, float] | None:
    """The response's range, widened by up to itself each way, and rounded so as to hide its ends.

    None where an offset or a number of trials sets the response's size.
    """
    if fitted.offset_keys or len(fitted.response_keys) != 1 or fitted.family.is_censored:
        return None
    response = fitted.variable(fitted.response_keys[0])
    if response.levels is not None or not (span := response.high - response.low):
        return None
    step = 2.0 ** np.floor(np.log2(span / 4))
    low, high = np.ceil((response.low - span) / step), np.floor((response.high + span) / step)
    return float(low * step), float(high * step)


def valid_range(fitted: Fitted, rows: TrainingRows) -> tuple[float, float] | None:
    """Values of η that give a possible mean, short of those that give the family's very edge."""
    link, (least, most) = fitted.family.link, fitted.family.mean_range
    edges = []
    if not link.is_unitless and (link.name != "identity" or least > 0):
        edges.append(0.0)
    if most <= 1 and link.name in ("identity", "log"):
        edges.append(float(link(np.float64(1), HOST)))
    if not edges:
        return None

    def ends(columns: Columns) -> tuple[float, float]:
        y = columns[RESPONSE]
        matrix = fitted.matrix(fitted.design.to_raw, columns, len(y), paired=False)
        sums = matrix.evaluate(fitted.posterior.beta, on=backend_of(y))[0]
        return scans.ends(sums + columns.get(OFFSET, 0.0))

    low, high = rows.source.fold(ends, lambda a, b: (min(a[0], b[0]), max(a[1], b[1])))
    if least < 0 and low < 0 < high:  # a Gaussian fit may lie on both sides of a pole
        return None
    valid = [-np.inf, np.inf]
    for edge in edges:
        is_upper = edge > (low + high) / 2
        room = max(edge - high if is_upper else low - edge, 1e-12 * (high - low))
        valid[is_upper] = edge + _VALID_SHARE * (-room if is_upper else room)
    return valid[0], valid[1]
