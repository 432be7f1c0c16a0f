"""An axis of ratios: logarithmic, so that a halving looks as large as a doubling."""

from typing import Any

import numpy as np
from matplotlib import ticker

_FARTHEST = 100.0  # in log ratios; Matplotlib's margins would overflow about the ends of a float
_MOST_TICKS = 7
_STEPS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))  # in a decade


def log_ratios(ratios: Any) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(ratios).clip(-_FARTHEST, _FARTHEST)


def drawable_ratios(ratios: Any) -> np.ndarray:
    return np.clip(ratios, np.exp(-_FARTHEST), np.exp(_FARTHEST))


def ratio_ticks(low: float, high: float) -> np.ndarray:
    """Round values between two ratios, with 1 among them if it lies there."""
    if high < 3 * low:
        ticks = np.asarray(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high))
        return ticks[(ticks >= low) & (ticks <= high)]
    decades = np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
    for steps in _STEPS:
        ticks = np.outer(10**decades, steps).ravel()
        if len(ticks := ticks[(ticks >= low) & (ticks <= high)]) <= _MOST_TICKS:
            return ticks
    return ticks[np.rint(np.log10(ticks)) % np.ceil(len(ticks) / _MOST_TICKS) == 0]


def ratio_text(ratio: float) -> str:
    return f"{ratio:.12g}" if 1e-4 <= ratio < 1e6 else f"{ratio:.0e}".replace("-", "−")


class _RatioTicks(ticker.Locator):
    def __call__(self) -> Any:
        assert self.axis is not None
        return ratio_ticks(*sorted(self.axis.get_view_interval()))


def show_ratios(axis: Any) -> None:
    """It reaches 1, wherever the ratios lie."""
    ax, is_x = axis.axes, axis.axis_name == "x"
    ax.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_locator(_RatioTicks())
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: ratio_text(value))
    ax.update_datalim([(1, 1)], updatex=is_x, updatey=not is_x)
