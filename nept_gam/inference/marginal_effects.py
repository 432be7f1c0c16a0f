"""Average slopes and contrasts of each variable, overall or by subgroup."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import combinations
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.errors import ArgumentError, DataError, warn
from nept_gam.inference.averaged_rows import Group, Population, check_group_count
from nept_gam.inference.averages import totals
from nept_gam.inference.comparisons import Comparison
from nept_gam.inference.estimates import Estimates
from nept_gam.inference.outcomes import Outcomes

KINDS = ("difference", "ratio", "odds_ratio")
FIGURES = ("estimate", "se", "lower", "upper", "p_value")
_MOST_ROWS = 100_000  # of the table
_MOST_ENTRIES = 1 << 28  # of the gradients: 2 GB
_ROUNDING = 1e-4  # of a standard error: what differences of differences may leave
# In variances. An effect of 2.8 errors is found four times in five, and is then just covered.
_UNSEEN_SQUARE = 2.0


@dataclass(frozen=True, eq=False)
class Totals:
    """By group: each comparison's sums, and the weight of its rows. Those of two tables add."""

    groups: dict[Group, list[tuple[Estimates, float]]] = field(default_factory=dict)
    left_out: int = 0

    def __add__(self, other: "Totals") -> "Totals":
        groups = self.groups | other.groups
        for key in self.groups.keys() & other.groups:
            pairs = zip(self.groups[key], other.groups[key], strict=True)
            groups[key] = [(a + b, u + v) for (a, u), (b, v) in pairs]
        return Totals(groups, self.left_out + other.left_out)


@dataclass(frozen=True, eq=False)
class Request:
    outcomes: Outcomes
    comparisons: Sequence[Comparison]
    by: Sequence[str]
    kind: str
    pairwise: bool

    def __post_init__(self) -> None:
        if not self.comparisons:
            raise ArgumentError(
                "There is no variable to take an effect of. Name one in variables=."
            )
        if self.kind != "difference" and self.outcomes.on_link_scale:
            raise ArgumentError(f'kind="{self.kind}" compares means, so it needs type="response".')
        if self.kind == "odds_ratio" and not self.outcomes.are_chances:
            raise ArgumentError(
                'Odds are those of a probability, and this model\'s mean is none. Use kind="ratio".'
            )
        self._check_size(1)

    def totals(self, population: Population) -> Totals:
        outcomes, columns = self.outcomes, population.rows.columns
        steps = [c.input.step(columns) if c.is_slope else 0.0 for c in self.comparisons]
        found, groups = [Totals(left_out=population.left_out)], list(population.groups())
        self._check_size(len(groups))
        for group, members in groups:
            for rows in members.batches(outcomes):
                pairs = zip(self.comparisons, steps, strict=True)
                asked = (q for c, step in pairs for q in c.questions(rows.columns, step, self.kind))
                sums, own = totals(outcomes, rows, asked), []
                for each in self.comparisons:
                    presence = 1.0 if len(each.values) else each.input.presence(rows.columns)
                    stacked = Estimates.stacked([next(sums) for _ in range(self._count(each))])
                    own.append((stacked, float(np.sum(rows.weights * presence))))
                found.append(Totals({group: own}))
        return reduce(add, found)

    def table(self, sums: Totals, alpha: float) -> pd.DataFrame:
        if not sums.groups:
            raise DataError(
                "No row has all the values that the model needs, and a positive weight."
            )
        if sums.left_out:
            warn(f"The averages leave out {sums.left_out:,} rows for missing values.")
        self._check_size(len(groups := sorted(sums.groups)))
        cells, tables = [[value for _, value in group] for group in groups], []
        pairs = self._pairs(len(groups))
        cells += [list(map(self._versus, cells[i], cells[j])) for i, j in pairs]
        for k, each in enumerate(self.comparisons):
            effects = self._by_group(each, [sums.groups[group][k] for group in groups])
            names, count = self._names(each), self.outcomes.count
            # From group by group, to contrast by contrast.
            order = np.arange(len(effects.values)).reshape(len(cells), len(names), count)
            figures = self.outcomes.tested(effects[order.swapaxes(0, 1).ravel()], alpha)
            keys = [[each.input.name, name, *cell] for name in names for cell in cells]
            table = pd.DataFrame([key for key in keys for _ in range(count)], None, self._columns)
            tables.append(table.assign(**figures))
        table = self.outcomes.by_outcome(pd.concat(tables)).reset_index(drop=True)
        if self.kind != "difference":
            logarithms = ["estimate", "lower", "upper"]
            with np.errstate(over="ignore"):
                table[logarithms] = np.exp(table[logarithms])
            table["se"] *= table.estimate
        return table

    def _by_group(self, each: Comparison, sums: Sequence[tuple[Estimates, float]]) -> Estimates:
        """Each group's effects, and then the differences between groups."""
        weights = np.array([weight or np.nan for _, weight in sums])  # some may have no value
        effects = [
            self._effects(each, own.scaled(1 / w))
            for (own, _), w in zip(sums, weights, strict=True)
        ]
        pairs = self._pairs(len(sums))
        differences = [self._difference(effects[i], effects[j]) for i, j in pairs]
        if pairs and each.input.is_in_network:
            total, whole = np.nansum(weights), reduce(add, (own for own, _ in sums))
            overall = self.outcomes.errors(self._effects(each, whole.scaled(1 / total))) ** 2
            apart = (overall * total * (1 / weights[i] + 1 / weights[j]) for i, j in pairs)
            differences = list(map(self._unshrunk, differences, apart))
        return Estimates.stacked(effects + differences)

    def _difference(self, a: Estimates, b: Estimates) -> Estimates:
        """Exactly zero where the formula makes it so, or its test would be of rounding errors."""
        difference, errors = a - b, self.outcomes.errors
        size = np.hypot(difference.values, errors(difference))
        return difference.scaled(1.0 * ~(size < _ROUNDING * errors(a)))

    def _unshrunk(self, difference: Estimates, apart: np.ndarray) -> Estimates:
        """With the doubt about an interaction that a network has shrunk away.

        Its own variance then falls to zero. What it has lost is the shortfall from `apart`, that
        of a separate estimate in each group, times the squared size of an effect too weak to show.
        """
        shortfall = (apart - self.outcomes.errors(difference) ** 2).clip(0)
        loads = {"shrunk": np.sqrt(_UNSEEN_SQUARE * shortfall)[:, None]}
        return replace(difference, loads=difference.loads | loads)

    def _names(self, each: Comparison) -> list[str]:
        if each.is_slope:
            return ["slope" if self.kind == "difference" else "per unit"]
        pairs = ((each.labels[i], each.labels[j]) for i, j in self._pairs(len(each.values)))
        return [f"{a}{self._sign}{b}" for a, b in pairs] or list(each.labels)

    def _versus(self, a: Any, b: Any) -> Any:
        return a if a == b else f"{_shown(a)}{self._sign}{_shown(b)}"

    @property
    def _sign(self) -> str:
        return " - " if self.kind == "difference" else " / "

    @property
    def _columns(self) -> list[str]:
        taken = {
            "variable",
            "contrast",
            *FIGURES,
            *[self.outcomes.column] * bool(self.outcomes.names),
        }
        return ["variable", "contrast", *(f"{n} (group)" if n in taken else n for n in self.by)]

    def _effects(self, each: Comparison, means: Estimates) -> Estimates:
        """Differences, or the logarithms of ratios: the outcomes of each contrast in turn."""
        places = np.arange(len(means.values)).reshape(-1, self.outcomes.count)
        if each.is_slope and self.kind == "difference":
            return means
        if each.is_slope:
            level = means[places[0]]
            _, slopes, bends = self._scale(level.values)
            return means[places[1]].times(level.through(slopes, bends))
        if self.kind != "difference":
            means = means.through(*self._scale(means.values)[:2])
        later, earlier = np.reshape(self._pairs(len(places)), (-1, 2)).astype(int).T
        return means[places[later].ravel()] - means[places[earlier].ravel()]

    def _scale(self, means: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log or the logit of means, and its first two derivatives."""
        if (means < 0).any():
            raise ArgumentError(
                f"A ratio needs positive means, and one here is {np.nanmin(means):.4g}. Use "
                'kind="difference".'
            )
        with np.errstate(all="ignore"):
            if self.kind == "ratio":
                return np.log(means), 1 / means, -1 / means**2
            slopes = 1 / (means * (1 - means))
            return special.logit(means), slopes, (2 * means - 1) * slopes**2

    def _pairs(self, count: int) -> list[tuple[int, int]]:
        if self.pairwise:
            return [(i, j) for j, i in combinations(range(count), 2)]
        return [(i, 0) for i in range(1, count)]

    def _count(self, each: Comparison) -> int:
        return len(each.values) or 2 - (each.is_slope and self.kind == "difference")

    def _check_size(self, groups: int) -> None:
        def pairs(count: int) -> int:
            return count * (count - 1) // 2 if self.pairwise else count - 1

        check_group_count(groups)
        contrasts = sum(max(pairs(len(each.values) or 2), 1) for each in self.comparisons)
        count = contrasts * (groups + pairs(groups)) * self.outcomes.count
        most = min(_MOST_ROWS, _MOST_ENTRIES // sum(p.design.size for p in self.outcomes.parts))
        if count > most:
            raise ArgumentError(
                f"That makes {count:,} effects, over the limit of {most:,} for this model. Name "
                "fewer variables, levels or groups."
            )


def _shown(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)
