"""A report's contents, in no format yet."""

from collections.abc import Sequence
from dataclasses import dataclass

from nept_gam.output.pictures import Picture
from nept_gam.output.tables import Table


@dataclass(frozen=True)
class Section:
    title: str
    paragraphs: Sequence[str] = ()
    tables: Sequence[Table] = ()
    pictures: Sequence[Picture] = ()


@dataclass(frozen=True)
class Report:
    title: str
    sections: Sequence[Section]
