"""TAM's Kalman model, for the tracking benchmark. This file runs in the peers' own environment.

Usage: python tracking_peers.py FOLDER
The folder holds load.csv, with a column `fitted`, and receives tam.csv for the rows after those.
"""

import sys
from pathlib import Path

import pandas as pd
from tam import KalmanTAM, StaticTAM

TERMS = "c(day) + l(day_type_jf) + s(toy, k=15) + s(temperature, k=8) + s(smoothed, k=8)"
NOISES = [1e-7, 1e-6, 1e-5, 1e-4, 1e-3]


def main(folder: Path) -> None:
    """A model for each half hour, so each forecast is a day ahead."""
    data = pd.read_csv(folder / "load.csv", parse_dates=["date"])
    train, found = data[data.fitted], data.loc[~data.fitted, ["date"]].set_index("date")
    stream = data[data.date > train.date.max() - pd.Timedelta(days=365)]
    for name, terms in {"plain": TERMS, "lags": f"{TERMS} + l(Load_d1) + l(Load_d7)"}.items():
        base = StaticTAM(formula=f"Load ~ {terms}", group_col="tod", date_col="date")
        base.auto_fit(train)
        runs = {}
        for noise in NOISES:
            options = {"add_base_effects": True, "calibration_data": train}
            kalman = KalmanTAM("Load ~ l(temperature)", base, process_noise_var=noise, **options)
            runs[noise] = kalman.predict_online(stream).set_index("date")["KalmanAdapted_Load"]
        known = stream[stream.fitted].set_index("date").Load
        best = min(runs, key=lambda noise: ((runs[noise] - known) ** 2).mean())
        found[f"{name}, default"], found[f"{name}, tuned"] = runs[1e-4], runs[best]
    found.to_csv(folder / "tam.csv")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
