"""What each subject used of each quota in a period, from the ledger."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby, pairwise
from typing import NamedTuple

from django.db.models import Max, Min, QuerySet, Sum

from ..core.clock import SECOND
from ..core.costs import REQUESTS
from ..models import Grant, QuotaReset, QuotaUse
from ..policies.rows import rows
from . import calendar, released_logs
from .ledger import OPENING, UNSTATED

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
    """Of the ledger, or several summed. Times are microseconds."""

    start: int
    end: int
    included: int
    first_use: int
    last_use: int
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


def counters_of(record: str) -> list[str]:
    """The names of the quotas that a policy has ever had."""
    names, after, start = [], f"{record}:fixed_window:", f"{record}:fixed_window:"
    every = QuotaUse.objects.order_by("counter").values_list("counter", flat=True)
    while (found := every.filter(counter__gt=after).first()) and found.startswith(start):
        if _QUOTA.fullmatch(found.removeprefix(start)):
            names.append(found)
        after = found
    return names


def period_of(
    record: str, counter: str, subject: str, moment: int, current: Row | None = None
) -> Period | None:
    """`current` stands for the period that the subject is in now, whether or not it has used any."""
    found = QuotaUse.objects.filter(subject=subject, counter=counter)
    found = found.filter(day__gt=moment - 2 * _LONGEST, day__lt=moment + 2 * _LONGEST)
    columns = ("start", "end", "included", "time", "time", "used", "day", "began")
    own = [Row(*row) for row in found.order_by("id").values_list(*columns)]
    if current and not any(row[:2] == current[:2] and row.included != UNSTATED for row in own):
        own.append(current)
    resets = QuotaReset.objects.filter(policy=record, counter__in=["", counter], subject=subject)
    times = [time * SECOND + part for time, part in resets.values_list("time", "microsecond")]
    return _period(counter, own, times, moment)


def all_statements(record: str, moment: int) -> Iterator[tuple[str, Statement]]:
    """Of every subject that has used a quota in the period that holds the moment, in order of subject."""
    by_subject: dict[str, list[Period]] = defaultdict(list)
    for counter in counters_of(record):
        for subject, period in _periods(record, counter, moment):
            by_subject[subject].append(period)
    grants: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
    for subject, unit, time, amount in _grants(record, moment).values_list(
        "subject", "unit", "time", "amount"
    ):
        grants[subject].append((unit, time, amount))
    for subject in sorted(by_subject):
        yield from ((subject, one) for one in _statements(by_subject.pop(subject), grants.get(subject, [])))


def statements_of(record: str, subject: str, moment: int, periods: Sequence[Period]) -> list[Statement]:
    grants = _grants(record, moment).filter(subject=subject).values_list("unit", "time", "amount")
    return _statements(periods, list(grants))


def unit_of(counter: str) -> str:
    match = _QUOTA.fullmatch(counter.rpartition(":")[2])
    return (match and match["unit"]) or REQUESTS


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
        first_use=Min("time"), last_use=Max("time"), total=Sum("used")
    )
    irregular = []
    for subject, group in groupby(sums.order_by("subject").iterator(10_000), key=lambda row: row[0]):
        own = [
            Row(start, end, included, first, last, int(used), start)
            for _, start, end, included, first, last, used in group
        ]
        spans = sorted({row[:2] for row in own})
        if subject in were_reset or any(one[1] > following[0] for one, following in pairwise(spans)):
            irregular.append(subject)
        elif period := _period(counter, own, (), moment):
            yield subject, period
    for subject in irregular:
        if period := period_of(record, counter, subject, moment):
            yield subject, period


def _period(counter: str, own: Sequence[Row], resets: Sequence[int], moment: int) -> Period | None:
    spans: dict[tuple[int, int], list[Row]] = defaultdict(list)
    for row in own:
        if row.included != UNSTATED:
            spans[row.start, row.end].append(row)
    ends = {span: _end_of(span, spans) for span in spans}
    holding = [span for span, end in ends.items() if span[0] <= moment < end]
    if not holding:
        return None
    start, full_end = span = min(holding, key=lambda one: ends[one])
    end = ends[span]
    reset_at = max((time for time in resets if start <= time < end), default=0)
    used = 0
    for row in own:
        if row.began != OPENING:
            used += row.used if start <= row.day < end and row.began >= reset_at else 0
        elif row[:2] == span and (not reset_at or reset_at < released_logs.ledger_start() * SECOND):
            used += row.used
    latest = max(reversed(spans[span]), key=lambda row: row.last_use)
    return Period(unit_of(counter), start, end, latest.included, used, full_end - start)


def _end_of(span: tuple[int, int], spans: dict[tuple[int, int], list[Row]]) -> int:
    """If the renewal date changed while the period was open, it ends where the new one starts."""
    start, end = span
    last_use = max(row.last_use for row in spans[span])
    for (other_start, other_end), others in spans.items():
        overlaps = (other_start, other_end) != span and other_start < span[1] and other_end > start
        if (
            overlaps
            and min(row.first_use for row in others) < span[1]
            and max(row.last_use for row in others) > last_use
        ):
            end = min(end, max(start, other_start))
    return end


def _statements(periods: Sequence[Period], grants: Sequence[tuple[str, int, int]]) -> list[Statement]:
    statements: list[Statement] = []
    for period in sorted(periods, key=lambda one: (one.unit != REQUESTS, one.unit, -one.full_length)):
        is_longest = all(one.unit != period.unit for one in statements)
        own = (
            amount
            for unit, time, amount in grants
            if unit == period.unit and period.start <= time < period.end
        )
        granted = sum(own) if is_longest else 0
        start, end = (calendar.local(edge // SECOND).date() for edge in (period.start, period.end))
        overage = max(0, period.used - period.included - granted)
        statements.append(Statement(period.unit, start, end, period.included, granted, period.used, overage))
    return statements
