"""Text that is probably something else: numbers, dates, or one level spelled in two ways."""

import re
import unicodedata
from collections.abc import Sequence

from nept_gam.errors import DataError, warn
from nept_gam.formula import Expression

_SAMPLE = 400  # levels, which is enough to judge a majority
_MANY_LEVELS = 100  # with fewer, "12 kg" may well be a label
_FEW_CODES = 12  # as many as there are months
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?\s*(?:[ap]m)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){{1,2}}
    |(?:19|20)\d\d[-/](?:0[1-9]|1[0-2])
    |\d\d?[-/.\s]*{_MONTH}[-/,\s]*\d{{2,4}}|{_MONTH}[-\s]*(?:\d\d?,?\s+)?\d{{4}})
    (?:[T,\s]+{_CLOCK}\s*(?:[a-z]{{1,4}}|[-+]\d\d:?(?:\d\d)?)?)?|{_CLOCK}""",
    re.VERBOSE | re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+−]?[$€£¥]?\s?[-+−]?[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\s?[%$€£¥]?")
_MEASURE = re.compile(rf"[<>~(]?\s?{_NUMBER.pattern}[^\d]{{0,12}}")  # as in "12.5 kg"


def refuse_disguised(name: str, levels: Sequence[str]) -> None:
    """Refuse text of which most distinct values are dates or numbers."""
    sample = [level.strip()[:80] for level in levels[:: len(levels) // _SAMPLE + 1]]
    written = Expression.column(name).key
    keep = f"If the values are labels, write C({written}) or make the column categorical."
    dates = [level for level in sample if _DATE.fullmatch(level)]
    if 2 * len(dates) > len(sample):
        raise DataError(
            f"{name!r} holds dates or times as text, such as {dates[0]!r}. Convert it with "
            f"pandas.to_datetime(data[{name!r}], format=...). {keep}"
        )
    if len(levels) <= _FEW_CODES and all(level.isdigit() for level in levels):
        return  # astype(str) is the usual way to mark a few integer codes as labels
    pattern = _MEASURE if len(levels) > _MANY_LEVELS else _NUMBER
    if 2 * sum(pattern.fullmatch(level) is not None for level in sample) > len(sample):
        raise DataError(f"{name!r} holds numbers as text, {conversion_advice(name, levels)} {keep}")


def conversion_advice(name: str, levels: Sequence[str]) -> str:
    """The end of a sentence that shows the value in the way, and how to get numbers."""
    convert = f"pandas.to_numeric(data[{name!r}]"
    offender = next((level for level in levels if not _is_float(level)), None)
    if offender is None:
        return f"such as {levels[0]!r}. Convert it with {convert})."
    if _MEASURE.fullmatch(offender.strip()[:80]):
        return (
            f"such as {offender!r}. Read the file with the right decimal= and thousands=, "
            f"or remove the separators and units and convert it with {convert})."
        )
    return (
        f'with values such as {offender!r}. {convert}, errors="coerce") converts it and makes '
        "those values missing."
    )


def _is_float(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def warn_of_lookalikes(name: str, levels: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for level in levels:
        plain = "".join(unicodedata.normalize("NFC", level).split()).casefold()
        if (other := seen.setdefault(plain, level)) != level:
            if unicodedata.normalize("NFC", other) == unicodedata.normalize("NFC", level):
                warn(
                    f"Levels of {name!r} encode the same accents in two ways, such as {other!a} "
                    f'and {level!a}. They are fitted apart. Join them with .str.normalize("NFC").'
                )
                return
            warn(
                f"Levels of {name!r} differ only by case or spaces, such as {other!r} and "
                f"{level!r}. They are fitted apart. If they are one level, clean the column, "
                "as with .str.strip().str.lower()."
            )
            return


def collation_key(level: str) -> tuple[str, str, str]:
    """Dictionary order, as R sorts in an English locale: letters, then accents, then case."""
    folded = letters = level.casefold()
    if not level.isascii():
        folded = unicodedata.normalize("NFD", folded)
        letters = "".join(sign for sign in folded if not unicodedata.combining(sign))
    return letters, folded, level.swapcase()
