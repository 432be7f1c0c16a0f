"""The bases of one input, with m=, knots=, pc= and fx=TRUE."""

from tests.reference.cases import (
    AIR,
    BINOMIAL,
    BOSTON,
    GAMMA,
    MCYCLE,
    NOTTINGHAM,
    PIMA,
    POISSON,
    QUAKES,
    WAGE,
    _case,
)

YEAR = {"month": [0.5, 12.5]}
MONTHS = [0.5, 2, 4, 6.5, 8, 10, 12.5]
TIMES = [2.4, 10, 14, 17, 20, 24, 28, 33, 40, 50]
FIRST_ORDER = "logwage ~ jobclass + s(year, k=5, m=2) + s(age, by=jobclass, m=1)"
PADDED = [-30, -20, -10, 0, 12, 16, 20, 25, 31, 40, 60, 70, 80, 90]


def _crash(name, options, **arguments):
    return _case(f"mcycle_{name}", MCYCLE, f"accel ~ s(times, {options})", **arguments)


def _seasons(name, term, knots=YEAR):
    return _case(f"nottingham_{name}", NOTTINGHAM, f"value ~ {term}", knots=knots)


# fmt: off
CASES = [
    # B-splines with derivative penalties, and P-splines of other orders
    _crash("bs", 'bs="bs", k=20'),
    _crash("bs_quadratic", 'bs="bs", k=15, m=2'),
    _crash("bs_two_penalties", 'bs="bs", k=20, m=c(3, 2, 1)'),
    _crash("bs_given_sp", 'bs="bs", k=20, m=c(3, 1, 2), sp=c(0.5, 3)'),
    _crash("ps_ridge", 'bs="ps", k=15, m=c(2, 0)'),
    _crash("ps_na", 'bs="ps", k=20, m=c(NA, 1)'),
    _case("air_bs_orders", AIR, 'Ozone ~ s(Solar.R, bs="bs", k=10, m=c(4, 2)) + '
          's(Wind, bs="bs", k=10, m=c(1, 0)) + s(Temp, bs="bs", k=8, m=c(5, 3))', GAMMA),
    _case("air_bs_select", AIR, 'Ozone ~ s(Wind, bs="bs", k=8) + s(Day, bs="bs", k=8)',
          select=True),
    _case("air_te_bs", AIR, 'Ozone ~ te(Wind, Temp, bs="bs", k=5)'),
    # Shrinkage. mgcv's depends on rounding, which shows only where the line itself is in doubt.
    _crash("cs", 'bs="cs", k=20'),
    # Adaptive splines
    _crash("ad", 'bs="ad"'),
    _crash("ad_cr", 'bs="ad", k=25, m=3, xt=list(bs="cr")'),
    _crash("ad_two", 'bs="ad", k=25, m=2'),
    _crash("ad_given_sp", 'bs="ad", k=20, m=4, sp=c(30, 0.1, 2, 10)'),
    _case("quakes_ad_poisson", QUAKES, 'stations ~ s(depth, bs="ad", k=20, m=3) + s(mag, k=6)',
          POISSON),
    _seasons("ad_cp", 's(month, bs="ad", k=10, m=4, sp=c(1, 2, 3, 4), xt=list(bs="cp"))'),
    _seasons("ad_cc", 's(month, bs="ad", k=10, m=3, sp=c(1, 2, 3), xt=list(bs="cc"))'),
    # Cycles
    _seasons("cc_knots", 's(month, bs="cc", m=2)'),
    _seasons("cc_all_knots", 's(month, bs="cc", k=7)', {"month": MONTHS}),
    _seasons("cp", 's(month, bs="cp", k=8)'),
    _seasons("cp_all_knots", 's(month, bs="cp", k=6, m=c(1, 1))', {"month": MONTHS}),
    _seasons("te_cp", 'te(month, year, bs=c("cp", "ps"), k=c(7, 5))',
             YEAR | {"year": [1919, 1941]}),
    _seasons("te_knots", 'te(month, year, bs=c("cc", "cr"), k=c(7, 4))',
             {"month": MONTHS, "year": [1920, 1925, 1933, 1939]}),
    # Knots
    _crash("cr_knots", 'bs="cr", m=1', knots={"times": TIMES}),
    _crash("ps_limits", 'bs="ps", k=20', knots={"times": [0, 60]}),
    _crash("ps_knots", 'bs="ps"', knots={"times": PADDED}),
    _crash("bs_knots", 'bs="bs"', knots={"times": PADDED}),
    _crash("bs_four_knots", 'bs="bs", k=20, m=c(3, 1)', knots={"times": [-10, 2.4, 57.6, 80]}),
    # With no bs, an m or knots mean mgcv's default basis
    _crash("default_m", "m=2"),
    _crash("default_knots", "k=8", r="accel ~ s(times, k=8)", knots={"times": TIMES}),
    _case("wage_default_m_by", WAGE, FIRST_ORDER, r=FIRST_ORDER),
    # Point constraints
    _crash("pc", 'bs="cr", k=20, pc=10'),
    _crash("pc_tp", 'bs="tp", k=15, pc=0'),
    _crash("pc_ridge", 'bs="bs", k=15, m=c(3, 0), pc=10'),
    _case("wage_pc_by_factor", WAGE, "logwage ~ s(age, by=jobclass, k=8, pc=20)"),
    _case("boston_pc_by_number", BOSTON, "medv ~ s(lstat, k=8) + s(dis, by=rm, k=8, pc=3)"),
    _case("pima_pc_select", PIMA, "type ~ s(glu, k=6, pc=100) + s(age, k=6, pc=25)", BINOMIAL,
          select=True),
    # No penalty
    _case("air_fx", AIR, 'Ozone ~ s(Solar.R, bs="cs", k=4, fx=TRUE) + '
          's(Wind, bs="bs", k=5, fx=TRUE) + s(Temp, bs="ps", k=5, fx=TRUE) + '
          's(Day, bs="cr", k=4, fx=TRUE) + s(Month, bs="tp", k=3, fx=TRUE)'),
    _crash("fx_ad", 'bs="ad", k=12, fx=TRUE'),
    _seasons("fx_cc", 's(month, bs="cc", k=6, fx=TRUE) + s(year, bs="cr", k=-1)'),
    _seasons("fx_cp", 's(month, bs="cp", k=6, fx=TRUE) + s(year, bs="cr", k=5)'),
    _case("air_fx_te", AIR, "Ozone ~ te(Wind, Temp, k=4, fx=c(TRUE, FALSE))"),
]
# fmt: on
