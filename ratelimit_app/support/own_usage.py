"""What callers may see of their own limits and usage."""

from typing import Any

from ..conf import config
from ..core.rates import DAY
from ..http.admission import identify
from ..http.bindings import bind_saved
from ..http.decorated import all_rules
from ..http.guard import ledger_of
from ..http.identity import caller, tier_of
from ..http.keys import user_key
from ..policies.declared import declared_policies
from ..policies.source import catalog
from ..usage import calendar
from ..usage.reports import Report
from .standing import Standing, standings

RECENT_DAYS = 30


def usage_of(request: Any) -> dict[str, Any]:
    """The caller's tier, limits and recent usage."""
    _make_free(request)
    known = catalog()
    every, in_code = all_rules(known.snapshot), declared_policies()
    # A decorator's key function cannot be called from here.
    unknowable = {
        name
        for name, rule in every.items()
        if not rule.policy.key and name in in_code and not in_code[name].key
    }
    rules = [
        rule
        for name, rule in sorted(every.items())
        if name not in unknowable and _is_callers_own(rule.policy)
    ]
    claims = [
        (entry.rule, entry.subject, entry.tier)
        for entry in identify(known, request, [bind_saved(rule) for rule in rules])
        # Leave out a policy whose header was not sent.
        if not (entry.subject.startswith("ip:") and any(":" in key for key in entry.rule.policy.key))
    ]
    since, _ = calendar.day_of(calendar.now() - (RECENT_DAYS - 1) * DAY)
    # Not for header keys: a caller could send anybody's value.
    own = {user_key(request)} | {
        subject for _, subject, _ in claims if subject.partition(":")[0] in config().KEYS
    }
    recent = {
        (subject, row["policy"]): row
        for subject in own
        for row in Report(since=since, subject=subject).rows("policy")
    }
    return {
        "tier": tier_of(request, caller(request), known) or None,
        "since": calendar.local(since).date().isoformat(),
        "policies": [
            _describe(
                standing,
                recent.get((standing.subject, standing.rule.name), {}) if standing.subject in own else None,
            )
            for standing in standings(known, claims)
            # The names of views that the caller has not used are none of their business.
            if standing.rule.name in known.snapshot.rules or any(gauge.used for gauge in standing.gauges)
        ],
    }


def _make_free(request: Any) -> None:
    """Except for policies that name this very view, which is how an operator limits it."""
    if ledger := ledger_of(request):
        view = request.resolver_match.view_name
        ledger.true_costs |= {one.rule.name: 0 for one in ledger.entries if view not in one.rule.policy.views}
        ledger.later = tuple(one for one in ledger.take_later(request) if view in one.rule.policy.views)


def _is_callers_own(policy: Any) -> bool:
    return policy.mode == "enforce" and not any(
        key == "global" or key.startswith(("get:", "post:")) for key in policy.key
    )


def _describe(standing: Standing, recent: dict[str, int] | None) -> dict[str, Any]:
    limits = [
        {
            "rate": gauge.limit.rate.text if gauge.limit.rate else None,
            "algorithm": gauge.limit.algorithm,
            "limit": gauge.capacity,
            "remaining": None if standing.store_failed else gauge.remaining,
            "reset": gauge.reset,
        }
        for gauge in standing.gauges
    ]
    totals = (
        None if recent is None else {name: recent.get(name, 0) for name in ("allowed", "refused", "cost")}
    )
    return {
        "policy": standing.rule.name,
        "limits": limits,
        "penalty_until": standing.penalty_until,
        "usage": totals,
    }
