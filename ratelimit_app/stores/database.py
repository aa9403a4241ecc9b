"""Counters in PostgreSQL, MySQL or MariaDB, exact across hosts.

Drivers block with no time limit, so one thread owns the connection and callers wait for it. It does all
the calls that have gathered meanwhile in one transaction.
"""

import hashlib
import threading
import time
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from ..core.clock import SECOND
from ..core.counters import Call, Charge, Reading, State
from ..core.periodic import Periodic
from .base import Answer, Store, StoreError
from .sql import Row, Session
from .states import perform_on

T = TypeVar("T")

_MOST_IN_A_TRANSACTION = 200
_WRITES_PER_SWEEP = 500
_KEYS_PER_SWEEP = 2000
_FIRST_CONNECTION_SECONDS = 2
_BUSY_TIMEOUTS = 8  # How many timeouts a call may wait for its turn at a database that does answer.


class _Transaction:
    """The locked rows, with the changes that its calls have made so far."""

    def __init__(
        self, session: Session, now: int, rows: dict[str, Row], row_id: Callable[[str], str]
    ) -> None:
        self.now = now
        self.changed: dict[str, Row | None] = {}
        self._session, self._rows, self._id = session, rows, row_id

    def note(self, name: str) -> bytes | None:
        value, expiry = self._rows[self._id(name)]
        return value if expiry > self.now else None

    def put(self, key: str, value: bytes | None, expiry: int) -> None:
        row_id = self._id(key)
        self._rows[row_id] = (value or b"", expiry)
        self.changed[row_id] = None if value is None else (value, expiry)

    def perform(self, operation: int, charges: Sequence[Charge]) -> list[Reading]:
        readings, writes = perform_on(self._states, operation, charges, self.now)
        for write in writes:
            self.put(
                write.key, None if write.state is None else array("q", write.state).tobytes(), write.expiry
            )
        return readings

    def _states(self, keys: Sequence[str]) -> list[State | None]:
        ids = [self._id(key) for key in keys]
        if pages := [one for one in ids if one not in self._rows]:  # Their log's lock covers them.
            self._rows |= self._session.read(pages)[1]
        return [array("q", self._rows[one][0]) or None for one in ids]


class _Job(Generic[T]):
    """Work on some keys, which a caller is waiting for."""

    answer: T | StoreError

    def __init__(self, keys: Sequence[str], work: Callable[[_Transaction], T], locks: bool = True) -> None:
        self.keys, self.work, self.locks = keys, work, locks
        self.is_abandoned = False
        self.done = threading.Lock()  # The cheapest thing to wait on.
        self.done.acquire()


class DatabaseStore(Store):
    """`connect` opens a connection of its own. A second one only asks whether a slow database is alive."""

    def __init__(self, connect: Callable[[], Session], timeout: float, prefix: str = "") -> None:
        self._connect, self._timeout, self._prefix = connect, timeout, prefix
        self._jobs: SimpleQueue[_Job[object] | None] = SimpleQueue()
        self._session: Session | None = None
        self._pulse_session: Session | None = None
        self._heard_at = 0.0  # When the database last answered; 0 until it has been tried.
        self._writes = 0
        self._swept_to = ""
        self._is_closed = False
        self._worker = Periodic("database", self._serve)
        self._pulse = Periodic("database-pulse", self._feel_pulse)

    def run(self, operation: int, charges: Sequence[Charge]) -> list[Reading]:
        keys = [charge.key for charge in charges]
        return self._do(_Job(keys, partial(_Transaction.perform, operation=operation, charges=charges)))

    def run_many(self, calls: Sequence[Call]) -> Sequence[Answer]:
        keys = [charge.key for call in calls for charge in call.charges]
        return self._do(_Job(keys, lambda rows: [rows.perform(*call) for call in calls]))

    def get_note(self, name: str) -> bytes | None:
        return self._do(_Job([name], lambda rows: rows.note(name), locks=False))

    def set_note(self, name: str, value: bytes, seconds: int, *, replace: bool = True) -> bool:
        def write(rows: _Transaction) -> bool:
            if not replace and rows.note(name) is not None:
                return False
            rows.put(name, value, rows.now + seconds * SECOND)
            return True

        return self._do(_Job([name], write))

    def close(self) -> None:
        self._is_closed = True
        self._jobs.put(None)
        if self._pulse.is_started:
            self._pulse.wake()

    def _do(self, job: _Job[T]) -> T:
        """A wait for another worker's lock is no outage, so the time runs from the database's last word."""
        asked = time.monotonic()
        if not self._worker.is_started:
            self._heard_at = asked + _FIRST_CONNECTION_SECONDS - self._timeout
            self._worker.start()
            self._pulse.wake()  # Connecting can take too long to be left until the moment of doubt.
        self._jobs.put(job)  # type: ignore[arg-type]
        while not job.done.acquire(timeout=self._timeout / 5):
            now = time.monotonic()
            longest = max(_FIRST_CONNECTION_SECONDS, _BUSY_TIMEOUTS * self._timeout)
            if now >= max(asked, self._heard_at) + self._timeout or now >= asked + longest:
                job.is_abandoned = True
                raise StoreError("the database did not answer in time")
            if self._session:
                self._pulse.wake()
        if isinstance(job.answer, StoreError):
            raise job.answer
        return job.answer

    def _serve(self) -> None:
        while first := self._jobs.get():
            jobs = [first]
            with suppress(Empty):
                while len(jobs) < _MOST_IN_A_TRANSACTION and not self._jobs.empty():
                    if job := self._jobs.get_nowait():
                        jobs.append(job)
            now = self._answer([job for job in jobs if not job.is_abandoned])
            if now and self._writes >= _WRITES_PER_SWEEP:
                self._sweep(now)
            if self._is_closed:
                break
        self._disconnect()
        self._worker.stop()

    def _answer(self, jobs: list[_Job[object]]) -> int:
        """Returns the database's time, or 0 if it failed."""
        try:
            return self._transact(jobs) if jobs else 0
        except Exception as error:  # Whatever the driver raises.
            self._disconnect()
            reason = str(error).partition("\n")[0]  # The rest quotes the statement.
            for job in jobs:
                job.answer = StoreError(f"{type(error).__name__}: {reason}")
            return 0
        finally:
            for job in jobs:
                job.done.release()

    def _transact(self, jobs: list[_Job[object]]) -> int:
        ids = sorted({self._id(key) for job in jobs for key in job.keys})  # In order, so none can deadlock.
        locks = any(job.locks for job in jobs)
        session, now, rows = self._begin(ids, locks)
        self._hear()
        transaction = _Transaction(session, self.clock() if self.clock else now, rows, self._id)
        for job in jobs:
            if not job.is_abandoned:
                job.answer = job.work(transaction)
        if locks:
            session.commit(transaction.changed)
            self._hear()
        self._writes += len(transaction.changed)
        return transaction.now

    def _begin(self, ids: list[str], locks: bool) -> tuple[Session, int, dict[str, Row]]:
        """Nothing is written yet, so it is safe to try again if the connection was closed while idle."""
        if session := self._session:
            try:
                return session, *(session.lock(ids) if locks else session.read(ids))
            except Exception:  # Whatever the driver raises.
                self._disconnect()
        session = self._session = self._connect()
        self._hear()
        return session, *(session.lock(ids) if locks else session.read(ids))

    def _sweep(self, now: int) -> None:
        self._writes = 0
        try:
            if self._session:
                self._swept_to = self._session.sweep(self._swept_to, _KEYS_PER_SWEEP, now)
        except Exception:  # Whatever the driver raises. The next call will say if the database is down.
            self._disconnect()

    def _feel_pulse(self) -> None:
        try:
            if not self._is_closed:
                self._pulse_session = self._pulse_session or self._connect()
                self._pulse_session.read(["pulse"])
                self._hear()
                return
            self._pulse.stop()
        except Exception:  # Whatever the driver raises. With no pulse, the callers give up.
            pass
        session, self._pulse_session = self._pulse_session, None
        if session:
            session.close()

    def _hear(self) -> None:
        self._heard_at = max(self._heard_at, time.monotonic())  # It starts ahead, for the first connections.

    def _disconnect(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()

    def _id(self, key: str) -> str:
        return hashlib.blake2b((self._prefix + key).encode(), digest_size=16).hexdigest()
