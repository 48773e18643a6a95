import numpy as np
import pytest
from dateutil.relativedelta import relativedelta

from nephron.engine.ages import age_at


@pytest.mark.parametrize(
    ("birth", "collection", "expected"),
    [
        ("1964-06-15", "2024-06-14T23:59", 59),
        ("1964-06-15T12:00", "2024-06-15", 60),
        ("2004-02-29", "2022-02-28", 17 + 364 / 365),
        ("2004-02-29", "2022-03-01", 18),
        ("2020-01-01", "2022-07-02", 2 + 182 / 365),
        ("2022-01-02", "2022-01-01", -1 / 365),
        ("NaT", "2022-01-01", np.nan),
    ],
)
def test_age_at_collection(birth, collection, expected):
    age = age_at(np.datetime64(birth, "s"), np.datetime64(collection, "s"))
    assert age == pytest.approx(expected, nan_ok=True)


def test_completed_years_agree_with_dateutil():
    births = np.arange("1997-01-01", "2000-02-28", dtype="datetime64[D]")
    day = np.datetime64("2016-03-01")
    expected = [relativedelta(day.item(), birth).years for birth in births.tolist()]
    assert np.floor(age_at(births, day)).tolist() == expected
