"""mgcv's ziplss is a hurdle model, with a cloglog link for the chance of a count above zero."""

from tests.joint.references import JointCase
from tests.reference.cases import Table


def _case(name, table, *formulas):
    call = f"gam(list({', '.join(formulas)}), data=data, family=ziplss())"
    return JointCase(name, table, list(formulas), call, {"family": "ziplss()"})


CASES = [
    _case(
        "ziplss_articles",
        Table("pscl", "bioChemists"),
        'art ~ fem + kid5 + s(ment, bs="cr", k=8) + s(phd, bs="cr", k=6)',
        '~ kid5 + s(ment, bs="cr", k=8)',
    ),
    _case(
        "ziplss_visits",
        Table("AER", "NMES1988"),
        'visits ~ health + s(age, bs="cr", k=8) + s(school, bs="cr", k=6)',
        '~ insurance + s(chronic, bs="cr", k=5) + s(age, bs="cr", k=8)',
    ),
]
