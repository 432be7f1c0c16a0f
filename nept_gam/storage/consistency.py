"""Checks that a loaded model's parts fit together, before compiled loops rely on it."""

import math
import types
import typing
from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from nept_gam.backends import HOST
from nept_gam.data import Variable
from nept_gam.data.column import DESCRIPTIONS
from nept_gam.data.keys import RESIDUAL, WEIGHTS
from nept_gam.data.regression_splines import are_sound_knots
from nept_gam.design.blocks import Block
from nept_gam.design.direct_links import DirectLinks
from nept_gam.design.growth import MOST_PIECES
from nept_gam.design.low_rank import LowRank, SparseInverse
from nept_gam.design.parametric import ParametricTerm
from nept_gam.design.terms import Design, Term
from nept_gam.design.turning import bundles_of
from nept_gam.design.width import MOST_COEFFICIENTS
from nept_gam.domain.extents import RULES, TAME, UNCHANGED
from nept_gam.effects.base import Effect
from nept_gam.effects.continued import Continued
from nept_gam.effects.correlated_effect import MOST_CORRELATED, CorrelatedEffect
from nept_gam.effects.distributed_lag import SPACINGS, DistributedLag
from nept_gam.effects.factor_smooth import MOST_ZERO_SUM_COEFFICIENTS, FactorSmooth, ZeroSumSmooth
from nept_gam.effects.fourier import Fourier
from nept_gam.effects.margin import Margin
from nept_gam.effects.markov_field import MarkovField
from nept_gam.effects.radial import Radial
from nept_gam.effects.radial_kernels import (
    CORRELATIONS,
    CorrelationKernel,
    Power,
    Spherical,
    monomials,
)
from nept_gam.effects.radial_knots import MOST_KNOTS
from nept_gam.effects.shape import SHAPES
from nept_gam.effects.shaped_spline import MOST_SHAPED_K, ShapedSpline, ShapeSpace
from nept_gam.effects.sphere import Sphere
from nept_gam.effects.spline_adaptive import MOST_ZONES, AdaptiveSpline
from nept_gam.effects.spline_knots import MOST_K
from nept_gam.effects.spline_spaces import (
    BSplineSpace,
    CubicSpace,
    CyclicDifferenceSpace,
    DerivativeSpace,
    DifferenceSpace,
)
from nept_gam.effects.spline_variants import TwicePenalisedSpline
from nept_gam.effects.tensor_anova import MOST_PENALTIES, AnovaTensor
from nept_gam.effects.thin_plate import MOST_ORDER, MOST_RADIAL_INPUTS
from nept_gam.effects.wavelet import Wavelet
from nept_gam.errors import FormulaError
from nept_gam.families.censoring import CensoredFamily
from nept_gam.families.conditional import Conditional
from nept_gam.families.cox import Cox
from nept_gam.formula import Expression
from nept_gam.formula.calls import FUNCTION_NAMES
from nept_gam.formula.expression import ELEMENTWISE
from nept_gam.formula.lags import MOST_DISTRIBUTED_LAGS, MOST_STEPS, lagged_columns
from nept_gam.formula.regression_splines import PARAMETERS as SPLINES
from nept_gam.formula.syntax import read_right_side, read_syntax
from nept_gam.inference.support import MOST_PAIRED_INPUTS, Support, plain_keys
from nept_gam.model.domain_learning import AVERAGED_VALUES
from nept_gam.model.fitted import Fitted
from nept_gam.model.posterior import Posterior
from nept_gam.model.series import Series
from nept_gam.numerics.sparse_cholesky import SparseCholesky
from nept_gam.series.history import History
from nept_gam.series.lag_functions import Reach
from nept_gam.series.process import MOST_LAG
from nept_gam.solvers.covariance import Covariance
from nept_gam.solvers.shares import Shares
from nept_gam.storage.classes import CLASSES, Saved
from nept_gam.storage.upkeep import upkeep_fault

_MOST_COLUMNS = 1 << 22  # above any model's, and small enough to allocate while checking
_SIZE_FIELDS = {"by_levels", "level_count", "level_counts", "size", "sizes", "own_size", "width"}
_FIT_INFO = {"solver", "stochastic", "device", "iterations", "residual", "seconds"}
_NUMBERS = {bool: (bool,), int: (int,), float: (int, float)}


def check_consistent(saved: Saved) -> None:
    """Each object alone, the innermost first, and then each against those that it refers to."""
    _require(isinstance(saved, Saved), "it holds no model")
    check_parts(saved)
    fitted = saved.fitted
    (read_syntax if fitted.response_keys else read_right_side)(fitted.formula)
    if saved.scale_part is not None:
        _require(fitted.family.is_linear and saved.scale_part.scale_part is None, "the scale part")
        check_consistent(saved.scale_part)
    _check_joint(saved)
    _check_survival(saved)
    _require(fitted.fit_info.keys() >= _FIT_INFO, "the record of the fit")
    _check_variables(fitted)
    _check_blocks(fitted)
    _check_columns(fitted.design)
    if fitted.flag_noise is not None:
        _require(fitted.flag_noise.shape == (1 + len(fitted.design.flag_terms),), "the noise")
    _check_posterior(fitted.posterior, fitted.design)
    for term in fitted.design.terms:
        _check_term(term, fitted)
        if term.block:
            _check_support(saved.supports[term.label], fitted, term)
    if fitted.series is not None:
        _check_series(fitted.series, fitted)
    if fitted.history is not None:
        _check_history(fitted.history, fitted)
    _check_domain(fitted)
    _require(not (fault := upkeep_fault(fitted)), fault)


def check_parts(value: object) -> None:
    for part in _parts(value):
        if type(part) in CLASSES.values():
            _check_types(part)
            _check_alone(part)


def _check_joint(saved: Saved) -> None:
    if (joint := saved.joint) is None:
        _require(not saved.others, "the linear predictors")
        return
    parts = [each.fitted for each in (saved, *saved.others)]
    wanted = [Conditional.of(joint.family, k) for k in range(len(joint.family.predictors))]
    _require([part.family for part in parts] == wanted, "the linear predictors")
    size = sum(part.design.size for part in parts)
    _require(
        joint.covariance.penalty.shape == (size,) == (len(joint.covariance.operand),),
        "the covariance",
    )
    family, count = joint.family, len(joint.family.free_parameters) * joint.family.has_thresholds
    shapes = joint.parameter_root.shape, joint.parameter_slopes.shape[1:] if count else (size,)
    _require(
        shapes == ((count, count), (size,)) and len(joint.parameter_slopes) == count,
        "the thresholds",
    )
    classes = len(parts) + 1 + count if family.takes_labels else 0
    _require(len(family.outcome_names) == len(family.class_totals) == classes, "the classes")
    _require((family.mixing is None) == (joint.typical is None), "the classes")
    if joint.typical is not None:
        _require(
            all(part.design.size == joint.typical.design.size for part in parts), "the classes"
        )
        check_consistent(replace(saved, fitted=joint.typical, others=(), joint=None))
    for other in saved.others:
        _require(other.joint is None, "the linear predictors")
        check_consistent(other)


def _check_survival(saved: Saved) -> None:
    family, what = saved.joint.family if saved.joint else saved.fitted.family, "the times"
    if not isinstance(family, CensoredFamily):
        return
    _require(family.outcome is not None and saved.survival is not None, what)
    family.check_form(surv := family.known_outcome.surv)
    _require(tuple(part.key for part in surv.parts) == saved.fitted.response_keys, what)
    if not family.has_risk_sets:
        return
    baseline, what = typing.cast(Cox, family).known_baseline, "the baseline hazard"
    table = np.array([baseline.jumps, baseline.spared, baseline.variances])
    _require(table.shape == (3, *baseline.times.shape) and (table >= 0).all(), what)
    is_first = baseline.runs.is_first
    _require(
        is_first[0] and (is_first[1:] | (baseline.times[1:] > baseline.times[:-1])).all(), what
    )
    strata = saved.fitted.variable(surv.strata.key).levels if surv.strata else [""]
    _require(family.group_count == len(strata or ()) and math.isfinite(baseline.level), what)
    if (known := saved.hazard_slopes) is not None:
        _require(known.slopes.shape == (*known.firsts.shape, saved.fitted.design.size), what)
        _require(_are_positions(known.firsts, 0, len(is_first)), what)
        _require((np.diff(known.firsts) > 0).all(), what)
        _require(is_first[known.firsts].sum() == family.group_count, what)


def _check_variables(fitted: Fitted) -> None:
    for key, variable in fitted.schema.variables.items():
        _require(key == variable.expression.key, f"the variable {key!r} has another's name")
        _require(len(variable.level_values) == len(variable.levels or ()), f"the levels of {key!r}")
        plain = str if variable.value_kind == "text" else int | float
        _require(all(isinstance(v, plain) for v in variable.level_values), f"a level of {key!r}")
        _require(variable.levels != (), f"the levels of {key!r}")
        _require(variable.column_kinds.keys() == {*variable.expression.columns}, f"{key!r}")
        shape = (len(variable.levels or ()) or variable.width,)
        average = np.zeros(shape) if variable.average is None else variable.average
        _require(average.shape == shape and np.isfinite(average).all(), f"the average of {key!r}")
        for part in (part for part in variable.expression.walk() if part.operation in SPLINES):
            _require(are_sound_knots(part, variable.state[part.key]), f"the knots of {key!r}")
        kinds = {variable.value_kind, *variable.column_kinds.values()}
        _require(kinds <= DESCRIPTIONS.keys(), f"the type of {key!r}")
    for key in (*fitted.response_keys, *fitted.offset_keys, *fitted.column_keys.values()):
        _require(key in fitted.schema.variables, f"the variable {key!r}")


def _check_blocks(fitted: Fitted) -> None:
    design = fitted.design
    _require(design.blocks[0].source is None and not design.blocks[0].all_keys, "the constant")
    sourced = {j for j, block in enumerate(design.blocks) if block.source is not None}
    sourced -= {j for j in sourced if isinstance(design.blocks[j].source, DirectLinks)}
    _require({term.block for term in design.terms} - {0} == sourced, "the terms")
    with np.errstate(all="ignore"):
        for block in (*design.blocks, *(each.block for each in design.additions if each.block)):
            _check_block(block, fitted)


def _check_columns(design: Design) -> None:
    """The maps from the coefficients to the blocks' columns."""
    for each in design.additions:
        rows = each.block.count if each.block else len(design.parametric_columns)
        _require(each.amounts.shape == (rows, len(each.columns)), "a moved part")
        _require(_are_positions(each.columns, 0, design.size), "a moved part")
    to_raw = design.to_raw
    _require(to_raw.raw_size == design.raw_starts[-1], "the number of columns")
    _require(to_raw.amounts.shape == (len(to_raw.sources), to_raw.size), "the constraints")
    places = np.r_[to_raw.own, to_raw.sources]
    _require(_are_positions(places, -1, to_raw.raw_size), "the constraints")
    count = sum(term.count for term in design.terms) + design.link_count
    _require(count == design.to_user.shape[1] == design.size, "the number of coefficients")


def _check_posterior(posterior: Posterior, design: Design) -> None:
    shape, shift, root = (design.size,), posterior.shift, posterior.shift_root
    _require(posterior.beta.shape == posterior.edf.shape == shape, "the number of coefficients")
    _require(np.isfinite(posterior.beta).all(), "the coefficients")
    _require(posterior.doubt.shape == posterior.penalty.shape == shape, "the covariance")
    _require(posterior.unscaled.doubt is None, "the covariance")
    _require(root is None or root.shape[:-1] == shape, "the covariance")
    if (held := posterior.narrowing) is not None:
        fits = held.shape[:-1] == (len(posterior.unscaled.inverse),)
        _require(fits and np.isfinite(held).all(), "the covariance")
    if (adjustment := posterior.adjustment) is not None:
        _check_adjusted(posterior.unscaled, adjustment.excess, None)
        if (sampling := adjustment.sampling) is not None:
            _check_adjusted(posterior.unscaled, None, sampling.df)
            _check_adjusted(posterior.unscaled, None, sampling.term_df)
            _require(sampling.shares.axes.shape[:-1] == shape, "the degrees of freedom")
            _require(sampling.count > sampling.usual_df >= 1, "the degrees of freedom")
    _require(shift is None or shift.shape == shape, "the lasting effects")
    _require(len(design.penalty_diagonals()) == len(posterior.lambdas), "the number of penalties")
    count = posterior.chosen.sum() + sum(math.comb(each.width, 2) for each in bundles_of(design))
    _require(posterior.rho_hessian.shape == (count, count), "the number of variances")
    _require(0 < posterior.scale < np.inf, "the scale")


def _check_adjusted(of: Covariance, excess: np.ndarray | None, df: np.ndarray | None) -> None:
    if excess is not None:
        _require(excess.shape == of.inverse.shape and np.isfinite(excess).all(), "the covariance")
    if df is not None:
        _require(df.shape == of.penalty.shape and (df >= 1).all(), "the degrees of freedom")


def _check_term(term: Term, fitted: Fitted) -> None:
    block, span = fitted.design.blocks[term.block], fitted.design.spans[term]
    unscaled, what = fitted.posterior.unscaled, f"the kind of {term.label!r}"
    _require(term.is_smooth == isinstance(block.source, Effect), what)
    _require(term.level in (range(block.by_levels) or [None]), what)
    _require(block.is_wide != unscaled.holds(span), what)
    _require(unscaled.describes(term.label, span), what)


def _are_positions(values: np.ndarray, least: int, count: int) -> bool:
    return bool(values.dtype.kind == "i" and ((values >= least) & (values < count)).all())


def _check_domain(fitted: Fitted) -> None:
    domain, what = fitted.domain, "where the rows lay"
    for extent in domain.extents:
        axis, keys = extent.axis, fitted.design.blocks[extent.block].all_keys
        sizes = tuple(len(fitted.variable(key).levels or (0, 1)) for key in axis.groups)
        _require({axis.key, *axis.groups} <= {None, *keys} and sizes == axis.sizes, what)
        _require(extent.lows.shape == extent.highs.shape == (np.prod(sizes) + 1,), what)
        _require(extent.gaps.shape == extent.in_tail.shape == (extent.gaps.size // 2 * 2,), what)
        _require(0 < axis.length < np.inf and extent.rule in (TAME, UNCHANGED, *RULES), what)
    for key, values in domain.values.items():
        count = len(fitted.variable(key).levels or ()) or AVERAGED_VALUES
        _require(len(values) == count and np.isfinite(values).all(), what)
    for means in domain.means.values():
        _require(means.ndim == 1 and np.isfinite(means).all(), what)
    for holes in domain.holes:
        _require(holes.depths.ndim == 2 and {*holes.keys} <= fitted.schema.variables.keys(), what)
        _require(max(map(len, holes.edges)) < min(holes.depths.shape), what)
    if (relations := domain.relations) is not None:
        count, size = relations.coefficients.shape
        _require(relations.ends.shape == (2, len(relations.keys)) == (2, size), what)
        _require(relations.centres.shape == relations.deviations.shape == (size,), what)
        _require(relations.bounds.shape == (2, count) == (2, *relations.is_tight.shape), what)
        _require(len(relations.centres[relations.followers]) == count, what)
        _require({*relations.keys} <= fitted.schema.variables.keys(), what)


def _check_series(series: Series, fitted: Fitted) -> None:
    _require(0 < series.clock.step < np.inf, "the time step")
    _require({*series.clock.keys} <= fitted.schema.variables.keys(), "the time and the series")
    if (ends := series.last_times) is not None:
        count = len(series.clock.groups.level_values) if series.clock.groups else 1
        _require(ends.ndim == 1 and len(ends) <= count, "the series' last times")
    if series.correlation is None:
        return
    process, recent = series.correlation.process, series.correlation.recent
    lags = process.lags
    _require(lags.dtype.kind == "i" and (np.diff(lags, prepend=0) > 0).all(), "the lags")
    _require(0 < len(lags) <= process.order <= MOST_LAG and process.is_stationary, "the lags")
    factors = series.correlation.widening
    _require(factors.shape == (factors.size,) and factors.min() > 0, "the forecasts' widths")
    keys = [*series.clock.keys, *(key for block in fitted.design.blocks for key in block.all_keys)]
    for key in (*keys, WEIGHTS, RESIDUAL):
        column = recent[key]
        _require(
            len(column) == len(recent[RESIDUAL]) and np.isfinite(column).all(), "the last rows"
        )
        if key in keys and (levels := fitted.variable(key).levels):
            _require(_are_positions(column, 0, len(levels)), "the last rows")


def _check_history(history: History, fitted: Fitted) -> None:
    clock, shape, what = history.clock, (len(history.times),), "the rows kept for the lags"
    count = len(clock.groups.level_values) if clock.groups else 1
    _require(0 < clock.step < np.inf and history.first_times.shape == (count,), what)
    _require(history.series.shape == history.times.shape == shape, what)
    _require(np.isfinite(history.times).all(), what)
    _require(not len(history.series) or _are_positions(history.series, 0, count), what)
    used = lagged_columns(each.expression for each in fitted.schema.variables.values())
    _require(used == {name: memory.column for name, memory in history.memories.items()}, what)
    for memory in history.memories.values():
        reach, values = Reach.of(memory.recipe, clock), memory.values
        _require(0 <= reach.nearest <= reach.farthest <= MOST_STEPS and values.shape == shape, what)
        _require(not reach.halflife or np.shape(memory.weights) == shape, what)  # type: ignore[arg-type]
        if levels := memory.operand.level_values:
            _require(np.isin(values[~np.isnan(values)], np.arange(len(levels))).all(), what)


def _check_support(support: Support, fitted: Fitted, term: Term) -> None:
    keys, what = plain_keys(fitted, term), f"the range of {term.label!r}"
    for key in keys:
        if levels := fitted.variable(key).levels:
            _require(support.counts[key].shape == (len(levels),), what)
        else:
            _require(support.quantiles[key].ndim == 1 and len(support.quantiles[key]), what)
    for a, b in combinations(keys, 2) if len(keys) <= MOST_PAIRED_INPUTS else ():
        _require(support.occupied[a][b].ndim == 2, what)


def _require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"inconsistent: {what}")


def _parts(value: Any) -> Iterator[Any]:
    """Every dataclass within `value`, the innermost first."""
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts(item)
    elif is_dataclass(value):
        yield from _parts([getattr(value, field.name) for field in fields(value)])
        yield value


def _check_types(part: Any) -> None:
    """Its fields against their annotations, and its sizes against what could be allocated."""
    cls: type = type(part)
    for name, hint in _hints(cls).items():
        value, where = getattr(part, name), f"{cls.__name__}.{name}"
        _require(name == "link" or _matches(value, hint), f"the type of {where}")
        if name in _SIZE_FIELDS:
            sizes = [size or 0 for size in (value if isinstance(value, tuple) else [value])]
            total = np.prod([float(max(size, 1)) for size in sizes])
            _require(min(sizes, default=0) >= 0 and total <= _MOST_COLUMNS, f"the size of {where}")


def _check_alone(part: Any) -> None:
    match part:
        case Expression(operation=name) if name not in ("column", "constant"):
            if name.isidentifier() and name not in FUNCTION_NAMES and name not in ELEMENTWISE:
                raise FormulaError(f"The saved model calls {name!r}, which no formula may.")
        case DifferenceSpace(differences=order) | DerivativeSpace(order=order):
            _check_b_splines(part, order)
        case TwicePenalisedSpline(space=space, second_order=order):
            _require(0 <= order <= space.degree and order != space.order, "a spline's penalties")
        case AdaptiveSpline(zones=zones):
            _require(0 <= zones <= MOST_ZONES, "a spline's penalties")
        case CubicSpace(knots=knots):
            _require(1 < len(knots) <= MOST_K and (np.diff(knots) > 0).all(), "a spline's knots")
        case ShapeSpace(knots=knots, places=places):
            _require(knots.shape == places.shape == part.looseness.shape, "a spline's knots")
            _require(1 < len(knots) <= MOST_SHAPED_K, "a spline's knots")
            _require((np.diff([knots, places]) > 0).all(), "a spline's knots")
        case ShapedSpline(name=name):
            _require(name in SHAPES, "a spline's shape")
        case LowRank(base=base, columns=columns, root_places=places):
            _require(columns.shape == (len(base), len(part.signs)), "the covariance")
            _require(places.shape == (2, len(part.root_values)), "the covariance")
            _require(((places >= 0) & (places < len(base))).all(), "the covariance")
            _require(not part.inverse or part.inverse.picks.shape == base.shape, "the covariance")
        case SparseInverse(factor=factor, picks=picks, scale=scale):
            _require(_are_positions(picks, -1, len(factor.order)) and scale == 1, "the covariance")
        case SparseCholesky(matrix=matrix, order=order):
            # The compiled loops trust every index.
            matrix.check_format(full_check=True)
            _require(matrix.shape == order.shape * 2 and matrix.dtype == float, "the covariance")
            _require(_are_positions(order, 0, len(order)), "the covariance")
            _require(len(set(order)) == len(order) and (part.pivots > 0).all(), "the covariance")
        case MarkovField():
            _check_map(part)
        case Shares(axes=axes, total=total, squares=squares):
            fits = axes.ndim == 2 and total.shape == squares.shape == axes.shape[1:] * 2
            is_finite = all(np.isfinite(each).all() for each in (axes, total, squares))
            _require(fits and is_finite and part.most_df >= 1, "the degrees of freedom")
        case Covariance(gram=gram):
            shapes = {part.inverse.shape, gram.shape, part.cross_product.shape}
            _require(shapes == {(len(gram),) * 2}, "the covariance")
            _require(part.scale == 1 and part.extra_root is None, "the covariance")
            if (doubt := part.doubt) is not None:
                _require(doubt.shape == part.penalty.shape and (doubt >= 0).all(), "the covariance")
            _check_adjusted(part, part.excess, part.df)
            fits = part.shares is None or part.shares.axes.shape[:-1] == part.penalty.shape
            _require(fits, "the degrees of freedom")
            _require(len(part.operand) == len(part.penalty), "the covariance")
            if (coupled := part.coupling.matrix) is not None:
                _require(coupled.shape == (len(part.penalty) - len(gram),) * 2, "a map's penalty")
        case CorrelatedEffect(names=names, choices=choices, components=components):
            fits = choices.dtype.kind == "i" and choices.shape == (len(names), len(part.is_number))
            fits &= components.shape == (len(names),) * 2 and np.isfinite(components).all()
            _require(fits and len(names) <= MOST_CORRELATED, "the correlated effects")
        case DistributedLag(first=first, last=last):
            _require(0 <= first < last <= first + MOST_DISTRIBUTED_LAGS, "the lags of a surface")
            _require(part.spacing in SPACINGS and np.isfinite(part.reference), "a lag surface")
            sizes = part.exposure_rotation.shape, part.lag_rotation.shape
            _require(sizes == ((part.exposure.size,) * 2, (part.lag.size,) * 2), "a lag surface")
        case Continued(starts=starts, stiffness=stiffness):
            fits = starts.shape == part.sides.shape == (starts.size,) and starts.size <= MOST_PIECES
            _require(fits and part.step > 0 and stiffness.ndim == 1, "a curve's continuation")
        case Fourier(k=k):
            _require(0 < k <= MOST_K, "the number of harmonics")
        case Wavelet(kept=kept):
            _require(0 <= kept.min() <= kept.max() == kept[-1] < 1 << 16, "a wavelet's size")
        case Margin(change=change, own_size=size):
            fits = change is None or len(change) == size + part.adds_constant
            _require(fits and size <= MOST_COEFFICIENTS, "a margin's size")
            _require(0 < part.input_count <= MOST_RADIAL_INPUTS, "a margin's inputs")
        case Power(order=order, exponent=exponent):
            _require(0 < order <= MOST_ORDER and 0 < exponent < 2 * order, "a kernel's order")
        case CorrelationKernel(order=order, kind=kind):
            _require(order in (1, 2) and kind in range(len(CORRELATIONS)), "a kernel's kind")
        case Spherical(m=m):
            _require(0 <= m <= 4, "a kernel's order")
        case Radial():
            _check_radial(part)
        case AnovaTensor(components=components, margins=margins):
            _require(components.shape == (math.prod(m.size for m in margins),), "a tensor's size")
            _require(_are_positions(components, -2, MOST_PENALTIES), "a tensor's penalties")
        case FactorSmooth(nullity=nullity, directions=directions, input_count=count):
            _require(0 <= nullity <= directions.shape[1], "a factor smooth's size")
            _require(part.factor_position < count <= MOST_RADIAL_INPUTS + 1, "a factor smooth")
        case ZeroSumSmooth(level_counts=counts, directions=directions, stiffness=stiffness):
            size = math.prod(filter(None, counts)) * directions.shape[1]
            _require(0 <= part.nullity <= directions.shape[1], "a factor smooth's size")
            _require(0 < size <= MOST_ZERO_SUM_COEFFICIENTS, "a factor smooth's size")
            _require(stiffness is None or (stiffness > 0).all(), "a factor smooth's weights")


def _check_b_splines(space: BSplineSpace, order: int) -> None:
    k, degree, is_cyclic = space.k, space.degree, isinstance(space, CyclicDifferenceSpace)
    _require(0 < degree < k + is_cyclic and k <= MOST_K and degree < 10, "a spline's size")
    most = degree if isinstance(space, DerivativeSpace) else 9
    _require(0 <= order <= most, "a spline's penalty")
    if space.knots is not None:
        _require(space.knots.shape == (k + 1 + degree * (not is_cyclic),), "a spline's knots")
        steps = np.diff(space.all_knots)
        _require((steps >= 0).all() and (steps[degree:-degree] > 0).all(), "a spline's knots")


def _check_radial(basis: Radial) -> None:
    count, coordinates = basis.knots.shape
    _require(0 < count <= MOST_KNOTS and coordinates <= MOST_RADIAL_INPUTS, "a surface's knots")
    _require(np.isfinite(basis.knots).all() and len(basis.weights) == count, "a surface's knots")
    free = monomials(coordinates, basis.recipe.kernel.order)
    _require(basis.polynomial_scales.shape == (len(free),), "a surface's polynomials")
    if isinstance(basis, Sphere):
        fits = basis.occupied is not None and basis.occupied.shape[1:] == (3,)
        _require(fits and len(basis.names) == 2 and basis.cell > 0, "where the rows lay")


def _check_map(field: MarkovField) -> None:
    size, functions = field.size, field.functions
    _require(field.penalty.shape == (size + (field.pieces > 1),) * 2, "a map's penalty")
    _require(0 <= field.busiest < size and (functions is None or len(functions) == size), "a map")
    if field.outlines is not None:
        vertices, sizes, regions = field.outlines
        _require(_are_positions(sizes, 1, len(vertices) + 1), "a map's outlines")
        _require(
            vertices.shape == (sizes.sum(), 2) and np.isfinite(vertices).all(), "a map's outlines"
        )
        _require(
            regions.shape == sizes.shape and _are_positions(regions, 0, size), "a map's outlines"
        )


@cache
def _hints(cls: type) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in fields(cls)}


def _matches(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return any(_matches(value, option) for option in arguments)
    if origin is dict:
        return isinstance(value, dict) and all(_matches(v, arguments[1]) for v in value.values())
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        expected = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return len(value) == len(expected) and all(map(_matches, value, expected))
    return hint is Any or isinstance(value, _NUMBERS.get(hint, origin or hint))


def _check_block(block: Block, fitted: Fitted) -> None:
    """Its rows at both ends of every input must lie within its table."""
    columns = {key: _ends(fitted.variable(key)) for key in block.all_keys}
    if block.by is not None:
        _require(block.by_levels == len(fitted.variable(block.by).levels or ()), "a by variable")
    if isinstance(block.source, ParametricTerm):
        factors = [fitted.variable(key).levels is not None for key in block.keys]
        for parts in (block.source.centres, block.source.scales):
            _require([part is None for part in parts] == factors, "a term's factors")
    rows = block.rows(columns, 2, HOST)
    places = np.asarray(HOST.columns(rows))
    _require(rows.size == block.pattern.size <= _MOST_COLUMNS, "a term's size")
    _require(not places.size or 0 <= places.min() <= places.max() < rows.size, "a term's levels")
    if block.table is not None:
        _require(block.table.ndim == 2, "a term's table")
        _require(block.table.shape[0] * block.copies == rows.size, "a term's table")


def _ends(variable: Variable) -> np.ndarray:
    if variable.levels is not None:
        return np.array([0, len(variable.levels) - 1])
    ends = np.array([variable.low, variable.high], float)
    _require(np.isfinite(ends).all(), f"the range of {variable.expression.name!r}")
    return np.repeat(ends[:, None], variable.width, axis=1) if variable.width != 1 else ends
