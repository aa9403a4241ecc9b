"""Buffers what requests did, and writes it from a background thread."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable

from ..conf import config
from ..core import clock
from ..core.error_log import log_error, logger
from ..core.periodic import Periodic
from ..models import QuotaReset
from ..models.databases import drop_connections
from . import ledger, metrics, notices
from .batches import BAD_VALUE, Batch
from .records import Record
from .rows import Event, is_refusal

MAX_EVENTS = 100_000
# Uses are added up many at a time, which is quicker than one by one between requests.
_MOST_RECENT = 50
# A flush waits this long for a write, counted from when the write began, and a little for each row.
_PATIENCE_SECONDS = 3
_SECONDS_FOR_A_ROW = 0.0001
_SECONDS_FOR_A_WRITE = 0.5


class Recorder:
    """Without a thread, rows are written only by `flush`. `on_written` gets each batch's ledger entries."""

    def __init__(
        self, has_thread: bool, on_start: Callable[[], None], on_written: Callable[[ledger.Entries], None]
    ) -> None:
        self.stopping = False  # The process is about to end, so each request flushes for itself.
        self._log = config().LOG
        self.wants_every_use = self._log != "off" or metrics.available
        self._has_thread, self._on_start, self._on_written = has_thread, on_start, on_written
        self._recent: deque[Record] = deque()
        self._open = Batch()
        self._room = MAX_EVENTS
        self._notices: Counter[str] = Counter()
        self._unwritten: deque[Batch] = deque()
        self._last_time = 0
        self.has_written = False
        self._busy_since: float | None = None
        self._is_closed = False
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._job = Periodic("log", self._write_in_background)

    def add(self, record: Record) -> None:
        self._recent.append(record)
        if len(self._recent) >= _MOST_RECENT:
            with self._lock:
                self._add_up_recent()
        if not self._job.is_started:
            self._start()

    def post(self, postings: Iterable[ledger.Posting]) -> None:
        """For what reaches the ledger without a use."""
        for posting in postings:
            with self._lock:
                self._add_up_recent()  # They came first.
                self._add_posting(posting, clock.now())
            if not self._job.is_started:
                self._start()

    def time_after_all_uses(self) -> int:
        """For a charge that goes to the ledger directly."""
        with self._lock:
            self._add_up_recent()
            return self._next_time(clock.now())

    def _next_time(self, now: int) -> int:
        """Never the same twice, so that the last use can be told even on a clock that stands still."""
        self._last_time = self._last_time + 1 if 0 <= self._last_time - now < clock.SECOND else now
        return self._last_time

    def note_reset(self, reset: QuotaReset) -> None:
        with self._lock:
            self._open.resets.append(reset)
        self._start()

    def notice(self, kind: str) -> None:
        with self._lock:
            self._notices[kind] += 1
        self._start()

    def flush(self) -> None:
        """Write what this process holds, and wait. Safe in a transaction, or in a signal handler."""
        if not self._has_thread:
            self._try_to_write()
        elif self._job.is_started:
            now = time.monotonic()
            rows = len(self._open) + sum(map(len, self._unwritten.copy()))
            deadline = (self._busy_since or now) + _PATIENCE_SECONDS + rows * _SECONDS_FOR_A_ROW
            self._job.wait_for(self._job.wake(), deadline - now)

    def wait_for_other_processes(self) -> None:
        """Until they have written what they hold now, as each does just after the second ends."""
        if self._has_thread:
            time.sleep(_until_next_second() + _SECONDS_FOR_A_WRITE)

    def flush_before_exit(self) -> None:
        self.stopping = True
        self.flush()
        held = len(self._recent) + sum(batch.requests for batch in (self._open, *self._unwritten.copy()))
        if lost := held * (self._log != "off") + self._notices[notices.DROPPED]:
            logger.error("This process is ending, and %d requests could not be written to the log.", lost)

    def close(self) -> None:
        self._is_closed = True
        if self._job.is_started:
            self._job.wake()

    def _add_up_recent(self) -> None:
        while self._recent:
            record = self._recent.popleft()
            if self.wants_every_use:
                for event in record.events():
                    self._add_event(event, record.use.waited if event.is_request else 0)
            for posting in ledger.postings(record.use, record.ended_at):
                self._add_posting(posting, record.ended_at)

    def _add_event(self, event: Event, wait: float) -> None:
        tally = self._open.tally
        if totals := tally.get(event):
            totals[0] += 1
            totals[1] += wait
        elif len(tally) < self._room:
            tally[event] = [1, wait]
        elif self._log != "off":
            self._notices[notices.DROPPED] += 1

    def _add_posting(self, posting: ledger.Posting, now: int) -> None:
        entry, cost, used, admitted_at = posting.entry, posting.cost, posting.used, posting.admitted_at
        entries = self._open.entries
        sums = entries.get(entry)
        if sums is None and len(entries) < self._room:
            sums = entries[entry] = ledger.Sums(used)
        if sums and used < sums.least_used:
            sums.least_used = used
        if sums and cost is not None:
            sums.cost += cost
            sums.time = max(sums.time, admitted_at if 0 < admitted_at < now else self._next_time(now))
        elif cost and self._log != "all":  # Or it is counted with its row of the log.
            self._notices[notices.DROPPED] += 1

    def _start(self) -> None:
        if self._has_thread:
            self._job.start(_until_next_second())
            self._on_start()

    def _write_in_background(self) -> float:
        is_last = self._is_closed
        self._busy_since = time.monotonic()
        for _ in range(2):  # The first failure may only be of a connection that had gone stale.
            if self._try_to_write():
                break
            drop_connections()
        self._busy_since = None
        if is_last:
            drop_connections()
            self._job.stop()
        return _until_next_second()

    def _try_to_write(self) -> bool:
        """On this thread's connection. What fails is kept for the next try."""
        with self._writing:
            self._seal()
            try:
                self._write()
            except Exception as error:  # Whatever the driver raises.
                log_error("%s could not be written and will be tried again: %s", "The request log", error)
                return False
            finally:
                self._room = MAX_EVENTS - sum(map(len, self._unwritten))
        return True

    def _seal(self) -> None:
        # Not for ever: a signal handler may be waiting for us in the very thread that holds the lock.
        has_lock = self._lock.acquire(timeout=0.5)
        try:
            self._add_up_recent()
            batch, self._open = self._open, Batch()
        finally:
            if has_lock:
                self._lock.release()
        metrics.count(batch.tally)
        if self._log == "off":
            batch.tally = {}
        elif self._log == "refused":
            batch.tally = {event: totals for event, totals in batch.tally.items() if is_refusal(event)}
        if batch:
            self._unwritten.append(batch)

    def _write(self) -> None:
        while self._unwritten:
            batch = self._unwritten[0]
            try:
                batch.write(is_first=not self.has_written)
            except BAD_VALUE as error:
                self._set_apart(self._unwritten.popleft(), error)
                continue
            self._unwritten.popleft()
            self.has_written = True
            self._on_written(batch.entries)
        for kind, count in list(self._notices.items()):
            notices.post(kind, count)
            metrics.add(kind, count)
            with self._lock:
                self._notices -= Counter({kind: count})

    def _set_apart(self, batch: Batch, error: Exception) -> None:
        """So that a value which the database will not take costs only its own row."""
        if len(batch) > 1:
            self._unwritten.extendleft(batch.halves())
            return
        log_error("%s refused a row, which is left out: %s", "The request log", type(error).__name__)
        with self._lock:
            self._notices[notices.DROPPED] += batch.requests


def _until_next_second() -> float:
    """Just after each second ends, so that its identical requests share a row."""
    return 1.02 - time.time() % 1
