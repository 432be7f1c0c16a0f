"""The keys of the coded columns that are no variable's. No expression's key begins with a space."""

from collections.abc import Mapping

import numpy as np

RESPONSE, WEIGHTS, OFFSET = " response", " weights", " offset"
COPIES = " frequency"  # how many observations a row stands for
PRIOR_WEIGHTS = " prior weights"  # as given, where WEIGHTS has been divided by a variance
START = " start"  # a linear predictor to start from, where an earlier fit gives one
SPREAD = " spread"  # of a row's response, relative to the others', in a quantile model
RESIDUAL = " residual"
ROW = " row"  # its place, for a sandwich whose scores reach other rows
CLUSTER = " cluster"  # its number, which only a sandwich covariance sees


def offset_key(predictor: int) -> str:
    return f"{OFFSET} {predictor}" if predictor else OFFSET


def predictor_key(predictor: int) -> str:
    """Of a linear predictor's values, with its offset, where a family has several."""
    return f" predictor {predictor}"


SCALE_OFFSET = offset_key(1)


def for_predictor(columns: Mapping[str, np.ndarray], predictor: int) -> dict[str, np.ndarray]:
    """The same rows with that formula's offset in the place of the first's, and its start."""
    kept = {key: column for key, column in columns.items() if key != OFFSET}
    sources = {OFFSET: offset_key(predictor), START: predictor_key(predictor)}
    return kept | {key: columns[source] for key, source in sources.items() if source in columns}
