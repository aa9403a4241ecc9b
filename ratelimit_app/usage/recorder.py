"""Buffers what requests did, and writes it from a background thread."""

import atexit
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from queue import Empty, SimpleQueue

from ..conf import config
from ..runtime.complaints import complain
from ..runtime.process import drop_connections, existing, per_process, threads_see_database
from . import metrics, notices
from .rows import Event, Tally, is_refusal, new_batch_id, was_written, write_batch

MAX_EVENTS = 100_000
_LAST_CHANCE_SECONDS = 10


class Recorder:
    def __init__(self) -> None:
        self.stopping = False  # The server is shutting down, so each request flushes for itself.
        self._log = config().LOG
        self.wanted = self._log != "off" or metrics.available
        self._tally: Tally = {}
        self._room = MAX_EVENTS
        self._notices: Counter[str] = Counter()
        self._unwritten: deque[tuple[int, Tally]] = deque()
        self._tried: int | None = None
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._requests: SimpleQueue[threading.Event | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._keep_flushing, name="ratelimit-log", daemon=True)
        if threads_see_database():
            self._thread.start()

    def record(self, event: Event, wait: float = 0) -> None:
        with self._lock:
            if totals := self._tally.get(event):
                totals[0] += 1
                totals[1] += wait
            elif len(self._tally) < self._room:
                self._tally[event] = [1, wait]
            elif self._log != "off":
                self._notices[notices.DROPPED] += 1

    def notice(self, kind: str) -> None:
        with self._lock:
            self._notices[kind] += 1

    def flush(self) -> bool:
        """Write on this thread's connection. What fails is kept for the next try."""
        with self._writing:
            self._seal()
            try:
                self._write()
            except Exception as error:  # Whatever the driver raises.
                complain("%s could not be written and will be tried again: %s", "The request log", error)
                return False
            finally:
                self._room = MAX_EVENTS - sum(len(tally) for _, tally in self._unwritten)
        return True

    def drain(self) -> None:
        """Have the thread write everything now, and wait. Safe in an event loop, a transaction or at exit."""
        if self._thread.is_alive():
            self._requests.put(done := threading.Event())
            done.wait(_LAST_CHANCE_SECONDS)

    def close(self) -> None:
        self._requests.put(None)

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

    def _keep_flushing(self) -> None:
        waiters: list[threading.Event] = []
        while True:
            with suppress(Empty):
                # Just after each second ends, so that its identical requests share a row.
                request = self._requests.get(timeout=0.2 if waiters else 1.02 - time.time() % 1)
                if request is None:
                    break
                waiters.append(request)
            if self.flush():
                while waiters:
                    waiters.pop().set()
            else:
                drop_connections()
        self.flush()
        drop_connections()


recorder = per_process(Recorder)


@atexit.register
def drain(**kwargs: object) -> None:
    """Write what this process holds, if it has recorded anything."""
    if started := existing(recorder):
        started.drain()


def flush() -> None:
    """Make what this process recorded visible to its own next query."""
    if threads_see_database():
        drain()
    else:
        recorder().flush()


def note_outage(**kwargs: object) -> None:
    metrics.add("outages", 1)
    recorder().notice(notices.STORE_FAILED)
