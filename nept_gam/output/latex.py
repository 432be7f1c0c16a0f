"""Text as LaTeX that any engine compiles, with no package."""

import re
import unicodedata
from itertools import groupby

_SIGNS = (
    {c: "\\" + c for c in "&%$#_{}"}
    | {c: "{" + c + "}" for c in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"$\sim$", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {'"': r"\texttt{\char34}", "…": r"\ldots{}", "²": "$^2$", "−": "$-$", "′": "$'$"}
    | {"×": r"$\times$", "≈": r"$\approx$", "≤": r"$\leq$", "≥": r"$\geq$", "≠": r"$\neq$"}
    | {"∞": r"$\infty$", "√": r"$\surd$"}
    | {chr(0x2080 + digit): f"$_{digit}$" for digit in range(10)}
    # pdfLaTeX's default encoding lacks these letters.
    | {
        c: rf"{{\ifdefined\Umathcode\else\fontencoding{{T1}}\selectfont\fi {c}}}"
        for c in "ąĄęĘįĮųŲǫǪđĐðÐþÞŋŊ«»‹›„‚"
    }
)
_GREEK = {
    c: "$\\" + (str.title if c.isupper() else str.lower)(unicodedata.name(c).split()[-1]) + "$"
    for c in "αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΦΨΩ"
} | {"λ": r"$\lambda$", "Λ": r"$\Lambda$"}
_PIECES = re.compile(rf"[^\x00-\x7f{re.escape(''.join(_SIGNS))}]+|.")
_LONGEST_UNBROKEN = 12  # characters; a column is never much narrower

# Takes a word's first letter, the word, and the codes to show if that letter cannot be set.
_WORD_OR_CODES = (
    r"\providecommand{\neptgamword}[3]{\ifdefined\Umathcode#2\else"
    r"\ifcsname u8:\detokenize{#1}\endcsname#2\else#3\fi\fi}"
)


def with_definitions(source: str) -> str:
    return f"{_WORD_OR_CODES}\n{source}" if r"\neptgamword" in source else source


def most_characters(text: str) -> int:
    """How long the text is if every letter that may be shown as its code is."""
    return len(text) + (0 if text.isascii() else len("[U+0000") * escaped(text).count("[U+"))


def escaped(text: str) -> str:
    return _PIECES.sub(_piece, unicodedata.normalize("NFC", text)).replace("--", "-{}-{}")


def breakable(text: str) -> str:
    """Escaped, and with places to break long names, which TeX would let run off the page."""

    def word(text: str) -> str:
        if len(text) <= _LONGEST_UNBROKEN:
            return escaped(text)
        parts = re.findall(rf"[^_(:\[/]{{1,{_LONGEST_UNBROKEN}}}[_(:\[/]?|.", text)
        return r"\allowbreak{}".join(map(escaped, parts))

    return " ".join(map(word, unicodedata.normalize("NFC", text).split(" ")))


def _piece(match: re.Match[str]) -> str:
    """One sign, or a run of letters beyond ASCII. A Greek letter alone is a symbol."""
    piece = match[0]
    if piece in _SIGNS or piece in _GREEK:
        return _SIGNS.get(piece) or _GREEK[piece]
    words = ("".join(letters) for _, letters in groupby(piece, _script))
    return "".join(word if word[0] <= "ÿ" else _or_codes(word) for word in words)


def _script(character: str) -> str:
    """pdfLaTeX has only some Latin letters, so each of those is a script of its own."""
    script = unicodedata.name(character, "LATIN").split()[0]
    return character if script == "LATIN" or not character.isalpha() or character <= "ÿ" else script


def _or_codes(word: str) -> str:
    codes = "".join(rf"\allowbreak[U+{ord(c):04X}]" for c in word)
    return rf"\neptgamword{{{word[0]}}}{{{word}}}{{{codes}}}"
