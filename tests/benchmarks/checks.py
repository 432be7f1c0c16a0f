"""How often check() flags sound models, and how often it puts a planted fault first.

python -m tests.benchmarks.checks [draws]
"""

import sys
import warnings
from collections import Counter

from tests.diagnostics.planted import AWKWARD, FAMILIES, FIRST_ADVICE, awkward, faulty, sound


def names(model):
    return [problem.name for problem in model.check().problems]


def main(draws):
    warnings.simplefilter("ignore")
    kinds = [(sound, kind, count) for kind in FAMILIES for count in (60, 1000)]
    kinds += [(awkward, kind, count) for kind in AWKWARD for count in (100, 2000)]
    flagged = 0
    for make, kind, count in kinds:
        found = [names(make(kind, seed, count)) for seed in range(draws)]
        flagged += sum(map(bool, found))
        if flags := Counter(name for each in found for name in set(each)):
            print(f"sound: {kind}, {count} rows: {dict(flags)}", flush=True)
    print(f"sound models flagged: {flagged} of {len(kinds) * draws}")
    first = 0
    for fault, advice in FIRST_ADVICE.items():
        found = Counter([*names(faulty(fault, seed)), "nothing"][0] for seed in range(draws))
        first += found[advice]
        print(f"planted: {fault}: {dict(found)}", flush=True)
    print(f"faults put first: {first} of {len(FIRST_ADVICE) * draws}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
