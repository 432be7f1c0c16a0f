"""mgcv's floors under the scale are switched off, since they have the response's unit."""

from tests.joint.references import JointCase
from tests.reference.cases import Table

_IN_R = {
    "gammals": 'gammals(link=list("identity", "identity"))',
    "shash": "shash(b=1e-9)",
    "gevlss": "gevlss",
}


def _case(name, table, *formulas):
    family = name.partition("_")[0]
    call = f"gam(list({', '.join(formulas)}), data=data, family={_IN_R[family]})"
    return JointCase(name, table, list(formulas), call, {"family": family})


_AIR = Table("datasets", "airquality", lambda frame: frame.dropna())
_GAG, _BIRTHS = Table("MASS", "GAGurine"), Table("Stat2Data", "NCbirths", lambda d: d.dropna())
_SUMMER = Table("texmex", "summer")

CASES = [
    _case(
        "gammals_ozone",
        _AIR,
        'Ozone ~ s(Temp, bs="cr", k=8) + s(Wind, bs="cr", k=8)',
        '~ s(Temp, bs="cr", k=6)',
    ),
    _case("gammals_gag", _GAG, 'GAG ~ s(Age, bs="cr", k=10)', '~ s(Age, bs="cr", k=8)'),
    _case(
        "shash_births",
        _BIRTHS,
        'BirthWeightGm ~ s(Weeks, bs="cr", k=10) + Sex',
        '~ s(Weeks, bs="cr", k=6)',
        '~ s(Weeks, bs="cr", k=5)',
        "~ Smoke",
    ),
    _case("shash_gag", _GAG, 'GAG ~ s(Age, bs="cr", k=10)', '~ s(Age, bs="cr", k=6)', "~ 1", "~ 1"),
    _case("gevlss_ozone", _AIR, 'Ozone ~ s(Temp, bs="cr", k=8) + Wind', "~ Temp", "~ 1"),
    _case(
        "gevlss_summer",
        _SUMMER,
        'O3 ~ s(NO2, bs="cr", k=8) + s(PM10, bs="cr", k=8)',
        '~ s(NO2, bs="cr", k=6)',
        "~ PM10",
    ),
]
