"""The training table with the lagged columns that its formulas name."""

from collections.abc import Sequence

from nept_gam.api.arguments import FitOptions
from nept_gam.api.dots import predictors
from nept_gam.data import DataTable, learn_schema
from nept_gam.errors import ArgumentError, DataError, FormulaError, held_warnings
from nept_gam.formula import Expression, Formula
from nept_gam.formula.lags import WINDOW, lagged_columns, sources
from nept_gam.series.history import History, Lagging
from nept_gam.sources.parts import Parts


def has_lags(formulas: Sequence[Formula]) -> bool:
    return any(lagged_columns((*each.response, *predictors(each))) for each in formulas)


def with_lags(
    whole: Formula, table: DataTable | Parts, options: FitOptions
) -> tuple[DataTable, Lagging]:
    """Every row with a time and a series gives its values, whether or not it is fitted."""
    refuse_lagged_response(whole.response)
    columns = lagged_columns(predictors(whole))
    if options.in_time is None or isinstance(table, Parts):
        raise ArgumentError(
            f"{next(iter(columns))} needs time=, the column that puts the rows in order, and "
            "groups= for several series. If the rows are in order already, add a column that "
            "numbers them."
        )
    for name in columns.keys() & table.names:
        raise DataError(
            f"The data has a column named {name!r}, as the formula's lag is. Rename it."
        )
    with held_warnings():  # the fit gives them
        schema, _ = learn_schema(table, options.in_time.expressions, response=())
    responses = [name for part in whole.response for name in sources(part)]
    lagging = Lagging(History.empty(options.in_time.clock(schema), responses), [table])
    for part in predictors(whole):
        _refuse_leak(part, History.empty(lagging.clock, responses))
    for column in columns.values():
        lagging.learn(column)
    required = whole.offsets if options.missing == "model" else list(predictors(whole))
    lagged = lagging.table()
    lagged.early = lagging.early_rows(required)
    return lagged, lagging


def refuse_lagged_response(response: Sequence[Expression]) -> None:
    for name in lagged_columns(response):
        raise FormulaError(
            f"The response cannot hold {name}. To model a change, write + offset({name}) on the "
            "right side, or compute the response as a new column."
        )


def _refuse_leak(part: Expression, history: History) -> None:
    if (columns := lagged_columns([part])) and history.delay(part) == 0:
        name = next(name for name in sources(part) if name in history.responses)
        shown, y = (
            [*columns][-1] if part.operation == WINDOW else part.name,
            Expression.column(name).key,
        )
        raise FormulaError(
            f"{shown} reads {name!r} in its own row, which leaks the response into its "
            f"prediction. Start a step back, as in lag({y}, 1), rolling_mean(lag({y}, 1), 7), "
            f"ewm(lag({y}, 1), halflife=7) or dlag({y}, lags=c(1, 7))."
        )
