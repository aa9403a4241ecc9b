"""The one owner of a process's state. It is made on first use, and again after a fork."""

import atexit
import os
import sys
import threading
from functools import cache

from django.utils.module_loading import import_string

from .. import signals
from ..conf import config
from ..core.abandoned import AbandonedWork
from ..core.engine import Engine
from ..core.error_log import logger
from ..models.databases import database_in_memory
from ..policies.inline import InlineSource
from ..policies.known_accounts import AccountMemory
from ..policies.watcher import Watcher
from ..stores.base import Store, StoreError
from ..stores.failover import Failover
from ..usage import metrics, notices
from ..usage.alerts import QuotaAlerts
from ..usage.journal import UsageJournal
from ..usage.recorder import Recorder
from ..usage.restoring import Restorer
from .store import configured_store


class Limiter:
    """The store, the catalog and the log, wired together. It connects to nothing until it is used."""

    def __init__(self) -> None:
        self.has_threads = self.threads_see_database()
        self.watches_signals = False
        self.open_counters()
        source = Watcher(self.store, self._changed) if self.has_threads else InlineSource(self._changed)
        self.source = source
        self.catalog, self.acatalog = source.catalog, source.acatalog

    def threads_see_database(self) -> bool:
        return not database_in_memory()

    def open_store(self) -> Store:
        return configured_store()

    def open_counters(self) -> None:
        self.store = Failover(self.open_store(), self._report_outage)
        self.engine = Engine(self.store, config().MAX_WAITING)
        self.abandoned = AbandonedWork(self.has_threads)
        self.recorder = Recorder(self.has_threads)
        self.accounts = AccountMemory(self.has_threads, lambda subjects: self.source.accounts_saved(subjects))
        self._restorer = None
        if self.has_threads and config().LOG == "all" and self.store.shared.shared:
            self._restorer = Restorer(self.store, self.engine, lambda: self.catalog())
        self.journal = UsageJournal(self.recorder, QuotaAlerts(self.store), self._restorer)

    def close_counters(self) -> None:
        if self._restorer:
            self._restorer.job.stop()
        self.abandoned.close()
        self.accounts.close()
        self.recorder.close()
        self.engine.leases.close()
        self.store.close()

    def _changed(self) -> None:
        self.engine.refusals.forget_all()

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


@atexit.register
def _flush_at_exit() -> None:
    if _current and _current.has_threads:
        flush_log()


def _after_fork() -> None:
    global _current, _lock
    _current, _lock = None, threading.RLock()  # Not closed: its connections are the parent's.
    limiter.cache_clear()


if hasattr(os, "register_at_fork"):  # Not on Windows.
    os.register_at_fork(after_in_child=_after_fork)
