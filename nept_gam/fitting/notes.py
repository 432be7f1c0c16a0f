"""What a user must be told about a fit."""

from collections.abc import Iterator, Sequence

import numpy as np

from nept_gam.data.keys import WEIGHTS
from nept_gam.design.constraints import Overlap
from nept_gam.design.copies import copied_inputs
from nept_gam.design.terms import Design
from nept_gam.design.training import TrainingRows
from nept_gam.effects.random_effect import RandomEffect
from nept_gam.fitting.solving import SolvedDesign
from nept_gam.formula import Expression

_FEWEST_IN_TAIL = 5  # rows beyond a quantile; with fewer, its interval has no claim to cover


def fit_notes(
    result: SolvedDesign, rows: TrainingRows, response: Sequence[Expression]
) -> list[str]:
    design, variables = result.design, rows.variables
    keys = dict.fromkeys(key for block in design.blocks for key in block.keys)
    constant = [key for key in keys if variables[key].low == variables[key].high]
    found = []
    # A constant that is missing in some rows still tells which those are.
    for key in (key for key in constant if not variables.keys() & variables[key].flags):
        labels = [
            t.label
            for t in design.terms
            if key in design.blocks[t.block].keys and (t.is_smooth or not variables[key].levels)
        ]
        if labels:
            found.append(
                f"{variables[key].expression.name!r} is constant in the rows used, so its effect "
                f"in {_listed(labels)} cannot be told apart from the intercept. Remove it."
            )
    for overlap in result.overlaps:  # a Cox model with no terms loses its intercept, as it should
        if overlap.term.block and not set(design.blocks[overlap.term.block].keys) & set(constant):
            found += _overlap_note(design, overlap)
    found += _copy_notes(result, rows)
    first = variables[response[0].key]
    if result.optimum.runaway is not None and len(response) == 1 and first.low == first.high:
        return [
            *found,
            f"The response {response[0].name!r} is constant in the rows used, at the edge of what "
            f"the {result.optimum.family.name} family allows. Standard errors and p-values mean "
            "nothing. Use rows in which it varies.",
        ]
    found += [*_tail_note(result, rows.count), *_lone_group_notes(result, rows)]
    return [*found, *_saturation_note(result, rows.count), *convergence_notes(result)]


def _copy_notes(result: SolvedDesign, rows: TrainingRows) -> Iterator[str]:
    blocks = result.design.blocks
    for a, b in copied_inputs(result.design, rows):
        if not any(
            (a in blocks[other.block].keys and b in blocks[overlap.term.block].keys)
            and not set(blocks[other.block].all_keys) & set(blocks[overlap.term.block].all_keys)
            for overlap in result.overlaps
            for other in overlap.others
        ):
            first, second = (rows.variables[key].expression.name for key in (a, b))
            yield (
                f"{second!r} is a linear function of {first!r}, so their effects cannot be told "
                "apart. Predictions are right only where that relation holds. Remove one of them."
            )


def _lone_group_notes(result: SolvedDesign, rows: TrainingRows) -> Iterator[str]:
    """Unequal weights tell the two variances apart, as in a meta-analysis."""
    design = result.design
    if not result.optimum.family.is_linear or WEIGHTS in rows.columns:
        return
    for term in design.smooths:
        block = design.blocks[term.block]
        is_intercept = isinstance(block.source, RandomEffect) and block.group_keys == block.all_keys
        if is_intercept and len(block.keys) == 1 and term.count == rows.count:
            yield (
                f"Every group of {term.label} has one row, so its variance cannot be told apart "
                "from the noise, and the split between them is arbitrary. Remove the term."
            )


def _tail_note(result: SolvedDesign, count: int) -> Iterator[str]:
    if (tau := result.optimum.family.quantile_level) is not None:
        beyond, edf = count * min(tau, 1 - tau), result.optimum.point.edf
        if beyond < min(max(edf / 2, _FEWEST_IN_TAIL), count / 10):
            yield (
                f"Only {round(beyond, 1):,g} of the {count:,} rows can be expected beyond the "
                f"{tau:g} quantile, too few for {edf:.1f} degrees of freedom. The fit and "
                "its intervals may be far off. Use more rows, a tau nearer 0.5, or a Gaussian "
                "model with scale_formula=."
            )


def _saturation_note(result: SolvedDesign, row_count: int) -> Iterator[str]:
    fit = result.optimum
    has_noise_to_learn = not fit.family.scale_known or len(fit.family.free_parameters)
    has_noise_to_learn = has_noise_to_learn or fit.family.quantile_level is not None
    if has_noise_to_learn and row_count - fit.point.edf < 0.5:
        yield (
            f"The model uses as many degrees of freedom as there are rows ({row_count:,}), so none "
            "are left to estimate the noise. Standard errors and p-values mean nothing. Use more "
            "rows or a simpler model."
        )


def _overlap_note(design: Design, overlap: Overlap) -> Iterator[str]:
    term, block = overlap.term, design.blocks[overlap.term.block]
    others = [other for other in overlap.others if other is not term]
    if not term.is_smooth:
        names = design.parametric.terms[[t.label for t in design.terms].index(term.label)].names
        dropped = _listed([names[j] for j in overlap.dropped])
        cause = f"cannot be told apart from {_listed([o.label for o in others])}"
        yield (
            f"{dropped} {cause if others else 'cannot be estimated from these rows'}, and is set "
            "to zero. Predictions are right only for combinations like those that were fitted. "
            "Remove a term, or merge empty levels."
        )
    elif not others and term.diagonals[:, overlap.dropped].any():
        yield (
            f"With so small an sp, the data cannot determine {len(overlap.dropped)} of the "
            f"{term.count} coefficients of {term.label}, which are set to zero. Give a larger sp."
        )
    # Terms that are written on the same inputs are meant to overlap.
    elif strangers := [
        other.label
        for other in others
        if (keys := design.blocks[other.block].all_keys) and not set(keys) & set(block.all_keys)
    ]:
        yield (
            f"Part of {term.label} cannot be told apart from {_listed(strangers)}, and is left "
            "to the earlier term. Predictions are right only where their inputs are related as "
            "in the fitted rows. Remove one of them."
        )


def separated_label(result: SolvedDesign) -> str | None:
    """Of the term whose coefficients grow fastest, if any grow without bound."""
    design, runaway = result.design, result.optimum.runaway
    if runaway is None:
        return None
    terms = [term for term in design.terms if term.block] or design.terms
    moves = [np.abs(runaway[design.fitted_columns(term)]).max(initial=0) for term in terms]
    return terms[int(np.argmax(moves))].label


def convergence_notes(result: SolvedDesign) -> Iterator[str]:
    fit = result.optimum
    if label := separated_label(result):
        yield (
            f"There is separation: {label} predicts some responses "
            "perfectly, so its coefficients have no finite estimate. Predictions are finite, but "
            "its standard errors and p-values mean nothing. Simplify it, or merge its levels."
        )
    elif not fit.converged:
        yield (
            f"The fit did not converge ({fit.failure}), so its results may be wrong. Try a "
            "simpler model, another link or solver, or fixed sp= values."
        )


def still_true(notes: Sequence[str]) -> list[str]:
    """Those that more rows cannot change, since they tell of coefficients that were dropped."""
    passing = ("as many degrees of freedom", "has one row, so", "did not converge")
    return [note for note in notes if not any(text in note for text in passing)]


def tells_of_dropped(notes: Sequence[str]) -> bool:
    """Whether some columns were lost to other terms."""
    return any("is set to zero" in note or "left to the earlier term" in note for note in notes)


def _listed(labels: list[str]) -> str:
    more = f" and {len(labels) - 6:,} more" if len(labels) > 6 else ""
    return ", ".join(labels[:6]) + more
