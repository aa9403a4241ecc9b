"""For a project's own tests: set policies, move the clock, reset counters."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from . import models
from .core import clock
from .core.policy import ANONYMOUS
from .http.closing import test_streams
from .policies import document, storage
from .runtime.complaints import forget_complaints
from .runtime.engine import engine, store
from .runtime.process import start_afresh, under_test
from .usage import recorder

__all__ = ["RateLimitTestMixin", "advance", "flush_log", "freeze", "policies", "reset_all"]

flush_log = recorder.flush


def policies(toml: str) -> ExitStack:
    """Replace the saved policies with a policy file's. In a `with` block, the old ones return afterwards."""
    before, _ = storage.load()
    _save(document.parse(toml))
    undo = ExitStack()
    undo.callback(_remove_tiers_but, before)
    undo.callback(_save, before)
    return undo


def _remove_tiers_but(wanted: document.Document) -> None:
    added = storage.rows(models.Tier).exclude(name__in=[ANONYMOUS, *wanted.tiers])
    storage.rows(models.TierAssignment).filter(tier__in=added).delete()
    added.delete()


def _save(wanted: document.Document) -> None:
    storage.save(wanted)
    storage.rows(models.Policy).exclude(name__in=wanted.policies).delete()


def advance(seconds: float) -> None:
    """Move the limiter's clock, and the store's with it."""
    if not isinstance(clock.injected, _TestClock):
        clock.injected = _TestClock()
    clock.injected.shift += round(seconds * clock.SECOND)


@dataclass
class _TestClock:
    running: bool = True
    shift: int = 0

    def __call__(self) -> int:
        return self.shift + (time.time_ns() // 1000 if self.running else 0)


def freeze(at: datetime | float | None = None) -> None:
    """Stop the clock, now or at a given time; only `advance` moves it."""
    seconds = at.timestamp() if isinstance(at, datetime) else at
    moment = clock.now() if seconds is None else round(seconds * clock.SECOND)
    clock.injected = _TestClock(running=False, shift=moment)


def reset_all() -> None:
    """Fresh counters, an empty log buffer and the real clock."""
    if not under_test():
        raise RuntimeError("reset_all() works only under Django's test runner or pytest-django.")
    clock.injected = None
    test_streams.clear()
    forget_complaints()
    start_afresh(store, engine, recorder.recorder)


class RateLimitTestMixin:
    """Gives each test of a TestCase fresh, private counters."""

    def run(self, result: Any = None) -> Any:
        reset_all()
        try:
            return super().run(result)  # type: ignore[misc]
        finally:
            reset_all()
