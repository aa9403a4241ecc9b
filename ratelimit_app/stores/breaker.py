"""Knows which shards are down, and probes them in the background so that no request has to."""

import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC

from ..core.counters import DECIDE
from ..core.limits import Limit
from ..core.policy import Policy
from ..core.rules import Rule, charges_for
from .base import Store, StoreError

PROBE_SECONDS = 0.25
# A probe writes, because a full or read-only Redis still answers reads.
_PROBE = Rule(Policy(name="(probe)", limits=(Limit.parse("1000000/s", "fixed_window"),)), UTC).counters("")

# Called with the shard, and the error that began an outage or None when it has ended.
Listener = Callable[[str, StoreError | None], None]


class Breaker:
    def __init__(self, store: Store, listener: Listener) -> None:
        self.down: dict[str, str] = {}  # For each shard that is down, a subject that lives on it.
        self._store = store
        self._listener = listener
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def trip(self, shard: str, subject: str, error: StoreError) -> None:
        with self._lock:
            if shard in self.down:
                return
            self.down[shard] = subject
        threading.Thread(target=self._watch, args=(shard, error), name="ratelimit-probe", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self, shard: str, error: StoreError) -> None:
        self._listener(shard, error)
        while not self._closed.wait(PROBE_SECONDS):
            with suppress(StoreError):
                self._store.mend()
                self._store.run(DECIDE, charges_for(_PROBE, self.down[shard], 1))
                del self.down[shard]
                self._listener(shard, None)
                return
