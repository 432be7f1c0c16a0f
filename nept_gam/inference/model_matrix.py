"""The matrix that multiplies the reported coefficients."""

import numpy as np

from nept_gam.design.mixing import Mixing
from nept_gam.inference.prediction import Predictor, dense_rows


def model_matrix(predictor: Predictor) -> np.ndarray:
    """The rows that multiply the reported coefficients."""
    design = predictor.fitted.design
    first, terms = int(not design.has_intercept), design.parametric.terms
    chosen = [term in predictor.terms for term in design.terms]
    mask = np.repeat(chosen[: len(terms)], [len(term.names) for term in terms]).astype(bool)
    through = (design.parametric.to_internal * mask).tocsr()
    used = np.unique(through.nonzero()[0])
    raw = Mixing.identity(design.mixing.raw_size).keep(used + first)
    parametric = dense_rows(predictor.fitted, raw, predictor.frame.columns, predictor.count)
    smooth = predictor.dense()[:, design.listed_columns[len(design.parametric_columns) :]]
    return np.hstack([parametric @ through[used], smooth])
