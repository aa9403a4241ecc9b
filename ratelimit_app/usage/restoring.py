"""Puts long quotas back from recorded usage when the store has lost its data."""

from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from django.db.models import QuerySet, Sum

from ..core import clock
from ..core.counters import RESTORE, WITNESS, Call, Charge, Counter
from ..core.engine import Engine
from ..core.error_log import logger
from ..core.periodic import Periodic
from ..core.rates import DAY
from ..core.rules import Rule
from ..models import QuotaReset, RequestLog
from ..models.databases import drop_connections
from ..policies.catalog import Catalog
from ..policies.discovery import all_rules
from ..stores.base import StoreError
from ..stores.failover import Failover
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

    def __init__(self, store: Failover, engine: Engine, catalog: Callable[[], Catalog]) -> None:
        self._store, self._engine, self._catalog = store, engine, catalog
        self._lost: list[str] = []  # The markers that this worker has claimed.
        self.job = Periodic("quotas", self._look)

    def start(self) -> None:
        self.job.start(_LOOK_SECONDS)

    def _look(self) -> float:
        if self._lost:
            try:
                with suppress(StoreError):
                    self._restore()
            finally:
                self._lost = []
                drop_connections()
            return _LOOK_SECONDS
        notes = self._store.shared
        with suppress(StoreError):
            for name in notes.note_on_each_shard(_MARKER):
                with suppress(StoreError):
                    if notes.set_note(name, b"restoring", _CLAIM_SECONDS, replace=False):
                        self._lost.append(name)
        return _LOGS_SETTLE_SECONDS if self._lost else _LOOK_SECONDS

    def _restore(self) -> None:
        if restored := restore(self._store, self._catalog()):
            self._engine.refusals.forget_all()
            logger.warning("The store had lost its data; %d quotas were restored from usage.", restored)
        for name in self._lost:
            if self._store.shared.get_note(name):  # Or it was emptied again meanwhile.
                self._store.shared.set_note(name, b"yes", _MARKER_SECONDS)


def restore(store: Failover, known: Catalog) -> int:
    """Raise each counter to its recorded usage, which is safe to repeat. Returns how many it raised."""
    overridden = defaultdict(set)
    for subject, overrides in known.customers.overrides.rows.copy().items():
        for _, policy_id, *_limit in overrides:
            overridden[policy_id].add(subject)
    calls = [
        Call(RESTORE, [charge])
        for rule in all_rules(known.snapshot).values()
        for charge in _recorded(known, rule, overridden[known.snapshot.policy_ids.get(rule.name)])
    ]
    readings = []
    for start in range(0, len(calls), _PAGE):
        readings += [reading for (reading,) in store.run_many(calls[start : start + _PAGE])]
    if any(reading.store_failed for reading in readings):
        raise StoreError("the store failed while quotas were being restored")
    return sum(reading.taken for reading in readings)


def _is_quota(counter: Counter) -> bool:
    return counter.algorithm.follows_calendar and counter.period.seconds >= DAY and counter.role != WITNESS


def _recorded(known: Catalog, rule: Rule, overridden: Iterable[str]) -> Iterator[Charge]:
    counters = rule.every_counter()
    for subject in overridden:
        if overrides := known.overrides(rule, subject):
            counters += rule.counters("", overrides)
    for name, counter in {counter.name: counter for counter in counters if _is_quota(counter)}.items():
        used: Tally[str] = Tally()
        for subject, tier, cost in _costs(
            rule.name, counter.windows.holding(clock.now()).start // clock.SECOND
        ):
            if any(other.name == name for other in rule.counters(tier, known.overrides(rule, subject))):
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
