"""Which blocks are treated as wide. That choice settles how the model is solved."""

from collections.abc import Collection, Container, Sequence
from typing import NamedTuple

from nept_gam.design.blocks import Block
from nept_gam.design.wide_products import is_sparse
from nept_gam.errors import FormulaError

MOST_COEFFICIENTS = 1_000_000  # each has 64 or more draws, so 0.5 GB
MOST_DENSE_COEFFICIENTS = 12_000  # 1.2 GB a matrix, of which a fit holds several
MOST_NARROW_BY_WIDE = 300_000_000  # 2.4 GB

_LEAST_ELIMINATED = 200  # columns; with fewer, a dense factor is as quick and tells more
_LEAST_MATRIX_FREE = 600  # likewise; it leaves the default network of 512 dense
_EXACTNESS = 4  # the direct solver is worth this many times the wait
_PATIENCE = 2.0  # seconds, which it is always worth for a network, or for groups of few rows
_INFORMED_ROWS = 10  # for each coefficient; with fewer, the probes' errors are largest
_SPARSE_GAIN = 3.5  # how much quicker the iterations are on a sparse cross-product
_DIRECT_BYTES = 1500 << 20  # for eight matrices; it is fixed, so that no machine changes a result

# Measured on one core, in seconds: for a floating-point operation in a matrix product, for one
# stored value against one right-hand side, and for one entry of a vector in an iteration.
_OPERATION, _LOCAL_VALUE, _VECTOR_ENTRY = 2.5e-11, 1.5e-9, 2e-8
_NEWTON_STEPS, _PASSES, _EXTRA_RIGHT_SIDES = 8, 60, 40


class WidthRule(NamedTuple):
    solver: str | None  # with none, every block is held in full
    series_keys: Container[str] | None = (
        None  # if errors are correlated, the factors that part them
    )
    rounds: int = 1  # how many times over a direct solver would pay what is reckoned here
    holds_curves: bool = False  # whether only terms with groups may be wide


def choose_wide(
    blocks: Sequence[Block], eligible: Collection[int], size: int, row_count: int, rule: WidthRule
) -> list[int]:
    """Positions among `blocks`. Those that are `eligible` have a penalty on every column."""
    if (solver := rule.solver) is None:
        return []
    keys = rule.series_keys
    eligible = [j for j in eligible if blocks[j].group_keys or not rule.holds_curves]
    apart = [j for j in eligible if keys is None or blocks[j].follows(keys)]
    eliminated = _largest_chain(blocks, apart)
    matrix_free = [j for j in eligible if blocks[j].count >= _LEAST_MATRIX_FREE]
    if solver == "cg":
        return matrix_free
    if size <= MOST_DENSE_COEFFICIENTS:
        # Each level has a λ, for which conjugate gradients would take passes of their own.
        matrix_free = [j for j in matrix_free if not _has_small_levels(blocks[j])]
    if solver == "direct" or set(matrix_free) <= set(eliminated):
        return eliminated
    wide = sum(blocks[j].count for j in eliminated)
    narrow = size - wide
    # The levels of a `by` factor never meet, so each is factorised apart from the others.
    by_levels = [(block.count, block.copies) for block in blocks if block.by_levels and not wide]
    count, copies = max(by_levels, default=(0, 1))
    meeting = narrow - count + count / copies
    direct = rule.rounds * _NEWTON_STEPS * _OPERATION * narrow * meeting * (meeting + 6 * wide)
    free = [blocks[j] for j in matrix_free]
    iterative, patience = _iterative_seconds(free, size, row_count), _PATIENCE
    if keys is None and is_sparse(free, row_count):
        iterative /= _SPARSE_GAIN
        patience *= row_count < _INFORMED_ROWS * max((block.count for block in free), default=0)
    if direct < max(patience, _EXACTNESS * iterative) and 64 * narrow * size <= _DIRECT_BYTES:
        return eliminated
    return matrix_free


def _has_small_levels(block: Block) -> bool:
    return not block.group_keys and block.count < _LEAST_MATRIX_FREE / 2 * block.by_levels


def _largest_chain(blocks: Sequence[Block], eligible: Collection[int]) -> list[int]:
    """The most columns that the formula alone shows to be on the same or nested groups."""

    def groups(j: int) -> set[str | None]:
        return blocks[j].group_factors

    large = [j for j in eligible if blocks[j].group_count and blocks[j].count >= _LEAST_ELIMINATED]
    chains: list[list[int]] = []
    for j in sorted(large, key=lambda j: (-len(groups(j)), -blocks[j].count)):
        chains += [
            [*chain, j] for chain in [[], *chains] if not chain or groups(j) <= groups(chain[-1])
        ]
        chains = sorted(chains, key=lambda chain: -sum(blocks[i].count for i in chain))[
            : len(large)
        ]
    return chains[0] if chains else []


def pass_seconds(wide: Sequence[Block], size: int) -> float:
    """What one core spends on a row, in all the passes of conjugate gradients."""
    if len(_largest_chain(wide, range(len(wide)))) == len(wide):
        return 0.0
    return _iterative_seconds(wide, size, 1) - _iterative_seconds(wide, size, 0)


def _iterative_seconds(wide: Sequence[Block], size: int, row_count: int) -> float:
    right_sides = size - sum(block.count for block in wide) + _EXTRA_RIGHT_SIDES
    a_row = sum(
        len(block.pattern.offsets)
        * (4 * _OPERATION if block.pattern.start is None else _LOCAL_VALUE)
        for block in wide
    )
    return _PASSES * right_sides * (row_count * a_row + size * _VECTOR_ENTRY)


def check_size(narrow: int, wide: int, label: str) -> None:
    """`label` is that of the largest term."""
    if narrow + wide > MOST_COEFFICIENTS:
        raise FormulaError(
            f"The model needs {narrow + wide:,} coefficients or more, over the limit of "
            f"{MOST_COEFFICIENTS:,}. The largest term is {label}; make it smaller."
        )
    if narrow > MOST_DENSE_COEFFICIENTS or narrow * wide > MOST_NARROW_BY_WIDE:
        limit = min(MOST_DENSE_COEFFICIENTS, MOST_NARROW_BY_WIDE // max(wide, 1))
        raise FormulaError(
            f"The model needs a dense matrix for {narrow:,} coefficients, over the limit of "
            f"{limit:,}. The largest such term is {label}. Make it smaller, or write a large "
            'factor as s(g, bs="re"). Random effects and networks escape this limit unless '
            'solver="direct", method="gcv" or sp=0 is given, or for a network cov_type=.'
        )
