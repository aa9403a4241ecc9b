"""Keeps the catalog current from a background thread, so that no request runs a query for it.

An edit leaves rows in Change and a new stamp in the store. The thread watches the stamp, or the table
while the store is down, and reads everything now and then for writes that bypassed the signals.
"""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from .. import models
from ..runtime.complaints import complain
from ..runtime.engine import engine, store
from ..runtime.process import drop_connections
from ..stores.base import StoreError
from . import document
from .catalog import EVERYTHING, Catalog
from .snapshot import Snapshot
from .storage import rows

POLL_SECONDS = 0.3
SWEEP_SECONDS = 30
KEPT_CHANGES = 1000
# Ids can commit out of order, so this many before the last one seen are looked at again.
_OVERLAP = 100
_LONGEST_WAIT = 5
_STEP_SECONDS = 0.03
_STAMP, _COPY = "stamp", "policies"
_NOTE_SECONDS = 30 * 86_400


class Watcher:
    def __init__(self) -> None:
        self.catalog = Catalog()
        self.stale = True  # A request must call catch_up first.
        self._store, self._engine = store(), engine()
        self._seen: set[int] | None = None  # None until the first load.
        self._stamp: bytes | None = None
        self._owes_stamp = False
        self._copied: Snapshot | None = None
        self._sweep: Iterator[None] | None = None
        self._swept_at = time.monotonic()
        self._asked = 1
        self._answered = 0
        self._waited_until = time.monotonic() + _LONGEST_WAIT
        self._closed = False
        self._changed = threading.Condition()
        threading.Thread(target=self._watch, name="ratelimit-policies", daemon=True).start()

    def catch_up(self) -> None:
        """Wait for the first load or for this process's own edit, but not for a database that hangs."""
        with self._changed:
            asked = self._asked
            if self._changed.wait_for(lambda: self._answered >= asked, self._waited_until - time.monotonic()):
                return
        self._use_copy()
        self.stale = False

    def edited(self) -> None:
        with self._changed:
            self.stale = True
            self._asked += 1
            self._waited_until = time.monotonic() + _LONGEST_WAIT
            self._changed.notify_all()
        self._owes_stamp = not renew_stamp()

    def close(self) -> None:
        self._closed = True

    def _watch(self) -> None:
        while not self._closed:
            asked = self._asked
            try:
                self._poll(forced=asked > self._answered)
            except Exception as error:  # Whatever the driver raises, this thread must live.
                complain(
                    "%s could not be read, so the last known ones apply: %s", "Rate limit policies", error
                )
                self._stamp = self._sweep = None
                drop_connections()
                self._use_copy()
            with self._changed:
                self._answered = asked
                if asked == self._asked:
                    self.stale = False
                    self._changed.notify_all()
                    self._changed.wait(POLL_SECONDS)
        drop_connections()

    def _poll(self, forced: bool) -> None:
        if self._owes_stamp:
            self._owes_stamp = not renew_stamp()
        stamp = self._read_stamp()
        if forced or stamp is None or stamp != self._stamp:
            self._read_changes()
            if stamp != self._stamp:
                self._copied = None  # The store may have lost it.
            self._stamp = stamp
        if self._sweep is None and time.monotonic() > self._swept_at + SWEEP_SECONDS:
            self._read_changes()
            self._sweep, self._swept_at, self._copied = self.catalog.read_all(), time.monotonic(), None
        pause_at = time.monotonic() + _STEP_SECONDS
        while self._sweep and time.monotonic() < pause_at:
            if next(self._sweep, True):
                self._sweep = None
        if stamp and self._copied is not self.catalog.snapshot:
            self._leave_copy()
        if stamp and self._sweep is None:
            drop_connections()  # The next query may be half a minute away.

    def _read_stamp(self) -> bytes | None:
        """None when the stamp cannot be relied on."""
        if not self._store.shared.shared or self._store.breaker.down:
            return None
        try:
            stamp = self._store.attempt(_STAMP, lambda notes: notes.get_note(_STAMP))
        except StoreError:
            return None
        if stamp is None:
            renew_stamp()
        return stamp

    def _read_changes(self) -> None:
        changes = rows(models.Change).order_by("-id").values_list("id", "subject")
        last = max(self._seen or [0])
        recent = dict(changes.filter(id__gt=last - _OVERLAP)[:KEPT_CHANGES])
        fresh = {subject for number, subject in recent.items() if number not in (self._seen or ())}
        if self._seen is None or max(recent, default=0) - last >= KEPT_CHANGES - _OVERLAP:
            fresh = {EVERYTHING}
        if fresh:
            if EVERYTHING in fresh:
                self._sweep = None  # What it has read so far is out of date.
            self.catalog.apply(fresh)
            self._engine.forget_refusals()
        self._seen = set(recent)

    def _leave_copy(self) -> None:
        """For workers that start while the database is down."""
        snapshot = self.catalog.snapshot
        text = document.write(snapshot.document).encode()
        with suppress(StoreError):
            self._store.attempt(_COPY, lambda notes: notes.set_note(_COPY, text, _NOTE_SECONDS))
            self._copied = snapshot

    def _use_copy(self) -> None:
        if self._seen is None and not self.catalog.snapshot.rules:
            with suppress(StoreError, document.BadPolicyFile):
                if text := self._store.attempt(_COPY, lambda notes: notes.get_note(_COPY)):
                    self.catalog.snapshot = Snapshot(document.parse(text.decode()))


def renew_stamp() -> bool:
    try:
        return store().attempt(
            _STAMP, lambda notes: notes.set_note(_STAMP, secrets.token_bytes(8), _NOTE_SECONDS)
        )
    except StoreError:
        return False
