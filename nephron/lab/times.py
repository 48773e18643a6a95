"""Times as messages give them: ISO 8601 text, which may stop at the year or the month."""

import calendar
import re
from datetime import UTC, date, datetime
from functools import lru_cache

_HL7 = re.compile(
    r"(\d{4})(\d\d)?(\d\d)?(?:(\d\d)(\d\d)?(\d\d)?(?:\.\d+)?)?(?:([+-]\d\d):?(\d\d))?", re.ASCII
)
_DATE = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d)(?:[T ].*)?)?)?", re.ASCII)
_ZONE = re.compile(r".{10}T.*?(Z|[+-]\d\d:\d\d)")


@lru_cache
def from_hl7(text: str) -> str:
    """An HL7 time in ISO 8601. Any other text stays as it is."""
    if not (match := _HL7.fullmatch(text)):
        return text
    year, month, day, hour, minute, second, *zone = match.groups()
    written = "-".join(filter(None, (year, month, day)))
    if hour:
        written += f"T{hour}:{minute or '00'}:{second or '00'}" + ":".join(filter(None, zone))
    return written


def zone_of(time: str) -> str:
    """Its offset from UTC, such as `-08:00`. Empty if it states none."""
    return match[1] if (match := _ZONE.fullmatch(time)) else ""


def in_zone(time: str, zone: str) -> str:
    """Gives the zone to a time of day that states none."""
    return time + zone if zone and time[10:11] == "T" and not zone_of(time) else time


@lru_cache(4096)
def span(time: str) -> tuple[date, date] | None:
    """The first and last day that it may mean, where it was written. None if unreadable."""
    if not (match := _DATE.fullmatch(time)):
        return None
    year, month, day = match.groups()
    try:
        first = date(int(year), int(month or 1), int(day or 1))
    except ValueError:
        return None
    last_month = int(month or 12)
    last_day = int(day or calendar.monthrange(first.year, last_month)[1])
    return first, date(first.year, last_month, last_day)


def day_of(time: str) -> date | None:
    days = span(time)
    return days[0] if days and days[0] == days[1] else None


@lru_cache(4096)
def instant(time: str) -> str:
    """The time in a form that sorts, and is equal for all ways to write one moment."""
    try:
        moment = datetime.fromisoformat(time)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return time
    return moment.replace(tzinfo=None).isoformat()
