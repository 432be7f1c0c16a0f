"""Models of classes whose results in R are stored in results/.

To make those again, with MASS, nnet, mgcv and jsonlite:

    python -m tests.classes.references
"""

import subprocess
import tempfile
from pathlib import Path

import pandas as pd

from tests.joint.references import JointCase
from tests.reference.cases import Table, load

FOLDER = Path(__file__).parent


def _numbered(column, order=None):
    def prepare(frame):
        frame = frame.dropna()
        return frame.assign(y=pd.Categorical(frame[column], order).codes + 1)

    return prepare


_HOUSING = Table("MASS", "housing", _numbered("Sat", ["Low", "Medium", "High"]))
_POVERTY = Table("carData", "WVS", _numbered("poverty", ["Too Little", "About Right", "Too Much"]))
_MARRIAGE = Table("AER", "Affairs", _numbered("rating"))
_VOTE = Table("carData", "Chile", _numbered("vote"))


def _polr(name, table, terms, link="logit", weights=None):
    method, repeats = {"logit": "logistic"}.get(link, link), f", weights={weights}" * bool(weights)
    call = (
        f'MASS::polr(factor(y) ~ {terms}, data, method="{method}", Hess=TRUE{repeats}, '
        "control=list(reltol=1e-14, maxit=1000))"
    )
    arguments = {"family": f"ordinal(link={link})", "freq_weights": weights}
    return JointCase(name, table, [f"y ~ {terms}"], call, arguments)


def _ocat(name, table, terms, count):
    call = f'gam(y ~ {terms}, data=data, family=ocat(R={count}), method="REML")'
    return JointCase(name, table, [f"y ~ {terms}"], call, {"family": f"ocat(R={count})"})


POLR = [
    _polr("polr_housing", _HOUSING, "Infl + Type + Cont", weights="Freq"),
    _polr("polr_probit", _POVERTY, "age + gender + country", "probit"),
    _polr("polr_cloglog", _MARRIAGE, "age + children + education", "cloglog"),
]
OCAT = [
    _ocat("ocat_poverty", _POVERTY, 's(age, bs="cr", k=8) + gender + country', 3),
    _ocat("ocat_marriage", _MARRIAGE, 's(age, bs="cr", k=6) + s(education, bs="cr", k=5)', 5),
]
MULTINOM = JointCase(
    "multinom_vote",
    _VOTE,
    ["y ~ statusquo + age + sex"],
    "nnet::multinom(factor(y) ~ statusquo + age + sex, data, reltol=1e-14, maxit=999, Hess=TRUE)",
)


def main() -> None:
    for case in [*POLR, *OCAT, MULTINOM]:
        with tempfile.NamedTemporaryFile(suffix=".csv") as table:
            load(case).to_csv(table.name, index=False)
            target = FOLDER / "results" / f"{case.name}.json"
            command = ["Rscript", FOLDER / "references.R", table.name, case.mgcv, target]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    main()
