"""Shared smoothing parameters, gamma=, and the spellings of random effects."""

from tests.reference.cases import (
    AIR,
    BINOMIAL,
    GAMMA,
    MCYCLE,
    NEGATIVE_BINOMIAL,
    PIMA,
    POISSON,
    QUAKES,
    SLEEP,
    VISITS,
    WAGE,
    _case,
)

_LEVELS = "wage ~ education + s(age, k=8, by=education, id=1)"
_PAIR = "Ozone ~ s(Wind, k=8, id=1) + s(Day, k=8, id=1) + s(Temp, k=8)"
_AIR = "Ozone ~ s(Wind, k=8) + s(Temp, k=8)"
_QUAKES = "stations ~ s(mag, k=8) + s(depth, k=8)"

CASES = [
    _case("sleep_k_on_groups", SLEEP, 'Reaction ~ Days + s(Subject, bs="re", k=18)'),
    _case("wage_id_levels", WAGE, _LEVELS),
    _case("wage_id_levels_gcv", WAGE, _LEVELS, method="gcv"),
    _case("air_id_pair", AIR, _PAIR),
    _case("air_id_pair_ml", AIR, _PAIR, GAMMA, method="ml"),
    _case("air_id_select", AIR, _PAIR, select=True),
    _case("pima_id", PIMA, 'type ~ s(age, k=6, id="a") + s(bmi, k=6, id="a")', BINOMIAL),
    _case("air_id_tensors", AIR, "Ozone ~ te(Wind, Temp, k=4, id=1) + te(Day, Solar.R, k=4, id=1)"),
    _case(
        "air_id_surfaces",
        AIR,
        'Ozone ~ s(Wind, Day, bs="tp", k=20, id=1) + s(Temp, Month, bs="tp", id=1)',
    ),
    _case("mcycle_gamma", MCYCLE, "accel ~ s(times, k=20)", gamma=2.5),
    _case("air_gamma_gcv", AIR, _AIR, method="gcv", gamma=1.4),
    _case("air_gamma_ml", AIR, _AIR, method="ml", gamma=1.4),
    _case("air_gamma_of_gamma", AIR, _AIR, GAMMA, gamma=2),
    _case("quakes_gamma", QUAKES, _QUAKES, POISSON, gamma=3),
    _case("quakes_gamma_ubre", QUAKES, _QUAKES, POISSON, method="gcv", gamma=3),
    _case("visits_gamma", VISITS, "docvis ~ s(age, k=8) + female", NEGATIVE_BINOMIAL, gamma=1.5),
]
