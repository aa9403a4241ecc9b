"""The preview on a policy's form: unsaved limits over recorded traffic."""

from collections import defaultdict
from typing import NamedTuple

from django.db.models import QuerySet, Sum

from ..callers.users import names_of
from ..conf import config
from ..core.costs import REQUESTS, Units, amount_of
from ..core.limits import BUCKETS
from ..core.policy import ANONYMOUS, LOGIN_FAILED, Policy
from ..core.rates import DAY
from ..core.terms import Terms
from ..models import RequestLog
from ..models.usage import Outcome
from ..policies.declared import shared_name
from ..policies.descriptions import in_words
from ..policies.discovery import all_rules
from ..policies.request_rules import RequestRule
from ..runtime.limiter import limiter, log_is_readable
from ..simulation.preview import Recorded, refusals, suggestions
from ..usage import calendar
from .notices import when

MAX_ROWS = 50_000
MAX_DAYS = 31
_LISTED = 15


class Logged(NamedTuple):
    """A row of the log, and what happened to its requests at the time."""

    row: Recorded
    outcome: int


class Alike(NamedTuple):
    """What the log's rows for the same requests have in common, whatever their unit."""

    time: int
    subject: str
    view: str
    status: int


def preview(name: str, typed: Policy) -> dict[str, object]:
    """`name` is the policy's name as it is saved."""
    if not log_is_readable():
        return {}
    catalog = limiter().catalog()
    proposed = RequestRule(typed)
    rules = all_rules(catalog.snapshot)
    current = rules.get(name) or rules.get(shared_name(name))

    recorded = RequestLog.objects.filter(
        policy=current.logged_as if current else name, time__gte=calendar.now() - MAX_DAYS * DAY
    )
    logged = _latest_rows(recorded)
    if not logged:
        return {}
    units = _units_paid(recorded, since=logged[0].row.time) if proposed.units else {}
    tiers = catalog.snapshot.saved.tier_records
    refunds_by_status = bool(current and current.policy.count)
    traffic = []
    for row, outcome in logged:
        if catalog.access_of(row.subject, None, catalog.network_of(row.subject)):
            continue  # An allow or deny entry decides for it, whatever the limits.
        was_served = outcome in (Outcome.ALLOWED, Outcome.DELAYED)
        traffic.append(
            row._replace(
                tier=tiers.to_shown(row.tier),
                is_free=was_served and bool(row.asked) and not row.cost and not refunds_by_status,
                units=units.get(Alike(row.time, row.subject, row.view, row.status), ()),
            )
        )
    if not traffic:
        return {}
    current = current or proposed

    def terms(subject: str) -> Terms:
        return Terms(catalog.overrides(current, subject), catalog.renewal_of(subject))

    before = refusals(current, traffic, terms)
    if (typed.cost, typed.costs) != (current.policy.cost, current.policy.costs):
        traffic = [
            row._replace(
                asked=amount_of(proposed.cost_of_view(row.view), REQUESTS),
                cost=row.cost if row.each != row.asked else 0,
            )
            for row in traffic
        ]
    after = refusals(proposed, traffic, terms)

    def most_changed_first(subject: str) -> tuple[int, int, str]:
        return -abs(after[subject] - before[subject]), -after[subject], subject

    worst = sorted(before | after, key=most_changed_first)[:_LISTED]
    names = names_of(worst)
    return {
        "since": when(traffic[0].time),
        "until": when(traffic[-1].time),
        "cut_short": len(logged) == MAX_ROWS,
        "requests": sum(row.requests for row in traffic),
        "subjects": len({row.subject for row in traffic}),
        "before": {"requests": before.total(), "subjects": len(before)},
        "after": {"requests": after.total(), "subjects": len(after)},
        "worst": [(names.get(subject, subject), before[subject], after[subject]) for subject in worst],
        "suggestions": [
            (suggestion, in_words(suggestion.limit), suggestion.limit.algorithm in BUCKETS)
            for suggestion in suggestions(proposed, traffic)
        ],
        "other_requests": any(
            getattr(typed, field) != getattr(current.policy, field)
            for field in ("key", "paths", "views", "exclude", "methods")
        ),
        "has_caps": any(limit.in_flight for limit in typed.limits),
        "only_caps": proposed.limits_only_concurrency,
        "lacks_tiers": bool(proposed.tiers - {ANONYMOUS}) and not current.reads_user,
        "new_units": [unit for unit in proposed.units if unit not in current.units],
        "counts_logins": LOGIN_FAILED in typed.count,
        "partial_log": config().LOG != "all",
    }


def _latest_rows(recorded: QuerySet[RequestLog]) -> list[Logged]:
    """At most MAX_ROWS, the oldest first. Within a second, the refunded come first and the refused last."""
    newest_first = (
        recorded.exclude(outcome=Outcome.STOPPED)
        .filter(requests__gt=0)
        .order_by("-time", "outcome", "-cost")
        .values_list("time", "subject", "tier", "status", "requests", "asked", "cost", "view", "outcome")
    )
    logged = [
        Logged(Recorded(time, subject, tier, status, requests, asked, cost, view), outcome)
        for time, subject, tier, status, requests, asked, cost, view, outcome in newest_first[:MAX_ROWS]
    ]
    logged.reverse()
    return logged


def _units_paid(recorded: QuerySet[RequestLog], since: int) -> dict[Alike, Units]:
    """On average, by the requests that are alike in a second. The log holds each unit in rows of its own."""
    groups = recorded.filter(time__gte=since).values_list("time", "subject", "view", "status", "unit")
    sums = groups.annotate(count=Sum("requests"), paid=Sum("cost")).order_by()
    requests: dict[Alike, int] = {}
    paid_in_units = []
    for time, subject, view, status, unit, count, paid in sums:
        alike = Alike(time, subject, view, status)
        if unit is None:
            requests[alike] = count
        elif unit:
            paid_in_units.append((alike, unit, paid))
    averages: dict[Alike, Units] = defaultdict(tuple)
    for alike, unit, paid in paid_in_units:
        if requests.get(alike):
            averages[alike] += ((unit, int(paid // requests[alike])),)
    return averages
