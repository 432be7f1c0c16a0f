"""The effects that a formula may name, and the one way in which they are learned."""

import inspect
import keyword
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import scipy.sparse

from nept_gam.backends import HOST
from nept_gam.effects.base import Effect, Input, checked_rows
from nept_gam.effects.correlated_effect import CorrelatedEffect
from nept_gam.effects.distributed_lag import DistributedLag
from nept_gam.effects.fourier import Fourier
from nept_gam.effects.matern import Matern
from nept_gam.effects.network import Network
from nept_gam.effects.options import OptionError, options_of
from nept_gam.effects.period import Cycle
from nept_gam.effects.roles import Interacting, periodic
from nept_gam.effects.shape import basis_for
from nept_gam.effects.shaped_tensor import SURFACES, margin_shapes, with_shapes
from nept_gam.effects.smooth import BASES, smooth_class
from nept_gam.effects.spline import CubicSpline
from nept_gam.effects.tensor import Tensor, TensorInteraction
from nept_gam.effects.tensor_anova import AnovaTensor
from nept_gam.effects.wavelet import Wavelet
from nept_gam.errors import ArgumentError, FormulaError, check_choice, held_warnings, suggestion
from nept_gam.formula import unsupported
from nept_gam.formula.bars import BAR
from nept_gam.formula.calls import FUNCTION_NAMES
from nept_gam.formula.literals import plain

_BUILT_IN: dict[str, type[Effect]] = {
    "s": CubicSpline,
    "te": Tensor,
    "ti": TensorInteraction,
    "t2": AnovaTensor,
    "fourier": Fourier,
    "wav": Wavelet,
    "nn": Network,
    "gp": Matern,
    BAR: CorrelatedEffect,
    "dlag": DistributedLag,
}
_OUTER_OPTIONS = ("by", "sp", "id", "pc", "extrapolate", "name")
_OF_MGCV = ("k", "m", "d", "bs", "xt", "id", "pc")
_CHUNK = 2000  # rows of a user's basis to try at once, which is 32 MB for 2,000 columns
_ROUNDING = 1e-3  # of a basis, which may be summed in single precision
_registered: dict[str, type[Effect]] = {}


def register_effect(name: str, effect_class: type[Effect]) -> None:
    """Let formulas call `effect_class`, a subclass of `Effect`, by `name`."""
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise ArgumentError(f"An effect's name must be a plain word such as 'hinge', not {name!r}.")
    if name in _BUILT_IN or name in FUNCTION_NAMES:
        raise ArgumentError(f"{name}() already has a meaning in formulas. Choose another name.")
    if not isinstance(effect_class, type) or not issubclass(effect_class, Effect):
        raise ArgumentError(f"{name}() needs a subclass of nept_gam.Effect, not {effect_class!r}.")
    missing = sorted(effect_class.__abstractmethods__)
    if effect_class.basis is Effect.basis and effect_class.rows is Effect.rows:
        missing.append("basis")
    if missing:
        raise ArgumentError(f"{effect_class.__name__} must define {' and '.join(missing)}.")
    for member, kind in {
        "learn": "classmethod",
        "table": "property",
        "description": "property",
    }.items():
        if inspect.isfunction(inspect.getattr_static(effect_class, member)):
            raise ArgumentError(f"{effect_class.__name__}.{member} needs @{kind} above it.")
    if effect_class.dot is not None:
        check_choice(f"{effect_class.__name__}.dot", effect_class.dot, ("each", "together"))
    _registered[name] = effect_class


def registered_effects() -> dict[str, type[Effect]]:
    """The user's own effects, by name."""
    return dict(_registered)


def effect_names() -> set[str]:
    return {*_BUILT_IN, *_registered} - {BAR}


def dot_meanings() -> dict[str, str]:
    """The `dot` of each effect that takes one. Those that draw interactions take all columns."""
    classes = _BUILT_IN | _registered
    joint = {name: "together" for name, each in classes.items() if issubclass(each, Interacting)}
    return joint | {name: each.dot for name, each in classes.items() if each.dot}


def learn_effect(
    name: str, inputs: Sequence[Input], options: Mapping[str, object], title: str | None = None
) -> Effect:
    """The effect that a formula calls `name`, learned from its inputs. `title` is its name=."""
    if not inputs:
        raise FormulaError(f"it needs an input, as in {name}(x).")
    options = _without_defaults(options) if name in _BUILT_IN else dict(options)
    if name == "s" and len(inputs) == 2 and (bases := SURFACES.get(str(options.get("bs")))):
        name, options["bs"] = "te", bases
    if name == "s":
        is_tuned = "m" in options or inputs[0].knots is not None
        bs = basis_for(options.pop("shape", None), options.pop("bs", None))
        effect_class = smooth_class(bs, len(inputs), is_tuned)
        if "bs" in options_of(effect_class):  # one class with several names
            options["bs"] = bs
    elif issubclass(effect_class := (_BUILT_IN | _registered)[name], Tensor):
        options = margin_shapes(inputs, options)
    if title is not None and "name" in options_of(effect_class):
        options["name"] = title
    _check_options(name, effect_class, options)
    _check_inputs(effect_class, inputs)
    effect = effect_class.learn(inputs, **options)
    if name in _registered:
        _check_contract(effect, inputs)
    return with_shapes(effect, inputs)


def _without_defaults(options: Mapping[str, object]) -> dict[str, object]:
    """mgcv asks for a default by k=-1, NA or NULL. Within a list, that is None."""
    options = {name: value if name == "xt" else plain(value) for name, value in options.items()}
    if isinstance(k := options.get("k"), tuple):
        options["k"] = tuple(None if each == -1 else each for each in k)
    elif k == -1:
        options["k"] = None
    return {n: value for n, value in options.items() if value is not None or n not in _OF_MGCV}


def _check_options(name: str, effect_class: type[Effect], options: Mapping[str, object]) -> None:
    known = options_of(effect_class)
    for option in options:
        if option in known:
            continue
        if option in list(inspect.signature(effect_class.learn).parameters)[1:]:
            raise OptionError(
                f"options must follow a * in its learn(), as in learn(cls, inputs, *, {option}).",
                option,
            )
        bases = [bs for bs, each in BASES.items() if name == "s" and option in options_of(each)]
        if bases:
            choices = "bs=" + " or ".join(f'"{bs}"' for bs in bases)
            raise OptionError(f"the option {option} applies only with {choices}.", option)
        own = {"s": ["bs", "shape"], "te": ["shape"]}.get(name, [])
        names = [*known, *own, *_OUTER_OPTIONS]
        advice = suggestion(option, names, unsupported.OPTIONS if "k" in known else None)
        raise OptionError(f"it has no option {option!r}. {advice}", option)
    for option, parameter in known.items():
        if parameter.default is parameter.empty and option not in options:
            raise OptionError(f"it needs the option {option}=.", option)


def _check_inputs(effect_class: type[Effect], inputs: Sequence[Input]) -> None:
    for each in inputs:
        if each.margin is not None and not effect_class.takes_margins:
            raise FormulaError(
                "its inputs must be columns. Only te() and ti(), or t2(), take other effects."
            )
        if each.levels is not None and not effect_class.takes_factors:
            raise FormulaError(
                f"{each.name!r} is a factor, and this effect takes numbers. Write it as a term of "
                f'its own, as by={each.name}, or as s({each.name}, bs="re").'
            )


def _check_contract(effect: Effect, inputs: Sequence[Input]) -> None:
    """Catch the mistakes in a user's effect that would otherwise surface deep in the solver."""
    if not isinstance(effect, Effect):
        raise FormulaError(f"its learn() must return the effect, not {type(effect).__name__}.")
    columns = [each.sample[:20] for each in inputs]
    if (table := effect.table) is not None:
        size = checked_rows(effect, columns, HOST).size
        if np.shape(table)[:-1] != (size,):
            raise FormulaError(
                f"its table has shape {np.shape(table)}. It must have a row for each of the {size} "
                "columns of rows(), and a column for each coefficient."
            )
    _check_penalties(effect.penalties, _checked_basis(effect, columns).shape[1])
    for first in range(0, len(inputs[0].sample), _CHUNK):
        columns = [each.sample[first : first + _CHUNK] for each in inputs]
        if not (finite := np.isfinite(effect.rows(columns, HOST).values).all(axis=1)).all():
            pairs = zip(inputs, columns, strict=True)
            place = ", ".join(f"{each.name} = {x[~finite][0]:g}" for each, x in pairs)
            raise FormulaError(f"its basis is not finite at {place}. Define it for every value.")
    role = periodic(effect)
    if not isinstance(role.periodic_inputs, Collection):
        raise FormulaError("its periodic_inputs must be a tuple of positions, such as (0,).")
    if not all(isinstance(role.cycle_along(j), Cycle | None) for j in role.periodic_inputs):
        raise FormulaError("its cycle_along() must return a nept_gam.effects.period.Cycle.")


def _checked_basis(effect: Effect, columns: Sequence[np.ndarray]) -> np.ndarray:
    with held_warnings():  # values that are not finite get an error, which says where
        block = _dense(effect.basis(columns), "basis")
        if block.ndim != 2 or len(block) != len(columns[0]) or block.shape[1] == 0:
            raise FormulaError(
                f"its basis() gave shape {block.shape} for {len(columns[0])} rows. It must have a "
                "row for each and a column for each coefficient."
            )
        for row in ([0], [-1]):
            alone = np.asarray(effect.basis([x[row] for x in columns]), float)
            if alone.size != block.shape[1] or (
                np.abs(alone - block[row]).max() > _ROUNDING * np.abs(block).max()
            ):
                raise FormulaError(
                    "its basis gives a row other values when it is alone. Work out ranges, means "
                    "and knots in learn(), and keep them in fields."
                )
    return block


def _dense(matrix: object, name: str) -> np.ndarray:
    if scipy.sparse.issparse(matrix):
        raise FormulaError(f"its {name} must be dense, not sparse. Convert with .toarray().")
    return np.asarray(matrix, float)


def _check_penalties(penalties: object, size: int) -> None:
    if not isinstance(penalties, Sequence):
        raise FormulaError("its penalties must be a property that gives a list of arrays.")
    for penalty in (_dense(each, "penalties") for each in penalties):
        if penalty.shape not in ((size,), (size, size)):
            raise FormulaError(
                f"it has a penalty of shape {penalty.shape} for {size} columns. Give a "
                f"{size} × {size} matrix, or its diagonal as a vector."
            )
        if not np.isfinite(penalty).all() or not penalty.any():
            raise FormulaError("its penalties must be finite and not all zero.")
        if np.abs(penalty - penalty.T).max() > 1e-8 * np.abs(penalty).max():
            raise FormulaError("its penalties must be symmetric.")
        if (penalty if penalty.ndim == 1 else penalty.diagonal()).min() < 0:
            raise FormulaError("its penalty has a negative diagonal; it must be semi-definite.")
