"""A table that comes in parts, of which only a few are in memory at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

from nept_gam.data import DataTable
from nept_gam.data.evaluate import without_value_checks
from nept_gam.data.table import complete_rows
from nept_gam.errors import DataError
from nept_gam.formula import Expression
from nept_gam.progress import Progress

Item = TypeVar("Item")
Total = TypeVar("Total")
Merge: TypeAlias = Callable[[Total, Total], Total]

_KINDS = ("integer", "digits", "time", "real", "factor")  # a later one overrules an earlier one


@dataclass(frozen=True)
class TablePart:
    name: str  # as errors show it
    number: int  # rises along the table
    table: DataTable

    def apply(self, visit: Callable[["TablePart"], Total]) -> Total:
        """`visit(self)`, with the part named in any error."""
        try:
            return visit(self)
        except DataError as error:
            raise DataError(f"In {self.name}: {error}") from None


class Parts(ABC):
    """A total of None stands for no rows, and is never merged."""

    names: tuple[str, ...]
    lost_names: tuple[str, ...] = ()  # among `names` only so that an error can explain them
    is_local: bool  # whether the parts are visited in this process
    progress = Progress(False)

    @abstractmethod
    def run(
        self,
        columns: Sequence[str],
        visit: Callable[[TablePart], Item],
        total: Callable[[Iterable[Item]], Total | None],
        merge: Merge[Total],
    ) -> Total | None:
        """One pass. `total` sums what `visit` makes of a run of parts, and runs merge in order."""

    @abstractmethod
    def map(self, function: Callable[[DataTable], Any]) -> Any:
        """The pandas objects that `function` makes of the parts, as one."""

    def use_as_labels(self, names: Collection[str]) -> None:  # noqa: B027
        """These columns will serve only as factors, which matters where a type is a guess."""

    def fold(
        self,
        columns: Sequence[str],
        visit: Callable[[TablePart], Total | None],
        merge: Merge[Total],
    ) -> Total | None:
        return self.run(columns, visit, partial(merged, merge), merge)

    def kind(self, expression: Expression) -> str:
        """As `DataTable.kind`, from a pass over the expression's own columns."""

        def visit(part: TablePart) -> str | None:
            kept = complete_rows(map(part.table.column, expression.columns))
            if not len(part.table) or (kept is not None and not kept.any()):
                return None
            return part.table.kind(expression, without_value_checks([expression]))

        return self.fold(expression.columns, visit, partial(max, key=_KINDS.index)) or "real"

    def rehearse(self, function: Callable[[DataTable], Any]) -> tuple[Any, list[str]]:
        """What `function` makes of no rows, and the columns that it reads."""
        read: list[str] = []

        def fetch(name: str) -> list[Any]:
            read.append(name)
            return []

        return function(DataTable(self.names, fetch, 0, None)), read

    def require(self, columns: Sequence[str]) -> None:
        """It is an error if one of `columns` is not there just once."""
        self.rehearse(lambda table: [table.column(name) for name in columns])


def merged(merge: Merge[Total], totals: Iterable[Total | None]) -> Total | None:
    present: Iterator[Total] = (total for total in totals if total is not None)
    whole = next(present, None)
    for total in present:
        assert whole is not None
        whole = merge(whole, total)
    return whole
