"""Keeps the catalog current from a background thread, so that no request runs a query for it.

An edit leaves rows in Change and a new stamp in the store. The thread watches the stamp, or the table
while the store is down, and reads everything now and then for writes that bypassed the signals. It rests
while no requests come, and the next one waits for it to look.
"""

import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator

from asgiref.sync import sync_to_async
from django.db import transaction

from ..core.error_log import log_error
from ..core.periodic import Periodic
from ..models.databases import drop_connections
from ..stores.base import StoreError
from ..stores.failover import Failover
from .catalog import EVERYTHING, Catalog, Unsaved
from .changes import ChangeReader, write_changes
from .rows import policy_database
from .store_copy import NOTE_SECONDS, StoreCopy

POLL_SECONDS = 0.3
SWEEP_SECONDS = 30
IDLE_SECONDS = 30
_FRESH_SECONDS = 1
_SWEEP_SHARE = 0.02  # Of a core, at most, however large the tables are.
_STEP_SECONDS = 0.03
_LARGE_EDIT = 200
# How long requests wait: for the first load, for this process's own edit, and for a look after a rest.
_FIRST_WAIT, _EDIT_WAIT, _LOOK_WAIT = 5, 5, 0.5
_STAMP = "stamp"
_UNREADABLE = "%s could not be read, so the last known ones apply. If a table is missing, run migrate. (%s)"


class Watcher:
    """Where requests get the current catalog, and where edits are announced."""

    def __init__(
        self, store: Failover, unsaved: Unsaved, on_change: Callable[[Collection[str] | None], None]
    ) -> None:
        self.last_known = Catalog(unsaved)
        self._store, self._on_change = store, on_change
        self._job = Periodic("policies", self._watch)
        self._changes = ChangeReader()
        self._copy = StoreCopy(store, self.last_known)
        self._fresh_until = 0.0  # By the wall clock, which also runs while the machine is suspended.
        self._awaited_pass = 0  # Requests wait for it, until the deadline.
        self._deadline = 0.0
        self._was_used = False
        self._used_at = 0.0
        self._lock = threading.Lock()
        self._uncommitted = threading.local()
        self._stamp: bytes | None = None
        self._owes_stamp = False
        self._sweep: Iterator[None] | None = None
        self._sweep_work = 0.0  # In seconds.
        self._sweep_at = 0.0

    def catalog(self) -> Catalog:
        self._was_used = True
        if time.time() > self._fresh_until:
            self._catch_up()
        return self.last_known

    async def acatalog(self) -> Catalog:
        self._was_used = True
        if time.time() > self._fresh_until:
            await sync_to_async(self._catch_up, thread_sensitive=False)()
        return self.last_known

    def announce(self, changes: Iterable[str]) -> None:
        """Tell every worker, once the transaction commits, which subjects (or POLICIES) to read again."""
        vars(self._uncommitted).setdefault("changes", set()).update(changes)
        transaction.on_commit(self._publish, policy_database(), robust=True)

    announce_groups = announce

    def accounts_saved(self, subjects: Collection[str]) -> None:
        """Called in the background, so it reads them itself and makes no request wait."""
        self.last_known.customers.accounts.reload(subjects)
        self._tell_others(subjects)

    def migrated(self) -> None:
        pass  # The thread keeps trying until the tables are there.

    def close(self) -> None:
        self._job.stop()

    def _catch_up(self) -> None:
        """Wait for a pass that began after the catalog went stale, but not for a database that hangs."""
        with self._lock:
            if time.time() <= self._fresh_until:
                return
            if self._job.finished >= self._awaited_pass:
                self._await_pass(_LOOK_WAIT if self._job.is_started else _FIRST_WAIT)
            number, deadline = self._awaited_pass, self._deadline
        if not self._job.wait_for(number, deadline - time.monotonic()):
            if not self._changes.has_read:
                self._copy.use()
            with self._lock:
                if self._job.finished < number:
                    self._fresh_until = float("inf")  # Until that pass ends.

    def _await_pass(self, seconds: float) -> None:
        self._fresh_until, self._deadline = 0, time.monotonic() + seconds
        self._awaited_pass = self._job.wake()

    def _publish(self) -> None:
        # The first callback of a transaction publishes for all of them.
        changes = vars(self._uncommitted).pop("changes", None)
        if not changes:
            return
        self._tell_others(changes)
        if self._job.is_started and len(changes) > _LARGE_EDIT:
            self._job.wait_for(self._job.wake(), _EDIT_WAIT)  # Only the editor waits.
        elif self._job.is_started:
            with self._lock:
                self._await_pass(_EDIT_WAIT)

    def _tell_others(self, changes: Collection[str]) -> None:
        write_changes(changes)
        self._owes_stamp = not self._renew_stamp()

    def _watch(self) -> float | None:
        looked_at = time.time()
        try:
            looked_at += self._poll()
        except Exception as error:  # Whatever the driver raises.
            log_error(_UNREADABLE, "Rate limit policies", error)
            self._stamp = self._sweep = None
            drop_connections()
            if not self._changes.has_read:
                self._copy.use()
            looked_at = time.time()
        with self._lock:
            if self._job.finished + 1 >= self._awaited_pass:
                self._fresh_until = looked_at + _FRESH_SECONDS
        return self._pause()

    def _pause(self) -> float | None:
        if self._was_used:
            self._was_used, self._used_at = False, time.monotonic()
        if self._sweep and not self.last_known.customers.is_whole:
            return _STEP_SECONDS
        if time.monotonic() < self._used_at + IDLE_SECONDS or self._owes_stamp:
            return POLL_SECONDS
        drop_connections()
        return None

    def _poll(self) -> float:
        """Returns the seconds that it spent applying edits, which are no reason to call the catalog stale."""
        if self._owes_stamp:
            self._owes_stamp = not self._renew_stamp()
        stamp, began = self._read_stamp(), time.monotonic()
        is_due = self._sweep is None and (began > self._sweep_at or not self.last_known.customers.is_whole)
        has_news = stamp is None or stamp != self._stamp or self._owes_stamp or is_due
        if has_news:
            self._read_changes()
            self._stamp = stamp
        if is_due and self._sweep is None:
            self._sweep = self.last_known.read_all()
            self._copy.doubt()
        if self._sweep:
            self._sweep_a_step(self._sweep)
        if stamp:
            self._copy.leave()
        if stamp and self._sweep is None:
            drop_connections()  # The next query may be half a minute away.
        return time.monotonic() - began if has_news else 0

    def _sweep_a_step(self, sweep: Iterator[None]) -> None:
        began = time.monotonic()
        while self._sweep and time.monotonic() < began + _STEP_SECONDS:
            if next(sweep, True):  # Each step yields None, so this is the end.
                self._sweep = None
        self._sweep_work += time.monotonic() - began
        if self._sweep is None:
            self._sweep_at = time.monotonic() + max(SWEEP_SECONDS, self._sweep_work / _SWEEP_SHARE)
            self._sweep_work = 0

    def _read_stamp(self) -> bytes | None:
        """None when the stamp cannot be relied on."""
        if not self._store.shared.shared or self._store.breaker.down:
            return None
        try:
            stamp = self._store.attempt(_STAMP, lambda notes: notes.get_note(_STAMP))
        except StoreError:
            return None
        if stamp is None:  # The store has lost its notes.
            self._renew_stamp()
            self._copy.doubt()
        return stamp

    def _read_changes(self) -> None:
        unread = self._changes.unread()
        names = set(unread.values())
        if EVERYTHING in names:
            self._sweep = self.last_known.read_anew()
            self._on_change(None)
        elif names:
            for _ in self.last_known.apply(names):
                self._stay_fresh()
            self._on_change(names)
        self._changes.mark(unread)

    def _stay_fresh(self) -> None:
        """While a long edit is being applied, requests go on with what there is."""
        with self._lock:
            if time.time() < self._fresh_until:
                self._fresh_until = time.time() + _FRESH_SECONDS

    def _renew_stamp(self) -> bool:
        stamp = secrets.token_bytes(8)
        try:
            return self._store.attempt(_STAMP, lambda notes: notes.set_note(_STAMP, stamp, NOTE_SECONDS))
        except StoreError:
            return False
