"""Counters in this process's memory."""

import asyncio
import threading
from collections.abc import Sequence
from itertools import islice

from ..core import clock
from ..core.counters import Charge, Reading, State
from ..core.operations import Write
from .base import Store
from .states import perform_on

_FIRST_SWEEP = 1000


class MemoryStore(Store):
    """To stay under `most` counters, it forgets the oldest."""

    shared = False

    def __init__(self, now: clock.Clock = clock.now, most: int | None = None) -> None:
        self._now = now
        self._most = most
        self._states: dict[str, Write] = {}
        self._notes: dict[str, tuple[bytes, int]] = {}
        self._sweep_at = _FIRST_SWEEP
        self._lock = threading.Lock()

    def run(self, operation: int, charges: Sequence[Charge]) -> list[Reading]:
        with self._lock:
            states, now = self._states, self._now()
            readings, writes = perform_on(self._fetch, operation, charges, now)
            for write in writes:
                if write.state is None:
                    states.pop(write.key, None)
                else:
                    states[write.key] = write
            if len(states) >= self._sweep_at:
                self._sweep(now)
        return readings

    def arun(self, operation: int, charges: Sequence[Charge]) -> asyncio.Future[list[Reading]]:
        answer = asyncio.get_running_loop().create_future()
        answer.set_result(self.run(operation, charges))
        return answer

    def get_note(self, name: str) -> bytes | None:
        value, expiry = self._notes.get(name, (None, 0))
        return value if expiry > self._now() else None

    def set_note(self, name: str, value: bytes, seconds: int, *, replace: bool = True) -> bool:
        with self._lock:
            if not replace and self.get_note(name) is not None:
                return False
            self._notes[name] = value, self._now() + seconds * clock.SECOND
            return True

    def _fetch(self, keys: Sequence[str]) -> list[State | None]:
        return [kept.state if (kept := self._states.get(key)) else None for key in keys]

    def _sweep(self, now: int) -> None:
        live = {key: kept for key, kept in self._states.items() if kept.expiry > now}
        if self._most and len(live) > self._most // 2:
            live = dict(islice(live.items(), len(live) - self._most // 2, None))
        self._states = live
        self._sweep_at = max(_FIRST_SWEEP, 2 * len(live))
