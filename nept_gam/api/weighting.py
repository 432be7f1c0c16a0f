"""How many observations the rows stand for, under frequency weights and sampling weights."""

import copy
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from nept_gam.backends import Array
from nept_gam.backends.arrays import all_on_host, picked, xp_of
from nept_gam.data import RowCounts
from nept_gam.data.keys import COPIES, RESPONSE, WEIGHTS
from nept_gam.design.repeats import counted, observations, shuffled_observations
from nept_gam.design.source import Changed, Columns, InMemory
from nept_gam.design.totals import row_totals
from nept_gam.design.training import SAMPLE_ROWS, TrainingRows
from nept_gam.errors import ArgumentError, DataError, warn
from nept_gam.families import Family

_WRITTEN_OUT = SAMPLE_ROWS  # effects learn from every row of a table this small, so they get each

# Whole weights on 0 and 1 may be counts or sampling weights. The wrong reading would understate
# variances by the design effect: under 3 for weights of 1 to 3, and 7 for those of 1 to 10.
_SLIGHT_EFFECT, _MOST_EFFECT = 3.0, 8.0  # they pass as counts silently, and with a warning
_MOST_PAIRS = 50  # of rows with equal inputs; a survey has more, and counts would have been summed


def check_frequencies(freq_weights: object, time: object) -> None:
    if freq_weights is not None and time is not None:
        raise ArgumentError(
            "freq_weights= does not work with time= or ar=, since a series has one observation at "
            "each time. If a row is the mean of several readings, give their number as weights=."
        )


def as_repeated(rows: TrainingRows, counts: RowCounts) -> tuple[TrainingRows, RowCounts]:
    """The rows and their counts, with each row taken as often as it occurs."""
    if COPIES not in rows.columns:
        return rows, counts
    count, held = rows.source.observation_count, None
    counts = replace(counts, given=counts.given + count - counts.used, used=count)
    if not isinstance(rows.source, InMemory):
        rows, held = copy.copy(rows), rows.shuffled
        rows.source, rows.count = Changed(rows.source, dict, rows.source.keys), count
        sample = {key: column[held] for key, column in rows.columns.items()}
        rows.shuffled = held[shuffled_observations(sample, SAMPLE_ROWS)]
    if count <= _WRITTEN_OUT:
        held = np.arange(rows.source.count) if held is None else held
        every = np.repeat(held, picked(rows.columns[COPIES], held).astype(np.int64))
        knots, rows = rows.knots, TrainingRows(observations(rows.columns, every), rows.variables)
        rows.knots = knots
    return rows, counts


def as_sampled(
    rows: TrainingRows, family: Family, response_keys: Collection[str]
) -> tuple[TrainingRows, Family]:
    """The rows, with any sampling weights on a binary response scaled to what the rows can tell.

    They are divided by the design effect of the weighted mean m, Σ w² (y − m)² / Σ w m (1 − m).
    The score's variance then equals the information, as in a true likelihood.
    """
    if (sampled := family.with_sampling_weights()) is None or WEIGHTS not in rows.columns:
        return rows, family
    mean = rows.source.mean(RESPONSE, WEIGHTS)

    def summands(chunk: Columns) -> dict[str, Array]:
        y, weights = chunk[RESPONSE], chunk[WEIGHTS]
        return {
            "proportions": (y > 0) & (y < 1),
            "fractions": abs(weights - xp_of(y).rint(weights)) > 1e-9 * weights,
            "squares": (weights * (y - mean)) ** 2,
            "information": weights * mean * (1 - mean),
        }

    totals = row_totals(rows.source, summands)
    if len(response_keys) > 1 or totals["proportions"]:
        if family.has_sampling_weights:
            raise ArgumentError(
                "sampling_weights=True needs a response of 0 and 1, or of two labels. For "
                'proportions or cbind() with sampling weights use family="quasibinomial".'
            )
        return rows, family
    if not totals["information"] > 0:
        return rows, family
    effect = totals["squares"] / totals["information"]
    if family.has_sampling_weights or totals["fractions"]:
        rows = rows.changed(lambda columns: {**columns, WEIGHTS: columns[WEIGHTS] / effect})
        return rows, sampled
    if effect > _SLIGHT_EFFECT:
        _question_counts(all_on_host(rows.columns), response_keys, mean, effect)
    return rows, family


def _question_counts(
    columns: Columns, response_keys: Collection[str], mean: float, effect: float
) -> None:
    """Warn of whole weights that may be sampling weights, and refuse those that likely are."""
    if (doubt := effect * _unpaired_share(columns, response_keys, mean)) <= _SLIGHT_EFFECT:
        return
    message = (
        "The weights of this binary response are whole numbers, and could be counts or "
        f"sampling weights. As counts they make standard errors {effect**0.5:.2g} times "
        "smaller. If they count rows, give them as freq_weights=. If they are sampling "
        "weights, use family=nept_gam.families.Binomial(sampling_weights=True)."
    )
    by_outcome = pd.Series(columns[WEIGHTS]).groupby(columns[RESPONSE]).agg(["min", "max"])
    are_class_weights = by_outcome["min"].equals(by_outcome["max"]) and np.ptp(columns[WEIGHTS])
    if doubt > _MOST_EFFECT or are_class_weights:
        raise DataError(message)
    warn(f"{message} They were taken as counts.")


def _unpaired_share(columns: Columns, response_keys: Collection[str], mean: float) -> float:
    """Of Σ w² (y − m)², the share from rows with no partner of equal inputs and the other outcome.

    A table of counts lists both outcomes for each combination of its inputs, and a survey does not.
    """
    y, others = columns[RESPONSE], {RESPONSE, WEIGHTS, COPIES, *response_keys}
    inputs = [column for key, column in columns.items() if key not in others]
    table = pd.DataFrame(np.column_stack([np.zeros(len(y)), *inputs]))
    cells = table.groupby(list(table.columns), sort=False).ngroup().to_numpy()
    # Where one outcome has more rows, the lightest are left over: their partners had a count of 0.
    order = np.argsort(-columns[WEIGHTS], kind="stable")
    copies, sides = counted(np.ones(len(y)), columns)[order], (2 * cells + (y > 0))[order]
    partners = np.bincount(sides, copies, 2 * cells.max() + 2)[sides ^ 1].clip(max=_MOST_PAIRS)
    unpaired = np.clip(pd.Series(copies).groupby(sides).cumsum().to_numpy() - partners, 0, copies)
    squares = ((columns[WEIGHTS] * (y - mean)) ** 2)[order]
    return float(unpaired @ squares / (copies @ squares))
