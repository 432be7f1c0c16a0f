"""Tests of a term in the log odds of all the classes at once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.sparse

from nept_gam.design.column_map import ColumnMap
from nept_gam.design.joint import JointDesign
from nept_gam.design.terms import Term
from nept_gam.inference.effect_tests import effect_test
from nept_gam.inference.joint_answers import reported_rows
from nept_gam.inference.score_test import Test
from nept_gam.inference.significance import term_df, wald_test
from nept_gam.model.adjustment import Adjustment
from nept_gam.model.fitted import Fitted
from nept_gam.model.joint import Joint

Copies = list[tuple[int, Term]]
"""A term in each predictor that has it, with that predictor's position."""


def overall_table(
    joint: Joint, parts: Sequence[Fitted], own_tests: Sequence[pd.DataFrame]
) -> pd.DataFrame:
    """For each term: df, statistic (chi-squared) and p_value. `own_tests` are each part's effects'.

    Where an effect is wide, or a network hands part of itself to other terms, it is the clearest
    of the classes' own tests, with Bonferroni's allowance.
    """
    groups: dict[str, Copies] = {}
    for k, part in enumerate(parts):
        for term in (term for term in part.design.listed if term.count):
            groups.setdefault(term.label, []).append((k, term))
    design = JointDesign.of([part.design for part in parts], True)
    each = [part.posterior.beta for part in parts]
    if (mixing := joint.family.mixing) is not None:
        each = list(np.linalg.solve(mixing, each))
    beta, found = design.joined(each), {}
    held = {label: own for label, own in groups.items() if _is_held(parts, own)}
    is_moved = any(part.design.additions for part in parts)
    merged = _merged(joint, parts, design, beta, list(held.values()))
    terms = dict(zip(held, merged.design.terms, strict=True))
    for label, copies in groups.items():
        if not copies[0][1].is_smooth:
            if copies[0][1].block:
                found[label] = _wald_test(joint, parts, beta, copies)
        elif label in held and not is_moved:
            found[label] = effect_test(merged, terms[label], term_df(merged, terms[label]))
        else:
            tests = [own_tests[k].loc[label] for k, _ in copies]
            best = min(tests, key=lambda test: test.p_value)
            found[label] = best.ref_df, best.statistic, min(len(tests) * best.p_value, 1.0)
    return pd.DataFrame(list(found.values()), list(found), ["df", "statistic", "p_value"], float)


def _is_held(parts: Sequence[Fitted], copies: Copies) -> bool:
    return all(term in parts[k].design.held_terms for k, term in copies)


def _wald_test(joint: Joint, parts: Sequence[Fitted], beta: np.ndarray, copies: Copies) -> Test:
    maps = reported_rows(joint, parts)
    own = [maps[k][parts[k].design.parametric_columns[parts[k].design.spans[t]]] for k, t in copies]
    rows = scipy.sparse.vstack(own, "csr")
    df = term_df(parts[copies[0][0]], copies[0][1])
    return wald_test(parts[0], rows @ beta, joint.covariance.of(rows), df)


def _merged(
    joint: Joint, parts: Sequence[Fitted], design: JointDesign, beta: np.ndarray, held: list[Copies]
) -> Fitted:
    """A stand-in with one predictor, in which a term has the columns of all its copies."""
    firsts = np.cumsum([0, *(len(part.design.blocks) for part in parts)])
    terms, columns = [], []
    for copies in held:
        columns += [design.places[k][parts[k].design.spans[term]] for k, term in copies]
        (k, first), count = copies[0], sum(term.count for _, term in copies)
        block, diagonals = first.block + int(firsts[k]), np.ones((len(first.sp), count))
        terms.append(replace(first, block=block, count=count, diagonals=diagonals))
    whole, order = joint.covariance, np.concatenate([np.empty(0, np.int64), *columns])
    order = np.r_[order, np.setdiff1d(np.arange(len(whole.inverse)), order)]
    unscaled, penalty = whole.among_held(order), whole.penalty[order]
    edf = (1 - penalty * np.diag(unscaled.inverse)).clip(0, 1)
    posterior = replace(
        parts[0].posterior, beta=beta[order], unscaled=unscaled, doubt=0 * edf, edf=edf
    )
    if (adjustment := posterior.adjustment) is not None and whole.excess is not None:
        if (sampling := adjustment.sampling) is not None and whole.df is not None:
            assert whole.shares is not None
            df, shares = whole.df[order], replace(whole.shares, axes=whole.shares.axes[order])
            sampling = replace(sampling, df=df, term_df=df, shares=shares)
        adjustment = Adjustment(adjustment.cov_type, whole.excess[order][:, order], sampling)
        posterior = replace(posterior, adjustment=adjustment)
    blocks = sum((part.design.blocks for part in parts), ())
    merged = replace(
        parts[0].design,
        blocks=blocks,
        terms=tuple(terms),
        to_raw=ColumnMap.identity(len(order)),
        link_count=0,
    )
    return replace(parts[0], design=merged, posterior=posterior)
