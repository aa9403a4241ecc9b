"""What callers may see of their own limits and usage."""

from django.http import HttpRequest

from ..callers.identity import Visitor
from ..callers.keys import kind_of
from ..core.rates import DAY
from ..core.rules import Claim
from ..http.request_permit import open_permit
from ..http.throttling import make_free
from ..policies.declared import declared_policies
from ..policies.discovery import all_rules
from ..policies.request_rules import RequestRule
from ..runtime.limiter import limiter
from ..usage import calendar
from ..usage.reports import Report
from .standing import Gauge, Standing, standings

RECENT_DAYS = 30


def usage_of(request: HttpRequest) -> dict[str, object]:
    """The caller's tier, limits and recent usage."""
    make_free(request)
    permit = open_permit(request, limiter().catalog())
    catalog = permit.catalog
    rules = [rule for _, rule in sorted(all_rules(catalog.snapshot).items()) if _is_callers_own(rule)]
    visitor = Visitor(request)
    claims = [
        claim
        for claim in permit.claims_of(visitor, rules)
        if not claim.rule.trial_of and not _lacks_its_value(claim)
    ]
    since = calendar.day_of(calendar.now() - (RECENT_DAYS - 1) * DAY).start
    # Not for header keys: a caller could send anybody's value.
    own_subjects = {claim.subject for claim in claims if not _has_sent_key(claim)}
    if not limiter().log_probe.answers():
        own_subjects = set()
    named_keys = tuple(dict.fromkeys(key for rule in rules for key in rule.named_keys))
    caller = visitor.caller(named_keys, reads_user=True)
    named = caller.account if caller else None
    if not named:
        named = next(filter(None, map(visitor.named, named_keys)), None)
    account = visitor.given.get(named or "")
    recent = {}
    for subject in own_subjects:
        for row in Report(since=since, subject=subject).rows("policy"):
            recent[subject, row["policy"]] = row
    entries = {claim.rule.name: "denied" if claim.denied else "exempt" for claim in claims if claim.has_entry}
    tier = catalog.tier_of(named or visitor.user() or visitor.address(), caller)
    policies = []
    for standing in standings(catalog, claims):
        name, subject = standing.rule.name, standing.subject
        # The names of views that the caller has not used are none of their business.
        is_used = (subject, name) in recent or any(gauge.used for gauge in standing.gauges)
        if is_used or name in catalog.snapshot.rules:
            totals = recent.get((subject, name), {}) if subject in own_subjects else None
            policies.append(_describe(standing, totals, entries.get(name)))
    return {
        "tier": tier.name or None,
        "account": account.name if account and account.name else None,
        "since": calendar.local(since).date().isoformat(),
        "policies": policies,
    }


def _is_callers_own(rule: RequestRule) -> bool:
    policy = rule.policy
    if not policy.key and (in_code := declared_policies().get(rule.name)) and not in_code.key:
        return False  # A decorator's key function cannot be called from here.
    return policy.mode == "enforce" and all(kind_of(key).is_callers_own for key in policy.key)


def _lacks_its_value(claim: Claim) -> bool:
    """A header that was not sent."""
    return claim.subject.startswith("ip:") and _has_sent_key(claim)


def _has_sent_key(claim: Claim) -> bool:
    return any(kind_of(key).is_sent for key in claim.rule.policy.key)


def _statement(gauge: Gauge, store_failed: bool) -> dict[str, object]:
    if not gauge.period or not gauge.limit.rate:
        return {}
    start, end = gauge.period
    included = gauge.limit.rate.amount
    return {
        "start": start.isoformat(),
        "end": end.isoformat(),
        "included": included,
        "granted": gauge.granted,
        "used": None if store_failed else gauge.used,
        "overage": None if store_failed else max(0, gauge.used - included - gauge.granted),
    }


def _describe(standing: Standing, recent: dict[str, int] | None, access: str | None) -> dict[str, object]:
    limits = [
        {
            "rate": gauge.limit.rate.text if gauge.limit.rate else None,
            "algorithm": gauge.limit.algorithm,
            "limit": gauge.capacity,
            "remaining": None if standing.store_failed else gauge.remaining,
            "reset": gauge.reset,
            "unit": gauge.limit.unit,
            **_statement(gauge, standing.store_failed),
        }
        for gauge in standing.gauges
        if access != "exempt"
    ]
    if access == "denied":
        limits = [limit | {"remaining": 0} for limit in limits]
    totals = None
    if recent is not None:
        totals = {name: recent.get(name, 0) for name in ("allowed", "refused", "cost")}
    return {
        "policy": standing.rule.name,
        "access": access,
        "limits": limits,
        "penalty_until": standing.penalty_until,
        "usage": totals,
    }
