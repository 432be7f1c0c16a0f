"""Whether each term's hazard ratio stays the same over time (Grambsch and Therneau, 1994)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from nept_gam.backends import HOST
from nept_gam.design.repeats import counted
from nept_gam.diagnostics.finding import SIGNIFICANCE, Finding
from nept_gam.inference.partial_likelihood import CoxRows, Direction
from nept_gam.inference.survival_curves import Timescale
from nept_gam.numerics.runs import Runs
from nept_gam.solvers.system import Solver

OVERALL = "(all terms)"
_NOTABLE_CHANGE = 0.1  # in the log hazard ratio of one standard deviation, over the follow-up
_MOST_PERIODS, _PERIOD_EVENTS = 10, 25  # fewer events give an estimate that is far from normal
_MOST_FOLLOWED = 60  # columns; each takes a pass, and a panel
_UNSEEN = 1e-9  # of a column's information; what is left after the others' is rounding


def hazard_tests(rows: CoxRows) -> pd.DataFrame:
    """Score tests of adding each term times g(t), the share of subjects whose event came before t.

    A parametric term brings each of its columns, and an effect its fitted values.
    """
    directions, sets, beta = rows.directions, rows.hazards.sets, rows.fitted.posterior.beta
    if not directions:
        return pd.DataFrame(columns=["statistic", "df", "p_value"], dtype=float)
    vectors, places = np.column_stack([each.vector for each in directions]), _time_places(rows)
    centre = np.average(places, weights=sets.event_weights)
    models = [
        rows.likelihood.working_at(beta, sets.hazards(rows.eta, places**k))[0] for k in range(3)
    ]
    scores = [each.score @ vectors for each in models]
    images = [each.gram.times(vectors) for each in models]
    score, across = scores[1] - centre * scores[0], images[1] - centre * images[0]
    whole = vectors.T @ (images[2] - centre * images[1] - centre * across)
    sizes = np.sqrt(np.diag(vectors.T @ images[0]).clip(1e-300))
    # Most of that may cancel, so the fit's own covariance, from its last step, is not near enough.
    system = Solver.of([rows.fitted.design], HOST, False).system(models[0].gram)
    factor = system.factor(rows.fitted.posterior.penalty)
    taken = whole if factor is None else across.T @ factor.solve(across)
    information = (whole - taken) / np.outer(sizes, sizes)
    labels, found = np.array([each.term.label for each in directions]), {}
    for label in [*dict.fromkeys(labels.tolist()), OVERALL]:
        own = (labels == label) | (label == OVERALL)
        values, axes = np.linalg.eigh(information[np.ix_(own, own)])
        parts = ((score / sizes)[own] @ axes)[values > _UNSEEN] ** 2 / values[values > _UNSEEN]
        found[label] = parts.sum(), len(parts), special.chdtrc(len(parts) or np.nan, parts.sum())
    return pd.DataFrame(found.values(), list(found), ["statistic", "df", "p_value"])


def _time_places(rows: CoxRows) -> np.ndarray:
    """For each slot, 1 less the Kaplan–Meier curve of all the strata together just before it."""
    family, columns, sets = rows.family, rows.training.columns, rows.hazards.sets
    times, places = np.unique(family.known_baseline.times[sets.slots], return_inverse=True)
    at_risk, surv = np.zeros(len(times)), family.known_outcome.surv
    copies = counted(np.ones(len(rows.eta)), columns)
    for sign, end in zip((1, -1), reversed(surv.ends), strict=False):
        slots = np.searchsorted(times, columns[end.key], "right") - 1
        at_risk += sign * np.bincount(slots, copies, len(times))
    at_risk = Runs(times == -np.inf).backward(at_risk).clip(1e-300)
    curve = np.cumprod((1 - np.bincount(places, sets.of_events(copies)) / at_risk).clip(0))
    return 1 - np.r_[1.0, curve[:-1]][places]


def findings(rows: CoxRows, tests: pd.DataFrame) -> Iterator[Finding]:
    events = rows.hazards.sets.event_weights.sum()
    for label, statistic, df, p_value in tests.drop(OVERALL, errors="ignore").itertuples():
        change = float(np.sqrt(12 * max(statistic - df, 0) / events))  # as if g were uniform
        yield Finding(
            "proportional hazards",
            "change in the log hazard ratio of 1 sd",
            change,
            p_value < SIGNIFICANCE and change > _NOTABLE_CHANGE,
            f"The effect of {label} on the hazard changes with time, so the fit gives only its "
            "average.",
            "See check().plot_proportional_hazards(). Put a factor in strata(), or split the "
            "follow-up into Surv(start, stop, event) and let the term differ by period.",
            label,
            p_value,
        )


def effects_over_time(rows: CoxRows, tests: pd.DataFrame) -> pd.DataFrame:
    """One Newton step toward each column's own coefficient in each of a few periods.

    The columns of the terms that are least proportional come first.
    """
    hazards, sets, family = rows.hazards, rows.hazards.sets, rows.family
    times = family.known_baseline.times[sets.slots]
    died, weights = times[sets.died_at], sets.weights[sets.died]
    count = int(np.clip(len(died) // _PERIOD_EVENTS, 2, _MOST_PERIODS))
    edges = np.unique(np.quantile(died, np.arange(1, count + 1) / count, method="lower"))
    periods, steps = np.searchsorted(edges, died), np.searchsorted(edges, times[sets.step_slots])
    middles = pd.Series(died).groupby(periods).median().to_numpy()
    labels = Timescale(family.known_outcome, rows.fitted).labels(middles)

    def table(direction: Direction) -> pd.DataFrame:
        values = rows.values(direction)
        means = hazards.means(values)
        variances = (hazards.means(values**2) - means**2).clip(0)
        information = np.bincount(steps, hazards.weights * variances)
        information[information <= _UNSEEN * information.sum()] = np.nan
        scores = np.bincount(periods, weights * values[sets.died])
        scores -= np.bincount(steps, hazards.weights * means)
        names = {"term": direction.term.label, "column": direction.name, "time": labels}
        own = {"estimate": direction.estimate + scores / information, "se": information**-0.5}
        return pd.DataFrame(names | own | {"overall": direction.estimate})

    order = tests["p_value"].fillna(1.0)
    chosen = sorted(rows.directions, key=lambda each: order[each.term.label])[:_MOST_FOLLOWED]
    empty = pd.DataFrame(columns=["term", "column", "time", "estimate", "se", "overall"])
    return pd.concat(map(table, chosen), ignore_index=True) if chosen else empty
