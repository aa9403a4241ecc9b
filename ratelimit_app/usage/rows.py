"""From the recorder's buffer to rows of the request log."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.db import connections

from ..core.policy import TRIAL_LOG
from ..core.verdicts import Verdict
from ..models import PendingBatch, RequestLog
from ..models.fields import MAX_ROUTE
from ..models.usage import Lead, Outcome, usage_database
from .bulk import Row, insert_rows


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
    "store_failed", "lead", "requests", "cost", "wait_ms", "batch", "unit",
)  # fmt: skip
_NO_LEAD, _LEADS_SUBJECT, _LEADS_REQUEST = Lead.values  # Plain numbers are quicker than the members.


def write_rows(batch: int, tally: Tally) -> None:
    """Plain SQL, because bulk_create would cost more than deciding the requests did."""
    rows = list(_rows(batch, tally))
    times = [event.second for event in tally]
    PendingBatch.objects.create(id=batch, first=min(times), last=max(times), size=len(rows))
    insert_rows(connections[usage_database()], RequestLog, _COLUMNS, rows)


def _rows(batch: int, tally: Tally) -> Iterator[Row]:
    for (second, route, view, method, status, verdicts, is_request), (count, wait) in tally.items():
        request = (second, route[:MAX_ROUTE], view[:MAX_ROUTE], method, status if 0 <= status < 1000 else 500)
        requests, wait_ms = int(count) if is_request else 0, round(wait * 1000)
        has_units = False
        for lead, (outcome, cost, asked, policy, subject, tier, failed, units) in _led(verdicts):
            totals = (requests, cost * int(count), wait_ms)
            yield *request, outcome, asked, policy, subject, tier, failed, lead, *totals, batch, None
            has_units = has_units or bool(units)
        for unit, paying in _by_unit(verdicts).items() if has_units else ():
            for lead, (outcome, cost, asked, policy, subject, tier, failed, _units) in _led(paying):
                yield (
                    *request,
                    outcome,
                    asked,
                    policy,
                    subject,
                    tier,
                    failed,
                    lead,
                    0,
                    cost * int(count),
                    0,
                    batch,
                    unit,
                )


def _led(verdicts: Sequence[Verdict]) -> Iterator[tuple[int, Verdict]]:
    subjects: set[str] = set()
    for verdict in sorted(verdicts, key=_telling_first) if len(verdicts) > 1 else verdicts:
        yield (
            _NO_LEAD if verdict.subject in subjects else _LEADS_SUBJECT if subjects else _LEADS_REQUEST,
            verdict,
        )
        subjects.add(verdict.subject)


def _by_unit(verdicts: Sequence[Verdict]) -> dict[str, list[Verdict]]:
    found: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        for unit, cost, asked in verdict.units:
            if cost:
                found.setdefault(unit, []).append(verdict._replace(cost=cost, asked=asked))
    return found


def _telling_first(verdict: Verdict) -> tuple[bool, int, int]:
    """A trial never speaks for a request."""
    return verdict.policy.startswith(TRIAL_LOG), verdict.outcome, -verdict.cost


def is_refusal(event: Event) -> bool:
    refusing = (Outcome.REFUSED, Outcome.SHADOWED, Outcome.BLOCKED)
    return any(verdict.outcome in refusing for verdict in event.verdicts)
