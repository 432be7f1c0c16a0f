"""Time nept_gam beside its peers, and rewrite the results in docs/performance.md."""

import argparse
import json
import os
from dataclasses import asdict
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path

from tests.benchmarks import page
from tests.benchmarks.case import Case, Result, Timing
from tests.benchmarks.catalogue import GROUPS
from tests.benchmarks.machine import Machine
from tests.benchmarks.measure import Settings, measure, measure_machine

_ROOT = Path(__file__).parents[2]
_PAGE = _ROOT / "docs" / "performance.md"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m tests.benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="groups, cases or patterns such as '*-2k'; by default, all")
    add("--list", action="store_true", help="list the groups and cases")
    add("--alone", action="store_true", help="time only nept_gam, and store nothing")
    add("--page", action="store_true", help="only rewrite the page from the stored results")
    add("--shrink", type=float, default=1.0, help="share of the rows; leaves docs/ alone")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--store", type=Path, default=_ROOT / "build" / "benchmarks", help="folder for results")
    return parser


def _select(names: list[str], parser: argparse.ArgumentParser) -> list[Case]:
    everything = [(group, case) for group, cases in GROUPS.items() for case in cases]
    chosen = set()
    for name in names or ["*"]:
        found = {c.name for group, c in everything if name == group or fnmatch(c.name, name)}
        if not found:
            parser.error(f"no group or case matches {name!r}; see --list")
        chosen |= found
    return [case for _, case in everything if case.name in chosen]


def _announce(case: Case, side: str, timing: Timing) -> None:
    line = f"{case.name:24} {side:27} {page.time_text(timing):12} {page.details_text(timing)}"
    print(line.rstrip(), flush=True)


def _run(cases: list[Case], settings: Settings, path: Path) -> None:
    machine = measure_machine(settings)
    print(machine, flush=True)
    for _, batch in groupby(cases, lambda case: case.batch or case.name):
        batch = list(batch)
        results = measure(batch, settings, machine, _announce)
        for case in batch:
            result = results[case.name]
            verdict = f"{page.ratio_text(result):12} {page.targets_text(case, result)}"
            print(f"{case.name:24} {'=>':27} {verdict}".rstrip(), flush=True)
        if not settings.alone:
            stored = json.loads(path.read_text())["cases"] if path.exists() else {}
            stored |= {name: asdict(result) for name, result in results.items()}
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps({"machine": asdict(machine), "cases": stored}))


def _publish(path: Path, target: Path) -> None:
    stored = json.loads(path.read_text())
    results = {
        name: Result({n: Timing(**t) for n, t in case["sides"].items()}, case["limit_seconds"])
        for name, case in stored["cases"].items()
    }
    groups = {
        group: measured
        for group, cases in GROUPS.items()
        if (measured := [(case, results[case.name]) for case in cases if case.name in results])
    }
    page.rewrite(_PAGE, target, page.markdown(groups, Machine(**stored["machine"])))
    page.chart(next(iter(groups.values())), target.parent / "images" / "speed.png")
    print(f"Wrote {target}")


def main(arguments: list[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if not 0 < options.shrink <= 1:
        parser.error("--shrink must be above 0 and at most 1")
    if options.list:
        for group, cases in GROUPS.items():
            print(f"{group}: {' '.join(case.name for case in cases)}\n")
        return
    full = options.shrink == 1
    folder = options.store if full else options.store / f"shrink-{options.shrink:g}"
    path = folder / "speed.json"
    if not options.page:
        settings = Settings(options.threads, options.shrink, options.alone)
        _run(_select(options.names, parser), settings, path)
    elif not path.exists():
        parser.error(f"there are no results in {folder}")
    if not options.alone:
        _publish(path, _PAGE if full else folder / _PAGE.name)


if __name__ == "__main__":
    main()
