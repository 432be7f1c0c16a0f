"""Harrell's concordance, in n log n steps."""

from typing import NamedTuple

import numpy as np


class Items(NamedTuple):
    """A pair is an item that `asks`, with one of a higher key and the same group that `answers`.

    It weighs the product of those two. Groups must ascend with the keys.
    """

    keys: np.ndarray
    groups: np.ndarray
    risks: np.ndarray
    asks: np.ndarray
    answers: np.ndarray

    def beside(self, other: "Items") -> "Items":
        return Items(*map(np.concatenate, zip(self, other, strict=True)))


def concordance(items: Items) -> float:
    """The share of the pairs in which the earlier has the higher risk. A tie counts as half."""
    ranks = np.unique(items.risks, return_inverse=True)[1]
    ranks = items.groups * (int(ranks.max()) + 1) + ranks
    by_key = np.argsort(items.keys)
    by_rank = by_key[np.argsort(ranks[by_key], kind="stable")]
    every, tied = _pairs(items, items.groups, by_key), _pairs(items, ranks, by_rank)
    # Among equal keys the risks ascend, and among equal risks the keys do: neither is an inversion.
    order = np.argsort(items.keys[by_rank], kind="stable")
    agreeing = _inversions(order, items.asks[by_rank[order]], items.answers[by_rank[order]])
    return (agreeing + tied / 2) / every if every > 0 else np.nan


def _pairs(items: Items, groups: np.ndarray, order: np.ndarray) -> float:
    """The weight of those within `groups`, given the `order` of the groups and then the keys."""
    ends_group = np.append(np.diff(groups[order]) != 0, True)
    ends_key = ends_group | np.append(np.diff(items.keys[order]) != 0, True)
    totals = np.cumsum(items.answers[order])
    at_group, at_key = (totals[ends][np.cumsum(ends) - ends] for ends in (ends_group, ends_key))
    return float(items.asks[order] @ (at_group - at_key))


def _inversions(ranks: np.ndarray, asks: np.ndarray, answers: np.ndarray) -> float:
    """Σ asks[i] answers[j] over i < j with ranks[i] > ranks[j], for a permutation `ranks`.

    A pair is counted at the highest bit in which its ranks differ. Sorted by the bits above that,
    the items that share those stand together, in a row of a table.
    """
    bits, total = (len(ranks) - 1).bit_length(), 0.0
    spare = (1 << bits) - len(ranks)
    ranks = np.r_[ranks, np.arange(len(ranks), 1 << bits)]
    asks, answers = np.pad(asks, (0, spare)), np.pad(answers, (0, spare))
    for bit in reversed(range(bits)):
        is_high = (ranks >> bit & 1).astype(bool)
        highs, lows = np.flatnonzero(is_high), np.flatnonzero(~is_high)
        earlier = np.cumsum((asks * is_high).reshape(-1, 2 << bit), axis=1).ravel()
        total += float(earlier[lows] @ answers[lows])
        order = np.concatenate([lows, highs])
        ranks, asks, answers = ranks[order], asks[order], answers[order]
    return total
