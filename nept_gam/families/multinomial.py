"""Classes with no order. Each predictor is the log odds of a later class against the first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Self

import numpy as np

from nept_gam.backends import Array, Backend
from nept_gam.data import Variable
from nept_gam.errors import ArgumentError
from nept_gam.families.base import Working
from nept_gam.families.classes import FEWEST_ROWS, ClassFamily
from nept_gam.families.response import listed
from nept_gam.numerics.jets import Jet


@dataclass(frozen=True)
class Multinomial(ClassFamily):
    """P(class k) is proportional to exp(η_k), with η = 0 for the first class.

    With one formula it `is_alike`: the fit is in orthonormal contrasts among the classes, under one
    prior, so that no class is special. `mixing` takes those contrasts to the log odds.
    """

    is_alike: bool = field(default=False, kw_only=True, repr=False)
    takes_contrasts: bool = field(default=False, kw_only=True, repr=False)  # in the place of η

    name = "multinomial"
    links = ("logit",)
    has_order = is_on_jets = False
    most_classes = 50  # a row's weights grow with the square of their number
    too_many = "Merge the rare ones. If the values are measurements, use another family."

    def for_classes(self, response: Variable, totals: np.ndarray, formula_count: int) -> Self:
        family = super().for_classes(response, totals, formula_count)
        return replace(family, is_alike=formula_count == 1 and len(totals) > 2)

    def class_notes(self, response: Variable, counts: np.ndarray) -> list[str]:
        notes = super().class_notes(response, counts)
        if rare := tuple(np.array(self.levels)[counts < FEWEST_ROWS].tolist()):
            notes.append(
                f"The response {response.expression.name!r} has fewer than {FEWEST_ROWS} rows in "
                f"{listed(rare)}, too few to learn how a class depends on the inputs. Its "
                "standard errors and p-values mean little. Merge it with another class."
            )
        return notes

    @cached_property
    def predictors(self) -> Mapping[str, str]:
        return dict.fromkeys(self.levels[1:], "logit")

    @property
    def links_text(self) -> str:
        return f"log odds against {self.levels[0]}"

    def prefix(self, position: int) -> str:
        return f"{self.levels[position + 1]}: "

    def scale_name(self, position: int) -> str:
        return f"log odds of {self.levels[position + 1]} against {self.levels[0]}"

    def ratio_name_of(self, position: int) -> str | None:
        return "relative risk ratio"

    def formula_positions(self, count: int) -> Sequence[int | None]:
        if count not in (1, len(self.predictors)):
            raise ArgumentError(
                f"The response has {len(self.levels)} classes ({listed(self.levels)}), so give "
                f"one formula for them all, or one for each class after the first, which is "
                f"{len(self.predictors)}. The list has {count}."
            )
        return range(count)

    @cached_property
    def mixing(self) -> np.ndarray | None:
        """The symmetric root of (I + 11') / 2, so each log odds has one contrast's prior."""
        count = len(self.predictors)
        common = (np.sqrt(count + 1) - 1) / count
        return (np.eye(count) + common) / np.sqrt(2) if self.is_alike else None

    def over_contrasts(self) -> Self:
        return replace(self, takes_contrasts=True)

    def outcomes(self, mu: np.ndarray) -> np.ndarray:
        scores = np.vstack([np.zeros(mu.shape[1]), mu])
        odds = np.exp(scores - scores.max(axis=0))
        return odds / odds.sum(axis=0)

    def _constant_fit(self, totals: np.ndarray) -> Sequence[float]:
        return np.log(totals[1:] / totals[0]).tolist()

    # One predictor at a time.

    def log_density(self, y: Array, eta: Sequence[Jet], w: Array, backend: Backend) -> Jet:
        xp = backend.xp
        peak = reduce(xp.maximum, (each.value for each in eta), xp.zeros(len(y)))
        total = reduce(add, ((each - peak).exp() for each in eta)) + xp.exp(-peak)
        own = reduce(add, (each * (1.0 * (y == k)) for k, each in enumerate(eta, 1)))
        return (own - peak - total.log()) * w

    def information(
        self, y: Array, eta: Sequence[Array], w: Array, backend: Backend
    ) -> Mapping[tuple[int, int], Array]:
        p = self._chances(y, backend.xp.stack(list(eta)), backend)[0][1:]
        every = range(len(eta))
        return {(j, k): w * p[j] * (float(j == k) - p[k]) for j in every for k in every[j:]}

    # All at once, by matrix products, since series in K variables would have K³ terms.

    def loglik(self, y: Array, eta: Array, w: Array, scale: float, backend: Backend) -> Array:
        return w * self._chances(y, eta, backend)[2]

    def deviance(self, y: Array, eta: Array, w: Array, backend: Backend) -> Array:
        return -2 * self.loglik(y, eta, w, 1.0, backend)

    def working(self, y: Array, eta: Array, w: Array, backend: Backend, observed: bool) -> Working:
        (p, is_own, loglik), back = self._chances(y, eta, backend), self._back(backend)
        mean, shape = back @ p, eta.shape[:-1]
        weights = (backend.constant(self._squares) @ (w * p)).reshape(len(mean), len(mean), -1)
        weights -= (w * mean)[:, None] * mean
        score = w * (back @ (is_own - p))
        return -2 * w * loglik, score.reshape(eta.shape), weights.reshape(*shape, *eta.shape)

    def traced_slope(self, y: Array, eta: Array, w: Array, forms: Array, backend: Backend) -> Array:
        p, back = self._chances(y, eta, backend)[0], self._back(backend)
        forms = forms.reshape(len(back), len(back), -1)
        pulled = (forms * (back @ p)).sum(axis=1)
        slopes = backend.constant(self._squares).T @ forms.reshape(-1, len(y)) - 2 * back.T @ pulled
        slopes -= (p * slopes).sum(axis=0)
        return (w * (back @ (p * slopes))).reshape(eta.shape)

    def _chances(self, y: Array, eta: Array, backend: Backend) -> tuple[Array, Array, Array]:
        """Of each class; which class is each row's own; and the log of that one's."""
        xp, eta = backend.xp, backend.xp.stack(eta) if isinstance(eta, list) else eta
        logits = self._back(backend).T @ eta.reshape(-1, len(y))
        logits -= logits.max(axis=0)
        odds, is_own = xp.exp(logits), 1.0 * (xp.arange(len(logits))[:, None] == y)
        total = odds.sum(axis=0)
        return odds / total, is_own, (is_own * logits).sum(axis=0) - xp.log(total)

    def _back(self, backend: Backend) -> Array:
        return backend.constant(self._loadings)

    @cached_property
    def _loadings(self) -> np.ndarray:
        """What each predictor adds to each class's logit."""
        mixing = self.mixing if self.takes_contrasts else None
        return np.pad(np.eye(len(self.predictors)) if mixing is None else mixing, ((0, 0), (1, 0)))

    @cached_property
    def _squares(self) -> np.ndarray:
        return (self._loadings[:, None] * self._loadings).reshape(-1, len(self.levels))
