"""Renews the concurrency slots of running work, so that only a dead worker's slots expire."""

import threading
from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

from .algorithms.concurrency import LEASE_SECONDS
from .counters import SETTLE, Call, Reading
from .periodic import Periodic

RENEWAL_SECONDS = LEASE_SECONDS / 4


class Leases:
    """Holders are held weakly, so that one that was abandoned lets go."""

    def __init__(self, run_many: Callable[[Sequence[Call]], object]) -> None:
        self._held: WeakKeyDictionary[object, Sequence[Reading]] = WeakKeyDictionary()
        self._run_many = run_many
        self._lock = threading.Lock()
        self._job = Periodic("leases", self.renew)

    def hold(self, holder: object, slots: Sequence[Reading]) -> None:
        with self._lock:
            self._held[holder] = slots
        if not self._job.is_started:
            self._job.start(RENEWAL_SECONDS)

    def drop(self, holder: object) -> None:
        with self._lock:
            self._held.pop(holder, None)

    def holders(self) -> list[object]:
        with self._lock:
            return list(self._held)

    def close(self) -> None:
        self._job.stop()

    def renew(self) -> float:
        with self._lock:
            calls = [Call(SETTLE, [slot.adjustment(0)]) for slots in self._held.values() for slot in slots]
        self._run_many(calls)
        return RENEWAL_SECONDS
