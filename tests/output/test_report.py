import html
import json
import os
import re
import shutil
import subprocess

import pytest
from matplotlib import pyplot
from pypdf import PdfReader

import nept_gam
from nept_gam.output.report import _arguments
from tests.output.models import binary, reloaded, rows

TITLE = "Доходы <i>и</i> λ"


@pytest.fixture(scope="module")
def model():
    return nept_gam.fit("y ~ s(x, k=3) + g + u", rows())


@pytest.fixture(scope="module")
def page(model, tmp_path_factory):
    return model.report(tmp_path_factory.mktemp("report") / "fit.html", title=TITLE)


def test_the_page_holds_the_fit_and_refers_to_nothing_else(model, page):
    source = page.read_text("utf-8")
    assert all(a.startswith(("data:", "#")) for a in re.findall(r'(?:src|href)="([^"]*)', source))
    assert not re.search(r"<(b|i|script)>|url\(", source)
    text, line = html.unescape(source), model.params["u"] * (rows().u.max() - rows().u.min())
    assert f"The effect rises by {line:#.3g} as u goes from" in text
    assert model.check().problems
    assert all(problem.remedy in text for problem in model.check().problems)
    for part in (TITLE, model.formula, f"{model.aic:,.2f}", f"nept_gam {nept_gam.__version__}"):
        assert part in text
    assert source.count("<img") == 1 + 1 + 3 + 4  # importance, effects, terms and diagnostics
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("ar", [[1, 3], {1: 0.5}], ids=str)
def test_the_arguments_include_those_of_a_series(ar):
    data = rows().assign(step=lambda table: range(len(table)))
    arguments = dict(_arguments(nept_gam.fit("y ~ u", data, time="step", ar=ar)))
    assert (arguments["time"], arguments["ar"]) == ("step", str(ar))
    assert "groups" not in arguments


def test_the_pdf_has_the_pages_content(model, page, tmp_path):
    pages = PdfReader(model.report(tmp_path / "fit.pdf", title=TITLE)).pages
    text = "".join("".join(each.extract_text().split()) for each in pages)
    source = page.read_text("utf-8").split("</nav>")[1]
    words = set(html.unescape(re.sub(r"<[^>]*>", " ", source)).split()) | set(TITLE.split())
    assert [word for word in words if word not in text] == []
    assert sum(each.get_contents().get_data().count(b" Do") for each in pages) == 9


def test_a_loaded_model_says_why_it_has_no_diagnostics(tmp_path):
    source = reloaded(binary(), tmp_path).report(tmp_path / "fit.html").read_text("utf-8")
    assert "need the training rows" in source
    assert source.count("<img") == 1 + 3 + 1  # importance, terms and the ratios along a curve


@pytest.mark.parametrize(
    ("name", "message"), [("fit.docx", "end in .html or .pdf"), ("no/fit.pdf", "does not exist")]
)
def test_a_bad_path_is_refused(model, tmp_path, name, message):
    with pytest.raises(nept_gam.ArgumentError, match=message):
        model.report(tmp_path / name)


# A headless window cannot be as narrow as a phone, but a frame can.
FRAMES = """<iframe src="fit.html" width="1200"></iframe>
<iframe src="fit.html" width="360"></iframe>
<script>onload = () => { document.body.textContent = JSON.stringify([0, 1].map(j => {
  const page = frames[j].document, root = page.documentElement;
  const figures = [...page.querySelectorAll("figure")];
  return {
    overflow: root.scrollWidth - root.clientWidth,
    broken: [...page.images].filter(image => !image.naturalWidth).length,
    columns: new Set(figures.map(figure => figure.offsetLeft)).size,
    title: page.querySelector("h1").textContent,
  };
})); };</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_fits_a_desktop_and_a_phone(page, tmp_path):
    frames = page.with_name("frames.html")
    frames.write_text(FRAMES)
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync", "dump-dom"]
    flags += ["disable-background-networking", "disable-component-update"]
    flags += ["allow-file-access-from-files", f"user-data-dir={tmp_path}"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags), frames.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    desktop, phone = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1]))
    assert desktop == {"overflow": 0, "broken": 0, "columns": 2, "title": TITLE}
    assert phone == desktop | {"columns": 1}
