"""Tables of plain text, and how each format writes them. Nothing in a cell is ever markup."""

import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from nept_gam.output import latex

_LINE = 100  # characters
# Rough sizes on a page of LaTeX's plain article, the smallest in common use, in ems of \small.
_PAGE_EMS, _CHARACTER_EMS, _GAP_EMS = 37.0, 0.52, 1.0
_PAGE_LINES = 36
_FILLED = 0.75  # of each line of a wrapped cell
_MARKDOWN = str.maketrans(
    {c: "\\" + c for c in "\\`*_[]|"}
    | {"&": "&amp;", "<": "&lt;", ">": "&gt;", "~": "&#126;", "$": r"\$"}
)


@dataclass(frozen=True)
class Table:
    """Without a header it is a list of facts: a name and a value in each row."""

    title: str
    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()
    align: str = "ll"  # "l" or "r" for each column
    note: str = ""


def number(value: float, digits: int = 4) -> str:
    if np.isnan(value):
        return "n/a"
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}".replace(".e", "e").rstrip(".") if value else "0"


def p_value(value: float) -> str:
    return "< 1e-15" if value < 1e-15 else f"{value:.1e}" if value < 1e-3 else number(value, 3)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def one_line(text: str) -> str:
    """Line breaks and other control characters become spaces."""
    return "".join(" " if unicodedata.category(c) in ("Cc", "Zl", "Zp") else c for c in text)


def as_text(table: Table) -> str:
    rows = [[one_line(cell) for cell in row] for row in (table.header, *table.rows) if row]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = [table.title]
    if table.header:
        body = ["  ".join(map(_padded, row, widths, table.align)).rstrip() for row in rows]
        lines += [body[0], "-" * max(map(_width, body)), *body[1:]]
    else:
        for name, value in rows:
            start = _padded(name, widths[0], "l") + "  "
            parts = _wrapped(value, max(_LINE - _width(start), 40)) or [""]
            lines += [start + parts[0], *(" " * _width(start) + part for part in parts[1:])]
    return "\n".join(lines + _wrapped(one_line(table.note), _LINE))


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return one_line(text).translate(_MARKDOWN)

    lines = [f"**{escaped(table.title)}**", ""]
    if table.header:
        rows = [list(map(escaped, row)) for row in (table.header, *table.rows)]
        rows.insert(1, [":--" if side == "l" else "--:" for side in table.align])
        lines += [f"| {' | '.join(row)} |" for row in rows]
    else:
        lines += [f"- {escaped(name)}: {escaped(value)}" for name, value in table.rows]
    return "\n".join(lines + ["", escaped(table.note)] * bool(table.note))


def as_latex(table: Table) -> str:
    """A tabular cannot break across pages, so a long table is several."""
    header, rows = table.header, [[one_line(cell) for cell in row] for row in table.rows]
    columns, room = _latex_columns([row for row in (header, *rows) if row], table.align)

    def line(row: Sequence[str]) -> str:
        cells = (
            latex.escaped(cell) if _ems(cell) <= most else r"\raggedright " + latex.breakable(cell)
            for cell, most in zip(row, room, strict=True)
        )
        # \raggedright takes over the usual ending.
        return " & ".join(cells) + (r" \\" if _ems(row[-1]) <= room[-1] else r" \tabularnewline")

    heights = [
        max(
            1 if _ems(c) <= most else np.ceil(_ems(c) / most / _FILLED)
            for c, most in zip(r, room, strict=True)
        )
        for r in rows
    ]
    pages, lines = (np.cumsum(heights) - 1) // _PAGE_LINES, list[str]()
    for page in np.unique(pages):
        title = latex.escaped(one_line(table.title)) + " (continued)" * bool(lines)
        lines += [r"\bigskip"] * bool(lines)
        lines += [rf"\noindent\textbf{{{title}}}\par\nopagebreak\smallskip"]
        start = rf"\noindent{{\small\setlength{{\tabcolsep}}{{{_GAP_EMS / 2}em}}"
        lines += [rf"{start}\begin{{tabular}}{{@{{}}{columns}@{{}}}}", r"\toprule"]
        lines += [line(header), r"\midrule"] if header else []
        lines += [line(rows[j]) for j in np.flatnonzero(pages == page)]
        lines += [r"\bottomrule", r"\end{tabular}\par}"]
    if table.note:
        note = latex.escaped(one_line(table.note))
        lines += [rf"\nopagebreak\smallskip\noindent{{\footnotesize {note}\par}}"]
    return latex.with_definitions("\n".join([*lines, r"\bigskip"]))


def _latex_columns(rows: Sequence[Sequence[str]], align: str) -> tuple[str, np.ndarray]:
    """The tabular's columns, and their widths in ems. The widest of text share what is left."""
    needs = np.array(
        [max(_CHARACTER_EMS, *map(_ems, column)) for column in zip(*rows, strict=True)]
    )
    gaps, is_text = _GAP_EMS * (len(needs) - 1), np.array([side == "l" for side in align])
    for cap in np.arange(_PAGE_EMS, 5, -0.5):
        room = np.where(is_text, np.minimum(needs, cap), needs)
        if room.sum() + gaps <= _PAGE_EMS:
            break
    wraps = room < needs
    taken = needs[~wraps].sum() + gaps + 0.5  # the estimates may be a little short
    shared = rf"p{{\dimexpr(\linewidth-{taken:.1f}em)/{wraps.sum()}\relax}}"
    return "".join(shared if each else side for each, side in zip(wraps, align, strict=True)), room


def _ems(text: str) -> float:
    return _CHARACTER_EMS * (latex.most_characters(text) + sum(map(str.isupper, text)) / 2)


def render_html(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> Any:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("nept_gam.output"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False)


def _width(text: str) -> int:
    """In a terminal's cells."""
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))


def _padded(text: str, width: int, side: str) -> str:
    space = " " * (width - _width(text))
    return text + space if side == "l" else space + text
