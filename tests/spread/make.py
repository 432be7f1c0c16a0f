"""Rebuild references.json: `python -m tests.spread.make`.

Needs `Rscript` on the PATH, with the packages mgcv, nlme, qgam and jsonlite.
"""

import json
import subprocess
import tempfile
from pathlib import Path

from tests.spread import cases


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        cases.mcycle().to_csv(Path(folder, "mcycle.csv"), index=False)
        cases.simulated(3000, "changing").to_csv(Path(folder, "changing.csv"), index=False)
        jobs = {}
        for name, (formula, splits) in cases.quantile_cases().items():
            jobs[name] = {"formula": formula, "splits": len(splits), "levels": cases.LEVELS}
            for j, (train, test) in enumerate(splits, 1):
                train.to_csv(Path(folder, f"{name}-{j}-train.csv"), index=False)
                test.to_csv(Path(folder, f"{name}-{j}-test.csv"), index=False)
        Path(folder, "jobs.json").write_text(json.dumps(jobs))
        script = Path(__file__).with_name("references.R")
        subprocess.run(["Rscript", script, folder, cases.RESULTS], check=True)


if __name__ == "__main__":
    main()
