"""Per-process state: made on first use, and again after a fork or a change of settings."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

from django.db import connections

from ..conf import config

T = TypeVar("T")

_made: dict[Any, Any] = {}  # By getter.
_getters: list[Any] = [config]
_lock = threading.RLock()


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    @cache  # The fast path; the lock is for threads that arrive together.
    def get() -> T:
        with _lock:
            if get not in _made:
                _made[get] = make()
            return cast(T, _made[get])

    _getters.append(get)
    return get


def existing(getter: Callable[[], T]) -> T | None:
    """What the getter has made, without making it."""
    return _made.get(getter)


def start_afresh(*getters: Any) -> None:
    """Close and forget what these getters have made, or what all have."""
    for getter in getters or _getters:
        thing = _made.pop(getter, None)
        getter.cache_clear()
        if hasattr(thing, "close"):
            thing.close()


def under_test() -> bool:
    """Whether Django's test runner or pytest-django has set up its environment."""
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")


def database_in_memory() -> bool:
    database: Any = connections["default"]
    return database.vendor == "sqlite" and database.is_in_memory_db()


def threads_see_database() -> bool:
    """A test's transaction, or a database in memory, is hidden from background threads."""
    return not under_test() and not database_in_memory()


def drop_connections() -> None:
    """Close a background thread's database connections; its next query opens new ones."""
    with suppress(Exception):  # They may be broken already.
        connections.close_all()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _made.clear()  # Not closed: the connections are the parent's.
    start_afresh()


if hasattr(os, "register_at_fork"):  # Not on Windows.
    os.register_at_fork(after_in_child=_after_fork)
