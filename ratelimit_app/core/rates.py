"""Rates and periods as people write them."""

import re
from calendar import monthrange
from dataclasses import dataclass, field
from datetime import date, datetime, time, tzinfo
from fractions import Fraction
from typing import NamedTuple

from .clock import SECOND
from .errors import InvalidPolicy, gettext_noop, shown

DAY = 86_400
MAX_AMOUNT = 10**12
MAX_PERIOD = 366 * DAY
UNITS = {"month": 30 * DAY, "week": 7 * DAY, "day": DAY, "hour": 3600, "minute": 60, "second": 1}

_SPELLINGS = {
    spelling: unit
    for unit, short in {
        "month": "mo",
        "week": "w wk wks",
        "day": "d",
        "hour": "h hr hrs",
        "minute": "m min mins",
        "second": "s sec secs",
    }.items()
    for spelling in (unit, f"{unit}s", *short.split())
}
_SPELLINGS |= dict.fromkeys(("year", "years", "y", "yr", "yrs"), "year")
_RATE = re.compile(
    r"([0-9]{1,3}(?:,[0-9]{3})+|[0-9]+(?:\.[0-9]{1,2})?)(k|m)? ?(?:r|reqs?|requests?)? ?(?:/|per) ?(.+)"
)
_SCALES = {None: 1, "k": 1000, "m": 1_000_000}
_NOT_WHOLE = gettext_noop("%(value)s is not a whole number in its period. Write it like %(example)s.")
_SEVERAL = gettext_noop(
    "%(value)s is several rates. Give each a limit of its own, or stack a decorator for each."
)
_PERIOD = re.compile(r"([0-9]*) ?([a-z]*)")
_MAX_TEXT = 50
_BAD_RATE = gettext_noop(
    "%(value)s is not a rate. Write it like 10/s, 100/5m, 100/300, 60/min, 1000/hour, 1,000 per day, "
    "5000/week, 1000000/month, 0/s or unlimited: at most a trillion, over a second to a year."
)
_BAD_PERIOD = gettext_noop(
    "%(value)s is not a period from a second to a year, such as 30s, 15m, 1h or 1 day."
)


class Window(NamedTuple):
    """A stretch of time. Its end is exclusive."""

    start: int
    end: int


@dataclass(frozen=True)
class Period:
    """A length of time."""

    seconds: int
    months: int = 0  # A fixed window follows the calendar; other algorithms take `seconds`, 30 days a month.

    @property
    def units(self) -> tuple[int, str]:
        if self.months:
            return self.months, "month"
        unit = next(name for name, size in UNITS.items() if name != "month" and self.seconds % size == 0)
        return self.seconds // UNITS[unit], unit

    @property
    def code(self) -> str:
        count, unit = self.units
        return f"{count}{'mo' if self.months else unit[0]}"

    @property
    def follows_calendar(self) -> bool:
        return self.seconds % DAY == 0

    def window(self, now: int, zone: tzinfo, renews: date | None = None) -> Window:
        """The fixed window that holds `now`. Months start on the day of `renews`, or else on the first."""
        if not self.follows_calendar:
            span = self.seconds * SECOND
            return Window(now - now % span, now - now % span + span)
        today = datetime.fromtimestamp(now // SECOND, zone).date()
        if self.months:
            edges = self._months_holding(today, renews or date.min)
        else:
            days = self.seconds // DAY
            first = (today.toordinal() - 1) // days * days + 1  # Ordinal 1 is a Monday.
            edges = [date.fromordinal(day) for day in (first, first + days)]
        start, end = (int(datetime.combine(edge, time(), zone).timestamp()) * SECOND for edge in edges)
        return Window(start, end)

    def _months_holding(self, today: date, renews: date) -> list[date]:
        def start_in(month: int) -> date:
            year, number = month // 12, month % 12 + 1
            return date(year, number, min(renews.day, monthrange(year, number)[1]))

        first = _month_number(today) - (_month_number(today) - self._phase(renews)) % self.months
        if start_in(first) > today:
            first -= self.months
        return [start_in(first), start_in(first + self.months)]

    def _phase(self, renews: date) -> int:
        return (0 if renews == date.min else _month_number(renews)) % self.months

    def anchor(self, renews: date | None) -> str:
        """What tells windows that follow this date from others; empty if they are the calendar's."""
        if not self.months or not renews or (renews.day == 1 and not self._phase(renews)):
            return ""
        return f"@{renews.day}" + (f"+{self._phase(renews)}" if self.months > 1 else "")


def _month_number(day: date) -> int:
    return day.year * 12 + day.month - 1


class Windows:
    """The fixed windows of a period in a time zone. It keeps the last, because calendars are slow."""

    def __init__(self, period: Period, zone: tzinfo, renews: date | None = None) -> None:
        self.anchor = period.anchor(renews)
        self._period, self._zone, self._renews = period, zone, renews
        self._last = Window(0, 0)

    def holding(self, now: int) -> Window:
        window = self._last
        if not window.start <= now < window.end:
            window = self._last = self._period.window(now, self._zone, self._renews)
        return window


@dataclass(frozen=True)
class Rate:
    """An amount in a period, and the text that it was read from."""

    amount: int
    period: Period
    text: str = field(compare=False)


def parse_rate(text: str) -> Rate | None:
    """The rate, or None for "unlimited"."""
    text = " ".join(text.split())
    if text.lower() == "unlimited":
        return None
    match = _RATE.fullmatch(text.lower()) if len(text) <= _MAX_TEXT else None
    if match and (period := _read_period(match[3])):
        amount = Fraction(match[1].replace(",", "")) * _SCALES[match[2]]
        if amount.denominator > 1:
            count, unit = period.units
            example = f"{amount.numerator}/{count * amount.denominator} {unit}s"
            raise InvalidPolicy("rate", _NOT_WHOLE, value=shown(text), example=example)
        if amount <= MAX_AMOUNT:
            return Rate(int(amount), period, text)
    if match and re.search("[;,&+] ?[0-9].*(/|per)", match[3]):
        raise InvalidPolicy("rate", _SEVERAL, value=shown(text))
    raise InvalidPolicy("rate", _BAD_RATE, value=shown(text))


def parse_period(text: str, field: str) -> Period:
    if len(text) <= _MAX_TEXT and (period := _read_period(" ".join(text.lower().split()))):
        return period
    raise InvalidPolicy(field, _BAD_PERIOD, value=shown(text))


def _read_period(text: str) -> Period | None:
    match = _PERIOD.fullmatch(text)
    if not text or not match or not (unit := _SPELLINGS.get(match[2] or "s")):
        return None
    count = int(match[1] or 1)
    if unit == "year":
        count, unit = count * 12, "month"
    seconds = count * UNITS[unit]
    return Period(seconds, count if unit == "month" else 0) if 0 < seconds <= MAX_PERIOD else None
