"""The labels of terms in a model with several formulas."""

from collections.abc import Iterable, Sequence
from typing import Any

from nept_gam.errors import ArgumentError, FormulaError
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
        size = 0 if not parts[0].prefix and parts[0].has_term(label) else max(sizes)
        owners = [sizes.index(size)]
        if not size and parts[0].prefix:
            owners = [k for k, part in enumerate(parts) if part.has_term(label)] or owners
        for k in owners:
            found[k].append(label[size:] if size else label)
    return found


def check_labels_apart(parts: Sequence[Fitted]) -> None:
    """A name may repeat in several formulas, for terms that could be tested together."""
    prefixed = {part.prefix + term.label for part in parts[1:] for term in part.design.terms}
    kinds: dict[str, bool] = {}
    for part, term in ((own, term) for own in parts for term in own.design.terms):
        is_taken = not part.prefix and term.label in prefixed
        if is_taken or kinds.setdefault(term.label, term.is_smooth) != term.is_smooth:
            raise FormulaError(
                f"Terms in two of the formulas would be labelled {term.label!r}, and could be "
                "taken for each other. Give one of them another name=."
            )


def labels_of_all(parts: Sequence[Fitted], exclude: Any) -> Any:
    """The terms to leave out of classes that share one formula."""
    first, *others = labels_by_part(parts, exclude)
    if any(own != first for own in others):
        raise ArgumentError(
            "With one formula, exclude= leaves a term out of all the classes. Give its "
            'label with no class before it, as in exclude="s(x)".'
        )
    return first
