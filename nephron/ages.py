"""Age from a birth date, by one rule for files and for lab messages."""

from typing import Any

import numpy as np

from nephron.columns import Floats

ADULT = 18


def age_at(birth: Any, collection: Any) -> Floats:
    """Years at collection: completed ones for an adult, and with their fraction for a child.

    Children's equations are curves in exact age, and a toddler's eGFR moves by several percent
    within a year. Takes `datetime64` values or arrays, and ignores the time of day. NaT gives NaN,
    and a collection before birth gives a negative age, which intake refuses.
    """
    exact = exact_age(birth, collection)
    return np.where(exact < ADULT, exact, np.floor(exact))


def exact_age(birth: Any, collection: Any) -> Floats:
    """Whole on each birthday. In a common year, 29 February's falls on 1 March."""
    born, day = np.asarray(birth, "datetime64[D]"), np.asarray(collection, "datetime64[D]")
    month = born.astype("datetime64[M]")

    def birthday(years: Any) -> Any:
        return (month + years).astype("datetime64[D]") + (born - month)

    year = np.timedelta64(1, "Y")
    years = day.astype("datetime64[Y]") - born.astype("datetime64[Y]")
    years = np.where(day < birthday(years), years - year, years)
    last, following = birthday(years), birthday(years + year)
    return np.asarray(years / year + (day - last) / (following - last))
