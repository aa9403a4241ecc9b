"""Keeps the catalog current from a background thread, so that no request runs a query for it.

An edit leaves rows in Change and a new stamp in the store. The thread watches the stamp, or the table
while the store is down, and reads everything now and then for writes that bypassed the signals.
"""

import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress

from asgiref.sync import sync_to_async
from django.db import transaction

from .. import models
from ..core.error_log import log_error
from ..core.periodic import Periodic
from ..models.databases import drop_connections
from ..stores.base import StoreError
from ..stores.failover import Failover
from . import document
from .catalog import EVERYTHING, Catalog
from .snapshot import Snapshot
from .storage import policy_database, rows

POLL_SECONDS = 0.3
SWEEP_SECONDS = 30
KEPT_CHANGES = 1000
# Ids can commit out of order, so this many before the last one seen are looked at again.
_OVERLAP = 100
_MOST_NAMED = 200
_LONGEST_WAIT = 5
_STEP_SECONDS = 0.03
_STAMP, _COPY = "stamp", "policies"
_NOTE_SECONDS = 30 * 86_400


class Watcher:
    """Where requests get the current catalog, and where edits are announced."""

    def __init__(self, store: Failover, on_change: Callable[[], None]) -> None:
        self._store, self._on_change = store, on_change
        self._catalog = Catalog()
        self._job = Periodic("policies", self._watch)
        self._awaited_pass = 1  # Requests wait for it: it is the first, or it reads this process's own edit.
        self._waited_until: float | None = None
        self._uncommitted = threading.local()
        self._seen: set[int] | None = None  # None until the first load.
        self._stamp: bytes | None = None
        self._owes_stamp = False
        self._copied: Snapshot | None = None
        self._sweep: Iterator[None] | None = None
        self._swept_at = time.monotonic()

    def catalog(self) -> Catalog:
        if self._job.finished < self._awaited_pass:
            self._catch_up()
        return self._catalog

    async def acatalog(self) -> Catalog:
        if self._job.finished < self._awaited_pass:
            await sync_to_async(self._catch_up, thread_sensitive=False)()
        return self._catalog

    def announce(self, changes: Iterable[str]) -> None:
        """Tell every worker, once the transaction commits, which subjects (or POLICIES) to read again."""
        vars(self._uncommitted).setdefault("changes", set()).update(changes)
        transaction.on_commit(self._publish, policy_database(), robust=True)

    announce_groups = announce

    def accounts_saved(self, subjects: Collection[str]) -> None:
        """Called in the background, so it reads them itself and makes no request wait."""
        self._catalog.customers.accounts.reload(subjects)
        self._tell_others(subjects)

    def migrated(self) -> None:
        pass  # The thread keeps trying until the tables are there.

    def close(self) -> None:
        self._job.stop()

    def _catch_up(self) -> None:
        """Wait, but not for a database that hangs."""
        self._job.start()
        self._waited_until = self._waited_until or time.monotonic() + _LONGEST_WAIT
        if not self._job.wait_for(self._awaited_pass, self._waited_until - time.monotonic()):
            self._use_copy()
            self._awaited_pass = 0

    def _publish(self) -> None:
        # The first callback of a transaction publishes for all of them.
        changes = vars(self._uncommitted).pop("changes", None)
        if not changes:
            return
        self._tell_others(changes)
        if self._job.is_started:
            self._waited_until = None
            self._awaited_pass = self._job.wake()

    def _tell_others(self, changes: Collection[str]) -> None:
        named = changes if len(changes) <= _MOST_NAMED else [EVERYTHING]
        rows(models.Change).bulk_create(models.Change(subject=subject) for subject in named)
        newest = rows(models.Change).order_by("-id").values_list("id", flat=True)[0]
        rows(models.Change).filter(id__lte=newest - KEPT_CHANGES).delete()
        self._owes_stamp = not self._renew_stamp()

    def _watch(self) -> float:
        try:
            self._poll()
        except Exception as error:  # Whatever the driver raises.
            log_error("%s could not be read, so the last known ones apply: %s", "Rate limit policies", error)
            self._stamp = self._sweep = None
            drop_connections()
            self._use_copy()
        return POLL_SECONDS

    def _poll(self) -> None:
        if self._owes_stamp:
            self._owes_stamp = not self._renew_stamp()
        stamp = self._read_stamp()
        if stamp is None or stamp != self._stamp or self._owes_stamp:
            self._read_changes()
            if stamp != self._stamp:
                self._copied = None  # The store may have lost it.
            self._stamp = stamp
        if self._sweep is None and time.monotonic() > self._swept_at + SWEEP_SECONDS:
            self._read_changes()
            self._sweep, self._swept_at, self._copied = self._catalog.read_all(), time.monotonic(), None
        pause_at = time.monotonic() + _STEP_SECONDS
        while self._sweep and time.monotonic() < pause_at:
            if next(self._sweep, True):
                self._sweep = None
        if stamp and self._copied is not self._catalog.snapshot:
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
            self._renew_stamp()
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
            self._catalog.apply(fresh)
            self._on_change()
        self._seen = set(recent)

    def _leave_copy(self) -> None:
        """For workers that start while the database is down."""
        snapshot = self._catalog.snapshot
        text = document.write(snapshot.document).encode()
        with suppress(StoreError):
            self._store.attempt(_COPY, lambda notes: notes.set_note(_COPY, text, _NOTE_SECONDS))
            self._copied = snapshot

    def _use_copy(self) -> None:
        if self._seen is None and not self._catalog.snapshot.rules:
            with suppress(StoreError, document.BadPolicyFile):
                if text := self._store.attempt(_COPY, lambda notes: notes.get_note(_COPY)):
                    self._catalog.snapshot = Snapshot(document.parse(text.decode()))

    def _renew_stamp(self) -> bool:
        stamp = secrets.token_bytes(8)
        try:
            return self._store.attempt(_STAMP, lambda notes: notes.set_note(_STAMP, stamp, _NOTE_SECONDS))
        except StoreError:
            return False
