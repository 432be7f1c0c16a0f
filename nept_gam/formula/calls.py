"""What the calls in a formula mean: effects, their options, and expressions over columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nept_gam.errors import FormulaError, no_such_column, suggestion
from nept_gam.formula import lags
from nept_gam.formula.expression import ELEMENTWISE, OPEN_ENDS, SEVERAL_COLUMNS, Expression
from nept_gam.formula.literals import CONSTANTS, NUMBERS, TRUTHS, LiteralReader, Options
from nept_gam.formula.names import MISPLACED_NAME
from nept_gam.formula.regression_splines import PARAMETERS as SPLINE_PARAMETERS
from nept_gam.formula.regression_splines import SplineSettings
from nept_gam.formula.syntax import Node, marked
from nept_gam.formula.unsupported import FUNCTIONS

MAX_DEGREE = 25  # higher ones swing wildly, where a spline would not

# Options that hold numbers or words, which may come from `objects` in a list or an array.
_PLAIN_OPTIONS = (
    "k",
    "m",
    "d",
    "bs",
    "sp",
    "fx",
    "pc",
    "id",
    "shape",
    "extrapolate",
    "lags",
    "lag_knots",
)
_ALIASES = {
    "factor": "C",
    "as.factor": "C",
    "ordered": "C",
    "as.ordered": "C",
    "relevel": "C",
    "where": "ifelse",
    "minimum": "pmin",
    "maximum": "pmax",
    "ceil": "ceiling",
    "power": "^",
    "qlogis": "logit",
    "plogis": "expit",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh")},
}
# Each function's parameters, and how many of them are required.
_SIGNATURES = {
    **{name: (("x", "y")[:count], count) for name, (count, _) in ELEMENTWISE.items()},
    "I": (("x",), 1),
    "Q": (("name",), 1),
    "C": (("x", "ref"), 1),
    "log": (("x", "base"), 1),
    "poly": (("x", "degree", "raw"), 1),
    "scale": (("x", "center", "scale"), 1),
    **{name: (parameters, 1) for name, parameters in SPLINE_PARAMETERS.items()},
    "as.numeric": (("x",), 1),
    "ifelse": (("test", "yes", "no"), 3),
    **lags.SIGNATURES,
}
_MISPLACED = {
    "offset": "offset() must be a term of its own, on the right of the ~.",
    "cbind": "cbind() must be the whole left side of the formula.",
    "Surv": "Surv() must be the whole left side of the formula.",
    "strata": "strata() must be a term of its own, beside the response Surv(). For an effect that "
    "differs by stratum add x:C(g) or s(x, by=C(g)).",
}
FUNCTION_NAMES = frozenset({*_SIGNATURES, *_ALIASES, *_MISPLACED, *OPEN_ENDS, "c", "list"})


@dataclass(frozen=True)
class Dot:
    """The dot in `s(.)` or `nn(.)`. What the columns hold decides which of them it uses."""

    columns: tuple[str, ...]
    is_joint: bool  # one term takes them all, where otherwise each gets its own


@dataclass(frozen=True)
class Call:
    """An effect as the formula wrote it."""

    name: str
    inputs: tuple["Expression | Call", ...]
    by: Expression | None
    options: dict[str, Any] = field(hash=False)
    text: str = field(compare=False, repr=False)  # the whole formula
    span: tuple[int, int] = field(compare=False, repr=False)
    option_spans: dict[str, tuple[int, int]] = field(compare=False, repr=False)
    dot: Dot | None = None
    is_by_ordered: bool = False  # the first level of `by` has no copy of the effect
    written: str | None = field(default=None, compare=False)  # its label, if it is no call
    title: str | None = field(default=None, compare=False)  # what name= calls the fitted term

    @property
    def label(self) -> str:
        """The call without its options."""
        if self.written or self.dot is not None:
            return self.written or f"{self.name}(.)"
        shown = (part.label if isinstance(part, Call) else part.name for part in self.inputs)
        return f"{self.name}({', '.join(shown)})"

    @property
    def expressions(self) -> tuple[Expression, ...]:
        """Every expression in it, with `by` and those of nested effects."""
        found = self.input_expressions
        return found if self.by is None else (*found, self.by)

    @property
    def input_expressions(self) -> tuple[Expression, ...]:
        """Those but its own `by`."""
        found: list[Expression] = []
        for part in self.inputs:
            found += part.expressions if isinstance(part, Call) else [part]
        return tuple(found)

    def error(self, message: str, option: str | None = None) -> FormulaError:
        """An error with a mark under `option` if the formula gave it, or else under the call."""
        return marked(self.text, *self.option_spans.get(option or "", self.span), message)


def _is_ordered(node: Node) -> bool:
    """As in R, factor() of an ordered factor is still ordered."""
    if node.kind == "call" and node.text in ("ordered", "as.ordered"):
        return True
    return node.kind in ("call", "keyword") and any(map(_is_ordered, node.children))


class Reader(LiteralReader):
    """Gives meaning to the nodes of one formula."""

    def __init__(
        self,
        text: str,
        columns: Sequence[str],
        effect_names: Collection[str],
        dots: Mapping[str, str],
        objects: Mapping[str, Any],
    ) -> None:
        super().__init__(text, objects)
        self.columns, self.effect_names, self.dots = dict.fromkeys(columns), effect_names, dots

    def input(self, node: Node) -> Expression | Call:
        if node.kind == "call" and node.text in self.effect_names:
            return self.effect(node)
        return self.variable(node)

    def effect(self, node: Node) -> Call:
        positional, keywords = self.split(node)
        if not positional:
            raise self.error(node, f"{node.text}() needs a column, as in {node.text}(x).")
        if "name" in keywords:
            raise self.error(keywords["name"], MISPLACED_NAME)
        left_out = self.left_out(positional[0])
        has_groups = "bs" in keywords and keywords["bs"].children[0].text in ("re", "fs")
        inputs = tuple(
            Expression.crossing(self.crossed(child)) if has_groups else self.input(child)
            for child in positional[left_out is not None :]
        )
        spans = {name: (keyword.start, keyword.end) for name, keyword in keywords.items()}
        values = {name: keyword.children[0] for name, keyword in keywords.items()}
        by = None
        if (given := values.pop("by", None)) and not self.is_nothing(given):
            by = self.variable(given)
        options = Options(
            (name, self.plain_literal(value) if name in _PLAIN_OPTIONS else self.literal(value))
            for name, value in values.items()
        )
        call = Call(node.text, inputs, by, options, self.text, (node.start, node.end), spans)
        if given and _is_ordered(given):
            call = replace(call, is_by_ordered=True)
        for margin in inputs:
            if isinstance(margin, Call) and margin.dot is not None:
                raise margin.error("An effect inside another takes one column, and not a dot.")
            if isinstance(margin, Call) and margin.name == lags.DISTRIBUTED:
                raise margin.error("dlag() must be a term of its own. It can vary with by=.")
        if left_out is not None:
            return self.with_dot(call, left_out)
        return self.over_lags(call) if call.name == lags.DISTRIBUTED else call

    def over_lags(self, call: Call) -> Call:
        """dlag(), with its input at every lag in the place of that input."""
        x, *others = call.inputs
        if others or not isinstance(x, Expression) or x.operation in ("C", *SEVERAL_COLUMNS):
            raise call.error("dlag() takes one numeric input, as in dlag(x, lags=21).")
        if call.options.get("pc") is not None:
            raise call.error("dlag() is zero at the value ref=. Give that in place of pc=.", "pc")
        if call.options.get("extrapolate") == "constant":
            raise call.error(
                f"{call.label} goes on as a straight line beyond the data. To hold it there, bound "
                f"its input, as in dlag(pmin({x.name}, 30), …).",
                "extrapolate",
            )
        try:
            window, ends = lags.window(x, call.options.get("lags"))
        except FormulaError as error:
            raise call.error(f"{call.label}: {error}", "lags") from None
        return replace(call, inputs=(window,), options=Options(call.options, lags=ends))

    def lagged(self, node: Node, name: str, bound: dict[str, Node]) -> Expression:
        operand, labels = self.expression(bound["x"], name == "lag"), None
        if operand.operation in SEVERAL_COLUMNS:
            raise self.error(node, f"{operand.name} has several columns. Put lag() inside it.")
        if operand.operation == "C":
            operand, *labels = operand.arguments
        settings = {key: self.literal(value) for key, value in bound.items() if key != "x"}
        if not operand.columns:
            raise self.error(bound["x"], f"{name}() takes a column, and not a constant.")
        try:
            column = lags.lagged(name, operand, settings)
        except FormulaError as error:
            raise self.error(node, f"{name}(): {error}") from None
        return column if labels is None else Expression("C", (column, *labels))

    def crossed(self, node: Node) -> list[Expression]:
        """The factors in `a:b`."""
        if (node.kind, node.text) != ("infix", ":"):
            return [self.variable(node)]
        return [part for child in node.children for part in self.crossed(child)]

    def left_out(self, node: Node) -> set[str] | None:
        """The columns after the dot in `. - a - b`; None if there is no such dot."""
        if node.kind == "dot":
            return set()
        if node.kind != "infix" or node.text != "-":
            return None
        names = self.left_out(node.children[0])
        return None if names is None else names | self.subtracted(node.children[1])

    def subtracted(self, node: Node) -> set[str]:
        if node.kind == "infix" and node.text == "+":
            return {name for child in node.children for name in self.subtracted(child)}
        if (expression := self.expression(node)).operation != "column":
            raise self.error(node, "Only columns can be taken from a dot, as in . - a - b.")
        return set(expression.columns)

    def with_dot(self, call: Call, left_out: set[str]) -> Call:
        if (meaning := self.dots.get(call.name)) is None:
            takers = ", ".join(f"{name}()" for name in sorted(self.dots))
            raise call.error(
                f"{call.name}() takes no dot, so name its columns. A dot works in {takers}."
            )
        if meaning != "together" and call.inputs:
            raise call.error(
                f"{call.name}(.) gives each column a term of its own, so it takes no other input. "
                "Write that as another term."
            )
        if meaning != "together" and call.options.get("bs") == "fs":
            raise call.error('bs="fs" takes a column and a factor, and not a dot.', "bs")
        taken = left_out.union(*(part.columns for part in call.expressions))
        columns = tuple(name for name in self.columns if name not in taken)
        return replace(call, dot=Dot(columns, meaning == "together"))

    def is_nothing(self, node: Node) -> bool:
        is_word = node.kind == "name" and node.text not in self.columns
        return is_word and CONSTANTS.get(node.text, True) is None

    def variable(self, node: Node) -> Expression:
        """An expression that varies by row."""
        expression = self.expression(node, outermost=True)
        if not expression.columns:
            raise self.error(
                node,
                "Expected a column but found a constant. Options go by name, as in k=10, "
                "and an awkward column name goes in backticks.",
            )
        return expression

    def expression(self, node: Node, outermost: bool = False) -> Expression:
        if node.kind in ("number", "text"):
            return Expression.constant(self.literal(node))
        if node.kind == "name" and node.text not in self.columns:
            constant = NUMBERS.get(node.text, TRUTHS.get(node.text))
            if constant is not None and len(node.text) > 1:  # a stray T or F is likelier a typo
                return Expression.constant(float(constant))
        if node.kind in ("name", "quoted"):
            return self.column(node, node.text)
        if node.kind == "call":
            expression = self.function(node)
            if expression.operation in ("C", *SEVERAL_COLUMNS) and not outermost:
                raise self.error(node, f"{node.text}() cannot be part of another expression.")
            if node.text == "Q":
                return expression
        elif (node.kind, node.text) == ("infix", ":"):
            raise self.error(
                node,
                'Here a:b is only for groups, as in s(a:b, bs="re"). For a product write a * b.',
            )
        elif node.kind in ("prefix", "infix"):
            parts = tuple(self.expression(child) for child in node.children)
            if node.kind == "prefix" and node.text == "+":
                return parts[0]
            negation = node.kind == "prefix" and node.text == "-"
            expression = Expression("negative" if negation else node.text, parts)
        elif node.kind == "dot":
            raise self.error(
                node, "A dot is a term, or an effect's first input as in s(.) or nn(. - a - b)."
            )
        else:
            raise self.error(node, "Expected a column or an expression of columns here.")
        return replace(expression, name=" ".join(self.text[node.start : node.end].split()))

    def column(self, node: Node, name: str) -> Expression:
        if name not in self.columns:
            raise self.error(node, no_such_column(name, self.columns))
        return Expression.column(name)

    def function_name(self, node: Node) -> str:
        name = node.text.removeprefix("np.").removeprefix("numpy.").removeprefix("math.")
        name = _ALIASES.get(name, name)
        if node.text in self.effect_names:
            raise self.error(node, f"The effect {node.text}() cannot be used as a value.")
        if name in _MISPLACED:
            raise self.error(node, _MISPLACED[name])
        if name not in _SIGNATURES:
            known = [*sorted(self.effect_names), *_MISPLACED, *_SIGNATURES, *_ALIASES]
            advice = suggestion(name, filter(str.isidentifier, known))
            advice += " Or compute it as a new column."
            advice = FUNCTIONS.get(name.rpartition("::")[2].casefold(), advice)
            message = f"Unknown function {node.text!r}. {advice}"
            raise marked(self.text, node.start, node.start + len(node.text), message)
        return name

    def function(self, node: Node) -> Expression:
        name = self.function_name(node)
        parameters, required = _SIGNATURES[name]
        if name != "Q" and (keyword := self.split(node)[1].get("name")):
            raise self.error(keyword, MISPLACED_NAME)
        bound = self.bind(node, parameters, required)
        if name == "Q":
            if bound["name"].kind != "text":
                raise self.error(node, 'Q() takes a column\'s name in quotes: Q("wind speed").')
            return self.column(node, bound["name"].text)
        if name in lags.SIGNATURES:
            return self.lagged(node, name, bound)
        parts = [self.expression(bound[each], name == "C") for each in parameters[:required]]
        if name == "C" and parts[0].operation in ("C", *SEVERAL_COLUMNS):
            if parts[0].operation != "C":
                raise self.error(node, f"{parts[0].name} cannot be part of another expression.")
            if "ref" not in bound:
                return parts[0]
            parts = [parts[0].arguments[0]]
        if name == "I":
            return parts[0]
        if "base" in bound:
            base = Expression("log", (self.expression(bound["base"]),), name="the base's log")
            return Expression("/", (Expression("log", (parts[0],), name="the log"), base))
        settings: list[Any] = []
        if "ref" in bound:
            settings = [self.reference(bound["ref"])]
        elif name == "poly":
            settings = [
                self.whole(bound.get("degree"), "The degree", 1, 1, MAX_DEGREE),
                int(self.flag(bound.get("raw"), False)),
            ]
        elif name == "scale":
            settings = [int(self.flag(bound.get(option), True)) for option in ("center", "scale")]
        elif name in SPLINE_PARAMETERS:
            settings = SplineSettings.read(self, name, bound).constants
        return Expression(name, (*parts, *map(Expression.constant, settings)))

    def reference(self, node: Node) -> str | float:
        if node.kind == "call" and node.text in ("Treatment", "contr.treatment"):
            node = self.bind(node, ("reference",), 1)["reference"]
        if not isinstance(value := self.literal(node), str | int | float):
            raise self.error(node, 'Expected one level, as in C(g, ref="b").')
        return int(value) if isinstance(value, bool) else value
