"""Differences on the link scale as ratios, where the link makes them such."""

import numpy as np
import pandas as pd

from nept_gam.errors import ArgumentError
from nept_gam.model.fitted import Fitted


def ratio_name(fitted: Fitted) -> str | None:
    """What exp() of a difference in this predictor is, such as "odds ratio", if anything."""
    family, response = fitted.family, map(fitted.variable, fitted.response_keys)
    if family.is_location and [each.expression.operation for each in response] == ["log"]:
        return "ratio of quantiles" if family.quantile_level else "ratio of geometric means"
    return family.ratio_name


def required_ratio_name(fitted: Fitted, argument: str = "exponentiate=True") -> str:
    if (name := ratio_name(fitted)) is None:
        raise ArgumentError(
            f"{argument} needs a link under which exp() of an effect is a ratio, as with the log "
            f"or logit link. The family is {fitted.family.description}, with the "
            f"{fitted.family.links_text}. Leave it out, or use "
            'marginal_effects(kind="ratio") for ratios of predictions.'
        )
    return name


def exponentiated(table: pd.DataFrame) -> pd.DataFrame:
    """The estimate and its interval as ratios. The standard error follows by the delta method."""
    with np.errstate(over="ignore", invalid="ignore"):
        ratios = np.exp(table[["estimate", "lower", "upper"]])
        return table.assign(**ratios, se=table.se * ratios.estimate)
