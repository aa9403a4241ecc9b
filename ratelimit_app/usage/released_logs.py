"""Usage from before the ledger began, which release 1.0.0 recorded only in the log."""

from collections import Counter as Tally
from collections.abc import Collection

from django.db.models import Sum

from ..core import clock
from ..models import Notice, QuotaReset, ReportDay, RequestLog
from ..policies.catalog import Catalog
from ..policies.discovery import all_rules
from . import calendar, ledger
from .ledger import Quota
from .rollups import daily_usage, pending_log

_LEDGER_START = "ledger_start"


def note_ledger_start(second: int) -> None:
    """Rows of the log from this second on are in the ledger too. The earliest worker's word stands."""
    Notice.objects.bulk_create([Notice(kind=_LEDGER_START, time=second)], ignore_conflicts=True)
    Notice.objects.filter(kind=_LEDGER_START, time__gt=second).update(time=second)


def ledger_start() -> int:
    """In seconds; 0 if nothing was logged before it."""
    start = Notice.objects.filter(kind=_LEDGER_START).values_list("time", flat=True).first() or 0
    has_earlier = RequestLog.objects.filter(time__lt=start).exists()
    return start if has_earlier or ReportDay.objects.filter(end__lte=start).exists() else 0


def logged_before(start: int, quotas: Collection[Quota], catalog: Catalog) -> dict[Quota, int]:
    """What each quota was charged before the ledger's start, and since it was last reset."""
    subjects = {quota.subject for quota in quotas}
    were_reset = set(QuotaReset.objects.filter(subject__in=subjects).values_list("policy", "subject"))
    groups: dict[tuple[str, int], list[Quota]] = {}
    for quota in quotas:
        policy, since = quota.counter.policy.record, quota.start // clock.SECOND
        if (policy, quota.subject) in were_reset:
            since = max(since, ledger.last_reset(quota, start * clock.SECOND) // clock.SECOND + 1)
        groups.setdefault((policy, since), []).append(quota)
    found = {}
    for (policy, since), group in groups.items():
        costs = _costs(policy, [quota.subject for quota in group], since, start)
        for quota in group:
            by_tier = costs.get(quota.subject, Tally())
            found[quota] = sum(cost for tier, cost in by_tier.items() if _applied(quota, tier, catalog))
    return found


def _applied(quota: Quota, tier: str, catalog: Catalog) -> bool:
    """Whether requests of that tier were held to this quota."""
    rule = all_rules(catalog.snapshot).get(quota.counter.policy.name)
    tier = catalog.snapshot.saved.tier_records.to_shown(tier)
    counters = catalog.counters(rule, quota.subject, tier) if rule else [quota.counter]
    return quota.counter.counts_requests and any(counter.name == quota.counter.name for counter in counters)


def _costs(policy: str, subjects: list[str], since: int, until: int) -> dict[str, Tally[str]]:
    """By subject and tier. Reports hold whole days, so the part days at either end come from the log."""
    first_day, last_day = calendar.day_of(since - 1)[1], calendar.day_of(until)[0]
    whole_days = {"time__gte": first_day, "time__lt": last_day}
    report_days = ReportDay.objects.values("start")
    sources = (
        daily_usage().filter(time__in=report_days, **whole_days),
        pending_log().filter(**whole_days),
        RequestLog.objects.filter(time__gte=since, time__lt=until).exclude(**whole_days),
    )
    first, *rest = (
        rows.filter(policy=policy, subject__in=subjects)
        .values_list("subject", "tier")
        .annotate(total=Sum("cost"))
        .order_by()
        for rows in sources
    )
    costs: dict[str, Tally[str]] = {}
    for subject, tier, cost in first.union(*rest, all=True):  # One statement, so no roll-up comes between.
        costs.setdefault(subject, Tally())[tier] += int(cost)
    return costs
