"""One column from any library, reduced to numbers, truth values, text or times."""

import datetime
import decimal
import math
import numbers
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nept_gam.backends import Array, Backend, scans
from nept_gam.backends.arrays import (
    SHARING_ERRORS,
    NeedsHost,
    beside,
    is_on_device,
    on_host,
    shared_array,
    shares_memory,
    xp_of,
)
from nept_gam.data import integers
from nept_gam.data.dates import zone_name
from nept_gam.errors import DataError

DESCRIPTIONS = {
    "number": "numbers",
    "logical": "truth values",
    "text": "text",
    "datetime": "dates without a time zone",
    "zoned": "dates with a time zone",
    "timedelta": "durations",
}
DATES = ("datetime", "zoned")
TIMES = (*DATES, "timedelta")
_NUMBERS = (numbers.Real, decimal.Decimal, np.bool_)


@dataclass(frozen=True, eq=False)
class Column:
    """Row i holds `values[i]`, or `values[codes[i]]` if there are codes. Text always has codes.

    Times are seconds. Integers stay integers, so that long ids remain distinct.
    On a device, only the arrays that have an entry for each row are there.
    """

    kind: str  # a key of DESCRIPTIONS
    values: Array  # the caller's own memory, unless `is_private`
    codes: Array | None = None
    missing: Array | None = None  # None if no row is
    zone: str | None = None
    categorical: bool = False  # declared a factor
    has_order: bool = False  # `values` are in an order that was declared for its levels
    is_ranked: bool = False  # that order runs from low to high, and is more than a listing
    mixed: bool = False  # text only because its objects are of several types
    as_text: "Column | None" = None  # how the values were written, if their type is a guess
    is_private: bool = False
    has_open_ends: bool = False  # then NaN and infinity are values

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def entries(self) -> Array:
        """What it holds for each row."""
        return self.values if self.codes is None else self.codes

    @property
    def is_factor(self) -> bool:
        return self.categorical or self.kind in ("text", "logical")

    @property
    def exact(self) -> Array:
        return self.values if self.codes is None else scans.looked_up(self.values, self.codes)

    @cached_property
    def numbers(self) -> Array:
        values = scans.converted(self.values, np.float64)
        return values if self.codes is None else scans.looked_up(values, self.codes)

    @property
    def ends(self) -> tuple[float, float]:
        """Of its numbers. They also tell whether one is NaN or infinite, so one scan serves all."""
        # Kept by hand, since in Python 3.11 all threads would wait on one cached_property.
        if "_ends" not in self.__dict__:
            self.__dict__["_ends"] = scans.ends(self.values if self.codes is None else self.numbers)
        return self.__dict__["_ends"]

    @property
    def is_finite(self) -> bool:
        return -math.inf < self.ends[0] and self.ends[1] < math.inf

    def placed(self, backend: Backend) -> "Column":
        if self.entries.dtype == object and backend.xp is not np:
            raise NeedsHost
        if (entries := backend.adopt(self.entries)) is self.entries:
            return self
        missing = None if self.missing is None else backend.adopt(self.missing)
        if self.codes is None:
            return replace(self, values=entries, missing=missing, is_private=True)
        return replace(self, codes=scans.converted(entries, np.int64), missing=missing)

    def detached(self) -> "Column":
        """One that later changes to the caller's table leave alone."""
        missing = None if self.missing is None else scans.copied(self.missing)
        codes = None if self.codes is None else scans.copied(self.codes)
        values = scans.copied(self.values)
        return replace(self, values=values, codes=codes, missing=missing, is_private=True)

    def checked(self) -> "Column":
        """With its floats as float64, and any NaN or negative code marked as missing."""
        if (codes := self.codes) is not None:
            return _masked(self, codes < 0) if scans.ends(codes)[0] < 0 else self
        if self.kind != "number" or self.values.dtype.kind != "f":
            return self
        if self.values.dtype != np.float64:
            return replace(self, values=self.numbers, is_private=True).checked()
        if not math.isnan(self.ends[0]):
            return self
        return _masked(self, scans.by_rows(xp_of(self.values).isnan, self.values))

    def take(self, name: str, kept: Array | None) -> "Column":
        """The rows marked in `kept`, which must leave out the missing ones."""
        if kept is None:
            return self
        as_text, entries = (
            self.as_text and self.as_text.take(name, kept),
            scans.marked(self.entries, kept),
        )
        if self.codes is None:
            return replace(self, values=entries, missing=None, as_text=as_text, is_private=True)
        if self.mixed and not self.categorical:
            return read_column(name, scans.looked_up(self.values, entries))
        return replace(self, codes=entries, missing=None, as_text=as_text)

    def keep(self, name: str, kept: Array | None) -> "Column":
        """As `take`, but some of the rows may be missing."""
        if kept is not None and self.missing is not None and (self.missing & kept).any():
            return self.at(xp_of(kept).flatnonzero(kept))
        return self.take(name, kept)

    def at(self, rows: Array) -> "Column":
        """The rows at these positions, missing ones included."""
        rows = beside(self.entries, rows)
        missing = None if self.missing is None else self.missing[rows]
        missing = missing if missing is not None and missing.any() else None
        as_text = self.as_text and self.as_text.at(rows)
        if self.codes is None:
            return replace(self, values=self.values[rows], missing=missing, as_text=as_text)
        return replace(self, codes=self.codes[rows], missing=missing, as_text=as_text)

    def distinct(self) -> tuple[Array, list[Any]]:
        """Codes for the rows, and the plain Python value of each code. Every code occurs."""
        codes: Array = self.codes
        values = self.values
        if codes is None and (counted := self._as_own_codes()):
            codes, values = counted
        elif codes is None:
            codes, values = _factorised(values)
            return codes, values.tolist()
        found = xp_of(codes).zeros(len(values), bool)

        def note(rows: slice) -> None:
            found[codes[rows].astype(np.int64, copy=False)] = True

        scans.scan(codes, note, lambda _: None)
        if not (used := on_host(found)).all():
            codes = scans.looked_up(np.cumsum(used) - 1, codes)
        plain = values[used].tolist()
        return codes, list(map(str, plain)) if self.kind == "text" else plain

    def hashes(self) -> np.ndarray:
        """Of each row's value, which are the same in every part of a table."""
        codes, values = self.distinct()
        # A part with gaps may hold whole numbers as floats.
        labels = [str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in values]
        return pd.util.hash_array(np.array(labels, object))[codes]

    def _as_own_codes(self) -> tuple[Array, np.ndarray] | None:
        """Codes and values for many whole numbers in a short range, which need no search."""
        if self.values.dtype.kind not in "iub" or len(self) <= scans.HOST_STEP:
            return None
        low, high = map(int, self.ends)
        if high - low >= len(self) or max(high, -low) >= integers.LONG:
            return None
        codes = scans.by_rows(lambda some: some.astype(np.int64) - low, self.values)
        return codes, np.arange(low, high + 1).astype(self.values.dtype)


def _factorised(values: Array) -> tuple[Array, np.ndarray]:
    if not is_on_device(values):
        return pd.factorize(values)
    levels, codes = xp_of(values).unique(values, return_inverse=True)
    return codes, on_host(levels)


def is_from(library: str, value: object, *types: str) -> bool:
    """Whether `value` is of one of an optional library's types, without importing it."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in types))


def read_column(name: str, data: Any) -> Column:
    return stored_column(name, data).checked()


def stored_column(name: str, data: Any) -> Column:
    """Still to be `checked`. Plain numbers and categories are not even looked at."""
    if isinstance(data, Column):
        return data
    if is_from("polars", data, "Series") or is_from("narwhals", data, "Series"):
        return _from_series(name, data)
    if is_from("pyarrow", data, "Array", "ChunkedArray"):
        return _from_arrow(name, data)
    if isinstance(data, list | tuple | range):
        data = np.fromiter(data, dtype=object, count=len(data))
    is_pandas = isinstance(data, pd.Series | pd.Index | pd.api.extensions.ExtensionArray)
    if not is_pandas and shares_memory(data):
        data = as_array(name, data)
    if getattr(data, "ndim", None) != 1:
        raise DataError(f"{name!r} must be a flat list or array, with one value for each row.")
    if isinstance(data, np.ma.MaskedArray):
        return _masked(read_column(name, data.data), np.ma.getmaskarray(data))
    if is_pandas:
        if not isinstance(data.dtype, np.dtype):
            return _from_extension(name, getattr(data, "array", data))
        data = data.to_numpy()
    return _from_numpy(name, data if is_on_device(data) else np.asarray(data))


def as_array(name: str, data: Any) -> Array:
    """For an array of any library that `shares_memory`."""
    try:
        return shared_array(data)
    except SHARING_ERRORS as error:
        raise DataError(f"{name!r} cannot be read as an array: {error}") from None


def _masked(column: Column, missing: Array) -> Column:
    if not missing.any():
        return column
    return replace(column, missing=missing if column.missing is None else missing | column.missing)


def _from_numpy(name: str, array: Array) -> Column:
    kind = array.dtype.kind
    if kind == "f":
        is_usual = array.dtype in (np.float32, np.float64)
        return Column("number", array if is_usual else array.astype(np.float64))
    if kind in "iub":
        values = array.astype(array.dtype.newbyteorder("="), copy=False)
        return Column("logical" if kind == "b" else "number", values)
    if kind in "mM" and np.datetime_data(array.dtype)[0] != "generic":
        return _from_times(pd.Index(array).array)
    if kind in "OUT":
        return _from_objects(name, array.astype(object, copy=False))
    raise _unusable(name, str(array.dtype))


def _from_extension(name: str, array: Any) -> Column:
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        column = _categorical(read_column(name, array.categories), array.codes, has_order=True)
        return replace(column, is_ranked=bool(dtype.ordered))
    if isinstance(dtype, pd.ArrowDtype):
        return read_column(name, array.__arrow_array__())
    if isinstance(dtype, pd.StringDtype):
        codes, values = array.factorize()
        return Column("text", np.asarray(values, dtype=object), codes)
    if isinstance(dtype, pd.PeriodDtype):
        return _from_times(array.to_timestamp())
    if isinstance(dtype, pd.DatetimeTZDtype) or dtype.kind in "mM":
        return _from_times(pd.Index(array).array)
    if dtype.kind in "iufb" and hasattr(dtype, "numpy_dtype"):
        values = array.to_numpy(dtype=dtype.numpy_dtype, na_value=dtype.type(0))
        return _masked(_from_numpy(name, values), array.isna())
    return _from_numpy(name, np.asarray(array))


def _categorical(levels: Column, codes: np.ndarray, has_order: bool) -> Column:
    """`levels` has a row for each category."""
    if levels.missing is not None:
        codes = np.where(levels.missing[codes], -1, codes)
    values = levels.exact if len(levels.values) else levels.values
    return replace(
        levels,
        values=values,
        codes=codes,
        missing=None,
        categorical=True,
        has_order=has_order,
        is_ranked=has_order,
    )


def _from_arrow(name: str, array: Any) -> Column:
    from nept_gam.data import arrow

    pa = sys.modules["pyarrow"]
    try:
        kind = (array := arrow.simplified(array)).type
        if pa.types.is_dictionary(kind):
            levels, codes, has_order = arrow.levels_and_codes(array)
            if arrow.is_text(levels.type):
                return _categorical(Column("text", np.asarray(levels)), codes, has_order)
            return _categorical(_from_arrow(name, levels).checked(), codes, has_order)
        if arrow.is_text(kind):
            return replace(_from_arrow(name, array.dictionary_encode()), categorical=False)
        if isinstance(kind, pa.BaseExtensionType):
            return read_column(name, array.to_pandas(integer_object_nulls=True))
        # Not through narwhals, whose cost for each call would slow a pass over small row groups.
        if array.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
            values = np.asarray(array.fill_null(pa.scalar(False).cast(kind)))
            return _masked(_from_numpy(name, values), np.asarray(array.is_null()))
        if pa.types.is_nested(kind):
            raise _unusable(name, str(kind))
        return _in_zone(name, _from_numpy(name, array.to_numpy()), getattr(kind, "tz", None))
    except pa.ArrowException:
        raise _unusable(name, str(array.type)) from None


def _from_series(name: str, native: Any) -> Column:
    """A column of polars, or of another library that narwhals knows."""
    import narwhals.stable.v2 as nw

    series = nw.from_native(native, series_only=True)
    dtype = series.dtype
    if series.implementation.is_pandas_like():
        return read_column(name, series.to_pandas())
    if series.implementation.is_pyarrow():
        return _from_arrow(name, series.to_arrow())
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        texts, has_order = series.cast(nw.String), isinstance(dtype, nw.Enum)
        if isinstance(dtype, nw.Enum):
            levels = list(dtype.categories)
        else:
            levels = texts.drop_nulls().unique(maintain_order=True).to_list()
        codes = texts.replace_strict(levels, list(range(len(levels))), return_dtype=nw.Int64)
        column = Column(
            "text", np.array(levels, object), categorical=dtype != nw.String, has_order=has_order
        )
        codes = codes.cast(nw.Int64).fill_null(-1)
        return replace(column, codes=codes.to_numpy(), is_ranked=has_order)
    if dtype.is_nested():
        raise _unusable(name, str(dtype))
    if dtype in (nw.Int128, nw.UInt128):  # NumPy has no such type
        return read_column(name, series.to_list())
    if series.null_count() and (dtype.is_integer() or dtype == nw.Boolean):
        values = series.fill_null(0 if dtype.is_integer() else False).to_numpy()
        return _masked(_from_numpy(name, values), series.is_null().to_numpy())
    return _in_zone(name, _from_numpy(name, series.to_numpy()), getattr(dtype, "time_zone", None))


def _in_zone(name: str, column: Column, zone: str | None) -> Column:
    if zone is None:
        return column
    try:
        return replace(column, kind="zoned", zone=zone_name(pd.Timestamp(0, tz=zone).tzinfo))
    except (KeyError, ValueError):
        raise DataError(
            f"{name!r} has the unknown time zone {zone!r}. Convert it to UTC."
        ) from None


def _from_objects(name: str, array: np.ndarray) -> Column:
    try:
        codes, values = pd.factorize(array)
    except TypeError:
        raise _unusable(name, "list, array or dict") from None
    types = set(map(type, values))

    def all_are(*wanted: Any) -> bool:
        return all(issubclass(found, wanted) for found in types)

    if all_are(str):
        return Column("text", values, codes)
    if all_are(datetime.timedelta, np.timedelta64):
        levels = _from_times(pd.to_timedelta(values).array)
    elif all_are(bool, np.bool_):
        levels = Column("logical", values.astype(bool))
    elif all_are(*_NUMBERS):
        try:
            levels = Column("number", integers.from_objects(values))
        except OverflowError:
            raise DataError(f"{name!r} holds a number too large for float64. Rescale it.") from None
    elif all_are(datetime.date, np.datetime64):
        levels = _from_dates(name, values)
    elif all_are(datetime.time):
        clock = [3600 * t.hour + 60 * t.minute + t.second + t.microsecond / 1e6 for t in values]
        levels = Column("timedelta", np.array(clock))
    elif any(issubclass(found, complex | bytes | tuple) for found in types):
        raise _unusable(name, " and ".join(sorted(found.__name__ for found in types)))
    else:
        return Column("text", values, codes, mixed=True)
    return _masked(replace(levels, values=levels.values[codes]), codes < 0)


def _from_dates(name: str, values: np.ndarray) -> Column:
    zones = [getattr(value, "tzinfo", None) for value in values]
    if len({zone is None for zone in zones}) > 1:
        raise DataError(
            f"{name!r} mixes dates with and without a time zone. Give all of them one, or none."
        )
    try:
        times = pd.to_datetime(values, utc=zones[0] is not None)
    except ValueError as error:
        raise DataError(f"{name!r} holds a date that cannot be used: {error}") from None
    return _from_times((times if zones[0] is None else times.tz_convert(zones[0])).array)


def _from_times(array: Any) -> Column:
    # Whole seconds and the rest are converted apart, so that the unit leaves no trace in rounding.
    ticks = int(np.timedelta64(1, "s") / np.timedelta64(1, array.unit))
    whole, rest = np.divmod(array.view("i8"), ticks)
    column = Column("timedelta" if array.dtype.kind == "m" else "datetime", whole + rest / ticks)
    if (zone := getattr(array, "tz", None)) is not None:
        column = replace(column, kind="zoned", zone=zone_name(zone))
    return _masked(column, array.isna())


def _unusable(name: str, found: str) -> DataError:
    return DataError(
        f"{name!r} holds values of type {found}. Convert it to numbers, text, truth values, "
        "dates or durations."
    )
