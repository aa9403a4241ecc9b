"""Counters in a SQLite file, exact across the workers of one host."""

import os
import sqlite3
import threading
import time
import weakref
from array import array
from collections.abc import Callable, Sequence
from typing import TypeVar

from ..core import clock
from ..core.counters import Call, Charge, Reading, State
from .base import Answer, Store, StoreError
from .states import perform_on

T = TypeVar("T")

# Every so many writes, the next stretch of keys is cleared of what has expired.
_WRITES_PER_SWEEP = 200
_KEYS_PER_SWEEP = 1000
_SET_UP = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS states (key TEXT PRIMARY KEY, state BLOB, expiry INTEGER) WITHOUT ROWID;
"""
_GET = "SELECT state, expiry FROM states WHERE key = ?"
_PUT = """
    INSERT INTO states VALUES (?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET state = excluded.state, expiry = excluded.expiry
"""


class SQLiteStore(Store):
    """One connection, which the threads of a process take turns at."""

    def __init__(self, path: str, timeout: float, prefix: str = "") -> None:
        self._path, self._timeout, self._prefix = path, timeout, prefix
        self._db: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        self._failed_at = 0.0
        self._writes = 0
        self._swept_to = ""
        _open_stores.add(self)

    def run(self, operation: int, charges: Sequence[Charge]) -> list[Reading]:
        return self._transact(lambda db: self._perform(db, operation, charges))

    def run_many(self, calls: Sequence[Call]) -> Sequence[Answer]:
        try:
            return self._transact(lambda db: [self._perform(db, *call) for call in calls])
        except StoreError as error:
            return [error] * len(calls)

    def get_note(self, name: str) -> bytes | None:
        return self._transact(lambda db: self._note(db, name), "BEGIN")

    def set_note(self, name: str, value: bytes, seconds: int, *, replace: bool = True) -> bool:
        def write(db: sqlite3.Connection) -> bool:
            if not replace and self._note(db, name) is not None:
                return False
            db.execute(_PUT, (self._prefix + name, value, clock.now() + seconds * clock.SECOND))
            return True

        return self._transact(write)

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _note(self, db: sqlite3.Connection, name: str) -> bytes | None:
        row = db.execute(_GET, (self._prefix + name,)).fetchone()
        return row[0] if row and row[1] > clock.now() else None

    def _perform(self, db: sqlite3.Connection, operation: int, charges: Sequence[Charge]) -> list[Reading]:
        now = clock.now()

        def fetch(keys: Sequence[str]) -> list[State | None]:
            rows = (db.execute(_GET, (self._prefix + key,)).fetchone() for key in keys)
            return [array("q", row[0]) if row else None for row in rows]

        readings, writes = perform_on(fetch, operation, charges, now)
        for write in writes:
            if write.state is None:
                db.execute("DELETE FROM states WHERE key = ?", (self._prefix + write.key,))
            else:
                db.execute(_PUT, (self._prefix + write.key, array("q", write.state), write.expiry))
        self._writes += len(writes)
        if self._writes >= _WRITES_PER_SWEEP:
            self._sweep(db, now)
        return readings

    def _sweep(self, db: sqlite3.Connection, now: int) -> None:
        stretch = "SELECT key FROM states WHERE key > ? ORDER BY key LIMIT ?"
        last, size = db.execute(
            f"SELECT max(key), count(*) FROM ({stretch})", (self._swept_to, _KEYS_PER_SWEEP)
        ).fetchone()
        db.execute(
            "DELETE FROM states WHERE key > ? AND key <= ? AND expiry <= ?", (self._swept_to, last, now)
        )
        self._writes, self._swept_to = 0, last if size == _KEYS_PER_SWEEP else ""

    def _transact(self, work: Callable[[sqlite3.Connection], T], begin: str = "BEGIN IMMEDIATE") -> T:
        asked = time.monotonic()
        with self._lock:
            if self._failed_at > asked:
                raise StoreError("the call ahead of this one failed")  # So that their waits do not add up.
            try:
                db = self._begin(begin)
                with db:
                    return work(db)
            except sqlite3.Error as error:
                self._disconnect()
                self._failed_at = time.monotonic()
                raise StoreError(f"{self._path}: {error}") from error

    def _begin(self, begin: str) -> sqlite3.Connection:
        """Wait for the file's lock as long as its holders make progress: a busy file is not an outage."""
        version, deadline = None, 0.0
        while True:
            try:
                db = self._db or self._connect()
                db.execute(begin)
                return db
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
                latest = self._last_write()
                if latest != version:
                    version, deadline = latest, time.monotonic() + self._timeout
                elif time.monotonic() > deadline:
                    raise
                time.sleep(0.0005)

    def _last_write(self) -> int:
        try:
            return os.stat(f"{self._path}-wal").st_mtime_ns
        except OSError:
            return 0

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            db.executescript(_SET_UP)
        except sqlite3.Error:
            db.close()
            raise
        self._db = db
        return db

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
            self._db = None


_open_stores: weakref.WeakSet[SQLiteStore] = weakref.WeakSet()


def _close_before_fork() -> None:
    # A child that inherited an open file would believe that it held the parent's locks.
    for store in list(_open_stores):
        store.close()


if hasattr(os, "register_at_fork"):  # Not on Windows.
    os.register_at_fork(before=_close_before_fork)
