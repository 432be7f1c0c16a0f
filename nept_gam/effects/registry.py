"""The effects that a formula may name, and the one way in which they are learned."""

import inspect
import keyword
from collections.abc import Mapping, Sequence

import numpy as np

from nept_gam.effects.base import Effect, Input
from nept_gam.effects.fourier import Fourier
from nept_gam.effects.network import Network
from nept_gam.effects.options import OptionError
from nept_gam.effects.smooth import BASES, smooth_class
from nept_gam.effects.spline import CubicSpline
from nept_gam.effects.tensor import Tensor, TensorInteraction
from nept_gam.effects.wavelet import Wavelet
from nept_gam.errors import ArgumentError, FormulaError, suggestion
from nept_gam.formula.calls import FUNCTION_NAMES

_BUILT_IN: dict[str, type[Effect]] = {
    "s": CubicSpline,
    "te": Tensor,
    "ti": TensorInteraction,
    "fourier": Fourier,
    "wav": Wavelet,
    "nn": Network,
}
_OUTER_OPTIONS = ("by", "sp", "extrapolate")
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
    _registered[name] = effect_class


def registered_effects() -> dict[str, type[Effect]]:
    """The user's own effects, by name."""
    return dict(_registered)


def effect_names() -> set[str]:
    return {*_BUILT_IN, *_registered}


def learn_effect(name: str, inputs: Sequence[Input], options: Mapping[str, object]) -> Effect:
    """The effect that a formula calls `name`, learned from its inputs."""
    if not inputs:
        raise FormulaError(f"it needs an input, as in {name}(x).")
    options = dict(options)
    if name == "s":
        effect_class = smooth_class(options.pop("bs", None), len(inputs))
    else:
        effect_class = (_BUILT_IN | _registered)[name]
    _check_options(name, effect_class, options)
    _check_inputs(effect_class, inputs)
    effect = effect_class.learn(inputs, **options)
    if name in _registered:
        _check_shapes(effect, inputs)
    return effect


def _options_of(effect_class: type[Effect]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(effect_class.learn).parameters
    return {name: each for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}


def _check_options(name: str, effect_class: type[Effect], options: Mapping[str, object]) -> None:
    known = _options_of(effect_class)
    for option in options:
        if option in known:
            continue
        bases = [bs for bs, each in BASES.items() if name == "s" and option in _options_of(each)]
        if bases:
            choices = " or ".join(f'bs="{bs}"' for bs in bases)
            raise OptionError(f"the option {option} applies only with {choices}.", option)
        names = [*known, *["bs"] * (name == "s"), *_OUTER_OPTIONS]
        raise OptionError(f"it has no option {option!r}. {suggestion(option, names)}", option)
    for option, parameter in known.items():
        if parameter.default is parameter.empty and option not in options:
            raise OptionError(f"it needs the option {option}=.", option)


def _check_inputs(effect_class: type[Effect], inputs: Sequence[Input]) -> None:
    for each in inputs:
        if each.margin is not None and not effect_class.takes_margins:
            raise FormulaError("its inputs must be columns. Only te() and ti() take other effects.")
        if each.levels is not None and not effect_class.takes_factors:
            raise FormulaError(
                f"{each.name!r} is a factor, and this effect takes numbers. Write it as a term of "
                f'its own, as by={each.name}, or as s({each.name}, bs="re").'
            )


def _check_shapes(effect: Effect, inputs: Sequence[Input]) -> None:
    """Catch the mistakes in a user's effect that would otherwise surface deep in the solver."""
    if not isinstance(effect, Effect):
        raise FormulaError(f"its learn() must return the effect, not {type(effect).__name__}.")
    columns = [each.sample[:20] for each in inputs]
    block = np.asarray(effect.basis(columns))
    if block.ndim != 2 or len(block) != len(columns[0]) or block.shape[1] == 0:
        raise FormulaError(
            f"its basis() gave shape {block.shape} for {len(columns[0])} rows. It must have a row "
            "for each and a column for each coefficient."
        )
    if not np.isfinite(block).all():
        raise FormulaError("its basis() gave values that are not finite.")
    if not isinstance(effect.penalties, Sequence):
        raise FormulaError("its penalties must be a property that gives a list of arrays.")
    size = block.shape[1]
    for penalty in map(np.asarray, effect.penalties):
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
