"""The terms of a formula. formulaic's operators do the algebra, on placeholder names."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any, TypeAlias

from nept_gam.errors import held_warnings, warn
from nept_gam.formula.bars import BAR, Product, bar_calls, group_of
from nept_gam.formula.calls import Call, Reader
from nept_gam.formula.dots import settled, without
from nept_gam.formula.expression import SEVERAL_COLUMNS, Expression
from nept_gam.formula.names import MISPLACED_NAME, call_text, read_name, split_name
from nept_gam.formula.surv import Surv
from nept_gam.formula.syntax import Node, read_right_side, read_syntax

MAX_TERMS = 5_000  # far more than could be fitted, and still quick to refuse
MAX_ORDER = 8  # variables in one interaction, whose cells multiply with each
MAX_PRODUCTS = 50_000  # pairs of terms multiplied in all, which bounds the time

Names: TypeAlias = tuple[str, ...]
Terms: TypeAlias = Any
"""formulaic's ordered set of terms."""


@dataclass(frozen=True)
class Formula:
    """A formula as read. Parametric terms are in order of degree, effects in the order written."""

    text: str
    response: tuple[Expression, ...]  # two for cbind()
    offsets: tuple[Expression, ...]
    intercept: bool
    parametric: tuple[tuple[Expression, ...], ...]
    effects: tuple[Call, ...]
    surv: Surv | None = None  # then `response` has its parts
    # What name= calls a parametric term, or a variable wherever it is in such terms.
    titles: Mapping[frozenset[Expression], str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class _Offset:
    expression: Expression


_Item: TypeAlias = Expression | Call | _Offset


def parse_formula(
    text: str,
    columns: Sequence[str],
    effect_names: Collection[str],
    spoken_for: Collection[str] = (),
    response: tuple[Expression, ...] = (),
    dots: Mapping[str, str] | None = None,
    objects: Mapping[str, Any] | None = None,
) -> Formula:
    """Read a formula over `columns`, in which a call of one of `effect_names` is an effect.

    A dot leaves out the columns that are `spoken_for`, such as the weights. Given a `response`,
    the formula is a right side alone. `dots` has the `Effect.dot` of the effects that take a dot.
    A bare name in an option is one of the `objects`.
    """
    if response or objects or not isinstance(text, str):
        return _parsed(text, columns, effect_names, spoken_for, response, dots, objects)
    given = tuple(columns), tuple(effect_names), tuple(spoken_for), tuple((dots or {}).items())
    formula, notes = _remembered(text, *given)
    for note in notes:
        warn(note)
    return formula


@lru_cache(16)
def _remembered(
    text: str, columns: Names, effect_names: Names, spoken_for: Names, dots: tuple[Any, ...]
) -> tuple[Formula, list[str]]:
    """With its warnings. Groups, folds and backtests read one formula again and again."""
    with held_warnings() as notes:
        return _parsed(text, columns, effect_names, spoken_for, (), dict(dots), None), notes


def _parsed(
    text: str,
    columns: Sequence[str],
    effect_names: Collection[str],
    spoken_for: Collection[str],
    response: tuple[Expression, ...],
    dots: Mapping[str, str] | None,
    objects: Mapping[str, Any] | None,
) -> Formula:
    left, right = (None, read_right_side(text)) if response else read_syntax(text)
    reader = Reader(text, columns, effect_names, dots or {}, objects or {})
    surv, outcomes = None, set(response)
    if left is not None and (left.kind, left.text) == ("call", "Surv"):
        surv, right = _with_strata(reader, Surv.read(reader, left), right)
        response, outcomes = surv.parts, set(filter(None, (surv.time, surv.high, surv.event)))
    elif left is not None:
        outcomes = set(response := _response(reader, left))
    algebra = _Algebra(reader, (*response, *map(Expression.column, spoken_for)), right)
    terms = algebra.terms()
    singles = [term[0] for term in terms]
    if not terms and not algebra.intercept:
        raise reader.error(right, "The formula has no terms and no intercept.")
    for item in (item for term in terms for item in term):
        if not isinstance(item, _Offset) and set(_expressions(item)) & outcomes:
            raise reader.error(algebra.places[item], "The response cannot also be a predictor.")
    for effect in algebra.repeated:
        warn(f"{effect.label} is in the formula more than once. It is fitted once.")
    offsets = tuple(item.expression for item in singles if isinstance(item, _Offset))
    parametric = tuple(sorted((term for term in terms if isinstance(term[0], Expression)), key=len))
    reserved = {*spoken_for, *(name for part in (*response, *offsets) for name in part.columns)}
    calls = [item for item in singles if isinstance(item, Call)]
    reserved.update(name for call in calls if call.name == BAR for name in group_of(call).columns)
    effects = settled(calls, parametric, reserved)
    titles = algebra.titles
    return Formula(text, response, offsets, algebra.intercept, parametric, effects, surv, titles)


def _with_strata(reader: Reader, surv: Surv, right: Node) -> tuple[Surv, Node]:
    """The response with the strata that the right side adds, and that side without them."""
    calls = [node for node in right.children if (node.kind, node.text) == ("call", "strata")]
    for call in calls:
        if not call.children or reader.split(call)[1]:
            raise reader.error(call, "strata() takes one or more columns, and no options.")
    if calls:
        surv = surv.within([reader.variable(child) for call in calls for child in call.children])
    return surv, replace(right, children=tuple(n for n in right.children if n not in calls))


def _response(reader: Reader, node: Node) -> tuple[Expression, ...]:
    if node.kind == "call" and node.text == "cbind":
        parameters = ("successes", "failures")
        bound = reader.bind(node, parameters, 2)
        return tuple(_single(reader, bound[name]) for name in parameters)
    if node.kind == "infix" and node.text == "+":
        raise reader.error(node, "A model has one response. For a sum of columns write I(a + b).")
    return (_single(reader, node),)


def _single(reader: Reader, node: Node) -> Expression:
    expression = reader.variable(node)
    if expression.operation in SEVERAL_COLUMNS:
        raise reader.error(node, f"{expression.operation}() cannot be a response or an offset.")
    return expression


def _expressions(item: _Item) -> tuple[Expression, ...]:
    if isinstance(item, Call):
        return item.expressions
    return (item.expression if isinstance(item, _Offset) else item,)


def _added_leaves(node: Node) -> Iterator[Node]:
    if node.kind in ("sum", "infix"):
        for child in node.children:
            yield from _added_leaves(child)
    elif node.kind == "list" and node.children and node.children[-1].kind == "keyword":
        yield from _added_leaves(node.children[0])
    elif node.kind not in ("prefix", "number", "dot"):
        yield node


@cache
def _operators() -> dict[str, Callable[..., Terms]]:
    from formulaic.parser import DefaultOperatorResolver

    operators = DefaultOperatorResolver().operators
    return {operator.symbol: operator.to_terms for operator in operators if operator.arity == 2}


class _Algebra:
    """Expands the right side one operator at a time, so that sizes are checked before the work."""

    def __init__(self, reader: Reader, response: Sequence[Expression], root: Node) -> None:
        self.reader, self.response, self.root = reader, response, root
        self.placeholders: dict[_Item, str] = {}
        self.items: dict[str, Any] = {}
        self.places: dict[_Item, Node] = {}
        self.repeated: dict[Call, None] = {}
        self.titles: dict[frozenset[Expression], str] = {}
        self.unused: list[Expression] | None = None
        self.intercept = True
        self.has_dots = False  # in an effect
        self.has_plain_dot = False
        self.products = 0

    def terms(self) -> list[tuple[Any, ...]]:
        return [self.members(term) for term in self.expand(self.root, sign=1)]

    def members(self, term: Any) -> tuple[Any, ...]:
        return tuple(self.items[factor.expr] for factor in term.factors)

    def expand(self, node: Node, sign: int) -> Terms:
        """`sign` is 1 where terms are added, -1 where they are removed, and 0 in a product."""
        bare, keyword = split_name(self.reader, node)
        if keyword is not None:
            is_call = node.kind == "call"
            terms = self.singles([self.item(node)], node) if is_call else self.expand(bare, sign)
            self.name(terms, keyword)
            return terms
        if node.kind == "sum":
            return self.sum(node, sign)
        if node.kind == "infix":
            return self.product(node)
        if node.kind in ("bar", "bars"):
            return self.singles(self.random_terms(node), node)
        if node.kind == "dot":
            return self.singles(self.unused_columns(), node)
        if node.kind != "number":
            if isinstance(item := self.item(node), _Offset) and sign < 0:
                raise self.reader.error(
                    node,
                    "A minus sign removes a term, and cannot subtract an offset. To subtract it "
                    f"write + offset(-({item.expression.name})); to do without it, delete it.",
                )
            return self.singles([item], node)
        if sign == 0 or (value := self.reader.literal(node)) not in (0, 1):
            raise self.reader.error(
                node, "A number here is only 1 or 0, for the intercept. Put arithmetic inside I()."
            )
        self.intercept = (value == 1) == (sign == 1)
        return self.singles([], node)

    def name(self, terms: Terms, keyword: Node) -> None:
        title, error = read_name(self.reader, keyword), self.reader.error
        if len(terms) != 1:
            raise error(
                keyword, f"A name labels one term, and here are {len(terms)}. Write each apart."
            )
        (term,) = terms
        item, *_ = members = self.members(term)
        if isinstance(item, _Offset):
            raise error(keyword, "An offset has no label, so it takes no name.")
        if not isinstance(item, Call):
            known = self.titles.setdefault(frozenset(members), title)
        elif item.dot is not None and not item.dot.is_joint:
            raise error(
                keyword,
                f"{item.label} gives each column a term, and a name labels one. Name a column's "
                f'own, as in {item.label} + {item.name}(x, name="…").',
            )
        else:
            known = item.title or title
            self.items[term.factors[0].expr] = replace(item, title=known)
        if known != title:
            raise error(keyword, f"This term is already named {known!r}. Give it one name.")

    def item(self, node: Node) -> _Item:
        """Without any name."""
        node, keyword = split_name(self.reader, node)
        if node.kind == "call" and node.text == "offset":
            return _Offset(_single(self.reader, self.reader.bind(node, ("x",), 1)["x"]))
        item = self.reader.input(node)
        if keyword is None or isinstance(item, Call) or node.text == "Q":
            return item
        return replace(item, name=call_text(self.reader.text, node))

    def random_terms(self, node: Node) -> list[Call]:
        (left, intercept), (groupings, _) = map(self.side_of_bar, node.children)
        if not (left or intercept):
            raise self.reader.error(node, "Nothing here varies by group. For an intercept write 1.")
        if not groupings:
            raise self.reader.error(node, "After the bar comes the column of groups: (1 | g).")
        self.spend(node, (1 + len(left)) * len(groupings))
        return list(bar_calls(self.reader.text, node, [()] * intercept + left, groupings))

    def side_of_bar(self, node: Node) -> tuple[list[Product], bool]:
        """Its terms in order of degree, and whether it has an intercept."""
        side = _Algebra(self.reader, self.response, node)
        side.products, side.unused = self.products, []
        terms, self.products = side.terms(), side.products
        if side.has_plain_dot or not all(isinstance(term[0], Expression) for term in terms):
            raise self.reader.error(
                node,
                "A random term takes columns, and no effect, offset or dot. For a random curve "
                'write s(x, g, bs="fs").',
            )
        if side.titles:
            raise self.reader.error(node, f'{MISPLACED_NAME} Here write (x | g, name="…").')
        return sorted(terms, key=len), side.intercept

    def unused_columns(self) -> list[Expression]:
        self.has_plain_dot = True
        if self.unused is None:
            items: list[_Item] = [*self.response]
            for leaf in _added_leaves(self.root):
                is_bar = leaf.kind in ("bar", "bars")
                items += (
                    [group_of(c) for c in self.random_terms(leaf)] if is_bar else [self.item(leaf)]
                )
            used = {name for item in items for part in _expressions(item) for name in part.columns}
            for dot in (item.dot for item in items if isinstance(item, Call) and item.dot):
                used.update(() if dot.is_joint else dot.columns)
            self.unused = [Expression.column(n) for n in self.reader.columns if n not in used]
        return self.unused

    def singles(self, items: Sequence[_Item], node: Node) -> Terms:
        from formulaic.parser.types import Factor, OrderedSet, Term

        self.spend(node, len(items))
        names = []
        for item in items:
            name = self.placeholders.setdefault(item, f"v{len(self.placeholders)}")
            self.items.setdefault(name, item)
            self.places.setdefault(item, node)
            self.has_dots |= isinstance(item, Call) and item.dot is not None
            names.append(name)
        return OrderedSet(Term([Factor(name, eval_method="lookup")]) for name in names)

    def sum(self, node: Node, sign: int) -> Terms:
        from formulaic.parser.types import OrderedSet

        total: dict[Any, None] = {}  # formulaic's + would copy the whole set for each term
        for part in node.children:
            if part.kind == "prefix":
                total = self.difference(total, self.expand(part.children[0], -sign), part)
                continue
            for term in self.expand(part, sign):
                if term in total and isinstance(item := self.members(term)[0], Call):
                    self.repeated[item] = None
                total[term] = None
            self.check_count(part, len(total))
        return OrderedSet(total)

    def difference(self, total: dict[Any, None], removed: Terms, node: Node) -> dict[Any, None]:
        """`total` without the `removed` terms, which the dots in its effects also lose."""
        for term in removed:
            total.pop(term, None)
        if not self.has_dots:
            return total
        self.spend(node, len(total))
        items = [self.members(term)[0] for term in removed if len(term.factors) == 1]
        kept: dict[Any, None] = {}
        for term in total:
            if isinstance(call := self.members(term)[0], Call) and call.dot is not None:
                (term,) = self.singles([without(call, items)], self.places[call])
            kept[term] = None
        return kept

    def product(self, node: Node) -> Terms:
        left = self.operand(node.children[0])
        if node.text != "^":
            return self.apply(node, node.text, left, self.operand(node.children[1]))
        exponent = node.children[1]
        order = self.reader.literal(exponent) if exponent.kind == "number" else 0
        if order not in range(1, MAX_ORDER + 1):
            raise self.reader.error(
                exponent,
                f"After ^ comes the order of interactions, a whole number up to a limit of "
                f"{MAX_ORDER}. For a power of a column write I(x^2).",
            )
        if len(left) == 1 and order > 1:
            raise self.reader.error(
                node, "Here ^ crosses a term with itself, to no effect. For a power write I(x^2)."
            )
        result = left
        for _ in range(int(order) - 1):
            result = self.apply(node, ":", result, left)
        return result

    def operand(self, node: Node) -> Terms:
        terms = self.expand(node, sign=0)
        if not terms:
            raise self.reader.error(node, "There are no terms here to interact with.")
        for item in (self.members(term)[0] for term in terms):
            if isinstance(item, _Offset):
                raise self.reader.error(node, "An offset cannot be part of an interaction.")
            if isinstance(item, Call) and item.name == BAR:
                raise self.reader.error(node, f"{item.label} is a term of its own. Add it with +.")
            if isinstance(item, Call):
                raise self.reader.error(
                    node,
                    f"{item.label} cannot be part of an interaction. To let it vary with g write "
                    f"{item.label[:-1]}, by=g); for a smooth interaction use te() or ti().",
                )
        return terms

    def apply(self, node: Node, symbol: str, left: Terms, right: Terms) -> Terms:
        self.spend(node, len(left) + len(right) if symbol == "/" else len(left) * len(right))
        if symbol == "/":
            self.check_order(node, len({factor for term in left for factor in term.factors}))
        terms = _operators()[symbol](left, right)
        self.check_count(node, len(terms))
        self.check_order(node, max(len(term.factors) for term in terms))
        return terms

    def spend(self, node: Node, products: int) -> None:
        self.products += products
        if self.products > MAX_PRODUCTS:
            raise self.reader.error(
                node, f"Expanding the formula is over the limit of {MAX_PRODUCTS:,} products."
            )

    def check_count(self, node: Node, count: int) -> None:
        if count > MAX_TERMS:
            raise self.reader.error(node, f"The formula is over the limit of {MAX_TERMS:,} terms.")

    def check_order(self, node: Node, order: int) -> None:
        if order > MAX_ORDER:
            raise self.reader.error(
                node, f"An interaction here is over the limit of {MAX_ORDER} variables."
            )
