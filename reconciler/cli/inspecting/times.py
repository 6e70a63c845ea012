"""Parses a point in time from the command line."""

import re
from datetime import UTC, date, datetime, time, timedelta

from reconciler.faults import CannotRun

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_PART = re.compile(r"(\d+(?:\.\d+)?)([smhdw])", re.ASCII)


def parse_time(option: str, text: str, now: datetime) -> datetime:
    """Parses an age, or an ISO date or time, which is in UTC unless it has an offset. `option` is for errors."""
    try:
        if text and not _PART.sub("", text):
            return now - timedelta(seconds=sum(float(count) * _UNITS[unit] for count, unit in _PART.findall(text)))
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        forms = "a time (2026-03-01T14:30, in UTC unless it has an offset), a date (2026-03-01) or an age (90m, 2h, 7d)"
        raise CannotRun(f"{option} cannot be {text!r}. Give {forms}.") from None


def parse_day(option: str, text: str) -> tuple[float, float]:
    """The first and the last second of a day in UTC."""
    try:
        start = datetime.combine(date.fromisoformat(text.strip()), time(), UTC).timestamp()
    except ValueError:
        raise CannotRun(f"{option} cannot be {text!r}. Give a date, such as 2026-03-01.") from None
    return start, start + _UNITS["d"] - 1
