"""What a summary says of a model's updates and its calibration."""

from nept_gam.model.fitted import Fitted
from nept_gam.output.tables import counted


def upkeep_facts(fitted: Fitted) -> list[tuple[str, str]]:
    rows, tally = [], fitted.tally
    if tally is not None and tally.updates:
        text = f"{tally.updates:,}"
        if tally.seen != fitted.rows.used:
            text += f"; with forgetting, {tally.seen:,} rows count as {fitted.rows.used:,}"
        rows.append(("Updates", text))
    if (scores := fitted.conformal) is not None:
        rows.append(
            ("Intervals", f"conformal, calibrated on {counted(scores.count, 'held-out row')}")
        )
    return rows
