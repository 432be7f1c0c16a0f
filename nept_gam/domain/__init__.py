"""Where the fitted rows lay, in coarse summaries that hold none of them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nept_gam.domain.extents import Extent
from nept_gam.domain.holes import Holes
from nept_gam.domain.relations import Relations

__all__ = ["Domain", "Extent", "Holes", "Relations"]


@dataclass(frozen=True, eq=False)
class Domain:
    """What a prediction needs to tell that it has left the data, and to stay tame there.

    The default knows nothing, so that only each variable's own range is checked.
    """

    extents: tuple[Extent, ...] = ()
    relations: Relations | None = None
    holes: tuple[Holes, ...] = ()
    spread: float = 0.0  # the responses' standard deviation on the link scale, where it is needed
    fitted_range: tuple[float, float] | None = None  # of the terms' sum, with a margin
    usual_means: tuple[float, float] | None = None  # beyond these, a mean is unlike any response
    # What an unknown input is averaged over: a factor's shares, or equally likely numbers.
    values: dict[str, np.ndarray] = field(default_factory=dict)
    # In a saved additive model: for each variable, the means of its columns over the fitted rows.
    means: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def derived(self) -> dict[Any, Any]:
        """What predictions have worked out from the fit, kept for the next ones."""
        return {}
