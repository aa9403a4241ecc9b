"""Transactions for the usage tables, with what each database needs."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.db import OperationalError, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

_POLITE_TRIES = 100


@contextmanager
def log_transaction(database: BaseDatabaseWrapper) -> Iterator[None]:
    """For background writes, which must not make the project's own fail."""
    with ExitStack() as stack:
        if database.vendor != "sqlite" or database.in_atomic_block or not _begin_politely(database, stack):
            stack.enter_context(transaction.atomic(database.alias))
        yield


@contextmanager
def roomy_transaction(database: BaseDatabaseWrapper) -> Iterator[None]:
    """For grouping many rows, which PostgreSQL's default of 4 MB would spill to disk."""
    with transaction.atomic(database.alias):
        if database.vendor == "postgresql":
            with database.cursor() as cursor:
                cursor.execute("SELECT set_config('work_mem', '64MB', true), set_config('jit', 'off', true)")
        yield


def _begin_politely(database: Any, stack: ExitStack) -> bool:
    """While a writer waits for SQLite's lock, any transaction that has read fails at once if it writes."""
    with database.cursor() as cursor:
        (patience,) = cursor.execute("PRAGMA busy_timeout").fetchone()
        mode, database.transaction_mode = database.transaction_mode, "EXCLUSIVE"
        cursor.execute("PRAGMA busy_timeout = 0")
        try:
            for _ in range(_POLITE_TRIES):
                with suppress(OperationalError):
                    stack.enter_context(transaction.atomic(database.alias))
                    return True
                time.sleep(0.007)
            return False
        finally:
            database.transaction_mode = mode
            cursor.execute(f"PRAGMA busy_timeout = {patience:d}")
