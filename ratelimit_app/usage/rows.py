"""From the recorder's buffer to rows of the request log."""

import secrets
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.db import connections

from ..core.verdicts import Verdict
from ..models import PendingBatch, RequestLog
from ..models.fields import MAX_ROUTE
from ..models.usage import Lead, Outcome, usage_database
from .bulk import insert_rows
from .transactions import log_transaction


class Event(NamedTuple):
    """What happened to a use. Those that are alike share their rows."""

    second: int
    route: str
    view: str
    method: str
    status: int
    verdicts: tuple[Verdict, ...]
    is_request: bool = True  # Otherwise it is only a further cost, of a request that was logged earlier.


# How often each event happened, and its summed wait in seconds.
Tally = dict[Event, list[float]]

_COLUMNS = (
    "time", "route", "view", "method", "status", "outcome", "asked", "policy", "subject", "tier",
    "store_failed", "lead", "requests", "cost", "wait_ms", "batch",
)  # fmt: skip
_NO_LEAD, _LEADS_SUBJECT, _LEADS_REQUEST = Lead.values  # Plain numbers are quicker than the members.


def new_batch_id() -> int:
    return secrets.randbits(63)


def write_batch(batch: int, tally: Tally) -> None:
    """Plain SQL, because bulk_create would cost more than deciding the requests did."""
    rows = list(_rows(batch, tally))
    database = connections[usage_database()]
    times = [event.second for event in tally]
    with log_transaction(database):
        PendingBatch.objects.create(id=batch, first=min(times), last=max(times), size=len(rows))
        insert_rows(database, RequestLog, _COLUMNS, rows)


def was_written(batch: int) -> bool:
    """A commit can succeed and still report an error."""
    return RequestLog.objects.filter(batch=batch).exists()


def _rows(batch: int, tally: Tally) -> Iterator[Sequence[int | str]]:
    for (second, route, view, method, status, verdicts, is_request), (count, wait) in tally.items():
        request = (second, route[:MAX_ROUTE], view[:MAX_ROUTE], method, status)
        requests, wait_ms = int(count) if is_request else 0, round(wait * 1000)
        subjects: set[str] = set()
        for outcome, cost, asked, policy, subject, tier, failed in sorted(verdicts, key=_telling_first):
            lead = _NO_LEAD if subject in subjects else _LEADS_SUBJECT if subjects else _LEADS_REQUEST
            subjects.add(subject)
            totals = (requests, cost * int(count), wait_ms)
            yield *request, outcome, asked, policy, subject, tier, failed, lead, *totals, batch


def _telling_first(verdict: Verdict) -> tuple[int, int]:
    return verdict.outcome, -verdict.cost


def is_refusal(event: Event) -> bool:
    refusing = (Outcome.REFUSED, Outcome.SHADOWED, Outcome.BLOCKED)
    return any(verdict.outcome in refusing for verdict in event.verdicts)
