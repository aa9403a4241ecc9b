"""Dates as a project's code gives them, which from a webhook is often as text."""

from datetime import date, datetime, time

from django.conf import settings
from django.utils import timezone

GivenDate = date | str | None
END_OF_DAY = time(23, 59, 59)


def as_day(given: GivenDate, argument: str) -> date | None:
    """A time stands for its date in TIME_ZONE."""
    day = _parsed(given, argument)
    if not isinstance(day, datetime):
        return day
    return day.astimezone(timezone.get_default_timezone()).date() if timezone.is_aware(day) else day.date()


def as_end(given: GivenDate, argument: str) -> datetime | None:
    """A date with no time lasts to the end of that day, as it does in the admin."""
    end = _parsed(given, argument)
    if end is None:
        return None
    if not isinstance(end, datetime):
        end = datetime.combine(end, END_OF_DAY)
    if settings.USE_TZ and timezone.is_naive(end):
        return timezone.make_aware(end, timezone.get_default_timezone())
    if not settings.USE_TZ and timezone.is_aware(end):
        return timezone.make_naive(end, timezone.get_default_timezone())
    return end


def _parsed(given: GivenDate, argument: str) -> date | None:
    if given is None or isinstance(given, date):
        return given
    if not isinstance(given, str):
        raise TypeError(f"`{argument}` must be a date, not {type(given).__name__}.")
    text = given.strip()
    try:
        return datetime.fromisoformat(text) if ":" in text else date.fromisoformat(text)
    except ValueError:
        raise ValueError(f"`{argument}` must be a date such as 2027-01-31, not {text!r:.40}.") from None
