"""From `s(.)` and `nn(.)` to terms that suit what each column holds."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from nept_gam.api.arguments import FitOptions
from nept_gam.data import DataTable
from nept_gam.data.census import Census, CensusRequest
from nept_gam.data.text import refuse_disguised
from nept_gam.errors import DataError, warn
from nept_gam.formula import Call, Expression, Formula
from nept_gam.sources.parts import Parts

_ROWS_FOR_EACH_CURVE = 10  # with fewer, lines predict better
_MOST_FIXED_LEVELS = 10  # beyond these, shrinking the levels together predicts better
_FEWEST_ROWS_IN_A_FIXED_LEVEL = 10  # where one is rarer, new rows may well bring another
_MOST_JOINT_LEVELS = 200  # each is an input of the network
_IDENTIFYING = 0.9  # levels for each row, at which a level's effect is that row's noise
_SHOWN = 8  # columns named in a warning
_OBVIOUS = ""  # the reason for leaving out a constant


def with_dots_expanded(
    formulas: Sequence[Formula], table: DataTable | Parts, options: FitOptions
) -> Sequence[Formula]:
    """The main formula and any for the scale, with the effects on a dot written out."""
    calls = [call for formula in formulas for call in formula.effects if call.dot]
    if not calls:
        return formulas
    written = [part for formula in formulas for part in predictors(formula)]
    factors = [part.arguments[0] for part in written if part.operation == "C"]
    labels = {name for part in factors if part.operation == "column" for name in part.columns}
    names = list(dict.fromkeys(name for call in calls for name in _columns(call)))
    request = CensusRequest(
        names, labels, formulas[0].response, options.weights, options.freq_weights
    )
    needed = [name for part in written for name in part.columns]
    found = _counted(request, table)
    if names and all(census.present + census.absent < 2 for census in found.values()):
        # The want of rows has its own error, which says where they went.
        return [replace(f, effects=tuple(c for c in f.effects if not c.dot)) for f in formulas]
    found, reasons = _useful_columns(found, request, needed, table, options.missing)
    labels |= _digit_labels(calls, found)
    for name, census in found.items():
        if name not in labels:
            _check_text(name, census)
    may_separate = not options.family.is_linear and options.family.quantile_level is None
    expanded = [_expanded(formula, found, labels, may_separate) for formula in formulas]
    used = {name for formula in expanded for part in predictors(formula) for name in part.columns}
    reasons |= dict.fromkeys(found, f"has over {_MOST_JOINT_LEVELS} levels")
    _warn_of_left_out({name: why for name, why in reasons.items() if why and name not in used})
    return expanded


def _columns(call: Call) -> tuple[str, ...]:
    return call.dot.columns if call.dot else ()


def predictors(formula: Formula) -> Iterator[Expression]:
    yield from (part for term in formula.parametric for part in term)
    yield from (part for call in formula.effects for part in call.expressions)
    yield from formula.offsets


def _useful_columns(
    found: dict[str, Census],
    request: CensusRequest,
    needed: Sequence[str],
    table: DataTable | Parts,
    missing: str,
) -> tuple[dict[str, Census], dict[str, str]]:
    """Those that can tell something, and for each of the others why not."""
    reasons = _reasons(found, request.labels, missing)
    found = {name: census for name, census in found.items() if name not in reasons}
    holed = [name for name, census in found.items() if census.absent]
    # A level may be rare, or a column constant, only once the incomplete rows are dropped.
    while missing == "drop" and (complete := [*needed, *holed]):
        again = _counted(replace(request, names=list(found), complete=complete), table)
        if not any(census.present > 1 for census in again.values()):
            break
        more = _reasons(again, request.labels, missing)
        more = {name: why or "is constant in the complete rows" for name, why in more.items()}
        if (freed := next((name for name in holed if name in more), None)) is None:
            return {name: again[name] for name in again if name not in more}, reasons | more
        # Without that column fewer rows are incomplete, so the others are counted again.
        reasons[freed] = more[freed]
        holed.remove(freed)
        del found[freed]
    return found, reasons


def _counted(request: CensusRequest, table: DataTable | Parts) -> dict[str, Census]:
    if not isinstance(table, Parts):
        return request.count(table)
    # The survey refuses weights that are not a column's name.
    given = (request.weights, request.freq_weights)
    weights, copies = (each if isinstance(each, str) else None for each in given)
    request = replace(request, weights=weights, freq_weights=copies)
    response = [name for part in request.response for name in part.columns]
    read = [*request.names, *request.complete, *response, *filter(None, (weights, copies))]
    found = table.fold(
        list(dict.fromkeys(read)),
        lambda part: request.count(part.table, part.number),
        lambda a, b: {name: a[name] + b[name] for name in a},
    )
    return found or {}


def _reasons(found: Mapping[str, Census], labels: Collection[str], missing: str) -> dict[str, str]:
    """Why some columns get no term."""
    reasons: dict[str, str] = {}
    firsts: dict[tuple[str, bool, int], str] = {}
    for name, census in found.items():
        count, content = len(census.values), (census.kind, census.is_factor, census.fingerprint)
        if not census.present:
            reasons[name] = "has no values"
        elif count == 1 and not census.absent:
            reasons[name] = _OBVIOUS
        elif count == 1 and missing != "model":
            reasons[name] = 'has one value or is missing (missing="model" keeps it)'
        elif missing == "drop" and census.absent > census.present:
            reasons[name] = 'is missing in most rows (missing="model" keeps it)'
        elif census.is_factor and (
            census.is_cut_short or count > max(_IDENTIFYING * census.present, 2)
        ):
            if name not in labels:
                _check_text(name, census)  # measurements differ in nearly every row too
            reasons[name] = "has a level for nearly every row"
        elif firsts.setdefault(content, name) != name:
            reasons[name] = f"is a copy of {firsts[content]!r}"
    return reasons


def _digit_labels(calls: Sequence[Call], found: Mapping[str, Census]) -> set[str]:
    """Digits in text are labels under bs="re", as they are in s(g, bs="re")."""
    grouped = {name for call in calls if call.options.get("bs") == "re" for name in _columns(call)}
    texts = [name for name in found if name in grouped and found[name].kind == "text"]
    return {name for name in texts if all(map(str.isdigit, found[name].values.index))}


def _check_text(name: str, census: Census) -> None:
    if census.kind == "text" and not census.categorical:
        try:
            refuse_disguised(name, census.values.index.tolist())
        except DataError as error:
            written = Expression.column(name).key
            raise DataError(f"{error} To leave it out, end the formula with - {written}.") from None


def _expanded(
    formula: Formula, found: Mapping[str, Census], labels: Collection[str], may_separate: bool
) -> Formula:
    parametric, effects = list(formula.parametric), []
    for call in formula.effects:
        columns = {
            Expression.column(name).as_factor() if name in labels else Expression.column(name): own
            for name in _columns(call)
            if (own := found.get(name))
        }
        if call.dot is None:
            effects.append(call)
        elif call.dot.is_joint:
            effects.append(_joint(call, columns))
        else:
            terms = list(_separate(call, columns, may_separate))
            parametric += [(term,) for term in terms if isinstance(term, Expression)]
            effects += [term for term in terms if isinstance(term, Call)]
    if not (formula.intercept or parametric or effects):
        raise formula.effects[0].error("The dot stands for no column, and there is no intercept.")
    return replace(
        formula,
        parametric=tuple(sorted(dict.fromkeys(parametric), key=len)),
        effects=tuple(dict.fromkeys(effects)),
    )


def _joint(call: Call, columns: Mapping[Expression, Census]) -> Call:
    inputs = [
        column
        for column, census in columns.items()
        if not census.is_factor or len(census.values) <= _MOST_JOINT_LEVELS
    ]
    if not inputs and not call.inputs:
        raise call.error(
            f"{call.label}: the dot stands for no column. Each is used otherwise, constant, "
            f"empty, or a factor of over {_MOST_JOINT_LEVELS} levels. Remove the term."
        )
    return replace(call, inputs=(*inputs, *call.inputs))


def _separate(
    call: Call, columns: Mapping[Expression, Census], may_separate: bool
) -> Iterator[Call | Expression]:
    """A term for each column. The options of `call` are those of the curves."""
    options, all_random = dict(call.options), call.options.get("bs") == "re"
    if all_random:
        del options["bs"]
    curves = max(sum(census.is_cut_short for census in columns.values()), 2)
    for column, census in columns.items():
        if census.is_cut_short and census.present >= _ROWS_FOR_EACH_CURVE * curves:
            yield replace(call, inputs=(column,), options=options, dot=None)
        elif not census.is_cut_short and _is_random(census, all_random, may_separate):
            group = column if census.is_factor else column.as_factor()
            yield Call("s", (group,), None, {"bs": "re"}, call.text, call.span, {})
        else:
            yield column


def _is_random(census: Census, all_random: bool, may_separate: bool) -> bool:
    """Whether to shrink the effects of a column's values, of which a number has at most two."""
    count = len(census.values)
    # Several factors can separate together where none does alone.
    if may_separate and (count > 2 or (count == 2 and census.separates)):
        return True
    if not census.is_factor or census.kind == "logical":
        return False
    is_rare = census.values.rows.min() < _FEWEST_ROWS_IN_A_FIXED_LEVEL
    return all_random or count > _MOST_FIXED_LEVELS or is_rare


def _warn_of_left_out(reasons: Mapping[str, str]) -> None:
    if reasons:
        shown = [f"{name!r}, which {why}" for name, why in reasons.items()][:_SHOWN]
        more = f"; and {len(reasons) - _SHOWN:,} more" if len(reasons) > _SHOWN else ""
        names = " - ".join(Expression.column(name).key for name in [*reasons][:_SHOWN])
        warn(
            f"The dot leaves out {'; '.join(shown)}{more}. To use such a column, give it a term "
            f"of its own. To silence this, subtract it by ending the formula with - {names}."
        )
