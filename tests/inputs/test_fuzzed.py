"""Cases that `tests.inputs.fuzz` has found."""

import numpy as np
import pytest

import nept_gam
from tests.inputs.cases import assert_usable, fit, table
from tests.storage.test_bad_files import forge


@pytest.mark.parametrize("terms", ["0 + g + x", "0 + g * z + x"])
def test_a_slope_beside_a_factor_that_stands_for_the_intercept(terms):
    model = fit(terms, table())
    slope, error = model.params["x"], model.bse["x"]
    others = [label for label in model.predict(type="terms") if label != "x"]
    found = model.get_prediction({"x": [0.25, 0.5]}, exclude=others)
    np.testing.assert_allclose(found.predicted_mean, [0.25 * slope, 0.5 * slope])
    np.testing.assert_allclose(found.se_mean, [0.25 * error, 0.5 * error])
    assert_usable(model)


def test_a_product_beside_slopes_by_level():
    model = fit("x:z + g:z", table())
    curve = model.partial_effect("x:z", {"x": [0.5], "z": [0.8]})
    np.testing.assert_allclose(curve.estimate, 0.4 * model.params["x:z"])


@pytest.mark.parametrize("method", ["reml", "gcv"])
def test_an_interaction_with_a_constant_does_not_overflow(method):
    with pytest.warns(nept_gam.NeptGamWarning, match="'x' is constant"):
        model = fit("ti(x, z)", table().assign(x=1.0), method=method)
    np.testing.assert_allclose(model.fittedvalues, table().y.mean())


@pytest.mark.parametrize("terms", ["0 + s(x, bs='cc', period=1)", "0 + x"])
def test_a_model_that_loses_all_its_coefficients(terms):
    with pytest.raises(nept_gam.DataError, match="Nothing can be estimated"):
        fit(terms, table().assign(x=0.0))


@pytest.mark.parametrize(
    ("old", "new", "family"),
    [
        (
            '"quantiles":{"type":"dict","items":{"',
            '"quantiles":{"type":"dict","items":{"_',
            "gamma",
        ),
        ('"occupied":{"type":"dict","items":{"', '"occupied":{"type":"dict","items":{"_', "beta"),
        (
            '"column_keys":{"type":"dict","items":{"x"',
            '"column_keys":{"type":"dict","items":{"_"',
            "gamma",
        ),
        ('"level_values":[false,', '"level_values":[[],', "student_t"),
        ('"is_wide":false', '"is_wide":true', "binomial"),
        ('"level":1', '"level":null', "quasibinomial"),
        ('"scale":1.0', '"scale":-1', "binomial"),
        ('"by":null', '"by":"x"', "student_t"),
        ('"device":', '"_":', "binomial"),
        ('"is_smooth":false', '"is_smooth":true', "quasibinomial"),
    ],
    ids=lambda text: text[:14],
)
def test_an_altered_file_is_refused_when_it_is_loaded(old, new, family, tmp_path):
    forge(tmp_path / "model.gam", old, new, family)
    with pytest.raises(nept_gam.DataError, match="damaged or has been altered"):
        nept_gam.load(tmp_path / "model.gam")
