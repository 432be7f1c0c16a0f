"""Exact derivatives of row-wise arithmetic in a few variables, by truncated Taylor series.

A likelihood is written once, on `Jet`s, and gives its score, its weights and their slopes. Only the
monomials that occur are kept, so a term in one variable costs what it would by hand.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, TypeAlias

from nept_gam.backends import Array, Backend

Monomial: TypeAlias = tuple[int, ...]
"""Its variables, ascending, each as often as its power."""

Terms: TypeAlias = dict[Monomial, Array]


@dataclass(frozen=True, eq=False)
class Jet:
    """A value for each row, with its Taylor coefficients up to `order`, which is at most 3."""

    terms: Terms
    order: int
    backend: Backend

    __array_ufunc__ = None  # so that an array's operators come to the reflected ones here

    @classmethod
    def variables(
        cls, values: Sequence[Array], varied: Sequence[int], order: int, backend: Backend
    ) -> list["Jet"]:
        """One for each of `values`. Those whose position is not `varied` are constants."""
        return [
            cls({(): value} | ({(k,): 1.0} if order and k in varied else {}), order, backend)
            for k, value in enumerate(values)
        ]

    @property
    def value(self) -> Array:
        return self.terms[()]

    def derivative(self, *variables: int) -> Array:
        """With respect to each of them in turn. It may be a plain number."""
        factor = math.prod(map(math.factorial, Counter(variables).values()))
        return _product(float(factor), self.terms.get(tuple(sorted(variables)), 0.0))

    def __add__(self, other: Any) -> "Jet":
        return self._with(_sum(self.terms, _terms(other)))

    def __mul__(self, other: Any) -> "Jet":
        return self._with(_times(self.terms, _terms(other), self.order))

    def __neg__(self) -> "Jet":
        return self._with({key: -each for key, each in self.terms.items()})

    def __sub__(self, other: Any) -> "Jet":
        return self._with(_difference(self.terms, _terms(other)))

    def __rsub__(self, other: Any) -> "Jet":
        return self._with(_difference(_terms(other), self.terms))

    def __truediv__(self, other: Any) -> "Jet":
        return self * (1 / other)

    def __rtruediv__(self, other: Any) -> "Jet":
        return self.power(-1.0) * other

    __radd__, __rmul__ = __add__, __mul__

    def through(self, derivatives: Iterator[Array]) -> "Jet":
        """f(self), given f, f′, f″ and f‴ at `value`. Only as many are taken as are needed."""
        change = {key: each for key, each in self.terms.items() if key}
        total: Terms = {(): next(derivatives)}
        power = change
        for degree, slope in enumerate(islice(derivatives, self.order * bool(change)), 1):
            power = _times(power, change, self.order) if degree > 1 else change
            scaled = _product(1 / math.factorial(degree), slope)
            total = _sum(total, {key: _product(scaled, each) for key, each in power.items()})
        return self._with(total)

    def where(self, condition: Array, other: Any) -> "Jet":
        """This in the rows where `condition` holds, and `other` in the rest."""
        own, rest, where = self.terms, _terms(other), self.backend.xp.where
        return self._with(
            {key: where(condition, own.get(key, 0.0), rest.get(key, 0.0)) for key in own | rest}
        )

    def exp(self) -> "Jet":
        return self.through(cycle([self.backend.xp.exp(self.value)]))

    def log(self) -> "Jet":
        return self.through(_logarithm(self.backend.xp.log(self.value), self.value))

    def log1p(self) -> "Jet":
        return self.through(_logarithm(self.backend.xp.log1p(self.value), 1 + self.value))

    def power(self, exponent: float) -> "Jet":
        """Of a value that is not zero."""

        def derivatives(x: Array) -> Iterator[Array]:
            term = 1 / x if exponent == -1 else x**exponent
            for degree in range(4):
                yield term
                term = term * (exponent - degree) / x

        return self.through(derivatives(self.value))

    def softplus(self) -> "Jet":
        """log(1 + exp(x)), which is minus the log of the chance whose log odds are −x."""

        def derivatives(x: Array) -> Iterator[Array]:
            xp, expit = self.backend.xp, self.backend.special.expit
            yield xp.maximum(x, 0.0) + xp.log1p(xp.exp(-abs(x)))
            yield (chance := expit(x))
            yield (variance := chance * expit(-x))
            yield variance * (1 - 2 * chance)

        return self.through(derivatives(self.value))

    def arcsinh(self) -> "Jet":
        """To within rounding of 1, in a third of the time that NumPy's own takes."""

        def derivatives(x: Array) -> Iterator[Array]:
            xp = self.backend.xp
            root = xp.sqrt(1 + x * x)
            yield xp.copysign(xp.log(abs(x) + root), x)
            yield (first := 1 / root)
            yield -x * (cube := first * (inverse := first * first))
            yield cube * (2 - 3 * inverse)

        return self.through(derivatives(self.value))

    def _with(self, terms: Terms) -> "Jet":
        return Jet(terms, self.order, self.backend)


def _logarithm(value: Array, x: Array) -> Iterator[Array]:
    yield value
    yield (inverse := 1 / x)
    yield (second := -inverse * inverse)
    yield -2 * second * inverse


def _terms(value: Any) -> Terms:
    return value.terms if isinstance(value, Jet) else {(): value}


def _product(a: Array, b: Array) -> Array:
    """With no pass over the rows for a factor of 1."""
    return b if type(a) is float and a == 1 else a if type(b) is float and b == 1 else a * b


def _sum(a: Terms, b: Terms) -> Terms:
    return a | {key: a[key] + each if key in a else each for key, each in b.items()}


def _difference(a: Terms, b: Terms) -> Terms:
    return a | {key: a[key] - each if key in a else -each for key, each in b.items()}


def _times(a: Terms, b: Terms, order: int) -> Terms:
    """A square takes each pair of monomials once."""
    total: Terms = {}
    for left, first in a.items():
        twice = None
        for right, second in b.items():
            if len(left) + len(right) <= order and (a is not b or left <= right):
                if a is b and left < right and twice is None:
                    twice = 2.0 * first
                factor = twice if a is b and left < right else first
                key, term = tuple(sorted(left + right)), _product(factor, second)
                total[key] = total[key] + term if key in total else term
    return total
