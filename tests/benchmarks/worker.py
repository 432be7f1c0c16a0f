"""Times the jobs in a JSON file, with only NumPy and pandas. worker.R is its twin."""

import gc
import json
import sys
import time
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd


def say(**event: object) -> None:
    print("\n@@" + json.dumps(event), flush=True)


def memory_gb(field: str) -> float:
    # getrusage would not do: its peak carries over from the parent process.
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e9


def read_data(job: dict) -> pd.DataFrame:
    columns = {}
    for name, is_factor in job["columns"].items():
        values = np.fromfile(Path(job["data"], name), count=job["rows"])
        columns[name] = pd.Categorical(values.astype(int)) if is_factor else values
    return pd.DataFrame(columns, copy=False)


def time_runs(job: dict, names: dict) -> None:
    timed, runs = compile(job["timed"], "<timed>", "eval"), []
    while len(runs) < job["most_runs"]:
        names["result"] = None
        exec(job["reset"], names)
        if not runs:
            gc.collect()
            say(started=True, resident_gb=memory_gb("VmRSS"))
        start = time.perf_counter()
        names["result"] = eval(timed, names)
        runs.append(time.perf_counter() - start)
        if len(runs) == 1:
            say(runs=runs, peak_gb=memory_gb("VmHWM"))
        if runs[0] > job["repeat_below"] or sum(runs[1:]) > job["repeat_for"]:
            break
    say(runs=runs)


def main(path: str) -> None:
    warnings.simplefilter("ignore")
    names, prepared = {}, None
    for job in json.loads(Path(path).read_text()):
        try:
            if prepared != (needed := (job["data"], job["rows"], job["setup"])):
                prepared, names = None, {"threads": job["threads"], "folder": job["folder"]}
                names["data"] = read_data(job)
                names["sample"] = names["data"].iloc[: job["sample_rows"]]
                exec(job["setup"], names)
                prepared = needed
            say(version=version(job["package"]))
            time_runs(job, names)
            if job["fitted"] and "mu" in job["columns"]:
                errors = np.ravel(eval(job["fitted"], names)) - names["sample"]["mu"].to_numpy()
                say(rmse=float(np.sqrt(np.mean(errors**2))))
            if job["figures"]:
                say(figures=[float(figure) for figure in eval(job["figures"], names)])
            say(done=True)
        except Exception as error:
            say(done=True, failure=f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main(sys.argv[1])
