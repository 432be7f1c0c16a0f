"""The tables of 5,000 to 300,000 rows in the accuracy benchmark.

The halves were fixed before any default was tuned, and only the development half was tuned on.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.accuracy_tables import Table, electricity

MOST_ROWS = 240_000, 60_000  # for training and for testing


def in_folder(folder: Path) -> dict[str, Table]:
    """Each *.csv.gz, which has no header and the response in its last column."""
    paths = sorted(folder.glob("*.csv.gz"))
    return {path.name.removesuffix(".csv.gz"): Table(partial(_read, path), "y") for path in paths}


def _read(path: Path) -> pd.DataFrame:
    data = pd.read_csv(path, header=None)
    return data.iloc[:, :-1].add_prefix("x").assign(y=data.iloc[:, -1])


def _with_noise(x: np.ndarray, mean: np.ndarray, share: float, seed: int) -> pd.DataFrame:
    """The noise has `share` of the standard deviation of `mean`."""
    noise = share * mean.std() * np.random.default_rng(seed).standard_normal(len(mean))
    return pd.DataFrame(x.T).add_prefix("x").assign(y=mean + noise)


def hidden_four() -> pd.DataFrame:
    """Four of 32 inputs interact, and none has a main effect."""
    x = np.random.default_rng(1).uniform(-1, 1, (32, 8000))
    mean = np.sin(np.pi * x[3] * x[11]) + 2 * x[11] * x[20] * np.cos(np.pi * x[27])
    return _with_noise(x, mean, 0.3, 2)


def hidden_three() -> pd.DataFrame:
    """Three of 24 correlated, skewed inputs interact."""
    rng = np.random.default_rng(3)
    z = 0.5 * rng.standard_normal(12_000) + 0.87 * rng.standard_normal((24, 12_000))
    mean = np.tanh(z[2] - z[9]) * np.sin(1.5 * z[17]) + 0.3 * (z[2] ** 2 - 1) * np.tanh(z[9])
    return _with_noise(np.exp(0.8 * z), mean, 0.4, 4)


def robot_arm() -> pd.DataFrame:
    """The reach of an arm of four segments, from their lengths and angles (An and Owen, 2001)."""
    x = np.random.default_rng(5).random((8, 30_000))
    reach = np.abs((x[:4] * np.exp(2j * np.pi * np.cumsum(x[4:], axis=0))).sum(axis=0))
    return _with_noise(x, reach, 0.1, 6)


def impedance() -> pd.DataFrame:
    """Friedman's third function, the phase of a circuit, beside four inputs that do nothing."""
    x = np.random.default_rng(7).random((8, 20_000))
    frequency = 2 * np.pi * (20 + 260 * x[1])
    phase = np.arctan((frequency * x[2] - 1 / (frequency * (1 + 10 * x[3]))) / (100 * x[0]))
    return _with_noise(x, phase, 0.2, 8)


LARGE_DEVELOPMENT = {
    "diamonds": Table("ggplot2/diamonds", "price", logged=True),
    "hotel": Table(
        "modeldata/hotel_rates",
        "avg_price_per_room",
        "lead_time stays_in_weekend_nights stays_in_week_nights adults children meal "
        "market_segment reserved_room_type customer_type arrival_date_num",
    ),
    "deliveries": Table("modeldata/deliveries", "time_to_delivery"),
    "cps1988": Table("AER/CPS1988", "wage", logged=True),
    "computers": Table("Ecdat/Computers", "price", logged=True),
    "weather": Table(
        "nycflights13/weather", "temp", "origin month day hour humid wind_dir wind_speed pressure"
    ),
    "gapminder": Table(
        "dslabs/gapminder",
        "life_expectancy",
        "year infant_mortality fertility population gdp region",
    ),
    "hidden four": Table(hidden_four, "y", simulated=True),
    "impedance": Table(impedance, "y", simulated=True),
    "churn": Table(
        "modeldata/mlc_churn",
        "churn",
        "account_length international_plan voice_mail_plan total_day_minutes total_day_calls "
        "total_eve_minutes total_night_minutes total_intl_minutes total_intl_calls "
        "number_customer_service_calls",
    ),
    "lending": Table("modeldata/lending_club", "Class"),
    "crashes": Table(
        "DAAG/nassCDS", "dead", "dvcat airbag seatbelt frontal sex ageOFocc yearVeh occRole deploy"
    ),
    "insurance": Table(
        "Ecdat/HI",
        "whi",
        "whrswk hhi education race hispanic experience kidslt6 kids618 husby region",
    ),
}

LARGE_HELD_OUT = {
    "storms": Table("dplyr/storms", "pressure", "year month day hour lat long status wind"),
    "texas": Table(
        "ggplot2/txhousing", "median", "city year month sales listings inventory", logged=True
    ),
    "check times": Table(
        "modeldata/check_times",
        "check_time",
        "authors imports suggests depends Roxygen gh descr r_count r_size ns_import ns_export "
        "s3_methods s4_methods doc_count doc_size src_count src_size data_count data_size "
        "testthat_count testthat_size",
        logged=True,
    ),
    "batting": Table("plyr/baseball", "r", "year lg g ab h X2b X3b hr rbi sb bb"),
    "wages": Table(
        "sampleSelection/nlswork",
        "ln_wage",
        "year age race msp grade not_smsa c_city south ttl_exp tenure hours wks_work",
    ),
    "flights": Table(
        "nycflights13/flights",
        "air_time",
        "month day sched_dep_time dep_delay carrier origin distance",
    ),
    "electricity": Table(electricity, "Demand"),
    "hidden three": Table(hidden_three, "y", simulated=True),
    "robot arm": Table(robot_arm, "y", simulated=True),
    "telecom": Table("modeldata/wa_churn", "churn"),
    "taxi": Table("modeldata/taxi", "tip"),
    "pensions": Table("wooldridge/k401ksubs", "e401k", "inc marr male age fsize nettfa pira"),
    "arrests": Table("carData/Arrests", "released"),
    "fertility": Table("AER/Fertility", "morekids"),
    "votes": Table(
        "stevedata/TV16",
        "votetrump",
        "age female collegeed racef famincr ideo pid7na bornagain lrelig lcograc lemprac",
    ),
}
