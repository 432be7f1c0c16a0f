"""The regions of a map as shapes that matplotlib can fill."""

import numpy as np
from matplotlib.path import Path

from nept_gam.effects.regions import Outlines

_PROBES = 9  # vertices of a loop; a few may lie on the loop around it


def region_paths(outlines: Outlines) -> tuple[list[int], list[Path]]:
    """The regions that have outlines, and a path for each."""
    loops: dict[int, list[np.ndarray]] = {}
    every = np.split(outlines.vertices, np.cumsum(outlines.sizes)[:-1])
    for region, loop in zip(outlines.regions.tolist(), every, strict=True):
        loops.setdefault(region, []).append(np.concatenate([loop, loop[:1]]))
    return [*loops], [_path(own) for own in loops.values()]


def _path(loops: list[np.ndarray]) -> Path:
    """A hole is left open only if it runs against the loop around it."""
    paths = [Path(loop, closed=True) for loop in loops]
    if len(paths) == 1:
        return paths[0]
    lows, highs = (np.array([end(loop, axis=0) for loop in loops]) for end in (np.min, np.max))
    turned = []
    for j, loop in enumerate(loops):
        around = np.flatnonzero(((lows <= lows[j]) & (highs >= highs[j])).all(axis=1)).tolist()
        probes = loop[:: 1 + len(loop) // _PROBES]
        depth = sum(paths[i].contains_points(probes).mean() > 0.5 for i in around if i != j)
        x, y = (loop - loop[0]).T
        is_clockwise = x[:-1] @ y[1:] < y[:-1] @ x[1:]
        turned.append(Path(loop if is_clockwise == depth % 2 else loop[::-1], closed=True))
    return Path.make_compound_path(*turned)
