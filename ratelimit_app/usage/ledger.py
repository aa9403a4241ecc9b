"""The database's record of what each quota was charged. The store holds only a fast copy.

Charges are filed by day, so that a period can be given another start. They are also filed under the time at
which the store began the count that took them, so a reset voids all that came before it, in whatever order
the workers' writes arrive.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from django.db import connections

from ..core import clock
from ..core.counters import Counter, Reading
from ..core.uses import Use
from ..core.values import Value
from ..models import QuotaReset, QuotaUse
from ..models.usage import usage_database
from .bulk import insert_rows

OPENING = -1  # Stands for when a count began, in the row that holds what was logged before the ledger.
MARKER = 0  # The same, in a row of no cost that only says what period a subject is in.
UNSTATED = -1  # Stands for what is included, in the rows of openings and trials, which make no statement.


class Quota(Value, frozen=True):
    """One subject's count in one window."""

    counter: Counter
    subject: str
    start: int
    end: int

    @classmethod
    def at(cls, counter: Counter, subject: str, moment: int) -> "Quota":
        return cls(counter, subject, *counter.windows.holding(moment))


class Entry(Value, frozen=True):
    """What charges are summed under."""

    quota: Quota
    day: int
    began: int


class Posting(Value, frozen=True):
    """A cost, or None for a quota that was only seen; and what the store said was used before."""

    entry: Entry
    cost: int | None
    used: int
    admitted_at: int = 0  # The terms of a long stream are those of its start; 0 for now.


class Sums:
    """The totals of one entry's postings."""

    __slots__ = ("cost", "least_used", "time")

    def __init__(self, least_used: int) -> None:
        self.cost, self.least_used = 0, least_used
        self.time = 0  # Of the last that had a cost; 0 if none did.


Entries = dict[Entry, Sums]
_IDENTITY = ("subject", "counter", "day", "start", "end", "began", "included")


def postings(use: Use, ended_at: int) -> Iterator[Posting]:
    """What a use paid, and what it saw of the quotas that refused it."""
    charged: dict[tuple[str, str], list[Reading]] = {}
    for reading in use.readings:
        # With no time, no store answered and the policy failed open. The use is real all the same.
        if reading.charge.counter.is_quota and (reading.taken or not reading.now):
            charged.setdefault((reading.charge.subject, reading.charge.counter.name), []).append(reading)
    for parts in charged.values():
        first, counter = parts[0], parts[0].charge.counter
        paid = first.charge.cost if len(parts) == 1 else sum(part.charge.cost for part in parts)
        owed, entry = use.price(counter.policy, paid, counter.unit), entry_of(first, ended_at)
        if owed > paid and ended_at >= entry.quota.end:
            yield Posting(entry_of(Reading(first.charge), ended_at), owed - paid, 0)
            owed = paid
        yield Posting(entry, owed or None, first.used, first.now)
    if not use.decision.allowed and not use.decision.is_recalled:
        yield from checks(use.decision.readings, ended_at)


def checks(readings: Sequence[Reading], now: int) -> Iterator[Posting]:
    for reading in readings:
        if reading.charge.counter.is_quota:
            yield Posting(entry_of(reading, now), None, reading.used)


def markers(quotas: Iterable[Quota]) -> Iterator[Posting]:
    """Rows of no cost, which say that a subject is in these periods."""
    for quota in quotas:
        yield Posting(Entry(quota, quota.start, MARKER), 0, 0)


def entry_of(reading: Reading, own_time: int) -> Entry:
    """`own_time` is this host's, for a reading that no store answered."""
    counter, now = reading.charge.counter, reading.now or own_time
    quota = Quota.at(counter, reading.charge.subject, now)
    _end, began = reading.details
    return Entry(quota, max(quota.start, counter.days.holding(now).start), began if reading.now else now)


def write(entries: Entries, resets: Sequence[QuotaReset] = ()) -> None:
    totals: dict[tuple[str | int, ...], tuple[int, int]] = {}
    for entry, sums in entries.items():
        if sums.time:
            quota, counter = entry.quota, entry.quota.counter
            included = UNSTATED if counter.is_on_trial else counter.amount
            identity = (quota.subject, counter.name, entry.day, quota.start, quota.end, entry.began, included)
            cost, time = totals.get(identity, (0, 0))
            totals[identity] = cost + sums.cost, max(time, sums.time)
    # In order, or writers deadlock.
    rows = [(*identity, *total) for identity, total in sorted(totals.items())]
    if rows:
        columns = (*_IDENTITY, "used", "time")
        insert_rows(connections[usage_database()], QuotaUse, columns, rows, merging=("used", "time"))
    QuotaReset.objects.bulk_create(resets)


def rows_of(quotas: Collection[Quota]) -> dict[Quota, dict[int, int]]:
    """For each quota, what was used on its days, by the time at which the count began.

    In plain SQL, as one statement: each renewal date has its own window, and every worker asks each second.
    """
    by_window: dict[tuple[str, int, int], set[str]] = defaultdict(set)
    for quota in quotas:
        by_window[quota.counter.name, quota.start, quota.end].add(quota.subject)
    database = connections[usage_database()]
    table, end_column = map(database.ops.quote_name, (QuotaUse._meta.db_table, "end"))
    selects, parameters = [], []
    for number, ((name, start, end), subjects) in enumerate(by_window.items()):
        # Another window's opening holds the same days.
        in_window = f"day >= {start:d} AND day < {end:d} AND (began <> {OPENING} OR {end_column} = {end:d})"
        selects.append(
            f"SELECT {number}, subject, began, SUM(used) FROM {table} WHERE {in_window} AND counter = %s "
            f"AND subject IN ({', '.join(['%s'] * len(subjects))}) GROUP BY subject, began"
        )
        parameters += [name, *subjects]
    windows = list(by_window)
    usage: dict[tuple[str, int, int, str], dict[int, int]] = defaultdict(dict)
    with database.cursor() as cursor:
        cursor.execute(" UNION ALL ".join(selects), parameters)
        for number, subject, began, used in cursor.fetchall():
            usage[*windows[number], subject][began] = int(used)
    return {quota: usage[quota.counter.name, quota.start, quota.end, quota.subject] for quota in quotas}


def in_use(quotas: Iterable[Quota]) -> list[Quota]:
    """Those whose subjects have used a period that reaches into theirs."""
    rows = QuotaUse.objects.all()
    return [
        quota
        for quota in quotas
        if rows.filter(subject=quota.subject, counter=quota.counter.name, end__gt=quota.start).exists()
    ]


def last_reset(quota: Quota, before: int | None = None) -> int:
    """In microseconds; 0 if there was none."""
    resets = QuotaReset.objects.filter(
        policy=quota.counter.policy.record, counter__in=["", quota.counter.name], subject=quota.subject
    )
    moments = (time * clock.SECOND + part for time, part in resets.values_list("time", "microsecond"))
    return max((moment for moment in moments if before is None or moment < before), default=0)
