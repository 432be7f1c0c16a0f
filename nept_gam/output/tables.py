"""Tables of plain text, and how each format writes them. Nothing in a cell is ever markup."""

import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

_LINE = 100
_LATEX = str.maketrans(
    {c: "\\" + c for c in "&%$#_{}"}
    | {c: "{" + c + "}" for c in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {'"': r"\texttt{\char34}", "×": r"$\times$", "²": "$^2$", "…": r"\ldots{}"}
    | {"λ": r"$\lambda$", "θ": r"$\theta$", "φ": r"$\phi$", "ν": r"$\nu$", "χ": r"$\chi$"}
    | {"≈": r"$\approx$"}
)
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
    def escaped(text: str) -> str:
        return one_line(text).translate(_LATEX).replace("--", "-{}-{}")

    def line(row: Sequence[str]) -> str:
        return " & ".join(map(escaped, row)) + r" \\"

    columns = table.align if table.header else r"lp{0.65\linewidth}"
    lines = [rf"\noindent\textbf{{{escaped(table.title)}}}\par\nopagebreak\smallskip"]
    lines += [rf"\noindent\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines += [line(table.header), r"\midrule"] if table.header else []
    lines += [*map(line, table.rows), r"\bottomrule", r"\end{tabular}\par"]
    lines += [rf"\noindent{{\footnotesize {escaped(table.note)}\par}}"] * bool(table.note)
    return "\n".join([*lines, r"\bigskip"])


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
