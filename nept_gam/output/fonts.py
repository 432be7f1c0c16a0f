"""Installed fonts for characters that the usual one lacks."""

from functools import cache

from matplotlib import font_manager

from nept_gam.errors import warn
from nept_gam.output.tables import one_line

USUAL = "DejaVu Sans"  # comes with matplotlib


def font_path(family: str, weight: str = "normal") -> str:
    return font_manager.findfont(font_manager.FontProperties(family=[family], weight=weight))


def drawable(text: str) -> tuple[str, list[str]]:
    """The text on one line, and the font families that it needs besides the usual one."""
    text = one_line(text)
    families = {c: _family_with(c) for c in text if not c.isascii()}
    if lacking := [c for c, family in families.items() if family is None]:
        warn(
            f"No installed font has the characters {''.join(lacking)!r}, so they are drawn as "
            "codes. Install one that does, such as Noto Sans, and delete matplotlib's font cache."
        )
        text = text.translate({ord(c): f"[U+{ord(c):04X}]" for c in lacking})
    return text, sorted({family for family in families.values() if family and family != USUAL})


@cache
def _family_with(character: str) -> str | None:
    regular = {
        font.name
        for font in font_manager.fontManager.ttflist
        if font.weight in (400, "normal") and font.style == "normal" and font.size == "scalable"
    }
    # The others that come with matplotlib hold symbols at the codes of letters, or placeholders.
    names = [n for n in regular if not n.startswith(("cm", "STIX", "Last Resort", "LastResort"))]
    for name in [USUAL, *sorted(names, key=lambda name: ("Sans" not in name, len(name), name))]:
        if font_manager.get_font(font_path(name)).get_char_index(ord(character)):
            return name
    return None
