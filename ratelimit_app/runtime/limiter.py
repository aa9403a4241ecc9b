"""The one owner of a process's state. It is made on first use, and again after a fork."""

import os
import sys
import threading
from collections.abc import Collection
from contextlib import suppress
from functools import cache

from django.db import DatabaseError
from django.utils.module_loading import import_string

from .. import signals
from ..conf import config
from ..core import clock
from ..core.abandoned import AbandonedWork
from ..core.engine import Engine
from ..core.error_log import logger
from ..core.refusal_memory import RefusalMemory
from ..models.databases import database_in_memory
from ..policies.catalog import Catalog, Unsaved
from ..policies.discovery import all_rules
from ..policies.inline import InlineSource
from ..policies.known_accounts import AccountMemory
from ..policies.watcher import Watcher
from ..stores.base import Store, StoreError
from ..stores.failover import Failover
from ..usage import ledger, metrics, notices
from ..usage.alerts import QuotaAlerts
from ..usage.availability import LogProbe
from ..usage.journal import UsageJournal
from ..usage.ledger import Quota
from ..usage.recorder import Recorder
from ..usage.restoring import Restorer
from .exits import Exits
from .store import configured_store


class Limiter:
    """The store, the catalog and the log, wired together. It connects to nothing until it is used."""

    def __init__(self) -> None:
        self.has_threads = self.threads_see_database()
        self._unsaved: Unsaved = {}
        self.open_counters()
        self.source: Watcher | InlineSource
        if self.has_threads:
            self.source = Watcher(self.store, self._unsaved, self._changed)
        else:
            self.source = InlineSource(self._unsaved, self._changed)
        self.catalog, self.acatalog = self.source.catalog, self.source.acatalog

    def threads_see_database(self) -> bool:
        return not database_in_memory()

    def open_store(self) -> Store:
        return configured_store()

    def open_counters(self) -> None:
        refusals = RefusalMemory(clock.now)
        self.store = Failover(self.open_store(), self._report_outage, refusals.standing)
        self.engine = Engine(self.store, config().MAX_WAITING, refusals)
        self.abandoned = AbandonedWork(self.has_threads)
        self.restorer = Restorer(self.store, self._last_known)
        self.recorder = Recorder(self.has_threads, exits.watch, self.restorer.check)
        self.log_probe = LogProbe(self.has_threads)
        self._unsaved.clear()
        self.accounts = AccountMemory(
            self.has_threads, self._unsaved, self._accounts_saved, self.follow_renewal
        )
        self.journal = UsageJournal(self.recorder, QuotaAlerts(self.store), self._last_known)

    def follow_renewal(self, subject: str) -> None:
        """Counts at once what was used since the new period's start. The next request adds any rest."""
        catalog = self.catalog()
        tier = catalog.tier_of(subject, self.accounts.caller_behind(catalog, subject)).name
        quotas = [
            Quota.at(counter, subject, clock.now())
            for rule in all_rules(catalog.snapshot).values()
            for counter in catalog.counters(rule, subject, tier)
            if counter.is_quota and counter.period.months
        ]
        if quotas and not self.has_threads:
            self.recorder.flush()
        if quotas and self.log_probe.answers():
            with suppress(DatabaseError):
                self.restorer.bring_up(quotas)
                self.recorder.post(ledger.markers(ledger.in_use(quotas)))

    def close_counters(self) -> None:
        self.log_probe.close()
        self.abandoned.close()
        self.accounts.close()
        self.recorder.close()
        self.engine.leases.close()
        self.store.close()

    def _last_known(self) -> Catalog:
        return self.source.last_known

    def _accounts_saved(self, subjects: Collection[str]) -> None:
        self.source.accounts_saved(subjects)

    def _changed(self, subjects: Collection[str] | None) -> None:
        self.engine.refusals.forget_after_edit(subjects)

    def _report_outage(self, shard: str, error: StoreError | None) -> None:
        name = f"The rate limit store {shard}".strip()
        if error:
            logger.warning("%s is down, so policies follow on_store_failure (%s).", name, error)
            metrics.add("outages", 1)
            self.recorder.notice(notices.STORE_FAILED)
            signals.store_failed.send_robust(Failover, shard=shard, error=error)
        else:
            logger.warning("%s is back.", name)
            signals.store_recovered.send_robust(Failover, shard=shard)


_current: Limiter | None = None
_lock = threading.RLock()


@cache  # The fast path; the lock is for threads that arrive together.
def limiter() -> Limiter:
    global _current
    with _lock:
        if _current is None:
            _current = import_string("ratelimit_app.testing.PrivateLimiter")() if under_test() else Limiter()
        return _current


def existing_limiter() -> Limiter | None:
    return _current


def under_test() -> bool:
    """Whether Django's test runner or pytest-django has set up its environment."""
    # Django has no public way to ask. Its own set-up adds this attribute, and its tear-down removes it.
    test_utils = sys.modules.get("django.test.utils")
    return test_utils is not None and hasattr(test_utils._TestState, "saved_data")


def forget_limiter() -> None:
    """After a change of settings."""
    global _current
    old, _current = _current, None
    limiter.cache_clear()
    config.cache_clear()
    if old:
        old.close_counters()
        old.source.close()


def flush_log(**signal_arguments: object) -> None:
    """Write what this process has recorded, so that its own next query sees it."""
    if _current:
        _current.accounts.flush()
        _current.recorder.flush()


def log_is_readable() -> bool:
    """For pages, which flush the log and then query it, unless its database is down."""
    if _current and not _current.log_probe.answers():
        return False
    flush_log()
    return True


def _save_before_exit() -> None:
    if _current and _current.has_threads:
        _current.recorder.flush_before_exit()
        _current.accounts.flush()


exits = Exits(_save_before_exit)


def _after_fork() -> None:
    global _current, _lock
    _current, _lock = None, threading.RLock()  # Not closed: its connections are the parent's.
    limiter.cache_clear()


if hasattr(os, "register_at_fork"):  # Not on Windows.
    os.register_at_fork(after_in_child=_after_fork)
