"""For a project's own tests: set policies, move the clock, reset counters."""

import gc
import secrets
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from io import BytesIO
from pathlib import Path
from unittest import TestResult

from . import models
from .core import clock
from .core.error_log import forget_logged_errors
from .core.policy import ANONYMOUS
from .http.request_permit import RequestPermit, is_guarded
from .policies import document, storage
from .policies.catalog import Catalog
from .policies.rows import rows
from .runtime.limiter import Limiter, existing_limiter, flush_log, limiter, under_test
from .runtime.store import named_store
from .stores.base import Store
from .stores.database import DatabaseStore
from .stores.memory import MemoryStore

__all__ = ["RateLimitTestMixin", "advance", "flush_log", "freeze", "policies", "reset_all"]


class PrivateLimiter(Limiter):
    """The limiter of a test run: its counters are its own, on the test's clock, and no thread queries."""

    def __init__(self) -> None:
        super().__init__()
        self.catalog, self.acatalog = self._catalog, self._acatalog

    def threads_see_database(self) -> bool:
        return False  # A test's transaction is hidden from them.

    def open_store(self) -> Store:
        store = named_store(f"ratelimit:test-{secrets.token_hex(8)}:") or MemoryStore()
        if isinstance(store, DatabaseStore):  # Its connection would outlast the test's database.
            store = MemoryStore()
        store.clock = clock.now
        return store

    def _catalog(self) -> Catalog:
        self._finish_dropped_streams()
        return self.source.catalog()

    async def _acatalog(self) -> Catalog:
        self._finish_dropped_streams()
        return await self.source.acatalog()

    def _finish_dropped_streams(self) -> None:
        """Django's test client, unlike a server, never closes a stream that the test does not read."""
        if any(
            isinstance(one, RequestPermit) and not is_guarded(one.request)
            for one in self.engine.leases.holders()
        ):
            gc.collect()
        self.abandoned.finish_due()


def policies(toml: str | Path) -> ExitStack:
    """Replace the saved policies with a policy file, or its text. In a `with` block, the old ones return."""
    content = toml.read_bytes() if isinstance(toml, Path) else toml.encode()
    before, _ = storage.load()
    _save(document.read(BytesIO(content)))
    undo = ExitStack()
    undo.callback(_remove_tiers_but, before)
    undo.callback(_save, before)
    return undo


def _remove_tiers_but(wanted: document.Document) -> None:
    added = rows(models.Tier).exclude(name__in=[ANONYMOUS, *wanted.tiers])
    rows(models.TierAssignment).filter(tier__in=added).delete()
    added.delete()


def _save(wanted: document.Document) -> None:
    storage.save(wanted)
    rows(models.Policy).exclude(name__in=wanted.policies).delete()


@dataclass
class _TestClock:
    """Nanoseconds, as the real clock gives them."""

    running: bool = True
    shift: int = 0

    def __call__(self) -> int:
        return self.shift + (time.time_ns() if self.running else 0)


def _nanoseconds(seconds: float) -> int:
    return round(seconds * clock.SECOND) * 1000


def _use(test_clock: _TestClock) -> _TestClock:
    clock.nanoseconds = test_clock
    if not under_test():  # In a script or a shell, the limiter is the project's real one.
        limiter().store.shared.clock = clock.now
    return test_clock


def advance(seconds: float) -> None:
    """Move the limiter's clock, and the store's with it."""
    current = clock.nanoseconds
    test_clock = current if isinstance(current, _TestClock) else _use(_TestClock())
    test_clock.shift += _nanoseconds(seconds)


def freeze(at: datetime | float | None = None) -> None:
    """Stop the clock, now or at a given time; only `advance` moves it."""
    seconds = at.timestamp() if isinstance(at, datetime) else at
    _use(_TestClock(running=False, shift=clock.nanoseconds() if seconds is None else _nanoseconds(seconds)))


def reset_all() -> None:
    """Fresh counters, an empty log buffer and the real clock."""
    if not under_test():
        raise RuntimeError("reset_all() works only under Django's test runner or pytest-django.")
    clock.nanoseconds = time.time_ns
    forget_logged_errors()
    if private := existing_limiter():
        if private.recorder.has_written:
            with suppress(Exception):  # The test may have no database by now, and then has no rows either.
                models.QuotaUse.objects.all().delete()  # Or they would be restored.
        private.close_counters()
        private.open_counters()


class RateLimitTestMixin:
    """Gives each test of a TestCase fresh, private counters."""

    def run(self, result: TestResult | None = None) -> TestResult | None:
        reset_all()
        try:
            return super().run(result)  # type: ignore[misc]
        finally:
            reset_all()
