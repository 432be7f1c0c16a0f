"""Both families on real data, against stored results of survival and mgcv."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nept_gam
from nept_gam.families import Cox
from tests.survival.cases import COXPH, MGCV, SURVREG, stored, table


@pytest.mark.parametrize("name", COXPH)
def test_coxph(name):
    (item, formula, more), r = COXPH[name], stored()[name]
    data, family = table(item), Cox(more.get("ties", "efron"))
    model = nept_gam.fit(formula, data, family=family, weights=more.get("weights"))
    assert model.converged and np.abs((model.params - r["params"]) / r["bse"]).max() < 0.002
    assert_allclose(model.bse, r["bse"], rtol=0.003)
    gain = (model.statistics.null_deviance - model.deviance) / 2
    assert_allclose([model.llf - gain, model.llf], r["loglik"], atol=2e-3)
    assert model.concordance == pytest.approx(r["concordance"], abs=1e-4)
    assert_allclose(model.check().proportional_hazards.statistic, r["zph"], rtol=0.003, atol=1e-3)
    assert_allclose(model.residuals().iloc[r["rows"]], r["martingale"], atol=1e-3)
    assert_allclose(model.residuals("deviance").iloc[r["rows"]], r["deviance"], atol=1e-3)
    squares = (model.residuals("schoenfeld") ** 2).sum()
    assert_allclose(squares, r["schoenfeld_squares"], rtol=1e-3)

    few = data.iloc[r["few"]]
    assert_allclose(model.survival(few, r["times"]), r["survival"], atol=2e-4)
    bands = model.survival_bands(few, r["times"])
    assert_allclose(bands.se, np.ravel(r["survival_se"]), rtol=0.003)
    assert_allclose(bands.lower, np.ravel(r["lower"]), atol=1e-3)
    assert model.quantile(few, 0.25)[0.25].tolist() == [t or np.inf for t in r["quartile"]]


@pytest.mark.parametrize("name", SURVREG)
def test_survreg(name):
    (item, formula), r = SURVREG[name], stored()[name]
    model = nept_gam.fit(formula, table(item), family="censored_normal")
    assert model.converged and model.nobs == len(table(item))
    assert np.abs((model.params - [*r["params"], r["log_sd"]]) / r["bse"]).max() < 0.002
    assert_allclose(model.bse, r["bse"], rtol=0.01)
    assert_allclose([-model.statistics.null_deviance / 2, model.llf], r["loglik"], atol=1e-3)
    assert_allclose(model.quantile(None, 0.25).iloc[r["rows"], 0], r["quartile"], atol=0.005)
    assert_allclose(model.residuals("deviance").iloc[r["rows"]], r["deviance"], atol=0.002)
    if r["concordance"] is not None:
        assert model.concordance == pytest.approx(r["concordance"], abs=1e-4)


@pytest.mark.parametrize("name", MGCV)
def test_mgcv(name):
    (item, formula, _), r = MGCV[name], stored()[name]
    family = "cox.ph()" if name.startswith("cox") else "cnorm()"
    model = nept_gam.fit(formula, table(item), family=family)
    ours = model.get_prediction(type="link")
    eta, se = (np.c_[each][r["rows"], 0] for each in (ours.predicted_mean, ours.se_mean))
    if family == "cnorm()":  # mgcv takes the sd as known, where survreg and we do not
        with_sd = model.cov_params().iloc[-1]
        pulls = model.predict(type="lpmatrix").iloc[r["rows"], :-1] @ with_sd.iloc[:-1]
        se = np.sqrt(se**2 - pulls**2 / with_sd.iloc[-1])
    gaps = (eta - r["eta"]) / r["se"]
    assert model.converged and np.sqrt(np.mean(gaps**2)) < 0.05
    assert_allclose(se, r["se"], rtol=0.02)
    # Pairs leave the sd so uncertain that integrating it out moves their variance a little.
    assert_allclose(model.edf, r["edf"], rtol=0.03 * (name == "cnorm_pairs"), atol=0.1)
