"""What each subject used of each quota in a period, from the ledger."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from django.db.models import BigIntegerField, Max, Min, Q, QuerySet, Sum
from django.db.models.functions import Cast
from django.utils import timezone

from ..core.clock import SECOND
from ..core.costs import REQUESTS
from ..models import Grant, QuotaReset, QuotaUse
from ..policies.rows import rows
from . import released_logs
from .ledger import MARKER, OPENING, UNSTATED

Span = tuple[int, int]  # A period's start and end.

_NEVER_RESET = 2**62
_LONGEST = 367 * 86_400 * SECOND
_QUOTA = re.compile(r"(?P<period>[0-9]+[a-z]+)(?:/(?P<unit>\w+))?")


@dataclass(frozen=True)
class Statement:
    """One quota in one period. `end` is the first day of the next."""

    unit: str
    start: date
    end: date
    included: int
    granted: int
    used: int
    overage: int


class Row(NamedTuple):
    """A row of the ledger, or several summed. Times are microseconds."""

    start: int
    end: int
    included: int
    first_use: int
    last_use: int
    last_charge: int  # As the last use, but 0 for a row that only marks its period.
    used: int
    day: int
    began: int = _NEVER_RESET


class Period(NamedTuple):
    """A statement in the making."""

    unit: str
    start: int
    end: int
    included: int
    used: int
    full_length: int  # Before any change of date cut it short.
    counter: str
    first_use: int


class Granted(NamedTuple):
    """The columns of a grant."""

    unit: str
    counter: str
    time: int
    end: int
    amount: int


def counters_of(record: str) -> list[str]:
    """The names of the quotas that a policy has ever had."""
    prefix = f"{record}:fixed_window:"
    names, after = [], prefix
    every = QuotaUse.objects.order_by("counter").values_list("counter", flat=True)
    while (name := every.filter(counter__gt=after).first()) and name.startswith(prefix):
        if _QUOTA.fullmatch(name.removeprefix(prefix)):
            names.append(name)
        after = name
    return names


def period_of(
    record: str, counter: str, subject: str, moment: int, current: Row | None = None
) -> Period | None:
    """`current` stands for the period that the subject is in now, whether or not it has used any."""
    near = QuotaUse.objects.filter(subject=subject, counter=counter)
    near = near.filter(day__gt=moment - 2 * _LONGEST, day__lt=moment + 2 * _LONGEST)
    columns = near.order_by("id").values_list("start", "end", "included", "time", "used", "day", "began")
    ledger_rows = [
        Row(start, end, included, time, time, 0 if began == MARKER else time, used, day, began)
        for start, end, included, time, used, day, began in columns
    ]
    if current:
        stated = {(row.start, row.end) for row in ledger_rows if row.included != UNSTATED}
        if (current.start, current.end) not in stated:
            ledger_rows.append(current)
    resets = QuotaReset.objects.filter(policy=record, counter__in=["", counter], subject=subject)
    times = [time * SECOND + part for time, part in resets.values_list("time", "microsecond")]
    return _period(counter, ledger_rows, times, moment)


def recorded_periods(record: str, moment: int) -> dict[str, list[Period]]:
    """By subject: of every quota that was used in the period that holds the moment."""
    by_subject: dict[str, list[Period]] = defaultdict(list)
    for counter in counters_of(record):
        for subject, period in _periods(record, counter, moment):
            by_subject[subject].append(period)
    return by_subject


def all_statements(
    record: str, moment: int, by_subject: dict[str, list[Period]]
) -> Iterator[tuple[str, Statement]]:
    """In order of subject."""
    grants: dict[str, list[Granted]] = defaultdict(list)
    for subject, *columns in _grants(record, moment).values_list("subject", *Granted._fields):
        grants[subject].append(Granted._make(columns))
    for subject in sorted(by_subject):
        for statement in _statements(by_subject.pop(subject), grants.get(subject, [])):
            yield subject, statement


def statements_of(record: str, subject: str, moment: int, periods: Sequence[Period]) -> list[Statement]:
    grants = _grants(record, moment).filter(subject=subject).values_list(*Granted._fields)
    return _statements(periods, list(map(Granted._make, grants)))


@lru_cache(maxsize=256)
def unit_of(counter: str) -> str:
    _, _, period_and_unit = counter.rpartition(":")
    match = _QUOTA.fullmatch(period_and_unit)
    return match["unit"] if match and match["unit"] else REQUESTS


def _grants(record: str, moment: int) -> QuerySet[Grant]:
    return rows(Grant).filter(policy=record, time__gt=moment - _LONGEST, time__lt=moment + _LONGEST)


def _periods(record: str, counter: str, moment: int) -> Iterator[tuple[str, Period]]:
    """One query sums them all. The few subjects with a reset or a change of date are read row by row."""
    ledger = QuotaUse.objects.filter(counter=counter)
    reach = ledger.filter(end__gt=moment, start__lte=moment).aggregate(start=Min("start"), end=Max("end"))
    if reach["start"] is None:
        return
    resets = QuotaReset.objects.filter(policy=record, time__gte=reach["start"] // SECOND)
    were_reset = set(resets.values_list("subject", flat=True))
    near = ledger.filter(end__gt=reach["start"], start__lt=reach["end"])
    sums = near.values_list("subject", "start", "end", "included").annotate(
        first_use=Min("time"),
        last_use=Max("time"),
        last_charge=Max("time", filter=~Q(began=MARKER), default=0),
        total=Cast(Sum("used"), BigIntegerField()),
    )
    irregular = []
    in_order = sums.order_by("subject", "start", "end").iterator(10_000)
    for subject, its_sums in groupby(in_order, itemgetter(0)):
        holding = []
        windows_overlap = False
        previous_start = previous_end = 0
        for _subject, start, end, included, first_use, last_use, last_charge, used in its_sums:
            if start < previous_end and (start != previous_start or end != previous_end):
                windows_overlap = True
            previous_start, previous_end = start, end
            if start <= moment < end:  # The sum of a window's days stands on its first.
                holding.append(Row(start, end, included, first_use, last_use, last_charge, used, start))
        if windows_overlap or subject in were_reset:
            irregular.append(subject)
        elif period := _period(counter, holding, (), moment):
            yield subject, period
    for subject in irregular:
        if period := period_of(record, counter, subject, moment):
            yield subject, period


def _period(counter: str, ledger_rows: Sequence[Row], resets: Sequence[int], moment: int) -> Period | None:
    spans: dict[Span, list[Row]] = defaultdict(list)
    for row in ledger_rows:
        if row.included != UNSTATED:
            spans[row.start, row.end].append(row)
    ends = {}  # Of the spans that hold the moment.
    for span in spans:
        start, _full_end = span
        end, closed_at = _end_of(span, spans)
        if start <= moment < end:
            ends[span] = end, closed_at
    if not ends:
        return None
    span = min(ends, key=ends.__getitem__)  # The first to end.
    start, full_end = span
    end, closed_at = ends[span]
    reset_at = max((time for time in resets if start <= time < closed_at), default=0)
    used, latest = 0, spans[span][-1]
    for row in ledger_rows:
        if row.began != OPENING and start <= row.day < end:
            if row.began >= reset_at:
                used += row.used
            if row.included != UNSTATED and row.last_charge >= max(1, latest.last_charge):
                latest = row
        elif row.began == OPENING and row.start == start and row.end == full_end:
            was_reset_since = reset_at and reset_at >= released_logs.ledger_start() * SECOND
            if not was_reset_since:
                used += row.used
    first_use = min(row.first_use for row in spans[span])
    return Period(unit_of(counter), start, end, latest.included, used, full_end - start, counter, first_use)


def _end_of(span: Span, spans: dict[Span, list[Row]]) -> tuple[int, int]:
    """Its end, and when it closed. If the renewal date changed first, it ends where the new period starts."""
    start, full_end = span
    end = closed_at = full_end
    for other, other_rows in spans.items():
        other_start, other_end = other
        if other == span or other_start >= full_end or other_end <= start:
            continue
        changed_at = min(row.first_use for row in other_rows)
        if changed_at < full_end and _last_use(other_rows) > _last_use(spans[span]):
            end = min(end, max(start, other_start))
            closed_at = min(closed_at, changed_at)
    return end, max(end, closed_at)


def _last_use(ledger_rows: Sequence[Row]) -> int:
    return max(row.last_use for row in ledger_rows)


def _statements(periods: Sequence[Period], grants: Sequence[Granted]) -> list[Statement]:
    statements: list[Statement] = []
    zone = timezone.get_default_timezone()
    for period in sorted(periods, key=_listing_order):
        is_longest = all(earlier.unit != period.unit for earlier in statements)
        granted = sum(grant.amount for grant in grants if _adds_to(period, grant, is_longest))
        start, end = _date_of(period.start, zone), _date_of(period.end, zone)
        overage = max(0, period.used - period.included - granted)
        statements.append(Statement(period.unit, start, end, period.included, granted, period.used, overage))
    return statements


def _listing_order(period: Period) -> tuple[bool, str, int]:
    """Requests and then the other units, each with its longest period first."""
    return period.unit != REQUESTS, period.unit, -period.full_length


def _adds_to(period: Period, grant: Granted, is_longest: bool) -> bool:
    """Its own quota; and one that a new tier brought before the grant's period was over."""
    if grant.unit != period.unit or not period.start <= grant.time < period.end:
        return False
    return grant.counter == period.counter or (is_longest and period.first_use < grant.end)


@lru_cache(maxsize=1024)
def _date_of(moment: int, zone: tzinfo) -> date:
    return datetime.fromtimestamp(moment // SECOND, zone).date()
