"""The labels of terms in a model with several formulas."""

from collections.abc import Iterable, Sequence
from typing import Any

from nept_gam.model.fitted import Fitted


def labels_by_part(parts: Sequence[Fitted], labels: Any) -> list[Any]:
    """For each part, those with its prefix, less that. One with no prefix goes to the part that
    has none, or else to every part that has such a term.
    """
    if (len(parts) == 1 and not parts[0].prefix) or not isinstance(labels, Iterable):
        return [labels] * len(parts)
    found: list[list[Any]] = [[] for _ in parts]
    for label in [labels] if isinstance(labels, str) else labels:
        sizes = [len(part.prefix) * str(label).startswith(part.prefix) for part in parts]
        size = max(sizes)
        owners = [sizes.index(size)]
        if not size and parts[0].prefix:
            owners = [k for k, part in enumerate(parts) if part.has_term(label)] or owners
        for k in owners:
            found[k].append(label[size:] if size else label)
    return found
