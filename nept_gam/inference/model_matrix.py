"""The matrix that multiplies the reported coefficients."""

from dataclasses import replace

import numpy as np

from nept_gam.design.column_map import ColumnMap
from nept_gam.inference.prediction import Predictor


def model_matrix(predictor: Predictor) -> np.ndarray:
    """The rows that multiply the reported coefficients."""
    design = predictor.fitted.design
    first, terms = int(not design.has_intercept), design.parametric.terms
    chosen = [term in predictor.terms for term in design.terms]
    mask = np.repeat(chosen[: len(terms)], [len(term.names) for term in terms]).astype(bool)
    through = (design.parametric.to_internal * mask).tocsr()
    used = np.unique(through.nonzero()[0])
    raw = ColumnMap.identity(design.to_raw.raw_size).keep(used + first)
    parametric = predictor.dense(raw)
    smooths = [term for term in predictor.terms if term.is_smooth]
    solver = replace(design, additions=()).selection(smooths)
    own = predictor.dense(solver)
    parts = [parametric @ through[used]]
    for term in design.smooths:
        parts.append(own[:, design.spans[term]])
        for _, block, part in design.added_to(term):
            added = np.zeros((predictor.count, block.count))
            if predictor.count and term in predictor.terms:
                added = predictor.taming.added(block)
            parts.append(added[:, part])
    return np.hstack(parts)
