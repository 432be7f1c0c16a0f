"""A MkDocs hook that turns each script in vignettes/ into a page of the manual."""

import re
from pathlib import Path

from mkdocs.structure.files import File

VIGNETTES = Path(__file__).parents[1] / "vignettes"


def page(script: str) -> str:
    _, *cells = re.split(r"^# %%(.*)\n", script, flags=re.MULTILINE)
    return "\n".join(
        re.sub(r"^# ?", "", text, flags=re.MULTILINE)
        if "[markdown]" in kind
        else f"```python\n{text.strip()}\n```\n"
        for kind, text in zip(cells[::2], cells[1::2], strict=True)
    )


def on_files(files, config):
    for script in sorted(VIGNETTES.glob("*.py")):
        text = page(script.read_text(encoding="utf-8"))
        files.append(File.generated(config, f"vignettes/{script.stem}.md", content=text))
    return files
