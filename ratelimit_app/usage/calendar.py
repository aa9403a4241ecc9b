"""Hours and days in TIME_ZONE, as Unix seconds."""

from datetime import date, datetime, time

from django.utils import timezone

from ..core import clock
from ..core.rates import DAY, Period, Window

HOUR = 3600


def now() -> int:
    return clock.now() // clock.SECOND


def local(moment: int) -> datetime:
    return datetime.fromtimestamp(moment, timezone.get_default_timezone())


def midnight(day: date) -> int:
    return int(datetime.combine(day, time(), timezone.get_default_timezone()).timestamp())


def day_of(moment: int) -> Window:
    start, end = Period(DAY).window(moment * clock.SECOND, timezone.get_default_timezone())
    return Window(start // clock.SECOND, end // clock.SECOND)
