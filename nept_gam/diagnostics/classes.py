"""Whether classes are as common as predicted, and whether ordered ones share each effect."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.backends import HOST
from nept_gam.diagnostics.finding import NOTABLE_SHARE, SIGNIFICANCE, Finding
from nept_gam.diagnostics.patterns import MISSED_SHARE, cell_pattern, event_rates
from nept_gam.diagnostics.rows import CheckedRows
from nept_gam.families import JointFamily
from nept_gam.families.conditional import Conditional

_STEP = 1e-5  # relative, for a central difference in the thresholds
_FEWEST_EXPECTED = 5  # rows of a class, for a normal limit
_NOTABLE_CHANGE = 0.25  # in log odds for a standard deviation of a term: a quarter in the odds


def _whole(parts: Sequence[CheckedRows]) -> JointFamily:
    family = parts[0].family
    assert isinstance(family, Conditional)
    return family.whole


def calibration_table(parts: Sequence[CheckedRows]) -> pd.DataFrame:
    """Each class's rates in bins of its own probability. `parts` has each predictor's rows."""
    family, first = _whole(parts), parts[0]
    chances = family.outcomes(np.array([part.eta for part in parts]))
    tables = [event_rates(p, first.y == k, first.prior_weights) for k, p in enumerate(chances)]
    table = pd.concat(tables, keys=family.outcome_names, names=["outcome", None])
    return table.reset_index("outcome").reset_index(drop=True)


def calibration(parts: Sequence[CheckedRows]) -> Finding:
    """In the class for which it is worst."""
    family, first = _whole(parts), parts[0]
    chances = family.outcomes(np.array([part.eta for part in parts]))
    orders = family.outcomes(np.array([part.population_eta for part in parts]))
    weights, tests = first.prior_weights / np.sqrt(np.mean(first.prior_weights**2)), {}
    for k, (name, p, order) in enumerate(zip(family.outcome_names, chances, orders, strict=True)):
        variances = np.maximum(p * (1 - p), 1e-300)
        if variances.sum() >= _FEWEST_EXPECTED:
            scores, relative = (
                ((first.y == k) - p) / np.sqrt(variances),
                variances / variances.mean(),
            )
            tests[name] = cell_pattern(
                [order], scores * weights, np.sqrt(relative / (1 + relative))
            )
    name = min(tests, key=lambda name: tests[name][1], default="")
    share, p_value = tests.get(name, (0.0, 1.0))
    p_value = min(p_value * max(len(tests), 1), 1.0)
    other = 'try another link or family="multinomial"' if family.has_order else "use nn()"
    return Finding(
        "calibration",
        MISSED_SHARE,
        share,
        p_value < SIGNIFICANCE and share > NOTABLE_SHARE,
        f"Rows with like predictions are in the class {name!r} more or less often than predicted.",
        f"Make linear terms smooth, add an interaction, or {other}.",
        str(name),
        p_value,
    )


def proportional_odds(sample: CheckedRows) -> Iterator[Finding]:
    """For each term, a score test that it moves all the thresholds alike.

    Against that, its effect is linear or quadratic in the threshold, for any number of classes.
    """
    family, fitted = _whole([sample]), sample.fitted
    if not len(cuts := family.free_parameters):
        return

    def score(direction: np.ndarray) -> np.ndarray:
        moved = (family.with_parameters(cuts + step * direction) for step in (_STEP, -_STEP))
        up, down = (f.loglik(sample.y, [sample.eta], sample.prior_weights, 1, HOST) for f in moved)
        return (up - down) / (2 * _STEP)

    places = cuts / cuts[-1]
    bends = np.column_stack([score(places**power) for power in (1, 2)[: len(cuts)]])
    shift = sample.scores * np.sqrt(sample.information)
    blocks = fitted.design.blocks
    terms = [t for t in fitted.written_terms if t.block and not blocks[t.block].group_keys]
    values = {term.label: sample.predictor([term]).values() for term in terms}
    values = {label: (x - x.mean()) / x.std() for label, x in values.items() if x.std() > 1e-6}
    known = np.column_stack([shift, bends, *(shift * x for x in values.values())])
    for label, x in values.items():
        own = bends * x[:, None]
        own -= known @ np.linalg.lstsq(known, own)[0]
        amounts = np.linalg.lstsq(own, np.ones(sample.count))[0]
        p_value = float(special.chdtrc(len(amounts), max(own.sum(axis=0) @ amounts, 0)))
        change = float(np.ptp(np.polyval(np.r_[amounts[::-1], 0], np.r_[0, places])))
        yield Finding(
            "proportional odds",
            "change across the thresholds, for one sd",
            change,
            p_value * len(values) < SIGNIFICANCE and change > _NOTABLE_CHANGE,
            f"The effect of {label} differs between the lower and the higher thresholds, and the "
            "ordinal family gives it one for all.",
            'Compare with family="multinomial", or try another link.',
            label,
            p_value,
        )
