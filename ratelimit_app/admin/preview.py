"""The preview on a policy's form: unsaved limits over recorded traffic."""

from typing import Any

from ..conf import config
from ..core.limits import BUCKETS
from ..core.policy import LOGIN_FAILED, Policy
from ..core.rates import DAY
from ..http.decorated import all_rules, rule_for
from ..models import RequestLog
from ..policies.people import names_of
from ..policies.source import catalog
from ..policies.words import in_words
from ..simulation.preview import refusals, suggestions
from ..usage import calendar, recorder
from .notices import when

MAX_ROWS = 50_000
MAX_DAYS = 31
_LISTED = 15


def preview(name: str, typed: Policy) -> dict[str, Any]:
    """`name` is the one that the traffic was recorded under."""
    recorder.flush()
    recorded = RequestLog.objects.filter(policy=name, time__gte=calendar.now() - MAX_DAYS * DAY).order_by(
        "-time"
    )
    traffic = list(recorded.values_list("time", "subject", "tier", "asked", "requests", "status")[:MAX_ROWS])[
        ::-1
    ]
    if not traffic:
        return {}
    known, proposed = catalog(), rule_for(typed)
    current = all_rules(known.snapshot).get(name, proposed)

    def overrides(subject: str) -> Any:
        return known.overrides(current, subject) if subject in known.customers.overrides.rows else ()

    before = refusals(current, traffic, overrides)
    if typed.cost != current.policy.cost:
        cost = 1 if typed.cost is None else typed.cost
        traffic = [
            (second, subject, tier, cost, count, status)
            for second, subject, tier, _, count, status in traffic
        ]
    after = refusals(proposed, traffic, overrides)
    worst = sorted(
        before | after, key=lambda subject: (-abs(after[subject] - before[subject]), -after[subject], subject)
    )[:_LISTED]
    names = names_of(worst)
    return {
        "since": when(traffic[0][0]),
        "until": when(traffic[-1][0]),
        "cut_short": len(traffic) == MAX_ROWS,
        "requests": sum(row[4] for row in traffic),
        "subjects": len({row[1] for row in traffic}),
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
        "counts_logins": LOGIN_FAILED in typed.count,
        "partial_log": config().LOG != "all",
    }
