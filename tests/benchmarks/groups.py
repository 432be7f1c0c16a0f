"""What 1,000 groups of 1,000 rows cost: `python -m tests.benchmarks.groups [GROUPS]`."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import nept_gam
from tests.benchmarks.cases_many import FORMULA, meters


def timed(name, work):
    began = time.process_time()
    result, seconds = work(), time.process_time() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"| {name} | {seconds:.1f} | {peak:.2f} |")
    return result


def main(count: int) -> None:
    data = meters(1000 * count)
    print("| Step | CPU seconds | Peak GB so far |\n| --- | --- | --- |")
    models = timed("fit", lambda: nept_gam.fit_groups(FORMULA, data, "g", n_jobs=1))
    timed("predict every row", lambda: models.predict(data))
    timed("predict a row of each group", lambda: models.predict(data[:count]))
    timed("print the summary", lambda: str(models.summary()))
    with tempfile.TemporaryDirectory() as folder:
        timed("save", lambda: models.save(Path(folder, "models.gam")))
        timed("load", lambda: nept_gam.load(Path(folder, "models.gam")))
        print(f"\nThe file has {Path(folder, 'models.gam').stat().st_size / 1e6:.0f} MB.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
