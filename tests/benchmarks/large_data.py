"""Fits from Parquet and on Dask, as the tables of docs/large-data.md. It needs Linux.

python -m tests.benchmarks.large_data [--scale 0.1] [--folder WHERE_6_GB_ARE_FREE]
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil

import nept_gam
from nept_gam.backends import HOST
from tests.benchmarks.machine import probe
from tests.benchmarks.worker import memory_gb
from tests.benchmarks.workloads import MIXED, SPLINES, mixed, splines

FILE_ROWS = 1_000_000
CASES = {"splines": (SPLINES, splines, 100), "mixed": (MIXED, mixed, 30)}  # with millions of rows
DASK_FILES = {"splines": 40, "mixed": 10}
BILLION = 10**9


def write_files(folder, workload, count):
    folder.mkdir()
    files = [folder / f"part-{number}.parquet" for number in range(count)]
    for number, file in enumerate(files):
        workload(FILE_ROWS, number).drop(columns="mu").to_parquet(file)
    return files


def warm_up():
    """Load the compiled kernels."""
    nept_gam.fit(SPLINES, splines(50_000), device="cpu")


def timed_fit(formula, data):
    """The seconds, the process's peak memory, and predictions to compare fits by."""
    start = time.perf_counter()
    model = nept_gam.fit(formula, data, device="cpu", progress=False)
    seconds, peak = time.perf_counter() - start, memory_gb("VmHWM")
    return seconds, peak, model.get_prediction(splines(1000, 10**6)).summary_frame()


def from_parquet(formula, files):
    warm_up()
    return timed_fit(formula, files[0].parent)


def in_memory(formula, files):
    columns = {name: np.empty(len(files) * FILE_ROWS) for name in pd.read_parquet(files[0])}
    for number, file in enumerate(files):
        for name, values in pd.read_parquet(file).items():
            columns[name][number * FILE_ROWS : (number + 1) * FILE_ROWS] = values
    warm_up()
    return timed_fit(formula, pd.DataFrame(columns, copy=False))


def on_dask(formula, files, workers):
    """The seconds of the fit, and the seconds and bytes of each of its passes."""
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    from nept_gam.sources.dask import DaskParts

    passes, run = [], DaskParts.run

    def sent():
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    def measured(*arguments):
        start, before = time.perf_counter(), sent()
        result = run(*arguments)
        passes.append((time.perf_counter() - start, sent() - before))
        return result

    with (
        LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        client.run(warm_up)
        timed_fit(SPLINES, dd.read_parquet(list(map(str, files[:2]))))  # for the imports
        with patch.object(DaskParts, "run", measured):
            seconds = timed_fit(formula, dd.read_parquet(list(map(str, files))))[0]
    return seconds, np.array(passes)


def alone(function, *arguments):
    """In a new process, so that the peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def parquet_row(name, formula, files):
    rows = len(files) * FILE_ROWS
    seconds, peak, ours = alone(from_parquet, formula, files)
    held_seconds, held_peak, held = alone(in_memory, formula, files)
    gap = ((ours["mean"] - held["mean"]) / held["mean_se"]).abs().max()
    return (
        *(name, f"{rows:,}", f"{seconds:.1f} s", f"{peak:.2f} GB"),
        *(f"{held_seconds:.1f} s", f"{held_peak:.1f} GB", f"{held_seconds / seconds:.2f}"),
        f"{gap:.1g} s.e.",
    )


def dask_rows(name, formula, files):
    """A row of measurements, and a row of what follows from them for a billion rows."""
    rows = len(files) * FILE_ROWS
    (one, _), (two, passes) = (alone(on_dask, formula, files, count) for count in (1, 2))
    in_passes, sent = passes.sum(axis=0)
    # The pass that sums the cross-product is followed only by that of the statistics.
    main_bytes, growth = passes[-2, 1], BILLION / rows
    measured = (name, f"{rows:,}", f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}")
    measured += (str(len(passes)), f"{main_bytes / 1e6:.2f} MB", f"{sent / 1e6:.1f} MB")
    minutes = [(two - in_passes + in_passes * growth * 2 / count) / 60 for count in (2, 32)]
    estimated = (
        name,
        *(f"{each:.1f} min" for each in minutes),
        f"{main_bytes * growth / 1e9:.2g} GB",
    )
    return measured, estimated


def show(title, header, rows):
    print(f"\n{title}\n")
    for cells in (header, ["---"] + ["---:"] * (len(header) - 1), *rows):
        print(f"| {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the rows")
    parser.add_argument("--folder", help="for the files, which are removed afterwards")
    parser.add_argument("--workloads", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    local, remote = [], []
    for name in options.workloads:
        formula, workload, count = CASES[name]
        with TemporaryDirectory(dir=options.folder) as folder:
            files = write_files(Path(folder, name), workload, max(round(count * options.scale), 2))
            local.append(parquet_row(name, formula, files))
            some = files[: max(round(DASK_FILES[name] * options.scale), 2)]
            remote.append(dask_rows(name, formula, some))
    machine = probe(HOST.lanes, shrink=0.01)
    print(f"Measured on {machine.hardware}; {machine.software}.")
    header = ["Workload", "Rows", "From Parquet", "Its peak memory", "In memory", "Its peak memory"]
    show("Parquet:", [*header, "Share of the speed", "Largest gap"], local)
    header = ["Workload", "Rows", "1 worker", "2 workers", "Speed-up", "Passes"]
    show("Dask:", [*header, "Sent in the main pass", "Sent in all"], [row for row, _ in remote])
    header = ["Workload", "2 workers", "32 workers", "Sent in the main pass, at most"]
    show("A billion rows, **estimated and not measured**:", header, [row for _, row in remote])


if __name__ == "__main__":
    main()
