"""Rules of the architecture that import-linter cannot see."""

import re
import sys
from pathlib import Path

import pytest

import nept_gam
from nept_gam.families.registry import BUILT_IN
from tests.benchmarks.workloads import mixed

PACKAGE = Path(nept_gam.__file__).parent


def matches(pattern, *folders):
    paths = (path for folder in folders for path in (PACKAGE / folder).rglob("*.py"))
    return [path.name for path in paths if re.search(pattern, path.read_text(encoding="utf-8"))]


def test_no_code_outside_the_families_asks_for_ones_type():
    classes = "|".join([*(kind.__name__ for kind in BUILT_IN.values()), "Quantile"])
    pattern = rf"isinstance\([^()]*, [\w |]*\b({classes})\b|family\.name (==|!=|in) "
    others = [path.name for path in PACKAGE.iterdir() if path.is_dir() and path.name != "families"]
    assert re.search(pattern, "isinstance(fit.family, Poisson | Quantile)")
    assert matches(pattern, *others) == []


def test_no_code_above_the_solvers_knows_their_kinds():
    pattern = (
        r"\b(WideFactor|LowRank|LowRankCovariance|DenseCovariance)\b|(?<!is_wide=block)\.is_wide\b"
    )
    assert matches(pattern, "solvers")
    above = "fitting", "model", "inference", "diagnostics", "output", "api", "workflows"
    assert matches(pattern, *above) == []


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_an_ordinary_fit_runs_no_code_about_spread_or_series(family):
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        nept_gam.fit("y ~ s(x1) + wav(x2)", mixed(300), family=family)
    finally:
        sys.setprofile(None)
    own = [
        Path(name).relative_to(PACKAGE).as_posix()
        for name in files
        if name.startswith(str(PACKAGE))
    ]
    assert "fitting/pirls.py" in own
    apart = r"series|serial|correlated|lagged|lasting|recent|quantile/|location_scale|joint"
    assert [name for name in own if re.search(apart, name)] == []
