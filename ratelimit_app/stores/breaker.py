"""Knows which shards are down, and probes them in the background so that no request has to."""

import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC

from ..core.charges import charges_for
from ..core.counters import DECIDE
from ..core.limits import Limit
from ..core.periodic import Periodic
from ..core.policy import Policy
from ..core.rules import Rule
from .base import Store, StoreError

PROBE_SECONDS = 0.25
# A probe writes, because a full or read-only Redis still answers reads.
_PROBE = Rule(Policy(name="(probe)", limits=(Limit.parse("1000000/s", "fixed_window"),)), UTC).counters("")

# Called with the shard, and the error that began an outage or None when it has ended.
Listener = Callable[[str, StoreError | None], None]


class Breaker:
    """The listener hears of each outage once each way, on the breaker's own thread."""

    def __init__(self, store: Store, listener: Listener) -> None:
        self.down: dict[str, str] = {}  # For each shard that is down, a subject that lives on it.
        self._store = store
        self._listener = listener
        self._unreported: dict[str, StoreError] = {}
        self._lock = threading.Lock()
        self._job = Periodic("probe", self._watch)

    def trip(self, shard: str, subject: str, error: StoreError) -> None:
        with self._lock:
            if shard in self.down:
                return
            self._unreported[shard] = error
            self.down[shard] = subject
        self._job.wake()

    def close(self) -> None:
        self._job.stop()

    def _watch(self) -> float | None:
        for shard, subject in self.down.copy().items():
            if error := self._unreported.pop(shard, None):
                self._listener(shard, error)
                continue
            with suppress(StoreError):
                self._store.mend()
                self._store.run(DECIDE, charges_for(_PROBE, subject, 1))
                del self.down[shard]
                self._listener(shard, None)
        return PROBE_SECONDS if self.down else None
