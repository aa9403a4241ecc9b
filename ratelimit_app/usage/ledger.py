"""The database's record of what each quota was charged. The store holds only a fast copy.

Charges are filed under the time at which the store began the count that took them. So a reset voids all
that came before it, in whatever order the workers' writes arrive.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from django.db import connections

from ..core import clock
from ..core.counters import Counter, Reading
from ..core.permit import Permit
from ..models import QuotaReset, QuotaUse
from ..models.usage import usage_database
from .bulk import insert_rows


class Quota(NamedTuple):
    """One subject's count in one window."""

    counter: Counter
    subject: str
    end: int


class Entry(NamedTuple):
    """What charges are summed under."""

    quota: Quota
    began: int


# For each entry: the summed cost, and the least that the store said was used before any of it.
Entries = dict[Entry, list[int]]
# An entry, a cost, and what the store said was used.
Posting = tuple[Entry, int, int]

_IDENTITY = ("subject", "counter", "end", "began")


def postings(permit: Permit) -> Iterator[Posting]:
    """What a released permit paid. A quota that it only read gets a cost of 0, so that it is checked too."""
    charged: dict[tuple[str, str], list[Reading]] = {}
    for reading in permit.readings:
        # With no time, no store answered and the policy failed open. The use is real all the same.
        if reading.charge.counter.is_quota and (reading.taken or not reading.now):
            charged.setdefault((reading.charge.subject, reading.charge.counter.name), []).append(reading)
    for parts in charged.values():
        first = parts[0]
        paid = sum(part.charge.cost for part in parts)
        owed = permit.price(first.charge.counter.policy, paid)
        entry = _entry(first)
        if owed > paid and clock.now() >= entry.quota.end:
            yield _entry(Reading(first.charge)), owed - paid, 0
            owed = paid
        yield entry, owed, first.used
    if not permit.decision.allowed:
        yield from checks(permit.decision.readings)


def checks(readings: Sequence[Reading]) -> Iterator[Posting]:
    for reading in readings:
        if reading.charge.counter.is_quota:
            yield _entry(reading), 0, reading.used


def _entry(reading: Reading) -> Entry:
    counter = reading.charge.counter
    end, began = reading.details
    if not reading.now:
        now = clock.now()
        end, began = counter.windows.holding(now).end, now - now % clock.SECOND
    return Entry(Quota(counter, reading.charge.subject, end), began)


def write(entries: Entries, resets: Sequence[QuotaReset]) -> None:
    costs: dict[tuple[str, str, int, int], int] = defaultdict(int)
    for ((counter, subject, end), began), (cost, _used) in entries.items():
        if cost:
            costs[subject, counter.name, end, began] += cost
    rows = [(*identity, cost) for identity, cost in sorted(costs.items())]  # In order, or writers deadlock.
    if rows:
        insert_rows(connections[usage_database()], QuotaUse, (*_IDENTITY, "used"), rows, adding_to="used")
    QuotaReset.objects.bulk_create(resets)


def rows_of(quotas: Collection[Quota]) -> dict[Quota, dict[int, int]]:
    """For each quota, what was used by the time at which its count began."""
    found: dict[tuple[str, str, int], dict[int, int]] = defaultdict(dict)
    rows = QuotaUse.objects.filter(
        subject__in={quota.subject for quota in quotas}, end__gte=min(quota.end for quota in quotas)
    )
    for subject, counter, end, began, used in rows.values_list(*_IDENTITY, "used"):
        found[subject, counter, end][began] = used
    return {quota: found[quota.subject, quota.counter.name, quota.end] for quota in quotas}


def last_reset(quota: Quota, before: int | None = None) -> int:
    """In microseconds; 0 if there was none."""
    resets = QuotaReset.objects.filter(
        policy=quota.counter.policy.record, counter__in=["", quota.counter.name], subject=quota.subject
    )
    moments = (time * clock.SECOND + part for time, part in resets.values_list("time", "microsecond"))
    return max((moment for moment in moments if before is None or moment < before), default=0)
