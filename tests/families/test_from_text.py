import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nept_gam
from nept_gam import families as f
from nept_gam.errors import ArgumentError, NeptGamWarning

DATA = {"x": np.linspace(0, 1, 40), "y": 1 + np.arange(40) % 5, "w": 1 + np.arange(40) % 2}


@pytest.mark.parametrize(
    ("text", "family"),
    [
        ("gamma", f.Gamma(link="log")),
        ("Gamma", f.Gamma(link="inverse")),
        ("Gamma (link=log)", f.Gamma(link="log")),
        ("inverse_gaussian", f.InverseGaussian(link="log")),
        ("inverse.gaussian", f.InverseGaussian(link="inverse_squared")),
        ('inverse.gaussian("1/mu^2")', f.InverseGaussian(link="inverse_squared")),
        ("stats::binomial(cloglog)", f.Binomial(link="cloglog")),
        ('poisson(link="sqrt")', f.Poisson(link="sqrt")),
        ("quasipoisson()", f.QuasiPoisson()),
        ("mgcv::nb()", f.NegativeBinomial()),
        ("nb(theta=2)", f.NegativeBinomial(2)),
        ("nb(-2, sqrt)", f.NegativeBinomial(link="sqrt")),
        ("negbin(3)", f.NegativeBinomial(3)),
        ("tw(a=1.01)", f.Tweedie()),
        ("tw(theta=1.2)", f.Tweedie(1.2)),
        ("Tweedie(p=1.5, link=power(.5))", f.Tweedie(1.5, link="sqrt")),
        ("tweedie(power=1.5)", f.Tweedie(1.5)),
        ("betar(theta=8, link='probit')", f.Beta(8, link="probit")),
        ("scat()", f.StudentT()),
        ("scat(theta=c(4, 2))", f.StudentT(df=4, sigma=2)),
    ],
)
def test_spellings(text, family):
    assert f.resolve_family(text) == family


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"family": "categorical"}, "multinomial"),
        ({"family": "ziP()"}, "hurdle_poisson"),
        ({"family": "dirichlet"}, "Choose from"),
        ({"family": "weibull"}, "Surv"),
        ({"family": "Poisson"}, "Did you mean 'poisson'"),
        ({"family": "negative binomial"}, "Did you mean 'negative_binomial'"),
        ({"family": "negbin"}, 'To estimate it, write "nb"'),
        ({"family": "Tweedie(1.5, power(0.1))"}, "power links"),
        ({"family": "scat(theta=4)"}, "df and sigma"),
        ({"family": "tw(a=1.2)"}, "always 1.01"),
        ({"family": "nb(thet=2)"}, "Did you mean 'theta'"),
        ({"family": "binomial(link=probt)"}, "Did you mean 'probit'"),
        ({"family": "poisson(link=logit)"}, "cannot take the logit link"),
        ({"family": "nb(theta=exit())"}, "family="),
        ({"method": "GACV.Cp"}, 'Use "GCV.Cp"'),
        ({"method": "RELM"}, "Did you mean 'REML'"),
        ({"discrete": True}, "Remove it"),
        ({"offset": "w"}, r"offset\(log"),
        ({"na_action": "omit"}, "missing="),
        ({"rho": 0.5}, "ar="),
        ({"wieghts": "w"}, "Did you mean 'weights'"),
    ],
)
def test_refusals_name_what_works(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        nept_gam.fit("y ~ x", DATA, **arguments)


@pytest.mark.parametrize(("theirs", "ours"), [("fREML", "reml"), ("GCV.Cp", "gcv"), ("ML", "ml")])
def test_methods(theirs, ours):
    first, second = (nept_gam.fit("y ~ s(x, k=5)", DATA, method=each) for each in (theirs, ours))
    assert first.statistics.criterion == second.statistics.criterion


def test_weights_that_mean_something_else_in_r_are_pointed_out():
    with pytest.warns(NeptGamWarning, match="freq_weights"):
        nept_gam.fit("y ~ x", DATA, family="tw(1.5)", weights="w")


_WORDS = ["1", "-2", "log", "'a'", "c(4, 1)", "c()", "NULL", "TRUE", "list(a=1)", "power(c(1))"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.sampled_from(["nb", "scat", "Tweedie", "gamma", "student_t", "beta", "a b", ""]),
    st.lists(st.tuples(st.sampled_from(["", "link=", "theta="]), st.sampled_from(_WORDS))),
)
def test_any_text_gives_a_family_or_a_refusal(name, arguments):
    try:
        family = f.resolve_family(f"{name}({', '.join(map(''.join, arguments[:2]))})")
    except ArgumentError:
        return
    assert isinstance(family, f.Family)
