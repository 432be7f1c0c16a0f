"""The argument `scale_formula`, and the choice of the fit that it or a quantile family asks for."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from nept_gam.data import DataTable
from nept_gam.data.keys import SCALE_OFFSET
from nept_gam.design.parametric import Parametric
from nept_gam.design.requests import learn_requests, read_ids_as_groups
from nept_gam.design.training import TrainingRows
from nept_gam.effects.registry import effect_names
from nept_gam.errors import ArgumentError, FormulaError
from nept_gam.families import Family, Quantile
from nept_gam.fitting.location_scale import fit_location_scale
from nept_gam.fitting.quantile.stages import fit_quantile
from nept_gam.fitting.solving import Settings
from nept_gam.fitting.stages import Stage, Terms
from nept_gam.formula import Formula, parse_formula
from nept_gam.sources.parts import Parts


def check_spread(scale_formula: object, family: Family, method: str, ar: object) -> None:
    is_quantile = isinstance(family, Quantile)
    if method == "gcv" and (is_quantile or scale_formula is not None):
        what = "a quantile model" if is_quantile else "scale_formula="
        raise ArgumentError(f'method="gcv" does not work with {what}. Use "reml" or "ml".')
    if scale_formula is None:
        return
    if not (is_quantile or family.is_linear):
        raise ArgumentError(
            "scale_formula= needs the gaussian family with the identity link, or a quantile; not "
            f"{family.description} with the {family.link.name} link. Transform the response, as "
            "in log(y) ~ …, or leave scale_formula out."
        )
    if ar is not None:
        raise ArgumentError(
            "scale_formula= and ar= do not work together. Fit the scale first, then pass "
            "weights=model.scale_model.predict(data) ** -2 with ar=."
        )


def parse_scale(
    text: str | None, main: Formula, table: DataTable | Parts, spoken_for: Collection[str]
) -> Formula | None:
    if text is None:
        return None
    try:
        parsed = parse_formula(text, table.names, effect_names(), spoken_for, main.response)
    except FormulaError as error:
        raise FormulaError(f"scale_formula: {error}") from None
    if not parsed.intercept:
        raise FormulaError("scale_formula needs its intercept. Remove the -1 or the 0.")
    return replace(parsed, effects=tuple(read_ids_as_groups(parsed.effects, table)))


def joined(main: Formula, scale: Formula | None) -> Formula:
    """One formula with the inputs of both, so that both parts get the same rows."""
    if scale is None:
        return main
    parts = ("parametric", "effects", "offsets")
    return replace(main, **{name: getattr(main, name) + getattr(scale, name) for name in parts})


def fit_stages(
    main: Formula, scale: Formula | None, location: Terms, rows: TrainingRows, settings: Settings
) -> tuple[Stage, ...]:
    """The fit of the main formula and, in a location-scale model, that of the scale."""
    is_quantile = isinstance(settings.family, Quantile)
    if scale is None and not is_quantile:
        return (Stage(location.fit(rows, settings.family, settings), rows),)
    with settings.progress.stage("bases"):
        if scale is None:
            # A given λ is meant for the quantile, and would mean something else for the spread.
            requests = [replace(request, sp=(np.nan,)) for request in location.requests]
        else:
            requests = learn_requests(scale.effects, rows)
        terms = (scale or main).parametric
        spread = Terms(Parametric.learn(terms, True, rows.variables, rows.columns), requests)
    if keys := [part.key for part in (scale.offsets if scale else ())]:
        rows = rows.changed(lambda c: {**c, SCALE_OFFSET: np.sum([c[k] for k in keys], axis=0)})
    if is_quantile:
        return (fit_quantile(location, spread, rows, settings),)
    return fit_location_scale(location, spread, rows, settings)
