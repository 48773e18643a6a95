"""Age from a birth date, by one rule for files and for lab messages."""

from datetime import date
from typing import Any

import numpy as np

from nephron.contract.columns import Floats, Mask
from nephron.errors import Reason, Refusal

ADULT = 18

PLACEHOLDER_BIRTH = Refusal(
    Reason.IMPLAUSIBLE.value,
    "age",
    "the birth date is one that systems write when it is unknown; give the true one, or age",
)
FUTURE_COLLECTION = Refusal(Reason.IMPLAUSIBLE.value, "age", "the collection date is in the future")

# What clerks type, and day zero in spreadsheets, databases and MUMPS. Unix's 1970-01-01 and SAS's
# 1960-01-01 are not here, as they are also the birthdays of living patients.
_PLACEHOLDERS = np.array(
    [
        *("0001-01-01", "1753-01-01", "1800-01-01", "1840-12-31", "1841-01-01", "1858-11-17"),
        *("1899-12-30", "1899-12-31", "1900-01-01", "1900-01-02", "1900-12-31", "1901-01-01"),
        *("1901-12-13", "1904-01-01", "1909-09-09", "1911-11-11", "9999-09-09", "9999-12-31"),
    ],
    "datetime64[D]",
)
_RARE_AGE = np.timedelta64(105, "Y")


def is_placeholder(birth: Any, collection: Any) -> Mask:
    """Which birth dates stand for "unknown": a usual one, or any 1 January 105 years back or more.

    Takes dates, `datetime64` values or arrays. Refuse these with `PLACEHOLDER_BIRTH`.
    """
    born = np.asarray(birth, "datetime64[D]")
    year = born.astype("datetime64[Y]")
    is_remote = np.asarray(collection, "datetime64[Y]") - year >= _RARE_AGE
    return np.asarray(np.isin(born, _PLACEHOLDERS) | ((born == year) & is_remote))


def is_future(collection: Any) -> Mask:
    """Which days are after tomorrow, which is already today in some time zones.

    Takes dates, `datetime64` values or arrays. Refuse these with `FUTURE_COLLECTION`.
    """
    return np.asarray(np.asarray(collection, "datetime64[D]") > np.datetime64(date.today()) + 1)


def age_at(birth: Any, collection: Any) -> Floats:
    """Years at collection: completed ones for an adult, and with their fraction for a child.

    Children's equations are curves in exact age, and a toddler's eGFR moves by several percent
    within a year. Takes `datetime64` values or arrays, and ignores the time of day. NaT gives NaN,
    and a collection before birth gives a negative age, which intake refuses. In a common year, a
    29 February birthday is on 1 March.
    """
    born, day = np.asarray(birth, "datetime64[D]"), np.asarray(collection, "datetime64[D]")
    month = born.astype("datetime64[M]")

    def birthday(years: Any) -> Any:
        return (month + years).astype("datetime64[D]") + (born - month)

    year = np.timedelta64(1, "Y")
    years = day.astype("datetime64[Y]") - born.astype("datetime64[Y]")
    years = np.where(day < birthday(years), years - year, years)
    last, following = birthday(years), birthday(years + year)
    exact: Floats = years / year + (day - last) / (following - last)
    return np.where(exact < ADULT, exact, np.floor(exact))
