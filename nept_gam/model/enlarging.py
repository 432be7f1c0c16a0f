"""The design that new rows need: with their random groups, and with curves that reach them."""

from collections.abc import Mapping

import numpy as np

from nept_gam.data import Variable
from nept_gam.design import growth
from nept_gam.design.blocks import Block
from nept_gam.design.growth import Growth, Larger
from nept_gam.design.repeats import counted
from nept_gam.design.source import Columns
from nept_gam.effects.roles import grouping, periodic
from nept_gam.errors import DataError, warn
from nept_gam.model.fitted import Fitted
from nept_gam.model.tally import Tally

# A basis that cannot be continued serves as it is for this share of its range beyond an end.
# Rows that lie further out are tolerated as a tail of the data, up to a share or a few.
_FAR, _MOST_SHARE, _FEW = 0.1, 0.05, 5


def enlarged(
    fitted: Fitted, tally: Tally, forget: float, variables: Mapping[str, Variable], columns: Columns
) -> tuple[Growth, dict[str, float]]:
    """With the tally's new `beyond`. The `variables` span the old rows and the new `columns`."""
    design, larger, stiff = fitted.design, dict[int, Larger | None](), dict[str, str]()
    lambdas = np.split(fitted.posterior.lambdas, np.cumsum([len(t.sp) for t in design.terms]))
    for position in design.effect_blocks:
        block, terms = design.blocks[position], [t for t in design.terms if t.block == position]
        if block.group_keys and growth.takes_new_groups(design, position):
            larger[position] = growth.with_new_groups(block, variables)
        for key in _bounded_keys(block, tally):
            variable, ends = variables[key], tally.ranges[key]
            if ends[0] <= variable.low and variable.high <= ends[1]:
                continue
            with np.errstate(divide="ignore"):  # the levels of a `by` share one continuation
                own = np.exp(np.log([lambdas[design.terms.index(t)] for t in terms]).mean(axis=0))
            if found := growth.continuable(block, variable, ends, own):
                larger[position] = growth.with_pieces(block, *found, variable, terms[0].label)
            else:
                stiff.setdefault(key, terms[0].label)
    beyond = {key: forget * count for key, count in tally.beyond.items()}
    count = (
        forget * tally.count + counted(np.ones(len(next(iter(columns.values())))), columns).sum()
    )
    for key, label in stiff.items():
        (low, high), values = tally.ranges[key], columns[key].reshape(len(columns[key]), -1)
        is_far = (abs(values - values.clip(low, high)) > _FAR * (high - low)).any(axis=1)
        if far := float(counted(1.0 * is_far, columns).sum()):
            beyond[key] = beyond.get(key, 0.0) + far
            _report(
                variables[key],
                tally.ranges[key],
                label,
                far,
                beyond[key] > max(_MOST_SHARE * count, _FEW),
            )
    return Growth.of(design, {j: each for j, each in larger.items() if each}), beyond


def _bounded_keys(block: Block, tally: Tally) -> list[str]:
    """The numbers along which an effect's basis has ends."""
    endless = {*periodic(block.source).periodic_inputs, *grouping(block.source).slope_inputs}
    return [key for j, key in enumerate(block.keys) if key in tally.ranges and j not in endless]


def _report(variable: Variable, ends: np.ndarray, label: str, far: float, is_many: bool) -> None:
    name, (low, high) = variable.expression.name, variable.decode(ends)
    span = f"{low:.6g} to {high:.6g}" if variable.kind == "numeric" else f"{low} to {high}"
    text = (
        f"{name!r} is far outside {span} in {far:,.0f} of the new rows. The basis of {label} was "
        "made for that range, and cannot be continued as a plain curve's is"
    )
    if is_many:
        raise DataError(
            f"{text}. Too many rows now lie there for it to fit them. Fit again on all the rows, "
            f"or keep {name!r} to a term of its own, such as s({name}), if it will go on growing."
        )
    warn(f"{text}, so it may fit those rows badly. Fit again on all the rows if more will come.")
