"""Marks the arithmetic of families that a GPU runs as whole kernels."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from nept_gam.backends.fusion import Fuser

Method = TypeVar("Method", bound=Callable[..., Any])


def fused(method: Method) -> Method:
    """The first argument is a family. A user's is not fused, since it may need real arrays."""
    place = list(inspect.signature(method).parameters).index("backend")

    @wraps(method)
    def run(*arguments: Any, **options: Any) -> Any:
        fuses = len(arguments) > place and arguments[place].fuses and arguments[0].is_fused
        if not (fuses and type(arguments[0]).__module__.startswith("nept_gam.")):
            return method(*arguments, **options)
        fuser = Fuser(arguments[place])
        deferred = fuser.deferred([*arguments[:place], fuser, *arguments[place + 1 :]])
        return fuser.evaluated(method(*deferred, **options))

    return cast(Method, run)
