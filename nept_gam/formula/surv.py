"""The response `Surv(…)`, and the `strata(…)` that go with it."""

from dataclasses import dataclass, replace
from typing import Self

from nept_gam.errors import suggestion
from nept_gam.formula.calls import Reader
from nept_gam.formula.expression import CLOSED_END, IS_OPEN_END, SEVERAL_COLUMNS, Expression
from nept_gam.formula.syntax import Node

# For each type, what the arguments are. A time with no event column is always an event.
KINDS = {
    "right": ("time", "event"),
    "left": ("time", "event"),
    "counting": ("start", "time", "event"),
    "interval2": ("time", "high"),
}


@dataclass(frozen=True)
class Surv:
    kind: str
    time: Expression  # for "interval2", the lower end
    event: Expression | None = None
    start: Expression | None = None
    high: Expression | None = None
    strata: Expression | None = None

    @classmethod
    def read(cls, reader: Reader, node: Node) -> Self:
        bound = reader.bind(node, ("time", "time2", "event", "type"), 1)
        given = [bound[name] for name in ("time", "time2", "event") if name in bound]
        kind = "counting" if len(given) == 3 else "right"
        if "type" in bound and (kind := reader.plain_literal(bound["type"])) not in KINDS:
            remedy = 'Give both ends, as in Surv(low, high, type="interval2").'
            advice = remedy if kind == "interval" else suggestion(kind, KINDS)
            raise reader.error(bound["type"], f"Surv() has no type {kind!r}. {advice}")
        if len(given) != len(KINDS[kind]) and (kind, len(given)) != ("right", 1):
            usage = ", ".join(KINDS[kind]).replace("time, high", "low, high")
            raise reader.error(node, f'Write Surv({usage}, type="{kind}").')
        parts = list(map(reader.variable, given))
        for place, part in zip(given, parts, strict=True):
            if part.operation in SEVERAL_COLUMNS:
                raise reader.error(place, f"{part.operation}() cannot be part of a response.")
        return cls(kind, **dict(zip(KINDS[kind], parts, strict=False)))

    def within(self, factors: list[Expression]) -> Self:
        """With a baseline hazard for each combination of these."""
        crossing = Expression.crossing([each.as_factor() for each in dict.fromkeys(factors)])
        return replace(self, strata=crossing)

    @property
    def name(self) -> str:
        written = (self.start, self.time, self.high, self.event)
        return f"Surv({', '.join(part.name for part in written if part)})"

    @property
    def ends(self) -> tuple[Expression, ...]:
        """The times. One that may be open is 0 there."""
        if self.high is None:
            return (self.time,) if self.start is None else (self.start, self.time)
        return tuple(Expression(CLOSED_END, (e,), name=e.name) for e in (self.time, self.high))

    @property
    def open_flags(self) -> tuple[Expression, ...]:
        """Of an interval's two ends."""
        ends = (self.time, self.high) if self.high else ()
        return tuple(Expression(IS_OPEN_END, (e,), name=f"{e.name} is open") for e in ends)

    @property
    def parts(self) -> tuple[Expression, ...]:
        """Every variable that it reads."""
        return (*self.ends, *self.open_flags, *filter(None, (self.event, self.strata)))
