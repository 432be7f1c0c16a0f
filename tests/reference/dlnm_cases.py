"""Models that dlnm.R fits too. `python -m tests.reference.dlnm_cases` stores its results again.

That needs `Rscript` on the PATH, with the packages dlnm, mgcv and jsonlite.
"""

import subprocess
import tempfile
from pathlib import Path

import pandas as pd
from astsa.utils import get_df

STORED = Path(__file__).with_name("dlnm.json")
MODELS = {
    "p_splines": (
        'Tmort ~ dlag(Temp, lags=21, bs="ps", spacing="even") + weekday + s(day, k=70)',
        {"family": "quasipoisson"},
    ),
    "cubic_splines": (
        'Cmort ~ dlag(Temp, lags=14, k=c(7, 5), bs="cr", spacing="even") + s(day, k=40)',
        {},
    ),
    "linear": (
        'Rmort ~ dlag(CO, lags=10, k=c(2, 6), bs=c("lin", "ps"), spacing="even") + s(day, k=40)',
        {"family": "poisson"},
    ),
    "unpenalised": (
        'Tmort ~ dlag(Temp, lags=21, spacing="even", lag_knots=c(0, 1, 3, 8, 21), fx=TRUE)'
        " + weekday + poly(day, 3)",
        {"family": "quasipoisson", "knots": {"Temp": [47, 62, 75, 87, 106]}},
    ),
}


def los_angeles() -> pd.DataFrame:
    """Daily deaths, weather and pollution from 1970 to 1979."""
    data = get_df("lap.xts")
    dates = pd.to_datetime(data.Date)
    return data.assign(Date=dates, day=data.index, weekday=dates.dt.day_name())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        los_angeles().to_csv(table := Path(folder, "table.csv"), index=False)
        subprocess.run(["Rscript", STORED.with_suffix(".R"), table, STORED], check=True)
