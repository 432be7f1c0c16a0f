"""Estimated standard errors of crossed effects, against the inverse of the dense system."""

import numpy as np
import pandas as pd

import nept_gam


def crossed(count, spread):
    rng = np.random.default_rng(3)
    a, b = (rng.permutation(np.arange(count) % 700) for _ in range(2))
    y = rng.normal(0, spread, 700)[a] + rng.normal(0, spread, 700)[b] + rng.normal(size=count)
    data = pd.DataFrame({"a": a, "b": b}, dtype="category").assign(y=y)
    formula = f'y ~ s(a, bs="re", sp={spread**-2}) + s(b, bs="re", sp={spread**-2})'
    return a, b, nept_gam.fit(formula, data, solver="cg")


def test_new_pairs_of_thinly_linked_groups_get_their_standard_errors():
    a, b, model = crossed(1400, 8.0)

    def columns(a, b):
        return np.column_stack([np.ones(len(a)), np.eye(700)[a], np.eye(700)[b]])

    x, new = columns(a, b), columns(a, b[::-1])
    system = x.T @ x + np.diag(np.r_[0, np.full(1400, 8.0**-2)])
    exact = np.sqrt(model.scale * np.einsum("ij,ji->i", new, np.linalg.solve(system, new.T)))
    table = model.get_prediction(pd.DataFrame({"a": a, "b": b[::-1]})).summary_frame()
    assert np.quantile(np.abs(table.mean_se / exact - 1), 0.99) < 0.15


def test_groups_of_many_rows_take_no_more_probes():
    assert crossed(14_000, 1.0)[2]._fitted.posterior.unscaled.whole.columns.shape[1] == 1 + 2 * 32
