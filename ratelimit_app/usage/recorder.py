"""Buffers what requests did, and writes it from a background thread."""

import threading
import time
from collections import Counter, deque

from ..conf import config
from ..core.error_log import log_error
from ..core.periodic import Periodic
from ..models.databases import drop_connections
from . import metrics, notices
from .rows import Event, Tally, is_refusal, new_batch_id, was_written, write_batch

MAX_EVENTS = 100_000
_LONGEST_FLUSH = 10


class Recorder:
    """Without a thread, rows are written only by `flush`."""

    def __init__(self, has_thread: bool) -> None:
        self.stopping = False  # The server is shutting down, so each request flushes for itself.
        self._log = config().LOG
        self.wanted = self._log != "off" or metrics.available
        self._has_thread = has_thread
        self._tally: Tally = {}
        self._room = MAX_EVENTS
        self._notices: Counter[str] = Counter()
        self._unwritten: deque[tuple[int, Tally]] = deque()
        self._tried: int | None = None
        self._is_closed = False
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._job = Periodic("log", self._write_in_background)

    def record(self, event: Event, wait: float = 0) -> None:
        with self._lock:
            if totals := self._tally.get(event):
                totals[0] += 1
                totals[1] += wait
            elif len(self._tally) < self._room:
                self._tally[event] = [1, wait]
            elif self._log != "off":
                self._notices[notices.DROPPED] += 1
        if self._has_thread and not self._job.is_started:
            self._job.start(_until_next_second())

    def notice(self, kind: str) -> None:
        with self._lock:
            self._notices[kind] += 1
        if self._has_thread:
            self._job.start(_until_next_second())

    def flush(self) -> None:
        """Write what this process holds, and wait. Safe in an event loop, a transaction or at exit."""
        if not self._has_thread:
            self._try_to_write()
        elif self._job.is_started:
            self._job.wait_for(self._job.wake(), _LONGEST_FLUSH)

    def close(self) -> None:
        self._is_closed = True
        if self._job.is_started:
            self._job.wake()

    def _write_in_background(self) -> float:
        is_last = self._is_closed
        for _ in range(2):  # The first failure may only be of a connection that had gone stale.
            if self._try_to_write():
                break
            drop_connections()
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
                self._room = MAX_EVENTS - sum(len(tally) for _, tally in self._unwritten)
        return True

    def _seal(self) -> None:
        with self._lock:
            tally, self._tally = self._tally, {}
        metrics.count(tally)
        if self._log != "all":
            tally = {
                event: totals for event, totals in tally.items() if self._log != "off" and is_refusal(event)
            }
        if tally:
            self._unwritten.append((new_batch_id(), tally))

    def _write(self) -> None:
        while self._unwritten:
            batch, tally = self._unwritten[0]
            if batch != self._tried or not was_written(batch):
                self._tried = batch
                write_batch(batch, tally)
            self._unwritten.popleft()
        for kind, count in list(self._notices.items()):
            notices.post(kind, count)
            metrics.add(kind, count)
            with self._lock:
                self._notices -= Counter({kind: count})


def _until_next_second() -> float:
    """Just after each second ends, so that its identical requests share a row."""
    return 1.02 - time.time() % 1
