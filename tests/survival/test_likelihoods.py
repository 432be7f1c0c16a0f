"""The two likelihoods against their definitions, and their derivatives against differences."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

import nept_gam
from nept_gam.backends import HOST
from nept_gam.design import binned
from nept_gam.families import Cox
from nept_gam.fitting.cox import periods
from nept_gam.numerics.concordance import Items, concordance
from nept_gam.numerics.runs import Runs
from tests.survival.simulated import subjects

TERMS = 's(x, bs="cr", k=6) + z + offset(u)'
SPELLS = f"Surv(start, stop, event) ~ {TERMS} + strata(g)"
quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)


def likelihood_of(formula, data, ties="efron"):
    model = nept_gam.fit(formula, data, family=Cox(ties), weights="w")
    return model, model._cox_rows("").likelihood, model._fitted.posterior.beta


def differences(function, beta, step=1e-5):
    moves = step * np.eye(len(beta))
    return np.array([function(beta + move) - function(beta - move) for move in moves]) / (2 * step)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_the_partial_likelihood_is_its_definition(ties):
    data = subjects(150, groups=3)
    model, total = likelihood_of(SPELLS, data, ties)[0], 0.0
    data["eta"] = model.predict(type="link")
    data["risk"] = data.w * np.exp(data.eta)
    for (g, time), died in data[data.event == 1].groupby(["g", "stop"]):
        at_risk = data.risk[(data.g == g) & (data.start < time) & (data.stop >= time)].sum()
        gone = np.arange(len(died)) / len(died) * (ties == "efron")
        total += died.w @ died.eta - died.w.mean() * np.log(at_risk - gone * died.risk.sum()).sum()
    assert model.llf == pytest.approx(total, rel=1e-12)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_its_derivatives(ties):
    model, own, beta = likelihood_of(SPELLS, subjects(150, groups=3), ties)
    family, beta = model.family, beta + 0.1
    working, kernel = own.working(family, beta, True), model._fitted.posterior.unscaled.operand
    assert_allclose(differences(lambda b: own.deviance(family, b), beta), -2 * working.score, 1e-6)
    hessian = differences(lambda b: -own.working(family, b, True).score, beta)
    assert_allclose(working.gram.narrow_rows, hessian, atol=1e-7 * hessian.max())

    def trace(b):
        return np.vdot(kernel, own.working(family, b, True).gram.narrow_rows)

    point, exact = SimpleNamespace(sensitivity=lambda: kernel), differences(trace, beta)
    tilt = own.weight_slopes(family, beta, point, True, False).tilt
    # Efron's ties count there as one risk set, and here a tenth of a set dies at once.
    assert_allclose(tilt, exact, atol=abs(exact).max() * {"efron": 0.05, "breslow": 1e-6}[ties])


@pytest.mark.parametrize("response", ["time, event", "start / 20, stop / 10 + u, event"])
def test_periods_and_batches_do_not_show(response, monkeypatch):
    formula = f"Surv({response}) ~ {TERMS} + wav(u, levels=3) + strata(g)"
    model, own, beta = likelihood_of(formula, subjects(3000, groups=2))
    point = SimpleNamespace(sensitivity=lambda: model._fitted.posterior.unscaled.operand)

    def figures(**constants):
        for name, value in constants.items():
            monkeypatch.setattr(periods, name, value)
        vars(model).pop("_hazard_slopes", None)
        return (
            own.working(model.family, beta, True).gram.narrow_rows,
            own.weight_slopes(model.family, beta, point, True, False).tilt,
            model.survival_bands(subjects(3, groups=2), [0.3, 0.9]).se,
            len(model._hazard_slopes.firsts),
        )

    *exact, slots = figures(_FREE_ENTRIES=10**9)
    monkeypatch.setattr(binned, "_MOST_LOCAL_SUMS", 0)
    *merged, count = figures(_FREE_ENTRIES=0, _BATCH_ENTRIES=100)
    assert count < 0.8 * slots
    for ours, theirs, share in zip(merged, exact, (1e-4, 1e-2, 1e-3), strict=True):
        assert_allclose(ours, theirs, atol=share * abs(theirs).max())


@pytest.fixture(scope="module")
def intervals():
    data = subjects(40)
    data.loc[0, ["low", "high"]] = -np.inf, np.inf
    formula = 'Surv(low, high, type="interval2") ~ z'
    model = nept_gam.fit(formula, data, family="censored_normal")
    rows = model._training
    return data.fillna(-np.inf), replace(model.family, least=0.0).on(rows.columns), rows.y


@pytest.mark.parametrize("mean", [0.3, -25.0, 25.0])
def test_the_censored_density_is_the_integral_of_the_normal(intervals, mean):
    data, family, y = intervals
    eta, sd = np.array([[mean], [0.2]]) * np.ones(len(y)), np.exp(0.2) / np.sqrt(data.w)

    def expected(low, high, sd):
        law = stats.norm(mean, sd)
        peak = law.logpdf(np.clip(mean, low, high))
        if low == high:
            return peak
        ends = np.clip([low, high], *np.clip(mean, low, high) + np.array([-10, 10]) * sd)
        grid = np.linspace(*ends, 20_001)
        return peak + np.log(integrate.simpson(np.exp(law.logpdf(grid) - peak), x=grid))

    found = family.loglik(y, eta, 1.0 * data.w.to_numpy(), 1.0, HOST)
    assert_allclose(found, list(map(expected, data.low, data.high, sd)), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("mean", [0.3, -25.0, 400.0])
def test_its_three_derivatives_hold_far_in_the_tails(intervals, mean):
    _, family, y = intervals
    w, centre = np.full(len(y), 1.5), np.array([mean, 0.2])

    def at(point, method, *more):
        return method(y, point[:, None] * np.ones(len(y)), w, HOST, *more)

    _, score, weights = at(centre, family.working, True)
    # The weights leave out the bend of z in the log sd, which the scores multiply.
    bend = np.array([[0 * score[0], score[0]], [score[0], score[1]]])
    pairs = [
        (score, lambda p: -at(p, family.deviance) / 2),
        (weights + bend, lambda p: -at(p, family.working, True)[1]),
        (at(centre, family.weight_slope)[:, 0, 0], lambda p: at(p, family.working, True)[2][0, 0]),
    ]
    for exact, lower in pairs:
        assert_allclose(exact, differences(lower, centre, 1e-4), 1e-5, 1e-8 * abs(exact).max())
    safe = at(centre, family.working, False)[2].transpose(2, 0, 1)
    assert np.linalg.eigvalsh(safe).min() > -1e-9 * safe.max()


@quick
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 5), min_size=1, max_size=40))
def test_concordance_counts_every_pair(rows):
    times, groups, risks, asks, answers = np.array(rows).T
    items = Items(4 * groups + times, groups, 1.0 * risks, 1.0 * asks, 1.0 * answers)
    pairs = np.outer(asks, answers) * (times[:, None] < times) * (groups[:, None] == groups)
    agreeing = np.vdot(pairs, np.sign(risks[:, None] - risks) + 1) / 2
    assert_allclose(concordance(items), agreeing / (pairs.sum() or np.nan))


@quick
@given(st.lists(st.integers(1, 9), min_size=1, max_size=8))
def test_a_small_run_keeps_its_digits_beside_a_large(lengths):
    parts = [np.arange(1.0, n + 1) * 1e40 ** (j % 2) for j, n in enumerate(lengths)]
    runs = Runs(np.concatenate([np.arange(n) == 0 for n in lengths]))
    values = np.concatenate(parts)
    assert_allclose(runs.forward(values), np.concatenate([own.cumsum() for own in parts]))
    backward = np.concatenate([own[::-1].cumsum()[::-1] for own in parts])
    assert_allclose(runs.backward(values), backward)
