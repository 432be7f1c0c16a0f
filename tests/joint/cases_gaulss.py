"""mgcv adds b to the standard deviation, 0.01 unless it is told otherwise."""

from tests.joint.references import JointCase
from tests.reference.cases import Table


def _case(name, table, *formulas):
    call = f"gam(list({', '.join(formulas)}), data=data, family=gaulss(b=1e-9))"
    return JointCase(name, table, list(formulas), call, {"family": "gaulss"})


CASES = [
    _case(
        "gaulss_crash",
        Table("MASS", "mcycle"),
        'accel ~ s(times, bs="cr", k=20)',
        '~ s(times, bs="cr", k=10)',
    ),
    _case(
        "gaulss_ozone",
        Table("datasets", "airquality", lambda frame: frame.dropna()),
        'Ozone ~ s(Temp, bs="cr", k=8) + s(Wind, bs="cr", k=8) + Solar.R',
        '~ s(Wind, bs="cr", k=6) + Temp',
    ),
    _case(
        "gaulss_sleep",
        Table("lme4", "sleepstudy", lambda d: d.assign(Subject="s" + d.Subject.astype(str))),
        'Reaction ~ Days + s(Subject, bs="re")',
        '~ Days + s(Subject, bs="re")',
    ),
]
