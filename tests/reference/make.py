"""Rebuild the stored mgcv results: `python -m tests.reference.make [case names]`.

Needs `Rscript` on the PATH, with the packages mgcv and jsonlite.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.reference.cases import RESULTS, every_case, load
from tests.reference.corpus import CORPUS


def main(names: list[str]) -> None:
    by_name = {case.name: case for case in [*every_case(), *CORPUS]}
    RESULTS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        jobs = []
        for case in (by_name[name] for name in names or by_name):
            frame = load(case)
            frame.to_csv(Path(folder, f"{case.name}.csv"), index=False)
            text = frame.select_dtypes(exclude="number")
            levels = {column: sorted(set(text[column])) for column in text}
            jobs.append({"name": case.name, "call": case.mgcv, "levels": levels})
        Path(folder, "jobs.json").write_text(json.dumps(jobs))
        subprocess.run(["Rscript", Path(__file__).with_name("make.R"), folder, RESULTS], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
