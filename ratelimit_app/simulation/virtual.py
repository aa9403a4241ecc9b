"""The real engine and algorithms, with a private store and a clock that the caller moves."""

from ..core.engine import Engine
from ..core.refusal_memory import RefusalMemory
from ..stores.memory import MemoryStore


class VirtualTime:
    """An engine and a store whose time is `now`, in microseconds, which the caller sets."""

    def __init__(self) -> None:
        self.now = 0
        self.store = MemoryStore(self._time)
        self.engine = Engine(self.store, refusals=RefusalMemory(self._time))

    def _time(self) -> int:
        return self.now
