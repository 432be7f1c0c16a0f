"""The labels of terms in a model with several formulas."""

from collections.abc import Iterable, Sequence
from typing import Any

from nept_gam.model.fitted import Fitted


def labels_by_part(parts: Sequence[Fitted], labels: Any) -> list[Any]:
    """For each part, those with its prefix, less that. The first part gets any that have none."""
    if len(parts) == 1 or not isinstance(labels, Iterable):
        return [labels] * len(parts)
    found: list[list[Any]] = [[] for _ in parts]
    for label in [labels] if isinstance(labels, str) else labels:
        sizes = [len(part.prefix) * str(label).startswith(part.prefix) for part in parts]
        size = max(sizes)
        found[sizes.index(size)].append(label[size:] if size else label)
    return found
