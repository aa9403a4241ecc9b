"""From the recorder's buffer to rows of the request log."""

from collections.abc import Sequence

from django.db import connections

from ..core.policy import TRIAL_LOG
from ..core.values import Value
from ..core.verdicts import Verdict
from ..models import PendingBatch, RequestLog
from ..models.fields import MAX_ROUTE
from ..models.usage import Lead, Outcome, usage_database
from .bulk import Row, insert_rows


class Event(Value, frozen=True):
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
    "time", "route", "view", "method", "status",
    "outcome", "asked", "policy", "subject", "tier", "store_failed",
    "lead", "requests", "cost", "wait_ms", "batch", "unit",
)  # fmt: skip
_NO_LEAD, _LEADS_SUBJECT, _LEADS_REQUEST = Lead.values  # Plain numbers are quicker than the members.


def write_rows(batch: int, tally: Tally) -> None:
    """Plain SQL, because bulk_create would cost more than deciding the requests did."""
    rows = _rows(batch, tally)
    times = [event.second for event in tally]
    database, extent = connections[usage_database()], (batch, min(times), max(times), len(rows))
    insert_rows(database, PendingBatch, ("id", "first", "last", "size"), [extent])
    insert_rows(database, RequestLog, _COLUMNS, rows)


def _rows(batch: int, tally: Tally) -> list[Row]:
    rows: list[Row] = []
    for event, (count, wait) in tally.items():
        times, wait_ms = int(count), round(wait * 1000)
        for lead, verdict in _with_leads(event.verdicts):
            requests = times if event.is_request else 0
            rows.append(_row(event, verdict, lead, requests, verdict.cost * times, wait_ms, batch, None))
        for unit, paying in _by_unit(event.verdicts).items():
            for lead, verdict in _with_leads(paying):
                rows.append(_row(event, verdict, lead, 0, verdict.cost * times, 0, batch, unit))
    return rows


def _row(
    event: Event,
    verdict: Verdict,
    lead: int,
    requests: int,
    cost: int,
    wait_ms: int,
    batch: int,
    unit: str | None,
) -> Row:
    status = event.status if 0 <= event.status < 1000 else 500
    return (
        event.second, event.route[:MAX_ROUTE], event.view[:MAX_ROUTE], event.method, status,
        verdict.outcome, verdict.asked, verdict.policy, verdict.subject, verdict.tier, verdict.store_failed,
        lead, requests, cost, wait_ms, batch, unit,
    )  # fmt: skip


def _with_leads(verdicts: Sequence[Verdict]) -> list[tuple[int, Verdict]]:
    """The most telling verdict speaks for the request, and the most telling of each subject for it."""
    if len(verdicts) == 1:
        return [(_LEADS_REQUEST, verdicts[0])]
    found: list[tuple[int, Verdict]] = []
    subjects: set[str] = set()
    for verdict in sorted(verdicts, key=_telling_first):
        if verdict.subject in subjects:
            found.append((_NO_LEAD, verdict))
        else:
            found.append((_LEADS_SUBJECT if subjects else _LEADS_REQUEST, verdict))
        subjects.add(verdict.subject)
    return found


def _by_unit(verdicts: Sequence[Verdict]) -> dict[str, list[Verdict]]:
    found: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        for unit, cost, asked in verdict.units:
            if cost:
                found.setdefault(unit, []).append(verdict.replace(cost=cost, asked=asked))
    return found


def _telling_first(verdict: Verdict) -> tuple[bool, int, int]:
    """A trial never speaks for a request."""
    return verdict.policy.startswith(TRIAL_LOG), verdict.outcome, -verdict.cost


def is_refusal(event: Event) -> bool:
    refusing = (Outcome.REFUSED, Outcome.SHADOWED, Outcome.BLOCKED)
    return any(verdict.outcome in refusing for verdict in event.verdicts)
