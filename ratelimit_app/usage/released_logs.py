"""Usage that release 1.0.0 recorded only in the log.

Most of it is from before the ledger began. The rest is late: its workers were still running beside newer
ones. Their rows are told apart by the batch's id, which since then is negative.
"""

from collections import Counter as Tally
from collections.abc import Collection

from django.db.models import Q, Sum

from ..core import clock
from ..models import Notice, QuotaReset, QuotaUse, ReportDay, RequestLog
from ..policies.access import ALLOW
from ..policies.catalog import Catalog
from ..policies.discovery import all_rules
from . import calendar, ledger
from .ledger import UNSTATED, Quota
from .rollups import daily_usage, hour_of_row, pending_log

_LEDGER_START = "ledger_start"
_BY_RELEASE_1 = Q(batch__gte=0)


def note_ledger_start(second: int) -> None:
    """The first word stands, because what has been brought over was divided at that second."""
    Notice.objects.bulk_create([Notice(kind=_LEDGER_START, time=second)], ignore_conflicts=True)


def ledger_start() -> int:
    """In seconds; 0 if release 1.0.0 left no usage."""
    noted = Notice.objects.filter(kind=_LEDGER_START).values_list("time", flat=True)
    start = noted.first()
    has_earlier_reports = ReportDay.objects.filter(end__lte=start or calendar.now()).exists()
    if not has_earlier_reports and not RequestLog.objects.filter(_BY_RELEASE_1).exists():
        return 0
    if start is None:  # No newer worker has written yet.
        note_ledger_start(calendar.now())
        return noted.get()
    return start


def copy_late_rows(catalog: Catalog, **filters: str) -> None:
    """Into the ledger. It sets sums rather than adding to them, so it is safe to repeat."""
    if not (start := ledger_start()):
        return
    late = RequestLog.objects.filter(_BY_RELEASE_1, time__gte=start, cost__gt=0, **filters)
    hours = late.annotate(hour=hour_of_row(calendar.day_of(start).start))
    rules = {rule.logged_as: rule for rule in all_rules(catalog.snapshot).values()}
    totals: Tally[tuple[Quota, int]] = Tally()
    costs = hours.values_list("policy", "subject", "tier", "hour").annotate(total=Sum("cost")).order_by()
    for policy, subject, tier, hour, cost in costs:
        if policy not in rules or catalog.access_of(subject, None, catalog.network_of(subject)) == ALLOW:
            continue
        moment, tier = hour * clock.SECOND, catalog.snapshot.saved.tier_records.to_shown(tier)
        for counter in catalog.counters(rules[policy], subject, tier):
            if counter.is_quota and counter.counts_requests:
                totals[Quota.at(counter, subject, moment), counter.days.holding(moment).start] += int(cost)
    for (quota, day), used in totals.items():
        row, _is_new = QuotaUse.objects.get_or_create(
            subject=quota.subject,
            counter=quota.counter.name,
            day=day,
            start=quota.start,
            end=quota.end,
            began=_late_mark(start),
            included=UNSTATED,
            defaults={"used": used, "time": 0},
        )
        if row.used < used:  # It is never lowered, or pruning the log would undo it.
            QuotaUse.objects.filter(id=row.id, used__lt=used).update(used=used)


def subjects_since(policy: str, since: int) -> set[str]:
    """Those that release 1.0.0 may have served under a policy from that second on."""
    if not (start := ledger_start()):
        return set()
    days = {
        "policy": policy,
        "time__gte": calendar.day_of(since).start,
        "time__lt": calendar.day_of(start).end,
    }
    late = QuotaUse.objects.filter(began=_late_mark(start), end__gt=since * clock.SECOND)
    sources = (pending_log().filter(**days), daily_usage().filter(**days), late)
    return {subject for rows in sources for subject in rows.values_list("subject", flat=True).distinct()}


def only_logged(quotas: Collection[Quota], catalog: Catalog) -> dict[Quota, int]:
    """What these were charged, given that no later release has charged them."""
    if not (start := ledger_start()):
        return dict.fromkeys(quotas, 0)
    # Reports hold whole days, and outlast the log.
    end_of_first_day = calendar.day_of(start).end
    earlier = logged_before(end_of_first_day, quotas, catalog)
    later_days = QuotaUse.objects.filter(
        subject__in={quota.subject for quota in quotas},
        began=_late_mark(start),
        day__gte=end_of_first_day * clock.SECOND,
    )
    later: Tally[tuple[str, str, int]] = Tally()
    for subject, counter, window_start, used in later_days.values_list("subject", "counter", "start", "used"):
        later[subject, counter, window_start] += used
    return {quota: earlier[quota] + later[quota.subject, quota.counter.name, quota.start] for quota in quotas}


def _late_mark(start: int) -> int:
    """What the ledger's late rows have for the time at which their count began."""
    return start * clock.SECOND - 1


def logged_before(until: int, quotas: Collection[Quota], catalog: Catalog) -> dict[Quota, int]:
    """What each quota was charged before that second, and since it was last reset."""
    subjects = {quota.subject for quota in quotas}
    were_reset = set(QuotaReset.objects.filter(subject__in=subjects).values_list("policy", "subject"))
    groups: dict[tuple[str, int, int], list[Quota]] = {}
    for quota in quotas:
        policy, since = quota.counter.policy.record, quota.start // clock.SECOND
        if (policy, quota.subject) in were_reset:
            since = max(since, ledger.last_reset(quota, quota.end) // clock.SECOND + 1)
        groups.setdefault((policy, since, min(until, quota.end // clock.SECOND)), []).append(quota)
    charged = {}
    for (policy, since, end), group in groups.items():
        costs = _costs(policy, [quota.subject for quota in group], since, end)
        for quota in group:
            by_tier = costs.get(quota.subject, Tally())
            charged[quota] = sum(cost for tier, cost in by_tier.items() if _applied(quota, tier, catalog))
    return charged


def _applied(quota: Quota, tier: str, catalog: Catalog) -> bool:
    """Whether requests of that tier were held to this quota."""
    rule = all_rules(catalog.snapshot).get(quota.counter.policy.name)
    tier = catalog.snapshot.saved.tier_records.to_shown(tier)
    counters = catalog.counters(rule, quota.subject, tier) if rule else [quota.counter]
    return quota.counter.counts_requests and any(counter.name == quota.counter.name for counter in counters)


def _costs(policy: str, subjects: list[str], since: int, until: int) -> dict[str, Tally[str]]:
    """By subject and tier. Reports hold whole days, so the part days at either end come from the log."""
    first_day, last_day = calendar.day_of(since - 1).end, calendar.day_of(until).start
    whole_days = {"time__gte": first_day, "time__lt": last_day}
    report_days = ReportDay.objects.values("start")
    sources = (
        daily_usage().filter(time__in=report_days, **whole_days),
        pending_log().filter(_BY_RELEASE_1, **whole_days),
        RequestLog.objects.filter(_BY_RELEASE_1, time__gte=since, time__lt=until).exclude(**whole_days),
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
