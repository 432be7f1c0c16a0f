"""mgcv's multinom takes classes numbered from 0, and a formula for each but the first."""

from tests.joint.references import JointCase
from tests.reference.cases import Table


def _case(name, table, *formulas):
    family = f"multinom(K={len(formulas)})"
    fit = f"gam(list({', '.join(formulas)}), data=data, family={family})"
    # In 1.9-4, its log-likelihood exceeds the sum of the log probabilities by the number of rows in
    # the first class. Its deviance does not.
    mended = "m$aic <- m$deviance + 2 * sum(m$edf); m$gcv.ubre <- m$gcv.ubre + sum(m$y == 0)"
    call = f"{{m <- {fit}; {mended}; m}}"
    return JointCase(name, table, list(formulas), call, {"family": family})


def _numbered(column):
    return lambda frame: frame.dropna().assign(y=lambda d: d[column].factorize(sort=True)[0])


CASES = [
    _case(
        "multinom_work",
        Table("carData", "Womenlf", _numbered("partic")),
        'y ~ s(hincome, bs="cr", k=6) + children',
        '~ s(hincome, bs="cr", k=6) + children',
    ),
    _case(
        "multinom_vote",
        Table("carData", "Chile", _numbered("vote")),
        'y ~ s(statusquo, bs="cr", k=8) + sex',
        '~ s(statusquo, bs="cr", k=8) + s(age, bs="cr", k=6)',
        '~ s(statusquo, bs="cr", k=8) + s(region, bs="re")',
    ),
]
