"""The number of events, and how well a model puts them in order."""

import numpy as np

from nept_gam.data.keys import COPIES
from nept_gam.design.training import Training
from nept_gam.families.censoring import CensoredFamily
from nept_gam.model.survival import SurvivalFigures
from nept_gam.numerics.concordance import concordance


def survival_figures(
    family: CensoredFamily, training: Training, eta: np.ndarray
) -> SurvivalFigures:
    """Of a large table in parts they are those of its sample."""
    rows = slice(None) if training.fair is None else training.fair
    columns = {key: column[rows] for key, column in training.columns.items()}
    events, items = family.ordering(columns, eta[rows])
    share = float(np.average(events, weights=columns.get(COPIES)))
    return SurvivalFigures(share, concordance(items))
