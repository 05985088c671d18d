"""Recognize dates, and convert them to numbers."""

import warnings

import numpy as np
import pyarrow as pa

NUM_MONTHS = 12
# Dates with this separator have the day first, unless a value shows otherwise.
DAY_FIRST_SEPARATOR = "."
DAY_AND_MONTH_PATTERN = r"^(?P<first>\d\d?)(?P<separator>[-/.])(?P<second>\d\d?)[-/.]"

MONTH_NAME_PATTERN = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_FORMATS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",  # 2020-01-31
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",  # 31.01.2020
    r"\d\d?/\d\d?/\d\d",  # 1/31/20
    rf"\d\d?[- ]{MONTH_NAME_PATTERN}[- ,]+\d{{2,4}}",  # 31 Jan 2020
    rf"{MONTH_NAME_PATTERN} \d\d?,? \d{{4}}",  # January 31, 2020
)
DATE_PATTERN = rf"(?i)^({'|'.join(_DATE_FORMATS)})([ t,]+\d\d?:.*)?$"  # with an optional time


def convert_to_epoch_days(strings: pa.Array, *, day_first: bool, common_format: str = "ISO8601") -> np.ndarray:
    """Convert dates to days since 1970-01-01 UTC, or NaN if invalid.

    Args:
        strings: The dates.
        day_first: Whether the day precedes the month in a date that is not in ``common_format``.
        common_format: The format that is tried first, which is many times faster than inferring that of each date.
    """
    import pandas as pd

    series = pd.Series(strings.to_pylist(), dtype=object)
    common_times = pd.to_datetime(series, format=common_format, errors="coerce", utc=True)
    with warnings.catch_warnings(action="ignore"):
        other_times = pd.to_datetime(
            series[common_times.isna()], format="mixed", dayfirst=day_first, errors="coerce", utc=True
        )
    times = common_times.dt.as_unit("s").fillna(other_times.dt.as_unit("s"))
    epoch = pd.Timestamp(0, tz="UTC").as_unit("s")
    return ((times - epoch) / pd.Timedelta(days=1)).to_numpy(float)


def guess_date_format(date: str, *, day_first: bool) -> str:
    """Return the ``common_format`` of :func:`convert_to_epoch_days` for dates that are written like ``date``."""
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings(action="ignore"):
        date_format = None if date[:4].isdecimal() else guess_datetime_format(date, dayfirst=day_first)
    return date_format or "ISO8601"
