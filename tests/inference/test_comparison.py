import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.signal import lfilter
from statsmodels.stats.anova import anova_lm

import nept_gam
from nept_gam.families import Quantile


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


@pytest.mark.parametrize("options", [{"time": "t", "ar": 1}, {"scale_formula": "~ x"}])
def test_nested_tests_allow_for_correlation_and_spread(options):
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 500))
    noise = lfilter([1], [1, -0.8], noise) if "ar" in options else noise * np.exp(x / 2)
    data = {"t": np.arange(500), "x": x, "z": z, "y": x + 0.15 * z + noise}
    small, large = (nept_gam.fit(each, data, **options) for each in ("y ~ x", "y ~ x + z"))
    wald = large.summary().parametric.statistic["z"] ** 2
    assert nept_gam.compare(small, large, nested=True).statistic[1] == pytest.approx(wald, 0.05)
    assert nept_gam.compare(nept_gam.fit("y ~ x", data), small, nested=True).p_value[1] < 1e-10


def test_quantile_models_have_no_nested_test(data):
    models = [nept_gam.fit(each, data, family=Quantile(0.5)) for each in ("y ~ x", "y ~ x + z")]
    with pytest.raises(nept_gam.ArgumentError, match="a quantile model has none"):
        nept_gam.compare(*models, nested=True)
