"""Formula text to a syntax tree. Operators combine terms outside calls and values inside them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nept_gam.errors import FormulaError

MAX_LENGTH = 50_000  # characters; a formula may come from a file or a user of a service
MAX_DEPTH = 100  # well within Python's limit on recursion

_MARKS = r"\u0300-\u036f\u0900-\u0dff\u0e31-\u0e4e"  # accents and vowel signs, which \w leaves out
NAME = re.compile(rf"(?:[^\W\d]|\.[^\W\d])[\w.{_MARKS}]*")
_TOKEN = re.compile(
    rf"""(?P<space>\s+)
    |(?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?)
    |(?P<name>(?:[A-Za-z][A-Za-z0-9.]*::)?{NAME.pattern})
    |(?P<quoted>`(?:[^`\\]|\\.)*`)
    |(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<symbol>\*\*|//|%in%|%/%|%%|[<>=!]=|&&|\|\||[-+*/^:~%<>=!&|()\[\],.])""",
    re.VERBOSE | re.DOTALL,
)
# R's packages whose functions mean the same here. The lag() of stats does not shift values.
_PACKAGE = re.compile(r"^(?:mgcv|scam|splines|survival|base|MASS|stats(?!::lag))::")
_ESCAPE = re.compile(r"""\\([\\`"'])""")

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_TERM_POWERS = {"*": 1, "/": 1, ":": 2, "^": 3, "**": 3}
_VALUE_POWERS = {
    **dict.fromkeys(("|", "||"), 1),
    **dict.fromkeys(("&", "&&"), 2),
    **dict.fromkeys(COMPARISONS, 4),
    **dict.fromkeys(("+", "-"), 5),
    **dict.fromkeys(("*", "/", "//", "%"), 6),
    **dict.fromkeys(("%%", "%/%"), 7),  # R binds these tighter than Python binds % and //
    ":": 8,
    **dict.fromkeys(("^", "**"), 9),
}
_PREFIX_POWERS = {"!": 3, "-": 8, "+": 8, "~": 8}
_SYNONYMS = {"**": "^", "||": "|", "&&": "&", "%%": "%", "%/%": "//", "~": "!"}
_BARS = {"|": "bar", "||": "bars"}
_ADVICE = {
    **dict.fromkeys(_BARS, " A random term has one bar and brackets of its own, as in (1 | g)."),
    "%in%": " For b within a write a/b, and for a set of values (g == 1) | (g == 2).",
    "~": ' Several formulas go in a Python list, as in ["y ~ s(x)", "~ s(z)"].',
    **dict.fromkeys((*COMPARISONS, "&", "%", "%%", "//"), " Put arithmetic and logic inside I()."),
}


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


@dataclass(frozen=True)
class Node:
    """A piece of the formula and its place in the text."""

    kind: str  # number, name, quoted, text, dot, call, keyword, list, sum, prefix, infix or bar(s)
    text: str
    start: int
    end: int
    children: tuple["Node", ...] = ()
    depth: int = 0


def marked(text: str, start: int, end: int, message: str) -> FormulaError:
    """An error that shows the formula near `text[start:end]`, with a mark under that part."""
    end = min(end, start + 60)
    first, last = max(0, start - 50), end + 30
    lead = "… " if first else ""
    line = lead + re.sub(r"\s", " ", text[first:last]) + (" …" if last < len(text) else "")
    mark = " " * (len(lead) + start - first) + "^" * max(1, end - start)
    return FormulaError(f"{message}\n    {line}\n    {mark}")


def read_syntax(text: str) -> tuple[Node, Node]:
    """The trees of the two sides of a formula."""
    return _parser(text).formula()


def read_right_side(text: str) -> Node:
    """The tree of a formula that has no response."""
    parser = _parser(text)
    if parser.next.text != "~":
        raise parser.error(parser.next, "This formula has no response, and begins with ~: ~ s(x).")
    return parser.right_side()


def read_value(text: str) -> Node:
    """The tree of one name or call, such as a family's."""
    parser = _parser(text)
    node = parser.value()
    if parser.next.kind != "end":
        raise parser.unexpected("nothing more")
    return node


def _parser(text: str) -> "_Parser":
    if not isinstance(text, str):
        raise FormulaError(f'A formula is text such as "y ~ s(x)", not {type(text).__name__}.')
    if len(text) > MAX_LENGTH:
        raise FormulaError(
            f"The formula has {len(text):,} characters, over the limit of {MAX_LENGTH:,}. "
            "A dot stands for all the other columns."
        )
    return _Parser(text)


def _tokens(text: str) -> Iterator[Token]:
    place = 0
    while place < len(text):
        match = _TOKEN.match(text, place)
        if match is None:
            if text[place] in "`\"'":
                raise marked(text, place, place, "This quote is never closed.")
            message = f"Unexpected {text[place]!r}. If it is in a name, put the name in backticks."
            message += " A column goes by its name alone: x, not data$x." * (text[place] == "$")
            raise marked(text, place, place, message)
        if match.lastgroup != "space":
            word = _PACKAGE.sub("", match[0]) if match.lastgroup == "name" else match[0]
            yield Token(str(match.lastgroup), word, place, match.end())
        place = match.end()
    yield Token("end", "", place, place)


class _Parser:
    """Precedence climbing, with one table of binding powers for terms and one for values."""

    def __init__(self, text: str) -> None:
        self.text, self.tokens = text, list(_tokens(text))
        self.place = self.depth = 0

    @property
    def next(self) -> Token:
        return self.tokens[self.place]

    def take(self) -> Token:
        self.place += 1
        return self.tokens[self.place - 1]

    def error(self, token: Token, message: str) -> FormulaError:
        return marked(self.text, token.start, token.end, message)

    def unexpected(self, expected: str) -> FormulaError:
        token, before = self.next, self.tokens[max(self.place - 1, 0)]
        found = "the end of the formula" if token.kind == "end" else repr(token.text[:40])
        advice = _ADVICE.get(token.text, "")
        if token is not before and {token.kind, before.kind} <= {"name", "number"}:
            advice = " A name that has spaces or begins with a digit goes in backticks."
        return self.error(token, f"Expected {expected} but found {found}.{advice}")

    def check_depth(self, depth: int, token: Token) -> None:
        if depth > MAX_DEPTH:
            raise self.error(
                token, f"Brackets and operators nest beyond the limit of {MAX_DEPTH} levels."
            )

    def branch(self, kind: str, token: Token, *children: Node) -> Node:
        """A node that ends at the last token taken."""
        depth = 1 + max((child.depth for child in children), default=0)
        self.check_depth(depth, token)
        start = min(token.start, children[0].start) if children else token.start
        text = _SYNONYMS.get(token.text, token.text)
        return Node(kind, text, start, self.tokens[self.place - 1].end, children, depth)

    def formula(self) -> tuple[Node, Node]:
        if self.next.text == "~" or all(token.text != "~" for token in self.tokens):
            raise self.error(self.next, "A formula has a response, a ~ and terms: y ~ s(x).")
        return self.value(), self.right_side()

    def right_side(self) -> Node:
        if self.next.text != "~":
            raise self.unexpected("~")
        self.take()
        right = self.sum()
        if self.next.text == ")":
            raise self.error(self.next, "This bracket closes nothing.")
        if self.next.kind != "end":
            raise self.unexpected("+ or another operator")
        return right

    def sum(self) -> Node:
        """Signed terms side by side, so that a long formula is not a deep one."""
        first = self.next
        parts: list[Node] = []
        while not parts or self.next.text in ("+", "-"):
            start, minus = self.next, False
            while self.next.text in ("+", "-"):
                minus ^= self.take().text == "-"
            term = self.term()
            parts.append(self.branch("prefix", start._replace(text="-"), term) if minus else term)
        return self.branch("sum", first, *parts)

    def sum_or_bar(self) -> Node:
        left = self.sum()
        if (kind := _BARS.get(self.next.text)) is None or self.next.kind != "symbol":
            return left
        return self.branch(kind, self.take(), left, self.sum())

    def term(self, least: int = 0) -> Node:
        left = self.atom(self.sum_or_bar, "a term")
        while (power := _TERM_POWERS.get(self.next.text, 0)) > least:
            left = self.branch("infix", self.take(), left, self.term(power))
        return left

    def value(self, least: int = 0) -> Node:
        self.depth += 1
        self.check_depth(self.depth, self.next)
        if power := _PREFIX_POWERS.get(self.next.text, 0):
            left = self.branch("prefix", self.take(), self.value(power))
        else:
            left = self.atom(self.value, "a value")
        while (power := _VALUE_POWERS.get(self.next.text, 0)) > least:
            operator = self.take()
            right = self.value(power - (operator.text in ("^", "**")))
            left = self.branch("infix", operator, left, right)
            if operator.text in COMPARISONS and self.next.text in COMPARISONS:
                raise self.error(self.next, "Comparisons do not chain. Write (a < x) & (x < b).")
        self.depth -= 1
        return left

    def atom(self, inner: Callable[[], Node], expected: str) -> Node:
        if self.next.kind in ("symbol", "end") and self.next.text not in ("(", "[", "."):
            raise self.unexpected(expected)
        token = self.take()
        if token.text == "[":
            return self.branch("list", token, *self.arguments(token, "]"))
        if token.text == "(":
            return self.bracketed(token, inner)
        if token.kind == "name" and self.next.text == "(":
            return self.branch("call", token, *self.arguments(self.take(), ")"))
        text = token.text
        if token.kind in ("quoted", "text"):
            text = _ESCAPE.sub(r"\1", text[1:-1])
        return Node("dot" if token.text == "." else token.kind, text, token.start, token.end)

    def bracketed(self, opening: Token, inner: Callable[[], Node]) -> Node:
        self.depth += 1
        self.check_depth(self.depth, opening)
        node = inner()
        self.depth -= 1
        if self.next.text == ",":
            self.take()
            return self.branch("list", opening, node, *self.arguments(opening, ")"))
        end = self.close(opening, ")").end
        return Node(node.kind, node.text, opening.start, end, node.children, node.depth)

    def arguments(self, opening: Token, closing: str) -> list[Node]:
        found = []
        while self.next.text != closing and self.next.kind != "end":
            if self.next.kind == "name" and self.tokens[self.place + 1].text == "=":
                name, _ = self.take(), self.take()
                found.append(self.branch("keyword", name, self.value()))
            else:
                found.append(self.value())
            if self.next.text != ",":
                break
            self.take()
        self.close(opening, closing)
        return found

    def close(self, opening: Token, closing: str) -> Token:
        if self.next.kind == "end":
            raise self.error(opening, "This bracket is never closed.")
        if self.next.text != closing:
            raise self.unexpected(repr(closing))
        return self.take()
