"""The interface that every store has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from ..core.counters import Call, Charge


class StoreError(Exception):
    """The store did not answer in time, or would not do the work. The call may or may not have run."""


class Exchange(Protocol):
    """Calls that have been sent, for an event loop to watch. Those left unanswered have written nothing."""

    fileno: int
    timeout: float

    def receive(self, last_chance: bool) -> bool:
        """Read what has arrived, and say whether that was all. On the last chance, anything less raises."""

    def close(self) -> None: ...


class Store(ABC):
    shared = True  # Whether other processes see the same counters.
    sharded = False

    @abstractmethod
    def run(self, operation: int, charges: list[Charge]) -> None:
        """Do one atomic operation on the store's clock, and fill in each charge's answer."""

    def run_many(self, calls: Sequence[Call]) -> None:
        """If this raises, the charges that were answered have their `now` set."""
        for operation, charges in calls:
            self.run(operation, charges)

    def start(self, calls: Sequence[Call]) -> Exchange | None:
        """Send the calls, if that can be done without blocking."""
        return None

    @abstractmethod
    def get_note(self, name: str) -> bytes | None:
        """Notes are small values that workers leave for each other."""

    @abstractmethod
    def set_note(self, name: str, value: bytes, seconds: int, *, replace: bool = True) -> bool: ...

    def shard(self, key: str) -> str:
        """The part of the store that holds a key, and that can fail alone."""
        return ""

    def note_on_each_shard(self, name: str) -> list[str]:
        return [name]

    def mend(self) -> None:  # noqa: B027
        """Called between probes during an outage."""

    def close(self) -> None:  # noqa: B027
        pass
