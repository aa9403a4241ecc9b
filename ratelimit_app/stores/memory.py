"""Counters in this process's memory."""

import threading
from collections.abc import Callable
from itertools import islice

from ..core import clock
from ..core.counters import Charge, State
from ..core.operations import perform
from .base import Store

_FIRST_SWEEP = 1000
_NOTHING = (None, 0)


class MemoryStore(Store):
    shared = False

    def __init__(self, now: Callable[[], int] = clock.now, most: int | None = None) -> None:
        """To stay under `most` counters, it forgets the oldest."""
        self._now = now
        self._most = most
        self._states: dict[str, tuple[State, int]] = {}
        self._notes: dict[str, tuple[bytes, int]] = {}
        self._sweep_at = _FIRST_SWEEP
        self._lock = threading.Lock()

    def run(self, operation: int, charges: list[Charge]) -> None:
        with self._lock:
            states, now = self._states, self._now()
            stored = [states.get(charge.key, _NOTHING)[0] for charge in charges]
            for charge, state, expiry in perform(operation, charges, stored, now):
                if state is None:
                    states.pop(charge.key, None)
                else:
                    states[charge.key] = state, expiry
            if len(states) >= self._sweep_at:
                self._sweep(now)

    def get_note(self, name: str) -> bytes | None:
        value, expiry = self._notes.get(name, (None, 0))
        return value if expiry > self._now() else None

    def set_note(self, name: str, value: bytes, seconds: int, *, replace: bool = True) -> bool:
        with self._lock:
            if not replace and self.get_note(name) is not None:
                return False
            self._notes[name] = value, self._now() + seconds * clock.SECOND
            return True

    def _sweep(self, now: int) -> None:
        live = {key: entry for key, entry in self._states.items() if entry[1] > now}
        if self._most and len(live) > self._most // 2:
            live = dict(islice(live.items(), len(live) - self._most // 2, None))
        self._states = live
        self._sweep_at = max(_FIRST_SWEEP, 2 * len(live))
