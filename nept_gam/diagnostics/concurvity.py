"""How far one term's curve could be drawn by the others."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.linalg

from nept_gam.data.keys import COPIES, WEIGHTS
from nept_gam.design.matrix import ModelMatrix
from nept_gam.design.passes import Summands
from nept_gam.design.terms import Term
from nept_gam.design.training import Training
from nept_gam.diagnostics.finding import Finding
from nept_gam.errors import warn
from nept_gam.model.fitted import Fitted
from nept_gam.numerics.spectra import inverse_root

_RIDGE = 1e-10  # on columns of unit length; random effects and networks are rank deficient
_NOTABLE_SHARE = 0.8  # where a curve's variance is inflated five times
_MOST_COEFFICIENTS = 3000  # their full cross-product takes seconds to invert
_MEASURES = ["worst", "observed", "estimate"]


def concurvity_table(fitted: Fitted, training: Training, pairwise: bool) -> pd.DataFrame:
    design, held = fitted.design, len(fitted.posterior.unscaled.gram)
    size = design.size if design.size <= _MOST_COEFFICIENTS else held
    if left_out := [term.label for term in design.smooths if design.spans[term].stop > size]:
        warn(
            f"concurvity() leaves out {', '.join(left_out)}: with over {_MOST_COEFFICIENTS:,} "
            "coefficients, a model's wide terms have too many columns to compare."
        )
    gram = _unweighted_gram(fitted, training, size)
    spans = {"parametric": slice(0, len(design.parametric_columns))}
    spans |= {
        term.label: design.spans[term] for term in design.smooths if term.label not in left_out
    }
    spaces = {
        label: _Space(gram, span, fitted.posterior.beta)
        for label, span in spans.items()
        if gram[span, span].any()
    }
    cosines = {
        (a, b): own.whitening.T @ gram[own.span, other.span] @ other.whitening
        for a, own in spaces.items()
        for b, other in spaces.items()
    }
    if not spaces:
        return pd.DataFrame(columns=_MEASURES, dtype=float)
    if pairwise:
        pairs = [(a, b) for a, b in cosines if a != b]
        rows = [spaces[a].measures(cosines[a, b] @ cosines[b, a]) for a, b in pairs]
        index = pd.MultiIndex.from_tuples(pairs, names=["term", "explained_by"])
        return pd.DataFrame(rows, index, _MEASURES, dtype=float)
    whole = np.block([[cosines[a, b] for b in spaces] for a in spaces])
    inverse, rows, first = np.linalg.inv(_normalised(whole)[0]), [], 0
    for space in spaces.values():
        own = slice(first, first := first + len(space.root))
        rows.append(space.measures(np.eye(len(space.root)) - np.linalg.inv(inverse[own, own])))
    return pd.DataFrame(rows, pd.Index(list(spaces), name="term"), _MEASURES)


class _Space:
    """The span of a term's columns X, as X = Q `root` with orthonormal Q = X `whitening`."""

    def __init__(self, gram: np.ndarray, span: slice, beta: np.ndarray) -> None:
        self.span, self.whitening = span, inverse_root(gram[span, span], relative=_RIDGE)
        self.root = self.whitening.T @ gram[span, span]
        self._curve = self.root @ beta[span]

    def measures(self, shared: np.ndarray) -> list[float]:
        """‖g‖² / ‖f‖², for the part g of f that is shared: at most, as fitted and on average."""
        curve, root = self._curve, self.root
        worst = np.linalg.eigvalsh((shared + shared.T) / 2)[-1]
        observed = curve @ shared @ curve / (curve @ curve or 1.0)
        estimate = np.sum(root * (shared @ root)) / np.sum(root**2)
        return np.clip([worst, observed, estimate], 0, 1).round(10).tolist()


def _unweighted_gram(fitted: Fitted, training: Training, size: int) -> np.ndarray:
    """X'X among the first `size` columns: all of them, or those that the covariance holds."""
    design, known = fitted.design, fitted.posterior.unscaled.cross_product
    if fitted.family.is_linear and WEIGHTS not in training.columns and size == len(known):
        return known
    blocks, count = design.placed_blocks(), len(training.y)
    if size > len(known):
        blocks = {at: replace(block, is_wide=False) for at, block in blocks.items()}
    matrix = ModelMatrix(blocks, design.to_raw, training.columns, count, fitted.backend(count))
    return matrix.sums(
        lambda chunk: Summands(weights=chunk.columns.get(COPIES)), gram=True
    ).gram.narrow_rows[:, :size]


def _normalised(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.sqrt(np.diag(gram).clip(0))
    lengths[lengths == 0] = 1
    return gram / np.outer(lengths, lengths) + _RIDGE * np.eye(len(gram)), lengths


def concurvity(fitted: Fitted) -> Iterator[Finding]:
    """The observed measure, with the fit's weights and with the other terms kept as smooth.

    Without their penalties, terms with many columns would explain any curve by chance.
    """
    design, posterior = fitted.design, fitted.posterior
    weighted = posterior.unscaled.cross_product
    for term in design.smooths:
        own, rivals = design.spans[term], _rivals(fitted, term)
        if not any(rival.block for rival in rivals) or posterior.edf[own].sum() < 0.5:
            continue
        columns = [design.fitted_columns(rival) for rival in rivals]
        places, beta = np.concatenate(columns), posterior.beta[own]
        penalised = weighted[np.ix_(places, places)] + np.diag(posterior.penalty[places])
        gram, lengths = _normalised(penalised)
        cross = weighted[places, own] @ beta / lengths
        parts = cross * scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), cross)
        level = cross[0] ** 2 if design.has_intercept else 0.0
        if not (whole := beta @ weighted[own, own] @ beta - level) > 0:
            continue
        share = float(np.clip((parts.sum() - level) / whole, 0, 1))
        sums = np.add.reduceat(parts, np.cumsum([0, *map(len, columns[:-1])]))
        chief = max(zip(rivals, sums, strict=True), key=lambda p: (p[0].block > 0, p[1]))[0]
        yield Finding(
            "concurvity",
            "share that other terms could draw",
            share,
            share > _NOTABLE_SHARE,
            f"Other terms, chiefly {chief.label}, could draw {share:.0%} of {term.label}, so its "
            "shape and p-value are unstable. Predictions are not harmed.",
            "Drop or combine one of the terms, fit with select=True, or read them only together.",
            term.label,
        )


def _rivals(fitted: Fitted, term: Term) -> list[Term]:
    """Terms on other inputs. Those on the same ones, and random groups, are meant to overlap."""
    design, holds = fitted.design, fitted.posterior.unscaled.holds
    if (block := design.blocks[term.block]).group_keys or not holds(design.spans[term]):
        return []
    return [
        other
        for other in design.terms
        if other.count
        and holds(design.spans[other])
        and not design.blocks[other.block].group_keys
        and not set(design.blocks[other.block].all_keys) & set(block.all_keys)
    ]
