"""`pc=`: the point at which an effect is zero, in place of summing to zero over the rows."""

import contextlib
import datetime
import math
from collections.abc import Mapping, Sequence

import pandas as pd

from nept_gam.data import Variable
from nept_gam.data.dates import written_date
from nept_gam.design.main_effects import origin
from nept_gam.design.requests import Request
from nept_gam.effects.options import OptionError
from nept_gam.effects.roles import interacting, periodic

_FARTHEST = 100  # in ranges of the input; from further, the effect's level would drown its shape


def point_of(
    request: Request, requests: Sequence[Request], variables: Mapping[str, Variable]
) -> tuple[float, ...]:
    """A coded value for each input, or none if the formula gives no `pc`."""
    call = request.call
    if (given := call.options.get("pc")) is None:
        return ()
    inputs = [variables[key] for key in request.keys]
    try:
        _check_networks(inputs, requests, variables)
        numbers = [each for each in inputs if not each.is_flag]
        values = iter(_one_each(given, numbers))
        cyclic = periodic(request.effect).periodic_inputs
        return tuple(
            0.0 if each.is_flag else _coded(next(values), each, j in cyclic)
            for j, each in enumerate(inputs)
        )
    except OptionError as error:
        raise call.error(f"{call.label}: {error}", "pc") from None


def _check_networks(
    inputs: Sequence[Variable], requests: Sequence[Request], variables: Mapping[str, Variable]
) -> None:
    for other in (each for each in requests if interacting(each.effect).orthogonal):
        if {origin(variables[key]) for key in other.keys} & set(map(origin, inputs)):
            raise OptionError(
                f"pc= cannot hold while {other.label} hands its main effects to the terms on its "
                f"inputs. Give {other.label} the option orthogonal=FALSE."
            )


def _one_each(given: object, inputs: Sequence[Variable]) -> Sequence[object]:
    names = [each.expression.name for each in inputs]
    for name, each in zip(names, inputs, strict=True):
        if each.levels is not None:
            raise OptionError(f"pc= needs inputs that are numbers or times; {name!r} is a factor.")
    if isinstance(given, Mapping) and given.keys() == set(names):
        return [given[name] for name in names]
    values = given if isinstance(given, tuple) else (given,)
    if isinstance(given, Mapping) or len(values) != len(names):
        example = ", ".join(f"{name}=…" for name in names)
        raise OptionError(f"pc needs one value for each input, as in pc=list({example}).")
    return values


def _coded(value: object, variable: Variable, is_cyclic: bool) -> float:
    name, kind, number = variable.expression.name, variable.kind, math.nan
    with contextlib.suppress(ValueError, OverflowError):
        if kind == "numeric" and type(value) in (int, float):
            number = float(value)  # type: ignore[arg-type]
        elif kind == "datetime" and isinstance(value, str | datetime.date):
            number = written_date(str(value), variable.zone)[0]
        elif kind == "timedelta" and isinstance(value, str | datetime.timedelta):
            number = pd.Timedelta(value) / pd.Timedelta(seconds=1)
    if not math.isfinite(number):
        wanted = {"datetime": 'a date such as "2020-03-01"', "timedelta": 'a length such as "2D"'}
        raise OptionError(
            f"pc must give {name!r} {wanted.get(kind, 'a finite number')}, not {repr(value)[:60]}."
        )
    low, high = variable.low, variable.high
    if not is_cyclic and max(low - number, number - high) > _FARTHEST * (high - low):
        raise OptionError(
            f"pc={value!r} is far from every value of {name!r}. Choose a point among the data."
        )
    return number
