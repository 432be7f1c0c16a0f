"""Each row's part in the scores of a prediction and its interval. A score is their mean."""

from typing import Any

_ROUNDING = 1e-12  # a share of trials that lies on an end of its interval is within it


def point_losses(observed: Any, predicted: Any) -> dict[str, Any]:
    """`rmse` still needs the root of its mean."""
    error = predicted - observed
    return {"rmse": error**2, "mae": abs(error), "bias": error}


def interval_losses(observed: Any, low: Any, high: Any) -> dict[str, Any]:
    slack = _ROUNDING * abs(observed)
    return {"coverage": (low <= observed + slack) & (observed - slack <= high), "width": high - low}
