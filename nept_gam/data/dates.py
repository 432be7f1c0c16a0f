"""Between seconds since 1970 and dates, in a time zone or in none."""

import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from nept_gam.errors import DataError

DAY = 86_400.0  # seconds, the unit of every date and duration
_EPOCH = datetime.datetime(1970, 1, 1)
_FIRST, _LAST = datetime.datetime.min, datetime.datetime.max.replace(microsecond=0)


def zone_name(zone: datetime.tzinfo) -> str:
    """A name that pandas reads back. A zone with neither a name nor one offset shows as UTC."""
    _, is_file, named = str(getattr(zone, "_filename", "")).rpartition("zoneinfo/")  # dateutil's
    if named := getattr(zone, "key", None) or getattr(zone, "zone", None) or (is_file and named):
        return str(named)
    return str(datetime.timezone(zone.utcoffset(None) or datetime.timedelta(0)))


def _rules(zone: str | None) -> datetime.tzinfo:
    """pandas 2 has pytz's zones, which know nothing of `fold` and crash it before the year 1678."""
    rules = pd.Timestamp(0, tz=zone or "UTC").tzinfo
    return ZoneInfo(str(zone)) if rules.utcoffset(None) is None else rules


def _offsets(clock: datetime.datetime, zone: str | None) -> list[float]:
    """Seconds ahead of UTC, before and after any change of the clocks at this reading of them."""
    offsets = (_rules(zone).utcoffset(clock.replace(fold=fold)) for fold in (0, 1))
    return [(offset or datetime.timedelta(0)).total_seconds() for offset in offsets]


def calendar_range(zone: str | None) -> tuple[float, float]:
    """The seconds of years 1 to 9999, both in UTC and in the zone. Python has no other dates."""
    first, last = ((end - _EPOCH).total_seconds() for end in (_FIRST, _LAST))
    return first - min(_offsets(_FIRST, zone)[0], 0), last - max(_offsets(_LAST, zone)[0], 0)


def to_times(seconds: np.ndarray, kind: str, zone: str | None) -> pd.Index:
    """Dates or durations from seconds, to the microsecond."""
    seconds = np.asarray(seconds, dtype=np.float64)
    if kind != "timedelta":
        # Rounding or a zone's offset can push "the last possible moment" just off the calendar.
        inside = seconds.clip(*calendar_range(zone))
        seconds = np.where(np.abs(seconds - inside) <= DAY, inside, seconds)
    times = pd.Index(np.rint(seconds * 1e6).astype("m8[us]" if kind == "timedelta" else "M8[us]"))
    if zone is None:
        return times
    is_early = (seconds < pd.Timestamp.min.value / 1e9 + DAY).any()
    return times.tz_localize("UTC").tz_convert(_rules(zone) if is_early else zone)


def require_calendar(name: str, seconds: np.ndarray, zone: str | None) -> None:
    first, last = calendar_range(zone)
    if len(outside := seconds[(seconds < first - DAY) | (seconds > last + DAY)]):
        year = 1970 + max(outside, key=abs) / (365.2425 * DAY)
        raise DataError(
            f"{name!r} has a date near the year {year:.0f}, but only the years 1 to 9999 can be "
            "shown. Check the unit that it was read in or, if it is a code for a missing date, "
            "make it NaT."
        )


def written_date(text: str, zone: str | None) -> tuple[float, bool]:
    """The seconds of a date in ISO 8601, and whether it gives its own offset or takes `zone`'s.

    A day alone stands for its first moment, even where the clocks skip or repeat midnight.
    """
    try:
        time = pd.to_datetime(text, format="ISO8601").to_pydatetime(warn=False)
    except ValueError:
        time = datetime.datetime.fromisoformat(text)  # pandas 2 stops at the year 2262
    if pd.isna(time):
        raise ValueError(text)
    clock = time.replace(tzinfo=None)
    seconds = (clock - _EPOCH).total_seconds()
    if (own := time.utcoffset()) is not None:
        return seconds - own.total_seconds(), True
    before, after = _offsets(clock, zone)
    if before != after and clock.time() != datetime.time():
        zones = (datetime.timezone(datetime.timedelta(seconds=each)) for each in (before, after))
        choices = " or ".join(f'"{clock.replace(tzinfo=each)}"' for each in zones)
        raise DataError(
            f"The clocks in {zone} {'skip' if after > before else 'repeat'} {text!r}, as daylight "
            f"saving begins or ends. Give its offset from UTC: {choices}."
        )
    return seconds - before, False
