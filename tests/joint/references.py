"""Models with several linear predictors whose mgcv results are stored in results/.

Each `cases_*.py` beside this file has `CASES`. To make the results again, with mgcv and jsonlite:

    python -m tests.joint.references [case names]
"""

import importlib
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.reference.cases import Table, load

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class JointCase:
    name: str
    table: Table
    formulas: list[str]
    mgcv: str  # an R call that finds the table in `data`
    arguments: dict = field(default_factory=dict)  # for fit()

    @property
    def stored(self) -> dict:
        return json.loads((FOLDER / "results" / f"{self.name}.json").read_text())


def every_case() -> list[JointCase]:
    modules = (f"tests.joint.{path.stem}" for path in sorted(FOLDER.glob("cases_*.py")))
    return [case for module in modules for case in importlib.import_module(module).CASES]


def main(names: list[str]) -> None:
    (FOLDER / "results").mkdir(exist_ok=True)
    for case in (case for case in every_case() if not names or case.name in names):
        with tempfile.NamedTemporaryFile(suffix=".csv") as table:
            load(case).to_csv(table.name, index=False)
            target = FOLDER / "results" / f"{case.name}.json"
            script = FOLDER / "references.R"
            subprocess.run(["Rscript", script, table.name, case.mgcv, target], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
