"""Renews the concurrency slots of running requests, so that only a dead worker's slots expire."""

import threading
from collections.abc import Callable, Iterable, Sequence
from weakref import WeakSet

from .algorithms.concurrency import LEASE_SECONDS
from .counters import SETTLE, Call, Charge


class Leases:
    def __init__(self, run_many: Callable[[Sequence[Call]], None]) -> None:
        self._run_many = run_many
        self._held: WeakSet[Charge] = WeakSet()  # Weak, so that a request that was abandoned lets go.
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._started = False

    def hold(self, slots: Iterable[Charge]) -> None:
        with self._lock:
            self._held.update(slots)
            if not self._started:
                self._started = True
                threading.Thread(target=self._keep_renewing, name="ratelimit-leases", daemon=True).start()

    def drop(self, slots: Iterable[Charge]) -> None:
        with self._lock:
            self._held.difference_update(slots)

    def renew(self) -> None:
        with self._lock:
            calls = [(SETTLE, [slot.adjustment(0)]) for slot in self._held]
        self._run_many(calls)

    def close(self) -> None:
        self._closed.set()

    def _keep_renewing(self) -> None:
        while not self._closed.wait(LEASE_SECONDS / 4):
            self.renew()
