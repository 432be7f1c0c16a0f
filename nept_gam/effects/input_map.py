"""How columns become z⁰: a warp and a scale for each input, and then a linear mixing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nept_gam.backends import HOST, Array, Backend
from nept_gam.effects.base import Input
from nept_gam.effects.network_inputs import FactorInput, NetworkInput, learn_input
from nept_gam.effects.options import one_for_each, positive_number
from nept_gam.errors import FormulaError

LARGEST_SCALE = 1e6  # a larger one is a slip in the formula


def usual_scale(input_count: int) -> float:
    """The more inputs there are, the less detail the same rows can show along each."""
    return (2 / max(input_count, 2)) ** 0.75


@dataclass(frozen=True, eq=False)
class InputMap:
    """z⁰ = u · diag(scales) · M, where u has a column for each number and each level of a factor.

    M is the identity but for `mixing`, which acts among the columns of the `mixed` inputs. It
    preserves each input's own length, so the scales alone say how far an input moves z⁰.
    """

    sources: tuple[NetworkInput, ...]
    scales: tuple[float, ...]
    mixed: tuple[int, ...] = ()
    mixing: np.ndarray | None = None

    @classmethod
    def simple(cls, inputs: Sequence[Input], scale: object) -> Self:
        """With the formula's `scale`, or else one common scale, and no mixing."""
        sources = tuple(map(learn_input, inputs))
        if isinstance(scale, str):
            if scale != "auto":
                raise FormulaError(
                    f'scale must be "auto", a number or a number for each input, not {scale!r}.'
                )
            common = usual_scale(sum(source.varies for source in sources))
            return cls(sources, tuple(common if source.varies else 0.0 for source in sources))
        given = one_for_each("scale", scale, len(sources))
        scales = tuple(positive_number("scale", each) for each in given)
        if max(scales) > LARGEST_SCALE:
            raise FormulaError(f"scale={max(scales)!r} is over the limit of {LARGEST_SCALE:,.0f}.")
        return cls(sources, scales)

    @property
    def size(self) -> int:
        return sum(source.size for source in self.sources)

    def times(self, factor: float) -> Self:
        return replace(self, scales=tuple(factor * scale for scale in self.scales))

    def encode(self, columns: Sequence[Array], backend: Backend = HOST) -> list[Array]:
        """u, with a factor as the position of its 1."""
        pairs = zip(self.sources, columns, strict=True)
        return [source.encode(column, backend) for source, column in pairs]

    def __call__(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        z = self._scaled(self.encode(columns), range(len(self.sources)), HOST)
        if self.mixing is not None:
            z[:, self._mixed_columns] = z[:, self._mixed_columns] @ self.mixing
        return z

    def folded_into(self, weights: np.ndarray) -> np.ndarray:
        """The V for which z⁰ @ weights = u @ V."""
        folded = weights.astype(np.float64)
        if self.mixing is not None:
            folded[self._mixed_columns] = self.mixing @ folded[self._mixed_columns]
        return np.repeat(self.scales, [source.size for source in self.sources])[:, None] * folded

    @cached_property
    def unmixed_factors(self) -> list[int]:
        """Two of their levels are √2 scales apart, which takes no columns to know."""
        factors = (j for j, source in enumerate(self.sources) if isinstance(source, FactorInput))
        return [j for j in factors if j not in self.mixed]

    def coordinates(self, encoded: Sequence[Array], backend: Backend = HOST) -> Array:
        """z⁰ without the columns of the `unmixed_factors`, and with the mixed columns first."""
        apart = {*self.mixed, *self.unmixed_factors}
        others = [j for j in range(len(self.sources)) if j not in apart]
        z = self._scaled(encoded, [*self.mixed, *others], backend)
        if self.mixing is not None:
            count = len(self.mixing)
            z[:, :count] = z[:, :count] @ backend.constant(self.mixing)
        return z

    def _scaled(self, encoded: Sequence[Array], inputs: Sequence[int], backend: Backend) -> Array:
        xp = backend.xp
        blocks = [xp.zeros((len(encoded[0]), 0))]
        for j in inputs:
            block, source = encoded[j][:, None], self.sources[j]
            if isinstance(source, FactorInput):
                block = (block == xp.arange(source.size)).astype(np.float64)
            blocks.append(self.scales[j] * block)
        return xp.concatenate(blocks, axis=1)

    @cached_property
    def _mixed_columns(self) -> np.ndarray:
        ends = np.cumsum([0, *(source.size for source in self.sources)])
        return np.array([k for j in self.mixed for k in range(ends[j], ends[j + 1])], np.int64)
