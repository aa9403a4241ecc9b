"""The preview on a policy's form: unsaved limits over recorded traffic."""

from collections import defaultdict
from typing import Any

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


def preview(name: str, typed: Policy) -> dict[str, Any]:
    """`name` is the policy's name as it is saved."""
    if not log_is_readable():
        return {}
    known, proposed = limiter().catalog(), RequestRule(typed)

    current = all_rules(known.snapshot).get(name) or all_rules(known.snapshot).get(shared_name(name))

    def has_entry(subject: str) -> bool:
        return bool(known.access_of(subject, None, known.network_of(subject)))

    recorded = RequestLog.objects.filter(
        policy=current.logged_as if current else name, time__gte=calendar.now() - MAX_DAYS * DAY
    )
    rows = (
        recorded.exclude(outcome=Outcome.STOPPED)
        .filter(requests__gt=0)
        .order_by("-time", "outcome", "-cost")
        .values_list(*Recorded._fields[:-2], "outcome")
    )
    # Reversed, so that within a second the refunded come first and the refused last.
    newest = list(rows[:MAX_ROWS])
    tiers, refunds_by_status = known.snapshot.saved.tier_records, bool(current and current.policy.count)
    traffic, units = [], _units_paid(recorded, newest[-1][0]) if newest and proposed.units else {}
    for *columns, outcome in reversed(newest):
        row = Recorded(*columns)
        is_free = outcome in (Outcome.ALLOWED, Outcome.DELAYED) and not row.cost and not refunds_by_status
        row = row._replace(units=units.get((row.time, row.subject, row.view, row.status), ()))
        if not has_entry(row.subject):
            traffic.append(row._replace(tier=tiers.to_shown(row.tier), is_free=is_free and bool(row.asked)))
    if not traffic:
        return {}
    current = current or proposed

    def terms(subject: str) -> Terms:
        return Terms(known.overrides(current, subject), known.renewal_of(subject))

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
    worst = sorted(
        before | after, key=lambda subject: (-abs(after[subject] - before[subject]), -after[subject], subject)
    )[:_LISTED]
    names = names_of(worst)
    return {
        "since": when(traffic[0].time),
        "until": when(traffic[-1].time),
        "cut_short": len(newest) == MAX_ROWS,
        "requests": sum(row.requests for row in traffic),
        "subjects": len({row.subject for row in traffic}),
        "before": {"requests": before.total(), "subjects": len(before)},
        "after": {"requests": after.total(), "subjects": len(after)},
        "worst": [(names.get(subject, subject), before[subject], after[subject]) for subject in worst],
        "suggestions": [
            (found, in_words(found.limit), found.limit.algorithm in BUCKETS)
            for found in suggestions(proposed, traffic)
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


def _units_paid(recorded: QuerySet[RequestLog], since: int) -> dict[tuple[int, str, str, int], Units]:
    """On average, by the requests that are alike in a second. The log holds each unit in rows of its own."""
    alike = recorded.filter(time__gte=since).values_list("time", "subject", "view", "status", "unit")
    sums = {tuple(row[:5]): row[5:] for row in alike.annotate(n=Sum("requests"), paid=Sum("cost")).order_by()}
    found: dict[Any, Units] = defaultdict(tuple)
    for (*which, unit), (_none, paid) in sums.items():
        requests, _cost = sums.get((*which, None), (0, 0))
        if unit and requests:
            found[tuple(which)] += ((unit, int(paid // requests)),)
    return found
