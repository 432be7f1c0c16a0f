import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.anova import anova_lm

import nept_gam


def test_nested_linear_models_give_the_analysis_of_variance(data):
    formulas = ["y ~ x", "y ~ x + f", "y ~ x * f"]
    table = nept_gam.compare(*(nept_gam.fit(each, data) for each in formulas), nested=True)
    expected = anova_lm(*(smf.ols(each, data).fit() for each in formulas))
    np.testing.assert_allclose(table.statistic, expected.F)
    np.testing.assert_allclose(table.p_value, stats.f.sf(expected.F, 2, len(data) - 6))
    assert table.weight.sum() == pytest.approx(1)
    assert table.delta_aic.idxmin() == table.weight.idxmax() == table.aic.idxmin()


def test_the_true_model_wins(data, gaussian):
    table = nept_gam.compare(line=nept_gam.fit("y ~ x + z + f", data), true=gaussian, nested=True)
    assert table.weight["true"] > 0.999 and table.p_value["true"] < 1e-10


@pytest.mark.parametrize(
    ("formula", "rows", "options", "message"),
    [
        ("y ~ x", slice(300), {}, "was fitted to"),
        ("n ~ x", slice(None), {}, "different response"),
        ("y ~ x", slice(None), {"family": "student_t"}, "one family"),
        ("y ~ 1", slice(None), {}, "smallest to the largest"),
    ],
)
def test_models_that_cannot_be_compared_are_refused(
    data, gaussian, formula, rows, options, message
):
    with pytest.raises(nept_gam.ArgumentError, match=message):
        nept_gam.compare(gaussian, nept_gam.fit(formula, data.iloc[rows], **options), nested=True)
