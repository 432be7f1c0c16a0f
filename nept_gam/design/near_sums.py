"""Numeric variables that are nearly, but not exactly, weighted sums of earlier ones.

All but 1e-13 of the cube of a year lies in the year and its square. A cross-product rounds that
remainder away, so the sum is taken out of the rows first. The model stays the same.
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from nept_gam.backends.arrays import on_host
from nept_gam.backends.panels import aside
from nept_gam.data import Variable
from nept_gam.numerics.thinning import stride

_ROWS = 1000  # a rough sum serves as well as the best one
_SMALL_REMAINDER = 3e-3  # of a variable's spread; a cross-product keeps ten digits of a larger one
_COPY = 1e-6  # a copy that was stored in float32 or as text may differ by this much
_ROUNDING = 1e-14  # of the largest number in the sum


def near_sums(
    centres: Mapping[str, float],
    variables: Mapping[str, Variable],
    columns: Mapping[str, np.ndarray],
    atoms: Collection[frozenset[str]],
) -> Iterator[tuple[str, dict[str, float], float]]:
    """Each such variable x, the amounts b, and the size of x - Σ b_w w, with all of them centred.

    `centres` lists the variables in order, and `atoms` holds the products that the model spans.
    True copies are left as they are, for the constraints to drop.
    """
    if len(keys := list(centres)) < 2:
        return
    step = stride(
        len(columns[keys[0]]), 3 * max(_ROWS, 2 * len(keys))
    )  # so it takes at least a third
    values = np.column_stack([on_host(columns[key][::step]) for key in keys])
    unit = values - list(centres.values())
    peaks = np.abs(unit).max(axis=0).clip(1e-300)
    unit /= peaks
    sizes = np.linalg.norm(unit, axis=0)
    upper = aside(2.0 * unit.size * len(keys), lambda: np.linalg.qr(unit, mode="r"))
    remainders = np.abs(np.diag(upper)) / sizes[: len(unit)].clip(1)
    independent: list[int] = []
    for j, remainder in enumerate(remainders):
        if remainder < _SMALL_REMAINDER:
            earlier = [i for i in independent if _can_replace(keys[i], keys[j], atoms)]
            amounts = np.linalg.lstsq(unit[:, earlier], unit[:, j], 1e-15)[0]
            left = float(np.linalg.norm(unit[:, j] - unit[:, earlier] @ amounts))
            matters = np.abs(amounts) * sizes[earlier] > left
            used, amounts = np.array(earlier, int)[matters], amounts[matters]
            amounts, spread = amounts * peaks[j] / peaks[used], left * peaks[j] / len(unit) ** 0.5
            involved = values[:, [j, *used]]
            if spread <= _ROUNDING * np.abs(involved).max(axis=0) @ np.r_[1, np.abs(amounts)]:
                continue
            sources = {frozenset(variables[keys[i]].expression.columns) for i in (j, *used)}
            if left < _COPY * sizes[j] and len(sources) > 1 and not _are_exact(involved):
                continue
            if len(used) and left < _SMALL_REMAINDER * sizes[j]:
                pairs = zip(used, amounts, strict=True)
                yield keys[j], {keys[i]: float(amount) for i, amount in pairs}, float(spread)
        independent.append(j)


def _can_replace(other: str, key: str, atoms: Collection[frozenset[str]]) -> bool:
    """Whether the model spans every product of `key` with `other` in its place."""
    own = (atom for atom in atoms if key in atom)
    return all(other not in atom and atom - {key} | {other} in atoms for atom in own)


def _are_exact(values: np.ndarray) -> bool:
    """Whole numbers that recur, such as years and their powers, were not rounded to be stored."""
    is_whole = (values == np.rint(values)).all()
    return bool(is_whole and 2 * len(np.unique(values, axis=0)) <= len(values))
