"""Model calls as mgcv's users write them. Both packages get the same text and arguments.

They are of the kinds in mgcv's help pages, in Wood's "Generalized Additive Models" (2nd edition),
and in Pedersen, Miller, Simpson and Ross (2019). The list and its tolerances were fixed before any
call was tried. A call that fails stays in it, and `test_corpus.py` gives the reason.

A call is `loose` if it leaves open something whose default differs here: the method, the basis or
size of a curve, or the penalties of `fs`.
"""

import json

import numpy as np
import pandas as pd
from statsmodels.datasets import co2

from tests.reference import corpus_tables as made
from tests.reference.cases import MCYCLE, PIMA, TREES, WAGE, Case, Table


def _in_r(value) -> str:
    if isinstance(value, dict):
        return f"list({', '.join(f'{name}={_in_r(each)}' for name, each in value.items())})"
    if isinstance(value, list):
        return f"c({', '.join(map(_in_r, value))})"
    return str(value).upper() if isinstance(value, bool) else json.dumps(value)


def _call(name, table, formula, loose=True, function="gam", **arguments):
    given = {key: value for key, value in arguments.items() if key != "objects"}
    options = "".join(
        f", {key}={value if key in ('family', 'weights') else _in_r(value)}"
        for key, value in given.items()
    )
    call = f"{function}({formula}, data=data{options})"
    for key, value in arguments.get("objects", {}).items():
        call = f"{{{key} <- {_in_r(value)}; {call}}}"
    return Case(f"corpus_{name}", table, formula, call, arguments, loose)


def _same(name, table, formula, **arguments):
    return _call(name, table, formula, loose=False, **arguments)


def _mauna_loa():
    means = co2.load_pandas().data.co2["1965":].resample("MS").mean()
    columns = {"co2": means.to_numpy(), "month": means.index.month}
    return pd.DataFrame(columns | {"c.month": 1 + np.arange(len(means))})


CO2 = Table("datasets", "co2", lambda d: d.assign(Plant_uo=d.Plant))  # R's CO2, on plants
RAIL = Table("nlme", "Rail", lambda d: d.astype({"Rail": str}))
CHICKS = Table("datasets", "ChickWeight", lambda d: d.astype({"Chick": str, "Diet": str}))
LIVER = Table("survival", "pbc", lambda d: d[["rownames", "time", "status", "age", "bili"]].assign(
    died=lambda d: (d.status == 2) * 1))  # fmt: skip

FOUR = "s(x0) + s(x1) + s(x2) + s(x3)"
REML, GAMMA = {"method": "REML"}, {"family": "Gamma(link=log)"}
WEEKS = {"family": "poisson", "knots": {"week": [0, 52]}, **REML}
FLIGHT = 'week, latitude, bs=c("cc", "tp"), k=c(6, 6)'
EACH_FLIGHT = 't2(week, latitude, species, bs=c("cc", "tp", "re"), k=c(5, 5, 6), m=2, full=TRUE)'


def _four(options):
    return FOUR.replace(")", f", {options})")


# fmt: off
HELP_PAGES = [
    _call("default", made.additive, f"y ~ {FOUR}"),
    _call("select", made.additive, f"y ~ {FOUR}", select=True, **REML),
    _call("te", made.additive, "y ~ te(x0, x1, k=7) + s(x2) + s(x3)", **REML),
    _call("ti", made.additive, f"y ~ {FOUR} + ti(x1, x2, k=6)", **REML),
    _call("isotropic", made.additive, "y ~ s(x0, x1, k=40) + s(x2) + s(x3)", **REML),
    _call("fx", made.additive, 'y ~ s(x0, k=4, fx=TRUE, bs="tp") + s(x1, k=12) + s(x2, k=15)'),
    _call("sp", made.additive, f"y ~ {FOUR}", sp=[0.01, -1, -1, -1]),
    _call("offset", made.additive, "y ~ s(x0) + s(I(x1^2)) + s(x2) + offset(x3)"),
    _call("shrinkage", made.additive, "y ~ " + _four('bs="ts"'), gamma=1.4),
    _call("poisson", made.additive, "count ~ " + _four('bs="cr"'), family="poisson", **REML),
    _call("gacv", made.additive, f"count ~ {FOUR}", family="poisson", method="GACV.Cp", scale=-1),
    _call("binary", made.additive, "event ~ s(x0) + s(x1) + s(x2)", family="binomial", **REML),
    _call("trials", made.additive, f"hits/n ~ {FOUR}", family="binomial", weights="n", **REML),
    _call("gamma", made.additive, f"amount ~ {FOUR}", **GAMMA, **REML),
    _call("wald", made.additive, f"wait ~ {FOUR}", family="inverse.gaussian(link=log)", **REML),
    _call("negbin", made.additive, f"spread_count ~ {FOUR}", family="negbin(3)"),
    _call("nb", made.additive, f"spread_count ~ {FOUR}", family="nb()"),
    _call("tw", made.additive, f"claims ~ {FOUR}", family="tw()", **REML),
    _call("power_link", made.additive, f"claims ~ {FOUR}", family="Tweedie(1.25, power(0.1))"),
    _call("betar", made.additive, f"share ~ {FOUR}", family='betar(link="logit")'),
    _call("scat", made.additive, f"heavy ~ {FOUR}", family='scat(link="identity")'),
    _call("zero_inflated", made.additive, f"zeros ~ {FOUR}", family="ziP()"),
    _call("cox", LIVER, "time ~ s(age) + s(bili)", family="cox.ph", weights="died"),
    _same("bam", made.additive, "y ~ " + _four("bs=bs, k=k"), function="bam", method="fREML",
          objects={"bs": "cr", "k": 12}),
    _call("discrete", made.additive, "count ~ " + _four('bs="cr", k=12'), function="bam",
          family="poisson()", discrete=True),
    _call("components", made.additive, 'grouped ~ s(a, bs="re") + s(b, bs="re") + s(a, b, bs="re")'
          " + s(x0, id=1) + s(x1, id=1) + s(x2, k=15) + s(x3)", method="ML"),
    _call("b_splines", made.additive, 'y ~ s(x0, bs="bs", m=c(4, 2)) + s(x1, bs="bs")'
          ' + s(x2, k=15, bs="bs", m=c(4, 3, 0)) + s(x3, bs="bs", m=c(1, 0))', **REML),
    _call("no_null_space", made.additive, "y ~ s(x1, m=c(2, 0)) + x1", **REML),
    _call("by_number", made.varying, "product ~ s(x2, by=x1)"),
    _call("by_factor", made.varying, "y ~ fac + s(x2, by=fac) + s(x0)"),
    _call("by_id", made.varying, "y ~ fac + s(x2, by=fac, id=1) + s(x0)"),
    _call("by_dummies", made.varying, "y ~ " + " + ".join(
        f"s(x2, by=as.numeric(code == {j}))" for j in (1, 2, 3)) + " + s(x0) - 1"),
    _call("pc", made.varying, "y ~ fac + s(x2, by=fac, pc=0) + s(x0)"),
    _call("sz", made.varying, 'y ~ s(x2) + s(fac, x2, bs="sz") + s(x0)', **REML),
    _call("cc", made.cyclic, 'y ~ s(x, bs="cc", k=12) + s(z)', family="poisson",
          knots={"x": [0, 10]}),
    _call("cp", made.cyclic, 'y ~ s(x, bs="cp") + s(z, bs="ps")', family="poisson"),
    _call("ds", made.surface, 'y ~ s(x, z, bs="ds", m=c(1, 0.5), k=50)'),
    _call("gp", made.surface, 'y ~ s(x, z, bs="gp", k=50)'),
    _call("sos", made.surface, 'globe ~ s(la, lo, bs="sos", k=60)'),
    _call("t2", made.surface, "y ~ t2(x, z)"),
    _call("ti_alone", made.surface, "y ~ ti(x) + ti(z) + ti(x, z)"),
    _call("te_d", made.surface, "deep ~ te(u, x, z, d=c(1, 2), k=c(5, 15))"),
    _call("mrf", made.districts, 'crime ~ s(district, bs="mrf", k=20, xt=list(nb=nb)) + s(income)',
          objects={"nb": made.NEIGHBOURS}, **REML),
    _same("rail", RAIL, 'travel ~ s(Rail, bs="re")', **REML),
]
BOOK = [
    _call("trees", TREES, "Volume ~ s(Height) + s(Girth)", **GAMMA),
    _call("trees_cr", TREES, 'Volume ~ s(Height, bs="cr") + s(Girth, bs="cr", k=20)', **GAMMA),
    _call("trees_gamma", TREES, "Volume ~ s(Height) + s(Girth)", gamma=1.4, **GAMMA),
    _call("trees_surface", TREES, "Volume ~ s(Height, Girth, k=25)", **GAMMA),
    _call("trees_te", TREES, "Volume ~ te(Height, Girth, k=5)", **GAMMA),
    _call("trees_line", TREES, "Volume ~ Height + s(Girth)", **GAMMA),
    _call("mauna_loa", _mauna_loa, 'co2 ~ s(c.month, bs="cr", k=50) + s(month, bs="cc", k=12)',
          knots={"month": np.linspace(1, 13, 12).tolist()}),
    _call("mcycle", MCYCLE, "accel ~ s(times, k=30)", **REML),
    _same("mcycle_ad", MCYCLE, 'accel ~ s(times, bs="ad", k=40)', **REML),
    _call("diabetes", PIMA, "type ~ s(glu, k=7) + s(bmi, k=7) + ti(glu, bmi, k=7)", select=True,
          family="binomial()", method="ML"),
    _call("ordered", CHICKS, 'log(weight) ~ Diet + s(Time) + s(Time, by=ordered(Diet))'
          ' + s(Chick, bs="re")', **REML),
    _same("regression_splines", WAGE, "wage ~ ns(year, 4) + bs(age, df=6) + education"),
]
PAPER = [
    _same("co2_G", CO2, 'log(uptake) ~ s(log(conc), k=5, bs="tp") + s(Plant_uo, k=12, bs="re")',
          family="gaussian", **REML),
    _call("co2_GS", CO2, "log(uptake) ~ s(log(conc), k=5, m=2)"
          ' + s(log(conc), Plant_uo, k=5, bs="fs", m=2)', **REML),
    _same("co2_GI", CO2, 'log(uptake) ~ s(log(conc), k=5, m=2, bs="tp")'
          ' + s(log(conc), by=Plant_uo, k=5, m=1, bs="tp") + s(Plant_uo, bs="re", k=12)', **REML),
    _call("co2_S", CO2, 'log(uptake) ~ s(log(conc), Plant_uo, k=5, bs="fs", m=2)', **REML),
    _same("co2_I", CO2, 'log(uptake) ~ s(log(conc), by=Plant_uo, k=5, bs="tp", m=2)'
          ' + s(Plant_uo, bs="re", k=12)', **REML),
    _same("birds_G", made.birds, f"count ~ te({FLIGHT})", **WEEKS),
    _same("birds_GS", made.birds, f"count ~ te({FLIGHT}, m=2) + {EACH_FLIGHT}", **WEEKS),
    _same("birds_GI", made.birds,
          f"count ~ species + te({FLIGHT}, m=2) + te({FLIGHT}, by=species, m=1)", **WEEKS),
    _same("birds_S", made.birds, f"count ~ {EACH_FLIGHT}", **WEEKS),
    _same("birds_I", made.birds, f"count ~ species + te({FLIGHT}, by=species, m=2)", **WEEKS),
    _call("plankton_GS", made.plankton, 'density ~ s(day, bs="cc", k=10)'
          ' + s(day, lake, k=10, bs="fs", xt=list(bs="cc")) + s(lake, year_f, bs="re")',
          family='Gamma(link="log")', knots={"day": [0, 365]}, **REML),
]
# fmt: on
CORPUS = [*HELP_PAGES, *BOOK, *PAPER]
