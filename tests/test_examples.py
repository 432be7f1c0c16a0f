"""Every example in the README, the manual and the vignettes runs as written."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A fence marked `py` is not run: it needs a GPU or a cluster.
FENCE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if FENCE.search(page.read_text(encoding="utf-8"))
]
VIGNETTES = sorted((ROOT / "vignettes").glob("*.py"))


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    from matplotlib import pyplot

    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    namespace = {"__name__": __name__}
    for example in FENCE.findall(page.read_text(encoding="utf-8")):
        exec(compile(example, str(page), "exec"), namespace)


@pytest.mark.parametrize("vignette", VIGNETTES, ids=lambda vignette: vignette.name)
def test_vignette(vignette, tmp_path, capsys):
    runpy.run_path(str(vignette), run_name="__main__")
    assert capsys.readouterr().out
    assert list(tmp_path.glob("*.png"))
