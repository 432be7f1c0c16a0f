"""Results as Markdown tables and a chart."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from tests.benchmarks.case import Case, Result, Timing
from tests.benchmarks.machine import Machine

START, END = "<!-- results: start -->", "<!-- results: end -->"
_VERDICTS = {True: "met", False: "**missed**", None: "unknown"}

Measured = list[tuple[Case, Result]]


def _number(value: float | None, digits: int = 3) -> str:
    return "" if value is None else f"{float(f'{value:.{digits}g}'):,g}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{_number(seconds)} s" if seconds >= 0.1 else f"{_number(1000 * seconds)} ms"


def time_text(timing: Timing) -> str:
    if timing.failure:
        return "failed: " + " ".join(timing.failure.split())[:150]
    return ("over " if timing.stopped else "") + _duration(timing.seconds)


def ratio_text(result: Result) -> str:
    if (ratio := result.ratio()) is None:
        return ""
    return ("over " if result.sides[result.fastest()].stopped else "") + f"{_number(ratio, 2)} ×"


def targets_text(case: Case, result: Result) -> str:
    return "; ".join(f"{target.text}: {_VERDICTS[target.met(result)]}" for target in case.targets)


def details_text(timing: Timing) -> str:
    parts = {"cold": _duration(timing.cold), "GB": _memory(timing), "RMSE": _number(timing.rmse)}
    parts["figures"] = " ".join(map(_number, timing.figures))
    return ", ".join(f"{name} {text}" for name, text in parts.items() if text)


def _memory(timing: Timing) -> str:
    if timing.peak_gb is None:
        return ""
    return f"{timing.peak_gb:.2f} (+{timing.peak_gb - timing.resident_gb:.2f})"


def _table(rows: list[dict[str, str]]) -> str:
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [names, ["---"] * len(names), *([row[name] for name in names] for row in rows)]
    return "\n".join("| " + " | ".join(c.replace("|", "\\|") for c in cs) + " |" for cs in lines)


def _peer_text(name: str, timing: Timing, rows: int) -> str:
    scaled = f" (scaled from {timing.rows:,} rows)" if timing.rows != rows else ""
    return f"{name}: {time_text(timing)}{scaled}"


def _overview_row(case: Case, result: Result) -> dict[str, str]:
    ours, share = result.ours, result.share_of_limit
    peer = result.fastest() or next(iter(result.peers()), None)
    errors = [ours.rmse, result.sides[peer].rmse if peer else None]
    return {
        "Case": f"`{case.name}`",
        "Work": case.title,
        "Rows": f"{ours.rows:,}" * (ours.rows > 1),
        "Time": time_text(ours),
        "Fastest peer": _peer_text(peer, result.sides[peer], ours.rows) if peer else "",
        "Ratio": ratio_text(result),
        "Cold": _duration(ours.cold) * (not case.batch),
        "Peak GB (added)": _memory(ours),
        "RMSE: ours, peer's": ", ".join(filter(None, map(_number, errors))) * bool(ours.rmse),
        "Of the limit": "" if share is None else f"{_number(100 * share, 2)}%",
    }


def is_loss(case: Case, result: Result) -> bool:
    """Whether we failed, or were slower than another package."""
    is_slower = len({side.package for side in case.sides}) > 1 and (result.ratio() or 1) < 1
    return bool(result.ours.failure or result.ours.stopped or is_slower)


def markdown(groups: dict[str, Measured], machine: Machine) -> str:
    everything = [pair for measured in groups.values() for pair in measured]
    versions = {
        f"{side.package} {result.sides[side.name].version}"
        for case, result in everything
        for side in case.sides
        if side.name in result.sides and result.sides[side.name].version
    }
    parts = [
        "![Speed relative to the fastest peer](images/speed.png)",
        f"- Hardware: {machine.hardware}.\n"
        f"- Measured limits: matrix products at {machine.float64_gflops:.0f} GFLOP/s in float64 "
        f"and {machine.float32_gflops:.0f} in float32; "
        f"memory read at {machine.read_gb_a_second:.0f} GB/s.\n"
        f"- Software: {machine.software}, {', '.join(sorted(versions))}.",
    ]
    for group, measured in groups.items():
        parts += [f"## {group.capitalize()}", _table([_overview_row(*pair) for pair in measured])]
    losses = [f"`{case.name}`" for case, result in everything if is_loss(case, result)]
    parts += ["## Losses", f"A peer is faster in {', '.join(losses)}." if losses else "None."]
    return "\n\n".join(parts)


def rewrite(template: Path, target: Path, text: str) -> None:
    before, rest = template.read_text().split(START)
    target.write_text(f"{before}{START}\n\n{text}\n\n{END}{rest.split(END)[1]}")


def chart(measured: Measured, path: Path) -> None:
    """A bar for each case that has a ratio to another package."""
    shown = [
        (case, result)
        for case, result in measured
        if result.ratio() and len({side.package for side in case.sides}) > 1
    ]
    figure = Figure(figsize=(11, 1.2 + 0.32 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for row, (_, result) in enumerate(shown):
        ratio, peer = result.ratio(), result.fastest()
        axes.barh(row, ratio - 1, 0.6, left=1, color="#0072B2" if ratio >= 1 else "#D55E00")
        place = axes.get_yaxis_transform()
        axes.text(1.01, row, f"{ratio_text(result)} {peer}", va="center", transform=place)
    labels = [f"{case.title} ({result.ours.rows:,} rows)" for case, result in shown]
    axes.set_xscale("log")
    axes.set_yticks(range(len(shown)), labels)
    axes.use_sticky_edges = False
    axes.margins(0.04, 0.02)
    low, high = axes.get_xlim()
    ticks = [0.001, 0.01, 0.1, 1, 3, 10, 30, 100, 1000]
    ticks = [tick for tick in ticks if low <= tick <= high]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.invert_yaxis()
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xlabel("Fastest peer's time over nept_gam's")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
