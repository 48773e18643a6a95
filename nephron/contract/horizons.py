"""A risk's horizon, from a target's years to the calendar."""

import calendar
import math
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Self

_DAYS_A_YEAR = 365.25


@dataclass(frozen=True)
class Horizon:
    """Whole calendar months, or else days."""

    months: int = 0
    days: float = 0

    @classmethod
    def of(cls, years: float) -> Self:
        """Days are whole where that changes them little, so 30 / 365 years is 30 days too."""
        if math.isclose(months := round(years * 12), years * 12, rel_tol=1e-6):
            return cls(months=months)
        days = years * _DAYS_A_YEAR
        return cls(days=round(days) if math.isclose(round(days), days, rel_tol=0.03) else days)

    def after(self, start: date) -> date:
        """The day on which it ends. Six months after 31 August is the last day of February."""
        year, month = divmod(start.year * 12 + start.month - 1 + self.months, 12)
        day = min(start.day, calendar.monthrange(year, month + 1)[1])
        return date(year, month + 1, day) + timedelta(self.days)

    def __str__(self) -> str:
        if self.days % 1:
            count, unit = round(self.days * 24, 1), "hour"
        elif self.days:
            count, unit = self.days, "day"
        else:
            count, unit = (self.months, "month") if self.months % 12 else (self.months / 12, "year")
        return f"{count:g} {unit}{'s' * (count != 1)}"
