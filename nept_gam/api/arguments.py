"""The options of `fit`, checked alone and against each other."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, cast

import numpy as np

from nept_gam.api.series_request import SeriesRequest
from nept_gam.api.weighting import check_frequencies
from nept_gam.backends import check_device
from nept_gam.errors import ArgumentError, check_choice, check_flag, suggestion, warn
from nept_gam.families import Family, JointFamily
from nept_gam.families.from_text import own_name_if_weights_differ
from nept_gam.families.registry import joint_form, registered_families
from nept_gam.formula import unsupported

_LEAST_GAMMA, _MOST_GAMMA = 0.01, 1000  # 1.4 is usual, and half the log of the rows gives BIC


Function = TypeVar("Function", bound=Callable[..., Any])

_METHODS = {"reml": "reml", "ml": "ml", "gcv": "gcv", "freml": "reml", "gcv.cp": "gcv"}

_FROM_THE_MODEL = ("nonrobust", "unconditional")
_COV_TYPES = (*_FROM_THE_MODEL, "robust", "cluster", "HC0", "HC1", "HC2", "HC3")
_MOST_WAYS = 3  # a list so short is of columns, not of rows
_OTHER_COV_TYPES = dict.fromkeys(
    ("hac", "hac-panel", "hac-groupsum"),
    'For errors that are correlated in time give time= and ar=, or cov_type="cluster" with long '
    "stretches or whole series for clusters.",
) | {f"cr{j}": f'Write cov_type="HC{j}" with cluster=.' for j in range(4)}


def resolve_method(method: object) -> str:
    """Ours for any of mgcv's spellings."""
    if not isinstance(method, str) or method.lower() not in _METHODS:
        hint = suggestion(method, ["REML", "ML", "GCV", "fREML", "GCV.Cp"], unsupported.METHODS)
        raise ArgumentError(f"Unknown method {method!r}. {hint}")
    return _METHODS[method.lower()]


def resolve_cov_type(cov_type: object, cluster: object) -> str:
    """In any case of letters. With clusters, "robust" is "cluster"."""
    known = {name.lower(): name for name in _COV_TYPES}
    if not isinstance(cov_type, str) or cov_type.lower() not in known:
        hint = _OTHER_COV_TYPES.get(str(cov_type).lower()) or suggestion(cov_type, _COV_TYPES)
        raise ArgumentError(f"Unknown cov_type {cov_type!r}. {hint}")
    name = known[cov_type.lower()]
    if cluster is None:
        if name == "cluster":
            raise ArgumentError('cov_type="cluster" needs the clusters, as in cluster="id".')
        return name
    if name in _FROM_THE_MODEL:
        raise ArgumentError(
            f'cluster= has no effect on cov_type="{name}". Write cov_type="cluster" with it.'
        )
    is_list = isinstance(cluster, list | tuple) and len(cluster) <= _MOST_WAYS
    if is_list or getattr(cluster, "ndim", 1) != 1 or isinstance(cluster, int | float):
        raise ArgumentError(
            "cluster= takes the name of one column, or an array with a value for each row. Of "
            "nested clusters give the largest, and of crossed ones give one, with a random "
            "effect for the other."
        )
    return "cluster" if name == "robust" else name


def check_keywords(names: Iterable[str], known: Collection[str]) -> None:
    """Those of `fit`, which people also call with the arguments of gam() and bam()."""
    for name in (name for name in names if name not in known):
        hint = unsupported.ARGUMENTS.get(name.replace("_", ".").casefold())
        raise ArgumentError(f"Unknown option of fit() {name!r}. {hint or suggestion(name, known)}")


def with_keywords_checked(function: Function) -> Function:
    known = tuple(signature(function).parameters)

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        check_keywords(keywords, known)
        return function(*arguments, **keywords)

    return cast(Function, checked)


def warn_of_weights(family: object, weights: object) -> None:
    """A call that is pasted from R must not change its meaning unseen."""
    if weights is None or not isinstance(family, str) or family in registered_families():
        return
    if own := own_name_if_weights_differ(family):
        warn(
            f"With family={family!r}, mgcv takes weights as repeats of rows, and here they are "
            f'precisions. For repeats give freq_weights=. For precisions write family="{own}".'
        )


def check_named(name: str, value: object) -> None:
    if value is not None and not (
        isinstance(value, Mapping) and all(isinstance(key, str) for key in value)
    ):
        raise ArgumentError(
            f'{name} must be a dict with names for keys, such as {{"x": [0, 12]}}, not '
            f"{repr(value)[:60]}."
        )


def split_formulas(
    formula: Any, scale_formula: str | None, family: Family
) -> tuple[str, tuple[str, ...], Family]:
    """The first formula, the later ones, and the family in the form that takes as many."""
    first, *later = formula if isinstance(formula, list | tuple) and formula else [formula]
    if later and scale_formula is not None:
        raise ArgumentError(
            "scale_formula= is short for the second formula of a list. Give only one of the two."
        )
    if scale_formula is not None:
        later = [scale_formula]
    if len(later) <= (family.is_linear or family.quantile_level is not None):
        return first, tuple(later), family
    if (joint := joint_form(family)) is None:
        given = "scale_formula=" if scale_formula else f"A list of {1 + len(later)} formulas"
        raise ArgumentError(
            f"{given} does not work with the {family.description} family and the "
            f"{family.link.name} link. Leave the later formula out, or use the gaussian family "
            "with the identity link, or another that has a predictor for its spread."
        )
    return first, tuple(later), joint


@dataclass(frozen=True, eq=False)
class FitOptions:
    family: Family
    weights: Any
    freq_weights: Any
    method: str
    select: bool
    missing: str
    solver: str
    device: str
    later_formulas: tuple[str, ...]  # for the scale, or for a joint family's other predictors
    in_time: SeriesRequest | None
    gamma: float = 1.0
    knots: Mapping[str, Any] | None = None
    objects: Mapping[str, Any] | None = None
    cov_type: str = "nonrobust"
    cluster: Any = None

    def __post_init__(self) -> None:
        check_choice("solver", self.solver, ("auto", "direct", "cg"))
        check_device(self.device)
        check_flag("select", self.select)
        gamma: Any = self.gamma
        if type(gamma) is bool or not (
            isinstance(gamma, int | float | np.integer | np.floating)
            and _LEAST_GAMMA <= gamma <= _MOST_GAMMA
        ):
            raise ArgumentError(
                f"gamma must be a number from {_LEAST_GAMMA} to {_MOST_GAMMA:,}, such as 1.4, not "
                f"{gamma!r}."
            )
        check_named("knots", self.knots)
        check_named("objects", self.objects)
        if self.method == "gcv":
            self._check_gcv()
        if self.in_time:
            check_frequencies(self.freq_weights, self.in_time.time)
            self.in_time.check_model(self.family, self.method)
        self._check_cov_type()

    @property
    def scale_formula(self) -> str | None:
        """Of a Gaussian or a quantile model."""
        is_joint = isinstance(self.family, JointFamily)
        return None if is_joint or not self.later_formulas else self.later_formulas[0]

    @property
    def reserved_columns(self) -> list[str]:
        """Those that `.` in a formula leaves out."""
        given = self.weights, self.freq_weights, self.cluster
        names = [name for name in given if isinstance(name, str)]
        return names + (self.in_time.columns if self.in_time else [])

    def _check_cov_type(self) -> None:
        if self.cov_type == "unconditional" and self.method == "gcv":
            raise ArgumentError(
                'cov_type="unconditional" takes the uncertainty in λ from its likelihood, and '
                'method="gcv" has none. Use "reml" or "ml".'
            )
        if (
            self.cov_type not in _FROM_THE_MODEL
            and self.in_time
            and self.in_time.process is not None
            and self.scale_formula is not None
        ):
            raise ArgumentError(
                f'cov_type="{self.cov_type}" does not work with ar= and scale_formula= together. '
                "Leave out scale_formula=, since those errors already allow for a changing spread."
            )

    def _check_gcv(self) -> None:
        if isinstance(family := self.family, JointFamily):
            raise ArgumentError(
                f'method="gcv" does not work with the {family.name} family. Use "reml" or "ml".'
            )
        if len(family.started(np.array([0.25, 0.5]), None).free_parameters):
            raise ArgumentError(
                f'method="gcv" cannot estimate the extra parameter of the {family.name} family. '
                'Use "reml" or "ml", or fix the parameter.'
            )
        if family.quantile_level or self.scale_formula is not None:
            what = "a quantile model" if family.quantile_level else "scale_formula="
            raise ArgumentError(f'method="gcv" does not work with {what}. Use "reml" or "ml".')
