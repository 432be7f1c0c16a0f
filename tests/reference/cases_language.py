"""Differences from the first level, and R's regression splines."""

from tests.reference.cases import AIR, BINOMIAL, BOSTON, MCYCLE, WAGE, WELLS, _case

_BY = "by=ordered(education), k=6"
_GIVEN = "knots=c(30, 14, 20), Boundary.knots=c(5, 50)"

# fmt: off
CASES = [
    _case("wage_ordered", WAGE, f"logwage ~ education + s(age, k=8) + s(age, {_BY})"),
    _case("wage_ordered_alone", WAGE, f"logwage ~ s(age, {_BY})", select=True),
    _case("wells_ordered_te", WELLS, "switch ~ association + te(arsenic, education, k=4)"
          " + te(arsenic, education, k=4, by=as.ordered(association))", BINOMIAL),
    _case("air_ns", AIR, "Ozone ~ ns(Wind, 4) + splines::ns(Temp, df=1) + s(Solar.R, k=6)"),
    _case("air_bs", AIR, "Ozone ~ bs(Wind) + bs(Temp, 5, degree=2) + bs(Day, degree=1, knots=15)"),
    _case("mcycle_ns_given", MCYCLE, f"accel ~ 0 + ns(times, {_GIVEN}, intercept=TRUE)"),
    _case("mcycle_bs_given", MCYCLE, f"accel ~ 0 + bs(times, {_GIVEN}, intercept=TRUE)"),
    _case("boston_ns_within", BOSTON, "medv ~ ns(log(lstat), 5, Boundary.knots=c(1, 3))"),
    _case("wells_ns_by_level", WELLS, "switch ~ association * ns(arsenic, 3)", BINOMIAL),
]
# fmt: on
