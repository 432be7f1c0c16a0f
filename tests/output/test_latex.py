"""The LaTeX summary stays on its pages. Where TeX is installed, TeX is the judge."""

import re
import shutil
import subprocess

import pypdf
import pytest

from nept_gam.output.tables import Table, as_latex

NAMES = ["age ≥ 65", "TNF-α", "Wałęsa", "Москва 東京", "[a]*", "50%_$x$ {&} #~^", "W" * 90]
NAMES += ["s(average_daily_temperature_celsius, wind_speed_at_ten_metres):region[north]"]
ROWS = [(name, f"{j}.125", "-0.0009407", "cr, k=4 × cr, k=4") for j, name in enumerate(NAMES * 12)]
TABLE = Table("Effects", ROWS, ["Effect", "edf", "Estimate", "Basis"], "lrrl", "≈ marks λ.")


def test_a_long_table_is_several_with_each_row_once():
    source = as_latex(TABLE)
    assert re.findall(r"& (\d+)\.125 &", source) == list(map(str, range(len(ROWS))))
    pieces = source.count(r"\begin{tabular}")
    assert pieces > 2 and source.count("Effect & edf") == pieces == source.count("continued") + 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_pdflatex_sets_every_row_within_the_page(tmp_path):
    lines = [r"\documentclass{article}", r"\usepackage{booktabs}", r"\begin{document}"]
    (tmp_path / "a.tex").write_text(
        "\n".join([*lines, as_latex(TABLE), r"\end{document}"]), "utf-8"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "a.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert b"Overfull" not in log
    text = "".join(page.extract_text() for page in pypdf.PdfReader(tmp_path / "a.pdf").pages)
    assert text.count(".125") == len(ROWS) and "[U+6771]" in text
