"""What one check returns."""

import math
from dataclasses import dataclass

# A departure is flagged only if it is both this unlikely and large enough to matter.
SIGNIFICANCE = 1e-3
NOTABLE_SHARE = 0.01  # of the residual variance
NOTABLE_CORRELATION = 0.1  # at lag 1 it makes standard errors 10% too small


@dataclass(frozen=True)
class Problem:
    """A likely fault of the model, and what to do about it."""

    name: str
    term: str  # empty if it concerns the whole model
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}"


@dataclass(frozen=True)
class Finding:
    """A row of the table of checks. `message` and `remedy` are shown only if it is flagged."""

    check: str
    measure: str
    value: float
    flagged: bool
    message: str
    remedy: str
    term: str = ""
    p_value: float = math.nan
