"""The interface that every store has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ..core.counters import Call, Charge


class StoreError(Exception):
    """The store did not answer in time, or would not do the work. The call may or may not have run."""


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
