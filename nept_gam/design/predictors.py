"""K linear predictors as one model matrix, in which each block feeds one of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nept_gam.backends import Array


@dataclass(frozen=True, eq=False)
class Predictors:
    """Which predictor each block feeds, and the shapes of what a pass has for each row.

    With K = 1, a value or a weight is (n,). Otherwise values are (K, n), and weights are (K, K, n)
    if the predictors are `coupled`, or else just their diagonal, (K, n).
    """

    count: int = 1
    coupled: bool = False
    owners: Mapping[int, int] = field(default_factory=dict)  # by a block's first raw column
    are_alike: bool = False  # each has the same narrow blocks, in the same order

    def of(self, first: int) -> int:
        return self.owners.get(first, 0)

    def meet(self, j: int, k: int) -> bool:
        return j == k or self.coupled

    def rekeyed(self, old: Sequence[int], new: Sequence[int]) -> "Predictors":
        """For some of the blocks, placed elsewhere."""
        return replace(self, owners={b: self.of(a) for a, b in zip(old, new, strict=True)})

    @property
    def weight_shape(self) -> tuple[int, ...]:
        """Without the axis of the rows."""
        return () if self.count == 1 else (self.count,) * (1 + self.coupled)

    def value(self, values: Array, k: int) -> Array:
        return values if self.count == 1 else values[k]

    def weight(self, weights: Array, j: int, k: int) -> Array:
        if weights is None or self.count == 1:
            return weights
        return weights[j, k] if self.coupled else weights[k]

    def total(self, weights: Array) -> float:
        """Of each predictor's own weights, which is the same in any orthonormal coordinates."""
        own = [weights[k, k] for k in range(self.count)] if self.coupled else [weights]
        return sum(float(each.sum()) for each in own)

    def values(self, each: Callable[[int], Array], xp: Any) -> Array:
        return each(0) if self.count == 1 else xp.stack([each(k) for k in range(self.count)])

    def weights(self, each: Callable[[int, int], Array], xp: Any) -> Array:
        if self.coupled:
            return self.values(lambda j: self.values(lambda k: each(j, k), xp), xp)
        return self.values(lambda k: each(k, k), xp)


ONE_PREDICTOR = Predictors()
