"""A report as a PDF, with its fonts embedded."""

import io
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from fpdf import FPDF

from nept_gam.output.document import Report
from nept_gam.output.fonts import USUAL, drawable, font_path
from nept_gam.output.pictures import Picture
from nept_gam.output.tables import Table

_INK, _BLUE, _GREY = (27, 31, 35), (0, 86, 138), (100, 100, 100)
_LINE, _GAP = 4.4, 4.0  # mm


def render_pdf(report: Report) -> bytes:
    document = _Document("".join(sorted({c for text in _texts(report) for c in text})))
    document.set_title(report.title)
    document.add_page()
    document.paragraph(report.title, 17, bold=True)
    for section in report.sections:
        document.heading(section.title, 85 if section.pictures and not section.tables else 55)
        for paragraph in section.paragraphs:
            document.paragraph(paragraph, 9)
        for table in section.tables:
            document.grid(table)
        document.gallery(section.pictures)
    return bytes(document.output())


def _texts(report: Report) -> Iterator[str]:
    yield report.title
    for section in report.sections:
        yield from (*section.paragraphs, *(picture.caption for picture in section.pictures))
        for table in section.tables:
            yield from (cell for row in (table.header, *table.rows) for cell in row)


class _Document(FPDF):
    def __init__(self, characters: str) -> None:
        super().__init__(format="A4")
        self.set_margins(18, 18)
        self.set_auto_page_break(True, 20)
        self.alias_nb_pages(None)  # type: ignore[arg-type]
        self.c_margin = 0
        self.add_font(USUAL, "", font_path(USUAL))
        self.add_font(USUAL, "B", font_path(USUAL, "bold"))
        others = drawable(characters)[1]
        for family in others:
            self.add_font(family, "", font_path(family))
        self.set_fallback_fonts([*others, USUAL], exact_match=False)
        # Shaping is slow, so it is kept for scripts that join letters or run from the right.
        kinds = {unicodedata.bidirectional(c) for c in characters}
        self.set_text_shaping(bool(kinds & {"R", "AL", "NSM"}))

    def footer(self) -> None:
        self.set_y(-14)
        self.use(7.5, _GREY)
        self.cell(0, _LINE, str(self.page_no()), align="C")

    def use(self, size: float, colour: tuple[int, int, int] = _INK, bold: bool = False) -> None:
        self.set_font(USUAL, "B" * bold, size)
        self.set_text_color(*colour)

    def make_room(self, height: float) -> None:
        if self.will_page_break(height):
            self.add_page()

    def rule(self, width: float) -> None:
        self.set_draw_color(150)
        self.line(self.l_margin, self.y, self.l_margin + width, self.y)

    def lines(self, text: str, width: float) -> list[str]:
        text = drawable(text)[0]
        if text.isascii() and self.get_string_width(text) <= width:
            return [text]
        return self.multi_cell(width, _LINE, text, align="L", dry_run=True, output="LINES")  # type: ignore[return-value]

    def paragraph(self, text: str, size: float, colour: tuple = _INK, bold: bool = False) -> None:
        self.use(size, colour, bold)
        self.multi_cell(0, size / 2, drawable(text)[0], align="L", new_x="LMARGIN")
        self.ln(1)

    def heading(self, title: str, room: float) -> None:
        self.ln(5)
        self.make_room(room)
        self.start_section(title)
        self.paragraph(title, 12.5, _BLUE, bold=True)

    def grid(self, table: Table) -> None:
        """A table whose header is repeated on each page."""
        self.ln(2)
        self.make_room(_LINE * (2 + min(len(table.rows), 6)))
        self.paragraph(table.title, 9, bold=True)
        widths = self._widths(table)
        self._header(table, widths)
        for row in table.rows:
            if self.will_page_break(2 * _LINE):
                self.add_page()
                self._header(table, widths)
            self.use(8)
            self._row(row, widths, table.align)
        if table.header:
            self.rule(widths.sum() - _GAP)
        self.ln(1)
        if table.note:
            self.paragraph(table.note, 7.5, _GREY)

    def _widths(self, table: Table) -> np.ndarray:
        """Each column's own width and gap, with the widest cut down until all fit the page."""
        needs = []
        for row in filter(None, (table.header, *table.rows)):
            self.use(8, bold=row is table.header)
            needs.append([self.get_string_width(drawable(cell)[0]) + 0.5 for cell in row])
        widths = np.max(needs, axis=0) + _GAP
        caps = np.arange(self.epw, 0, -1.0)
        fits = np.minimum(widths, caps[:, None]).sum(axis=1) <= self.epw + _GAP
        return np.minimum(widths, caps[fits][0])

    def _header(self, table: Table, widths: np.ndarray) -> None:
        if table.header:
            self.use(8, bold=True)
            self.rule(widths.sum() - _GAP)
            self._row(table.header, widths, table.align)
            self.rule(widths.sum() - _GAP)

    def _row(self, row: Sequence[str], widths: np.ndarray, align: str) -> None:
        cells = [self.lines(cell, width - _GAP) for cell, width in zip(row, widths, strict=True)]
        for j in range(max(map(len, cells))):
            self.make_room(_LINE)
            for lines, width, side in zip(cells, widths.tolist(), align, strict=True):
                self.cell(width - _GAP, _LINE, "".join(lines[j : j + 1]), align=side.upper())
                self.x += _GAP
            self.ln(_LINE)

    def gallery(self, pictures: Sequence[Picture]) -> None:
        """Two to a row, or a wide one alone."""
        waiting, half = list(pictures), (self.epw - 2 * _GAP) / 2
        while waiting:
            is_broad = waiting[0].inches[0] > 5
            count, width = (1, 0.7 * self.epw) if is_broad else (2, half)
            row, waiting = waiting[:count], waiting[count:]
            self.use(7.5, _GREY)
            captions = [self.lines(picture.caption, width) for picture in row]
            height = width * row[0].inches[1] / row[0].inches[0]
            total = 2 + height + 3.6 * max(map(len, captions))
            self.make_room(total)
            top = self.y + 2
            for j, (picture, caption) in enumerate(zip(row, captions, strict=True)):
                left = self.l_margin + j * (half + 2 * _GAP)
                self.image(io.BytesIO(picture.png), left, top, width, alt_text=picture.title)
                for i, line in enumerate(caption):
                    self.set_xy(left, top + height + 3.6 * i)
                    self.cell(width, 3.6, line)
            self.set_y(top + total)
