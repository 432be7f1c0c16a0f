"""Held-out scores against R's survival. `python -m tests.scores.test_survival` stores its own."""

import json
import subprocess
import tempfile
from pathlib import Path

import pytest

import nept_gam
from nept_gam.families import Cox
from tests.survival.cases import COXPH, SURVREG, table

STORED = Path(__file__).with_name("survival.json")
CASES = {
    name: {"table": item, "formula": formula, "family": "cox", "ties": "efron"} | more
    for name, (item, formula, more) in COXPH.items()
    if name not in ("large", "heavy_ties")  # one row alone has a level of the latter
}
CASES["lognormal"] = dict(zip(("table", "formula"), SURVREG["lognormal"], strict=True))
CASES["lognormal"]["family"] = "censored_normal"


@pytest.mark.filterwarnings("ignore:Extrapolating")
@pytest.mark.parametrize("name", CASES)
def test_concordance_and_partial_likelihood_are_those_of_r(name):
    case, theirs = CASES[name], json.loads(STORED.read_text())[name]
    family = Cox(ties=case["ties"]) if "ties" in case else case["family"]
    data = table(case["table"])
    model = nept_gam.fit(case["formula"], data[::2], family=family, weights=case.get("weights"))
    ours = model.score(data[1::2])
    assert ours["concordance"] == pytest.approx(theirs["concordance"], abs=1e-7)
    if "gain" in theirs:
        null = ours["deviance"] / (1 - ours["deviance_explained"])
        assert (null - ours["deviance"]) / 2 == pytest.approx(theirs["gain"], abs=1e-3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES.values():
            table(case["table"]).to_csv(Path(folder, f"{case['table']}.csv"), index=False)
        Path(folder, "calls.json").write_text(json.dumps(CASES))
        subprocess.run(["Rscript", STORED.with_suffix(".R"), folder, STORED], check=True)
