"""Puts long quotas back from recorded usage when the store has lost its data."""

import threading
from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from django.db.models import QuerySet, Sum

from ..conf import config
from ..core import clock
from ..core.counters import RESTORE, Charge, Counter
from ..core.rates import DAY
from ..core.rules import Rule
from ..models import QuotaReset, RequestLog
from ..policies.catalog import Catalog
from ..policies.snapshot import Snapshot
from ..policies.source import catalog
from ..runtime.complaints import complain, logger
from ..runtime.engine import engine, store
from ..runtime.process import drop_connections, threads_see_database
from ..stores.base import StoreError
from . import calendar
from .rollups import daily_usage, pending_log

_MARKER = "intact"
_LOOK_SECONDS = 5
_LOGS_SETTLE_SECONDS = 3
_CLAIM_SECONDS = 30  # If the worker that took the job dies, another takes it after this long.
_MARKER_SECONDS = 400 * DAY
_PAGE = 200


class Restorer:
    """Each shard holds a marker. The worker that finds one gone, and sets it first, restores."""

    def __init__(self, all_rules: Callable[[Snapshot], dict[str, Rule]]) -> None:
        self._all_rules = all_rules
        self._closed = threading.Event()
        if threads_see_database() and config().LOG == "all" and store().shared.shared:
            threading.Thread(target=self._keep_looking, name="ratelimit-quotas", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _keep_looking(self) -> None:
        while not self._closed.wait(_LOOK_SECONDS):
            try:
                with suppress(StoreError):
                    self._look()
            except Exception as error:  # Whatever the database driver raises.
                complain("%s could not be restored and will be tried again: %s", "Quotas", error)
            drop_connections()

    def _look(self) -> None:
        notes = store().shared
        lost = []
        for name in notes.note_on_each_shard(_MARKER):
            with suppress(StoreError):
                if notes.set_note(name, b"restoring", _CLAIM_SECONDS, replace=False):
                    lost.append(name)
        if lost and not self._closed.wait(_LOGS_SETTLE_SECONDS):
            if restored := restore(catalog(), self._all_rules(catalog().snapshot).values()):
                logger.warning("The store had lost its data; %d quotas were restored from usage.", restored)
            for name in lost:
                if notes.get_note(name):  # Or it was emptied again meanwhile.
                    notes.set_note(name, b"yes", _MARKER_SECONDS)


def restore(known: Catalog, rules: Iterable[Rule]) -> int:
    """Raise each counter to its recorded usage, which is safe to repeat. Returns how many it raised."""
    overridden = defaultdict(set)
    for subject, overrides in known.customers.overrides.rows.copy().items():
        for _, policy_id, *_limit in overrides:
            overridden[policy_id].add(subject)
    calls = [
        (RESTORE, [charge])
        for rule in rules
        for charge in _recorded(known, rule, overridden[known.snapshot.policy_ids.get(rule.name)])
    ]
    for start in range(0, len(calls), _PAGE):
        store().run_many(calls[start : start + _PAGE])
    engine().forget_refusals()
    if any(charges[0].store_failed for _, charges in calls):
        raise StoreError("the store failed while quotas were being restored")
    return sum(charges[0].taken for _, charges in calls)


def _is_quota(counter: Counter) -> bool:
    return counter.kind == "fixed_window" and counter.period.seconds >= DAY


def _recorded(known: Catalog, rule: Rule, overridden: Iterable[str]) -> Iterator[Charge]:
    counters = rule.every_counter()
    for subject in overridden:
        if overrides := known.overrides(rule, subject):
            counters += rule.counters("", overrides)
    for name, counter in {counter.name: counter for counter in counters if _is_quota(counter)}.items():
        used: Tally[str] = Tally()
        for subject, tier, cost in _costs(rule.name, counter.window(clock.now())[0] // clock.SECOND):
            if any(other.name == name for other in known.counters(rule, subject, tier)):
                used[subject] += cost
        yield from (
            Charge(counter, subject, cost, counter.room) for subject, cost in used.items() if cost > 0
        )


def _costs(policy: str, since: int) -> Iterator[tuple[str, str, int]]:
    resets = dict(
        QuotaReset.objects.filter(policy=policy, time__gte=since)
        .order_by("time")
        .values_list("subject", "time")
    )
    yield from (row for row in _summed(policy, time__gte=since) if row[0] not in resets)
    for subject, reset_at in resets.items():
        # Reports hold whole days, so the rest of the reset's own day comes from the log.
        _, next_day = calendar.day_of(reset_at)
        that_day = RequestLog.objects.filter(subject=subject, time__gt=reset_at, time__lt=next_day)
        yield from _by_subject(that_day.filter(policy=policy))
        yield from _summed(policy, subject=subject, time__gte=next_day)


def _summed(policy: str, **filters: Any) -> QuerySet[Any]:
    reports, logs = (
        _by_subject(rows.filter(policy=policy, **filters))
        for rows in (daily_usage(filters.get("subject", "")), pending_log())
    )
    return reports.union(logs, all=True)


def _by_subject(usage: QuerySet[Any]) -> QuerySet[Any]:
    return usage.values_list("subject", "tier").annotate(total=Sum("cost")).order_by()
