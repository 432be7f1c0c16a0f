"""What a benchmark is made of: a case, the sides that run it, and the targets it should meet."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

OURS = "nept_gam"
_FEWEST_ROWS = 400


@dataclass(frozen=True)
class Side:
    """One package's way of doing the work, as code in its own language.

    The code sees `data`, `threads`, `folder` (for files) and `sample` (the first rows of `data`).
    The value of `timed` is kept as `result`, for `fitted` and `figures`.
    """

    name: str
    runtime: str  # "python" (this interpreter), "peers" or "r"
    package: str
    timed: str
    setup: str = ""  # once, untimed
    reset: str = ""  # before each run, untimed
    fitted: str = ""  # the fitted means of `sample`
    figures: str = ""  # other numbers to compare
    blas_threads: bool = True
    rival: bool = True  # False keeps it out of the ratios
    share: float = 1.0  # runs on this share of the rows, and its time is scaled up
    fallback_share: float | None = None  # the share to try if memory runs out


@dataclass
class Timing:
    """One side's outcome. With `stopped`, `seconds` is a lower bound."""

    rows: int
    rival: bool = True
    seconds: float | None = None
    runs: list[float] = field(default_factory=list)
    stopped: bool = False
    failure: str = ""
    version: str = ""
    cold: float | None = None
    peak_gb: float | None = None
    resident_gb: float | None = None
    rmse: float | None = None
    figures: list[float] = field(default_factory=list)


@dataclass
class Result:
    sides: dict[str, Timing]
    limit_seconds: float | None = None  # the least time the machine could take

    @property
    def ours(self) -> Timing:
        return self.sides[OURS]

    def peers(self, prefix: str = "") -> dict[str, Timing]:
        rivals = {name: t for name, t in self.sides.items() if t.rival and name != OURS}
        return {name: t for name, t in rivals.items() if name.startswith(prefix)}

    def fastest(self, prefix: str = "") -> str | None:
        times = {name: t.seconds for name, t in self.peers(prefix).items() if t.seconds}
        return min(times, key=times.__getitem__, default=None)

    def ratio(self, prefix: str = "") -> float | None:
        """The fastest peer's time over ours."""
        peer = self.fastest(prefix)
        if peer is None or not self.ours.seconds or self.ours.stopped:
            return None
        return self.sides[peer].seconds / self.ours.seconds

    @property
    def share_of_limit(self) -> float | None:
        if self.limit_seconds and self.ours.seconds and not self.ours.stopped:
            return self.limit_seconds / self.ours.seconds
        return None


@dataclass(frozen=True)
class Target:
    text: str
    test: Callable[[Result], bool | None]  # None where the run cannot tell

    def met(self, result: Result) -> bool | None:
        return False if result.ours.failure or result.ours.stopped else self.test(result)


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    make_data: Callable[[int], pd.DataFrame]
    rows: int
    sides: list[Side]
    targets: list[Target] = field(default_factory=list)
    batch: str = ""  # cases of one batch share a process for each side
    peer_limit: float = 60  # seconds
    cold_only: bool = False  # time only a process's first run, in several processes
    operations: float = 0  # float32 operations a row that the work cannot avoid

    def shrunk_rows(self, shrink: float) -> int:
        return max(min(self.rows, _FEWEST_ROWS), round(self.rows * shrink))


def faster(times: float = 1, than: str = "", text: str = "") -> Target:
    def test(result: Result) -> bool | None:
        if (ratio := result.ratio(than)) is None:
            return None
        if ratio < times:
            return None if result.sides[result.fastest(than)].stopped else False
        # A peer that did not run might have been the fastest.
        return None if any(peer.failure for peer in result.peers(than).values()) else True

    return Target(text or f"{times:g} × {than}".strip(), test)


def under_seconds(seconds: float) -> Target:
    return Target(f"under {seconds:g} s", lambda result: result.ours.seconds < seconds)


def under_gb(size: float) -> Target:
    return Target(f"under {size:g} GB", lambda result: result.ours.peak_gb < size)


def over_share_of_limit(share: float) -> Target:
    return Target(f"{share:.0%} of the limit", lambda result: result.share_of_limit > share)


def rmse_at_most(share: float, of: str) -> Target:
    def test(result: Result) -> bool | None:
        theirs = result.sides[of].rmse if of in result.sides else None
        return None if theirs is None else result.ours.rmse <= share * theirs

    return Target(f"RMSE {share:g} of {of}'s", test)


def figures_agree(what: str, tolerance: float, peer: str) -> Target:
    def test(result: Result) -> bool | None:
        if peer not in result.sides or not result.sides[peer].figures:
            return None
        pairs = zip(result.ours.figures, result.sides[peer].figures, strict=True)
        return all(abs(ours - theirs) <= tolerance * abs(theirs) for ours, theirs in pairs)

    return Target(f"{what} within {tolerance:.0%}", test)
