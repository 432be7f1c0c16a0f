"""The manual's lists of pages and of names are complete."""

import re
from pathlib import Path

import nept_gam

ROOT = Path(__file__).parents[1]


def text_of(path):
    return (ROOT / path).read_text(encoding="utf-8")


def test_the_readme_and_the_navigation_list_every_page_in_one_order():
    table = text_of("README.md").partition("## Manual")[2]
    listed = re.findall(r"\(docs/([\w-]+\.md)\)", table)
    assert listed == re.findall(r": ([\w-]+\.md)$", text_of("mkdocs.yml"), re.MULTILINE)
    assert {page.name for page in (ROOT / "docs").glob("*.md")} <= set(listed)


def test_every_public_name_is_in_the_reference():
    entries = set(re.findall(r"^::: nept_gam\.(\S+)", text_of("docs/api.md"), re.MULTILINE))
    assert set(nept_gam.__all__) - entries == {"families"}
    classes = re.findall(r"`([A-Z]\w+)", text_of("docs/families.md"))
    others = [name for name in nept_gam.families.__all__ if f"families.{name}" not in entries]
    assert set(others) <= set(classes)
