"""A map as users give it in `xt=`: its regions, their neighbours and their outlines."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from nept_gam.effects.options import OptionError
from nept_gam.errors import suggestion

_PARTS = ("penalty", "nb", "polys")  # the first that is given decides the neighbours, as in mgcv
_USAGE = 'xt=list(nb=nb), with fit(…, objects={"nb": {region: [neighbours], …}})'
_MOST_REGIONS = 500_000


class Outlines(NamedTuple):
    """Closed loops. One that lies within another of its region is a hole."""

    vertices: np.ndarray  # (vertices, 2), loop after loop
    sizes: np.ndarray  # of each loop
    regions: np.ndarray  # of each loop


def region_labels(xt: object) -> list[str] | None:
    """All the regions, with rows or without; None for a penalty that has no labels."""
    name, given = next(iter(_parts(xt).items()))
    if name == "penalty" and not isinstance(given, pd.DataFrame):
        return None
    labels = [_label(key) for key in (given.columns if name == "penalty" else given)]
    if not 2 <= len(labels) <= _MOST_REGIONS:
        raise OptionError(
            f"{name} has {len(labels):,} regions; a map has from 2 to {_MOST_REGIONS:,}.", "xt"
        )
    if (twice := pd.Index(labels).duplicated()).any():
        raise OptionError(
            f"{name} has the region {labels[twice.argmax()]!r} twice. Join them.", "xt"
        )
    return labels


def matched(wanted: Iterable[object], labels: Sequence[str]) -> np.ndarray:
    """The position of each among the labels, or -1. Text that is no label may be its number."""
    places = {label: j for j, label in enumerate(labels)}
    every = list(wanted)
    found = {each: places.get(_label(each), -1) for each in set(every)}
    if lacking := [each for each, place in found.items() if place < 0]:
        numbers = {as_number(label): j for j, label in enumerate(labels)} | {None: -1}
        found |= {each: numbers.get(as_number(_label(each)), -1) for each in lacking}
    return np.array([found[each] for each in every], np.int64)


def as_number(label: str) -> int | float | None:
    for kind in (int, float):
        try:
            return kind(label) if "_" not in label else None
        except ValueError:
            pass
    return None


def read_map(xt: object, name: str, levels: Sequence[str]) -> tuple[Any, Outlines | None]:
    """The sparse penalty and any outlines, among the `levels` of the input `name`."""
    parts, labels = _parts(xt), region_labels(xt) or list(levels)
    places = _places_of_levels(name, levels, labels, next(iter(parts)))
    outlines = _outlines(parts["polys"], levels) if "polys" in parts else None
    if "penalty" in parts:
        return _given_penalty(parts["penalty"], name, labels)[places][:, places], outlines
    if outlines is None or "nb" in parts:
        links = _listed_links(parts["nb"], labels)[places][:, places]
    else:
        links = _shared_vertices(outlines, len(levels))
    # A neighbour on one side is one on both, and a region's difference from itself is nothing.
    above = scipy.sparse.triu(links + links.T, 1) > 0
    return laplacian(1.0 * (above + above.T)), outlines


def laplacian(weights: Any) -> scipy.sparse.csr_array:
    """The matrix of Σ w (f_i - f_j)² over the pairs."""
    return scipy.sparse.csr_array(scipy.sparse.diags_array(weights.sum(axis=1)) - weights)


def _parts(xt: object) -> dict[str, Any]:
    if not isinstance(xt, Mapping) or not xt:
        raise OptionError(f'bs="mrf" needs a map. Write {_USAGE}.', "xt")
    for name in xt:
        if name not in _PARTS:
            raise OptionError(f"xt takes nb, polys or penalty, not {name!r}. Write {_USAGE}.", "xt")
    parts = {name: xt[name] for name in _PARTS if name in xt}
    for name in parts.keys() - {"penalty"}:
        if not isinstance(parts[name], Mapping | pd.Series):
            raise OptionError(
                f"{name} must be a dict with the regions for keys, not a "
                f"{type(parts[name]).__name__}. Name a list with dict(zip(regions, {name})).",
                "xt",
            )
        if isinstance(parts[name], pd.Series) and parts[name].index.has_duplicates:
            raise OptionError(
                f"{name} has a region in several rows. Use .groupby(level=0).agg(list).", "xt"
            )
        parts[name] = dict(parts[name].items())
    return parts


def _label(value: object) -> str:
    """As a factor shows it."""
    return str(value).removesuffix(".0") if isinstance(value, float | np.floating) else str(value)


def _places_of_levels(
    name: str, levels: Sequence[str], labels: Sequence[str], part: str
) -> np.ndarray:
    places = matched(levels, labels)
    if len(lacking := np.flatnonzero(places < 0)):
        first = levels[lacking[0]]
        others = f", nor are {len(lacking) - 1:,} others" if len(lacking) > 1 else ""
        raise OptionError(
            f"the region {first!r} of {name!r} is not in {part}{others}. "
            f"{suggestion(first, labels)} Add it, with [] for neighbours if it is an island, or "
            "drop its rows.",
            "xt",
        )
    if (twice := pd.Index(places).duplicated()).any():
        same = " and ".join(
            repr(levels[j]) for j in np.flatnonzero(places == places[twice][0]).tolist()
        )
        raise OptionError(f"{same} in {name!r} are one region of {part}. Spell them alike.", "xt")
    return places


def _listed_links(nb: Mapping[Any, Any], labels: Sequence[str]) -> scipy.sparse.csr_array:
    """Numbers are read as positions only if all neighbours are then mutual, and none is its own."""
    lists = [_as_list(each) for each in nb.values()]
    listed, size = list(chain.from_iterable(lists)), len(labels)
    owners = np.repeat(np.arange(size), [len(each) for each in lists])

    def linked(places: np.ndarray, used: np.ndarray | slice = slice(None)) -> Any:
        if len(ends := places[used]) and not 0 <= ends.min() <= ends.max() < size:
            return None
        return scipy.sparse.csr_array((np.ones(len(ends)), (owners[used], ends)), (size, size)) > 0

    try:
        places = matched(listed, labels)
    except TypeError:
        raise OptionError("each region of nb needs a flat list of its neighbours.", "xt") from None
    readings = [named := linked(places)]
    if set(listed) <= set(range(size + 1)):
        numbers = np.array(listed, np.int64)
        is_none = (numbers == 0) & (np.bincount(owners)[owners] == 1)  # as R's spdep writes it
        at = 0 if isinstance(next(iter(nb)), str) else 1
        counted = linked(numbers - 1, ~is_none), linked(numbers)
        readings[at:at] = [each for each in counted if each is not None and not each.trace()]
    mutual = (links for links in readings if links is not None and not (links != links.T).nnz)
    if (links := next(mutual, named)) is None:
        first = int(places.argmin())
        raise OptionError(
            f"nb gives {labels[owners[first]]!r} the neighbour {_label(listed[first])!r}, which is "
            f"not one of its keys. {suggestion(_label(listed[first]), labels)} Add it as a key, or "
            "remove it. Positions serve for labels only if both of each pair list each other.",
            "xt",
        )
    return links


def _as_list(neighbours: Any) -> list[Any]:
    if isinstance(neighbours, np.ndarray):
        return neighbours.ravel().tolist()
    if isinstance(neighbours, Iterable) and not isinstance(neighbours, str):
        return list(neighbours)
    return [] if pd.isna(neighbours) else [neighbours]


def _given_penalty(given: Any, name: str, labels: Sequence[str]) -> scipy.sparse.csr_array:
    size = len(labels)
    if isinstance(given, pd.DataFrame) and len(given) == size:
        rows = matched(labels, [_label(each) for each in given.index])
        given = given.iloc[rows] if rows.min() >= 0 else given
    try:
        matrix = scipy.sparse.csr_array(
            given if scipy.sparse.issparse(given) else np.array(given, float)
        )
    except (TypeError, ValueError):
        raise OptionError("penalty must be a square matrix of numbers.", "xt") from None
    if matrix.shape != (size, size):
        raise OptionError(
            f"penalty has shape {matrix.shape}, but there are {size:,} regions in {name!r}. For "
            "regions with no rows, give a square DataFrame with the regions for columns.",
            "xt",
        )
    matrix = matrix.astype(np.float64)
    if not 0 < (peak := abs(matrix).max()) < np.inf or abs(matrix - matrix.T).max() > 1e-8 * peak:
        raise OptionError("penalty must be finite, symmetric and not all zero.", "xt")
    if matrix.diagonal().min() < 0 or not matrix.diagonal().any():
        raise OptionError(
            "penalty must be positive semi-definite. From neighbours' weights W, it is "
            "diag(row sums of W) - W.",
            "xt",
        )
    return (matrix + matrix.T) / 2


def _outlines(polys: Mapping[Any, Any], levels: Sequence[str]) -> Outlines:
    loops, regions = [], []
    for (key, shape), place in zip(polys.items(), matched(polys, levels), strict=True):
        if place < 0:
            raise OptionError(
                f"polys has the region {key!r}, which the map lacks. Remove it.", "xt"
            )
        try:
            own = _loops(shape)
        except (TypeError, ValueError, KeyError):
            raise OptionError(
                f"polys has no polygon for {key!r}. Give its vertices as rows of x and y, with a "
                "row of NaN between loops, or give a Shapely or GeoJSON polygon.",
                "xt",
            ) from None
        loops += own
        regions += [place] * len(own)
    if not loops:
        raise OptionError("polys is empty. Give each region's polygon, or leave it out.", "xt")
    return Outlines(np.vstack(loops), np.array(list(map(len, loops))), np.array(regions))


def _loops(shape: Any) -> list[np.ndarray]:
    if isinstance(shape := getattr(shape, "__geo_interface__", shape), Mapping):
        polygons = [shape["coordinates"]] if shape["type"] == "Polygon" else shape["coordinates"]
        rings = [[point[:2] for point in ring] for polygon in polygons for ring in polygon]
        return [loop for ring in rings for loop in _loops(ring)]
    points = np.array(shape, np.float64)
    if points.ndim != 2 or points.shape[1] != 2 or len(points) < 3 or np.isinf(points).any():
        raise ValueError("not a polygon")
    pieces = np.split(points, np.flatnonzero(np.isnan(points).any(axis=1)))
    return [loop for loop in (pieces[0], *(piece[1:] for piece in pieces[1:])) if len(loop)]


def _shared_vertices(outlines: Outlines, size: int) -> scipy.sparse.csr_array:
    points = np.unique(outlines.vertices @ [1, 1j], return_inverse=True)[1]
    places = np.repeat(outlines.regions, outlines.sizes), points
    touches = scipy.sparse.csr_array((np.ones(len(points)), places), (size, points.max() + 1))
    return touches @ touches.T
